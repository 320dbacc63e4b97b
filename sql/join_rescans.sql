-- Rescans, parameters, prepared statements and cursors.
\i test/setup.sql

CREATE TABLE src.d AS SELECT g % 5 AS k, g AS n FROM generate_series(1, 20) g;
CALL expose();
CREATE TABLE m AS SELECT g AS k FROM generate_series(1, 6) g;
CREATE TABLE o AS SELECT g AS x FROM generate_series(1, 3) g;

-- a parameter of the main side leaves what was read valid
\set main 'SELECT x, (SELECT sum(n) FROM m JOIN ext.d USING (k) WHERE m.k <= x) FROM o'
SELECT every_mode(:'main');
SET lookupjoin.mode = cached;
SELECT requests, keys_sent, rows_fetched FROM lookup_run(:'main');
SET lookupjoin.mode = once;
SELECT requests, rows_fetched FROM lookup_run(:'main');

-- one in the lookup side's filter or key does not
SELECT every_mode($$SELECT x, (SELECT sum(n) FROM m JOIN ext.d USING (k) WHERE n > x * 5) FROM o$$);
SELECT every_mode($$SELECT x, (SELECT sum(n) FROM m LEFT JOIN src.d ON d.k + x = m.k + 3) FROM o$$);
SELECT every_mode($$SELECT x, (SELECT count(n) FROM m LEFT JOIN ext.d ON d.k = m.k AND n < (SELECT x * 2)) FROM o$$);

-- a parameter stays a parameter: what no row would evaluate raises no error
SELECT every_mode($$SELECT x, (SELECT count(n) FROM m LEFT JOIN src.d
	ON d.k = m.k AND CASE WHEN n > 99 THEN 1 / (x - 1) > 0 ELSE n > x END) FROM o$$);

-- a scan that is left unfinished
SELECT every_mode($$SELECT x, (SELECT m.k FROM m JOIN ext.d USING (k) WHERE m.k > x ORDER BY 1 LIMIT 1) FROM o$$);

-- lateral references and recursion
SELECT every_mode($$SELECT x, sum(s) FROM o LEFT JOIN LATERAL
	(SELECT n + x AS s FROM m JOIN ext.d ON d.k = m.k + x OFFSET 0) l ON true GROUP BY 1$$);
SELECT every_mode($$SELECT x, sum(s) FROM o LEFT JOIN LATERAL
	(SELECT coalesce(n, x) AS s FROM generate_series(4, 3 + x) k LEFT JOIN ext.d USING (k)) l ON true GROUP BY 1$$);
SELECT every_mode($$WITH RECURSIVE r (k, depth) AS (SELECT 1, 0 UNION ALL
	SELECT n, depth + 1 FROM r JOIN ext.d USING (k) WHERE depth < 2) SELECT depth, count(*) FROM r GROUP BY 1$$);

-- a generic plan
SET lookupjoin.mode = cached;
SET plan_cache_mode = force_generic_plan;
PREPARE above (int) AS SELECT count(*) FROM m JOIN ext.d USING (k) WHERE n > $1;
EXECUTE above (0);
EXECUTE above (15);
EXECUTE above (NULL);
SELECT final_mode, rows_fetched FROM lookup_run('EXECUTE above (15)');

-- cursors that scroll and that outlive their transaction
BEGIN;
DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT k, n FROM m JOIN ext.d USING (k) WHERE n < 5;
FETCH 2 c;
FETCH BACKWARD 1 c;
COMMIT;
FETCH ALL c;
CLOSE c;

-- a loop that commits
CREATE TABLE seen (n int);
DO $$
DECLARE
	r record;
BEGIN
	FOR r IN SELECT n FROM m JOIN ext.d USING (k) LOOP
		INSERT INTO seen VALUES (r.n);
		COMMIT;
	END LOOP;
END $$;
SELECT count(*), sum(n) FROM seen;
