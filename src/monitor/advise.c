/*
 * advise.c
 *		lookupjoin.advise(): how a query would read each of its foreign tables, and why.
 *
 * The query is planned and started as for EXPLAIN, which checks the caller's rights.  The
 * reasons are those that the planner, the node and the check of a request give.  This
 * file walks the plan, and lets the node that reads a table speak for it.
 */
#include "postgres.h"

#include "funcapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "join/plan/path.h"
#include "join/plan/restate/restate.h"
#include "monitor/advice.h"
#include "reasons.h"
#include "safety/statement.h"
#include "totals/totals.h"

typedef struct Statement
{
	ReturnSetInfo *result;
	LjDeclines declines;
	List *subplans; /* that have been visited; several expressions may share one */
} Statement;

typedef struct Walk
{
	Statement *statement;
	LjAdvicePlace place;
	LjAdvice above; /* of the node that reads this part of the plan, if any */
} Walk;

static void
add_row(const ReturnSetInfo *result, Oid relid, LjAdvice advice)
{
	static const char *const reads[] = {[LJ_READ_WHOLE] = "whole",
										[LJ_READ_BY_KEY] = "by key",
										[LJ_READ_TOTALS] = "totals",
										[LJ_READ_LIMITED] = "totals"};
	const char *hint = lj_hint_for(advice, relid);
	const char *reason = advice.reason;
	Datum values[4] = {ObjectIdGetDatum(relid), CStringGetTextDatum(reads[advice.read])};
	bool nulls[lengthof(values)] = {[3] = hint == NULL};

	if (OidIsValid(advice.culprit))
		reason = psprintf("it is read together with %s, where %s",
						  DatumGetCString(DirectFunctionCall1(
							  regclassout, ObjectIdGetDatum(advice.culprit))),
						  reason);
	if (advice.repeats)
		reason = psprintf("%s, and it is read again for each outer row", reason);
	values[2] = CStringGetTextDatum(reason);
	values[3] = hint != NULL ? CStringGetTextDatum(hint) : 0;
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* Is the plan below only what would run if that were not to be? */
static bool
replaces_plan(LjAdvice advice)
{
	return advice.read == LJ_READ_BY_KEY || advice.read == LJ_READ_TOTALS;
}

/* A node that loads its side leaves the scan to do what it can, and mostly knows why. */
static LjAdvice
choose_advice(LjAdvice above, LjAdvice own)
{
	if (replaces_plan(above))
		return above;
	if (above.read == LJ_READ_UNSAID || own.read == LJ_READ_BY_KEY ||
		own.read == LJ_READ_LIMITED)
		return own;
	if (strcmp(above.reason, LJ_UNSENT_JOIN) == 0 ||
		strcmp(above.reason, own.reason) == 0)
		return OidIsValid(above.culprit) ? above : own;
	above.read = own.read;
	above.repeats = own.repeats;
	return above;
}

static void
visit_scan(const Walk *walk, PlanState *state)
{
	const ForeignScan *scan = (const ForeignScan *) state->plan;
	List *rtable = state->state->es_range_table;

	foreach_oid(relid, lj_is_probe_scan(scan, rtable) ? NIL : lj_tables_of(scan, rtable))
		add_row(walk->statement->result, relid,
				choose_advice(lj_advise_on_member(walk->above, relid),
							  lj_advise_on_scan(state, relid, &walk->place,
												walk->statement->declines.list)));
}

/* Is a node run only once, unless its parameters change, as its parent keeps its rows? */
static void
keep_rows(LjAdvicePlace *place, const PlanState *state)
{
	place->repeats &= bms_overlap(state->plan->extParam, place->changing);
}

static void
enter_subplan(Walk *walk, const SubPlanState *state, bool is_initplan)
{
	walk->above = (LjAdvice){LJ_READ_UNSAID};
	walk->place.changing = lj_add_params(walk->place.changing, state->subplan->parParam);
	walk->place.repeats |= state->subplan->parParam != NIL;
	if (is_initplan || state->subplan->useHashTable)
		keep_rows(&walk->place, state->planstate);
}

static void
enter_child(Walk *walk, PlanState *parent, const PlanState *child)
{
	LjAdvicePlace *place = &walk->place;

	if (replaces_plan(walk->above))
		return;
	if (IsA(parent, NestLoopState) && child == innerPlanState(parent))
	{
		place->repeats |= outerPlan(parent->plan)->plan_rows > 1;
		foreach_ptr(NestLoopParam, param, ((NestLoop *) parent->plan)->nestParams)
			place->changing = bms_add_member(bms_copy(place->changing), param->paramno);
	}
	else if (ExecMaterializesOutput(nodeTag(parent->plan)) || IsA(parent, HashState) ||
			 (IsA(parent, AggState) && ((Agg *) parent->plan)->aggstrategy == AGG_HASHED))
		keep_rows(place, child);
	else if (lj_plan_is(parent->plan, LJ_TOTALS_NAME) && lj_totals_are_likely(parent))
		walk->above = (LjAdvice){LJ_READ_TOTALS, "the remote server adds up its rows"};
	else if (lj_plan_is(parent->plan, LJ_SCAN_NAME))
	{
		LjAdvice own = lj_advise_on_narrowing((LjNode *) parent);

		if (own.read == LJ_READ_BY_KEY || walk->above.read == LJ_READ_UNSAID)
			walk->above = own;
	}
	else if (lj_plan_is(parent->plan, LJ_NODE_NAME) &&
			 child == lsecond(((CustomScanState *) parent)->custom_ps))
	{
		keep_rows(place, child);
		walk->above = lj_advise_on_join((LjNode *) parent);
	}
}

static SubPlanState *
find_subplan(const List *subplans, const PlanState *state)
{
	foreach_ptr(SubPlanState, subplan, subplans)
		if (subplan->planstate == state)
			return subplan;
	return NULL;
}

/* That of a pushed-down join is for rechecks, and a join's third is its second again. */
static bool
is_spare_child(const PlanState *parent, const PlanState *child)
{
	if (IsA(parent, ForeignScanState))
		return child == outerPlanState(parent);
	return lj_plan_is(parent->plan, LJ_NODE_NAME) &&
		   list_length(((CustomScanState *) parent)->custom_ps) > LJ_PARTIAL_CHILD &&
		   child == llast(((CustomScanState *) parent)->custom_ps);
}

/* Goes from a node to one of its children or subplans.  Returns false to leave it out. */
static bool
descend(Walk *walk, PlanState *parent, PlanState *state)
{
	SubPlanState *initplan = find_subplan(parent->initPlan, state);
	SubPlanState *subplan = initplan ? initplan : find_subplan(parent->subPlan, state);

	if (is_spare_child(parent, state) ||
		list_member_ptr(walk->statement->subplans, state))
		return false;
	if (subplan == NULL)
		enter_child(walk, parent, state);
	else
	{
		walk->statement->subplans = lappend(walk->statement->subplans, state);
		enter_subplan(walk, subplan, initplan != NULL);
	}
	return true;
}

static bool
visit(PlanState *state, const Walk *outer)
{
	Walk walk = *outer;

	if (walk.place.parent != NULL && !descend(&walk, walk.place.parent, state))
		return false;
	foreach_ptr(SubPlanState, init, state->initPlan)
		if (bms_overlap(init->planstate->plan->extParam, walk.place.changing))
			walk.place.changing =
				lj_add_params(walk.place.changing, init->subplan->setParam);
	if (IsA(state, ForeignScanState))
		visit_scan(&walk, state);
	walk.place.parent = state;
	return planstate_tree_walker(state, visit, &walk);
}

/* The nodes are to judge as in a statement that is being run to its end. */
static void
visit_as_running(QueryDesc *query, Statement *statement)
{
	LjRunning running = {lj_running, query, query->plannedstmt, LJ_PACE_TO_END};

	PG_TRY();
	{
		lj_running = &running;
		visit(query->planstate, &(Walk){statement});
	}
	PG_FINALLY();
	{
		lj_running = running.outer;
	}
	PG_END_TRY();
}

/* A plan that prunes partitions as it starts would need the values of parameters. */
static void
advise_on_query(ReturnSetInfo *result, Query *query, const char *text, bool has_params)
{
	Statement statement = {result, {CurrentMemoryContext}};
	LjDeclines *outer = lj_declines;
	bool prunes = enable_partition_pruning;
	PlannedStmt *plan = NULL;
	QueryDesc *run;

	PG_TRY();
	{
		lj_declines = &statement.declines;
		enable_partition_pruning &= !has_params;
		plan = pg_plan_query(query, text, CURSOR_OPT_PARALLEL_OK, NULL);
	}
	PG_FINALLY();
	{
		lj_declines = outer;
		enable_partition_pruning = prunes;
	}
	PG_END_TRY();
	run = CreateQueryDesc(plan, text, GetActiveSnapshot(), InvalidSnapshot, None_Receiver,
						  NULL, NULL, 0);
	ExecutorStart(run, EXEC_FLAG_EXPLAIN_ONLY);
	visit_as_running(run, &statement);
	ExecutorEnd(run);
	FreeQueryDesc(run);
}

/* Shows an error's position in the query that was given, not in the call. */
static void
point_into_query(void *arg)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(arg);
	}
}

PG_FUNCTION_INFO_V1(lj_advise);

Datum
lj_advise(PG_FUNCTION_ARGS)
{
	char *sql = TextDatumGetCString(PG_GETARG_DATUM(0));
	ErrorContextCallback context = {error_context_stack, point_into_query, sql};
	Oid *types = NULL;
	int ntypes = 0;
	List *statements;

	InitMaterializedSRF(fcinfo, 0);
	error_context_stack = &context;
	statements = pg_parse_query(sql);
	if (list_length(statements) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the text must be one statement"));
	foreach_ptr(Query, query,
				pg_analyze_and_rewrite_varparams(linitial(statements), sql, &types,
												 &ntypes, NULL))
	{
		/* A rule may add a NOTIFY. */
		if (query->commandType == CMD_UTILITY && query->querySource != QSRC_ORIGINAL)
			continue;
		if (query->commandType == CMD_UTILITY)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the statement must be a SELECT, INSERT, UPDATE, DELETE or MERGE"),
				errhint("If it holds a query, give that alone."));
		advise_on_query((ReturnSetInfo *) fcinfo->resultinfo, query, sql, ntypes > 0);
	}
	error_context_stack = context.previous;
	return (Datum) 0;
}
