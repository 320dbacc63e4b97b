/*
 * hashed.c
 *		Asks by key where PostgreSQL would hash a whole foreign table: for EXISTS or IN
 *		under OR or CASE.
 *
 * The subquery becomes a correlated one, a semi join of its parameters to that table.
 * Like any LookupJoin, that finds out for itself whether to load the table after all.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "correlated/rewrite.h"
#include "join/plan/join.h"
#include "join/plan/side/side.h"
#include "safety/expression.h"
#include "source/relabel.h"

/* A call costs as much as fetching so many rows, and more than a hashed one's probe. */
#define ROWS_PER_CALL 10
#define MOST_CALLS_IF_UNSIZED 20000

typedef struct Candidate
{
	PlannerInfo *root;
	RelOptInfo *rel;
	List *keys; /* of LjJoinKey, with the lookup side as its own query level has it */
	LjLookupSide side;
} Candidate;

/* The table whose rows are just those of a query level, or NULL. */
static RelOptInfo *
find_only_table(PlannerInfo *root)
{
	const Query *query = root->parse;
	int relid;

	if (query->hasAggs || query->hasWindowFuncs || query->hasTargetSRFs ||
		query->hasSubLinks || root->hasHavingQual || root->hasPseudoConstantQuals ||
		query->groupClause != NIL || query->groupingSets != NIL ||
		query->distinctClause != NIL || query->limitCount != NULL ||
		query->limitOffset != NULL || query->setOperations != NULL ||
		query->rowMarks != NIL || !bms_get_singleton_member(root->all_baserels, &relid))
		return NULL;
	return root->simple_rel_array[relid]->fdwroutine != NULL
			   ? root->simple_rel_array[relid]
			   : NULL;
}

/* A subquery's test is "value = $n" for each of its columns, in their order. */
static List *
list_keys(const SubPlan *subplan, PlannerInfo *root)
{
	List *keys = NIL;

	foreach_ptr(OpExpr, test, make_ands_implicit((Expr *) subplan->testexpr))
	{
		LjJoinKey *key = palloc0(sizeof(LjJoinKey));
		Param *column = (Param *) lj_strip_relabeling(lsecond(test->args));

		key->main = linitial(test->args);
		key->lookup =
			list_nth_node(TargetEntry, root->processed_tlist, foreach_current_index(test))
				->expr;
		key->op = get_commutator(test->opno);
		key->collation = test->inputcollid;
		if (!IsA(column, Param) || !IsA(key->lookup, Var) ||
			((Var *) key->lookup)->varattno <= 0 ||
			column->paramid !=
				list_nth_int(subplan->paramIds, foreach_current_index(test)) ||
			!lj_may_compute_in_vain(key->main) || pull_paramids(key->main) != NULL ||
			!OidIsValid(key->op) ||
			!lj_key_operator_is_usable(key->op, column->paramtype))
			return NIL;
		keys = lappend(keys, key);
	}
	return list_length(keys) <= LJ_MAX_KEY_COLUMNS ? keys : NIL;
}

/*
 * The number for a new subplan, or 0.  It must be lower than its caller's, and the
 * planner leaves one free for each alternative that it drops.
 */
static int
find_free_id(const LjRewrite *rewrite)
{
	if (rewrite->plan_id == 0)
		return list_length(rewrite->statement->subplans) + 1;
	for (int id = 1; id < rewrite->plan_id; id++)
		if (*lj_subplan_slot(rewrite->statement, id) == NULL)
			return id;
	return 0;
}

static bool
examine(const LjRewrite *rewrite, const SubPlan *subplan, double calls, Candidate *found)
{
	Plan *plan = *lj_subplan_slot(rewrite->statement, subplan->plan_id);

	if (!subplan->useHashTable || !subplan->unknownEqFalse || !IsA(plan, ForeignScan) ||
		((Scan *) plan)->scanrelid == 0 || plan->extParam != NULL ||
		rewrite->hides_rows || !rewrite->batches_allowed || find_free_id(rewrite) == 0 ||
		subplan->plan_id > list_length(rewrite->subroots) ||
		!contain_var_clause(subplan->testexpr))
		return false;
	found->root = list_nth(rewrite->subroots, subplan->plan_id - 1);
	if ((found->rel = find_only_table(found->root)) == NULL ||
		(found->keys = list_keys(subplan, found->root)) == NIL ||
		list_length(found->keys) != list_length(plan->targetlist))
		return false;
	lj_notes_on(found->rel)->has_stock_plan = true;
	found->side = lj_examine_lookup_side(found->root, found->rel, found->keys);
	return found->side.filters && !found->side.written && !found->side.derived &&
		   !found->side.holds_back &&
		   (rewrite->settings.mode != LJ_MODE_AUTO ||
			(rewrite->settings.spill &&
			 (found->side.size_known ? calls * ROWS_PER_CALL < found->rel->rows
									 : calls <= MOST_CALLS_IF_UNSIZED)));
}

typedef struct Search
{
	LjRewrite *rewrite;
	double calls;
	SubPlan *subplan; /* that is being made */
} Search;

/* Passes each column of the outer row as a new parameter. */
static Node *
pass_columns(Node *node, Search *search)
{
	Param *param;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, pass_columns, search);
	param = makeNode(Param);
	*param = (Param){{T_Param},
					 PARAM_EXEC,
					 lj_new_param(search->rewrite, exprType(node)),
					 exprType(node),
					 exprTypmod(node),
					 exprCollation(node),
					 -1};
	search->subplan->parParam = lappend_int(search->subplan->parParam, param->paramid);
	search->subplan->args = lappend(search->subplan->args, node);
	return (Node *) param;
}

static void
unhash(Search *search, SubPlan *subplan, const Candidate *candidate)
{
	LjRewrite *rewrite = search->rewrite;
	Scan *scan =
		(Scan *) copyObject(*lj_subplan_slot(rewrite->statement, subplan->plan_id));
	LjPlan plan = {JOIN_SEMI, rewrite->settings.mode, LJ_MODE_CACHED,
				   .size_known = candidate->side.size_known};
	List *outputs = NIL;

	search->subplan = subplan;
	foreach_ptr(LjJoinKey, key, candidate->keys)
	{
		TargetEntry *column = list_nth(scan->plan.targetlist, foreach_current_index(key));

		lj_add_join_key(&plan, (Expr *) makeVarFromTargetEntry(INDEX_VAR, column),
						(Expr *) pass_columns((Node *) key->main, search), key->op,
						key->collation);
		outputs = lappend(outputs, key->lookup);
	}
	plan.leaves = lj_make_leaves(candidate->root, candidate->rel, &candidate->side,
								 list_concat_copy(outputs, outputs), &plan.params);
	plan.lookup_reading =
		lj_lookup_reading(&rewrite->hazards, &scan->plan, NIL, LJ_DEMAND_SOME);

	subplan->subLinkType = EXISTS_SUBLINK;
	subplan->testexpr = NULL;
	subplan->paramIds = NIL;
	subplan->useHashTable = false;
	subplan->plan_id = find_free_id(rewrite);
	if (rewrite->plan_id == 0)
		rewrite->statement->subplans = lappend(rewrite->statement->subplans, NULL);
	*lj_subplan_slot(rewrite->statement, subplan->plan_id) =
		lj_make_row_join(plan, scan, lj_add_params(NULL, subplan->parParam));
	subplan->plan_name = psprintf("SubPlan %d", subplan->plan_id);
}

static bool
find_candidate(Node *node, Search *search)
{
	return node != NULL &&
		   ((IsA(node, SubPlan) && examine(search->rewrite, (SubPlan *) node,
										   search->calls, &(Candidate){0})) ||
			expression_tree_walker(node, find_candidate, search));
}

/* Would lj_unhash_subplans() change an expression that is computed so many times? */
bool
lj_can_unhash(LjRewrite *rewrite, Node *expr, double calls)
{
	return find_candidate(expr, &(Search){rewrite, calls});
}

static bool
unhash_all(Node *node, Search *search)
{
	Candidate candidate;

	if (node != NULL && IsA(node, SubPlan) &&
		examine(search->rewrite, (SubPlan *) node, search->calls, &candidate))
		unhash(search, (SubPlan *) node, &candidate);
	return expression_tree_walker(node, unhash_all, search);
}

/* Changes the expression's SubPlans in place. */
void
lj_unhash_subplans(LjRewrite *rewrite, Node *expr, double calls)
{
	unhash_all(expr, &(Search){rewrite, calls});
}
