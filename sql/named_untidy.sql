-- The options clean_key and range_match, for text.  test_named_untidy.py has the model.
\i test/named_setup.sql

-- what is refused
CREATE TABLE codes (code varchar(6), n int, name text);
INSERT INTO codes VALUES (' de', 1, 'Germany'), (E'Fr\t', 2, 'France'), ('it', 3, 'Italy'), ('IT ', 4, 'Italia'),
	('  ', 5, 'blank'), (NULL, 6, 'none');
SELECT create_lookup('l', 'code', 'codes', clean_key => 'title');
SELECT create_lookup('l', 'code', 'codes', clean_key => '');
SELECT create_lookup('l', 'code', 'codes', clean_key => 'upper, trim, lower');
SELECT create_lookup('l', 'n', 'codes', clean_key => 'trim');
SELECT create_lookup('l', 'n', 'codes', range => 'code', clean_key => 'trim');
SELECT create_lookup('l', 'code', 'codes', inferred_flag => 'n');
CREATE FOREIGN TABLE padded (code char(6)) SERVER lookupjoin OPTIONS (source 'codes', range 'code', range_match 'prefix');
SELECT has(NULL::padded, 'x');
DROP FOREIGN TABLE padded;

-- keys that become equal are duplicates, and a condition compares as SQL does
SELECT create_lookup('l', 'code', 'codes', clean_key => ' Upper,TRIM ');
SELECT in_each_mode('l', $$SELECT (get(NULL::l, k)).* FROM unnest('{dE," fr ","",NULL}'::text[]) k$$);
SELECT in_each_mode('l', $$SELECT get(NULL::l, 'it')$$);
SELECT in_each_mode('l', $$SELECT match_count(NULL::l, 'it'), get_or_default(NULL::l, ' es'), has(NULL::l, name 'de')$$);
SELECT in_each_mode('l', $$SELECT get_or_error(NULL::l, ' es')$$);
SELECT in_each_mode('l', $$SELECT code, name FROM l WHERE code IN ('DE', ' de', 'fr')$$);
ANALYZE codes;
SELECT lookup, message FROM "check"();
SELECT create_lookup('l', 'code', 'codes', clean_key => 'upper, trim', mode => 'cached', lifetime => 'session',
					 ttl => 'infinity', replace => true);
SELECT has(NULL::l, 'de'), forget(NULL::l, ' De'), forget(NULL::l, 'DE');

-- a query with parameters gets the cleaned key, and answers a join for no other
SELECT create_lookup('asked', 'code', clean_key => 'trim, lower',
					 query => 'SELECT code, name, $1 AS given FROM codes WHERE lower(btrim(code)) = lower($1)');
SELECT get(NULL::asked, ' DE ');
SELECT k, name FROM unnest('{de,DE}'::text[]) k LEFT JOIN asked ON code = k;
SELECT create_lookup('batch', 'code', clean_key => 'trim, lower', batched => true,
					 query => 'SELECT code, name FROM codes WHERE lower(btrim(code)) = ANY ($1)');
SELECT get(NULL::batch, ' DE ');

-- a key is cleaned before it has to fit its column, and other columns are left alone
CREATE DOMAIN iso AS text CHECK (VALUE ~ '^[A-Z]{2}$');
CREATE VIEW known AS SELECT * FROM codes WHERE n <= 2;
CREATE FOREIGN TABLE narrow (code char(2), n int, name text) SERVER lookupjoin
	OPTIONS (key 'n, code', source 'known', clean_key 'trim, upper');
SELECT in_each_mode('narrow', $$SELECT get(NULL::narrow, 2, '  fr  '), has(NULL::narrow, 2, 'fra')$$);
ALTER FOREIGN TABLE narrow ALTER code TYPE iso;
SELECT in_each_mode('narrow', $$SELECT get(NULL::narrow, 2, '  fr  '), has(NULL::narrow, 2, 'fra')$$);
ALTER FOREIGN TABLE narrow ALTER code TYPE varchar(1);
SELECT rows_of('TABLE narrow');

-- constraints hold for the cleaned key
CREATE FOREIGN TABLE own (code char(3) CHECK (code <> ''), n int) SERVER lookupjoin
	OPTIONS (key 'code', lifetime 'session', clean_key 'trim, upper');
INSERT INTO own VALUES (' a', 1), ('A', 2) RETURNING own;
INSERT INTO own VALUES (E'\t', 3);
SELECT put((E'\t', 3)::own);
UPDATE own SET code = ' b' RETURNING own;
SELECT get_or_put(('b', 9)::own), get_or_put(('  c', 9)::own);
TABLE own;

-- a write finds an untidy row of the table, by an index if it has one
CREATE TABLE members (sk serial, code text, since int, until int, city text, UNIQUE (code, since));
INSERT INTO members (code, since, city) VALUES (' ada', 1, 'Bonn'), ('ben', 1, 'Oslo'), ('BEN', 1, 'Riga');
SELECT create_lookup('member', 'code', 'members', range => 'since, until', writable => true, clean_key => 'trim, upper');
CREATE INDEX ON members (upper(lookupjoin.trim_key(code)));
SELECT create_lookup('member', 'code', 'members', range => 'since, until', writable => true, clean_key => 'trim, upper',
					 mode => 'reload', replace => true);
BEGIN;
SET LOCAL enable_seqscan = off;
SELECT put_version((NULL, 'Ada ', 5, NULL, 'Lyon')::member);
SELECT put_version((NULL, 'ada', 7, NULL, 'Lyon')::member);
SELECT get(NULL::member, 'ada', 2);
SELECT pg_stat_get_xact_numscans('members_upper_idx'::regclass) >= 3;
COMMIT;
SELECT outcome($$SELECT put((NULL, 'ben', 1, NULL, 'Rome')::member)$$);
SELECT outcome($$UPDATE member SET code = 'Ada', since = 1 WHERE sk = 4 AND code = 'ADA'$$);
SELECT members FROM members ORDER BY sk;

-- no write goes past rows or versions that only their spelling kept apart
INSERT INTO members (code, since, city) VALUES ('cy', 1, 'Bern'), ('CY', 2, 'Graz');
CREATE TABLE twins (code text PRIMARY KEY, n int);
CREATE INDEX ON twins (upper(code));
INSERT INTO twins VALUES ('x', 1), ('X', 2), ('y', 3), ('Y', 3);
SELECT create_lookup('twin', 'code', 'twins', writable => true, clean_key => 'upper');
SELECT outcome(format('SELECT %s', call)) FROM (VALUES
	($$put_version((NULL, 'cy', 3, NULL, 'Linz')::member)$$),
	($$end_version(NULL::member, 'cy', 3)$$),
	($$load('member', 'SELECT ''cy'' AS code, ''Linz'' AS city', as_of => 3)$$),
	($$load('member', 'SELECT ''ben'' AS code, ''Oslo'' AS city', as_of => 3)$$),
	($$load('member', 'SELECT ''al'' AS code', as_of => 9, complete => true)$$),
	($$load('twin', 'SELECT ''x'' AS code, 1 AS n')$$),
	($$load('twin', 'SELECT ''y'' AS code, 3 AS n')$$),
	($$load('twin', 'SELECT ''z'' AS code, 3 AS n')$$)) v (call);

-- a CHECK that trims is no probe of a lookup
CREATE TABLE tidy (code text CHECK (code = lookupjoin.trim_key(code)));
SELECT convalidated FROM pg_constraint WHERE conrelid = 'tidy'::regclass;

-- row security keeps an index from serving a change of case
ALTER TABLE tidy ADD UNIQUE (code), ENABLE ROW LEVEL SECURITY;
CREATE INDEX ON tidy (upper(code));
SELECT create_lookup('guarded', 'code', 'tidy', writable => true, clean_key => 'upper');

-- prefixes: the empty one fits any text, NULL none, and % and _ are ordinary characters
CREATE TABLE tariffs (prefix, price) AS VALUES ('', 9), ('4', 5), ('49', 3), ('4930', 1), ('49_', 7), ('5', 2), ('5', 4), (NULL, 0);
SELECT create_lookup('tariff', source => 'tariffs', range => 'prefix', range_match => 'prefix');
SELECT in_each_mode('tariff', $$SELECT n, (get(NULL::tariff, n)).price, match_count(NULL::tariff, n)
	FROM unnest('{493012,4931,49_1,4,"",6,NULL}'::text[]) n$$);
SELECT in_each_mode('tariff', $$SELECT array_agg(prefix) FROM get_all(NULL::tariff, '49301')$$);
SELECT in_each_mode('tariff', $$SELECT get(NULL::tariff, '55')$$);
SELECT in_each_mode('tariff', $$SELECT get(NULL::tariff, 49)$$);
SELECT in_each_mode('tariff', $$SELECT n, price FROM unnest('{491,NULL}'::text[]) n JOIN tariff ON n ^@ prefix$$);

-- a long text needs every row, which a lookup that may not spill does not keep
CREATE TABLE many AS SELECT g::text AS prefix FROM generate_series(1, 9999) g;
SELECT create_lookup('cramped', source => 'many', range => 'prefix', range_match => 'prefix', memory_limit => '64kB', spill => false);
SELECT get(NULL::cramped, repeat('12', 200)), get(NULL::cramped, '34567');

-- a join probes for a point that a range is to hold; a probe for the key alone finds every key
CREATE TABLE bands AS SELECT g % 2 AS k, g AS low, g + 3 AS high, int4range(g, g + 3) AS span,
	set_masklen('10.0.0.0'::inet + g * 4, 30 - g % 3) AS net FROM generate_series(1, 200) g;
INSERT INTO bands VALUES (0, NULL, 2, '(,2)', NULL), (1, 199, 199, 'empty', '::/0'), (1, 300, NULL, NULL, NULL);
CREATE TABLE points AS SELECT g % 2 AS k, nullif(g, 7) AS point, '10.0.0.0'::inet + nullif(g, 7) * 3 AS address
	FROM generate_series(-2, 310) g;
SELECT create_lookup('by_span', 'k', 'bands', range => 'span', on_duplicate => 'all'),
	   create_lookup('by_bounds', 'k', 'bands', range => 'low, high', on_duplicate => 'all'),
	   create_lookup('by_net', source => 'bands', range => 'net', range_match => 'prefix', on_duplicate => 'all');
CREATE FUNCTION joined(lookup regclass, condition text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	query text := 'SELECT count(b.k), sum(p.point * b.low) FROM points p LEFT JOIN %s b ON ' || condition;
	misses bigint;
BEGIN
	PERFORM reset_stats(), rows_of(format(query, lookup));
	misses := (SELECT sum(not_found) FROM stats);
	RETURN format('%s not found, same %s', misses,
		ARRAY(SELECT in_each_mode(lookup, format(query, lookup))) = rows_of(format(query, 'bands')));
END $$;
SELECT condition, joined(lookup::regclass, condition) FROM (VALUES
	('by_span', 'b.k = p.k AND b.span @> p.point'),
	('by_span', 'b.k = p.k AND p.point <@ b.span'),
	('by_span', 'b.k = p.k AND b.span @> p.point / 2 + 150'),
	('by_bounds', 'b.k = p.k AND b.low <= p.point AND p.point < b.high'),
	('by_span', 'b.k = p.k AND coalesce(b.span, ''(,)'') @> p.point'),
	('by_bounds', 'b.k = p.k AND int4range(b.low, b.high) @> p.point'),
	('by_bounds', 'b.k = p.k AND int4range(b.low, b.high, ''()'') @> p.point'),
	('by_bounds', 'b.k = p.k AND int4range(b.low, b.high, ''[]'') @> p.point'),
	('by_net', 'p.address <<= b.net'),
	('by_net', 'b.net >> p.address'),
	('by_net', 'b.net <<= p.address')) v (lookup, condition);
