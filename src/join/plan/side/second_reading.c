/*
 * second_reading.c
 *		Makes queries that read a local relation which the statement reads too.
 *
 * They must give the very rows that the statement gets, under whatever plan.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/lsyscache.h"

#include "join/plan/side/side.h"
#include "safety/expression.h"

/* Has an aggregate one result for any order of its rows? */
static bool
ignores_order(const Aggref *aggregate)
{
	const char *name = get_func_name(aggregate->aggfnoid);

	return aggregate->aggfnoid < FirstGenbkiObjectId &&
		   (strcmp(name, "min") == 0 || strcmp(name, "max") == 0 ||
			strcmp(name, "count") == 0 ||
			(strcmp(name, "sum") == 0 && aggregate->aggtype != FLOAT4OID &&
			 aggregate->aggtype != FLOAT8OID));
}

static bool
depends_on_order(Node *node, void *unused)
{
	Query *query = (Query *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query->hasDistinctOn || query->hasWindowFuncs ||
			   query->limitCount != NULL || query->limitOffset != NULL ||
			   query_tree_walker(query, depends_on_order, NULL, 0);
	return (IsA(node, Aggref) && !ignores_order((Aggref *) node)) ||
		   expression_tree_walker(node, depends_on_order, NULL);
}

/* For a list of VALUES, or built-in functions such as unnest(). */
static bool
can_compute_again(PlannerInfo *root, RelOptInfo *rel, const RangeTblEntry *rte)
{
	foreach_ptr(const RangeTblFunction, function, rte->functions)
		if (!IsA(function->funcexpr, FuncExpr) ||
			((FuncExpr *) function->funcexpr)->funcid >= FirstGenbkiObjectId ||
			!lj_is_immutable(function->funcexpr))
			return false;
	foreach_ptr(const RestrictInfo, filter, rel->baserestrictinfo)
		if (!lj_is_repeatable(root, (Node *) filter->clause))
			return false;
	return bms_is_empty(rel->lateral_relids) &&
		   lj_is_repeatable(root, (Node *) list_make2(rte->functions, rte->values_lists));
}

bool
lj_can_read_again(PlannerInfo *root, RelOptInfo *rel)
{
	const RangeTblEntry *rte = root->simple_rte_array[rel->relid];

	if (IS_DUMMY_REL(rel))
		return false;
	if (rte->rtekind == RTE_VALUES || rte->rtekind == RTE_FUNCTION)
		return can_compute_again(root, rel, rte);
	if (lj_reads_foreign_table(root, rel) ||
		lj_obstacle_in_base(root, rel, false) != NULL || !lj_is_scanned_by_stock(rel) ||
		lj_reads_own_scan(root, rel))
		return false;

	/* Its CTEs and subplans are none of the planner's relations. */
	if (rte->rtekind == RTE_SUBQUERY)
		return lj_survey_query(rte->subquery).foreign_tables == NIL &&
			   !depends_on_order((Node *) rte->subquery, NULL);
	foreach_ptr(const LjMember, member, lj_members_of(root, rel))
		if (lj_obstacle_in_base(root, member->rel, false) != NULL)
			return false;
	return true;
}

/* "value op ANY (query)" */
Expr *
lj_make_in(Expr *value, Oid op, Oid collation, Query *query)
{
	Node *column = (Node *) linitial_node(TargetEntry, query->targetList)->expr;
	SubLink *link = makeNode(SubLink);
	Param *param = makeNode(Param);

	*param = (Param){{T_Param},			 PARAM_SUBLINK,			1, exprType(column),
					 exprTypmod(column), exprCollation(column), -1};
	link->subLinkType = ANY_SUBLINK;
	link->testexpr = (Node *) make_opclause(op, BOOLOID, false, value, (Expr *) param,
											InvalidOid, collation);
	link->subselect = (Node *) query;
	link->location = -1;
	return (Expr *) link;
}

/* Turns a query's last outputs, which are the comparisons of some INs, into those INs. */
static void
add_tests(Query *query, const List *tests)
{
	int nvalues = list_length(query->targetList) - list_length(tests);

	foreach_ptr(const SubLink, test, tests)
	{
		const TargetEntry *comparison =
			list_nth(query->targetList, nvalues + foreach_current_index(test));
		SubLink *link = copyObjectImpl(test);

		link->testexpr = (Node *) comparison->expr;
		query->jointree->quals = make_and_qual(query->jointree->quals, (Node *) link);
		query->hasSubLinks = true;
	}
	query->targetList = list_truncate(query->targetList, nvalues);
}

/*
 * Queries for some values of the rows that pass some tests of lj_make_in().  NIL if they
 * would need the value of a subplan, which may change, or fail.
 */
List *
lj_queries_to_read_again(PlannerInfo *root, RelOptInfo *rel, List *values, List *tests,
						 List **params)
{
	LjLookupSide side = {.derived = rel->rtekind != RTE_RELATION};
	List *outputs = list_copy(values);
	List *own = NIL;
	List *queries;

	/* The planner cannot translate a whole SubLink for a partition. */
	foreach_ptr(const SubLink, test, tests)
		outputs = lappend(outputs, test->testexpr);
	lj_make_leaves(root, rel, &side, outputs, &own);
	if (pull_paramids((Expr *) own) != NULL)
		return NIL;
	queries = lj_make_leaves(root, rel, &side, outputs, params);
	foreach_ptr(Query, query, queries)
		add_tests(query, tests);
	return queries;
}
