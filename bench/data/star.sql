-- A star schema for the queries in ../star_queries.sql.
CREATE UNLOGGED TABLE calendar AS
SELECT g AS id, date '2020-01-01' + g AS day, 2020 + g / 366 AS year, g / 31 % 12 + 1 AS month
FROM generate_series(1, 1830) g;

CREATE UNLOGGED TABLE store AS
SELECT g AS id, 'store ' || g AS name, g % 12 AS region FROM generate_series(1, 200) g;

CREATE UNLOGGED TABLE product AS
SELECT g AS id, 'P-' || md5(g::text) AS sku, g % 40 AS category, g % 1000 AS brand,
	   (pick(10000) / 100.0)::numeric(8, 2) AS price
FROM generate_series(1, scaled(50000)) g;

CREATE UNLOGGED TABLE shopper AS
SELECT g AS id, md5(g::text) AS name, g % 50 AS country, g % 5 AS segment,
	   repeat(md5(g::text), 12) AS profile
FROM generate_series(1, scaled(200000)) g;

-- Twenty rows for each brand.
CREATE UNLOGGED TABLE campaign AS
SELECT g AS id, g % 1000 AS brand, pick(1700) AS first_day, pick(100) AS budget
FROM generate_series(1, 20000) g;

-- In order of id and of day.
CREATE UNLOGGED TABLE sale AS
SELECT g AS id, 1 + (g * 1829::bigint / scaled(1000000))::int AS day_id, pick(200) AS store_id,
	   pick(scaled(50000)) AS product_id,
	   CASE WHEN g % 10 > 0 THEN pick(scaled(200000)) END AS shopper_id, pick(9) AS quantity
FROM generate_series(1, scaled(1000000)) g;

CREATE UNLOGGED TABLE delivery AS SELECT id AS sale_id, pick(14) AS days FROM sale WHERE id % 4 > 0;

CREATE UNLOGGED TABLE refund AS
SELECT id AS sale_id, store_id, product_id, pick(5) AS reason FROM sale WHERE random() < 0.02;

ALTER TABLE calendar ADD PRIMARY KEY (id);
ALTER TABLE store ADD PRIMARY KEY (id);
ALTER TABLE product ADD PRIMARY KEY (id), ADD UNIQUE (sku);
ALTER TABLE shopper ADD PRIMARY KEY (id);
ALTER TABLE sale ADD PRIMARY KEY (id);
ALTER TABLE delivery ADD PRIMARY KEY (sale_id);
CREATE INDEX ON sale (day_id);
CREATE INDEX ON sale (product_id);
