-- A write goes by the table, whatever the lookup holds.
\i test/named_setup.sql
SET DateStyle = ISO;

-- However often a function has called put_version.
CREATE TABLE dim (code text, city text, vf date, vt date, UNIQUE (code, vf));
INSERT INTO dim VALUES ('A', 'Bonn', '2024-01-01', NULL);
ANALYZE dim;
SELECT create_lookup('l', 'code', 'dim', range => 'vf, vt', writable => true);
CREATE FUNCTION move(code text, city text, day date) RETURNS date LANGUAGE plpgsql AS
	$$ BEGIN RETURN (put_version((code, city, day, NULL)::l)).vf; END $$;
BEGIN;
SELECT count(move('other ' || g, 'Bern', '2024-01-01')) FROM generate_series(1, 200) g;
UPDATE dim SET city = 'Lyon' WHERE code = 'A';
INSERT INTO dim VALUES ('B', 'Oslo', '2024-01-01', NULL);
SELECT move('A', 'Bonn', '2024-03-01'), move('B', 'Rome', '2024-03-01');
SELECT count(move('other ' || g, 'Bern', '2024-01-01')) FROM generate_series(1, 200) g;
SELECT dblink_exec(:'conninfo', $$INSERT INTO loc.dim VALUES ('C', 'Riga', '2024-01-01', NULL)$$);
SELECT move('C', 'Kyiv', '2024-03-01');
COMMIT;
SELECT * FROM dim WHERE length(code) = 1 ORDER BY code, vf;

-- get_or_put returns the version that holds its start, and ends a new one where the next starts.
SELECT get_or_put(('A', 'Oslo', '2024-06-01', NULL)::l), get_or_put(('A', 'Oslo', '2023-01-01', NULL)::l);
SELECT * FROM dim WHERE code = 'A' ORDER BY vf;

-- A surrogate key that is returned is in the table, whoever has deleted the old row.
CREATE TABLE codes (sk int GENERATED ALWAYS AS IDENTITY, code text PRIMARY KEY);
SELECT create_lookup('followed', 'code', 'codes', writable => true, lifetime => 'session'),
	   create_lookup('copied', 'code', 'codes', writable => true, lifetime => 'session', ttl => 'infinity');
CREATE VIEW keys AS SELECT (get_or_insert(NULL::followed, 'a')).sk AS a, (get_or_insert(NULL::copied, 'b')).sk AS b,
	(get_or_put((NULL, 'c')::copied)).sk AS c;
TABLE keys;
DELETE FROM codes;
TABLE keys;
SELECT dblink_exec(:'conninfo', 'DELETE FROM loc.codes');
TABLE keys;
TABLE codes;

-- UPDATE lists the table as it is now, also where the lookup follows it.
UPDATE followed SET code = code WHERE length(code) = 2 RETURNING code;
INSERT INTO codes (code) VALUES ('dd');
UPDATE followed SET code = code WHERE length(code) = 2 RETURNING code;

-- A key that the table rounds is that row's key.
CREATE TABLE rates (sk serial, rate numeric(5, 2), at timestamp(0), PRIMARY KEY (rate, at));
SELECT create_lookup('rate', 'rate, at', 'rates', writable => true);
SELECT get_or_insert(NULL::rate, 1.006, '2024-01-01 00:00:00.6') FROM generate_series(1, 2);
SELECT get_or_insert(NULL::rate, 1.014, '2024-01-01 00:00:01.2');
TABLE rates;
