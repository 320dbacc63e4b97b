-- A reload by changed_at ends with the source's rows.
\i test/named_setup.sql

CREATE TABLE t (id int, v text, at timestamptz);
INSERT INTO t SELECT g, 'old', now() - g * interval '1 day' FROM generate_series(1, 100) g;
SELECT create_lookup(l, 'id', 't', lifetime => l, ttl => '1 day', changed_at => 'at')
FROM unnest('{session, server}'::text[]) l;

-- Reloads each lookup.  Did that read all rows, and which differ from the source's then?
CREATE FUNCTION reload(OUT lookup text, OUT whole boolean, OUT differences text[]) RETURNS SETOF record
LANGUAGE plpgsql AS $$
BEGIN
	FOREACH lookup IN ARRAY '{session, server}'::text[] LOOP
		PERFORM reset_stats();
		PERFORM refresh_changed(lookup);
		whole := (SELECT sum(rows_fetched) > 90 FROM stats);
		differences := rows_of(format('(TABLE t EXCEPT ALL TABLE %1$s) UNION ALL (TABLE %1$s EXCEPT ALL TABLE t)', lookup));
		RETURN NEXT;
	END LOOP;
END $$;
SELECT dblink_connect('writer', :'conninfo');
CREATE PROCEDURE write(statement text) LANGUAGE sql AS $$ SELECT dblink_exec('writer', statement) $$;
SELECT * FROM reload();

-- A change, a NULL stamp, and a change behind a stamp in the future.
CALL write($$UPDATE loc.t SET v = 'new', at = now() WHERE id = 50$$);
SELECT * FROM reload();
CALL write($$INSERT INTO loc.t VALUES (101, 'unset', NULL), (102, 'future', now() + interval '10 years')$$);
SELECT * FROM reload();
CALL write($$UPDATE loc.t SET v = 'newer', at = now() WHERE id = 60$$);
SELECT * FROM reload();

-- The count shows a deletion, one beside an insert, a changed key, and a row that commits late.
CALL write('DELETE FROM loc.t WHERE id = 70');
SELECT * FROM reload();
CALL write($$DELETE FROM loc.t WHERE id = 71; INSERT INTO loc.t VALUES (103, 'added', now())$$);
SELECT * FROM reload();
CALL write('UPDATE loc.t SET id = 104, at = now() WHERE id = 72');
SELECT * FROM reload();
CALL write($$INSERT INTO loc.t VALUES (105, 'late', now() - interval '1 year')$$);
SELECT * FROM reload();

-- A key's second row is not taken for its only one.
CALL write($$INSERT INTO loc.t VALUES (80, 'twin', now())$$);
SELECT refresh_changed('session'), refresh_changed('server');
SELECT match_count(NULL::session, 80), match_count(NULL::server, 80);

-- The same holds when it is the ttl that reloads.
CALL write($$DELETE FROM loc.t WHERE v = 'twin'$$);
ALTER FOREIGN TABLE session OPTIONS (SET ttl '1 ms');
SELECT has(NULL::session, 90);
CALL write('DELETE FROM loc.t WHERE id = 90');
SELECT pg_sleep(0.01);
SELECT has(NULL::session, 90);
SELECT dblink_disconnect('writer');
