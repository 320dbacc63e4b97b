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
