-- A lookup whose column has another type than its source's.
\i test/named_setup.sql
SET datestyle = iso;
SET timezone = 'UTC';

CREATE TABLE t (k int PRIMARY KEY, n int);
INSERT INTO t VALUES (1, 1), (2, NULL);
SELECT create_lookup('l', key => 'k', source => 't', writable => true);
ALTER TABLE t ALTER n TYPE numeric, ALTER n SET DEFAULT 2.5;
SELECT in_each_mode('l', 'TABLE l');
UPDATE t SET n = 1.6 WHERE k = 1;
SELECT get(NULL::l, 1);
SELECT in_each_mode('l', q) FROM unnest(ARRAY['SELECT get(NULL::l, 1)', 'SELECT * FROM l WHERE k = 1', 'TABLE l']) q;

-- The same for a row that a write returns, and for a key.
UPDATE t SET n = 1;
SELECT in_each_mode('l', 'SELECT get_or_insert(NULL::l, 3)');
ALTER TABLE t ALTER k TYPE numeric, ALTER n SET DEFAULT 2.0;
SELECT get_or_insert(NULL::l, 3);
INSERT INTO t VALUES (3.9);
SELECT in_each_mode('l', 'SELECT get(NULL::l, 4)');

-- The hint's cure.
ALTER FOREIGN TABLE l ALTER k TYPE numeric;
SELECT get(NULL::l, 3.9);

CREATE DOMAIN cents AS numeric(6,2) CHECK (VALUE >= 0);
CREATE FUNCTION as_type(value text, type text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text[];
BEGIN
	EXECUTE format('CREATE FOREIGN TABLE c (k int, v %s) SERVER lookupjoin OPTIONS (key ''k'', query %L)',
				   type, format('SELECT 1 AS k, %s AS v', value));
	result := rows_of('SELECT v FROM c');
	DROP FOREIGN TABLE c;
	RETURN result[1];
END $$;
SELECT *, as_type(value, type) FROM (VALUES
	('1.0', 'int'), ('1.5::float8', 'int'), ('5::int8', 'int2'), ('3000000000', 'int'),
	('1.50', 'numeric(3,1)'), ('1.55', 'numeric(3,1)'), ('100', 'numeric(3,1)'),
	('1.5', 'cents'), ('1.555', 'cents'), ('-1.5', 'cents'), ('NULL::numeric', 'cents'),
	('0.1', 'float8'), ('1234567890123456.0', 'numeric'), ('1234567890123456::numeric', 'float8'),
	('9007199254740993', 'float8'), ('16777217', 'float4'), ('0.1::float8', 'float4'), ('pi()', 'float4'),
	($$'NaN'::float8$$, 'numeric'), ($$'NaN'::numeric$$, 'int'),
	($$timestamp '2024-01-01'$$, 'date'), ($$timestamp '2024-01-01 10:00'$$, 'date'),
	($$timestamp '2024-01-01 10:00'$$, 'time'), ($$timestamp '2024-01-01 10:00'$$, 'timestamptz'),
	($$timestamp '2024-01-01 10:00:00.5'$$, 'timestamp(0)'), ($$interval '25 hours'$$, 'time'),
	($$text 'ab'$$, 'varchar(3)'), ($$text 'ab  '$$, 'varchar(3)'), ($$text 'abcd'$$, 'varchar(3)'),
	($$text 'ab  '$$, 'char(3)'), ($$repeat('x', 64)$$, 'name'), ('1.6', 'text'),
	('ARRAY[1.0]', 'int[]'), ('ARRAY[1.6]', 'int[]'), ('ARRAY[1.66]', 'numeric(2,1)[]'),
	($$inet '10.0.0.1/8'$$, 'cidr'), ($$json '{"a":1}'$$, 'jsonb')) v (value, type);
