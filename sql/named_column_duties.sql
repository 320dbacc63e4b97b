-- What a write does with surrogate, audit and confirmed_at columns, and with NULLs.
\i test/named_setup.sql
SET DateStyle = ISO;

-- put keeps a row's surrogate key, and its old value where NULL is not allowed.
CREATE TABLE members (sk uuid PRIMARY KEY DEFAULT gen_random_uuid(), code text NOT NULL UNIQUE, name text,
	created date NOT NULL DEFAULT current_date, batch int);
INSERT INTO members VALUES ('00000000-0000-0000-0000-000000000001', 'a', 'old', '2020-01-01', 1);
SELECT create_lookup('member', 'code', 'members', writable => true, on_duplicate => 'last', audit => 'batch');
SELECT put((NULL, 'a', 'new', NULL, 2)::member);
TABLE members;

-- An audit column is written only with a change.
SELECT put((gen_random_uuid(), 'a', 'new', NULL, 3)::member);
TABLE members;
CREATE FOREIGN TABLE simple (code text, sk int, name text, batch int) SERVER lookupjoin
	OPTIONS (key 'code', lifetime 'session', surrogate 'sk', audit 'batch');
SELECT put(r), get(NULL::simple, 'a') FROM unnest(ARRAY[('a', 1, 'x', 1), ('a', 2, 'x', 2), ('a', 3, 'y', 3)]::simple[]) r;

-- A primary key that the job computes is no change of the member; nor is an audit column.
CREATE TABLE hashed (sk text PRIMARY KEY, code text, city text, batch int, vf date, vt date, UNIQUE (code, vf));
SELECT create_lookup('by_hash', 'code', 'hashed', range => 'vf, vt', writable => true, audit => 'batch');
SELECT put_version(('A' || n, 'A', city, n, make_date(2024, 1, day), NULL)::by_hash)
FROM (VALUES (1, 'Bonn', 1), (2, 'Bonn', 2), (3, 'Lyon', 3), (4, 'Oslo', 3)) v (n, city, day);
SELECT * FROM hashed ORDER BY vf;

-- The option names other columns than the primary key's.
ALTER TABLE hashed DROP CONSTRAINT hashed_pkey;
ALTER FOREIGN TABLE by_hash OPTIONS (surrogate 'sk');
SELECT put_version(('A5', 'A', 'Oslo', 5, '2024-01-05', NULL)::by_hash);

-- confirmed_at: a late row holds only until the older values were seen again, and overwrites nothing.
CREATE TABLE dim (sk serial, code text, city text, phone text, vf date, vt date, seen date, UNIQUE (code, vf));
SELECT create_lookup('customer', 'code', 'dim', range => 'vf, vt', writable => true, overwrite => 'phone', confirmed_at => 'seen');
CREATE PROCEDURE see(city text, phone text, day date) LANGUAGE sql AS
	$$ SELECT put_version((NULL, 'A', city, phone, day, NULL, NULL)::customer) $$;
CALL see('Bonn', 'old', '2024-01-01');
CALL see('Bonn', 'new', '2024-03-01');
CALL see('Bonn', 'old', '2024-01-15');
SELECT * FROM dim ORDER BY vf;
CALL see('Lyon', 'old', '2024-02-01');
SELECT * FROM dim ORDER BY vf;
CALL see('Oslo', 'newer', '2024-04-01');
SELECT * FROM dim ORDER BY vf;

-- A column has one duty, and confirmed_at the type of the start.
SELECT outcome(format($$SELECT create_lookup('odd', 'code', 'dim', range => 'vf, vt', writable => true, %s)$$, options))
FROM unnest(ARRAY[$$surrogate => 'code'$$, $$audit => 'phone', overwrite => 'phone'$$, $$surrogate => 'sk', audit => 'sk'$$,
	$$confirmed_at => 'city'$$, $$confirmed_at => 'vt'$$, $$audit => 'absent'$$]) options;
SELECT outcome($$SELECT create_lookup('odd', 'code', 'members', writable => true, confirmed_at => 'created')$$);
