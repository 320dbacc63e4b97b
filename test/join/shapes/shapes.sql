-- Everyday queries.  A heading gives a shape's group, its name, and its budget: the rows
-- that the remote server may return, and the requests that it may get.  A shape without a
-- budget must only do no harm.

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

-- totals by-region
SELECT t.region, count(*), sum(s.amount), avg(s.qty), max(s.day) FROM sale s JOIN store t ON t.id = s.store GROUP BY 1;

-- totals over-local-keys
SELECT sum(value), count(*) FROM reading WHERE sensor IN (SELECT warehouse FROM few);

-- totals region-by-month
SELECT t.region, c.month, sum(s.amount) FROM sale s JOIN store t ON t.id = s.store JOIN calendar c USING (day) JOIN item i ON i.id = s.product
WHERE i.weight > 1 GROUP BY 1, 2;

-- totals stores-with-none
SELECT t.id, count(s.id), coalesce(sum(s.qty), 0) FROM store t LEFT JOIN sale s ON s.store = t.id GROUP BY 1;

-- totals weighted
SELECT i.brand, sum(s.qty * i.weight), count(*) FILTER (WHERE s.amount > 90) FROM sale s JOIN item i ON i.id = s.product GROUP BY 1 HAVING count(*) > 10000;

-- totals distinct-buyers
SELECT t.region, count(DISTINCT s.customer_id) FROM sale s JOIN store t ON t.id = s.store GROUP BY 1;

-- totals count-the-rest
SELECT count(*) FROM customer c WHERE NOT EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id);

-- procedures sql-function
CREATE FUNCTION name_of(k bigint) RETURNS text STABLE LANGUAGE sql AS 'SELECT name FROM customer WHERE id = k';
SELECT id, name_of(customer_id) FROM orders;

-- procedures plpgsql-function
CREATE FUNCTION name_of(k text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE v text; BEGIN SELECT name INTO v FROM customer WHERE code = k; IF NOT FOUND THEN RETURN 'unknown'; END IF; RETURN v; END $$;
SELECT id, name_of(payer) FROM orders;

-- procedures row-loop
DO $$ DECLARE o record; v text; n int; BEGIN
  FOR o IN SELECT * FROM orders LOOP
    SELECT name INTO v FROM customer WHERE id = o.customer_id;
    SELECT qty INTO n FROM stock WHERE warehouse = o.warehouse AND product = o.product;
    UPDATE orders SET name = v || n WHERE id = o.id;
  END LOOP;
END $$; SELECT id, name FROM orders;

-- procedures row-trigger
CREATE TEMP TABLE enriched (LIKE orders);
CREATE FUNCTION enrich() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.name := (SELECT name FROM customer WHERE id = NEW.customer_id); RETURN NEW; END $$;
CREATE TRIGGER enrich BEFORE INSERT ON enriched FOR EACH ROW EXECUTE FUNCTION enrich();
INSERT INTO enriched TABLE orders RETURNING id, name;

-- procedures small-table-in-a-loop
CREATE TEMP TABLE seen (name text);
DO $$ BEGIN FOR i IN 1..2000 LOOP INSERT INTO seen SELECT name FROM country WHERE id = i * i % 199; END LOOP; END $$; TABLE seen;
