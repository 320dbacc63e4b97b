-- What a member keeps from version to version, and loads that come out of order.
\i test/named_setup.sql

-- A member whose only version is empty keeps its values, and a type 1 value reaches that.
CREATE TABLE dim (code text, city text, segment text, phone text, lo int, hi int, latest boolean, seen int, inferred boolean,
	UNIQUE (code, lo));
SELECT create_lookup('customer', key => 'code', range => 'lo, hi', source => 'dim', writable => true,
	overwrite => 'phone', current_flag => 'latest', confirmed_at => 'seen', inferred_flag => 'inferred');
CREATE VIEW history AS SELECT code, city, segment, phone, lo, hi, latest, seen FROM dim ORDER BY code, lo;
CREATE TABLE bad (code text, reject_reason text);
SELECT * FROM load('customer', $$SELECT unnest('{a,b,c,d}'::text[]) AS code, 'x' AS city, 's' AS segment, 'old' AS phone$$, as_of => 5);
SELECT count(end_version(NULL::customer, code, 5)) FROM dim;
SELECT * FROM load('customer', $$SELECT 'a' AS code, 'y' AS city, 'new' AS phone$$, as_of => 6);
SELECT put_version(('b', 'y', 't', 'new', 6, NULL, NULL, NULL, NULL)::customer);
SELECT put_version(('c', 'y', 't', 'late', 4, NULL, NULL, NULL, NULL)::customer);
SELECT get_or_infer(NULL::customer, 'd', 1);
TABLE history;

-- A version that is cut short remembers that it was seen.
TRUNCATE dim;
SELECT lo, load('customer', format($$SELECT 'a' AS code, %L AS city$$, city), as_of => lo)
FROM (VALUES ('z', 1), ('z', 5), ('z', 3), ('y', 4)) v (city, lo);
CREATE TABLE places AS SELECT ctid AS place FROM dim;
SELECT * FROM load('customer', $$SELECT 'a' AS code, 'z' AS city$$, as_of => 3);
SELECT ctid FROM dim EXCEPT TABLE places;
TABLE history;

-- A late row cannot tell whether later ones had its columns, if others have been given.
TRUNCATE dim;
SELECT * FROM load('customer', $$SELECT 'a' AS code, 'x' AS city, 's' AS segment, 'old' AS phone$$, as_of => 1);
SELECT * FROM load('customer', $$SELECT 'a' AS code, 'y' AS city$$, as_of => 5);
SELECT * FROM load('customer', $$SELECT 'a' AS code, 't' AS segment$$, as_of => 3);
SELECT * FROM load('customer', $$SELECT 'a' AS code, 'new' AS phone$$, as_of => 3);
SELECT * FROM load('customer', $$SELECT 'a' AS code, 'w' AS city$$, as_of => 4);
TABLE history;

-- A complete load sees its members at as_of, and corrects them until a later one has.
TRUNCATE dim;
CREATE FUNCTION night(as_of int, rows text, rejects regclass DEFAULT NULL) RETURNS text LANGUAGE sql AS
	$$ SELECT load('customer', format('SELECT * FROM (VALUES %s) v (code, city, lo)', rows), true, as_of, rejects)::text $$;
SELECT night(10, $$('a', 'x', 1), ('b', 'x', 1), ('c', 'x', 1), ('c', 'y', 90), ('d', 'x', 90)$$);
SELECT night(30, $$('a', 'fixed', 1), ('b', 'y', 5)$$);
TABLE history;
SELECT night(10, $$('a', 'x', 1), ('b', 'x', 1), ('c', 'x', 1), ('c', 'y', 90), ('d', 'x', 90)$$);

-- A late one opens no member.
SELECT night(20, $$('a', 'x', 1), ('b', 'y', 5), ('e', 'x', 15)$$);
SELECT night(20, $$('a', 'x', 1), ('b', 'y', 5), ('e', 'x', 15)$$, 'bad');
TABLE bad;
SELECT code, city FROM history WHERE latest;

-- Nor does it fill an inferred one, or cut into one that a later night has filled.
SELECT count(get_or_infer(NULL::customer, code, 1)) FROM unnest('{f,g}'::text[]) code;
SELECT night(40, $$('a', 'fixed', 1), ('b', 'y', 5), ('f', 'x', 40)$$);
SELECT night(30, $$('a', 'fixed', 1), ('b', 'y', 5), ('g', 'x', 30)$$, 'bad');
SELECT * FROM history WHERE code > 'e';

-- Planned versions do not make a load late.
CREATE TABLE prices (code text, price int, lo date, hi date, seen date, UNIQUE (code, lo));
SELECT create_lookup('price', key => 'code', range => 'lo, hi', source => 'prices', writable => true, confirmed_at => 'seen');
SELECT * FROM load('price', $$SELECT unnest('{a,b}'::text[]) AS code, 1 AS price$$, true, date '2020-01-01');
SELECT * FROM load('price', $$SELECT 'a' AS code, 2 AS price$$, as_of => date '2021-01-01');
SELECT * FROM load('price', $$SELECT unnest('{a,b,c}'::text[]) AS code, 1 AS price$$, true, date '2020-01-02');
SELECT * FROM load('price', $$SELECT unnest('{a,b,c}'::text[]) AS code, 3 AS price$$, as_of => current_date + 30);
SELECT * FROM load('price', $$SELECT unnest('{a,b,c,d}'::text[]) AS code, 1 AS price$$, true, date '2021-06-01');

-- A row moves away from its parent before that is deleted.
CREATE TABLE units (code text PRIMARY KEY, parent text REFERENCES units ON DELETE CASCADE);
INSERT INTO units VALUES ('old', NULL), ('older', 'old'), ('root', NULL), ('x', 'old'), ('y', 'x');
SELECT create_lookup('unit', key => 'code', source => 'units', writable => true);
SELECT * FROM load('unit', $$SELECT * FROM (VALUES ('root', NULL), ('x', 'root'), ('y', 'x')) v (code, parent)$$, true);
SELECT * FROM units ORDER BY code;

-- Without confirmed_at, closing a member withdraws its later versions.
CREATE TABLE plans (code text, city text, lo int, hi int, latest boolean, UNIQUE (code, lo));
INSERT INTO plans VALUES ('a', 'x', 1, 12, false), ('a', 'y', 12, NULL, true), ('b', 'x', 12, NULL, true);
SELECT create_lookup('plan', key => 'code', range => 'lo, hi', source => 'plans', writable => true, current_flag => 'latest');
SELECT * FROM load('plan', $$SELECT 'c' AS code$$, true, 6);
SELECT * FROM plans ORDER BY code, lo;

-- A planned version does not keep a complete load from overwriting.
SELECT create_lookup('plan', key => 'code', range => 'lo, hi', source => 'plans', writable => true, current_flag => 'latest',
	overwrite => 'city', replace => true);
SELECT * FROM load('plan', $$SELECT unnest('{b,c}'::text[]) AS code, 'z' AS city$$, true, 7);
SELECT * FROM plans WHERE code > 'a' ORDER BY code, lo;
ALTER TABLE plans ADD CHECK (hi > lo) NOT VALID;
SELECT * FROM load('plan', $$SELECT 'c' AS code$$, true, 7);

-- A member is made up in the query of a load, and not by its trigger.
CREATE TABLE staff (sk serial, code text, boss text, boss_sk int, lo int, hi int, inferred boolean, UNIQUE (code, lo));
SELECT create_lookup('person', key => 'code', range => 'lo, hi', source => 'staff', writable => true, inferred_flag => 'inferred');
SELECT * FROM load('person', $$SELECT *, (get_or_infer(NULL::person, boss, 1)).sk AS boss_sk FROM (VALUES ('a', 'b'), ('b', NULL)) v (code, boss)$$, as_of => 1);
CREATE FUNCTION find_boss() RETURNS trigger LANGUAGE plpgsql AS
	'BEGIN NEW.boss_sk := (get_or_infer(NULL::person, NEW.boss, NEW.lo)).sk; RETURN NEW; END';
CREATE TRIGGER find_boss BEFORE INSERT ON staff FOR EACH ROW WHEN (NEW.boss IS NOT NULL) EXECUTE FUNCTION find_boss();
SELECT * FROM load('person', $$SELECT * FROM (VALUES ('c', 'd'), ('d', NULL)) v (code, boss)$$, as_of => 1);
SELECT * FROM load('person', $$SELECT 'c' AS code, 'a' AS boss$$, as_of => 1);
SELECT * FROM staff ORDER BY code;

-- A blank line is no member, though the query adds a part of its key.
CREATE TABLE items (land text, code text, name text, PRIMARY KEY (land, code));
SELECT create_lookup('item', key => 'land, code', source => 'items', writable => true);
SELECT name, outcome(format('SELECT load(%L, %L, true)', 'item', format($$SELECT 'de' AS land, '' AS code, %L AS name$$, name)))
FROM unnest('{NULL,x}'::text[]) name;

-- A new version keeps the table's other columns, unless they are generated, vary or must be unique.
CREATE SEQUENCE ticks;
CREATE TABLE wide (sk int GENERATED ALWAYS AS IDENTITY, code text, city text, lo int, hi int, "a Note" text DEFAULT 'new', gone int,
	tick int DEFAULT nextval('ticks') * 1, twice int GENERATED ALWAYS AS (2 * lo) STORED, token text UNIQUE, mail text, tenant int,
	state text, UNIQUE (code, lo), UNIQUE (tenant, sk));
CREATE UNIQUE INDEX ON wide (lower(mail)) WHERE hi IS NULL;
ALTER TABLE wide DROP gone;
CREATE FUNCTION expire() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.state := 'ended'; RETURN NEW; END$$;
CREATE TRIGGER expire BEFORE UPDATE OF hi ON wide FOR EACH ROW EXECUTE FUNCTION expire();
INSERT INTO wide (code, city, lo, "a Note", token, mail, tenant, state) VALUES ('a', 'x', 1, 'mine', 'a', 'a', 7, 'live'), ('b', 'x', 1, NULL, 'b', 'b', 7, 'live');
CREATE FOREIGN TABLE narrow (code text, city text, lo int, hi int) SERVER lookupjoin
	OPTIONS (key 'code', range 'lo, hi', source 'wide', writable 'true');
SELECT * FROM load('narrow', $$SELECT code, lo AS city, lo FROM unnest('{a,c}'::text[]) code, generate_series(2, 3) lo$$);
SELECT put_version(('b', 'y', 2, NULL)::narrow);
SELECT * FROM wide ORDER BY code, lo;
ALTER TABLE wide ALTER tenant TYPE text;
SELECT put_version(('b', 'z', 3, NULL)::narrow);
SELECT tenant FROM wide WHERE code = 'b' AND hi IS NULL;

-- That takes rights on them for the role that writes the table, and none for the caller.
CREATE ROLE regress_keeper;
GRANT ALL ON narrow TO regress_keeper;
SET ROLE regress_keeper;
SELECT * FROM load('narrow', $$SELECT 'a' AS code, 'y' AS city$$, as_of => 4);
RESET ROLE;
SELECT "a Note" FROM wide WHERE code = 'a' AND hi IS NULL;
ALTER FOREIGN TABLE narrow OPTIONS (read_as 'caller');
GRANT ALL (code, city, lo, hi) ON wide TO regress_keeper;
GRANT ALL ON ticks TO regress_keeper;
SET ROLE regress_keeper;
SELECT * FROM load('narrow', $$SELECT 'd' AS code$$, as_of => 5);
SELECT * FROM load('narrow', $$SELECT 'a' AS code, 'z' AS city$$, as_of => 5);
SELECT outcome($$SELECT put_version(('a', 'z', 5, NULL)::narrow)$$);
RESET ROLE;
DROP OWNED BY regress_keeper;
DROP ROLE regress_keeper;
