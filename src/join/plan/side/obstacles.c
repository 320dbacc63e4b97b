/*
 * obstacles.c
 *		Finds the reasons why a second query could not stand in for a relation.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_coerce.h"

#include "join/plan/level.h"
#include "join/plan/side/side.h"
#include "named/fdw/fdw.h"
#include "source/relabel.h"

typedef struct Search
{
	int depth; /* of the query that is being searched, where the subquery itself is 0 */
	const char *obstacle;
} Search;

#define REFERS_OUT "the lookup side refers to another part of the query"
#define SCANNED_BY_OTHERS "another extension scans the lookup side"

static bool
calls_own_function(const RangeTblEntry *rte)
{
	foreach_ptr(RangeTblFunction, range_tbl_function, rte->functions)
	{
		FuncExpr *call = (FuncExpr *) range_tbl_function->funcexpr;

		if (IsA(call, FuncExpr) && call->funcid >= FirstNormalObjectId)
			return true;
	}
	return false;
}

/* A function may be replaced by its body, and so read tables that we know nothing of. */
static const char *
obstacle_in_entry(const RangeTblEntry *rte, int depth)
{
	if (rte->tablesample)
		return "the lookup side is a sample";
	if (rte->rtekind == RTE_RELATION && lj_is_lookup(rte->relid))
		return "the lookup side reads a named lookup";

	/* A planner hook's mark, which means nothing in a worker's copy of the plan. */
	if (rte->rtekind == RTE_RELATION && rte->ctename != NULL)
		return SCANNED_BY_OTHERS;
	if (rte->rtekind == RTE_FUNCTION && calls_own_function(rte))
		return "the lookup side reads a function";
	if (rte->rtekind == RTE_NAMEDTUPLESTORE ||
		(rte->rtekind == RTE_CTE && rte->ctelevelsup > depth))
		return REFERS_OUT;

	/* Which rows it returns may depend on the plan, and each request has its own. */
	if (rte->rtekind == RTE_SUBQUERY && !rte->lateral &&
		rte->subquery->limitCount != NULL)
		return "the lookup side has a LIMIT or OFFSET";
	return NULL;
}

static bool
search_subquery(Node *node, Search *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		search->obstacle = obstacle_in_entry((RangeTblEntry *) node, search->depth);
	else if (IsA(node, PlaceHolderVar) ||
			 (IsA(node, Var) && ((Var *) node)->varlevelsup > search->depth) ||
			 (IsA(node, Aggref) && ((Aggref *) node)->agglevelsup > search->depth) ||
			 (IsA(node, GroupingFunc) &&
			  ((GroupingFunc *) node)->agglevelsup > search->depth))
		search->obstacle = REFERS_OUT;
	else if (IsA(node, Query))
	{
		search->depth++;
		query_tree_walker((Query *) node, search_subquery, search,
						  QTW_EXAMINE_RTES_BEFORE);
		search->depth--;
	}
	else
		expression_tree_walker(node, search_subquery, search);
	return search->obstacle != NULL;
}

static const char *
obstacle_in_subquery(PlannerInfo *root, RelOptInfo *rel, Query *subquery)
{
	Search search = {-1};
	List *pushed;

	if (subquery->limitCount != NULL)
		return "the lookup side has a LIMIT or OFFSET";
	if (search_subquery((Node *) subquery, &search))
		return search.obstacle;
	if (!lj_find_pushed_filters(root, rel, &pushed))
		return "the lookup side's filters cannot be told apart from the query's";
	if (lj_expr_has_effects(root, (Node *) subquery) ||
		lj_expr_has_effects(root, (Node *) pushed))
		return "the lookup side is volatile or locks rows";
	if (rel->subroot != NULL && lj_has_unsound_level(rel->subroot))
		return "postgres_fdw might send a join in the lookup side wrongly";
	return NULL;
}

bool
lj_is_repeatable(PlannerInfo *root, Node *expr)
{
	return !contain_subplans(expr) && !lj_expr_has_effects(root, expr);
}

/*
 * A filter's subquery has been planned, and cannot go into a request.  It is applied to
 * the rows that come back, as is any filter that it may have to guard.
 */
bool
lj_waits_for_subplans(const RestrictInfo *clause)
{
	return contain_subplans((Node *) clause->clause) ||
		   contain_leaked_vars((Node *) clause->clause);
}

const char *
lj_obstacle_of_locks(PlannerInfo *root, RelOptInfo *rel)
{
	return bms_is_member((int) rel->relid, root->all_result_relids)
			   ? "the statement writes the lookup side"
			   : "the statement locks the lookup side's rows";
}

/*
 * Could a request miss what another extension does to a scan?  That may have taken
 * filters from the very table that it scans, though not from a parent.  And it expects an
 * external parameter to have its value from the start, which one that stands for an
 * InitPlan has not.
 */
static bool
is_left_to_others(PlannerInfo *root, RelOptInfo *rel, const RangeTblEntry *rte)
{
	List *filters;
	bool has_params;

	if (rte->rtekind == RTE_RELATION && !rte->inh)
		return !lj_is_scanned_by_stock(rel);
	lj_find_pushed_filters(root, rel, &filters);
	filters = list_concat(filters, extract_actual_clauses(rel->baserestrictinfo, false));
	has_params = pull_paramids((Expr *) filters) != NULL;
	return has_params && (!lj_is_scanned_by_stock(rel) ||
						  (rte->rtekind == RTE_SUBQUERY && lj_reads_own_scan(root, rel)));
}

static const char *
find_obstacle(PlannerInfo *root, RelOptInfo *rel, List *columns, bool holds_back)
{
	RangeTblEntry *rte = root->simple_rte_array[rel->relid];

	if (rte->rtekind != RTE_RELATION && rte->rtekind != RTE_SUBQUERY)
		return "the lookup side is not a table, a view or a subquery";
	if (lj_named_scope(rel))
		return "the join does not have the whole key of the named lookup";
	if (rte->tablesample)
		return "the lookup side is a sample";
	if (lj_lock_strength(root, rel->relid) != LCS_NONE && !lj_is_locked(root, rel))
		return lj_obstacle_of_locks(root, rel);
	if (!bms_is_empty(rel->lateral_relids))
		return "the lookup side has a lateral reference";
	if (is_left_to_others(root, rel, rte))
		return SCANNED_BY_OTHERS;
	if (!lj_is_repeatable(root, (Node *) columns))
		return "a column of the lookup side is volatile or has a subquery";
	foreach_ptr(RestrictInfo, info, rel->baserestrictinfo)
	{
		Node *clause = (Node *) info->clause;

		if (lj_expr_has_effects(root, clause))
			return "a filter on the lookup side is volatile";
		if (!holds_back && contain_subplans(clause))
			return "a filter inside the lookup side has a subquery";
	}
	return rte->rtekind == RTE_SUBQUERY ? obstacle_in_subquery(root, rel, rte->subquery)
										: NULL;
}

/* With holds_back, the caller applies the filters that have a subquery. */
const char *
lj_obstacle_in_base(PlannerInfo *root, RelOptInfo *rel, bool holds_back)
{
	return find_obstacle(root, rel, rel->reltarget->exprs, holds_back);
}

/* For a query of a table's bare columns, whatever the statement computes from them. */
const char *
lj_obstacle_in_scan(PlannerInfo *root, RelOptInfo *rel)
{
	return find_obstacle(root, rel, NIL, false);
}

static bool
has_column(const List *columns, const Node *column)
{
	ListCell *cell;

	foreach(cell, columns)
		if (lj_same_column(lfirst(cell), column))
			return true;
	return false;
}

/* The one equivalence class that equates a column with anything, or NULL. */
static EquivalenceClass *
sole_class_of(PlannerInfo *root, Node *column)
{
	int everywhere =
		PVC_INCLUDE_PLACEHOLDERS | PVC_RECURSE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS;
	EquivalenceClass *found = NULL;

	foreach_ptr(EquivalenceClass, ec, root->eq_classes)
		foreach_ptr(EquivalenceMember, equivalence_member,
					list_length(ec->ec_members) > 1 ? ec->ec_members : NIL)
		{
			Node *expr = (Node *) equivalence_member->em_expr;

			if (!has_column(pull_var_clause(expr, everywhere), column))
				continue;
			if (!lj_same_column(lj_strip_relabeling(expr), column) ||
				(found != NULL && found != ec))
				return NULL;
			found = ec;
		}
	return found;
}

/*
 * The planner may use a column of a semi join's inner side above the join, in place of
 * one that it is equal to.  SQL cannot, so we find that other one; NULL if there is none.
 */
Expr *
lj_outer_twin(PlannerInfo *root, const LjJoined *joined, Node *column)
{
	EquivalenceClass *ec = sole_class_of(root, column);

	foreach_ptr(RestrictInfo, clause, ec != NULL ? joined->clauses : NIL)
	{
		Node *twin;

		if (clause->left_ec != ec || clause->right_ec != ec)
			continue;
		twin = bms_is_subset(clause->left_relids, joined->outer->relids)
				   ? get_leftop(clause->clause)
				   : get_rightop(clause->clause);
		if (IsBinaryCoercible(exprType(twin), exprType(column)))
			return (Expr *) applyRelabelType(twin, exprType(column), exprTypmod(column),
											 exprCollation(column), COERCE_IMPLICIT_CAST,
											 -1, false);
	}
	return NULL;
}

static bool
needs_hidden_column(PlannerInfo *root, RelOptInfo *rel, const LjJoined *joined)
{
	ListCell *cell;

	foreach(cell, joined->type == JOIN_SEMI ? rel->reltarget->exprs : NIL)
		if (has_column(joined->inner->reltarget->exprs, lfirst(cell)) &&
			lj_outer_twin(root, joined, lfirst(cell)) == NULL)
			return true;
	return false;
}

static const char *
obstacle_in_join(PlannerInfo *root, RelOptInfo *rel, const LjJoined *joined)
{
	const char *obstacle;

	if (joined->outer == NULL || IS_OTHER_REL(rel))
		return "the lookup side is a join";
	if ((obstacle = lj_obstacle_in_whole(root, joined->outer)) != NULL ||
		(obstacle = lj_obstacle_in_whole(root, joined->inner)) != NULL)
		return obstacle;
	foreach_ptr(RestrictInfo, info, joined->clauses)
		if (!lj_is_repeatable(root, (Node *) info->clause))
			return "a join in the lookup side is volatile or has a subquery";
	if (!lj_is_repeatable(root, (Node *) rel->reltarget->exprs))
		return "a column of the lookup side is volatile or has a subquery";
	if (needs_hidden_column(root, rel, joined))
		return "the lookup side returns a column of its EXISTS or IN";
	return NULL;
}

/* For a relation that is to be one query, or a part of one. */
const char *
lj_obstacle_in_whole(PlannerInfo *root, RelOptInfo *rel)
{
	LjNotes *notes = lj_notes_on(rel);

	check_stack_depth();
	if (lj_is_locked(root, rel))
		return lj_obstacle_of_locks(root, rel);
	if (!notes->searched)
		notes->obstacle = IS_JOIN_REL(rel) ? obstacle_in_join(root, rel, &notes->joined)
										   : lj_obstacle_in_base(root, rel, false);
	notes->searched = true;
	return notes->obstacle;
}
