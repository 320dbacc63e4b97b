-- The same join under several kinds of key: KIND_main and KIND_lookup.
CREATE TEMP TABLE picks AS
SELECT pick(scaled(200000))::bigint AS n FROM generate_series(1, scaled(1000000));

SELECT format('CREATE UNLOGGED TABLE %s_lookup AS SELECT %s AS k, n
			   FROM generate_series(1::bigint, scaled(200000)) n', kind, key),
	   format('CREATE UNLOGGED TABLE %s_main AS SELECT %s AS k FROM picks', kind, key)
FROM (VALUES ('random', 'hashint8extended(n, 0)'),
			 ('sequential', 'n'),
			 ('multiples', 'n << 32'),
			 ('suffixed', $$lpad(n::text, 8, '0') || repeat('x', 100)$$),
			 ('prefixed', $$repeat('x', 100) || lpad(n::text, 8, '0')$$),
			 ('numeric', 'n * 0.01'),
			 ('uuid', 'md5(n::text)::uuid')) v (kind, key) \gexec
