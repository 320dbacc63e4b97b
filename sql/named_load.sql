-- load() writes the rows of a query into a lookup.
\i test/named_setup.sql
SET DateStyle = ISO;

CREATE TABLE dim (sk int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code text NOT NULL, city varchar(8), phone text,
	valid_from date NOT NULL, valid_to date, latest boolean NOT NULL, batch int, UNIQUE (code, valid_from),
	CONSTRAINT known_city CHECK (city <> 'Atlantis'));
CREATE UNIQUE INDEX ON dim (code) WHERE latest;
SELECT create_lookup('customer', key => 'code', range => 'valid_from, valid_to', source => 'dim',
	writable => true, overwrite => 'phone', current_flag => 'latest', audit => 'batch');
CREATE VIEW history AS SELECT * FROM dim ORDER BY code, valid_from;
CREATE TABLE staged (code text, city text, phone text, valid_from text, batch int);
CREATE TABLE bad (LIKE staged, reject_reason text);

-- The counts: inserted, versioned, overwritten, unchanged, closed, rejected.
INSERT INTO staged VALUES ('b', 'Oslo', '1', '2020-01-01', 1), ('a', 'Lyon', '2', '2020-03-01', 1),
	('a', 'Bonn', '1', '2020-01-01', 1), ('a', 'Bonn', '3', '2020-02-01', 1), ('c', 'Rome', '1', '2020-01-01', 1);
SELECT * FROM load('customer', 'TABLE staged');
TABLE history;

-- The same rows again write nothing, although their type 1 values differ among themselves.
CREATE TEMP TABLE places AS SELECT ctid AS place, xmax::text AS ended FROM dim;
SELECT * FROM load('customer', 'SELECT code, city, phone, valid_from, 2 AS batch FROM staged');
SELECT ctid, xmax::text FROM dim EXCEPT TABLE places;

-- A new type 1 value, a correction at the same start, a late row; the lookup sees them.
BEGIN;
SELECT (get(NULL::customer, 'b'::text, date '2020-05-01')).phone;
SELECT * FROM load('customer', $$SELECT * FROM (VALUES ('b', 'Oslo', '9', date '2020-05-01', 3),
	('c', 'Riga', '1', '2020-01-01', 3), ('a', 'Kyiv', 'late', '2020-01-15', 3)) v (code, city, phone, valid_from, batch)$$);
SELECT (get(NULL::customer, 'b'::text, date '2020-05-01')).phone;
COMMIT;
TABLE history;

-- A member keeps the columns that the query lacks.  Names may be in another case.
SELECT * FROM load('customer', $$SELECT 'b' AS "CODE", 'Bern' AS "City"$$, as_of => date '2020-06-01');
SELECT * FROM load('customer', $$SELECT 'b' AS code, '8' AS phone, 'Bonn' AS citty$$, as_of => '2020-06-02');
CREATE TABLE misnamed (code text, citty text, reject_reason text);
SELECT * FROM load('customer', 'SELECT code, citty FROM misnamed', as_of => '2020-06-02', rejects => 'misnamed');
SELECT * FROM history WHERE code = 'b';

-- Bad rows: without a table for them nothing is written, and with one all else is.
TRUNCATE staged;
INSERT INTO staged VALUES (NULL, 'Oslo', '1', '2021-01-01'), ('d', 'Oslo', '1', NULL), ('e', 'Oslo', '1', '2021-02-30'),
	('f', 'Llanfairpwll', '1', '2021-01-01'), ('g', 'Atlantis', '1', '2021-01-01'),
	('h', 'Oslo', '1', '2021-01-01'), ('h', 'Bern', '1', '2021-1-1'), ('h', 'Oslo', '1', '2021-01-01'),
	('i', 'Oslo', '1', '2021-01-01'), ('i', 'Oslo', '1', '2021-01-01'),
	('j', 'Oslo', '1', '2021-01-01'), ('j', 'Atlantis', '2', '2021-02-01'), ('j', 'Oslo', '3', '2021-03-01');
SELECT code, outcome(format('SELECT load(%L, %L)', 'customer', format('SELECT * FROM staged WHERE code IS NOT DISTINCT FROM %L OR code = ''i''', code)))
FROM (SELECT DISTINCT code FROM staged WHERE code IS DISTINCT FROM 'i') codes ORDER BY 1;
SELECT count(*) FROM dim WHERE code > 'c';
SELECT * FROM load('customer', 'TABLE staged', rejects => 'bad');
SELECT * FROM bad ORDER BY code, city, valid_from;
SELECT code, city, phone, valid_from, valid_to FROM history WHERE code > 'c';
TRUNCATE places;
INSERT INTO places SELECT ctid, xmax::text FROM dim;
SELECT * FROM load('customer', 'TABLE staged', rejects => 'bad');
SELECT ctid FROM dim EXCEPT SELECT place FROM places;

-- Rejects can be mended and loaded again.
SELECT * FROM load('customer', $$DELETE FROM bad WHERE code IN ('e', 'g') RETURNING code, city, phone, replace(valid_from, '30', '28') AS valid_from$$, rejects => 'bad');
SELECT code, count(*) FROM bad WHERE code IN ('e', 'g') GROUP BY 1;

-- A complete load closes absent members, but none whose row is rejected.
DELETE FROM dim WHERE code > 'c';
SELECT * FROM load('customer', $$SELECT 'a' AS code, 'Atlantis' AS city, NULL AS valid_from UNION ALL SELECT 'b', 'Bern', 'soon'$$,
	complete => true, as_of => timestamp '2022-01-01 10:00', rejects => 'bad');
SELECT code, valid_to, latest FROM history WHERE valid_to IS NULL OR code = 'c';

-- One that returns gets a new version, even if its row has the start of the old one.
SELECT * FROM load('customer', $$SELECT code, city, valid_from FROM dim WHERE latest OR code = 'c'$$, true, date '2022-02-01');
SELECT code, city, phone, valid_from, valid_to, latest FROM history WHERE code = 'c';

-- Later complete loads correct that version too.
BEGIN;
SELECT * FROM load('customer', $$SELECT 'c' AS code, 'Graz' AS city, '2020-01-01' AS valid_from$$, true, date '2022-03-01');
SELECT code, city, valid_from, valid_to FROM history WHERE code = 'c';
ROLLBACK;

-- Closed on the day of its start, a version is empty, and is used again if it returns that day.
SELECT * FROM load('customer', $$SELECT unnest('{a,b}'::text[]) AS code$$, true, date '2022-02-01');
SELECT valid_from, valid_to, latest FROM history WHERE code = 'c';
SELECT * FROM load('customer', $$SELECT unnest('{a,b,c}'::text[]) AS code$$, true, date '2022-02-01');
SELECT valid_from, valid_to, latest FROM history WHERE code = 'c';

-- Calls that make no sense.
SELECT outcome('SELECT load(' || arguments || ')') FROM unnest(ARRAY[
	$$NULL, 'TABLE staged'$$, $$'customer', NULL$$, $$'dim', 'TABLE staged'$$,
	$$'customer', ''$$, $$'customer', 'staged'$$, $$'customer', 'TABLE staged; TABLE staged'$$,
	$$'customer', 'DELETE FROM staged'$$, $$'customer', 'SHOW ALL'$$, $$'customer', 'SELECT * INTO x FROM staged'$$,
	$$'customer', 'SELECT city, valid_from FROM staged'$$, $$'customer', 'SELECT code FROM staged'$$,
	$$'customer', 'SELECT *, code FROM staged'$$, $$'customer', 'SELECT code, batch AS valid_from FROM staged'$$,
	$$'customer', 'TABLE staged', as_of => 'soon'$$, $$'customer', 'TABLE staged', as_of => 1$$,
	$$'customer', 'TABLE staged', true$$, $$'customer', 'TABLE staged LIMIT 0', true, current_date$$,
	$$'customer', 'SELECT * FROM staged WHERE code IS NULL', true, current_date, 'bad'$$,
	$$'customer', 'TABLE staged', rejects => 'places'$$, $$'customer', 'TABLE staged', rejects => 'dim'$$,
	$$'customer', 'SELECT code, 1 / (batch - batch) AS batch FROM dim', as_of => current_date, rejects => 'bad'$$]) arguments;
SELECT * FROM load('customer', 'TABLE staged LIMIT 0');
BEGIN READ ONLY;
SELECT outcome($$SELECT load('customer', 'TABLE staged')$$);
ROLLBACK;

-- Without a range, rows are inserted, overwritten and deleted.  Values are compared as stored.
CREATE TABLE products (sk serial, code int PRIMARY KEY, price numeric(6, 2), unit text NOT NULL DEFAULT 'piece',
	mail text, note text DEFAULT 'new', gross numeric GENERATED ALWAYS AS (price * 2) STORED);
CREATE UNIQUE INDEX one_mail ON products (mail);
CREATE FOREIGN TABLE product (sk int, code bigint, price numeric, unit text, mail text, note text, gross numeric)
	SERVER lookupjoin OPTIONS (key 'code', source 'products', writable 'true');
CREATE TABLE offers (code text, price text, unit text, mail text);
CREATE TABLE bad_offers (LIKE offers, reject_reason text);
INSERT INTO offers VALUES ('1', '1.004', 'kg', 'x'), (' 2', '2', NULL, 'y'), ('3', '3', NULL, 'x'), ('4', '1e9', NULL, NULL),
	('9999999999', '1', NULL, NULL), ('5', '5', NULL, NULL);
SELECT * FROM load('product', 'TABLE offers', rejects => 'bad_offers');
SELECT code, price, unit, mail, note, gross FROM products ORDER BY code;
SELECT code, price, reject_reason FROM bad_offers ORDER BY code;
UPDATE products SET note = 'old';
SELECT * FROM load('product', $$SELECT * FROM (VALUES (1, 1.001, NULL), (2, 7, NULL), (6, 6, NULL)) v (code, price, unit)$$, complete => true);
SELECT code, price, unit, mail, note, gross FROM products ORDER BY code;

-- A key that cannot be converted may be any member's.
SELECT * FROM load('product', $$SELECT unnest('{1,2.0}'::text[]) AS code$$, true, rejects => 'bad_offers');

-- A NULL that the table refuses is a fault only in a new row, and a CHECK may fail by itself.
CREATE TABLE stock (k int PRIMARY KEY, n int NOT NULL CHECK (10 / n > 0), m int CHECK (m > k));
INSERT INTO stock VALUES (1, 1, NULL);
SELECT create_lookup('stocked', key => 'k', source => 'stock', writable => true);
CREATE TABLE bad_stock (k text, reject_reason text);
SELECT * FROM load('stocked', 'SELECT * FROM (VALUES (1, NULL, 5), (2, NULL, 5), (3, 0, 5), (4, 1, 4)) v (k, n, m)', rejects => 'bad_stock');
SELECT * FROM bad_stock ORDER BY k;

-- A trigger may mend a row that would fail.
CREATE FUNCTION mend() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n := 1; RETURN NEW; END';
CREATE TRIGGER mend BEFORE INSERT ON stock FOR EACH ROW EXECUTE FUNCTION mend();
SELECT * FROM load('stocked', 'SELECT * FROM (VALUES (2, NULL), (3, 0)) v (k, n)');

-- A member that cannot be deleted has no row to reject.
CREATE TABLE sales (code int REFERENCES products);
INSERT INTO sales VALUES (6);
SELECT outcome($$SELECT load('product', 'SELECT ''1'' AS code', true, rejects => 'bad_offers')$$);

-- Triggers fire, a statement's once for a chunk.  One can reject a row, or fail the load.
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	IF TG_LEVEL = 'STATEMENT' THEN
		RAISE NOTICE '% of % rows', TG_OP, (SELECT count(*) FROM written);
	ELSIF NEW.price = 13 THEN
		RAISE check_violation USING MESSAGE = 'unlucky';
	ELSIF NEW.price = 14 THEN
		RETURN NULL;
	ELSIF NEW.price = 15 THEN
		RAISE 'broken';
	END IF;
	RETURN NEW;
END $$;
CREATE TRIGGER each_row BEFORE INSERT ON products FOR EACH ROW EXECUTE FUNCTION watch();
CREATE TRIGGER inserts AFTER INSERT ON products REFERENCING NEW TABLE written EXECUTE FUNCTION watch();
CREATE TRIGGER updates AFTER UPDATE ON products REFERENCING NEW TABLE written EXECUTE FUNCTION watch();
SELECT * FROM load('product', 'SELECT g AS code, 10 AS price FROM generate_series(1, 9) g');
DROP TRIGGER inserts ON products;
TRUNCATE bad_offers;
SELECT * FROM load('product', 'SELECT g AS code, g AS price FROM generate_series(12, 14) g', rejects => 'bad_offers');
SELECT code, reject_reason FROM bad_offers ORDER BY code;
SELECT outcome($$SELECT load('product', 'SELECT g AS code, g AS price FROM generate_series(11, 15) g', rejects => 'bad_offers')$$);
SELECT count(*) FROM products WHERE code = 11;

-- A partitioned table, a key of two columns with a NULL, and a default that is new for each version.
CREATE TABLE parted (region int, code text, v int, made int DEFAULT length(random()::text) * 0, since int, until int,
	UNIQUE (region, code, since)) PARTITION BY RANGE (since);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE parted_high PARTITION OF parted FOR VALUES FROM (10) TO (20);
SELECT create_lookup('part', key => 'region, code', range => 'since, until', source => 'parted', writable => true,
	match_nulls => true, range_end => 'inclusive', open_end => 99);
SELECT * FROM load('part', $$SELECT * FROM (VALUES (1, 'a', 1, 7), (1, NULL, 1, 7), (NULL, 'a', 1, 7)) v (region, code, v, made)$$, as_of => 5);
SELECT * FROM load('part', $$SELECT * FROM (VALUES (1, NULL, 2), (NULL, 'a', 1)) v (region, code, v)$$, true, 15);
SELECT * FROM parted ORDER BY region, code, since;
SELECT outcome(format($$SELECT load('part', 'SELECT 1 AS region, ''a'' AS code, %s AS since')$$, since)) FROM unnest('{50,100}'::int[]) since;

-- Versions that overlap: a row is compared with the one that starts last.
CREATE TABLE rates (code text, rate int, since int, until int, PRIMARY KEY (code, since));
INSERT INTO rates VALUES ('a', 1, 1), ('a', 2, 2), ('b', 1, 1);
SELECT create_lookup('rate', key => 'code', range => 'since, until', source => 'rates', writable => true, on_duplicate => 'last');
SELECT * FROM load('rate', $$SELECT unnest('{a,b}'::text[]) AS code, 1 AS rate$$, as_of => 3);
SELECT * FROM rates ORDER BY code, since;
SELECT * FROM load('rate', $$SELECT 'b' AS code$$, true, 4);
SELECT * FROM rates ORDER BY code, since;

-- With a range that keeps no versions, each start is a row of its own.
SELECT create_lookup('daily', key => 'code', range => 'since', source => 'rates', writable => true, columns => 'rate');
SELECT * FROM load('daily', $$SELECT 'b' AS code, 1 AS rate, g AS since FROM generate_series(1, 2) g$$);
SELECT outcome($$SELECT load('daily', 'TABLE rates', complete => true)$$);
CREATE TABLE bands (low int UNIQUE, high int, name text CHECK (name <> ''));
SELECT create_lookup('band', range => 'low, high', source => 'bands', writable => true);
SELECT * FROM load('band', $$SELECT * FROM (VALUES (0, 10, 'few'), (10, 20, 'some'), (20, NULL, 'many')) v (low, high, name)$$);
CREATE TABLE bad_bands (low text, reject_reason text);
SELECT * FROM load('band', $$SELECT * FROM (VALUES (0, 20, 'few'), (20, NULL, '')) v (low, high, name)$$, true, rejects => 'bad_bands');
SELECT * FROM bands ORDER BY low;
SELECT (load('band', $$SELECT NULL AS low, 0 AS high, 'none' AS name$$)).*;
SELECT * FROM load('band', 'TABLE bands', true);

-- A row in a gap takes what it lacks from the version before.
CREATE TABLE spans (k text, a int, b int, c int CHECK (c > 0), lo int, hi int, UNIQUE (k, lo), CHECK (hi IS DISTINCT FROM lo + 1));
INSERT INTO spans VALUES ('g', 1, 1, 1, 1, 3), ('g', 9, 9, 1, 9, NULL);
SELECT create_lookup('span', key => 'k', range => 'lo, hi', source => 'spans', writable => true, overwrite => 'c');
CREATE TABLE bad_spans (k text, lo text, reject_reason text);
SELECT * FROM load('span', $$SELECT 'g' AS k, 5 AS a$$, as_of => 5);

-- Of two rows that clash, the later is rejected.  A type 1 value that is not stored breaks nothing.
SELECT * FROM load('span', $$SELECT 'z' AS k, lo AS a, 1 AS c, lo FROM unnest('{0,5,6,20,21,30}'::int[]) lo$$, rejects => 'bad_spans');
SELECT * FROM load('span', $$SELECT 'y' AS k, lo AS a, lo AS c, lo FROM unnest('{0,5}'::int[]) lo$$, rejects => 'bad_spans');
SELECT * FROM spans ORDER BY k, lo;
SELECT * FROM bad_spans ORDER BY lo;

-- A blank line is no member, and a trigger must leave the key alone.
SELECT outcome($$SELECT load('span', 'SELECT '' '' AS k', true, 40)$$);
CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.k := upper(NEW.k); RETURN NEW; END';
CREATE TRIGGER tidy BEFORE INSERT ON spans FOR EACH ROW EXECUTE FUNCTION tidy();
SELECT * FROM load('span', $$SELECT unnest('{M,n}'::text[]) AS k$$, as_of => 1, rejects => 'bad_spans');
SELECT outcome($$SELECT put_version(('n', 1, 1, 1, 1, NULL)::span)$$);

-- A sequence that is behind, or has run out, is no fault of a row.
CREATE TABLE numbered (sk smallserial UNIQUE, k text PRIMARY KEY);
INSERT INTO numbered VALUES (1, 'old');
SELECT create_lookup('number', key => 'k', source => 'numbered', writable => true);
SELECT outcome($$SELECT load('number', 'SELECT 1 AS k', rejects => 'bad_spans')$$), setval('numbered_sk_seq', 32767),
	outcome($$SELECT load('number', 'SELECT 1 AS k', rejects => 'bad_spans')$$);

-- Keys are cleaned before they must fit, and the table may hold untidy ones.  A prefix is part of the key.
CREATE TABLE shops (code varchar(4), name text, since int, until int, UNIQUE (code, since));
INSERT INTO shops VALUES (' ab', 'old', 1);
SET client_min_messages = warning;
SELECT create_lookup('shop', key => 'code', range => 'since, until', source => 'shops', writable => true, clean_key => 'trim, upper');
RESET client_min_messages;
CREATE TABLE bad_codes (code text, reject_reason text);
SELECT * FROM load('shop', $$SELECT * FROM (VALUES ('   Ab  ', 'new'), ('cd', 'one'), ('CD ', 'two'), ('e', 'same'), ('E', 'same')) v (code, name)$$,
	as_of => 2, rejects => 'bad_codes');
SELECT quote_literal(code), name, since, until FROM shops ORDER BY since, code;
SELECT quote_literal(code) FROM bad_codes ORDER BY code COLLATE "C";
CREATE TABLE doubled (code text PRIMARY KEY, v int);
INSERT INTO doubled VALUES ('x', 1), ('X', 2);
CREATE INDEX ON doubled (upper(code));
SELECT create_lookup('double', key => 'code', source => 'doubled', writable => true, clean_key => 'upper');
SELECT * FROM load('double', $$SELECT unnest('{x,y}'::text[]) AS code, 1 AS v$$, rejects => 'bad_codes');
SELECT reject_reason FROM bad_codes WHERE code = 'x';
CREATE TABLE tariffs (code text PRIMARY KEY, price int CHECK (price > 0));
INSERT INTO tariffs VALUES ('4', 1), ('49', 2), ('493', 3);
SELECT create_lookup('tariff', range => 'code', range_match => 'prefix', source => 'tariffs', writable => true);
SELECT * FROM load('tariff', $$SELECT * FROM (VALUES ('4', 5), ('49', 0), ('33', 6)) v (code, price)$$, true, rejects => 'bad_codes');
SELECT * FROM tariffs ORDER BY code;

-- A lookup without a source has defaults and constraints of its own.
CREATE FOREIGN TABLE simple (k int, v text NOT NULL, sk serial) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
CREATE TABLE bad_simple (k int, reject_reason text);
SELECT * FROM load('simple', $$SELECT g AS k, nullif(g, 2)::text AS v FROM generate_series(1, 3) g$$, rejects => 'bad_simple');
SELECT * FROM load('simple', $$SELECT g AS k, 'x' AS v FROM generate_series(3, 4) g$$, complete => true);
SELECT * FROM simple ORDER BY k;
TABLE bad_simple;

-- Values of many kinds, loaded by a role that writes as the owner under a deferred foreign key.
CREATE EXTENSION citext;
CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
CREATE TABLE kinds (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), code citext, tags int[], doc json, big text, n positive,
	ok boolean, parent uuid REFERENCES kinds DEFERRABLE INITIALLY DEFERRED, since timestamptz, until timestamptz, UNIQUE (code, since));
SELECT create_lookup('kind', key => 'code', range => 'since, until', source => 'kinds', writable => true);
CREATE TABLE raw AS SELECT code, tags, doc, (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g) AS big, n, 1 AS ok
FROM (VALUES ('a', '{1}', '{}', '1'), ('A', '{ 1 }', '{}', '01'), ('b', '{x}', '{}', '1'), ('c', '{}', '{', '1'),
	('d', '{}', '1', '0'), ('e', NULL, NULL, NULL), ('f', NULL, NULL, '2')) v (code, tags, doc, n);
CREATE TABLE bad_kinds (LIKE raw, reject_reason text);
CREATE ROLE regress_loader;
GRANT ALL ON kind, raw, bad_kinds TO regress_loader;
SET ROLE regress_loader;
SELECT * FROM load('kind', 'TABLE raw', as_of => '2024-01-01', rejects => 'bad_kinds');
SELECT * FROM load('kind', 'SELECT code, 3 AS n FROM raw', as_of => '2024-02-01', rejects => 'bad_kinds');
RESET ROLE;
SELECT code, tags, doc, length(big), n, ok FROM kinds ORDER BY code, since;
SELECT code, length(big), reject_reason FROM bad_kinds ORDER BY code;
SELECT outcome($$SELECT load('kind', 'SELECT ''z'' AS code', as_of => now())$$);

-- The query and the rejects are the caller's.  The table is written as its policies allow.
CREATE TABLE owned (k int PRIMARY KEY, v text, tenant text NOT NULL DEFAULT current_user);
INSERT INTO owned VALUES (1, 'theirs', 'other'), (2, 'mine', 'regress_loader');
ALTER TABLE owned ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON owned USING (tenant = current_user);
SELECT create_lookup('own', key => 'k', source => 'owned', writable => true);
SELECT create_lookup('fixed', key => 'k', source => 'owned');
SELECT outcome($$SELECT load('fixed', 'SELECT 1 AS k')$$);
GRANT ALL ON owned TO regress_loader;
GRANT SELECT, INSERT ON own, customer TO regress_loader;
SET ROLE regress_loader;
SELECT outcome($$SELECT load('own', 'SELECT 3 AS k')$$);
RESET ROLE;
GRANT UPDATE ON own, customer TO regress_loader;
SET ROLE regress_loader;
SELECT outcome('SELECT load(' || arguments || ')') FROM unnest(ARRAY[$$'own', 'SELECT 3 AS k', true$$,
	$$'customer', 'TABLE staged'$$, $$'customer', 'SELECT ''z'' AS code', as_of => current_date$$,
	$$'own', 'SELECT NULL::int AS k', rejects => 'bad_simple'$$, $$'own', 'SELECT 1 AS k'$$,
	$$'own', 'SELECT 3 AS k, ''other'' AS tenant'$$]) arguments;
RESET ROLE;
GRANT DELETE ON own TO regress_loader;
SET ROLE regress_loader;
SELECT * FROM load('own', 'SELECT 3 AS k', true);
DO $$
DECLARE
	context text;
BEGIN
	PERFORM load('own', 'SELECT g AS k, CASE g WHEN 7 THEN ''other'' END AS tenant FROM generate_series(3, 9) g');
EXCEPTION WHEN insufficient_privilege THEN
	GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
	RAISE NOTICE '%', substring(context, 'loading key.*');
END $$;
RESET ROLE;
SELECT * FROM owned ORDER BY k;
DROP OWNED BY regress_loader;
DROP ROLE regress_loader;
