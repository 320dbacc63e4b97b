"""A join adds its rows straight into the groups above it, and the answer is stock's."""

import psycopg2
import pytest
from joins import assert_same_rows, stock_rows

from harness.session import plan_nodes

ROWS = 60000
TABLES = f"""
CREATE TABLE sale AS
SELECT n AS id, nullif(n * 7 % 211, 0) AS store, n * 13 % 3000 AS item,
       nullif(n % 9, 0) AS qty, (n % 5)::int2 AS few, 9000000000000000000 + n AS big,
       round(n / 7.0, n % 4) AS loose, (n % 8) / 8::float8 AS light, n % 5 = 0 AS rush,
       'note ' || n % 11 AS note, date '2024-01-01' + n % 9 AS day
FROM generate_series(1, {ROWS}) n;
CREATE TABLE store AS
SELECT n AS id, nullif('é' || n % 4, 'é3') AS region, n % 7 AS zone,
       round(n % 3, n % 2) AS rate, md5((n % 3)::text)::uuid AS mark,
       n % 2 * interval '1 day' + n % 3 * interval '24 hours' AS span,
       CASE WHEN n < 300 THEN n::text ELSE 'none' END AS code
FROM generate_series(1, 200) n UNION ALL SELECT 999, 'x', 0, 0, NULL, NULL, 'none';
CREATE TABLE item AS SELECT n AS id, repeat('x', n % 60) AS name, n % 6 AS brand
FROM generate_series(0, 2999) n;
CREATE INDEX ON item (id);
CREATE TABLE tag AS SELECT id AS store, zone AS label FROM store
UNION ALL SELECT 5, 100 UNION ALL SELECT 5, 101;
CREATE AGGREGATE spell(text) (sfunc = textcat, stype = text);
ANALYZE"""

JOINED = "FROM sale s JOIN store t ON t.id = s.store"
ITEMS = "FROM sale s LEFT JOIN item i ON i.id = s.item"
NAMES = f"SELECT count(*), sum(length(name)) {ITEMS}"
BY_REGION = f"SELECT region, count(*), sum(qty) {JOINED} GROUP BY 1"

# These go by column, with groups or without.
BY_COLUMN = {
    "counts": "count(*), count(qty), count(region), count(NULL::int)",
    "sums": "sum(qty), sum(-few), sum(big), sum(loose), sum(light), sum(2)",
    "only NULLs": "sum(qty + NULL), max(qty) FILTER (WHERE few < 0), avg(NULL::int)",
    "averages": "avg(qty), avg(big), avg(loose), avg(light), stddev(qty), sum(big)",
    "extremes": "min(day), max(note), min(region), max(loose), bool_or(rush), min(span)",
    "products": "sum(qty * zone), sum(qty::int8 * length(region)), sum(num_nulls(qty))",
    "filters": """count(*) FILTER (WHERE region LIKE '%1'), sum(qty) FILTER (WHERE rush),
        sum(100 / few) FILTER (WHERE few > 0), count(*) FILTER (WHERE region = 'é2')""",
    "of lookup rows": """sum(length(upper(region))), sum(octet_length(region)),
        sum(code::int), count(nullif(ascii(code), 49)), sum(length(note)),
        sum(CASE WHEN region IS NULL THEN 7 WHEN region IN ('é0', 'é1') THEN 1 END)""",
}
BY_ROW = {
    "numeric product": "sum(qty * rate)",
    "case": "sum(CASE WHEN few > 0 THEN zone / few END)",
    "two arguments": "corr(light, few) > 0, length(string_agg(note, ','))",
    "user's": "length(spell(left(note, 1)))",
    "subquery": "sum((SELECT qty + 1))",
}
KEYS = ["region", "zone", "rush", "note", "mark", "span", "qty, region", "rate"]


@pytest.fixture
def shop(db):
    db.run("LOAD 'lookupjoin'")
    db.run(TABLES)
    db.set({"lookupjoin.mode": "once", "max_parallel_workers_per_gather": 0})
    db.set({"enable_sort": "off", "jit": "off"})
    return db


def top_join(db, sql):
    return next(node for node in db.lookup_nodes(sql) if node["Actual Loops"] > 0)


def checked(db, sql):
    """Compares with stock, and returns the uppermost join that ran."""
    expected = stock_rows(db, sql)
    assert expected, "the query proves nothing"
    assert_same_rows(db.run(sql), expected)
    return top_join(db, sql)


def share_added(db, sql):
    join = checked(db, sql)
    return join.get("Rows Added Up", 0) / (join["Actual Rows"] * join["Actual Loops"])


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_built_in_aggregates_are_added_up(shop, join):
    rows = JOINED.replace("JOIN", join)
    for totals in BY_COLUMN.values():
        assert share_added(shop, f"SELECT {totals} {rows}") > 0.9, totals
        assert share_added(shop, f"SELECT zone, {totals} {rows} GROUP BY 1") > 0.9, totals


def test_any_aggregate_is_added_to_a_hashed_group(shop):
    for totals in BY_ROW.values():
        assert share_added(shop, f"SELECT zone, {totals} {JOINED} GROUP BY 1") > 0.9
        assert share_added(shop, f"SELECT {totals} {JOINED}") == 0


def test_groups_by_any_type_and_by_null(shop):
    for key in KEYS:
        for totals in "count(*), sum(qty)", "1":
            sql = f"SELECT {totals} {JOINED.replace('JOIN', 'LEFT JOIN')} GROUP BY {key}"
            assert share_added(shop, sql) > 0.9, key


def test_other_plans_get_every_row(shop):
    for sql in (
        f"SELECT zone, count(*) {JOINED} GROUP BY ROLLUP (1)",
        f"SELECT count(DISTINCT qty) {JOINED}",
        f"SELECT count(*) {JOINED} AND qty > zone",
        f"SELECT count(*) {JOINED} WHERE s.id < 4000",
    ):
        assert share_added(shop, sql) == 0, sql


def test_the_setting_turns_it_off_or_starts_it_at_once(shop):
    shop.set({"lookupjoin.totals": "off"})
    assert share_added(shop, BY_REGION) == 0
    shop.set({"lookupjoin.totals": "always"})
    assert share_added(shop, f"SELECT count(*) {JOINED} WHERE s.id < 1000") > 0.9


def test_stars_duplicates_and_exists(shop):
    for sql in (
        f"""SELECT sum(length(region)), sum(length(name)), sum(qty)
            {JOINED} JOIN item i ON i.id = s.item""",
        "SELECT label, sum(qty) FROM sale JOIN tag USING (store) GROUP BY 1",
        "SELECT sum(qty) FROM sale s WHERE s.store IN (SELECT store FROM tag)",
        "SELECT sum(qty) FROM sale WHERE NOT EXISTS (SELECT FROM tag WHERE store = item)",
    ):
        assert share_added(shop, sql) > 0.2, sql


def test_rows_keep_their_order(shop):
    sql = f"SELECT brand, array_agg(s.id), sum(sqrt(s.id)) {ITEMS} GROUP BY 1"
    shop.set({"lookupjoin.totals": "off"})
    expected = shop.run(sql)
    shop.set({"lookupjoin.totals": "always"})
    assert shop.run(sql) == expected
    assert top_join(shop, sql)["Rows Added Up"] > ROWS / 2


def test_groups_of_one_row_are_hardly_looked_at(shop):
    """The join would hold the key of each group that it has looked for."""
    sql = f"SELECT count(*) FROM (SELECT s.id, sum(qty) {JOINED} GROUP BY 1 OFFSET 0) g"
    peak = checked(shop, sql)["Peak Memory Usage"]
    shop.set({"lookupjoin.totals": "off"})
    assert peak - top_join(shop, sql)["Peak Memory Usage"] < 150


@pytest.mark.parametrize(
    "totals", ["sum(s.id / 50000 * qty * 400000000)", "sum(1 / (s.id - 50000))"]
)
def test_an_error_is_stocks(shop, totals):
    for sql in f"SELECT {totals} {ITEMS}", f"SELECT {totals} {ITEMS} GROUP BY brand":
        with pytest.raises(psycopg2.DataError) as expected:
            stock_rows(shop, sql)
        with pytest.raises(type(expected.value)):
            shop.run(sql)
        assert share_added(shop, sql.replace("50000", "70000")) > 0.9


def test_explain_counts_the_rows_that_were_not_returned(shop):
    join = checked(shop, BY_REGION)
    assert join["Actual Rows"] == shop.value(f"SELECT count(*) {JOINED}")


def test_each_scan_has_its_own_groups_and_lookup_rows(shop):
    for grouping in "", "GROUP BY brand":
        sql = f"""SELECT n, g.* FROM generate_series(1, 3) n, LATERAL (
            SELECT sum(length(name)), sum(qty) FROM sale s
            JOIN (SELECT id, brand, repeat('y', (id + n) % 9) AS name FROM item OFFSET 0)
            i ON i.id = s.item {grouping}) g"""
        assert share_added(shop, sql) > 0.9


def test_a_rescan_leaves_no_hashed_list_behind(shop):
    shop.set({"lookupjoin.totals": "always"})
    names = ", ".join(f"'name {n}'" for n in range(5000))
    sql = f"""SELECT (SELECT count(*) FILTER (WHERE region IN ({names}))
                FROM (SELECT * FROM sale LIMIT 2000) s JOIN store t ON t.id = s.store
                WHERE s.id <> n),
            (SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE n > 0)
        FROM generate_series(1, 100) n"""
    assert any(node.get("Rows Added Up") for node in plan_nodes(shop.plan(sql, True)))
    sizes = [size for _, size in shop.run(sql)]
    assert sizes[-1] - sizes[9] < 1 << 20


def test_groups_that_the_aggregate_spills(shop):
    shop.set({"work_mem": "64kB", "lookupjoin.memory_limit": "8MB"})
    shop.set({"lookupjoin.totals": "always"})
    sql = f"SELECT item, sum(qty), avg(loose) {JOINED} GROUP BY 1"
    assert 0 < share_added(shop, sql) < 0.9
    assert shop.plan(sql, True)["HashAgg Batches"] > 1


@pytest.mark.parametrize("mode", ["once", "cached"])
@pytest.mark.parametrize("limit", [128, 256, 512, 4096])
def test_memory_stays_within_the_limit(shop, mode, limit):
    """Lookup rows that are spilled or evicted leave their addresses to others."""
    shop.set({"lookupjoin.mode": mode, "lookupjoin.memory_limit": f"{limit}kB"})
    shop.set({"lookupjoin.totals": "always"})
    for sql in NAMES, f"{NAMES} GROUP BY qty, name":
        join = checked(shop, sql)
        assert join["Peak Memory Usage"] <= limit
    assert share_added(shop, NAMES) > 0.5


def test_each_worker_adds_up_its_own_rows(shop):
    shop.set({"max_parallel_workers_per_gather": 2, "min_parallel_table_scan_size": 0})
    shop.set({"parallel_setup_cost": 0, "enable_sort": "on"})
    for sql in NAMES, f"SELECT brand, avg(loose), sum(length(name)) {ITEMS} GROUP BY 1":
        assert share_added(shop, sql) > 0.7
        nodes = plan_nodes(shop.plan(sql, False))
        assert any(node.get("Partial Mode") == "Partial" for node in nodes)


def test_a_foreign_side_that_is_first_asked_and_then_loaded(shop):
    info = shop.connection.info
    shop.add_server("loop", info.port, info.dbname)
    shop.run(
        """CREATE TABLE buyer AS SELECT id, repeat('x', id % 50) AS name FROM sale;
        CREATE INDEX ON buyer (id); ANALYZE buyer;
        CREATE FOREIGN TABLE far (id int, name text)
            SERVER loop OPTIONS (table_name 'buyer')"""
    )
    shop.set({"lookupjoin.mode": "auto", "lookupjoin.batch_size": 500})
    join = checked(
        shop,
        """SELECT sum(length(name)), var_pop(qty)
        FROM sale s LEFT JOIN far b ON b.id = greatest(s.id, 9000) GROUP BY few""",
    )
    assert (join["Initial Lookup Mode"], join["Final Lookup Mode"]) == ("cached", "once")
    assert join["Rows Added Up"] > 0.8 * ROWS


def test_compiled_aggregates(shop):
    shop.set({"jit": "on", "jit_above_cost": 0})
    for totals in BY_COLUMN["averages"], BY_ROW["numeric product"]:
        assert share_added(shop, f"SELECT zone, {totals} {JOINED} GROUP BY 1") > 0.9


def test_rights_and_policies_hold(shop):
    shop.run(
        """BEGIN; GRANT SELECT ON sale, store TO pg_monitor;
        ALTER TABLE store ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON store USING (zone < 3);
        REVOKE EXECUTE ON FUNCTION max(int) FROM PUBLIC; SET LOCAL ROLE pg_monitor"""
    )
    visible = shop.value(f"SELECT count(*) {JOINED} WHERE zone < 3")
    assert sum(count for _, count, _ in shop.run(BY_REGION)) == visible
    assert 0 < top_join(shop, BY_REGION)["Rows Added Up"] < visible
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        shop.run(f"SELECT max(qty) {JOINED}")
    shop.run("ROLLBACK")


def test_a_long_run_can_be_cancelled(shop):
    shop.set({"statement_timeout": "200ms"})
    with pytest.raises(psycopg2.errors.QueryCanceled):
        shop.run(
            "SELECT count(*) FROM (SELECT generate_series(1, 1e10::int8) % 100 AS id) s"
            " JOIN store USING (id)"
        )
