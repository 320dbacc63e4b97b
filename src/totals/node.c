/*
 * node.c
 *		The LookupTotals node: it tries totals, and else runs the plan below it.
 *
 * It stores the groups, and computes HAVING and its outputs for one at a time, so those
 * fail or not for the same rows as they would below.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "join/exec/report.h"
#include "settings.h"
#include "source/ask.h"
#include "totals/run.h"

#define FEW_ROWS 100

typedef enum Phase
{
	PHASE_NEW,
	PHASE_TOTALS,
	PHASE_CHILD
} Phase;

typedef struct TotalsNode
{
	CustomScanState state;
	Phase phase;
	Tuplestorestate *groups;
	TupleTableSlot *group;
	ExprState *having;
	ProjectionInfo *outputs;

	/* For EXPLAIN ANALYZE, of the latest try. */
	List *sent;
	const char *setback;
	LjReport report;
} TotalsNode;

static PlanState *
child_of(const TotalsNode *node)
{
	return linitial(node->state.custom_ps);
}

/* What the child shows, once it has started. */
typedef struct Survey
{
	List *tables; /* the foreign ones that it has not pruned */
	List *pruned; /* those that it has, in any of their scans */
	bool searches;
	bool prunes_later; /* some of those, by values that it is yet to get? */
} Survey;

static bool
prunes_as_it_runs(const PlanState *state)
{
	const PartitionPruneState *pruning =
		IsA(state, AppendState) ? ((const AppendState *) state)->as_prune_state
		: IsA(state, MergeAppendState)
			? ((const MergeAppendState *) state)->ms_prune_state
			: NULL;

	return pruning != NULL && pruning->do_exec_prune;
}

static List *
add_foreign_tables(List *tables, Plan *plan, List *rtable)
{
	ListCell *cell;

	check_stack_depth();
	if (IsA(plan, ForeignScan))
		tables = list_concat(tables, lj_tables_of((ForeignScan *) plan, rtable));
	foreach(cell, lj_plan_children(plan))
		tables = add_foreign_tables(tables, *(Plan **) lfirst(cell), rtable);
	return tables;
}

/* The plans that were pruned at the start have no state.  The others keep their order. */
static void
note_pruned(Survey *survey, const PlanState *state, PlanState *const *started, int count)
{
	int next = 0;
	ListCell *cell;

	foreach(cell, lj_plan_children(state->plan))
	{
		Plan *child = *(Plan **) lfirst(cell);

		if (next < count && started[next]->plan == child)
			next++;
		else
			survey->pruned =
				add_foreign_tables(survey->pruned, child, state->state->es_range_table);
	}
}

static bool
survey_child(PlanState *state, Survey *survey)
{
	ForeignScan *scan = (ForeignScan *) state->plan;
	int before = list_length(survey->tables);

	if (IsA(scan, ForeignScan))
	{
		survey->tables =
			list_concat(survey->tables, lj_tables_of(scan, state->state->es_range_table));
		survey->searches |= pull_paramids((Expr *) scan->fdw_exprs) != NULL;
	}
	else if (IsA(state, AppendState))
		note_pruned(survey, state, ((AppendState *) state)->appendplans,
					((AppendState *) state)->as_nplans);
	else if (IsA(state, MergeAppendState))
		note_pruned(survey, state, ((MergeAppendState *) state)->mergeplans,
					((MergeAppendState *) state)->ms_nplans);
	else if (lj_plan_is(state->plan, LJ_NODE_NAME))
		survey->searches |= lj_plan_read((CustomScan *) state->plan).arms != NIL;
	planstate_tree_walker(state, survey_child, survey);
	survey->prunes_later |=
		list_length(survey->tables) > before && prunes_as_it_runs(state);
	return false;
}

static LjTotalsRun *
start_run(TotalsNode *node)
{
	LjTotalsPlan plan = lj_totals_plan_read((CustomScan *) node->state.ss.ps.plan);
	Survey survey = {0};
	bool is_partly_pruned = false;
	LjTotalsRun *run;
	ListCell *cell;

	survey_child(child_of(node), &survey);
	foreach(cell, plan.parts)
	{
		const LjFactTable *table = linitial(((LjFactPart *) lfirst(cell))->tables);

		if (!list_member_oid(survey.tables, table->relid))
			plan.parts = foreach_delete_current(plan.parts, cell);
		else
			is_partly_pruned |= list_member_oid(survey.pruned, table->relid);
	}
	run = lj_create_run(plan);
	run->other_plan_searches = survey.searches;
	run->estate = node->state.ss.ps.state;
	run->econtext = node->state.ss.ps.ps_ExprContext;
	run->stats = &node->report.stats;
	run->memory_limit = lj_join_memory_limit();
	lj_arrange_totals(run);
	if (plan.parts == NIL)
		run->setback = "no remote partition is left";
	else if (is_partly_pruned)
		run->setback = "a remote partition is pruned in one of its scans, but not in all";
	else if (survey.prunes_later)
		run->setback = "remote partitions are pruned while the statement runs";
	return run;
}

/* One that cannot be sent is read only to see whether it has few rows, or none. */
static void
read_dimensions(LjTotalsRun *run, double room)
{
	foreach_ptr(LjStep, step, run->plan.steps)
	{
		bool is_sendable = step->role != LJ_ROLE_LOCAL;

		if (!lj_is_worth_reading(run, step) ||
			!lj_read_listed(run, step, is_sendable ? room : FEW_ROWS))
			step->most = LJ_ROLE_LOCAL;
		else if (is_sendable && !run->is_sure)
			room -= step->count;
	}
}

/* Returns false after a setback. */
static bool
prepare(LjTotalsRun *run)
{
	double rows;

	if (run->setback != NULL || (run->setback = lj_examine_fact(run, false)) != NULL ||
		!lj_compute_values(run))
		return false;
	lj_find_step_keys(run);
	lj_arrange_totals(run);

	/* The values of parameters may show that few rows pass. */
	if ((run->setback = lj_examine_fact(run, false)) != NULL)
		return false;
	rows = lj_rows_to_look_for(run);
	if (rows > 0 && (run->setback = lj_examine_fact(run, true)) != NULL)
		return false;
	if (rows > 0 && !lj_fact_has_rows(run, rows))
	{
		run->setback = "the remote table's filters leave too few rows for the lists";
		return false;
	}
	read_dimensions(run, lj_room_for_lists(run, rows));
	return (run->setback = lj_choose_roles(run)) == NULL &&
		   (run->setback = lj_examine_fact(run, true)) == NULL;
}

static Tuplestorestate *
create_store(const LjTotalsRun *run)
{
	return tuplestore_begin_heap(
		false, false, (int) (LJ_STORE_SHARE * (double) run->memory_limit / 1024));
}

static void
drop_groups(TotalsNode *node)
{
	ExecClearTuple(node->group);
	if (node->groups != NULL)
		tuplestore_end(node->groups);
	node->groups = NULL;
}

static void
get_groups(TotalsNode *node, LjTotalsRun *run)
{
	Tuplestorestate *partials = create_store(run);
	MemoryContext work = MemoryContextSwitchTo(run->estate->es_query_cxt);

	node->groups = create_store(run);
	MemoryContextSwitchTo(work);
	if (!lj_fetch_partials(run, partials) ||
		!lj_combine_partials(run, partials, node->groups))
		drop_groups(node);
	node->report.peak_memory =
		Max(node->report.peak_memory, MemoryContextMemAllocated(work, true));
	tuplestore_end(partials);
}

/* A failed executor goes with the memory, before the child needs its connection. */
static void
try_totals(TotalsNode *node)
{
	EState *estate = node->state.ss.ps.state;
	MemoryContext work = AllocSetContextCreate(estate->es_query_cxt, "lookupjoin totals",
											   ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(work);
	LjTotalsRun *run = start_run(node);
	LjStats before = *run->stats;

	node->phase = PHASE_CHILD;
	lj_counted_start(&node->report.counted);
	PushActiveSnapshot(estate->es_snapshot);
	if (prepare(run))
		get_groups(node, run);
	PopActiveSnapshot();
	lj_report_count(&node->report);
	lj_all_traffic.requests += (double) (run->stats->requests - before.requests);
	lj_all_traffic.rows += (double) (run->stats->rows_fetched - before.rows_fetched);

	MemoryContextSwitchTo(estate->es_query_cxt);
	node->setback = run->setback;
	list_free_deep(node->sent);
	node->sent = NIL;
	foreach_ptr(const char, sql, run->setback == NULL ? run->sent : NIL)
		node->sent = lappend(node->sent, pstrdup(sql));
	MemoryContextSwitchTo(old);
	MemoryContextDelete(work);
	if (node->setback != NULL)
		return;
	node->phase = PHASE_TOTALS;
	ereport(DEBUG2, (errmsg_internal("lookup totals ran")));
}

static TupleTableSlot *
next_row(CustomScanState *state)
{
	TotalsNode *node = (TotalsNode *) state;
	ExprContext *econtext = state->ss.ps.ps_ExprContext;

	if (node->phase == PHASE_NEW)
		try_totals(node);
	if (node->phase == PHASE_CHILD)
		return ExecProcNode(child_of(node));
	while (tuplestore_gettupleslot(node->groups, true, false, node->group))
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		econtext->ecxt_outertuple = node->group;
		if (ExecQual(node->having, econtext))
			return ExecProject(node->outputs);
	}
	return NULL;
}

static void
begin_node(CustomScanState *state, EState *estate, int flags)
{
	TotalsNode *node = (TotalsNode *) state;
	CustomScan *scan = (CustomScan *) state->ss.ps.plan;
	LjTotalsPlan plan = lj_totals_plan_read(scan);

	state->custom_ps =
		list_make1(ExecInitNode(linitial(scan->custom_plans), estate, flags));
	node->group = ExecInitExtraTupleSlot(
		estate, ExecTypeFromTL(plan.grouping->targetList), &TTSOpsMinimalTuple);
	node->having = ExecInitQual(plan.having, &state->ss.ps);
	node->outputs =
		ExecBuildProjectionInfo(plan.outputs, state->ss.ps.ps_ExprContext,
								state->ss.ps.ps_ResultTupleSlot, &state->ss.ps, NULL);

	/* The child's rows are passed on in its own slot. */
	state->ss.ps.resultopsfixed = false;
}

static void
end_node(CustomScanState *state)
{
	drop_groups((TotalsNode *) state);
	ExecEndNode(child_of((TotalsNode *) state));
}

static void
rescan_node(CustomScanState *state)
{
	TotalsNode *node = (TotalsNode *) state;
	PlanState *child = child_of(node);

	if (state->ss.ps.chgParam != NULL)
		UpdateChangedParamSet(child, state->ss.ps.chgParam);
	if (node->phase == PHASE_CHILD && child->chgParam == NULL)
		ExecReScan(child);
	if (state->ss.ps.chgParam != NULL)
	{
		drop_groups(node);
		node->phase = PHASE_NEW;
	}
	else if (node->phase == PHASE_TOTALS)
		tuplestore_rescan(node->groups);
}

/* Before it has run, the queries are those that it would send if all lists were short. */
static void
explain_node(CustomScanState *state, List *ancestors, ExplainState *es)
{
	TotalsNode *node = (TotalsNode *) state;
	List *sent = node->sent;

	if (sent == NIL && node->setback == NULL)
		sent = lj_write_totals_sql(start_run(node));
	if (es->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyList("Remote Totals", sent, es);
	foreach_ptr(const char, sql, es->format == EXPLAIN_FORMAT_TEXT ? sent : NIL)
		ExplainPropertyText("Remote Totals", sql, es);
	if (node->setback != NULL)
		ExplainPropertyText("Lookup Note", node->setback, es);
	if (es->analyze && (node->setback == NULL || node->report.stats.requests > 0))
	{
		lj_explain_traffic(&node->report, es);
		ExplainPropertyUInteger("Peak Memory Usage", "kB",
								(node->report.peak_memory + 1023) / 1024, es);
	}
}

/* For advise(): what a node would do if the planner is right about its dimensions. */
bool
lj_totals_are_likely(PlanState *state)
{
	LjTotalsRun *run = start_run((TotalsNode *) state);

	if (run->setback != NULL || lj_examine_fact(run, false) != NULL)
		return false;
	foreach_ptr(LjStep, step, run->plan.steps)
		if (!lj_is_worth_reading(run, step) ||
			step->count > lj_room_for_lists(run, lj_rows_to_look_for(run)))
			step->most = LJ_ROLE_LOCAL;
	return lj_choose_roles(run) == NULL;
}

static const CustomExecMethods exec_methods = {
	.CustomName = LJ_TOTALS_NAME,
	.BeginCustomScan = begin_node,
	.ExecCustomScan = next_row,
	.EndCustomScan = end_node,
	.ReScanCustomScan = rescan_node,
	.ExplainCustomScan = explain_node,
};

static Node *
create_node(CustomScan *scan)
{
	TotalsNode *node = palloc0(sizeof(TotalsNode));

	NodeSetTag(node, T_CustomScanState);
	node->state.methods = &exec_methods;
	return (Node *) node;
}

const CustomScanMethods lj_totals_methods = {LJ_TOTALS_NAME, create_node};
