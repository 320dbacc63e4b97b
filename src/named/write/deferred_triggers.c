/*
 * deferred_triggers.c
 *		Lets a write in a security-restricted operation meet deferred constraints.
 *
 * PostgreSQL defers no trigger there, since at commit it would run outside the operation:
 * the owner's code with the caller's rights, or under the caller's search path.  That is
 * no danger with the server's own checks of foreign keys and unique indexes.  So in the
 * statements that such a write runs:
 *
 * - Any other deferrable trigger is made immediate, in the executor's copy of it.
 * - The restriction is lifted for the one step in which a finished statement's events are
 *   sorted into due and deferred.  Whichever trigger is called first puts it back.
 *
 * Where neither applies, the restriction stays, and PostgreSQL refuses to defer.
 */
#include "postgres.h"

#include "access/genam.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "named/freshness/own_writes.h"
#include "named/write/upsert.h"

static bool writing = false;

static void
set_restricted(bool restricted)
{
	Oid user;
	int context;

	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(user, restricted ? context | SECURITY_RESTRICTED_OPERATION
											: context & ~SECURITY_RESTRICTED_OPERATION);
}

/* Is it one of the server's checks, which runs no user's code as the current user? */
static bool
may_wait(const Trigger *trigger)
{
	Relation index;
	bool plain;

	if (RI_FKey_trigger_type(trigger->tgfoid) != RI_TRIGGER_NONE)
		return true;
	if (trigger->tgfoid != F_UNIQUE_KEY_RECHECK || !OidIsValid(trigger->tgconstrindid))
		return false;
	index = index_open(trigger->tgconstrindid, AccessShareLock);
	plain = RelationGetIndexExpressions(index) == NIL &&
			RelationGetIndexPredicate(index) == NIL;
	index_close(index, AccessShareLock);
	return plain;
}

/* Rows are routed to partitions only once the statement runs. */
static List *
written_tables(EState *estate)
{
	return list_concat_copy(estate->es_opened_result_relations,
							estate->es_tuple_routing_result_relations);
}

static List *
deferrable_triggers(EState *estate)
{
	List *triggers = NIL;

	foreach_ptr(ResultRelInfo, result_rel_info, written_tables(estate))
	{
		TriggerDesc *desc = result_rel_info->ri_TrigDesc;

		for (int i = 0; desc != NULL && i < desc->numtriggers; i++)
		{
			if (desc->triggers[i].tgdeferrable)
				triggers = lappend(triggers, &desc->triggers[i]);
		}
	}
	return triggers;
}

/*
 * Not if its events are another statement's to sort, as those of a cascade are, nor if
 * finishing it runs the rest of a WITH clause.
 */
static bool
can_lift(EState *estate)
{
	return !(estate->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS) &&
		   estate->es_auxmodifytables == NIL;
}

/* For a statement that has started. */
void
lj_deferred_adjust(QueryDesc *query)
{
	if (!writing || !InSecurityRestrictedOperation())
		return;
	foreach_ptr(Trigger, trigger, deferrable_triggers(query->estate))
		if (!can_lift(query->estate) || !may_wait(trigger))
			trigger->tgdeferrable = trigger->tginitdeferred = false;
}

static bool
should_lift(EState *estate)
{
	List *triggers = deferrable_triggers(estate);
	ListCell *cell;

	foreach(cell, triggers)
	{
		if (!may_wait(lfirst(cell)))
			return false;
	}
	return triggers != NIL && can_lift(estate);
}

/* Stands in for a trigger's function until its first call. */
static Datum
restrict_and_call(PG_FUNCTION_ARGS)
{
	FmgrInfo *function = fcinfo->flinfo;

	set_restricted(true);
	fmgr_info_cxt(function->fn_oid, function, function->fn_mcxt);
	return FunctionCallInvoke(fcinfo);
}

static void
intercept_triggers(EState *estate, Relation table)
{
	ResultRelInfo *target =
		ExecGetTriggerResultRel(estate, RelationGetRelid(table), NULL);
	TriggerDesc *desc = target->ri_TrigDesc;

	for (int i = 0; desc != NULL && i < desc->numtriggers; i++)
		target->ri_TrigFunctions[i] = (FmgrInfo){.fn_addr = restrict_and_call,
												 .fn_oid = desc->triggers[i].tgfoid,
												 .fn_mcxt = estate->es_query_cxt};
}

/*
 * Before a statement's AFTER triggers are fired or queued.  If this returns true, call
 * lj_deferred_restrict() afterwards.  An error puts the restriction back by itself.
 */
bool
lj_deferred_lift(QueryDesc *query)
{
	if (!writing || !InSecurityRestrictedOperation() || !should_lift(query->estate))
		return false;
	foreach_ptr(ResultRelInfo, result_rel_info, written_tables(query->estate))
		intercept_triggers(query->estate, result_rel_info->ri_RelationDesc);
	set_restricted(false);
	return true;
}

void
lj_deferred_restrict(void)
{
	set_restricted(true);
}

/* SPI_execute_plan(), for a statement that writes a source.  See lj_write_author. */
int
lj_deferred_execute(uint64 author, SPIPlanPtr plan, Datum *values, const char *nulls)
{
	bool was_writing = writing;
	volatile int result = 0;

	writing = true;
	lj_write_author = author;
	PG_TRY();
	{
		result = SPI_execute_plan(plan, values, nulls, false, 0);
	}
	PG_FINALLY();
	{
		writing = was_writing;
		lj_write_author = 0;
	}
	PG_END_TRY();
	return result;
}
