/*
 * loops.c
 *		Covers the foreign scans of a statement that a function or a loop keeps running.
 *
 * That is done as the statement starts, to a copy of its plan.  So the planner and the
 * plan cache know nothing of it, and the first runs in a transaction are PostgreSQL's
 * own.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"

#include "correlated/loops/kept_scan.h"
#include "correlated/loops/loops.h"
#include "correlated/loops/site.h"
#include "correlated/rewrite.h"
#include "join/plan/plan.h"
#include "join/plan/restate/restate.h"
#include "lookup/totals.h"
#include "safety/statement.h"

/* So many statements in a transaction read a foreign table before any is covered. */
#define FREE_RUNS 3

/* By the table's OID.  Tables that share a counter are only covered a little sooner. */
static uint8 runs[64];
static bool has_runs;

typedef struct Cover
{
	PlannedStmt *statement;
	bool runs_at_once;
	bool has_covered;
} Cover;

static bool
can_cover(const PlannedStmt *statement, const ForeignScan *scan)
{
	foreach_ptr(const PlanRowMark, mark, statement->rowMarks)
		if (bms_is_member((int) mark->rti, scan->fs_relids))
			return false;
	return list_length(scan->fdw_exprs) <= LJ_MAX_INPUTS &&
		   lj_is_plain_remote_scan(statement, scan);
}

/*
 * Other nodes of ours know what is below them.  A LookupTotals runs its child for a key
 * that has few rows, but looks for the child's scans before that, so they must be
 * started.
 */
static void
cover_below(Cover *cover, const Plan *parent, Plan **slot, int most_rows)
{
	Plan *plan = *slot;
	PlannedStmt *statement = cover->statement;
	ListCell *cell;

	check_stack_depth();
	if (plan == NULL || (IsA(plan, CustomScan) && !lj_plan_is(plan, LJ_TOTALS_NAME)))
		return;
	cover->runs_at_once &= !IsA(plan, CustomScan);
	foreach_ptr(SubPlan, subplan,
				statement->subplans != NIL ? lj_plan_subplans(plan) : NIL)
		cover_below(cover, NULL, lj_subplan_slot(statement, subplan->plan_id),
					lj_rows_read_by(subplan));
	foreach(cell, lj_plan_open_children(plan))
		cover_below(cover, plan, lfirst(cell), lj_rows_taken(plan, most_rows));
	if (IsA(plan, ForeignScan) && can_cover(statement, (ForeignScan *) plan))
	{
		*slot = lj_make_kept_scan(statement, parent, (ForeignScan *) plan, most_rows,
								  cover->runs_at_once);
		cover->has_covered = true;
	}
}

/* Counts a statement.  A restated subquery has its own ways with foreign scans. */
static bool
is_run_often(const PlannedStmt *statement)
{
	bool is_often = false;

	foreach_ptr(const RangeTblEntry, rte, statement->rtable)
	{
		uint8 *count = &runs[rte->relid % lengthof(runs)];

		if (lj_side_number(rte) != 0)
			return false;
		if (rte->relkind != RELKIND_FOREIGN_TABLE)
			continue;
		is_often |= *count == FREE_RUNS;
		*count = Min(*count + 1, FREE_RUNS);
		has_runs = true;
	}
	return is_often;
}

/* EXPLAIN ANALYZE shows the same plan each time. */
static bool
is_in_routine(const QueryDesc *query)
{
	return lj_sends_to_routine(query) ||
		   (lj_nesting > 0 && query->instrument_options == 0 && !lj_is_plan_run(query));
}

/*
 * For a statement that is about to start.  Returns NULL, or the one
 * to start in its place, which has a memory context of its own.
 */
PlannedStmt *
lj_cover_scans(const QueryDesc *query, int flags)
{
	Cover cover = {.runs_at_once = lj_sends_to_routine(query)};
	MemoryContext context;
	MemoryContext old;

	if (lj_enabled == LJ_ENABLED_OFF || !lj_direct_remote_read ||
		(lj_mode != LJ_MODE_AUTO && lj_mode != LJ_MODE_CACHED) ||
		(flags & EXEC_FLAG_EXPLAIN_ONLY) || query->plannedstmt->parallelModeNeeded ||
		IsInParallelMode() || lj_site_is_busy || lj_is_quiet || !is_in_routine(query) ||
		!is_run_often(query->plannedstmt))
		return NULL;
	context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin plan",
									ALLOCSET_DEFAULT_SIZES);
	old = MemoryContextSwitchTo(context);
	cover.statement = palloc(sizeof(PlannedStmt));
	*cover.statement = *query->plannedstmt;
	cover.statement->planTree = copyObject(cover.statement->planTree);
	cover.statement->subplans = copyObject(cover.statement->subplans);
	cover_below(&cover, NULL, &cover.statement->planTree, LJ_ROWS_OF_STATEMENT);
	MemoryContextSwitchTo(old);
	if (cover.has_covered)
		return cover.statement;
	MemoryContextDelete(context);
	return NULL;
}

/* A transaction that ends inside a statement is one of a procedure's. */
static void
transaction_event(XactEvent event, void *unused)
{
	bool goes_on = lj_nesting > 0;

	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE ||
		event == XACT_EVENT_ABORT)
		lj_end_guesses_level(1, event != XACT_EVENT_ABORT);
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT &&
		event != XACT_EVENT_PREPARE)
		return;
	if (!goes_on)
		lj_forget_probed();
	if (!has_runs)
		return;
	lj_end_remote_sessions();
	lj_end_sites_transaction(event != XACT_EVENT_ABORT, goes_on);
	if (!goes_on)
		memset(runs, 0, sizeof(runs));
	has_runs = goes_on;
}

static void
subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
					 void *unused)
{
	bool commit = event == SUBXACT_EVENT_COMMIT_SUB;

	if (!commit && event != SUBXACT_EVENT_ABORT_SUB)
		return;
	lj_end_guesses_level(GetCurrentTransactionNestLevel(), commit);
	lj_end_sites_level(GetCurrentTransactionNestLevel(), commit);
}

void
lj_loops_init(void)
{
	lj_remote_sessions_init();
	lj_guessed_probes_init();
	RegisterXactCallback(transaction_event, NULL);
	RegisterSubXactCallback(subtransaction_event, NULL);
}
