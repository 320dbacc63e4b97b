-- Text keys are equal when the local type and collation say so, in every mode.

-- Trailing spaces count in varchar, and not in char.
\i test/setup.sql
CREATE TABLE src.d (c char(6), v varchar(6));
INSERT INTO src.d VALUES ('N1', 'N1 ');
CREATE TABLE m (c char(3), v varchar(6));
INSERT INTO m VALUES ('N1', 'N1');
CALL expose();
SELECT every_mode($$SELECT count(*) FROM m JOIN ext.d ON d.c = m.c$$);
SELECT every_mode($$SELECT count(*) FROM m JOIN ext.d ON d.v = m.v$$);

-- Under a case-blind local collation, no key goes to a case-sensitive remote side.
\i test/setup.sql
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
