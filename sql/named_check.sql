-- check() lists the lookups that would fail.
\i test/named_setup.sql

CREATE ROLE regress_lj_owner;
GRANT CREATE ON SCHEMA loc TO regress_lj_owner;
CREATE TABLE t (k int, n int);
CREATE UNIQUE INDEX t_key ON t (k);
INSERT INTO t VALUES (1, 1), (2, 2);
CREATE TABLE src.r (k int);
CALL expose();
GRANT SELECT ON t TO regress_lj_owner;
SELECT create_lookup('remote', key => 'k', source => 'ext.r', mode => 'cached');
SET ROLE regress_lj_owner;
CREATE FOREIGN TABLE simple (k int) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
SELECT create_lookup('once', key => 'k', source => 't', lifetime => 'session'),
	   create_lookup('cached', key => 'k', source => 't', mode => 'cached', writable => true),
	   create_lookup('per_key', key => 'k', query => 'SELECT 1 AS one FROM t WHERE k = $1'),
	   create_lookup('nested', key => 'k', source => 'cached', mode => 'reload');
RESET ROLE;

-- It keeps no lock, and is no use of a lookup.
BEGIN;
SELECT * FROM lookupjoin.check();
SELECT count(*) FROM pg_locks WHERE relation IN ('t'::regclass, 'once'::regclass);
SELECT count(*) FROM stats WHERE lookup <> 'cached'::regclass;
COMMIT;

CREATE FUNCTION broken_by(change text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
	RETURN NEXT change;
	EXECUTE change;
	RETURN QUERY SELECT format('  %s: %s %s', c.lookup, c.sqlstate, c.message) FROM lookupjoin.check() c;
	RAISE SQLSTATE 'LJ000';
EXCEPTION WHEN SQLSTATE 'LJ000' THEN
END $$;
SELECT broken_by(change) FROM unnest(ARRAY['ALTER TABLE t RENAME TO gone', 'ALTER TABLE t DROP n',
	'REVOKE SELECT ON t FROM regress_lj_owner', 'DROP INDEX t_key; INSERT INTO t VALUES (1)',
	'ALTER TABLE t ALTER n TYPE numeric', 'ALTER TABLE t ALTER n TYPE numeric; UPDATE t SET n = 1.6 WHERE k = 2',
	'ALTER FOREIGN TABLE simple RENAME k TO id']) change;

-- A query that takes the key may prune partitions by it.
CREATE TABLE parted (k int) PARTITION BY LIST (k);
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (1);
CREATE TABLE parted_2 PARTITION OF parted FOR VALUES IN (2);
SELECT create_lookup('pruned', key => 'k', query => 'SELECT k FROM parted WHERE k = $1');
SELECT * FROM lookupjoin.check();

-- A role sees the lookups that it may read.
DROP TABLE src.r;
SELECT lookup, sqlstate, message FROM lookupjoin.check();
SET ROLE regress_lj_owner;
SELECT count(*) FROM lookupjoin.check();
RESET ROLE;

SET client_min_messages = warning;
DROP OWNED BY regress_lj_owner CASCADE;
DROP ROLE regress_lj_owner;
