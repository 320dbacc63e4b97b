# Two loaders assign surrogate keys to the same new codes.  The second waits for the first,
# and then takes its key or, if that was rolled back, makes its own.

setup
{
  CREATE EXTENSION lookupjoin;
  CREATE TABLE products (sk serial PRIMARY KEY, code text UNIQUE, sold int NOT NULL DEFAULT 0);
  CREATE TABLE sales (loader text, sk int);
  SELECT lookupjoin.create_lookup('product', key => 'code', source => 'products',
                                  writable => true, lifetime => 'session');
  CREATE PROCEDURE load(loader text, VARIADIC codes text[]) LANGUAGE sql AS $$
    INSERT INTO sales SELECT loader, (lookupjoin.get_or_insert(NULL::product, code)).sk
    FROM unnest(codes) code
  $$;
}

teardown
{
  DROP PROCEDURE load;
  DROP TABLE products, sales;
  SET client_min_messages = warning;
  DROP EXTENSION lookupjoin CASCADE;
}

session a
setup           { BEGIN; }
step a_load     { CALL load('a', 'cup', 'tea'); }
step a_sell     { UPDATE product SET sold = sold + 1 WHERE code = 'tea' RETURNING sold; }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }
step a_begin    { BEGIN; }

session b
step b_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM products; }
step b_load     { CALL load('b', 'pot', 'tea'); }
step b_sell     { UPDATE product SET sold = sold + 1 WHERE code = 'tea' RETURNING sold; }
step b_filtered { UPDATE product SET sold = sold + 10 WHERE sold = 0 RETURNING code; }
step b_other    { UPDATE product SET sold = sold + 10 WHERE code < 'd' RETURNING code; }
step b_rollback { ROLLBACK; }
step report     { SELECT loader, sk, code FROM sales FULL JOIN products USING (sk) ORDER BY 1, 2; }

permutation a_load b_load a_commit report
permutation a_load b_load a_rollback a_load report

# A key that the snapshot cannot see is a serialization failure, never a second key.
permutation b_snapshot a_load b_load a_commit b_rollback report

# UPDATE locks the source's row, so no increment is lost.
permutation a_load a_commit a_begin a_sell b_sell a_commit

# It locks only the rows that pass its filter, and applies that again after a wait.
permutation a_load a_commit a_begin a_sell b_filtered a_commit
permutation a_load a_commit a_begin a_sell b_other a_commit
