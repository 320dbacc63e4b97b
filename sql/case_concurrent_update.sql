-- An UPDATE that waited for another transaction rechecks its join with the new row.
\i test/setup.sql
CREATE TABLE src.d (k, v) AS VALUES (1, 'old'), (2, 'new');
CREATE TABLE m (k, v) AS VALUES (1, NULL);
CALL expose();
SELECT dblink_connect('holder', :'conninfo'), dblink_connect('waiter', :'conninfo');
SELECT dblink_exec('waiter', $$LOAD 'lookupjoin'; SET search_path = loc, support$$);
SELECT pid AS waiter FROM dblink('waiter', 'SELECT pg_backend_pid()') t (pid int) \gset

-- Runs a statement in one session while another changes m.k from 1 to 2.
CREATE FUNCTION race(mode text, batch_size int, waiter int, statement text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
	answer text[];
BEGIN
	PERFORM dblink_exec('holder', 'UPDATE loc.m SET k = 1');
	PERFORM dblink_exec('holder', 'BEGIN; UPDATE loc.m SET k = 2');
	PERFORM dblink_send_query('waiter',
		format('SELECT answer_in(%L, %L, %L)', mode, batch_size, statement));
	WHILE pg_blocking_pids(waiter) = '{}' LOOP
		ASSERT dblink_is_busy('waiter') = 1, 'the statement did not wait';
		PERFORM pg_sleep(0.01);
	END LOOP;
	PERFORM dblink_exec('holder', 'COMMIT');
	SELECT a INTO answer FROM dblink_get_result('waiter') t (a text[]);
	PERFORM FROM dblink_get_result('waiter') t (a text[]);
	RETURN answer;
END $$;

-- A join in a subquery runs again for the new key.
\set query 'UPDATE m SET v = (SELECT d.v FROM (VALUES (0), (9)) z (n) JOIN ext.d ON d.k = m.k + z.n) RETURNING k, v'
SELECT every_mode(:'query');
SELECT DISTINCT race(mode, batch_size, :waiter, :'query') FROM modes;

-- The pair that was joined no longer matches, so the row is skipped.
\set query 'UPDATE m SET v = d.v FROM ext.d WHERE d.k = m.k RETURNING m.k'
SELECT every_mode(:'query');
SELECT DISTINCT race(mode, batch_size, :waiter, :'query') FROM modes;
