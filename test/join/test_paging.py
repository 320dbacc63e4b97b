"""A table past the memory limit is paged only where that is cheaper, or priced in."""

import pytest
from joins import assert_same_rows, stock_rows
from joins import checked_nodes, join_to, local_and_foreign, make_tables, use

ROWS = 30000
SCANS = """SELECT x, (SELECT max(name || id) FROM ({join} WHERE {test}) j)
    FROM generate_series(1, {scans}) x"""


def temp_blocks(db, sql):
    plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}")[0]["Plan"]
    return plan["Temp Read Blocks"] + plan["Temp Written Blocks"]


@local_and_foreign
def test_a_join_that_is_rescanned_splits_its_one_copy(db, table):
    make_tables(db, ROWS)
    use(db, "once", memory_limit="256kB")
    sql = SCANS.format(join=join_to(table), test="m.id > x", scans=3)
    (node,) = checked_nodes(db, sql)
    assert node["Lookup Requests"] == 1 and node["Peak Memory Usage"] <= 256
    assert 0 < temp_blocks(db, sql) < ROWS / 3


def test_many_short_scans_probe_the_copy(db):
    make_tables(db, ROWS // 10)
    use(db, "once", memory_limit="64kB")
    few, many = (
        SCANS.format(join=join_to("dim"), test="m.id = x", scans=n) for n in (20, 200)
    )
    assert checked_nodes(db, many)[0]["Lookup Requests"] == 1
    assert temp_blocks(db, many) - temp_blocks(db, few) < 180 * 5


def test_the_copy_goes_when_the_lookup_side_changes(db):
    make_tables(db, ROWS // 10)
    use(db, "once", memory_limit="64kB")
    join = join_to("dim")
    sql = f"""SELECT (SELECT array_agg((SELECT count(name) FROM ({join} AND d.key % 7 <> y
            WHERE m.id % 50 = x) j)) FROM generate_series(1, 12) x)
        FROM generate_series(1, 3) y"""
    assert checked_nodes(db, sql)[0]["Lookup Requests"] <= 6


def test_explain_counts_the_paged_files_blocks(db):
    make_tables(db, ROWS)
    use(db, "once", memory_limit="64kB")
    sql = f"{join_to('dim')} WHERE 1 / m.id >= 0 LIMIT {ROWS}"
    assert checked_nodes(db, sql)[0]["Disk Usage"] > 0
    assert temp_blocks(db, sql) > ROWS


@pytest.mark.parametrize("ending", ["ORDER BY m.id", "WHERE 1 / m.id >= 0 LIMIT 9e4"])
@pytest.mark.parametrize(
    "side",
    [
        "(SELECT * FROM dim WHERE key % 1 = 0)",
        "(SELECT * FROM dim WHERE key % 1 = 0 OFFSET 0)",
        "(SELECT key, key || 'n' AS name FROM generate_series(1, (SELECT 30000)) key)",
    ],
    ids=["table", "subquery", "function"],
)
def test_a_lookup_side_far_larger_than_its_estimate_is_not_paged(db, side, ending):
    make_tables(db, ROWS)
    db.run("DROP INDEX dim_key; CREATE INDEX ON main (id); SET work_mem = '128kB'")
    assert temp_blocks(db, f"{join_to(side)} {ending}") < ROWS / 3


def test_a_table_that_is_sure_to_fit_keeps_the_order(db):
    make_tables(db, ROWS)
    db.run("DROP INDEX dim_key; CREATE INDEX ON main (id)")
    plan = db.plan(f"{join_to('dim')} ORDER BY m.id")
    assert plan["Custom Plan Provider"] == "LookupJoin"


def test_a_main_side_that_can_fail_is_not_paged_under_a_loop(db):
    make_tables(db, ROWS)
    db.run("DROP INDEX dim_key; SET work_mem = '128kB'")
    sql = f"{join_to('dim')} WHERE m.id / m.id IS NOT NULL"
    assert db.lookup_nodes(f"SELECT count(name) FROM ({sql}) j")
    db.run(
        f"""CREATE FUNCTION go() RETURNS void LANGUAGE plpgsql AS $$
        DECLARE r record; BEGIN FOR r IN {sql} LOOP END LOOP; END $$"""
    )
    assert temp_blocks(db, "SELECT go()") < ROWS / 3


def stocks_blocks(db, sql):
    db.run("SET lookupjoin.enabled = off")
    blocks = temp_blocks(db, sql)
    db.run("RESET lookupjoin.enabled")
    return blocks


def test_a_table_that_nearly_fits_is_not_paged(db):
    make_tables(db, ROWS // 10, width=1)
    db.run("DROP INDEX dim_key; SET hash_mem_multiplier = 1")
    sql = f"{join_to('dim')} WHERE 1 / m.id IS NOT NULL LIMIT {ROWS}"
    for size in range(64, 200, 4):
        db.set({"work_mem": f"{size}kB"})
        assert not any(node["Disk Usage"] for node in db.lookup_nodes(sql)), size
    assert db.lookup_nodes(sql)


def test_a_split_of_several_passes_is_priced_as_that(db):
    make_tables(db, ROWS)
    db.run("DROP INDEX dim_key; SET work_mem = '64kB'; DELETE FROM main WHERE id > 3000")
    db.run("ANALYZE main")
    sql = join_to("(SELECT * FROM dim OFFSET 0)")
    assert temp_blocks(db, sql) <= 1.25 * stocks_blocks(db, sql)


def test_a_local_table_is_not_copied_for_a_rescan_that_never_comes(db):
    make_tables(db, ROWS)
    db.run("DROP INDEX dim_key; SET work_mem = '512kB'")
    use(db, "auto")
    once, again = (
        SCANS.format(join=join_to("dim"), test="m.id > x", scans=n) for n in (1, 5)
    )
    alone = f"SELECT max(name || id) FROM ({join_to('dim')}) j"
    assert temp_blocks(db, once) <= 1.1 * temp_blocks(db, alone)
    assert checked_nodes(db, again)[0]["Lookup Requests"] == 2


def test_a_range_join_that_would_be_paged_is_left_to_an_index(db):
    make_tables(db, ROWS // 10)
    db.run("SET work_mem = '64kB'")
    sql = """SELECT m.id, name FROM main m
        LEFT JOIN dim d ON d.key > m.id - 2 AND d.key <= m.id"""
    db.run("INSERT INTO main SELECT * FROM main; ANALYZE main")
    assert temp_blocks(db, sql) == 0


@pytest.mark.parametrize("rows", [3, 100])
def test_few_main_rows_scan_a_paged_table_and_more_index_it(db, rows):
    make_tables(db, ROWS, width=1)
    db.run(f"DELETE FROM main WHERE id > {rows}; SET work_mem = '64kB'")
    sql = f"{join_to('(SELECT * FROM far OFFSET 0)')} WHERE 1 / m.id >= 0 LIMIT {ROWS}"
    expected = stock_rows(db, sql)
    use(db, "auto")
    assert_same_rows(db.run(sql), expected)
    assert db.lookup_nodes(sql)[0]["Disk Usage"] > 0
    assert (temp_blocks(db, sql) < ROWS / 10) == (rows == 3)


@local_and_foreign
def test_a_load_that_cannot_fit_keeps_only_the_rows_of_few_main_rows(db, table):
    make_tables(db, ROWS)
    db.run("DELETE FROM main WHERE id > 20; ANALYZE main, far; SET work_mem = '64kB'")
    sql = f"{join_to(f'(SELECT * FROM {table} OFFSET 0)')} OR d.key = m.id"
    expected = stock_rows(db, sql)
    use(db, "auto")
    assert_same_rows(db.run(sql), expected)
    assert db.lookup_nodes(sql) and temp_blocks(db, sql) == 0


def test_wide_main_rows_are_not_put_in_a_file_to_end_a_local_load_early(db):
    make_tables(db, 100)
    db.run(
        "ALTER TABLE main ADD body text; ALTER TABLE main ALTER body SET STORAGE PLAIN"
    )
    db.run("UPDATE main SET body = repeat('x', 7000)")
    sql = """SELECT body FROM main m
        WHERE EXISTS (SELECT FROM dim d WHERE d.key = m.key OR d.key = m.id)"""
    use(db, "auto")
    assert db.lookup_nodes(sql) and temp_blocks(db, sql) == 0


def test_rows_that_are_fetched_before_a_write_stay_in_memory_if_they_fit(db):
    make_tables(db, ROWS // 6)
    sql = f"INSERT INTO far SELECT -id, name FROM ({join_to('far')}) j"
    db.run("BEGIN")
    assert db.lookup_nodes(sql) and temp_blocks(db, sql) == 0
    db.run("ROLLBACK")


def test_a_load_after_requests_gets_the_memory_of_the_main_rows(db):
    make_tables(db, ROWS // 2, width=200)
    use(db, "auto", memory_limit="4MB", batch_size=10)
    sql = f"{join_to('far')} WHERE 1 / m.id >= 0 LIMIT {ROWS}"
    (node,) = checked_nodes(db, sql)
    assert (node["Final Lookup Mode"], node["Disk Usage"]) == ("once", 0)


def assert_spills_like_stock(db, sql):
    assert temp_blocks(db, sql) <= 1.25 * stocks_blocks(db, sql) + 400


@pytest.mark.parametrize("table", ["far", "shards"])
def test_a_table_of_unknown_size_is_not_paged_for_single_requests(db, table):
    """The filter is taken to leave 5 rows, and leaves them all."""
    make_tables(db, ROWS // 3, width=1)
    db.run(
        """DELETE FROM main WHERE id > 1000; ANALYZE main; SET work_mem = '64kB';
        CREATE TABLE shards (key int, name text) PARTITION BY RANGE (key);
        CREATE FOREIGN TABLE shard PARTITION OF shards DEFAULT
            SERVER loop OPTIONS (table_name 'dim')"""
    )
    assert_spills_like_stock(db, f"{join_to(table)} WHERE m.id / m.id = 1 LIMIT {ROWS}")


def test_a_limit_keeps_single_requests_to_a_table_that_would_be_paged(db):
    make_tables(db, ROWS // 3)
    db.run("SET work_mem = '64kB'")
    (node,) = db.lookup_nodes(f"{join_to('far')} WHERE m.id / m.id = 1 LIMIT 5")
    assert node["Lookup Keys Sent"] == 5


def test_a_main_side_that_could_see_a_remote_write_is_not_paged(db):
    make_tables(db, ROWS // 3, width=1)
    db.run(
        """CREATE FUNCTION same(n int) RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN n; END';
        CREATE TABLE sink (key int); ANALYZE far; SET work_mem = '64kB';
        CREATE FOREIGN TABLE far_sink (key int) SERVER loop OPTIONS (table_name 'sink')"""
    )
    assert_spills_like_stock(
        db,
        """INSERT INTO far_sink SELECT id FROM main m
        WHERE NOT EXISTS (SELECT FROM far d WHERE d.key = same(m.key) OR false)
        AND id % 10 < 9""",
    )


def test_a_split_drops_the_lookup_rows_that_no_main_row_needs(db):
    make_tables(db, ROWS)
    use(db, "once", memory_limit="128kB")
    sql = f"{join_to('(SELECT * FROM dim OFFSET 0)')} WHERE m.id % 50 = 0"
    assert checked_nodes(db, sql)[0]["Peak Memory Usage"] <= 128
    pages = db.value("SELECT relpages FROM pg_class WHERE relname = 'dim'")
    assert pages < temp_blocks(db, sql) < 2.5 * pages


def test_a_paged_index_is_filled_a_stretch_at_a_time(db):
    make_tables(db, ROWS, width=1)
    use(db, "once", memory_limit="256kB")
    sql = f"{join_to('dim')} WHERE 1 / m.id >= 0 AND m.id % 300 = 1 LIMIT {ROWS}"
    assert checked_nodes(db, sql)[0]["Disk Usage"] > 0
    assert temp_blocks(db, sql) < ROWS / 5


def test_alternative_keys_that_would_be_paged_are_left_to_an_index(db):
    make_tables(db, ROWS // 10, width=1)
    db.run("ALTER TABLE main ADD keys int[]; UPDATE main SET keys = ARRAY[id, -id]")
    sql = """SELECT id FROM main m WHERE id <= {} AND NOT EXISTS
        (SELECT FROM dim d WHERE d.key = m.key OR d.key = ANY (m.keys))"""
    db.run("ANALYZE main; SET hash_mem_multiplier = 1")
    joined = [n for n in range(10, 200, 10) if db.lookup_nodes(sql.format(n))]
    db.run("SET work_mem = '64kB'")
    assert joined and not any(db.lookup_nodes(sql.format(n)) for n in joined)


def test_a_few_points_do_not_each_scan_a_file_of_ranges(db):
    make_tables(db, ROWS)
    db.run(
        """DELETE FROM main WHERE id > 20; ANALYZE main; SET work_mem = '64kB';
        CREATE FUNCTION fits(n int, t text) RETURNS bool LANGUAGE plpgsql
            AS 'BEGIN RETURN true; END'"""
    )
    assert_spills_like_stock(
        db,
        """WITH d AS MATERIALIZED (SELECT * FROM far)
        SELECT id FROM main JOIN d ON fits(id, name)
        AND '1.0.0.0'::inet + id <<= set_masklen('1.0.0.0'::inet + d.key, 31)""",
    )


def test_tiny_batches_in_an_order_do_not_end_in_a_paged_table(db):
    make_tables(db, ROWS // 3, width=1)
    db.run("DELETE FROM main WHERE id > 600; CREATE INDEX ON main (id); ANALYZE main")
    db.set({"work_mem": "64kB", "lookupjoin.batch_size": 1})
    assert_spills_like_stock(db, f"{join_to('far')} ORDER BY m.id")


@pytest.mark.parametrize("table", ["main", "far"])
def test_ranges_that_fit_only_without_their_tree_are_left_to_an_index(db, table):
    make_tables(db, 6000, width=1)
    db.run(
        """CREATE TABLE spans AS SELECT key::text AS code FROM dim LIMIT 1000;
        CREATE INDEX ON spans (code); ANALYZE spans, far; SET work_mem = '64kB'"""
    )
    sql = f"SELECT 1 FROM {table} t JOIN spans s ON t.key::text BETWEEN code AND code"
    assert_spills_like_stock(db, sql)


def test_a_small_local_side_is_loaded_although_its_scan_is_turned_off(db):
    make_tables(db, ROWS)
    db.run("DELETE FROM dim WHERE key > 20")
    db.run("VACUUM FULL ANALYZE dim")
    db.set({"enable_seqscan": "off", "lookupjoin.batch_size": 100})
    side = "(SELECT key, name FROM dim UNION SELECT key, name FROM dim)"
    assert all(node["Lookup Keys Sent"] < 2000 for node in db.lookup_nodes(join_to(side)))
