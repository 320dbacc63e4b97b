-- Shared lookups of a million rows each: remote, far away, local, and local and followed.
CREATE EXTENSION IF NOT EXISTS lookupjoin;
SELECT format('CREATE FOREIGN TABLE %s_profile (id bigint, name text, country int, changed timestamptz)
			   SERVER %1$s OPTIONS (schema_name %L, table_name %L)', server, 'profiles', 'profile')
FROM unnest('{near, far}'::text[]) server \gexec

SELECT lookupjoin.create_lookup('near_copy', 'id', 'near_profile', lifetime => 'server', changed_at => 'changed'),
	   lookupjoin.create_lookup('far_copy', 'id', 'far_profile', lifetime => 'server'),
	   lookupjoin.create_lookup('dim_copy', 'id', 'facts.dim', lifetime => 'server', ttl => 'infinity'),
	   lookupjoin.create_lookup('dim_followed', 'id', 'facts.dim', lifetime => 'server', follow => true);
SELECT lookupjoin.refresh(l) FROM unnest('{near_copy, far_copy, dim_copy, dim_followed}'::regclass[]) l;
