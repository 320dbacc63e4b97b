/*
 * filter_watch.c
 *		Looks after the key filter in a request's running plan.
 *
 * A wrapper may keep the key filter to itself and send its whole table, of which the scan
 * then shows us nothing.  So we count the rows that it drops.  The scan's filter is never
 * overruled: a row that it rejects goes no further.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"

#include "safety/plan_tree.h"
#include "source/ask.h"

/* Stands in for the filter of a foreign scan, when that has some of the key filter. */
typedef struct Watch
{
	ExprState state;
	ExprState *whole;
	ExprState *keys;
	ForeignScanState *top; /* set if the scan is all of the plan */
	FdwRoutine *routine;   /* its own */
	LjDropped dropped;
	void *arg;
} Watch;

static List *
key_clauses(const PlanState *state)
{
	List *clauses = NIL;
	ListCell *cell;

	foreach(cell, state->plan->qual)
		if (lj_filter_columns(lfirst(cell)) != 0)
			clauses = lappend(clauses, lfirst(cell));
	return clauses;
}

/* Does a filter of this node narrow what is read?  Of some wrappers we cannot tell. */
static bool
filters_at_source(PlanState *state)
{
	switch (nodeTag(state))
	{
		case T_SeqScanState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
			return true;
		case T_CustomScanState:
			return ((Scan *) state->plan)->scanrelid != 0;
		case T_ForeignScanState:
			return !lj_wrapper_of(lj_first_table_of((ForeignScan *) state->plan,
													state->state->es_range_table)
									  ->relid)
						->open_plans;
		default:
			return false;
	}
}

static bool
find_stuck(PlanState *state, uint32 *columns)
{
	Plan *plan = state->plan;
	uint32 own = lj_filter_columns((Node *) plan->qual);

	if (IsA(plan, NestLoop) || IsA(plan, MergeJoin) || IsA(plan, HashJoin))
		own |= lj_filter_columns((Node *) ((Join *) plan)->joinqual);
	if (own != 0 && !filters_at_source(state))
		*columns |= own;
	return planstate_tree_walker(state, find_stuck, columns);
}

/* The key columns whose filter has not got down to a table, somewhere in a plan. */
uint32
lj_find_stuck_columns(PlanState *top)
{
	uint32 columns = 0;

	find_stuck(top, &columns);
	return columns;
}

static bool
reorder_filter(PlanState *state, void *context)
{
	List *keys = key_clauses(state);

	if (keys != NIL && list_length(keys) < list_length(state->plan->qual))
		state->qual = ExecInitQual(
			list_concat(list_difference_ptr(state->plan->qual, keys), keys), state);
	return planstate_tree_walker(state, reorder_filter, context);
}

/* The planner puts the cheapest filter first, even if a dearer one has to guard it. */
void
lj_put_key_filter_last(PlanState *top)
{
	reorder_filter(top, NULL);
}

static TupleTableSlot *
no_more_rows(ForeignScanState *scan)
{
	return ExecClearTuple(scan->ss.ss_ScanTupleSlot);
}

static FdwRoutine ended_routine = {T_FdwRoutine, .IterateForeignScan = no_more_rows};

/* Only the top scan is cut short, since a node above would take a part for the whole. */
static Datum
watch_filter(ExprState *state, ExprContext *econtext, bool *isnull)
{
	Watch *watch = (Watch *) state;
	bool passes = ExecQual(watch->whole, econtext);

	if (!passes && !ExecQual(watch->keys, econtext) && !watch->dropped(watch->arg) &&
		watch->top != NULL)
		watch->top->fdwroutine = &ended_routine;
	*isnull = false;
	return BoolGetDatum(passes);
}

static bool
install_watch(PlanState *state, const Watch *model)
{
	List *clauses = IsA(state, ForeignScanState) ? key_clauses(state) : NIL;

	if (clauses != NIL)
	{
		Watch *watch = palloc(sizeof(Watch));

		*watch = *model;
		watch->state = *state->qual;
		watch->state.evalfunc = watch_filter;
		watch->whole = state->qual;
		watch->keys = ExecInitQual(clauses, state);
		watch->routine = ((ForeignScanState *) state)->fdwroutine;
		if ((PlanState *) watch->top != state)
			watch->top = NULL;
		state->qual = &watch->state;
	}
	return planstate_tree_walker(state, install_watch, unconstify(Watch *, model));
}

void
lj_watch_key_filter(PlanState *top, LjDropped dropped, void *arg)
{
	Watch model = {.top = (ForeignScanState *) top, .dropped = dropped, .arg = arg};

	install_watch(top, &model);
}

/* Must precede the end of the plan's executor. */
void
lj_end_watch(PlanState *top)
{
	if (top->qual != NULL && top->qual->evalfunc == watch_filter)
		((ForeignScanState *) top)->fdwroutine = ((Watch *) top->qual)->routine;
}
