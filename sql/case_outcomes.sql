-- Failed fetches, keys that are not found, and keys that are found more than once.

-- A failed fetch is an error, and is not remembered as the answer.
\i test/setup.sql
CREATE TABLE src.t (k, n) AS VALUES (1, 5), (2, 0);
CREATE VIEW src.d AS SELECT k, 100 / n AS v FROM src.t;
CREATE TABLE m (k) AS VALUES (1), (2);
CALL expose();
CREATE FUNCTION error_in(mode text, batch_size int, statement text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	RETURN answer_in(mode, batch_size, statement);
EXCEPTION WHEN OTHERS THEN
	RETURN SQLERRM;
END $$;
\set query 'SELECT count(v), sum(v) FROM m LEFT JOIN ext.d USING (k)'
SELECT DISTINCT error_in(mode, batch_size, :'query') FROM modes;
UPDATE src.t SET n = 4 WHERE k = 2;
SELECT every_mode(:'query');

-- A found NULL differs from a miss, and one pass feeds both the result and the rejects.
CREATE TABLE src.priced (k, v) AS VALUES (1, 10), (2, NULL);
CREATE TABLE wanted AS SELECT generate_series(1, 3) AS k;
CREATE TABLE rejects (k int);
CALL expose();
SELECT $$CREATE TABLE result AS
	WITH j AS (SELECT w.k, p.k IS NOT NULL AS hit, v FROM wanted w LEFT JOIN ext.priced p USING (k)),
		 r AS (INSERT INTO rejects SELECT k FROM j WHERE NOT hit)
	SELECT k, CASE WHEN hit THEN v ELSE -1 END FROM j$$ AS load \gset
SELECT every_mode(:'load', $$SELECT *, ARRAY(TABLE rejects) FROM result ORDER BY 1$$);
SET lookupjoin.mode = cached;
SELECT requests, rows_fetched FROM lookup_run(:'load');
RESET lookupjoin.mode;

-- A join returns every duplicate, and a scalar subquery still refuses them.
CREATE TABLE src.versions (k, ver, v) AS VALUES (1, 2, 'mid'), (1, 3, 'last'), (1, 1, 'first');
CALL expose();
SELECT every_mode($$
	SELECT count(*), (array_agg(v ORDER BY ver))[1], (array_agg(v ORDER BY ver DESC))[1]
	FROM m JOIN ext.versions USING (k)$$);
SELECT DISTINCT error_in(mode, batch_size,
	$$SELECT (SELECT v FROM ext.versions d WHERE d.k = m.k) FROM m$$)
FROM modes;

-- A named lookup chooses among duplicates, in a stated order, or names the key.
CREATE EXTENSION lookupjoin;
SELECT lookupjoin.create_lookup('keep_' || policy, key => 'k', source => 'ext.versions',
								on_duplicate => policy, order_by => 'ver')
FROM unnest('{all, first, last, error}'::text[]) policy;
SELECT (SELECT array_agg(v) FROM lookupjoin.get_all(NULL::keep_all, 1)) AS all,
	   (lookupjoin.get(NULL::keep_first, 1)).v AS first,
	   (lookupjoin.get(NULL::keep_last, 1)).v AS last;
SELECT lookupjoin.get(NULL::keep_error, 1);
