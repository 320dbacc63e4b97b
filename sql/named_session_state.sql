-- Rows that depend on the session's user or settings are never used under other values.
\i test/named_setup.sql
SET DateStyle = ISO;
CREATE ROLE regress_lj_a;
CREATE ROLE regress_lj_b;

-- A lookup of each lifetime over a source, by DDL, which refuses none of them.
CREATE PROCEDURE declare_over(source text, options text DEFAULT '') LANGUAGE plpgsql AS $$
DECLARE
	kind record;
BEGIN
	FOR kind IN VALUES ('plain', ''), ('loaded', $o$, mode 'once'$o$), ('kept', $o$, lifetime 'session'$o$),
		('timed', $o$, lifetime 'session', ttl '1 day', mode 'cached'$o$),
		('common', $o$, lifetime 'server', ttl '1 day'$o$)
	LOOP
		IF to_regclass(kind.column1) IS NOT NULL THEN
			EXECUTE format('DROP FOREIGN TABLE %I', kind.column1);
		END IF;
		EXECUTE format('CREATE FOREIGN TABLE %I (id int, v text) SERVER lookupjoin OPTIONS (key %L, source %L %s %s)',
					   kind.column1, 'id', source, kind.column2, options);
		EXECUTE format('GRANT SELECT ON %I TO PUBLIC', kind.column1);
	END LOOP;
END $$;

-- The distinct answers of them all, by function and by scan.
CREATE FUNCTION answers() RETURNS text LANGUAGE sql AS $$
	SELECT string_agg(DISTINCT answer, ' / ')
	FROM unnest('{plain, loaded, kept, timed, common}'::text[]) l,
		 unnest(ARRAY['get(NULL::%s, 1)', '%s WHERE id = 1', '%s']) probe,
		 array_to_string(rows_of('SELECT v FROM ' || format(probe, l)), ' ') answer
$$;

-- The same under each value of a setting in turn, within one statement.
CREATE FUNCTION answers_under(setting text, VARIADIC choices text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
	FOR i IN 1 .. cardinality(choices) LOOP
		PERFORM set_config(setting, choices[i], true);
		RETURN NEXT choices[i] || ': ' || answers();
	END LOOP;
END $$;

-- A policy on a setting.  It is the caller's, though a superuser owns the lookups.
CREATE TABLE tenants (id int, v text);
INSERT INTO tenants VALUES (1, 'a'), (1, 'b');
ALTER TABLE tenants ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON tenants USING (v = current_setting('app.tenant'));
GRANT SELECT ON tenants TO PUBLIC;
CALL declare_over('tenants');
SET ROLE regress_lj_a;
SELECT answers_under('app.tenant', 'a', 'b', 'a');
SET app.tenant = 'b';
SELECT answers();
RESET ROLE;

-- A lookup with no key, which is read whole.
CREATE TABLE bands AS SELECT 0 AS lo, 10 AS hi, v FROM tenants;
ALTER TABLE bands ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON bands USING (v = current_setting('app.tenant'));
SELECT create_lookup('band', range => 'lo, hi', source => 'bands', follow => true);
GRANT SELECT ON bands, band TO PUBLIC;
CREATE FUNCTION band_of(tenant text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	PERFORM set_config('app.tenant', tenant, true);
	RETURN (get(NULL::band, 5)).v;
END $$;
SET ROLE regress_lj_a;
SELECT band_of('a'), band_of('b'), band_of('a');
RESET ROLE;

-- Policies on the current user, and on the session's.
CREATE TABLE people (id int, v text);
INSERT INTO people VALUES (1, 'regress_lj_a'), (1, 'regress_lj_b');
ALTER TABLE people ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON people USING (v = current_user);
GRANT SELECT ON people TO PUBLIC;
CALL declare_over('people');
SELECT answers_under('role', 'regress_lj_a', 'regress_lj_b', 'regress_lj_a');
ALTER POLICY own ON people USING (v = session_user);
SET SESSION AUTHORIZATION regress_lj_a;
SELECT answers();
SET SESSION AUTHORIZATION regress_lj_b;
SELECT answers();
RESET SESSION AUTHORIZATION;

-- A view or function that asks who reads is the caller's too, as in a plain query.
CREATE TABLE staff AS TABLE people;
CREATE VIEW own_staff AS SELECT * FROM staff WHERE v = current_user;
CREATE FUNCTION me() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN current_user; END $$;
GRANT SELECT ON own_staff TO PUBLIC;
CALL declare_over('own_staff');
SELECT answers_under('role', 'regress_lj_a', 'regress_lj_b');
CREATE OR REPLACE VIEW own_staff AS SELECT * FROM staff WHERE v = me();
SELECT answers_under('role', 'regress_lj_a', 'regress_lj_b');
CREATE OR REPLACE FUNCTION me() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN User; END $$;
SELECT answers_under('role', 'regress_lj_a', 'regress_lj_b');
-- The word alone asks nothing, so the owner reads.
CREATE OR REPLACE FUNCTION me() RETURNS text STABLE LANGUAGE plpgsql AS $$
BEGIN /* no user */ RETURN (SELECT t.user FROM (VALUES ('regress_lj_a')) t ("user") WHERE 'user' > ''); END $$;
REVOKE SELECT ON own_staff FROM PUBLIC;
SELECT answers_under('role', 'regress_lj_a', 'regress_lj_b');
GRANT SELECT ON own_staff TO PUBLIC;
CREATE OR REPLACE VIEW own_staff AS SELECT * FROM staff WHERE pg_has_role(v, 'member');
SELECT answers_under('role', 'regress_lj_a', 'regress_lj_b');

-- So is a view that checks the rights of whoever reads it.
CREATE VIEW invoked WITH (security_invoker) AS TABLE staff;
SELECT create_lookup('invoked_staff', 'id', 'invoked', on_duplicate => 'first');
GRANT SELECT ON invoked, invoked_staff TO PUBLIC;
SET ROLE regress_lj_a;
SELECT outcome('SELECT get(NULL::invoked_staff, 1)');
RESET ROLE;

-- Row security counts although a SECURITY DEFINER function reads the table first.
CREATE FUNCTION headcount() RETURNS bigint STABLE SECURITY DEFINER RETURN (SELECT count(*) FROM people);
SELECT create_lookup('counted', 'id', query => 'SELECT headcount(), id, v FROM people', on_duplicate => 'all');
GRANT SELECT ON counted TO PUBLIC;
SET SESSION AUTHORIZATION regress_lj_a;
TABLE counted;
RESET SESSION AUTHORIZATION;

-- read_as overrides who reads, either way.
CALL declare_over('people', $$, read_as 'owner', on_duplicate 'last', order_by 'v'$$);
SELECT answers_under('role', 'regress_lj_a');
CREATE TABLE closed AS SELECT 1 AS id, text 'secret' AS v;
SELECT create_lookup('by_owner', 'id', 'closed'), create_lookup('by_caller', 'id', 'closed', read_as => 'caller');
GRANT SELECT ON by_owner, by_caller TO PUBLIC;
BEGIN;
TABLE by_caller;
SET LOCAL ROLE regress_lj_a;
SELECT rows_of('TABLE by_owner'), rows_of('TABLE by_caller');
COMMIT;

-- A writable lookup writes under the caller's policies too.
CREATE TABLE notes (id int PRIMARY KEY, v text);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON notes USING (v = current_user);
SELECT create_lookup('note', 'id', 'notes', writable => true);
GRANT ALL ON notes, note TO PUBLIC;
SET ROLE regress_lj_a;
SELECT outcome($$SELECT put((1, 'regress_lj_a')::note)$$), outcome($$SELECT put((2, 'regress_lj_b')::note)$$);
RESET ROLE;

-- The time zone, and how values are printed.
CREATE TABLE moments AS SELECT 1 AS id, timestamptz '2024-01-02 20:00+00' AS at;
CREATE VIEW days AS SELECT id, at::date::text AS v FROM moments;
CALL declare_over('days');
SELECT answers_under('TimeZone', 'UTC', 'Asia/Tokyo', 'UTC');
SET TimeZone = 'UTC';
SELECT answers_under('DateStyle', 'German', 'ISO');

-- A setting that is read deep in functions, by a computed name, or by a query that is built.
CREATE FUNCTION tenant() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('app.tenant'); END $$;
CREATE FUNCTION shout() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN upper(tenant()); END $$;
CREATE VIEW deep AS SELECT 1 AS id, shout() AS v;
CALL declare_over('deep');
SELECT answers_under('app.tenant', 'a', 'b');
CREATE OR REPLACE FUNCTION tenant() RETURNS text STABLE LANGUAGE plpgsql AS $$
BEGIN RETURN current_setting('app.' || 'tenant') || 1; END $$;
SELECT answers_under('app.tenant', 'a', 'b');
CREATE OR REPLACE FUNCTION tenant() RETURNS text STABLE LANGUAGE plpgsql AS $$
DECLARE v text; BEGIN EXECUTE 'SELECT current' || $q$_setting('app.tenant') || 2$q$ INTO v; RETURN v; END $$;
SELECT answers_under('app.tenant', 'a', 'b');

-- One that is made up in the middle of the statement.
CREATE OR REPLACE FUNCTION tenant() RETURNS text STABLE LANGUAGE plpgsql AS $$
DECLARE v text; BEGIN EXECUTE 'SELECT current' || $q$_setting('app.new', true)$q$ INTO v; RETURN coalesce(v, 'unset'); END $$;
SELECT answers() UNION ALL SELECT answers_under('app.new', 'a', 'b');

-- One that is an argument's default, in a call that a comment splits, or behind an operator.
CREATE FUNCTION echo(v text DEFAULT current_setting('app.tenant')) RETURNS text IMMUTABLE RETURN v;
CREATE VIEW by_default AS SELECT 1 AS id, echo() AS v;
CALL declare_over('by_default');
SELECT answers_under('app.tenant', 'a', 'b');
CREATE FUNCTION remarked() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN loc.echo /* the tenant */ (); END $$;
CREATE OR REPLACE VIEW by_default AS SELECT 1 AS id, remarked() AS v;
SELECT answers_under('app.tenant', 'a', 'b');
CREATE FUNCTION tagged(v text) RETURNS text STABLE RETURN v || current_setting('app.tenant');
CREATE OPERATOR @! (rightarg = text, function = tagged);
CREATE OR REPLACE FUNCTION remarked() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN @! 'of '; END $$;
SELECT answers_under('app.tenant', 'a', 'b');

-- Temporary tables and simple lookups are the session's state too, whatever the ttl.
CREATE FUNCTION context() RETURNS text STABLE LANGUAGE plpgsql AS $$
BEGIN
	RETURN (SELECT v FROM context);
EXCEPTION WHEN undefined_table THEN
	RETURN 'no table';
END $$;
SELECT create_lookup('by_context', 'id', query => 'SELECT 1 AS id, context() AS v', lifetime => 'session');
TABLE by_context;
CREATE TEMP TABLE context AS SELECT text 'a' AS v;
TABLE by_context;
TABLE by_context;
UPDATE context SET v = 'b';
TABLE by_context;
DROP TABLE context;
CREATE TEMP TABLE context (v text) ON COMMIT DELETE ROWS;
BEGIN;
INSERT INTO context VALUES ('c');
TABLE by_context;
COMMIT;
TABLE by_context;
DROP TABLE context;
CREATE FOREIGN TABLE context (v text) SERVER lookupjoin OPTIONS (key 'v', lifetime 'transaction');
BEGIN;
INSERT INTO context VALUES ('d');
TABLE by_context;
COMMIT;
BEGIN;
TABLE by_context;
INSERT INTO context VALUES ('e');
TABLE by_context;
SELECT free('context');
TABLE by_context;
COMMIT;

-- Of such code nothing is kept past a transaction, unless a ttl asks for it.
SELECT create_lookup('opaque', 'id', 'deep', lifetime => 'session');
SELECT has(NULL::opaque, 1);
SELECT rows FROM stats WHERE lookup = 'opaque'::regclass;

-- A shared lookup is refused if its rows are meant to differ between its readers.
SELECT create_lookup('refused', 'id', 'tenants', lifetime => 'server', ttl => 60);
SELECT create_lookup('refused', 'id', query => 'SELECT 1 AS id, session_user', lifetime => 'server');

SET client_min_messages = warning;
DROP OWNED BY regress_lj_a, regress_lj_b;
DROP ROLE regress_lj_a, regress_lj_b;
