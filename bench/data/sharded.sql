-- The remote tables of shards.sql, through the servers shard0 to shard2.
CREATE FOREIGN TABLE whole (id bigint, name text) SERVER shard0 OPTIONS (schema_name 'shards');

CREATE TABLE parts (LIKE whole) PARTITION BY HASH (id);
SELECT format($$CREATE FOREIGN TABLE part%s PARTITION OF parts
				FOR VALUES WITH (MODULUS 3, REMAINDER %1$s)
				SERVER shard%1$s OPTIONS (schema_name 'shards')$$, n)
FROM generate_series(0, 2) n \gexec
