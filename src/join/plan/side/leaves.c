/*
 * leaves.c
 *		Describes a lookup side as queries: one for each table, or one for all.
 *
 * A custom join cannot pass parameters to a child plan, so a request by key is a query of
 * its own.  Each is made from what the planner has settled on: the partitions that
 * survived pruning, with their translated filters and security levels.  A request
 * therefore reads the same tables under the same policies as the statement would.
 *
 * A join becomes a join of two subqueries, which the planner flattens again.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "join/plan/join.h"
#include "join/plan/side/side.h"
#include "shorthand.h"

/* The range table of a join's query. */
enum
{
	RT_OUTER = 1,
	RT_INNER,
	RT_JOIN
};

/* Where in a join's query an expression goes. */
typedef enum Spot
{
	SPOT_CONDITION,
	SPOT_EXISTS, /* in the condition of a semi or anti join */
	SPOT_ABOVE
} Spot;

typedef struct Mover
{
	List **params;		  /* what $1..$n stand for */
	const LjJoined *join; /* NULL for a base relation */
	Spot spot;
	PlannerInfo *root; /* above a join */
} Mover;

static Node *move(Node *node, Mover *mover);

static Node *
move_param(Param *original, List **params)
{
	Param *param = copyObject(original);

	param->paramkind = PARAM_EXTERN;
	param->paramid = 1;
	param->location = -1;
	*params = list_append_unique(*params, original);
	while (!equal(list_nth(*params, param->paramid - 1), original))
		param->paramid++;
	return (Node *) param;
}

static int
position_in(RelOptInfo *rel, Node *column)
{
	ListCell *cell;

	foreach(cell, rel->reltarget->exprs)
		if (lj_same_column(lfirst(cell), column))
			return foreach_current_index(cell) + 1;
	return 0;
}

/* A column of one of a join's sides, or NULL if it is none. */
static Node *
move_column(Node *column, Mover *mover)
{
	JoinType type = mover->join->type;
	int outer = position_in(mover->join->outer, column);
	int position = outer ? outer : position_in(mover->join->inner, column);
	Var *var = makeVar(outer ? RT_OUTER : RT_INNER, (AttrNumber) position,
					   exprType(column), exprTypmod(column), exprCollation(column), 0);

	if (position == 0)
		return NULL;
	if (mover->spot == SPOT_EXISTS)
	{
		var->varno = var->varnosyn = 1;
		var->varlevelsup = outer != 0;
	}
	else if (!outer && type == JOIN_SEMI)
		return move((Node *) lj_outer_twin(mover->root, mover->join, column), mover);
	else if (!outer && type == JOIN_ANTI)
		return (Node *) makeNullConst(var->vartype, var->vartypmod, var->varcollid);
	else if (mover->spot == SPOT_ABOVE &&
			 (type == JOIN_FULL || (type == JOIN_LEFT && !outer)))
		lj_add_nulling(var, RT_JOIN);
	return (Node *) var;
}

/* Keeps a subquery as it is, but for the statement's parameters. */
static Node *
move_subquery(Node *node, List **params)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN)
		return move_param((Param *) node, params);
	if (IsA(node, Query))
		return (Node *) query_tree_mutator((Query *) node, move_subquery, params, 0);
	return expression_tree_mutator(node, move_subquery, params);
}

/* The statement may be a request itself, whose keys must not pass for ours. */
static Node *
move(Node *node, Mover *mover)
{
	Node *column;

	if (node == NULL)
		return NULL;
	if (mover->join != NULL && (IsA(node, Var) || IsA(node, PlaceHolderVar)) &&
		(column = move_column(node, mover)) != NULL)
		return column;
	if (IsA(node, PlaceHolderVar))
		return move((Node *) ((PlaceHolderVar *) node)->phexpr, mover);
	if (IsA(node, Var) && mover->join != NULL)
		elog(ERROR, "column not found in either side of a join");
	if (IsA(node, Var))
		return (Node *) makeVar(1, ((Var *) node)->varattno, exprType(node),
								exprTypmod(node), exprCollation(node), 0);
	if (IsA(node, Param) && ((Param *) node)->paramkind != PARAM_SUBLINK)
		return move_param((Param *) node, mover->params);
	node = expression_tree_mutator(node, move, mover);
	if (IsA(node, Const))
		((Const *) node)->location = -1;
	return node;
}

static Node *
move_conditions(List *conditions, Mover mover)
{
	return conditions == NIL
			   ? NULL
			   : (Node *) make_ands_explicit((List *) move((Node *) conditions, &mover));
}

static Query *
make_select(List *rtable, void *from, Node *where, List *outputs, Mover mover)
{
	Query *query = makeNode(Query);
	ListCell *cell;

	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = rtable;
	query->jointree = makeFromExpr(list_make1(from), where);
	foreach(cell, outputs)
		query->targetList =
			lappend(query->targetList,
					makeTargetEntry((Expr *) move(lfirst(cell), &mover),
									(AttrNumber) (foreach_current_index(cell) + 1),
									"column", false));
	return query;
}

/* A relation's filters of one security level, or of that level and above. */
static List *
get_filters(RelOptInfo *rel, Index level, bool and_above, bool holds_back)
{
	List *filters = NIL;

	foreach_ptr(RestrictInfo, clause, rel->baserestrictinfo)
		if ((clause->security_level == level ||
			 (and_above && clause->security_level > level)) &&
			!(holds_back && lj_waits_for_subplans(clause)))
			filters = lappend(filters, clause->clause);
	return filters;
}

static RangeTblEntry *
copy_entry(const RangeTblEntry *original, List **params)
{
	RangeTblEntry *rte = makeNode(RangeTblEntry);

	rte->rtekind = original->rtekind;
	rte->eref = copyObject(original->eref);
	rte->inFromCl = true;
	if (rte->rtekind == RTE_SUBQUERY)
	{
		rte->subquery =
			(Query *) move_subquery((Node *) copyObject(original->subquery), params);
		rte->security_barrier = original->security_barrier;
		return rte;
	}
	if (rte->rtekind != RTE_RELATION)
	{
		rte = copyObjectImpl(original);
		rte->functions = (List *) move((Node *) rte->functions, &(Mover){params});
		rte->values_lists = (List *) move((Node *) rte->values_lists, &(Mover){params});
		return rte;
	}
	rte->relid = original->relid;
	rte->relkind = original->relkind;
	rte->rellockmode = AccessShareLock;
	rte->inh = original->inh;
	return rte;
}

static Query *
describe_base(PlannerInfo *root, RelOptInfo *rel, List *outputs, bool holds_back,
			  List **params)
{
	RangeTblEntry *rte = copy_entry(root->simple_rte_array[rel->relid], params);
	Index first = rte->rtekind == RTE_RELATION ? root->qual_security_level : 0;
	Mover mover = {params};
	List *filters;
	Query *query;

	for (Index level = 0; level < first; level++)
		if ((filters = get_filters(rel, level, false, holds_back)) != NIL)
			rte->securityQuals =
				lappend(rte->securityQuals, move_conditions(filters, mover));
	lj_find_pushed_filters(root, rel, &filters);
	filters = list_concat(filters, get_filters(rel, first, true, holds_back));
	query = make_select(list_make1(rte), lj_make_reference(1),
						move_conditions(filters, mover), outputs, mover);
	if (rte->rtekind == RTE_RELATION)
		*lj_query_user(query) = rel->userid;
	return query;
}

static Query *describe_join(PlannerInfo *root, RelOptInfo *rel, List *outputs,
							List **params);

static RangeTblEntry *
describe_input(PlannerInfo *root, RelOptInfo *rel, List **params)
{
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	List *outputs = rel->reltarget->exprs;

	rte->rtekind = RTE_SUBQUERY;
	rte->inFromCl = true;
	rte->eref = makeAlias("side", NIL);
	rte->subquery = IS_JOIN_REL(rel) ? describe_join(root, rel, outputs, params)
									 : describe_base(root, rel, outputs, false, params);
	while (list_length(rte->eref->colnames) < list_length(outputs))
		rte->eref->colnames = lappend(rte->eref->colnames, makeString("column"));
	return rte;
}

static Expr *
make_exists(RangeTblEntry *inner, List *conditions, Mover mover)
{
	SubLink *exists = makeNode(SubLink);

	mover.spot = SPOT_EXISTS;
	exists->subLinkType = EXISTS_SUBLINK;
	exists->location = -1;
	exists->subselect =
		(Node *) make_select(list_make1(inner), lj_make_reference(1),
							 move_conditions(conditions, mover), NIL, mover);
	return mover.join->type == JOIN_ANTI ? make_notclause((Expr *) exists)
										 : (Expr *) exists;
}

static Query *
describe_join(PlannerInfo *root, RelOptInfo *rel, List *outputs, List **params)
{
	const LjJoined *joined = &lj_notes_on(rel)->joined;
	Mover above = {params, joined, SPOT_ABOVE, root};
	RangeTblEntry *outer = describe_input(root, joined->outer, params);
	RangeTblEntry *inner = describe_input(root, joined->inner, params);
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	JoinExpr *join = makeNode(JoinExpr);
	List *conditions = NIL;
	List *filters = NIL;
	Query *query;

	check_stack_depth();
	foreach_ptr(RestrictInfo, clause, joined->clauses)
	{
		if (IS_OUTER_JOIN(joined->type) && RINFO_IS_PUSHED_DOWN(clause, rel->relids))
			filters = lappend(filters, clause->clause);
		else
			conditions = lappend(conditions, clause->clause);
	}
	if (joined->type == JOIN_SEMI || joined->type == JOIN_ANTI)
	{
		query = make_select(list_make1(outer), lj_make_reference(RT_OUTER),
							make_and_qual((Node *) make_exists(inner, conditions, above),
										  move_conditions(filters, above)),
							outputs, above);
		query->hasSubLinks = true;
		return query;
	}

	rte->rtekind = RTE_JOIN;
	rte->eref = makeAlias("sides", NIL);
	rte->jointype = join->jointype = joined->type;
	join->larg = (Node *) lj_make_reference(RT_OUTER);
	join->rarg = (Node *) lj_make_reference(RT_INNER);
	join->quals = move_conditions(conditions, (Mover){params, joined, SPOT_CONDITION});
	join->rtindex = RT_JOIN;
	return make_select(list_make3(outer, inner, rte), join,
					   move_conditions(filters, above), outputs, above);
}

/* Makes the queries, and lists the expressions that their parameters stand for. */
List *
lj_make_leaves(PlannerInfo *root, RelOptInfo *rel, const LjLookupSide *side,
			   List *outputs, List **params)
{
	List *leaves = NIL;
	ListCell *cell;

	if (IS_JOIN_REL(rel))
		return list_make1(describe_join(root, rel, outputs, params));
	if (side->derived)
		return list_make1(describe_base(root, rel, outputs, side->holds_back, params));
	foreach(cell, lj_members_of(root, rel))
	{
		RelOptInfo *member = ((LjMember *) lfirst(cell))->rel;

		leaves =
			lappend(leaves, describe_base(root, member,
										  lj_translate(root, outputs, rel, member->relid),
										  side->holds_back, params));
	}
	return leaves;
}
