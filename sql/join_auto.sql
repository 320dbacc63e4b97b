-- Where auto takes the node, how it starts, and what it leaves to PostgreSQL.
\i test/setup.sql

SET max_parallel_workers_per_gather = 0;
CREATE TABLE src.d AS SELECT g AS k, g % 20 AS region, md5(g::text) AS v FROM generate_series(1, 20000) g;
ALTER TABLE src.d ADD PRIMARY KEY (k);
CREATE TABLE src.e AS TABLE src.d;
CALL expose();
CREATE TABLE few AS SELECT g * 9 AS k FROM generate_series(1, 1000) g;
CREATE TABLE many AS SELECT g AS id, g * 7 % 20000 AS k FROM generate_series(1, 50000) g;
ALTER TABLE many ADD PRIMARY KEY (id);
CREATE TABLE region AS SELECT generate_series(0, 19) AS region;
VACUUM ANALYZE src.d, few, many, region;

CREATE FUNCTION starts_as(query text) RETURNS text LANGUAGE sql AS $$
	SELECT coalesce(string_agg(coalesce(n->>'Initial Lookup Mode', n->>'Lookup Mode'), ', '), 'no node')
	FROM lookup_nodes(query, false) n
$$;

-- a foreign table that was never analyzed is not taken for a small one
SELECT starts_as($$SELECT v FROM many JOIN ext.d USING (k)$$);
SELECT final_mode, requests, keys_sent, rows_fetched FROM lookup_run($$SELECT v FROM few JOIN ext.d USING (k)$$);
SELECT rows_fetched FROM lookup_run($$SELECT v FROM few JOIN ext.d USING (k) JOIN region USING (region)$$)
WHERE keys_sent > 0;

-- nor is a remote join of two, least of all one that has to bring their cross product
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE TABLE src.moods (n int, m mood, v text);
CALL expose();
CREATE TABLE huge (n int);
INSERT INTO huge VALUES (1);
ANALYZE huge;
UPDATE pg_class SET reltuples = 1e7 WHERE oid = 'huge'::regclass;
SELECT sends_join($$SELECT d.v, e.v FROM huge JOIN ext.d ON k = n JOIN ext.e ON e.k = d.region$$),
	   sends_join($$SELECT a.v, b.v FROM huge JOIN ext.moods a USING (n) JOIN ext.moods b USING (m)$$);

-- one whose size is known is loaded if most of it is needed
ANALYZE ext.d;
SELECT starts_as($$SELECT v FROM few JOIN ext.d USING (k)$$);
SELECT starts_as($$SELECT v FROM many JOIN ext.d USING (k)$$);

-- a join that the remote server will do itself
ALTER SERVER loop OPTIONS (use_remote_estimate 'true');
SELECT starts_as(q), sends_join(q) FROM (VALUES ('SELECT count(*) FROM ext.d JOIN ext.e USING (k)')) v (q);
ALTER SERVER loop OPTIONS (DROP use_remote_estimate);

-- local tables: in place of a Hash Join, and of a nested loop for IS NOT DISTINCT FROM
SELECT starts_as($$SELECT v FROM many JOIN src.d USING (k)$$);
SELECT starts_as($$SELECT v FROM many JOIN src.d ON d.k IS NOT DISTINCT FROM many.k$$);

-- but not of one index probe, a merge of sorted inputs, or a tiny join
SELECT starts_as($$SELECT v FROM many JOIN src.d USING (k) WHERE id = 5$$);
SELECT starts_as($$SELECT v FROM many JOIN src.d ON d.k = many.id ORDER BY id$$);
SELECT starts_as($$SELECT FROM region a JOIN region b USING (region)$$);

-- nor of index probes that cost about as much as a scan, whichever table comes first
CREATE TABLE wide AS SELECT g AS k, repeat('x', 400) AS v FROM generate_series(1, 20000) g;
ALTER TABLE wide ADD PRIMARY KEY (k);
CREATE TABLE some_keys AS SELECT g * 62 AS k FROM generate_series(1, 320) g;
VACUUM ANALYZE wide, some_keys;
SELECT starts_as($$SELECT v FROM some_keys JOIN wide USING (k)$$),
	   starts_as($$SELECT v FROM wide JOIN some_keys USING (k)$$);
ALTER TABLE wide DROP CONSTRAINT wide_pkey;
SELECT starts_as($$SELECT v FROM some_keys JOIN wide USING (k)$$);

-- in a correlated subquery, the side that does not change is loaded, and only once
CREATE TABLE plain AS TABLE src.d;
ANALYZE plain;
BEGIN;
CALL use_mode('auto', NULL);
SELECT requests, rows_fetched FROM lookup_run($$
	SELECT (SELECT count(*) FROM many JOIN plain USING (k) WHERE id BETWEEN n AND n + 99 AND region = 1)
	FROM generate_series(1, 5) n $$);
COMMIT;

-- when requests prove slow, auto turns to once and loses no row on the way
CREATE VIEW src.slow AS SELECT k, v FROM src.d WHERE k <= 200 AND (SELECT pg_sleep(0.02)) IS NOT NULL;
CALL expose();
SET lookupjoin.batch_size = 10;
SELECT mode, final_mode FROM lookup_run($$SELECT v FROM many JOIN ext.slow USING (k)$$);
SELECT count(*), count(v), sum(id) FROM many LEFT JOIN ext.slow USING (k);
SELECT count(*) FROM many WHERE k BETWEEN 1 AND 200;

-- with many keys to come, a source that small is loaded before any request
SET lookupjoin.batch_size = 1000;
SELECT final_mode, requests, keys_sent FROM lookup_run($$SELECT v FROM many JOIN ext.slow USING (k)$$);
SELECT count(*), count(v), sum(id) FROM many LEFT JOIN ext.slow USING (k);

-- and if the source is too large to load, the rest of that batch is asked for, each key once
CREATE VIEW src.endless AS
	SELECT k, v FROM src.d UNION ALL SELECT -1, '' FROM (SELECT generate_series(1, 1e15::bigint)) g;
CALL expose();
SELECT final_mode, keys_sent, rows_fetched FROM lookup_run($$SELECT v FROM many JOIN ext.endless USING (k)$$);
SELECT count(*), count(*) FILTER (WHERE v = md5(k::text)) AS found, count(*) FILTER (WHERE k > 0) AS present
FROM many LEFT JOIN ext.endless USING (k);
RESET lookupjoin.batch_size;

-- where an array for each key column would bring mostly surplus, the keys are listed
CREATE TABLE src.grid AS SELECT a, b FROM generate_series(1, 100) a, generate_series(1, 100) b;
CALL expose();
SELECT final_mode, requests, rows_fetched < 2500 AS little_surplus
FROM lookup_run($$SELECT FROM generate_series(1, 100) g JOIN ext.grid ON a = g AND b = 101 - g$$);
