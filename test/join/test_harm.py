"""Statements that tempt a lookup join to do more work than stock PostgreSQL does.

Work is what the remote server counts: see harm.py.
"""

import pytest
from harm import COUNTING, KINDS, Client, Meter
from joins import assert_same_rows, sanitized

from harness.server import throwaway
from harness.session import lookup_nodes

ROWS = 50000
TABLES = f"""
CREATE SCHEMA remote;
CREATE TABLE remote.big AS SELECT n AS id, -n AS alias, md5(n::text) AS name
    FROM generate_series(1, {ROWS}) n;
CREATE INDEX ON remote.big (id);
CREATE INDEX ON remote.big (alias);
CREATE TABLE remote.log (id int, name text);
CREATE TABLE remote.crowded AS SELECT n % 1000 AS id, n FROM generate_series(1, 120000) n;
CREATE INDEX ON remote.crowded (id);
CREATE TABLE remote.hot AS SELECT greatest(n - 100000, 0) AS id, n
    FROM generate_series(1, 150000) n;
CREATE INDEX ON remote.hot (id);
CREATE TABLE remote.texts AS SELECT n, rpad(n::text, 100000, md5(n::text)) AS body
    FROM generate_series(1, 60) n;
CREATE TABLE remote.heavy AS SELECT n / 1000 AS id FROM generate_series(0, 99999) n;
CREATE INDEX ON remote.heavy (id);
CREATE VIEW remote.ranked AS SELECT id, rank() OVER (ORDER BY name) FROM remote.big;

CREATE TABLE few AS SELECT n * 997 AS id, -n AS alias FROM generate_series(1, 20) n;
CREATE TABLE some_keys AS SELECT n * 7 AS id FROM generate_series(0, 199) n;
CREATE TABLE many AS SELECT n AS id FROM generate_series(1, 20000) n;
CREATE TABLE long_keys AS TABLE remote.texts;
CREATE TABLE kept (id int, name text);
CREATE FUNCTION log_row() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO log VALUES (NEW.id, NEW.name); RETURN NEW; END $$;
CREATE TABLE emptied WITH (autovacuum_enabled = off) AS SELECT id FROM remote.big;
ANALYZE;
DELETE FROM emptied WHERE id > 2"""

JOIN_METHODS = ["hashjoin", "mergejoin", "nestloop"]
JOIN = "SELECT id, name FROM few JOIN big USING (id)"
LOOP = f"""DO $$ DECLARE r record; BEGIN
    FOR r IN {JOIN} LOOP INSERT INTO log VALUES (r.id, r.name); END LOOP; END $$"""
TRIGGER = "CREATE TRIGGER t {} INSERT ON kept FOR EACH ROW EXECUTE FUNCTION log_row()"
WRITES_BESIDE_A_JOIN = {
    "after trigger": f"{TRIGGER.format('AFTER')}; INSERT INTO kept {JOIN}",
    "before trigger": f"{TRIGGER.format('BEFORE')}; INSERT INTO kept {JOIN}",
    "loop": LOOP,
}
TEMPTING = {
    "update from": "UPDATE big SET name = '' FROM few WHERE big.id = few.id RETURNING 1",
    "for update": f"{JOIN} FOR UPDATE",
    "either key": "SELECT name FROM few f JOIN big b ON b.id = f.id OR b.alias = f.alias",
    "same server": f"INSERT INTO log {JOIN} RETURNING *",
    "one key a scan": """SELECT name FROM few k, LATERAL
        (SELECT name FROM many JOIN big USING (id) WHERE id BETWEEN k.id AND k.id
         OFFSET 0) j""",
    "remote view": "SELECT rank FROM many JOIN ranked USING (id)",
    "short merge": """SELECT name FROM emptied e LEFT JOIN big b ON b.id = e.id + 1
        WHERE e.id % 5 < 4""",
    "hot key": "SELECT count(*) FROM some_keys LEFT JOIN hot USING (id)",
    "long keys": "SELECT t.n FROM long_keys LEFT JOIN texts t USING (body)",
    "empty lookup side": """SELECT (SELECT count(*) FROM big JOIN few USING (id)
        WHERE big.alias + 0 = -k.id AND few.alias = k.id) FROM some_keys k""",
    "locks beside a short merge": """SELECT name FROM some_keys k
        JOIN big b ON b.id = k.id ORDER BY b.id FOR UPDATE OF b""",
    "locks beside a remote join": """SELECT a.name FROM big a
        JOIN (some_keys JOIN heavy USING (id)) h ON h.id = a.id FOR SHARE OF a""",
    "limit over a key that stays local": """SELECT 1 FROM few f
        JOIN big b ON to_char(b.id % 9, '9') = to_char(f.alias + 9, '9') LIMIT 5""",
    "limit over arms of two types": """SELECT 1 FROM few f JOIN (SELECT id FROM big
        UNION ALL SELECT n::bigint FROM crowded) b ON b.id = -f.alias LIMIT 1""",
    "limit over a volatile main side": """SELECT 1 FROM many m
        LEFT JOIN big b ON b.name = md5(m.id::text)
        WHERE coalesce(b.id, 1) > random() LIMIT 9""",
    "page of a foreign main side": """SELECT a.id, b.n FROM big a
        LEFT JOIN few f ON f.id = a.id LEFT JOIN crowded c ON c.n = f.alias
        LEFT JOIN hot b ON b.id = a.id ORDER BY a.name, a.id DESC LIMIT 1""",
    "most rows of a union": """SELECT count(u.id) FROM (SELECT id FROM some_keys
        WHERE id < 630 UNION SELECT generate_series(0, 89)) k
        JOIN (SELECT id FROM heavy UNION ALL SELECT id::bigint FROM heavy) u USING (id)
        WHERE k.id + u.id > random()""",
    "write in the main side": """WITH w AS
        (INSERT INTO log SELECT id FROM few WHERE false RETURNING id)
        SELECT count(name) FROM w JOIN big USING (id)""",
    "empty before a dear main side": """SELECT count(*) FROM
        (SELECT id FROM big ORDER BY hashint4(id) LIMIT 9) b JOIN texts t ON t.n = b.id
        WHERE t.n + 0 = -1""",
    **{name: f"{sql}; TABLE log" for name, sql in WRITES_BESIDE_A_JOIN.items()},
}
WITHOUT_A_NODE = [
    TEMPTING["either key"].replace("b.alias =", "b.alias <"),
    "SELECT name FROM few JOIN big USING (id) LIMIT 1 FOR UPDATE",
    "SELECT count(*) FROM big",
    "SELECT name FROM few JOIN big ON big.id <> few.id",
    "SELECT name FROM few FULL JOIN big USING (id)",
    "SELECT id FROM few WHERE id <> ALL (SELECT id FROM big LIMIT 99999)",
]


@pytest.fixture(scope="module")
def harm_server(installation):
    with throwaway(installation, COUNTING | {"autovacuum": "off"}) as server:
        with server.connect() as admin:
            admin.run(TABLES)
            for kind in KINDS:
                Meter(admin).import_schema("remote", kind)
        yield server


@pytest.fixture
def client(harm_server, request):
    with harm_server.connect() as admin, harm_server.connect() as db:
        yield Client(admin, db, getattr(request, "param", "plain"))
    harm_server.check_log()


every_kind = pytest.mark.parametrize("client", KINDS, indirect=True)


@every_kind
@pytest.mark.parametrize("name", TEMPTING)
def test_no_harm(client, name):
    client.check(TEMPTING[name])


@every_kind
@pytest.mark.parametrize("sql", WITHOUT_A_NODE)
def test_a_plan_without_the_node_is_stocks_at_stocks_cost(client, sql):
    ours = client.db.run(f"EXPLAIN VERBOSE {sql}")
    client.db.run("SET lookupjoin.enabled = off")
    assert ours == client.db.run(f"EXPLAIN VERBOSE {sql}")


@pytest.mark.parametrize("name", WRITES_BESIDE_A_JOIN)
def test_a_write_beside_a_join_copies_only_its_keys(client, name):
    load = client.check(TEMPTING[name])
    assert client.trace.joins and load.rows < 100


@pytest.mark.parametrize("client", ["estimate"], indirect=True)
@pytest.mark.parametrize("lock", ["", "FOR SHARE OF big"])
def test_tiny_batches_leave_a_short_merge_to_stock(client, lock):
    client.db.set({"lookupjoin.batch_size": 1})
    client.check(f"SELECT name FROM many JOIN big USING (id) ORDER BY id {lock}")


def test_no_keys_are_found_in_a_file_before_a_load(client):
    client.db.set({"work_mem": "64kB"})
    client.check(
        """INSERT INTO log SELECT id FROM many m
        WHERE NOT EXISTS (SELECT FROM big WHERE big.alias = 9 - m.id) RETURNING id"""
    )


def test_auto_does_not_load_when_nearly_done(client):
    client.db.set({"lookupjoin.memory_limit": "100kB"})
    sent = {"once": [], "cached": []}
    for rows in range(2000, 50000, 800):
        (node,) = client.db.lookup_nodes(
            f"""SELECT b.alias FROM many m
            LEFT JOIN big b ON b.id = m.id / 16 AND b.id <= {rows}"""
        )
        sent[node["Final Lookup Mode"]].append(node["Lookup Keys Sent"])
    assert max(sent["once"]) < 0.75 * min(sent["cached"])


def test_rescans_for_one_key_never_load_the_table(client):
    load = client.check(TEMPTING["one key a scan"])
    assert client.trace.joins and load.rows < 100


@pytest.mark.parametrize("value", ["id", "other"])
def test_not_in_does_not_scan_the_server_for_each_outer_row(metered, value):
    client = metered(
        """CREATE TABLE remote.h AS SELECT n % 20 AS a, n AS v
            FROM generate_series(1, 50000) n;
        CREATE INDEX ON remote.h (a, v);
        CREATE TABLE o AS SELECT n AS id, 9 * n AS other FROM generate_series(1, 200) n;
        ANALYZE remote.h, o"""
    )
    sql = f"""SELECT (SELECT count(*) FROM o WHERE id = s
        AND {value} NOT IN (SELECT v FROM h)) FROM generate_series(1, 200) s"""
    assert client.check(sql).requests < 20


def test_a_remote_view_is_not_computed_again_and_again(client):
    """A request by key computes all of it.  A look at its size and a load do too."""
    client.db.set({"lookupjoin.batch_size": 1000})
    client.check(TEMPTING["remote view"])
    reads = client.meter.admin.value(
        "SELECT sum(calls) FROM pg_stat_statements WHERE query ~ 'FROM remote.ranked'"
    )
    assert 1 < reads <= 4


ANY_MATCH = {  # postgres_fdw sends neither greatest() nor nullif()
    "key": "greatest(b.id, 0) = f.id",
    "filter": "greatest(b.id % 7, 0) = f.id % 7 AND b.id > f.id",
    "either key": "nullif(b.alias, 0) = f.id OR nullif(b.id, 0) = f.id",
    "range": "f.id BETWEEN b.id AND b.id + 1",
}


def lookup_join(client, sql):
    """Check the answer of a statement that only the node can join, and return that."""
    expected, _ = client.measure(sql, "off")
    client.db.set({f"enable_{join}": "off" for join in JOIN_METHODS})
    assert_same_rows(client.db.run(sql), expected)
    (node,) = client.db.lookup_nodes(sql)
    return node


@pytest.mark.parametrize("limit", ["64kB", "64MB"])
@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS"])
@pytest.mark.parametrize("name", ANY_MATCH)
def test_a_load_ends_when_every_main_row_has_a_match(client, name, test, limit):
    client.db.set({"lookupjoin.memory_limit": limit})
    node = lookup_join(
        client,
        f"""SELECT id FROM (SELECT id / 4 AS id FROM few OFFSET 0) f
        WHERE {test} (SELECT FROM big b WHERE {ANY_MATCH[name]})""",
    )
    assert node["Final Lookup Mode"] == "once"
    assert 4000 <= node["Lookup Rows Fetched"] < 6500 and node["Disk Usage"] == 0


@pytest.mark.parametrize("limit", ["64kB", "64MB"])
def test_a_load_goes_on_for_a_main_row_without_a_match(client, limit):
    client.db.set({"lookupjoin.memory_limit": limit})
    node = lookup_join(
        client,
        """SELECT id FROM few f
        WHERE NOT EXISTS (SELECT FROM big b WHERE greatest(b.id, 0) = f.id * 3)""",
    )
    assert node["Actual Rows"] == 4
    assert node["Lookup Rows Fetched"] == ROWS and node["Disk Usage"] == 0


@pytest.mark.parametrize("test, rows", [("EXISTS", 15), ("NOT EXISTS", 185)])
def test_one_row_of_each_key_is_enough_for_exists(client, test, rows):
    client.db.set({"lookupjoin.mode": "cached"})
    node = lookup_join(
        client,
        f"SELECT id FROM some_keys k WHERE {test} (SELECT FROM heavy WHERE id = k.id)",
    )
    assert node["Actual Rows"] == rows
    assert node["Lookup Rows Fetched"] < 5000


def test_a_key_larger_than_the_cache_leaves_the_others_batched(client):
    client.db.set({"lookupjoin.mode": "cached", "lookupjoin.memory_limit": "1MB"})
    (node,) = client.db.lookup_nodes(TEMPTING["hot key"].replace("*", "n"))
    assert node["Final Lookup Mode"] == "cached"
    assert node["Lookup Requests"] <= 6


@pytest.mark.parametrize("mode", ["auto", "cached"])
def test_work_grows_evenly_across_the_memory_limit(client, mode):
    client.db.set({"lookupjoin.mode": mode, "lookupjoin.memory_limit": "1MB"})
    client.db.set({"lookupjoin.totals": "off"})
    overflows = []
    for rows in range(8000, 28000, 800):
        join = "SELECT count(n) FROM many LEFT JOIN crowded c ON c.id = many.id"
        plan = client.db.plan(f"{join} AND n <= {rows}")
        (node,) = lookup_nodes(plan)
        assert node["Actual Rows"] == rows - rows // 1000 + 19001
        assert node["Lookup Rows Fetched"] <= 2.5 * rows
        assert node["Lookup Requests"] <= 30
        assert node["Cache Evictions"] <= 20000
        overflows.append(node["Cache Evictions"] + node["Disk Usage"] > 0)
    assert any(overflows)


def test_one_hot_key_that_nearly_fills_the_cache(client):
    client.db.set({"lookupjoin.totals": "off"})
    for limit in range(2000, 5000, 200):
        client.db.set({"lookupjoin.memory_limit": f"{limit}kB"})
        (node,) = client.db.lookup_nodes(
            """SELECT count(n) FROM many m
            LEFT JOIN hot h ON h.id = -(m.id % 5000) AND n <= 100000"""
        )
        assert node["Actual Rows"] == 419996
        assert node["Lookup Rows Fetched"] <= 300000
        assert node["Cache Evictions"] <= 20000


def test_wide_rows_after_narrow_ones_are_fetched_as_stock_would(client):
    """Stock holds 100 rows at a time.  A fetch of thousands would hold all of these."""
    db = client.db
    db.run(
        """CREATE OR REPLACE VIEW remote.swelling AS SELECT id,
            repeat('x', CASE WHEN id > 19200 THEN 150000 ELSE 5 END) AS body FROM many"""
    )
    db.run(
        """CREATE FOREIGN TABLE IF NOT EXISTS plain.swelling (id int, body text)
        SERVER plain OPTIONS (schema_name 'remote')"""
    )
    sql = "SELECT sum(length(body)) FROM many LEFT JOIN swelling USING (id)"
    for mode in "auto", "once", "cached":
        db.set({"lookupjoin.mode": mode, "lookupjoin.memory_limit": "8MB"})
        assert db.value(sql) == 19200 * 5 + 800 * 150000
    assert client.trace.joins == 3
    status = db.value("SELECT pg_read_file('/proc/self/status', 0, 4096)")
    assert int(status.split("VmHWM:")[1].split()[0]) < 110 * 1024 or sanitized(db)


def test_a_foreign_main_side_is_read_once_for_all_scans_of_a_subquery(client):
    """Stock could keep it in the Sort of a merge."""
    sql = """SELECT (SELECT count(*) FROM big b LEFT JOIN few f ON f.id = b.id
        WHERE coalesce(f.alias, b.id) > k.id) FROM few k"""
    client.db.set({f"enable_{method}": "off" for method in JOIN_METHODS})
    load = client.check(sql)
    assert client.trace.joins > 0 and load.rows == ROWS


@pytest.mark.parametrize("arm, mode", [("log", "cached"), ("indexed", "once")])
def test_a_key_pays_for_its_search_of_a_local_arm(client, arm, mode):
    client.db.run("CREATE TEMP TABLE indexed (id int PRIMARY KEY, name text)")
    (node,) = client.db.lookup_nodes(
        f"""SELECT name FROM many m LEFT JOIN (SELECT id, name FROM {arm} WHERE id > 0
        UNION ALL SELECT id, name FROM big WHERE id > 0) b USING (id)
        WHERE m.id <= 3000"""
    )
    assert node["Final Lookup Mode"] == mode


@pytest.mark.parametrize("client", ["estimate"], indirect=True)
@pytest.mark.parametrize("rest", ["GROUP BY 1, 2 ORDER BY 2 LIMIT 3", "LIMIT 60000"])
def test_no_load_follows_requests_that_brought_most_rows(client, rest):
    """The key is computed, so that a load could not leave those rows out."""
    client.db.set({"lookupjoin.batch_size": 1})
    client.check(
        f"""SELECT f.id, name FROM (SELECT * FROM some_keys WHERE id < 7 * 50) f
        JOIN big b ON b.id % 50 = f.id / 7 {rest}"""
    )
    assert client.trace.joins


@pytest.mark.parametrize("keys, mode", [("few", "cached"), ("some_keys", "once")])
def test_no_long_array_is_sent_that_the_server_cannot_hash(client, keys, mode):
    """Its local arm keeps a union from taking a list."""
    (node,) = client.db.lookup_nodes(
        f"""SELECT u.id FROM {keys} k LEFT JOIN (SELECT id FROM many UNION
        SELECT id FROM big) u ON u.id::real = k.id::float8"""
    )
    assert node["Final Lookup Mode"] == mode


@every_kind
def test_a_null_key_does_not_read_a_side_that_is_then_loaded(client):
    """Arms of different types keep the key filter above the EXCEPT."""
    client.db.set({"lookupjoin.batch_size": 1})
    client.check_node(
        """SELECT e.* FROM (SELECT nullif(id, 997) AS id FROM few WHERE id < 3000) f
        LEFT JOIN (SELECT id, 2 AS v FROM few EXCEPT SELECT id, alias::bigint FROM big) e
        ON e.id IS NOT DISTINCT FROM f.id"""
    )


def test_a_batched_subquery_does_not_set_off_the_remote_jit(metered):
    """One key's query costs the server 400, and so a hundred would cost 40,000."""
    client = metered(
        """CREATE TABLE remote.t AS SELECT generate_series(1, 20000) AS id;
        CREATE TABLE keys AS SELECT generate_series(1, 100) AS id; ANALYZE""",
        settings="-c jit=on -c jit_above_cost=10000",
    )
    client.check_node("SELECT (SELECT count(*) FROM t WHERE t.id = k.id) FROM keys k")
