-- The node leaves other plans as they are, and respects the planner's switches.
\i test/setup.sql

SET max_parallel_workers_per_gather = 0;
CREATE TABLE src.d AS SELECT g AS k, md5(g::text) AS v FROM generate_series(1, 20000) g;
CREATE TABLE m AS SELECT g * 7 % 20000 AS k FROM generate_series(1, 50000) g;
CREATE TABLE few AS SELECT generate_series(1, 3) AS k;
CALL expose();
ANALYZE src.d, m, few;

-- a condition that is tested once keeps the node, and when false it reads nothing
SELECT final_mode, rows_fetched FROM lookup_run($$SELECT v FROM few JOIN ext.d USING (k) WHERE now() > '2020-01-01'$$);
SELECT rows_fetched FROM lookup_run($$SELECT v FROM few JOIN ext.d USING (k) WHERE now() < '2020-01-01'$$);
SELECT rows_fetched FROM lookup_run($$SELECT v FROM m JOIN src.d USING (k) WHERE now() < '2020-01-01'$$);
SELECT every_mode($$SELECT k, left(v, 4) FROM few LEFT JOIN ext.d USING (k) WHERE now() > '2020-01-01'$$);
SELECT every_mode($$SELECT few.k, v FROM few LEFT JOIN ext.d ON d.k = few.k AND now() < '2020-01-01'$$);

-- whoever turns Hash Joins off gets no table of ours in their place
SELECT count(*) FROM lookup_plan($$SELECT v FROM m JOIN src.d USING (k)$$);
SET enable_hashjoin = off;
SELECT count(*) FROM lookup_plan($$SELECT v FROM m JOIN src.d USING (k)$$);
SELECT count(*) FROM lookup_plan($$SELECT v FROM few JOIN ext.d USING (k)$$);
RESET enable_hashjoin;

-- an empty side spares the other, whichever is the cheaper
SET lookupjoin.mode = once;
SELECT jsonb_path_query(plan_of($$
	SELECT (SELECT count(*) FROM m WHERE EXISTS (SELECT FROM few WHERE few.k = m.k AND few.k + n < 0) AND m.k > -n)
	FROM generate_series(1, 10) n $$, true),
	'strict $.** ? (@."Relation Name" == "m")."Actual Loops"') AS main_scans;
RESET lookupjoin.mode;

-- running a statement does not change its cached plan
PREPARE p AS SELECT count(v) FROM few JOIN ext.d USING (k);
SELECT jsonb_path_query(plan, '$[0].Plan') AS before FROM (SELECT plan_of('EXECUTE p', false)) p (plan) \gset
EXECUTE p;
SELECT plan_of('EXECUTE p', false)->0->'Plan' = :'before' AS unchanged;
