-- The memory limit holds, and the answer is the same at any limit.
\i test/setup.sql

CREATE TABLE src.d AS
	SELECT g % 9000 AS k, 'key' || g % 9000 AS code, (g % 9000)::numeric AS amount, repeat('x', 100) || g AS pad
	FROM generate_series(1, 12000) g;
CREATE INDEX ON src.d (k);
CREATE INDEX ON src.d (code);
CREATE INDEX ON src.d (amount);
CREATE TABLE m AS SELECT g AS id, nullif(g * 7 % 10000, 7) AS k FROM generate_series(1, 15000) g;
ALTER TABLE m ADD PRIMARY KEY (id);
CREATE TABLE src.heavy AS
	SELECT CASE WHEN g % 2 = 0 THEN 14 ELSE g END AS k, repeat('y', 200) || g AS pad FROM generate_series(1, 12000) g;
CREATE INDEX ON src.heavy (k);
CREATE TABLE src.huge (k int, pad text);
INSERT INTO src.huge SELECT g * 7, (SELECT string_agg(md5(g || '.' || i), '') FROM generate_series(1, 5000) i)
	FROM generate_series(1, 6) g;
CALL expose();
ANALYZE m, src.d, src.heavy, src.huge;

-- Compares a query with stock PostgreSQL at three limits, and shows how the node coped.
CREATE FUNCTION at_limits(query text, modes text[] DEFAULT '{once, cached}')
RETURNS TABLE (mode text, memory_limit text, same boolean, within boolean, spilled boolean, evicted boolean)
LANGUAGE plpgsql AS $$
DECLARE
	digest text := format('SELECT count(*), sum(hashtext(q::text)) FROM (%s) q', query);
	stock text[] := answer_in(NULL, NULL, digest);
BEGIN
	FOREACH mode IN ARRAY modes LOOP
		FOREACH memory_limit IN ARRAY '{64kB, 1MB, 1GB}'::text[] LOOP
			PERFORM set_config('lookupjoin.memory_limit', memory_limit, true);
			same := answer_in(mode, NULL, digest) = stock;
			CALL use_mode(mode, NULL);
			SELECT (n->'Peak Memory Usage')::bigint * 1024 <= pg_size_bytes(memory_limit),
				   (n->'Disk Usage')::bigint > 0, (n->'Cache Evictions')::bigint > 0
			INTO STRICT within, spilled, evicted FROM lookup_nodes(digest) n;
			RETURN NEXT;
		END LOOP;
	END LOOP;
END $$;

-- each join type, and each kind of key
SELECT * FROM at_limits($$SELECT id, pad FROM m JOIN ext.d USING (k)$$);
SELECT * FROM at_limits($$SELECT id, pad FROM m LEFT JOIN src.d ON code = 'key' || m.k$$);
SELECT * FROM at_limits($$SELECT id FROM m WHERE EXISTS (SELECT FROM ext.d WHERE amount = m.k AND pad > 'x' || id)$$);
SELECT * FROM at_limits($$SELECT id FROM m WHERE NOT EXISTS
	(SELECT FROM src.d WHERE d.k = m.k AND d.code IS NOT DISTINCT FROM 'key' || m.k AND pad > 'x' || id)$$);

-- one key whose rows alone exceed the limit
SELECT * FROM at_limits($$SELECT id, pad FROM m LEFT JOIN ext.heavy USING (k)$$);

-- rows larger than the limit, which must pass it, and the same values while they are toasted
SELECT mode, memory_limit, same FROM at_limits($$SELECT id, pad FROM m LEFT JOIN ext.huge USING (k)$$) WHERE NOT same;
SELECT * FROM at_limits($$SELECT id, pad FROM m LEFT JOIN src.huge USING (k)$$, '{once}');
SELECT mode, memory_limit, same FROM at_limits($$SELECT h.pad, d.pad FROM ext.huge h LEFT JOIN src.d USING (k)$$) WHERE NOT same;

-- rescans read the source once
\set rescanned 'SELECT x, (SELECT max(pad) FROM m JOIN ext.d USING (k) WHERE id % 100 = x) FROM generate_series(1, 3) x'
SELECT * FROM at_limits(:'rescanned', '{once}');
SET lookupjoin.mode = once;
SET lookupjoin.memory_limit = '64kB';
SELECT requests, rows_fetched, spilled FROM lookup_run(:'rescanned');

-- a plan without a Sort still gets the main side's order
SET enable_sort = off;
\set ordered 'SELECT id, pad FROM m LEFT JOIN ext.d USING (k) ORDER BY id'
SELECT plan_of(:'ordered', false) #>> '{0, Plan, Node Type}' AS top, spilled FROM lookup_run(:'ordered');
SELECT count(*), count(*) FILTER (WHERE id < before) AS out_of_order
FROM (SELECT id, lag(id) OVER () AS before FROM (:ordered) q) q;
RESET enable_sort;

-- with spilling off, once fails and auto stays cached
SET lookupjoin.spill = off;
SELECT count(pad) FROM m JOIN ext.d USING (k);
\echo :LAST_ERROR_SQLSTATE
SET lookupjoin.mode = auto;
SELECT final_mode, evicted, spilled FROM lookup_run($$SELECT count(pad) FROM m JOIN ext.d USING (k)$$);
RESET lookupjoin.spill;

-- hot keys are asked for once, however many cold ones sweep through the cache
SET lookupjoin.mode = cached;
CREATE TABLE sweep AS
	SELECT g % 10 AS k FROM generate_series(1, 2000) g
	UNION ALL SELECT generate_series(10, 11999)
	UNION ALL SELECT g % 10 FROM generate_series(1, 2000) g;
SELECT keys_sent, evicted FROM lookup_run($$SELECT count(pad) FROM sweep LEFT JOIN ext.d USING (k)$$);
