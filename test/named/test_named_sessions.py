"""Named lookups across connections: DDL, standbys, dumps and interruptions."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest
from psycopg2 import errors

SETUP = """
    CREATE EXTENSION lookupjoin;
    CREATE TYPE point2 AS (x int, y int);
    CREATE TABLE t (k int PRIMARY KEY, v text);
    INSERT INTO t SELECT g, 'v' || g FROM generate_series(1, 5000) g;
    CREATE FOREIGN TABLE simple (k int, v text DEFAULT 'none', p point2)
        SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
    SELECT lookupjoin.create_lookup(mode, key => 'k', source => 't', mode => mode,
                                    lifetime => 'session', ttl => 'infinity',
                                    writable => true)
    FROM unnest('{once,cached,auto}'::text[]) mode"""
MODES = ["once", "cached", "auto"]


def get(db, lookup, key=1):
    return db.value(f"SELECT lookupjoin.get(NULL::{lookup}, %s)::text", key)


def test_using_a_lookup_loads_the_library(new_server):
    server = new_server({})
    with server.connect() as admin:
        admin.run(f"{SETUP}; CREATE ROLE reader LOGIN; GRANT SELECT ON cached TO reader")
    with server.connect("postgres", "reader") as db:
        join = "SELECT v FROM generate_series(1, 2) k JOIN cached USING (k) ORDER BY 1"
        assert db.run(join) == [("v1",), ("v2",)]


def test_a_simple_lookup_is_private(db, connect):
    db.run(f"{SETUP}; INSERT INTO simple VALUES (1)")
    assert (get(db, "simple"), get(connect(), "simple")) == ("(1,none,)", None)


@pytest.mark.parametrize("mode", MODES)
def test_ddl_from_another_connection(db, connect, mode):
    db.run(SETUP)
    other = connect()
    assert get(db, mode) == "(1,v1)"
    other.run("UPDATE t SET v = '7'; ANALYZE t")
    assert get(db, mode) == "(1,v1)"
    other.run("ALTER TABLE t ALTER v TYPE int USING v::int + 1")
    assert get(db, mode) == "(1,8)"
    other.run(f"ALTER FOREIGN TABLE {mode} ALTER v TYPE numeric(3,1)")
    assert get(db, mode) == "(1,8.0)"
    other.run("DROP TABLE t")
    with pytest.raises(errors.UndefinedTable):
        get(db, mode)
    other.run("CREATE TABLE t (v int, k int PRIMARY KEY); INSERT INTO t VALUES (9, 1)")
    assert get(db, mode) == "(1,9.0)"
    other.run(f"DROP FOREIGN TABLE {mode}")
    assert db.run("TABLE lookupjoin.stats") == []


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "command", ["TRUNCATE part", "VACUUM FULL part", "DROP TABLE part"]
)
def test_a_partition_rewritten_by_another_connection(db, connect, mode, command):
    db.run(
        f"""{SETUP};
        ALTER TABLE t RENAME TO part;
        CREATE TABLE t (LIKE part INCLUDING ALL) PARTITION BY LIST (k);
        ALTER TABLE t ATTACH PARTITION part DEFAULT"""
    )
    assert get(db, mode) == "(1,v1)"
    db.run("DELETE FROM t; COMMIT; BEGIN")
    assert get(db, mode) == "(1,v1)"
    connect().run(command)
    assert get(db, mode) is None


def wait_until_blocked(watcher, db):
    while not watcher.value("SELECT pg_blocking_pids(%s)", db.pid):
        time.sleep(0.01)


def test_a_surrogate_key_keeps_its_row_until_commit(db, connect):
    db.run(SETUP)
    assert get(db, "once") == "(1,v1)"
    db.run("BEGIN; SELECT lookupjoin.get_or_insert(NULL::once, 1)")
    with pytest.raises(errors.LockNotAvailable):
        connect().run("SET lock_timeout = 1; TRUNCATE t")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("ttl", ["'infinity'", "NULL"])
def test_a_scan_that_waits_for_a_reload_keeps_no_empty_copy(
    db, connect, mode, isolation, ttl
):
    db.run(SETUP.replace("'infinity'", ttl))
    loader = connect()
    loader.run("BEGIN; TRUNCATE t; INSERT INTO t VALUES (1, 'new')")
    db.run(f"BEGIN ISOLATION LEVEL {isolation}")
    with ThreadPoolExecutor() as pool:
        scan = pool.submit(db.run, f"SELECT v FROM {mode} WHERE k = 1")
        wait_until_blocked(loader, db)
        loader.run("COMMIT")
    assert scan.result() == ([("new",)] if isolation == "READ COMMITTED" else [])
    db.run("COMMIT")
    assert get(db, mode) == "(1,new)"


def test_a_type_altered_from_another_connection(db, connect):
    db.run(f"{SETUP}; INSERT INTO simple VALUES (1, 'a', (-1, -1))")
    connect().run("ALTER TYPE point2 DROP ATTRIBUTE x, ADD ATTRIBUTE x text")
    assert get(db, "simple") is None


def test_callers_outlive_a_replacement(db, connect):
    db.run(
        f"""{SETUP};
        CREATE TABLE fact (k int, v text);
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$
        DECLARE
            known once := lookupjoin.get(NULL::once, NEW.k);
        BEGIN
            NEW.v := known.v || '/' || (lookupjoin.get(NULL::once, NEW.k)).v;
            RETURN NEW;
        END $$;
        CREATE TRIGGER fill BEFORE INSERT ON fact FOR EACH ROW EXECUTE FUNCTION fill();
        PREPARE probe AS SELECT (lookupjoin.get(NULL::once, 1)).v::text"""
    )
    admin = connect()
    for columns, value in [
        ("k, v", "v1"),
        ("0 AS extra, k, v || '!' AS v", "v1!"),
        ("k, k + 6 AS v", "7"),
    ]:
        admin.run(
            "SELECT lookupjoin.create_lookup('once', 'k', query => %s, replace => true)",
            f"SELECT {columns} FROM t",
        )
        assert db.value("INSERT INTO fact VALUES (1) RETURNING v") == f"{value}/{value}"
        assert db.value("EXECUTE probe") == value


def test_revoke_from_another_connection(db, connect):
    db.run(f"{SETUP}; GRANT SELECT ON once TO pg_monitor")
    db.run("SET ROLE pg_monitor; PREPARE probe AS SELECT lookupjoin.has(NULL::once, 1)")
    assert db.value("EXECUTE probe")
    connect().run("REVOKE SELECT ON once FROM pg_monitor")
    with pytest.raises(errors.InsufficientPrivilege):
        db.run("EXECUTE probe")


@pytest.mark.parametrize("mode", ["once", "cached"])
def test_a_cancelled_read_leaves_nothing(db, mode):
    db.run(
        f"""{SETUP};
        CREATE FUNCTION slow(k int) RETURNS int LANGUAGE sql STABLE AS $$
            SELECT k
            FROM pg_sleep((k = 4000)::int * current_setting('test.delay')::int) $$;
        SELECT lookupjoin.create_lookup('l', key => 'k', mode => '{mode}',
            lifetime => 'session', query => 'SELECT k, slow(k) FROM t')"""
    )
    join = "SELECT count(slow) FROM t JOIN l USING (k)"
    db.set({"test.delay": 60, "statement_timeout": "500ms"})
    with pytest.raises(errors.QueryCanceled):
        db.run(join)
    db.set({"statement_timeout": 0, "test.delay": 0})
    assert db.value(join) == 5000


def test_a_lost_connection_is_an_error(db, new_server):
    remote = new_server()
    remote.psql("-c", "CREATE TABLE t AS SELECT 1 AS k")
    db.add_server("remote", remote.port, "postgres")
    db.run(
        """CREATE EXTENSION lookupjoin;
        CREATE FOREIGN TABLE t (k int) SERVER remote;
        SELECT lookupjoin.create_lookup('l', key => 'k', source => 't', mode => 'cached',
                                        lifetime => 'session')"""
    )
    remote.stop()
    with pytest.raises(psycopg2.OperationalError):
        get(db, "l")
    remote.start()
    assert get(db, "l") == "(1)"


def test_prepared_transactions(new_server):
    with new_server({"max_prepared_transactions": 1}).connect() as db:
        db.run(SETUP)
        db.run("BEGIN; INSERT INTO simple VALUES (1)")
        with pytest.raises(errors.FeatureNotSupported):
            db.run("PREPARE TRANSACTION 'p'")
        assert get(db, "simple") is None

        db.run("INSERT INTO simple VALUES (1)")
        db.run("BEGIN; ALTER FOREIGN TABLE simple ADD n int; TABLE simple")
        db.run("PREPARE TRANSACTION 'p'")
        db.run("ROLLBACK PREPARED 'p'")
        assert get(db, "simple") == "(1,none,)"

        for mode in MODES:
            for ending, expected in ("ROLLBACK", "(1,v1)"), ("COMMIT", "(1,new)"):
                db.run("UPDATE t SET v = 'v1' WHERE k = 1")
                assert get(db, mode) == "(1,v1)"
                db.run(f"BEGIN; UPDATE {mode} SET v = 'new' WHERE k = 1")
                db.run("PREPARE TRANSACTION 'p'")
                db.run(f"{ending} PREPARED 'p'")
                assert get(db, mode) == expected


def test_hot_standby(new_server):
    primary = new_server()
    primary.psql("-c", SETUP)
    primary.psql(
        "-c", "SELECT lookupjoin.create_lookup('reload', 'k', 't', mode => 'reload')"
    )
    with new_server(primary=primary).connect() as db:
        assert db.value("SELECT pg_is_in_recovery()")
        db.set({"lookupjoin.named_memory_limit": "64kB"})
        for mode in [*MODES, "reload"]:
            assert get(db, mode) == "(1,v1)"
            assert db.value(f"SELECT count(*) FROM t JOIN {mode} USING (k, v)") == 5000
        db.run("SELECT lookupjoin.put((k, v, NULL)::simple) FROM t")
        assert get(db, "simple", 4000) == "(4000,v4000,)"
        with pytest.raises(errors.ReadOnlySqlTransaction):
            db.run("SELECT lookupjoin.put((0, 'x')::once)")


def test_dump_and_restore(server, dbname, db, new_server, scratch):
    db.run(
        f"""{SETUP};
        CREATE VIEW z AS TABLE t;
        SELECT lookupjoin.create_lookup('a', 'k', 'z', ttl => '1 h', order_by => 'v');
        ALTER FOREIGN TABLE simple OWNER TO pg_monitor;
        GRANT SELECT (k), INSERT ON once TO pg_monitor"""
    )
    definitions = """
        SELECT relname, relowner::regrole, relacl,
               ARRAY(SELECT unnest(ftoptions) ORDER BY 1),
               ARRAY(SELECT (attname, atttypid::regtype, atthasdef, attacl)::text
                     FROM pg_attribute WHERE attrelid = ftrelid AND attnum > 0
                     ORDER BY attnum)
        FROM pg_foreign_table JOIN pg_class ON oid = ftrelid ORDER BY 1"""
    dump = scratch / "dump.sql"
    dump.write_text(server.client("pg_dump", dbname=dbname))
    target = new_server({})
    target.psql("-f", dump)
    with target.connect() as restored:
        assert restored.run(definitions) == db.run(definitions)
        assert [get(restored, name) for name in ["a", *MODES]] == ["(1,v1)"] * 4
