"""lookupjoin.statements agrees with EXPLAIN ANALYZE, and joins to pg_stat_statements."""

import re
from collections import Counter

import pytest
from joins import every_mode, use
from psycopg2 import errors

from harness.process import ROOT, run, server_account
from harness.server import throwaway
from harness.session import plan_nodes

JOIN = "SELECT count(*) FROM main m JOIN {} d ON d.id = m.key"
FAR = JOIN.format("far")
GET = "SELECT count(lookupjoin.get(NULL::l, key)) FROM main"
LABELS = {
    "requests": "Lookup Requests",
    "keys_sent": "Lookup Keys Sent",
    "rows_fetched": "Lookup Rows Fetched",
    "cache_hits": "Cache Hits",
}
FIGURES = [*LABELS, "calls", "wait_time", "loads", "spilled_bytes"]
BY_TEXT = """SELECT p.query, s.calls, s.keys_sent FROM lookupjoin.statements s
    LEFT JOIN pg_stat_statements p USING (dbid, userid, queryid, toplevel) ORDER BY 1"""
CAPACITY = 4096


def fill(db, server, dbname="postgres"):
    db.add_server("s", server.port, dbname)
    db.run(
        """CREATE EXTENSION lookupjoin;
        CREATE TABLE dim AS SELECT n AS id, md5(n::text) AS word
            FROM generate_series(1, 20000) n;
        ALTER TABLE dim ADD PRIMARY KEY (id);
        CREATE FOREIGN TABLE far (id int, word text) SERVER s OPTIONS (table_name 'dim');
        CREATE TABLE main AS SELECT n % 100 + 1 AS key FROM generate_series(1, 3000) n;
        ANALYZE main, dim"""
    )
    db.run("ANALYZE far")
    db.run("SELECT lookupjoin.reset_statements()")
    return db


@pytest.fixture
def db(db, server, dbname):
    db.set({"compute_query_id": "on"})
    return fill(db, server, dbname)


def take(db):
    """The view's rows, which it then forgets."""
    rows = db.run(f"SELECT {', '.join(FIGURES)} FROM lookupjoin.statements")
    db.run("SELECT lookupjoin.reset_statements()")
    return [dict(zip(FIGURES, row)) for row in rows]


def declare(db, options, source="far"):
    db.run(f"SELECT lookupjoin.create_lookup('l', 'id', '{source}', {options})")
    take(db)


def assert_agrees(db, sql):
    """Returns the statement's row and its nodes."""
    nodes = [n for n in plan_nodes(db.plan(sql)) if "Lookup Requests" in n]
    (row,) = take(db)
    assert nodes and row["calls"] == 1 and row["wait_time"] > 0
    assert {name: row[name] for name in LABELS} == {
        name: sum(node[label] for node in nodes) for name, label in LABELS.items()
    }
    return row, nodes


@every_mode
@pytest.mark.parametrize("table", ["dim", "far"])
def test_a_join(db, mode, table):
    use(db, mode)
    row, (node,) = assert_agrees(db, JOIN.format(table))
    assert row["loads"] == (node["Final Lookup Mode"] == "once")


def test_a_batched_subquery(db):
    sql = "SELECT (SELECT word FROM far WHERE id = m.key) FROM main m"
    row, (node,) = assert_agrees(db, sql)
    assert node["Custom Plan Provider"] == "LookupBatch" and row["cache_hits"] > 2900


def test_a_join_inside_a_request_counts_once(db, server, dbname):
    db.add_server("other", server.port, dbname)
    db.run("CREATE FOREIGN TABLE far2 (id int) SERVER other OPTIONS (table_name 'dim')")
    use(db, "cached")
    side = "(SELECT f.id, count(*) FROM far f JOIN far2 g ON g.id = f.id + 1 GROUP BY 1)"
    row, nodes = assert_agrees(db, JOIN.format(side))
    assert nodes[0]["Lookup Requests"] == row["requests"] == 2


def test_a_spill(db):
    use(db, "once", memory_limit="256kB")
    row, (node,) = assert_agrees(
        db, "SELECT a.word, b.word FROM dim a JOIN far b USING (id)"
    )
    assert -(-row["spilled_bytes"] // 1024) == node["Disk Usage"] > 0


def use_workers(db, leader):
    db.set({"parallel_setup_cost": 0, "parallel_tuple_cost": 0})
    db.set({"min_parallel_table_scan_size": 0, "parallel_leader_participation": leader})


@pytest.mark.parametrize("leader", ["on", "off"])
@pytest.mark.parametrize("mode", ["once", "cached"])
def test_a_parallel_join(db, mode, leader):
    use(db, mode)
    use_workers(db, leader)
    sql = JOIN.format("dim")
    assert any(node.get("Workers Launched") for node in plan_nodes(db.plan(sql)))
    take(db)
    assert_agrees(db, sql)


def test_probes_in_parallel_workers(db):
    declare(db, "lifetime => 'server', ttl => 'infinity'", "dim")
    use_workers(db, "off")
    assert any(node.get("Workers Launched") for node in plan_nodes(db.plan(GET)))
    (row,) = take(db)
    assert (row["calls"], row["loads"], row["cache_hits"]) == (1, 1, 3000)
    assert row["rows_fetched"] == 20000


@pytest.mark.parametrize("sql", [GET, JOIN.format("l"), "SELECT * FROM l WHERE id = 7"])
@pytest.mark.parametrize(
    "source, options",
    [
        *(("far", f"mode => '{mode}'") for mode in ("once", "cached", "reload")),
        ("far", "lifetime => 'server'"),
        ("dim", "lifetime => 'session'"),
    ],
)
def test_a_named_lookup(db, sql, source, options):
    declare(db, options, source)
    db.run("DELETE FROM main WHERE ctid > '(0,150)'")
    db.run("SELECT lookupjoin.reset_stats()")
    db.run(sql)
    (row,) = take(db)
    own = db.run("SELECT requests, rows_fetched, cache_hits, loads FROM lookupjoin.stats")
    assert own == [
        (row["requests"], row["rows_fetched"], row["cache_hits"], row["loads"])
    ]
    assert row["requests"] > 0


def test_a_join_to_a_named_lookup(db):
    declare(db, "mode => 'cached'")
    assert_agrees(db, JOIN.format("l"))


def test_other_statements_and_failed_ones_have_no_row(db):
    declare(db, "mode => 'cached'")
    for failing in (FAR, GET):
        with pytest.raises(errors.DivisionByZero):
            db.run(failing.replace("count", "1 / (3000 - count").replace(" F", ") F"))
        db.run(f"TABLE main; SELECT count(*) FROM far; EXPLAIN {FAR}")
    assert take(db) == []


def test_a_foreign_main_side_is_not_counted(db):
    use(db, "once")
    row, _ = assert_agrees(db, "SELECT count(key) FROM far LEFT JOIN main ON key = id")
    assert row["rows_fetched"] == 3000


def test_a_local_read_is_charged_with_its_functions(db):
    declare(db, "mode => 'cached'")
    db.run(
        """CREATE FUNCTION word(k int) RETURNS text LANGUAGE plpgsql AS $$
        DECLARE w text;
        BEGIN
            SELECT (lookupjoin.get(NULL::l, id)).word INTO w FROM dim WHERE id = k;
            SELECT word INTO w FROM dim WHERE id = k;
            RETURN w;
        END $$"""
    )
    db.run("SELECT word(n % 5 + 1) FROM generate_series(1, 20) n")
    (row,) = take(db)
    assert (row["calls"], row["keys_sent"], row["cache_hits"]) == (1, 5, 15)


def test_calls_add_up_whatever_the_constants(db):
    for bound in (10, 20, 30):
        db.run(f"{FAR} WHERE m.key <= {bound}")
    (row,) = take(db)
    assert (row["calls"], row["keys_sent"]) == (3, 60)


def test_a_cursor_is_charged_as_it_is_fetched(db):
    use(db, "cached")
    db.run(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {FAR}")
    db.run("FETCH c")
    assert [(row["calls"], row["keys_sent"]) for row in take(db)] == [(1, 100)]
    db.run("CLOSE c; COMMIT")
    assert take(db) == []


def test_without_identifiers_a_role_has_one_row(db):
    db.run("RESET compute_query_id")
    db.run(f"{FAR}; {FAR} WHERE m.key <= 10")
    rows = db.run("SELECT queryid, calls, keys_sent FROM lookupjoin.statements")
    assert rows == [(None, 2, 110)]
    assert "Query Identifier" not in str(db.run(f"EXPLAIN VERBOSE {FAR}"))


@pytest.fixture(
    scope="module",
    params=["pg_stat_statements, lookupjoin", "lookupjoin, pg_stat_statements"],
)
def tracking(installation, request):
    settings = {"shared_preload_libraries": request.param}
    with throwaway(installation, settings) as server, server.connect() as db:
        fill(db, server).run(
            f"""CREATE EXTENSION pg_stat_statements;
            SELECT lookupjoin.create_lookup('l', 'id', 'far', mode => 'cached');
            CREATE PROCEDURE job() LANGUAGE plpgsql AS $$
            DECLARE n int;
            BEGIN
                n := (lookupjoin.get(NULL::l, 1)).id;
                COMMIT;
                FOR i IN 1..2 LOOP EXECUTE '{FAR}'; END LOOP;
            END $$;
            CREATE TABLE log (id int);
            CREATE FUNCTION noted() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN EXECUTE '{FAR}'; RETURN NULL; END $$;
            CREATE TRIGGER noted AFTER INSERT ON log EXECUTE FUNCTION noted()"""
        )
        yield server
        server.check_log()


@pytest.mark.parametrize("track", ["top", "all"])
@pytest.mark.parametrize(
    "sql, keys, nested_calls",
    [
        (FAR, 100, 0),
        ("CALL job()", 201, 2),
        ("INSERT INTO log DEFAULT VALUES", 100, 1),
    ],
)
def test_rows_join_to_pg_stat_statements(tracking, track, sql, keys, nested_calls):
    with tracking.connect() as db:
        db.set({"pg_stat_statements.track": track})
        db.run("SELECT pg_stat_statements_reset(), lookupjoin.reset_statements()")
        db.run(sql)
        expected = [(sql, 1, keys)]
        if track == "all" and nested_calls:
            expected.append((FAR, nested_calls, 100 * nested_calls))
        assert db.run(BY_TEXT) == expected


def test_the_manuals_join_to_pg_stat_statements(tracking):
    page = (ROOT / "docs/monitoring.md").read_text()
    (sql,) = re.findall(r"```pgsql\n(.*?)```", page, re.S)
    with tracking.connect() as db:
        db.run("SELECT lookupjoin.reset_statements()")
        db.run(FAR)
        assert [(row[0], row[1], row[3]) for row in db.run(sql)] == [(FAR, 1, 100)]


def test_a_statement_at_both_levels_has_two_rows(tracking):
    page = (ROOT / "docs/monitoring.md").read_text()
    (sql,) = re.findall(r"```pgsql\n(.*?)```", page, re.S)
    block = f"DO $$ BEGIN FOR i IN 1..3 LOOP EXECUTE '{FAR}'; END LOOP; END $$"
    with tracking.connect() as db:
        db.set({"pg_stat_statements.track": "all"})
        db.run("SELECT pg_stat_statements_reset(), lookupjoin.reset_statements()")
        db.run(FAR)
        db.run(block)
        db.set({"lookupjoin.enabled": "off"})
        assert sorted(db.run(BY_TEXT)) == [(block, 1, 300), (FAR, 1, 100), (FAR, 3, 300)]
        assert sorted((row[0], row[3]) for row in db.run(sql)) == [
            (block, 300),
            (FAR, 100),
        ]


def test_a_cursor_that_is_held_has_an_identifier(tracking):
    with tracking.connect() as db:
        db.run("SELECT pg_stat_statements_reset(), lookupjoin.reset_statements()")
        db.run(f"DECLARE c NO SCROLL CURSOR WITH HOLD FOR {FAR}")
        ((text, calls, keys),) = db.run(BY_TEXT)
        assert FAR in text and (calls, keys) == (1, 100)


def test_a_deferred_triggers_statements_are_top_level(tracking):
    with tracking.connect() as db:
        db.run(
            """CREATE TEMP TABLE late (id int);
            CREATE CONSTRAINT TRIGGER noted AFTER INSERT ON late INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION noted();
            SELECT pg_stat_statements_reset(), lookupjoin.reset_statements()"""
        )
        db.run("INSERT INTO late VALUES (1), (2)")
        assert db.run(BY_TEXT) == [(FAR, 2, 200)]


def test_execute_counts_as_the_prepared_statement(tracking):
    with tracking.connect() as db:
        db.run("SELECT pg_stat_statements_reset(), lookupjoin.reset_statements()")
        for sql in (f"PREPARE p AS {FAR}", "EXECUTE p", "EXECUTE p"):
            db.run(sql)
        ((text, calls, keys),) = db.run(BY_TEXT)
        assert FAR in text and (calls, keys) == (2, 200)


def test_one_off_statements_do_not_displace_a_frequent_one(db):
    declare(db, "lifetime => 'session', mode => 'once', ttl => 'infinity'", "dim")
    probe = "SELECT lookupjoin.get(NULL::l, 1)"
    db.run(f"{probe};" * 50)
    for n in range(2 * CAPACITY):
        db.run(probe + "".join(f", 1::int{2 + 6 * int(bit)}" for bit in f"{n:b}"))
    calls = Counter(row["calls"] for row in take(db))
    assert calls[50] == 1 and 0.95 * CAPACITY < calls.total() <= CAPACITY


def test_rights(db):
    count = "SELECT count(*) FROM lookupjoin.statements"
    db.run(f"{FAR}; GRANT SELECT ON main, far TO PUBLIC; SET ROLE pg_signal_backend")
    assert db.value(count) == 0
    db.run(FAR)
    assert db.value(count) == 1
    db.run("SET ROLE pg_read_all_stats")
    assert db.value(count) == 2
    with pytest.raises(errors.InsufficientPrivilege):
        take(db)


def test_a_standby_without_preloading(new_server):
    primary = new_server({})
    with primary.connect() as db:
        fill(db, primary)
        declare(db, "mode => 'cached'")
    standby = new_server({}, primary)
    with standby.connect() as first, standby.connect() as second:
        assert first.value(GET) == 3000
        assert [row["keys_sent"] for row in take(second)] == [100]
        assert take(first) == []


@pytest.fixture(scope="module")
def unloaded(installation):
    with throwaway(installation, {"compute_query_id": "on"}) as server:
        with server.connect() as db:
            declare(fill(db, server), "mode => 'cached', lifetime => 'session'")
            db.run(
                """CREATE FUNCTION probes(n int) RETURNS int LANGUAGE plpgsql AS $$
                DECLARE r l;
                BEGIN
                    FOR i IN 1..3 LOOP r := lookupjoin.get(NULL::l, i); END LOOP;
                    PERFORM count(*) FROM main;
                    PERFORM lookupjoin.get(NULL::l, 4);
                    RETURN 1 / n;
                END $$;
                CREATE PROCEDURE job() LANGUAGE plpgsql AS $$
                DECLARE r l;
                BEGIN
                    FOR i IN 1..4 LOOP r := lookupjoin.get(NULL::l, i); COMMIT; END LOOP;
                END $$"""
            )
        yield server
        server.check_log()


def is_loaded(db):
    return db.value("SELECT count(*) FROM pg_settings WHERE name = 'lookupjoin.mode'")


@pytest.mark.parametrize(
    "sql",
    [
        "CALL job()",
        "SELECT probes(1)",
        "DO $$ BEGIN PERFORM probes(1); END $$",
        "DO $$ DECLARE r record; BEGIN FOR r IN SELECT probes(1) LOOP END LOOP; END $$",
        "EXPLAIN ANALYZE SELECT probes(1)",
        "INSERT INTO main SELECT probes(1)",
    ],
)
def test_the_statement_that_loads_the_library_is_charged_once(unloaded, sql):
    rows = "SELECT queryid, toplevel, calls, keys_sent FROM lookupjoin.statements"
    with unloaded.connect() as db, unloaded.connect() as watcher:
        take(watcher)
        assert not is_loaded(db)
        db.run(sql)
        ((queryid, *figures),) = watcher.run(rows)
        assert figures == [True, 1, 4] and not watcher.run("TABLE lookupjoin.progress")
        db.run(sql)
        assert watcher.run(rows) == [(queryid, True, 2, 4)]


@pytest.mark.parametrize("end", ["ROLLBACK", "ROLLBACK TO s"])
def test_one_that_loads_it_and_fails_is_not(unloaded, end):
    with unloaded.connect() as db, unloaded.connect() as watcher:
        take(watcher)
        db.run("BEGIN; SAVEPOINT s")
        with pytest.raises(errors.DivisionByZero):
            db.run("DO $$ BEGIN PERFORM probes(0); END $$")
        db.run(end)
        assert take(watcher) == []
        db.run("SELECT lookupjoin.get(NULL::l, 50)")
        assert [row["keys_sent"] for row in take(watcher)] == [1]


@pytest.mark.parametrize("limit", ["--fsize=300000", "--nofile=3"])
def test_without_shared_memory_the_query_goes_on(new_server, limit):
    """One limit fails a new segment as a full /dev/shm does, the other an attach."""
    server = new_server()
    sql = JOIN.format("dim")
    with server.connect() as db, server.connect() as other:
        fill(other, server)
        if "nofile" in limit:
            other.run(FAR)
            take(other)
        use(db, "once")
        db.run("SELECT count(*) FROM main; SELECT count(*) FROM dim")
        assert db.lookup_nodes(sql, analyze=False)
        run("prlimit", f"--pid={db.pid}", limit, **server_account())
        assert db.value(sql) == db.value(sql) == 3000
        assert server.read_log().count("lookupjoin cannot keep statistics") == 1
        assert not db.connection.notices and take(other) == []
        other.run(FAR)
        assert len(take(other)) == 1
