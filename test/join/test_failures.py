"""A join that fails, or is stopped, leaves no file or memory, and the next one works."""

import os
import re
import signal
import subprocess
import time
from collections import deque

import psycopg2
import pytest
from joins import MODES, by_key, checked_nodes, every_mode, join_to, local_and_foreign
from joins import WAITING, make_tables, memory_in_use, running, use, wait_for
from psycopg2 import errors

from harness.process import give_to_server

ROWS = 1500
TEMP_FILES = "SELECT name FROM pg_ls_tmpdir()"
# phase: the mode that has it, and a condition that calls trip() in the middle of it
PHASES = {
    "load": ("once", "trip(d.key) > 0"),
    "partition": ("once", "d.key = trip(m.key)"),
    "spill pass": ("once", "trip(greatest(m.key, d.key)) > 0"),
    "request": ("cached", "trip(d.key) > 0"),
    "buffer": ("cached", "d.key = trip(m.key)"),
    "probe": ("cached", "trip(greatest(m.key, d.key)) > 0"),
    "reload": ("reload", "trip(d.key) > 0"),
}


@pytest.fixture(autouse=True)
def tables(db):
    make_tables(db, ROWS, width=300)


def tripping_join(db, table, phase, action):
    """Set up a join that takes an action in a phase, and says how many files are open."""
    mode, condition = PHASES[phase]
    use(db, mode, memory_limit="64kB")
    db.run(
        f"""CREATE FUNCTION trip(key int) RETURNS int STABLE LANGUAGE plpgsql AS $$
        BEGIN
            IF key = 500 THEN
                RAISE NOTICE '% files', (SELECT count(*) FROM pg_ls_tmpdir());
                PERFORM {action};
            END IF;
            RETURN key;
        END $$"""
    )
    sql = f"{join_to(table)} AND {condition}"
    assert db.lookup_nodes(sql, analyze=False)
    return sql


def assert_recovered(db, table="dim"):
    assert not db.run(TEMP_FILES)
    checked_nodes(db, f"{join_to(table)} WHERE m.id < 50")


@local_and_foreign
@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize(
    "action, error",
    [
        ("1 / (key - key)", errors.DivisionByZero),
        ("pg_cancel_backend(pg_backend_pid())", errors.QueryCanceled),
    ],
    ids=["error", "cancel"],
)
def test_stopping_in_each_phase_leaves_nothing(db, table, phase, action, error):
    sql = tripping_join(db, table, phase, action)
    memory = []
    for _ in range(4):
        with pytest.raises(error):
            db.run(sql)
        memory.append(memory_in_use(db))
    assert memory[-1] - memory[1] < 8192
    assert ("NOTICE:  0 files\n" in db.connection.notices) == (PHASES[phase][0] != "once")
    assert_recovered(db, table)


@pytest.mark.parametrize("phase", ["load", "spill pass", "request"])
def test_a_terminated_backend_leaves_no_file(db, connect, phase):
    sql = tripping_join(db, "far", phase, "pg_terminate_backend(pg_backend_pid())")
    with pytest.raises(psycopg2.OperationalError):
        db.run(sql)
    other = connect()
    wait_for(lambda: not other.run("SELECT FROM pg_stat_activity WHERE pid = %s", db.pid))
    use(other, "once")
    assert_recovered(other, "far")


@local_and_foreign
@every_mode
def test_a_cancel_at_any_moment_is_an_error_or_a_whole_answer(db, table, mode):
    use(db, mode, memory_limit="64kB", batch_size=50)
    sql = f"SELECT count(name) FROM ({join_to(table)}) j"
    for milliseconds in range(1, 25):
        try:
            assert (
                db.value(f"SET LOCAL statement_timeout = {milliseconds}; {sql}") == 1000
            )
        except errors.QueryCanceled:
            pass
    assert_recovered(db)


@pytest.mark.parametrize("memory_limit", ["64kB", "64MB"])
@every_mode
def test_a_long_loop_over_one_key_can_be_cancelled(db, mode, memory_limit):
    """Left alone, this compares ten billion pairs and returns none."""
    db.run("CREATE TABLE same AS SELECT 1 AS key, n FROM generate_series(1, 100000) n")
    use(db, mode, memory_limit=memory_limit)
    sql = "SELECT FROM same a JOIN same b ON a.key = b.key AND a.n + b.n < 0"
    assert db.lookup_nodes(sql, analyze=False)
    with pytest.raises(errors.QueryCanceled), running(db, sql) as query:
        time.sleep(0.3)
        db.connection.cancel()
        query.result(timeout=3)
    assert not db.run(TEMP_FILES)


def test_temp_file_limit_applies(db):
    use(db, "once", memory_limit="64kB")
    with pytest.raises(errors.ConfigurationLimitExceeded, match="temp_file_limit"):
        db.run(f"SET LOCAL temp_file_limit = '100kB'; {join_to('dim')}")
    assert_recovered(db)


@by_key
def test_asking_by_key_needs_no_file(db, mode):
    use(db, mode, memory_limit="64kB")
    db.run("SET temp_file_limit = 0; SET work_mem = '64MB'")
    checked_nodes(db, join_to("dim"))


@pytest.fixture
def tablespace(db, scratch):
    """tablespace(folder) sends temporary files to a folder."""

    def send_files_to(folder):
        db.run(f"CREATE TABLESPACE spill LOCATION '{folder}'")
        db.run("SET temp_tablespaces = spill")

    yield send_files_to
    db.run("ROLLBACK")
    db.run("DROP TABLESPACE IF EXISTS spill")


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_files_go_to_temp_tablespaces(db, scratch, tablespace):
    tablespace(scratch)
    use(db, "once", memory_limit="64kB")
    db.run(f"BEGIN; DECLARE k NO SCROLL CURSOR FOR {join_to('dim')}; FETCH 1 k")
    assert files_in(scratch) and not db.run(TEMP_FILES)
    db.run("CLOSE k")
    assert not files_in(scratch)


@pytest.fixture
def small_disk(scratch):
    mount = ["mount", "-t", "tmpfs", "-o", "size=128k", "tmpfs", scratch]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("this user may not mount a tmpfs")
    give_to_server(scratch)
    yield scratch
    subprocess.run(["umount", scratch], check=True)


def test_a_full_disk_is_an_error(db, small_disk, tablespace):
    tablespace(small_disk)
    use(db, "once", memory_limit="64kB")
    with pytest.raises(errors.DiskFull):
        db.run(join_to("dim"))
    assert not files_in(small_disk)
    db.run("RESET temp_tablespaces")
    assert_recovered(db)


@pytest.mark.parametrize(
    "mode, phases",
    [("once", {"loading", "joining spilled rows"}), ("cached", {"probing"})],
)
def test_long_work_reports_progress(db, mode, phases):
    use(db, mode, memory_limit="256kB")
    db.run("CREATE TABLE big AS SELECT n AS key FROM generate_series(1, 100000) n")
    sql = "SELECT count(*) FROM big a JOIN big b USING (key)"
    db.connection.notices = notices = deque()
    db.run(f"CREATE INDEX ON big (key); ANALYZE big; {sql}")
    assert not notices, "progress is off by default"
    db.run(f"SET lookupjoin.progress_interval = '1ms'; {sql}")
    reports = re.findall(r"lookupjoin: ([a-z ]+): \d+ rows, \d+ rows/s", str(notices))
    assert len(reports) == len(notices)
    assert set(reports) >= phases
    assert re.search(r", \d+%", str(notices))


@pytest.fixture
def remote(db, new_server):
    """A server of its own behind "far", whose answer waits at key 500 for a lock."""
    remote = new_server({})
    with remote.connect() as gate:
        gate.run(
            f"""CREATE TABLE held AS SELECT n AS key, n::text AS name
                FROM generate_series(1, {ROWS}) n WHERE n % 3 <> 0;
            CREATE INDEX ON held (key);
            CREATE FUNCTION gated(key int) RETURNS text STABLE LANGUAGE sql
                RETURN CASE key WHEN 500 THEN pg_advisory_xact_lock_shared(1)::text END;
            CREATE VIEW dim AS SELECT key, concat(name, gated(key)) AS name FROM held;
            SELECT pg_advisory_lock(1)"""
        )
        db.run(
            f"ALTER SERVER loop OPTIONS (SET port '{remote.port}', SET dbname 'postgres')"
        )
        yield remote, gate


@pytest.mark.parametrize("mode", MODES[:3])
def test_a_remote_that_dies_is_an_error(db, remote, mode):
    server, gate = remote
    use(db, mode, batch_size=100)
    with running(db, join_to("far")) as query:
        wait_for(lambda: gate.run(WAITING))
        server.stop(immediate=True)
    assert isinstance(query.exception(), psycopg2.Error)
    server.start()
    assert_recovered(db, "far")


@by_key
def test_a_connection_lost_between_requests_is_an_error(db, remote, mode):
    """A new connection would have a new snapshot."""
    _, gate = remote
    use(db, mode, batch_size=10)
    db.run(f"BEGIN; DECLARE k CURSOR FOR {join_to('far')} WHERE m.id < 400; FETCH 5 k")
    gate.run(
        """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
        WHERE application_name = 'postgres_fdw'"""
    )
    with pytest.raises(psycopg2.Error):
        db.run("FETCH ALL k")
    db.run("ROLLBACK")
    gate.run("SELECT pg_advisory_unlock(1)")
    assert_recovered(db, "far")


@pytest.mark.parametrize("mode", MODES[:3])
def test_statement_timeout_fires_while_the_remote_hangs(db, server, remote, mode):
    _, gate = remote
    use(db, mode, batch_size=100)
    server.read_log()
    with running(
        db, f"SET LOCAL statement_timeout = '1s'; {join_to('far')} WHERE m.id > 450"
    ) as query:
        ((pid,),) = wait_for(lambda: gate.run(WAITING))
        os.kill(pid, signal.SIGSTOP)
        try:  # postgres_fdw then waits for the remote to confirm the cancel
            wait_for(lambda: "statement timeout" in server.read_log(), seconds=10)
        finally:
            os.kill(pid, signal.SIGCONT)
    assert isinstance(query.exception(), errors.QueryCanceled)
    gate.run("SELECT pg_advisory_unlock(1)")
    assert_recovered(db, "far")


@every_mode
@pytest.mark.parametrize("sides", ["raw r JOIN tills t", "tills t LEFT JOIN raw r"])
def test_no_key_is_computed_after_one_that_is_null(db, mode, sides):
    db.run(
        """CREATE TABLE raw AS SELECT nullif(n % 50, 0) AS shop,
                CASE n % 50 WHEN 0 THEN 'n/a' ELSE (n % 50)::text END AS till
            FROM generate_series(1, 2000) n;
        CREATE TABLE tills AS SELECT n AS shop, n AS till FROM generate_series(1, 50) n;
        ANALYZE raw, tills"""
    )
    use(db, mode)
    for first in ("r.shop", "r.shop + 0"):
        sql = f"SELECT t.till FROM {sides} ON {first} = t.shop AND r.till::int = t.till"
        assert len(db.run(sql)) >= 1960 and db.lookup_nodes(sql)


def test_no_key_is_computed_for_an_empty_lookup_side(db):
    db.run(
        """CREATE TABLE raw AS SELECT n AS id, CASE n WHEN 1 THEN 'x' ELSE '7' END AS till
            FROM generate_series(1, 2000) n;
        CREATE TABLE tills AS SELECT generate_series(1, 50) AS till; ANALYZE raw, tills"""
    )
    sql = """SELECT (SELECT count(*) FROM raw r JOIN tills t ON r.till::int = t.till
        WHERE r.id > x AND t.till <= x * 10) FROM generate_series(0, 2) x"""
    use(db, "once")
    assert db.run(sql) == [(0,), (1999,), (1998,)] and db.lookup_nodes(sql)
