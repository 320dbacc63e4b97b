/*
 * advise.c
 *		lookupjoin.advise(): how a query would read each of its foreign tables, and why.
 *
 * The query is planned and started as for EXPLAIN, which checks the caller's rights.  The
 * reasons are those that the planner, the node and the check of a request give.
 */
#include "postgres.h"

#include "funcapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "correlated/batch.h"
#include "join/exec/node.h"
#include "join/plan/path.h"
#include "join/plan/restate/restate.h"
#include "safety/plan_tree.h"
#include "source/ask.h"

#define BY_KEY "by key"
#define TOTALS "totals"
#define WHOLE "whole"

#define IS_NAMED "it is a named lookup, which reads its source as its options say"
#define TRY_CACHED "To compare, run it after SET lookupjoin.mode = cached."

typedef struct Advice
{
	const char *read;
	const char *reason;
	const char *hint;
	const LjSource *source; /* of the join that asks by key */
} Advice;

typedef struct Walk
{
	ReturnSetInfo *result;
	LjDeclines declines;
	PlanState *parent;
	Advice above; /* of the node that reads this part of the plan; may be all NULL */
} Walk;

static bool
is_by_key(Advice advice)
{
	return advice.read != NULL && strcmp(advice.read, BY_KEY) == 0;
}

/* Has the remote catalog asked, as before a first request.  NULL if that is by key. */
static const char *
check_source(LjNode *node)
{
	LjKeys nulls = {palloc0(LJ_MAX_KEY_COLUMNS * sizeof(Datum)),
					memset(palloc(LJ_MAX_KEY_COLUMNS), true, LJ_MAX_KEY_COLUMNS), 1};
	List *asks = NIL;

	foreach_ptr(LjLeaf, leaf, node->source->leaves)
	{
		LjAsk *ask = palloc(sizeof(LjAsk));

		*ask = (LjAsk){leaf, nulls, list_make1_int(0)};
		asks = lappend(asks, ask);
	}
	lj_verify_asks(node->source, asks, GetActiveSnapshot(), NULL);
	return lj_why_not_by_key(node);
}

static Advice
advise_on_join(LjNode *node)
{
	const char *reason = node->note;

	if (node->named != NULL)
		return (Advice){BY_KEY, IS_NAMED};
	if (node->plan.start_mode != LJ_MODE_ONCE && node->source != NULL &&
		(reason = check_source(node)) == NULL)
		return (Advice){
			BY_KEY,
			node->plan.asked_mode == LJ_MODE_AUTO
				? "a lookup join asks for its keys, and loads it if that turns out cheaper"
				: "a lookup join asks for its keys",
			NULL, node->source};
	if (reason != NULL)
		return (Advice){WHOLE, reason};
	if (node->plan.asked_mode == LJ_MODE_ONCE)
		return (Advice){WHOLE, "lookupjoin.mode is once", "RESET lookupjoin.mode."};
	return (Advice){WHOLE, "loading it is expected to cost less than asking for the keys",
					TRY_CACHED};
}

/* Makes the scan's request, which is then not sent.  That takes its parameters' values.
 */
static Advice
advise_on_narrowing(LjNode *node)
{
	LjRequest *request;

	if (node->source == NULL || node->plan.params != NIL)
		return (Advice){0};
	lj_side_start_narrowing(node);
	node->source->narrowing->is_unsteady = false;
	node->source->narrowing->stock_reads_all =
		node->plan.main_reading.demand != LJ_DEMAND_SOME;
	request = lj_request_narrowed(node->source, GetActiveSnapshot());
	if (request == NULL && node->plan.dimensions != NIL)
		return (Advice){0};
	if (request == NULL)
		return (Advice){
			WHOLE, "it is small, or its filter with a stable value cannot be sent",
			"Compare a plain column, of the type that the remote column really has."};
	lj_request_close(request);
	foreach_ptr(const LjDimension, dimension, node->plan.dimensions)
		if (dimension->was_sent)
			return (Advice){BY_KEY, psprintf("it is sent the keys or bounds in \"%s\"",
											 strVal(dimension->name))};
	return (Advice){WHOLE, "no join gives it keys, but its stable values are sent"};
}

/* The caller's parameters and the values of InitPlans are as good as constants. */
static bool
has_changing_param(const EState *estate, const ForeignScan *scan)
{
	foreach_ptr(Param, param, scan->fdw_exprs)
		if (IsA(param, Param) && param->paramkind == PARAM_EXEC &&
			estate->es_param_exec_vals[param->paramid].execPlan == NULL)
			return true;
	return false;
}

static Advice
advise_on_scan(const Walk *walk, const PlanState *state, Oid relid)
{
	const ForeignScan *scan = (const ForeignScan *) state->plan;
	const LjDecline *best = NULL;

	if (lj_wrapper_of(relid)->writes_here)
		return (Advice){scan->fdw_exprs != NIL ? BY_KEY : WHOLE, IS_NAMED};
	if (scan->operation != CMD_SELECT && state->state->es_plannedstmt->hasReturning)
		return (Advice){WHOLE, "the remote server runs the write, and returns its rows"};
	if (scan->operation != CMD_SELECT)
		return (Advice){TOTALS, "the remote server runs the write"};
	foreach_ptr(TargetEntry, column, scan->fdw_scan_tlist)
		if (contain_agg_clause((Node *) column->expr))
			return (Advice){TOTALS, "the remote server computes the aggregates"};
	if (has_changing_param(state->state, scan))
		return (Advice){BY_KEY,
						"PostgreSQL makes a request for each value of a parameter"};
	if (lj_enabled == LJ_ENABLED_OFF)
		return (Advice){WHOLE, "lookupjoin.enabled is off",
						"SET lookupjoin.enabled = on."};
	foreach_ptr(const LjDecline, decline, walk->declines.list)
		if (decline->relid == relid && (best == NULL || decline->weight > best->weight))
			best = decline;
	if (best == NULL && (scan->scan.plan.plan_rows == 1 ||
						 (walk->parent != NULL && IsA(walk->parent, LimitState))))
		return (Advice){WHOLE,
						"no join gives it keys, but few rows are expected to travel"};
	if (best == NULL)
		return (Advice){WHOLE,
						"no join gives it keys, so only its own conditions narrow it"};
	return (Advice){WHOLE, best->reason,
					strcmp(best->reason, LJ_OTHER_PLAN_IS_CHEAPER) == 0 ? TRY_CACHED
																		: NULL};
}

/* Asks for an index, if the server would scan the table for every key column. */
static const char *
hint_at_index(const LjSource *source, Oid relid)
{
	const char *column = NULL;

	foreach_ptr(LjLeaf, leaf, source->leaves)
		foreach_ptr(const LjRemoteKey, key, leaf->remote_keys)
		{
			if (key->base->relid != relid || !lj_leaf_sends(leaf, key->column))
				continue;
			if (key->remote.reach != LJ_REACH_SCAN)
				return NULL;
			column =
				column != NULL ? column : get_attname(relid, key->base->attnum, false);
		}
	return column == NULL
			   ? NULL
			   : psprintf(
					 "Each request scans the remote table. Create an index there for column %s.",
					 quote_identifier(column));
}

static void
add_row(const Walk *walk, Oid relid, Advice advice)
{
	const char *hint =
		advice.source != NULL ? hint_at_index(advice.source, relid) : advice.hint;
	Datum values[] = {ObjectIdGetDatum(relid), CStringGetTextDatum(advice.read),
					  CStringGetTextDatum(advice.reason), 0};
	bool nulls[lengthof(values)] = {0};

	if (strcmp(advice.reason, LJ_NO_KEY_FILTER) == 0)
		hint =
			"Join on a plain column, of a type that its wrapper sends and that the remote column really has.";
	else if (strcmp(advice.reason, LJ_NO_REMOTE_TABLE) == 0)
		hint = "Check the foreign table's options schema_name and table_name.";
	else if (strcmp(advice.reason, LJ_NO_REMOTE_COLUMN) == 0)
		hint = "Check the column's name, or its option column_name.";
	nulls[3] = hint == NULL;
	values[3] = hint != NULL ? CStringGetTextDatum(hint) : 0;
	tuplestore_putvalues(walk->result->setResult, walk->result->setDesc, values, nulls);
}

static void
visit_scan(const Walk *walk, const PlanState *state)
{
	const ForeignScan *scan = (const ForeignScan *) state->plan;
	List *rtable = state->state->es_range_table;

	foreach_oid(relid, lj_is_probe_scan(scan, rtable) ? NIL : lj_tables_of(scan, rtable))
	{
		Advice own = advise_on_scan(walk, state, relid);
		bool overruled = walk->above.read != NULL &&
						 (is_by_key(walk->above) || strcmp(own.read, WHOLE) == 0);

		add_row(walk, relid, overruled ? walk->above : own);
	}
}

/* The advice that a node has for one of its children or subplans. */
static Advice
advice_from(PlanState *parent, const PlanState *child, Advice inherited)
{
	foreach_ptr(SubPlanState, subplan,
				list_concat_copy(parent->initPlan, parent->subPlan))
		if (subplan->planstate == child)
			return (Advice){0};

	/* Below a side that is asked by key, the plan is only what a load would run. */
	if (is_by_key(inherited))
		return inherited;
	if (lj_plan_is(parent->plan, LJ_BATCH_NAME))
		return (Advice){BY_KEY, "a subquery asks for its keys in batches"};
	if (lj_plan_is(parent->plan, LJ_SCAN_NAME))
	{
		Advice own = advise_on_narrowing((LjNode *) parent);

		return is_by_key(own) || inherited.read == NULL ? own : inherited;
	}
	if (lj_plan_is(parent->plan, LJ_NODE_NAME) &&
		child == lsecond(((CustomScanState *) parent)->custom_ps))
		return advise_on_join((LjNode *) parent);
	return inherited;
}

/* A pushed-down join has a plan below it for rechecks, which reads nothing. */
static bool
visit(PlanState *state, const Walk *outer)
{
	Walk walk = *outer;

	if (outer->parent != NULL && IsA(outer->parent, ForeignScanState) &&
		state == outerPlanState(outer->parent))
		return false;
	if (outer->parent != NULL)
		walk.above = advice_from(outer->parent, state, outer->above);
	if (IsA(state, ForeignScanState))
		visit_scan(&walk, state);
	walk.parent = state;
	return planstate_tree_walker(state, visit, &walk);
}

/* A plan that prunes partitions as it starts would need the values of parameters. */
static void
advise_on_query(ReturnSetInfo *result, Query *query, const char *text, bool has_params)
{
	Walk walk = {result, {CurrentMemoryContext}};
	LjDeclines *outer = lj_declines;
	bool prunes = enable_partition_pruning;
	PlannedStmt *plan = NULL;
	QueryDesc *run;

	PG_TRY();
	{
		lj_declines = &walk.declines;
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
	visit(run->planstate, &walk);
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
