-- Loading the library does not cost a local join its parallel plan.
\i test/setup.sql
CREATE TABLE d AS SELECT generate_series(0, 49) AS k;
CREATE TABLE m AS SELECT g % 100 AS k FROM generate_series(1, 10000) g;
ANALYZE d, m;
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET max_parallel_workers_per_gather = 2;
\set query 'SELECT count(*), count(d.k) FROM m LEFT JOIN d USING (k)'
SELECT every_mode(:'query');
SELECT jsonb_path_exists(plan_of(:'query', false),
	'strict $.** ? (exists(@."Workers Planned")).**."Join Type"') AS joined_in_workers;

-- A lookup that lives in this connection is not probed from a worker, which has no copy.
CREATE EXTENSION lookupjoin;
CREATE FOREIGN TABLE held (k int) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
INSERT INTO held TABLE d;
SELECT count(*), count((lookupjoin.get(NULL::held, k)).k) FROM m;
SELECT count(*), count(held.k) FROM m LEFT JOIN held USING (k);
