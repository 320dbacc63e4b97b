-- The facts of the last 1,000 days on the remote server, in order of day.
CREATE UNLOGGED TABLE sale AS
SELECT g AS id, current_date - ((scaled(3000000) - g) * 1000::bigint / scaled(3000000))::int AS day,
	   pick(200) AS store_id, pick(5000) AS product_id, pick(9) AS quantity
FROM generate_series(1, scaled(3000000)) g;
ALTER TABLE sale ADD PRIMARY KEY (id);
CREATE INDEX ON sale (day);
CREATE INDEX ON sale (store_id);
CREATE INDEX ON sale (product_id);
