\i test/setup.sql
\set ECHO none
-- The start of every regression test of named lookups.
CREATE EXTENSION lookupjoin;

-- The SQLSTATE and message that a statement raises, or "ok".
CREATE FUNCTION support.outcome(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE statement;
	RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE || ' ' || SQLERRM;
END $$;

-- A query's rows, sorted unless it ends in ORDER BY; or the error that it raises.
CREATE FUNCTION support.rows_of(query text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
	answer text[];
BEGIN
	EXECUTE format('SELECT ARRAY(SELECT (answer.*)::text COLLATE "C" FROM (%s) answer %s)', query,
				   CASE WHEN query !~* 'ORDER BY[^)]*$' THEN 'ORDER BY 1' END) INTO answer;
	RETURN answer;
EXCEPTION WHEN OTHERS THEN
	RETURN ARRAY[SQLSTATE || ' ' || SQLERRM];
END $$;

/*
 * A query's rows with a lookup in its default mode, having checked that every mode gives
 * the same, both with the join node and without.  The lookup must have no option "mode".
 */
CREATE FUNCTION support.in_each_mode(lookup regclass, query text) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
	expected text[] := support.rows_of(query);
	mode text;
	enabled text;
BEGIN
	FOREACH mode IN ARRAY '{once,reload,cached,auto}'::text[] LOOP
		EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD mode %L)', lookup, mode);
		FOREACH enabled IN ARRAY '{off,on}'::text[] LOOP
			PERFORM set_config('lookupjoin.enabled', enabled, true);
			IF support.rows_of(query) <> expected THEN
				RAISE WARNING 'mode %, node %: %', mode, enabled, support.rows_of(query);
			END IF;
		END LOOP;
		EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (DROP mode)', lookup);
	END LOOP;
	RETURN QUERY SELECT unnest(expected);
END $$;

CREATE VIEW support.counters AS
	SELECT lookup, mode, rows, cache_hits AS hits, cache_misses AS misses, not_found,
		   requests, rows_fetched, loads
	FROM lookupjoin.stats ORDER BY lookup::text;
GRANT SELECT ON support.counters TO PUBLIC;

SET search_path = loc, support, public, lookupjoin;
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
\set ECHO all
