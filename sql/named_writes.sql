-- Writing named lookups, and undoing that.
\i test/named_setup.sql

CREATE FOREIGN TABLE s (k int, v text DEFAULT 'none') SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
SELECT count(*) FROM s;
SELECT put((1, 'a')::s), put((1, 'b')::s), get(NULL::s, 1), get_or_put((1, 'c')::s), get_or_put((2, 'c')::s);
INSERT INTO s (k) VALUES (3) RETURNING *;
COPY s FROM stdin;
4	d
1	copied
\.
UPDATE s SET v = v || '!' WHERE k < 3 RETURNING *;
DELETE FROM s WHERE v = 'd' RETURNING *;
SELECT remove(NULL::s, 3), remove(NULL::s, 3), remove(NULL::s, NULL);
TABLE s;
SELECT outcome(q) FROM unnest(ARRAY['SELECT put((NULL, 1)::s)', 'SELECT put(NULL::s)', 'UPDATE s SET k = NULL',
	'SELECT get_or_insert(NULL::s, 9)', $$SELECT refresh('s')$$]) q;

-- Moving keys loses no row, and a join updates a row once.
UPDATE s SET k = 3 - k;
UPDATE s SET v = v || x FROM (VALUES (1, '+'), (1, '+')) j (k, x) WHERE s.k = j.k RETURNING s.*;
DELETE FROM s USING (VALUES (2), (2)) j (k) WHERE s.k = j.k RETURNING s.*;
TABLE s;

-- Writing a key that exists, under each policy.
ALTER FOREIGN TABLE s OPTIONS (on_duplicate 'error');
INSERT INTO s VALUES (1, 'a'), (2, 'b');
SELECT outcome(q) FROM unnest(ARRAY['SELECT put((1, 0)::s)', 'INSERT INTO s VALUES (3), (1)', 'UPDATE s SET k = 2 WHERE k = 1',
	'INSERT INTO s VALUES (1), (4) ON CONFLICT DO NOTHING']) q;
TABLE s;
ALTER FOREIGN TABLE s OPTIONS (SET on_duplicate 'first');
INSERT INTO s VALUES (1, 'a'), (1, 'b'), (2, 'c') RETURNING *;
UPDATE s SET k = 1 WHERE k = 2 RETURNING *;
SELECT put((1, 'd')::s), ARRAY(SELECT s FROM s);
ALTER FOREIGN TABLE s OPTIONS (SET on_duplicate 'all', match_nulls 'true');
SELECT put((k, v)::s) FROM (VALUES (1, 'a'), (1, 'b'), (1, 'b'), (NULL, 'n')) x (k, v);
UPDATE s SET v = 'A' WHERE v = 'a';
SELECT ARRAY(SELECT v FROM get_all(NULL::s, 1)), get(NULL::s, NULL), remove(NULL::s, 1);
ALTER FOREIGN TABLE s OPTIONS (DROP on_duplicate, DROP match_nulls);

-- With order_by, that order and not arrival says which row is first or last.
CREATE FOREIGN TABLE o (k int, n int, v text) SERVER lookupjoin OPTIONS (key 'k', order_by 'n DESC, v', on_duplicate 'all', lifetime 'session');
\set fill 'INSERT INTO o VALUES (1, 2, ''b''), (1, 1, ''z''), (1, NULL, ''n''), (1, 2, ''a''); SELECT get(NULL::o, 1), ARRAY(SELECT v FROM get_all(NULL::o, 1))'
:fill;
ALTER FOREIGN TABLE o OPTIONS (SET on_duplicate 'first');
:fill;
ALTER FOREIGN TABLE o OPTIONS (SET on_duplicate 'last');
:fill;
UPDATE o SET n = 9 RETURNING *;
ALTER FOREIGN TABLE o OPTIONS (SET order_by 'n + 1');
TABLE o;
ALTER FOREIGN TABLE o OPTIONS (SET order_by 'm');
TABLE o;

-- A simple lookup enforces its constraints.
CREATE FOREIGN TABLE checked (k int, v int NOT NULL CHECK (v > 0)) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
SELECT outcome(q) FROM unnest(ARRAY['SELECT put((1, NULL)::checked)', 'SELECT put((1, 0)::checked)',
	'SELECT put((1, 1)::checked)', 'INSERT INTO checked VALUES (2, 0)', 'UPDATE checked SET v = 0']) q;

-- Rollback, also to a savepoint, and of TRUNCATE; but not of free().
INSERT INTO s VALUES (1, 'kept');
BEGIN;
SELECT put((1, 'outer')::s), put((2, 'outer')::s);
SAVEPOINT a;
SELECT put((2, 'inner')::s), remove(NULL::s, 1);
SAVEPOINT b;
TRUNCATE s;
SELECT count(*) FROM s;
RELEASE b;
ROLLBACK TO a;
TABLE s;
ROLLBACK;
TABLE s;
BEGIN;
SELECT free('s');
ROLLBACK;
TABLE s;

-- Functions see a write at once; a scan or join sees the lookup as its statement began.
INSERT INTO s VALUES (1, 'a'), (2, 'b');
INSERT INTO s SELECT k + 2, v FROM s;
SELECT g, put((g + 1, 'new')::s), s.v, (get(NULL::s, g)).v FROM generate_series(3, 6) g LEFT JOIN s ON k = g;
BEGIN;
DECLARE c CURSOR FOR SELECT * FROM s WHERE k < 4;
FETCH c;
SAVEPOINT a;
DELETE FROM s;
SELECT count(put((g % 10, g)::s)) FROM generate_series(1, 10000) g;
FETCH c;
ROLLBACK TO a;
FETCH ALL c;
SELECT outcome($$SELECT free('s')$$), outcome('TRUNCATE s');
CLOSE c;
TRUNCATE s;
COMMIT;

-- A persistent lookup writes through to its table.
CREATE TABLE dim (sk int GENERATED ALWAYS AS IDENTITY, code text PRIMARY KEY, name text,
	status text NOT NULL DEFAULT 'new', loud text GENERATED ALWAYS AS (upper(name)) STORED, unseen int DEFAULT 7);
CREATE FOREIGN TABLE d (code text, sk int, name text, status text, loud text)
	SERVER lookupjoin OPTIONS (key 'code', source 'dim');
SELECT outcome(q) FROM unnest(ARRAY[$$INSERT INTO d VALUES ('a')$$, $$SELECT remove(NULL::d, 'a')$$]) q;
ALTER FOREIGN TABLE d OPTIONS (writable 'true');
SELECT outcome('TRUNCATE d');

-- Runs the statements, and returns their rows and then the table's.  Every effect is undone.
CREATE FUNCTION after(VARIADIC statements text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	statement text;
	r record;
BEGIN
	ALTER TABLE dim ALTER sk RESTART;
	FOREACH statement IN ARRAY statements || 'SELECT * FROM dim ORDER BY code'::text LOOP
		FOR r IN EXECUTE statement LOOP
			RETURN NEXT r::text;
		END LOOP;
	END LOOP;
	RAISE SQLSTATE 'LJ000';
EXCEPTION WHEN SQLSTATE 'LJ000' THEN
END $$;
SELECT in_each_mode('d', $q$SELECT * FROM after(
	$$SELECT get_or_insert(NULL::d, 'a'), get_or_insert(NULL::d, 'a'), put(('b', NULL, 'bee', NULL, NULL)::d)$$,
	$$SELECT get_or_put(('b', NULL, 'ignored', NULL, NULL)::d)$$,
	$$INSERT INTO d (code, name) VALUES ('c', 'sea'), ('e', 'gone') RETURNING *$$,
	$$UPDATE d SET name = name || '!', code = 'd' WHERE code = 'c' RETURNING *$$,
	$$DELETE FROM d WHERE name = 'gone' RETURNING code$$,
	$$SELECT remove(NULL::d, 'a'), has(NULL::d, 'a'), has(NULL::d, 'c'), has(NULL::d, 'e'), get(NULL::d, 'd')$$
	) WITH ORDINALITY ORDER BY 2$q$);
SELECT in_each_mode('d', $q$SELECT after($$INSERT INTO d VALUES ('a'), ('a') RETURNING 1$$)$q$);
SELECT in_each_mode('d', $q$SELECT * FROM after(
	$$SELECT k, d.sk, (get_or_insert(NULL::d, k)).sk FROM unnest('{a,b,a,b}'::text[]) k LEFT JOIN d ON code = k$$
	) WITH ORDINALITY ORDER BY 2$q$);

-- Replacing a row keeps its surrogate key.
ALTER FOREIGN TABLE d OPTIONS (on_duplicate 'last');
SELECT in_each_mode('d', $q$SELECT * FROM after(
	$$SELECT put(('a', NULL, 'x', 'old', NULL)::d), put(('a', NULL, 'y', NULL, NULL)::d), get(NULL::d, 'a')$$
	) WITH ORDINALITY ORDER BY 2$q$);

-- UPDATE and DELETE read the table, not the copy.
ALTER FOREIGN TABLE d OPTIONS (lifetime 'session');
INSERT INTO d (code, name) VALUES ('a', 'old');
SELECT (get(NULL::d, 'a')).name;
UPDATE dim SET name = 'direct';
INSERT INTO dim (code) VALUES ('b');
UPDATE d SET name = name || '+' RETURNING code, name;
SELECT (get(NULL::d, 'a')).name;

-- A rollback undoes the copy's writes without reading again.
SELECT reset_stats();
BEGIN;
DELETE FROM d WHERE code = 'a';
SELECT has(NULL::d, 'a');
ROLLBACK;
SELECT has(NULL::d, 'a'), (SELECT loads FROM counters WHERE lookup = 'd'::regclass);

-- Rows with NULL keys cannot be told apart, so none is deleted for another.
CREATE TABLE nullable (k int UNIQUE, v text);
INSERT INTO nullable VALUES (NULL, 'a'), (NULL, 'b');
SELECT create_lookup('n', key => 'k', source => 'nullable', writable => true);
DELETE FROM n WHERE v = 'a';

-- A row that the table will not take is an error, not a loop.
CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER swallow BEFORE INSERT ON dim FOR EACH ROW EXECUTE FUNCTION swallow();
SELECT get_or_insert(NULL::d, 'z');
SELECT get_or_insert(NULL::d, NULL);
