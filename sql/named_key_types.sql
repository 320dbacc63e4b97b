-- Probing a key with a value of another type, at the edges of both.
\i test/named_setup.sql
SET datestyle = iso;
SET timezone = 'UTC';

-- The probes that find a key, by function, by join and by list, in every mode.
CREATE FUNCTION found(key_type text, keys text, probe_type text, probes text) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('CREATE TABLE t AS SELECT unnest(%L::%s[]) AS k', keys, key_type);
	EXECUTE format('CREATE TABLE m AS SELECT * FROM unnest(%L::%s[]) WITH ORDINALITY m (p, n)', probes, probe_type);
	PERFORM create_lookup('l', key => 'k', source => 't');
	RETURN NEXT array_to_string(ARRAY(SELECT in_each_mode('l', 'SELECT (get(NULL::l, p)).k FROM m ORDER BY n')), ' ');
	IF probe_type <> 'numeric' AND key_type <> 'int8' THEN
		ASSERT ARRAY(SELECT in_each_mode('l', 'SELECT n, k FROM m LEFT JOIN l ON k = p'))
			= rows_of('SELECT n, k FROM m LEFT JOIN t ON k = p'), 'join';
		ASSERT ARRAY(SELECT in_each_mode('l', 'SELECT k FROM l WHERE k = ANY (ARRAY(SELECT p FROM m))'))
			= rows_of('SELECT k FROM t WHERE k IN (SELECT p FROM m)'), 'list';
	END IF;
	DROP FOREIGN TABLE l;
	DROP TABLE t, m;
END $$;

-- NaN and the infinities are keys.  What would overflow or underflow is not found.
\set floats '{NaN,Infinity,-Infinity,0,0.5,0.1,1e-45,-1e-45,3.4028235e38,-3.4028235e38}'
SELECT found('float4', :'floats', type, '{NaN,Infinity,-Infinity,-0,0.5,0.1,1e-300,-1e-300,1e300,-1e300,7e-46,3.5e38}')
FROM unnest('{float8,numeric}'::text[]) type;
SELECT found('float4', :'floats', type, '{1.401298464324817e-45,-1.401298464324817e-45,3.4028234663852886e38,-3.4028234663852886e38}')
FROM unnest('{float8,numeric}'::text[]) type;
SELECT found('float8', :'floats', 'float4', '{NaN,Infinity,-Infinity,-0,0.5,0.1}');
SELECT found('float8', '{NaN,Infinity,0,5e-324,-1.7976931348623157e308}', 'numeric',
			 '{NaN,Infinity,0,5e-324,-1.7976931348623157e308,1e-400,-1e-400,1e400,-1e400}');

SELECT found('int8', '{-9223372036854775808,9223372036854775807,0}', type,
			 '{-9223372036854775808,9223372036854775807,9223372036854775807.6,-1e19,0.4,NaN,Infinity}')
FROM unnest('{float4,float8,numeric}'::text[]) type;
SELECT found('int2', '{-32768,32767}', type, '{-32768,32767,-32768.6,32767.6,NaN,-Infinity}')
FROM unnest('{float4,float8,numeric}'::text[]) type;

-- Dates go on for longer than timestamps.
SELECT found(type, '{-infinity,2024-01-01,294276-12-31,infinity}', 'date',
			 '{-infinity,2024-01-01,294276-12-31,294277-01-01,5000000-01-01,infinity}')
FROM unnest('{timestamp,timestamptz}'::text[]) type;
