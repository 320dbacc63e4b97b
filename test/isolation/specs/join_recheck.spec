# A lookup join waits for rows that another transaction changes, and rechecks them.
#
# The change keeps order 1's customer, gives order 2 another, and deletes order 3.  A
# recheck pairs the new row with the lookup row that it had, so only order 1 still joins.

setup
{
	CREATE TABLE customer (id int PRIMARY KEY, name text);
	CREATE TABLE orders (id int, customer int, amount int, name text);
	INSERT INTO customer VALUES (1, 'one'), (2, 'two'), (3, 'three');
	INSERT INTO orders VALUES (1, 1, 10), (2, 2, 20), (3, 3, 30);

	CREATE FUNCTION through_node(statement text) RETURNS SETOF text LANGUAGE plpgsql AS $$
	DECLARE
		plan text;
	BEGIN
		EXECUTE 'EXPLAIN (FORMAT JSON) ' || statement INTO plan;
		ASSERT plan LIKE '%LookupJoin%', 'no lookup join was planned';
		IF statement LIKE 'MERGE%' THEN
			EXECUTE statement;
		ELSE
			RETURN QUERY EXECUTE statement;
		END IF;
	END $$;
}
teardown { DROP TABLE customer, orders; DROP FUNCTION through_node; }

session writer
step change
{
	BEGIN;
	UPDATE orders SET amount = amount + 1, customer = 1;
	DELETE FROM orders WHERE id = 3;
}
step commit { COMMIT; }

session joiner
setup { LOAD 'lookupjoin'; SET lookupjoin.mode = cached; }
step once { SET lookupjoin.mode = once; }
step update
{
	SELECT through_node('UPDATE orders o SET name = c.name FROM customer c
		WHERE c.id = o.customer RETURNING o::text');
}
step delete
{
	SELECT through_node('DELETE FROM orders o USING customer c
		WHERE c.id = o.customer RETURNING (o.id, o.amount, c.name)::text');
}
step merge
{
	SELECT through_node('MERGE INTO orders o USING customer c ON c.id = o.customer
		WHEN MATCHED THEN UPDATE SET name = c.name
		WHEN NOT MATCHED THEN INSERT VALUES (c.id + 10, c.id, 0, c.name)');
}
step lock
{
	SELECT through_node('SELECT (o.id, o.amount, c.name)::text
		FROM orders o LEFT JOIN customer c ON c.id = o.customer FOR UPDATE OF o');
}
step list { SELECT * FROM orders ORDER BY id; }

permutation change update commit list
permutation change delete commit list
permutation change merge commit list
permutation change lock commit
permutation once change update commit
permutation once change lock commit
