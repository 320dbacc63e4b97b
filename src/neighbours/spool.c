/*
 * spool.c
 *		Keeps a statement's rows from another extension until its lookups are done.
 *
 * An extension that takes a statement's rows, to send them to other servers, keeps its
 * connections busy from the first row to the last.  A lookup of one of its tables needs
 * those connections, at any row.  So such a statement is run to its end first.
 */
#include "postgres.h"

#include "executor/tstoreReceiver.h"
#include "foreign/foreign.h"
#include "miscadmin.h"

#include "named/freshness/survey.h"
#include "named/rows/registry.h"
#include "neighbours/neighbours.h"
#include "safety/plan_tree.h"
#include "safety/statement.h"

static void
collect_exprs(Plan *plan, List **exprs)
{
	ListCell *cell;

	check_stack_depth();
	if (plan == NULL)
		return;
	*exprs = lappend(
		*exprs, list_make3(plan->targetlist, plan->qual, lj_plan_special_exprs(plan)));
	foreach(cell, lj_plan_children(plan))
		collect_exprs(*(Plan **) lfirst(cell), exprs);
}

static LjDependencies
survey_plan(const PlannedStmt *statement)
{
	List *exprs = NIL;
	ListCell *cell;

	collect_exprs(statement->planTree, &exprs);
	foreach(cell, statement->subplans)
		collect_exprs(lfirst(cell), &exprs);
	return lj_survey_dependencies((Node *) exprs);
}

/*
 * To keep its rows when a reload fails takes a subtransaction: see lj_may_attempt().  The
 * statement may never reach the lookup, so we go by what is known without opening it.
 */
static bool
needs_free_connections(Oid relid)
{
	const LjNamed *lookup = lj_registry_peek(relid);

	if (lookup == NULL || lj_options(lookup)->simple)
		return lookup == NULL;
	return lookup->origin.fingerprint.hash == 0 || lookup->origin.suspect ||
		   lookup->checked != lj_catalog_epoch ||
		   lookup->origin.fingerprint.has_own_scan || lj_options(lookup)->keeps_on_error;
}

/* By a scan, or by a function at any depth.  One that builds queries may use any. */
static bool
uses_such_a_lookup(const PlannedStmt *statement)
{
	LjDependencies found;

	if (!OidIsValid(get_foreign_data_wrapper_oid("lookupjoin", true)))
		return false;
	found = survey_plan(statement);
	if (found.needs.flags & LJ_NEEDS_UNKNOWN)
		return true;
	foreach_oid(relid, list_concat(list_concat(found.relations, found.guessed),
								   statement->relationOids))
		if (lj_is_lookup(relid) && needs_free_connections(relid))
			return true;
	return false;
}

/* Before a statement is run.  If need be, it is given the spool as its receiver. */
LjSpool
lj_spool_begin(QueryDesc *query, uint64 count)
{
	LjSpool spool = {query->dest};
	MemoryContext old;

	if (count != 0 || query->operation != CMD_SELECT ||
		!lj_is_extensions_receiver(query->dest) ||
		!uses_such_a_lookup(query->plannedstmt))
		return spool;
	old = MemoryContextSwitchTo(query->estate->es_query_cxt);
	spool.rows = tuplestore_begin_heap(false, false, work_mem);
	query->dest = CreateDestReceiver(DestTuplestore);
	SetTuplestoreDestReceiverParams(query->dest, spool.rows, CurrentMemoryContext, false,
									NULL, NULL);
	MemoryContextSwitchTo(old);
	return spool;
}

/* For a spool that has rows: gives them to the statement's own receiver. */
void
lj_spool_pass_on(LjSpool spool, QueryDesc *query)
{
	MemoryContext old = MemoryContextSwitchTo(query->estate->es_query_cxt);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(query->tupDesc, &TTSOpsMinimalTuple);
	DestReceiver *receiver = query->dest = spool.receiver;

	receiver->rStartup(receiver, query->operation, query->tupDesc);
	while (tuplestore_gettupleslot(spool.rows, true, false, slot) &&
		   receiver->receiveSlot(slot, receiver))
		CHECK_FOR_INTERRUPTS();
	receiver->rShutdown(receiver);
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(spool.rows);
	MemoryContextSwitchTo(old);
}
