/*
 * leash.c
 *		Bounds the work of reading a plan ahead, where its rows may never be wanted.
 *
 * One call of a scan with a filter can go through a whole table, and PostgreSQL cannot
 * suspend it.  So its filter is wrapped.  When the leash pulls, the wrapper lets a row
 * through that the filter has rejected, and the caller throws that row away.  This is
 * safe because no plan is read ahead here whose output can fail or have a lasting effect.
 * A LookupJoin that is read ahead stops by returning no row: see lj_queue_can_go_on().
 *
 * A postgres_fdw scan is read only as far as it has fetched.  Its next fetch is dear, and
 * could raise a remote error.
 *
 * Any other plan cannot be stopped.  It is read ahead only when the requests that were
 * made without doing so have cost as much as all of the plan would.
 */
#include "postgres.h"

#include "join/exec/node.h"
#include "pgfdw/connection.h"

/* Without a request to fill, reading ahead gains nothing beyond a page or two. */
#define PAGE_ROWS 256

/* With one, scan so many rows, and so many times those that have been needed. */
#define FREE_ROWS 1000
#define GROWTH 4

#define FREE_COST (5 * LJ_REQUEST_PLAN_COST)

typedef struct WrappedFilter
{
	ExprState state;
	ExprState *filter; /* the scan's own */
	PlanState *scan;
	LjLeash *leash;
} WrappedFilter;

/* Of a node that passes rows on, the child that it is reading; otherwise NULL. */
static PlanState *
current_child(const PlanState *state)
{
	const AppendState *append = (const AppendState *) state;

	if (IsA(state, AppendState))
		return append->as_whichplan >= 0 ? append->appendplans[append->as_whichplan]
										 : NULL;
	if (IsA(state, SubqueryScanState))
		return ((const SubqueryScanState *) state)->subplan;
	return IsA(state, ResultState) ? outerPlanState(state) : NULL;
}

static uint64
count_scanned(const LjLeash *leash)
{
	return leash->scanned + (leash->sifted != NULL ? *leash->sifted : 0);
}

/* Would reading on go too far? */
static bool
is_at_end(const LjLeash *leash)
{
	const PlanState *state = leash->plan;

	if (count_scanned(leash) >= leash->limit)
		return true;
	if (!leash->fetches)
		return false;
	while (current_child(state) != NULL)
		state = current_child(state);
	if (!IsA(state, ForeignScanState))
		return !lj_plan_is(state->plan, LJ_NODE_NAME);
	return lj_scan_must_fetch((const ForeignScanState *) state);
}

/* EXPLAIN is to count the row that stops a scan as one that was rejected. */
static void
count_as_rejected(const LjLeash *leash, PlanState *scan)
{
	InstrCountFiltered1(scan, 1);
	for (PlanState *state = leash->plan; state != current_child(scan);
		 state = current_child(state))
		if (state->instrument != NULL)
			InstrUpdateTupleCount(state->instrument, -1);
}

static Datum
filter_or_stop(ExprState *state, ExprContext *econtext, bool *isnull)
{
	WrappedFilter *wrapped = (WrappedFilter *) state;
	LjLeash *leash = wrapped->leash;

	*isnull = false;
	if (leash->has_pulled || ExecQual(wrapped->filter, econtext))
		return BoolGetDatum(true);
	leash->scanned++;
	leash->has_pulled = lj_leash_is_tight(leash) && is_at_end(leash);
	if (leash->has_pulled)
		count_as_rejected(leash, wrapped->scan);
	return BoolGetDatum(leash->has_pulled);
}

static void
wrap_filter(LjLeash *leash, PlanState *scan)
{
	WrappedFilter *wrapped = palloc(sizeof(WrappedFilter));

	*wrapped = (WrappedFilter){{T_ExprState, .flags = EEO_FLAG_IS_QUAL,
								.evalfunc = filter_or_stop, .expr = scan->qual->expr},
							   scan->qual,
							   scan,
							   leash};
	scan->qual = &wrapped->state;
}

static bool find_scans(const LjLeash *leash, PlanState *state, bool appended,
					   List **scans);

static bool
find_appended_scans(const LjLeash *leash, const AppendState *append, List **scans)
{
	for (int i = 0; i < append->as_nplans; i++)
		if (!find_scans(leash, append->appendplans[i], true, scans))
			return false;
	return append->as_nasyncplans == 0;
}

/*
 * Lists the nodes that may drop rows, and returns whether all can be stopped.  An Append
 * would take a join that stops for one that has ended.
 */
static bool
find_scans(const LjLeash *leash, PlanState *state, bool appended, List **scans)
{
	switch (nodeTag(state))
	{
		case T_AppendState:
			return find_appended_scans(leash, (AppendState *) state, scans);
		case T_ResultState:
			return outerPlanState(state) == NULL ||
				   find_scans(leash, outerPlanState(state), appended, scans);
		case T_SubqueryScanState:
			*scans = lappend(*scans, state);
			return find_scans(leash, current_child(state), appended, scans);
		case T_ForeignScanState:
			*scans = lappend(*scans, state);
			return leash->fetches && lj_connection_of((ForeignScanState *) state) != NULL;
		case T_SeqScanState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
		case T_FunctionScanState:
		case T_ValuesScanState:
			*scans = lappend(*scans, state);
			return true;
		case T_IncrementalSortState:
			return IsA(outerPlanState(state), IndexScanState) &&
				   outerPlanState(state)->qual == NULL;
		case T_CustomScanState:
			if (lj_plan_is(state->plan, LJ_TOTALS_NAME))
				return lj_plan_reads_all_first(
					linitial(((CustomScan *) state->plan)->custom_plans));
			*scans = lappend(*scans, state);
			return !appended && lj_plan_is(state->plan, LJ_NODE_NAME);
		default:
			return lj_plan_reads_all_first(state->plan);
	}
}

/*
 * Returns NULL if the plan needs none.  "input" is the join's that reads it, if any.  The
 * joins of a chain get theirs at once, before a sieve can have wrapped a filter.
 */
LjLeash *
lj_leash_create(PlanState *plan, LjReading reading, const LjInput *input)
{
	List *scans = NIL;
	LjLeash *leash;

	if (!(reading.hazards & LJ_HAZARD_SCANS) ||
		!lj_reading_may_stop(reading, plan->state))
		return NULL;
	leash = palloc(sizeof(LjLeash));
	*leash = (LjLeash){plan, .fetches = (reading.hazards & LJ_HAZARD_FETCHES) != 0,
					   .credit = FREE_COST,
					   .sifted = input != NULL ? &input->sieves.dropped : NULL};

	/* arm_probes.c would go on with the row that stops the plan. */
	leash->holds =
		(input == NULL || input->arms == NULL) && find_scans(leash, plan, false, &scans);
	foreach_ptr(PlanState, scan, leash->holds ? scans : NIL)
	{
		LjNode *join = (LjNode *) scan;

		if (IsA(scan, CustomScanState))
		{
			join->queue.held_by = leash;
			join->queue.leash =
				lj_leash_create(join->sides[LJ_MAIN].child, join->plan.main_reading,
								&join->sides[LJ_MAIN]);
		}
		else if (scan->qual != NULL)
			wrap_filter(leash, scan);
	}
	return leash;
}

void
lj_leash_rescan(LjLeash *leash)
{
	if (leash != NULL)
		leash->scanned = leash->needed = 0;
}

/* Can the plan be read ahead at all, as things stand? */
bool
lj_leash_is_usable(const LjLeash *leash)
{
	return leash->holds ||
		   (!leash->fetches && leash->credit >= leash->plan->plan->total_cost);
}

/* Call it before reading ahead.  Returns whether that may be done. */
bool
lj_leash_tighten(LjLeash *leash, bool for_keys)
{
	Assert(!lj_leash_is_tight(leash) && !leash->has_pulled);
	if (!leash->holds)
	{
		leash->credit += for_keys ? LJ_REQUEST_PLAN_COST : 0;
		return lj_leash_is_usable(leash);
	}
	leash->for_keys = for_keys;
	leash->limit =
		for_keys ? GROWTH * leash->needed + FREE_ROWS : leash->needed + PAGE_ROWS;
	if (is_at_end(leash))
		leash->limit = 0;
	return lj_leash_is_tight(leash);
}

/* Call it after any read.  Returns false if that was stopped, and its result is void. */
bool
lj_leash_release(LjLeash *leash, int rows)
{
	bool has_pulled = leash->has_pulled;

	leash->scanned += has_pulled ? 0 : rows;
	if (!lj_leash_is_tight(leash))
		leash->needed = count_scanned(leash);
	leash->limit = 0;
	leash->has_pulled = false;
	return !has_pulled;
}
