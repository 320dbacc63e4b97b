-- 300 orders of 200 customers, some of whom do not exist.
CREATE TABLE orders AS
SELECT g AS id, k::bigint AS customer_id, k::text AS ref, 'C' || k + 7 AS payer, 'user' || k || '@example.com' AS email,
       1 + g * 6 AS product, 1 + g % 50 AS warehouse, date '2024-01-01' + g AS day, ARRAY[k, k + 1]::bigint[] AS friends, NULL::text AS name
FROM generate_series(1, 300) g, LATERAL (SELECT 1 + g % 200 * 521 AS k) k;
CREATE TABLE few AS SELECT * FROM orders WHERE id <= 20;
CREATE TABLE store AS SELECT g AS id, 'region ' || g % 5 AS region, g % 7 = 0 AS flagship FROM generate_series(1, 55) g;
CREATE TABLE calendar AS SELECT d::date AS day, to_char(d, 'YYYY-MM') AS month, extract(isodow FROM d) > 5 AS weekend
FROM generate_series(timestamp '2023-01-01', '2024-12-31', '1 day') d;
CREATE TABLE item AS SELECT g AS id, 'brand ' || g % 20 AS brand, 1 + g % 4 AS weight FROM generate_series(1, 2000) g;
CREATE TABLE watermark AS SELECT 'sale' AS source, 199900 AS last_id;
ALTER TABLE store ADD PRIMARY KEY (id); ALTER TABLE calendar ADD PRIMARY KEY (day); ALTER TABLE item ADD PRIMARY KEY (id);
ANALYZE orders, few, store, calendar, item, watermark;
