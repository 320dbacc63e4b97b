-- A request is a second query, and must not see more than the statement would.
\i test/setup.sql

CREATE TABLE src.d AS SELECT g AS k, 'old' AS v FROM generate_series(1, 4) g;
CALL expose();
CREATE TABLE m AS SELECT g AS k FROM generate_series(1, 4) g;
SET lookupjoin.mode = cached;
SET lookupjoin.batch_size = 1;

-- the statement writes the foreign table that it reads
SELECT every_mode($$INSERT INTO ext.d SELECT d.k + 1, 'new' FROM m JOIN ext.d USING (k) RETURNING k$$);
SELECT mode, note FROM lookup_plan($$INSERT INTO ext.d SELECT d.* FROM m JOIN ext.d USING (k)$$);

-- or does so through a partitioned table, or in a CTE
CREATE TABLE p (k int, v text) PARTITION BY LIST (v);
CREATE FOREIGN TABLE p1 PARTITION OF p DEFAULT SERVER loop OPTIONS (schema_name 'src', table_name 'd');
SELECT every_mode($$INSERT INTO p SELECT d.k + 1, 'new' FROM m JOIN ext.d USING (k) RETURNING k$$);
SELECT mode, note FROM lookup_plan($$WITH w AS (DELETE FROM ext.d) SELECT FROM m JOIN ext.d USING (k)$$);

-- a write to another server of postgres_fdw cannot show
CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw;
CREATE FOREIGN TABLE ext.other (k int, v text) SERVER other;
SELECT mode, note FROM lookup_plan($$INSERT INTO ext.other SELECT d.* FROM m JOIN ext.d USING (k)$$);

-- a volatile function writes it
CREATE FUNCTION spoil() RETURNS int LANGUAGE plpgsql AS $$
BEGIN
	UPDATE ext.d SET v = 'new';
	RETURN 0;
END $$;
SELECT every_mode($$SELECT k, v, spoil() FROM m LEFT JOIN ext.d USING (k)$$);
BEGIN;
SELECT n->>'Final Lookup Mode' AS final_mode, n->>'Lookup Note' AS note
FROM lookup_nodes($$SELECT v, spoil() FROM m LEFT JOIN ext.d USING (k)$$) n;
ROLLBACK;

-- harmless volatile functions, and loops, stay by key
CREATE SEQUENCE s;
SELECT final_mode, rows_fetched FROM lookup_run($$SELECT nextval('s'), random() FROM m JOIN ext.d USING (k) WHERE m.k < 3$$);

-- statements between the fetches of a cursor
BEGIN;
DECLARE c CURSOR FOR SELECT k, v FROM m LEFT JOIN ext.d USING (k);
FETCH c;
SAVEPOINT s;
UPDATE ext.d SET v = 'new';
FETCH c;
ROLLBACK TO s;
FETCH ALL c;
ROLLBACK;

BEGIN;
SET LOCAL lookupjoin.mode = reload;
DECLARE c CURSOR FOR SELECT k, v FROM m LEFT JOIN ext.d USING (k);
FETCH c;
COPY ext.d FROM stdin;
2	copied
\.
FETCH ALL c;
ROLLBACK;

BEGIN;
DECLARE c CURSOR FOR SELECT k, v FROM m LEFT JOIN ext.d USING (k);
FETCH c;
TRUNCATE p1;
FETCH ALL c;
ROLLBACK;

-- a function that returns a row at a time to a statement that writes
CREATE FUNCTION pairs() RETURNS SETOF int LANGUAGE sql STABLE AS $$ SELECT d.k FROM m JOIN ext.d USING (k) $$;
BEGIN;
INSERT INTO ext.d SELECT pairs() + 1 RETURNING k;
ROLLBACK;

-- a local table is read under the statement's snapshot
CREATE TABLE d AS TABLE src.d;
BEGIN;
DECLARE c CURSOR FOR SELECT k, v FROM m LEFT JOIN d USING (k);
FETCH c;
UPDATE d SET v = 'new';
FETCH ALL c;
ROLLBACK;

-- a lock on the main side leaves the join by key
SELECT mode, note FROM lookup_plan($$SELECT FROM m JOIN ext.d USING (k) FOR UPDATE OF m$$);
SELECT every_mode($$SELECT k, v FROM m JOIN d USING (k) FOR UPDATE OF m$$);

-- a main side that locks rows or has side effects is not read past what is needed
RESET lookupjoin.batch_size;
CREATE TABLE queue AS SELECT g AS k FROM generate_series(1, 100) g;
SELECT k FROM (SELECT k FROM queue FOR UPDATE) q LEFT JOIN ext.d USING (k) WHERE v <> 'x' OR k > 0 LIMIT 3;
SELECT count(*) AS locked FROM queue WHERE xmax <> 0;
ALTER SEQUENCE s RESTART;
SELECT n, v FROM (SELECT nextval('s') AS n FROM queue) q LEFT JOIN ext.d ON d.k = n LIMIT 3;
SELECT currval('s');
BEGIN;
DECLARE c CURSOR FOR WITH q AS (SELECT nextval('s') AS n FROM queue) SELECT n, v FROM q LEFT JOIN ext.d ON d.k = n;
FETCH 2 c;
SELECT currval('s');
ROLLBACK;

-- but it is batched when all of it is needed
SELECT requests FROM lookup_run($$WITH w AS (INSERT INTO d SELECT n, v
	FROM (SELECT nextval('s') AS n FROM queue) q LEFT JOIN ext.d ON d.k = n) SELECT$$);
SELECT requests FROM lookup_run($$SELECT v FROM (SELECT nextval('s') AS n FROM queue) q LEFT JOIN ext.d ON d.k = n$$);

-- a never-analyzed table must not make a nested loop rescan a foreign target
CREATE TABLE src.target AS SELECT g AS k, 0 AS updates FROM generate_series(1, 5) g;
CREATE TABLE src.thrice AS SELECT 1 AS k, 1 AS tag FROM generate_series(1, 3);
CALL expose();
ALTER FOREIGN TABLE ext.target OPTIONS (fetch_size '1');
ANALYZE ext.target;
SET enable_material = off;
UPDATE ext.target t SET updates = updates + 1 FROM ext.thrice s
WHERE s.tag = 1 AND (s.k + random()) IS NOT NULL AND t.k <= s.k RETURNING t.*;
RESET enable_material;
