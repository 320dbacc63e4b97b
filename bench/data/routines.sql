-- Stored code that looks the remote customers up one at a time.
CREATE FUNCTION name_of(key bigint) RETURNS text STABLE LANGUAGE plpgsql AS $$
DECLARE
	found_name text;
BEGIN
	SELECT name INTO found_name FROM far.customer WHERE id = key;
	RETURN found_name;
END $$;

CREATE FUNCTION walk() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	sale record;
	found_name text;
	total bigint := 0;
BEGIN
	FOR sale IN SELECT * FROM streams.sparse LOOP
		SELECT name INTO found_name FROM far.customer WHERE id = sale.customer_id;
		total := total + hashtext(found_name);
	END LOOP;
	RETURN total;
END $$;

CREATE UNLOGGED TABLE enriched (id int, customer_id bigint, name text);
CREATE FUNCTION enrich() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	SELECT name INTO NEW.name FROM far.customer WHERE id = NEW.customer_id;
	RETURN NEW;
END $$;
CREATE TRIGGER enrich BEFORE INSERT ON enriched FOR EACH ROW EXECUTE FUNCTION enrich();
