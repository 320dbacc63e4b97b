-- floor top-row rows=110 requests=6
SELECT id, amount FROM sale ORDER BY id DESC LIMIT 1;

-- floor both-remote rows=300 requests=12
SELECT c.name, s.id, t.region FROM customer c JOIN sale s ON s.customer_id = c.id JOIN store t ON t.id = s.store WHERE c.code = 'C4711';

-- floor top-ten-of-a-total rows=250 requests=3
SELECT n.name, count(*) FROM generate_series(1, 100000) g JOIN country n ON n.id = g % 200 GROUP BY 1 ORDER BY 2, 1 LIMIT 10;

-- floor nearly-every-key rows=210000 requests=12
SELECT s.qty, max(s.id::text || i.brand) FROM sale s JOIN item i ON i.id = s.product WHERE i.id + 0 = i.id AND i.weight + 0 = i.weight GROUP BY 1 ORDER BY 1 LIMIT 100;

-- floor the-dimension-that-filters rows=9000 requests=8
SELECT s.id, t.region FROM sale s JOIN store t ON t.id = s.store JOIN calendar c USING (day) WHERE c.month = '2023-02';
