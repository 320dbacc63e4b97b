-- The facts of sales.sql, on the default server and the tuned one, and their local dimensions.
CREATE FOREIGN TABLE sale (id int, day date, store_id int, product_id int, quantity int)
	SERVER near OPTIONS (schema_name 'sales');
CREATE FOREIGN TABLE tuned_sale (id int, day date, store_id int, product_id int, quantity int)
	SERVER near_tuned OPTIONS (schema_name 'sales', table_name 'sale');
ANALYZE tuned_sale;

CREATE UNLOGGED TABLE calendar AS
SELECT current_date - g AS day, g / 91 AS quarters_ago FROM generate_series(0, 999) g;
CREATE UNLOGGED TABLE store AS SELECT g AS id, g % 10 AS region FROM generate_series(1, 200) g;
CREATE UNLOGGED TABLE product AS SELECT g AS id, g % 25 AS category FROM generate_series(1, 5000) g;
ALTER TABLE calendar ADD PRIMARY KEY (day);
ALTER TABLE store ADD PRIMARY KEY (id);
ALTER TABLE product ADD PRIMARY KEY (id);
