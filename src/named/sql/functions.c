/*
 * functions.c
 *		The SQL functions that probe and write a named lookup.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"

#include "named/freshness/expiry.h"
#include "named/rows/ready_results.h"
#include "named/scan/snapshot.h"
#include "named/sql/call_site.h"
#include "named/write/write.h"

#define GETS (LJ_TAKES_KEY | LJ_RETURNS_ROWS)

/* A call, its question and the answer. */
typedef struct Found
{
	LjCallSite *call;
	bool possible; /* could any row have this key? */
	LjProbe probe;
	LjMatches matches;
} Found;

static inline void
read_key(FunctionCallInfo fcinfo, int flags, Found *found)
{
	found->call = lj_call_get(fcinfo, flags);
	found->possible =
		lj_arguments_convert(found->call->arguments, &fcinfo->args[1], &found->probe);
}

/* Looks for the key that has been read.  Returns whether there is a row. */
static bool
find_key(LjQuestion ask, Found *found)
{
	found->probe.ask = ask;
	lj_matches_init(&found->matches, CurrentMemoryContext);
	if (found->possible)
		lj_named_find(found->call->lookup, found->call->prefetching, &found->probe,
					  &found->matches);
	else
		lj_finish_probe(found->call->lookup, &found->probe, &found->matches, false);
	return found->matches.count > 0;
}

static inline bool
find(FunctionCallInfo fcinfo, int flags, LjQuestion ask, Found *found)
{
	read_key(fcinfo, flags, found);
	lj_named_expire(found->call->lookup);
	return find_key(ask, found);
}

static inline Datum
form_result(const LjCallSite *call)
{
	return HeapTupleGetDatum(heap_form_tuple(call->lookup->shape.definition.attributes,
											 call->values, call->nulls));
}

static inline void
read_match(const Found *found, int64 i)
{
	LjTable *table = found->matches.table;

	lj_shape_to_attributes(&found->call->lookup->shape, table->layout,
						   lj_table_row(table, found->matches.refs[i]),
						   found->call->values, found->call->nulls);
}

static inline Datum
first_match(const Found *found)
{
	read_match(found, 0);
	return form_result(found->call);
}

/* The row value of the call's key, or zero if it has none. */
static pg_attribute_always_inline Datum
get_one(FunctionCallInfo fcinfo, Found *found)
{
	LjNamed *lookup;
	Datum ready;

	read_key(fcinfo, GETS, found);
	lookup = found->call->lookup;
	lj_named_expire(lookup);
	if (found->possible && lookup->holding.store != NULL &&
		(ready = lj_results_find(lookup->holding.store, &found->probe)) != 0)
	{
		lj_count_hits(lookup, 1);
		return ready;
	}
	return find_key(LJ_ASK_ONE, found) ? first_match(found) : (Datum) 0;
}

PG_FUNCTION_INFO_V1(lj_get);

Datum
lj_get(PG_FUNCTION_ARGS)
{
	Found found;
	Datum row = get_one(fcinfo, &found);

	fcinfo->isnull = row == 0;
	return row;
}

PG_FUNCTION_INFO_V1(lj_get_or_default);

Datum
lj_get_or_default(PG_FUNCTION_ARGS)
{
	const LjDefinition *definition;
	Found found;
	Datum row = get_one(fcinfo, &found);

	if (row != 0)
		return row;

	definition = &found.call->lookup->shape.definition;
	lj_call_fill_defaults(found.call);
	for (int i = 0; i < definition->nkeys; i++)
	{
		found.call->values[definition->attribute_of[i] - 1] = found.probe.values[i];
		found.call->nulls[definition->attribute_of[i] - 1] = found.probe.nulls[i];
	}
	return form_result(found.call);
}

PG_FUNCTION_INFO_V1(lj_get_or_error);

Datum
lj_get_or_error(PG_FUNCTION_ARGS)
{
	Found found;
	Datum row = get_one(fcinfo, &found);

	if (row == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
				errmsg("lookup \"%s\" has no row for %s",
					   found.call->lookup->shape.definition.name,
					   lj_arguments_describe(found.call->arguments, &fcinfo->args[1])));
	return row;
}

PG_FUNCTION_INFO_V1(lj_get_all);

Datum
lj_get_all(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Found found;

	find(fcinfo, GETS, LJ_ASK_ALL, &found);
	InitMaterializedSRF(fcinfo, 0);
	for (int64 i = 0; i < found.matches.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		read_match(&found, i);
		tuplestore_putvalues(result->setResult, result->setDesc, found.call->values,
							 found.call->nulls);
	}
	return (Datum) 0;
}

PG_FUNCTION_INFO_V1(lj_worker_rows);

/* The rows that a scan would give.  See neighbours/citus_query.c. */
Datum
lj_worker_rows(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	LjCallSite *call = lj_call_get(fcinfo, LJ_RETURNS_ROWS);
	const LjShape *shape = &call->lookup->shape;
	LjSnapshot *snap;
	const LjRow *row;

	InitMaterializedSRF(fcinfo, 0);
	snap =
		lj_snapshot_open(shape->definition.relid, result->econtext->ecxt_estate, false);
	lj_snapshot_list(snap);
	while ((row = lj_snapshot_next(snap)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		lj_shape_to_attributes(shape, snap->layout, row, call->values, call->nulls);
		tuplestore_putvalues(result->setResult, result->setDesc, call->values,
							 call->nulls);
	}
	lj_snapshot_close(snap);
	return (Datum) 0;
}

PG_FUNCTION_INFO_V1(lj_has);

Datum
lj_has(PG_FUNCTION_ARGS)
{
	Found found;

	PG_RETURN_BOOL(find(fcinfo, LJ_TAKES_KEY, LJ_ASK_ANY, &found));
}

PG_FUNCTION_INFO_V1(lj_match_count);

Datum
lj_match_count(PG_FUNCTION_ARGS)
{
	Found found;

	find(fcinfo, LJ_TAKES_KEY, LJ_ASK_COUNT, &found);
	PG_RETURN_INT64(found.matches.count);
}

PG_FUNCTION_INFO_V1(lj_remove);

Datum
lj_remove(PG_FUNCTION_ARGS)
{
	Found found;

	read_key(fcinfo, LJ_TAKES_KEY | LJ_DELETES, &found);
	PG_RETURN_INT64(found.possible ? lj_write_remove(found.call->lookup, &found.probe)
								   : 0);
}

PG_FUNCTION_INFO_V1(lj_forget);

/* A store cannot lack one key, so that goes whole. */
Datum
lj_forget(PG_FUNCTION_ARGS)
{
	LjNamed *lookup;
	Found found;
	bool had_store;

	read_key(fcinfo, LJ_TAKES_KEY | LJ_NEEDS_NO_POINT, &found);
	lookup = found.call->lookup;
	if (lj_options(lookup)->simple || lj_options(lookup)->shared)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot forget a key of lookup \"%s\", which %s",
					   lookup->shape.definition.name,
					   lj_options(lookup)->simple ? "has no source" : "is shared"),
				errhint("Use lookupjoin.%s().",
						lj_options(lookup)->simple ? "remove" : "refresh"));
	lj_origin_check_idle(lookup);
	if (!found.possible)
		PG_RETURN_BOOL(false);
	had_store = lookup->holding.store != NULL;
	if (had_store)
		lj_holding_drop(&lookup->holding);
	PG_RETURN_BOOL(lj_named_forget(lookup, found.probe.values, found.probe.nulls) ||
				   had_store);
}

static void
check_key_fits(FunctionCallInfo fcinfo, const Found *found)
{
	const LjDefinition *definition = &found->call->lookup->shape.definition;

	for (int i = 0; i < definition->nkeys; i++)
	{
		if (found->probe.nulls[i] && !PG_ARGISNULL(i + 1))
			ereport(
				ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("lookup \"%s\" cannot hold %s", definition->name,
					   lj_arguments_describe(found->call->arguments, &fcinfo->args[1])));
	}
}

static void
check_can_insert_key(const LjDefinition *definition)
{
	if (definition->options.simple || definition->start >= 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("get_or_insert cannot be used on lookup \"%s\", which has %s",
					   definition->name,
					   definition->options.simple ? "no source" : "a range"),
				errhint("Use get_or_put with a whole row."));
}

PG_FUNCTION_INFO_V1(lj_get_or_insert);

Datum
lj_get_or_insert(PG_FUNCTION_ARGS)
{
	LjNamed *lookup;
	LjValues row;
	Found found;
	int nkeys;

	read_key(fcinfo, GETS | LJ_INSERTS, &found);
	lookup = found.call->lookup;
	if (lj_named_may_decide(lookup) && find_key(LJ_ASK_ONE, &found))
		return first_match(&found);

	check_can_insert_key(&lookup->shape.definition);
	check_key_fits(fcinfo, &found);
	nkeys = lookup->shape.definition.nkeys;
	row = lj_values_from_probe(&lookup->shape, &found.probe);
	lj_write_put(lookup, &row, bms_add_range(NULL, nkeys, lookup->shape.ncolumns - 1),
				 true);
	return HeapTupleGetDatum(lj_values_to_tuple(&lookup->shape, row));
}

/* The first argument, as a stored row. */
static LjValues
read_row(FunctionCallInfo fcinfo, const LjCallSite *call)
{
	const LjShape *shape = &call->lookup->shape;

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("cannot put a null row in lookup \"%s\"", shape->definition.name));
	return lj_values_from_datum(shape, PG_GETARG_DATUM(0));
}

/* The same, for a row that is to be stored as it is. */
static LjValues
read_valid_row(FunctionCallInfo fcinfo, const LjCallSite *call)
{
	LjValues row = read_row(fcinfo, call);

	if (call->constrained && lj_options(call->lookup)->simple)
		lj_check_constraints(call->lookup, row);
	return row;
}

PG_FUNCTION_INFO_V1(lj_put);

Datum
lj_put(PG_FUNCTION_ARGS)
{
	LjCallSite *call = lj_call_get(fcinfo, LJ_INSERTS);
	LjNamed *lookup = call->lookup;
	LjValues row = read_valid_row(fcinfo, call);

	PG_RETURN_BOOL(lj_write_put(lookup, &row, NULL, false) == LJ_WROTE_NEW);
}

PG_FUNCTION_INFO_V1(lj_get_or_put);

Datum
lj_get_or_put(PG_FUNCTION_ARGS)
{
	Found found = {lj_call_get(fcinfo, LJ_RETURNS_ROWS | LJ_INSERTS)};
	LjNamed *lookup = found.call->lookup;
	const LjDefinition *definition = &lookup->shape.definition;
	LjValues row = read_valid_row(fcinfo, found.call);

	/* A range's row is known by its start, which only the write looks for. */
	if (definition->start < 0 && !lj_key_is_void(lookup->shape.key, row.nulls) &&
		lj_named_may_decide(lookup))
	{
		found.probe = lj_values_to_probe(&lookup->shape, row, LJ_ASK_ONE);
		lj_matches_init(&found.matches, CurrentMemoryContext);
		lj_named_find(lookup, NULL, &found.probe, &found.matches);
		if (found.matches.count > 0)
			return first_match(&found);
	}
	lj_check_key(lookup, row);
	if (definition->end < 0)
		lj_write_put(lookup, &row, NULL, true);
	else if (lj_options(lookup)->simple || !lj_upsert_select(lookup, row, &row))
		row = lj_get_or_put_version(lj_call_versioner(found.call), row);
	return HeapTupleGetDatum(lj_values_to_tuple(&lookup->shape, row));
}

PG_FUNCTION_INFO_V1(lj_put_version_row);

Datum
lj_put_version_row(PG_FUNCTION_ARGS)
{
	LjCallSite *call = lj_call_get(fcinfo, LJ_RETURNS_ROWS | LJ_INSERTS | LJ_UPDATES);
	LjValues row = read_row(fcinfo, call);

	lj_check_versioned(call->lookup, "put_version");
	row = lj_put_version(lj_call_versioner(call), row);
	return HeapTupleGetDatum(lj_values_to_tuple(&call->lookup->shape, row));
}

PG_FUNCTION_INFO_V1(lj_end_version_at);

/* It may insert too: see resume_version() in version_rules.c. */
Datum
lj_end_version_at(PG_FUNCTION_ARGS)
{
	LjVersioner *versioner;
	LjShape *shape;
	LjValues row;
	Found found;
	int start;

	read_key(fcinfo, LJ_TAKES_KEY | LJ_INSERTS | LJ_UPDATES, &found);
	lj_check_versioned(found.call->lookup, "end_version");
	shape = &found.call->lookup->shape;
	start = shape->definition.start;
	row = lj_values_from_probe(shape, &found.probe);
	if (PG_ARGISNULL(start + 1))
		lj_check_start(shape, row);
	if (!found.possible)
		PG_RETURN_BOOL(false);
	if (!lj_options(found.call->lookup)->simple)
		PreventCommandIfReadOnly("end_version()");
	versioner = lj_call_versioner(found.call);
	row.values[start] =
		lj_assign_point(&versioner->rules, get_fn_expr_argtype(fcinfo->flinfo, start + 1),
						PG_GETARG_DATUM(start + 1));
	row.nulls[start] = false;
	PG_RETURN_BOOL(lj_apply_end(&versioner->keeper, row));
}

static void
check_can_infer(const LjNamed *lookup)
{
	const LjDefinition *definition = &lookup->shape.definition;

	if (definition->start >= 0)
		lj_check_versioned(lookup, "get_or_infer");
	if (definition->inferred < 0)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("get_or_infer cannot be used on lookup \"%s\"", definition->name),
			errhint(
				"Name a boolean column in its option \"inferred_flag\", to mark the members that are made up."));
}

/* The key as it would be stored, with the lookup's own defaults. */
static LjValues
made_up_row(Found *found)
{
	LjCallSite *call = found->call;
	const LjShape *shape = &call->lookup->shape;
	int nkeys = shape->definition.nkeys;
	LjValues row;

	lj_call_fill_defaults(call);
	row = lj_values_from_attributes(shape, call->values, call->nulls);
	for (int i = 0; i < nkeys; i++)
	{
		NullableDatum key = {found->probe.values[i], found->probe.nulls[i]};

		key = lj_assign_value(&shape->definition, i,
							  shape->key->columns[i].types[LJ_MAIN], key);
		lj_set_value(row, i, key);
	}
	lj_rules_fit_given(lj_source_rules(call->lookup), row, nkeys);
	memcpy(found->probe.values, row.values, nkeys * sizeof(Datum));
	lj_set_flag(row, shape->definition.inferred, true);
	return row;
}

/* Makes up a member unless the table has the key, and then asks that for the point. */
static bool
infer_version(Found *found, LjValues row)
{
	LjNamed *lookup = found->call->lookup;
	LjAccess access = lj_latest_access(lookup);

	/* A key that is known, and only lacks the point, need not wait for a load. */
	if (!lj_has_version(lookup, row))
	{
		lj_lock_to_infer(lookup);
		lj_apply_inferred(&lj_call_versioner(found->call)->keeper, row);
	}
	if (lj_options(lookup)->simple)
		return find_key(LJ_ASK_ONE, found);
	access.to_modify = true;
	found->probe.ask = LJ_ASK_ONE;
	lj_matches_init(&found->matches, CurrentMemoryContext);
	lj_access_reload(&access, &found->probe, &found->matches);
	lj_check_duplicates(&lookup->shape, &found->probe, &found->matches);
	return found->matches.count > 0;
}

/* Has the lookup a version of the key at any time? */
static bool
knows_key(const Found *found)
{
	Found any = {found->call, true, found->probe};

	any.probe.point = NULL;
	find_key(LJ_ASK_VERSIONS, &any);
	for (int64 i = 0; i < any.matches.count; i++)
		if (!lj_holds_nothing(&any.call->lookup->shape, any.matches.table,
							  any.matches.refs[i]))
			return true;
	return false;
}

/* Makes up a member if need be, and returns the row value for the call; or zero. */
static Datum
infer(Found *found)
{
	LjNamed *lookup = found->call->lookup;
	LjValues row = made_up_row(found);
	LjValues present = lj_values_create(&lookup->shape);

	if (found->probe.point != NULL)
		return infer_version(found, row) ? first_match(found) : (Datum) 0;
	if (lj_options(lookup)->simple)
		lj_check_constraints(lookup, row);
	else if (!lj_upsert_select(lookup, row, &present))
		lj_lock_to_infer(lookup);
	lj_write_put(
		lookup, &row,
		lj_null_columns(row, lookup->shape.definition.nkeys, lookup->shape.ncolumns),
		true);
	return HeapTupleGetDatum(lj_values_to_tuple(&lookup->shape, row));
}

static void
name_inference(void *text)
{
	errcontext("%s", (const char *) text);
}

PG_FUNCTION_INFO_V1(lj_get_or_infer);

Datum
lj_get_or_infer(PG_FUNCTION_ARGS)
{
	ErrorContextCallback context = {error_context_stack, name_inference};
	LjNamed *lookup;
	Found found;
	bool may_decide;
	Datum row;

	read_key(fcinfo, GETS | LJ_INSERTS, &found);
	lookup = found.call->lookup;
	check_can_infer(lookup);
	lj_note_inferrer(lookup);
	may_decide = lj_named_may_decide(lookup);
	if (may_decide && find_key(LJ_ASK_ONE, &found))
		return first_match(&found);
	check_key_fits(fcinfo, &found);
	if (!found.possible || (may_decide && found.probe.point != NULL && knows_key(&found)))
		PG_RETURN_NULL();

	context.arg = psprintf(
		"making up a member of lookup \"%s\" for %s", lookup->shape.definition.name,
		lj_arguments_describe(found.call->arguments, &fcinfo->args[1]));
	error_context_stack = &context;
	row = infer(&found);
	error_context_stack = context.previous;
	fcinfo->isnull = row == 0;
	return row;
}
