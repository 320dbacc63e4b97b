/*
 * dimensions.c
 *		Finds the local relations whose keys or bounds can narrow a foreign one.
 *
 * See source/narrow/narrow.h.  A row of the foreign relation, the "fact", must be of no
 * use to the query unless it passes the conditions with some row of the dimension.  That
 * follows from the query's clauses, and holds in any order of its joins.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "join/plan/level.h"
#include "join/plan/side/side.h"
#include "safety/expression.h"
#include "source/comparison.h"

/* How many relations may lie between a fact and the one that has the filter. */
#define MOST_BRANCH_DEPTH 2

typedef struct Condition
{
	Expr *fact;
	Expr *value;
	Oid op; /* fact op value */
	Oid collation;
	const RestrictInfo *clause;
} Condition;

/* A fact and a dimension. */
typedef struct Pair
{
	PlannerInfo *root;
	RelOptInfo *fact;
	RelOptInfo *rel;
	List *keys;	  /* Conditions that are equalities */
	List *others; /* and the rest */
} Pair;

static bool
may_be_nulled(PlannerInfo *root, const RelOptInfo *rel)
{
	foreach_ptr(const SpecialJoinInfo, join, root->join_info_list)
		if (IS_OUTER_JOIN(join->jointype) &&
			(bms_overlap(rel->relids, join->syn_righthand) ||
			 (join->jointype == JOIN_FULL &&
			  bms_overlap(rel->relids, join->syn_lefthand))))
			return true;
	return false;
}

/*
 * Is it computed from one relation's rows alone?  A row that an outer join makes up in
 * their place must not pass.
 */
static bool
is_of_relation(PlannerInfo *root, Expr *expr, const RelOptInfo *rel)
{
	if (!bms_equal(pull_varnos(root, (Node *) expr), rel->relids))
		return false;
	foreach_ptr(Node, column, pull_var_clause((Node *) expr, PVC_INCLUDE_PLACEHOLDERS))
		if (!IsA(column, Var) || ((Var *) column)->varattno <= 0)
			return false;
	return lj_is_repeatable(root, (Node *) expr) &&
		   !(contain_nonstrict_functions((Node *) expr) && may_be_nulled(root, rel));
}

static Oid
fact_type(const Condition *condition)
{
	return getBaseType(exprType((Node *) condition->fact));
}

static void
add_condition(Pair *pair, Condition condition)
{
	List **list = &pair->others;

	if (!OidIsValid(condition.op) || !op_strict(condition.op) ||
		!is_of_relation(pair->root, condition.fact, pair->fact) ||
		!is_of_relation(pair->root, condition.value, pair->rel))
		return;
	if (lj_strategy_of(condition.op, fact_type(&condition)) == BTEqualStrategyNumber &&
		lj_key_operator_is_usable(condition.op, fact_type(&condition)) &&
		list_length(pair->keys) < LJ_MAX_KEY_COLUMNS)
		list = &pair->keys;
	*list =
		lappend(*list, memcpy(palloc(sizeof(Condition)), &condition, sizeof(Condition)));
}

static const EquivalenceMember *
find_member(const EquivalenceClass *class, const RelOptInfo *rel)
{
	foreach_ptr(const EquivalenceMember, member, class->ec_members)
		if (!member->em_is_child && bms_equal(member->em_relids, rel->relids))
			return member;
	return NULL;
}

static void
add_equivalences(Pair *pair)
{
	Bitmapset *shared =
		bms_intersect(pair->fact->eclass_indexes, pair->rel->eclass_indexes);

	for (int i = -1; (i = bms_next_member(shared, i)) >= 0;)
	{
		const EquivalenceClass *class = list_nth(pair->root->eq_classes, i);
		const EquivalenceMember *fact = find_member(class, pair->fact);
		const EquivalenceMember *value = find_member(class, pair->rel);

		if (fact != NULL && value != NULL && !class->ec_has_const)
			add_condition(pair, (Condition){fact->em_expr, value->em_expr,
											get_opfamily_member(
												linitial_oid(class->ec_opfamilies),
												fact->em_datatype, value->em_datatype,
												BTEqualStrategyNumber),
											class->ec_collation});
	}
}

/* Does the query lose a row of the fact that fails a clause with every other row? */
static bool
rejects_fact(const Pair *pair, const RestrictInfo *clause)
{
	if (clause->is_pushed_down)
		return true;
	foreach_ptr(const SpecialJoinInfo, join, pair->root->join_info_list)
		if ((join->jointype == JOIN_LEFT || join->jointype == JOIN_ANTI) &&
			bms_is_subset(pair->fact->relids, join->syn_righthand) &&
			bms_is_subset(pair->rel->relids, join->syn_lefthand) &&
			bms_is_subset(
				bms_intersect(clause->required_relids, pair->root->all_baserels),
				bms_union(join->syn_lefthand, join->syn_righthand)))
			return true;
	return false;
}

static void
add_join_clauses(Pair *pair)
{
	foreach_ptr(const RestrictInfo, clause, pair->fact->joininfo)
	{
		const OpExpr *op = (const OpExpr *) clause->clause;
		int side = bms_equal(clause->left_relids, pair->fact->relids) ? 0 : 1;

		if (clause->can_join && bms_overlap(clause->clause_relids, pair->rel->relids) &&
			rejects_fact(pair, clause))
			add_condition(
				pair, (Condition){list_nth(op->args, side), list_nth(op->args, 1 - side),
								  lj_operator_from(op, side), op->inputcollid, clause});
	}
}

/* Makes the join's own key the pair's, if the dimension has all of it. */
static bool
adopt_join_key(Pair *pair, const LjClauses *clauses)
{
	pair->keys = NIL;
	foreach_ptr(const LjJoinKey, key, clauses->arms == NIL ? clauses->keys : NIL)
		if (!key->match_nulls)
			add_condition(pair,
						  (Condition){key->lookup, key->main, key->op, key->collation});
	if (list_length(pair->keys) < list_length(clauses->keys))
		pair->keys = NIL;
	return pair->keys != NIL;
}

/* A request by key has a list for these columns already. */
static void
drop_join_keys(Pair *pair, const LjClauses *clauses)
{
	ListCell *cell;

	foreach_ptr(const LjJoinKey, key, clauses->keys)
		foreach(cell, pair->keys)
			if (equal(((Condition *) lfirst(cell))->fact, key->lookup))
				pair->keys = foreach_delete_current(pair->keys, cell);
}

/* Are the pair's conditions all that a semi or anti join tests? */
static bool
needs_one_row(const Pair *pair, const LjClauses *clauses, const LjPlan *plan)
{
	foreach_ptr(const Condition, condition, pair->others)
		if (!list_member_ptr(clauses->join_filter, condition->clause))
			return false;
	return (plan->join_type == JOIN_SEMI || plan->join_type == JOIN_ANTI) &&
		   plan->held_filter == NIL &&
		   list_length(pair->others) == list_length(clauses->join_filter);
}

static bool
is_key_of(const Pair *pair, const Expr *expr)
{
	foreach_ptr(const Condition, key, pair->keys)
		if (key->fact == expr)
			return true;
	return false;
}

/* The same for a scan: is the fact all of an EXISTS, and joined by nothing else? */
static bool
is_only_tested(const Pair *pair)
{
	PlannerInfo *root = pair->root;
	const RelOptInfo *fact = pair->fact;
	int clauses = list_length(pair->others);
	bool is_tested = false;

	foreach_ptr(const SpecialJoinInfo, join, root->join_info_list)
		is_tested |= (join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI) &&
					 bms_equal(join->syn_righthand, fact->relids);
	foreach_ptr(const Condition, key, pair->keys)
		clauses += key->clause != NULL;
	for (int i = -1; (i = bms_next_member(fact->eclass_indexes, i)) >= 0;)
	{
		const EquivalenceClass *class = list_nth(root->eq_classes, i);

		foreach_ptr(const EquivalenceMember, member,
					class->ec_has_const || list_length(class->ec_members) < 2
						? NIL
						: class->ec_members)
			is_tested &= !bms_overlap(member->em_relids, fact->relids) ||
						 is_key_of(pair, member->em_expr);
	}
	return is_tested && pair->keys != NIL && clauses == list_length(fact->joininfo);
}

/* The conditions that bound the first column which has any. */
static List *
find_bounds(const Pair *pair)
{
	List *bounds = NIL;

	foreach_ptr(Condition, condition, pair->others)
	{
		int strategy = lj_strategy_of(condition->op, fact_type(condition));

		if (strategy != InvalidStrategy && strategy != BTEqualStrategyNumber &&
			lj_type_has_plain_order(fact_type(condition)) &&
			(bounds == NIL ||
			 equal(condition->fact, ((Condition *) linitial(bounds))->fact)))
			bounds = lappend(bounds, condition);
	}
	return bounds;
}

/* Is it no table, or that of an IN or EXISTS?  Then it may have any few keys. */
static bool
is_a_selection(PlannerInfo *root, const RelOptInfo *rel)
{
	foreach_ptr(const SpecialJoinInfo, join, root->join_info_list)
		if (join->jointype == JOIN_SEMI &&
			bms_is_subset(rel->relids, join->syn_righthand))
			return true;
	return rel->rtekind != RTE_RELATION;
}

static int
count_unfiltered(PlannerInfo *root, RelOptInfo *rel)
{
	double rows = 0;

	if (is_a_selection(root, rel))
		return INT_MAX;
	foreach_ptr(const LjMember, member, lj_members_of(root, rel))
		rows += member->rel->tuples;
	return (int) Min(rows, INT_MAX);
}

/*
 * The pairs of a dimension with the local relations beyond it, as in a snowflake.  Each
 * has one key, which is not the one that leads to the fact.
 */
static List *
list_branches(const Pair *pair, Relids passed)
{
	PlannerInfo *root = pair->root;
	List *branches = NIL;

	for (int i = -1; bms_num_members(passed) < MOST_BRANCH_DEPTH &&
					 (i = bms_next_member(root->all_baserels, i)) >= 0;)
	{
		Pair branch = {root, pair->rel, root->simple_rel_array[i]};
		bool is_new = true;

		if (branch.rel == pair->fact || branch.rel == pair->rel ||
			branch.rel->fdwroutine != NULL || bms_is_member(i, passed))
			continue;
		add_equivalences(&branch);
		if (list_length(branch.keys) != 1)
			continue;
		foreach_ptr(const Condition, key, pair->keys)
			is_new &= !equal(key->value, ((Condition *) linitial(branch.keys))->fact);
		if (is_new)
			branches =
				lappend(branches, memcpy(palloc(sizeof(Pair)), &branch, sizeof(Pair)));
	}
	return branches;
}

/* Might it have only a few of the keys that there are? */
static bool
is_filtered(const Pair *pair, Relids passed)
{
	if (pair->rel->baserestrictinfo != NIL || is_a_selection(pair->root, pair->rel))
		return true;
	foreach_ptr(const Pair, branch, list_branches(pair, passed))
		if (is_filtered(branch, bms_union(passed, pair->fact->relids)))
			return true;
	return false;
}

/*
 * Queries for some values of a dimension, without the rows that its filtered branches
 * have no key for.  NIL if it cannot be read.  Adds to the work of reading it.
 */
static List *
describe(const Pair *pair, List *values, List **params, double *work, Relids passed)
{
	Relids with_fact = bms_union(passed, pair->fact->relids);
	List *tests = NIL;

	if (!lj_can_read_again(pair->root, pair->rel))
		return NIL;
	*work += lj_rows_for_cost(pair->rel->cheapest_total_path->total_cost);
	foreach_ptr(const Pair, branch,
				pair->rel->baserestrictinfo == NIL ? list_branches(pair, passed) : NIL)
	{
		const Condition *key = linitial(branch->keys);
		List *leaves =
			is_filtered(branch, with_fact)
				? describe(branch, list_make1(key->value), params, work, with_fact)
				: NIL;

		if (list_length(leaves) == 1)
			tests = lappend(
				tests, lj_make_in(key->fact, key->op, key->collation, linitial(leaves)));
	}
	return lj_queries_to_read_again(pair->root, pair->rel, values, tests, params);
}

/* Returns what the fact is tested for; NIL if the pair is of no use. */
static List *
add_dimension(Pair *pair, const LjSides *sides, const LjClauses *clauses, LjPlan *plan,
			  int first_column)
{
	RelOptInfo *rel = pair->rel;
	LjDimension *dimension = palloc0(sizeof(LjDimension));
	List *bounds = find_bounds(pair);
	List *conditions;
	List *tested = NIL;
	List *values = NIL;
	double work = 0;

	if (sides->main != NULL && bms_is_subset(rel->relids, sides->main->relids))
		dimension->is_main = adopt_join_key(pair, clauses);
	else if (sides->main != NULL)
		drop_join_keys(pair, clauses);
	dimension->needs_one = sides->main == NULL
							   ? is_only_tested(pair)
							   : dimension->is_main && needs_one_row(pair, clauses, plan);
	dimension->unfiltered = count_unfiltered(pair->root, rel);

	/* Bounds on two columns are those of a version, of which a key has few. */
	if (dimension->is_main && !dimension->needs_one &&
		(bounds == NIL || list_length(bounds) < list_length(pair->others)))
		return NIL;
	if (!dimension->is_main && !dimension->needs_one && bounds == NIL &&
		(pair->keys == NIL || !is_filtered(pair, NULL)))
		return NIL;

	conditions = list_concat_unique_ptr(list_concat_copy(pair->keys, bounds),
										dimension->needs_one ? pair->others : NIL);
	foreach_ptr(const Condition, condition, conditions)
	{
		tested = lappend(tested, condition->fact);
		values = lappend(values, condition->value);
		dimension->operators = lappend_oid(dimension->operators, condition->op);
		dimension->collations = lappend_oid(dimension->collations, condition->collation);
	}
	dimension->leaves = describe(pair, values, &plan->params, &work, NULL);
	if (dimension->leaves == NIL)
		return NIL;
	dimension->name =
		makeString(pair->root->simple_rte_array[rel->relid]->eref->aliasname);
	dimension->first_column = first_column;
	dimension->nkeys = list_length(pair->keys);
	dimension->nbounds = list_length(bounds);
	dimension->work = (int) Min(work, INT_MAX);
	plan->dimensions = lappend(plan->dimensions, dimension);
	return tested;
}

static bool
has_stable_filter(PlannerInfo *root, RelOptInfo *rel)
{
	foreach_ptr(const LjMember, member, lj_members_of(root, rel))
		foreach_ptr(const RestrictInfo, filter, member->rel->baserestrictinfo)
			if (!filter->pseudoconstant && !lj_is_immutable(filter->clause))
				return true;
	return rel->subroot != NULL && !lj_is_immutable(rel->subroot->parse->jointree);
}

/*
 * Sets what narrows the requests for a lookup side, or for a scan if there is no main
 * side.  Returns the expressions that its leaves must have as their last outputs.
 */
List *
lj_plan_narrowing(const LjSides *sides, const LjClauses *clauses, LjPlan *plan)
{
	PlannerInfo *root = sides->root;
	RelOptInfo *fact;
	List *tested = NIL;

	if (!IS_SIMPLE_REL(sides->lookup))
		return NIL;
	fact = root->simple_rel_array[bms_singleton_member(lj_base_relids(sides->lookup))];
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
	{
		Pair pair = {root, fact, root->simple_rel_array[i]};

		if (pair.rel == fact || pair.rel->fdwroutine != NULL)
			continue;
		add_equivalences(&pair);
		add_join_clauses(&pair);
		if (pair.keys != NIL || pair.others != NIL)
			tested = list_concat(
				tested, add_dimension(&pair, sides, clauses, plan, list_length(tested)));
	}
	plan->narrows = tested != NIL || has_stable_filter(root, sides->lookup);
	return lj_translate(root, tested, fact, sides->lookup->relid);
}
