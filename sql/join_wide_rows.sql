-- Wide main rows are joined straight from the child's slot, with the same answers.
\i test/setup.sql

CREATE TABLE m AS
SELECT g AS id, nullif(g % 6, 5) AS k, repeat(chr(64 + g), 300) AS pad FROM generate_series(1, 12) g;
CREATE TABLE d (k, v) AS VALUES (1, 'a'), (2, 'b'), (2, 'c'), (3, NULL), (NULL, 'n');
ANALYZE m, d;

SELECT every_mode($$SELECT id, left(pad, 1), v FROM m LEFT JOIN d USING (k)$$);
SELECT every_mode($$SELECT count(*), max(right(pad, 1)) FROM (SELECT pad FROM m JOIN d USING (k) OFFSET 0) j$$);
SELECT every_mode($$SELECT id FROM m WHERE EXISTS (SELECT FROM d WHERE d.k = m.k AND v > lower(pad))$$);
SELECT every_mode($$SELECT left(pad, 1) FROM m WHERE NOT EXISTS (SELECT FROM d WHERE d.k = m.k)$$);

-- a wide key that is computed
SELECT every_mode($$SELECT id, v FROM m LEFT JOIN d ON repeat(v, 300) = lower(pad) WHERE id < 5$$);

-- rescans, also of a scan that was left halfway
SELECT every_mode($$
	SELECT n, (SELECT count(pad) FROM (SELECT pad FROM m LEFT JOIN d USING (k) WHERE id > n LIMIT 10) j)
	FROM generate_series(0, 12, 3) n $$);

-- each row counts as a hit
SET lookupjoin.mode = once;
SELECT n->'Cache Hits' AS hits FROM lookup_nodes($$SELECT pad, v FROM m LEFT JOIN d USING (k)$$) n;

-- a key whose row is too large beside others, and fits once they are evicted
CREATE TABLE src.mixed AS
SELECT g % 40 AS k, repeat('x', CASE WHEN g % 17 = 0 THEN 70000 ELSE g * 37 % 3000 END) AS pad
FROM generate_series(1, 60) g;
CALL expose();
SET lookupjoin.memory_limit = '64kB';
SELECT every_mode($$
	SELECT step, j.* FROM generate_series(1, 11, 2) step, LATERAL (
		SELECT count(*), sum(length(pad))
		FROM (SELECT g * step % 40 AS k FROM generate_series(1, 80) g OFFSET 0) m LEFT JOIN ext.mixed USING (k)) j $$);
