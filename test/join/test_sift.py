"""Rows that one side's keys rule out are dropped in the other side's scan."""

import pytest
from joins import checked_nodes, use

REMOVED = "Main Rows Removed in Scan"
FACTS = 100000
# Bottom up: a third of the facts have a match in "some", and one in 50 in "few".
CHAIN = """SELECT f.id, s.name, o.name, w.name FROM fact f
    JOIN some_keys s ON s.key = f.a LEFT JOIN all_keys o ON o.key = f.b
    JOIN few_keys w ON w.key = f.c"""


def make_star(db, key_type="int"):
    """The joins stay in the order that they are written in."""
    db.run(
        f"""CREATE TABLE fact AS
            SELECT n AS id, nullif(n % 300, 3)::{key_type} AS a, (n % 7)::text AS note,
                   (n % 11)::{key_type} AS b, nullif(n % 499, 50)::{key_type} AS c
            FROM generate_series(1, {FACTS}) n;
        CREATE TABLE all_keys AS
            SELECT n, n::{key_type} AS key, 'n' || n AS name
            FROM generate_series(0, 499) n;
        CREATE TABLE some_keys AS SELECT * FROM all_keys WHERE n % 3 = 0;
        CREATE TABLE few_keys AS SELECT * FROM all_keys WHERE n % 50 = 0;
        ANALYZE fact, all_keys, some_keys, few_keys;
        SET join_collapse_limit = 1"""
    )
    use(db, "once")


def removed(db, sql):
    """From the top of the chain down."""
    return [node.get(REMOVED, 0) for node in checked_nodes(db, sql)]


@pytest.mark.parametrize("key_type", ["int", "text", "char(5)"])
def test_the_most_selective_lookup_goes_first_at_the_top_of_a_chain(db, key_type):
    make_star(db, key_type)
    top, middle, bottom = checked_nodes(db, CHAIN)
    assert top[REMOVED] > 0.8 * FACTS and REMOVED not in middle
    assert bottom["Actual Rows"] < 0.02 * FACTS
    assert top["Cache Hits"] == top[REMOVED] + middle["Actual Rows"]


def test_it_goes_first_at_the_bottom_too(db):
    make_star(db)
    sql = CHAIN.replace("some_keys s ON s.key = f.a", "few_keys s ON s.key = f.c")
    top, _, bottom = removed(
        db, sql.replace("few_keys w ON w.key = f.c", "some_keys w ON w.key = f.a")
    )
    assert bottom > 0.8 * FACTS and 0 < top < 0.15 * FACTS


def test_no_row_is_dropped_early_that_could_matter(db):
    make_star(db)
    for old, new in [
        ("JOIN few_keys", "LEFT JOIN few_keys"),
        ("w.key = f.c", "w.key = s.n"),
        ("w.key = f.c", "w.key = f.c + 1"),
        ("w.key = f.c", "w.key IS NOT DISTINCT FROM f.c"),
        ("w.key = f.c", "w.key IN (f.c, f.b)"),
        ("o.key = f.b", "o.key = f.b AND random() < 2 + f.id + o.n"),
    ]:
        assert removed(db, CHAIN.replace(old, new))[0] == 0, new


@pytest.mark.parametrize("changing", ["w", "s"])
def test_each_scan_of_a_chain_drops_by_its_own_keys(db, changing):
    make_star(db)
    rows = f"{CHAIN} WHERE {changing}.n / 100 = x"
    sql = f"""SELECT x, (SELECT count(j::text) FROM ({rows} OFFSET 0) j)
        FROM unnest('{{2, 0, 9, 1, 2}}'::int[]) x"""
    assert sum(removed(db, sql)) > 3 * FACTS


def test_a_foreign_table_below_is_not_asked_for_the_dropped_rows(db):
    make_star(db)
    db.add_server("loop", db.connection.info.port, db.connection.info.dbname)
    db.run(
        """CREATE INDEX ON fact (id);
        CREATE FOREIGN TABLE far (id int, note text)
            SERVER loop OPTIONS (table_name 'fact');
        RESET ALL; SET join_collapse_limit = 1; SET lookupjoin.batch_size = 500"""
    )
    top, bottom = checked_nodes(
        db,
        """SELECT r.note, w.name FROM fact f LEFT JOIN far r ON r.id = f.id
            JOIN few_keys w ON w.key = f.c""",
    )
    assert top[REMOVED] > 0.9 * FACTS and bottom["Lookup Keys Sent"] < 0.06 * FACTS


def test_more_keys_than_were_expected_drop_rows_too(db):
    make_star(db)
    sql = "SELECT f.id FROM fact f JOIN fact d ON d.id = f.id WHERE d.id % 20 = d.a % 1"
    assert removed(db, sql)[0] > 0.8 * FACTS


def test_a_table_that_workers_have_built_drops_rows_in_each(db):
    make_star(db)
    db.run(
        """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
        SET min_parallel_table_scan_size = 0"""
    )
    (node,) = checked_nodes(
        db, "SELECT f.id FROM fact f JOIN fact d ON d.id = f.id WHERE d.c = 7"
    )
    assert node["Shared Table Size"] > 0 and node[REMOVED] > 0.9 * FACTS


@pytest.mark.parametrize(
    "change",
    [
        "SELECT",
        "ALTER TABLE fact DROP note",
        """ALTER TABLE fact RENAME c TO old; ALTER TABLE fact ADD c int DEFAULT 100;
            UPDATE fact SET c = old WHERE id % 1000 > 0""",
        """ALTER TABLE fact RENAME TO whole;
            CREATE TABLE fact (LIKE whole) PARTITION BY RANGE (id);
            CREATE TABLE early PARTITION OF fact FOR VALUES FROM (0) TO (500);
            CREATE TABLE late PARTITION OF fact DEFAULT;
            INSERT INTO fact TABLE whole""",
    ],
    ids=["plain", "dropped column", "added column", "partitioned"],
)
def test_rows_are_dropped_before_the_scans_own_filter(db, change):
    make_star(db)
    db.run(f"{change}; ANALYZE fact; RESET ALL")
    sql = "SELECT f.id, w.name FROM fact f JOIN few_keys w ON w.key = f.c"
    for test in ("true", "f.id % 3 = 0", "f.id BETWEEN 400 AND 900"):
        assert removed(db, f"{sql} WHERE {test}")[0] > 0.4 * FACTS, test


def test_a_sieve_that_drops_none_of_the_first_rows_is_tried_again(db):
    make_star(db)
    sql = "SELECT f.id FROM fact f JOIN fact d ON d.id = f.id WHERE d.id <= 20000"
    assert removed(db, sql)[0] > 0.4 * FACTS


def test_no_key_is_fetched_from_toast_for_a_row_that_the_filter_drops(db):
    make_star(db, "text")
    db.run(
        """ALTER TABLE fact ALTER c SET STORAGE EXTERNAL;
        UPDATE fact SET c = repeat(c, 3000) WHERE id % 500 = 1;
        INSERT INTO few_keys SELECT 0, c, 'long' FROM fact WHERE id = 1"""
    )
    sql = "SELECT f.id, w.name FROM fact f JOIN few_keys w ON w.key = f.c WHERE id < 400"
    assert removed(db, sql)[0] > 0.8 * FACTS
    db.run("BEGIN")
    fetches = """SELECT pg_stat_get_xact_tuples_fetched(indexrelid)
        FROM pg_index JOIN pg_class ON indrelid = reltoastrelid WHERE relname = 'fact'"""
    before = db.value(fetches)
    db.run(sql)
    assert 0 < db.value(fetches) - before < 20


def test_a_filter_with_effects_sees_every_row(db):
    make_star(db)
    db.run("CREATE SEQUENCE calls")
    sql = """SELECT f.id FROM fact f JOIN few_keys w ON w.key = f.c
        WHERE nextval('calls') + f.id > 0"""
    (node,) = db.lookup_nodes(sql)
    assert REMOVED not in node and db.value("SELECT currval('calls')") == FACTS


def test_no_sieve_goes_before_row_security(db):
    make_star(db)
    db.run(
        """ALTER TABLE fact ENABLE ROW LEVEL SECURITY;
        CREATE POLICY odd ON fact USING (id % 2 = 1);
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO pg_monitor; SET ROLE pg_monitor"""
    )
    assert not any(removed(db, CHAIN))
    assert all(row[0] % 2 == 1 for row in db.run(CHAIN))


UNNEEDED = "Lookup Rows Removed in Scan"
DIMS = 60000
FEW = "SELECT f.id, d.name FROM few f LEFT JOIN dim d ON d.key = f.key"
# The planner expects 2,000 of the facts to pass, and would probe dim's index for each.
FILTERED = """SELECT f.id, d.name FROM fact f JOIN sort s ON s.id = f.sort
    JOIN dim d ON d.key = f.key WHERE s.kind = {}"""


def make_dim(db, key_type="int", main_type=None):
    """Some keys are NULL, negative, absent or there twice."""
    db.run(
        f"""CREATE TABLE dim AS
            SELECT 'n' || n AS name, nullif(n % 50000 - 100, 7)::{key_type} AS key
            FROM generate_series(1, {DIMS}) n;
        CREATE TABLE few AS
            SELECT n AS id, key::{main_type or key_type}
            FROM generate_series(1, 2000) n, nullif(n * 37 % 30000 - 200, 22) key;
        ANALYZE dim, few"""
    )


@pytest.mark.parametrize(
    "key_type, main_type",
    [("int4", "int2"), ("int4", "int8"), ("text", "varchar"), ("char(9)", "char(7)")],
)
def test_a_load_for_few_main_rows_keeps_little_more_than_their_matches(
    db, key_type, main_type
):
    make_dim(db, key_type, main_type)
    db.run("SET work_mem = '16MB'")
    (node,) = checked_nodes(db, FEW)
    assert node["Lookup Mode"] == "auto" and node["Lookup Rows Fetched"] < 0.15 * DIMS
    assert node["Lookup Rows Fetched"] + node[UNNEEDED] == DIMS


@pytest.mark.parametrize(
    "sql",
    [
        FEW,
        FEW.replace("LEFT", ""),
        FEW + " AND d.name > 'n2'",
        FEW.replace("f.key", "f.key + 1") + " AND d.name > f.id::text",
        "SELECT id FROM few f WHERE NOT EXISTS (SELECT FROM dim d WHERE d.key = f.key)",
    ],
    ids=["left", "inner", "filter", "expression", "anti"],
)
def test_such_a_load_need_not_spill(db, sql):
    make_dim(db)
    use(db, "once", memory_limit="1MB")
    (node,) = checked_nodes(db, sql)
    assert node["Disk Usage"] == 0 and node["Peak Memory Usage"] <= 1024


@pytest.mark.parametrize("order, sifts", [("ORDER BY 2, 1", True), ("", False)])
def test_a_limit_above_a_sort_does_not_stop_a_load_being_sifted(db, order, sifts):
    make_dim(db)
    use(db, "once")
    (node,) = db.lookup_nodes(f"{FEW} {order} LIMIT 5")
    assert (node["Lookup Rows Fetched"] < DIMS / 4) == sifts


def test_a_main_side_far_larger_than_its_estimate_gets_a_whole_load(db):
    make_dim(db)
    use(db, "once", memory_limit="1MB")
    (node,) = checked_nodes(
        db, FEW.replace("few f", "(SELECT name id, key FROM dim WHERE key % 1 = 0) f")
    )
    assert node["Lookup Rows Fetched"] == DIMS and node["Peak Memory Usage"] <= 1024


def test_a_second_scan_is_not_served_by_the_first_ones_keys(db):
    make_dim(db)
    use(db, "once")
    rows = f"{FEW} WHERE f.id % 3 = x"
    checked_nodes(
        db, f"SELECT x, j.* FROM generate_series(0, 2) x, LATERAL ({rows} OFFSET 0) j"
    )


def make_facts(db, key):
    """Since its statistics were taken, all but one of kind 2 have become kind 1."""
    make_dim(db)
    db.run(
        f"""CREATE UNIQUE INDEX ON dim (key, name);
        CREATE TABLE fact AS SELECT n AS id, n % 1000 AS sort, {key} AS key
            FROM generate_series(1, 200000) n;
        CREATE TABLE sort WITH (autovacuum_enabled = off) AS
            SELECT n AS id, n % 100 AS kind FROM generate_series(0, 999) n;
        ANALYZE fact, sort;
        UPDATE sort SET kind = 1 WHERE kind = 2 AND id > 2"""
    )


def dim_joins(db, sql):
    return [n for n in checked_nodes(db, sql) if "d.key" in n["Lookup Key"]]


def test_a_scan_replaces_probes_that_would_visit_every_page(db):
    make_facts(db, "abs(hashint4(n)) % 50000")
    (node,) = dim_joins(db, FILTERED.format(1))
    assert (node["Initial Lookup Mode"], node["Final Lookup Mode"]) == ("cached", "once")
    assert node["Lookup Keys Sent"] == 0 and node[UNNEEDED] > 0.7 * DIMS


def test_it_does_not_if_the_keys_turn_out_few(db):
    make_facts(db, "abs(hashint4(n)) % 50000")
    (node,) = dim_joins(db, FILTERED.format(2))
    assert node["Final Lookup Mode"] == "cached" and node["Lookup Keys Sent"] <= 200


def test_probes_in_order_are_left_to_the_index(db):
    make_facts(db, "n / 4")
    assert dim_joins(db, FILTERED.format(1)) == []
