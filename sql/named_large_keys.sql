-- Keys that have many rows.
\i test/named_setup.sql

-- A type that counts its comparisons.
CREATE SEQUENCE comparisons;
CREATE TYPE counted AS (n int);
CREATE FUNCTION compare(a counted, b counted) RETURNS int LANGUAGE sql
	RETURN btint4cmp(a.n, b.n) + 0 * nextval('comparisons');
CREATE FUNCTION less(a counted, b counted) RETURNS boolean LANGUAGE sql RETURN a.n < b.n;
CREATE FUNCTION same(a counted, b counted) RETURNS boolean LANGUAGE sql RETURN a.n = b.n;
CREATE FUNCTION more(a counted, b counted) RETURNS boolean LANGUAGE sql RETURN a.n > b.n;
CREATE OPERATOR < (FUNCTION = less, LEFTARG = counted, RIGHTARG = counted);
CREATE OPERATOR = (FUNCTION = same, LEFTARG = counted, RIGHTARG = counted);
CREATE OPERATOR > (FUNCTION = more, LEFTARG = counted, RIGHTARG = counted);
CREATE OPERATOR CLASS counted_ops DEFAULT FOR TYPE counted USING btree AS
	OPERATOR 1 <, OPERATOR 3 =, OPERATOR 5 >, FUNCTION 1 compare(counted, counted);

-- A probe of a simple lookup compares only the rows that are new.
CREATE FOREIGN TABLE s (k int, c counted) SERVER lookupjoin OPTIONS (key 'k', on_duplicate 'all', order_by 'c', lifetime 'session');
SELECT bool_and(((get(NULL::s, put((1, ROW(-g))::s)::int * 0 + 1)).c).n = -g AND match_count(NULL::s, 1) = g)
FROM generate_series(1, 1000) g;
SELECT count(*) FROM generate_series(1, 1000) g WHERE has(NULL::s, 1) AND EXISTS (SELECT FROM s WHERE k = sign(g)::int);
SELECT last_value < 3000 FROM comparisons;

-- What it remembers follows deletions and rollbacks, and is not shown to an older scan.
CREATE VIEW summary AS SELECT (get(NULL::s, 1)).c, match_count(NULL::s, 1), ARRAY(SELECT c FROM s WHERE k = 1 LIMIT 2);
BEGIN;
DECLARE old CURSOR FOR SELECT c FROM s WHERE k = 1;
SAVEPOINT a;
INSERT INTO s VALUES (1, ROW(-2000));
TABLE summary;
ROLLBACK TO a;
TABLE summary;
DELETE FROM s WHERE (c).n = -1000;
TABLE summary;
FETCH 2 old;
SELECT remove(NULL::s, 1), match_count(NULL::s, 1);
ROLLBACK;
TABLE summary;

-- Every mode gives all the rows, however few a probe takes at first.
CREATE TABLE t AS SELECT g % 2 AS k, g AS n FROM generate_series(1, 20000) g;
SELECT create_lookup('l', key => 'k', source => 't', on_duplicate => 'all', order_by => 'n');
SELECT in_each_mode('l', $$SELECT g, match_count(NULL::l, g % 3), EXISTS (SELECT FROM l WHERE k = g % 3 AND n > 19999),
	(SELECT sum(n) FROM l WHERE k = g % 3) FROM generate_series(1, 4) g$$);

-- A scan takes a cached key's rows in place: it has copied none of them.
ALTER FOREIGN TABLE l OPTIONS (mode 'cached');
CREATE VIEW used AS SELECT memory_bytes FROM stats WHERE lookup = 'l'::regclass;
BEGIN;
SELECT match_count(NULL::l, 1);
SELECT memory_bytes AS before FROM used \gset
DECLARE c CURSOR FOR SELECT n FROM l WHERE k = 1;
DECLARE d CURSOR FOR SELECT n FROM l WHERE k = 1;
FETCH 2 c;
SELECT memory_bytes - :before < 10000 FROM used;
-- It keeps them when the cache changes, and when a rollback drops the cache.
SELECT match_count(NULL::l, 0);
FETCH 2 d;
SAVEPOINT a;
UPDATE t SET n = 0;
SELECT has(NULL::l, 7);
ROLLBACK TO a;
DECLARE e CURSOR FOR SELECT n FROM l WHERE k = 0;
SAVEPOINT b;
UPDATE t SET n = 0 WHERE k = 1;
SELECT has(NULL::l, 7);
FETCH 2 e;
ROLLBACK TO b;
MOVE 9996 c;
MOVE 9996 d;
MOVE 9996 e;
FETCH ALL c;
FETCH ALL d;
FETCH ALL e;
COMMIT;
