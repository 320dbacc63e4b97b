-- A match on any of several keys, or on a list of them, returns each pair once.
\i test/setup.sql
\pset format unaligned
\pset tuples_only on

CREATE TABLE src.d (id, code) AS VALUES (1, 'a'), (2, 'b'), (2, 'c'), (3, NULL), (NULL, 'e'), (NULL, NULL);
INSERT INTO src.d SELECT g, 'x' || g FROM generate_series(10, 3000) g;
CALL expose();
CREATE TABLE m (n, a, b, ref, ids) AS VALUES
	(1, 1, 1, 'a', '{1,1,NULL,2}'::int[]), (2, 2, 3, 'c', '{}'), (3, 9, NULL, 'e', NULL),
	(4, NULL, NULL, NULL, '{{3,9},{9,3}}'), (5, 9, 9, 'z', '{9}'), (6, 1, 2, 'b', '{2}');
ANALYZE m;

CREATE FUNCTION joins(condition text, lookup text DEFAULT 'ext.d') RETURNS SETOF text LANGUAGE sql AS $$
	SELECT array_to_string(ARRAY(SELECT every_mode(format(query, lookup, condition))), ' ')
	FROM unnest(ARRAY['SELECT n, id, code FROM m JOIN %s d ON %s', 'SELECT n, id, code FROM m LEFT JOIN %s d ON %s',
					  'SELECT n FROM m WHERE EXISTS (SELECT FROM %s d WHERE %s)',
					  'SELECT n FROM m WHERE NOT EXISTS (SELECT FROM %s d WHERE %s)']) query
$$;

SELECT joins('id = a OR code = ref');
SELECT joins('id IN (a, b)');
SELECT joins('id = ANY (ids)');
SELECT joins($$(id = ANY (ids) OR code = ref AND n > 1 OR id = 3) AND code IS DISTINCT FROM 'c'$$, 'src.d');
SELECT joins('id = a OR code = ref', '(SELECT DISTINCT * FROM ext.d)');

-- one request has the keys of all arms
SET lookupjoin.mode = cached;
SELECT n->>'Lookup Key', n->'Lookup Requests', n->'Lookup Rows Fetched'
FROM lookup_nodes($$SELECT count(code) FROM m LEFT JOIN ext.d ON id = a OR code = ref$$) n;

-- a value that only its own arm can compute is left to PostgreSQL
SELECT count(*) FROM lookup_plan($$SELECT FROM m JOIN ext.d ON (ref ~ '^\d+$' AND id = ref::int) OR code = ref$$);

-- past the memory limit, and rescanned halfway through a row
RESET lookupjoin.mode;
SET lookupjoin.memory_limit = '64kB';
SELECT every_mode($$SELECT count(*), count(id), sum(id) FROM generate_series(2900, 3100) g LEFT JOIN src.d ON id = g OR code = 'x' || g::text$$);
SELECT every_mode($$SELECT count(*), sum(id) FROM (SELECT g, g - 1 AS h FROM generate_series(2900, 3100) g OFFSET 0) g JOIN src.d ON id IN (g, h)$$);
SELECT every_mode($$SELECT o, (SELECT count(*) FROM (SELECT FROM m LEFT JOIN ext.d ON id = ANY (ids) WHERE n >= o LIMIT 2) j)
	FROM generate_series(1, 7, 3) o$$);
