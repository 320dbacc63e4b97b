-- Ranges with an inclusive end, of a range type, and by network prefix.
\i test/setup.sql
\pset format unaligned
\pset tuples_only on
CREATE EXTENSION lookupjoin;

-- A query's answer on a lookup "l" with these arguments, if it is the same in every mode.
CREATE FUNCTION ask(arguments text, query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	answers text[];
	answer text;
	mode text;
BEGIN
	FOREACH mode IN ARRAY '{once, cached, reload, auto}'::text[] LOOP
		EXECUTE format('SELECT lookupjoin.create_lookup(''l'', mode => %L, %s)', mode, arguments);
		BEGIN
			EXECUTE format('SELECT string_agg(q::text, '' '') FROM (%s) q', query) INTO answer;
		EXCEPTION WHEN OTHERS THEN
			answer := SQLSTATE || ' ' || SQLERRM;
		END;
		answers := answers || answer;
		DROP FOREIGN TABLE l;
	END LOOP;
	RETURN QUERY SELECT DISTINCT unnest(answers);
END $$;

-- an inclusive end: a range of one day is not empty, and a join may say BETWEEN
CREATE TABLE days (k, first, last, name) AS VALUES
	(1, date '2024-01-01', date '2024-01-31', 'jan'), (1, '2024-02-01', '2024-02-01', 'one'),
	(1, '2024-02-03', '2024-02-02', 'none'), (1, '2024-02-04', NULL, 'rest');
CREATE VIEW probes AS SELECT date '2024-01-30' + g AS day FROM generate_series(0, 5) g;
\set inclusive '$$key => ''k'', source => ''days'', range => ''first, last'', range_end => '' Inclusive''$$'
SELECT ask(:inclusive, 'SELECT (lookupjoin.get(NULL::l, 1, day)).name FROM probes');
SELECT ask(:inclusive, $$SELECT (lookupjoin.get(NULL::l, 1, day + time '12:00')).name FROM probes$$);
SELECT ask(:inclusive, 'SELECT name FROM probes LEFT JOIN l ON k = 1 AND day BETWEEN first AND last ORDER BY day');
SELECT ask(:inclusive, 'SELECT name FROM probes LEFT JOIN l ON k = 1 AND day >= first AND day < last ORDER BY day');
SELECT ask(replace(:inclusive, ' Inclusive', 'exclusive'), 'SELECT (lookupjoin.get(NULL::l, 1, day)).name FROM probes');

-- a range type goes by its own bounds; a NULL or empty range holds nothing
CREATE TABLE bands (k, span, name) AS VALUES
	(1, numrange '(,1)', 'low'), (1, '[1,2]', 'closed'), (1, '(2,3)', 'open'), (1, '(3,)', 'high'),
	(1, 'empty', 'empty'), (1, NULL, 'null'), (2, '[0,9]', 'wide'), (2, '[4,5]', 'inside');
\set bands '$$key => ''k'', source => ''bands'', range => ''span''$$'
SELECT ask(:bands, 'SELECT (lookupjoin.get(NULL::l, 1, p)).name FROM unnest(ARRAY[-9, 1, 2, 2.5, 3, 9, NULL]) p');
SELECT ask(:bands, 'SELECT (lookupjoin.get(NULL::l, 1, p)).name FROM generate_series(0, 4) p');
SELECT ask(:bands, 'SELECT lookupjoin.match_count(NULL::l, 2, p) FROM generate_series(3, 6) p');
SELECT ask(:bands, 'SELECT lookupjoin.get(NULL::l, 2, 4)');
SELECT ask(:bands || $$, on_duplicate => 'all'$$, 'SELECT name FROM lookupjoin.get_all(NULL::l, 2, 4)');
SELECT ask(:bands, 'SELECT lookupjoin.get(NULL::l, 1, true)');

-- a range as the point still finds the latest at or before it, and text may be either
SELECT ask(:bands, $$SELECT (lookupjoin.get(NULL::l, 1, numrange '[3,3]')).name$$);
SELECT ask(:bands, $$SELECT (lookupjoin.get(NULL::l, 1, p)).name FROM unnest(ARRAY[' [3,3]', '3', ' 2 ', 'EMPTY']) p$$);
SELECT ask(:bands, $$SELECT (lookupjoin.get(NULL::l, 1, '2.5')).name, (lookupjoin.get(NULL::l, 1, '[1,9]')).name$$);

-- the longest prefix first; nested networks are no duplicates, equal ones are
CREATE TABLE routes (k, net, name) AS VALUES
	(1, cidr '10.1.0.0/16', 'site'), (1, '0.0.0.0/0', 'default'), (1, '10.1.2.3/32', 'host'), (1, '10.0.0.0/8', 'firm'),
	(1, '10.1.3.0/24', 'other'), (1, '2001:db8::/32', 'six'), (1, NULL, 'null'), (2, '10.0.0.0/8', 'a'),
	(2, '0.0.0.0/0', 'default');
\set routes '$$key => ''k'', source => ''routes'', range => ''net'', order_by => ''name'', range_match => ''prefix''$$'
SELECT ask(:routes, $$SELECT (lookupjoin.get(NULL::l, 1, a)).name
	FROM unnest('{10.1.2.3, 10.1.2.4, 10.1.4.0, 10.2.0.0, 11.0.0.0, 10.1.2.3/12, 2001:db8::1, ::1}'::inet[]) a$$);
SELECT ask(:routes, $$SELECT name FROM lookupjoin.get_all(NULL::l, 1, '10.1.2.3')$$);
SELECT ask(:routes, $$SELECT lookupjoin.match_count(NULL::l, 1, cidr '10.1.3.0/25'), lookupjoin.has(NULL::l, 1, '::1')$$);
SELECT ask(:routes, $$SELECT lookupjoin.get(NULL::l, 1, 5)$$);
SELECT ask(replace(:routes, 'prefix''', 'prefix'', on_duplicate => ''last'''), $$SELECT (lookupjoin.get(NULL::l, 1, '10.1.2.3')).name$$);
SELECT ask(replace(:routes, ', range_match => ''prefix''', ''), $$SELECT (lookupjoin.get(NULL::l, 1, '11.0.0.0')).name$$);
INSERT INTO routes VALUES (2, '10.0.0.0/8', 'b');
SELECT ask(:routes, $$SELECT lookupjoin.get(NULL::l, 2, '10.0.0.1')$$);
SELECT policy, ask(:routes || format(', on_duplicate => %L', policy), $$SELECT name FROM lookupjoin.get_all(NULL::l, 2, '10.0.0.1')$$)
FROM unnest('{first, last, all}'::text[]) policy;

-- many that overlap, in memory and on disk, against plain SQL
CREATE TABLE many AS
SELECT DISTINCT ON (net) 1 AS k, g AS id, net, int4range(g * 37 % 3000, g * 37 % 3000 + g % 40 + 1) AS span
FROM generate_series(1, 3000) g, network(set_masklen(inet '10.0.0.0' + g * 7919 % 65536, 20 + g % 13)) net;
SELECT ask(format($$key => 'k', source => 'many', range => 'net', range_match => 'prefix', memory_limit => %L$$, memory), $$
	SELECT count(*) FILTER (WHERE ARRAY(SELECT id FROM lookupjoin.get_all(NULL::l, 1, a))
								  = ARRAY(SELECT id FROM many WHERE a <<= net ORDER BY masklen(net) DESC))
	FROM (SELECT inet '10.0.0.0' + g * 1601 AS a FROM generate_series(0, 39) g) p$$),
	   ask(format($$key => 'k', source => 'many', range => 'span', on_duplicate => 'all', memory_limit => %L$$, memory), $$
	SELECT count(*) FILTER (WHERE lookupjoin.match_count(NULL::l, 1, p) = (SELECT count(*) FROM many WHERE span @> p))
	FROM generate_series(0, 3100, 79) p$$)
FROM unnest('{64kB, 64MB}'::text[]) memory;

-- a simple lookup follows its writes
CREATE FOREIGN TABLE own (net inet, name text) SERVER lookupjoin OPTIONS (range 'net', range_match 'PREFIX', lifetime 'session');
INSERT INTO own VALUES ('10.0.0.0/8', 'old'), ('10.1.0.0/16', 'site');
SELECT lookupjoin.put(('10.0.0.0/8', 'new')::own);
SELECT name FROM lookupjoin.get_all(NULL::own, '10.1.0.1');
DELETE FROM own WHERE name = 'site';
SELECT (lookupjoin.get(NULL::own, '10.1.0.1')).name;

-- refusals
CREATE FOREIGN TABLE bad (a int, b int) SERVER lookupjoin OPTIONS (range 'a', range_end 'inclusive', lifetime 'session');
CREATE FOREIGN TABLE bad (a int, b int) SERVER lookupjoin OPTIONS (range 'a, b', range_end 'closed', lifetime 'session');
CREATE FOREIGN TABLE bad (a inet, b inet) SERVER lookupjoin OPTIONS (range 'a, b', range_match 'prefix', lifetime 'session');
SELECT lookupjoin.create_lookup('bad', source => 'days', range => 'first', range_match => 'prefix');
