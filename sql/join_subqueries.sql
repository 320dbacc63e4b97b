-- Correlated subqueries and LATERAL ask a foreign table in batches, and keep their meaning.
\i test/setup.sql
\pset format unaligned
\pset tuples_only on

CREATE TABLE src.c AS SELECT g AS id, 'name ' || g AS name, g % 7 AS land FROM generate_series(1, 150) g;
CREATE TABLE src.a AS SELECT g % 120 AS c, g AS since, 'city ' || g AS city FROM generate_series(1, 300) g;
CREATE TABLE src.land AS SELECT g AS id, 'land ' || g AS name FROM generate_series(0, 6) g;
CALL expose();
CREATE TABLE o AS SELECT g AS n, nullif(g * 7 % 170, 21) AS c FROM generate_series(1, 200) g;
ANALYZE o;

CREATE FUNCTION batch_nodes(statement text) RETURNS SETOF jsonb LANGUAGE sql AS $$
	SELECT jsonb_path_query(plan_of(statement, true), 'strict $.** ? (@."Custom Plan Provider" == "LookupBatch")') - 'Plans'
$$;

/*
 * Checks that auto and cached give stock's rows, in its order.  Returns how many those are,
 * and each LookupBatch's calls and requests in auto.  Every effect is undone.
 */
CREATE FUNCTION batched(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	stock text[] := answer_in(NULL, NULL, statement);
	answer text[];
	runs text;
BEGIN
	IF answer_in('cached', NULL, statement) <> stock OR answer_in('cached', 3, statement) <> stock THEN
		RAISE WARNING 'wrong rows in the cached mode';
	END IF;
	BEGIN
		EXECUTE format('WITH answer AS (%s) SELECT ARRAY(SELECT (answer.*)::text FROM answer)', statement) INTO answer;
		RAISE SQLSTATE 'LJ001';
	EXCEPTION WHEN SQLSTATE 'LJ001' THEN
		IF answer <> stock THEN
			RAISE WARNING 'wrong rows in auto';
		END IF;
	END;
	SELECT string_agg(concat((n->'Cache Hits')::int + (n->'Cache Misses')::int, ' calls in ', n->'Lookup Requests',
							 ': ' || (n->>'Lookup Note')), ', ')
	INTO runs FROM batch_nodes(statement) n;
	RAISE SQLSTATE 'LJ001';
EXCEPTION WHEN SQLSTATE 'LJ001' THEN
	RETURN format('%s rows; %s', cardinality(stock), coalesce(runs, 'not batched'));
END $$;

-- the places where a subquery can stand
SELECT batched('SELECT n, (SELECT name FROM ext.c WHERE id = o.c) FROM o');
SELECT batched('SELECT n, (SELECT count(*) FROM ext.a WHERE a.c = o.c), ARRAY(SELECT city FROM ext.a WHERE a.c = o.c ORDER BY since) FROM o');
SELECT batched('SELECT n FROM o WHERE (SELECT land FROM ext.c WHERE id = o.c) = 3');
SELECT batched('SELECT n FROM o WHERE n > 190 OR EXISTS (SELECT FROM ext.a WHERE a.c = o.c AND since > n)');
SELECT batched('SELECT sum((SELECT land FROM ext.c WHERE id = o.c)) FROM o');
SELECT batched('SELECT c, count(*), (SELECT name FROM ext.c WHERE id = o.c) FROM o GROUP BY c');
SELECT batched('SELECT n, unnest(ARRAY(SELECT since FROM ext.a WHERE a.c = o.c ORDER BY 1)) FROM o');
SELECT batched('SELECT n, rank() OVER (ORDER BY n), (SELECT name FROM ext.c WHERE id = o.c) FROM o');
SELECT batched('UPDATE o SET c = (SELECT land FROM ext.c WHERE id = o.c) RETURNING *');
SELECT batched('UPDATE o SET (n, c) = (SELECT id, land FROM ext.c WHERE id = o.c) RETURNING *');
SELECT batched('SELECT n, j::text FROM o LEFT JOIN LATERAL (SELECT json_agg(city ORDER BY since) FROM ext.a WHERE a.c = o.c) j ON true');
SELECT batched('SELECT n, city FROM o, LATERAL (SELECT city FROM ext.a WHERE a.c = o.c AND since <= n ORDER BY since DESC LIMIT 1) a');
SELECT batched('SELECT n, (SELECT max(city) FROM ext.a JOIN ext.c ON id = a.c WHERE id = o.c) FROM o');
SELECT batched('SELECT n, (SELECT count(*) FROM ext.c WHERE id = ANY (ids)) FROM (SELECT n, ARRAY[c, n] AS ids FROM o OFFSET 0) o');
SELECT batched($$WITH RECURSIVE t (id, depth) AS (SELECT c, 0 FROM o UNION ALL
	SELECT (SELECT land + id FROM ext.c WHERE c.id = t.id), depth + 1 FROM t WHERE depth < 2) TABLE t$$);

-- one inside another: the outer one's batch gives the keys of the inner one's
SELECT batched($$SELECT n, (SELECT json_agg((SELECT name FROM ext.c WHERE id = a.since) ORDER BY since)::text
							FROM ext.a WHERE a.c = o.c) FROM o$$);

-- a join inside asks for the keys of its coming runs too
SET lookupjoin.mode = cached;
SELECT batched(query), n->'Lookup Requests'
FROM format('SELECT g, (SELECT sum(land) FROM o JOIN ext.c ON id = o.c WHERE n BETWEEN g AND g) FROM generate_series(1, 100) g') query,
	 lookup_nodes(query) n;

-- what PostgreSQL would hash is asked by key
CREATE TABLE src.large AS SELECT g AS id, g % 3 AS part FROM generate_series(0, 100000, 2) g;
CREATE INDEX ON src.large (id);
CALL expose();
ANALYZE src.large, ext.large;
SELECT batched(query), (SELECT concat(n->'Lookup Requests', ' requests, ', n->'Lookup Rows Fetched', ' rows') FROM lookup_nodes(query) n)
FROM unnest(ARRAY['n > 190 OR EXISTS (SELECT FROM ext.large WHERE id = c)',
				  'CASE WHEN n < 99 THEN NOT EXISTS (SELECT FROM ext.large WHERE part = 1 AND id = c) END',
				  'n = 1 OR (c, 1) IN (SELECT id, part FROM ext.large)',
				  'n = 1 OR c NOT IN (SELECT id FROM ext.large)']) test,
	 concat('SELECT n FROM o WHERE ', test) query;
SELECT count(*) FROM lookup_nodes('WITH w AS MATERIALIZED (SELECT FROM o WHERE n = 1 OR EXISTS (SELECT FROM ext.large WHERE id = c)) TABLE w');
RESET lookupjoin.mode;

EXPLAIN (COSTS OFF) SELECT n, (SELECT name FROM ext.c WHERE id = o.c) FROM o WHERE n > 5;

-- two rows are an error, but only in a subquery that is reached
SELECT n, (SELECT city FROM ext.a WHERE a.c = o.c) FROM o;
SELECT batched('SELECT n, CASE WHEN c + 0 >= 120 THEN (SELECT city FROM ext.a WHERE a.c = o.c) END FROM o');

-- so is a remote error; a guard that cannot fail keeps its keys out of the batch
SELECT batched('SELECT n, CASE WHEN n + 0 <> 20 THEN (SELECT name FROM ext.c WHERE id = 100 / (n - 20)) END FROM o');
SELECT batched('SELECT n, CASE WHEN n <> 20 THEN (SELECT name FROM ext.c WHERE id = 100 / (n - 20)) END FROM o');
\set VERBOSITY terse
SELECT count((SELECT name FROM ext.c WHERE id = 100 / (n - 20))) FROM o;
\set VERBOSITY default

-- no row is read ahead that could fail or have an effect, unless it is sure to be wanted
SELECT batched('SELECT n, city FROM o, LATERAL (SELECT city FROM ext.a WHERE a.c = o.c OFFSET 0) a WHERE 1 / (n - 9) < 1 LIMIT 12');
SELECT batched('SELECT n, (SELECT name FROM ext.c WHERE id = o.c) FROM o WHERE 1 / (n - 41) < 1 LIMIT 40');
CREATE SEQUENCE s;
SELECT count(*) FROM batch_nodes($$SELECT (SELECT name FROM ext.c WHERE id = o.c) FROM o WHERE nextval('s') > 0$$);
SELECT count(*) FROM batch_nodes($$SELECT (SELECT name FROM ext.c WHERE id = o.c FOR UPDATE) FROM o$$);

-- a LIMIT still bounds the sort below it
SELECT jsonb_path_query(plan_of('SELECT (SELECT name FROM ext.c WHERE id = o.c) FROM o ORDER BY c LIMIT 30', true), 'strict $.**."Sort Method"');

-- keys stay text, and equal keys that differ are asked apart
CREATE TABLE src.t (name, "a$1") AS VALUES ('$1', 1), ('o''n', 2), ('"\', 3), ('NULL', 4), ('{,}', 5), (NULL, 6);
CALL expose();
SELECT batched($$SELECT (SELECT sum("a$1") FROM ext.t WHERE name = o.name OR name = '$1' AND o.name IS NULL)
				 FROM (SELECT name FROM src.t, generate_series(1, 3) OFFSET 0) o$$);
SELECT batched('SELECT (SELECT sum(id * x)::text FROM ext.c WHERE id < x) FROM unnest(ARRAY[2.0, 2.0, 2.00, 2, 3.000]) x');
SET datestyle = 'SQL, DMY';
SET extra_float_digits = -10;
SELECT batched($$SELECT (SELECT count(*) FROM ext.c WHERE date '2024-01-01' + id < d AND id > f)
				 FROM (SELECT date '2024-02-01' + n AS d, n - float8 '1e-9' AS f FROM o WHERE n < 30 OFFSET 0) o$$);
RESET datestyle;
RESET extra_float_digits;

-- keys with many rows, of which the subquery wants one: a small batch finds that out
CREATE TABLE src.heavy AS SELECT g % 20 AS k, g AS v FROM generate_series(1, 30000) g;
CALL expose();
CREATE FUNCTION is_fine(int) RETURNS boolean LANGUAGE plpgsql STABLE AS 'BEGIN RETURN true; END';
SELECT n->'Lookup Requests', n->'Lookup Rows Fetched'
FROM unnest('{v > g, is_fine(v)}'::text[]) test,
	 batch_nodes(format('SELECT EXISTS (SELECT FROM ext.heavy WHERE k >= g AND %s) FROM generate_series(0, 19) g', test)) n;

-- within the memory limit, with wide rows, and with keys that do not fit
CREATE TABLE src.wide AS SELECT g % 50 AS k, g, repeat('x', CASE WHEN g % 50 = 30 THEN 40000 ELSE g END) AS pad FROM generate_series(1, 500) g;
CALL expose();
\set wide '''SELECT n, (SELECT md5(string_agg(pad, $$ $$ ORDER BY g)) FROM (SELECT * FROM ext.wide WHERE k = n % 50 OFFSET 0) w) FROM o'''
SELECT batched(:wide) ~ '^200 rows; 200 calls';
SET lookupjoin.memory_limit = '64kB';
SELECT batched(:wide) ~ '^200 rows; 200 calls';
SELECT (n->'Peak Memory Usage')::int <= 100, (n->'Cache Evictions')::int > 0 FROM batch_nodes(:wide) n;
RESET lookupjoin.memory_limit;

-- each run sees the remote writes before it, as in stock
CREATE FUNCTION rename_all(n int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
	UPDATE ext.c SET name = 'renamed' WHERE n = 20;
	RETURN n;
END $$;
SELECT batched('SELECT rename_all(n), (SELECT name FROM ext.c WHERE id = o.c) FROM o');
SELECT batched('INSERT INTO ext.a SELECT 1, (SELECT count(*) FROM ext.a WHERE a.c = n / n) FROM o RETURNING since');

-- a cursor can still scroll, and be the target of CURRENT OF
BEGIN;
DECLARE k CURSOR FOR SELECT n, (SELECT name FROM ext.c WHERE id = o.c) FROM o;
MOVE 10 k;
FETCH BACKWARD k;
UPDATE o SET c = 0 WHERE CURRENT OF k RETURNING n;
ROLLBACK;

-- a generic plan, and the settings that turn batches off
PREPARE p (int) AS SELECT count((SELECT name FROM ext.c WHERE id = o.c AND land = $1)) FROM o;
SET plan_cache_mode = force_generic_plan;
EXECUTE p (1);
EXECUTE p (2);
SELECT n->'Lookup Requests' FROM batch_nodes('EXECUTE p (3)') n;
RESET plan_cache_mode;
SELECT answer_in(mode, NULL, $$SELECT count(*) FROM batch_nodes('SELECT (SELECT name FROM ext.c WHERE id = o.c) FROM o')$$)
FROM unnest('{NULL, once, reload, cached}'::text[]) mode;

-- the values of rows that a barrier hides are sent nowhere
CREATE VIEW shown WITH (security_barrier) AS SELECT * FROM o WHERE (SELECT land FROM ext.c WHERE id = o.c) = 3;
SELECT n->'Lookup Keys Sent' FROM batch_nodes('SELECT (SELECT count(*) FROM ext.a WHERE since = n) FROM shown') n;
