"""A table past the memory limit is paged only where that is cheaper, or priced in."""

import pytest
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
