-- The facts, in twenty partitions by their key.
CREATE TABLE parted (LIKE facts.fact) PARTITION BY RANGE (dim_id);
SELECT format('CREATE UNLOGGED TABLE parted%s PARTITION OF parted FOR VALUES FROM (%s) TO (%s)',
			  n, 1 + n * size, 1 + (n + 1) * size)
FROM generate_series(0, 19) n, div(scaled(1000000) + 19, 20) size \gexec
INSERT INTO parted TABLE facts.fact;
ANALYZE parted;
