-- What a named lookup keeps, for how long, and what makes it read again.
\i test/named_setup.sql

CREATE TABLE t (k int PRIMARY KEY, v text);
INSERT INTO t SELECT g, 'old' FROM generate_series(1, 5) g;
SELECT create_lookup(m, key => 'k', source => 't', mode => m) FROM unnest('{once,reload,cached}'::text[]) m;
CREATE VIEW seen AS SELECT (get(NULL::once, 1)).v AS once, (get(NULL::reload, 1)).v AS reload, (get(NULL::cached, 1)).v AS cached;

-- What each mode asks of its source.
BEGIN;
SELECT count(get(NULL::once, k)), count(get(NULL::reload, k)), count(get(NULL::cached, k)) FROM unnest('{1,2,1,9,9}'::int[]) k;
TABLE counters;
-- It is a copy until the transaction ends, or until refresh().
SELECT dblink_exec(:'conninfo', $$UPDATE loc.t SET v = 'new'$$);
TABLE seen;
SELECT refresh('once'), refresh('reload'), refresh('cached');
TABLE seen;
ROLLBACK;
TABLE counters;
UPDATE t SET v = 'old';
TABLE seen;

SELECT reset_stats();
ALTER FOREIGN TABLE cached OPTIONS (cache_not_found 'false');
SELECT count(get(NULL::cached, 9)) FROM generate_series(1, 3);
SELECT count(*) FROM cached WHERE k IN (1, 2, 3, 9);
SELECT * FROM counters WHERE lookup = 'cached'::regclass;

-- With lifetime 'session' and a ttl it outlives its source's rows, toasted ones too.
ALTER FOREIGN TABLE once OPTIONS (lifetime 'session', ttl 'infinity');
ALTER FOREIGN TABLE cached OPTIONS (lifetime 'session', ttl ' Infinity');
ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
UPDATE t SET v = repeat('x', 100000) WHERE k = 1;
SELECT md5(once), md5(cached) FROM seen;
DELETE FROM t;
VACUUM ANALYZE t;
GRANT SELECT ON once TO PUBLIC;
SELECT md5(once), md5(cached) FROM seen;
INSERT INTO t VALUES (1, 'a');
SELECT free('once'), free('cached');
SELECT rows, memory_bytes, disk_bytes FROM stats WHERE lookup = 'once'::regclass;
TABLE seen;

-- A rollback drops what may show its writes, and nothing else.
BEGIN;
SAVEPOINT s;
UPDATE t SET v = 'undone';
SELECT refresh('once'), refresh('cached');
TABLE seen;
ROLLBACK TO s;
TABLE seen;
COMMIT;
TABLE seen;
UPDATE t SET v = 'b';
BEGIN;
TABLE seen;
ROLLBACK;
TABLE seen;

-- A change to the source's definition, grants or policies drops what was read.
CREATE FUNCTION reads_again_after(ddl text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM seen;
	PERFORM reset_stats();
	EXECUTE ddl;
	PERFORM FROM seen;
	RETURN (SELECT count(*) = 2 FROM stats WHERE lookup::text IN ('once', 'cached') AND requests > 0);
END $$;
SELECT ddl, reads_again_after(ddl) FROM unnest(ARRAY['ANALYZE t', 'ALTER TABLE t ADD extra int',
	'ALTER TABLE t ALTER v TYPE varchar(40)', 'GRANT SELECT ON t TO PUBLIC', 'GRANT SELECT (k) ON t TO PUBLIC',
	$$ALTER FOREIGN TABLE once OPTIONS (batch_size '5'); ALTER FOREIGN TABLE cached OPTIONS (batch_size '5')$$,
	'ALTER FOREIGN TABLE once ADD extra int; ALTER FOREIGN TABLE cached ADD extra int']) ddl;
ALTER TABLE t RENAME TO gone;
SELECT get(NULL::once, 1);
ALTER TABLE gone RENAME TO t;

-- So does TRUNCATE or a rewrite, of a partition too, and also where it is done in place.
CREATE TABLE dim (sk int GENERATED ALWAYS AS IDENTITY, code text PRIMARY KEY) PARTITION BY LIST (code);
CREATE TABLE dim_a PARTITION OF dim FOR VALUES IN ('a');
CREATE TABLE dim_rest PARTITION OF dim DEFAULT;
SELECT create_lookup('keys', key => 'code', source => 'dim', writable => true, lifetime => 'session');
SELECT get_or_insert(NULL::keys, 'a');
TRUNCATE dim RESTART IDENTITY;
SELECT get_or_insert(NULL::keys, 'b'), get_or_insert(NULL::keys, 'a');
BEGIN;
TRUNCATE dim_a;
SELECT get_or_insert(NULL::keys, 'a');
TRUNCATE dim_a;
SELECT get_or_insert(NULL::keys, 'a');
ROLLBACK;
SELECT get(NULL::keys, 'a');
ALTER TABLE dim DETACH PARTITION dim_a;
SELECT get(NULL::keys, 'a');
CREATE MATERIALIZED VIEW summary AS SELECT 1 AS k, count(*) FROM dim;
SELECT create_lookup('total', key => 'k', source => 'summary', lifetime => 'session');
SELECT get(NULL::total, 1), get_or_insert(NULL::keys, 'c');
REFRESH MATERIALIZED VIEW summary;
SELECT get(NULL::total, 1);

-- The same behind another lookup, and behind an SQL function.
CREATE FUNCTION dim_rows() RETURNS SETOF dim STABLE LANGUAGE sql AS 'TABLE dim';
SELECT create_lookup('over_keys', key => 'code', source => 'keys', lifetime => 'session'),
	   create_lookup('over_rows', key => 'code', query => 'SELECT * FROM dim_rows()', lifetime => 'session');
SELECT has(NULL::over_keys, 'c'), has(NULL::over_rows, 'c');
TRUNCATE dim_rest;
SELECT has(NULL::over_keys, 'c'), has(NULL::over_rows, 'c');
DROP FOREIGN TABLE keys, total, over_keys, over_rows;

-- ttl: not before its time, and never in the middle of a scan.
ALTER FOREIGN TABLE once OPTIONS (SET ttl '1 day');
ALTER FOREIGN TABLE cached OPTIONS (SET ttl '1 day');
SELECT reads_again_after('SELECT 1');
ALTER FOREIGN TABLE once OPTIONS (SET ttl '10 ms');
ALTER FOREIGN TABLE cached OPTIONS (SET ttl '10 ms');
SELECT reads_again_after('SELECT pg_sleep(0.02)');
SELECT free('once'), free('cached'), reset_stats();
SELECT count(pg_sleep(0.02)) FROM (VALUES (1), (1), (1)) m (k) JOIN once USING (k) JOIN cached USING (k);
SELECT lookup, requests FROM counters;

-- A simple lookup keeps its rows through GRANT and RENAME, and never serves an old shape.
CREATE TYPE pair AS (a int, b int);
CREATE FOREIGN TABLE s (k int, p pair[]) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
INSERT INTO s VALUES (1, ARRAY[(1, 2)::pair]), (2, NULL);
GRANT SELECT ON s TO PUBLIC;
ALTER FOREIGN TABLE s RENAME TO simple;
BEGIN;
DROP FOREIGN TABLE simple;
ROLLBACK;
BEGIN;
DECLARE c CURSOR FOR TABLE simple;
FETCH c;
ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE a text;
FETCH c;
ROLLBACK;
TABLE simple;
ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE a text;
TABLE simple;

-- A change that is rolled back leaves a simple lookup its rows.
CREATE FOREIGN TABLE kept (k int, v text, p pair) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
INSERT INTO kept VALUES (1, 'a', ROW(1, 'x'));
CREATE FUNCTION rows_after_undoing(ddl text) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
	BEGIN
		EXECUTE ddl;
		PERFORM outcome('INSERT INTO kept (k) VALUES (2)');
		RAISE SQLSTATE 'LJ000';
	EXCEPTION WHEN SQLSTATE 'LJ000' THEN
	END;
	RETURN rows_of('TABLE kept');
END $$;
SELECT ddl, rows_after_undoing(ddl) FROM unnest(ARRAY['ALTER FOREIGN TABLE kept ADD n int',
	'ALTER FOREIGN TABLE kept DROP v', 'ALTER FOREIGN TABLE kept ALTER v TYPE int',
	'ALTER FOREIGN TABLE kept RENAME k TO id', 'ALTER FOREIGN TABLE kept OWNER TO pg_monitor',
	$$ALTER FOREIGN TABLE kept OPTIONS (on_duplicate 'all')$$, 'ALTER TYPE pair ADD ATTRIBUTE c int',
	'ALTER FOREIGN TABLE kept SET SCHEMA src; TABLE src.kept', 'DROP FOREIGN TABLE kept',
	$$SELECT create_lookup('kept', key => 'k', source => 't', replace => true); TABLE kept$$,
	'ALTER FOREIGN TABLE kept RENAME v TO w; TABLE kept; ALTER FOREIGN TABLE kept RENAME w TO v']) ddl;
BEGIN;
INSERT INTO kept VALUES (2, 'undone');
ALTER FOREIGN TABLE kept ADD n int;
SAVEPOINT a;
INSERT INTO kept VALUES (3, 'undone');
ROLLBACK TO a;
TABLE kept;
ROLLBACK;
BEGIN;
INSERT INTO kept VALUES (4, 'stays');
SAVEPOINT a;
ALTER FOREIGN TABLE kept ADD n int;
TABLE kept;
ROLLBACK TO a;
COMMIT;
TABLE kept;
-- But free() is for good.
SELECT rows_after_undoing($$ALTER FOREIGN TABLE kept ADD n int; SELECT free('kept')$$);
DROP FOREIGN TABLE kept;

-- One call site follows its lookup through ALTER.
DO $$
BEGIN
	FOR i IN 1 .. 2 LOOP
		INSERT INTO simple VALUES (1);
		RAISE NOTICE '%', get(NULL::simple, 1);
		EXECUTE format('ALTER FOREIGN TABLE simple ADD c%s int DEFAULT 7, ALTER k TYPE numeric, DROP IF EXISTS p', i);
	END LOOP;
END $$;

-- A column's type changes and changes back between two uses, with get()'s results ready.
CREATE TABLE words (k int PRIMARY KEY, v text);
INSERT INTO words VALUES (1, '5');
SELECT create_lookup('w', key => 'k', source => 'words', lifetime => 'session', writable => true);
SELECT count(get(NULL::w, g % 2)) FROM generate_series(1, 300) g;
ALTER FOREIGN TABLE w ALTER v TYPE int;
ALTER FOREIGN TABLE w ALTER v TYPE text;
SELECT (get(NULL::w, 1)).v, put((2, '6')::w), (get(NULL::w, 2)).v;
DROP FOREIGN TABLE w;

-- A simple lookup can last one transaction.
ALTER FOREIGN TABLE simple OPTIONS (SET lifetime 'transaction');
SELECT put((1, 1, 1)::simple), has(NULL::simple, 1);
SELECT has(NULL::simple, 1);

-- A load or request that fails leaves nothing that looks complete.
CREATE TABLE divisor (k int, n int);
INSERT INTO divisor VALUES (1, 5), (2, 0);
SELECT create_lookup('q', key => 'k', query => 'SELECT k, 100 / n AS v FROM divisor', lifetime => 'session');
SELECT outcome('SELECT get(NULL::q, 2)');
ALTER FOREIGN TABLE q OPTIONS (mode 'cached');
SELECT outcome('SELECT get(NULL::q, 2)'), outcome('SELECT get(NULL::q, 2)');
UPDATE divisor SET n = 4 WHERE k = 2;
SELECT get(NULL::q, 2);

-- A source that cannot filter is read once.
CREATE FOREIGN TABLE numbers (k int) SERVER files OPTIONS (program 'seq 1 500');
SELECT create_lookup('n', key => 'k', source => 'numbers', mode => 'cached');
SELECT count(get(NULL::n, g)) FROM generate_series(1, 600) g;
SELECT requests, rows_fetched FROM counters WHERE lookup = 'n'::regclass;

-- auto reads a small source whole, asks a large one by key, and turns when that stops paying.
CREATE TABLE big AS SELECT g AS k FROM generate_series(1, 50000) g;
CREATE INDEX ON big (k);
ANALYZE big;
SELECT create_lookup('auto_small', key => 'k', source => 't', mode => 'auto', lifetime => 'session', ttl => 'infinity'),
	   create_lookup('auto_big', key => 'k', source => 'big', mode => 'auto', lifetime => 'session', ttl => 'infinity');
SELECT has(NULL::auto_small, 1), has(NULL::auto_big, 1);
SELECT lookup, rows, loads FROM counters WHERE mode = 'auto';
SELECT count(get(NULL::auto_big, k)) FROM big;
SELECT rows, loads, requests < 25000 FROM counters WHERE lookup = 'auto_big'::regclass;

-- A parallel plan may use a lookup, which stays in the leader.
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT create_lookup('b', key => 'k', source => 'big');
SELECT in_each_mode('b', 'SELECT count(*) FROM big JOIN b USING (k) WHERE big.k % 1000 = 0');
CREATE FUNCTION mislabelled(k int) RETURNS boolean PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN has(NULL::b, k); END';
SET parallel_leader_participation = off;
SELECT count(*) FROM big WHERE mislabelled(k);

-- Dropping a lookup releases it, and DISCARD ALL releases them all.
DROP FOREIGN TABLE auto_big;
SELECT count(*) FROM pg_backend_memory_contexts WHERE ident = 'auto_big';
DISCARD ALL;
SELECT count(*) FROM lookupjoin.stats;
SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'named lookup';
