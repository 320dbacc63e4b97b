"""What stock sends to a remote server is sent; and no row travels twice."""

import pytest
from harm import KINDS
from joins import MODES

from harness.process import free_port
from harness.session import lookup_nodes, plan_nodes

every_kind = pytest.mark.parametrize("kind", KINDS)


def numbers(name, count, columns="n AS id", index="id"):
    return f"""CREATE TABLE {name} AS SELECT {columns} FROM generate_series(1, {count}) n;
        CREATE INDEX ON {name} ({index}); ANALYZE {name};"""


TARGETS = {
    "partitioned": """CREATE TABLE remote.t (id int PRIMARY KEY, v int)
            PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF remote.t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE t1 PARTITION OF remote.t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO remote.t SELECT generate_series(1, 20000);""",
    "view": numbers("stored", 20000, "n AS id, 0 AS v")
    + "CREATE VIEW remote.t AS TABLE stored;",
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("write", ["DELETE FROM t USING", "UPDATE t SET v = 1 FROM"])
def test_a_write_that_is_sent_whole_is_not_run_by_ctid(metered, target, write):
    client = metered(
        TARGETS[target]
        + numbers("remote.a", 10, "2 * n AS id")
        + numbers("remote.b", 5000)
    )
    client.db.run("ANALYZE t, a, b")
    sql = f"{write} a, b WHERE a.id = t.id AND b.id = a.id"
    for mode in MODES:
        client.db.set({"lookupjoin.mode": mode})
        load = client.check(f"{sql}; SELECT count(*), sum(id), sum(v) FROM t")
        assert load.by_ctid == 0


@every_kind
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM a JOIN b USING (id) JOIN c USING (id)",
        "SELECT id FROM a JOIN b USING (id) JOIN c USING (id) ORDER BY id LIMIT 3",
        "SELECT id FROM a JOIN b USING (id) JOIN many USING (id)",
    ],
    ids=["aggregate", "limit", "beside a local table"],
)
def test_a_remote_join_is_not_broken_up(metered, kind, sql):
    client = metered(
        numbers("remote.a", 20000)
        + numbers("remote.b", 20000, "n + 19990 AS id")
        + numbers("remote.c", 30000)
        + numbers("many", 30000),
        kind,
    )
    client.check(sql)


@every_kind
def test_two_tables_are_not_joined_many_to_many(metered, kind):
    client = metered(
        numbers("remote.profile", 20000, "n AS id, n % 35 AS band")
        + numbers("transfer", 700, "n * 27 AS id, n * 27 + n % 3 * 35 AS payee"),
        kind,
    )
    client.check_node(
        """SELECT count(*) FROM transfer t JOIN profile a ON a.id = t.id
        JOIN profile b ON b.id = t.payee WHERE a.band = b.band"""
    )


@every_kind
def test_a_dear_main_side_is_not_run_where_stock_never_reaches_it(metered, kind):
    client = metered(numbers("remote.big", 30000) + numbers("remote.small", 50), kind)
    client.check(
        """WITH dear AS MATERIALIZED (SELECT id FROM big ORDER BY hashint4(id))
        SELECT count(*) FROM dear JOIN small USING (id) WHERE small.id < 0"""
    )


TWO_SERVERS = numbers("remote.big", 30000) + numbers("stored", 20, "13 * n AS id")


def add_tiny(client, server="second"):
    client.meter.admin.run(
        f"""CREATE FOREIGN TABLE tiny (id int) SERVER {server}
        OPTIONS (schema_name 'public', table_name 'stored')"""
    )


@pytest.mark.parametrize("tables", ["big JOIN tiny", "tiny JOIN big"])
def test_of_two_tables_of_unknown_size_the_larger_is_asked(metered, tables):
    client = metered(TWO_SERVERS)
    client.meter.add_server("second")
    add_tiny(client)
    assert client.check_node(f"SELECT id FROM {tables} USING (id)").rows < 100


def test_planning_needs_no_server(metered):
    client = metered(TWO_SERVERS)
    client.db.add_server("down", free_port(), "postgres")
    add_tiny(client, "down")
    sql = "SELECT id FROM big JOIN tiny USING (id)"
    assert lookup_nodes(client.db.plan(sql, analyze=False))
    assert client.db.run(f"{sql} WHERE (SELECT false)") == []


def test_planning_asks_nothing_for_a_user_who_may_not_read(metered):
    client = metered(TWO_SERVERS)
    client.meter.add_server("second")
    add_tiny(client)
    client.db.run("GRANT USAGE ON SCHEMA plain TO PUBLIC; SET ROLE pg_monitor")
    client.meter.reset()
    with pytest.raises(Exception, match="permission denied for foreign table"):
        client.db.run("SELECT id FROM big JOIN tiny USING (id)")
    assert client.meter.read(client.db).requests == 0


@pytest.mark.parametrize("order", ["every, some_of", "some_of, every"])
def test_the_dimension_that_filters_gives_the_keys(metered, order):
    client = metered(
        numbers("remote.fact", 40000, "n % 500 AS id, n % 400 AS other")
        + "CREATE INDEX ON remote.fact (other);"
        + numbers("every", 500, "n - 1 AS id")
        + numbers("some_of", 400, "n - 1 AS id, n % 100 AS kind")
    )
    load = client.check_node(
        f"""SELECT count(*) FROM fact f, {order}
        WHERE every.id = f.id AND some_of.id = f.other AND kind = 7"""
    )
    assert load.rows < 1000


@every_kind
@pytest.mark.parametrize("keys", [100, 1000, 20000])
def test_rows_that_overflow_the_cache_do_not_travel_again(metered, kind, keys):
    client = metered(
        numbers("remote.fact", 60000, f"n % {keys} AS id, n AS v")
        + f"CREATE TABLE dim AS SELECT generate_series(0, {keys} - 1) AS id",
        kind,
    )
    client.db.set({"lookupjoin.memory_limit": "1MB"})
    load = client.check_node("SELECT count(v), sum(v) FROM dim LEFT JOIN fact USING (id)")
    assert load.rows < 66000


NESTED = """SELECT count(*) FROM orders o WHERE EXISTS (SELECT FROM customer c
    WHERE c.id = o.id AND EXISTS (SELECT FROM address a WHERE a.id = c.id))"""


@pytest.mark.parametrize("analyzed", ["orders", "customer", "customer, address"])
@pytest.mark.parametrize("orders", [30, 3000])
def test_no_request_reads_a_nested_table_whole(metered, analyzed, orders):
    client = metered(
        numbers("remote.customer", 20000)
        + numbers("remote.address", 30000, "n % 10000 + 1 AS id")
        + numbers("orders", orders, "n * 7919 % 20000 + 1 AS id")
    )
    client.db.run(f"ANALYZE {analyzed}; SET lookupjoin.batch_size = 500")
    client.check(NESTED)


def test_explain_counts_the_rows_that_travel(metered):
    client = metered(
        numbers("remote.address", 30000, "n % 10000 + 1 AS id, n")
        + numbers("orders", 100)
    )
    sql = """SELECT * FROM orders
        LEFT JOIN (SELECT DISTINCT ON (id) * FROM address ORDER BY id, n) a USING (id)"""
    load = client.check_node(sql)
    (node,) = client.db.lookup_nodes(sql)
    assert 300 == node["Lookup Rows Fetched"] <= load.rows < 310


def test_a_loop_that_sends_a_window_of_time_is_left_alone(metered):
    client = metered(
        numbers("remote.reading", 200000, "n % 10 AS id, n AS at", "id, at")
        + numbers("events", 20, "n % 10 AS id, 1000 * n AS at"),
        "estimate",
    )
    load = client.check(
        """SELECT r.at FROM events e JOIN reading r
        ON r.id = e.id AND r.at >= e.at AND r.at < e.at + 100"""
    )
    assert load.rows < 210


def test_a_subquery_does_not_change_how_a_locked_table_is_read(metered):
    client = metered(numbers("remote.a", 10) + numbers("many", 30000))
    sql = """SELECT id FROM a JOIN
        (SELECT id FROM many x JOIN many y USING (id) OFFSET 0) j USING (id)"""
    client.db.run("SET enable_mergejoin = off")
    for lock, has_node in ("", True), ("FOR UPDATE OF a", False):
        keys = [node["Lookup Key"] for node in client.db.lookup_nodes(f"{sql} {lock}")]
        assert any("y.id" in key for key in keys) == has_node


@pytest.mark.parametrize("main", ["remote_keys", "local_keys"])
def test_requests_that_must_lock_do_not_fetch_rows_again_and_again(metered, main):
    client = metered(
        numbers("remote.t", 4000, "n % 1000 AS id, md5(n::text) AS name")
        + numbers("remote.keys", 6000, "n * 7 % 1000 AS id")
        + """CREATE TABLE local_keys WITH (autovacuum_enabled = off)
            AS TABLE remote.keys""",
        "estimate",
    )
    client.meter.add_server("second")
    client.db.run(
        """CREATE FOREIGN TABLE remote_keys (id int) SERVER second
            OPTIONS (schema_name 'remote', table_name 'keys');
        SET lookupjoin.memory_limit = '100kB'"""
    )
    client.check(f"SELECT name FROM {main} JOIN t USING (id) FOR UPDATE OF t")


def test_requests_that_must_lock_are_not_made_for_keys_of_unknown_number(metered):
    client = metered(
        numbers("remote.t", 20) + numbers("remote.keys", 8000, "n * n AS id")
    )
    client.check(
        "SELECT t.id FROM keys k JOIN t ON t.id = coalesce(k.id, 0) FOR UPDATE OF t"
    )


def test_a_key_that_stays_local_is_loaded_once_before_a_write(metered):
    client = metered(
        "CREATE TYPE pair AS (a int, b int);"
        + numbers("remote.t", 20000, "(n, n)::pair AS id")
        + numbers("staged", 300, "(n * 99, n * 99)::pair AS id"),
        extensions="citext",
    )
    client.db.set({"lookupjoin.batch_size": 100})
    sql = """INSERT INTO t SELECT id FROM staged s
        WHERE NOT EXISTS (SELECT FROM t WHERE t.id = s.id) RETURNING 1"""
    client.check_node(sql)


def test_an_order_is_not_kept_by_a_loop_over_a_table_of_unknown_size(metered):
    client = metered(
        numbers("remote.fact", 4000, "n AS id, n % 9 AS v")
        + numbers("remote.other", 4000)
        + "CREATE TABLE dim (id int PRIMARY KEY);"
        + "INSERT INTO dim SELECT generate_series(1, 100); ANALYZE dim;"
        + "CREATE TABLE kinds AS SELECT generate_series(1, 5) AS id"
    )
    client.db.run(
        """ALTER FOREIGN TABLE other OPTIONS (use_remote_estimate 'true');
        SET join_collapse_limit = 1"""
    )
    sql = """SELECT v, count(DISTINCT v) FROM fact f JOIN dim d ON d.id = f.id
        LEFT JOIN kinds k ON k.id = d.id % 20 JOIN other o ON o.id = d.id + k.id
        GROUP BY v"""
    assert "Nested Loop" not in str(client.db.plan(sql, analyze=False))


@pytest.mark.parametrize("side", ["few", "big"])
def test_a_loop_that_asks_by_key_is_not_replaced_by_a_load(metered, side):
    """With a stable function, the node could not ask by key between a loop's turns."""
    client = metered(
        numbers("remote.big", 20000)
        + "CREATE TABLE remote.log (id int);"
        + numbers("few", 20)
        + """CREATE FUNCTION same(int) RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1; END'""",
        "estimate",
    )
    sql = f"SELECT id FROM few JOIN big USING (id) WHERE same({side}.id) > 0"
    client.db.run("ALTER SERVER estimate OPTIONS (fdw_tuple_cost '0.5')")
    client.check_node(sql)
    client.check(
        f"""DO $$ DECLARE r record; BEGIN
            FOR r IN {sql} LOOP INSERT INTO log VALUES (r.id); END LOOP; END $$;
        TABLE log"""
    )


def test_an_anti_join_under_a_write_fetches_only_keys(metered):
    client = metered(
        numbers("remote.t", 50, "n AS id, 'x' AS payload") + numbers("staged", 99)
    )
    client.check_node(
        """DELETE FROM staged s WHERE NOT EXISTS (SELECT FROM t WHERE t.id = s.id)
        RETURNING id"""
    )
    assert "payload FROM remote.t" not in client.meter.last_log


def test_scans_of_a_local_partition_count_while_a_shard_is_spared(metered):
    client = metered(
        numbers("remote.first", 50, "-n AS id")
        + numbers("remote.keys", 8000)
        + """CREATE TABLE parts (id int) PARTITION BY RANGE (id);
        CREATE TABLE rest PARTITION OF parts DEFAULT;
        INSERT INTO parts SELECT generate_series(1, 8000); ANALYZE rest"""
    )
    client.db.run(
        """ALTER TABLE parts ATTACH PARTITION first FOR VALUES FROM (MINVALUE) TO (0);
        SET lookupjoin.batch_size = 20"""
    )
    (node,) = client.db.lookup_nodes(
        "SELECT count(*) FROM keys LEFT JOIN parts USING (id)"
    )
    assert node["Lookup Requests"] <= 4


def test_a_large_main_side_is_not_read_whole_for_a_tiny_remote_one(metered):
    client = metered(
        numbers("remote.big", 30000, "n AS id, n % 9 AS kind")
        + numbers("five", 5)
        + "CREATE VIEW stored AS SELECT id + 0 AS id FROM five",
        "estimate",
    )
    client.meter.add_server("second")
    add_tiny(client)
    client.check(
        "SELECT max(a.id) FROM big JOIN tiny a USING (id) JOIN tiny b ON b.id = kind"
    )


def test_an_order_is_not_kept_by_a_loop_that_reads_a_table_whole(metered):
    client = metered(
        numbers("remote.a", 8000, "n AS id, n % 1000 AS kind")
        + numbers("remote.b", 8000)
        + numbers("stored", 20000)
        + "CREATE VIEW remote.c AS SELECT id + 0 AS id FROM stored;"
        + numbers("kinds", 10)
    )
    client.meter.add_server("second", use_remote_estimate="true")
    client.meter.add_server("third")
    client.db.run(
        """ANALYZE a; DROP FOREIGN TABLE b, c;
        CREATE FOREIGN TABLE b (id int) SERVER third OPTIONS (schema_name 'remote');
        CREATE FOREIGN TABLE c (id int) SERVER second OPTIONS (schema_name 'remote')"""
    )
    client.check(
        """SELECT a.id FROM a, c, b, kinds k
        WHERE c.id = a.id AND b.id = c.id AND k.id = a.kind AND k.id + 0 = k.id
        ORDER BY 1 DESC LIMIT 5"""
    )


def test_keys_whose_rows_a_load_would_bring_again_count_as_excess(metered):
    client = metered(numbers("remote.big", 20000) + numbers("kinds", 20, "n - 1 AS id"))
    client.db.set({"lookupjoin.batch_size": 1})
    client.db.run("ALTER SERVER plain OPTIONS (fdw_startup_cost '1')")
    client.check_node("SELECT count(*) FROM kinds k LEFT JOIN big b ON b.id % 20 = k.id")


def test_a_remote_join_is_not_split_for_the_sake_of_an_order(metered):
    client = metered(
        numbers("remote.fact", 8000, "n AS id, n % 10 AS kind, n % 200 AS other")
        + numbers("remote.some_of", 200)
        + numbers("remote.kinds", 20)
        + numbers("stored", 30000)
        + numbers("local", 30000),
    )
    client.meter.add_server("second")
    add_tiny(client)
    client.db.run(
        """ALTER FOREIGN TABLE fact OPTIONS (use_remote_estimate 'true');
        ANALYZE kinds, tiny"""
    )
    client.check(
        """SELECT f.id FROM fact f JOIN some_of USING (id)
        JOIN local l ON l.id = f.id % 20
        JOIN (SELECT id FROM tiny WHERE id <= 2000 OFFSET 0) t ON t.id = f.other
        JOIN kinds k ON k.id = f.kind ORDER BY 1 DESC LIMIT 5"""
    )


def test_a_subquery_beside_alternative_keys_runs_only_for_their_matches(metered):
    client = metered(
        numbers("remote.big", 3000)
        + numbers("a", 3, "1 AS id, n")
        + numbers("b", 3000, "n % 100 AS id, n")
    )
    client.check_node(
        """SELECT b.n FROM b JOIN a ON b.id = a.id AND b.n <= a.n OR b.n = a.n
        WHERE (SELECT count(coalesce(id, 0)) FROM big WHERE id > a.n + b.n) > 0"""
    )


def test_a_large_local_side_is_not_read_again_for_each_outer_row(metered):
    client = metered(
        numbers("remote.t", 2000, "n AS id, n % 500 AS kind")
        + numbers("many", 1000, "n AS id, n AS other", "other")
        + numbers("kinds", 20)
    )
    plan = client.db.plan(
        """SELECT ARRAY(SELECT id FROM many JOIN t USING (id)
            WHERE kind IN (k.id, k.id + 20, k.id + 40, k.id + 60)) FROM kinds k"""
    )
    (scan,) = [node for node in plan_nodes(plan) if node.get("Relation Name") == "many"]
    assert scan["Actual Loops"] == 1


def test_the_remote_join_of_a_plan_for_sorted_groups_is_kept(metered):
    client = metered(
        numbers("remote.fact", 8000, "n AS id, n % 9 AS v")
        + numbers("remote.dim", 200, "n AS id, n % 50 + 1 AS v")
        + numbers("many", 12000, "n AS id, n, repeat('x', 60)", "n")
    )
    client.db.run("ALTER SERVER plain OPTIONS (fdw_tuple_cost '0.2')")
    client.check(
        """SELECT f.v, count(DISTINCT a.v) FROM fact f JOIN dim a ON a.id = f.v
        JOIN dim b ON b.id = f.v JOIN many m ON m.id = f.id WHERE a.v = 2 GROUP BY 1"""
    )


def test_requests_that_must_lock_do_not_send_many_keys_to_a_small_shard(metered):
    client = metered(
        numbers("remote.small", 30, "n AS id, 0 AS v")
        + numbers("keys", 4000, "2 * n AS id")
    )
    client.meter.admin.run(
        """CREATE TABLE t (id int, v int) PARTITION BY LIST (v);
        CREATE TABLE here PARTITION OF t FOR VALUES IN (1);
        INSERT INTO here SELECT generate_series(1, 8000), 1;
        CREATE INDEX ON here (id); ANALYZE here;
        CREATE FOREIGN TABLE there PARTITION OF t FOR VALUES IN (0)
            SERVER plain OPTIONS (schema_name 'remote', table_name 'small')"""
    )
    client.check("SELECT v FROM keys JOIN t USING (id) ORDER BY id FOR UPDATE OF t")


@pytest.mark.parametrize("keys, has_node", [(20, False), (40000, True)])
def test_many_keys_lock_a_table_of_unknown_size_only_if_it_is_large(
    metered, keys, has_node
):
    client = metered(numbers("remote.t", keys) + numbers("keys", 4000, "2 * n AS id"))
    client.check("SELECT id FROM keys JOIN t USING (id) ORDER BY id FOR UPDATE OF t")
    assert (client.trace.joins > 0) == has_node


@pytest.mark.parametrize("mode", MODES)
def test_no_mode_locks_a_view_that_stock_never_reaches(metered, mode):
    client = metered(
        numbers("stored", 20)
        + "CREATE VIEW remote.once AS SELECT DISTINCT id FROM stored;"
        + numbers("a", 10)
        + numbers("b", 30)
    )
    client.db.set({"lookupjoin.mode": mode})
    client.check(
        """SELECT count(*) FROM (SELECT FROM once v JOIN a ON v.id <> a.id
        JOIN b ON b.id = a.id + 100 JOIN b c ON c.id BETWEEN v.id - 1 AND v.id + 1
        AND c.id <> b.id WHERE a.id < 3 FOR SHARE OF v) j"""
    )


def test_a_nested_loop_does_not_rescan_a_join_that_seems_cheap(metered):
    client = metered(
        numbers("remote.a", 20000, "n AS id, n % 100 AS v")
        + numbers("remote.b", 4000)
        + numbers("few", 10)
    )
    client.meter.add_server("second")
    client.db.run(
        "CREATE FOREIGN TABLE far (id int) SERVER second"
        " OPTIONS (schema_name 'remote', table_name 'b')"
    )
    sql = """SELECT few.id, j.id FROM few
        LEFT JOIN (SELECT v, far.id FROM a LEFT JOIN far USING (id) OFFSET 0) j
        ON j.v + few.id < 3 WHERE few.id % 1 = 0"""
    client.meter.reset()
    assert client.check_node(sql).rows < 30000


def test_a_nested_loop_does_not_rescan_a_table_for_rows_that_a_join_multiplies(metered):
    client = metered(
        numbers("remote.t", 20000, "n AS id, n % 10 AS v")
        + numbers("one", 1)
        + numbers("other", 1000)
    )
    plan = client.db.plan(
        """SELECT other.id FROM one JOIN t ON t.v = one.id AND t.id % 1 = 0
        LEFT JOIN other ON other.id + t.id < 3"""
    )
    outer, inner = plan["Plans"]
    assert lookup_nodes(outer) and outer["Plan Rows"] == 1
    assert inner["Node Type"] == "Materialize"


def test_an_order_is_not_kept_by_a_loop_over_all_rows_of_a_join(metered):
    client = metered(
        numbers("remote.a", 20000, "n AS id, n + 50 AS v")
        + numbers("remote.b", 5)
        + numbers("few", 10)
    )
    client.check(
        """SELECT count(*) FROM (SELECT b.id, x.id, y.id FROM b, a x, a y, few
        WHERE x.id = b.id AND y.id = x.id AND few.id = y.v
        AND current_setting('port') || few.id = current_setting('port') || few.id % 99
        ORDER BY 1 DESC LIMIT 5) j"""
    )


@pytest.mark.parametrize(
    "ending", ["", "ORDER BY k.id LIMIT 30"], ids=["tiny batches", "limit"]
)
def test_single_requests_do_not_go_on_where_stock_has_no_loop(metered, ending):
    client = metered(
        numbers("remote.t", 20000, "n AS id, n AS v", "v") + numbers("keys", 3000),
        "estimate",
    )
    client.db.set({"lookupjoin.batch_size": 5000 if ending else 1})
    for rows in range(1, 8):  # that the planner expects, of 200 times as many
        keys = (
            "k.id / k.id > 0" if ending else f"k.id <= {200 * rows} AND k.id / k.id = 1"
        )
        client.check(
            f"""SELECT count(*) FROM (SELECT v FROM keys k JOIN t ON t.id = k.id
            AND t.v + k.id <= 2 WHERE {keys} {ending}) j"""
        )


def test_a_merge_that_ends_early_is_not_replaced_for_a_side_that_is_loaded(metered):
    client = metered(
        numbers("stored", 20000)
        + "CREATE VIEW remote.big AS SELECT id FROM stored WHERE random() < 2;"
        + numbers("remote.small", 3000, "n % 20 AS id"),
        "estimate",
    )
    client.check(
        """SELECT count(*) FROM big
        JOIN (SELECT id FROM small LIMIT 5000) s USING (id)"""
    )


def test_a_load_does_not_double_the_cost_of_a_loop(metered):
    client = metered(numbers("remote.t", 8000) + numbers("keys", 100), "estimate")
    client.db.set({"lookupjoin.batch_size": 1})
    load = client.check_node("SELECT id FROM keys JOIN t USING (id) WHERE id % 1 = 0")
    assert load.rows < 1000


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM keys k WHERE NOT EXISTS (SELECT FROM t WHERE t.id = k.id)",
        """SELECT t.id, k.id FROM t LEFT JOIN keys k ON k.id IS NOT DISTINCT FROM t.id + 1
        AND k.id < 90 ORDER BY t.v, t.id LIMIT 1""",
    ],
    ids=["merge", "limit"],
)
def test_a_table_of_which_stock_fetches_a_part_is_not_read_whole(metered, sql):
    client = metered(
        numbers("remote.t", 20000, "n AS id, n % 7 AS v") + numbers("keys", 8000),
        "estimate",
    )
    client.db.set({"work_mem": "4MB" if "LIMIT" in sql else "64kB"})
    client.check(sql)


def test_a_table_is_read_whole_if_that_lets_a_larger_one_be_asked_by_key(metered):
    client = metered(
        numbers("remote.t", 3000) + numbers("stored", 100000) + numbers("keys", 5000),
        "estimate",
    )
    client.meter.add_server("second")
    client.db.run(
        """CREATE FOREIGN TABLE big (id int) SERVER second
            OPTIONS (schema_name 'public', table_name 'stored'); ANALYZE big"""
    )
    sql = "SELECT count(*) FROM keys JOIN t USING (id) JOIN big USING (id)"
    assert client.check_node(sql).rows < 10000


def test_a_limit_is_not_put_over_a_load_for_keys_that_are_refused(metered):
    client = metered(
        numbers("stored", 20000)
        + "CREATE VIEW remote.t AS SELECT id FROM stored WHERE random() < 2;"
        + numbers("few", 20),
        "analyzed",
    )
    client.check("SELECT id FROM t JOIN few USING (id) WHERE t.id + few.id < 3 LIMIT 1")


def test_a_loop_is_not_replaced_by_a_load_for_alternative_keys(metered):
    client = metered(
        numbers("remote.t", 8000, "n AS id, -n AS v, repeat('x', 50)")
        + numbers("few", 2, "n AS id, -n::real AS v"),
        "estimate",
    )
    client.check("SELECT t.v FROM few f LEFT JOIN t ON t.id = f.id OR t.v = f.v")


def test_a_key_is_billed_for_each_shard_that_it_goes_to(metered):
    shards = "".join(
        numbers(f"remote.s{n}", 4000, f"2 * n AS id, {n} AS v") for n in range(3)
    )
    client = metered(shards + numbers("keys", 3200, "2 * n AS id"))
    client.meter.admin.run(
        """CREATE TABLE t (id int, v int) PARTITION BY RANGE (id);
        CREATE TABLE every PARTITION OF t DEFAULT PARTITION BY LIST (v);"""
        + "".join(
            f"ALTER TABLE every ATTACH PARTITION plain.s{n} FOR VALUES IN ({n});"
            for n in range(3)
        )
    )
    client.check_node("SELECT v FROM keys JOIN t USING (id)")


def test_the_remote_join_of_a_plan_that_may_not_sort_is_kept(metered):
    client = metered(
        numbers("remote.a", 20000, "n AS id, n % 9 AS v")
        + "CREATE TABLE few AS SELECT 1 AS id;"
    )
    client.db.run(
        """CREATE FOREIGN TABLE b (id int, v int) SERVER plain
            OPTIONS (schema_name 'remote', table_name 'a');
        ANALYZE a; SET enable_sort = off; SET lookupjoin.batch_size = 1"""
    )
    client.check(
        """SELECT b.v, count(DISTINCT b.v) FROM a, b, few
        WHERE b.id = a.id AND b.id % 50 = 3 AND few.id = b.v GROUP BY 1"""
    )


def test_all_keys_are_not_asked_for_where_stock_stops_at_its_limit(metered):
    client = metered(
        numbers("remote.even", 10000, "2 * n AS id, n % 9 AS v")
        + numbers("d", 3000, "n AS id, md5(n::text) AS name")
    )
    client.db.run(
        """CREATE TABLE f (LIKE even) PARTITION BY LIST ((id % 2));
        ALTER TABLE f ATTACH PARTITION even FOR VALUES IN (0);
        CREATE TABLE odd PARTITION OF f FOR VALUES IN (1); CREATE UNIQUE INDEX ON d (id);
        INSERT INTO odd SELECT 2 * n + 1, n % 9 FROM generate_series(1, 5000) n"""
    )
    load = client.check(
        """SELECT f.id FROM f JOIN d ON d.id = f.v JOIN d e ON e.id = f.id % 20
        ORDER BY 1 DESC LIMIT 5"""
    )
    assert load.rows <= 200


def test_a_nested_loop_does_not_rescan_a_table_for_the_main_rows_of_a_join(metered):
    client = metered(
        numbers("remote.tiny", 150)
        + numbers("remote.large", 20000)
        + numbers("m", 40, "n AS id, 0 AS a, 0 AS b")
    )
    client.db.run("ANALYZE tiny")
    load = client.check_node(
        """SELECT m.id, t.id FROM m LEFT JOIN tiny t ON t.id < m.id
        JOIN large l ON l.id = coalesce(t.id, 0) WHERE a + 0 = 0 AND b + 0 = 0"""
    )
    assert load.requests < 10


def test_a_set_operation_is_not_run_for_a_lookup_side_without_rows(metered):
    client = metered(
        numbers("remote.large", 20000) + numbers("remote.span", 900, "n AS id, n AS last")
    )
    client.db.run("ANALYZE large, span")
    load = client.check(
        """SELECT count(*) FROM span s JOIN (TABLE large EXCEPT ALL SELECT 1) l
        ON l.id BETWEEN s.id AND s.last AND l.id % 2 = s.id % 2 WHERE s.id = 1000"""
    )
    assert load.rows < 100
