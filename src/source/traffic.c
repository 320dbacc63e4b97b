/*
 * traffic.c
 *		Counts what a request has cost, where its rows do not show that.
 *
 * A leaf that is a join or a subquery may make several remote queries, some of them the
 * requests of lookup joins in its plan, and read many rows to return few.
 */
#include "postgres.h"

#include "executor/instrument.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "source/ask.h"

LjTraffic lj_all_traffic;

/* Does a scan use an index, but not for the keys? */
static bool
filters_keys_afterwards(const Plan *plan)
{
	List *searched;

	if (IsA(plan, IndexScan))
		searched = ((const IndexScan *) plan)->indexqual;
	else if (IsA(plan, IndexOnlyScan))
		searched = ((const IndexOnlyScan *) plan)->indexqual;
	else if (IsA(plan, BitmapHeapScan))
		searched = ((const BitmapHeapScan *) plan)->bitmapqualorig;
	else
		return false;
	return lj_filter_columns((Node *) searched) == 0 &&
		   lj_filter_columns((Node *) plan->qual) != 0;
}

/* Adds up the local tables that a request reads whole to find its keys. */
bool
lj_count_local_scans(PlanState *state, LjTraffic *traffic)
{
	/* Of another extension's scan, only the cost tells anything. */
	bool is_opaque =
		IsA(state, CustomScanState) && ((Scan *) state->plan)->scanrelid != 0;

	if (is_opaque || IsA(state, SeqScanState) || filters_keys_afterwards(state->plan))
		traffic->scanned += state->plan->total_cost / (2 * cpu_tuple_cost);
	return !is_opaque && planstate_tree_walker(state, lj_count_local_scans, traffic);
}

/* Adds up what the foreign scans of a plan that counts its rows have done. */
bool
lj_count_foreign_scans(PlanState *state, LjTraffic *traffic)
{
	const Instrumentation *counts = state->instrument;

	if (IsA(state, ForeignScanState))
	{
		traffic->rows += counts->ntuples + counts->tuplecount + counts->nfiltered1;
		traffic->requests += counts->nloops + counts->running;
	}
	return planstate_tree_walker(state, lj_count_foreign_scans, traffic);
}
