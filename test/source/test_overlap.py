"""Requests take few round trips, overlap, and leave postgres_fdw's connections usable."""

import os
import re
import signal
from contextlib import ExitStack, contextmanager

import psycopg2
import pytest
from joins import WAITING, assert_same_rows, checked_nodes, running, stock_rows, use
from joins import wait_for, wait_for_event
from psycopg2 import errors

from harness.server import throwaway

ROWS = 2000
BATCH = 500
JOIN = "SELECT m.id, a.name FROM main m LEFT JOIN far0 a ON a.key = m.key"
STAR = """SELECT m.id, a.name, b.name, c.name FROM main m {0} JOIN far0 a ON a.key = m.key
    {0} JOIN far1 b ON b.key = m.id {0} JOIN far2 c ON c.key = m.other"""
FDW_SESSIONS = "FROM pg_stat_activity WHERE application_name = 'postgres_fdw'"
COMMAND = re.compile(r"(?:statement|execute <unnamed>): (\w+)")


@pytest.fixture(scope="module")
def servers(installation):
    with ExitStack() as stack:
        settings = {"log_statement": "all"}
        yield [stack.enter_context(throwaway(installation, settings)) for _ in range(3)]


@pytest.fixture(autouse=True)
def remotes(db, servers):
    """A session on each server.  No two keys of main are consecutive."""
    db.run(
        f"""CREATE TABLE main AS SELECT n AS id, 3 * n AS key, 2 * n AS other
            FROM generate_series(1, {ROWS}) n;
        ANALYZE main"""
    )
    with ExitStack() as stack:
        sessions = [stack.enter_context(server.connect()) for server in servers]
        for number, session in enumerate(sessions):
            session.run(
                f"""SET log_statement = none;
                SELECT pg_terminate_backend(pid, 5000) {FDW_SESSIONS};
                DROP SCHEMA public CASCADE; CREATE SCHEMA public;
                CREATE TABLE dim (key int PRIMARY KEY, name text);
                INSERT INTO dim SELECT n, 'n' || n FROM generate_series(1, 20000) n"""
            )
            db.add_server(f"s{number}", servers[number].port, "postgres")
            db.run(
                f"""CREATE FOREIGN TABLE far{number} (key int, name text)
                SERVER s{number} OPTIONS (table_name 'dim')"""
            )
        use(db, "cached", batch_size=BATCH)
        yield sessions


def commands(db, server, sql):
    """What a statement sends, on a connection that knows its table."""
    checked_nodes(db, sql)
    server.read_log()
    db.run(sql)
    return COMMAND.findall(server.read_log())


def calling(db, body, at=BATCH - 100, volatility="VOLATILE"):
    """JOIN, with a function that runs for a row of the first batch."""
    db.run(
        f"""CREATE FUNCTION visit(id int, name text) RETURNS text {volatility}
        LANGUAGE plpgsql AS $$
        BEGIN
            IF id = {at} THEN {body}; END IF;
            RETURN name;
        END $$"""
    )
    return JOIN.replace("a.name", "visit(m.id, a.name)")


def test_a_request_for_unique_keys_is_one_round_trip(db, servers):
    assert commands(db, servers[0], JOIN) == ["START", *["SELECT"] * 4, "COMMIT"]


def test_a_key_that_may_repeat_has_a_cursor_until_its_rows_are_known(
    db, servers, remotes
):
    remotes[0].run("ALTER TABLE dim DROP CONSTRAINT dim_pkey; CREATE INDEX ON dim (key)")
    sent = commands(db, servers[0], JOIN)
    assert sent == ["START", "DECLARE", "FETCH", "CLOSE", *["SELECT"] * 3, "COMMIT"]


def test_with_the_setting_off_postgres_fdw_does_it_all(db, servers):
    use(db, "cached", direct_remote_read="off")
    sent = commands(db, servers[0], JOIN)
    assert sent == ["START", *["DECLARE", "FETCH", "CLOSE"] * 4, "COMMIT"]


def test_more_rows_than_were_expected_cost_one_query_and_no_row(db, remotes):
    checked_nodes(db, JOIN)
    remotes[0].run("ALTER TABLE dim DROP CONSTRAINT dim_pkey; INSERT INTO dim TABLE dim")
    (node,) = checked_nodes(db, JOIN)
    assert node["Actual Rows"] == node["Lookup Rows Fetched"] == 2 * ROWS
    assert (node["Lookup Requests"], node["Lookup Rows Sampled"]) == (5, BATCH + 1)


@pytest.mark.parametrize("mode", ["cached", "auto"])
@pytest.mark.parametrize("ending, requests", [("", 2), (f"LIMIT {ROWS}", None)])
def test_the_next_batch_is_sent_before_this_one_is_joined(
    db, connect, servers, mode, ending, requests
):
    """But not under a LIMIT, where its keys may never be needed."""
    sql = f"{calling(db, 'PERFORM pg_advisory_xact_lock(1)')} {ending}"
    use(db, mode)
    checked_nodes(db, sql)
    gate = connect()
    gate.run("SELECT pg_advisory_lock(1)")
    servers[0].read_log()
    log = []

    def has_been_asked_for(key):
        log.append(servers[0].read_log())
        return re.search(rf"[{{,]{key}[,}}]", "".join(log))

    with running(db, sql) as query:
        wait_for(lambda: gate.run(WAITING))
        if requests:
            wait_for(lambda: has_been_asked_for(3 * 2 * BATCH), seconds=10)
        assert not has_been_asked_for(3 * (2 * BATCH + 1))
        gate.run("SELECT pg_advisory_unlock(1)")
    assert len(query.result()) == ROWS


@contextmanager
def gated(remotes):
    """No server answers a request until the block ends."""
    for gate in remotes:
        gate.run(
            """ALTER TABLE dim RENAME TO held;
            CREATE FUNCTION pass() RETURNS text STABLE LANGUAGE plpgsql
                AS 'BEGIN RETURN pg_advisory_xact_lock_shared(1); END';
            CREATE VIEW dim AS SELECT * FROM held WHERE (SELECT pass()) IS NOT NULL;
            SELECT pg_advisory_lock(1)"""
        )
    try:
        yield
    finally:
        for gate in remotes:
            gate.run("SELECT pg_advisory_unlock(1)")


def all_wait(remotes):
    return wait_for(lambda: all(gate.run(WAITING) for gate in remotes), seconds=10)


@pytest.mark.parametrize("kind", ["LEFT", "INNER"])
def test_the_servers_of_a_star_are_asked_at_the_same_time(db, remotes, kind):
    sql = STAR.format(kind)
    expected = stock_rows(db, sql)
    with ExitStack() as stack:
        with gated(remotes):
            query = stack.enter_context(running(db, sql))
            all_wait(remotes)
    assert_same_rows(query.result(), expected)
    assert [node["Lookup Keys Sent"] for node in checked_nodes(db, sql)] == [ROWS] * 3


def test_keys_that_a_filter_would_drop_are_not_sent_ahead(db):
    db.run("SET join_collapse_limit = 1")
    sql = STAR.format("INNER").replace("m.key", "m.key AND a.name LIKE '%00'")
    assert [node["Lookup Keys Sent"] for node in checked_nodes(db, sql)] == [20, 20, ROWS]


def remote_pids(remotes):
    return [session.run(f"SELECT pid {FDW_SESSIONS}") for session in remotes]


def test_a_cancel_ends_every_request_and_keeps_the_connections(db, remotes):
    sql = STAR.format("LEFT")
    checked_nodes(db, sql)
    before = remote_pids(remotes)
    with gated(remotes), running(db, sql) as query:
        all_wait(remotes)
        db.connection.cancel()
        assert isinstance(query.exception(timeout=30), errors.QueryCanceled)
        assert not any(gate.run(WAITING) for gate in remotes)
    checked_nodes(db, sql)
    assert remote_pids(remotes) == before


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_remote_transactions_begin_at_the_same_time(db, remotes, level, cancels):
    """The first server does not answer, and the others have begun all the same."""
    sql = STAR.format("LEFT")
    db.run("SET join_collapse_limit = 1")
    db.set({"default_transaction_isolation": level.lower()})
    checked_nodes(db, sql)
    ((stopped,),) = remote_pids(remotes)[1]
    begun = (
        f"SELECT {FDW_SESSIONS} AND query = 'START TRANSACTION ISOLATION LEVEL {level}'"
    )
    os.kill(stopped, signal.SIGSTOP)
    with running(db, sql) as query:
        try:
            wait_for(lambda: remotes[0].run(begun) and remotes[2].run(begun), seconds=10)
            if cancels:
                db.connection.cancel()
                assert isinstance(query.exception(timeout=30), errors.QueryCanceled)
        finally:
            os.kill(stopped, signal.SIGCONT)
    assert cancels or len(query.result()) == ROWS
    checked_nodes(db, sql)
    for session in remotes:
        wait_for(lambda: not session.run(f"SELECT {FDW_SESSIONS} AND state <> 'idle'"))


@pytest.mark.parametrize("lost", range(3))
def test_an_idle_connection_that_has_broken_is_made_again(db, remotes, lost):
    sql = STAR.format("LEFT")
    expected = stock_rows(db, sql)
    checked_nodes(db, sql)
    remotes[lost].run(f"SELECT pg_terminate_backend(pid, 5000) {FDW_SESSIONS}")
    assert_same_rows(db.run(sql), expected)


def test_a_transaction_keeps_one_snapshot_of_each_server(db, remotes):
    sql = STAR.format("LEFT")
    checked_nodes(db, sql)
    db.run("BEGIN")
    first = db.run(sql)
    for session in remotes:
        session.run("UPDATE dim SET name = 'new' WHERE key > 1")
    assert db.run(sql) == first
    db.run("UPDATE far1 SET name = 'own' WHERE key = 1")
    assert db.run(sql)[0] == (1, "n3", "own", "n2")
    db.run("ROLLBACK")
    assert db.run(sql)[0] == (1, "new", "n1", "new")


@pytest.mark.parametrize(
    "body",
    [
        "name := (SELECT f.name FROM far0 f WHERE f.key = 7)",
        "BEGIN PERFORM FROM far0 LIMIT 1; EXCEPTION WHEN others THEN RAISE; END",
        "BEGIN PERFORM 1 / (count(*) - count(*)) FROM far0;"
        " EXCEPTION WHEN division_by_zero THEN name := 'caught'; END",
        "BEGIN name := 'untouched'; EXCEPTION WHEN others THEN RAISE; END",
        "name := (SELECT max(f.name) FROM main JOIN far0 f USING (key))",
        "UPDATE far0 f SET name = 'written' WHERE f.key > 0",
    ],
    ids=["query", "savepoint", "rollback", "unused", "join", "write"],
)
def test_other_code_may_use_the_connection_meanwhile(db, body):
    sql = calling(db, body)
    expected = stock_rows(db, sql)
    db.run("BEGIN")
    assert_same_rows(db.run(sql), expected)
    db.run("ROLLBACK")
    assert db.lookup_nodes(sql)[0]["Lookup Requests"] > 1


@pytest.mark.parametrize("mode", ["cached", "once"])
@pytest.mark.parametrize("asynchronous", ["false", "true"])
def test_the_main_side_may_be_on_the_same_connection(db, mode, asynchronous):
    db.run(f"ALTER SERVER s0 OPTIONS (async_capable '{asynchronous}')")
    use(db, mode, memory_limit="1MB")
    checked_nodes(
        db,
        """SELECT m.key, a.name FROM (SELECT key FROM far0 WHERE key % 5 = 0
            UNION ALL SELECT key FROM far1 WHERE key % 7 = 0) m
        LEFT JOIN far0 a ON a.key = m.key + 1""",
    )


def test_a_filter_may_use_the_connection_between_the_fetches_of_a_load(db):
    db.run(
        """CREATE FUNCTION passes(k int) RETURNS bool STABLE LANGUAGE plpgsql AS $$
        BEGIN
            IF k % 700 = 0 THEN
                RETURN NOT EXISTS (SELECT FROM far0 WHERE key = k + 1);
            END IF;
            RETURN true;
        END $$"""
    )
    use(db, "once", memory_limit="4MB")
    checked_nodes(db, f"{JOIN} AND passes(a.key)")


def test_an_error_with_a_request_under_way_keeps_the_remote_transaction(db, remotes):
    sql = calling(db, "RAISE division_by_zero")
    db.run("BEGIN; UPDATE far0 SET name = 'kept' WHERE key = 3; SAVEPOINT s")
    with pytest.raises(errors.DivisionByZero):
        db.run(sql)
    db.run("ROLLBACK TO s")
    assert db.run(JOIN)[0] == (1, "kept")
    db.run("COMMIT")
    assert remotes[0].value("SELECT name FROM dim WHERE key = 3") == "kept"


def test_a_request_that_fails_in_a_handler_of_errors_still_fails_its_join(db, remotes):
    """The second batch has a value that cannot be read, and the handler hears of it."""
    remotes[0].run(f"UPDATE dim SET name = repeat('x', 20) WHERE key = {3 * (BATCH + 9)}")
    db.run("ALTER FOREIGN TABLE far0 ALTER name TYPE varchar(10)")
    body = "BEGIN PERFORM FROM far0 LIMIT 1; EXCEPTION WHEN others THEN NULL; END"
    with pytest.raises(errors.FdwError, match="could not get the rows of a request"):
        db.run(calling(db, body))
    assert db.value("SELECT count(*) FROM far0") == 20000


def test_a_batch_that_is_left_over_does_not_hinder_the_commit(db):
    """The hash join ends after one row, which the node cannot foresee."""
    sql = f"""SELECT * FROM
        ({JOIN} WHERE m.id > {BATCH - 100} OR a.name = '' OFFSET 0) j
        WHERE id IN (SELECT n FROM generate_series(1, 100000) n WHERE n < 0 LIMIT 5000)"""
    use(db, "auto")
    db.run("SET enable_hashjoin = on; SET lookupjoin.enabled = 'foreign'")
    db.run("BEGIN; SAVEPOINT s")
    (node,) = db.lookup_nodes(sql)
    db.run("RELEASE s; COMMIT")
    assert node["Actual Rows"] < BATCH and node["Lookup Keys Sent"] == 2 * BATCH


@pytest.mark.parametrize("mode", ["once", "cached", "reload"])
def test_a_value_that_cannot_be_read_is_reported_as_by_postgres_fdw(db, mode):
    db.run("ALTER FOREIGN TABLE far0 ALTER name TYPE int")
    use(db, mode)
    with pytest.raises(psycopg2.DataError, match='column "name" of foreign table "'):
        db.run(JOIN)


@pytest.mark.parametrize("first", [1, -50, 2**31 - 100, -(2**31)])
def test_consecutive_keys_go_as_ranges(db, servers, remotes, first):
    keys = [*range(first, first + 40), *range(first + 60, first + 100), first + 50]
    remotes[0].run("TRUNCATE dim")
    remotes[0].run(
        "INSERT INTO dim SELECT n, n FROM generate_series(%s::int8, %s) n",
        first,
        first + 99,
    )
    db.run("TRUNCATE main; INSERT INTO main (key) SELECT unnest(%s)", [*keys, None])
    (node,) = checked_nodes(db, JOIN)
    assert node["Lookup Rows Fetched"] == len(keys)
    assert servers[0].read_log().split("SELECT * FROM (")[-1].count("key >= $") == 2


def test_no_range_goes_to_a_column_that_is_really_numeric(db, remotes):
    remotes[0].run("ALTER TABLE dim ALTER key TYPE numeric; INSERT INTO dim VALUES (7.5)")
    assert db.run("SELECT count(name) FROM main m LEFT JOIN far0 a ON a.key = m.id") == [
        (ROWS,)
    ]


def test_the_wait_for_a_request_has_a_name(db, remotes, connect):
    checked_nodes(db, JOIN)
    remotes[0].run("BEGIN; LOCK dim")
    with running(db, JOIN) as join:
        wait_for_event(connect(), db.pid, "LookupJoinRequest")
        remotes[0].run("COMMIT")
    assert len(join.result()) == ROWS
