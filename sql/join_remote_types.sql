-- A key filter is sent only where the remote comparison keeps every row that ours would.
\i test/setup.sql
\pset format unaligned
\pset tuples_only on
SET datestyle = iso;

-- Joins some values to a remote column, and shows the matches and how they were fetched.
CREATE FUNCTION matches(real_type text, stored text, declared text, probe_type text, probes text,
						condition text DEFAULT 't.k = m.p')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	query text := format('SELECT m.n, t.n FROM m LEFT JOIN ext.t ON %s WHERE t.n > 0 OR m.n < 0', condition);
	result text;
BEGIN
	EXECUTE format('CREATE TABLE m AS SELECT * FROM unnest(%L::%s[]) WITH ORDINALITY m (p, n)', probes, probe_type);
	EXECUTE format('CREATE FOREIGN TABLE ext.t (k %s, n bigint) SERVER loop OPTIONS (schema_name %L, table_name %L)',
				   declared, 'src', 't' || nextval('tables'));
	PERFORM dblink_exec('loop', format(
		'CREATE TABLE src.t%s AS SELECT * FROM unnest(%L::%s[]) WITH ORDINALITY t (k, n)',
		currval('tables'), stored, real_type));
	result := array_to_string(ARRAY(SELECT every_mode(query)), ' ');
	CALL use_mode('cached', NULL);
	SELECT result || ': ' || final_mode INTO STRICT result FROM lookup_run(query);
	DROP FOREIGN TABLE ext.t;
	DROP TABLE m;
	RETURN result;
END $$;
CREATE SEQUENCE tables;
CREATE TYPE src.mood AS ENUM ('sad', 'glad');
CREATE DOMAIN src.code AS varchar(5);

-- types that agree stay by key
SELECT matches('int8', '{1,2}', 'int4', 'int8', '{2,5000000000}');
SELECT matches('numeric', '{1,2}', 'int4', 'int4', '{2,3}');
SELECT matches('src.code', '{a,b}', 'text', 'text', '{b,c}');
SELECT matches('src.code', '{a,"b "}', 'varchar(9)', 'text', '{b,"b "}');
SELECT matches('date', '{2024-01-01}', 'date', 'date', '{2024-01-01,infinity}');

-- a cast that changes equality goes with the filter
SELECT matches('text', '{"a  ",b}', 'text', 'char(5)', '{a,b}', 't.k::bpchar = m.p');
SELECT matches('varchar', '{"a  ",b}', 'varchar', 'char(5)', '{a,b}');
SELECT matches('char(5)', '{a,b}', 'char(5)', 'text', '{a,"b "}');

-- a declared type that differs from the real one
SELECT matches('timestamp', '{"2024-01-01 10:30"}', 'date', 'date', '{2024-01-01,2024-01-02}');
SELECT matches('timestamp', '{"2024-01-01 10:30:00.4"}', 'timestamp(0)', 'timestamp', '{"2024-01-01 10:30"}');
SELECT matches('src.mood', '{glad}', 'text', 'text', '{glad,other}');
SELECT matches('uuid', '{0cc175b9-c0f1-b6a8-31c3-99e269772661}', 'text', 'text', '{x,0cc175b9-c0f1-b6a8-31c3-99e269772661}');
SELECT matches('text', '{007," 8"}', 'int4', 'int4', '{7,8}');
SELECT matches('int4', '{7}', 'text', 'text', '{7,07,x}');
SELECT matches('char(3)', '{a}', 'text', 'text', '{a,"a  "}');
SELECT matches('text', '{"a  "}', 'char(5)', 'char(5)', '{a}');
SELECT matches('text', '{"ab   "}', 'varchar(3)', 'text', '{"ab "}');
SELECT matches('numeric', '{1.26}', 'numeric(3,1)', 'numeric', '{1.3,1.26}');
SELECT matches('float8', '{0.1}', 'float4', 'float4', '{0.1}');
SELECT matches('float4', '{0.1}', 'float8', 'float8', '{0.1}');

-- NaN and the infinities are keys, and a value out of range is none
SELECT matches('float4', '{NaN,Infinity,-Infinity,0,0.5,0.1}', 'float4', 'float8',
			   '{NaN,Infinity,-Infinity,-0,0.5,0.1,1e-300,1e300}');
SELECT matches('float8', '{NaN,Infinity,0.5,0.1}', 'float8', 'float4', '{NaN,Infinity,0.5,0.1}');

-- the remote column changes while we are connected
CREATE TABLE src.days AS SELECT date '2024-01-01' AS day;
CALL expose();
CREATE TABLE m AS TABLE src.days;
SET lookupjoin.mode = cached;
\set query 'SELECT d.day FROM m LEFT JOIN ext.days d USING (day)'
SELECT final_mode, rows_fetched FROM lookup_run(:'query');
SELECT dblink_exec('loop', $$ALTER TABLE src.days ALTER day TYPE timestamp USING day + time '10:30'$$);
SELECT final_mode, rows_fetched FROM lookup_run(:'query');
:query;
