/*
 * arms.c
 *		Makes a key of a condition such as "id = a OR code = b", or "id = ANY (list)".
 *
 * Each arm of the OR has a value, or a list of them, for one key column.  A main row is
 * probed for with each in turn: see join/exec/input/arm_probes.c.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "join/plan/side/side.h"
#include "safety/expression.h"

/*
 * Finds in a condition "lookup = value" or "lookup = ANY (value)".  Both are computed for
 * rows that the rest of the condition may rule out, so neither may be able to fail.
 */
static bool
match_arm(const LjSides *sides, Expr *condition, LjJoinKey *key, LjArm *arm)
{
	ScalarArrayOpExpr *any = (ScalarArrayOpExpr *) condition;
	OpExpr *equality = (OpExpr *) condition;

	arm->is_list = IsA(condition, ScalarArrayOpExpr) && any->useOr;
	if (arm->is_list
			? !lj_orient_key(sides, any->opno, any->args, true, key) ||
				  key->lookup != linitial(any->args)
			: !is_opclause(condition) || list_length(equality->args) != 2 ||
				  !lj_orient_key(sides, equality->opno, equality->args, true, key))
		return false;
	key->collation = exprInputCollation((Node *) condition);
	arm->value = key->main;
	return !lj_can_fail(list_make2(key->lookup, key->main));
}

/* Returns the position of a key's column, which it shares with others if it can. */
static int
place_key(LjClauses *clauses, LjJoinKey key, bool is_list)
{
	Oid type = exprType((Node *) key.main);

	key.main = (Expr *) makeNullConst(is_list ? get_base_element_type(type) : type, -1,
									  exprCollation((Node *) key.main));
	foreach_ptr(LjJoinKey, other, clauses->keys)
		if (other->op == key.op && other->collation == key.collation &&
			equal(other->lookup, key.lookup) && equal(other->main, key.main))
			return foreach_current_index(other);
	clauses->keys =
		lappend(clauses->keys, memcpy(palloc(sizeof(key)), &key, sizeof(key)));
	return list_length(clauses->keys) - 1;
}

static bool
add_arm(const LjSides *sides, RestrictInfo *clause, Expr *test, LjClauses *clauses)
{
	LjJoinKey key = {.clause = clause};
	LjArm arm = {test, .is_exact = !is_andclause(test)};
	ListCell *cell;

	foreach(cell, make_ands_implicit(test))
		if (match_arm(sides, lfirst(cell), &key, &arm))
		{
			arm.column = place_key(clauses, key, arm.is_list);
			clauses->arms =
				lappend(clauses->arms, memcpy(palloc(sizeof(arm)), &arm, sizeof(arm)));
			return true;
		}
	return false;
}

static bool
take_arms(const LjSides *sides, RestrictInfo *clause, LjClauses *clauses)
{
	List *tests;
	ListCell *cell;

	if (is_orclause(clause->clause))
		tests = ((BoolExpr *) clause->clause)->args;
	else if (IsA(clause->clause, ScalarArrayOpExpr))
		tests = list_make1(clause->clause);
	else
		return false;
	if (list_length(tests) > LJ_MAX_ARMS ||
		!bms_overlap(clause->clause_relids, sides->main->relids) ||
		!lj_is_repeatable(sides->root, (Node *) clause->clause))
		return false;

	foreach(cell, tests)
		if (!add_arm(sides, clause, lfirst(cell), clauses))
		{
			clauses->keys = clauses->arms = NIL;
			return false;
		}
	foreach_ptr(LjJoinKey, key, list_length(clauses->keys) > 1 ? clauses->keys : NIL)
		key->alternative = true;
	return true;
}

/* For a join without a plain key.  Its other filters may see a pair more than once. */
void
lj_find_arms(const LjSides *sides, LjClauses *clauses)
{
	ListCell *cell;

	if (!lj_may_repeat(clauses->join_filter))
		return;
	foreach(cell, clauses->join_filter)
		if (take_arms(sides, lfirst(cell), clauses))
		{
			clauses->join_filter = list_delete_cell(clauses->join_filter, cell);
			return;
		}
}
