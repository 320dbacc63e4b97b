-- A scan of a lookup does not see what is written to its foreign source meanwhile.
\i test/named_setup.sql

CREATE TABLE src.t AS SELECT g AS id, 'old' AS v FROM generate_series(100, 20000) g;
CREATE INDEX ON src.t (id);
CALL expose();
SELECT create_lookup('known', key => 'id', source => 'ext.t', on_duplicate => 'all');
CREATE TABLE m AS SELECT unnest('{1, 100, 1, 2, 1, 101}'::int[]) AS id;
ANALYZE m;

-- What a statement returns in each mode, with the node and without, and the most rows that it fetched.
CREATE FUNCTION outcomes(lookup regclass, statement text, modes text[] DEFAULT '{once,reload,cached,auto}')
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	mode text;
	enabled text;
	answer text;
	fetched bigint;
	r record;
BEGIN
	FOREACH mode IN ARRAY modes LOOP
		FOREACH enabled IN ARRAY '{on,off}'::text[] LOOP
			BEGIN
				EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD mode %L, ADD batch_size %L)', lookup, mode, 1);
				PERFORM set_config('lookupjoin.enabled', enabled, true), reset_stats();
				EXECUTE statement INTO answer;
				SELECT sum(rows_fetched) INTO fetched FROM counters;
				RAISE SQLSTATE 'LJ000';
			EXCEPTION
				WHEN SQLSTATE 'LJ000' THEN answer := answer || CASE WHEN fetched < 100 THEN ', by key' ELSE ', whole' END;
				WHEN feature_not_supported THEN answer := SQLERRM;
			END;
			RETURN NEXT format('%s, node %s: %s', mode, enabled, answer);
		END LOOP;
	END LOOP;
END $$;
CREATE FUNCTION inserted(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	count bigint;
BEGIN
	EXECUTE 'INSERT INTO ext.t ' || query;
	GET DIAGNOSTICS count = ROW_COUNT;
	RETURN count || ' inserted';
END $$;

-- by its own statement
\set absent 'SELECT inserted($$SELECT id FROM m WHERE NOT EXISTS (SELECT FROM known k WHERE k.id = m.id)$$)'
SELECT outcomes('known', :'absent');
SELECT outcomes('known', $q$SELECT inserted($$SELECT id FROM m WHERE (SELECT count(*) FROM known k WHERE k.id = m.id) = 0$$)$q$, '{reload,cached}');
SELECT outcomes('known', $q$SELECT inserted($$SELECT id + 1 FROM known WHERE id IN (20000, 20001, 20002)$$)$q$, '{reload,cached}');

-- by a function, and by the body of a loop
CREATE FUNCTION spoil() RETURNS text LANGUAGE sql AS $$ UPDATE ext.t SET v = 'new' WHERE id < 110; SELECT '' $$;
SELECT outcomes('known', $$SELECT string_agg(v || spoil(), ' ') FROM m JOIN known USING (id)$$);
CREATE FUNCTION looped() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	r record;
	seen int := 0;
BEGIN
	FOR r IN SELECT g, v FROM generate_series(101, 190) g LEFT JOIN known ON id = g LOOP
		UPDATE ext.t SET v = 'new' WHERE id = r.g + 70;
		seen := seen + (r.v = 'old')::int;
	END LOOP;
	RETURN seen || ' old';
END $$;
SELECT outcomes('known', 'SELECT looped()', '{reload,cached}');

-- a probe in a trigger of the table that is written stays by key
CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	SELECT v INTO NEW.v FROM known WHERE id = (SELECT NEW.id + 1000);
	RETURN NEW;
END $$;
CREATE TRIGGER fill BEFORE INSERT ON ext.t FOR EACH ROW EXECUTE FUNCTION fill();
SELECT outcomes('known', $$SELECT inserted('TABLE m')$$, '{cached}');
DROP TRIGGER fill ON ext.t;

-- a query that takes the key cannot be read whole
DROP FOREIGN TABLE known;
SELECT create_lookup('known', key => 'id', query => 'SELECT id, v FROM ext.t WHERE id = $1', on_duplicate => 'all');
SELECT outcomes('known', :'absent', '{reload,cached}');
CREATE TABLE src.other (id int);
CALL expose();
SET lookupjoin.enabled = off;
INSERT INTO ext.other SELECT id FROM m JOIN known USING (id) RETURNING id;
