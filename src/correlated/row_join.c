/*
 * row_join.c
 *		Makes a LookupJoin of a subquery's parameters to one of its scans.
 *
 * The main side is one row without columns, and the keys are expressions of the
 * parameters.  What the join holds outlasts its runs, so the scan is not repeated.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "rewrite/rewriteManip.h"

#include "correlated/rewrite.h"
#include "safety/expression.h"

/* Is it computed from the call's parameters alone, and safe to compute at any time? */
static bool
is_argument(Expr *expr, const Bitmapset *params)
{
	Bitmapset *used = pull_paramids(expr);

	return used != NULL && bms_is_subset(used, params) &&
		   !contain_var_clause((Node *) expr) && !lj_can_fail(expr);
}

/* Is it the same in each call, and safe to compute for any row? */
bool
lj_is_fixed(Expr *expr)
{
	return pull_paramids(expr) == NULL && !lj_can_fail(expr);
}

/* Of a comparison of the scan's row with an argument, which side is the row's; or -1. */
int
lj_find_row_side(const OpExpr *op, const Bitmapset *params)
{
	for (int i = 0; IsA(op, OpExpr) && list_length(op->args) == 2 && i < 2; i++)
		if (lj_is_fixed(list_nth(op->args, i)) &&
			is_argument(list_nth(op->args, 1 - i), params))
			return i;
	return -1;
}

List *
lj_list_columns(const Plan *child, int varno)
{
	List *tlist = NIL;
	ListCell *cell;

	foreach(cell, child->targetlist)
	{
		TargetEntry *column = flatCopyTargetEntry(lfirst(cell));

		column->expr = (Expr *) makeVarFromTargetEntry(varno, lfirst(cell));
		tlist = lappend(tlist, column);
	}
	return tlist;
}

/* Has a node's target list give what only that node can compute, and refers to it. */
Node *
lj_lift_columns(Node *node, List **tlist)
{
	TargetEntry *column;

	if (node == NULL)
		return NULL;
	if (!IsA(node, Var) && !IsA(node, Aggref) && !IsA(node, WindowFunc) &&
		!IsA(node, GroupingFunc))
		return expression_tree_mutator(node, lj_lift_columns, tlist);
	column = tlist_member((Expr *) node, *tlist);
	if (column == NULL || !lj_may_repeat(node))
	{
		column = makeTargetEntry((Expr *) node, (AttrNumber) (list_length(*tlist) + 1),
								 NULL, false);
		*tlist = lappend(*tlist, column);
	}
	return (Node *) makeVarFromTargetEntry(INDEX_VAR, column);
}

/* An expression of a finished scan, as the scan's own query level has it. */
void *
lj_at_own_level(const Scan *scan, const RelOptInfo *rel, const void *expr)
{
	Node *copy = copyObjectImpl(expr);

	ChangeVarNodes(copy, (int) scan->scanrelid, (int) rel->relid, 0);
	return copy;
}

/* Under an aggregate a scan lists every column, though it fetches only those needed. */
void
lj_drop_unfetched(Plan *scan, const RelOptInfo *rel)
{
	Bitmapset *needed = NULL;

	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &needed);
	foreach_ptr(TargetEntry, entry, scan->targetlist)
	{
		Var *column = (Var *) entry->expr;

		if (IsA(column, Var) &&
			!bms_is_member(column->varattno - FirstLowInvalidHeapAttributeNumber, needed))
			entry->expr = (Expr *) makeNullConst(column->vartype, column->vartypmod,
												 column->varcollid);
	}
}

/* The operator is "lookup = main". */
void
lj_add_join_key(LjPlan *plan, Expr *lookup, Expr *main, Oid op, Oid collation)
{
	plan->keys[LJ_MAIN] = lappend(plan->keys[LJ_MAIN], main);
	plan->keys[LJ_LOOKUP] = lappend(plan->keys[LJ_LOOKUP], lookup);
	plan->operators = lappend_oid(plan->operators, op);
	plan->collations = lappend_oid(plan->collations, collation);
	plan->match_nulls = lappend_int(plan->match_nulls, false);
}

/* The join's scan tuple is the scan's output.  The caller sets its own. */
Plan *
lj_make_row_join(LjPlan plan, Scan *scan, Bitmapset *params)
{
	CustomScan *join = makeNode(CustomScan);
	Plan *row = &makeNode(Result)->plan;

	row->total_cost = cpu_tuple_cost;
	row->plan_rows = 1;
	row->extParam = row->allParam = params;

	plan.correlated = !plan.is_scan;
	for (int i = 1; i <= list_length(scan->plan.targetlist); i++)
		plan.attnos = lappend_int(plan.attnos, i);
	lj_plan_write(plan, join);

	join->scan.plan = scan->plan;
	NodeSetTag(join, T_CustomScan);
	join->scan.plan.targetlist = join->scan.plan.qual = join->scan.plan.initPlan = NIL;
	join->scan.plan.parallel_safe = false;
	join->scan.plan.extParam = bms_union(scan->plan.extParam, params);
	join->scan.plan.allParam = bms_union(scan->plan.allParam, params);
	join->custom_plans = list_make2(row, scan);
	join->custom_scan_tlist = scan->plan.targetlist;
	join->custom_relids = bms_make_singleton((int) scan->scanrelid);
	join->methods =
		GetCustomScanMethods(plan.is_scan ? LJ_SCAN_NAME : LJ_NODE_NAME, false);
	return &join->scan.plan;
}
