-- A batched query gets arrays of keys, and joins and functions fill them.
\i test/named_setup.sql
\pset format unaligned
\pset tuples_only on

CREATE TABLE item AS SELECT g AS id, g % 3 AS land, 'item ' || g AS name FROM generate_series(1, 3000) g;
CREATE TABLE m AS SELECT g AS n, nullif(g * 7 % 4000, 14) AS k FROM generate_series(1, 5000) g;
CREATE INDEX ON item (id);
ANALYZE item, m;

-- It checks its argument, answers backwards, and adds a row that nobody has asked for.
CREATE FUNCTION fetch_items(ids int[]) RETURNS SETOF item LANGUAGE plpgsql STABLE AS $$
BEGIN
	ASSERT cardinality(ids) = (SELECT count(DISTINCT id) FROM unnest(ids) id);
	ASSERT cardinality(ids) BETWEEN 1 AND 1000 AND NOT -1 = ANY (ids);
	RETURN QUERY SELECT * FROM item WHERE id = ANY (ids) ORDER BY id DESC;
	RETURN QUERY SELECT -7, 0, 'stray';
END $$;
SELECT create_lookup('b', key => 'id', batched => true, batch_size => 1000, query => 'SELECT * FROM fetch_items($1)');
SELECT create_lookup('s', key => 'id', source => 'item', mode => 'cached', batch_size => 1000);

-- A digest of a statement's rows, if they are those that it has without the extension's nodes; and its requests.
CREATE FUNCTION asks(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	digest text := format('WITH answer AS (%s) SELECT count(*) || '' rows '' || left(md5(string_agg(answer::text, '''' ORDER BY answer::text)), 4) FROM answer', statement);
	answers text[];
	answer text;
	requests bigint;
BEGIN
	FOR round IN 1..2 LOOP
		BEGIN
			PERFORM set_config('lookupjoin.enabled', (round = 2)::text, true), reset_stats();
			PERFORM refresh(lookup) FROM stats;
			EXECUTE digest INTO answer;
			requests := (SELECT sum(s.requests) FROM stats s);
			RAISE SQLSTATE 'LJ001';
		EXCEPTION WHEN SQLSTATE 'LJ001' THEN
			answers := answers || answer;
		END;
	END LOOP;
	ASSERT answers[1] = answers[2], answers::text;
	RETURN format('%s, %s requests', answer, requests);
END $$;

SELECT get(NULL::b, 5), get(NULL::b, 3001) IS NULL, get(NULL::b, NULL::int) IS NULL;
BEGIN;
SELECT has(NULL::b, 1), cardinality(ARRAY(SELECT id FROM b WHERE id IN (1, 2, 3001)));
SELECT rows FROM stats WHERE lookup = 'b'::regclass;
COMMIT;
SELECT * FROM b;
SELECT count(*) FROM lookupjoin.check();

-- these have the same rows, and 3,999 keys
SELECT asks('SELECT n, name FROM m LEFT JOIN item ON id = k');
SELECT asks('SELECT n, name FROM m LEFT JOIN b ON id = k');
SELECT asks('SELECT n, (get(NULL::b, k)).name FROM m');
SELECT asks('SELECT n, (get(NULL::s, k::bigint)).name FROM m');
SELECT asks('SELECT n, (get_or_default(NULL::b, k::text)).name FROM m ORDER BY n DESC');
SELECT asks('SELECT n, name FROM m LEFT JOIN LATERAL get(NULL::b, k) ON true');
EXPLAIN (COSTS OFF) SELECT n, (get(NULL::b, k)).name FROM m;

-- the other places and functions
SELECT asks('SELECT n FROM m WHERE has(NULL::b, k)');
SELECT asks('SELECT sum(match_count(NULL::b, k)) FROM m');
SELECT asks('SELECT (get(NULL::b, k)).land, count(*) FROM m GROUP BY 1');
SELECT asks('SELECT n, get_all(NULL::b, k) FROM m');
SELECT asks('SELECT get(NULL::b, k), get(NULL::b, k + 4000) FROM m');
SELECT asks('SELECT x.name, y.name FROM m, get(NULL::b, k) x, get(NULL::s, x.id + 1) y');
SELECT asks('SELECT get(NULL::b, k) FROM m LIMIT 500');
SELECT asks('INSERT INTO m SELECT (get(NULL::b, k)).land FROM m RETURNING n');

-- no key is sent that the statement does not come to: the source refuses -1
INSERT INTO m VALUES (5001, -1);
SELECT asks('SELECT CASE WHEN k > 0 THEN get(NULL::b, k) END FROM m');
SELECT asks($$SELECT CASE WHEN k::text ~ '^\d' THEN get(NULL::b, k) END FROM m WHERE n > 4990$$);
SELECT asks('SELECT count(get(NULL::b, k)) FILTER (WHERE k > 0) FROM m WHERE n > 4990');
SELECT asks('SELECT get(NULL::b, k) FROM m WHERE n > 4990 AND has(NULL::s, k + 0)');
SELECT asks('SELECT get(NULL::b, k) FROM m WHERE n > 4990 LIMIT 10');
SELECT asks('SELECT n FROM m WHERE n > 4990 AND has(NULL::b, k) LIMIT 1');
DELETE FROM m WHERE k = -1;

-- a function still sees what its statement has written
ALTER FOREIGN TABLE s OPTIONS (cache_not_found 'false');
SELECT asks('SELECT get(NULL::s, k) FROM m');
SELECT asks('INSERT INTO item SELECT 5000 + n / 2 FROM m WHERE n < 10 AND NOT has(NULL::s, 5000 + n / 2) RETURNING id');
SELECT asks('INSERT INTO item SELECT 5000 + n, (get(NULL::b, n)).land FROM m WHERE n < 10 AND has(NULL::s, 4999 + n + 0) = (n > 1) RETURNING id');
CREATE FUNCTION add_item(id int) RETURNS int LANGUAGE sql AS 'INSERT INTO item VALUES (id) RETURNING id';
SELECT asks('SELECT has(NULL::s, 5000 + n), add_item(5001 + n) FROM m WHERE n < 10');
CREATE TABLE sink (n int, found bool);
SELECT asks('INSERT INTO sink SELECT n, has(NULL::s, 5000 + n) FROM m WHERE n < 10 RETURNING found, add_item(5001 + n)');
CREATE FUNCTION add_next() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM add_item(5001 + NEW.n); RETURN NEW; END';
CREATE TRIGGER add_next BEFORE INSERT ON sink FOR EACH ROW EXECUTE FUNCTION add_next();
SELECT asks('INSERT INTO sink SELECT n, has(NULL::s, 5000 + n) FROM m WHERE n < 10 RETURNING found');

-- one array for each key column, whatever their types
CREATE DOMAIN label AS varchar(20) CHECK (VALUE <> '');
CREATE FOREIGN TABLE pair (land smallint, name label, id int) SERVER lookupjoin OPTIONS (key 'name, land', batched ' On ',
	search_path 'loc', query 'SELECT item.* FROM unnest($1, $2) k (name, land) JOIN item USING (name, land)');
INSERT INTO item VALUES (0, 0, 'a "b", {c}\ NULL');
SELECT asks('SELECT i.id FROM item i JOIN pair p USING (name, land) WHERE p.id = i.id');
SELECT get(NULL::pair, 'a "b", {c}\ NULL', 0), has(NULL::pair, 'item 1', 2);

-- other modes and options hold
ALTER FOREIGN TABLE b OPTIONS (mode 'reload');
SELECT asks('SELECT get(NULL::b, k) FROM m WHERE n <= 5');
SELECT create_lookup('by_land', key => 'land', batched => true, on_duplicate => 'last', order_by => 'id',
	query => 'SELECT * FROM item WHERE land = ANY ($1)');
SELECT get(NULL::by_land, g) FROM generate_series(0, 3) g;

-- what is refused
\set VERBOSITY terse
SELECT create_lookup('bad', key => 'id', batched => true, source => 'item');
SELECT create_lookup('bad', key => 'id', batched => true, query => 'TABLE item');
SELECT create_lookup('bad', key => 'id', batched => true, query => 'SELECT name FROM fetch_items($1)');
ALTER FOREIGN TABLE b OPTIONS (match_nulls 'true');
ALTER FOREIGN TABLE b OPTIONS (SET mode 'once');
CREATE FOREIGN TABLE bad (k int[]) SERVER lookupjoin OPTIONS (key 'k', batched 'true', query 'SELECT $1 AS k');
SELECT has(NULL::bad, '{1}'::int[]);

-- no rows are read ahead for a source that the first probe loads
CREATE TABLE few AS SELECT generate_series(1, 100) AS id;
SELECT create_lookup('small', key => 'id', source => 'few');
SELECT plan_of('SELECT has(NULL::small, k) FROM m', false)::text ~ 'LookupReadAhead';
ANALYZE few;
SELECT plan_of('SELECT has(NULL::small, k) FROM m', false)::text ~ 'LookupReadAhead';
