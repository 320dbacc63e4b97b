-- The remote tables, in the schema erp.
CREATE SCHEMA erp; SET search_path = erp;
CREATE TABLE customer AS
SELECT g::bigint AS id, 'C' || g AS code, 'User' || g || '@example.com' AS email, 'name ' || g AS name, g % 200 AS country, 0 AS visits
FROM generate_series(1, 100000) g;
ALTER TABLE customer ADD PRIMARY KEY (id);
CREATE UNIQUE INDEX ON customer (code); CREATE INDEX ON customer (lower(email)); CREATE INDEX ON customer ((id::text));
CREATE TABLE address AS
SELECT (1 + g / 3)::bigint AS customer_id, 'city ' || g % 977 AS city, date '2020-01-01' + g % 3 * 100 AS since FROM generate_series(0, 149999) g;
CREATE INDEX ON address (customer_id, since);
CREATE TABLE country AS SELECT g AS id, 'land ' || g AS name, g % 2 = 0 AS served FROM generate_series(0, 199) g;
ALTER TABLE country ADD PRIMARY KEY (id);
CREATE TABLE price AS
SELECT p AS product, date '2024-01-01' + v * 90 AS valid_from, nullif(date '2024-01-01' + v * 90 + 90, '2024-12-26') AS valid_to, p % 50 + v AS amount
FROM generate_series(1, 20000) p, generate_series(0, 3) v;
ALTER TABLE price ADD PRIMARY KEY (product, valid_from);
CREATE TABLE stock AS SELECT w AS warehouse, p AS product, w * p % 91 AS qty FROM generate_series(1, 50) w, generate_series(1, 2000) p;
ALTER TABLE stock ADD PRIMARY KEY (warehouse, product);
CREATE TABLE part AS SELECT g AS id, nullif(g / 4, 0) AS parent FROM generate_series(1, 100000) g;
ALTER TABLE part ADD PRIMARY KEY (id); CREATE INDEX ON part (parent);
CREATE TABLE reading AS SELECT g % 10 + 1 AS sensor, g AS at, g % 37 AS value FROM generate_series(1, 200000) g;
ALTER TABLE reading ADD PRIMARY KEY (sensor, at);
CREATE TABLE mailing (customer_id bigint, name text);
CREATE TABLE sale AS
SELECT g AS id, date '2023-01-01' + abs(hashint4(g)) % 730 AS day, 1 + abs(hashint4(-g)) % 50 AS store, 1 + abs(hashint4(g + 1000000)) % 2000 AS product,
       (1 + abs(hashint4(g + 2000000)) % 100000)::bigint AS customer_id, nullif(g % 9, 0) AS qty, (g % 997 / 10.0)::numeric(9, 2) AS amount
FROM generate_series(1, 200000) g;
ALTER TABLE sale ADD PRIMARY KEY (id); CREATE INDEX ON sale (day); CREATE INDEX ON sale (store); CREATE INDEX ON sale (product); CREATE INDEX ON sale (customer_id);
CREATE TABLE event AS
SELECT g AS id, current_date - g % 1000 AS day, current_date - g % 1000 + timetz '00:00+00' AS at, g % 400 AS tenant FROM generate_series(1, 80000) g;
ALTER TABLE event ADD PRIMARY KEY (id); CREATE INDEX ON event (day); CREATE INDEX ON event (at); CREATE INDEX ON event (tenant);
VACUUM ANALYZE;
