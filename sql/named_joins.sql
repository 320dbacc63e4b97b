-- The join node over named lookups: it probes what they hold, each in its own mode.
\i test/named_setup.sql

CREATE TABLE src.t (k int PRIMARY KEY, g int, v text);
INSERT INTO src.t SELECT k, k % 3, 'v' || k FROM generate_series(1, 3000) k;
CALL expose();
CREATE TABLE m AS SELECT id, id % 50 * 100 AS k FROM generate_series(1, 1000) id;
ANALYZE m;
SELECT count(create_lookup(mode, key => 'k', source => 'ext.t', mode => mode))
FROM unnest('{once,reload,cached,auto}'::text[]) mode;

\set join 'SELECT count(o.v), count(r.v), count(c.v), count(a.v) FROM m LEFT JOIN once o USING (k) LEFT JOIN reload r USING (k) LEFT JOIN cached c USING (k) LEFT JOIN auto a USING (k)'
:join;
BEGIN;
SELECT * FROM lookup_run(:'join') ORDER BY mode;
-- A second statement, and a function, find it all there.
SELECT mode, requests FROM lookup_run(:'join') WHERE mode <> 'auto' ORDER BY mode;
SELECT get(NULL::cached, 100);
SELECT * FROM counters WHERE mode <> 'auto';
COMMIT;

-- The lookup's mode and batch size count, not the settings of plain joins.
ALTER FOREIGN TABLE cached OPTIONS (batch_size '20', cache_not_found 'false');
SET lookupjoin.mode = once;
SELECT * FROM lookup_run('SELECT * FROM m JOIN cached USING (k) WHERE id <= 50');
SELECT * FROM lookup_run('SELECT * FROM cached JOIN m USING (k) WHERE id <= 50');
RESET lookupjoin.mode;

-- Under a LIMIT it asks for few keys.
SELECT keys_sent < 10 FROM lookup_run('SELECT * FROM m JOIN cached USING (k) LIMIT 1');

-- Other equalities are filters, and part of the key may be a constant.
SELECT create_lookup('two', key => 'g, k', source => 'src.t');
EXPLAIN (COSTS OFF) SELECT id FROM m JOIN two ON two.k = m.k AND g = 1 AND v = 'v' || id AND v > 'v2';
SELECT in_each_mode('two', $$SELECT id FROM m JOIN two ON two.k = m.k AND g = 1 AND v = 'v' || id + 99$$);
SELECT in_each_mode('two', $$SELECT count(*), count(v), max(v), max(two::text) FROM m LEFT JOIN two ON two.k = m.k::bigint AND g = id % 3$$);
SELECT in_each_mode('two', $$SELECT count(*), count(v), max(v) FROM m LEFT JOIN two ON two.k = m.k AND g = id % 3$$);
SELECT in_each_mode('two', $$SELECT x, (SELECT count(*) FROM m JOIN two ON two.k = m.k AND g = x) FROM generate_series(0, 3) x$$);

-- Without the whole key, the lookup is listed.
SELECT in_each_mode('two', 'SELECT count(*) FROM m JOIN two USING (k)');
SET lookupjoin.mode = cached;
SELECT in_each_mode('two', 'SELECT count(*) FROM m LEFT JOIN two USING (k)');
SELECT mode, note FROM lookup_plan('SELECT * FROM m LEFT JOIN two USING (k)');
RESET lookupjoin.mode;

-- In statements that write.
CREATE FOREIGN TABLE s (k int, n bigint) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
INSERT INTO s SELECT k, 0 FROM m WHERE k < 300;
UPDATE s SET n = n + 1 FROM m WHERE m.k = s.k;
UPDATE m SET id = -id FROM s WHERE m.k = s.k AND id < 50 RETURNING m.*, s.n;
MERGE INTO m USING s ON m.k = s.k WHEN MATCHED THEN DELETE;
SELECT count(*) FROM m;

-- The planner knows that a key is unique, and that hook leaves other tables alone.
SELECT (n->'Plan Rows')::numeric BETWEEN 900 AND 1000 FROM lookup_nodes('SELECT * FROM m JOIN once USING (k)', false) n;
CREATE INDEX ON m USING brin (id);
SELECT count(*) FROM m WHERE id = 999;

-- rows that are read in place, where the columns lie in another order; also below another join
CREATE TABLE src.grid AS SELECT g * 10 AS tens, g AS k, g * 100 AS hundreds FROM generate_series(1, 600) g;
CREATE TABLE cells AS SELECT g AS k FROM generate_series(1, 600) g;
SELECT FROM lookupjoin.create_lookup('grid_once', key => 'k', source => 'src.grid', mode => 'once');
SET lookupjoin.mode = once;
SET join_collapse_limit = 1;
\set chained 'SELECT sum(hundreds), count(n.k) FROM cells c LEFT JOIN grid_once g USING (k) LEFT JOIN cells n ON n.k = c.k'
SELECT count(*) AS joins FROM lookup_run(:'chained');
:chained;
SELECT sum(hundreds) FROM cells LEFT JOIN grid_once USING (k);
