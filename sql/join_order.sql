-- A forced mode prefers a foreign lookup side, but not at the price of a bad join order.
\i test/setup.sql

CREATE TABLE a AS SELECT g AS id, g % 2 AS parity FROM generate_series(1, 30) g;
CREATE TABLE b AS TABLE a;
CREATE TABLE c AS TABLE a;
CREATE TABLE big AS SELECT g AS id FROM generate_series(1, 1000) g;
CREATE TABLE src.f AS SELECT g AS id, 31 - g AS other FROM generate_series(1, 30) g;
CREATE TABLE src.g AS TABLE src.f;
CALL expose();
ANALYZE a, b, c, big, ext.f, ext.g;

-- For each forced mode: the nodes, those in that mode, and the most rows that any step made.
CREATE FUNCTION forced(statement text)
RETURNS TABLE (mode text, nodes bigint, in_mode bigint, most_rows numeric)
LANGUAGE plpgsql AS $$
BEGIN
	FOREACH mode IN ARRAY '{once, reload, cached}'::text[] LOOP
		CALL use_mode(mode, NULL);
		SELECT count(*), count(*) FILTER (WHERE n->>'Lookup Mode' = mode) INTO nodes, in_mode
		FROM lookup_nodes(statement, false) n;
		SELECT round(max(n::numeric)) INTO most_rows
		FROM jsonb_path_query(plan_of(statement, true), 'strict $.**."Actual Rows"') n;
		RETURN NEXT;
	END LOOP;
END $$;

-- joining the foreign table last would need a cross product
SELECT * FROM forced($$
	SELECT FROM a JOIN (b LEFT JOIN ext.f USING (id)) ON a.id = coalesce(f.other, 1)$$);

-- the same, with the cross product two joins down
SELECT * FROM forced($$
	SELECT FROM a JOIN ext.f ON f.id = a.id JOIN b ON b.id = f.other
	JOIN c ON c.id = a.id + b.id - 1$$);

-- the same, with a cross product that is smaller than a table before its filter
SELECT * FROM forced($$
	SELECT FROM big JOIN (b LEFT JOIN ext.f USING (id)) ON big.id = coalesce(f.other, 1)
	WHERE big.id <= 30$$);

-- or a join of many rows to many, which the foreign table would have cut down
SELECT * FROM forced($$
	SELECT FROM a JOIN b USING (parity) JOIN ext.f ON f.id = b.id WHERE f.other = 1$$);

-- where every order grows as the result does, each join still runs in the mode
SELECT * FROM forced($$
	SELECT FROM a JOIN b USING (parity) JOIN ext.f ON f.id = b.id JOIN ext.g ON g.id = f.other$$);

-- and so it does above a cross product that cannot be avoided
SELECT * FROM forced($$
	SELECT FROM a CROSS JOIN b JOIN ext.f ON f.id = a.id * 1000 + b.id - 1000$$);
