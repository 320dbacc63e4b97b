# A load beside other writers.  Each waits for the one before, and builds on what that left.

setup
{
  CREATE EXTENSION lookupjoin;
  CREATE TABLE dim (code text, city text, since int, until int, inferred boolean, PRIMARY KEY (code, since));
  SELECT lookupjoin.create_lookup('customer', key => 'code', range => 'since, until', source => 'dim',
                                  writable => true, lifetime => 'session', inferred_flag => 'inferred');
  CREATE TABLE products (code text PRIMARY KEY, name text);
  SELECT lookupjoin.create_lookup('product', key => 'code', source => 'products', writable => true);
  CREATE TABLE shops (code text PRIMARY KEY, name text, inferred boolean);
  SELECT lookupjoin.create_lookup('shop', key => 'code', source => 'shops', writable => true, inferred_flag => 'inferred');
  CREATE TABLE lines (code text, city text, phone text, since int, until int, PRIMARY KEY (code, since)) PARTITION BY LIST (code);
  CREATE TABLE k_lines PARTITION OF lines FOR VALUES IN ('k');
  SELECT lookupjoin.create_lookup(name, key => 'code', range => 'since, until', source => name || 's', writable => true, overwrite => 'phone')
  FROM unnest(ARRAY['line', 'k_line']) name;
  CREATE TABLE bad (code text, reject_reason text);
}

teardown
{
  DROP TABLE dim, products, shops, lines, bad;
  SET client_min_messages = warning;
  DROP EXTENSION lookupjoin CASCADE;
}

session a
setup           { BEGIN; }
step a_load     { SELECT * FROM lookupjoin.load('customer', $$SELECT 'k' AS code, 'Oslo' AS city$$, as_of => 10); }
step a_infer    { SELECT lookupjoin.get_or_infer(NULL::customer, 'k', 15); }
step a_insert   { SELECT lookupjoin.get_or_insert(NULL::product, 'p'); }
step a_delete   { DELETE FROM products; }
step a_move     { UPDATE dim SET until = 12; INSERT INTO dim VALUES ('k', 'Rome', 12); }
step a_shop_p   { SELECT lookupjoin.get_or_infer(NULL::shop, 'p'); }
step a_shop_q   { SELECT lookupjoin.get_or_infer(NULL::shop, 'q'); }
step a_line     { SELECT lookupjoin.put_version(('k', 'Rome', 'old', 5, NULL)::k_line); }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_read     { SELECT count(*) FROM customer; }
step b_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM dim; }
step b_load     { SELECT * FROM lookupjoin.load('customer', $$SELECT 'k' AS code, 'Bern' AS city$$, as_of => 20, rejects => 'bad'); }
step b_again    { SELECT * FROM lookupjoin.load('customer', $$SELECT 'k' AS code, 'Bern' AS city$$, as_of => 5); }
step b_stay     { INSERT INTO dim VALUES ('k', 'Oslo', 5); }
step b_put      { SELECT lookupjoin.put_version(('k', 'Bern', 20, NULL, NULL)::customer); }
step b_infer    { SELECT lookupjoin.get_or_infer(NULL::customer, 'k', 15); }
step b_end      { SELECT lookupjoin.end_version(NULL::customer, 'k', 20); }
step b_stock    { INSERT INTO products VALUES ('p', 'old'); }
step b_products { SELECT * FROM lookupjoin.load('product', $$SELECT unnest(ARRAY['p', 'q']) AS code, 'new' AS name$$, rejects => 'bad'); }
step b_shops    { SELECT * FROM lookupjoin.load('shop', $$SELECT unnest(ARRAY['p', 'q']) AS code, 'new' AS name$$); }
step b_facts    { SELECT lookupjoin.get_or_infer(NULL::customer, NULL::text, 15), lookupjoin.get_or_infer(NULL::shop, 'r'),
                         lookupjoin.get_or_infer(NULL::customer, 'm', 15); }
step b_line     { SELECT lookupjoin.put_version(('k', 'Bonn', 'old', 12, NULL)::public.line); }
step b_phone    { SELECT lookupjoin.put_version(('k', 'Bonn', 'new', 12, NULL)::public.line); }
step b_lines    { SELECT * FROM lines ORDER BY since; }
step b_rollback { ROLLBACK; }
step report     { SELECT * FROM dim ORDER BY since; }

permutation b_read a_load b_load a_commit report
permutation a_load b_load a_rollback report
permutation a_load b_put a_commit report
permutation a_load b_end a_commit report
permutation b_read a_load b_infer a_commit report
permutation a_infer b_load a_commit report
permutation a_infer b_infer a_commit report

# Writers of plain rows take no lock.  What they have done meanwhile is no fault of a row.
permutation a_insert b_products a_commit
permutation b_stock a_delete b_products a_commit
permutation b_stay a_move b_load a_commit report
permutation b_stay a_move b_put a_commit report

# A partition and its parent have one lock.
permutation a_line b_line a_commit b_lines

# Making up members in any order ends in no deadlock.
permutation a_shop_q b_shops a_shop_p a_commit
permutation a_infer b_facts a_shop_p a_commit

# Rows that the snapshot cannot see are a serialization failure, never an overlap or a reject.
permutation b_snapshot a_load b_load a_commit b_rollback report
permutation b_snapshot a_load b_infer a_commit b_rollback report
permutation b_snapshot a_insert b_products a_commit b_rollback
permutation b_line b_snapshot a_line a_commit b_phone b_rollback
permutation b_again b_snapshot a_load b_load a_commit b_rollback report
