-- What EXPLAIN shows, and the settings.
\i test/setup.sql

CREATE TABLE src.d AS SELECT g AS k, g % 3 AS j, 'v' || g AS v FROM generate_series(1, 20) g;
CALL expose();
CREATE TABLE m AS SELECT g % 5 AS k, g AS n FROM generate_series(1, 10) g;
ANALYZE m;

-- The node's own lines of EXPLAIN ANALYZE, without what differs between versions.
CREATE FUNCTION analyzed(query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	line text;
BEGIN
	FOR line IN EXECUTE 'EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF, BUFFERS OFF) ' || query LOOP
		EXIT WHEN line ~ '->';
		RETURN NEXT regexp_replace(replace(line, '.00 ', ' '), '[1-9]\d*kB', 'NkB', 'g');
	END LOOP;
END $$;

EXPLAIN (COSTS OFF) SELECT v FROM m JOIN ext.d USING (k);
EXPLAIN (COSTS OFF, VERBOSE)
	SELECT v FROM m LEFT JOIN ext.d ON d.k = m.k AND j IS NOT DISTINCT FROM n AND d.k < n AND v <> 'x'
	WHERE coalesce(v, '') <> 'v2';
SELECT analyzed($$SELECT v FROM m LEFT JOIN ext.d ON d.k = m.k AND j < n$$);
SET lookupjoin.mode = reload;
SELECT analyzed($$SELECT FROM m WHERE EXISTS (SELECT FROM ext.d WHERE d.k = m.k)$$);
EXPLAIN (COSTS OFF, VERBOSE) SELECT v FROM m JOIN ext.d USING (k);
SET lookupjoin.mode = once;
SELECT analyzed($$SELECT FROM m WHERE NOT EXISTS (SELECT FROM ext.d WHERE d.k = m.k)$$);
SELECT key FROM lookup_nodes($$SELECT v FROM m JOIN ext.d USING (k)$$) n, jsonb_object_keys(n) key
WHERE key ~ 'Lookup|Cache|Usage|Join' ORDER BY key COLLATE "C";

-- a plain EXPLAIN does no remote work
CREATE SERVER nowhere FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '/nonexistent');
CREATE USER MAPPING FOR CURRENT_USER SERVER nowhere;
CREATE FOREIGN TABLE ext.gone (k int) SERVER nowhere;
SET lookupjoin.mode = cached;
SELECT * FROM lookup_plan($$SELECT FROM m JOIN ext.gone USING (k)$$);

-- why a lookup side runs as once
CREATE FOREIGN TABLE ext.file (k int) SERVER files OPTIONS (filename '/dev/null');
SELECT mode, note FROM unnest(ARRAY[
	$$SELECT FROM m LEFT JOIN ext.file USING (k)$$,
	$$SELECT FROM m LEFT JOIN ext.d ON greatest(d.k, 1) = m.k$$,
	$$SELECT FROM m LEFT JOIN (SELECT * FROM ext.d LIMIT 3) d USING (k)$$,
	$$SELECT FROM m LEFT JOIN (ext.d CROSS JOIN ext.file f) ON d.k = m.k$$,
	$$SELECT FROM m LEFT JOIN ext.d ON d.k = m.k AND j < random()$$,
	$$SELECT FROM m LEFT JOIN ext.d ON d.k + 1 = m.k AND j NOT IN (SELECT n FROM m)$$,
	$$SELECT FROM m LEFT JOIN src.d TABLESAMPLE bernoulli (50) USING (k)$$]) query,
	lookup_plan(query);

-- a join that is declined says why
SET client_min_messages = debug1;
SELECT count(*) FROM m JOIN ext.d ON d.k < m.k;
SET client_min_messages = warning;

-- so is one with a column whose fields EXPLAIN could not name
SELECT count(*) AS nodes FROM lookup_plan($$WITH w AS MATERIALIZED (SELECT r FROM (VALUES (1, 2), (3, 4)) r)
	SELECT (r).column2 FROM w JOIN m ON k = (r).column1$$);

-- lookupjoin.enabled
CREATE VIEW planned AS SELECT
	(SELECT count(*) FROM lookup_plan($$SELECT FROM m JOIN ext.d USING (k)$$)) AS to_foreign,
	(SELECT count(*) FROM lookup_plan($$SELECT FROM m JOIN src.d USING (k)$$)) AS to_local;
TABLE planned;
SET lookupjoin.enabled = 'Foreign';
TABLE planned;
SET lookupjoin.enabled = false;
TABLE planned;
RESET ALL;

SELECT name, setting, unit, context FROM pg_settings WHERE name LIKE 'lookupjoin.%' ORDER BY 1;
SET lookupjoin.memory_limit = '63kB';
SET lookupjoin.mode = sometimes;
SET lookupjoin.modus = once;
