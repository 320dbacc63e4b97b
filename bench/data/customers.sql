-- The reference data on the remote server.
CREATE UNLOGGED TABLE customer AS
SELECT g::bigint AS id, 'C' || lpad(g::text, 9, '0') AS code, md5(g::text) AS name,
	   g % 200 AS country, (g % 1000)::numeric(10, 2) AS credit
FROM generate_series(1, scaled(3000000)) g;
ALTER TABLE customer ADD PRIMARY KEY (id);
CREATE UNIQUE INDEX ON customer (code);

CREATE UNLOGGED TABLE unindexed AS SELECT * FROM customer WHERE id <= scaled(1000000);
