-- A statement that writes or locks a foreign table asks it by key.
\i test/setup.sql

CREATE TABLE src.d AS SELECT g AS k, g % 7 AS j, 'old' AS v FROM generate_series(1, 5000) g;
CREATE TABLE src.log (k int, v text);
CREATE TABLE src.low AS SELECT * FROM src.d WHERE k <= 2500;
CREATE TABLE src.high AS SELECT * FROM src.d WHERE k > 2500;
CALL expose();
CREATE TABLE m (k int, j int, v text);
INSERT INTO m VALUES (1, 1, 'a'), (2, 0, 'b'), (2, 0, 'b'), (4000, 3, 'c'), (6000, 0, 'd'),
	(6000, 0, 'd'), (NULL, 0, 'e');
ANALYZE m, ext.d;
SET lookupjoin.mode = cached;

-- What a statement's nodes asked for.  Its effects are undone.
CREATE FUNCTION traffic(statement text) RETURNS SETOF text LANGUAGE sql AS $$
	SELECT unnest(answer_in('cached', NULL,
		format('SELECT requests, keys_sent, rows_fetched FROM lookup_run(%L)', statement)))
$$;

-- Runs a statement in every mode, and shows a query's rows after it, and its traffic.
CREATE FUNCTION effect(statement text, query text) RETURNS SETOF text LANGUAGE sql AS $$
	SELECT every_mode(statement, query) UNION ALL SELECT 'traffic ' || traffic(statement)
$$;
\set changed '''SELECT k, v FROM ext.d WHERE v <> ''''old'''''''
\pset format unaligned
\pset tuples_only on

-- an insert does not see its own rows: the absent key goes in twice
SELECT effect($$INSERT INTO ext.d SELECT * FROM m
	WHERE NOT EXISTS (SELECT FROM ext.d WHERE d.k = m.k)$$, :changed);
SELECT effect($$INSERT INTO ext.d SELECT d.k + 1, 0, m.v FROM m JOIN ext.d USING (k)$$, :changed);

-- a CTE that nothing reads runs last, and its scan of postgres_fdw finds the rows gone
SELECT effect($$WITH w AS (INSERT INTO ext.log SELECT k, d.v FROM m JOIN ext.d USING (k))
	DELETE FROM ext.d WHERE k < 10$$, 'TABLE ext.log');

-- a main side that outgrows memory waits on disk
SET lookupjoin.memory_limit = '64kB';
BEGIN;
SELECT keys_sent, rows_fetched, spilled FROM lookup_run($$INSERT INTO ext.log
	SELECT k, pad FROM (SELECT g % 10 AS k, repeat(md5(g::text), 5) AS pad
		FROM generate_series(1, 900) g OFFSET 0) s JOIN ext.d USING (k)$$);
SELECT count(*), count(DISTINCT v) FROM ext.log;
ROLLBACK;
RESET lookupjoin.memory_limit;

-- UPDATE and DELETE, with a key that repeats, one that is absent and a NULL
SELECT effect($$UPDATE ext.d SET v = m.v FROM m WHERE m.k = d.k$$, :changed);
SELECT effect($$UPDATE ext.d SET v = m.v FROM m WHERE m.k = d.k AND m.j = d.j$$, :changed);
SELECT effect($$UPDATE ext.d SET v = m.v FROM m WHERE m.k = d.k AND m.j < d.j$$, :changed);
SELECT effect($$DELETE FROM ext.d USING m WHERE m.k = d.k$$, 'SELECT count(*) FROM ext.d');
SELECT effect($$DELETE FROM ext.d WHERE k IN (SELECT k FROM m)$$, 'SELECT count(*) FROM ext.d');
SELECT every_mode($$UPDATE ext.d SET v = d.v || m.v FROM m WHERE m.k = d.k RETURNING d, m.v$$);
SELECT every_mode($$DELETE FROM ext.d USING m WHERE m.k = d.k RETURNING d.*, m.v$$);

-- an update that moves a row to a key that is still to come
SELECT effect($$UPDATE ext.d SET k = d.k + 1, v = d.v || '+' FROM m WHERE m.k = d.k$$, :changed);

-- SELECT FOR UPDATE
SELECT every_mode($$SELECT d FROM m JOIN ext.d USING (k) FOR UPDATE OF d$$);
SELECT traffic($$SELECT d FROM m JOIN ext.d USING (k) FOR SHARE$$);

-- a row trigger sees the whole old row, and may write to the server
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO ext.log VALUES (OLD.k, OLD::text);
	RETURN coalesce(NEW, OLD);
END $$;
CREATE TRIGGER note BEFORE UPDATE OR DELETE ON ext.d FOR EACH ROW EXECUTE FUNCTION note();
SELECT effect($$UPDATE ext.d SET v = m.v FROM m WHERE m.k = d.k$$, 'TABLE ext.log');
SELECT effect($$DELETE FROM ext.d WHERE k IN (SELECT k FROM m)$$, 'TABLE ext.log');
DROP TRIGGER note ON ext.d;

-- shards, one of them local
CREATE TABLE p (k int, j int, v text) PARTITION BY RANGE (k);
ALTER TABLE p ATTACH PARTITION ext.low FOR VALUES FROM (1) TO (2501);
ALTER TABLE p ATTACH PARTITION ext.high FOR VALUES FROM (2501) TO (5001);
CREATE TABLE rest PARTITION OF p DEFAULT;
INSERT INTO rest VALUES (6000, 0, 'old'), (6001, 0, 'old');
SELECT effect($$UPDATE p SET v = m.v FROM m WHERE m.k = p.k$$,
	$$SELECT tableoid::regclass, * FROM p WHERE v <> 'old'$$);
SELECT effect($$DELETE FROM p WHERE k IN (SELECT k FROM m)$$, 'SELECT count(*) FROM p');
SELECT every_mode($$SELECT p FROM m JOIN p USING (k) FOR UPDATE OF p$$);

-- a local target
SELECT effect($$UPDATE m SET v = d.v FROM ext.d WHERE d.k = m.k$$, 'TABLE m');
CREATE TABLE t AS SELECT 1 AS k, 'kept' AS v;
SELECT effect($$MERGE INTO t USING (SELECT DISTINCT k, d.v FROM m JOIN ext.d USING (k)) s ON s.k = t.k
	WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT VALUES (s.k, s.v)$$, 'TABLE t');

-- a trigger on a local target writes the lookup table while the join is open
CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	UPDATE ext.d SET v = 'spoilt' WHERE k = 4000;
	RETURN NEW;
END $$;
CREATE TRIGGER spoil BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION spoil();
SELECT effect($$INSERT INTO t SELECT k, d.v FROM m LEFT JOIN ext.d USING (k)$$, 'TABLE t');

-- auto leaves a LIMIT alone, since the rows that it locks depend on the plan
RESET lookupjoin.mode;
SELECT count(*) FROM lookup_plan($$SELECT FROM m JOIN ext.d USING (k) FOR UPDATE$$);
SELECT count(*) FROM lookup_plan($$SELECT FROM m JOIN ext.d USING (k) LIMIT 1 FOR UPDATE$$);
