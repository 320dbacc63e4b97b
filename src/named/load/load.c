/*
 * load.c
 *		Writes the rows of a query into a named lookup.  job.h lists the steps.
 *
 * The lock of version_search.c is taken before the query runs, so that both it and the
 * comparison see what an earlier load has left.  Nothing needs undoing after an error.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "named/rows/source_checks.h"
#include "named/catalog/conversion.h"
#include "named/load/job.h"
#include "named/load/load.h"
#include "named/write/versions.h"
#include "named/write/write.h"
#include "safety/expression.h"
#include "safety/statement.h"

static void
check_call(const LjNamed *lookup, const LjLoadCall *call)
{
	const LjDefinition *definition = &lookup->shape.definition;

	if (lj_keeps_versions(definition))
	{
		lj_check_versioned(lookup, "load");
		if (call->complete && call->as_of.isnull)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"complete\" needs \"as_of\" for lookup \"%s\"",
					   definition->name),
				errhint(
					"Give the point at which absent members end, such as current_date."));
	}
	else if (call->complete && definition->nkeys > 0 && definition->start >= 0 &&
			 !definition->options.by_prefix)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"complete\" cannot be used on lookup \"%s\"", definition->name),
				errdetail("Its \"range\" has no end column in which to close a member."));
}

static void
take_as_of(LjLoadJob *job, const LjLoadCall *call)
{
	LjValues row = lj_values_create(job->shape);
	int start = job->definition->start;

	job->as_of.isnull = call->as_of.isnull || start < 0;
	if (job->as_of.isnull)
		return;
	job->as_of.value = lj_assign_point(&job->rules, call->as_of_type, call->as_of.value);
	lj_set_value(row, start, job->as_of);
	lj_check_start(job->shape, row);
}

static void
take_now(LjLoadJob *job)
{
	Oid type = lj_confirms_as_of(job) ? lj_start_type(job->definition) : InvalidOid;
	NullableDatum now = {TimestampTzGetDatum(GetCurrentTransactionStartTimestamp())};

	job->now.isnull = true;
	if (type != DATEOID && type != TIMESTAMPOID && type != TIMESTAMPTZOID)
		return;
	if (type != TIMESTAMPTZOID)
		now.value = DirectFunctionCall1(
			type == DATEOID ? timestamptz_date : timestamptz_timestamp, now.value);
	if (lj_compare_starts(&job->shape->bounds, job->as_of, now) <= 0)
		job->now = now;
}

/* A deletion may then cascade to rows that the load has yet to point elsewhere. */
static bool
refers_to_itself(Relation table)
{
	foreach_ptr(ForeignKeyCacheInfo, key, RelationGetFKeyList(table))
		if (key->confrelid == RelationGetRelid(table))
			return true;
	return false;
}

static bool
may_change_rows(Relation parent)
{
	bool may_change = parent->rd_rules != NULL;

	foreach_oid(relid,
				find_all_inheritors(RelationGetRelid(parent), AccessShareLock, NULL))
	{
		Relation table = table_open(relid, NoLock);

		may_change |= lj_fires_between_rows(table);
		table_close(table, NoLock);
	}
	return may_change;
}

/* A foreign key has triggers too. */
static bool
may_delete_freely(Relation parent)
{
	bool may = parent->rd_rules == NULL;

	foreach_oid(relid,
				find_all_inheritors(RelationGetRelid(parent), AccessShareLock, NULL))
	{
		Relation table = table_open(relid, NoLock);
		const TriggerDesc *triggers = table->trigdesc;

		for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
			may &= !TRIGGER_FOR_DELETE(triggers->triggers[i].tgtype);
		table_close(table, NoLock);
	}
	return may;
}

static void
compute_blank(LjLoadJob *job)
{
	job->blank = lj_job_create_row(job);
	for (int i = 0; i < job->shape->ncolumns; i++)
		if (job->defaults[i] != NULL &&
			lj_is_immutable(job->rules.columns[i].default_value))
			lj_set_value(job->blank, i,
						 lj_operand_evaluate(job->defaults[i], job->econtext,
											 (NullableDatum){0, true}));
}

/* Once it is known which columns the query has. */
static void
compile_defaults(LjLoadJob *job)
{
	LjReaderScope scope;

	job->defaults = palloc0(job->shape->ncolumns * sizeof(ExprState *));
	lj_job_become_writer(job, &scope);
	for (int i = job->definition->nidentity; i < job->shape->ncolumns; i++)
	{
		Node *value = job->rules.columns[i].default_value;

		if (value != NULL)
			job->defaults[i] =
				lj_operand_compile(lj_convert_column(job->definition, i, value));
	}
	if (job->definition->confirmed >= 0)
		compute_blank(job);
	lj_job_become_caller(job, &scope);
}

static void
init_job(LjLoadJob *job, LjNamed *lookup, const LjLoadCall *call)
{
	const LjDefinition *definition = &lookup->shape.definition;

	*job = (LjLoadJob){.lookup = lookup,
					   .shape = &lookup->shape,
					   .definition = definition,
					   .source = lookup->origin.relid,
					   .context = CurrentMemoryContext,
					   .versioned = lj_keeps_versions(definition),
					   .complete = call->complete,
					   .rejects_relid = call->rejects,
					   .run_length = PG_INT32_MAX,
					   .econtext = lj_operand_context()};
	job->scratch =
		AllocSetContextCreate(job->context, "lookupjoin member", ALLOCSET_DEFAULT_SIZES);
	job->member_key =
		job->versioned || definition->start < 0 ? job->shape->key : job->shape->identity;
	if (definition->inferred >= 0)
		job->own_flag = bms_make_singleton(definition->inferred);
	if (OidIsValid(call->rejects))
		job->rejects = lj_rejects_create(job->context);
	lj_rules_init(&job->rules, lookup);
	if (job->versioned && !definition->options.simple)
		lj_check_source_of_versions(definition, lookup->origin.relid);
	take_as_of(job, call);
	take_now(job);
}

static void
write_members(void *job)
{
	lj_write_sorted(job);
}

static void
name_lookup(void *name)
{
	errcontext("load of lookup \"%s\"", (const char *) name);
}

/* Fills in the counts, by LjOutcome.  The caller has checked the privileges. */
void
lj_load_dimension(LjNamed *lookup, const LjLoadCall *call, int64 counts[LJ_OUTCOME_COUNT])
{
	const LjDefinition *definition = &lookup->shape.definition;
	ErrorContextCallback errors = {error_context_stack, name_lookup, definition->name};
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin load",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	Relation source = NULL;
	Relation own;
	LjLoadJob job;

	check_stack_depth();
	check_call(lookup, call);
	lj_origin_check_idle(lookup);

	/* While they are open, neither the query nor a trigger can alter them. */
	own = table_open(definition->relid, NoLock);
	if (!definition->options.simple)
	{
		lj_lock_writers(lookup, "load()");
		if (lj_keeps_versions(definition))
			lj_check_not_loading(lookup);
		source = table_open(lookup->origin.relid, RowExclusiveLock);
	}
	error_context_stack = &errors;
	init_job(&job, lookup, call);
	lj_read_input(&job, call->query);
	compile_defaults(&job);
	if (source != NULL)
	{
		job.has_triggers = may_change_rows(source);
		job.deletes_freely = may_delete_freely(source);
		job.deletes_last = !job.versioned && refers_to_itself(source);
		job.screen = lj_screen_create(&job, source);
	}
	lj_compare_finish(&job);
	lj_call_as_loader(lookup, write_members, &job);
	lj_progress_end(&job.progress);
	error_context_stack = errors.previous;

	memcpy(counts, job.counts, sizeof(job.counts));
	if (source != NULL)
		table_close(source, NoLock);
	table_close(own, NoLock);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}
