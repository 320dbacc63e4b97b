-- put_version() keeps a slowly changing dimension.
\i test/named_setup.sql
SET DateStyle = ISO;

CREATE TABLE dim (sk int GENERATED ALWAYS AS IDENTITY, code text, city text, phone text,
	valid_from date, valid_to date, UNIQUE (code, valid_from));
SELECT create_lookup('customer', key => 'code', range => 'valid_from, valid_to',
	source => 'dim', writable => true, overwrite => 'phone');
CREATE FUNCTION put(code text, city text, phone text, day date) RETURNS customer
LANGUAGE sql AS $$ SELECT put_version((NULL, code, city, phone, day, day)::customer) $$;
CREATE VIEW history AS SELECT * FROM dim ORDER BY code, valid_from;

-- no version, an equal one, another with the same start, another that started earlier
SELECT put('a', 'Oslo', '1', '2020-03-01');
SELECT put('a', 'Oslo', '1', '2020-03-01'), put('a', 'Oslo', '1', '2020-04-01');
SELECT put('a', 'Bern', '1', '2020-03-01');
SELECT put('a', NULL, '1', '2020-06-01'), put('a', NULL, '1', '2020-07-01');
TABLE history;

-- late rows, inside a version and before the first, do not overwrite
SELECT put('a', 'Rome', 'late', '2020-04-01'), put('a', 'Riga', 'late', '2020-01-01');
TABLE history;

-- a type 1 column goes into every version, alone or with a new version
SELECT put('b', 'Kyiv', '9', '2020-01-01'), put('a', NULL, '2', '2020-08-01');
SELECT DISTINCT code, phone FROM history ORDER BY 1;
SELECT put('a', 'Bonn', NULL, '2020-09-01');
TABLE history;
SELECT in_each_mode('customer', $$SELECT (get(NULL::customer, 'a'::text, date '2020-04-15')).city$$);

-- a rollback takes the versions from the lookup too
BEGIN;
SELECT put('b', 'Lviv', '9', '2021-01-01');
ROLLBACK;
SELECT get(NULL::customer, 'b'::text, date '2022-01-01');

-- a write behind the lookup's back is seen
UPDATE dim SET valid_to = '2020-02-01' WHERE code = 'b';
SELECT put('b', 'Kyiv', '9', '2020-05-01');
SELECT valid_from, valid_to FROM history WHERE code = 'b';

SELECT outcome($$SELECT put('a', 'x', 'x', NULL)$$);
SELECT outcome($$SELECT put(NULL, 'x', 'x', '2020-01-01')$$);
SELECT outcome($$SELECT put_version(NULL::customer)$$);
BEGIN READ ONLY;
SELECT outcome($$SELECT put('a', 'x', 'x', '2030-01-01')$$);
ROLLBACK;

-- open_end, an inclusive end, and a flag under a partial unique index
CREATE TABLE prices (sk serial, item int, price numeric(6, 2), since date NOT NULL,
	until date NOT NULL, latest boolean NOT NULL, PRIMARY KEY (item, since));
CREATE UNIQUE INDEX ON prices (item) WHERE latest;
SELECT create_lookup('price', key => 'item', range => 'since, until', source => 'prices',
	writable => true, range_end => 'inclusive', open_end => '9999-12-31', current_flag => 'latest');
SELECT put_version((NULL, 1, price, since, NULL, NULL)::price)
FROM (VALUES (1.004, date '2020-01-10'), (2, '2020-01-20'), (3, '2020-01-11'), (4, '2020-01-01'),
	(1.001, '2020-01-10'), (5, '9999-12-31')) v(price, since);
SELECT * FROM prices ORDER BY since;
SELECT outcome($$SELECT put_version((NULL, 1, 1, 'infinity', NULL, NULL)::price)$$);

-- a lookup without a source
CREATE FOREIGN TABLE rate (k int, lo int, hi int, v json)
	SERVER lookupjoin OPTIONS (key 'k', range 'lo, hi', range_end 'inclusive', lifetime 'session');
SELECT put_version((1, lo, NULL, v)::rate)
FROM (VALUES (10, json '1'), (20, '1'), (30, '2'), (5, '3')) v(lo, v);
SELECT * FROM rate ORDER BY lo;

-- lookups that cannot keep versions
SELECT create_lookup('fixed', key => 'code', range => 'valid_from, valid_to', source => 'dim');
SELECT outcome($$SELECT put_version((1, 'a', '', '', '2020-01-01', NULL)::fixed)$$);
CREATE FOREIGN TABLE flat (k int) SERVER lookupjoin OPTIONS (key 'k', lifetime 'session');
SELECT outcome($$SELECT put_version(ROW(1)::flat)$$);
CREATE FOREIGN TABLE timed (k int, lo timestamp, hi timestamp)
	SERVER lookupjoin OPTIONS (key 'k', range 'lo, hi', range_end 'inclusive', lifetime 'session');
SELECT outcome($$SELECT put_version((1, '2020-01-01', NULL)::timed)$$);

-- options that make no sense
SELECT outcome(format($$SELECT create_lookup('odd', key => 'item', source => 'prices', %s)$$, options))
FROM (SELECT 'range => ''since, until'', ' || unnest(ARRAY[$$overwrite => 'item'$$,
		$$overwrite => 'until'$$, $$overwrite => 'fax'$$, $$current_flag => 'price'$$,
		$$open_end => 'soon'$$, $$overwrite => 'latest', current_flag => 'latest'$$])
	UNION ALL VALUES ($$open_end => '1'$$), ($$range => 'since', overwrite => 'price'$$),
		($$range => 'since, until', overwrite => ' PRICE , "sk"'$$)) v(options);

-- it reads, inserts and updates
CREATE ROLE regress_loader;
GRANT SELECT, INSERT ON customer TO regress_loader;
SET ROLE regress_loader;
SELECT outcome($$SELECT put('c', 'x', 'x', '2020-01-01')$$);
RESET ROLE;
GRANT UPDATE ON customer TO regress_loader;
SET ROLE regress_loader;
SELECT outcome($$SELECT put('c', 'x', 'x', '2020-01-01')$$);
RESET ROLE;
DROP OWNED BY regress_loader;
DROP ROLE regress_loader;
