-- No request goes to a partition that stock would prune, and no InitPlan runs early.
\i test/setup.sql

CREATE TABLE src.recent AS SELECT g AS id, current_date AS d FROM generate_series(1, 3) g;
CREATE TABLE ev (id int, d date) PARTITION BY RANGE (d);
CREATE FOREIGN TABLE ev_gone PARTITION OF ev FOR VALUES FROM (MINVALUE) TO ('2010-01-01')
	SERVER loop OPTIONS (table_name 'gone');
CREATE SERVER down FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host :'HOST', port :'PORT', dbname 'missing');
CREATE USER MAPPING FOR PUBLIC SERVER down;
CREATE FOREIGN TABLE ev_down PARTITION OF ev FOR VALUES FROM ('2010-01-01') TO ('2020-01-01') SERVER down;
CREATE FOREIGN TABLE ev_new PARTITION OF ev FOR VALUES FROM ('2020-01-01') TO (MAXVALUE)
	SERVER loop OPTIONS (schema_name 'src', table_name 'recent');
CREATE TABLE m AS SELECT g AS id, current_date AS d FROM generate_series(2, 4) g;
ANALYZE m;

-- pruned when the executor starts
SELECT every_mode($$SELECT id FROM m JOIN ev USING (id) WHERE ev.d > current_date - 7$$);
SET lookupjoin.mode = cached;
SET plan_cache_mode = force_generic_plan;
PREPARE since (date) AS SELECT count(ev.id) FROM m LEFT JOIN ev ON ev.id = m.id AND ev.d > $1;
EXECUTE since (current_date - 7);
SELECT requests FROM lookup_run($$EXECUTE since (current_date - 7)$$);
SELECT requests FROM lookup_run($$EXECUTE since (NULL)$$);
EXECUTE since (NULL);
RESET plan_cache_mode;

-- a shard that owns none of the keys
SELECT m.id, ev.id FROM m LEFT JOIN ev USING (id, d);
SET lookupjoin.mode = auto;
SELECT m.id, ev.id FROM m LEFT JOIN ev USING (id, d);

-- pruned by an InitPlan, or by each outer row
ALTER TABLE ev DETACH PARTITION ev_down;
SELECT every_mode($$SELECT id FROM m JOIN ev USING (id) WHERE ev.d >= (SELECT max(d) FROM m)$$);
SELECT every_mode($$SELECT n, (SELECT count(ev.id) FROM m LEFT JOIN ev ON ev.id = m.id AND ev.d > current_date + n)
	FROM generate_series(-1, 0) n$$);

-- local partitions that are pruned are not scanned
CREATE TABLE days (id int, d date) PARTITION BY RANGE (d);
SELECT format('CREATE TABLE days_%s PARTITION OF days FOR VALUES FROM (%L) TO (%L)', g, current_date - g, current_date - g + 1)
FROM generate_series(0, 9) g \set ECHO none \gexec
\set ECHO all
INSERT INTO days SELECT 2, current_date - g FROM generate_series(0, 9) g;
SET lookupjoin.mode = cached;
BEGIN;
CREATE TEMP TABLE scans AS SELECT relid, seq_scan FROM pg_stat_xact_user_tables WHERE relname LIKE 'days\_%';
SELECT final_mode, rows_fetched FROM lookup_run($$SELECT FROM m LEFT JOIN days ON days.id = m.id AND days.d > current_date - 2$$);
SELECT relname FROM pg_stat_xact_user_tables t JOIN scans s USING (relid) WHERE t.seq_scan > s.seq_scan ORDER BY 1;
COMMIT;

-- an InitPlan that stock never reaches raises nothing
CREATE TABLE d AS TABLE src.recent;
SELECT every_mode($$SELECT m.id, d.id FROM m LEFT JOIN d
	ON d.id = m.id AND CASE WHEN d.id > 0 THEN true ELSE d.id = (SELECT id FROM m) END$$);
SELECT every_mode($$SELECT m.id, ev.id FROM m LEFT JOIN ev_new ev
	ON ev.id = m.id AND ev.id = (SELECT id FROM m) WHERE m.id + 0 > 100$$);
