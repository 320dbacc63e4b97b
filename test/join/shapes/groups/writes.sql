-- writes insert-on-same-server rows=100 requests=8
INSERT INTO mailing SELECT c.id, c.name FROM few o JOIN customer c ON c.id = o.customer_id RETURNING *;

-- writes insert-if-absent rows=400 requests=12
INSERT INTO customer (id, code) SELECT DISTINCT customer_id, 'new ' || ref FROM orders o
WHERE NOT EXISTS (SELECT FROM customer c WHERE c.id = o.customer_id) RETURNING id;

-- writes update-remote rows=40 requests=8
UPDATE customer c SET visits = visits + o.id FROM few o WHERE c.id = o.customer_id RETURNING c.id, c.visits;

-- writes delete-remote rows=100 requests=8
DELETE FROM address WHERE customer_id IN (SELECT customer_id FROM few) RETURNING *;

-- writes update-local rows=400 requests=12
UPDATE orders o SET name = c.name FROM customer c WHERE c.id = o.customer_id RETURNING o.id, o.name;

-- writes loop-that-inserts rows=100 requests=8
DO $$ DECLARE r record; BEGIN
  FOR r IN SELECT c.id, c.name FROM few o JOIN customer c ON c.id = o.customer_id LOOP INSERT INTO mailing VALUES (r.id, r.name); END LOOP;
END $$; TABLE mailing;
