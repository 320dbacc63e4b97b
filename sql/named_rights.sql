-- Rights: the source runs as the lookup's owner, and callers need rights on the lookup only.
\i test/named_setup.sql

CREATE ROLE regress_lj_owner;
CREATE ROLE regress_lj_other;
CREATE ROLE regress_lj_user;
GRANT CREATE ON SCHEMA loc TO regress_lj_owner, regress_lj_other, regress_lj_user;
CREATE TABLE t (k int PRIMARY KEY, v text CHECK (v <> 'bad'), secret text DEFAULT 'hush');
INSERT INTO t VALUES (1, 'one'), (2, 'two');
GRANT SELECT (k, v), INSERT, UPDATE, DELETE ON t TO regress_lj_owner;

-- Any role may create a lookup, and gains nothing by it.
SET ROLE regress_lj_user;
SELECT create_lookup('stolen', key => 'k', source => 't');
SELECT in_each_mode('stolen', 'SELECT get(NULL::stolen, 1)');
SELECT in_each_mode('stolen', 'SELECT * FROM stolen WHERE k = 1');
DROP FOREIGN TABLE stolen;
SET ROLE regress_lj_owner;
SELECT create_lookup('l', key => 'k', source => 't', columns => 'v', lifetime => 'session', writable => true, on_duplicate => 'last');
CREATE FOREIGN TABLE s (k int, v text) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
INSERT INTO s VALUES (1, 'one');
SELECT get(NULL::l, 1);
RESET ROLE;

-- What the user may do with each grant, though the rows are already in memory.
CREATE FUNCTION allowed(lookup text, privileges text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE format('GRANT %s ON %s TO regress_lj_user', privileges, lookup);
	SET LOCAL ROLE regress_lj_user;
	SELECT string_agg(name, ' ') INTO result FROM (VALUES
		('has', 'SELECT has(NULL::%1$s, 1)'), ('count', 'SELECT match_count(NULL::%1$s, 1)'),
		('get', 'SELECT get(NULL::%1$s, 1)'), ('get_all', 'SELECT get_all(NULL::%1$s, 1)'),
		('default', 'SELECT get_or_default(NULL::%1$s, 1)'), ('error', 'SELECT get_or_error(NULL::%1$s, 1)'),
		('join', 'SELECT v FROM (VALUES (1), (2)) m (k) JOIN %1$s USING (k)'),
		('stats', 'SELECT 1 / count(*) FROM stats WHERE lookup = %1$L::regclass'),
		('put', 'SELECT put((7, 0)::%1$s)'), ('replace', 'SELECT put((1, 0)::%1$s)'),
		('reinsert', 'INSERT INTO %1$s VALUES (1)'), ('get_or_put', 'SELECT get_or_put((8, 0)::%1$s)'),
		('remove', 'SELECT remove(NULL::%1$s, 2)'), ('free', 'SELECT free(%1$L)')) a (name, statement)
	WHERE outcome(format(statement, lookup)) = 'ok';
	RAISE SQLSTATE 'LJ000';
EXCEPTION WHEN SQLSTATE 'LJ000' THEN
	RETURN result;
END $$;
SELECT lookup, p, allowed(lookup, p) FROM unnest('{l,s}'::text[]) lookup, unnest(ARRAY['TRIGGER', 'SELECT (k)', 'SELECT',
	'INSERT', 'INSERT, UPDATE', 'SELECT, INSERT', 'SELECT (k), DELETE', 'TRUNCATE']) p ORDER BY lookup COLLATE "C", p COLLATE "C";

-- Every call is checked: one call site, across SET ROLE and REVOKE.
GRANT SELECT ON l TO regress_lj_user;
CREATE FUNCTION peek() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN get(NULL::l, 1); END';
BEGIN;
SET ROLE regress_lj_user;
SELECT peek();
SET ROLE regress_lj_other;
SELECT outcome('SELECT peek()');
RESET ROLE;
GRANT regress_lj_user TO regress_lj_other;
SET ROLE regress_lj_other;
SELECT peek();
RESET ROLE;
REVOKE regress_lj_user FROM regress_lj_other;
SET ROLE regress_lj_other;
SELECT outcome('SELECT peek()');
ROLLBACK;

-- What was read goes when the owner could no longer read it.
BEGIN;
SELECT peek();
REVOKE SELECT (v) ON t FROM regress_lj_owner;
SELECT outcome('SELECT peek()');
ROLLBACK;
BEGIN;
SELECT peek();
ALTER FOREIGN TABLE l OWNER TO regress_lj_other;
SELECT outcome('SELECT peek()');
ROLLBACK;
SELECT peek();
ALTER FOREIGN TABLE l OPTIONS (read_as 'owner');
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY even ON t USING (k % 2 = 0);
TABLE l;
ALTER POLICY even ON t USING (true);
TABLE l;

-- Errors show only what the caller may read.
GRANT INSERT, UPDATE ON l TO regress_lj_user;
GRANT SELECT ON t TO regress_lj_owner;
ALTER TABLE t DISABLE ROW LEVEL SECURITY;
SET ROLE regress_lj_owner;
CREATE FOREIGN TABLE twice (secret text, v text) SERVER lookupjoin OPTIONS (key 'secret', source 't');
CREATE FOREIGN TABLE miscast (k int, n int) SERVER lookupjoin OPTIONS (key 'k', query 'SELECT k, secret::int AS n FROM t');
GRANT SELECT (v) ON twice TO regress_lj_user;
GRANT SELECT (k) ON miscast TO regress_lj_user;
SELECT v FROM twice;
SELECT k FROM miscast;
SELECT put((1, 'bad')::l);
SET ROLE regress_lj_user;
SELECT v FROM twice;
SELECT k FROM miscast;
SELECT put((1, 'bad')::l);

-- reject() has the caller's rights.
SELECT reject('t', r) FROM (SELECT 5 AS k) r;

-- The caller's search path and temporary tables are never used.
SET ROLE regress_lj_owner;
CREATE FOREIGN TABLE who (k int, name text, path text) SERVER lookupjoin OPTIONS (key 'k', search_path 'pg_temp, loc, pg_catalog', read_as 'owner',
	query $$SELECT k, upper(current_user::text) AS name, current_setting('search_path') AS path FROM t$$);
GRANT SELECT ON who TO regress_lj_user;
SET ROLE regress_lj_user;
CREATE TEMP TABLE t AS SELECT 99 AS k;
CREATE FUNCTION upper(text) RETURNS text LANGUAGE sql AS $$SELECT 'hijacked'$$;
SET search_path = pg_temp, loc, pg_catalog, support, lookupjoin;
TABLE who;
SELECT current_user, current_setting('search_path');
DROP TABLE pg_temp.t;

-- The source runs in a security-restricted operation, and its SETs do not last.
CREATE FOREIGN TABLE loc.sly (k int, v text) SERVER lookupjoin
	OPTIONS (key 'k', query $$SELECT 1 AS k, set_config('role', 'none', false) AS v$$);
RESET ROLE;
TABLE sly;
ALTER FOREIGN TABLE sly OPTIONS (SET query $$SELECT 1 AS k, set_config('lookupjoin.batch_size', '7', false) AS v$$);
TABLE sly;
SHOW lookupjoin.batch_size;

SET client_min_messages = warning;
DROP OWNED BY regress_lj_owner, regress_lj_other, regress_lj_user CASCADE;
DROP ROLE regress_lj_owner, regress_lj_other, regress_lj_user;
