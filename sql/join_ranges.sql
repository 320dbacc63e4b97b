-- A join by range searches an interval tree, and gives stock's rows.
\i test/setup.sql
\pset format unaligned
\pset tuples_only on

-- Ranges that overlap, touch, repeat, are empty, inverted or open.
CREATE TABLE src.r AS
SELECT g AS id, g % 2 AS k, lo, hi, g % 9 AS length, int4range(lo, greatest(lo, hi)) AS span,
	   date '2024-01-01' + lo AS first, date '2024-01-01' + hi AS last, lpad(lo::text, 3) AS name,
	   set_masklen(inet '10.0.0.0' + lo, 27 + g % 6) AS net
FROM generate_series(1, 120) g, nullif(g * 7 % 100, 14) lo, nullif(lo + g % 9 - 1, 30) hi;
CALL expose();
CREATE TABLE m AS
SELECT g AS n, g % 3 AS k, p, date '2024-01-01' + p AS day, inet '10.0.0.0' + p AS address
FROM generate_series(1, 150) g, nullif(g * 13 % 110, 26) p;
ANALYZE m, src.r;

-- The ranges that a join put in trees.
CREATE FUNCTION indexed(query text) RETURNS SETOF jsonb LANGUAGE sql SET lookupjoin.mode = once AS $$
	SELECT n->'Ranges Indexed' FROM lookup_nodes(query) n
$$;
CREATE FUNCTION joins(condition text, lookup text DEFAULT 'src.r') RETURNS text LANGUAGE sql AS $$
	SELECT format('%s; indexed %s', string_agg(every_mode, ' '), indexed(format('SELECT n, id FROM m LEFT JOIN %s r ON %s', lookup, condition)))
	FROM unnest(ARRAY['SELECT count(*), sum(n * id) FROM m JOIN %s r ON %s', 'SELECT count(*), sum(n * id) FROM m LEFT JOIN %s r ON %s',
					  'SELECT sum(n) FROM m WHERE EXISTS (SELECT FROM %s r WHERE %s)',
					  'SELECT sum(n) FROM m WHERE NOT EXISTS (SELECT FROM %s r WHERE %s)']) query,
		 every_mode(format(query, lookup, condition))
$$;

SELECT joins('p BETWEEN lo AND hi');
SELECT joins('lo < p AND hi > p', 'ext.r');
SELECT joins('m.k = r.k AND p >= lo AND (hi IS NULL OR p < hi)', 'ext.r');
SELECT joins('p >= coalesce(lo, 0) AND coalesce(p::bigint <= hi, true)');
SELECT joins($$day + time '12:00' BETWEEN first AND coalesce(last, current_date)$$);
SELECT joins('day >= first AND day < last + 1');
SELECT joins($$day BETWEEN first - interval '1 day' AND first + interval '1 day'$$);
SELECT joins('p >= lo AND p < lo + length');
SELECT joins('lo BETWEEN p - 1 AND p + 1');
SELECT joins('lpad(p::text, 3) BETWEEN name AND name');
SELECT joins('span @> p');
SELECT joins('lo <@ int4range(p, p + 3)');
SELECT joins('address <<= net');
SELECT joins('net >> address AND m.k = r.k');

SET lookupjoin.mode = once;
EXPLAIN (COSTS OFF) SELECT n, id FROM m LEFT JOIN src.r ON span @> p;
RESET lookupjoin.mode;

-- an end that only the rows past another filter can compute
INSERT INTO src.r (id, lo, length) VALUES (0, 2147483647, 5);
SELECT joins('p >= lo AND p < lo + length');
CREATE TABLE far AS SELECT id, lo::bigint, length::bigint FROM src.r UNION ALL VALUES (-1, 9223372036854775807, 1), (-2, 50, 5000000000000000000);
SELECT joins('p >= lo AND p < lo + length', 'far');
SELECT count(*) FROM lookup_plan('SELECT FROM m LEFT JOIN src.r ON p >= lo AND p < 1000 / length');

-- local times are not in the order of their moments where clocks are put forward
SET timezone = 'Europe/Berlin';
SELECT count(*) FROM indexed('SELECT FROM (SELECT day::timestamptz FROM m OFFSET 0) m LEFT JOIN (SELECT first::timestamp, last::timestamp FROM src.r OFFSET 0) r ON day BETWEEN first AND last');
RESET timezone;

-- bounds that change with each rescan
SELECT every_mode($$SELECT o, (SELECT count(id) FROM m LEFT JOIN src.r ON p >= lo AND p <= coalesce(hi, o)) FROM unnest('{0, 200, 50}'::int[]) o$$);

-- as of a time: the sort gets the first rows and their ties, and no others
CREATE FUNCTION as_of(subquery text) RETURNS text LANGUAGE sql AS $$
	SELECT format('%s; indexed %s', every_mode(query), indexed(query))
	FROM format('SELECT count(id), sum(n * id) FROM m LEFT JOIN LATERAL (%s) r ON true', subquery) query
$$;
SELECT as_of('SELECT id FROM src.r WHERE lo <= p ORDER BY lo DESC, id LIMIT 1');
SELECT as_of('SELECT id FROM src.r WHERE k = m.k AND first < day AND length > 0 ORDER BY first DESC NULLS LAST, id DESC LIMIT 3');
SELECT as_of('SELECT id FROM src.r WHERE p <= hi AND id % 5 <> n % 5 ORDER BY hi, id LIMIT 2');
SELECT every_mode('SELECT sum(n * (SELECT id FROM src.r WHERE length <= p ORDER BY length DESC, id LIMIT 1)) FROM m');
SELECT count(*) FROM indexed('SELECT (SELECT id FROM src.r WHERE lo <= p ORDER BY lo LIMIT 1) FROM m');

-- past the memory limit: a paged table and tree without a key, partitions with one
CREATE TABLE big AS SELECT g AS id, g % 4 AS k, g * 7919 % 6000 * 10 AS lo, g * 7919 % 6000 * 10 + 14 AS hi FROM generate_series(1, 6000) g;
ANALYZE big;
SET lookupjoin.memory_limit = '64kB';
SET lookupjoin.mode = once;
SELECT n->'Ranges Indexed', (n->'Disk Usage')::int > 0, (n->'Peak Memory Usage')::int < 100
FROM unnest('{true, m.k = big.k}'::text[]) equality,
	 lookup_nodes('SELECT n, id FROM m LEFT JOIN big ON n * 300 BETWEEN lo AND hi AND ' || equality) n;
SELECT answer_in('once', NULL, query) = answer_in(NULL, NULL, query), answer_in('cached', NULL, query)
FROM unnest('{true, m.k = big.k}'::text[]) equality,
	 format('SELECT count(id), sum(n * id) FROM m LEFT JOIN big ON n * 300 BETWEEN lo AND hi AND %s', equality) query;
RESET lookupjoin.memory_limit;
RESET lookupjoin.mode;

-- a tree without any range
SELECT joins('p BETWEEN lo AND hi', '(SELECT id, (SELECT NULL::int) AS lo, hi FROM src.r OFFSET 0)');

-- long ranges among short ones, with room to sort all of them, some or none
CREATE TABLE nested AS SELECT id, lo, CASE WHEN id % 500 = 0 THEN hi + id * 3 ELSE hi END AS hi FROM big;
CREATE FUNCTION pairs_within(kb int, condition text) RETURNS text[] LANGUAGE sql SET lookupjoin.memory_limit = '1MB' AS $$
	SELECT set_config('lookupjoin.memory_limit', kb || 'kB', true);
	SELECT CASE WHEN node_runs_in('once', NULL, q) THEN answer_in('once', NULL, q) ELSE '{no node}' END
	FROM concat('SELECT count(*), sum(n * id) FROM (SELECT n, n * 397 AS p FROM m OFFSET 0) m LEFT JOIN nested ON ', condition) q
$$;
SELECT count(DISTINCT pairs_within(kb, condition)),
	   min(pairs_within(kb, condition)) = answer_in(NULL, NULL, 'SELECT count(*), sum(n * id) FROM m LEFT JOIN nested ON n * 397 BETWEEN lo AND hi')
FROM unnest('{200, 400, 500, 600, 800, 1000, 4000}'::int[]) kb,
	 unnest('{p BETWEEN lo AND hi, p::numeric BETWEEN lo::numeric AND hi::numeric}'::text[]) condition;

-- auto takes a large join, but leaves a few probes to an index
CREATE INDEX ON big (lo);
SELECT count(*) FROM lookup_plan('SELECT FROM big a JOIN big b ON a.id BETWEEN b.lo AND b.hi');
SELECT count(*) FROM lookup_plan('SELECT FROM m JOIN big ON lo BETWEEN p AND n');
