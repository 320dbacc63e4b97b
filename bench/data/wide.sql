-- Lookups of 200-byte rows that far exceed the memory limit, and a main side for each size.
CREATE UNLOGGED TABLE wide AS
SELECT g AS k, rpad(g::text, 200, 'x') AS pad FROM generate_series(1, scaled(3000000)) g;
CREATE UNLOGGED TABLE wide_tenth AS SELECT * FROM wide WHERE k <= scaled(300000);
CREATE UNLOGGED TABLE wide_lopsided AS
SELECT CASE WHEN k % 2 = 0 THEN 0 ELSE k END AS k, pad FROM wide_tenth;

CREATE UNLOGGED TABLE probe AS
SELECT pick(scaled(3000000)) AS k FROM generate_series(1, scaled(3000000));
CREATE UNLOGGED TABLE probe_tenth AS
SELECT pick(scaled(300000)) AS k FROM generate_series(1, scaled(300000)) UNION ALL SELECT 0;
