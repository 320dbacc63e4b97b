"""Lookups under sources that hang or are truncated, under limits, and on standbys."""

import pytest
from joins import WAITING, running, wait_for
from psycopg2 import errors

from harness.process import run, server_account

GET = "SELECT (lookupjoin.get(NULL::l, 1)).v"
REFRESH = "SELECT lookupjoin.refresh('l')"
FAR = "CREATE FOREIGN TABLE far (id int, v int) SERVER loop OPTIONS (table_name 't');"
KEEPERS = [
    f"{lifetime}, ttl => '50 ms', on_refresh_error => 'keep'"
    for lifetime in (
        "lifetime => 'server'",
        "lifetime => 'session'",
        "lifetime => 'session', mode => 'cached'",
    )
]


def declare(db, options, source="t", rows=1):
    db.run(
        f"""CREATE EXTENSION lookupjoin;
        CREATE TABLE t AS SELECT g AS id, 1 AS v FROM generate_series(1, {rows}) g;
        CREATE VIEW quotient AS SELECT id, v / sign(v)::int AS v FROM t;
        {FAR if source == "far" else ""}
        SELECT lookupjoin.create_lookup('l', 'id', '{source}', {options})"""
    )


@pytest.mark.parametrize("options", KEEPERS)
def test_old_rows_are_kept_while_the_source_hangs(server, dbname, db, connect, options):
    db.add_server("loop", server.port, dbname)
    declare(db, options, "far")
    assert db.value(GET) == 1
    writer = connect()
    writer.run("BEGIN; LOCK t; UPDATE t SET v = 2; SELECT pg_sleep(0.1)")
    assert db.value(GET) == 1
    assert "has not answered in time" in db.connection.notices[-1]
    writer.run("COMMIT")
    wait_for(lambda: db.value(GET) == 2)


@pytest.mark.parametrize("options", KEEPERS)
def test_old_rows_are_kept_while_the_source_fails(db, connect, options):
    declare(db, options, "quotient")
    assert db.value(GET) == 1
    connect().run("UPDATE t SET v = 0; SELECT pg_sleep(0.1)")
    assert db.value(GET) == 1
    assert "division by zero" in db.connection.notices[-1]
    connect().run("UPDATE t SET v = 2")
    wait_for(lambda: db.value(GET) == 2)


def test_truncate_and_refresh_beside_a_reload(db, connect):
    declare(db, "lifetime => 'server', ttl => '50 ms'")
    reader = connect()
    reader.run(f"{GET}; SELECT pg_sleep(0.1)")
    db.run("BEGIN; TRUNCATE t; INSERT INTO t VALUES (1, 2)")
    with running(reader, GET) as answer:
        wait_for(lambda: answer.done() or db.run(WAITING))
        assert db.value(REFRESH) == 1
        db.run("COMMIT")
    assert answer.result() in ([(1,)], [(2,)])
    assert reader.value(GET) == db.value(GET) == 2


def test_a_refresh_reaches_a_standby(new_server):
    primary = new_server({})
    with primary.connect() as db:
        declare(db, "lifetime => 'server', ttl => 'infinity'")
        with new_server({}, primary).connect() as standby:
            assert db.value(GET) == standby.value(GET) == 1
            db.run("UPDATE t SET v = 2")
            wait_for(lambda: standby.value("SELECT v FROM t") == 2)
            assert standby.value(GET) == 1
            db.run(REFRESH)
            wait_for(lambda: standby.value(GET) == 2)


def test_a_file_obeys_its_owners_limit(new_server):
    with new_server({"lookupjoin.shared_memory_limit": 0}).connect() as db:
        declare(db, "lifetime => 'server', ttl => 'infinity'", rows=20000)
        db.run(
            """CREATE ROLE modest; ALTER ROLE modest SET temp_file_limit = '64kB';
            GRANT SELECT ON t TO modest; ALTER FOREIGN TABLE l OWNER TO modest"""
        )
        with pytest.raises(errors.ConfigurationLimitExceeded, match="temp_file_limit"):
            db.run(GET)
        db.run("ALTER ROLE modest RESET temp_file_limit")
        assert db.value(GET) == 1


def test_the_loader_has_no_superusers_settings(new_server):
    with new_server({}).connect() as db:
        db.run(
            """CREATE EXTENSION lookupjoin; CREATE ROLE plain;
            CREATE FUNCTION tenant() RETURNS text STABLE LANGUAGE plpgsql AS $$
                DECLARE v text; BEGIN
                EXECUTE 'SELECT current' || '_setting(''app.tenant'')' INTO v; RETURN v;
            END $$;
            ALTER ROLE postgres SET app.tenant = 'admin'; SET app.tenant = 'own';
            SELECT lookupjoin.create_lookup('l', 'id', lifetime => 'server', ttl => 999,
                                            query => 'SELECT 1 AS id, tenant() AS v');
            ALTER FOREIGN TABLE l OWNER TO plain"""
        )
        assert db.value(GET) == "own"
        assert db.value("SELECT loads FROM lookupjoin.shared_stats") == 1


def test_without_shared_memory_a_transaction_reads_for_itself(db):
    """A limit on the size of files fails a segment as a full /dev/shm does."""
    declare(db, "lifetime => 'server', ttl => 'infinity'")
    db.run("SET default_transaction_read_only = on")  # the limit is for the WAL too
    run("prlimit", f"--pid={db.pid}", "--fsize=4096", **server_account())
    assert db.value(GET) == 1
    assert "no shared memory is free" in db.connection.notices[-1]
    db.run("SET lookupjoin.spill = off")
    with pytest.raises(errors.OutOfMemory):
        db.run(GET)
