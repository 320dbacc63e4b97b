-- end_version() closes a member, and get_or_infer() makes one up.
\i test/named_setup.sql
SET DateStyle = ISO;

CREATE TABLE dim (sk serial, code text, city text NOT NULL DEFAULT '?', phone text, valid_from date NOT NULL, valid_to date,
	latest boolean, seen date, inferred boolean NOT NULL, UNIQUE (code, valid_from));
SELECT create_lookup('customer', key => 'code', range => 'valid_from, valid_to', source => 'dim', writable => true,
	overwrite => 'phone', current_flag => 'latest', confirmed_at => 'seen', inferred_flag => 'inferred');
CREATE PROCEDURE see(code text, city text, day date) LANGUAGE sql AS
	$$ SELECT put_version((NULL, code, city, city, day, NULL, NULL, NULL, NULL)::customer) $$;
CREATE VIEW history AS SELECT * FROM dim ORDER BY code, valid_from;

-- The point may have any type that has a cast.  A member is closed once.
CALL see('a', 'Bonn', '2024-01-01');
SELECT end_version(NULL::customer, 'a', '2023-01-01'), end_version(NULL::customer, 'nobody', '2024-06-01'),
	end_version(NULL::customer, NULL, '2024-06-01'), end_version(NULL::customer, 'a', timestamp '2024-06-01 12:00'),
	end_version(NULL::customer, 'a', date '2024-07-01');
SELECT has(NULL::customer, 'a', date '2024-05-31'), has(NULL::customer, 'a', date '2024-06-01');

-- A late row leaves it closed, and a later one brings it back.
CALL see('a', 'Lyon', '2024-03-01');
TABLE history;
CALL see('a', 'Lyon', '2024-08-01');

-- An end that arrives late holds only until the member was seen again.
CALL see('a', 'Lyon', '2024-10-01');
SELECT end_version(NULL::customer, 'a', date '2024-09-01');
TABLE history;

-- An unknown key is made up once, for all times.  A known one is not, even in a gap.
SELECT get_or_infer(NULL::customer, code, day::date)
FROM (VALUES ('b', '2024-05-01'), ('b', '1900-01-01'), ('c', '2024-05-01'), ('a', '2024-02-01'), ('a', '2024-07-01'),
	(NULL, '2024-05-01'), ('d', NULL)) v (code, day);

-- The lookup's own rows tell that a key is known.
SELECT reset_stats();
SELECT count(get_or_infer(NULL::customer, 'a', date '2000-01-01' + g)) FROM generate_series(1, 100) g;
SELECT requests < 5 FROM counters WHERE lookup = 'customer'::regclass;

-- A complete load leaves it open.  The first real row fills it in place.
SELECT * FROM load('customer', $$SELECT 'a' AS code$$, true, date '2024-11-01');
CALL see('b', '?', '2024-12-01');
SELECT * FROM load('customer', $$SELECT 'c' AS code, city, city AS phone, day AS valid_from
	FROM (VALUES ('Oslo', '2024-12-02'), ('Rome', '2024-12-01')) v (city, day)$$);
SELECT * FROM history WHERE code > 'a';
SELECT in_each_mode('customer', $$SELECT (get_or_infer(NULL::customer, 'c', date '2000-01-01')).city$$);

-- Without a range, a member is a row.
CREATE TABLE products (sk serial, code int PRIMARY KEY, name text, inferred boolean);
CREATE FOREIGN TABLE product (sk int, code int, name text DEFAULT 'unknown', inferred boolean) SERVER lookupjoin
	OPTIONS (key 'code', source 'products', writable 'true', on_duplicate 'last', inferred_flag 'inferred');
SELECT get_or_infer(NULL::product, g / 2) FROM generate_series(2, 6) g;
SELECT * FROM load('product', $$SELECT 1 AS code, 'unknown' AS name$$, complete => true);
INSERT INTO product (code, name) VALUES (2, 'cup');
SELECT * FROM products ORDER BY code;

-- Without a source.
CREATE FOREIGN TABLE rate (k int, lo int, hi int, v int DEFAULT 0, inferred boolean) SERVER lookupjoin
	OPTIONS (key 'k', range 'lo, hi', range_end 'inclusive', lifetime 'session', inferred_flag 'inferred');
SELECT get_or_infer(NULL::rate, 1, 5), put_version((1, 7, NULL, 1, NULL)::rate), end_version(NULL::rate, 1, 9);
SELECT put_version((2, 7, NULL, 1, NULL)::rate), end_version(NULL::rate, 2, 7);
TABLE rate;
CREATE FOREIGN TABLE short (k varchar(2), inferred boolean) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session', inferred_flag 'inferred');
SELECT get_or_infer(NULL::short, 'ab'), outcome($$SELECT get_or_infer(NULL::short, 'abc')$$);

-- A number has a least value too.  A write that is skipped is no reason to try again.
CREATE TABLE sized (k int, lo numeric, hi numeric, inferred boolean, PRIMARY KEY (k, lo));
SELECT create_lookup('size', key => 'k', range => 'lo, hi', source => 'sized', writable => true, inferred_flag => 'inferred');
SELECT get_or_infer(NULL::size, 1, 5);
CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER skip BEFORE INSERT OR UPDATE ON sized FOR EACH ROW EXECUTE FUNCTION skip();
SELECT outcome('SELECT end_version(NULL::size, 1, 5)'), outcome('SELECT get_or_infer(NULL::size, 2, 5)');

-- Calls that make no sense.
SELECT create_lookup('unmarked', key => 'code', range => 'valid_from, valid_to', source => 'dim', writable => true);
SELECT create_lookup('fixed', key => 'code', range => 'valid_from, valid_to', source => 'dim');
SELECT outcome('SELECT ' || call) FROM unnest(ARRAY[$$end_version(NULL::customer, 'a')$$,
	$$end_version(NULL::customer, 'a', NULL)$$, $$end_version(NULL::product, 1)$$, $$end_version(NULL::fixed, 'a', current_date)$$,
	$$get_or_infer(NULL::unmarked, 'a', date '2024-02-01')$$, $$get_or_infer(NULL::fixed, 'z', current_date)$$,
	$$get_or_infer(NULL::product, 1.5)$$]) call;
BEGIN READ ONLY;
SELECT outcome($$SELECT end_version(NULL::customer, 'a', current_date)$$);
SELECT outcome($$SELECT get_or_infer(NULL::customer, 'z', current_date)$$);
ROLLBACK;
