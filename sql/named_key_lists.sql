-- A scan that names its keys, or wants a few rows, does not read the whole source.
\i test/named_setup.sql

CREATE TABLE src.t (a int, b int, PRIMARY KEY (a, b));
INSERT INTO src.t SELECT g, g % 5 FROM generate_series(1, 30000) g;
ANALYZE src.t;
CALL expose();
SELECT create_lookup('one', 'a', 'ext.t', mode => 'cached'), create_lookup('two', 'a, b', 'ext.t', mode => 'cached');

-- A query's rows over a lookup, whether they are the source's, and whether few were fetched.
CREATE FUNCTION scan(lookup text, query text, OUT rows int, OUT same boolean, OUT few boolean)
LANGUAGE plpgsql AS $$
DECLARE
	answer text[];
BEGIN
	PERFORM free(lookup), reset_stats();
	answer := rows_of(format(query, lookup));
	rows := cardinality(answer);
	same := answer = rows_of(format(query, 'src.t'));
	few := (SELECT sum(rows_fetched) < 1000 FROM stats);
END $$;

SELECT condition, s.* FROM (VALUES
	('one', 'a = 1 OR a = 2'),
	('one', 'a = 1 OR a = 1 OR a IN (1, 2, NULL)'),
	('one', '(a = 1 AND b = 1) OR (a = 2 AND b = 0)'),
	('one', 'a = 1 OR a = 5000000000'),
	('two', '(a, b) IN ((1, 1), (2, 2), (3, 0))'),
	('two', 'a IN (1, 2, 6) AND b IN (1, 2)'),
	('two', 'b = 1 AND (a = 1 OR a = 6)'),
	('two', '(a, b) IN (VALUES (1, 1), (2, 2))'),
	('one', 'a = 1 OR b = 7')) c (lookup, condition),
	scan(lookup, 'SELECT * FROM %s WHERE ' || condition) s;

-- LIMIT.  If the first rows do not suffice, the rest follow, and none comes twice.
SELECT query, s.* FROM (VALUES
	('SELECT count(*) FROM (SELECT * FROM %s LIMIT 5) l'),
	('SELECT count(*) FROM (SELECT * FROM %s LIMIT 5 OFFSET 20) l'),
	('SELECT count(*) FROM (SELECT * FROM %s LIMIT (SELECT 5)) l'),
	('SELECT EXISTS (SELECT FROM %s)'),
	('SELECT * FROM (SELECT * FROM %s WHERE a %% 10000 = 1 LIMIT 5) l')) c (query),
	scan('one', query) s;
SELECT * FROM scan('one', 'SELECT * FROM %s ORDER BY a DESC LIMIT 5');

-- The first rows are the lookup's, after on_duplicate.
INSERT INTO src.t SELECT g, 9 FROM generate_series(1, 100) g;
ALTER FOREIGN TABLE one OPTIONS (on_duplicate 'last', order_by 'b');
SELECT bool_and(b = 9 OR a > 100), count(*) FROM (SELECT * FROM one LIMIT 5) l;
