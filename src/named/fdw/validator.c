/*
 * validator.c
 *		Checks the options of a named lookup when they are set.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_foreign_table.h"
#include "fmgr.h"

#include "named/catalog/options.h"

static void
validate_lookup(List *defelems)
{
	LjOptions options;

	lj_parse_options(defelems, &options);
	if (options.ttl_given && !options.lifetime_given)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("option \"ttl\" has no effect past the end of a transaction"),
			errdetail("By default, a lookup drops its rows when the transaction ends."),
			errhint(
				"Add lifetime => 'session' to keep them until the ttl passes, or lifetime => 'transaction' if that is meant."));
}

PG_FUNCTION_INFO_V1(lj_validator);

Datum
lj_validator(PG_FUNCTION_ARGS)
{
	List *defelems = untransformRelOptions(PG_GETARG_DATUM(0));

	if (PG_GETARG_OID(1) == ForeignTableRelationId)
		validate_lookup(defelems);
	else if (defelems != NIL)
		ereport(
			ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
			errmsg("invalid option \"%s\"", linitial_node(DefElem, defelems)->defname),
			errhint("Only the foreign table itself takes options."));
	PG_RETURN_VOID();
}
