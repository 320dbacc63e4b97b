/*
 * check.c
 *		lookupjoin.check(): tries every named lookup, and lists those that fail.
 *
 * Each is tried on a copy of its own, in a subtransaction that is rolled back.  So the
 * check keeps no lock, and changes neither what the lookup holds nor its counters.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_foreign_table.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "named/catalog/conversion.h"
#include "named/catalog/rights.h"
#include "named/catalog/source_query.h"
#include "named/rows/load.h"
#include "named/rows/registry.h"
#include "source/attempt.h"

#define CHECK_COLUMNS 5
#define SMALL_TABLE_ROWS 10000

static List *
foreign_tables(void)
{
	Relation catalog = table_open(ForeignTableRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List *relids = NIL;
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		relids = lappend_oid(relids, ((Form_pg_foreign_table) GETSTRUCT(tuple))->ftrelid);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	list_sort(relids, list_oid_cmp);
	return relids;
}

/* Even a query that is only started reads its parameters, to prune partitions. */
static ParamListInfo
null_key(const LjDefinition *definition)
{
	ParamListInfo params = makeParamList(definition->nkeys);

	for (int i = 0; i < definition->nkeys; i++)
		params->params[i] =
			(ParamExternData){.isnull = true, .ptype = lj_parameter_type(definition, i)};
	return params;
}

/* Checks the owner's privileges, as EXPLAIN does. */
static void
start_query(Query *query, ParamListInfo params, Snapshot snapshot)
{
	const char *text = "lookupjoin check";
	QueryDesc *run = CreateQueryDesc(pg_plan_query(query, text, 0, NULL), text, snapshot,
									 InvalidSnapshot, None_Receiver, params, NULL, 0);

	ExecutorStart(run, EXEC_FLAG_EXPLAIN_ONLY);
	ExecutorEnd(run);
	FreeQueryDesc(run);
}

static bool
may_refuse_value(Query *query)
{
	foreach_ptr(TargetEntry, entry, query->targetList)
		if (lj_is_checked_conversion((Node *) entry->expr))
			return true;
	return false;
}

static bool
wants_more(void *every_row, Datum *values, bool *nulls)
{
	return *(bool *) every_row;
}

/* One row shows that the source answers.  Only all of them show that their values fit. */
static void
sample_source(LjSource *source, Snapshot snapshot, void *arg)
{
	const LjDefinition *definition = arg;
	Query *query = lj_build_source_query(definition, false);
	bool every_row = may_refuse_value(query);
	LjRequest *request;

	if (definition->options.per_key)
	{
		start_query(query, null_key(definition), snapshot);
		return;
	}
	request = lj_request_all(source, snapshot);
	lj_request_each(request, wants_more, &every_row);
	lj_request_close(request);
}

/* A followed table is asked by key at first, however little a load would cost. */
static bool
checks_whole(const LjAccess *access)
{
	LjMode mode = lj_options(access->lookup)->mode;

	return mode == LJ_MODE_ONCE || lj_access_mode(access) == LJ_MODE_ONCE ||
		   (mode == LJ_MODE_AUTO && access->lookup->follows &&
			lj_origin_estimate_rows(access->lookup) <= SMALL_TABLE_ROWS);
}

/* Raises the error that using the lookup would, if it is the current user's to see. */
static void
try_lookup(void *arg)
{
	Oid relid = *(Oid *) arg;
	LjNamed *lookup;
	LjAccess access;

	if (!lj_is_lookup(relid) || isOtherTempNamespace(get_rel_namespace(relid)) ||
		!lj_may_read_some(relid))
		return;
	LockRelationOid(relid, AccessShareLock);
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)))
		return;

	lookup = lj_registry_try(relid);
	access = lj_latest_access(lookup);
	if (lj_options(lookup)->simple)
		return;
	if (checks_whole(&access))
		lj_store_check_listing(lj_load_store(&access, NULL, LJ_TO_PROBE), LJ_LATEST);
	else
		lj_origin_read(lookup, GetActiveSnapshot(), false, sample_source,
					   &lookup->shape.definition);
}

/* Returns the error, if there is one.  Even without one, no lock or effect stays. */
static ErrorData *
try_and_undo(Oid relid)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *error;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	error = lj_attempt(try_lookup, &relid);
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return error;
}

static void
add_failure(ReturnSetInfo *result, Oid relid, const ErrorData *error)
{
	const char *texts[CHECK_COLUMNS] = {NULL, unpack_sql_state(error->sqlerrcode),
										error->message, error->detail, error->hint};
	Datum values[CHECK_COLUMNS] = {ObjectIdGetDatum(relid)};
	bool nulls[CHECK_COLUMNS] = {false};

	for (int i = 1; i < CHECK_COLUMNS; i++)
	{
		nulls[i] = texts[i] == NULL;
		if (!nulls[i])
			values[i] = CStringGetTextDatum(texts[i]);
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(lj_check);

Datum
lj_check(PG_FUNCTION_ARGS)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin check", ALLOCSET_DEFAULT_SIZES);

	InitMaterializedSRF(fcinfo, 0);
	foreach_oid(relid, foreign_tables())
	{
		MemoryContext old = MemoryContextSwitchTo(scratch);
		ErrorData *error = try_and_undo(relid);

		if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		if (error != NULL)
			add_failure((ReturnSetInfo *) fcinfo->resultinfo, relid, error);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	return (Datum) 0;
}
