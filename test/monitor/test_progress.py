"""lookupjoin.progress shows work while it lasts.  A lock holds the work at row 5000."""

from contextlib import contextmanager

import pytest
from joins import WAITING, running, use, wait_for
from psycopg2 import OperationalError, errors

ROWS = """SELECT pid, phase, relation::text, rows_done, rows_total, requests
    FROM lookupjoin.progress ORDER BY phase"""
JOIN = "SELECT count(*) FROM t m JOIN slow d ON d.id = m.id + 1"
GET = "SELECT lookupjoin.get(NULL::l, 5000)"


@pytest.fixture
def db(db, server, dbname):
    db.add_server("s", server.port, dbname)
    db.run(
        """CREATE EXTENSION lookupjoin;
        CREATE TABLE t AS SELECT n AS id FROM generate_series(1, 20000) n;
        ALTER TABLE t ADD PRIMARY KEY (id);
        CREATE FUNCTION gate(id int) RETURNS bool STABLE LANGUAGE plpgsql AS $$
        BEGIN
            IF id = 5000 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
            RETURN true;
        END $$;
        CREATE VIEW slow AS SELECT * FROM t WHERE public.gate(id);
        CREATE FOREIGN TABLE far (id int) SERVER s OPTIONS (table_name 'slow');
        ANALYZE t"""
    )
    return db


@pytest.fixture
def watcher(db, connect):
    return connect()


@contextmanager
def held(db, watcher, sql):
    """Yields the view's rows while the statement waits, and its future."""
    watcher.run("SELECT pg_advisory_lock(1)")
    with running(db, sql) as query:
        wait_for(lambda: watcher.run(WAITING) or query.done() and query.result())
        yield watcher.run(ROWS), query
        watcher.run("SELECT pg_advisory_unlock(1)")
    wait_for(lambda: not watcher.run(ROWS))


def test_a_load(db, watcher):
    use(db, "once")
    with held(db, watcher, "SELECT count(*) FROM t LEFT JOIN far USING (id)") as (
        rows,
        _,
    ):
        ((pid, phase, relation, _, _, _),) = rows
    assert (pid, phase, relation) == (db.pid, "loading", "far")


def test_probing(db, watcher):
    use(db, "cached", batch_size=100)
    sql = "SELECT count(d.id) FROM slow m LEFT JOIN t d USING (id)"
    with held(db, watcher, sql) as (rows, _):
        ((_, phase, relation, done, total, requests),) = rows
    assert (phase, relation) == ("probing", "t")
    assert 3500 < done < 5000 < total and 20 < requests <= 50


@pytest.mark.parametrize(
    "mode, sql",
    [
        ("cached", "SELECT count(d.id) FROM t LEFT JOIN far d USING (id)"),
        (
            "reload",
            "SELECT d.id FROM t LEFT JOIN far d USING (id) WHERE t.id IN (4999, 5000)",
        ),
        ("cached", "SELECT count((SELECT id FROM far WHERE id = t.id)) FROM t"),
    ],
)
def test_a_request(db, watcher, mode, sql):
    use(db, mode, batch_size=1000)
    with held(db, watcher, sql) as (rows, _):
        ((_, phase, relation, done, _, requests),) = rows
    assert (phase, relation) == ("requesting", "far") and done > 0 and requests > 0


@pytest.mark.parametrize("mode, phase", [("once", "loading"), ("cached", "requesting")])
def test_a_named_lookup(db, watcher, mode, phase):
    db.run(f"SELECT lookupjoin.create_lookup('l', 'id', 'slow', mode => '{mode}')")
    with held(db, watcher, GET) as (rows, _):
        assert [row[:3] for row in rows] == [(db.pid, phase, "l")]
        assert (3500 < rows[0][3] < 5000) == (mode == "once")


@pytest.mark.parametrize("sql", [GET, "SELECT lookupjoin.refresh('l')"])
def test_a_shared_loader(db, watcher, sql):
    db.run("SELECT lookupjoin.create_lookup('l', 'id', 'slow', lifetime => 'server')")
    with held(db, watcher, sql) as ((loader, caller), _):
        assert loader[:3] == (watcher.value(WAITING), "loading", "l") and loader[3] > 3500
        assert caller[:3] == (db.pid, "waiting for a loader", "l")


def test_a_refresh_by_changes(db, watcher):
    db.run(
        """CREATE VIEW stamped AS SELECT id, 1 AS changed FROM slow;
        SELECT lookupjoin.create_lookup('l', 'id', 'stamped', lifetime => 'session',
                                        ttl => '1 ms', changed_at => 'changed')"""
    )
    db.run(f"{GET}, pg_sleep(0.01)")
    with held(db, watcher, GET) as (rows, _):
        assert [row[1:3] for row in rows] == [("refreshing", "l")]


@pytest.mark.parametrize(
    "function, error",
    [("cancel", errors.QueryCanceled), ("terminate", OperationalError)],
)
def test_work_that_is_stopped_leaves_no_row(db, watcher, function, error):
    use(db, "once")
    db.run("BEGIN; SAVEPOINT s")
    with held(db, watcher, JOIN) as (rows, query):
        assert rows
        watcher.run(f"SELECT pg_{function}_backend({db.pid})")
        assert isinstance(query.exception(30), error)


def test_a_caught_error_leaves_no_row(db):
    db.run(
        """CREATE VIEW broken AS SELECT id, 1 / (id - 5000) AS v FROM t;
        SELECT lookupjoin.create_lookup('l', 'id', 'broken', mode => 'once');
        CREATE FUNCTION rows_after_error() RETURNS int LANGUAGE plpgsql AS $$
        BEGIN
            RETURN (lookupjoin.get(NULL::l, 1)).v - 1;
        EXCEPTION WHEN division_by_zero THEN
            RETURN (SELECT count(*) FROM lookupjoin.progress);
        END $$"""
    )
    assert db.value("SELECT rows_after_error()") == 0


def test_a_nested_join_gives_the_row_back(db):
    use(db, "cached")
    db.run(
        """CREATE TABLE few AS SELECT * FROM t WHERE id < 3;
        CREATE FUNCTION shown(int) RETURNS text STABLE LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM d.id FROM generate_series(1, 3) id LEFT JOIN few d USING (id);
            RETURN (SELECT relation FROM lookupjoin.progress);
        END $$"""
    )
    sql = "SELECT shown(d.id) FROM generate_series(1, 3) id LEFT JOIN t d USING (id)"
    assert db.run(sql) == [("t",)] * 3


def test_an_idle_cursor_has_no_row(db, watcher):
    use(db, "cached")
    sql = "SELECT * FROM t m JOIN t d ON d.id = m.id + 1"
    assert db.lookup_nodes(sql, analyze=False)
    db.run(f"BEGIN; DECLARE c CURSOR FOR {sql}; FETCH 3000 FROM c")
    assert watcher.run(ROWS) == []


def test_who_sees_what(server, db, watcher, connect):
    use(db, "once")
    other = connect()
    with held(db, watcher, "SELECT count(*) FROM t LEFT JOIN far USING (id)"):
        other.run("SET ROLE pg_signal_backend")
        assert other.run(ROWS) == []
        other.run("SET ROLE pg_read_all_stats")
        assert len(other.run(ROWS)) == 1
        with server.connect() as elsewhere:
            elsewhere.run("BEGIN; CREATE EXTENSION lookupjoin")
            assert [row[:3] for row in elsewhere.run(ROWS)] == [(db.pid, "loading", None)]


def test_requests_and_rows_are_those_that_are_done(db, watcher):
    """One request serves all the main rows, which are therefore read ahead."""
    use(db, "cached", batch_size=10000)
    sql = """SELECT gate(coalesce(d.id, 0) + 2500) FROM generate_series(1, 4000) id
        LEFT JOIN t d USING (id)"""
    with held(db, watcher, sql) as (rows, _):
        ((_, phase, _, done, _, requests),) = rows
    assert phase == "probing" and 1000 < done < 2500
    assert requests == db.lookup_nodes(sql)[0]["Lookup Requests"]


def test_a_request_shows_as_soon_as_it_has_been_made(db, watcher):
    use(db, "cached")
    sql = """SELECT gate(coalesce(d.id, 0) + 4999) FROM generate_series(1, 10) id
        LEFT JOIN t d USING (id)"""
    with held(db, watcher, sql) as (rows, _):
        ((_, phase, _, done, _, requests),) = rows
    assert (phase, done, requests) == ("probing", 0, 1)


@pytest.mark.parametrize(
    "sql, phase, shown",
    [
        ("SELECT definer()", "loading", []),
        (GET, "loading", []),
        (GET.replace("::l", "::shared"), "loading", [("waiting for a loader", "shared")]),
    ],
)
def test_another_roles_work_shows_only_its_phase(db, watcher, connect, sql, phase, shown):
    db.run(
        f"""CREATE FUNCTION definer() RETURNS void SECURITY DEFINER LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE '{JOIN.replace("JOIN", "LEFT JOIN")}'
                || ' WHERE d.id IS NULL OR d.id > 0'; END $$;
        SELECT lookupjoin.create_lookup('l', 'id', 'slow', mode => 'once'),
               lookupjoin.create_lookup('shared', 'id', 'slow', lifetime => 'server');
        GRANT SELECT ON l, shared TO PUBLIC"""
    )
    use(db, "once")
    other = connect()
    for session in (db, other):
        session.run("SET SESSION AUTHORIZATION pg_signal_backend")
    with held(db, watcher, sql) as (rows, _):
        assert rows[0][1] == phase and rows[0][2] and rows[0][3] > 0
        seen = other.run(ROWS)
    assert [row[1:3] for row in seen if row[2:] != (None,) * 4] == shown
    assert rows[0][:2] in [row[:2] for row in seen]
