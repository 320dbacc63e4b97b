-- Main sides for the remote customers.

-- Few rows, and nearly all keys distinct.
CREATE UNLOGGED TABLE sparse AS
SELECT g AS id, pick(scaled(3000000))::bigint AS customer_id
FROM generate_series(1, scaled(10000)) g;

-- Many rows over few keys, whose frequencies follow Zipf's law.
CREATE UNLOGGED TABLE skewed AS
SELECT g AS id,
	   1 + floor(power(scaled(20000), random()))::bigint * 7919 % scaled(3000000) AS customer_id
FROM generate_series(1, scaled(1000000)) g;

-- Many batches of keys, nearly all distinct.
CREATE UNLOGGED TABLE spread AS
SELECT g AS id, pick(scaled(3000000))::bigint AS customer_id
FROM generate_series(1, scaled(300000)) g;
