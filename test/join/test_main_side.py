"""The shortcuts for a large main side: skipped partitions, hot keys and dense keys."""

import pytest
from joins import checked_nodes, use

from harness.session import plan_nodes

BOUNDS = {
    "range": [f"FROM ({n * 100}) TO ({n * 100 + 100})" for n in range(3)],
    "list": [f"IN {tuple(range(n * 100, n * 100 + 100))}" for n in range(3)],
    "hash": [f"WITH (MODULUS 4, REMAINDER {n})" for n in range(4)],
}
JOIN = "SELECT f.id, f.note, d.name FROM fact f JOIN dim d ON d.key = f.key"


def make_partitioned(db, method, keys, key_type="int", dim_type="int"):
    """part2 has its columns in another order.  part3 is the default, if any."""
    db.run(
        f"""CREATE TABLE fact (id int, key {key_type}, note text)
        PARTITION BY {method} (key)"""
    )
    for n, bound in enumerate(
        [*(f"FOR VALUES {b}" for b in BOUNDS[method]), "DEFAULT"][:4]
    ):
        columns = f"note text, key {key_type}, id int" if n == 2 else "LIKE fact"
        db.run(
            f"""CREATE TABLE part{n} ({columns});
            ALTER TABLE fact ATTACH PARTITION part{n} {bound}"""
        )
    db.run(
        f"""INSERT INTO fact SELECT n, nullif(n %% 400, 399), nullif(n %% 7, 0)
            FROM generate_series(1, 20000) n;
        CREATE TABLE dim AS
            SELECT key::{dim_type}, 'n' || key AS name FROM unnest(%s) key;
        ANALYZE fact, dim""",
        keys,
    )
    use(db, "once")


def partitions_read(db, sql):
    """Of the first, a page may be read before the lookup side."""
    checked_nodes(db, sql)
    scans = [n for n in plan_nodes(db.plan(sql)) if "part" in n.get("Relation Name", "")]
    return sorted(n["Relation Name"] for n in scans if n["Actual Rows"] > 300)


def owners(db):
    sql = "SELECT DISTINCT f.tableoid::regclass::text FROM fact f JOIN dim USING (key)"
    db.run("SET lookupjoin.enabled = off")
    found = sorted(name for (name,) in db.run(sql))
    db.run("RESET lookupjoin.enabled")
    return found


@pytest.mark.parametrize("keys", [[150], [210, 350], [5, 299]], ids=str)
@pytest.mark.parametrize("method", BOUNDS)
def test_only_the_partitions_of_the_keys_are_read(db, method, keys):
    make_partitioned(db, method, keys)
    assert partitions_read(db, JOIN) == owners(db)
    semi = "SELECT id FROM fact WHERE key IN (SELECT key FROM dim)"
    assert partitions_read(db, semi) == owners(db)


@pytest.mark.parametrize(
    "key_type, dim_type, keys",
    [
        ("int2", "int8", [150, 2**16 + 5]),
        ("int8", "int2", [150]),
        ("text", "varchar", [150]),
    ],
)
def test_keys_of_another_type_find_their_partitions(db, key_type, dim_type, keys):
    make_partitioned(db, "hash", keys, key_type, dim_type)
    assert partitions_read(db, JOIN) == owners(db)


def test_a_null_key_that_matches_needs_the_partition_of_nulls(db):
    make_partitioned(db, "range", [150, None])
    assert partitions_read(db, JOIN) == ["part1"]
    assert partitions_read(db, JOIN.replace("=", "IS NOT DISTINCT FROM")) == [
        "part1",
        "part3",
    ]


@pytest.mark.parametrize(
    "sql",
    [
        JOIN.replace("JOIN", "LEFT JOIN"),
        "SELECT id FROM fact f WHERE NOT EXISTS (SELECT FROM dim d WHERE d.key = f.key)",
        JOIN.replace("f.key", "f.key - 100"),
        JOIN.replace("f.key", "f.id"),
        f"{JOIN} WHERE random() < 2 + f.id",
    ],
    ids=["left", "anti", "expression", "other column", "volatile"],
)
def test_no_partition_is_skipped_that_could_matter(db, sql):
    make_partitioned(db, "range", [150])
    assert len(partitions_read(db, sql)) == 4


def test_each_scan_skips_by_its_own_keys(db):
    make_partitioned(db, "range", [50, 150, 250])
    checked_nodes(
        db,
        """SELECT n, (SELECT sum(id) FROM fact f JOIN dim d ON d.key = f.key
            WHERE d.key / 100 = n)
        FROM unnest('{2, 0, 1, 7, 2}'::int[]) n""",
    )


@pytest.mark.parametrize("below", ["JOIN", "LEFT JOIN"])
def test_a_join_higher_in_a_chain_skips_them_too(db, below):
    make_partitioned(db, "range", [150, 250])
    db.run(
        """CREATE TABLE other AS SELECT generate_series(1, 20000) AS id, 'o' AS name;
        ANALYZE other; SET join_collapse_limit = 1"""
    )
    sql = f"""SELECT f.id, o.name, d.name FROM fact f {below} other o ON o.id = f.id
        JOIN dim d ON d.key = f.key"""
    assert partitions_read(db, sql) == ["part1", "part2"]
    assert len(partitions_read(db, sql.replace("f.key", "o.id"))) == 4
    checked_nodes(
        db,
        f"""SELECT n, (SELECT count(*) FROM ({sql} WHERE d.key / 100 = n OFFSET 0) j)
        FROM unnest('{{2, 0, 1, 2}}'::int[]) n""",
    )


def test_a_merge_of_partitions_skips_them_and_keeps_its_order(db):
    make_partitioned(db, "range", [150, 250])
    db.run("CREATE INDEX ON fact (id); SET enable_sort = off")
    sql = f"{JOIN} ORDER BY f.id"
    assert "Merge Append" in [node["Node Type"] for node in plan_nodes(db.plan(sql))]
    assert partitions_read(db, sql) == ["part1", "part2"]
    assert db.run(sql) == sorted(db.run(JOIN))


def test_parallel_workers_skip_the_same_partitions(db):
    make_partitioned(db, "range", [150])
    for cost in (
        "parallel_setup_cost",
        "parallel_tuple_cost",
        "min_parallel_table_scan_size",
    ):
        db.set({cost: 0})
    assert db.plan(JOIN)["Node Type"] == "Gather"
    assert partitions_read(db, JOIN) == ["part1"]


def test_rows_from_the_pages_of_partitions_are_counted(db):
    make_partitioned(db, "hash", list(range(0, 400, 9)))
    (node,) = checked_nodes(db, JOIN)
    append = node["Plans"][0]
    assert (
        append["Actual Rows"] == 20000 == sum(n["Actual Rows"] for n in append["Plans"])
    )


SPILLED = "SELECT f.id, d.name FROM fact f LEFT JOIN dim d ON d.key = f.key"


def make_spilling(db, main_key, dim_key="n", key_type="int"):
    db.run(
        f"""CREATE TABLE dim WITH (autovacuum_enabled = off) AS
            SELECT ({dim_key})::{key_type} AS key, md5(n::text) AS name
            FROM generate_series(1, 60000) n;
        CREATE TABLE fact AS SELECT n AS id, ({main_key})::{key_type} AS key
            FROM generate_series(1, 200000) n;
        ANALYZE dim, fact"""
    )


def disk_usage(db, limit_kb, sql=SPILLED):
    use(db, "once", memory_limit=f"{limit_kb}kB")
    (node,) = checked_nodes(db, sql)
    assert node["Peak Memory Usage"] <= limit_kb
    return node["Disk Usage"]


@pytest.mark.parametrize("key_type", ["int", "text", "numeric"])
def test_what_fits_in_memory_is_not_written(db, key_type):
    make_spilling(db, "nullif(n % 70000, 9)", key_type=key_type)
    assert 0 < disk_usage(db, 3900) < 0.6 * disk_usage(db, 500)


def test_main_rows_with_frequent_keys_are_not_written(db):
    make_spilling(db, "CASE WHEN n % 10 = 0 THEN n % 60000 ELSE n % 50 END")
    db.run("ALTER TABLE fact ADD pad text DEFAULT repeat('x', 50)")
    sql = SPILLED.replace("f.id", "f.id, f.pad")
    assert disk_usage(db, 2000, sql.replace("f.key", "f.key + 0")) > 2 * disk_usage(
        db, 2000, sql
    )


@pytest.mark.parametrize("dim_key", ["n", "least(n, 9000)", "greatest(n, 55000)"])
def test_a_lookup_side_far_larger_than_its_estimate_keeps_the_limit(db, dim_key):
    make_spilling(db, "n * 7", dim_key)
    assert disk_usage(db, 1500, f"{SPILLED} AND length(d.name) + 0 = 32") > 0


@pytest.mark.parametrize("key_type", ["int", "text", "char(9)"])
def test_main_rows_that_few_keys_rule_out_are_not_written(db, key_type):
    make_spilling(db, "n % 60000", key_type=key_type)
    db.run("DELETE FROM dim WHERE key::int % 100 > 0")
    db.run("UPDATE dim SET name = repeat(name, 20); ANALYZE dim")
    inner = disk_usage(db, 256, SPILLED.replace("LEFT", ""))
    assert 0 < inner < 0.5 * disk_usage(db, 256)


def make_dense(db):
    """Keys with holes, on both sides of zero; columns of every kind, with NULLs."""
    db.run(
        """CREATE TABLE dim AS
            SELECT n AS key, nullif(n % 5, 0)::int2 AS small, n * -10000000000 AS big,
                   nullif(n % 3, 0) = 1 AS flag, nullif(n % 7, 0)::text AS name,
                   repeat('x', 40) AS pad
            FROM generate_series(-5000, 15000) n WHERE n % 11 <> 0 ORDER BY md5(n::text);
        CREATE TABLE fact AS SELECT n AS id, nullif(n % 22000 - 6000, 7)::int8 AS key
            FROM generate_series(1, 60000) n;
        ANALYZE dim, fact"""
    )
    use(db, "once")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, small, flag FROM fact LEFT JOIN dim USING (key)",
        "SELECT big, id, small, big FROM fact JOIN dim USING (key)",
        "SELECT name, id FROM fact JOIN dim USING (key)",
        "SELECT count(*) FROM fact JOIN dim USING (key)",
        "SELECT id FROM fact f WHERE NOT EXISTS (SELECT FROM dim WHERE key = f.key)",
        """SELECT id, a.flag, b.big FROM fact f
            LEFT JOIN dim a USING (key) LEFT JOIN dim b ON b.key = a.small""",
        """SELECT (SELECT sum(small) FROM fact f
                LEFT JOIN dim d ON d.key = f.key AND big < n)
            FROM unnest('{0, -100000000000000, 100000000000000}'::int8[]) n""",
    ],
    ids=["left", "inner", "text", "no column", "anti", "chain", "rescan"],
)
@pytest.mark.parametrize("repeats", [False, True], ids=["unique", "one key twice"])
def test_many_probes_of_dense_keys_give_the_same_rows(db, sql, repeats):
    make_dense(db)
    if repeats:
        db.run("INSERT INTO dim SELECT * FROM dim WHERE key = 14999")
    checked_nodes(db, sql)


@pytest.mark.parametrize(
    "columns",
    [
        "7, NULL::int, 0::int2",
        "(ARRAY[-9223372036854775808, 9223372036854775807, NULL])[n % 3 + 1], n > 5",
        "(ARRAY['-0', 'NaN', '-Infinity', 1e-300]::float8[])[n % 4 + 1], (n / 3.0)::real",
        "n * 100000, n * 100001, n * -100002, n::oid, (n % 2 * 4294967295)::oid",
        "date '2000-01-01' + n, timestamp '2000-01-01' - n * interval '1 day'",
        ", ".join(f"n * 400000000000000 + {i}" for i in range(5)),
    ],
    ids=["constant", "extreme", "float", "several words", "dates", "too wide"],
)
def test_the_narrow_copy_keeps_every_value(db, columns):
    db.run(
        f"""CREATE TABLE dim (key, a, b, c, d, e) AS
            SELECT n, {columns}, 1, 1 AS x, 1 AS y FROM generate_series(1, 20000) n;
        CREATE TABLE fact AS SELECT generate_series(-20000, 40000) AS key;
        ANALYZE dim, fact"""
    )
    use(db, "once")
    rows = "SELECT key, a, b, c, d, e FROM fact LEFT JOIN dim USING (key) OFFSET 0"
    checked_nodes(db, f"SELECT j::text FROM ({rows}) j")


def test_many_probes_of_a_shared_lookup_give_the_same_rows_under_any_limit(db):
    make_dense(db)
    db.run(
        """CREATE EXTENSION lookupjoin;
        SELECT lookupjoin.create_lookup('held', 'key', 'dim', lifetime => 'server')"""
    )
    sql = "SELECT id, flag, big FROM fact LEFT JOIN {} USING (key)"
    expected = sorted(db.run(sql.format("dim")))
    for limit in "64kB", "8MB":
        use(db, "once", memory_limit=limit)
        assert sorted(db.run(sql.format("held"))) == expected
        assert db.lookup_nodes(sql.format("held"))[0]["Actual Rows"] == 60000


def test_the_narrow_copy_is_made_where_it_fits_the_limit(db):
    make_dense(db)
    sql = "SELECT big FROM fact LEFT JOIN dim USING (key)"
    (without,) = checked_nodes(db, f"{sql} LIMIT 1000")
    (node,) = checked_nodes(db, sql)
    assert node["Peak Memory Usage"] - without["Peak Memory Usage"] >= 20000 * 8 // 1024
    for limit in range(without["Peak Memory Usage"], node["Peak Memory Usage"] + 200, 50):
        use(db, "once", memory_limit=f"{limit}kB")
        assert checked_nodes(db, sql)[0]["Peak Memory Usage"] <= limit


def make_packable(db):
    make_dense(db)
    db.run(
        """ALTER TABLE dim ADD PRIMARY KEY (key), ADD code int8;
        UPDATE dim SET code = 2147483646::int8 + key % 2 * 3;
        ANALYZE dim"""
    )
    use(db, "once", memory_limit="256kB")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, small, flag FROM fact LEFT JOIN dim USING (key)",
        "SELECT flag, id FROM fact JOIN dim USING (key)",
        """SELECT wide, flag
            FROM (SELECT key, repeat(id::text, 40) AS wide FROM fact OFFSET 0) f
            LEFT JOIN dim USING (key)""",
        "SELECT id FROM fact f WHERE NOT EXISTS (SELECT FROM dim WHERE key = f.key)",
        "SELECT id FROM fact f WHERE NOT EXISTS (SELECT FROM dim WHERE key / 2 = f.key)",
        """SELECT id, code FROM fact LEFT JOIN
            (SELECT key, coalesce(code::oid, 0) AS code FROM dim) d USING (key)""",
    ],
    ids=["left", "inner", "wide", "anti", "repeated keys", "unsigned"],
)
def test_a_lookup_side_that_fits_once_it_is_packed_spares_the_main_side(db, sql):
    make_packable(db)
    (node,) = checked_nodes(db, sql)
    assert node["Disk Usage"] > 0 and node["Peak Memory Usage"] <= 256
    db.run("INSERT INTO fact SELECT * FROM fact; ANALYZE fact")
    assert checked_nodes(db, sql)[0]["Disk Usage"] == node["Disk Usage"]


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO dim (key) VALUES (2147483647), (-2147483648)",
        "ALTER TABLE dim DROP CONSTRAINT dim_pkey; INSERT INTO dim TABLE dim",
        "ALTER TABLE dim ALTER small TYPE text",
    ],
    ids=["far keys", "duplicates", "text"],
)
def test_a_lookup_side_that_cannot_be_packed(db, change):
    make_packable(db)
    db.run(change)
    (node,) = checked_nodes(db, "SELECT id, small FROM fact LEFT JOIN dim USING (key)")
    assert node["Disk Usage"] > 0 and node["Peak Memory Usage"] <= 256
