# A unique index lets NULLs repeat, so the writers of a NULL key take turns.

setup
{
  CREATE EXTENSION lookupjoin;
  CREATE TABLE codes (sk serial, code text UNIQUE);
  SELECT lookupjoin.create_lookup('code', key => 'code', source => 'codes',
                                  writable => true, match_nulls => true);
}

teardown
{
  DROP TABLE codes;
  SET client_min_messages = warning;
  DROP EXTENSION lookupjoin CASCADE;
}

session a
setup           { BEGIN; }
step a_add      { SELECT (lookupjoin.get_or_insert(NULL::code, NULL::text)).sk; }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM codes; }
step b_add      { SELECT (lookupjoin.get_or_insert(NULL::code, NULL::text)).sk; }
step b_rollback { ROLLBACK; }
step report     { TABLE codes; }

permutation a_add b_add a_commit report
permutation a_add b_add a_rollback report
permutation b_snapshot a_add b_add a_commit b_rollback report
