-- Privileges, row security and security barriers hold as without the node.
\i test/setup.sql

CREATE ROLE regress_lj_reader;
CREATE ROLE regress_lj_owner;
GRANT CREATE ON SCHEMA loc TO regress_lj_owner, regress_lj_reader;
CREATE TABLE m AS SELECT g AS k FROM generate_series(1, 4) g;
GRANT SELECT ON m, modes TO PUBLIC;
CREATE TABLE src.d AS SELECT g AS k, 'v' || g AS v FROM generate_series(1, 4) g;
CALL expose();
GRANT SELECT ON ext.d TO regress_lj_owner;

SET ROLE regress_lj_owner;
CREATE TABLE d AS SELECT g AS k, 'v' || g AS v, g % 2 = 0 AS secret FROM generate_series(1, 4) g;
CREATE INDEX ON d (k);
CREATE VIEW plain AS SELECT k, v FROM d WHERE NOT secret;
CREATE VIEW barrier WITH (security_barrier) AS SELECT k, v FROM d WHERE NOT secret;
CREATE VIEW remote AS TABLE ext.d;
CREATE TABLE guarded (LIKE d) PARTITION BY HASH (k);
CREATE TABLE guarded0 PARTITION OF guarded FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE guarded1 PARTITION OF guarded FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO guarded TABLE d;
CREATE FUNCTION is_open(secret boolean) RETURNS boolean STABLE COST 1000 LANGUAGE plpgsql
	AS 'BEGIN RETURN NOT secret; END';
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY open_rows ON guarded USING (is_open(secret));
GRANT SELECT ON plain, barrier, remote, guarded TO regress_lj_reader;
GRANT SELECT (k) ON d TO regress_lj_reader;
CREATE FUNCTION open_cursor() RETURNS refcursor SECURITY DEFINER LANGUAGE plpgsql AS $$
DECLARE
	c refcursor := 'c';
BEGIN
	OPEN c FOR SELECT k, d.v, e.v FROM m LEFT JOIN d USING (k) LEFT JOIN ext.d e USING (k);
	RETURN c;
END $$;

SET ROLE regress_lj_reader;
SET lookupjoin.mode = cached;
SELECT v FROM m JOIN ext.d USING (k);
SELECT v FROM m JOIN d USING (k);
SELECT every_mode($$SELECT d.k FROM m JOIN d USING (k)$$);

-- a view lends its owner's rights to the requests
SELECT every_mode($$SELECT v FROM m JOIN plain USING (k)$$);
SELECT mode FROM lookup_plan($$SELECT v FROM m LEFT JOIN plain USING (k)$$);
SELECT every_mode($$SELECT v FROM m JOIN remote USING (k)$$);

-- a cheap function that would see a hidden row, as a filter or as a key
CREATE FUNCTION peek(v text) RETURNS text IMMUTABLE COST 0.0001 LANGUAGE plpgsql AS $$
BEGIN
	ASSERT v NOT IN ('v2', 'v4'), 'saw ' || v;
	RETURN v;
END $$;
SELECT every_mode($$SELECT v FROM m JOIN barrier USING (k) WHERE peek(v) <> ''$$);
SELECT every_mode($$SELECT v FROM m LEFT JOIN guarded g ON g.k = m.k AND peek(v) <> ''$$);
SELECT every_mode($$SELECT v FROM m LEFT JOIN guarded g ON peek(v) = 'v' || m.k$$);
SELECT mode, keys_sent, rows_fetched FROM lookup_run($$SELECT v FROM m LEFT JOIN guarded USING (k)$$);

-- the copy that a remote write forces runs the join's filter as the join's user
RESET ROLE;
CREATE FUNCTION write_remote() RETURNS void SECURITY DEFINER SET search_path = pg_catalog
	LANGUAGE sql AS $$ UPDATE ext.d SET v = 'new' $$;
SET ROLE regress_lj_reader;
CREATE FUNCTION as_reader(v text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$
BEGIN
	ASSERT current_user = 'regress_lj_reader' AND current_schema = 'loc';
	RETURN true;
END $$;
BEGIN;
DECLARE c CURSOR FOR SELECT v FROM m LEFT JOIN remote r ON r.k = m.k AND as_reader(v);
FETCH c;
SELECT write_remote();
FETCH ALL c;
ROLLBACK;

-- a cursor keeps the rights and the user mapping that it was opened with
RESET ROLE;
DROP USER MAPPING FOR PUBLIC SERVER loop;
CREATE USER MAPPING FOR regress_lj_owner SERVER loop OPTIONS (user :'USER', password_required 'false');
SET ROLE regress_lj_reader;
BEGIN;
SELECT open_cursor();
FETCH ALL c;
COMMIT;
SELECT every_mode($$SELECT v FROM m JOIN remote USING (k)$$);

RESET ROLE;
DROP OWNED BY regress_lj_reader, regress_lj_owner;
DROP ROLE regress_lj_reader, regress_lj_owner;
