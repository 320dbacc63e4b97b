/*
 * as_of.c
 *		Answers "WHERE day <= outer.day ORDER BY day DESC LIMIT n" without reading a whole
 *		local table for each outer row.
 *
 * The scan becomes the lookup side of a join, whose tree is in the order of the sort. The
 * join stops once it has the first n rows and their ties.  The Sort and the Limit stay,
 * and still decide which of those are the answer.  In auto mode the first calls only
 * scan, in case they are all that there are: see join/exec/probe/nested_loop.c.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "correlated/rewrite.h"
#include "join/plan/join.h"
#include "safety/expression.h"
#include "source/comparison.h"
#include "source/relabel.h"

/* The calls that pay for a load, and for one that goes to disk. */
#define LEAST_CALLS 10
#define LEAST_CALLS_ON_DISK 2000
#define LEAST_ROWS 50

/* What a row takes beside its values: in the table, its index and a tree. */
#define ROW_OVERHEAD 96

/* A comparison that admits the rows from some place in the sort's order on. */
static void
find_first_place(const Sort *sort, OpExpr *op, int side, LjRangeKey *range)
{
	Node *column = (Node *) list_nth_node(TargetEntry, outerPlan(sort)->targetlist,
										  sort->sortColIdx[0] - 1)
					   ->expr;
	LjLimit limits[2] = {0};
	LjLimit limit;
	bool descends;

	lj_read_comparison(op, side, limits);
	descends = limits[LJ_START].bound != NULL;
	limit = limits[descends ? LJ_START : LJ_END];
	if (limit.bound == NULL || limit.collation != sort->collations[0] ||
		!equal(lj_strip_relabeling(column), lj_strip_relabeling((Node *) limit.bound)) ||
		sort->sortOperators[0] != (descends ? get_commutator(limit.less) : limit.less))
		return;
	limit.less = sort->sortOperators[0];
	range->limits[LJ_START] = range->limits[LJ_END] = limit;
	range->limits[LJ_START].point =
		(Expr *) makeNullConst(exprType((Node *) limit.point), -1, InvalidOid);
	range->limits[LJ_START].open_point = true;
}

/* Deals the scan's filters to the join.  Returns those that the scan keeps. */
static List *
sort_out_filters(const Sort *sort, const Bitmapset *params, LjPlan *plan)
{
	List *kept = NIL;

	foreach_ptr(OpExpr, op, outerPlan(sort)->qual)
	{
		int side = lj_find_row_side(op, params);
		Oid opno = side >= 0 ? lj_operator_from(op, side) : InvalidOid;

		if (lj_is_fixed((Expr *) op))
			kept = lappend(kept, op);
		else if (OidIsValid(opno) && list_length(plan->operators) < LJ_MAX_KEY_COLUMNS &&
				 lj_key_operator_is_usable(opno, exprType(list_nth(op->args, side))))
			lj_add_join_key(plan, list_nth(op->args, side), list_nth(op->args, 1 - side),
							opno, op->inputcollid);
		else
		{
			if (side >= 0 && !lj_has_range(&plan->range))
				find_first_place(sort, op, side, &plan->range);
			plan->join_filter = lappend(plan->join_filter, op);
		}
	}
	return kept;
}

/* The plan no longer says how many rows the scan reads, but its cost does. */
static bool
load_pays(const LjRewrite *rewrite, const Plan *scan, double calls)
{
	double rows = scan->total_cost / (2 * cpu_tuple_cost);
	bool fits =
		rows * (scan->plan_width + ROW_OVERHEAD) < (double) lj_join_memory_limit();

	return rewrite->settings.spill && rows >= LEAST_ROWS &&
		   calls >= (fits ? LEAST_CALLS : LEAST_CALLS_ON_DISK);
}

static void
replace_scan(LjMode mode, Sort *sort, const Bitmapset *params, int most_rows)
{
	Plan *scan = outerPlan(sort);
	LjPlan plan = {JOIN_INNER, mode == LJ_MODE_AUTO ? LJ_MODE_AUTO : LJ_MODE_ONCE,
				   LJ_MODE_ONCE, .range.most_rows = most_rows};
	List *kept = sort_out_filters(sort, params, &plan);
	Bitmapset *used = pull_paramids((Expr *) list_make2(scan->qual, scan->targetlist));
	List *columns = NIL;
	List *output;

	if (!lj_has_range(&plan.range))
		return;
	output = (List *) lj_lift_columns((Node *) scan->targetlist, &columns);
	plan.keys[LJ_LOOKUP] =
		(List *) lj_lift_columns((Node *) plan.keys[LJ_LOOKUP], &columns);
	plan.join_filter = (List *) lj_lift_columns((Node *) plan.join_filter, &columns);
	plan.range.limits[LJ_START].bound = plan.range.limits[LJ_END].bound =
		(Expr *) lj_lift_columns((Node *) plan.range.limits[LJ_END].bound, &columns);

	scan->targetlist = columns;
	scan->qual = kept;
	scan->extParam = bms_difference(scan->extParam, used);
	scan->allParam = bms_difference(scan->allParam, used);
	outerPlan(sort) = lj_make_row_join(plan, (Scan *) scan, used);
	outerPlan(sort)->targetlist = output;
}

/* For the plan of a subquery that is run with these parameters, about so many times. */
void
lj_rewrite_as_of(LjRewrite *rewrite, Plan *plan, const List *params, double calls)
{
	int most_rows = 0;
	Plan *scan;

	while (IsA(plan, Memoize) || IsA(plan, SubqueryScan) || IsA(plan, Limit) ||
		   (IsA(plan, Result) && outerPlan(plan) != NULL))
	{
		most_rows = lj_rows_taken(plan, most_rows);
		plan =
			IsA(plan, SubqueryScan) ? ((SubqueryScan *) plan)->subplan : outerPlan(plan);
	}
	if (!IsA(plan, Sort) || most_rows == 0 || rewrite->hides_rows ||
		rewrite->settings.enabled != LJ_ENABLED_ON)
		return;
	scan = outerPlan(plan);
	if (IsA(scan, SeqScan) && lj_plan_subplans(scan) == NIL &&
		!(lj_plan_hazards(&rewrite->hazards, scan, false) &
		  (LJ_HAZARD_EFFECTS | LJ_HAZARD_PROBES)) &&
		(rewrite->settings.mode != LJ_MODE_AUTO || load_pays(rewrite, scan, calls)))
	{
		replace_scan(rewrite->settings.mode, (Sort *) plan, lj_add_params(NULL, params),
					 most_rows);
		rewrite->saved_cost += outerPlan(plan) != scan ? calls * scan->total_cost : 0;
	}
}
