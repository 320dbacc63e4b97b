-- A query with $1 whose rows have another key than the one that was asked for.
\i test/named_setup.sql

CREATE TABLE customers AS SELECT 'C' || g AS code, 'n' || g AS name FROM generate_series(1, 20) g;
CREATE TABLE credit AS SELECT 'C' || g AS code FROM generate_series(1, 10) g;
CREATE TABLE raw AS SELECT CASE g % 2 WHEN 0 THEN 'c' ELSE 'C' END || g % 20 + 1 AS code FROM generate_series(1, 200) g;
ANALYZE customers, credit, raw;
SELECT create_lookup('l', 'code', query => 'SELECT * FROM customers WHERE code = upper(trim($1))');

-- A scan shows the key as it was asked for, since the planner takes the two as equal.
SELECT * FROM l WHERE code = ' c1';
SELECT get(NULL::l, ' c1');
SELECT count(*) FROM raw r JOIN l ON l.code = r.code JOIN credit c ON c.code = l.code;
WITH j AS MATERIALIZED (SELECT l.code FROM raw r JOIN l ON l.code = r.code)
SELECT count(*) FROM j JOIN credit c ON c.code = j.code;
SELECT count(*) FROM raw r JOIN l ON l.code = r.code WHERE l.code = 'c1';
WITH j AS MATERIALIZED (SELECT l.code FROM raw r JOIN l ON l.code = r.code)
SELECT count(*) FROM j WHERE code = 'c1';

-- An error does not advise the mode "once", which such a lookup refuses.
CREATE FOREIGN TABLE file (k int) SERVER files OPTIONS (program 'echo 1; echo x');
SELECT create_lookup('broken', 'id', query => 'SELECT k FROM file WHERE k = $1');
DO $$
DECLARE
	context text;
BEGIN
	PERFORM has(NULL::broken, 1);
EXCEPTION WHEN invalid_text_representation THEN
	GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
	RAISE NOTICE 'names the lookup: %, advises once: %', context ~ 'broken', context ~ 'once';
END $$;

-- A parameter that has become text is not read as a literal of bytea.
CREATE TABLE tokens AS SELECT bytea '\x5c41' AS hash, text 'one backslash' AS who;
SELECT create_lookup('token', 'hash', 'tokens');
PREPARE untyped AS SELECT (get(NULL::token, $1)).who;
EXECUTE untyped('\\A');
PREPARE typed AS SELECT (get(NULL::token, $1::bytea)).who;
EXECUTE typed('\x5c41');
SELECT (get(NULL::token, '\x5c41')).who;
