-- What a lookup join asks of a foreign table: few requests, and only the rows it needs.

-- Ten distinct keys are one request, with default options and no remote statistics.
\i test/setup.sql
CREATE TABLE src.d AS SELECT g AS k, g * 2 AS v FROM generate_series(1, 5000) g;
CREATE TABLE m AS SELECT g % 10 * 100 + 1 AS k FROM generate_series(1, 200) g;
CALL expose();
\set query 'SELECT count(*), sum(v) FROM m JOIN ext.d USING (k)'
SELECT every_mode(:'query');
SET lookupjoin.totals = off;
SELECT requests, rows_fetched FROM lookup_run(:'query');
RESET lookupjoin.totals;

-- Keys from an array parameter, in a generic plan that runs three times.
\i test/setup.sql
CREATE TABLE src.d AS SELECT generate_series(1, 1000) AS k;
CALL expose();
SET plan_cache_mode = force_generic_plan;
PREPARE p(int[]) AS SELECT count(*) FROM unnest($1) u (k) JOIN ext.d USING (k);
SELECT every_mode($$CREATE TABLE a AS EXECUTE p('{3,3,9,2000}')$$,
				  $$CREATE TABLE b AS EXECUTE p('{}')$$,
				  $$CREATE TABLE c AS EXECUTE p('{NULL,5}')$$,
				  $$SELECT * FROM a, b, c$$);

-- postgres_fdw keeps a filter on a user's type local, so the table is read once.
CREATE TYPE src.digit AS ENUM ('one', 'two', 'three');
CREATE TABLE src.e AS SELECT unnest(enum_range(NULL::src.digit)) AS k;
CREATE TABLE m AS TABLE src.e;
CALL expose();
\set query 'SELECT count(*) FROM m JOIN ext.e USING (k)'
SELECT every_mode(:'query');
SET lookupjoin.mode = cached;
SET lookupjoin.batch_size = 1;
SELECT n->>'Final Lookup Mode' AS mode, n ? 'Lookup Note' AS says_why,
	   n->'Lookup Rows Fetched' AS rows_fetched
FROM lookup_nodes(:'query') n;

-- A request is capped by its number of keys, and by their size.
\i test/setup.sql
CREATE TABLE src.d AS SELECT repeat('k', 200) || g AS k FROM generate_series(1, 3000) g;
CREATE TABLE m AS SELECT repeat('k', 200) || g AS k FROM generate_series(1, 2001) g;
CREATE INDEX ON src.d (k);
CALL expose();
\set query 'SELECT count(*) FROM m JOIN ext.d USING (k)'
SELECT every_mode(:'query');
SET lookupjoin.mode = cached;
SET lookupjoin.batch_size = 100;
SELECT keys_sent, requests >= 21 AS capped FROM lookup_run(:'query');
RESET lookupjoin.batch_size;
SET lookupjoin.memory_limit = '1GB';
SELECT keys_sent, requests > 1 AS capped FROM lookup_run(
	$$SELECT count(*) FROM generate_series(1, 20) g JOIN ext.d ON k = repeat('k', 1000000) || g$$);

-- A composite key: a request may bring surplus rows, which are no other key's answer.
\i test/setup.sql
CREATE TABLE src.d AS SELECT a, b FROM generate_series(1, 60) a, generate_series(1, 60) b;
CREATE TABLE m AS SELECT g AS a, 61 - g AS b FROM generate_series(1, 60) g;
CALL expose();
\set query 'SELECT count(*), sum(d.a + d.b) FROM m JOIN ext.d USING (a, b)'
SELECT every_mode(:'query');
SET lookupjoin.mode = cached;
SELECT rows_fetched < 3600 AS fewer_than_all FROM lookup_run(:'query');
-- These keys were surplus to the requests before them.
INSERT INTO m SELECT g, 60 - g FROM generate_series(1, 59) g;
SELECT every_mode(:'query');

-- Each request starts the wrapper's scan afresh.
\i test/setup.sql
CREATE TABLE src.d AS SELECT g % 4 AS k, g AS v FROM generate_series(1, 12) g;
CREATE TABLE m (k) AS VALUES (3), (1), (2), (1);
CALL expose();
\set query 'SELECT count(*), sum(v) FROM m JOIN ext.d USING (k)'
SELECT every_mode(:'query');
SELECT answer_in('cached', 2, :'query');

-- A source that cannot filter is read once, whatever the mode and the batch size.
\i test/setup.sql
CREATE FOREIGN TABLE ext.f (k int) SERVER files OPTIONS (program 'seq 1 500');
CREATE TABLE m AS SELECT g * 2 AS k FROM generate_series(1, 300) g;
\set query 'SELECT count(*), count(f.k) FROM m LEFT JOIN ext.f USING (k)'
SELECT every_mode(:'query');
SELECT DISTINCT answer_in(mode, batch_size,
	format('SELECT final_mode, rows_fetched FROM lookup_run(%L)', :'query'))
FROM modes;

-- Under LIMIT, the first requests are small.
\i test/setup.sql
CREATE TABLE src.d AS SELECT g % 100 + 2 AS k FROM generate_series(1, 5000) g;
CREATE TABLE m (k int PRIMARY KEY);
INSERT INTO m SELECT generate_series(1, 100);
CALL expose();
\set query 'SELECT m.k FROM m JOIN ext.d USING (k) ORDER BY m.k LIMIT 1'
SELECT every_mode(:'query');
SET lookupjoin.mode = cached;
SELECT rows_fetched <= 500 AS few FROM lookup_run(:'query');
