-- Keys are equal when the column's own = and collation say so, in every mode.
\i test/setup.sql

CREATE EXTENSION citext SCHEMA support;
CREATE TYPE support.mood AS ENUM ('sad', 'glad');
CREATE TYPE support.pair AS (a int, b text);
CREATE DOMAIN support.small AS int CHECK (VALUE < 10);

/*
 * Joins main values of one type to lookup values of another, in a local and in a foreign
 * table.  Returns the positions of the values that match, and how the foreign table is read.
 */
CREATE FUNCTION matches(main_type text, main text[], lookup_type text, lookup text[],
						OUT pairs text, OUT foreign_mode text) LANGUAGE plpgsql AS $$
DECLARE
	query text := 'SELECT m.n, d.n AS dn FROM m LEFT JOIN %s d ON d.k = m.k WHERE d.n > 0 OR m.n < 0';
BEGIN
	EXECUTE format('CREATE TABLE m (k %s, n int); CREATE TABLE d (k %s, n int)', main_type, lookup_type);
	EXECUTE format('INSERT INTO m SELECT k::%s, n FROM unnest($1) WITH ORDINALITY u (k, n)', main_type) USING main;
	EXECUTE format('INSERT INTO d SELECT k::%s, n FROM unnest($1) WITH ORDINALITY u (k, n)', lookup_type) USING lookup;
	PERFORM dblink_exec(current_setting('test.conninfo'), format(
		'SET search_path = support; DROP TABLE IF EXISTS src.d; CREATE TABLE src.d (k %1$s, n int);
		 INSERT INTO src.d SELECT k::%1$s, n FROM unnest(%2$L::text[]) WITH ORDINALITY u (k, n)',
		lookup_type, lookup));
	EXECUTE format('CREATE FOREIGN TABLE ext.d (k %s, n int) SERVER loop OPTIONS (schema_name %L)', lookup_type, 'src');

	SELECT string_agg(r, ' ') INTO pairs FROM every_mode(format(query, 'd')) r;
	ASSERT pairs = (SELECT string_agg(r, ' ') FROM every_mode(format(query, 'ext.d')) r);
	CALL use_mode('cached', NULL);
	SELECT final_mode INTO foreign_mode FROM lookup_run(format(query, 'ext.d'));
	DROP TABLE m, d;
	DROP FOREIGN TABLE ext.d;
END $$;
SET test.conninfo = :'conninfo';

-- integers of different widths; a key that the column cannot hold matches nothing
SELECT * FROM matches('int8', '{1, -1, 4294967297, 65537, NULL}', 'int2', '{1, -1, NULL}');
SELECT * FROM matches('int2', '{1, -1}', 'int8', '{4294967297, -1, 4294967295, 1}');
SELECT * FROM matches('int8', '{-9223372036854775808, 9223372036854775807, 0}',
					  'int8', '{9223372036854775807, -9223372036854775808}');
SELECT * FROM matches('int8', '{-9223372036854775808, 9223372036854775807}',
					  'int8', '{9223372036854775807, 9223372036854775806}');
SELECT * FROM matches('oid', '{4294967295, 1}', 'oid', '{1, 4294967295}');
SELECT * FROM matches('date', '{2024-02-29, infinity, 0001-01-01 BC}', 'date', '{infinity, 0001-01-01 BC}');

-- equal values whose bytes differ
SELECT * FROM matches('numeric', '{1.0, 1.00, NaN, 2}', 'numeric', '{1, NaN, 2.01}');
SELECT * FROM matches('float8', '{0, -0, NaN, 0.1, 0.5}', 'float4', '{-0, NaN, 0.1, 0.5}');
SELECT * FROM matches('interval', '{1 day, 1 month}', 'interval', '{24 hours, 30 days}');
SELECT * FROM matches('char(3)', '{a, "", b}', 'char(6)', '{"a  ", " ", " b"}');
SELECT * FROM matches('jsonb', ARRAY['{"a": 1.0}', '[]'], 'jsonb', ARRAY['{"a": 1}', '{}']);
SELECT * FROM matches('citext', '{Oslo, oslo, Rome}', 'citext', '{OSLO, Bern}');

-- text stays text
SELECT * FROM matches('text', ARRAY[$$o'x"); DROP TABLE m; --$$, E'a\\b', '{a,b}', 'NULL', '', 'é', 'x '],
					  'varchar', ARRAY['x', 'é', '', 'NULL', '{a,b}', E'a\\b', $$o'x"); DROP TABLE m; --$$, NULL]);
SELECT * FROM matches('name', '{a, b}', 'text', '{b, B}');
SELECT * FROM matches('text', '{a, b}', 'text COLLATE "C"', '{b, B}');
SELECT * FROM matches('bytea', ARRAY['\x00', '\x0000', ''], 'bytea', ARRAY['\x0000', '']);
SELECT * FROM matches('uuid', ARRAY[md5('a'), md5('b')], 'uuid', ARRAY[md5('b')]);

-- types that have no array type, or that the remote server may not know
SELECT * FROM matches('int[]', ARRAY['{1,2}', '{}', '{NULL}'], 'int[]', ARRAY['{NULL}', '{1,2}', '{2,1}']);
SELECT * FROM matches('pair', ARRAY['(1,a)', '(,)', NULL], 'pair', ARRAY['(,)', '(1,a)', NULL]);
SELECT * FROM matches('mood', '{sad, glad}', 'mood', '{glad}');
SELECT * FROM matches('int', '{3, 11}', 'small', '{3}');
SELECT * FROM matches('regclass', '{pg_class, pg_type}', 'regclass', '{pg_type}');

-- composite keys, expressions, and NULLs that match
DROP TABLE src.d;
CREATE TABLE src.d (a int, b text, v int);
INSERT INTO src.d VALUES (1, 'x', 1), (1, 'y', 2), (2, 'x', 3), (NULL, 'x', 4), (1, NULL, 5), (NULL, NULL, 6), (NULL, NULL, 7);
CALL expose();
CREATE TABLE m (id int, a bigint, b text);
INSERT INTO m VALUES (1, 1, 'Y'), (2, 2, 'x'), (3, NULL, 'x'), (4, NULL, NULL), (5, 2, NULL);
SELECT every_mode($$SELECT id, v FROM m JOIN ext.d ON d.a = m.a AND d.b = lower(m.b)$$);
SELECT every_mode($$SELECT id, v FROM m JOIN ext.d ON d.a IS NOT DISTINCT FROM m.a AND m.b IS NOT DISTINCT FROM d.b$$);
SELECT every_mode($$SELECT id, v FROM m JOIN src.d ON d.a IS NOT DISTINCT FROM m.a AND d.b = m.b$$);
SELECT every_mode($$SELECT id, v FROM m LEFT JOIN ext.d ON d.a = m.a AND upper(d.b) = m.b$$);
SELECT every_mode($$SELECT id, v FROM m LEFT JOIN src.d ON d.a = m.a AND d.v = m.a$$);

-- a key is the same key whether it is compressed, out of line or plain
CREATE TABLE plain (k text, n int);
ALTER TABLE plain ALTER k SET STORAGE external;
CREATE TABLE packed (k text, n int);
INSERT INTO plain SELECT repeat('k', 5000) || g, g FROM generate_series(1, 3) g;
INSERT INTO packed SELECT repeat('k', 5000) || g, g FROM generate_series(2, 4) g;
SELECT every_mode($$SELECT plain.n, packed.n AS other FROM plain LEFT JOIN packed USING (k)$$);
SELECT every_mode($$SELECT plain.n, packed.n AS other FROM packed LEFT JOIN plain USING (k)$$);

-- a request that fails says where it came from, and how to avoid it
CREATE TABLE src.divisors AS SELECT b AS k, 0 AS n FROM m;
CREATE VIEW src.u AS SELECT k, 1 / n AS v FROM src.divisors;
CALL expose();
DO $$
DECLARE
	context text;
BEGIN
	PERFORM v FROM m JOIN ext.u ON u.k = m.b;
EXCEPTION WHEN division_by_zero THEN
	GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
	RAISE WARNING '%', substring(context FROM 'request by key[^\n]*');
END $$;
