/*
 * own_function.c
 *		Finds the extension's SQL functions that a source's query may call.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "named/catalog/own_function.h"

/* InvalidOid if the database has a version of the extension that lacks it. */
Oid
lj_find_own_function(const char *name, Oid argument_type)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						   PointerGetDatum(buildoidvector(&argument_type, 1)),
						   ObjectIdGetDatum(get_namespace_oid("lookupjoin", false)));
}

Oid
lj_require_own_function(const char *name, Oid argument_type, const char *lookup,
						const char *purpose)
{
	Oid function = lj_find_own_function(name, argument_type);

	if (!OidIsValid(function))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("lookup \"%s\" needs a newer version of the extension to %s",
					   lookup, purpose),
				errhint("Run ALTER EXTENSION lookupjoin UPDATE."));
	return function;
}
