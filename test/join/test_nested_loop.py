"""A join that stands in for a nested loop loads no more than that loop pays for."""

import pytest
from joins import checked_nodes, use

SALES = 40000
EITHER = "s.region = o.region OR s.kind = o.kind"
CONDITIONS = {
    "either key": EITHER,
    "list": "s.region IN (o.id, o.region)",
    "arm with a filter": "(s.id = o.id AND s.kind > o.kind) OR s.region = o.region",
    "range": "o.region BETWEEN s.region AND s.kind",
}
WIDE_RANGE = "o.id >= s.id AND o.id < s.id + 30000"
AS_OF = """SELECT id, (SELECT note FROM sales s WHERE {key} AND s.id <= o.id
    ORDER BY s.id DESC LIMIT 1) FROM (SELECT * FROM o WHERE id + 0 <= {calls}) o"""


@pytest.fixture(autouse=True)
def tables(db):
    db.run(
        f"""CREATE TABLE o AS SELECT n AS id, n % 100 AS region, n % 50 AS kind
            FROM generate_series(1, 20000) n;
        CREATE TABLE sales AS
            SELECT n AS id, n % 100 AS region, n % 100 AS kind, md5(n::text) AS note
            FROM generate_series(1, {SALES}) n;
        ANALYZE o, sales; SET max_parallel_workers_per_gather = 0; SET jit = off"""
    )


def exists(condition):
    return f"EXISTS (SELECT FROM sales s WHERE {condition})"


def node_without_rivals(db, sql, **settings):
    use(db, "auto", **settings)
    (node,) = checked_nodes(db, sql)
    return node


@pytest.mark.parametrize("condition", [*CONDITIONS.values()][:3] + [WIDE_RANGE])
def test_early_matches_need_only_the_first_rows(db, condition):
    sql = f"SELECT id FROM o WHERE {exists(condition)}"
    assert node_without_rivals(db, sql)["Lookup Rows Fetched"] < 1000


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT id FROM o WHERE id + random() > 0 AND {exists(EITHER)} LIMIT 5",
        f"""SELECT (SELECT count(*) FROM o WHERE o.id > x AND {exists(EITHER)})
            FROM generate_series(1, 3) x""",
        f"SELECT id FROM o WHERE id % 1 = 0 AND {exists('s.region = o.region')}",
    ],
    ids=["limit", "rescans", "far more main rows than expected"],
)
def test_that_holds_where_the_main_side_cannot_be_read_first(db, sql):
    assert node_without_rivals(db, sql)["Lookup Rows Fetched"] < 1000


@pytest.mark.parametrize("limit", ["64kB", "64MB"])
@pytest.mark.parametrize("negation", ["", "NOT"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_late_and_missing_matches_are_found_out(db, condition, negation, limit):
    db.run(
        """DELETE FROM sales WHERE id > 5000;
        UPDATE sales SET region = id, kind = id WHERE id > 100;
        UPDATE o SET region = id % 7001, kind = NULL WHERE id % 71 = 0 OR id > 19900;
        UPDATE o SET region = NULL WHERE id = 142; ANALYZE sales"""
    )
    sql = f"SELECT id FROM o WHERE {negation} {exists(CONDITIONS[condition])}"
    node = node_without_rivals(db, sql, memory_limit=limit)
    assert node["Lookup Rows Fetched"] < 80 * 5000


@pytest.mark.parametrize("rows, loads", [(2, False), (100, True)])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_only_many_main_rows_get_a_paged_table(db, condition, rows, loads):
    db.run("DELETE FROM sales WHERE id > 3000; ANALYZE sales")
    sql = f"""SELECT o.id, s.note FROM o LEFT JOIN sales s ON {CONDITIONS[condition]}
        WHERE o.id + 0 <= {rows}"""
    node = node_without_rivals(db, sql, memory_limit="64kB")
    assert (node["Disk Usage"] > 0) == loads


@pytest.mark.parametrize("key", ["true", "s.region = o.region"])
def test_an_as_of_subquery_loads_only_after_some_calls(db, key):
    db.run("SET lookupjoin.memory_limit = '64MB'")
    (node,) = checked_nodes(db, AS_OF.format(key=key, calls=2))
    assert node["Lookup Requests"] == 2 and node["Peak Memory Usage"] < 64
    (node,) = checked_nodes(db, AS_OF.format(key=key, calls=30))
    assert node["Lookup Requests"] <= 5


def test_it_takes_more_calls_to_load_to_disk(db):
    db.run("SET lookupjoin.memory_limit = '256kB'")
    (node,) = checked_nodes(db, AS_OF.format(key="s.kind = o.region", calls=20))
    assert node["Disk Usage"] == 0
    (node,) = checked_nodes(db, AS_OF.format(key="s.kind = o.region", calls=150))
    assert node["Disk Usage"] > 0 and node["Lookup Requests"] < 70


def test_a_volatile_lookup_side_is_read_once(db):
    db.run("CREATE SEQUENCE calls")
    use(db, "auto", memory_limit="64kB")
    assert db.lookup_nodes(
        """SELECT s.note FROM o LEFT JOIN
            (SELECT * FROM sales WHERE nextval('calls') > 0) s
            ON o.id BETWEEN s.id AND s.kind WHERE o.id + 0 < 3"""
    )
    assert db.value("SELECT currval('calls')") == SALES


@pytest.mark.parametrize("limit, loads", [("64kB", False), ("64MB", True)])
def test_far_more_main_rows_get_a_load_if_that_fits(db, limit, loads):
    db.run("DELETE FROM sales WHERE id > 3000")
    db.run("VACUUM FULL ANALYZE sales")
    sql = f"SELECT id FROM o WHERE {exists(EITHER)}"
    node = node_without_rivals(db, sql, memory_limit=limit)
    assert (node["Lookup Rows Fetched"] > 3000) == loads and node["Disk Usage"] == 0
