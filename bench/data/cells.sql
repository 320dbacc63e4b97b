-- Two ways to the HBase table that lab.py makes, and 10,000 of its keys.
CREATE TABLE wanted AS
SELECT DISTINCT 'c' || lpad(pick(scaled(1000000))::text, 7, '0') AS customer_id FROM generate_series(1, scaled(10050));
SELECT lookupjoin.create_lookup('by_batch', key => 'id', batched => true,
    query => $$SELECT id, "f:name" AS name FROM lookupjoin.hbase_get('hbase', 'customer', $1) AS (id text, "f:name" text)$$);
SELECT lookupjoin.create_lookup('by_key', key => 'id',
    query => $$SELECT id, "f:name" AS name FROM lookupjoin.hbase_get('hbase', 'customer', ARRAY[$1::text]) AS (id text, "f:name" text)$$);
