/*
 * combine.c
 *		Makes the groups of the answer from the partials, by a local query.
 *
 * That is a chain of subqueries, one for each join that the servers have not done.  Each
 * has all the columns of a partial row: the fact's, every dimension's and the partials,
 * with NULL for those that nothing needs.  A row without partials is a "raw" one, which
 * comes from a local part of the fact or from a right join.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "utils/builtins.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "safety/expression.h"
#include "shorthand.h"
#include "source/attempt.h"
#include "totals/aggregates.h"
#include "totals/run.h"

#define QUERY_TEXT "lookupjoin request to combine totals"
#define PARTIALS_NAME "lookupjoin_partials"

/* The range table of a link of the chain. */
enum
{
	RT_ROWS = 1,
	RT_DIMENSION,
	RT_JOIN
};

/* Where in a link an expression goes. */
typedef struct Place
{
	const List *columns; /* of the rows so far */
	const LjStep *step;	 /* that the link joins, or NULL */
	bool is_above;		 /* that join? */
} Place;

typedef struct Combining
{
	LjTotalsRun *run;
	List *columns;
	EphemeralNamedRelationData partials;
	Tuplestorestate *groups;
	TupleDesc group_columns;
} Combining;

static Var *
partial_column(const LjTotalsRun *run, int place)
{
	return makeVar(LJ_PARTIALS(&run->plan), (AttrNumber) (place + 1),
				   lj_partial_type(list_nth(run->aggregates, place)), -1, InvalidOid, 0);
}

/* A Var for each column of a partial row. */
List *
lj_partial_columns(const LjTotalsRun *run)
{
	List *columns = list_copy(run->plan.columns);

	foreach_ptr(const LjStep, step, run->plan.steps)
		columns = list_concat(columns, step->columns);
	for (int i = 0; i < list_length(run->aggregates); i++)
		columns = lappend(columns, partial_column(run, i));
	return columns;
}

static int
position_of(const List *nodes, const void *node)
{
	foreach_ptr(const Node, other, nodes)
		if (equal(other, node))
			return foreach_current_index(other);
	return -1;
}

static Node *
make_null(const Var *column)
{
	return (Node *) makeNullConst(column->vartype, column->vartypmod, column->varcollid);
}

static Node *
move(Node *node, Place *place)
{
	const LjStep *step = place->step;
	JoinType type = step != NULL ? step->type : JOIN_INNER;
	bool is_exists = type == JOIN_SEMI || type == JOIN_ANTI;
	bool is_joined;
	Var *var;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, move, place);
	is_joined = step != NULL && list_member(step->columns, node);
	if (is_joined && is_exists && place->is_above)
		return make_null((Var *) node);
	var = makeVar(
		is_joined && !is_exists ? RT_DIMENSION : RT_ROWS,
		(AttrNumber) (position_of(is_joined ? step->columns : place->columns, node) + 1),
		exprType(node), exprTypmod(node), exprCollation(node), 0);
	var->varlevelsup = is_exists && !is_joined && !place->is_above;
	if (place->is_above && type == (is_joined ? JOIN_LEFT : JOIN_RIGHT))
		lj_add_nulling(var, RT_JOIN);
	return (Node *) var;
}

static Node *
move_conditions(List *conditions, Place place)
{
	return conditions == NIL
			   ? NULL
			   : (Node *) make_ands_explicit((List *) move((Node *) conditions, &place));
}

/* SELECT columns FROM rows [JOIN the step's dimension] WHERE filters */
static Query *
add_link(List *columns, Query *rows, const LjStep *step, List *filters)
{
	Query *query = lj_select_from(rows);
	Place above = {columns, step, true};
	Query *dimension = step != NULL ? lj_select_from(copyObject(step->query)) : NULL;
	Node *on =
		step != NULL ? move_conditions(step->conditions, (Place){columns, step}) : NULL;

	query->targetList = lj_make_outputs((List *) move((Node *) columns, &above));
	query->jointree->quals = move_conditions(filters, above);
	if (step != NULL && (step->type == JOIN_SEMI || step->type == JOIN_ANTI))
	{
		Node *exists = lj_make_exists(dimension, on);

		query->jointree->quals = make_and_qual(
			step->type == JOIN_ANTI ? (Node *) make_notclause((Expr *) exists) : exists,
			query->jointree->quals);
		query->hasSubLinks = true;
	}
	else if (step != NULL)
	{
		RangeTblEntry *rte = makeNode(RangeTblEntry);
		JoinExpr *join = makeNode(JoinExpr);

		rte->rtekind = RTE_JOIN;
		rte->eref = makeAlias("sides", NIL);
		rte->jointype = join->jointype = step->type;
		join->larg = (Node *) lj_make_reference(RT_ROWS);
		join->rarg = (Node *) lj_make_reference(RT_DIMENSION);
		join->quals = on;
		join->rtindex = RT_JOIN;
		query->rtable = lappend(lappend(query->rtable, linitial(dimension->rtable)), rte);
		query->jointree->fromlist = list_make1(join);
	}
	return query;
}

static Query *
select_partials(Combining *combining)
{
	ParseState *pstate = make_parsestate(NULL);

	pstate->p_queryEnv = create_queryEnv();
	register_ENR(pstate->p_queryEnv, &combining->partials);
	return lj_select_from_item(
		addRangeTableEntryForENR(pstate, makeRangeVar(NULL, PARTIALS_NAME, -1), true));
}

/* The rows of the fact's local parts, after the joins that the servers do for theirs. */
static Query *
select_local_rows(const Combining *combining)
{
	const LjTotalsPlan *plan = &combining->run->plan;
	Query *rows = NULL;

	foreach_ptr(Query, part, plan->local_parts)
	{
		List *exprs = get_tlist_exprs((part = copyObject(part))->targetList, false);

		foreach_ptr(const Var, column,
					list_copy_tail(combining->columns, list_length(exprs)))
			exprs = lappend(exprs, make_null(column));
		part->targetList = lj_make_outputs(exprs);
		rows = rows != NULL ? lj_union_all(rows, part) : part;
	}
	foreach_ptr(const LjStep, step, plan->steps)
		if (step->role == LJ_ROLE_SENT)
			rows = add_link(combining->columns, rows, step, NIL);
	return rows;
}

static Node *
combine_aggregates(Node *node, LjTotalsRun *run)
{
	int place;

	if (node == NULL || !IsA(node, Aggref))
		return expression_tree_mutator(node, combine_aggregates, run);
	place = position_of(run->aggregates, node);
	return (Node *) lj_combine_aggregate(
		(Aggref *) node, (LjShare){place >= 0 ? partial_column(run, place) : NULL,
								   partial_column(run, 0), run->has_raw_rows});
}

static Query *
write_query(Combining *combining)
{
	const LjTotalsPlan *plan = &combining->run->plan;
	Query *rows = select_partials(combining);
	Query *query;

	if (plan->local_parts != NIL)
		rows = lj_union_all(rows, select_local_rows(combining));
	foreach_ptr(const LjStep, step, plan->steps)
		rows = add_link(combining->columns, rows,
						step->role != LJ_ROLE_SENT ? step : NULL, step->filters);
	query = lj_select_from(rows);
	query->targetList = (List *) move(
		combine_aggregates((Node *) plan->grouping->targetList, combining->run),
		&(Place){combining->columns});
	query->hasAggs = plan->grouping->hasAggs;
	query->groupClause = plan->grouping->groupClause;
	query->groupingSets = plan->grouping->groupingSets;
	query->sortClause = plan->grouping->sortClause;
	return query;
}

static bool
store_group(void *arg, Datum *values, bool *nulls)
{
	const Combining *combining = arg;

	tuplestore_putvalues(combining->groups, combining->group_columns, values, nulls);
	return true;
}

static void
combine(void *arg)
{
	Combining *combining = arg;
	LjPlanRun *query = lj_start_local_query(combining->run, write_query(combining),
											QUERY_TEXT, &combining->partials);

	lj_plan_run_fetch(query, 0, store_group, combining);
	lj_plan_run_end(query);
}

/* Our own arithmetic on partials fails only where that of a server could. */
static bool
can_fail(const LjTotalsPlan *plan)
{
	bool fails = lj_query_can_fail(plan->local_parts);

	foreach_ptr(const LjStep, step, plan->steps)
		fails |=
			lj_query_can_fail(list_make3(step->query, step->conditions, step->filters));
	foreach_ptr(TargetEntry, output, plan->grouping->targetList)
	{
		List *pieces = pull_var_clause((Node *) output, PVC_INCLUDE_AGGREGATES);

		fails |= output->ressortgroupref != 0 && lj_can_fail(output);
		foreach_ptr(const Aggref, aggregate, pieces)
			fails |= IsA(aggregate, Aggref) && lj_partial_can_fail(aggregate);
	}
	return fails;
}

/* Stores the rows of the plan's grouping.  Returns false after a setback. */
bool
lj_combine_partials(LjTotalsRun *run, Tuplestorestate *partials, Tuplestorestate *groups)
{
	List *columns = lj_partial_columns(run);
	TupleDesc described = ExecTypeFromExprList(columns);
	Combining combining = {run,
						   columns,
						   {{PARTIALS_NAME, InvalidOid, described, ENR_NAMED_TUPLESTORE,
							 (double) tuplestore_tuple_count(partials)},
							partials},
						   groups,
						   ExecTypeFromTL(run->plan.grouping->targetList)};

	for (int i = 0; i < described->natts; i++)
		namestrcpy(&TupleDescAttr(described, i)->attname, "column");
	if (!lj_try_ahead(combine, &combining, can_fail(&run->plan)))
		run->setback = "the totals could not be combined without the risk of an error";
	return run->setback == NULL;
}
