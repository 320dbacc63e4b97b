-- narrow two-dimensions rows=2500 requests=15
SELECT s.id, t.region FROM sale s JOIN store t ON t.id = s.store JOIN calendar c USING (day) WHERE t.region = 'region 1' AND c.month = '2024-03';

-- narrow three-dimensions rows=700 requests=15
SELECT s.id, i.weight FROM sale s JOIN store t ON t.id = s.store JOIN calendar c USING (day) JOIN item i ON i.id = s.product
WHERE t.flagship AND c.weekend AND i.brand = 'brand 3';

-- narrow since-today rows=300 requests=6
SELECT id FROM event WHERE day > current_date - 3;

-- narrow this-tenant rows=300 requests=6
SET LOCAL app.tenant = '17';
SELECT id FROM event WHERE tenant = current_setting('app.tenant')::int;

-- narrow delete-older rows=300 requests=6
DELETE FROM event WHERE at < now() - interval '998 days' RETURNING id;

-- narrow past-the-watermark rows=200 requests=8
SELECT s.id, s.amount FROM watermark w JOIN sale s ON s.id > w.last_id WHERE w.source = 'sale';

-- narrow between rows=300 requests=10
SELECT o.id, s.id FROM few o JOIN sale s ON s.id BETWEEN o.product * 100 AND o.product * 100 + 5;

-- narrow key-and-window rows=400 requests=12
SELECT o.id, r.value FROM few o JOIN reading r ON r.sensor = 1 + o.id % 10 AND r.at >= o.product * 1000 AND r.at < o.product * 1000 + 100;

-- narrow not-in rows=400 requests=12
SELECT id FROM orders WHERE customer_id NOT IN (SELECT id FROM customer);

-- narrow except rows=400 requests=12
SELECT customer_id FROM orders EXCEPT SELECT id FROM customer;

-- narrow key-with-a-default rows=400 requests=12
SELECT o.id, c.name FROM orders o JOIN customer c ON coalesce(c.code, '') = o.payer;

-- narrow cte-used-twice rows=800 requests=20
WITH c AS (SELECT id, code, name FROM customer WHERE country < 150)
SELECT o.id, a.name, b.name FROM orders o LEFT JOIN c a ON a.id = o.customer_id LEFT JOIN c b ON b.code = o.payer;

-- narrow exists-among-many rows=400 requests=12
SELECT o.id FROM few o WHERE EXISTS (SELECT FROM reading r WHERE r.sensor = 1 + o.id % 10 AND r.value > o.warehouse);

-- narrow newest-page rows=200 requests=10
CREATE TEMP TABLE visit AS SELECT g AS id, (1 + g * 7919 % 100000)::bigint AS customer_id, g / 3 AS placed FROM generate_series(1, 50000) g;
CREATE INDEX ON visit (placed); ANALYZE visit;
SELECT v.id, c.name FROM visit v LEFT JOIN customer c ON c.id = v.customer_id ORDER BY v.placed DESC, v.id DESC LIMIT 25;
