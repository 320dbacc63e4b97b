-- A lookup whose lifetime is the server's, as one connection sees it.
\i test/named_setup.sql

CREATE TABLE t (id int PRIMARY KEY, name text, changed timestamp);
INSERT INTO t SELECT g, 'n' || g, timestamp '2020-01-01' + g * interval '1 hour'
FROM generate_series(1, 1000) g;
CREATE VIEW copies AS
	SELECT lookup, state, rows, memory_bytes > 0 AS in_memory, probes, not_found, loads, last_error
	FROM shared_stats ORDER BY lookup::text;
CREATE FUNCTION fetched(statement text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
	PERFORM reset_stats();
	EXECUTE statement;
	RETURN (SELECT sum(rows_fetched) FROM stats);
END $$;
SELECT create_lookup('l', key => 'id', source => 't', lifetime => ' Server ', ttl => 'infinity', changed_at => 'changed');
TABLE copies;
SELECT (get(NULL::l, 1)).name, has(NULL::l, 0);
SELECT count(*), max(l.name) FROM t JOIN l USING (id);
TABLE copies;

-- it is a copy until it is refreshed, wholly or by what has changed
UPDATE t SET name = 'new', changed = '2021-01-01' WHERE id = 1;
INSERT INTO t VALUES (1001, 'added', '2021-01-01');
SELECT (get(NULL::l, 1)).name;
SELECT fetched($$SELECT refresh_changed('l')$$);
SELECT id, name FROM l WHERE id IN (1, 2, 1001) ORDER BY 1;
DELETE FROM t WHERE id = 2;
SELECT refresh('l'), has(NULL::l, 2);

-- a row that commits late is found within the lag
UPDATE t SET name = 'late', changed = '2020-12-31 23:59:30' WHERE id = 3;
UPDATE t SET name = 'too late', changed = '2020-12-31 23:58:30' WHERE id = 4;
SELECT fetched($$SELECT refresh_changed('l')$$);
SELECT id, name FROM l WHERE id IN (3, 4) ORDER BY 1;

-- only committed rows are shared
SELECT free('l');
TABLE copies;
BEGIN;
UPDATE t SET name = 'mine' WHERE id = 1;
SELECT (get(NULL::l, 1)).name;
SELECT refresh('l');
SELECT (get(NULL::l, 1)).name;
ROLLBACK;
SELECT (get(NULL::l, 1)).name, (SELECT loads FROM copies);

-- but a refresh after a write holds for all once that commits
BEGIN;
UPDATE t SET name = 'ours' WHERE id = 1;
SELECT refresh('l');
COMMIT;
SELECT (get(NULL::l, 1)).name, (SELECT loads FROM copies);

-- DDL that is rolled back leaves the copy be
BEGIN;
TRUNCATE t;
SELECT has(NULL::l, 1);
ROLLBACK;
BEGIN;
ALTER FOREIGN TABLE l DROP name;
SELECT (get(NULL::l, 1)).id;
DROP FOREIGN TABLE l;
TABLE copies;
ROLLBACK;
SELECT (get(NULL::l, 1)).name, (SELECT loads FROM copies);
BEGIN;
SELECT create_lookup('unborn', key => 'id', source => 't', lifetime => 'server', ttl => 60);
SELECT (get(NULL::unborn, 1)).name;
ROLLBACK;

-- DDL that commits, and invalidate(), void it
ALTER FOREIGN TABLE l ALTER name TYPE varchar;
SELECT (get(NULL::l, 1)).name, (SELECT loads FROM copies);
UPDATE t SET name = 'invalid' WHERE id = 1;
SELECT invalidate('l');
SELECT (get(NULL::l, 1)).name, (SELECT loads FROM copies);
SELECT count(*) FROM lookupjoin.check();

-- a load that fails leaves the old copy
ALTER FOREIGN TABLE l ALTER id TYPE smallint;
SELECT has(NULL::l, 1);
INSERT INTO t VALUES (100000);
SELECT outcome($$SELECT refresh('l')$$);
SELECT has(NULL::l, 1), state, last_error FROM copies;
DELETE FROM t WHERE id = 100000;

-- every caller needs rights of its own, and only the owner may drop the rows
CREATE ROLE regress_reader;
SET ROLE regress_reader;
SELECT outcome('SELECT has(NULL::l, 1)'), (SELECT count(*) FROM shared_stats);
RESET ROLE;
GRANT SELECT (id) ON l TO regress_reader;
SET ROLE regress_reader;
SELECT has(NULL::l, 1), outcome('SELECT get(NULL::l, 1)'), last_error FROM shared_stats;
SELECT outcome(format('SELECT %s(%L)', f, 'l'))
FROM unnest('{refresh, refresh_changed, free, invalidate}'::text[]) f;
RESET ROLE;

-- the owner needs no login, and loses the copy with the right to read the source
ALTER FOREIGN TABLE l OWNER TO regress_reader;
GRANT SELECT ON t TO regress_reader;
SELECT has(NULL::l, 1);
REVOKE SELECT ON t FROM regress_reader;
SELECT outcome('SELECT has(NULL::l, 1)');
DROP OWNED BY regress_reader;
DROP ROLE regress_reader;
TABLE copies;

-- what belongs to one connection is not shared
SELECT create_lookup('settings', key => 'id', lifetime => 'server', query => $$
	SELECT 1 AS id, current_setting('app.tenant', true) AS tenant$$);
CREATE TEMP TABLE mine (id int);
CREATE FOREIGN TABLE simple (id int) SERVER lookupjoin OPTIONS (key 'id', lifetime 'session');
SELECT outcome(format($$SELECT create_lookup('odd', key => 'id', source => %L, lifetime => 'server')$$, s))
FROM unnest('{mine, simple}'::text[]) s;

-- keys with several rows, ranges, and copies on disk; changed_at serves a session's lookup too
CREATE TABLE src.prices AS
	SELECT 'p' || g % 500 AS item, g / 500 AS since, g AS version, repeat('x', g % 50) AS pad
	FROM generate_series(1, 5000) g;
CALL expose();
CREATE TABLE kinds AS
	SELECT 'k' || row_number() OVER () AS name, kind, place
	FROM unnest(ARRAY[$$on_duplicate => 'all'$$, $$on_duplicate => 'first', order_by => 'since'$$,
					  $$range => 'since'$$]) kind,
		 unnest(ARRAY[$$lifetime => 'server'$$, $$lifetime => 'server', memory_limit => '64kB'$$,
					  $$lifetime => 'session'$$]) place;
SELECT count(outcome) FROM kinds, outcome(format($$SELECT create_lookup(%L, key => 'item',
	source => 'ext.prices', changed_at => 'version', %s, %s)$$, name, kind, place)) WHERE outcome = 'ok';
SELECT count(refresh(name)) FROM kinds;
UPDATE src.prices SET version = 6000, pad = 'changed' WHERE version IN (7, 1008);
SELECT kind, fetched(format('SELECT refresh_changed(%L)', name)),
	   rows_of(format($$SELECT count(*), sum(length(pad)) FROM %s$$, name)),
	   rows_of(format($$SELECT (get(NULL::%s, 'p8'%s)).version$$, name, CASE WHEN kind ~ 'range' THEN ', 2' END)),
	   (SELECT disk_bytes > 0 FROM shared_stats WHERE lookup = name::regclass) AS on_disk
FROM kinds ORDER BY 1, name;
SELECT count(*), sum(length(pad)) FROM src.prices;

-- forget() drops a key from a cache, and all of a store
SELECT create_lookup('c', key => 'id', source => 't', mode => 'cached', lifetime => 'session', ttl => 'infinity');
SELECT create_lookup('o', key => 'id', source => 't', mode => 'once', lifetime => 'session', ttl => 'infinity');
SELECT count(c.name), count(o.name) FROM generate_series(5, 6) g, get(NULL::c, g) c, get(NULL::o, g) o;
UPDATE t SET name = 'forgotten' WHERE id IN (5, 6);
SELECT forget(NULL::c, 5), forget(NULL::c, 7), forget(NULL::c, NULL), forget(NULL::o, '5');
SELECT c.name, o.name FROM generate_series(5, 6) g, get(NULL::c, g) c, get(NULL::o, g) o;
SELECT invalidate('c');
SELECT (get(NULL::c, 6)).name;
SELECT outcome('SELECT forget(NULL::simple, 1)'), outcome($$SELECT refresh_changed('c')$$);

-- options that contradict each other
SELECT outcome(format($$SELECT create_lookup('odd', key => 'id', source => 't', %s)$$, options))
FROM unnest(ARRAY[$$lifetime => 'server', mode => 'cached'$$, $$lifetime => 'server', ttl => 5, writable => true$$,
	$$lifetime => 'server', on_refresh_error => 'keep'$$, $$on_refresh_error => 'keep'$$,
	$$changed_at => 'name'$$, $$changed_at => 'changed', mode => 'auto'$$, $$changed_lag => 1$$,
	$$changed_at => 'id', changed_lag => -1$$, $$changed_at => 'changed', changed_lag => 'soon'$$,
	$$follow => true, ttl => 5$$, $$follow => true, changed_at => 'id'$$,
	$$follow => true, ttl => 'infinity'$$, $$lifetime => 'server', read_as => 'caller'$$, $$read_as => 'anyone'$$]) options;

-- a lookup that is loaded in each transaction for one probe says so, once
CREATE TABLE big AS SELECT generate_series(1, 20000) AS id;
SELECT create_lookup('wasteful', key => 'id', source => 'big', mode => 'once');
SELECT 'SELECT has(NULL::wasteful, 1)' FROM generate_series(1, 5) \gexec
