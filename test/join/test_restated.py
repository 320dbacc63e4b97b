"""NOT IN, EXCEPT, INTERSECT and a CTE with several uses ask by key, where that pays."""

import pytest
from harm import KINDS, harm
from joins import WAITING, assert_same_rows, running, wait_for
from portal import Portal

every_kind = pytest.mark.parametrize("kind", KINDS)

DATA = """
CREATE TABLE remote.c AS
SELECT n::bigint AS id, nullif(n, 9000) AS holey, ('c' || n)::varchar(9) AS code,
       n % 10 AS land, n / 2 AS pair, (n / 10.0)::numeric(9, 1) AS amount,
       CASE WHEN n % 2 = 0 THEN n::text ELSE 'x' END AS ref
FROM generate_series(1, 20000) n;
ALTER TABLE remote.c ADD PRIMARY KEY (id);
CREATE INDEX ON remote.c (code); CREATE INDEX ON remote.c (pair);
CREATE TABLE remote.small AS SELECT generate_series(1, 50) AS id;
CREATE TABLE o AS
SELECT n AS id, n % 40 * 601 AS who, nullif(n % 40 * 601, 601) AS maybe,
       'c' || n % 30 * 701 AS payer, n % 40 * 601 % 10 AS land
FROM generate_series(1, 100) n;
CREATE TABLE many AS SELECT generate_series(15000, 45000) AS who;
ANALYZE o, many, remote.c, remote.small;
"""
NOT_IN = [
    f"SELECT id FROM o WHERE {condition}"
    for condition in [
        "who NOT IN (SELECT id FROM c)",
        "maybe NOT IN (SELECT id FROM c)",
        "maybe NOT IN (SELECT holey FROM c)",
        "maybe NOT IN (SELECT holey FROM c WHERE land > 0)",
        "maybe NOT IN (SELECT id FROM c WHERE land * 1 < 99 AND id > 0 AND pair >= 0)",
        "maybe <> ALL (SELECT DISTINCT pair FROM c ORDER BY 1)",
        "payer NOT IN (SELECT code FROM c) AND id > 5",
        "who + 1 NOT IN (SELECT id FROM c)",
        "who / 10.0 NOT IN (SELECT amount FROM c)",
        "who NOT IN (SELECT id FROM c) AND payer NOT IN (SELECT code FROM c)",
        "who NOT IN (SELECT id FROM c UNION ALL SELECT id + 15000 FROM c)",
        "(who, land) NOT IN (SELECT id, land FROM c)",
        "(who, land) NOT IN (SELECT holey, land FROM c)",
        "id = 3 OR maybe NOT IN (SELECT id FROM c)",
        "NOT (id = 3 OR maybe NOT IN (SELECT holey FROM c))",
        "who NOT IN (SELECT id FROM c) FOR UPDATE",
    ]
] + [
    """WITH s AS (TABLE c), w (k) AS (SELECT id FROM s WHERE land > 1)
       SELECT id FROM o WHERE who NOT IN (SELECT k FROM w)""",
    "DELETE FROM o WHERE maybe NOT IN (SELECT id FROM c) RETURNING id",
    "SELECT count(*) FROM (SELECT FROM o WHERE who NOT IN (SELECT id FROM c)) s",
    """SELECT o.id FROM o LEFT JOIN o p ON p.id = o.id * 2
       WHERE p.who NOT IN (SELECT id FROM c)""",
]
SET_OPERATIONS = [
    f"SELECT {local} FROM o {operation} SELECT {remote} FROM c"
    for operation in ["EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"]
    for local, remote in [
        ("who", "id"),
        ("maybe", "holey"),
        ("maybe", "pair"),
        ("payer", "code"),
        ("maybe, land", "holey, land"),
        ("who / 10.0", "amount"),
    ]
] + [
    "SELECT holey FROM c INTERSECT SELECT maybe FROM o",
    "SELECT who FROM o EXCEPT SELECT id FROM c EXCEPT SELECT pair + 0 FROM c",
    """(SELECT who FROM o UNION SELECT -id FROM o) EXCEPT SELECT id FROM c
       ORDER BY 1 LIMIT 5""",
    "SELECT who FROM o EXCEPT (SELECT id FROM c UNION ALL SELECT -id FROM c)",
    """WITH w AS (TABLE o)
       SELECT who FROM w UNION SELECT id FROM w EXCEPT SELECT id FROM c""",
    "SELECT * FROM o WHERE id NOT IN (SELECT who FROM o EXCEPT SELECT id FROM c)",
    "SELECT * FROM many WHERE who IN (SELECT who FROM o EXCEPT SELECT id FROM c)",
    """SELECT * FROM o WHERE (who, land) IN
       (SELECT who::bigint, land::bigint FROM o EXCEPT SELECT id, land FROM c)""",
    "WITH w AS (SELECT id FROM c) SELECT who FROM o EXCEPT TABLE w",
    "VALUES (1), (NULL), (-1) EXCEPT SELECT id FROM c",
]
TWICE = """SELECT o.id, a.code, b.id FROM o
    LEFT JOIN w a ON a.id = o.who LEFT JOIN w b ON b.code = o.payer"""
CTES = [
    f"WITH w AS (TABLE c) {TWICE}",
    f"WITH s AS (TABLE c), w AS (SELECT id, code FROM s) {TWICE}",
    f"WITH w AS (SELECT id, code FROM c WHERE land < 8) {TWICE} WHERE a.id > 1000",
    f"WITH w AS (SELECT id, code FROM c WHERE land < 8) {TWICE} WHERE o.id % 2 = 0",
    """WITH w AS (SELECT id, ref FROM c WHERE ref <> 'x')
       SELECT a.ref, b.ref FROM o JOIN w a ON a.id = who JOIN w b ON b.id = o.id
       WHERE a.ref::int > 5""",
    """WITH w AS (TABLE c) SELECT w.code FROM o JOIN w ON w.id = who
       UNION ALL SELECT w.code FROM o JOIN w ON w.code = payer""",
]


def compare(client, sql):
    expected, stock = client.measure(sql, "off")
    actual, load = client.measure(sql)
    assert_same_rows(actual, expected)
    assert not (found := harm(load, stock)), f"{sql}: {found}"
    return load


@every_kind
@pytest.mark.parametrize(
    "statements", [NOT_IN, SET_OPERATIONS, CTES], ids=["not in", "sets", "ctes"]
)
def test_only_the_rows_of_the_keys_travel(metered, kind, statements):
    client = metered(DATA, kind)
    faults = []
    for sql in statements:
        joins = client.trace.joins
        load = compare(client, sql)
        if client.trace.joins == joins or load.rows > 400:
            faults.append(f"{sql}: {load.rows} rows")
    assert not faults, "\n".join(faults)


def test_a_cte_may_have_totals(metered):
    sql = """WITH w AS (SELECT pair, count(*) AS n FROM c GROUP BY 1)
        SELECT a.n, b.n FROM o LEFT JOIN w a ON a.pair = who
        LEFT JOIN w b ON b.pair = o.id"""
    assert metered(DATA, "analyzed").check_node(sql).rows < 400


def test_a_side_without_rows_lets_every_value_pass(metered):
    client = metered(DATA)
    side = "(SELECT id FROM c WHERE land > 99)"
    client.db.set({"lookupjoin.mode": "cached"})
    for value in ["maybe", "100 / (id - 5)"]:
        client.check_node(f"SELECT id FROM o WHERE {value} NOT IN {side}")


GUARDED = "FROM c WHERE abs(land) + 0 + 0 > 0"
LOST = "SELECT id, who FROM o WHERE who NOT IN (SELECT id FROM c)"


def test_nothing_is_computed_for_a_row_that_was_rejected_first(metered):
    client = metered(DATA, "analyzed")
    for sql in [
        f"{LOST} AND 100 / (who - 1202) <> 7",
        f"{LOST} AND (SELECT 100 / (who - 1202)) <> 7",
        f"SELECT * FROM ({LOST}) s WHERE 100 / (who - 1202) <> 7",
        f"SELECT s.* FROM ({LOST}) s JOIN o ON o.id = 100 / (s.who - 1202) + 1",
        f"""SELECT o.id, z FROM o LEFT JOIN
            (SELECT id, coalesce(100 / (who - 1202), 0) AS z FROM ({LOST}) s) s
            USING (id)""",
        f"SELECT id FROM o WHERE (who, id) NOT IN (SELECT id, 100 / land {GUARDED})",
        f"SELECT maybe, id FROM o EXCEPT SELECT id, 100 / land {GUARDED}",
        """SELECT * FROM (SELECT id::bigint, 100 / (id - 5) FROM o
           INTERSECT SELECT id, land FROM c) s WHERE id > 5""",
        f"""WITH w AS (SELECT id, land {GUARDED}),
                 x AS (SELECT id, 100 / land AS n FROM w)
            SELECT n, b.land FROM o JOIN x a ON a.id = who JOIN w b ON b.id = o.id
            WHERE n > 5""",
    ]:
        client.check(sql)
    for sql in [
        f"SELECT 100 / (who - 1202) FROM ({LOST}) s",
        f"{LOST} AND payer LIKE 'c%' AND id < extract(year FROM now())::int",
        """INSERT INTO many SELECT 100 / (who - 1202) FROM o
           WHERE who NOT IN (SELECT id FROM c) RETURNING who""",
    ]:
        assert client.check_node(sql).rows < 400


def test_no_probe_computes_a_row_that_a_remote_view_hides(metered):
    client = metered(
        f"""{DATA} CREATE VIEW remote.shares AS
        SELECT id, land, 100 / land AS share {GUARDED.replace(" c ", " remote.c ")};"""
    )
    for column in ["share", "100 / land"]:
        side = f"SELECT id, {column} FROM shares"
        client.check(f"SELECT id FROM o WHERE (who, id) NOT IN ({side})")
        client.check(f"SELECT maybe, id FROM o EXCEPT {side}")
    client.check_node("SELECT maybe FROM o EXCEPT SELECT id FROM shares")


def test_a_null_counts_in_a_column_that_is_declared_to_have_none(metered):
    client = metered(DATA)
    client.db.run("ALTER FOREIGN TABLE c ALTER holey SET NOT NULL")
    client.db.set({"constraint_exclusion": "on"})
    for sql in [
        "SELECT count(*) FROM o WHERE who NOT IN (SELECT holey FROM c)",
        "SELECT maybe FROM o EXCEPT SELECT holey FROM c",
    ]:
        assert client.check_node(sql).rows < 400


def test_a_null_among_several_columns_meets_every_row(metered):
    client = metered(DATA + "UPDATE o SET land = 11 WHERE id = 1;")
    client.check_node(
        "SELECT id FROM o WHERE (maybe, land) NOT IN (SELECT id, land FROM c)"
    )


@every_kind
def test_what_would_not_pay_is_left_as_it_is(metered, kind):
    client = metered(DATA, kind)
    for sql in [
        "SELECT id FROM o WHERE who NOT IN (SELECT id FROM small)",
        "SELECT id FROM o WHERE who NOT IN (SELECT land FROM c GROUP BY 1)",
        "SELECT id FROM o WHERE payer NOT IN (SELECT to_char(id, '9') FROM c)",
        "SELECT id FROM o WHERE payer NOT IN (SELECT coalesce(code, '') FROM c)",
        "SELECT count(*) FROM many WHERE who NOT IN (SELECT id FROM c)",
        "SELECT count(*) FROM c WHERE id NOT IN (SELECT pair FROM c)",
        "SELECT who FROM many EXCEPT SELECT id FROM c",
        "SELECT id FROM c EXCEPT SELECT who FROM o",
        "SELECT land FROM o INTERSECT SELECT land FROM c",
        "WITH w AS (TABLE c) SELECT count(*) FROM w a JOIN w b ON a.id = b.pair",
        "WITH w AS (TABLE c) SELECT (SELECT max(id) FROM w) FROM o JOIN w USING (id)",
        """WITH w AS (TABLE c) SELECT count(a.*), count(b.*) FROM many
           LEFT JOIN w a ON a.id = who LEFT JOIN w b ON b.pair = who""",
        """WITH w AS (TABLE c) SELECT count(a.code), count(b.code) FROM many
           LEFT JOIN w a ON a.id = who - 15000 LEFT JOIN w b ON b.id = who - 20000
           WHERE who % 1 = 0""",
        """WITH w AS (TABLE c) SELECT count(a.code), count(b.code)
           FROM regexp_split_to_table(repeat('x', 20000), '') WITH ORDINALITY AS k (x, n)
           LEFT JOIN w a ON a.id = n LEFT JOIN w b ON b.id = n""",
        """WITH w AS (TABLE c) SELECT count(*) FROM o JOIN w a USING (land)
           JOIN w b ON b.id = who""",
    ]:
        compare(client, sql)


def test_rows_that_the_statement_inserts_are_not_seen(metered):
    client = metered(DATA)
    client.check_node(
        """INSERT INTO c (id, pair) SELECT -id, nullif(who, 23439) FROM o
        WHERE who NOT IN (SELECT pair FROM c) RETURNING id"""
    )


def test_a_row_that_gains_a_match_while_a_delete_waits_is_kept(metered):
    client = metered(DATA)
    other = client.meter.admin
    other.run("BEGIN; UPDATE o SET who = 5 WHERE id = 40")
    sql = "DELETE FROM o WHERE who NOT IN (SELECT id FROM c) RETURNING id"
    with running(client.db, sql) as deleted:
        wait_for(lambda: other.run(WAITING))
        other.run("COMMIT")
    assert client.trace.joins
    assert (80,) in deleted.result() and (40,) not in deleted.result()


def test_a_shared_cte_under_a_cursor_keeps_its_rows(metered):
    client = metered(DATA)
    for sql in [CTES[0], CTES[-1]]:
        expected, _ = client.measure(sql, "off")
        rows = client.db.run(f"BEGIN; DECLARE k CURSOR FOR {sql}; FETCH 1 k")
        client.db.run("UPDATE c SET code = 'changed' WHERE id < 1000")
        assert_same_rows(rows + client.db.run("FETCH ALL k"), expected)
        client.db.run("ROLLBACK")
    assert client.trace.joins


def test_a_cursor_goes_back_wherever_it_would_have(metered):
    client = metered(DATA)
    sql = f"CURSOR FOR {NOT_IN[0]}; FETCH 3 k"
    client.check(f"DECLARE k {sql}; FETCH PRIOR k")
    client.check_node(f"DECLARE k NO SCROLL {sql}")


IN_PIECES = [
    CTES[-1],
    CTES[-1].replace("TABLE c", "SELECT * FROM c WHERE id > $1"),
    # The second row is the first to have a NULL.
    """SELECT k FROM (VALUES (-1, 1), (NULL, 77), (-2, 2)) v (k, n)
       WHERE (k, n) NOT IN (SELECT id, land FROM c)""",
    # The probe settles the first row, which equals the table's first.
    "SELECT id FROM o WHERE id = 2 OR id NOT IN (SELECT id FROM c WHERE id > $1)",
    "SELECT maybe FROM o EXCEPT ALL SELECT holey FROM c",
    # A side that has not been begun does see the write.
    f"SELECT 0 UNION ALL ({NOT_IN[0]})",
    f"({NOT_IN[0]}) UNION ALL ({NOT_IN[0]})",
]


@pytest.mark.parametrize("sql", IN_PIECES, ids=range(len(IN_PIECES)))
def test_a_write_between_two_fetches_of_a_portal(metered, sql):
    client = metered(DATA, "analyzed")
    answers, plans = {}, {}
    for enabled in ["off", "on"]:
        with Portal(client.db.connection.info) as portal:
            portal.run(
                f"""BEGIN; SET search_path = analyzed, public;
                SET plan_cache_mode = force_generic_plan;
                SET lookupjoin.enabled = {enabled}"""
            )
            values = ["0"] if "$1" in sql else []
            portal.open("EXPLAIN " + sql, values)
            plans[enabled] = str(portal.fetch(0))
            portal.open(sql, values)
            rows = portal.fetch(1)
            for _ in "12":
                portal.run("UPDATE c SET id = -id, code = 'x', land = 77 WHERE id > 0")
            answers[enabled] = rows + portal.fetch(0)
            portal.run("ROLLBACK")
    assert "LookupJoin" in plans["on"]
    assert_same_rows(answers["on"], answers["off"])


def test_a_partitioned_table_is_asked_shard_by_shard(metered):
    client = metered(
        DATA
        + """CREATE TABLE remote.low AS SELECT id FROM remote.c WHERE id < 9000;
        CREATE TABLE remote.high AS SELECT id FROM remote.c WHERE id >= 9000;
        ANALYZE remote.low, remote.high;"""
    )
    client.db.run(
        """CREATE TABLE shards (id bigint) PARTITION BY RANGE (id);
        ALTER TABLE shards ATTACH PARTITION low FOR VALUES FROM (0) TO (9000);
        ALTER TABLE shards ATTACH PARTITION high DEFAULT"""
    )
    for sql in [
        "SELECT id FROM o WHERE maybe NOT IN (TABLE shards)",
        "SELECT maybe FROM o EXCEPT TABLE shards",
    ]:
        assert client.check_node(sql).rows < 400


def test_a_view_with_effects_is_read_once(metered):
    client = metered(
        DATA
        + """CREATE SEQUENCE counter;
        CREATE VIEW remote.counted AS
            SELECT *, nextval('public.counter') FROM remote.c;"""
    )
    for sql in [
        "SELECT id FROM o WHERE who NOT IN (SELECT id FROM counted)",
        "SELECT who FROM o EXCEPT SELECT id FROM counted",
        f"WITH w AS (TABLE counted) {TWICE}",
    ]:
        before = client.db.value("SELECT nextval('counter')")
        client.db.run(sql)
        assert client.db.value("SELECT nextval('counter')") == before + 20001


def test_a_condition_on_a_cte_stays_here_if_it_differs_there(metered):
    client = metered(DATA)
    client.db.run("ALTER FOREIGN TABLE c ALTER amount TYPE numeric(9, 0)")
    client.check(f"WITH w AS (TABLE c) {TWICE} WHERE a.amount <= 60")


def test_a_policy_and_a_view_keep_their_force(metered):
    client = metered(DATA)
    client.db.run(
        """CREATE VIEW shown WITH (security_barrier) AS SELECT id FROM c WHERE land > 2;
        ALTER TABLE o ENABLE ROW LEVEL SECURITY;
        CREATE POLICY odd ON o USING (id % 2 = 1);
        GRANT USAGE ON SCHEMA plain TO pg_monitor; GRANT SELECT ON o, shown TO pg_monitor;
        SET ROLE pg_monitor"""
    )
    client.check_node("SELECT id FROM o WHERE who NOT IN (TABLE shown)")
    client.check_node("SELECT who FROM o INTERSECT TABLE shown")
    with pytest.raises(Exception, match="permission denied for foreign table c"):
        client.db.run("SELECT id FROM o WHERE who NOT IN (SELECT id FROM c)")


def test_a_kept_plan_follows_the_nulls_of_the_table(metered):
    client = metered(DATA)
    client.db.set({"plan_cache_mode": "force_generic_plan"})
    client.db.run(
        """PREPARE lost AS
        SELECT count(*) FROM o WHERE who NOT IN (SELECT pair FROM c WHERE land < $1)"""
    )
    rows, load = client.measure("EXECUTE lost(5)")
    assert rows[0][0] > 0 and load.rows < 400
    client.db.run("UPDATE c SET pair = NULL WHERE id = 1")
    assert client.db.value("EXECUTE lost(5)") == 0
    assert client.db.value("EXECUTE lost(0)") == 100


@pytest.mark.parametrize(
    "sql, reads, reason",
    [
        (NOT_IN[0], ["by key"], "a lookup join asks"),
        (SET_OPERATIONS[0], ["by key"], "a lookup join asks"),
        (CTES[0], ["by key", "by key"], "a lookup join asks"),
        (CTES[0].replace("AS (", "AS MATERIALIZED ("), ["whole"], "MATERIALIZED"),
        (f"WITH w AS (SELECT *, random() FROM c) {TWICE}", ["whole"], "volatile"),
        ("SELECT who FROM many EXCEPT SELECT id FROM c", ["whole"], "cost less"),
        (NOT_IN[0].replace("id FROM c", "id FROM c LIMIT 9999"), ["whole"], "LIMIT"),
    ],
)
def test_advise_gives_the_reading_and_its_reason(metered, sql, reads, reason):
    client = metered(DATA + "CREATE EXTENSION lookupjoin;")
    rows = client.db.run("SELECT read, reason FROM lookupjoin.advise(%s)", sql)
    assert [read for read, _ in rows] == reads
    assert all(reason in found for _, found in rows), rows
