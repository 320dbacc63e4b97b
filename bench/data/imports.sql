-- The remote customers in a schema for each server.  "near" and "far" keep every default
-- and have no statistics; "analyzed" is near with statistics.
SELECT format('DROP SCHEMA IF EXISTS %I CASCADE', name),
	   format('CREATE SCHEMA %I', name),
	   format('IMPORT FOREIGN SCHEMA customers FROM SERVER %1$I INTO %1$I', name)
FROM unnest('{near, far, near_tuned, far_tuned, analyzed}'::text[]) name \gexec

-- Statistics are the same whatever the fetch size, and come far sooner with a large one.
ALTER SERVER analyzed OPTIONS (ADD fetch_size '10000');
ANALYZE near_tuned.customer, near_tuned.unindexed, far_tuned.customer,
		analyzed.customer, analyzed.unindexed;
ALTER SERVER analyzed OPTIONS (DROP fetch_size);
