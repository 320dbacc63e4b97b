"""SQLsmith's random SQL causes no crash and no new internal error under a forced mode.

$QUERIES says how many to run, and $SEED seeds them.  They call any function at random, so
they run without privileges, in a database that holds no way to reach another server.
"""

import itertools
import os
from collections import Counter

import psycopg2
from joins import MODES, Trace

from harness.process import run

TABLES = """
CREATE EXTENSION lookupjoin;
CREATE TABLE plain (id int PRIMARY KEY, key int, name text);
INSERT INTO plain SELECT n, nullif(n % 7, 3), repeat((n % 5)::text, 1900)
    FROM generate_series(1, 40) n;
CREATE TABLE parted (LIKE plain) PARTITION BY LIST (key);
CREATE TABLE parted_some PARTITION OF parted FOR VALUES IN (1, 2);
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
INSERT INTO parted SELECT * FROM plain WHERE id < 12;
CREATE TABLE secured AS SELECT id, key::bigint, key / 2.0 AS half FROM parted;
ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
CREATE POLICY odd ON secured USING (id % 2 = 1);
CREATE VIEW joined AS SELECT p.id, s.key, p.name FROM parted p LEFT JOIN secured s
    USING (id);
CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM plain WHERE id < 9;
SELECT lookupjoin.create_lookup('by_' || m, key => 'id', source => 'parted', mode => m)
    FROM unnest('{once, reload, cached}'::text[]) m;
-- SQLsmith sees a foreign table only through a view.
CREATE VIEW named_once AS TABLE by_once;
CREATE VIEW named_reload AS TABLE by_reload;
CREATE VIEW named_cached AS TABLE by_cached;
ANALYZE plain, parted, secured;
CREATE ROLE smith LOGIN;
GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO smith;
ALTER ROLE smith SET statement_timeout = '200ms';
ALTER ROLE smith SET lookupjoin.memory_limit = '64kB';
ALTER ROLE smith SET lookupjoin.batch_size = 3;
ALTER ROLE smith SET jit = off;
"""


def sqlstate(db, setting, sql):
    try:
        db.run(f"ROLLBACK; BEGIN; SET LOCAL client_min_messages = debug2; SET {setting}")
        db.connection.cursor().execute(sql)
    except psycopg2.Error as error:
        assert not db.connection.closed, sql
        return error.pgcode
    return "00000"


def test_random_sql_raises_no_new_internal_error(new_server):
    server = new_server()
    with server.connect() as admin:
        admin.run(TABLES)
    options = [f"--seed={os.environ.get('SEED', 0)}", "--exclude-catalog", "--dry-run"]
    options += [f"--max-queries={os.environ.get('QUERIES', 300)}"]
    script = run("sqlsmith", f"--target={server.conninfo(user='smith')}", *options)
    counts = Counter()
    with server.connect(user="smith") as db:
        for sql, mode in zip(script.split(";\n")[:-1], itertools.cycle(MODES[:3])):
            trace = Trace(db)
            state = sqlstate(db, f"lookupjoin.mode = {mode}", sql)
            counts.update(queries=1, answered=state == "00000", joins=trace.joins)
            if state.startswith("XX"):
                assert sqlstate(db, "lookupjoin.enabled = off", sql) == state, (mode, sql)
    print(dict(counts))
    assert counts["joins"] > 0
