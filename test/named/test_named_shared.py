"""Lookups whose lifetime is the server's, across connections, workers and servers."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg2
import pytest
from joins import WAITING, running, wait_for
from psycopg2 import errors

from harness.session import plan_nodes

ROWS = 20000
GET = "SELECT (lookupjoin.get(NULL::l, 1)).edition"
REFRESH = "SELECT lookupjoin.refresh('l')"
LOADERS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'lookupjoin loader'"
# A load counts itself, and waits while anybody has advisory lock 1.
SOURCE = f"""
    CREATE EXTENSION lookupjoin;
    CREATE SEQUENCE reads;
    CREATE TABLE t AS SELECT g AS id, 1 AS edition FROM generate_series(1, {ROWS}) g;
    CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql AS
        $$ SELECT pg_advisory_xact_lock_shared(1); SELECT nextval('reads') > 0 $$;
    CREATE VIEW gated AS SELECT id, edition / sign(edition)::int AS edition FROM t
        WHERE (SELECT gate())"""


def declare(db, options=""):
    db.run(SOURCE)
    db.run(
        f"""SELECT lookupjoin.create_lookup('l', key => 'id', source => 'gated',
                                            lifetime => 'server' {options})"""
    )


def stat(db, column):
    return db.value(f"SELECT {column} FROM lookupjoin.shared_stats")


def reads(db):
    return db.value("SELECT last_value FROM reads")


def mapped_kilobytes(pid):
    """Of dynamic shared memory and of lookups' files."""
    total = 0
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if "/PostgreSQL." in line or "_lookupjoin." in line:
            start, end = line.split()[0].split("-")
            total += (int(end, 16) - int(start, 16)) // 1024
    return total


def files(server):
    return list(server.data.glob("base/pgsql_tmp/*lookupjoin*"))


def test_fifty_connections_read_the_source_once(db, connect):
    declare(db)
    db.run("SELECT pg_advisory_lock(1)")
    with ThreadPoolExecutor(50) as pool:
        answers = [pool.submit(connect().value, GET) for _ in range(50)]
        wait_for(lambda: len(db.run(WAITING)) == 50)
        assert stat(db, "state") == "loading"
        db.run("SELECT pg_advisory_unlock(1)")
    assert [answer.result() for answer in answers] == [1] * 50
    assert (reads(db), stat(db, "loads"), stat(db, "probes")) == (1, 1, 50)


def test_a_new_connection_leaves_a_foreign_source_alone(new_server):
    server = new_server({})
    with server.connect() as db:
        db.add_server("loop", server.port, "postgres", use_remote_estimate="true")
        db.run(
            """CREATE EXTENSION lookupjoin;
            CREATE TABLE t AS SELECT 1 AS id, 1 AS edition;
            CREATE FOREIGN TABLE far (id int, edition int)
                SERVER loop OPTIONS (table_name 't');
            SELECT lookupjoin.create_lookup('l', 'id', 'far', lifetime => 'server')"""
        )
        db.run("BEGIN; UPDATE far SET edition = 2")
        assert db.value(GET) == 2
        db.run("ROLLBACK")
        assert db.value(GET) == 1
    with server.connect() as db:
        assert db.value(GET) == db.value("SELECT edition FROM l WHERE id = 1") == 1
        assert db.run("SELECT FROM postgres_fdw_get_connections()") == []
        assert db.run("SELECT loads, cache_misses FROM lookupjoin.stats") == [(0, 0)]


def test_a_statement_keeps_its_copy_and_nobody_waits(db, connect):
    declare(db)
    cursor, reader, steady = connect(), connect(), connect()
    probes = "SELECT (lookupjoin.get(NULL::l, g)).edition FROM generate_series(1, 3) g"
    cursor.run(f"BEGIN; DECLARE k CURSOR FOR {probes}; FETCH k")
    reader.run(f"BEGIN; {GET}")
    steady.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {GET}")
    db.run("UPDATE t SET edition = 2; SELECT pg_advisory_lock(1)")
    with running(connect(), REFRESH):
        wait_for(lambda: db.run(WAITING))
        assert (stat(db, "state"), connect().value(GET)) == ("refreshing", 1)
        db.run("SELECT pg_advisory_unlock(1)")
    assert cursor.run("FETCH ALL k") == [(1,), (1,)]
    assert (reader.value(GET), steady.value(GET)) == (2, 1)
    cursor.run("CLOSE k")
    assert cursor.value(GET) == 2


@pytest.mark.parametrize("limit", ["1GB", "0"])
def test_idle_connections_let_go_of_a_replaced_copy(new_server, limit):
    server = new_server({"lookupjoin.shared_memory_limit": limit})
    with server.connect() as db, server.connect() as idle:
        declare(db)
        assert idle.value(GET) == 1
        size, mapped = stat(db, "memory_bytes + disk_bytes"), mapped_kilobytes(idle.pid)
        assert stat(db, "disk_bytes") == (size if limit == "0" else 0)
        db.run(REFRESH)
        wait_for(lambda: stat(db, "memory_bytes + disk_bytes") == size)
        assert mapped_kilobytes(idle.pid) <= mapped - size // 1024
        assert idle.value("SELECT sum(edition) FROM l") == ROWS
        db.run("DROP FOREIGN TABLE l")
        wait_for(lambda: not files(server) and mapped_kilobytes(idle.pid) < mapped)


@pytest.mark.parametrize("victim", ["caller", "loader"])
@pytest.mark.parametrize("signal", ["cancel", "terminate"])
@pytest.mark.parametrize("loaded", [True, False])
def test_a_load_that_is_stopped(db, connect, victim, signal, loaded):
    declare(db)
    caller = connect()
    size = loaded and db.value(GET) and stat(db, "memory_bytes")
    db.run("UPDATE t SET edition = 2; SELECT pg_advisory_lock(1)")
    with running(caller, REFRESH) as refresh:
        wait_for(lambda: db.run(WAITING))
        with running(connect(), GET) as reader:
            wait_for(lambda: reader.done() if loaded else len(db.run(WAITING)) == 2)
            pid = caller.pid if victim == "caller" else db.value(LOADERS)
            db.run(f"SELECT pg_{signal}_backend({pid})")
            assert isinstance(refresh.exception(30), psycopg2.Error)
            db.run("SELECT pg_advisory_unlock(1)")
    assert reader.result() == [(1 if loaded else 2,)]
    wait_for(lambda: stat(db, "state") == "ready")
    assert bool(stat(db, "last_error")) == loaded
    assert not loaded or stat(db, "memory_bytes") == size


def test_one_statement_reloads_after_the_ttl(db, connect):
    declare(db, ", ttl => '50 ms'")
    db.run(f"{GET}; UPDATE t SET edition = 2; SELECT pg_advisory_lock(1), pg_sleep(0.1)")
    with running(connect(), GET) as first:
        wait_for(lambda: db.run(WAITING))
        assert db.value(GET) == connect().value(GET) == 1
        db.run("SELECT pg_advisory_unlock(1)")
    assert first.result() == [(2,)]


@pytest.mark.parametrize("policy", ["error", "keep"])
def test_a_reload_that_fails(db, policy):
    declare(db, f", ttl => '50 ms', on_refresh_error => '{policy}'")
    db.run(f"{GET}; UPDATE t SET edition = 0; SELECT pg_sleep(0.1)")
    if policy == "keep":
        assert db.value(GET) == 1
        assert "keeps its old rows" in db.connection.notices[-1]
    else:
        with pytest.raises(errors.DivisionByZero):
            db.run(GET)
    assert stat(db, "last_error") == "division by zero"
    db.run("UPDATE t SET edition = 2")
    wait_for(lambda: db.value(GET) == 2)
    assert stat(db, "last_error") is None


def test_the_limit_is_for_all_copies_together(new_server):
    with new_server({"lookupjoin.shared_memory_limit": "1MB"}).connect() as db:
        declare(db)
        db.run("SELECT lookupjoin.create_lookup('m', 'id', 't', lifetime => 'server')")
        for _ in range(2):
            db.run(REFRESH)
        db.run("SET lookupjoin.spill = off")
        with pytest.raises(errors.ConfigurationLimitExceeded, match="shared_memory"):
            db.run("TABLE m")
        db.run("RESET lookupjoin.spill")
        assert len(db.run("TABLE m")) == ROWS
        places = "SELECT memory_bytes > 0, disk_bytes > 0 FROM lookupjoin.shared_stats"
        assert db.run(f"{places} ORDER BY lookup") == [(True, False), (False, True)]


def test_without_a_free_worker_a_transaction_reads_for_itself(new_server):
    with new_server({"max_worker_processes": 0}).connect() as db:
        declare(db)
        assert db.value(GET) == 1
        assert "max_worker_processes" in db.connection.notices[-1]
        with pytest.raises(errors.ConfigurationLimitExceeded):
            db.run(REFRESH)


def test_a_loader_does_not_wait_for_its_caller(db):
    declare(db)
    db.run("BEGIN; LOCK t; SELECT pg_advisory_xact_lock(1)")
    assert (db.value(GET), stat(db, "loads")) == (1, 1)


def test_drop_database_and_restart(new_server):
    server = new_server({"lookupjoin.shared_memory_limit": 0})
    for name in ("dropped", "kept"):
        with server.connect() as admin:
            admin.run(f"CREATE DATABASE {name}")
        with server.connect(name) as db:
            declare(db)
            db.run(GET)
    with server.connect() as admin:
        admin.run("DROP DATABASE dropped WITH (FORCE)")
    with server.connect("kept") as db:
        assert stat(db, "state") == "ready" and len(files(server)) == 1
        db.run("UPDATE t SET edition = 2")
    server.stop(immediate=True)
    server.start()
    with server.connect("kept") as db:
        assert not files(server) and db.value(GET) == 2


def test_on_a_standby(new_server):
    primary = new_server({})
    with primary.connect() as db:
        db.run(SOURCE)
        create = "SELECT lookupjoin.create_lookup(%s, 'id', 't', NULL, NULL, 'server', "
        db.run(f"{create} follow => false); {create} follow => true)", "l", "f")
        with new_server({}, primary).connect() as standby:
            assert standby.value(GET) == standby.value("SELECT max(edition) FROM f") == 1
            db.run("UPDATE t SET edition = 2 WHERE id = 1")
            wait_for(lambda: standby.value("SELECT max(edition) FROM t") == 2)
            assert standby.value("SELECT max(edition) FROM f") == 2
            assert standby.value(GET) == 1
            standby.run(REFRESH)
            assert standby.value(GET) == 2
            db.run("UPDATE t SET edition = 3; SELECT lookupjoin.invalidate('l')")
            wait_for(lambda: standby.value(GET) == 3)


def test_invalidate_reaches_every_connection_at_commit(db, connect):
    db.run(SOURCE)
    db.run(
        """SELECT lookupjoin.create_lookup('l', 'id', 't', lifetime => 'session',
                                           ttl => 999)"""
    )
    other = connect()
    other.run(GET)
    db.run("UPDATE t SET edition = 2")
    for end, edition in ("ROLLBACK", 1), ("COMMIT", 2):
        db.run("BEGIN; SELECT lookupjoin.invalidate('l')")
        assert other.value(GET) == 1
        db.run(end)
        assert other.value(GET) == edition


PARALLEL = [
    "SELECT sum((lookupjoin.get(NULL::l, id)).edition) FROM main",
    "SELECT sum((lookupjoin.get_or_default(NULL::l, id)).edition) FROM main",
    "SELECT count(*) FROM main WHERE lookupjoin.has(NULL::l, id)",
    "SELECT sum(edition) FROM main, lookupjoin.get_all(NULL::l, id)",
    "SELECT sum(edition) FROM main JOIN l USING (id)",
    "SELECT count(edition) FROM main LEFT JOIN l USING (id)",
]


def use_workers(db):
    db.run(f"CREATE TABLE main AS SELECT generate_series(1, {2 * ROWS}) AS id")
    db.run("ANALYZE main")
    db.set({"parallel_setup_cost": 0, "min_parallel_table_scan_size": 0})
    db.set({"parallel_leader_participation": "off"})


def workers(db, sql):
    return sum(node.get("Workers Launched", 0) for node in plan_nodes(db.plan(sql)))


@pytest.mark.parametrize("enabled", ["on", "off"])
def test_workers_probe_the_copy(db, enabled):
    declare(db)
    use_workers(db)
    db.set({"lookupjoin.enabled": enabled})
    for sql in PARALLEL:
        assert db.value(sql) == ROWS and workers(db, sql) == 2, sql
        assert db.plan(sql)["Partial Mode"] == "Finalize", sql
    nodes = db.lookup_nodes(PARALLEL[-1], analyze=False)
    assert [node["Parallel Aware"] for node in nodes] == [True] * (enabled == "on")
    assert reads(db) == 1 and stat(db, "probes") >= len(PARALLEL) * 4 * ROWS
    db.run(f"PREPARE p AS {PARALLEL[0]}; EXECUTE p")
    db.run("ALTER FOREIGN TABLE l OPTIONS (SET lifetime 'session')")
    assert db.value("EXECUTE p") == ROWS and workers(db, "EXECUTE p") == 0


def test_workers_use_their_leaders_copy(db, connect):
    declare(db)
    use_workers(db)
    db.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {GET}")
    other = connect()
    other.run("UPDATE t SET edition = 2")
    other.run(REFRESH)
    assert db.value(PARALLEL[0]) == ROWS and workers(db, PARALLEL[0]) == 2


def test_workers_follow_only_where_the_copy_is_right(db):
    db.run(SOURCE)
    db.run(
        """SELECT lookupjoin.create_lookup('l', 'id', 't', lifetime => 'server',
                                           follow => true)"""
    )
    use_workers(db)
    assert workers(db, PARALLEL[0]) == 2
    db.run("BEGIN; UPDATE t SET edition = 2 WHERE id = 1")
    assert [db.value(PARALLEL[i]) for i in (0, 4)] == [ROWS + 1] * 2
    db.run("ROLLBACK")
    assert db.value(PARALLEL[0]) == ROWS and workers(db, PARALLEL[0]) == 2


def test_a_refresh_is_not_lost_to_a_reader_with_its_own_copy(db, connect):
    """That reader has another time zone, and an older snapshot."""
    db.run(
        """CREATE EXTENSION IF NOT EXISTS lookupjoin;
        CREATE TABLE visits AS SELECT 1 AS id, 'old' AS v, now() AS at;
        CREATE VIEW days AS SELECT id, v, at::date FROM visits;
        SELECT lookupjoin.create_lookup('day', 'id', 'days', lifetime => 'server')"""
    )
    probe = "SELECT (lookupjoin.get(NULL::day, 1)).v"
    reader = connect()
    reader.run("SET TimeZone = 'Asia/Tokyo'")
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM visits")
    db.run("UPDATE visits SET v = 'new'")
    db.run("SELECT lookupjoin.refresh('day')")
    assert reader.value(probe) == "old"
    reader.run("COMMIT")
    assert reader.value(probe) == "new"
