/*
 * load_function.c
 *		lookupjoin.load(): its arguments, its privileges and its result.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"

#include "named/catalog/rights.h"
#include "named/load/load.h"
#include "named/rows/registry.h"
#include "named/write/write.h"

/* As for put_version(), and without versions a complete load deletes too. */
static void
check_rights(const LjNamed *lookup, bool complete)
{
	const LjDefinition *definition = &lookup->shape.definition;
	int ncolumns = lookup->shape.ncolumns;
	Bitmapset *all = lj_column_set(definition, 0, ncolumns);
	LjRights rights = {
		ACL_SELECT | ACL_INSERT | ACL_UPDATE, all, all,
		lj_column_set(definition, Min(definition->nidentity, ncolumns - 1), ncolumns)};

	if (complete && !lj_keeps_versions(definition))
		rights.modes |= ACL_DELETE;
	if (!lj_check_permissions(definition->relid, rights, true))
		lj_report_no_right(definition);
	lj_check_writable(lookup);
}

PG_FUNCTION_INFO_V1(lj_load_query);

Datum
lj_load_query(PG_FUNCTION_ARGS)
{
	int64 counts[LJ_OUTCOME_COUNT];
	Datum values[LJ_OUTCOME_COUNT];
	bool nulls[LJ_OUTCOME_COUNT] = {false};
	LjLoadCall call;
	LjNamed *lookup;
	TupleDesc result;

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("neither the lookup nor the query can be null"));
	if (get_call_result_type(fcinfo, NULL, &result) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "load must return a row");
	call = (LjLoadCall){text_to_cstring(PG_GETARG_TEXT_PP(1)),
						!PG_ARGISNULL(2) && PG_GETARG_BOOL(2), fcinfo->args[3],
						get_fn_expr_argtype(fcinfo->flinfo, 3),
						PG_ARGISNULL(4) ? InvalidOid : PG_GETARG_OID(4)};
	lookup = lj_registry_open_to_write(PG_GETARG_OID(0));
	check_rights(lookup, call.complete);
	lj_load_dimension(lookup, &call, counts);

	for (int i = 0; i < LJ_OUTCOME_COUNT; i++)
		values[i] = Int64GetDatum(counts[i]);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(result), values, nulls));
}
