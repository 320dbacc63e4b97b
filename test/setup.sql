\set ECHO none
/*
 * setup.sql
 *		The start of every regression test: \i test/setup.sql
 *
 * Loads the library and makes three empty schemas: loc, first on the search path; src,
 * for "remote" tables; and ext, where CALL expose() shows them as foreign tables of the
 * postgres_fdw server "loop", which is this database again.
 */
RESET ALL;
SET client_min_messages = warning;
DROP EXTENSION IF EXISTS lookupjoin, postgres_fdw, file_fdw, dblink CASCADE;
DROP SCHEMA IF EXISTS src, ext, loc, support, lookupjoin CASCADE;
CREATE SCHEMA src;
CREATE SCHEMA ext;
CREATE SCHEMA loc;
CREATE SCHEMA support;
GRANT USAGE ON SCHEMA src, ext, loc, support TO PUBLIC;
SET search_path = support;
LOAD 'lookupjoin';

CREATE EXTENSION postgres_fdw;
CREATE EXTENSION file_fdw;
CREATE EXTENSION dblink;
CREATE SERVER loop FOREIGN DATA WRAPPER postgres_fdw
	OPTIONS (host :'HOST', port :'PORT', dbname :'DBNAME');
CREATE USER MAPPING FOR PUBLIC SERVER loop
	OPTIONS (user :'USER', password_required 'false');
CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
SELECT format('host=%L port=%L dbname=%L user=%L', :'HOST', :'PORT', :'DBNAME', :'USER')
	AS conninfo \gset

-- Gives each table of src that lacks one a foreign table in ext.
CREATE PROCEDURE expose() LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('IMPORT FOREIGN SCHEMA src EXCEPT (%s) FROM SERVER loop INTO ext',
				   (SELECT coalesce(string_agg(quote_ident(relname), ','), 'none')
					FROM pg_class WHERE relnamespace = 'ext'::regnamespace));
END $$;

-- A statement's plan.  With "run", the statement runs.
CREATE FUNCTION plan_of(statement text, run boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
	plan jsonb;
BEGIN
	EXECUTE format('EXPLAIN (ANALYZE %s, FORMAT JSON) %s', run::text, statement) INTO plan;
	RETURN plan;
END $$;

-- The LookupJoin nodes of that plan.
CREATE FUNCTION lookup_nodes(statement text, run boolean DEFAULT true)
RETURNS SETOF jsonb LANGUAGE sql AS $$
	SELECT jsonb_path_query(support.plan_of(statement, run),
		'strict $.** ? (@."Custom Plan Provider" == "LookupJoin")') - 'Plans'
$$;

-- Does the plan have a remote server run a join?  The statement does not run.
CREATE FUNCTION sends_join(statement text) RETURNS boolean LANGUAGE sql AS $$
	SELECT jsonb_path_exists(support.plan_of(statement, false), '$.**.Relations')
$$;

-- What was planned: a row for each node.  The statement does not run.
CREATE FUNCTION lookup_plan(statement text)
RETURNS TABLE (join_type text, mode text, key text, note text) LANGUAGE sql AS $$
	SELECT n->>'Join Type', n->>'Lookup Mode', n->>'Lookup Key', n->>'Lookup Note'
	FROM support.lookup_nodes(statement, false) n
$$;

-- What happened: a row for each node.  Sizes show only as zero or not.
CREATE FUNCTION lookup_run(statement text)
RETURNS TABLE (join_type text, mode text, final_mode text, requests bigint,
			   keys_sent bigint, rows_fetched bigint, evicted boolean, spilled boolean)
LANGUAGE sql AS $$
	SELECT n->>'Join Type', n->>'Lookup Mode', n->>'Final Lookup Mode',
		   (n->'Lookup Requests')::bigint, (n->'Lookup Keys Sent')::bigint,
		   (n->'Lookup Rows Fetched')::bigint,
		   (n->'Cache Evictions')::bigint > 0, (n->'Disk Usage')::bigint > 0
	FROM support.lookup_nodes(statement) n
$$;

-- The settings that must all give the same answer.  NULL is the default batch size.
CREATE VIEW modes AS
	SELECT mode, batch_size
	FROM unnest('{once, reload, cached, auto}'::text[]) mode,
		 unnest('{1, 3, NULL}'::int[]) batch_size;

-- Until the transaction ends, uses the node in a mode; NULL means stock PostgreSQL.
CREATE PROCEDURE use_mode(mode text, batch_size int) LANGUAGE plpgsql AS $$
BEGIN
	PERFORM set_config('lookupjoin.enabled', (mode IS NOT NULL)::text, true),
			set_config('lookupjoin.mode', mode, true),
			set_config('lookupjoin.batch_size', batch_size::text, true);
	IF mode = 'auto' THEN		-- it competes on cost, and would lose on tiny tables
		SET LOCAL enable_hashjoin = off;
		SET LOCAL enable_mergejoin = off;
		SET LOCAL enable_nestloop = off;
	END IF;
	DISCARD PLANS;
END $$;

-- The last statement's rows as text, under use_mode().  Every effect is undone.
CREATE FUNCTION answer_in(mode text, batch_size int, VARIADIC statements text[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
	last int := cardinality(statements);
	answer text[];
BEGIN
	CALL support.use_mode(mode, batch_size);
	FOR i IN 1 .. last - 1 LOOP
		EXECUTE statements[i];
	END LOOP;
	EXECUTE format('WITH answer AS (%s) SELECT ARRAY(SELECT (answer.*)::text FROM answer)',
				   statements[last]) INTO answer;
	RAISE SQLSTATE 'LJ000';
EXCEPTION WHEN SQLSTATE 'LJ000' THEN
	RETURN answer;
END $$;

-- Whether a LookupJoin runs in a statement, under use_mode().  Every effect is undone.
CREATE FUNCTION node_runs_in(mode text, batch_size int, statement text)
RETURNS boolean LANGUAGE sql AS $$
	SELECT support.answer_in(mode, batch_size, format(
		$q$SELECT FROM support.lookup_nodes(%L) n WHERE (n->'Actual Loops')::numeric > 0$q$,
		statement)) <> '{}'
$$;

/*
 * Returns stock PostgreSQL's rows for a query, having checked that each mode gives the
 * same at three batch sizes, and that a LookupJoin ran each time.  Rows are compared in
 * order if the query says ORDER BY, or else sorted.  With two statements, the first holds
 * the join (a MERGE, say) and the second reads its effect.  Every effect is undone.
 */
CREATE FUNCTION every_mode(VARIADIC statements text[])
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	ordered boolean := statements[cardinality(statements)] ~* 'ORDER BY[^)]*$';
	stock text[];
	answer text[];
	m record;
BEGIN
	FOR m IN SELECT NULL AS mode, NULL AS batch_size UNION ALL TABLE support.modes LOOP
		answer := support.answer_in(m.mode, m.batch_size, VARIADIC statements);
		IF NOT ordered THEN
			answer := ARRAY(SELECT r COLLATE "C" FROM unnest(answer) r ORDER BY 1);
		END IF;
		IF m.mode IS NULL THEN
			stock := answer;
		ELSIF answer <> stock THEN
			RAISE WARNING 'mode and batch size %: wrong rows %', m, answer;
		ELSIF NOT support.node_runs_in(m.mode, m.batch_size, statements[1]) THEN
			RAISE WARNING 'mode and batch size %: no LookupJoin ran', m;
		END IF;
	END LOOP;
	RETURN QUERY SELECT unnest(stock);
END $$;

SET search_path = loc, support, public;
RESET client_min_messages;
\pset null NULL
\set ECHO all
