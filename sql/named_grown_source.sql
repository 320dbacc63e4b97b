-- In auto mode, a source that has grown since it was analyzed is not read whole by each transaction.
\i test/named_setup.sql

CREATE TABLE src.grown (id int PRIMARY KEY) WITH (autovacuum_enabled = off);
INSERT INTO src.grown VALUES (0);
CALL expose();
ANALYZE src.grown, ext.grown;
INSERT INTO src.grown SELECT generate_series(1, 30000);
SELECT create_lookup('grown_here', 'id', 'src.grown'), create_lookup('grown_there', 'id', 'ext.grown');
SELECT has(NULL::grown_here, 1), has(NULL::grown_there, 1);
SELECT has(NULL::grown_here, 2), has(NULL::grown_there, 2);
SELECT lookup, loads FROM counters;
