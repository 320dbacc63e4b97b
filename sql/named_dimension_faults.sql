-- Dimensions whose table, or whose order of events, could spoil their versions.
\i test/named_setup.sql

-- The starts and ends that we compute pass through the column's domain.
CREATE DOMAIN sane AS int CHECK (VALUE BETWEEN 0 AND 100);
CREATE TABLE bounded (code text, city text, lo sane, hi sane, inferred boolean, UNIQUE (code, lo));
SELECT create_lookup('sane_dim', key => 'code', range => 'lo, hi', source => 'bounded', writable => true, inferred_flag => 'inferred');
SELECT outcome($$SELECT get_or_infer(NULL::sane_dim, 'a', 1)$$);
ALTER FOREIGN TABLE sane_dim OPTIONS (open_end '999');
SELECT outcome($$SELECT put_version(('a', 'x', 1, NULL, NULL)::sane_dim)$$);
SELECT count(*) FROM bounded;
CREATE FOREIGN TABLE sane_simple (code text, lo int, hi sane) SERVER lookupjoin OPTIONS (key 'code', range 'lo, hi', lifetime 'session', open_end '999');
SELECT outcome($$SELECT put_version(('a', 1, NULL)::sane_simple)$$);

-- A column that would round a start cannot hold one.
CREATE TABLE stamped (code text, lo timestamp(3), hi timestamp, coarse timestamp(0), UNIQUE (code, lo));
SELECT create_lookup('coarse_end', key => 'code', source => 'stamped', writable => true, range => 'lo, coarse');
SELECT create_lookup('coarse_seen', key => 'code', source => 'stamped', writable => true, range => 'lo, hi', confirmed_at => 'coarse');
SELECT create_lookup('fine', key => 'code', source => 'stamped', writable => true, range => 'lo, hi');
SELECT outcome(format(call, name))
FROM unnest(ARRAY['coarse_end', 'coarse_seen', 'fine']) WITH ORDINALITY l (name, i), unnest(ARRAY[
	$$SELECT put_version(('a', '2024-01-01', NULL, NULL)::%s)$$,
	$$SELECT load('%s', 'SELECT ''b'' AS code, timestamp ''2024-01-01'' AS lo')$$,
	$$SELECT get(NULL::%s, 'a', timestamp '2024-01-02')$$]) WITH ORDINALITY c (call, j)
ORDER BY i, j;

-- An index that begins with the start finds no key.
CREATE TABLE backward (code text, lo int, hi int, UNIQUE (lo, code));
SELECT create_lookup('slow', key => 'code', range => 'lo, hi', source => 'backward', writable => true);

CREATE TABLE dim (sk serial, code text, city text, phone text, lo int, hi int, latest boolean, seen int, inferred boolean, UNIQUE (code, lo));
SELECT create_lookup('customer', key => 'code', range => 'lo, hi', source => 'dim', writable => true,
	overwrite => 'phone', current_flag => 'latest', confirmed_at => 'seen', inferred_flag => 'inferred');
CREATE VIEW history AS SELECT code, city, phone, lo, hi, latest, seen, inferred FROM dim ORDER BY code, lo;
CREATE TABLE bad (code text, reject_reason text);
CREATE FUNCTION feed(code text, city text, phone text, lo int) RETURNS text LANGUAGE sql AS $$
	SELECT load('customer', format('SELECT %L AS code, %L AS city, %L AS phone, %s AS lo', code, city, phone, lo), rejects => 'bad')::text $$;
CREATE FUNCTION give(code text, city text, phone text, lo int) RETURNS text LANGUAGE sql AS $$
	SELECT put_version((NULL, code, city, phone, lo, NULL, NULL, NULL, NULL)::customer)::text $$;
CREATE FUNCTION finish(code text, point int) RETURNS boolean LANGUAGE sql AS $$ SELECT end_version(NULL::customer, code, point) $$;

-- A row that is repeated does not undo an end at its start.  A correction does.
SELECT feed('a', 'x', '1', 10), finish('a', 10), feed('a', 'x', '1', 10), give('a', 'x', '1', 10);
TABLE history;
SELECT feed('a', 'y', '1', 10);

-- An end that overtakes its row is kept, and only once.
TRUNCATE dim;
SELECT finish(code, 3), finish(code, 3) FROM unnest('{a,b,c,d}'::text[]) code;
SELECT feed('a', 'x', '1', 1), give('b', 'x', '1', 1), (get_or_infer(NULL::customer, 'c', 1)).hi, feed('c', 'x', '1', 1), feed('d', 'x', '1', 3);
SELECT feed('e', 'x', '1', 1), finish('e', 2), finish('e', 2), finish('e', 4), feed('e', 'y', '2', 3);
TABLE history;
ALTER TABLE dim ADD CONSTRAINT has_city CHECK (city IS NOT NULL) NOT VALID;
SELECT finish('e', 6);
SELECT outcome($$SELECT finish('f', 6)$$);
ALTER TABLE dim DROP CONSTRAINT has_city;

-- A late row overwrites nothing, also when it comes again.
TRUNCATE dim;
SELECT feed('a', 'y', 'new', 1), feed('a', 'y', 'new', 3), finish('a', 3), feed('a', 'x', 'old', 2), feed('a', 'x', 'old', 2);
SELECT feed('a', 'z', 'old', 1), feed('a', 'z', 'old', 1);
SELECT DISTINCT phone FROM dim;

-- A late row that lacks columns is also judged at the as_of of a complete load.
TRUNCATE dim;
SELECT feed('a', 'x', '1', 1), feed('a', 'y', '1', 5), feed('a', 'y', '1', 9), feed('b', 'x', '1', 1), feed('c', 'x', '1', 1);
SELECT load('customer', $$SELECT unnest('{a,b,c}'::text[]) AS code, 'x' AS city, 1 AS lo$$, true, 7, 'bad');
DELETE FROM bad RETURNING *;

-- A member that has been filled in is not written by a repeat, of that night or an earlier one.
TRUNCATE dim;
SELECT (get_or_infer(NULL::customer, 'a', 1)).inferred;
SELECT load('customer', $$SELECT 'a' AS code, 'x' AS city, 4 AS lo$$, true, 3);
TABLE history;
TRUNCATE dim;
SELECT load('customer', $$SELECT 'a' AS code$$, true, 1), (get_or_infer(NULL::customer, 'b', 2)).inferred;
SELECT load('customer', $$SELECT 'a' AS code UNION SELECT 'b'$$, true, 5), load('customer', $$SELECT 'a' AS code$$, true, 1);
TABLE history;

-- An inferred member is filled in even if it has been ended.
TRUNCATE dim;
SELECT (get_or_infer(NULL::customer, code, 1)).inferred, finish(code, 5) FROM unnest('{a,b}'::text[]) code;
SELECT feed('a', 'x', '1', 10), give('b', 'x', '1', 10) IS NOT NULL;
TABLE history;

-- The first changes overtake the first complete load.
TRUNCATE dim;
SELECT feed('1', 'y', '2', 2);
SELECT load('customer', $$SELECT g AS code, 'x' AS city, '1' AS phone FROM generate_series(1, 100) g$$, true, 1, 'bad') FROM generate_series(1, 2);
SELECT * FROM history WHERE code IN ('1', '2');

-- A late row has a column that the later one lacked.
TRUNCATE dim;
SELECT load('customer', $$SELECT 'a' AS code, 'y' AS city$$, as_of => 8), feed('a', 'x', '1', 7);

-- A member with two open versions gets no third.
TRUNCATE dim;
INSERT INTO dim (code, city, lo) VALUES ('a', 'x', 1), ('a', 'y', 2);
SELECT feed('a', 'z', NULL, 3), outcome($$SELECT give('a', 'z', NULL, 3)$$);
DELETE FROM bad RETURNING *;

-- A trigger that tidies a value would make a version every night.
TRUNCATE dim;
CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.city := upper(NEW.city); RETURN NEW; END$$;
CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON dim FOR EACH ROW EXECUTE FUNCTION shout();
SELECT feed('a', 'x', NULL, 1), feed('a', 'X', NULL, 1), outcome($$SELECT give('a', 'x', NULL, 2)$$);
DELETE FROM bad RETURNING *;
TABLE history;

-- A new version keeps its tenant, whoever loads it.  A twin that cannot be converted spoils the other.
CREATE TABLE owned (code text, size int, tenant text DEFAULT current_user, born date DEFAULT current_date,
	written timestamptz DEFAULT now(), lo int, hi int, UNIQUE (code, lo));
INSERT INTO owned VALUES ('a', 1, 'acme', '2001-01-01', '2001-01-01', 1);
CREATE FOREIGN TABLE shop (code text, size int, tenant text, lo int, hi int) SERVER lookupjoin
	OPTIONS (key 'code', range 'lo, hi', source 'owned', writable 'true');
SELECT load('shop', $$SELECT * FROM (VALUES ('a', '2', 2), ('a', '3', 3), ('a', 'x', NULL)) v (code, size, lo)$$, as_of => 3, rejects => 'bad');
SELECT size, tenant, born = '2001-01-01', written > '2002-01-01' FROM owned ORDER BY lo;
DELETE FROM bad RETURNING *;

-- A row without its parent takes only its descendants along, and not a cycle or a long chain.
CREATE TABLE staff (code int PRIMARY KEY, boss int REFERENCES staff);
SELECT create_lookup('person', key => 'code', source => 'staff', writable => true);
SELECT load('person', $$SELECT g AS code, nullif(g + 1, 101) AS boss FROM generate_series(1, 100) g
	UNION ALL VALUES (201, 202), (202, 201), (300, 301), (301, 999)$$, rejects => 'bad');
DELETE FROM bad RETURNING code;

-- A reason names the columns of an index's expression, and of a partition key.
CREATE TABLE towns (code int PRIMARY KEY, name text) PARTITION BY RANGE (code);
CREATE TABLE few_towns PARTITION OF towns FOR VALUES FROM (1) TO (5);
CREATE UNIQUE INDEX town_name ON few_towns (lower(name));
SELECT create_lookup('town', key => 'code', source => 'towns', writable => true);
SELECT load('town', $$SELECT * FROM (VALUES (1, 'a'), (2, 'A'), (9, 'b')) v (code, name)$$, rejects => 'bad');
TABLE bad ORDER BY code;
