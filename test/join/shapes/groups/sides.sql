-- sides latest-row rows=700 requests=12
SELECT o.id, a.city FROM orders o
LEFT JOIN (SELECT DISTINCT ON (customer_id) * FROM address ORDER BY customer_id, since DESC) a ON a.customer_id = o.customer_id;

-- sides row-number rows=700 requests=12
SELECT o.id, a.city FROM orders o
JOIN (SELECT *, row_number() OVER (PARTITION BY customer_id ORDER BY since DESC) AS n FROM address) a ON a.customer_id = o.customer_id AND a.n = 1;

-- sides aggregate rows=700 requests=12
SELECT o.id, a.n FROM orders o LEFT JOIN (SELECT customer_id, count(*) AS n FROM address GROUP BY 1) a USING (customer_id);

-- sides two-tables rows=1200 requests=20
SELECT o.id, v.name, v.city FROM orders o
LEFT JOIN (SELECT c.id, c.name, a.city FROM customer c JOIN address a ON a.customer_id = c.id) v ON v.id = o.customer_id;

-- sides snowflake rows=1500 requests=30
SELECT o.id, c.name, n.name, a.city FROM orders o
JOIN customer c ON c.id = o.customer_id JOIN country n ON n.id = c.country JOIN address a ON a.customer_id = c.id;

-- sides expression-key rows=400 requests=12
SELECT o.id, c.name FROM orders o JOIN customer c ON lower(c.email) = o.email;

-- sides either-key rows=200 requests=12
SELECT o.id, c.name FROM few o JOIN customer c ON c.id = o.customer_id OR c.code = o.payer;

-- sides array-of-keys rows=200 requests=12
SELECT o.id, c.name FROM few o JOIN customer c ON c.id = ANY (o.friends);

-- sides in-subquery rows=400 requests=12
SELECT name FROM customer WHERE id IN (SELECT customer_id FROM orders);

-- sides filter-with-subquery rows=700 requests=20
SELECT o.id, c.name FROM orders o
LEFT JOIN (SELECT * FROM customer WHERE country IN (SELECT id FROM country WHERE served) OR visits > 0) c ON c.id = o.customer_id;

-- sides composite-key rows=450 requests=12
SELECT o.id, s.qty FROM orders o JOIN stock s USING (warehouse, product);
