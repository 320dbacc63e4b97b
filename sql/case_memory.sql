-- Inputs larger than the memory limit: flat memory, the same order, and no file left.

-- Absent keys count against the limit, so 100 times the input takes no more memory.
\i test/setup.sql
CREATE TABLE src.d AS SELECT md5(g::text) AS k FROM generate_series(1, 100) g;
CALL expose();
\set query 'SELECT count(*), count(d.k) FROM generate_series(1, %s) g LEFT JOIN ext.d ON k = md5(g::text)'
SELECT every_mode(format(:'query', 500));
SELECT DISTINCT answer_in(mode, batch_size, format(:'query', 20000)) FROM modes
WHERE batch_size IS NULL AND mode <> 'reload';
SET lookupjoin.mode = cached;
SET lookupjoin.memory_limit = '64kB';
SELECT main_rows, (n->'Peak Memory Usage')::int <= 64 AS within_limit,
	   (n->'Cache Evictions')::int > 0 AS evicted
FROM unnest('{2000, 200000}'::int[]) main_rows, lookup_nodes(format(:'query', main_rows)) n;

-- Hits, misses and unmatched rows keep the main side's order.
\i test/setup.sql
CREATE TABLE src.d AS SELECT g AS k FROM generate_series(20, 1, -1) g WHERE g % 3 <> 0;
CREATE TABLE m (id int PRIMARY KEY, k int);
INSERT INTO m SELECT g, g * 7 % 20 FROM generate_series(1, 50) g;
CALL expose();
\set query 'SELECT m.id, d.k FROM m LEFT JOIN ext.d USING (k) ORDER BY m.id LIMIT 4 OFFSET 1'
SELECT every_mode(:'query');
-- Also after a spill, where the planner would do anything to avoid a sort.
INSERT INTO src.d SELECT generate_series(100, 20000);
SET lookupjoin.memory_limit = '64kB';
SET enable_sort = off;
SELECT every_mode(:'query');
SET lookupjoin.mode = once;
SELECT spilled FROM lookup_run(:'query');

-- One key's rows alone exceed the limit.
\i test/setup.sql
CREATE TABLE src.d AS SELECT CASE WHEN g <= 3000 THEN 0 ELSE g END AS k, repeat('p', 300) AS pad
FROM generate_series(1, 6000) g;
CREATE TABLE m (k) AS VALUES (0), (4000), (0), (1);
CALL expose();
SET work_mem = '64kB';
SET lookupjoin.memory_limit = '64kB';
\set query 'SELECT count(*), sum(length(pad)) FROM m LEFT JOIN ext.d USING (k)'
SELECT every_mode(:'query');
SET lookupjoin.mode = once;
SELECT spilled FROM lookup_run(:'query');

-- Spill files obey temp_file_limit, and go when the query fails or is canceled.
CREATE VIEW own_files AS
	SELECT FROM pg_ls_tmpdir() WHERE name LIKE format('pgsql_tmp%s.%%', pg_backend_pid());
\set VERBOSITY sqlstate
SET temp_file_limit = '100kB';
:query;
RESET temp_file_limit;
SELECT count(*) FROM own_files;
SELECT CASE WHEN pad <> '' AND EXISTS (TABLE own_files) THEN pg_cancel_backend(pg_backend_pid()) END
FROM m LEFT JOIN ext.d USING (k);
SELECT count(*) FROM own_files;
:query;
