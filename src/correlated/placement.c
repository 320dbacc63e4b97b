/*
 * placement.c
 *		Puts a LookupReadAhead where a node's subqueries get their outer rows.
 *
 * A node that makes its own rows, such as a scan or a join, has to be split: it keeps
 * the filters before the first subquery, and the node above it takes over the others and
 * the output.  If a node runs a subquery for each row of its child, the LookupReadAhead
 * goes between the two.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "correlated/rewrite.h"
#include "safety/expression.h"

static bool
may_write_remote(LjRewrite *rewrite)
{
	return rewrite->written_servers != NIL ||
		   (lj_plan_hazards(&rewrite->hazards, rewrite->statement->planTree, false) &
			(LJ_HAZARD_USER_CODE | LJ_HAZARD_PROBES));
}

/* A LookupReadAhead that passes its child's rows on. */
static CustomScan *
make_read_ahead(LjRewrite *rewrite, Plan *child, LjPlace place, LjReading reading)
{
	CustomScan *ahead = makeNode(CustomScan);
	Plan *plan = &ahead->scan.plan;

	*plan = *child;
	NodeSetTag(plan, T_CustomScan);
	plan->parallel_aware = plan->parallel_safe = false;
	plan->targetlist = lj_list_columns(child, INDEX_VAR);
	plan->qual = plan->initPlan = NIL;
	plan->lefttree = child;
	plan->righttree = NULL;
	ahead->custom_scan_tlist = lj_list_columns(child, OUTER_VAR);
	ahead->custom_private =
		list_concat(list_make4(makeInteger(lj_new_param(rewrite, InvalidOid)),
							   makeInteger(reading.demand), makeInteger(reading.hazards),
							   makeInteger(reading.between)),
					list_make3(makeInteger(rewrite->settings.mode != LJ_MODE_AUTO),
							   makeInteger(0), NIL));
	ahead->custom_exprs = list_make2(place.limit ? place.limit->limitCount : NULL,
									 place.limit ? place.limit->limitOffset : NULL);
	ahead->methods = &lj_read_ahead_methods;
	return ahead;
}

/*
 * Returns a node that reads this child ahead for the calls and the probes, or NULL if
 * none is needed.  Only the first "trusted" calls are reached by rows that are sure to be
 * visible.
 */
static CustomScan *
serve_calls(LjRewrite *rewrite, Plan *child, LjPlace place, List *calls, int trusted,
			List *probes)
{
	int hazards = lj_plan_hazards(&rewrite->hazards, child, true);
	LjReading reading = {place.limit ? place.up_to_limit : place.demand, hazards,
						 lj_hazards_between(&rewrite->hazards, &place)};
	CustomScan *ahead = make_read_ahead(rewrite, child, place, reading);
	bool may_read_ahead =
		!place.restores && !child->async_capable && !(hazards & LJ_HAZARD_LASTING) &&
		!((hazards & LJ_HAZARD_LATE_REMOTE) && may_write_remote(rewrite)) &&
		lj_may_repeat_elsewhere((Node *) ahead->custom_exprs);
	bool needed = false;
	ListCell *cell;

	foreach(cell, calls)
		if (!rewrite->hides_rows || foreach_current_index(cell) < trusted)
			needed |= lj_serve_call(rewrite, lfirst(cell), ahead,
									may_read_ahead && !(hazards & LJ_HAZARD_PROBES));
	if (probes == NIL || !may_read_ahead || reading.demand == LJ_DEMAND_SOME)
		return needed ? ahead : NULL;
	intVal(list_nth(ahead->custom_private, LJ_AHEAD_EAGER)) &= needed;
	lj_serve_probes(probes, ahead,
					(hazards & LJ_HAZARD_PROBES) ? rewrite->hazards.lookups : NIL);
	return ahead;
}

static bool
has_targets(LjRewrite *rewrite, List *calls)
{
	ListCell *cell;

	foreach(cell, calls)
		if (lj_find_targets(rewrite, lfirst(cell)) != NIL)
			return true;
	return false;
}

static bool
may_batch(LjRewrite *rewrite, const Plan *plan, Node *expr)
{
	return has_targets(rewrite, lj_calls_in(rewrite, expr)) ||
		   lj_probes_in(rewrite, expr) != NIL ||
		   lj_can_unhash(rewrite, expr, plan->plan_rows);
}

/*
 * Can a node be given another output, and fewer filters?  WHERE CURRENT OF needs a
 * cursor's scan to be at the cursor's row.
 */
bool
lj_can_split(const Plan *plan, bool is_cursor)
{
	switch (nodeTag(plan))
	{
		case T_SeqScan:
		case T_SampleScan:
		case T_IndexScan:
		case T_IndexOnlyScan:
		case T_BitmapHeapScan:
		case T_TidRangeScan:
		case T_SubqueryScan:
			return !is_cursor;
		case T_Result:
			return !is_cursor && outerPlan(plan) != NULL;
		case T_FunctionScan:
		case T_TableFuncScan:
		case T_ValuesScan:
		case T_CteScan:
		case T_NamedTuplestoreScan:
		case T_WorkTableScan:
		case T_NestLoop:
		case T_MergeJoin:
		case T_HashJoin:
		case T_Agg:
		case T_Group:
		case T_Gather:
		case T_GatherMerge:
			return true;
		case T_WindowAgg:
			return ((const WindowAgg *) plan)->runCondition == NIL;
		case T_ForeignScan:
			return ((const ForeignScan *) plan)->operation == CMD_SELECT &&
				   outerPlan(plan) == NULL;
		default:
			return lj_plan_is(plan, LJ_NODE_NAME) || lj_plan_is(plan, LJ_BATCH_NAME);
	}
}

/* For the subqueries in a node's output and filter. */
void
lj_read_ahead_above(LjRewrite *rewrite, Plan **slot, LjPlace place)
{
	Plan *plan = *slot;
	Plan before = *plan;
	List *columns = NIL;
	List *filter;
	List *output;
	List *calls;
	CustomScan *ahead;
	int kept = 0;

	if ((rewrite->statement->subplans == NIL && !rewrite->probes_allowed) ||
		!lj_can_split(plan, rewrite->is_cursor))
		return;
	while (kept < list_length(plan->qual) &&
		   !may_batch(rewrite, plan, list_nth(plan->qual, kept)))
		kept++;
	if (kept == list_length(plan->qual) &&
		!may_batch(rewrite, plan, (Node *) plan->targetlist))
		return;

	filter =
		(List *) lj_lift_columns((Node *) list_copy_tail(plan->qual, kept), &columns);
	output = (List *) lj_lift_columns((Node *) plan->targetlist, &columns);
	lj_unhash_subplans(rewrite, (Node *) list_make2(filter, output), plan->plan_rows);
	calls = lj_calls_in(rewrite, (Node *) list_make2(filter, output));
	plan->targetlist = columns;
	plan->qual = list_truncate(list_copy(plan->qual), kept);
	if (filter != NIL)
		place.limit = NULL;
	place.between |=
		lj_expr_hazards(&rewrite->hazards, (Node *) list_make2(filter, output));
	ahead = serve_calls(
		rewrite, plan, place, calls,
		list_length(filter != NIL ? lj_calls_in(rewrite, linitial(filter)) : calls),
		lj_probes_in(rewrite, filter != NIL ? linitial(filter) : (Node *) output));
	if (ahead == NULL)
	{
		*plan = before;
		return;
	}
	ahead->scan.plan.targetlist = output;
	ahead->scan.plan.qual = filter;
	ahead->scan.plan.initPlan = plan->initPlan;
	plan->initPlan = NIL;
	*slot = &ahead->scan.plan;
}

static Node *
from_reader(Node *node, void *context)
{
	if (node != NULL && IsA(node, Var))
	{
		Var *var = copyObject((Var *) node);

		var->varno = INDEX_VAR;
		return (Node *) var;
	}
	return expression_tree_mutator(node, from_reader, NULL);
}

static bool
find_aggregated(Node *node, List **args)
{
	if (node == NULL || !IsA(node, Aggref))
		return expression_tree_walker(node, find_aggregated, args);
	*args =
		lappend(lappend(*args, ((Aggref *) node)->aggfilter), ((Aggref *) node)->args);
	return false;
}

/* Of those pairs of a FILTER and arguments, what every row gets to. */
static List *
unfiltered(const List *aggregated)
{
	List *exprs = NIL;

	for (int i = 0; i < list_length(aggregated); i += 2)
		exprs =
			lappend(exprs, list_nth(aggregated, i + (list_nth(aggregated, i) == NULL)));
	return exprs;
}

/* For what a node runs with each row of its outer child, which is in this place. */
void
lj_read_ahead_below(LjRewrite *rewrite, Plan *plan, LjPlace place)
{
	List *exprs = NIL;
	List *calls;
	List *probes;
	CustomScan *ahead;

	if (IsA(plan, Agg))
		find_aggregated((Node *) list_make2(plan->targetlist, plan->qual), &exprs);
	else if (IsA(plan, ProjectSet))
		exprs = plan->targetlist;
	else if (IsA(plan, NestLoop))
		foreach_ptr(NestLoopParam, nest_loop_param, ((NestLoop *) plan)->nestParams)
			exprs = lappend(exprs, nest_loop_param->paramval);
	if (exprs == NIL)
		return;

	exprs = (List *) from_reader((Node *) exprs, NULL);
	calls = IsA(plan, NestLoop) ? list_make1(lj_call_of_loop((NestLoop *) plan, exprs))
								: lj_calls_in(rewrite, (Node *) exprs);
	probes = IsA(plan, NestLoop)
				 ? lj_probes_of_loop(rewrite, linitial(calls))
				 : lj_probes_in(rewrite,
								(Node *) (IsA(plan, Agg) ? unfiltered(exprs) : exprs));
	if ((probes != NIL || has_targets(rewrite, calls)) &&
		(ahead = serve_calls(rewrite, outerPlan(plan), place, calls, list_length(calls),
							 probes)) != NULL)
		outerPlan(plan) = &ahead->scan.plan;
}
