/*
 * statement.c
 *		The statements that are running: how each is run, and where its rows go.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/rel.h"

#include "safety/statement.h"

LjRunning *lj_running;

/* SPI goes on with no statement but a cursor's. */
static LjPace
pace_of(const LjRunning *run)
{
	if (run->count == 0)
		return LJ_PACE_TO_END;
	if (run->query->dest->mydest == DestSPI &&
		(run->portal == NULL || run->portal->queryDesc != run->query))
		return LJ_PACE_FIRST_ROWS;
	return LJ_PACE_SUSPENDABLE;
}

/* If we cannot tell, it may be suspended. */
LjPace
lj_statement_pace(const EState *estate)
{
	for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
		if (run->query->estate == estate)
			return pace_of(run);
	return LJ_PACE_SUSPENDABLE;
}

/* Is it none of PostgreSQL's own, whichever of those it says it is? */
bool
lj_is_extensions_receiver(const DestReceiver *receiver)
{
	DestReceiver *model = CreateDestReceiver(receiver->mydest);
	bool differs = receiver->rDestroy != model->rDestroy;

	model->rDestroy(model);
	return differs;
}

/* Is any running statement sending its rows to such a receiver? */
bool
lj_sends_to_extension(void)
{
	for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
		if (lj_is_extensions_receiver(run->query->dest))
			return true;
	return false;
}

/* For a statement that is starting.  Its plan may be a cached one, and stays as it is. */
void
lj_run_without_workers(EState *estate)
{
	PlannedStmt *copy = MemoryContextAlloc(estate->es_query_cxt, sizeof(PlannedStmt));

	*copy = *estate->es_plannedstmt;
	copy->parallelModeNeeded = false;
	estate->es_plannedstmt = copy;
}

/* COPY FROM and TRUNCATE write without an executor.  An unknown name gives InvalidOid. */
List *
lj_targets_of_utility(Node *command)
{
	List *names = NIL;
	List *relids = NIL;
	ListCell *cell;

	if (IsA(command, CopyStmt) && ((CopyStmt *) command)->is_from)
		names = list_make1(((CopyStmt *) command)->relation);
	else if (IsA(command, TruncateStmt))
		names = ((TruncateStmt *) command)->relations;
	foreach(cell, names)
		relids = lappend_oid(relids, RangeVarGetRelid(lfirst(cell), NoLock, true));
	return relids;
}

/* Does a write run triggers for each row?  AFTER triggers wait for its end. */
bool
lj_fires_between_rows(Relation table)
{
	const TriggerDesc *triggers = table->trigdesc;

	return triggers != NULL &&
		   (triggers->trig_insert_before_row || triggers->trig_insert_instead_row ||
			triggers->trig_update_before_row || triggers->trig_update_instead_row ||
			triggers->trig_delete_before_row || triggers->trig_delete_instead_row);
}
