"""The rows of a remote UPDATE or DELETE go many at a time, where nobody could tell."""

import re

import psycopg2
import pytest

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


def outcome(client, sql, enabled):
    db = client.db
    db.run(f"BEGIN; SET LOCAL lookupjoin.enabled = {enabled}")
    client.meter.reset()
    try:
        with db.connection.cursor() as cursor:
            cursor.execute(sql)
            result = cursor.statusmessage, cursor.description and sorted(cursor)
        return (result, db.run(OUTCOME)), client.meter.read(db).by_ctid
    except psycopg2.Error as error:
        return (error.pgcode, error.diag.message_primary), None
    finally:
        db.run("ROLLBACK")


def compare(client, sql):
    """Check the outcome against stock's.  Returns how many rows went one by one."""
    expected, _ = outcome(client, sql, "off")
    actual, singly = outcome(client, sql, "on")
    assert actual == expected
    return singly


def batches(db, sql):
    db.run("BEGIN")
    plan = str(db.run(f"EXPLAIN (ANALYZE) {sql}"))
    db.run("ROLLBACK")
    return sum(map(int, re.findall(r"Remote Write Batches: (\d+)", plan)))


def test_values_of_any_type_arrive_as_they_would_one_by_one(metered):
    client = metered(DATA)
    client.db.set({"DateStyle": "German", "extra_float_digits": "-5"})
    for assignments in [
        r"""name = (ARRAY['NULL', NULL, '', ' a"b\c ', '{,}', 'é'';'])[s.id % 6 + 1]""",
        '"odd ""$2" = s.id / 3.0, land = s.id, at = now()::date + s.id',
        "code = left(s.name, 4), tags = ARRAY[s.name, NULL, '\"'], mood = 'glad'",
        "doc = to_jsonb(s), flags = s.id::bit(2), pad = left(s.name, 2)",
    ]:
        assert compare(client, UPDATE.format(assignments)) == 8
    assert compare(client, DELETE) == 8


@pytest.mark.parametrize("batch_size", [7, 10000])
def test_a_row_that_is_joined_twice_is_written_and_counted_once(metered, batch_size):
    client = metered(DATA + "INSERT INTO s SELECT * FROM s;")
    client.db.set({"lookupjoin.batch_size": batch_size})
    assert compare(client, UPDATE.format("pos = pos + 1")) == 8
    assert compare(client, DELETE) == 8


def test_batches_keep_to_their_size_and_to_the_memory_limit(metered):
    client = metered(DATA)
    assert batches(client.db, RENAME) == 1
    assert batches(client.db, f"{RENAME} AND s.id <= 7 * 8") == 0
    client.db.set({"lookupjoin.batch_size": 100})
    assert batches(client.db, DELETE) == 5
    client.db.set({"lookupjoin.batch_size": 1000, "lookupjoin.memory_limit": "64kB"})
    assert batches(client.db, RENAME) > 3
    wide = UPDATE.format("name = repeat(s.name, CASE s.id WHEN 700 THEN 999 ELSE 1 END)")
    assert compare(client, wide) == 9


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
    assert batches(client.db, f"{UPDATE.format(sql)} AND s.id < 700") == 1
    compare(client, UPDATE.format(sql))
    assert outcome(client, UPDATE.format(sql), "on")[0][0] == code
    assert compare(client, RENAME) == 8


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
    "remote row trigger": (trigger("remote", ("AFTER", "ROW")), DELETE),
    "remote statement trigger": (trigger("remote", ("AFTER", "STATEMENT")), RENAME),
    "rule": (
        """CREATE RULE r AS ON UPDATE TO remote.c
        DO ALSO INSERT INTO remote.audit (seen) VALUES (1)""",
        RENAME,
    ),
    "unique key": ("CREATE UNIQUE INDEX ON remote.c (name)", RENAME),
    "unique expression": ("CREATE UNIQUE INDEX ON remote.c (upper(name))", RENAME),
    "own foreign key": (
        """ALTER TABLE remote.c ADD FOREIGN KEY (boss) REFERENCES remote.c
        ON DELETE CASCADE; CREATE INDEX ON remote.c (boss)""",
        DELETE,
    ),
    "switched off": ("SET lookupjoin.direct_remote_read = off", RENAME),
}


@pytest.mark.parametrize("setup, sql", SINGLY.values(), ids=SINGLY)
def test_rows_go_one_by_one_where_something_could_tell(metered, setup, sql):
    client = metered(DATA + "DELETE FROM s WHERE id > 7 * 30;")
    client.db.run(setup or "SELECT")
    assert compare(client, sql) >= 30


def test_foreign_keys_that_only_check_are_no_obstacle(metered):
    client = metered(
        f"""{DATA} ALTER TABLE remote.c ADD FOREIGN KEY (land) REFERENCES remote.land;
        ALTER TABLE remote.audit ADD FOREIGN KEY (seen) REFERENCES remote.c;"""
    )
    assert compare(client, UPDATE.format("land = s.id % 7")) == 8
    assert compare(client, DELETE) == 8
    client.db.run("INSERT INTO remote.audit (seen) VALUES (700)")
    assert compare(client, DELETE) is None


def test_each_shard_has_batches_of_its_own(metered):
    client = metered(
        f"""{DATA}
        CREATE TABLE remote.low AS SELECT id, name FROM remote.c WHERE id < 1000;
        CREATE TABLE remote.high AS SELECT id, name FROM remote.c WHERE id >= 2000;"""
    )
    client.db.run(
        """CREATE TABLE whole (id int, name text) PARTITION BY RANGE (id);
        ALTER TABLE whole ATTACH PARTITION low FOR VALUES FROM (0) TO (1000);
        CREATE TABLE middle PARTITION OF whole FOR VALUES FROM (1000) TO (2000);
        ALTER TABLE whole ATTACH PARTITION high FOR VALUES FROM (2000) TO (9000);
        INSERT INTO middle SELECT generate_series(1000, 1999)"""
    )
    update = "UPDATE whole w SET name = s.name FROM s WHERE s.id = w.id"
    assert batches(client.db, update) == 2
    assert compare(client, f"{update}; SELECT * FROM whole") == 16
