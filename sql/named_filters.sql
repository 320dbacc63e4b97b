-- A source's own filter comes before anything that is computed from its rows.
\i test/named_setup.sql

CREATE TABLE src.raw AS
	SELECT g AS id, CASE WHEN g % 2 = 0 THEN 'n/a' ELSE g::text END AS txt FROM generate_series(1, 5000) g;
CALL expose();
CREATE FUNCTION is_num(t text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE COST 10000
AS $$ BEGIN RETURN t ~ '^\d+$'; END $$;
CREATE TABLE m AS SELECT g AS id FROM generate_series(4, 7) g;

-- the wrapper keeps the key filter, and the source's
SELECT create_lookup('by_text', key => 'k', query => 'SELECT id::text AS k, txt::int AS n FROM ext.raw WHERE is_num(txt)');
SELECT in_each_mode('by_text', 'SELECT id, (get(NULL::by_text, id::text)).n FROM m');
SELECT in_each_mode('by_text', 'SELECT id, n FROM m JOIN by_text ON k = id::text');

-- the key itself cannot be computed for the rows that are rejected
SELECT create_lookup('remote', key => 'n', query => 'SELECT txt::int AS n, id FROM ext.raw WHERE is_num(txt)');
SELECT in_each_mode('remote', 'SELECT m.id, n FROM m JOIN remote ON n = m.id');
SELECT create_lookup('here', key => 'n', query => 'SELECT txt::int AS n, id FROM src.raw WHERE is_num(txt)');
SELECT in_each_mode('here', 'SELECT m.id, n FROM m JOIN here ON n = m.id');

-- no rejected row gets out of a security-barrier view
CREATE FUNCTION peek(t text) RETURNS text LANGUAGE plpgsql IMMUTABLE
AS $$ BEGIN ASSERT t <> 'n/a', 'leaked'; RETURN t; END $$;
CREATE VIEW clean WITH (security_barrier) AS SELECT id::text AS k, txt FROM ext.raw WHERE is_num(txt);
SELECT create_lookup('guarded', key => 'k', query => 'SELECT k, peek(txt) FROM clean');
SELECT in_each_mode('guarded', 'SELECT id, (get(NULL::guarded, id::text)).peek FROM m');

-- the same in a plain join
SELECT every_mode($$SELECT m.id, n FROM m LEFT JOIN (SELECT id::text AS k, txt::int AS n FROM ext.raw WHERE is_num(txt)) r ON k = m.id::text$$);
SELECT every_mode($$SELECT m.id FROM m JOIN src.raw ON txt::int = m.id WHERE is_num(txt)$$);
SELECT every_mode($$SELECT m.id FROM m JOIN ext.raw ON txt::int = m.id WHERE is_num(txt)$$);

-- a named lookup minds the real type of its remote key too
CREATE TABLE src.stamps AS SELECT timestamp '2024-01-01 10:30' AS day, 1 AS n;
CREATE FOREIGN TABLE ext.stamps (day date, n int) SERVER loop OPTIONS (schema_name 'src');
SELECT create_lookup('days', key => 'day', source => 'ext.stamps');
SELECT in_each_mode('days', $$SELECT (get(NULL::days, date '2024-01-01')).n$$);
