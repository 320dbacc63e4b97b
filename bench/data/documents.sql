-- Ways to the collection that lab.py makes, and 10,000 of its keys.
CREATE TABLE wanted AS SELECT DISTINCT pick(scaled(1000000)) AS customer_id FROM generate_series(1, scaled(10050));
SELECT lookupjoin.create_lookup('by_batch', key => 'id', batched => true,
    query => $$SELECT * FROM lookupjoin.mongodb_find('mongo', 'customer', $1) AS (id int, name text)$$);
SELECT lookupjoin.create_lookup('by_key', key => 'id',
    query => $$SELECT * FROM lookupjoin.mongodb_find('mongo', 'customer', ARRAY[$1::int]) AS (id int, name text)$$);
CREATE VIEW in_full AS SELECT * FROM lookupjoin.mongodb_find('mongo', 'customer') AS (id int, name text);
SELECT lookupjoin.create_lookup('by_pair', key => 'code, id', batched => true,
    query => $$SELECT * FROM lookupjoin.mongodb_find('mongo', 'customer', $1, $2) AS (code text, id int, name text)$$);
