-- Subqueries, views and joins are asked by key, wherever the key gets down to their tables.
\i test/setup.sql
\pset format unaligned
\pset tuples_only on

CREATE TABLE src.customer AS
	SELECT g AS id, 'User' || g AS email, md5(g::text)::uuid AS token, g % 4 AS country FROM generate_series(1, 300) g;
CREATE TABLE src.address AS SELECT 1 + g / 3 AS id, g AS since FROM generate_series(0, 599) g;
CREATE TABLE src.amount (n) AS VALUES (1.0), (1.00), (2.5);
CALL expose();
CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host :'HOST', port :'PORT', dbname :'DBNAME');
CREATE USER MAPPING FOR PUBLIC SERVER other OPTIONS (user :'USER');
CREATE FOREIGN TABLE far_address (id int, since int) SERVER other OPTIONS (schema_name 'src', table_name 'address');
CREATE TABLE m (k) AS VALUES (2), (2), (7), (250), (999), (NULL);
CREATE TABLE served (country) AS VALUES (2);
ANALYZE m, served;

-- The rows of a left join, and how the cached mode got them.
CREATE FUNCTION ask(side text, condition text DEFAULT 's.id = m.k') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	query text := format('SELECT m.k, s.v FROM m LEFT JOIN %s s ON %s', side, condition);
	result text := array_to_string(ARRAY(SELECT every_mode(query)), ' ');
BEGIN
	CALL use_mode('cached', NULL);
	RETURN (SELECT format('%s: %s, %s rows', result, coalesce(n->>'Lookup Note', n->>'Final Lookup Mode'), n->'Lookup Rows Fetched')
			FROM lookup_nodes(query) n LIMIT 1);
END $$;

-- grouped, ranked and combined
SELECT ask($$(SELECT id, count(*) AS v FROM ext.address GROUP BY id)$$);
SELECT ask($$(SELECT DISTINCT id, since / 100 AS v FROM ext.address)$$);
SELECT ask($$(SELECT DISTINCT ON (id) id, since AS v FROM ext.address ORDER BY id, since DESC)$$);
SELECT ask($$(SELECT id, since AS v, rank() OVER (PARTITION BY id ORDER BY since) AS r FROM ext.address)$$, 's.id = m.k AND r = 1');
SELECT ask($$(SELECT id, country AS v FROM ext.customer UNION SELECT id, 2 FROM far_address)$$);
SELECT ask($$(SELECT id, 1 AS v FROM ext.customer INTERSECT SELECT id, 1 FROM ext.address)$$);
SELECT ask($$(SELECT id, 1 AS v FROM ext.customer EXCEPT SELECT id, 1 FROM ext.address)$$);
SELECT ask($$(WITH w AS MATERIALIZED (SELECT 1 AS one) SELECT id, one AS v FROM ext.address, w EXCEPT ALL SELECT id, 1 FROM ext.customer)$$);
SELECT ask($$(WITH w AS (SELECT id, max(since) AS v FROM src.address GROUP BY id) TABLE w)$$);

-- the filters that the planner has moved inside still hold
SELECT ask($$(SELECT id, max(since) AS v FROM ext.address GROUP BY id)$$, 's.id = m.k AND s.v > 10');
SELECT every_mode($$SELECT k, v FROM m JOIN (SELECT id, id / 2 * 2 AS even, count(*) AS v FROM ext.address GROUP BY id) s
	ON s.id = m.k AND s.even = m.k$$);
SELECT every_mode($$SELECT k, v FROM m LEFT JOIN (SELECT id, country, count(*) AS v FROM ext.customer GROUP BY 1, 2) s
	ON s.id = m.k AND s.country = m.k % 4 WHERE m.k % 4 = 3$$);

-- and those above an outer join stay there
SELECT every_mode($$SELECT k FROM m LEFT JOIN (SELECT id, count(*) AS v FROM ext.address GROUP BY id) s ON s.id = m.k
	WHERE s.v IS NULL$$);

-- joins, on one server and on two
\set two '(SELECT id, since AS v FROM ext.customer JOIN ext.address USING (id) WHERE since % 3 = 0)'
SELECT ask(:'two');
SELECT ask(replace(:'two', 'ext.address', 'far_address'));
SELECT ask($$(SELECT id, coalesce(since, -1) AS v FROM ext.customer LEFT JOIN ext.address USING (id) JOIN served USING (country))$$);
SELECT ask($$(SELECT id, 1 AS v FROM ext.customer c WHERE NOT EXISTS (SELECT FROM far_address a WHERE a.id = c.id))$$);
SELECT ask($$(SELECT id, email AS v FROM ext.customer WHERE country IN (TABLE served))$$);

-- the planner may compare the key with a column inside an EXISTS, since that is equal to it
CREATE TABLE moved AS SELECT id, id::bigint AS big, since FROM src.address;
SELECT every_mode(format($$SELECT k FROM m WHERE k IN (SELECT id FROM ext.customer c
	WHERE EXISTS (SELECT FROM moved a WHERE a.since > c.country AND %s))$$, condition))
FROM unnest(ARRAY['a.id = c.id', 'c.id = a.id', 'a.big = c.id', 'a.id + 1 = c.id']) condition;

-- on one server, the request is one remote join
BEGIN;
CALL use_mode('cached', NULL);
CREATE VIEW failing AS SELECT c.id, a.since AS v FROM ext.customer c JOIN ext.address a USING (id)
	WHERE 1 / (a.since - 4) > c.country - 9;
DO $$
DECLARE
	context text;
BEGIN
	PERFORM count(v) FROM m LEFT JOIN failing ON id = k;
EXCEPTION WHEN division_by_zero THEN
	GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
	RAISE NOTICE 'a join with the key filter: %', context ~ 'INNER JOIN.*= ANY';
END $$;
ROLLBACK;

-- a security barrier gets only leakproof filters
CREATE VIEW barrier WITH (security_barrier) AS SELECT id, email, country AS v FROM ext.customer WHERE country = 2;
SELECT ask('barrier');
SELECT ask('barrier', $$lower(s.email) = 'user' || m.k$$);

-- a LATERAL subquery's filter on a side reaches it, wherever the planner has left that
SELECT count(*) FROM every_mode($$SELECT s.id FROM m JOIN barrier s ON s.id = m.k
	JOIN LATERAL (SELECT * FROM m m2 WHERE s.id > 20) l ON l.k = m.k$$);
SELECT count(*) FROM every_mode($$SELECT s.id FROM (SELECT country AS id, count(*) AS n FROM ext.customer GROUP BY 1) s,
	m, LATERAL (SELECT m2.k FROM m m2 JOIN m m3 ON m3.k = m2.k AND s.id <> 2) l WHERE s.id = m.k AND l.k = m.k$$);

-- a filter or a policy with a subquery
\set filtered '(SELECT id, email AS v FROM ext.customer WHERE country IN (TABLE served) OR id > 200)'
SELECT ask(:'filtered');
SELECT ask($$(SELECT id, email AS v FROM ext.customer c WHERE (SELECT count(*) FROM served s WHERE s.country = c.country) > 0)$$);
CREATE TABLE guarded AS SELECT id, country, country - 3 AS v FROM src.customer;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON guarded USING (country IN (TABLE served));
GRANT SELECT ON guarded, m, served, modes TO PUBLIC;
SET ROLE pg_monitor;
SELECT ask('guarded', 's.id = m.k AND 1 / s.v < 0');
RESET ROLE;
CREATE INDEX ON guarded (id);
SET ROLE pg_monitor;
SELECT ask('guarded', 's.id = m.k AND 1 / s.v < 0');
RESET ROLE;

-- keys that are expressions
\set customers '(SELECT *, country AS v FROM ext.customer)'
SELECT ask(:'customers', $$lower(s.email) = 'user' || m.k$$);
SELECT ask(:'customers', 's.id::text = m.k::text');
SELECT ask(:'customers', $$s.id::text = CASE m.k WHEN 2 THEN '02' WHEN 7 THEN ' 7' WHEN 250 THEN '4294967298' ELSE '-' END$$);
SELECT ask(:'customers', $$s.token::text = CASE m.k WHEN 7 THEN upper(md5('7')::uuid::text) ELSE md5(m.k::text)::uuid::text END$$);
SELECT ask(:'customers', 's.id::numeric = m.k::numeric');
SELECT ask(:'customers', 's.id + 1 = m.k');

-- lower() is not sent where it may mean something else
CREATE TABLE src.bytes AS SELECT id, email COLLATE "C" AS email, country AS v FROM src.customer;
CREATE FOREIGN TABLE bytes (email text, v int) SERVER loop OPTIONS (schema_name 'src');
SELECT ask('bytes', $$lower(s.email) = 'user' || m.k$$);

-- what cannot be narrowed is read once
SELECT ask($$(SELECT id, count(*) OVER () AS v FROM ext.customer)$$);
SELECT ask($$(SELECT DISTINCT ON (country) id, country AS v FROM ext.customer ORDER BY country, id)$$);
SELECT ask($$(SELECT min(id) AS id, country AS v FROM ext.customer GROUP BY country)$$);
SELECT ask($$(SELECT id, country AS v FROM ext.customer ORDER BY id LIMIT 5)$$);
SELECT ask($$(SELECT id, count(*) AS v FROM ext.customer GROUP BY ROLLUP (id))$$);
SELECT ask($$(SELECT id, max(since + floor(random())) AS v FROM ext.address GROUP BY id)$$);
SELECT ask($$(SELECT id, count(*) AS v FROM ext.customer FULL JOIN far_address USING (id) GROUP BY id)$$);

-- a filter must not split a group whose members are spelled differently
SELECT every_mode($$SELECT sum(v) FROM (VALUES ('1.0'), ('1.00')) m (k)
	LEFT JOIN (SELECT n, count(*) AS v FROM ext.amount GROUP BY n) s ON s.n::text = m.k$$);

-- the outer table of a semi join, and the preserved side's partner in a right join
SET lookupjoin.mode = cached;
SELECT final_mode, keys_sent, rows_fetched FROM lookup_run($$SELECT email FROM ext.customer WHERE id IN (TABLE m)$$);
SELECT final_mode, keys_sent, rows_fetched FROM lookup_run($$SELECT email FROM ext.customer RIGHT JOIN m ON id = k$$);
SELECT every_mode($$SELECT email FROM ext.customer c WHERE EXISTS (SELECT FROM m WHERE k = c.id)$$);

-- a composite key fetches its pairs, and not their mixtures
CREATE TABLE src.grid AS SELECT a, b, c FROM generate_series(1, 50) a, generate_series(1, 50) b, generate_series(1, 2) c;
CALL expose();
SELECT requests, rows_fetched FROM lookup_run($$SELECT FROM generate_series(0, 99) g
	JOIN ext.grid ON a = 1 + g % 22 AND b = 1 + g / 2 AND c = 1 + g % 2$$);
SELECT every_mode($$SELECT count(*), sum(a * b) FROM generate_series(0, 99) g
	JOIN ext.grid ON a IS NOT DISTINCT FROM nullif(g % 22, 3) AND b = 1 + g / 2$$);

-- parameters and rescans
RESET lookupjoin.mode;
SELECT every_mode($$SELECT n, (SELECT sum(v) FROM m LEFT JOIN (SELECT id, max(since) AS v FROM ext.address GROUP BY id) s
	ON s.id = m.k AND s.v > n) FROM (VALUES (0), (10), (100)) o (n)$$);
SET lookupjoin.mode = cached;
SET plan_cache_mode = force_generic_plan;
PREPARE p (int) AS SELECT sum(v) FROM m LEFT JOIN (SELECT id, count(*) AS v FROM ext.address WHERE since > $1 GROUP BY id) s ON id = k;
EXECUTE p (0);
EXECUTE p (4);
SELECT final_mode FROM lookup_run('EXECUTE p (4)');

-- a remote join with far more rows than its tables is given up
RESET lookupjoin.mode;
SELECT n->>'Lookup Note', (n->'Lookup Rows Fetched')::int < 50000 AS bounded FROM lookup_nodes($$SELECT count(*) FROM m
	LEFT JOIN (ext.customer a JOIN ext.address b ON b.since % 4 = a.country) ON a.country = k$$) n LIMIT 1;

-- some releases prune the default partition of this table when given its first key column
CREATE TABLE two_keys (c int, id int) PARTITION BY RANGE (c, id);
CREATE TABLE two_keys_low PARTITION OF two_keys FOR VALUES FROM (1, 9) TO (4, MAXVALUE);
CREATE TABLE two_keys_rest PARTITION OF two_keys DEFAULT;
INSERT INTO two_keys VALUES (2, 1), (33, 1), (33, 2);
CREATE TABLE wanted (c) AS VALUES (2), (33);
SELECT every_mode($$SELECT * FROM wanted LEFT JOIN (SELECT c, count(*) FROM two_keys GROUP BY c) n USING (c)$$);

-- with a shard in it, the side is loaded by the plan, which skips what it can
CREATE SERVER down FOREIGN DATA WRAPPER postgres_fdw;
CREATE FOREIGN TABLE two_keys_far PARTITION OF two_keys FOR VALUES FROM (100, 0) TO (200, 0) SERVER down;
CREATE FUNCTION fifty() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 50; END';
SELECT ask($$(SELECT id, count(*) AS v FROM two_keys WHERE c < fifty() GROUP BY id)$$);
