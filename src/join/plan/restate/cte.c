/*
 * cte.c
 *		Has each use of a CTE read it by itself, so that each can ask for its own keys.
 *
 * The planner does that for NOT MATERIALIZED.  It then moves the query's conditions into
 * the CTE, where they would meet rows that the CTE's own conditions reject.  So if any of
 * them can fail, the CTE goes behind a security barrier, which only safe ones pass.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "safety/expression.h"
#include "source/filter/key_trace.h"

/* If the estimates are far out, each use loads the table. */
#define MOST_SHARE 0.25

/* Searches all of a statement but one of its queries. */
static bool
has_condition_that_can_fail(Node *node, Query *except)
{
	if (node == NULL || node == (Node *) except)
		return false;
	if (IsA(node, Query))
		return lj_can_fail(((Query *) node)->havingQual) ||
			   query_tree_walker((Query *) node, has_condition_that_can_fail, except, 0);
	return (IsA(node, FromExpr) && lj_can_fail(((FromExpr *) node)->quals)) ||
		   (IsA(node, JoinExpr) && lj_can_fail(((JoinExpr *) node)->quals)) ||
		   expression_tree_walker(node, has_condition_that_can_fail, except);
}

/* Even a safe condition on such a column would compute it too early. */
static bool
has_column_that_can_fail(Query *query)
{
	check_stack_depth();
	foreach_ptr(TargetEntry, column, query->targetList)
		if (!IsA(column->expr, Aggref) && lj_can_fail(column->expr))
			return true;
	foreach_ptr(RangeTblEntry, rte, query->rtable)
		if (rte->rtekind == RTE_SUBQUERY ? has_column_that_can_fail(rte->subquery)
										 : lj_can_fail(lj_alias_exprs(rte)))
			return true;
	return false;
}

static void
unshare(LjRestatement *change, CommonTableExpr *cte)
{
	Query *side = castNode(Query, cte->ctequery);
	LjSurvey survey;

	if (!lj_accept_side(change, side))
		return;
	survey = lj_survey_query(side);
	if (cte->ctematerialized == CTEMaterializeAlways)
		change->obstacle = "the CTE is MATERIALIZED";
	else if (change->statement.writes_foreign)
		change->obstacle =
			"the CTE is used several times, and the statement writes a foreign table";
	else if ((survey.filters || survey.combines) && has_column_that_can_fail(side))
		change->obstacle = "a column of the CTE could fail on a row that the CTE rejects";
	if (change->obstacle != NULL)
		return;
	if (has_condition_that_can_fail((Node *) change->top, side))
	{
		side = lj_select_from(side);
		linitial_node(RangeTblEntry, side->rtable)->security_barrier = true;
		cte->ctequery = (Node *) side;
	}
	lj_number_side(change, side);
	cte->ctematerialized = CTEMaterializeNever;
	change->is_shared = true;
	change->most_share = MOST_SHARE;
}

/* A CTE that the user has written MATERIALIZED is a place, for advise() to say so. */
static bool
is_materialized(const CommonTableExpr *cte)
{
	if (cte->ctematerialized == CTEMaterializeDefault)
		return cte->cterefcount > 1;
	return cte->ctematerialized == CTEMaterializeAlways && cte->location >= 0;
}

bool
lj_restate_cte(LjRestatement *change, Query *query)
{
	foreach_ptr(CommonTableExpr, cte, query->cteList)
	{
		if (cte->cterecursive || !is_materialized(cte) ||
			!lj_may_read_remote(castNode(Query, cte->ctequery), change->scope) ||
			!lj_is_the_place(change))
			continue;
		if (!change->only_finds)
			unshare(change, cte);
		return true;
	}
	return false;
}
