"""A lookup with "follow" gives what its table gives, however that is written."""

import random

import pytest
from joins import wait_for
from psycopg2 import errors

ROWS = 20000
TABLES = f"""
    CREATE EXTENSION lookupjoin;
    CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100);
    CREATE TABLE high (v int, id int NOT NULL);
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (100) TO (MAXVALUE);
    INSERT INTO t SELECT g, 0 FROM generate_series(1, {ROWS}) g;
    CREATE TABLE main AS SELECT generate_series(1, {ROWS} + 200) AS id;
    ANALYZE t, main"""
PLAIN = """
    CREATE TABLE plain (v int, id int PRIMARY KEY); INSERT INTO plain SELECT v, id FROM t;
    DROP TABLE t; ALTER TABLE plain RENAME TO t; ANALYZE t"""
# Each pair is the same question to the lookup and to its table.
QUESTIONS = [
    ("(lookupjoin.get(NULL::l, {0})).v", "(SELECT v FROM t WHERE id = {0})"),
    ("(SELECT v FROM l WHERE id = {0})", "(SELECT v FROM t WHERE id = {0})"),
    ("(SELECT sum(v + 1) FROM l)", "(SELECT sum(v + 1) FROM t)"),
    (
        "(SELECT sum(v + 1) FROM main JOIN l USING (id))",
        "(SELECT sum(v + 1) FROM main JOIN t USING (id))",
    ),
    (
        "(SELECT sum((lookupjoin.get(NULL::l, id)).v + 1) FROM main WHERE id < 200)",
        "(SELECT sum(v + 1) FROM t WHERE id < 200 AND id > 0)",
    ),
]
OPTIONS = [
    "lifetime => 'server'",
    "lifetime => 'server', memory_limit => '64kB', on_duplicate => 'all'",
    "lifetime => 'session'",
    "lifetime => 'session', mode => 'auto'",
    "lifetime => 'session', mode => 'cached'",
    "lifetime => 'transaction'",
]


def declare(db, options=OPTIONS[0], partitioned=True):
    db.run(TABLES)
    if not partitioned:
        db.run(PLAIN)
    db.run(f"SELECT lookupjoin.create_lookup('l', 'id', 't', follow => true, {options})")


def check(db, key=1, questions=QUESTIONS):
    for question in questions:
        ((ours, table),) = db.run(f"SELECT {', '.join(question)}".format(key))
        assert ours == table, question[0].format(key)


def fetched(db, question):
    db.run("SELECT lookupjoin.reset_stats()")
    check(db, questions=[question])
    return db.value("SELECT rows_fetched FROM lookupjoin.stats")


@pytest.mark.parametrize("number", range(len(OPTIONS)))
def test_random_work_of_three_connections(db, connect, number):
    """Each writes its own keys, so none should ever wait."""
    options = OPTIONS[number]
    declare(db, options, partitioned=number % 3 == 0)
    chance, sessions = random.Random(options), [connect() for _ in range(3)]
    for session in sessions:
        session.run("SET lock_timeout = '20s'; BEGIN; SAVEPOINT s")
    for _ in range(300):
        n = chance.randrange(3)
        key, level = 3 * chance.randrange(1, 50) + n, chance.choice(
            ["", "REPEATABLE READ"]
        )
        begin = f"BEGIN {level and 'ISOLATION LEVEL ' + level}; SAVEPOINT s"
        work = [
            f"UPDATE t SET v = v + 1 WHERE id = {key}",
            f"DELETE FROM t WHERE id = {key}",
            f"INSERT INTO t VALUES ({key}, 7) ON CONFLICT DO NOTHING",
            f"COMMIT; {begin}",
            f"ROLLBACK; {begin}",
            "SAVEPOINT s",
            "ROLLBACK TO s",
        ] * 4 + [f"UPDATE t SET v = v + 1 WHERE id % 9 = {n}"]
        sessions[n].run(chance.choice(work))
        check(chance.choice(sessions), key, chance.sample(QUESTIONS, 2))


WRITES = [
    "TRUNCATE low",
    "ALTER TABLE t DISABLE TRIGGER ALL; UPDATE t SET v = 1 WHERE id = 1",
    "SET session_replication_role = replica; UPDATE low SET v = 1 WHERE id = 1",
    f"UPDATE t SET id = {ROWS + 1} WHERE id = 1",
    "ALTER TABLE t DETACH PARTITION low",
    "ALTER TABLE t DROP v; ALTER TABLE t ADD v int DEFAULT 5",
    "DELETE FROM t WHERE id = 1; CLUSTER low USING low_pkey",
    "ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT 1 AS id, 9 AS v",
]


@pytest.mark.parametrize("write", WRITES)
def test_no_way_of_writing_is_missed(db, connect, write):
    declare(db)
    check(db)
    connect().run(write)
    check(db, questions=QUESTIONS[::-1])


INDEX_CHANGES = [
    "ALTER TABLE t DROP CONSTRAINT plain_pkey",
    "REINDEX TABLE CONCURRENTLY t",
    "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (5, 0)",
]


@pytest.mark.parametrize("change", INDEX_CHANGES)
def test_a_probe_goes_to_the_index_that_the_table_has_now(db, connect, change):
    declare(db, partitioned=False)
    other = connect()
    for statement in (
        "UPDATE t SET v = 1 WHERE id = 1",
        change,
        "DELETE FROM t WHERE id = 1",
    ):
        other.run(statement)
        for key in (0, 1):
            check(db, key, QUESTIONS[:2])


def test_a_prepared_transaction(db, connect):
    declare(db)
    connect().run("BEGIN; UPDATE t SET v = 1 WHERE id = 1; PREPARE TRANSACTION 'p'")
    db.run("SELECT txid_current()")
    check(db)
    db.run("COMMIT PREPARED 'p'")
    check(db)


def test_logical_replication(new_server):
    origin = new_server({"wal_level": "logical"})
    with origin.connect() as publisher, new_server({}).connect() as db:
        publisher.run(f"{TABLES}; CREATE PUBLICATION p FOR TABLE t")
        declare(db)
        db.run(
            "CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p WITH (copy_data = false)",
            origin.conninfo(),
        )
        check(db)
        publisher.run("UPDATE t SET v = 1 WHERE id = 1")
        wait_for(lambda: db.value("SELECT v FROM t WHERE id = 1"))
        check(db)
        db.run("DROP SUBSCRIPTION s")


def test_only_changed_keys_are_asked_for(db, connect):
    declare(db)
    point, join = QUESTIONS[0], QUESTIONS[3]
    assert fetched(db, join) == ROWS
    assert fetched(connect(), point) == 0
    db.run("UPDATE t SET v = 1 WHERE id % 2000 = 0")
    assert fetched(db, point) == 1
    assert 10 <= fetched(db, join) < 100
    db.run("UPDATE t SET v = 2")
    assert ROWS <= fetched(db, join) < ROWS * 1.1
    assert fetched(connect(), join) == 0


def test_a_cursor_keeps_its_snapshot(db):
    declare(db)
    check(db)
    probe = "(lookupjoin.get(NULL::l, id)).v"
    db.run(f"BEGIN; DECLARE k CURSOR FOR SELECT v, {probe} FROM main JOIN l USING (id)")
    for _ in range(3):
        db.run("UPDATE t SET v = v + 1 WHERE id < 500")
        check(db)
        assert set(db.run("FETCH 100 k")) == {(0, 0)}


def test_serializable_readers_are_known(db, connect):
    declare(db)
    check(db)
    sessions = [db, connect()]
    for key, session in enumerate(sessions, 1):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        session.run(f"SELECT lookupjoin.has(NULL::l, {3 - key})")
    with pytest.raises(errors.SerializationFailure):
        for key, session in enumerate(sessions, 1):
            session.run(f"DELETE FROM t WHERE id = {key}; COMMIT")


def test_row_security_is_applied_afresh(db):
    db.run(
        f"""{TABLES}; GRANT SELECT ON t, main TO pg_monitor;
        GRANT CREATE ON SCHEMA public TO pg_monitor;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY p ON t USING (id <> current_setting('app.hidden')::int)"""
    )
    create = """SET ROLE pg_monitor; SELECT lookupjoin.create_lookup('l', 'id', 't',
                lifetime => 'server', follow => true)"""
    db.run(f"{create}; BEGIN")
    for hidden in (1, 2):
        db.run(f"SET app.hidden = {hidden}")
        check(db)
    assert db.run("TABLE lookupjoin.shared_stats") == []


def test_writing_through_it(db, connect):
    declare(db, "lifetime => 'server', writable => true")
    check(db)
    new = ROWS + 1
    assert (
        db.run(
            f"""SELECT lookupjoin.put(({new}, 3)::l), (lookupjoin.get(NULL::l, {new})).v,
                   lookupjoin.remove(NULL::l, 1), lookupjoin.has(NULL::l, 1)"""
        )
        == [(True, 3, 1, False)]
    )
    db.run("UPDATE l SET v = 4 WHERE id = 2")
    check(connect(), 2)


def test_ranges_and_keys_of_another_type(db):
    db.run(
        f"""{TABLES};
        SELECT lookupjoin.create_lookup('r', range => 'id', source => 't',
                                        lifetime => 'server', follow => true);
        CREATE FOREIGN TABLE l (id numeric, v int) SERVER lookupjoin
            OPTIONS (key 'id', source 't', lifetime 'server', follow 'true')"""
    )
    for key in (5, 4):
        check(db)
        assert db.value("SELECT (lookupjoin.get(NULL::r, 5)).id") == key
        db.run("DELETE FROM t WHERE id = %s", key)


def test_only_a_local_table_can_be_followed(db):
    db.run(f"{TABLES}; CREATE VIEW w AS TABLE t")
    with pytest.raises(errors.WrongObjectType, match="not a local table"):
        db.run("SELECT lookupjoin.create_lookup('l', 'id', 'w', follow => true)")
