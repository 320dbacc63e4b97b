"""Under ORDER BY and LIMIT, only the keys of the page are asked for."""

import pytest
from harm import KINDS, harm

every_kind = pytest.mark.parametrize("kind", KINDS)

DATA = """
CREATE TABLE remote.c AS
SELECT n AS id, 'name ' || n AS name, n % 10 AS land FROM generate_series(1, 30000) n;
CREATE TABLE remote.p AS SELECT n AS id, n % 7 AS size FROM generate_series(1, 20000) n;
CREATE TABLE remote.twice AS SELECT n / 2 AS id FROM generate_series(1, 60000) n;
CREATE TABLE remote.land AS SELECT generate_series(0, 9) AS id;
ALTER TABLE remote.c ADD PRIMARY KEY (id); ALTER TABLE remote.p ADD PRIMARY KEY (id);
CREATE INDEX ON remote.twice (id);
CREATE TABLE v AS
SELECT n AS id, nullif(n * 7919 % 33000, 7919) AS who, (n * 7919 % 33000)::text AS ref,
       1 + n * 31 % 20000 AS what, nullif(n / 3, 5) AS placed, md5(n::text) AS note
FROM generate_series(1, 20000) n;
CREATE TABLE shop AS SELECT generate_series(0, 7000) AS placed;
ANALYZE v, shop, remote.c, remote.p, remote.twice, remote.land;
"""
INDEX = "CREATE INDEX ON v (placed);"
LEFT = "SELECT v.id, c.name FROM v LEFT JOIN c ON c.id = who"
INNER = LEFT.replace("LEFT ", "")
NEWEST = "ORDER BY placed DESC, v.id DESC"
PAGES = [
    f"{LEFT} {NEWEST} LIMIT 25",
    f"{LEFT} {NEWEST} LIMIT 25 OFFSET 100",
    f"{LEFT} {NEWEST} LIMIT (SELECT 25) OFFSET NULL",
    f"{LEFT} AND land = 3 WHERE note LIKE '%a%' ORDER BY note LIMIT 25",
    f"{LEFT} ORDER BY v.id % 1000 * 2, v.id LIMIT 25",
    f"{LEFT} ORDER BY placed, name, v.id LIMIT 25",
    f"{LEFT} WHERE c.id IS NULL OR land > 2 {NEWEST} LIMIT 25",
    f"{LEFT} {NEWEST} FETCH FIRST 25 ROWS WITH TIES",
    f"{LEFT} {NEWEST} LIMIT 25 FOR UPDATE OF v",
    f"{LEFT.replace('who', 'ref::int')} ORDER BY note LIMIT 25",
    f"{LEFT} LEFT JOIN p ON p.id = what {NEWEST} LIMIT 25".replace("name", "name, size"),
    f"{LEFT} LEFT JOIN land l ON l.id = land JOIN shop USING (placed) {NEWEST} LIMIT 25",
    f"SELECT v.id FROM v LEFT JOIN twice t ON t.id = who {NEWEST} LIMIT 25 OFFSET 3",
    f"SELECT * FROM ({LEFT} {NEWEST} LIMIT 25) page WHERE id % 2 = 0 ORDER BY id",
    f"{INNER} {NEWEST} LIMIT 25",
    f"{INNER} WHERE land > 2 {NEWEST} LIMIT 25 OFFSET 10",
    f"{INNER} JOIN p ON p.id = what {NEWEST} LIMIT 25",
    f"SELECT id FROM v WHERE who IN (SELECT id FROM c) {NEWEST} LIMIT 25",
]


def compare(client, sql):
    """Check the rows and their order, and return the load."""
    expected, stock = client.measure(sql, "off")
    actual, load = client.measure(sql)
    assert actual == expected, sql
    assert not (found := harm(load, stock)), f"{sql}: {found}"
    return load


@every_kind
@pytest.mark.parametrize("index", ["", INDEX], ids=["no index", "index"])
def test_only_the_rows_of_the_page_travel(metered, kind, index):
    client = metered(DATA + index, kind)
    faults = []
    for sql in PAGES:
        joins = client.trace.joins
        load = compare(client, sql)
        if client.trace.joins == joins or load.rows > 400 or load.requests > 12:
            faults.append(f"{sql}: {load}")
    assert not faults, "\n".join(faults)


@every_kind
def test_the_limit_may_be_a_parameter(metered, kind):
    client = metered(DATA, kind)
    client.db.set({"plan_cache_mode": "force_generic_plan"})
    for number, join in enumerate([LEFT, INNER]):
        name = f"page{number}"
        client.db.run(f"PREPARE {name} AS {join} {NEWEST} LIMIT $1 OFFSET $2")
        for count, offset in [(25, 0), (5, 50), (0, 0), (7, "NULL")]:
            rows, load = client.measure(f"EXECUTE {name}({count}, {offset})")
            literal = f"{join} {NEWEST} LIMIT {count} OFFSET {offset}"
            assert rows == client.measure(literal, "off")[0]
            assert load.rows < 400
        for count in ["NULL", 2**63 - 1]:
            rows, _ = client.measure(f"EXECUTE {name}({count}, 3)")
            assert rows == client.measure(f"{join} {NEWEST} OFFSET 3", "off")[0]


@every_kind
@pytest.mark.parametrize("index", ["", INDEX], ids=["no index", "index"])
def test_a_join_that_drops_nearly_all_rows_does_no_harm(metered, kind, index):
    client = metered(DATA + index + "UPDATE v SET who = -who WHERE id > 9;", kind)
    for condition in ["", "WHERE land = 3", "WHERE name LIKE '%123%'", "WHERE c.id < 50"]:
        compare(client, f"{INNER} {condition} {NEWEST} LIMIT 25")
    # Stock may compare each of these rows with each remote one.
    client.db.run("DELETE FROM v WHERE id > 1000; ANALYZE v")
    compare(client, f"{LEFT} WHERE coalesce(land, 0) > 0 {NEWEST} LIMIT 25")


def test_a_page_is_not_cut_below_an_equality_that_drops_rows(metered):
    sql = f"{LEFT} WHERE coalesce(land, 0) = v.id % 10 {NEWEST} LIMIT 25"
    compare(metered(DATA + INDEX, "analyzed"), sql)


def test_the_order_is_not_computed_for_a_row_that_the_join_drops(metered):
    client = metered(DATA + "INSERT INTO v (id, who) VALUES (0, -1);")
    compare(client, f"{INNER} ORDER BY 100000 / v.id, v.id LIMIT 25")


def test_a_cursor_goes_back_in_a_page(metered):
    client = metered(DATA)
    sql = f"""DECLARE page SCROLL CURSOR FOR {LEFT} {NEWEST} LIMIT 25;
        MOVE 20 IN page; FETCH BACKWARD 10 FROM page"""
    assert compare(client, sql).rows <= 25


def test_a_sort_key_with_a_subquery_is_computed_once(metered):
    client = metered(DATA + "CREATE SEQUENCE tickets;")
    rows = client.db.run(
        """SELECT (SELECT nextval('tickets') + v.id * 0), c.name
        FROM v LEFT JOIN c ON c.id = who ORDER BY 1 LIMIT 3"""
    )
    assert [ticket for ticket, _ in rows] == [1, 2, 3]


def test_a_cursor_without_scroll_goes_back_in_a_page(metered):
    sql = f"DECLARE k CURSOR FOR {LEFT} {NEWEST} LIMIT 25; FETCH 3 k; FETCH PRIOR k"
    assert compare(metered(DATA), sql).rows <= 25


@pytest.mark.parametrize(
    "sql",
    [
        f"{LEFT} AND tick(v.id)",
        f"{LEFT} LEFT JOIN LATERAL tick(land) ON true".replace("name", "name, tick"),
        f"{INNER} WHERE tick(v.id + land)",
        f"{INNER} WHERE (SELECT tick(v.id + land))",
    ],
)
def test_a_function_with_effects_is_called_for_the_rows_past_the_page(metered, sql):
    db = metered(
        f"""{DATA} CREATE SEQUENCE ticks;
        CREATE FUNCTION tick(int) RETURNS bool
        LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('ticks') > 0; END $$;"""
    ).db
    db.run(f"{sql} {NEWEST} LIMIT 25")
    assert db.value("SELECT currval('ticks')") > 15000
