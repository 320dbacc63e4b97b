/*
 * doubt.c
 *		Says how many rows a plan may have where the planner's estimate is a mere guess.
 */
#include "postgres.h"

#include <math.h>

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "source/source.h"
#include "safety/plan_tree.h"
#include "source/relabel.h"

/* Statistics tell of conditions on plain columns, and of nothing that is computed. */
static bool
is_guessed(Node *condition)
{
	List *operands;

	check_stack_depth();
	if (IsA(condition, BoolExpr))
	{
		foreach_ptr(Node, part, ((BoolExpr *) condition)->args)
			if (is_guessed(part))
				return true;
		return false;
	}
	if (IsA(condition, NullTest))
		return lj_column_of(((NullTest *) condition)->arg) == NULL;
	if (!IsA(condition, OpExpr) && !IsA(condition, ScalarArrayOpExpr))
		return !IsA(condition, Var);
	operands = IsA(condition, OpExpr) ? ((OpExpr *) condition)->args
									  : ((ScalarArrayOpExpr *) condition)->args;
	return lj_column_of(linitial(operands)) == NULL ||
		   contain_var_clause(llast(operands));
}

/* Such as generate_series() and unnest(), which tell the planner their rows. */
static bool
are_counted(const List *functions)
{
	foreach_ptr(RangeTblFunction, function, functions)
	{
		FuncExpr *call = (FuncExpr *) function->funcexpr;

		if (!IsA(call, FuncExpr) || !OidIsValid(get_func_support(call->funcid)))
			return false;
		foreach_ptr(Node, argument, call->args)
			if (!IsA(argument, Const))
				return false;
	}
	return true;
}

/* The most rows of any local scan in a plan whose estimate is guessed; 0 if none is. */
double
lj_rows_if_misjudged(Plan *plan, List *rtable)
{
	double rows = 0;
	ListCell *cell;

	check_stack_depth();
	if (IsA(plan, FunctionScan))
		return are_counted(((FunctionScan *) plan)->functions) ? 0 : INFINITY;
	if (IsA(plan, SeqScan) && plan->qual != NIL &&
		is_guessed((Node *) make_andclause(plan->qual)))
		return lj_local_rows(rt_fetch(((Scan *) plan)->scanrelid, rtable)->relid);
	foreach(cell, IsA(plan, Limit) ? NIL : lj_plan_children(plan))
	{
		double below = lj_rows_if_misjudged(*(Plan **) lfirst(cell), rtable);

		rows = Max(rows, below);
	}
	return rows;
}
