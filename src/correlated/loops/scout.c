/*
 * scout.c
 *		Runs a part of a statement a second time, to see the rows that are to come.
 *
 * The statement itself is left alone, so it need not be prepared for this, and pays
 * nothing unless it happens.  The scout has an executor of its own, with the statement's
 * snapshot and parameters.  It therefore has the same rows in the same order, for the
 * most part.
 *
 * The statement may stop long before its plan would, which need not end at all.  So each
 * node and each filter of a scout is watched, and raises an error when the allowance is
 * spent.
 */
#include "postgres.h"

#include <time.h>

#include "access/heapam.h"
#include "nodes/nodeFuncs.h"
#include "utils/snapmgr.h"

#include "correlated/loops/remote_session.h"
#include "correlated/loops/scout_plan.h"
#include "correlated/rewrite.h"
#include "pgfdw/keyed_query.h"

#define QUERY_TEXT "lookupjoin preview of the rows that are to come"

/* For its executor; and to ask another server, and for each row from there. */
#define START_COST 50
#define REMOTE_START_COST (4 * LJ_REQUEST_PLAN_COST)
#define REMOTE_ROW_COST 1

/*
 * The planner's costs may be far too low.  So a run is also charged by the clock, at so
 * many of its units a second, if it has taken longer than these.
 */
#define COST_PER_SECOND 100000
#define LONG_WORK_SECONDS 0.02
#define LONG_WAIT_SECONDS 0.25

/* What the statement's own executor shows. */
typedef struct Survey
{
	const PlannedStmt *statement;
	Bitmapset *asked_scans; /* by plan_node_id */
	List *heap_scans;		/* SeqScanStates that have begun */
} Survey;

typedef struct Scout
{
	LjOriginal original;
	PlannedStmt *statement;
	List *heap_scans;
	List *inquiries; /* for its foreign tables */

	/* At the start of a run. */
	instr_time started;
	clock_t processor_time;
	Cost allowance;
	const LjPreview *preview;
} Scout;

typedef struct WatchedFilter
{
	ExprState state;
	ExprState *filter; /* the node's own */
} WatchedFilter;

static const Scout *running;

static bool
is_heap_scan(const PlanState *state)
{
	return IsA(state, SeqScanState) &&
		   ((const ScanState *) state)->ss_currentRelation->rd_tableam ==
			   GetHeapamTableAmRoutine();
}

/* To ask a server that the statement has not would fix its snapshot too early. */
static bool
survey_node(PlanState *state, Survey *survey)
{
	const ForeignScan *scan = (ForeignScan *) state->plan;

	if (is_heap_scan(state) && ((ScanState *) state)->ss_currentScanDesc != NULL)
		survey->heap_scans = lappend(survey->heap_scans, state);
	if (IsA(state, ForeignScanState) &&
		lj_is_plain_remote_scan(survey->statement, scan) &&
		lj_scan_has_asked((ForeignScanState *) state,
						  lj_user_of_scan(scan, survey->statement->rtable)))
		survey->asked_scans =
			bms_add_member(survey->asked_scans, state->plan->plan_node_id);
	return planstate_tree_walker(state, survey_node, survey);
}

/*
 * The scan of a large table begins wherever another one is, and tells the next where it
 * has got to.  A scout's must begin where the statement's did, and tell nobody.
 */
static void
begin_heap_scan(const Scout *scout, ScanState *state)
{
	TableScanDesc scan = table_beginscan_strat(
		state->ss_currentRelation, state->ps.state->es_snapshot, 0, NULL, true, false);

	state->ss_currentScanDesc = scan;
	foreach_ptr(const ScanState, original, scout->heap_scans)
	{
		BlockNumber start = ((HeapScanDesc) original->ss_currentScanDesc)->rs_startblock;

		if (original->ps.plan->plan_node_id == state->ps.plan->plan_node_id &&
			start < ((HeapScanDesc) scan)->rs_nblocks)
			heap_setscanlimits(scan, start, InvalidBlockNumber);
	}
}

/* To wait for the processor costs nothing. */
static void
check_allowance(void)
{
	Cost *left = running->preview->allowance;
	Cost charged = running->allowance - *left;
	double seconds = lj_seconds_since(running->started);

	if (seconds >= LONG_WORK_SECONDS && seconds * COST_PER_SECOND > running->allowance)
	{
		if (running->inquiries == NIL || seconds < LONG_WAIT_SECONDS)
			seconds = (double) (clock() - running->processor_time) / CLOCKS_PER_SEC;
		if (seconds >= LONG_WORK_SECONDS)
			*left = running->allowance - Max(seconds * COST_PER_SECOND, charged);
	}
	if (*left < 0)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("a look at the coming rows has taken too long"));
}

static TupleTableSlot *
run_watched_node(PlanState *state)
{
	check_stack_depth();
	check_allowance();
	return state->ExecProcNodeReal(state);
}

static Datum
run_watched_filter(ExprState *state, ExprContext *econtext, bool *isnull)
{
	bool passes = ExecQual(((WatchedFilter *) state)->filter, econtext);

	*running->preview->allowance -= passes ? 0 : LJ_LOADED_ROW_PLAN_COST;
	check_allowance();
	*isnull = false;
	return BoolGetDatum(passes);
}

static void
watch_node(PlanState *state)
{
	WatchedFilter *watched;

	state->ExecProcNode = run_watched_node;
	if (state->qual == NULL || IsA(state, CustomScanState))
		return;
	watched = palloc(sizeof(WatchedFilter));
	*watched =
		(WatchedFilter){{T_ExprState, .flags = EEO_FLAG_IS_QUAL,
						 .evalfunc = run_watched_filter, .expr = state->qual->expr},
						state->qual};
	state->qual = &watched->state;
}

static bool
prepare_node(PlanState *state, Scout *scout)
{
	const ForeignScan *scan = (ForeignScan *) state->plan;
	List *rtable = scout->statement->rtable;

	watch_node(state);
	if (is_heap_scan(state) && ((ScanState *) state)->ss_currentScanDesc == NULL)
		begin_heap_scan(scout, (ScanState *) state);
	foreach_oid(relid, IsA(scan, ForeignScan) ? lj_tables_of(scan, rtable) : NIL)
	{
		scout->inquiries = lappend(scout->inquiries,
								   lj_make_inquiry(relid, lj_user_of_scan(scan, rtable)));
		((LjInquiry *) llast(scout->inquiries))->must_be_fresh = true;
	}
	return planstate_tree_walker(state, prepare_node, scout);
}

static bool
reads_only_tables(const Scout *scout)
{
	lj_learn_remote_tables(scout->inquiries, scout->original.snapshot);
	foreach_ptr(const LjInquiry, inquiry, scout->inquiries)
		if (!inquiry->answer->is_table)
			return false;
	return true;
}

/*
 * A remote query cannot be watched, and is taken to be as slow as it was for its cursor.
 */
static void
pass_rows(const Scout *scout, PlanState *top, const LjPreview *preview)
{
	Cost remote_cost = REMOTE_START_COST +
					   lj_seconds_taken_by(scout->original.statement) * COST_PER_SECOND;

	if (scout->inquiries != NIL &&
		(remote_cost > *preview->allowance || !reads_only_tables(scout)))
		return;
	*preview->allowance -= scout->inquiries != NIL ? remote_cost : 0;
	for (TupleTableSlot *row = ExecProcNode(top);
		 !TupIsNull(row) && lj_preview_row(preview, row); row = ExecProcNode(top))
		*preview->allowance -= scout->inquiries != NIL ? REMOTE_ROW_COST : 0;
}

static void
run_scout(void *arg, const LjPreview *preview)
{
	Scout *scout = arg;
	const LjOriginal *original = &scout->original;
	QueryDesc *query;
	MemoryContext old;

	if (scout->statement->planTree->startup_cost + START_COST > *preview->allowance)
		return;
	INSTR_TIME_SET_CURRENT(scout->started);
	scout->processor_time = clock();
	scout->allowance = *preview->allowance;
	scout->preview = preview;
	running = scout;
	*preview->allowance -= START_COST + scout->statement->planTree->startup_cost;
	PushActiveSnapshot(original->snapshot);
	query =
		CreateQueryDesc(scout->statement, QUERY_TEXT, original->snapshot, InvalidSnapshot,
						None_Receiver, original->params, original->environment, 0);
	ExecutorStart(query, EXEC_FLAG_SKIP_TRIGGERS);
	old = MemoryContextSwitchTo(query->estate->es_query_cxt);
	scout->inquiries = NIL;
	prepare_node(query->planstate, scout);
	pass_rows(scout, query->planstate, preview);
	MemoryContextSwitchTo(old);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	PopActiveSnapshot();
	if (lj_seconds_since(scout->started) >= LONG_WAIT_SECONDS)
		*preview->allowance =
			Min(*preview->allowance,
				scout->allowance - lj_seconds_since(scout->started) * COST_PER_SECOND);
}

/* With "of_output", the statement's own rows are to be shown too. */
List *
lj_add_plan_sights(List *sights, LjOriginal original, bool of_output)
{
	Survey survey = {original.statement};

	if (original.state != NULL)
		survey_node(original.state, &survey);
	foreach_ptr(PlannedStmt, statement,
				lj_plan_scouts(original, of_output, survey.asked_scans))
	{
		Scout *scout = palloc(sizeof(Scout));

		*scout = (Scout){original, statement, survey.heap_scans};
		sights = lj_add_sight(sights,
							  (LjSight){original.owner, foreach_current_index(statement),
										run_scout, scout});
	}
	return sights;
}
