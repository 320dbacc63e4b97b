-- The SQL objects of named lookups.  Plain joins need none of them.

\echo Use "CREATE EXTENSION lookupjoin" to load this file. \quit

CREATE SCHEMA lookupjoin;
SET LOCAL search_path = lookupjoin, pg_temp;
GRANT USAGE ON SCHEMA lookupjoin TO PUBLIC;
COMMENT ON SCHEMA lookupjoin IS 'functions and statistics of named lookups';

-- A named lookup is a foreign table on the server "lookupjoin".

CREATE FUNCTION handler() RETURNS fdw_handler
    AS 'MODULE_PATHNAME', 'lj_handler' LANGUAGE C STRICT;
COMMENT ON FUNCTION handler IS 'handler of the wrapper for named lookups';

CREATE FUNCTION validator(text[], oid) RETURNS void
    AS 'MODULE_PATHNAME', 'lj_validator' LANGUAGE C STRICT;
COMMENT ON FUNCTION validator IS 'checks the options of a named lookup';

CREATE FOREIGN DATA WRAPPER lookupjoin HANDLER handler VALIDATOR validator;
COMMENT ON FOREIGN DATA WRAPPER lookupjoin IS 'wrapper for named lookups';

CREATE SERVER lookupjoin FOREIGN DATA WRAPPER lookupjoin;
COMMENT ON SERVER lookupjoin IS 'its foreign tables are named lookups';
GRANT USAGE ON FOREIGN SERVER lookupjoin TO PUBLIC;

-- Every argument between "name" and "columns" is the option of that name.
CREATE FUNCTION create_lookup(
    name text,
    key text DEFAULT NULL,
    source regclass DEFAULT NULL,
    query text DEFAULT NULL,
    mode text DEFAULT NULL,
    lifetime text DEFAULT NULL,
    ttl interval DEFAULT NULL,
    on_duplicate text DEFAULT NULL,
    order_by text DEFAULT NULL,
    range text DEFAULT NULL,
    match_nulls boolean DEFAULT NULL,
    cache_not_found boolean DEFAULT NULL,
    writable boolean DEFAULT NULL,
    search_path text DEFAULT NULL,
    memory_limit text DEFAULT NULL,
    spill boolean DEFAULT NULL,
    batch_size integer DEFAULT NULL,
    columns text DEFAULT NULL,
    replace boolean DEFAULT false
) RETURNS regclass AS 'MODULE_PATHNAME', 'lj_create_lookup' LANGUAGE C;
COMMENT ON FUNCTION create_lookup IS 'creates a named lookup with the columns of its source';

-- The functions that take a key: f(NULL::lookup, key [, ...]).
--
-- "any" leaves a driver's untyped parameter without a type, which is an error.
-- So each function has forms in which such a parameter becomes text, for the
-- first three keys.  All forms of a function share one implementation.
DO $$
DECLARE
    f record;
    keys text;
BEGIN
    FOR f IN
        SELECT * FROM (VALUES
            ('get', 'anyelement', 'the row of a key, or NULL'),
            ('get_or_default', 'anyelement', 'the row of a key, or the key with the column defaults'),
            ('get_or_error', 'anyelement', 'the row of a key, or an error'),
            ('get_all', 'SETOF anyelement', 'every row of a key'),
            ('has', 'boolean', 'whether a key has a row'),
            ('match_count', 'bigint', 'how many rows a key has'),
            ('remove', 'bigint', 'removes the rows of a key, and counts them'),
            ('get_or_insert', 'anyelement', 'the row of a key, inserted into the source if need be')
        ) AS functions (name, result, comment)
    LOOP
        FOREACH keys IN ARRAY ARRAY[
            '',
            ', VARIADIC "any"',
            ', text',
            ', text, VARIADIC "any"',
            ', "any", text',
            ', text, text']
        LOOP
            EXECUTE format(
                'CREATE FUNCTION lookupjoin.%I(lookup anyelement, key anycompatible%s)
                     RETURNS %s AS %L, %L LANGUAGE C %s',
                f.name, keys, f.result, 'MODULE_PATHNAME', 'lj_' || f.name,
                CASE f.name WHEN 'get_all' THEN 'ROWS 2' END);
            EXECUTE format(
                'COMMENT ON FUNCTION lookupjoin.%I(anyelement, anycompatible%s) IS %L',
                f.name, keys, f.comment);
        END LOOP;
    END LOOP;
END
$$;

CREATE FUNCTION put(rec anyelement) RETURNS boolean
    AS 'MODULE_PATHNAME', 'lj_put' LANGUAGE C;
COMMENT ON FUNCTION put IS 'writes a row to its lookup; true if the key was new';

CREATE FUNCTION get_or_put(rec anyelement) RETURNS anyelement
    AS 'MODULE_PATHNAME', 'lj_get_or_put' LANGUAGE C;
COMMENT ON FUNCTION get_or_put IS 'the row that has the key of this row, which is written if there is none';

CREATE FUNCTION reject(target regclass, rec record, reason text DEFAULT NULL) RETURNS boolean
    AS 'MODULE_PATHNAME', 'lj_reject' LANGUAGE C;
COMMENT ON FUNCTION reject IS 'inserts a row into a table of rejects, and returns false';

CREATE FUNCTION refresh(lookup regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'lj_refresh' LANGUAGE C STRICT;
COMMENT ON FUNCTION refresh IS 'drops what a lookup has read, and in once mode reads it again';

CREATE FUNCTION free(lookup regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'lj_free' LANGUAGE C STRICT;
COMMENT ON FUNCTION free IS 'releases the memory and files of a lookup';

CREATE FUNCTION reset_stats() RETURNS void
    AS 'MODULE_PATHNAME', 'lj_reset_stats' LANGUAGE C;
COMMENT ON FUNCTION reset_stats IS 'zeroes the counters of lookupjoin.stats';

CREATE FUNCTION read_stats(
    OUT lookup regclass,
    OUT mode text,
    OUT rows bigint,
    OUT memory_bytes bigint,
    OUT disk_bytes bigint,
    OUT cache_hits bigint,
    OUT cache_misses bigint,
    OUT not_found bigint,
    OUT requests bigint,
    OUT rows_fetched bigint,
    OUT evictions bigint,
    OUT loads bigint,
    OUT loaded_at timestamptz
) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'lj_read_stats' LANGUAGE C PARALLEL RESTRICTED ROWS 10;
COMMENT ON FUNCTION read_stats IS 'the rows of lookupjoin.stats';

CREATE VIEW stats AS SELECT * FROM read_stats();
COMMENT ON VIEW stats IS 'the named lookups that this connection has used';
GRANT SELECT ON stats TO PUBLIC;
