CREATE EXTENSION lookupjoin;
CREATE FOREIGN TABLE maker (prefix text, name text) SERVER lookupjoin
    OPTIONS (key 'prefix', source 'remote.maker', mode 'cached', lifetime 'session',
             on_duplicate 'first', order_by 'name');
CREATE TABLE enriched (id int, maker text);
CREATE TABLE rejected (id int, device macaddr, reject_reason text);

WITH j AS MATERIALIZED (
    SELECT s.*, m.prefix AS matched, m.name
    FROM sighting s LEFT JOIN maker m ON m.prefix = prefix_of(s.device))
INSERT INTO enriched SELECT id, name FROM j
WHERE CASE WHEN matched IS NULL THEN lookupjoin.reject('rejected', j, 'unknown maker')
           ELSE true END;

SELECT * FROM rejected ORDER BY id LIMIT 3;
SELECT lookup, mode, rows, requests, rows_fetched FROM lookupjoin.stats;
