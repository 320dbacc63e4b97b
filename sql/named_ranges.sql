-- Lookups by range and as of a point.
\i test/named_setup.sql
SET datestyle = iso;

CREATE TABLE price (item text, since date, until date, cents int);
INSERT INTO price VALUES ('a', '2024-06-01', NULL, 3), ('a', NULL, '2024-01-01', 1),
	('a', '2024-01-01', '2024-03-01', 2), ('b', '2024-01-01', '2024-01-01', 0), ('c', NULL, NULL, 9);
CREATE TABLE sale (item text, day date);
INSERT INTO sale VALUES ('a', '2023-12-31'), ('a', '2024-01-01'), ('a', '2024-03-01'), ('a', '2030-01-01'),
	('a', NULL), ('b', '2024-01-01'), ('c', NULL), ('z', '2024-01-01');
SELECT create_lookup('p', key => 'item', range => 'since, until', source => 'price');
SELECT create_lookup('latest', key => 'item', range => 'since', source => 'price');

-- Half-open, with NULL as an open end; a NULL point is not found.
SELECT in_each_mode('p', $$SELECT *, (get(NULL::p, item, day)).cents FROM sale$$);
SELECT in_each_mode('latest', $$SELECT *, (get(NULL::latest, item, day)).cents FROM sale$$);
SELECT in_each_mode('p', $$SELECT get_or_error(NULL::p, 'a', '2024-04-01')$$);
SELECT get_or_default(NULL::p, 'a', '2024-04-01');
SELECT get(NULL::p, 'a');

-- As a table it has every version, and SQL's rules apply.
SELECT in_each_mode('p', $$SELECT cents FROM p WHERE item = 'a'$$);
SELECT in_each_mode('p', $$SELECT s.*, cents FROM sale s JOIN p ON p.item = s.item
	AND (since IS NULL OR since <= day) AND (day < until OR until IS NULL)$$);
SELECT in_each_mode('p', $$SELECT s.*, cents FROM sale s JOIN p ON p.item = s.item AND day BETWEEN since AND until$$);
SET lookupjoin.enabled = off;
EXPLAIN (COSTS OFF) SELECT * FROM sale s JOIN p ON p.item = s.item AND day >= since AND day < coalesce(until, 'infinity');
RESET lookupjoin.enabled;

-- Without a key.  A point of another type is compared, not rounded.
CREATE TABLE band (low int, high int, name text);
INSERT INTO band VALUES (0, 10, 'low'), (10, 20, 'high');
SELECT create_lookup('b', range => 'low, high', source => 'band');
SELECT in_each_mode('b', $$SELECT (get(NULL::b, x)).name FROM unnest('{-0.1,0,9.9,10,19.9,20,1e30}'::numeric[]) x ORDER BY x$$);
SELECT in_each_mode('b', $$SELECT has(NULL::b, '5'), has(NULL::b, 5::bigint), has(NULL::b, 4294967301)$$);
SELECT in_each_mode('p', $$SELECT (get(NULL::p, 'a', timestamp '2023-12-31 23:59')).cents$$);
SELECT get(NULL::b, current_date);

-- Overlapping ranges follow on_duplicate by start; equal starts are duplicates in a listing too.
INSERT INTO band VALUES (5, 15, 'middle');
SELECT in_each_mode('b', q) FROM unnest(ARRAY['SELECT get(NULL::b, 7)', 'SELECT get(NULL::b, 3), match_count(NULL::b, 7)',
	'SELECT name FROM b WHERE low <= 7 AND 7 < high']) q;
INSERT INTO band VALUES (5, 6, 'short');
SELECT in_each_mode('b', 'TABLE b');
ALTER FOREIGN TABLE b OPTIONS (order_by 'high', on_duplicate 'first');
\set question 'SELECT ARRAY(SELECT name FROM get_all(NULL::b, 5)), get(NULL::b, 12), ARRAY(SELECT name FROM b ORDER BY 1) x'
SELECT in_each_mode('b', :'question');
ALTER FOREIGN TABLE b OPTIONS (SET on_duplicate 'last');
SELECT in_each_mode('b', :'question');
ALTER FOREIGN TABLE b OPTIONS (SET on_duplicate 'all');
SELECT in_each_mode('b', :'question');

-- An empty range holds no point and is nobody's duplicate, but the table has it.
CREATE TABLE changes (k int, since int, until int, n int);
INSERT INTO changes VALUES (1, 5, 5, 1), (1, 5, NULL, 2), (1, 5, 5, 3), (1, 5, 4, 4);
SELECT create_lookup('e', key => 'k', range => 'since, until', source => 'changes', on_duplicate => 'error');
\set question 'SELECT (get(NULL::e, 1, 5)).n, ARRAY(SELECT n FROM e ORDER BY 1) listed, (SELECT count(*) FROM e WHERE k = 1)'
SELECT in_each_mode('e', :'question');
ALTER FOREIGN TABLE e OPTIONS (SET on_duplicate 'first');
SELECT in_each_mode('e', :'question');
ALTER FOREIGN TABLE e OPTIONS (SET on_duplicate 'last');
SELECT in_each_mode('e', :'question');
ALTER FOREIGN TABLE e OPTIONS (DROP source, SET on_duplicate 'error', lifetime 'session');
INSERT INTO e TABLE changes;
:question;
UPDATE e SET until = 6 WHERE n = 1;

-- Many ranges, in no order and of all lengths, against plain SQL; also with all of it on disk.
CREATE TABLE many AS
	SELECT g % 3 AS k, (g * 7919 % 3001)::numeric AS low,
		   CASE WHEN g % 997 > 0 THEN (g * 7919 % 3001 + g % 13 * (1 + (g % 101 = 0)::int * 30))::numeric END AS high, g
	FROM generate_series(1, 3000) g;
CREATE TABLE wanted AS
	SELECT k, x, ARRAY(SELECT g FROM many m WHERE m.k = q.k AND low <= x AND (x < high OR high IS NULL) ORDER BY low) AS rows,
		   (SELECT g FROM many m WHERE m.k = q.k AND low <= x ORDER BY low DESC LIMIT 1) AS latest
	FROM (SELECT x % 4 AS k, x FROM generate_series(-5, 3100, 31) x) q;
SELECT create_lookup('r', key => 'k', range => 'low, high', source => 'many', on_duplicate => 'all'),
	   create_lookup('s', key => 'k', range => 'low', source => 'many');
\set question 'SELECT count(*), bool_and(rows = ARRAY(SELECT g FROM get_all(NULL::r, k, x))), bool_and(latest IS NOT DISTINCT FROM (get(NULL::s, k, x)).g) FROM wanted'
SELECT in_each_mode('r', :'question');
SELECT in_each_mode('s', :'question');
SET lookupjoin.named_memory_limit = '64kB';
BEGIN;
:question;
SELECT lookup, disk_bytes > 0 FROM stats WHERE lookup IN ('r'::regclass, 's');
COMMIT;
SELECT in_each_mode('r', :'question');
RESET lookupjoin.named_memory_limit;

-- A cache's index of a key's many versions follows writes.
CREATE TABLE daily AS SELECT 1 AS k, g * 2 AS day FROM generate_series(1, 100) g;
ALTER TABLE daily ADD PRIMARY KEY (k, day);
SELECT create_lookup('d', key => 'k', range => 'day', source => 'daily', mode => 'cached', writable => true);
SELECT get(NULL::d, 1, 51), put((1, 51)::d), get(NULL::d, 1, 51), remove(NULL::d, 1, 50), get(NULL::d, 1, 50);

-- Writing: a row is known by its key and start, and remove() takes those at a point.
CREATE TABLE history (k int, since int, until int, v text, UNIQUE (k, since));
CREATE FOREIGN TABLE h (k int, since int, until int, v text) SERVER lookupjoin OPTIONS (key 'k', range 'since, until', lifetime 'session');
CREATE FUNCTION write_history() RETURNS SETOF text LANGUAGE sql AS $$
	SELECT put((1, NULL, 10, 'a')::h), put((1, 10, NULL, 'b')::h), get(NULL::h, 1, 99);
	SELECT put((1, 10, 20, 'closed')::h), put((1, 20, NULL, 'c')::h), put((1, NULL, 10, 'A')::h);
	SELECT get_or_put((1, 20, 30, 'ignored')::h), remove(NULL::h, 1, 15);
	SELECT (x, (get(NULL::h, 1, x)).v)::text FROM unnest('{0,15,99}'::int[]) x;
$$;
SELECT write_history();
ALTER FOREIGN TABLE h OPTIONS (source 'history', writable 'true', on_duplicate 'last');
SELECT write_history();
SELECT * FROM history ORDER BY since;
SELECT get_or_insert(NULL::h, 2, 5);
