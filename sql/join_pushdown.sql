-- postgres_fdw 17 and later sends some joins wrongly.  No path of ours leads a query there.
\i test/setup.sql

CREATE DOMAIN whole AS int;
CREATE TABLE src.a AS SELECT g AS id, g::whole AS w FROM generate_series(1, 10) g;
CREATE TABLE src.b AS SELECT g * 3 AS id FROM generate_series(1, 10) g;
CALL expose();

-- so dear to fetch from that a join is pushed down wherever it can be
ALTER SERVER loop OPTIONS (fdw_startup_cost '1000000');

CREATE FUNCTION same(int, int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE
	AS 'BEGIN RETURN $1 = $2; END';

CREATE TABLE m AS SELECT generate_series(1, 3) AS id;
CREATE FUNCTION is_stocks_plan(query text) RETURNS boolean LANGUAGE sql AS $$
	SELECT answer_in(NULL, NULL, format('SELECT plan_of(%L, false)', query)) = ARRAY[ROW(plan_of(query, false))::text]
		   OR current_setting('server_version_num')::int < 170000
$$;

-- a semi join with a condition that cannot be sent
SELECT is_stocks_plan($$SELECT FROM m JOIN ext.a USING (id) WHERE EXISTS (SELECT FROM ext.b WHERE b.id = a.w)$$);
SELECT is_stocks_plan($$SELECT FROM m JOIN ext.a USING (id) WHERE EXISTS (SELECT FROM ext.b WHERE same(b.id, a.id))$$);

-- a join under a row lock, with a condition on no table
SELECT is_stocks_plan($$SELECT FROM m JOIN ext.a USING (id) JOIN ext.b USING (id) WHERE current_user = 'nobody' FOR SHARE OF m$$);

-- nor does a request send such a join
SET lookupjoin.mode = cached;
SELECT (n->>'Lookup Mode' = 'once') = (current_setting('server_version_num')::int >= 170000) AS read_once
FROM lookup_nodes($$
	SELECT s.id FROM m
	LEFT JOIN (SELECT DISTINCT id FROM ext.a WHERE EXISTS (SELECT FROM ext.b WHERE same(b.id, a.id))) s USING (id)
$$, false) n;
RESET lookupjoin.mode;

-- the sound ones are still pushed down, wherever stock does so
\set semi 'SELECT id FROM ext.a WHERE EXISTS (SELECT FROM ext.b WHERE b.id > a.id)'
SELECT sends_join(:'semi') = (current_setting('server_version_num')::int >= 170000) AS semi,
	   sends_join('SELECT a.id FROM ext.a JOIN ext.b ON b.id = a.id AND same(b.id, a.w)') AS filtered,
	   sends_join('SELECT id FROM ext.a JOIN ext.b USING (id) FOR SHARE') AS locked;
