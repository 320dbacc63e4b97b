-- A copy is void once anything that it was read under has changed, and stays void.
\i test/named_setup.sql
CREATE ROLE regress_lj_owner;
CREATE ROLE regress_lj_group;
GRANT CREATE ON SCHEMA loc TO regress_lj_owner;

-- A connection's copy and the server's, which no time ends.
CREATE PROCEDURE keep(query text) LANGUAGE sql AS $$
	SELECT create_lookup(l, 'id', query => query, lifetime => l, ttl => 'infinity', read_as => 'owner', replace => true)
	FROM unnest('{session, server}'::text[]) l
$$;
CREATE VIEW kept AS
	SELECT rows_of('SELECT v FROM loc.session') AS own, rows_of('SELECT v FROM loc.server') AS common;

-- A change that another undoes.
CREATE TABLE parted (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF parted FOR VALUES FROM (0) TO (10);
INSERT INTO parted VALUES (1, 'first');
CALL keep('TABLE parted');
TABLE kept;
SELECT dblink_exec(:'conninfo', $$UPDATE loc.part SET v = 'unseen'$$);
TABLE kept;
SELECT dblink_exec(:'conninfo', $$ALTER TABLE loc.parted DETACH PARTITION loc.part; UPDATE loc.part SET v = 'attached';
	ALTER TABLE loc.parted ATTACH PARTITION loc.part FOR VALUES FROM (0) TO (10)$$);
TABLE kept;
SELECT dblink_exec(:'conninfo', $$ALTER TABLE loc.parted RENAME TO loading; UPDATE loc.loading SET v = 'renamed';
	ALTER TABLE loc.loading RENAME TO parted$$);
TABLE kept;

-- A foreign partition's own definition, its server's, and the user mapping.
CREATE TABLE src.one AS SELECT 1 AS id, text 'one' AS v, text 'other column' AS w;
CREATE TABLE src.two AS SELECT 1 AS id, text 'two' AS v, text 'other column' AS w;
CREATE TABLE shards (id int, v text) PARTITION BY LIST (id);
CREATE FOREIGN TABLE shard PARTITION OF shards DEFAULT SERVER loop OPTIONS (schema_name 'src', table_name 'one');
CALL keep('TABLE shards');
TABLE kept;
ALTER FOREIGN TABLE shard OPTIONS (SET table_name 'two');
TABLE kept;
ALTER FOREIGN TABLE shard ALTER v OPTIONS (column_name 'w');
TABLE kept;
CREATE USER MAPPING FOR CURRENT_USER SERVER loop OPTIONS (user 'regress_lj_group');
TABLE kept;
DROP USER MAPPING FOR CURRENT_USER SERVER loop;
TABLE kept;
ALTER SERVER loop OPTIONS (SET dbname 'regress_no_such_database');
TABLE kept;

-- A function, at any depth.
CREATE FUNCTION inner_one() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN 'before'; END $$;
CREATE FUNCTION outer_one() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN inner_one(); END $$;
CALL keep('SELECT 1 AS id, outer_one() AS v');
ALTER FOREIGN TABLE session OWNER TO regress_lj_owner;
ALTER FOREIGN TABLE server OWNER TO regress_lj_owner;
TABLE kept;
CREATE OR REPLACE FUNCTION inner_one() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN 'after'; END $$;
TABLE kept;
REVOKE EXECUTE ON FUNCTION inner_one FROM PUBLIC;
TABLE kept;

-- A policy's function.
CREATE TABLE guarded AS SELECT 1 AS id, text 'shown' AS v;
CREATE FUNCTION allowed() RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN true; END $$;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON guarded USING (allowed());
GRANT SELECT ON guarded TO regress_lj_group;
GRANT regress_lj_group TO regress_lj_owner;
CALL keep('TABLE guarded');
TABLE kept;
CREATE OR REPLACE FUNCTION allowed() RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN false; END $$;
TABLE kept;

-- The membership of a view's owner.
ALTER TABLE guarded DISABLE ROW LEVEL SECURITY;
CREATE VIEW by_group AS TABLE guarded;
ALTER VIEW by_group OWNER TO regress_lj_owner;
ALTER FOREIGN TABLE session OWNER TO CURRENT_USER;
ALTER FOREIGN TABLE server OWNER TO CURRENT_USER;
CALL keep('TABLE by_group');
TABLE kept;
REVOKE regress_lj_group FROM regress_lj_owner;
TABLE kept;

-- What is read under a snapshot from before an invalidate() does not outlast that transaction.
CALL keep('TABLE parted');
TABLE kept;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT dblink_exec(:'conninfo', $$DO 'BEGIN UPDATE loc.parted SET v = ''invalidated'';
	PERFORM lookupjoin.invalidate(''loc.session''), lookupjoin.invalidate(''loc.server''); END'$$);
SELECT v FROM session;
COMMIT;
TABLE kept;

-- With no ttl, a local table is followed.
SELECT create_lookup(l, 'id', 'parted', lifetime => l, replace => true) FROM unnest('{session, server}'::text[]) l;
TABLE kept;
SELECT dblink_exec(:'conninfo', $$UPDATE loc.parted SET v = 'followed'$$);
TABLE kept;

SET client_min_messages = warning;
DROP OWNED BY regress_lj_owner, regress_lj_group CASCADE;
DROP ROLE regress_lj_owner, regress_lj_group;
