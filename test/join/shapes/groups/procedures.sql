-- procedures sql-function rows=500 requests=20
CREATE FUNCTION name_of(k bigint) RETURNS text STABLE LANGUAGE sql AS 'SELECT name FROM customer WHERE id = k';
SELECT id, name_of(customer_id) FROM orders;

-- procedures plpgsql-function rows=500 requests=20
CREATE FUNCTION name_of(k text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE v text; BEGIN SELECT name INTO v FROM customer WHERE code = k; IF NOT FOUND THEN RETURN 'unknown'; END IF; RETURN v; END $$;
SELECT id, name_of(payer) FROM orders;

-- procedures row-loop rows=900 requests=40
DO $$ DECLARE o record; v text; n int; BEGIN
  FOR o IN SELECT * FROM orders LOOP
    SELECT name INTO v FROM customer WHERE id = o.customer_id;
    SELECT qty INTO n FROM stock WHERE warehouse = o.warehouse AND product = o.product;
    UPDATE orders SET name = v || n WHERE id = o.id;
  END LOOP;
END $$; SELECT id, name FROM orders;

-- procedures row-trigger rows=500 requests=20
CREATE TEMP TABLE enriched (LIKE orders);
CREATE FUNCTION enrich() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.name := (SELECT name FROM customer WHERE id = NEW.customer_id); RETURN NEW; END $$;
CREATE TRIGGER enrich BEFORE INSERT ON enriched FOR EACH ROW EXECUTE FUNCTION enrich();
INSERT INTO enriched TABLE orders RETURNING id, name;

-- procedures small-table-in-a-loop rows=600 requests=20
CREATE TEMP TABLE seen (name text);
DO $$ BEGIN FOR i IN 1..2000 LOOP INSERT INTO seen SELECT name FROM country WHERE id = i * i % 199; END LOOP; END $$; TABLE seen;
