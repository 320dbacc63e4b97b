-- Each kind of join and statement gives stock PostgreSQL's rows in every mode.
\i test/setup.sql

CREATE TABLE src.d (k int, v text, n int);
INSERT INTO src.d VALUES (1, 'one', 10), (2, 'two', 20), (2, 'deux', 21), (4, NULL, 40),
	(NULL, 'null', 0), (9, 'nine', 90);
CALL expose();
CREATE TABLE d AS TABLE src.d;
CREATE TABLE m (id int PRIMARY KEY, k int, v text);
INSERT INTO m VALUES (1, 1), (2, 2), (3, 3), (4, 2), (5, NULL), (6, 4);

-- inner, left, semi and anti, foreign and local
SELECT every_mode($$SELECT id, d.v FROM m JOIN ext.d USING (k)$$);
SELECT every_mode($$SELECT id, d.v FROM m LEFT JOIN ext.d USING (k)$$);
SELECT every_mode($$SELECT id FROM m WHERE EXISTS (SELECT FROM ext.d WHERE d.k = m.k)$$);
SELECT every_mode($$SELECT id FROM m WHERE NOT EXISTS (SELECT FROM ext.d WHERE d.k = m.k)$$);
SELECT every_mode($$SELECT id, d.v FROM d RIGHT JOIN m USING (k)$$);

-- a join condition decides what matches; a filter above it sees the NULLs of a miss
SELECT every_mode($$SELECT id, n FROM m LEFT JOIN ext.d ON d.k = m.k AND n > id * 6$$);
SELECT every_mode($$SELECT id, n FROM m LEFT JOIN ext.d USING (k) WHERE coalesce(n, 20) < 21$$);
SELECT every_mode($$SELECT id FROM m WHERE EXISTS (SELECT FROM ext.d WHERE d.k = m.k AND n > id + 18)$$);
SELECT every_mode($$SELECT id FROM m WHERE NOT EXISTS (SELECT FROM ext.d WHERE d.k = m.k AND n > id + 18)$$);
SELECT every_mode($$SELECT id, n FROM m LEFT JOIN ext.d ON d.k = m.k AND id < 3 AND d.v <> 'two'$$);

-- expressions, placeholders, whole rows and system columns in the output
SELECT every_mode($$SELECT id + n, upper(d.v) FROM m JOIN ext.d USING (k)$$);
SELECT every_mode($$SELECT id, d, d.tableoid::regclass, d.ctid FROM m LEFT JOIN ext.d USING (k)$$);
SELECT every_mode($$SELECT m.id, x.c, x.n FROM m LEFT JOIN
	(SELECT a.id, d.n, coalesce(d.n, -a.id) AS c FROM m a LEFT JOIN ext.d USING (k)) x ON x.id = m.id + 1$$);
SELECT every_mode($$SELECT id, a.n, b.n FROM m LEFT JOIN ext.d a USING (k) LEFT JOIN d b ON b.k = a.n / 10 + 2$$);

-- anything can be the lookup side in the once mode
SELECT every_mode($$SELECT id, s FROM m LEFT JOIN (SELECT k, sum(n) AS s FROM ext.d GROUP BY k) d USING (k)$$);
SELECT every_mode($$SELECT id, k FROM m LEFT JOIN generate_series(2, 3) g ON g = k WHERE g IS NOT NULL OR id = 1$$);

-- statements that write
CREATE TABLE t (id int, v text);
SELECT every_mode($$INSERT INTO t SELECT id, d.v FROM m JOIN ext.d USING (k) RETURNING *$$);
SELECT every_mode($$UPDATE m SET v = d.v FROM ext.d WHERE d.k = m.k AND n <> 21 RETURNING id, m.v$$);
SELECT every_mode($$DELETE FROM m USING ext.d WHERE d.k = m.k RETURNING id$$);
SELECT every_mode($$MERGE INTO m USING (SELECT * FROM ext.d WHERE n <> 21) d ON d.k = m.k
	WHEN MATCHED THEN UPDATE SET v = d.v WHEN NOT MATCHED THEN INSERT VALUES (100 + n, k, v)$$, $$TABLE m$$);

-- a partitioned target, whose rows are identified by columns of a special kind
CREATE TABLE p (id int, k int, v text) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (4);
CREATE TABLE p2 PARTITION OF p DEFAULT;
INSERT INTO p TABLE m;
SELECT every_mode($$UPDATE p SET v = d.v, id = id + 2 FROM ext.d WHERE d.k = p.k AND n <> 21
	RETURNING p.tableoid::regclass, p.*$$);
SELECT every_mode($$DELETE FROM p USING d WHERE d.k = p.k RETURNING id$$);
SET lookupjoin.mode = cached;
\set merge 'MERGE INTO p USING (TABLE d) d ON d.k = p.k AND n <> 21 WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (n)'
SELECT join_type, mode, note FROM lookup_plan(:'merge');
:merge;
SELECT id FROM p ORDER BY 1;
EXPLAIN (COSTS OFF) DELETE FROM p USING ext.d WHERE d.k = p.k;
RESET lookupjoin.mode;

-- a one-time filter, an empty lookup side and an empty main side
SELECT every_mode($$SELECT id FROM m JOIN ext.d ON d.k = m.k AND n < 0$$);
SELECT every_mode($$SELECT count(*) FROM m LEFT JOIN ext.d ON d.k = m.k AND n < 0$$);
SET lookupjoin.mode = once;
SELECT count(*) FROM m JOIN ext.d ON d.k = m.k AND now() < '2000-01-01';
SELECT * FROM lookup_run($$SELECT FROM m JOIN ext.d USING (k) WHERE id < 0$$);

-- Some servers prune this default partition from "k = 7 AND id >= 1".  Requests must not.
CREATE TABLE pairs (k int, id int) PARTITION BY RANGE (k, id);
CREATE TABLE pairs1 PARTITION OF pairs FOR VALUES FROM (1, 9) TO (4, MAXVALUE);
CREATE TABLE pairs2 PARTITION OF pairs DEFAULT;
INSERT INTO pairs VALUES (7, 11), (4, 5);
\set pairs 'SELECT k, id FROM unnest(ARRAY[4, 7]) k LEFT JOIN (SELECT * FROM pairs WHERE id >= 1) p USING (k) ORDER BY k'
SELECT answer_in(mode, batch_size, :'pairs'), bool_and(node_runs_in(mode, batch_size, :'pairs')) AS ran
FROM modes GROUP BY 1;

-- MERGE into a view that has a trigger, from the version that allows it
CREATE VIEW triggered AS SELECT k, 'x' AS tag FROM d;
CREATE FUNCTION pass_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
CREATE TRIGGER t INSTEAD OF INSERT OR UPDATE ON triggered FOR EACH ROW EXECUTE FUNCTION pass_row();
SELECT CASE WHEN current_setting('server_version_num')::int < 170000 THEN true
	ELSE node_runs_in('once', NULL, $$MERGE INTO triggered t USING generate_series(100, 102) g ON t.k = g
		WHEN MATCHED AND t.k > 1 THEN UPDATE SET k = g WHEN NOT MATCHED THEN INSERT VALUES (g)$$) END AS ran;
