/*
 * side.c
 *		Says whether a subquery may be read by several queries instead of one.
 *
 * They must all see the same rows.  postgres_fdw alone gives a transaction one snapshot,
 * and nothing in the subquery may depend on the order in which its rows come.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "nodes/nodeFuncs.h"
#include "utils/syscache.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "safety/expression.h"
#include "source/filter/key_trace.h"
#include "source/wrapper.h"

#define NOT_REMOTE "the subquery reads more than postgres_fdw tables"

/* It would take too long to look at the partitions of every local table. */
static bool
may_be_remote(const RangeTblEntry *rte)
{
	return rte->relkind == RELKIND_FOREIGN_TABLE ||
		   (rte->inh && has_subclass(rte->relid));
}

/*
 * The CTE that an entry refers to, if the planner would put it in that entry's place; or
 * else NULL.  Sets the scope to that of its query's parent.
 */
static CommonTableExpr *
find_inlined_cte(const RangeTblEntry *rte, const LjScope **scope)
{
	if (rte->rtekind != RTE_CTE)
		return NULL;
	for (Index level = 0; level < rte->ctelevelsup && *scope != NULL; level++)
		*scope = (*scope)->outer;
	foreach_ptr(CommonTableExpr, cte, *scope != NULL ? (*scope)->query->cteList : NIL)
		if (strcmp(cte->ctename, rte->ctename) == 0 && cte->cterefcount == 1 &&
			!cte->cterecursive && cte->ctematerialized != CTEMaterializeAlways &&
			castNode(Query, cte->ctequery)->commandType == CMD_SELECT)
			return cte;
	return NULL;
}

bool
lj_may_read_remote(Query *side, const LjScope *outer)
{
	LjScope own = {side, outer};

	check_stack_depth();
	foreach_ptr(RangeTblEntry, rte, side->rtable)
	{
		const LjScope *scope = &own;
		CommonTableExpr *cte = find_inlined_cte(rte, &scope);
		Query *subquery = cte != NULL ? castNode(Query, cte->ctequery) : rte->subquery;

		if (rte->rtekind == RTE_RELATION
				? may_be_remote(rte)
				: subquery != NULL && lj_may_read_remote(subquery, scope))
			return true;
	}
	return false;
}

/* Call it for each place that could be changed, until it returns true. */
bool
lj_is_the_place(LjRestatement *change)
{
	return change->skip-- == 0;
}

static bool
find_outer_column(Node *node, int *depth)
{
	bool found;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return (int) ((Var *) node)->varlevelsup > *depth;
	if (!IsA(node, Query))
		return expression_tree_walker(node, find_outer_column, depth);
	(*depth)++;
	found = query_tree_walker((Query *) node, find_outer_column, depth, 0);
	(*depth)--;
	return found;
}

/* Does it use a column of an enclosing query? */
bool
lj_refers_out(Query *query)
{
	return find_outer_column((Node *) query, &(int){-1});
}

/* Puts CTEs that have no other use in their places, so that a side can be moved. */
static void
inline_ctes(Query *query, const LjScope *outer)
{
	LjScope own = {query, outer};

	check_stack_depth();
	foreach_ptr(RangeTblEntry, rte, query->rtable)
	{
		const LjScope *scope = &own;
		CommonTableExpr *cte = find_inlined_cte(rte, &scope);

		if (cte != NULL && !lj_refers_out(castNode(Query, cte->ctequery)))
		{
			cte->cterefcount = 0;
			*rte = (RangeTblEntry){.type = T_RangeTblEntry,
								   .rtekind = RTE_SUBQUERY,
								   .subquery = copyObject(castNode(Query, cte->ctequery)),
								   .alias = rte->alias,
								   .eref = rte->eref,
								   .inFromCl = true};
		}
		if (rte->rtekind == RTE_SUBQUERY)
			inline_ctes(rte->subquery, scope);
	}
}

/* As count(), min(), max() and the sums of exact numbers do. */
static bool
ignores_order(const Aggref *aggregate)
{
	return aggregate->aggfnoid < FirstGenbkiObjectId && aggregate->agglevelsup == 0 &&
		   (lj_is_integer_type(aggregate->aggtype) || aggregate->aggtype == NUMERICOID ||
			aggregate->aggtype == BOOLOID ||
			OidIsValid(GetSysCacheOid1(AGGFNOID, Anum_pg_aggregate_aggsortop,
									   ObjectIdGetDatum(aggregate->aggfnoid))));
}

static const char *
obstacle_in_entry(const RangeTblEntry *rte)
{
	switch (rte->rtekind)
	{
		case RTE_RELATION:
			if (rte->tablesample != NULL)
				return "the subquery is a sample";
			return may_be_remote(rte) || rte->relkind == RELKIND_VIEW ? NULL : NOT_REMOTE;
		case RTE_FUNCTION:
		case RTE_TABLEFUNC:
		case RTE_CTE:
		case RTE_NAMEDTUPLESTORE:
			return NOT_REMOTE;
		default:
			return NULL;
	}
}

static const char *
obstacle_in_query(const Query *query)
{
	if (query->commandType != CMD_SELECT || query->rowMarks != NIL)
		return "the subquery writes or locks rows";
	if (query->limitCount != NULL || query->limitOffset != NULL || query->hasDistinctOn ||
		query->hasWindowFuncs)
		return "the subquery has a LIMIT, an OFFSET, DISTINCT ON or a window";
	if (query->hasSubLinks || query->hasTargetSRFs || query->cteList != NIL)
		return "the subquery has a subquery, a WITH, or a function that returns a set";
	return NULL;
}

static bool
find_obstacle(Node *node, const char **obstacle)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return (*obstacle = obstacle_in_entry((RangeTblEntry *) node)) != NULL;
	if (IsA(node, Query))
		return (*obstacle = obstacle_in_query((Query *) node)) != NULL ||
			   query_tree_walker((Query *) node, find_obstacle, obstacle,
								 QTW_EXAMINE_RTES_BEFORE);
	if (IsA(node, Aggref) && !ignores_order((Aggref *) node))
		*obstacle = "an aggregate of the subquery depends on the order of its rows";
	return *obstacle != NULL || expression_tree_walker(node, find_obstacle, obstacle);
}

/* Even a safe condition on such a column would compute it too early. */
bool
lj_has_column_that_can_fail(Query *query)
{
	check_stack_depth();
	foreach_ptr(TargetEntry, column, query->targetList)
		if (!IsA(column->expr, Aggref) && lj_can_fail(column->expr))
			return true;
	foreach_ptr(RangeTblEntry, rte, query->rtable)
		if (rte->rtekind == RTE_SUBQUERY ? lj_has_column_that_can_fail(rte->subquery)
										 : lj_can_fail(lj_alias_exprs(rte)))
			return true;
	return false;
}

/* Notes the tables of a change's side, and any obstacle.  Returns whether to go on. */
bool
lj_accept_side(LjRestatement *change, Query *side)
{
	LjSurvey survey;

	inline_ctes(side, change->scope);
	survey = lj_survey_query(side);
	change->tables = survey.foreign_tables;
	foreach_oid(relid, change->tables)
		if (!lj_wrapper_of(relid)->open_plans)
			change->obstacle = NOT_REMOTE;
	if (change->tables == NIL)
		change->obstacle = NOT_REMOTE;
	else if (!lj_may_repeat(side))
		change->obstacle = "the subquery is volatile";
	else if (lj_refers_out(side))
		change->obstacle = "the subquery refers to another part of the query";
	if (change->obstacle == NULL && !find_obstacle((Node *) side, &change->obstacle) &&
		(survey.filters || survey.combines) && lj_has_column_that_can_fail(side))
		change->obstacle = "a column of the subquery could fail on a row that it rejects";
	return change->obstacle == NULL;
}

/* For a side whose readers might not all begin before the statement's first row. */
void
lj_number_side(const LjRestatement *change, Query *side)
{
	check_stack_depth();
	foreach_ptr(RangeTblEntry, rte, side->rtable)
		if (rte->rtekind == RTE_SUBQUERY)
			lj_number_side(change, rte->subquery);
		else if (rte->rtekind == RTE_RELATION)
			rte->ctelevelsup = change->number;
}
