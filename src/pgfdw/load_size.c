/*
 * load_size.c
 *		Finds out how many remote rows a load by the statement's own plan would take.
 *
 * The rows of a join or an aggregate say little of that.  So each remote query of the
 * plan is asked whether it has more than so many.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "pgfdw/compose.h"
#include "pgfdw/pgfdw.h"
#include "safety/plan_tree.h"
#include "source/source.h"

#define QUERY_TEXT "lookupjoin request for the size of a lookup side"

typedef struct Question
{
	LjSource *source;
	Snapshot snapshot;
	double rows;
	bool tables_only;
} Question;

static bool
ignore_row(void *arg, Datum *values, bool *nulls)
{
	return true;
}

static bool
scan_size_is_evident(ForeignScanState *state, Oid user, Question *question,
					 bool *has_more)
{
	ForeignScan *scan = (ForeignScan *) state->ss.ps.plan;
	List *questions = NIL;
	bool may_time_out = false;

	foreach_oid(relid, lj_tables_of(scan, state->ss.ps.state->es_range_table))
		questions = lappend(questions, lj_make_inquiry(relid, user));
	question->source->traffic.requests +=
		lj_learn_remote_tables(questions, question->snapshot);
	foreach_ptr(LjInquiry, inquiry, questions)
	{
		const LjRemoteTable *table = inquiry->answer;

		if (scan->scan.scanrelid != 0 || table->why_unrepeatable != NULL)
			return lj_size_is_evident(table, scan->fdw_recheck_quals != NIL,
									  question->rows, has_more);
		may_time_out |= lj_may_time_out(table);
	}
	*has_more = true;
	return may_time_out || question->tables_only;
}

/* A query with parameters cannot be asked.  It counts as small, as it does in stock. */
static bool
scan_has_more_rows(ForeignScanState *state, Question *question)
{
	ForeignScan *scan = (ForeignScan *) state->ss.ps.plan;
	RangeTblEntry *rte = lj_first_table_of(scan, state->ss.ps.state->es_range_table);
	Oid user = lj_scan_user(scan, rte);
	PlannedStmt *plan;
	bool has_more;

	if (!lj_wrapper_of(rte->relid)->open_plans)
		return scan->scan.plan.plan_rows > question->rows;
	if (scan->fdw_exprs != NIL)
		return false;
	if (!OidIsValid(user))
		user = question->source->user;
	if (scan_size_is_evident(state, user, question, &has_more))
		return has_more;
	plan = lj_plan_remote_sql(rte->relid, user,
							  lj_sql_exceeding(lj_remote_sql_of(scan), question->rows),
							  list_make1_oid(INT4OID));
	question->source->traffic.requests++;
	return lj_plan_run_each(plan, QUERY_TEXT, question->snapshot, 1, ignore_row, NULL) >
		   0;
}

static bool
has_more_rows(PlanState *state, Question *question)
{
	return (IsA(state, ForeignScanState) &&
			scan_has_more_rows((ForeignScanState *) state, question)) ||
		   planstate_tree_walker(state, has_more_rows, question);
}

/*
 * Would any of the load's scans bring more than this many rows?  With tables_only, a
 * remote join or aggregate is taken to, since the answer could be dear.
 */
bool
lj_load_has_more_rows(LjSource *source, Snapshot snapshot, double rows, bool tables_only)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin size",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(scratch);
	bool more = has_more_rows(source->load_plan,
							  &(Question){source, snapshot, rows, tables_only});

	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	return more;
}
