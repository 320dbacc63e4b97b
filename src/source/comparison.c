/*
 * comparison.c
 *		Reads a condition that bounds a range, for joins and for scans of named lookups.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "source/comparison.h"

/*
 * An open end is spelt "x IS NULL OR a < b", "coalesce(a < b, ...)" or
 * "(a < b) IS NOT FALSE".
 */
LjComparison
lj_read_condition(Expr *condition)
{
	List *arms = is_orclause(condition) ? ((BoolExpr *) condition)->args : NIL;
	Expr *inner = condition;
	Expr *tested = NULL;

	for (int i = 0; list_length(arms) == 2 && i < 2; i++)
	{
		NullTest *test = list_nth(arms, i);

		if (!IsA(test, NullTest) || test->nulltesttype != IS_NULL || test->argisrow)
			continue;
		tested = test->arg;
		inner = list_nth(arms, 1 - i);
	}
	if (IsA(condition, CoalesceExpr))
		inner = linitial(((CoalesceExpr *) condition)->args);
	else if (IsA(condition, BooleanTest) &&
			 ((BooleanTest *) condition)->booltesttype == IS_NOT_FALSE)
		inner = ((BooleanTest *) condition)->arg;
	if (!IsA(inner, OpExpr) || list_length(((OpExpr *) inner)->args) != 2)
		return (LjComparison){0};
	return (LjComparison){(OpExpr *) inner, inner != condition, tested};
}

/* The operator that says the same with this argument on its left, or InvalidOid. */
Oid
lj_operator_from(const OpExpr *op, int arg)
{
	return arg == 0 ? op->opno : get_commutator(op->opno);
}

/* Which argument of an operator holds the other, or -1. */
int
lj_find_holder(Oid opno)
{
	switch (opno)
	{
		case OID_RANGE_CONTAINS_ELEM_OP:
		case OID_INET_SUP_OP:
		case OID_INET_SUPEQ_OP:
			return 0;
		case OID_RANGE_ELEM_CONTAINED_OP:
		case OID_INET_SUB_OP:
		case OID_INET_SUBEQ_OP:
			return 1;
		default:
			return -1;
	}
}

static Oid
btree_family(Oid type)
{
	return lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
}

/* The operator that compares two values of a type in some way. */
Oid
lj_btree_operator(Oid type, int16 strategy)
{
	return get_opfamily_member(btree_family(type), type, type, strategy);
}

/* What an operator is in the B-tree order of a type, or 0. */
int
lj_strategy_of(Oid op, Oid type)
{
	return get_op_opfamily_strategy(op, btree_family(type));
}

/* The same, for the operator of lj_operator_from(). */
int
lj_strategy_from(const OpExpr *op, int arg, Oid type)
{
	return lj_strategy_of(lj_operator_from(op, arg), type);
}
