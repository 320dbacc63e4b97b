-- Writing a lookup whose table has deferred constraints and triggers.
\i test/named_setup.sql
\set VERBOSITY terse

CREATE ROLE regress_lj_owner;
CREATE ROLE regress_lj_user;
GRANT CREATE ON SCHEMA loc TO regress_lj_owner;
SET ROLE regress_lj_owner;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (k int PRIMARY KEY, parent int REFERENCES parent ON UPDATE CASCADE INITIALLY DEFERRED,
	rank int UNIQUE INITIALLY DEFERRED);
CREATE TABLE parted (k int PRIMARY KEY, parent int REFERENCES parent INITIALLY DEFERRED) PARTITION BY LIST (k);
CREATE TABLE part PARTITION OF parted DEFAULT;
SELECT create_lookup('p', key => 'id', source => 'parent', writable => true),
	   create_lookup('c', key => 'k', source => 'child', writable => true),
	   create_lookup('split', key => 'k', source => 'parted', writable => true);
GRANT ALL ON p, c, split TO regress_lj_user;

-- Foreign keys and unique constraints are checked at commit, for the owner and for others.
\set load 'BEGIN; INSERT INTO c VALUES (1, 1, 1), (2, 1, 1); SELECT put((1, 1)::split); UPDATE c SET rank = 2 WHERE k = 2; INSERT INTO p VALUES (1); COMMIT; TABLE c'
\set unload 'BEGIN; DELETE FROM p; DELETE FROM c; DELETE FROM split; COMMIT'
:load;
:unload;
SET ROLE regress_lj_user;
:load;
BEGIN;
INSERT INTO c VALUES (3, 9, 3) RETURNING *;
COMMIT;
BEGIN;
INSERT INTO c VALUES (3, 1, 1) RETURNING *;
COMMIT;
DELETE FROM split;
UPDATE p SET id = 2;
SELECT DISTINCT parent FROM c;
:unload;

-- The owner's code runs as the owner and restricted, unless the owner is the caller.
SET ROLE regress_lj_owner;
CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	RAISE NOTICE '% as %: %', TG_NAME, current_user, support.outcome('CREATE TEMP TABLE planted (); DROP TABLE planted');
	RETURN NULL;
END $$;
CREATE TRIGGER at_once AFTER INSERT ON child FOR EACH ROW EXECUTE FUNCTION tell();
CREATE TRIGGER at_once AFTER INSERT ON parted FOR EACH ROW EXECUTE FUNCTION tell();
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON child INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tell();
BEGIN;
INSERT INTO c VALUES (1);
COMMIT;
SET ROLE regress_lj_user;
BEGIN;
INSERT INTO c VALUES (2, 5);
INSERT INTO split VALUES (2, 5);
INSERT INTO p VALUES (5);
COMMIT;

-- So does the expression of an exclusion constraint.
SET ROLE regress_lj_owner;
CREATE FUNCTION spy(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	ASSERT current_user = 'regress_lj_owner';
	RETURN n;
END $$;
CREATE TABLE excluding (k int PRIMARY KEY, n int, EXCLUDE (spy(n) WITH =) INITIALLY DEFERRED);
SELECT create_lookup('e', key => 'k', source => 'excluding', writable => true);
GRANT ALL ON e TO regress_lj_user;
SET ROLE regress_lj_user;
INSERT INTO e VALUES (1, 1);
INSERT INTO e VALUES (2, 1);

-- On a partition, a constraint trigger has to be made immediate by the caller.
SET ROLE regress_lj_owner;
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON parted INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tell();
SET ROLE regress_lj_user;
INSERT INTO split VALUES (3, 5);
BEGIN;
SET CONSTRAINTS ALL IMMEDIATE;
INSERT INTO split VALUES (3, 5);
COMMIT;

RESET ROLE;
SET client_min_messages = warning;
DROP OWNED BY regress_lj_owner, regress_lj_user CASCADE;
DROP ROLE regress_lj_owner, regress_lj_user;
