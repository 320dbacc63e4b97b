-- A lookup sees what its transaction writes to its source, without reading all of it again.
\i test/named_setup.sql

CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF t DEFAULT;
INSERT INTO t SELECT g, 'old' FROM generate_series(1, 20000) g;
ANALYZE t;
CREATE VIEW over_t AS TABLE t;
CREATE FUNCTION rows_of_t() RETURNS SETOF t STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY SELECT * FROM t WHERE id < 9; END $$;
SELECT create_lookup('plain', 'id', 't'), create_lookup('loaded', 'id', 'over_t', mode => 'once'),
	   create_lookup('kept', 'id', 'over_t', lifetime => 'session'),
	   create_lookup('common', 'id', 't', lifetime => 'server', ttl => '1 day'),
	   create_lookup('called', 'id', query => 'SELECT * FROM rows_of_t()'),
	   create_lookup('per_key', 'id', query => 'SELECT v FROM t WHERE id = $1');

-- With the defaults, one probe reads one row.
SELECT (get(NULL::plain, 7)).v;
SELECT mode, rows_fetched FROM stats;

-- The distinct answers of them all, by function and by scan.
CREATE FUNCTION answers(key int) RETURNS text LANGUAGE sql AS $$
	SELECT string_agg(DISTINCT answer, ' / ')
	FROM unnest('{plain, loaded, kept, common, called, per_key}'::text[]) l,
		 unnest(ARRAY['get_all(NULL::%s, %s)', '%s WHERE id = %s']) probe,
		 array_to_string(rows_of('SELECT v FROM ' || format(probe, l, key)), ' ') answer
$$;
CREATE TABLE feed (id int);
CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	UPDATE t SET v = 'triggered' WHERE id = NEW.id;
	RETURN NEW;
END $$;
CREATE TRIGGER pass_on AFTER INSERT ON feed FOR EACH ROW EXECUTE FUNCTION pass_on();

BEGIN;
SELECT answers(0), answers(1);
SELECT reset_stats();
INSERT INTO t VALUES (0, 'inserted');
SELECT answers(0);
UPDATE over_t SET v = 'by view' WHERE id = 0;
SELECT answers(0);
UPDATE part SET v = 'in partition' WHERE id = 0;
SELECT answers(0);
INSERT INTO feed VALUES (0);
SELECT answers(0);
WITH gone AS (DELETE FROM t WHERE id = 0) SELECT;
SELECT answers(0);
COPY t FROM stdin;
0	copied
\.
SELECT answers(0);
SAVEPOINT s;
MERGE INTO t USING feed ON t.id = feed.id WHEN MATCHED THEN UPDATE SET v = 'merged';
SELECT answers(0);
ROLLBACK TO s;
SELECT answers(0);
SELECT lookup, rows_fetched < 100 FROM counters;
TRUNCATE t;
SELECT answers(1);
ROLLBACK;
SELECT answers(0), answers(1);

-- A value that was never committed does not outlast its transaction.
BEGIN;
UPDATE t SET v = 'draft' WHERE id = 1;
SELECT (get(NULL::kept, 1)).v;
UPDATE t SET v = 'final' WHERE id = 1;
COMMIT;
SELECT (get(NULL::kept, 1)).v;

-- A trigger sees the rows that its statement has written so far, as its own query would.
CREATE TABLE tree (id int PRIMARY KEY, parent int, known boolean);
SELECT create_lookup('node', 'id', 'tree');
CREATE FUNCTION find_parent() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	NEW.known := has(NULL::node, NEW.parent);
	RETURN NEW;
END $$;
CREATE TRIGGER find_parent BEFORE INSERT ON tree FOR EACH ROW EXECUTE FUNCTION find_parent();
INSERT INTO tree VALUES (1, 2), (2, 1), (3, 2), (4, 9) RETURNING *;

-- A TRUNCATE that reaches the source by a foreign key, and empties it in place.
BEGIN;
CREATE TABLE leaves (id int REFERENCES tree);
INSERT INTO leaves VALUES (1);
SELECT create_lookup('leaf', 'id', 'leaves');
SELECT has(NULL::leaf, 1);
TRUNCATE tree CASCADE;
SELECT has(NULL::leaf, 1);
ROLLBACK;

-- A foreign table, written under another name.
CREATE TABLE src.far (id int, v text);
CREATE VIEW src.alias AS TABLE src.far;
CALL expose();
CREATE FUNCTION far_rows() RETURNS SETOF ext.far STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY TABLE ext.far; END $$;
SELECT create_lookup('far', 'id', 'ext.far'), create_lookup('far_called', 'id', query => 'SELECT * FROM far_rows()');
BEGIN;
SELECT has(NULL::far, 1), has(NULL::far_called, 1);
INSERT INTO ext.alias VALUES (1, 'new');
SELECT get(NULL::far, 1), get(NULL::far_called, 1);
COMMIT;

-- A quoted name in a function's text, after a quote that opens none.
CREATE SCHEMA "Stock Room";
CREATE TABLE "Stock Room"."Disks" (id int);
CREATE FUNCTION disks() RETURNS SETOF int STABLE LANGUAGE plpgsql AS $$
BEGIN
	RETURN QUERY SELECT id /* 5" ones too */ FROM "Stock Room"."Disks";
END $$;
SELECT create_lookup('disk', 'id', query => 'SELECT disks() AS id');
BEGIN;
SELECT has(NULL::disk, 1);
INSERT INTO "Stock Room"."Disks" VALUES (1);
SELECT has(NULL::disk, 1);
COMMIT;

-- A loop whose writes are rolled back each time round reads the whole source once.
SELECT create_lookup('looped', 'id', 't', mode => 'once');
DO $$
BEGIN
	FOR i IN 1 .. 10 LOOP
		BEGIN
			INSERT INTO tree VALUES (100);
			ASSERT has(NULL::looped, i);
			INSERT INTO tree VALUES (100);
		EXCEPTION WHEN unique_violation THEN
		END;
	END LOOP;
END $$;
SELECT loads FROM stats WHERE lookup = 'looped'::regclass;
