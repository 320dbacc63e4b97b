/*
 * clauses.c
 *		Sorts a join's clauses into keys and filters.
 */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "join/plan/join.h"
#include "safety/expression.h"
#include "store/key.h"

static bool
belongs_to(Relids relids, RelOptInfo *rel)
{
	return !bms_is_empty(relids) && bms_is_subset(relids, rel->relids);
}

/* The comparison in "a IS NOT DISTINCT FROM b", or NULL. */
static OpExpr *
get_not_distinct(Expr *clause)
{
	if (!is_notclause(clause) || !IsA(get_notclausearg(clause), DistinctExpr) ||
		!lj_may_repeat(clause))
		return NULL;
	return (OpExpr *) get_notclausearg(clause);
}

static bool
orient(const LjSides *sides, Oid op, List *args, Relids left, Relids right,
	   bool takes_constants, LjJoinKey *key)
{
	bool reversed = !belongs_to(left, sides->lookup);

	key->lookup = reversed ? lsecond(args) : linitial(args);
	key->main = reversed ? linitial(args) : lsecond(args);
	key->main_relids = reversed ? left : right;
	if (!belongs_to(reversed ? right : left, sides->lookup) ||
		!(belongs_to(key->main_relids, sides->main) ||
		  (takes_constants && bms_is_empty(key->main_relids))))
		return false;
	key->op = reversed ? get_commutator(op) : op;
	return true;
}

static bool
has_usable_operator(const LjJoinKey *key)
{
	return lj_key_operator_is_usable(key->op, exprType((Node *) key->lookup));
}

/* Sets a key's sides and operator from a comparison, if that is a hashable equality. */
bool
lj_orient_key(const LjSides *sides, Oid op, List *args, bool takes_constants,
			  LjJoinKey *key)
{
	return orient(sides, op, args, pull_varnos(sides->root, linitial(args)),
				  pull_varnos(sides->root, lsecond(args)), takes_constants, key) &&
		   has_usable_operator(key);
}

/* Each built-in operator that the planner can hash by is usable, as is its commutator. */
static bool
orient_hash_clause(const LjSides *sides, const RestrictInfo *clause, LjJoinKey *key)
{
	Oid op = clause->hashjoinoperator;

	return clause->can_join && OidIsValid(op) &&
		   orient(sides, op, ((OpExpr *) clause->clause)->args, clause->left_relids,
				  clause->right_relids, false, key) &&
		   (op < FirstGenbkiObjectId || has_usable_operator(key));
}

/* Makes a key column of a hashable equality between the two sides, or returns NULL. */
static LjJoinKey *
make_key(const LjSides *sides, RestrictInfo *clause)
{
	OpExpr *not_distinct = get_not_distinct(clause->clause);
	OpExpr *equality = not_distinct ? not_distinct : (OpExpr *) clause->clause;
	LjJoinKey key = {.clause = clause, .match_nulls = not_distinct != NULL};

	if (not_distinct ? !lj_orient_key(sides, equality->opno, equality->args, false, &key)
					 : !orient_hash_clause(sides, clause, &key))
		return NULL;
	key.collation = equality->inputcollid;
	return memcpy(palloc(sizeof(key)), &key, sizeof(key));
}

/* One-time filters are left out: they belong in a node of their own. */
LjClauses
lj_sort_out_clauses(const LjSides *sides, List *clauses, JoinType type, RelOptInfo *rel)
{
	LjClauses result = {0};

	foreach_ptr(RestrictInfo, clause, clauses)
	{
		LjJoinKey *key;

		if (clause->pseudoconstant)
			continue;
		if (IS_OUTER_JOIN(type) && RINFO_IS_PUSHED_DOWN(clause, rel->relids))
			result.filter = lappend(result.filter, clause);
		else if (list_length(result.keys) < LJ_MAX_KEY_COLUMNS &&
				 (key = make_key(sides, clause)) != NULL)
			result.keys = lappend(result.keys, key);
		else
			result.join_filter = lappend(result.join_filter, clause);
	}
	return result;
}

void
lj_free_clauses(LjClauses clauses)
{
	list_free_deep(clauses.keys);
	list_free_deep(clauses.arms);
	list_free(clauses.join_filter);
	list_free(clauses.filter);
}

static bool
must_precede(PlannerInfo *root, RestrictInfo *a, RestrictInfo *b)
{
	QualCost a_cost;
	QualCost b_cost;

	if (a->security_level != b->security_level)
		return a->security_level < b->security_level;
	cost_qual_eval_node(&a_cost, (Node *) a, root);
	cost_qual_eval_node(&b_cost, (Node *) b, root);
	return a_cost.per_tuple < b_cost.per_tuple;
}

/* The clauses' expressions, by security level, then by cost, then as written. */
List *
lj_order_clauses(PlannerInfo *root, List *clauses)
{
	List *ordered = NIL;
	ListCell *cell;

	foreach(cell, clauses)
	{
		int position = list_length(ordered);

		while (position > 0 &&
			   must_precede(root, lfirst(cell), list_nth(ordered, position - 1)))
			position--;
		ordered = list_insert_nth(ordered, position, lfirst(cell));
	}
	foreach(cell, ordered)
		lfirst(cell) = lfirst_node(RestrictInfo, cell)->clause;
	return ordered;
}

/* Are two Vars or PlaceHolderVars the same, whatever outer joins lie between them? */
bool
lj_same_column(const Node *a, const Node *b)
{
	if (IsA(a, Var) && IsA(b, Var))
		return ((const Var *) a)->varno == ((const Var *) b)->varno &&
			   ((const Var *) a)->varattno == ((const Var *) b)->varattno;
	return IsA(a, PlaceHolderVar) && IsA(b, PlaceHolderVar) &&
		   ((const PlaceHolderVar *) a)->phid == ((const PlaceHolderVar *) b)->phid;
}
