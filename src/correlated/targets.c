/*
 * targets.c
 *		Finds the foreign scans that a call gives parameters to, makes a LookupBatch of
 *		each, and tells that where to see the coming ones.  A LookupJoin is told too.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "correlated/mysql_batch.h"
#include "correlated/rewrite.h"
#include "pgfdw/pgfdw.h"
#include "safety/expression.h"
#include "safety/plan_tree.h"
#include "source/relabel.h"
#include "source/wrapper.h"

typedef struct Target
{
	Plan **slot;
	int most_rows;
} Target;

typedef struct Search
{
	LjRewrite *rewrite;
	Bitmapset *params;
	List *found;
} Search;

static bool
has_param_in(const List *exprs, const Bitmapset *params)
{
	foreach_ptr(Param, param, exprs)
		if (IsA(param, Param) && param->paramkind == PARAM_EXEC &&
			bms_is_member(param->paramid, params))
			return true;
	return false;
}

/* A batch locks no rows, and has no place for what only a tuple or its own scan has. */
static bool
has_plain_rows(const PlannedStmt *statement, const ForeignScan *scan)
{
	ListCell *cell;

	if (scan->operation != CMD_SELECT || scan->scan.plan.async_capable ||
		scan->fsSystemCol || outerPlan(scan) != NULL)
		return false;
	foreach_ptr(PlanRowMark, plan_row_mark, statement->rowMarks)
		if (plan_row_mark->strength != LCS_NONE &&
			bms_is_member((int) plan_row_mark->rti, scan->fs_relids))
			return false;
	foreach(cell, scan->fdw_exprs)
		if (!IsA(lfirst(cell), Param) ||
			get_typtype(exprType(lfirst(cell))) == TYPTYPE_PSEUDO)
			return false;
	foreach_ptr(TargetEntry, entry, scan->fdw_scan_tlist)
		if (exprType((Node *) entry->expr) == RECORDOID)
			return false;
	return true;
}

static const LjWrapper *
wrapper_of_scan(const PlannedStmt *statement, const ForeignScan *scan)
{
	return lj_wrapper_of(lj_first_table_of(scan, statement->rtable)->relid);
}

/* Is it a scan of postgres_fdw whose rows a batch could have? */
bool
lj_is_plain_remote_scan(const PlannedStmt *statement, const ForeignScan *scan)
{
	return wrapper_of_scan(statement, scan)->open_plans &&
		   has_plain_rows(statement, scan);
}

static bool
can_batch(const LjRewrite *rewrite, const ForeignScan *scan)
{
	const LjWrapper *wrapper = wrapper_of_scan(rewrite->statement, scan);

	return has_plain_rows(rewrite->statement, scan) &&
		   !list_member_oid(rewrite->written_servers, scan->fs_server) &&
		   (wrapper->open_plans ||
			(wrapper->is_mysql && rewrite->written_servers == NIL &&
			 lj_mysql_can_batch(scan)));
}

/* Does a plan do nothing but read local rows? */
static bool
is_self_contained(Plan *plan)
{
	bool contained = lj_plan_subplans(plan) == NIL && !IsA(plan, CustomScan) &&
					 !IsA(plan, CteScan) && !IsA(plan, WorkTableScan) &&
					 !IsA(plan, Gather) && !IsA(plan, GatherMerge);
	ListCell *cell;

	foreach(cell, lj_plan_open_children(plan))
		contained = contained && is_self_contained(*(Plan **) lfirst(cell));
	return contained;
}

/* Could a join find its coming keys by running its main side with these parameters? */
static bool
can_preview(LjRewrite *rewrite, CustomScan *join, const Bitmapset *params,
			const Bitmapset *inner)
{
	LjPlan plan = lj_plan_read(join);
	Plan *main = linitial(join->custom_plans);
	Plan *lookup = lsecond(join->custom_plans);
	Node *keys = (Node *) plan.keys[LJ_MAIN];

	return plan.start_mode == LJ_MODE_CACHED && plan.arms == NIL &&
		   bms_overlap(main->allParam, params) && !bms_overlap(main->allParam, inner) &&
		   !bms_overlap(lookup->allParam, params) &&
		   2 * main->total_cost < LJ_REQUEST_PLAN_COST &&
		   (lj_plan_hazards(&rewrite->hazards, lookup, false) & LJ_HAZARD_LATE_REMOTE) &&
		   !(lj_plan_hazards(&rewrite->hazards, main, false) &
			 (LJ_HAZARD_FAILS | LJ_HAZARD_FETCHES | LJ_HAZARD_EFFECTS |
			  LJ_HAZARD_REREADS)) &&
		   is_self_contained(main) && lj_may_compute_in_vain(keys);
}

/* The "inner" parameters are set on the way, and change too often for batching. */
static void
find_targets(Search *search, Plan **slot, const Bitmapset *inner, int most_rows)
{
	Plan *plan = *slot;
	bool is_batch = lj_plan_is(plan, LJ_BATCH_NAME);
	ForeignScan *scan = (ForeignScan *) (is_batch ? outerPlan(plan) : plan);
	ListCell *cell;

	check_stack_depth();
	if (!bms_overlap(plan->allParam, search->params))
		return;
	if (lj_plan_is(plan, LJ_NODE_NAME)
			? can_preview(search->rewrite, (CustomScan *) plan, search->params, inner)
			: IsA(scan, ForeignScan) && has_param_in(scan->fdw_exprs, search->params) &&
				  !has_param_in(scan->fdw_exprs, inner) &&
				  can_batch(search->rewrite, scan))
	{
		Target *target = palloc(sizeof(Target));

		*target = (Target){slot, plan->qual == NIL ? most_rows : 0};
		search->found = lappend(search->found, target);
	}
	foreach_ptr(SubPlan, subplan, lj_plan_subplans(plan))
		find_targets(search,
					 lj_subplan_slot(search->rewrite->statement, subplan->plan_id),
					 lj_add_params(inner, subplan->parParam), lj_rows_read_by(subplan));
	foreach(cell, lj_plan_open_children(plan))
		find_targets(
			search, lfirst(cell),
			IsA(plan, NestLoop) && foreach_current_index(cell) == 1
				? lj_add_params(inner, lj_call_of_loop((NestLoop *) plan, NIL)->params)
				: inner,
			lj_rows_taken(plan, most_rows));
}

/* NIL if a call has nothing to batch. */
List *
lj_find_targets(LjRewrite *rewrite, const LjRowCall *call)
{
	Search search = {rewrite, lj_add_params(NULL, call->params)};

	if (rewrite->batches_allowed)
		find_targets(&search, call->plan, NULL, call->most_rows);
	return search.found;
}

static Var *
make_scan_column(const PlannedStmt *statement, const ForeignScan *scan, AttrNumber attnum)
{
	Index index = scan->scan.scanrelid;
	Oid type;
	int32 typmod;
	Oid collation;

	if (index == 0)
		return makeVarFromTargetEntry(INDEX_VAR,
									  list_nth(scan->fdw_scan_tlist, attnum - 1));
	get_atttypetypmodcoll(rt_fetch(index, statement->rtable)->relid, attnum, &type,
						  &typmod, &collation);
	return makeVar((int) index, attnum, type, typmod, collation, 0);
}

/*
 * A node with the scan tuple, the filter and the output of a foreign scan.  That becomes
 * its outer child, and returns just what it retrieves.
 */
CustomScan *
lj_cover_scan(const PlannedStmt *statement, ForeignScan *scan,
			  const CustomScanMethods *methods)
{
	CustomScan *cover = makeNode(CustomScan);
	Plan *plan = &scan->scan.plan;

	cover->scan = scan->scan;
	NodeSetTag(cover, T_CustomScan);
	outerPlan(cover) = plan;
	cover->custom_scan_tlist = scan->fdw_scan_tlist;
	cover->custom_relids = scan->fs_relids;
	cover->methods = methods;

	plan->targetlist = plan->qual = plan->initPlan = NIL;
	foreach_int(attnum, lj_retrieved_columns(scan))
		plan->targetlist =
			lappend(plan->targetlist,
					makeTargetEntry(
						(Expr *) make_scan_column(statement, scan, (AttrNumber) attnum),
						(AttrNumber) (foreach_current_index(attnum) + 1), NULL, false));
	return cover;
}

static Plan *
make_batch(LjRewrite *rewrite, ForeignScan *scan, int most_rows)
{
	CustomScan *batch = lj_cover_scan(rewrite->statement, scan, &lj_batch_methods);

	batch->custom_private =
		list_make5(makeInteger(lj_new_param(rewrite, InvalidOid)), makeInteger(most_rows),
				   makeInteger(rewrite->settings.mode), makeInteger(1), NIL);
	rewrite->batches = lappend(rewrite->batches, batch);
	return &batch->scan.plan;
}

/* Follows a node's value to the LookupBatch that retrieves it: its column, or -1. */
static int
trace_to_batch(Plan *plan, Expr *expr, Plan **batch)
{
	Var *var = lj_plain_column_of(expr);
	Plan *child;

	check_stack_depth();
	if (var == NULL)
		return -1;
	if (lj_plan_is(plan, LJ_BATCH_NAME))
	{
		*batch = plan;
		foreach_int(attnum, lj_retrieved_columns((ForeignScan *) outerPlan(plan)))
			if (attnum == var->varattno)
				return foreach_current_index(attnum);
		return -1;
	}
	if (IsA(plan, SubqueryScan))
		child = ((SubqueryScan *) plan)->subplan;
	else if (var->varno == OUTER_VAR || lj_plan_is(plan, LJ_AHEAD_NAME))
		child = outerPlan(plan);
	else
		child = var->varno == INNER_VAR ? innerPlan(plan) : NULL;
	if (child == NULL)
		return -1;
	return trace_to_batch(
		child, list_nth_node(TargetEntry, child->targetlist, var->varattno - 1)->expr,
		batch);
}

/* The LookupReadAhead's column that a call sets a parameter from, or NULL. */
static Var *
find_argument(const LjRowCall *call, int param)
{
	for (int i = 0; i < list_length(call->params); i++)
		if (list_nth_int(call->params, i) == param)
			return lj_plain_column_of(list_nth(call->args, i));
	return NULL;
}

/* NIL if that node has none of the parameters. */
static List *
forecast_by_read_ahead(const LjRowCall *call, const List *params, CustomScan *ahead)
{
	int guard =
		call->guards == NIL ? -1 : list_length(ahead->custom_exprs) - LJ_AHEAD_GUARDS;
	List *forecast =
		list_make2_int(lj_private_int(&ahead->scan.plan, LJ_AHEAD_SLOT), guard);
	bool any = false;

	foreach_int(param, params)
	{
		Var *column = find_argument(call, param);

		forecast = lappend_int(forecast, column != NULL ? column->varattno - 1 : -1);
		any |= column != NULL;
	}
	if (any && guard >= 0)
		ahead->custom_exprs = lappend(ahead->custom_exprs, call->guards);
	return any ? forecast : NIL;
}

/* For a subquery inside another: the outer one's cache has its coming runs' rows. */
static List *
forecast_by_batch(const LjRowCall *call, const List *params, CustomScan *ahead)
{
	Plan *forecaster = NULL;
	List *columns = NIL;

	foreach_int(param, params)
	{
		Var *argument = find_argument(call, param);
		Plan *batch = NULL;
		int column =
			argument ? trace_to_batch(&ahead->scan.plan, (Expr *) argument, &batch) : -1;

		if (argument != NULL &&
			(column < 0 || (forecaster != NULL && batch != forecaster)))
			return NIL;
		forecaster = argument != NULL ? batch : forecaster;
		columns = lappend_int(columns, column);
	}
	if (forecaster == NULL)
		return NIL;
	return list_concat(list_make2_int(lj_private_int(forecaster, LJ_BATCH_SLOT), -1),
					   columns);
}

/* The numbers of the parameters to forecast for a target; -1 for an external one. */
static List *
list_params(const LjRowCall *call, Plan *target)
{
	ForeignScan *scan =
		(ForeignScan *) (IsA(target, ForeignScan) ? target : outerPlan(target));
	List *params = NIL;
	ListCell *cell;

	if (lj_plan_is(target, LJ_NODE_NAME))
	{
		Plan *main = linitial(((CustomScan *) target)->custom_plans);

		foreach(cell, call->params)
			if (bms_is_member(lfirst_int(cell), main->allParam))
				params = lappend_int(params, lfirst_int(cell));
		return params;
	}
	foreach_ptr(Param, param, scan->fdw_exprs)
		params =
			lappend_int(params, param->paramkind == PARAM_EXEC ? param->paramid : -1);
	return params;
}

static void
serve_join(CustomScan *join, List *params, List *forecasts)
{
	LjPlan plan = lj_plan_read(join);

	if (plan.forecasts != NIL && !equal(plan.forecast_params, params))
		return;
	plan.forecasts = list_concat(plan.forecasts, forecasts);
	plan.forecast_params = params;
	lj_plan_write(plan, join);
}

static void
serve_scan(LjRewrite *rewrite, const Target *target, List *forecasts)
{
	ListCell *item;

	if (IsA(*target->slot, ForeignScan))
		*target->slot =
			make_batch(rewrite, (ForeignScan *) *target->slot, target->most_rows);
	item =
		list_nth_cell(((CustomScan *) *target->slot)->custom_private, LJ_BATCH_FORECASTS);
	lfirst(item) = list_concat(lfirst(item), forecasts);
}

/*
 * Gives a call's targets forecasts from a LookupReadAhead, and from a LookupBatch below
 * that. Returns whether the first is needed.
 */
bool
lj_serve_call(LjRewrite *rewrite, const LjRowCall *call, CustomScan *ahead,
			  bool may_read_ahead)
{
	bool needed = false;

	foreach_ptr(Target, target, lj_find_targets(rewrite, call))
	{
		Plan *plan = *target->slot;
		List *params = list_params(call, plan);
		List *own = may_read_ahead ? forecast_by_read_ahead(call, params, ahead) : NIL;
		List *nested = rewrite->hides_rows ? NIL : forecast_by_batch(call, params, ahead);
		List *forecasts = own != NIL ? list_make1(own) : NIL;

		if (nested != NIL)
			forecasts = lappend(forecasts, nested);
		if (forecasts == NIL)
			continue;
		needed |= own != NIL;
		if (lj_plan_is(plan, LJ_NODE_NAME))
			serve_join((CustomScan *) plan, params, forecasts);
		else
		{
			serve_scan(rewrite, target, forecasts);
			rewrite->saved_cost += ahead->scan.plan.plan_rows * plan->total_cost;
		}
	}
	return needed;
}
