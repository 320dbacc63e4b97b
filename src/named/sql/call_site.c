/*
 * call_site.c
 *		Resolves a call of a lookup function, and checks the caller's rights.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "compat.h"
#include "named/catalog/rights.h"
#include "named/rows/registry.h"
#include "named/sql/call_site.h"
#include "named/sql/prefetch.h"
#include "named/write/write.h"

/* The first argument only names the lookup, by its type. */
static Oid
lookup_of_call(FunctionCallInfo fcinfo)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, 0);
	Oid relid = get_typ_typrelid(type);

	if (lj_registry_peek(relid) == NULL && !lj_is_lookup(relid))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("type %s is not that of a named lookup", format_type_be(type)),
			errhint(
				"Cast the first argument to the lookup's name, as in NULL::country or ROW(...)::country."));
	return relid;
}

/* As for a statement on the lookup, so that an auditor's hook hears of the call. */
static void
check_rights(const LjNamed *lookup, int flags)
{
	const LjDefinition *definition = &lookup->shape.definition;
	int ncolumns = lookup->shape.ncolumns;
	int ntested = definition->nkeys + list_length(definition->options.range);
	LjRights rights = {(flags & LJ_DELETES) ? ACL_DELETE : 0};

	if (flags & (LJ_RETURNS_ROWS | LJ_TAKES_KEY))
	{
		rights.modes |= ACL_SELECT;
		rights.selected =
			lj_column_set(definition, 0, (flags & LJ_RETURNS_ROWS) ? ncolumns : ntested);
	}
	if (flags & LJ_INSERTS)
	{
		rights.modes |= ACL_INSERT;
		rights.inserted = lj_column_set(
			definition, 0, (flags & LJ_TAKES_KEY) ? definition->nidentity : ncolumns);
	}
	if (flags & LJ_UPDATES)
	{
		rights.modes |= ACL_UPDATE;
		rights.updated =
			lj_column_set(definition, Min(definition->nidentity, ncolumns - 1), ncolumns);
	}
	if (!lj_check_permissions(definition->relid, rights, true))
		lj_report_no_right(definition);
	if (flags & (LJ_INSERTS | LJ_DELETES))
		lj_check_writable(lookup);
}

static LjArguments *
prepare_arguments(FunctionCallInfo fcinfo, LjShape *shape, int flags)
{
	const LjDefinition *definition = &shape->definition;
	int count = PG_NARGS() - 1;
	Oid types[LJ_MAX_KEY_COLUMNS];

	if ((count != definition->nidentity &&
		 !((flags & LJ_NEEDS_NO_POINT) && count == definition->nkeys)) ||
		get_fn_expr_variadic(fcinfo->flinfo))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg_plural("lookup \"%s\" takes %d key argument, not %d",
						  "lookup \"%s\" takes %d key arguments, not %d",
						  definition->nidentity, definition->name, definition->nidentity,
						  count),
			definition->start < 0
				? errhint("Give a value for each of %s.",
						  lj_describe_columns(definition, NULL, definition->nkeys))
				: errhint(
					  "Give a value for each key column, and then the point to find in its range."));
	for (int i = 0; i < count; i++)
		types[i] = get_fn_expr_argtype(fcinfo->flinfo, i + 1);
	return lj_arguments_create(shape, types, count);
}

/* Older state is left in place, because a call further up the stack may be using it. */
static void
bind_lookup(LjCallSite *call, FunctionCallInfo fcinfo, LjNamed *lookup, int flags)
{
	int natts = lookup->shape.definition.attributes->natts;
	MemoryContext old = MemoryContextSwitchTo(call->context);

	if (flags & LJ_TAKES_KEY)
		call->arguments = prepare_arguments(fcinfo, &lookup->shape, flags);
	call->values = palloc(natts * sizeof(Datum));
	call->nulls = palloc(natts * sizeof(bool));
	call->defaults = NULL;
	call->prefetching = lj_prefetching_access(lookup, fcinfo->flinfo);
	call->lookup = lookup;
	call->serial = lookup->serial;
	MemoryContextSwitchTo(old);
}

LjCallSite *
lj_call_prepare(FunctionCallInfo fcinfo, int flags)
{
	FmgrInfo *flinfo = fcinfo->flinfo;
	LjCallSite *call = flinfo->fn_extra;
	Oid relid = lookup_of_call(fcinfo);
	LjNamed *lookup;
	uint64 epoch;

	if (call == NULL)
	{
		call = flinfo->fn_extra =
			MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(LjCallSite));
		call->context = flinfo->fn_mcxt;
	}
	call->epoch = 0;

	/* Taking a lock may bring invalidations, so the next call must look again. */
	epoch = lj_epoch;
	lookup =
		(flags & LJ_INSERTS) ? lj_registry_open_to_write(relid) : lj_registry_open(relid);
	check_rights(lookup, flags);
	if (call->serial != lookup->serial)
		bind_lookup(call, fcinfo, lookup, flags);
	call->constrained = lj_has_constraints(lookup);
	call->user = GetUserId();
	call->statement = GetCurrentStatementStartTimestamp();
	call->epoch = epoch;
	return call;
}

static void
prepare_defaults(LjCallSite *call)
{
	const LjDefinition *definition = &call->lookup->shape.definition;
	Relation relation = table_open(definition->relid, NoLock);
	MemoryContext old;
	ExprState **defaults;

	if (call->defaults_context == NULL)
		call->defaults_context = AllocSetContextCreate(
			call->context, "lookupjoin defaults", ALLOCSET_SMALL_SIZES);
	call->defaults = NULL;
	MemoryContextReset(call->defaults_context);
	old = MemoryContextSwitchTo(call->defaults_context);

	defaults = palloc0(definition->attributes->natts * sizeof(ExprState *));
	for (int i = definition->nkeys; i < definition->columns->natts; i++)
	{
		AttrNumber attnum = definition->attribute_of[i];
		Expr *value = (Expr *) build_column_default(relation, attnum);

		if (value != NULL &&
			!TupleDescAttr(RelationGetDescr(relation), attnum - 1)->attgenerated)
			defaults[attnum - 1] = ExecInitExpr(expression_planner(value), NULL);
	}
	call->econtext = makeNode(ExprContext);
	call->econtext->ecxt_per_query_memory = call->defaults_context;
	call->defaults = defaults;
	call->defaults_epoch = lj_catalog_epoch;
	MemoryContextSwitchTo(old);
	table_close(relation, NoLock);
}

/* Fills the call's row with the columns' defaults, allocated in the current context. */
void
lj_call_fill_defaults(LjCallSite *call)
{
	if (call->defaults == NULL || call->defaults_epoch != lj_catalog_epoch)
		prepare_defaults(call);
	call->econtext->ecxt_per_tuple_memory = CurrentMemoryContext;
	for (int i = 0; i < call->lookup->shape.definition.attributes->natts; i++)
	{
		call->nulls[i] = true;
		if (call->defaults[i] != NULL)
			call->values[i] =
				ExecEvalExpr(call->defaults[i], call->econtext, &call->nulls[i]);
	}
}

LjVersioner *
lj_call_versioner(LjCallSite *call)
{
	MemoryContext old;

	if (call->versions_epoch == call->epoch)
		return &call->versioner;
	if (call->versions_context == NULL)
		call->versions_context = lj_memory_context(call->context);
	MemoryContextReset(call->versions_context);
	old = MemoryContextSwitchTo(call->versions_context);
	lj_versioner_init(&call->versioner, call->lookup);
	MemoryContextSwitchTo(old);
	call->versions_epoch = call->epoch;
	return &call->versioner;
}
