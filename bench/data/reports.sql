-- The facts of sales.sql a millisecond away, through each kind of server, and their local dimensions.
SELECT format($$CREATE FOREIGN TABLE %I (id int, day date, store_id int, product_id int, quantity int)
				SERVER %1$I OPTIONS (schema_name 'sales', table_name 'sale')$$, name)
FROM unnest('{far, far_tuned, parallel, parallel_tuned}'::text[]) name \gexec
ANALYZE far_tuned, parallel_tuned;
CREATE UNLOGGED TABLE here AS TABLE far_tuned;

CREATE UNLOGGED TABLE store AS SELECT g AS id, 'region ' || g % 10 AS region FROM generate_series(1, 200) g;
CREATE UNLOGGED TABLE product AS
SELECT g AS id, 'category ' || g % 25 AS category FROM generate_series(1, 5000) g;
ALTER TABLE store ADD PRIMARY KEY (id);
ALTER TABLE product ADD PRIMARY KEY (id);
