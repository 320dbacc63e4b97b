-- Named lookups within their memory limit.
\i test/named_setup.sql

CREATE TABLE t AS SELECT g AS k, md5(g::text) AS v FROM generate_series(1, 20000) g;
CREATE INDEX ON t (k);
CREATE VIEW usage AS
	SELECT lookup, rows, memory_bytes <= 80 * 1024 AS within_limit, disk_bytes > 0 AS on_disk, evictions > 0 AS evicted FROM stats;

-- once spills, and still answers by key.
SELECT create_lookup('l', key => 'k', source => 't', mode => 'once', lifetime => 'session', ttl => 'infinity', memory_limit => '64kB');
SELECT count(*) FROM t WHERE (get(NULL::l, k)).v = v;
SELECT count(*) FROM t JOIN l USING (k, v);
SELECT count(DISTINCT v) FROM l;
TABLE usage;
SELECT free('l');
SELECT count(*) FROM pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp' || pg_backend_pid() || '.%';

-- Unless it may not.
ALTER FOREIGN TABLE l OPTIONS (spill 'false');
SELECT get(NULL::l, 1);
ALTER FOREIGN TABLE l OPTIONS (DROP spill, DROP memory_limit);
SET lookupjoin.named_memory_limit = '64kB';
SET lookupjoin.spill = off;
SELECT get(NULL::l, 1);
\echo :LAST_ERROR_SQLSTATE
RESET lookupjoin.spill;

-- cached evicts instead.
ALTER FOREIGN TABLE l OPTIONS (SET mode 'cached');
SELECT count(*) FROM t WHERE k <= 3000 AND (get(NULL::l, k)).v = v;
SELECT count(*) FROM t JOIN l USING (k, v);
SELECT within_limit, on_disk, evicted FROM usage;
DROP FOREIGN TABLE l;

-- One key's rows may exceed the limit, and so may one row.
SELECT create_lookup('skewed', key => 'odd', on_duplicate => 'all',
	query => $$SELECT k % 2 AS odd, v FROM t UNION ALL SELECT 2, string_agg(v, '') FROM t$$);
SELECT in_each_mode('skewed', $$SELECT match_count(NULL::skewed, 1), length((get(NULL::skewed, 2)).v),
	(SELECT count(DISTINCT v) FROM generate_series(0, 3) g JOIN skewed ON odd = g)$$);
DROP FOREIGN TABLE skewed;

-- A simple lookup spills too, also under a scan and a savepoint.
CREATE FOREIGN TABLE s (k int, v text) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
INSERT INTO s SELECT * FROM t WHERE k <= 300;
BEGIN;
UPDATE s SET v = repeat(v, 10);
INSERT INTO s SELECT * FROM t WHERE k > 300;
SELECT count(*), sum(length(v)) FROM s;
TABLE usage;
ROLLBACK;
SELECT count(*) FROM s JOIN t USING (k, v);
TABLE usage;

-- A write that finds the disk full loses nothing.
SET temp_file_limit = '256kB';
SELECT left(outcome('INSERT INTO s SELECT * FROM t'), 33);
RESET temp_file_limit;
SELECT count(*), count(t.k) FROM s LEFT JOIN t USING (k, v);

-- Memory follows the live rows, not the writes: in one statement, and in many subtransactions.
RESET lookupjoin.named_memory_limit;
TRUNCATE s;
BEGIN;
SELECT count(put((g % 10, g)::s)) FROM generate_series(1, 100000) g;
TABLE usage;
SELECT count(put((g, g)::s)), sum(remove(NULL::s, g)) FROM generate_series(100, 100000) g;
TABLE usage;
DO $$
BEGIN
	FOR i IN 1 .. 20000 LOOP
		BEGIN
			PERFORM put((i % 10, 1 / (i % 3))::s), 1 / (i % 2);
		EXCEPTION WHEN division_by_zero THEN
		END;
	END LOOP;
END $$;
TABLE usage;
COMMIT;

-- The statistics count what each lookup takes, in a transaction and after it.
CREATE VIEW accounted AS
	SELECT sum(memory_bytes) > 0.9 * (SELECT sum(total_bytes) FROM pg_backend_memory_contexts
									  WHERE name LIKE 'lookupjoin%' OR name = 'named lookup')
	FROM stats;
SELECT count(create_lookup('small' || g, key => 'k', source => 't', mode => 'cached', lifetime => 'session'))
FROM generate_series(1, 50) g;
BEGIN;
SELECT count(*) FROM generate_series(1, 50) g WHERE outcome(format('SELECT get(NULL::small%s, 1)', g)) = 'ok';
TABLE accounted;
COMMIT;
TABLE accounted;

-- Memory follows the live rows of a source that is mostly duplicates.
SELECT create_lookup('few', key => 'k', query => 'SELECT k % 10 AS k, v FROM t', on_duplicate => 'last', lifetime => 'session');
SELECT refresh('few');
SELECT * FROM usage WHERE lookup = 'few'::regclass;
