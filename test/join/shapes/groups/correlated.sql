-- correlated scalar rows=400 requests=12
SELECT o.id, (SELECT name FROM customer c WHERE c.id = o.customer_id) FROM orders o;

-- correlated count rows=700 requests=12
SELECT o.id, (SELECT count(*) FROM address a WHERE a.customer_id = o.customer_id) FROM orders o;

-- correlated exists-under-case rows=700 requests=12
SELECT o.id, CASE WHEN EXISTS (SELECT FROM address a WHERE a.customer_id = o.customer_id AND a.since < o.day) THEN 'known' END FROM orders o;

-- correlated exists-under-or rows=400 requests=12
SELECT o.id FROM orders o WHERE o.id < 5 OR EXISTS (SELECT FROM customer c WHERE c.id = o.customer_id);

-- correlated nested rows=1500 requests=20
SELECT o.id, (SELECT json_agg(json_build_object('city', a.city, 'owner', (SELECT name FROM customer c WHERE c.id = a.customer_id)) ORDER BY a.since)
              FROM address a WHERE a.customer_id = o.customer_id) FROM orders o;

-- correlated lateral-json rows=700 requests=12
SELECT o.id, j.cities FROM orders o
LEFT JOIN LATERAL (SELECT json_agg(a.city ORDER BY a.since) AS cities FROM address a WHERE a.customer_id = o.customer_id) j ON true;

-- correlated lateral-over-mixed-join rows=1500 requests=30
SELECT o.id, j.names FROM orders o LEFT JOIN LATERAL (
  SELECT json_agg(c.name ORDER BY p.id) AS names FROM orders p JOIN customer c ON c.id = p.customer_id WHERE p.warehouse = o.warehouse) j ON true;

-- correlated as-of rows=1400 requests=12
SELECT o.id, p.amount FROM orders o
LEFT JOIN LATERAL (SELECT amount FROM price p WHERE p.product = o.product AND p.valid_from <= o.day ORDER BY valid_from DESC LIMIT 1) p ON true;

-- correlated newest-of-many rows=3000 requests=20
SELECT s, r.value FROM generate_series(1, 10) s, LATERAL (SELECT value FROM reading r WHERE r.sensor = s ORDER BY at DESC LIMIT 1) r;

-- correlated recursive rows=1500 requests=30
WITH RECURSIVE tree AS (SELECT 300 AS id UNION ALL SELECT p.id FROM tree t JOIN part p ON p.parent = t.id) SELECT count(*), sum(id) FROM tree;
