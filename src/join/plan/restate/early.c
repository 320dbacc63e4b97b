/*
 * early.c
 *		Finds what could fail if a restatement had it computed before a row is rejected.
 *
 * The planner pulls subqueries up, and sorts the conditions on a table by their cost.  So
 * a subquery's column counts as a condition wherever there is a condition above it.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "safety/expression.h"

typedef struct Search
{
	const void *except;	  /* the part that is being restated */
	const LjScope *place; /* of a NOT IN; or NULL, and all subqueries count */
	Bitmapset *tables;	  /* if it stays a filter, those of that query that it tests */
} Search;

static bool query_can_fail(Query *query, bool with_columns, const Search *search);

static bool
has_column(Node *node, void *unused)
{
	return node != NULL &&
		   (IsA(node, Var) || expression_tree_walker(node, has_column, NULL));
}

/* A built-in comparison with a fixed value or pattern fails for all rows or for none. */
static bool
fails_by_row(Node *node)
{
	OpExpr *test = (OpExpr *) node;

	if (IsA(node, Aggref) || IsA(node, WindowFunc) ||
		(IsA(node, OpExpr) && test->opno < FirstGenbkiObjectId &&
		 test->opresulttype == BOOLOID && !has_column(llast(test->args), NULL)))
		return false;
	return lj_node_can_fail(node) && has_column(node, NULL);
}

static bool
is_around_place(const Query *query, const Search *search)
{
	for (const LjScope *scope = search->place; scope != NULL; scope = scope->outer)
		if (scope->query == query)
			return true;
	return search->place == NULL;
}

/* With "counts" false, only the conditions of its subqueries are looked at. */
typedef struct Walk
{
	const Search *search;
	bool counts;
} Walk;

static bool
sublink_can_fail(SubLink *link, const Walk *walk)
{
	Query *query = castNode(Query, link->subselect);
	bool is_per_row = walk->counts && lj_refers_out(query);

	if (is_per_row && link->subLinkType == EXPR_SUBLINK)
		return true;
	return (is_per_row || is_around_place(query, walk->search)) &&
		   query_can_fail(query, walk->counts && link->subLinkType != EXISTS_SUBLINK,
						  walk->search);
}

static bool
expression_can_fail(Node *node, Walk *walk)
{
	if (node == NULL || node == walk->search->except || IsA(node, Query))
		return false;
	if (IsA(node, SubLink) ? sublink_can_fail((SubLink *) node, walk)
						   : walk->counts && fails_by_row(node))
		return true;
	return expression_tree_walker(node, expression_can_fail, walk);
}

static Bitmapset *
tables_in(Node *condition)
{
	Bitmapset *tables = NULL;

	foreach_ptr(Var, column, pull_vars_of_level(condition, 0))
		tables = bms_add_member(tables, column->varno);
	return tables;
}

/* A filter is tested before any condition that needs a further table. */
static bool
condition_can_fail(Node *condition, const Query *query, const Search *search)
{
	bool is_later = search->tables != NULL && query == search->place->query &&
					!bms_is_subset(tables_in(condition), search->tables);

	check_stack_depth();
	if (!is_andclause(condition))
		return expression_can_fail(condition, &(Walk){search, !is_later});
	foreach_ptr(Node, part, ((BoolExpr *) condition)->args)
		if (condition_can_fail(part, query, search))
			return true;
	return false;
}

static bool
joins_can_fail(Node *node, const Query *query, const Search *search)
{
	JoinExpr *join = (JoinExpr *) node;

	check_stack_depth();
	if (IsA(node, JoinExpr))
		return condition_can_fail(join->quals, query, search) ||
			   joins_can_fail(join->larg, query, search) ||
			   joins_can_fail(join->rarg, query, search);
	if (!IsA(node, FromExpr))
		return false;
	foreach_ptr(Node, item, ((FromExpr *) node)->fromlist)
		if (joins_can_fail(item, query, search))
			return true;
	return condition_can_fail(((FromExpr *) node)->quals, query, search);
}

static bool
has_conditions(const Query *query)
{
	const FromExpr *from = query->jointree;

	return from->quals != NULL || query->havingQual != NULL ||
		   query->commandType == CMD_MERGE || list_length(from->fromlist) > 1 ||
		   (from->fromlist != NIL && !IsA(linitial(from->fromlist), RangeTblRef));
}

static bool
entry_can_fail(RangeTblEntry *rte, bool with_columns, const Search *search)
{
	Walk walk = {search, search->tables == NULL};

	if (rte->rtekind == RTE_SUBQUERY)
		return query_can_fail(rte->subquery, with_columns, search);
	foreach_ptr(RangeTblFunction, function, rte->functions)
		if (expression_can_fail(function->funcexpr, &walk))
			return true;
	return expression_can_fail((Node *) rte->values_lists, &walk) ||
		   expression_can_fail((Node *) rte->tablefunc, &walk);
}

static bool
query_can_fail(Query *query, bool with_columns, const Search *search)
{
	bool below = with_columns || has_conditions(query);

	check_stack_depth();
	if (query == search->except)
		return false;
	foreach_ptr(RangeTblEntry, rte, query->rtable)
		if (entry_can_fail(rte, below, search))
			return true;
	foreach_ptr(CommonTableExpr, cte, query->cteList)
		if (query_can_fail(castNode(Query, cte->ctequery), true, search))
			return true;
	return joins_can_fail((Node *) query->jointree, query, search) ||
		   expression_can_fail(query->havingQual, &(Walk){search, true}) ||
		   expression_can_fail((Node *) query->targetList, &(Walk){search, with_columns});
}

/* Could anything else in the statement fail on a row that a CTE rejects? */
bool
lj_relies_on_cte(const LjRestatement *change, const Query *cte)
{
	return query_can_fail(change->top, false, &(Search){cte});
}

/*
 * The same for a NOT IN of the query that is being searched, which PostgreSQL tests about
 * first.  Without a "filter" that it is to stay in, it becomes a join.
 */
bool
lj_relies_on_not_in(const LjRestatement *change, const SubLink *link, Node *filter)
{
	return query_can_fail(change->top, false,
						  &(Search){link, change->scope, tables_in(filter)});
}
