-- Join conditions beyond the key, lookup-side filters, and less common target lists.

-- A LIMIT in a lateral lookup side applies to each key.  No node can batch that.
\i test/setup.sql
CREATE TABLE src.d (k, ver) AS VALUES (0, 99), (1, 1), (1, 4), (2, 7);
CREATE TABLE m (k) AS VALUES (1), (2), (3);
CALL expose();
SELECT DISTINCT answer_in(mode, batch_size, $$
	SELECT m.k, x.ver FROM m LEFT JOIN LATERAL
		(SELECT ver FROM ext.d WHERE d.k = m.k ORDER BY ver DESC LIMIT 1) x ON true
	ORDER BY 1$$)
FROM modes;
-- A node inside it sees each row's parameter.
SELECT every_mode($$
	SELECT m.k, x.ver FROM m LEFT JOIN LATERAL
		(SELECT ver FROM generate_series(0, 9) g JOIN ext.d ON ver = g
		 WHERE d.k = m.k ORDER BY ver DESC LIMIT 1) x ON true
	ORDER BY 1$$);

-- Main rows that share a key have different matches.
\i test/setup.sql
CREATE TABLE src.d (k, price) AS VALUES (1, 10), (1, 30), (2, 20);
CREATE TABLE m (id, k, tier) AS VALUES (1, 1, 1), (2, 1, 2), (3, 1, 3), (4, 2, 2);
CREATE TABLE cap (tier, top) AS VALUES (1, 5), (2, 25), (3, 99);
CALL expose();
SELECT every_mode($$
	SELECT id, count(price) FROM m LEFT JOIN ext.d
		ON d.k = m.k AND d.price <= (SELECT top FROM cap WHERE cap.tier = m.tier)
	GROUP BY 1 ORDER BY 1$$);

-- A filter on the lookup side holds in left, semi and anti joins.
\i test/setup.sql
CREATE TABLE src.d (k, live) AS VALUES (1, true), (1, true), (2, false), (3, NULL);
CREATE TABLE m AS SELECT generate_series(1, 4) AS k;
CALL expose();
SELECT every_mode($$SELECT count(*), count(d.k) FROM m LEFT JOIN ext.d ON d.k = m.k AND live$$);
SELECT every_mode($$SELECT count(*) FROM m WHERE EXISTS (SELECT FROM ext.d WHERE d.k = m.k AND live)$$);
SELECT every_mode($$SELECT count(*) FROM m WHERE NOT EXISTS (SELECT FROM ext.d WHERE d.k = m.k AND live)$$);

-- A constant and a whole row from the nullable side; a system column from the main side.
\i test/setup.sql
CREATE TABLE src.d (k, v) AS VALUES (1, 'x');
CREATE TABLE m (k, seen) AS VALUES (1, false), (2, false);
CALL expose();
SELECT every_mode($$
	SELECT m.k, s.tag, s.whole FROM m LEFT JOIN
		(SELECT k, 'hit' AS tag, to_jsonb(d) AS whole FROM ext.d) s USING (k)
	ORDER BY 1$$);
SELECT every_mode($$
	UPDATE m SET seen = true WHERE EXISTS (SELECT FROM ext.d WHERE d.k = m.k)
	RETURNING k, tableoid::regclass::text$$);

-- A date range: the versions of a key are fetched once.
\i test/setup.sql
CREATE TABLE src.d (k text, since date, until date, v int);
INSERT INTO src.d VALUES ('c', '2024-01-01', '2024-06-01', 1), ('c', '2024-06-01', 'infinity', 2);
CREATE TABLE m (k text, day date);
INSERT INTO m VALUES ('c', '2023-12-31'), ('c', '2024-05-31'), ('c', '2024-06-01');
CALL expose();
\set query 'SELECT array_agg(v ORDER BY day) FROM m LEFT JOIN ext.d ON d.k = m.k AND day >= since AND day < until'
SELECT every_mode(:'query');
SET lookupjoin.mode = cached;
SET lookupjoin.batch_size = 1;
SELECT requests, rows_fetched FROM lookup_run(:'query');
