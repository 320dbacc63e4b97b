# An UPDATE that joins a named lookup waits for a concurrent one, and then checks the join
# again: a row whose key has changed no longer matches the lookup row that it had.

setup
{
  CREATE EXTENSION lookupjoin;
  CREATE TABLE t AS SELECT k, 'v' || k AS v FROM generate_series(1, 2) k;
  CREATE TABLE m AS SELECT k AS id, k, '' AS v FROM generate_series(1, 2) k;
  SELECT lookupjoin.create_lookup('l', key => 'k', source => 't');
}

teardown
{
  DROP TABLE t, m;
  SET client_min_messages = warning;
  DROP EXTENSION lookupjoin CASCADE;
}

session a
setup         { BEGIN; }
step a_update { UPDATE m SET k = 2, v = 'a'; }
step a_commit { COMMIT; }

session b
setup         { RESET lookupjoin.enabled; }
step b_loop   { SET lookupjoin.enabled = off; }
step b_update { UPDATE m SET v = m.v || l.v FROM l WHERE l.k = m.k RETURNING m.*; }

permutation a_update b_update a_commit
permutation b_loop a_update b_update a_commit
