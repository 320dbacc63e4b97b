-- Analytic queries on data/star.sql that the library must not slow down.
-- A line "-- query: NAME" starts each.

-- query: by-region
SELECT region, sum(quantity) FROM sale JOIN store s ON s.id = store_id GROUP BY 1;

-- query: revenue
SELECT category, sum(quantity * price) FROM sale JOIN product p ON p.id = product_id GROUP BY 1;

-- query: four-dimensions
SELECT year, region, segment, count(*)
FROM sale JOIN calendar c ON c.id = day_id JOIN store s ON s.id = store_id
	JOIN product p ON p.id = product_id JOIN shopper h ON h.id = shopper_id
WHERE category < 10 GROUP BY 1, 2, 3;

-- query: one-store
SELECT sum(quantity) FROM sale JOIN store s ON s.id = store_id WHERE s.name = 'store 7';

-- query: one-brand
SELECT count(*), sum(quantity) FROM sale JOIN product p ON p.id = product_id WHERE brand = 7;

-- query: one-month
SELECT category, count(*)
FROM sale JOIN calendar c ON c.id = day_id JOIN product p ON p.id = product_id
WHERE year = 2022 AND month = 3 GROUP BY 1;

-- query: one-week-wide
SELECT sum(octet_length(profile)) FROM sale JOIN shopper h ON h.id = shopper_id
WHERE day_id BETWEEN 700 AND 706;

-- query: selective-everywhere
SELECT count(*) FROM sale JOIN store s ON s.id = store_id JOIN shopper h ON h.id = shopper_id
	JOIN product p ON p.id = product_id
WHERE region = 3 AND country < 5 AND category < 8;

-- query: wide-lookup
SELECT sum(octet_length(profile)) FROM sale JOIN shopper h ON h.id = shopper_id;

-- query: wide-main
SELECT region, max(profile) FROM shopper JOIN store s ON s.id = country GROUP BY 1;

-- query: duplicates
SELECT sum(budget) FROM product JOIN campaign USING (brand);

-- query: duplicates-in-range
SELECT count(*) FROM sale JOIN product p ON p.id = product_id
	JOIN campaign c ON c.brand = p.brand AND day_id BETWEEN first_day AND first_day + 30
WHERE store_id <= 20;

-- query: few-distinct-keys
SELECT count(*) FROM store s JOIN shopper h ON h.country = s.region;

-- query: sorted-inputs
SELECT sum(days * quantity) FROM sale s JOIN delivery ON sale_id = s.id;

-- query: sorted-output
SELECT s.id, days FROM sale s JOIN delivery ON sale_id = s.id
ORDER BY s.id LIMIT 10 OFFSET scaled(300000);

-- query: first-rows
SELECT s.id, sku FROM sale s JOIN product p ON p.id = product_id ORDER BY s.id LIMIT 100;

-- query: top-shoppers
SELECT name, sum(quantity) FROM sale JOIN shopper h ON h.id = shopper_id WHERE segment = 1
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- query: small-main
SELECT reason, sum(quantity) FROM refund JOIN sale s ON s.id = sale_id GROUP BY 1;

-- query: small-main-left
SELECT count(*), count(s.id) FROM store t LEFT JOIN sale s ON store_id = t.id AND quantity = 9;

-- query: left-mostly-missing
SELECT count(*), count(reason) FROM sale s LEFT JOIN refund ON sale_id = s.id;

-- query: semi
SELECT count(*) FROM shopper h WHERE EXISTS (SELECT FROM sale WHERE shopper_id = h.id);

-- query: anti
SELECT count(*) FROM sale s WHERE NOT EXISTS (SELECT FROM refund WHERE sale_id = s.id);

-- query: composite-key
SELECT count(*) FROM sale JOIN refund USING (store_id, product_id);

-- query: aggregated-lookup
SELECT count(*) FROM sale
	JOIN (SELECT product_id, avg(quantity) FROM sale GROUP BY 1) a USING (product_id)
WHERE quantity > avg;

-- query: correlated
SELECT sum((SELECT count(*) FROM sale JOIN product p ON p.id = product_id
			WHERE day_id = c.id AND category = 1))
FROM calendar c WHERE id <= 100;
