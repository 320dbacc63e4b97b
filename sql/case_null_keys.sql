-- A NULL key matches nothing, unless the query says IS NOT DISTINCT FROM.
\i test/setup.sql
CREATE TABLE src.d (k) AS VALUES (NULL), (0);
CREATE TABLE m (k) AS VALUES (NULL), (0), (8);
CALL expose();
SELECT every_mode($$SELECT count(*) FROM m JOIN ext.d ON d.k = m.k$$);
SELECT every_mode($$SELECT count(*) FROM m JOIN ext.d ON d.k IS NOT DISTINCT FROM m.k$$);
SELECT every_mode($$SELECT count(*) FROM m WHERE NOT EXISTS (SELECT FROM ext.d WHERE d.k = m.k)$$);

-- NOT IN is no anti join, and stays PostgreSQL's.
SELECT DISTINCT answer_in(mode, batch_size, $$SELECT count(*) FROM m WHERE k NOT IN (TABLE ext.d)$$)
FROM modes;
