-- Keys under a nondeterministic collation.  A server built without ICU has none.
SELECT NOT EXISTS (SELECT FROM pg_collation WHERE collname = 'und-x-icu') AS skip \gset
\if :skip
\quit
\endif
\i test/setup.sql

-- Under a case-blind local collation, no key goes to a case-sensitive remote side.
CREATE COLLATION src.ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE src.d (k varchar(9));
INSERT INTO src.d VALUES ('Oslo'), ('OSLO'), ('Bern');
CREATE TABLE m (k) AS VALUES ('oslo'), ('Bern');
CALL expose();
SELECT every_mode($$SELECT count(*) FROM m JOIN ext.d ON d.k = m.k$$);
\set query 'SELECT count(*) FROM m JOIN ext.d ON d.k = m.k COLLATE src.ci'
SELECT every_mode(:'query');
SET lookupjoin.mode = cached;
SELECT final_mode, keys_sent FROM lookup_run(:'query');
RESET lookupjoin.mode;

-- A case-blind remote side returns both rows for each key; each matches one key, once.
CREATE TABLE src.blind (k text COLLATE src.ci, v int);
INSERT INTO src.blind VALUES ('ab', 1), ('AB', 20);
CREATE FOREIGN TABLE ext.blind (k text, v int) SERVER loop OPTIONS (schema_name 'src');
CREATE TABLE spellings (k) AS VALUES ('ab'), ('Ab'), ('AB');
SET enable_nestloop = off;
SELECT every_mode($$SELECT count(*), sum(v) FROM spellings JOIN ext.blind USING (k)$$);
RESET enable_nestloop;

-- A local table can be asked by such a key.
SELECT every_mode($$SELECT count(*), sum(v) FROM spellings s JOIN src.blind b ON b.k = s.k$$);

-- A named lookup's key is equal when its column's collation says so.
CREATE EXTENSION lookupjoin;
CREATE TABLE city (name text COLLATE src.ci PRIMARY KEY, id int);
INSERT INTO city VALUES ('Oslo', 1), ('Bern', 2);
SELECT count(lookupjoin.create_lookup('city_' || mode, key => 'name', source => 'city', mode => mode))
FROM unnest('{once, reload, cached}'::text[]) mode;
SELECT k, lookupjoin.get(NULL::city_once, k), lookupjoin.get(NULL::city_reload, k),
	   lookupjoin.get(NULL::city_cached, k)
FROM unnest('{oslo, OSLO, Rome}'::text[]) k;
SELECT m.k, a.id, b.id, c.id FROM m
	JOIN city_once a ON a.name = m.k JOIN city_reload b ON b.name = m.k JOIN city_cached c ON c.name = m.k
ORDER BY a.id;
SELECT count(*) FROM m JOIN city_cached c ON c.name = m.k COLLATE "C";
