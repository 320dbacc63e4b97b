"""The rows of a remote UPDATE or DELETE go many at a time, where nobody could tell."""

import re
import threading

import psycopg2
import pytest
from joins import wait_for

DATA = """
CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN short AS varchar(4);
CREATE TABLE remote.land AS SELECT generate_series(0, 9) AS id;
CREATE TABLE remote.c (id int PRIMARY KEY, name text, "odd ""$2" float8, land int,
    boss int, pos int, code short, tags text[], mood mood, at timestamptz, doc jsonb,
    flags bit(2), pad char(3), twice int GENERATED ALWAYS AS (land * 2) STORED);
INSERT INTO remote.c (id, land, pos) SELECT n, n % 10, n FROM generate_series(1, 5000) n;
ALTER TABLE remote.land ADD PRIMARY KEY (id);
CREATE TABLE remote.audit (id serial, seen bigint);
CREATE TABLE s AS SELECT n * 7 AS id, md5(n::text) AS name FROM generate_series(1, 500) n;
ANALYZE s, remote.c;
"""
UPDATE = "UPDATE c SET {} FROM s WHERE s.id = c.id"
RENAME = UPDATE.format("name = s.name")
DELETE = "DELETE FROM c USING s WHERE s.id = c.id"
OUTCOME = "SELECT c::text FROM c UNION ALL SELECT seen::text FROM audit ORDER BY 1"
COUNT = """CREATE FUNCTION count_named() RETURNS bigint {} LANGUAGE plpgsql
    AS 'BEGIN RETURN count(name) FROM c; END';"""
AUDIT = """CREATE FUNCTION public.audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO {0}.audit SELECT 1, count(*) + count(name) FROM {0}.c WHERE id < 200;
    RETURN coalesce(NEW, OLD); END $$;"""


def outcome(db, sql, enabled):
    db.run(f"BEGIN; SET LOCAL lookupjoin.enabled = {enabled}")
    try:
        with db.connection.cursor() as cursor:
            cursor.execute(sql)
            result = cursor.statusmessage, cursor.description and sorted(cursor)
        return result, db.run(OUTCOME)
    except psycopg2.Error as error:
        return error.pgcode, error.diag.message_primary, error.diag.context
    finally:
        db.run("ROLLBACK")


def batched_rows(db, sql):
    db.run("BEGIN")
    plan = str(db.run(f"EXPLAIN (ANALYZE) {sql}"))
    db.run("ROLLBACK")
    return sum(map(int, re.findall(r"Rows Sent in Batches: (\d+)", plan)))


def compare(client, sql):
    """Check the outcome against stock's.  Returns how many rows went in batches."""
    assert outcome(client.db, sql, "on") == outcome(client.db, sql, "off")
    return batched_rows(client.db, sql)


def test_values_of_any_type_arrive_as_they_would_one_by_one(metered):
    client = metered(DATA)
    client.db.set({"DateStyle": "German", "extra_float_digits": "-5"})
    for assignments in [
        r"""name = (ARRAY['NULL', NULL, '', ' a"b\c ', '{,}', 'é'';'])[s.id % 6 + 1]""",
        '"odd ""$2" = s.id / 3.0, land = s.id, at = now()::date + s.id',
        "code = left(s.name, 4), tags = ARRAY[s.name, NULL, '\"'], mood = 'glad'",
        "doc = to_jsonb(s), flags = s.id::bit(2), pad = left(s.name, 2)",
    ]:
        assert compare(client, UPDATE.format(assignments)) == 499
    assert compare(client, DELETE) == 499


@pytest.mark.parametrize("batch_size", [7, 10000])
def test_a_row_that_is_joined_twice_is_written_and_counted_once(metered, batch_size):
    client = metered(DATA + "INSERT INTO s SELECT * FROM s;")
    client.db.set({"lookupjoin.batch_size": batch_size})
    assert compare(client, UPDATE.format("pos = pos + 1")) == 999
    assert compare(client, DELETE) == 999


def test_a_batch_keeps_to_the_memory_limit(metered):
    client = metered(DATA)
    client.db.set({"lookupjoin.memory_limit": "1MB"})
    wide = UPDATE.format("name = repeat(s.name, 6000)")
    status = f"SELECT pg_read_file('/proc/{client.db.pid}/status')"

    def peak():
        return int(re.findall(r"VmHWM:\s*(\d+)", client.db.value(status))[0])

    batched_rows(client.db, RENAME)
    before = peak()
    assert batched_rows(client.db, wide) == 499
    assert peak() - before < 20000  # kB, of 96 MB that were sent


@pytest.mark.parametrize(
    "setup, sql, code",
    [
        ("ALTER TABLE remote.c ADD CHECK (pos > 0)", "pos = abs(s.id - 700)", "23514"),
        (
            "ALTER TABLE remote.c ADD FOREIGN KEY (boss) REFERENCES remote.c",
            "boss = abs(s.id - 700)",
            "23503",
        ),
        ("ALTER TABLE plain.c ALTER code TYPE text", "code = 100 * s.id / 35", "22001"),
        (
            "ALTER TABLE plain.c ALTER pos TYPE text",
            "pos = coalesce(nullif(s.id, 700)::text, 'x')",
            "22P02",
        ),
    ],
)
def test_a_row_that_the_server_refuses_raises_its_error(metered, setup, sql, code):
    client = metered(DATA)
    client.db.run(setup)
    assert batched_rows(client.db, f"{UPDATE.format(sql)} AND s.id < 700") == 98
    error = outcome(client.db, UPDATE.format(sql), "on")
    assert error == outcome(client.db, UPDATE.format(sql), "off") and error[0] == code
    assert compare(client, RENAME) == 499


def trigger(schema, kind):
    return f"""{AUDIT.format(schema)} CREATE TRIGGER t {kind[0]} UPDATE OR DELETE
        ON {schema}.c FOR EACH {kind[1]} EXECUTE FUNCTION public.audit()"""


SINGLY = {
    "returning": ("", f"{RENAME} RETURNING twice"),
    "volatile function": (
        COUNT.format("VOLATILE"),
        UPDATE.format("name = count_named()"),
    ),
    "stable function": (COUNT.format("STABLE"), UPDATE.format("name = count_named()")),
    "another write": ("", f"WITH i AS (INSERT INTO audit VALUES (1, 1)) {RENAME}"),
    "local trigger": (trigger("plain", ("BEFORE", "ROW")), RENAME),
    "switched off": ("SET lookupjoin.direct_remote_read = off", RENAME),
}


@pytest.mark.parametrize("setup, sql", SINGLY.values(), ids=SINGLY)
def test_rows_go_one_by_one_where_something_could_tell(metered, setup, sql):
    client = metered(DATA + "DELETE FROM s WHERE id > 7 * 30;")
    client.db.run(setup or "SELECT")
    assert compare(client, sql) == 0


BATCHED = {
    "row trigger": (trigger("remote", ("AFTER", "ROW")), DELETE),
    "statement trigger": (trigger("remote", ("AFTER", "STATEMENT")), RENAME),
    "rule": (
        """CREATE RULE r AS ON UPDATE TO remote.c
        DO ALSO INSERT INTO remote.audit (seen) VALUES (1)""",
        RENAME,
    ),
    "rule that writes nothing": (
        "CREATE RULE r AS ON DELETE TO remote.c WHERE id % 2 = 0 DO INSTEAD NOTHING",
        DELETE,
    ),
    "cast from text": (
        """CREATE FUNCTION zero(text) RETURNS int RETURN 0;
        CREATE CAST (text AS int) WITH FUNCTION zero(text)""",
        UPDATE.format("pos = -s.id"),
    ),
    "domain over hours": (
        """CREATE DOMAIN hours AS interval hour; ALTER TABLE plain.c ALTER at TYPE text;
        ALTER TABLE remote.c ALTER at TYPE hours USING NULL""",
        UPDATE.format("at = s.id"),
    ),
}


@pytest.mark.parametrize("setup, sql", BATCHED.values(), ids=BATCHED)
def test_the_server_cannot_tell_a_batch(metered, setup, sql):
    client = metered(DATA + "DELETE FROM s WHERE id > 7 * 30;")
    client.db.run(setup)
    assert compare(client, sql) == 29


def test_the_tables_of_a_server_are_written_in_the_order_of_the_plan(metered):
    client = metered(
        f"""{DATA}
        CREATE TABLE remote.bill (id int REFERENCES remote.c ON DELETE SET NULL);
        CREATE TABLE own AS SELECT id FROM s; INSERT INTO remote.bill TABLE own;"""
    )
    client.db.run(
        """CREATE TABLE whole (id int); ALTER TABLE own INHERIT whole;
        ALTER TABLE bill INHERIT whole; ALTER TABLE c INHERIT whole"""
    )
    delete = "DELETE FROM whole WHERE id % 7 = 0 AND random() < 2"
    assert compare(client, delete) == 499 + 713


PARTS = """
CREATE TABLE remote.p1 (id int PRIMARY KEY, ref int);
CREATE TABLE remote.p2 (id int PRIMARY KEY, ref int REFERENCES remote.p1 {});
INSERT INTO remote.p1 SELECT n FROM generate_series(1, 3000) n;
INSERT INTO remote.p2 SELECT n + 3000, n / 7 * 7 + {} FROM generate_series(7, 2000) n;
"""


@pytest.mark.parametrize(
    "action, shift, by_key", [("ON DELETE SET NULL", 0, False), ("", 1, True)]
)
def test_a_write_may_move_the_rows_of_a_later_partition(metered, action, shift, by_key):
    client = metered(DATA + PARTS.format(action, shift))
    client.db.run(
        """CREATE TABLE p (id int, ref int) PARTITION BY RANGE (id);
        ALTER TABLE p ATTACH PARTITION p1 FOR VALUES FROM (0) TO (3001);
        ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (3001) TO (9000)"""
    )
    join = "DELETE FROM p USING s WHERE s.id = p.id"
    for sql in join, "DELETE FROM p WHERE to_char(id % 7, 'FM9') = '0'":
        assert compare(client, sql) > 400
    assert outcome(client.db, join, "on")[0][0] == "DELETE 499"
    assert ("LookupJoin" in str(client.db.run(f"EXPLAIN {join}"))) == by_key


@pytest.mark.parametrize(
    "value",
    ["(SELECT count(name) FROM c)", "(id - 9 IN (SELECT id FROM c WHERE name > ''))"],
)
def test_a_subquery_that_starts_late_sees_the_rows_written_so_far(metered, value):
    sql = f"""UPDATE c SET name = CASE WHEN id > 50 THEN {value}::text ELSE 'x' END
        WHERE id < 100 AND to_char(id, '9') <> ''"""
    assert compare(metered(DATA), sql) == 98


def test_a_slow_statement_does_not_leave_the_server_idle(metered):
    """The first row goes alone, and the last is computed 2.8 s after the second."""
    client = metered(
        f"""{DATA} DELETE FROM s WHERE id > 7 * 30;
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.at = clock_timestamp(); RETURN NEW; END';
        CREATE TRIGGER t BEFORE UPDATE ON remote.c FOR EACH ROW EXECUTE FUNCTION stamp();
        CREATE FUNCTION slowly(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.1); RETURN $1; END'"""
    )
    plan = client.db.run(f"EXPLAIN (ANALYZE) {UPDATE.format('name = slowly(s.name)')}")
    assert "Rows Sent in Batches: 29" in str(plan)
    assert client.db.value("SELECT max(at) - min(at) > '2 s' FROM c WHERE id > 7")


@pytest.mark.parametrize("padding", [1, 3000], ids=["all sent", "socket full"])
def test_a_cancel_in_a_batch_leaves_the_transaction_usable(metered, padding):
    client = metered(
        f"""{DATA} CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(60); RETURN NEW; END';
        CREATE TRIGGER t BEFORE UPDATE ON remote.c
            FOR EACH ROW WHEN (NEW.id >= 700) EXECUTE FUNCTION stall();"""
    )
    db, admin = client.db, client.meter.admin

    def cancel():
        wait_for(
            lambda: admin.run("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        )
        admin.run("SELECT pg_cancel_backend(%s)", db.pid)

    db.run("BEGIN; INSERT INTO audit VALUES (1, 1); SAVEPOINT p")
    (canceller := threading.Thread(target=cancel)).start()
    with pytest.raises(psycopg2.errors.QueryCanceled):
        db.run(UPDATE.format(f"name = repeat(s.name, {padding})"))
    canceller.join()
    db.run(f"ROLLBACK TO p; {DELETE}; COMMIT")
    assert db.run(
        "SELECT count(*), count(name), (SELECT count(*) FROM audit) FROM c"
    ) == [(4500, 0, 1)]


def test_a_connection_that_is_lost_in_a_batch_is_an_error(metered):
    client = metered(
        f"""{DATA} CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END';
        CREATE TRIGGER t BEFORE UPDATE ON remote.c
            FOR EACH ROW WHEN (NEW.id = 700) EXECUTE FUNCTION die();"""
    )
    assert outcome(client.db, RENAME, "on")[0] == "08006"
    assert compare(client, DELETE) == 499
