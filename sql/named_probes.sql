-- Probing a named lookup by function and by join: keys, duplicates, and keys not found.
\i test/named_setup.sql

CREATE TABLE src.country (code text, name text, rank int);
INSERT INTO src.country VALUES ('de', 'Germany', 1), ('fr', 'France', 2), ('xx', NULL, NULL),
	('o''k,{"}\', 'odd', 3), (NULL, 'nowhere', 4);
CALL expose();
CREATE FOREIGN TABLE country (code text, name text DEFAULT 'unknown', rank int)
	SERVER lookupjoin OPTIONS (key 'code', source 'ext.country');
CREATE TABLE m (id int, code text);
INSERT INTO m VALUES (1, 'de'), (2, 'zz'), (3, NULL), (4, 'xx'), (5, 'o''k,{"}\'), (6, 'de');
ANALYZE m;

SELECT in_each_mode('country', $$
	SELECT id, get(NULL::country, code), get_or_default(NULL::country, code),
		   has(NULL::country, code), match_count(NULL::country, code) FROM m $$);
SELECT in_each_mode('country', $$SELECT id, c.* FROM m LEFT JOIN LATERAL get(NULL::country, m.code) c ON true$$);
SELECT in_each_mode('country', $$SELECT id, c.name FROM m, get_all(NULL::country, m.code) c$$);
SELECT in_each_mode('country', $$SELECT get_or_error(NULL::country, 'de')$$);
SELECT in_each_mode('country', $$SELECT get_or_error(NULL::country, 'zz')$$);

-- Joins of every kind, and scans.
SELECT in_each_mode('country', $$SELECT id, name FROM m JOIN country USING (code)$$);
SELECT in_each_mode('country', $$SELECT id, c FROM m LEFT JOIN country c ON c.code = m.code AND rank < 3$$);
SELECT in_each_mode('country', $$SELECT id FROM m WHERE code IN (SELECT code FROM country)$$);
SELECT in_each_mode('country', $$SELECT id FROM m WHERE NOT EXISTS (SELECT FROM country c WHERE c.code = m.code)$$);
SELECT in_each_mode('country', $$SELECT id, name FROM m FULL JOIN country USING (code)$$);
SELECT in_each_mode('country', $$SELECT id, (SELECT name FROM country c WHERE c.code = m.code) FROM m$$);
SELECT in_each_mode('country', $$SELECT name FROM country WHERE code IN ('fr', 'zz', NULL, 'de', 'fr')$$);
SELECT in_each_mode('country', $$TABLE country$$);

-- The wrapper probes by itself, without the join node.
SET lookupjoin.enabled = off;
EXPLAIN (COSTS OFF) SELECT * FROM m LEFT JOIN country c USING (code);
EXPLAIN (COSTS OFF) SELECT * FROM country WHERE code = 'de' AND rank > 0;
EXPLAIN (COSTS OFF) SELECT * FROM country WHERE rank > 0;
RESET lookupjoin.enabled;

-- match_nulls is for the functions only.
ALTER FOREIGN TABLE country OPTIONS (match_nulls 'true');
SELECT in_each_mode('country', $$SELECT get(NULL::country, NULL), (SELECT count(*) FROM m JOIN country USING (code))$$);

-- Duplicates.
CREATE TABLE dup (k int, ver int, v text);
INSERT INTO dup VALUES (1, 2, 'mid'), (1, 3, 'last'), (1, 1, 'first'), (2, 1, 'only'), (NULL, 1, 'a'), (NULL, 2, 'b');
CREATE FOREIGN TABLE d (k int, v text) SERVER lookupjoin OPTIONS (key 'k', source 'dup', order_by 'ver');
SELECT in_each_mode('d', $$SELECT get(NULL::d, 2), has(NULL::d, 1), match_count(NULL::d, 1)$$);
SELECT in_each_mode('d', q) FROM unnest(ARRAY['SELECT get(NULL::d, 1)', 'SELECT get_all(NULL::d, 1)',
	'TABLE d', 'SELECT * FROM m JOIN d ON k = id', 'SELECT * FROM m JOIN d ON k = id + 1']) q;
CREATE FUNCTION duplicates_under(policy text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('ALTER FOREIGN TABLE d OPTIONS (ADD on_duplicate %L)', policy);
	RETURN QUERY SELECT in_each_mode('d', $q$
		SELECT get(NULL::d, 1), match_count(NULL::d, 1), ARRAY(SELECT v FROM get_all(NULL::d, 1)),
			   ARRAY(SELECT v FROM d ORDER BY v), ARRAY(SELECT v FROM m JOIN d ON k = id),
			   ARRAY(SELECT v FROM d WHERE k = 1 AND v = 'mid') $q$);
	ALTER FOREIGN TABLE d OPTIONS (DROP on_duplicate);
END $$;
SELECT duplicates_under('first');
SELECT duplicates_under('last');
SELECT duplicates_under('all');

-- Keys of other types work as they would with =.
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE typed (s smallint, p positive, n numeric(4,2), f real, v varchar(3), c char(3), day date, e mood, a int[]);
INSERT INTO typed VALUES (7, 7, 1.5, 0.5, 'ab', 'ab', '2024-03-01', 'glad', '{1,2}');
SELECT count(create_lookup('by_' || k, key => k, source => 'typed')) FROM unnest('{s,p,n,f,v,c,day,e,a}'::text[]) k;
SELECT in_each_mode('by_s', $$SELECT has(l, 7), has(l, '7'), has(l, 7::bigint), has(l, 7.0), has(l, 7::float8),
	has(l, 65543), has(l, 7.4), has(l, 1e30), has(l, 'NaN'::numeric), has(l, 32767.6) FROM (SELECT NULL::by_s) x (l)$$);
SELECT in_each_mode('by_p', $$SELECT has(NULL::by_p, 7), has(NULL::by_p, 7::positive), has(NULL::by_p, -7)$$);
SELECT in_each_mode('by_n', $$SELECT has(l, 1.500), has(l, 1.5::float8), has(l, 1.501), has(l, 1000) FROM (SELECT NULL::by_n) x (l)$$);
SELECT in_each_mode('by_f', $$SELECT has(l, 0.5), has(l, 0.5::float8), has(l, 0.500000001::float8), has(l, 1e300::float8) FROM (SELECT NULL::by_f) x (l)$$);
SELECT in_each_mode('by_v', $$SELECT has(l, 'ab'), has(l, 'ab'::name), has(l, 'ab '::char(3)), has(l, 'ab '), has(l, 'abcd') FROM (SELECT NULL::by_v) x (l)$$);
SELECT in_each_mode('by_c', $$SELECT has(l, 'ab'), has(l, 'ab    '), has(l, 'ab'::varchar), has(l, 'ab x') FROM (SELECT NULL::by_c) x (l)$$);
SELECT in_each_mode('by_day', $$SELECT has(l, '2024-03-01'), has(l, timestamp '2024-03-01'), has(l, timestamp '2024-03-01 12:00') FROM (SELECT NULL::by_day) x (l)$$);
SELECT in_each_mode('by_e', $$SELECT has(NULL::by_e, 'glad'), has(NULL::by_e, 'sad'::mood)$$);
SELECT in_each_mode('by_a', $$SELECT has(NULL::by_a, '{1,2}'), has(NULL::by_a, ARRAY[1])$$);
SELECT in_each_mode('by_s', $$SELECT k FROM (VALUES (7::bigint), (65543)) v (k) JOIN by_s ON s = k$$);
SELECT in_each_mode('by_s', $$SELECT k FROM (VALUES (7.0), (7.4)) v (k) JOIN by_s ON s = k$$);

-- A driver's untyped parameters, in any mix with typed ones.
SELECT create_lookup('three', key => 's, day, v', source => 'typed', columns => 'n');
PREPARE untyped AS SELECT has(NULL::by_s, $1), has(NULL::three, $2, $3, $4), has(NULL::three, 7, $5, 'ab'::varchar),
	has(NULL::three, $6, date '2024-03-01', $7);
EXECUTE untyped ('7', '7', '2024-03-01', 'ab', '2024-03-01', '7', 'ab');

-- The column's own equality decides, whatever the search path.
CREATE EXTENSION citext SCHEMA src;
CREATE TABLE names (name src.citext PRIMARY KEY);
INSERT INTO names VALUES ('Ada');
SELECT create_lookup('by_name', key => 'name', source => 'names', writable => true);
SELECT in_each_mode('by_name', $$SELECT get(NULL::by_name, 'ADA'), get_or_insert(NULL::by_name, 'ada')$$);

-- Wrong calls.
SELECT get(NULL::three, 7);
SELECT get(NULL::by_s, 1, 2);
SELECT get(NULL::by_s, true);
SELECT get(NULL::by_s, 'seven');
SELECT get(NULL::typed, 7);
SELECT get(1, 7);
SELECT put(ROW(1, 2));
SELECT refresh('typed');

-- A query with parameters is run for each key, and its rows are the answer, unchecked.
CREATE FOREIGN TABLE fuzzy (code text, name text) SERVER lookupjoin
	OPTIONS (key 'code', query 'SELECT code, name FROM src.country WHERE code = lower($1)');
SELECT get(NULL::fuzzy, 'DE'), get(NULL::fuzzy, 'ZZ');
SELECT id, f.* FROM m LEFT JOIN fuzzy f ON f.code = upper(m.code) ORDER BY id;
SELECT * FROM fuzzy WHERE code IN ('FR', 'De');
SELECT outcome('TABLE fuzzy');
ALTER FOREIGN TABLE fuzzy OPTIONS (mode 'reload', SET query 'SELECT name FROM src.country WHERE code = lower($1)');
SET enable_nestloop = off;
SELECT id, f.* FROM m JOIN fuzzy f ON f.code = upper(m.code) ORDER BY id;
RESET enable_nestloop;

-- Rejects: columns go by name, and the rest take their defaults.
CREATE TABLE rejects (n serial, code varchar(20), id bigint, reject_reason text);
CREATE TABLE bare_rejects (id int);
WITH j AS MATERIALIZED (SELECT m.*, c.code AS found FROM m LEFT JOIN country c USING (code))
SELECT id FROM j WHERE CASE WHEN found IS NULL THEN reject('rejects', j, 'unknown') ELSE true END ORDER BY id;
SELECT reject(target, m) FROM m, unnest('{rejects,bare_rejects}'::regclass[]) target WHERE id = 1;
TABLE rejects;
TABLE bare_rejects;
SELECT count(reject('bare_rejects', m, 'lost')) > 1 FROM m;
SELECT reject('rejects', ROW(1, 2));
SELECT reject('rejects', NULL::m);

-- After many calls a small lookup has its results ready-made, which changes no answer.
CREATE TABLE hot_source (k int, gone int, v text);
INSERT INTO hot_source VALUES (1, 0, 'one'), (2, 0, NULL), (3, 0, 'x'), (3, 0, 'y'), (NULL, 0, 'null');
SELECT create_lookup('hot', key => 'k', source => 'hot_source', mode => 'once', lifetime => 'session', ttl => 'infinity',
					 match_nulls => true);
ALTER FOREIGN TABLE hot DROP gone;
SELECT get(NULL::hot, 1);
SELECT memory_bytes AS cold_bytes FROM lookupjoin.stats WHERE lookup = 'hot'::regclass \gset
SELECT k, get(NULL::hot, k)::text, get_or_default(NULL::hot, k)::text, count(*)
FROM generate_series(1, 200), unnest('{1, 2, 4, NULL, 4294967297}'::bigint[]) k GROUP BY 1, 2, 3 ORDER BY 1;
SELECT cache_hits, not_found, memory_bytes > :cold_bytes FROM lookupjoin.stats WHERE lookup = 'hot'::regclass;
SELECT get(NULL::hot, 3);
UPDATE hot_source SET v = 'uno' WHERE k = 1;
SELECT get_or_error(NULL::hot, 1), refresh('hot'), get(NULL::hot, 1);
