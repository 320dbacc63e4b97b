-- Declaring a named lookup: its options, create_lookup(), and what is checked when.
\i test/named_setup.sql

CREATE TABLE t (id int PRIMARY KEY, "Full Name" varchar(20) COLLATE "C" DEFAULT 'x', n numeric(5,1));
INSERT INTO t VALUES (1, 'one', 1), (2, 'two', 2);

CREATE FUNCTION declare_with(options text) RETURNS text LANGUAGE sql AS $$
	SELECT outcome(format('CREATE FOREIGN TABLE l (id int) SERVER lookupjoin OPTIONS (%s);
						   DROP FOREIGN TABLE l', options))
$$;

-- A misspelt option gets a hint.
CREATE FOREIGN TABLE l (id int) SERVER lookupjoin OPTIONS (key 'id', sorce 't');
CREATE FOREIGN TABLE l (id int) SERVER lookupjoin OPTIONS (key 'id', colour 'red');
CREATE FOREIGN TABLE l (id int) SERVER lookupjoin OPTIONS (key 'id', source 't', mode 'lazy');
CREATE FOREIGN TABLE l (id int OPTIONS (column_name 'x')) SERVER lookupjoin OPTIONS (key 'id');
CREATE FOREIGN TABLE l (id int) SERVER lookupjoin;

-- Bad values.
SELECT declare_with($$key 'id', source 't', $$ || o) FROM unnest(ARRAY[
	$$lifetime 'forever'$$, $$ttl 'soon'$$, $$ttl '-1s'$$, $$on_duplicate 'any'$$,
	$$order_by 'id LIMIT 1'$$, $$order_by 'id; DROP TABLE t'$$, $$order_by 'id,'$$,
	$$range 'a, b, c'$$, $$range 'a, A'$$, $$match_nulls 'maybe'$$, $$search_path '"a'$$,
	$$memory_limit '63kB'$$, $$memory_limit 'lots'$$, $$batch_size '0'$$, $$"KEY" 'id'$$]) o;
SELECT declare_with(o) FROM unnest(ARRAY[$$key ''$$, $$key 'a b'$$, $$key 'id', source 'a.b.c.d'$$]) o;

-- Options that contradict each other.
SELECT declare_with($$key 'id', $$ || o) FROM unnest(ARRAY[
	$$source 't', query 'SELECT 1'$$, $$mode 'once'$$, $$ttl '1h'$$,
	$$source 't', mode 'cached', spill 'true'$$, $$source 't', mode 'reload', spill 'true'$$,
	$$source 't', mode 'reload', ttl '1h'$$, $$source 't', mode 'reload', lifetime 'session'$$,
	$$query 'SELECT 1', writable 'true'$$, $$query 'SELECT $1', mode 'once'$$,
	$$query 'SELECT $1', mode 'auto'$$, $$query 'SELECT $2'$$]) o;

-- A query is one SELECT and nothing else.
SELECT declare_with(format($$key 'id', query %L$$, q)) FROM unnest(ARRAY[
	'', 'DELETE FROM t RETURNING id', 'SELECT 1; SELECT 2', 'SELECT 1 INTO u',
	'WITH d AS (DELETE FROM t RETURNING id) TABLE d', 'SELECT 1) x, (SELECT 2',
	'TABLE t; -- fine', 'WITH w AS (SELECT 1 AS id) SELECT * FROM w UNION SELECT 2']) q;

-- Letter case and spacing do not matter, except within quotes.
CREATE FOREIGN TABLE l (id int, "Full Name" text) SERVER lookupjoin OPTIONS (
	key ' ID ,"Full Name" ', source ' LOC . T ', mode ' Cached ', lifetime 'SESSION ',
	ttl ' 1 HOUR', on_duplicate ' First', order_by ' N desc ', match_nulls ' Yes ',
	cache_not_found 'OFF', memory_limit ' 1 mb ', spill ' False', batch_size ' 7 ');
SELECT get(NULL::l, 1, 'one');
ALTER FOREIGN TABLE l OPTIONS (SET spill 'on');
DROP FOREIGN TABLE l;

-- DDL checks syntax only.  First use checks the rest.
CREATE FOREIGN TABLE l (id int, nam text) SERVER lookupjoin OPTIONS (key 'code', source 'later');
SELECT get(NULL::l, 1);
ALTER FOREIGN TABLE l OPTIONS (SET key 'id');
SELECT * FROM l;
CREATE TABLE later (id int, name text, doc json, day date);
SELECT * FROM l;
ALTER FOREIGN TABLE l RENAME nam TO name;
SELECT * FROM l;
ALTER FOREIGN TABLE l ADD day int;
SELECT * FROM l;
ALTER FOREIGN TABLE l DROP day, ADD doc json, OPTIONS (SET key 'doc');
SELECT * FROM l;
ALTER FOREIGN TABLE l OPTIONS (SET key 'id', ADD range 'id');
SELECT * FROM l;
ALTER FOREIGN TABLE l ADD day date, OPTIONS (SET range 'day, name');
SELECT * FROM l;
ALTER FOREIGN TABLE l OPTIONS (DROP range, ADD writable 'true');
SELECT * FROM l;
DROP FOREIGN TABLE l;

-- create_lookup() takes the columns from the source, without defaults.
CREATE VIEW declared AS
	SELECT ftrelid::regclass::text AS lookup, ftoptions,
		   (SELECT string_agg(concat_ws(' ', attname, format_type(atttypid, atttypmod),
										nullif(nullif(attcollation, 0), 100)::regcollation,
										nullif(atthasdef, false)), ', ' ORDER BY attnum)
			FROM pg_attribute WHERE attrelid = ftrelid AND attnum > 0)
	FROM pg_foreign_table ORDER BY 1;
SELECT create_lookup('a', key => 'id', source => 't');
SELECT create_lookup('src."B b"', key => 'id', source => 't', columns => 'n', mode => 'cached',
	lifetime => 'session', ttl => '5 min', on_duplicate => 'all', order_by => 'n',
	match_nulls => true, cache_not_found => false, writable => true, search_path => 'src',
	memory_limit => '1MB', spill => false, batch_size => 10);
SELECT create_lookup('c', range => 'n', query => $$SELECT n, 'it''s' AS s FROM t$$);
SELECT create_lookup('d', key => 'k', query => 'SELECT n FROM t WHERE id = $1');
TABLE declared;
SELECT get(NULL::a, 1), get(NULL::src."B b", 1), get(NULL::c, 1.5), get(NULL::d, 2);

-- It checks everything at once, and leaves nothing behind.
SELECT create_lookup('e', key => 'code', source => 't');
SELECT create_lookup('e', key => 'id', source => 't', columns => 'nope');
SELECT create_lookup('e', key => 'id', source => 't', order_by => 'nope');
SELECT create_lookup('e', key => 'id', query => 'SELECT nope FROM t');
SELECT create_lookup('e', key => 'id', query => 'SELECT id, n AS id FROM t');
SELECT create_lookup('e', key => 'n', source => 't', writable => true);
SELECT create_lookup('e', key => 'id', source => 'a', writable => true);
SELECT create_lookup('e', key => 'id');
SELECT create_lookup(NULL, key => 'id', source => 't');
SELECT to_regclass('e');

-- Arguments as people type them.
CREATE TABLE "Mixed Case" ("Cust ID" int, "Name" text);
CREATE TABLE "CamelCase" (id int);
SELECT create_lookup('e', key => 'id', source => 'Mixed Case');
SELECT create_lookup('e', key => 'id', source => 'loc.Mixed Case');
SELECT create_lookup('e', key => 'id', source => 'CamelCase');
SELECT create_lookup('e', key => 'id', source => 'loc.CamelCase');
SELECT create_lookup('e', key => 'id', source => 'absent');
SELECT create_lookup('e', key => 'id', source => $$select * from t where n <> '1'$$);
SELECT create_lookup('e', key => 'id', source => '(SELECT t.id FROM loc.t)');
SELECT create_lookup('e', key => 'id', query => 'loc.t');
SELECT create_lookup('e', key => 'Cust ID', source => '"Mixed Case"');
SELECT create_lookup('e', key => 'Name', source => '"Mixed Case"');
SELECT create_lookup('e', key => 'id', source => 't', columns => 'n, Full Name');
SELECT create_lookup('My Lookup', key => 'id', source => 't');
SELECT create_lookup('e', key => 'id', source => 't', ttl => -1);
SELECT create_lookup('e1', key => 'id', source => 't', ttl => 300, columns => ' * ');
SELECT create_lookup('e2', 'id', 't'::regclass, NULL, 'once', 'session', interval '1 h', memory_limit => 1024),
	   create_lookup('e3', 'id', 't'::regclass::oid, lifetime => 'transaction', ttl => 0.5, columns => 'id'),
	   create_lookup('e4', '"Cust ID"', text ' "Mixed Case" ', lifetime => 'session', ttl => text '2 days');
SELECT * FROM declared WHERE lookup LIKE 'e_';

-- Replacing.
SELECT create_lookup('a', key => 'n', source => 't');
SELECT create_lookup('a', key => 'n', source => 't', replace => true);
SELECT get(NULL::a, 2.0);
SELECT create_lookup('later', key => 'id', source => 't', replace => true);

-- The lookup keeps its type, its dependents, its grants, its defaults and its constraints.
SELECT create_lookup('r', key => 'id', source => 't', columns => 'n', mode => 'cached');
ALTER FOREIGN TABLE r ALTER n SET DEFAULT 0, ALTER n SET NOT NULL, ADD CHECK (n < 2);
GRANT SELECT (n) ON r TO PUBLIC;
CREATE VIEW over_r AS SELECT n FROM r;
SELECT create_lookup('r', key => 'id', source => 't', lifetime => 'session', replace => true);
SELECT * FROM declared WHERE lookup = 'r';
SELECT has_column_privilege('public', 'r', 'n', 'SELECT'), ARRAY(TABLE over_r), get_or_default(NULL::r, 9);
SELECT count(*) FROM pg_constraint WHERE conrelid = 'r'::regclass AND contype = 'c';
SELECT create_lookup('r', key => 'id', source => 't', columns => 'id', replace => true);
-- It starts afresh, even with the same options.
UPDATE t SET n = 3 WHERE id = 1;
SELECT create_lookup('r', key => 'id', source => 't', lifetime => 'session', replace => true);
SELECT get(NULL::r, 1);
DROP FOREIGN TABLE r CASCADE;

-- A lookup cannot be defined over itself, however indirectly.
SELECT create_lookup('a', key => 'id', source => 'a', replace => true);
SELECT create_lookup('over_a', key => 'id', source => 'a');
SELECT get(NULL::over_a, 1);
ALTER FOREIGN TABLE a OPTIONS (SET source 'over_a');
SELECT in_each_mode('a', 'SELECT get(NULL::a, 1)');
ALTER FOREIGN TABLE a OPTIONS (DROP source, ADD query 'SELECT * FROM t WHERE has(NULL::a, n)');
SELECT in_each_mode('a', 'SELECT get(NULL::a, 1)');

-- Every object has a comment.
SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'lookupjoin') AND deptype = 'e'
  AND classid <> 'pg_type'::regclass
  AND NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid) = (classid, objid));

-- "replace" keeps all that was declared of a column that stays.
CREATE TABLE wide (id int, code varchar(5), n int, m int);
CREATE FOREIGN TABLE typed (id bigint NOT NULL, code text COLLATE "C" DEFAULT 'none', n numeric CHECK (n > 0), m int DEFAULT 1)
	SERVER lookupjoin OPTIONS (key 'id', source 'wide');
COMMENT ON COLUMN typed.code IS 'stays';
ALTER TABLE wide ALTER m TYPE bigint, ADD extra int;
SELECT create_lookup('typed', key => 'id', source => 'wide', mode => 'cached', replace => true);
SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
	   pg_get_expr(adbin, adrelid), col_description(attrelid, attnum)
FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = 'typed'::regclass AND attnum > 0 ORDER BY attnum;
-- The planner trusts its constraints, so another source must meet them.
CREATE TABLE negative AS SELECT 1 AS id, -1 AS n;
SELECT outcome($$SELECT create_lookup('typed', key => 'id', source => 'negative', replace => true)$$);
