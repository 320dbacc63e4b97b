\echo Use "ALTER EXTENSION lookupjoin UPDATE TO '0.3.0'" to load this file. \quit

SET LOCAL search_path = lookupjoin, pg_temp;

ALTER FUNCTION create_lookup RENAME TO replaced;

-- Every argument but "name", "columns" and "replace" is the option of that name.  The source
-- is a regclass or a name, which the function reads itself so that it can explain a mistake.
CREATE FUNCTION create_lookup(
    name text,
    key text DEFAULT NULL,
    source anycompatible DEFAULT NULL::text,
    query text DEFAULT NULL,
    mode text DEFAULT NULL,
    lifetime text DEFAULT NULL,
    ttl quantity DEFAULT NULL,
    on_duplicate text DEFAULT NULL,
    order_by text DEFAULT NULL,
    range text DEFAULT NULL,
    match_nulls boolean DEFAULT NULL,
    cache_not_found boolean DEFAULT NULL,
    writable boolean DEFAULT NULL,
    search_path text DEFAULT NULL,
    memory_limit quantity DEFAULT NULL,
    spill boolean DEFAULT NULL,
    batch_size integer DEFAULT NULL,
    columns text DEFAULT NULL,
    replace boolean DEFAULT false,
    range_end text DEFAULT NULL,
    range_match text DEFAULT NULL,
    overwrite text DEFAULT NULL,
    open_end quantity DEFAULT NULL,
    current_flag text DEFAULT NULL,
    on_refresh_error text DEFAULT NULL,
    changed_at text DEFAULT NULL,
    changed_lag quantity DEFAULT NULL,
    follow boolean DEFAULT NULL,
    batched boolean DEFAULT NULL,
    read_as text DEFAULT NULL,
    surrogate text DEFAULT NULL,
    audit text DEFAULT NULL,
    confirmed_at text DEFAULT NULL,
    inferred_flag text DEFAULT NULL,
    clean_key text DEFAULT NULL
) RETURNS regclass AS 'MODULE_PATHNAME', 'lj_create_lookup' LANGUAGE C;
COMMENT ON FUNCTION create_lookup IS 'creates a named lookup with the columns of its source';

-- Whoever could call the function that it replaces can call this one, and nobody else.
DO $$
DECLARE
    acl aclitem[] := (SELECT proacl FROM pg_proc WHERE oid = 'lookupjoin.replaced'::regproc);
    item record;
BEGIN
    IF acl IS NULL THEN
        RETURN;
    END IF;
    REVOKE ALL ON FUNCTION lookupjoin.create_lookup FROM PUBLIC;
    FOR item IN SELECT * FROM aclexplode(nullif(acl::text, '{}')::aclitem[]) LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION lookupjoin.create_lookup TO %s %s',
                       CASE item.grantee WHEN 0 THEN 'PUBLIC' ELSE item.grantee::regrole::text END,
                       CASE WHEN item.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;

    -- These privileges are the user's.  Recorded as the extension's, they would not be dumped.
    DELETE FROM pg_init_privs
    WHERE (classoid, objoid) = ('pg_proc'::regclass, 'lookupjoin.create_lookup'::regproc);
    DELETE FROM pg_shdepend
    WHERE (classid, objid) = ('pg_proc'::regclass, 'lookupjoin.create_lookup'::regproc)
      AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND deptype = 'i';
END
$$;
DROP FUNCTION replaced;

-- A lookup without a source must name its lifetime.  Those that exist have the session's.
DO $$
DECLARE
    lookup regclass;
BEGIN
    FOR lookup IN
        SELECT t.ftrelid
        FROM pg_foreign_table t
        JOIN pg_class c ON c.oid = t.ftrelid
        JOIN pg_foreign_server s ON s.oid = t.ftserver
        JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
        WHERE w.fdwname = 'lookupjoin' AND NOT pg_is_other_temp_schema(c.relnamespace)
          AND NOT EXISTS (SELECT FROM pg_options_to_table(t.ftoptions)
                          WHERE lower(option_name) IN ('source', 'query', 'lifetime'))
    LOOP
        EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD lifetime %L)', lookup, 'session');
    END LOOP;
END
$$;

CREATE FUNCTION trim_key(text) RETURNS text
    AS 'MODULE_PATHNAME', 'lj_trim_key' LANGUAGE C IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
COMMENT ON FUNCTION trim_key IS 'drops white space, no-break spaces and byte-order marks at both ends';

-- A CHECK that probes a lookup holds for a row when that is written, and need not later.  As
-- NOT VALID it is enforced just the same, but pg_dump adds it after all the data, and so a
-- restore neither fails on it nor loads a lookup whose source is still empty.
CREATE FUNCTION defer_checks(owners oid[]) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE family (member) AS (
        SELECT unnest(owners)
        UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
    )
    UPDATE pg_constraint c SET convalidated = false
    WHERE (conrelid = ANY (ARRAY(TABLE family)) OR contypid = ANY (owners))
      AND contype = 'c' AND convalidated
      AND EXISTS (SELECT FROM pg_depend d JOIN pg_proc p ON p.oid = d.refobjid
                  WHERE (d.classid, d.objid) = ('pg_constraint'::regclass, c.oid)
                    AND d.refclassid = 'pg_proc'::regclass AND p.oid <> 'lookupjoin.trim_key'::regproc
                    AND (p.pronamespace = 'lookupjoin'::regnamespace
                         OR CASE p.prokind WHEN 'f' THEN pg_get_functiondef(p.oid) END ~* '\mlookupjoin"?\.'))
$$;
COMMENT ON FUNCTION defer_checks IS 'marks the CHECKs of these tables and domains that probe a lookup NOT VALID';
REVOKE ALL ON FUNCTION defer_checks FROM PUBLIC;

CREATE FUNCTION after_ddl() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM lookupjoin.defer_checks(ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands()));
END
$$;
COMMENT ON FUNCTION after_ddl IS 'the function of the event trigger lookupjoin_checks';

CREATE EVENT TRIGGER lookupjoin_checks ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE DOMAIN', 'ALTER DOMAIN', 'CREATE SCHEMA')
    EXECUTE FUNCTION after_ddl();
COMMENT ON EVENT TRIGGER lookupjoin_checks IS 'has a restore add a CHECK that probes a lookup after the data';

SELECT defer_checks(ARRAY(SELECT greatest(conrelid, contypid) FROM pg_constraint WHERE contype = 'c'));

CREATE FUNCTION distribute(lookup regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'lj_distribute' LANGUAGE C STRICT;
COMMENT ON FUNCTION distribute IS 'gives each worker of a Citus cluster a shared copy of a lookup';

-- Citus has its workers run only a function in FROM that is labelled immutable.  Nothing else
-- heeds that label on a function that returns a set.
CREATE FUNCTION worker_rows(anyelement) RETURNS SETOF anyelement
    AS 'MODULE_PATHNAME', 'lj_worker_rows' LANGUAGE C IMMUTABLE;
COMMENT ON FUNCTION worker_rows IS 'all rows of a lookup, as the workers of a Citus cluster join them';

CREATE FUNCTION advise(query text)
    RETURNS TABLE (relation regclass, read text, reason text, hint text)
    AS 'MODULE_PATHNAME', 'lj_advise' LANGUAGE C STRICT ROWS 10;
COMMENT ON FUNCTION advise IS 'how a query would read each of its foreign tables, and why';

CREATE FUNCTION read_statements(
    OUT dbid oid,
    OUT userid oid,
    OUT queryid bigint,
    OUT calls bigint,
    OUT requests bigint,
    OUT keys_sent bigint,
    OUT rows_fetched bigint,
    OUT wait_time double precision,
    OUT cache_hits bigint,
    OUT loads bigint,
    OUT spilled_bytes bigint,
    OUT toplevel boolean
) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'lj_read_statements' LANGUAGE C PARALLEL RESTRICTED;
COMMENT ON FUNCTION read_statements IS 'the rows of lookupjoin.statements';

CREATE VIEW statements AS SELECT * FROM read_statements();
COMMENT ON VIEW statements IS 'what the lookups of each statement have cost, on the whole server';
GRANT SELECT ON statements TO PUBLIC;

CREATE FUNCTION reset_statements() RETURNS void
    AS 'MODULE_PATHNAME', 'lj_reset_statements' LANGUAGE C;
COMMENT ON FUNCTION reset_statements IS 'empties lookupjoin.statements';
REVOKE ALL ON FUNCTION reset_statements FROM PUBLIC;

CREATE FUNCTION read_progress(
    OUT pid integer,
    OUT phase text,
    OUT relation regclass,
    OUT rows_done bigint,
    OUT rows_total bigint,
    OUT requests bigint
) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'lj_read_progress' LANGUAGE C PARALLEL RESTRICTED ROWS 10;
COMMENT ON FUNCTION read_progress IS 'the rows of lookupjoin.progress';

CREATE VIEW progress AS SELECT * FROM read_progress();
COMMENT ON VIEW progress IS 'what each process that is joining or loading has done so far';
GRANT SELECT ON progress TO PUBLIC;

-- Its one row is a set, or "(load(...)).*" would call it once for each column.
CREATE FUNCTION load(
    lookup regclass,
    query text,
    complete boolean DEFAULT false,
    as_of anycompatible DEFAULT NULL::text,
    rejects regclass DEFAULT NULL
) RETURNS TABLE (inserted bigint, versioned bigint, overwritten bigint, unchanged bigint, closed bigint, rejected bigint)
    AS 'MODULE_PATHNAME', 'lj_load_query' LANGUAGE C ROWS 1;
COMMENT ON FUNCTION load IS 'writes the rows of a query into a lookup, and counts what became of them';

-- These take a key in the same forms as get() does.
DO $$
DECLARE
    f record;
BEGIN
    FOR f IN
        SELECT * FROM (VALUES
            ('end_version', 'boolean', 'lj_end_version_at', 'closes a member at a point'),
            ('get_or_infer', 'anyelement', 'lj_get_or_infer', 'the row of a key, made up if the key is unknown')
        ) AS functions (name, result, symbol, comment),
        unnest(ARRAY['', ', VARIADIC "any"', ', text', ', text, VARIADIC "any"', ', "any", text', ', text, text']) keys
    LOOP
        EXECUTE format('CREATE FUNCTION lookupjoin.%I(lookup anyelement, key anycompatible%s) RETURNS %s AS %L, %L LANGUAGE C',
                       f.name, f.keys, f.result, 'MODULE_PATHNAME', f.symbol);
        EXECUTE format('COMMENT ON FUNCTION lookupjoin.%I(anyelement, anycompatible%s) IS %L', f.name, f.keys, f.comment);
    END LOOP;
END
$$;
