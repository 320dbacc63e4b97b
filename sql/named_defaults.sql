-- Columns that a write through a lookup leaves out.
\i test/named_setup.sql

CREATE TABLE dim (code text PRIMARY KEY, name text DEFAULT 'inferred', n int NOT NULL DEFAULT 7, note text);
SELECT create_lookup('d', key => 'code', source => 'dim', writable => true, on_duplicate => 'last');

-- They take the table's default.  A NULL that is given stays.
INSERT INTO d (code) VALUES ('a'), ('b') RETURNING *;
INSERT INTO d VALUES ('c') RETURNING *;
INSERT INTO d VALUES ('d', DEFAULT, DEFAULT, 'x') RETURNING *;
INSERT INTO d (code, name) VALUES ('e', NULL) RETURNING *;
INSERT INTO d (note, code) SELECT 'x', 'f' RETURNING *;
COPY d (code) FROM stdin;
g
\.
CREATE VIEW codes AS SELECT code FROM d;
INSERT INTO codes VALUES ('h');
SELECT put(('i', NULL, NULL, NULL)::d);
SELECT * FROM dim WHERE code > 'f' ORDER BY code;

-- In a row that is replaced they keep their values.
UPDATE dim SET name = 'known', n = 1, note = 'old';
INSERT INTO d (code, note) VALUES ('a', 'new') RETURNING *;
INSERT INTO d (code, name) VALUES ('b', NULL) RETURNING *;
INSERT INTO d (code) VALUES ('c') RETURNING *;
COPY d (code, n) FROM stdin;
d	2
\.
SELECT * FROM dim WHERE code = 'd';

-- The lookup's own default comes first, but replaces nothing.  A trigger's value counts as given.
ALTER FOREIGN TABLE d ALTER name SET DEFAULT 'own';
INSERT INTO d (code) VALUES ('a'), ('j') RETURNING *;
ALTER FOREIGN TABLE d ALTER name DROP DEFAULT;
CREATE FUNCTION annotate() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.note := 'trigger'; RETURN NEW; END$$;
CREATE TRIGGER annotate BEFORE INSERT ON d FOR EACH ROW EXECUTE FUNCTION annotate();
INSERT INTO d (code) VALUES ('a'), ('k') RETURNING *;
INSERT INTO d (name) VALUES ('no key');

-- The key and the start of the range may have defaults too.
CREATE TABLE numbered (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text);
SELECT create_lookup('n', key => 'id', source => 'numbered', writable => true);
INSERT INTO n (v) VALUES ('a'), ('b') RETURNING *;
INSERT INTO n DEFAULT VALUES RETURNING *;
CREATE TABLE price (item text, since int DEFAULT 10, cents int, UNIQUE (item, since));
SELECT create_lookup('p', key => 'item', range => 'since', source => 'price', writable => true, on_duplicate => 'last');
INSERT INTO p (item, cents) VALUES ('tea', 1), ('tea', 2);
TABLE price;
