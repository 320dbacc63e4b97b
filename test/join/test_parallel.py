"""The node in parallel workers and in partitionwise joins."""

import pytest
from joins import checked_nodes, every_mode, use

from harness.session import plan_nodes

MAIN_ROWS, KEYS = 2000, 500
JOINS = [
    "SELECT m.id, d.name FROM main m JOIN dim d ON d.key = m.key",
    "SELECT m.id, d.name FROM main m LEFT JOIN dim d ON d.key = m.key",
    "SELECT id FROM main m WHERE EXISTS (SELECT FROM dim d WHERE d.key = m.key)",
    "SELECT id FROM main m WHERE NOT EXISTS (SELECT FROM dim d WHERE d.key = m.key)",
]
LEFT_JOIN = JOINS[1]


def make_star(db, partitions=0):
    for table in ("main (id int, key int)", "dim (key int PRIMARY KEY, name text)"):
        db.run(f"CREATE TABLE {table} {'PARTITION BY HASH (key)' if partitions else ''}")
        name = table.split()[0]
        for n in range(partitions):
            bound = f"FOR VALUES WITH (MODULUS {partitions}, REMAINDER {n})"
            db.run(f"CREATE TABLE {name}{n} PARTITION OF {name} {bound}")
    db.run(
        f"""INSERT INTO main SELECT n, n % {KEYS} FROM generate_series(1, {MAIN_ROWS}) n;
        INSERT INTO dim SELECT n, repeat('x', 400) FROM generate_series(100, 999) n;
        ANALYZE main, dim"""
    )


def use_workers(db, leader="off"):
    db.set({"parallel_setup_cost": 0, "parallel_tuple_cost": 0})
    db.set({"min_parallel_table_scan_size": 0, "parallel_leader_participation": leader})


def workers_launched(db, sql):
    """How many workers ran a lookup join."""
    return sum(
        gather["Workers Launched"]
        for gather in plan_nodes(db.plan(sql))
        if "Workers Launched" in gather and "LookupJoin" in str(gather)
    )


@every_mode
def test_every_join_type_runs_in_workers(db, mode):
    make_star(db)
    use_workers(db, leader="on")
    db.run("RESET parallel_tuple_cost")
    for memory_limit in ("64kB", "4MB"):
        use(db, mode, memory_limit=memory_limit)
        for join in JOINS:
            sql = f"SELECT count(*), sum(hashtext(j::text)) FROM ({join}) j"
            checked_nodes(db, sql)
            assert workers_launched(db, sql) == 2, sql


@pytest.mark.parametrize("leader", ["on", "off"])
def test_explain_counts_all_workers(db, leader):
    make_star(db)
    use_workers(db, leader)
    use(db, "reload")
    (node,) = checked_nodes(db, LEFT_JOIN)
    assert node["Actual Loops"] > 1
    assert node["Lookup Requests"] == node["Lookup Keys Sent"] == MAIN_ROWS
    assert node["Lookup Rows Fetched"] == MAIN_ROWS * 4 / 5
    use(db, "cached")
    (node,) = checked_nodes(db, LEFT_JOIN)
    assert node["Cache Hits"] + node["Cache Misses"] == MAIN_ROWS
    assert node["Lookup Keys Sent"] >= KEYS
    use(db, "once", memory_limit="64kB")
    (node,) = checked_nodes(db, LEFT_JOIN)
    assert node["Disk Usage"] > 0 < node["Peak Memory Usage"]


KEYS_OF_A_TABLE = ["key", "key * 1000", "key::text", "key % 7", "nullif(key % 50, 0)"]


@pytest.mark.parametrize("leader", ["on", "off"])
@pytest.mark.parametrize("partitions", [0, 3])
def test_workers_build_one_table(db, leader, partitions):
    make_star(db, partitions)
    use_workers(db, leader)
    use(db, "once")
    for key in KEYS_OF_A_TABLE:
        match = " = ".join(key.replace("key", f"{side}.key") for side in "dm")
        sql = f"SELECT count(*), sum(d.key) FROM main m LEFT JOIN dim d ON {match}"
        (node,) = checked_nodes(db, sql)
        assert node["Shared Table Size"] > 0 and node["Lookup Rows Fetched"] == 900, key


def test_a_shared_table_that_outgrows_its_estimate(db):
    make_star(db)
    db.run("ALTER TABLE dim SET (autovacuum_enabled = off)")
    use_workers(db)
    use(db, "once", memory_limit="64kB")
    (node,) = checked_nodes(db, f"{LEFT_JOIN} AND d.key + 0 = d.key")
    assert len(node["Plans"]) == 3 and "Shared Table Size" not in node
    assert node["Disk Usage"] > 0


@pytest.mark.parametrize("leader", ["on", "off"])
def test_a_shared_table_is_built_again_for_a_rescan(db, leader):
    make_star(db)
    use_workers(db, leader)
    use(db, "once")
    db.run("SET enable_material = off")
    total = f"SELECT count(name) FROM ({LEFT_JOIN}) j"
    sql = f"SELECT * FROM generate_series(1, 3) LEFT JOIN ({total}) t ON true"
    (node,) = checked_nodes(db, sql)
    assert node["Shared Table Size"] > 0 and node["Lookup Rows Fetched"] == 3 * 900


def test_explain_counts_every_rescan_of_a_gather(db):
    make_star(db)
    use_workers(db)
    use(db, "reload")
    db.run("SET enable_material = off")
    total = f"SELECT count(name) FROM ({LEFT_JOIN}) j"
    sql = f"SELECT * FROM generate_series(1, 3) LEFT JOIN ({total}) t ON true"
    (node,) = checked_nodes(db, sql)
    assert node["Actual Loops"] == 3 * 2
    assert node["Lookup Requests"] == 3 * MAIN_ROWS


@every_mode
def test_parameters_reach_requests_in_workers(db, mode):
    make_star(db)
    use_workers(db)
    use(db, mode)
    sql = f"{LEFT_JOIN} AND d.key > (SELECT min(key) + 200 FROM dim)"
    checked_nodes(db, sql)
    assert workers_launched(db, sql) == 2
    db.run("SET plan_cache_mode = force_generic_plan")
    db.run(f"PREPARE p (int) AS {LEFT_JOIN} AND d.key > $1")
    assert workers_launched(db, "EXECUTE p (300)") == 2
    assert sum(name is not None for _, name in db.run("EXECUTE p (498)")) == 4


@every_mode
def test_a_foreign_lookup_side_stays_in_the_leader(db, server, dbname, mode):
    make_star(db)
    db.add_server("loop", server.port, dbname)
    db.run(
        "CREATE FOREIGN TABLE far (key int, name text) SERVER loop"
        " OPTIONS (table_name 'dim')"
    )
    use_workers(db)
    use(db, mode)
    sql = LEFT_JOIN.replace("dim", "far") + " WHERE m.id < 150"
    checked_nodes(db, sql)
    assert workers_launched(db, sql) == 0


def test_loading_the_library_keeps_a_parallel_plan(db):
    make_star(db)
    use_workers(db, leader="on")
    for sql in JOINS:
        assert "Gather" in str(db.plan(f"SELECT count(*) FROM ({sql}) j", analyze=False))


def test_auto_takes_the_place_of_a_parallel_hash_join(db):
    db.run(
        """CREATE TABLE dim AS SELECT generate_series(1, 20000) AS key;
        CREATE TABLE main AS SELECT n % 20000 AS key FROM generate_series(1, 100000) n;
        ANALYZE main, dim"""
    )
    use_workers(db, leader="on")
    sql = "SELECT count(*) FROM main JOIN dim USING (key)"
    checked_nodes(db, sql)
    assert workers_launched(db, sql) == 2


@pytest.mark.parametrize("parallel", [False, True], ids=["serial", "parallel"])
@every_mode
def test_partitionwise_join_has_a_node_for_each_partition(db, mode, parallel):
    make_star(db, partitions=3)
    db.run("SET enable_partitionwise_join = on")
    if parallel:
        use_workers(db)
    use(db, mode)
    for sql in JOINS:
        checked_nodes(db, sql)
    nodes = checked_nodes(db, LEFT_JOIN)
    assert len(nodes) == 3
    if mode == "reload":
        assert sum(node["Lookup Requests"] for node in nodes) == MAIN_ROWS
