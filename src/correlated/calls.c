/*
 * calls.c
 *		Finds the correlated subqueries and the probes in an expression, and their guards.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "correlated/rewrite.h"
#include "named/sql/prefetch.h"
#include "safety/expression.h"

typedef struct Search
{
	const PlannedStmt *statement;
	List *guards; /* NULL stands for one that cannot be tested out of turn */
	List *calls;
	bool wants_probes;
} Search;

/* The most rows that a subquery's caller takes of it, or 0. */
int
lj_rows_read_by(const SubPlan *subplan)
{
	switch (subplan->subLinkType)
	{
		case EXISTS_SUBLINK:
			return 1;
		case EXPR_SUBLINK:
		case MULTIEXPR_SUBLINK:
		case ROWCOMPARE_SUBLINK:
			return 2;
		default:
			return 0;
	}
}

/* What follows is reached only if a test holds.  One that could do harm is left out. */
static void
add_guard(Search *search, Node *test)
{
	if (lj_may_test_ahead(test))
		search->guards = lappend(list_copy(search->guards), test);
	else if (search->wants_probes)
		search->guards = lappend(list_copy(search->guards), NULL);
}

static Node *
make_boolean_test(Expr *condition, BoolTestType type)
{
	BooleanTest *test = makeNode(BooleanTest);

	test->arg = condition;
	test->booltesttype = type;
	return (Node *) test;
}

static Node *
make_is_null(Expr *value)
{
	NullTest *test = makeNode(NullTest);

	test->arg = value;
	test->nulltesttype = IS_NULL;
	return (Node *) test;
}

static bool find_calls(Node *node, Search *search);

static void
find_in_case(CaseExpr *expr, Search *search)
{
	find_calls((Node *) expr->arg, search);
	foreach_ptr(CaseWhen, when, expr->args)
	{
		List *guards = search->guards;

		find_calls((Node *) when->expr, search);
		add_guard(search, (Node *) when->expr);
		find_calls((Node *) when->result, search);
		search->guards = guards;
		add_guard(search, make_boolean_test(when->expr, IS_NOT_TRUE));
	}
	find_calls((Node *) expr->defresult, search);
}

static bool
find_calls(Node *node, Search *search)
{
	List *guards = search->guards;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (search->wants_probes && lj_is_probe(node) && !list_member_ptr(guards, NULL))
	{
		LjRowCall *call = palloc(sizeof(LjRowCall));

		*call = (LjRowCall){.args = list_copy_tail(((FuncExpr *) node)->args, 1),
							.guards = guards,
							.lookup = lj_probed_lookup((FuncExpr *) node)};
		search->calls = lappend(search->calls, call);
	}
	if (search->wants_probes && IsA(node, SubPlan))
		return false;
	if (IsA(node, SubPlan) && ((SubPlan *) node)->parParam != NIL)
	{
		SubPlan *subplan = (SubPlan *) node;
		LjRowCall *call = palloc(sizeof(LjRowCall));

		*call = (LjRowCall){subplan->parParam, subplan->args,
							lj_subplan_slot(search->statement, subplan->plan_id),
							lj_rows_read_by(subplan), guards};
		search->calls = lappend(search->calls, call);
	}
	if (IsA(node, CaseExpr))
		find_in_case((CaseExpr *) node, search);
	else if (IsA(node, BoolExpr))
		foreach(cell, ((BoolExpr *) node)->args)
		{
			find_calls(lfirst(cell), search);
			add_guard(search,
					  make_boolean_test(lfirst(cell),
										is_orclause(node) ? IS_NOT_TRUE : IS_NOT_FALSE));
		}
	else if (IsA(node, CoalesceExpr))
		foreach(cell, ((CoalesceExpr *) node)->args)
		{
			find_calls(lfirst(cell), search);
			add_guard(search, make_is_null(lfirst(cell)));
		}
	else
		expression_tree_walker(node, find_calls, search);
	search->guards = guards;
	return false;
}

/* A list of LjRowCall. */
List *
lj_calls_in(const LjRewrite *rewrite, Node *expr)
{
	Search search = {rewrite->statement};

	find_calls(expr, &search);
	return search.calls;
}

/* Likewise, for the probes whose guards are all known. */
List *
lj_sure_probes_in(const LjRewrite *rewrite, Node *expr)
{
	Search search = {rewrite->statement, .wants_probes = true};

	find_calls(expr, &search);
	return search.calls;
}

/* A nested loop calls its inner side.  "args" stand for the values of its parameters. */
LjRowCall *
lj_call_of_loop(NestLoop *loop, List *args)
{
	LjRowCall *call = palloc0(sizeof(LjRowCall));

	foreach_ptr(NestLoopParam, nest_loop_param, loop->nestParams)
		call->params = lappend_int(call->params, nest_loop_param->paramno);
	call->args = args;
	call->plan = &innerPlan(loop);
	if ((loop->join.jointype == JOIN_SEMI || loop->join.jointype == JOIN_ANTI) &&
		loop->join.joinqual == NIL)
		call->most_rows = 1;
	return call;
}

/* Returns the number of a new PARAM_EXEC slot.  One that holds no value has no type. */
int
lj_new_param(LjRewrite *rewrite, Oid type)
{
	PlannedStmt *statement = rewrite->statement;

	statement->paramExecTypes = lappend_oid(statement->paramExecTypes, type);
	return list_length(statement->paramExecTypes) - 1;
}

/*
 * The children that we may replace: not what runs in workers, and not what a wrapper or a
 * custom scan knows the inside of.
 */
List *
lj_plan_open_children(Plan *plan)
{
	if (lj_plan_is(plan, LJ_NODE_NAME))
		return list_truncate(lj_plan_children(plan), 1);
	if (IsA(plan, Gather) || IsA(plan, GatherMerge) || IsA(plan, ForeignScan) ||
		(IsA(plan, CustomScan) && !lj_plan_is(plan, LJ_AHEAD_NAME) &&
		 !lj_plan_is(plan, LJ_TOTALS_NAME)))
		return NIL;
	return lj_plan_children(plan);
}
