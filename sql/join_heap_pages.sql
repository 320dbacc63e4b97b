-- Rows that are taken straight from a heap page are the ones that the scan would give.
\i test/setup.sql

-- every length and alignment, with NULLs, short, long and toasted values, over many pages
CREATE TABLE m (flag bool, big int8, note text, small int2, id uuid, ratio float8,
				letter "char", label name, span interval, list int8[], tid tid, k int)
	WITH (autovacuum_enabled = off);
INSERT INTO m
SELECT nullif(g % 3, 0) = 1, nullif(g % 5, 0) * -10000000000,
	   CASE WHEN g % 97 = 0 THEN (SELECT string_agg(md5(i::text), '') FROM generate_series(1, g) i)
			WHEN g % 7 > 0 THEN repeat('n', g % 140) END,
	   -nullif(g % 11, 0), CASE WHEN g % 4 > 0 THEN md5(g::text)::uuid END, nullif(g % 6, 0) / 4.0,
	   chr(97 + g % 26), CASE WHEN g % 9 = 0 THEN 'l' || g END, nullif(g % 8, 0) * interval '1 day',
	   array_fill(g::int8, ARRAY[g % 17]), format('(%s,1)', g)::tid, nullif(g % 40, 13)
FROM generate_series(1, 400) g;
CREATE TABLE d AS SELECT g AS k, 'v' || g AS v FROM generate_series(1, 30) g;
ANALYZE m, d;

CREATE VIEW joined AS
SELECT concat_ws('|', flag, big, note, small, id, ratio, letter, label, span, list, tid, v) AS line
FROM m LEFT JOIN d USING (k);
SELECT count(*), count(DISTINCT line) AS different FROM every_mode('TABLE joined') line;

-- the same table as the lookup side, and a key that is computed
SELECT count(*) FROM every_mode($$SELECT v, note, id, list FROM d LEFT JOIN m USING (k)$$);
SELECT every_mode($$SELECT count(v), sum(length(note)) FROM m LEFT JOIN d ON d.k = m.k + small$$);

-- dead and updated tuples, and a whole page of them
DELETE FROM m WHERE k % 5 = 0 OR ctid < '(1,0)';
UPDATE m SET k = k + 1 WHERE k % 7 = 0;
SELECT count(*) = (SELECT count(*) FROM m) AS all_rows FROM every_mode('TABLE joined');

-- tuples that are older than a column, among newer ones; with a default; after a drop
CREATE TABLE grown AS SELECT g AS k FROM generate_series(1, 6) g;
ALTER TABLE grown ADD extra text;
UPDATE grown SET extra = 'new' WHERE k % 2 = 0;
SELECT every_mode($$SELECT k, extra, v FROM grown LEFT JOIN d USING (k)$$);
ALTER TABLE grown ADD filled int DEFAULT 7;
SELECT every_mode($$SELECT sum(filled), count(v) FROM grown LEFT JOIN d USING (k)$$);
ALTER TABLE grown DROP extra;
SELECT every_mode($$SELECT sum(filled), count(v) FROM grown LEFT JOIN d USING (k)$$);

-- a temporary table, rescanned from the middle of a page
CREATE TEMP TABLE t AS SELECT g AS k FROM generate_series(1, 500) g;
SELECT every_mode($$
	SELECT n, (SELECT sum(k) FROM (SELECT k, v FROM t LEFT JOIN d USING (k) LIMIT n) j)
	FROM unnest('{3, 300, 1, 600, 2}'::int[]) n $$);

-- EXPLAIN and the table's statistics count every row
SET lookupjoin.mode = once;
BEGIN;
SELECT pg_stat_get_xact_tuples_returned('t'::regclass) AS before \gset
SELECT jsonb_path_query(plan_of('SELECT v FROM t LEFT JOIN d USING (k)', true),
	'$[0].Plan ? (@."Custom Plan Provider" == "LookupJoin").Plans[*]."Actual Rows"')::int AS rows;
SELECT pg_stat_get_xact_tuples_returned('t'::regclass) - :before AS returned;
COMMIT;
DROP TABLE t;

-- with the switch off, every row goes through the scan
SELECT md5(string_agg(line, ',')) AS direct FROM every_mode('TABLE joined') line \gset
SET lookupjoin.direct_heap_read = off;
SELECT md5(string_agg(line, ',')) = :'direct' AS same FROM every_mode('TABLE joined') line;
RESET lookupjoin.direct_heap_read;

-- Stock's rows, if a load gives the same.  A request for each of these rows would take minutes.
CREATE FUNCTION loaded(statement text) RETURNS text[] LANGUAGE sql AS $$
	SELECT rows FROM answer_in(NULL, NULL, statement) rows
	WHERE rows = answer_in('once', NULL, statement) AND rows = answer_in('cached', NULL, statement)
	  AND node_runs_in('once', NULL, statement)
$$;

-- a lookup side with few keys drops main rows on their page, whatever the keys' widths
CREATE TABLE many AS SELECT nullif(repeat('n', g % 150), '') AS note, nullif(g % 5000 - 2500, 7)::int2 AS k, g AS n
	FROM generate_series(1, 40000) g;
CREATE TABLE few (k) AS VALUES (-2500::int8), (-1), (-1), (0), (7), (2499), (65536), (NULL);
ANALYZE many, few;
SELECT loaded($$SELECT count(*), sum(n), sum(length(note)) FROM many JOIN few USING (k)$$);
SELECT loaded($$SELECT count(*) FROM many WHERE NOT EXISTS (SELECT FROM few WHERE few.k = many.k)$$);
SELECT loaded($$SELECT (SELECT count(note) FROM many WHERE k IN (SELECT k + g FROM few)) FROM generate_series(0, 2) g$$);
-- and gives that up when it has more keys than were expected
INSERT INTO few SELECT generate_series(1, 2000);
SELECT loaded($$SELECT count(*), sum(n) FROM many JOIN few USING (k)$$);

-- in a chain, each join takes its rows from the chunks of the one below
CREATE TABLE twice AS SELECT g / 2 AS k, 'w' || g AS w FROM generate_series(2, 5) g UNION ALL SELECT 9, NULL;
CREATE VIEW chained AS
SELECT n, note, a.v AS a, w, b.v AS b FROM many
LEFT JOIN d a ON a.k = n % 40 LEFT JOIN twice t ON t.k = many.k LEFT JOIN d b ON b.k = many.k
WHERE NOT EXISTS (SELECT FROM few WHERE few.k = n);
SELECT loaded($$SELECT count(*), count(a), count(w), count(b) FROM chained$$);
SELECT loaded($$SELECT md5(string_agg(chained::text, '' ORDER BY n, w)) FROM chained$$);
SELECT loaded($$SELECT (SELECT count(a.v || b.v || c.v) FROM many LEFT JOIN d a ON a.k = many.k AND a.k > g
	LEFT JOIN d b ON b.k = many.k LEFT JOIN d c ON c.k = many.k) FROM unnest('{0, 10, 29}'::int[]) g$$);
SET lookupjoin.mode = once;
SELECT (n->'Actual Rows')::int AS rows FROM lookup_nodes('SELECT a.v, b.v FROM many JOIN d a USING (k) LEFT JOIN d b ON b.k = n') n;
