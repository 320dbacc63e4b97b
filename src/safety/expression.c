/*
 * expression.c
 *		Says when an expression may be computed otherwise than PostgreSQL would.
 *
 * The tests of volatility for early or repeated work are all here, or for a whole plan
 * in plan/hazards.c.  The callers say what they mean to do with the expression.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "safety/expression.h"

/* These go by the bytes or characters of a string, and raise no error. */
bool
lj_is_plain_string_function(Oid function)
{
	switch (function)
	{
		case F_BTRIM_TEXT:
		case F_BTRIM_TEXT_TEXT:
		case F_LTRIM_TEXT:
		case F_LTRIM_TEXT_TEXT:
		case F_RTRIM_TEXT:
		case F_RTRIM_TEXT_TEXT:
		case F_TEXT_BPCHAR:
		case F_TEXTCAT:
		case F_LEFT:
		case F_RIGHT:
		case F_LENGTH_TEXT:
		case F_MD5_TEXT:
			return true;
		default:
			return false;
	}
}

/*
 * For a function that is not leakproof.  Those that raise no error even so are built in,
 * and have the same OID on every server.
 */
bool
lj_builtin_can_fail(Oid function)
{
	switch (function)
	{
		case F_LOWER_TEXT:
		case F_UPPER_TEXT:
		case F_DATE_TIMESTAMP:
		case F_NUMERIC_INT2:
		case F_NUMERIC_INT4:
		case F_NUMERIC_INT8:
		case F_NUMERIC_EQ:
		case F_NUMERIC_NE:
		case F_NUMERIC_LT:
		case F_NUMERIC_LE:
		case F_NUMERIC_GT:
		case F_NUMERIC_GE:
		case F_NOW:
			return false;
		default:
			return !lj_is_plain_string_function(function);
	}
}

static bool
function_can_fail(Oid function, void *context)
{
	return lj_builtin_can_fail(function) && !get_func_leakproof(function);
}

/* For one node of an expression, whatever its arguments do. */
bool
lj_node_can_fail(Node *node)
{
	switch (nodeTag(node))
	{
		case T_List:
		case T_Const:
		case T_Param:
		case T_CoalesceExpr:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_BoolExpr:
		case T_NullTest:
		case T_Var:
		case T_PlaceHolderVar:
		case T_RelabelType:
		case T_CollateExpr:
		case T_ArrayCoerceExpr:
		case T_SQLValueFunction:
		case T_BooleanTest:
		case T_TargetEntry:
			return false;
		case T_ArrayExpr:
			return ((ArrayExpr *) node)->multidims;
		case T_CoerceViaIO:
			return exprType(node) != TEXTOID && exprType(node) != VARCHAROID;
		case T_FuncExpr:
		case T_OpExpr:
		case T_NullIfExpr:
		case T_DistinctExpr:
		case T_ScalarArrayOpExpr:
			return check_functions_in_node(node, function_can_fail, NULL);
		default:
			return true;
	}
}

static bool
can_fail(Node *expr, void *unused)
{
	return expr != NULL &&
		   (lj_node_can_fail(expr) || expression_tree_walker(expr, can_fail, NULL));
}

/* An InitPlan's value may be yet to compute, and a CASE's is not there out of turn. */
static bool
needs_more_than_row(Node *node, void *unused)
{
	return node != NULL &&
		   ((IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC) ||
			IsA(node, CaseTestExpr) ||
			expression_tree_walker(node, needs_more_than_row, NULL));
}

static bool
is_not_built_in(Oid function, void *unused)
{
	return function >= FirstNormalObjectId;
}

/* For one node of an expression, whatever its arguments do. */
bool
lj_node_calls_user_function(Node *node)
{
	return check_functions_in_node(node, is_not_built_in, NULL);
}

static bool
calls_user_function(Node *node, void *unused)
{
	return node != NULL && (lj_node_calls_user_function(node) ||
							expression_tree_walker(node, calls_user_function, NULL));
}

bool
lj_calls_user_function(void *expr)
{
	return calls_user_function(expr, NULL);
}

/* Might it raise an error, for some values of its columns? */
bool
lj_can_fail(void *expr)
{
	return can_fail(expr, NULL);
}

/* May it be computed earlier, more often or less often than written? */
bool
lj_may_repeat(void *expr)
{
	return !contain_volatile_functions(expr);
}

/* The same, and also by another expression state than its own.  A subplan has one. */
bool
lj_may_repeat_elsewhere(void *expr)
{
	return lj_may_repeat(expr) && !contain_subplans(expr);
}

/* May it be computed for a row that the statement might never have computed it for? */
bool
lj_may_compute_in_vain(void *expr)
{
	return !lj_can_fail(expr) && lj_may_repeat(expr);
}

/* The same, for a row whose turn has not come. */
bool
lj_may_test_ahead(void *expr)
{
	return lj_may_compute_in_vain(expr) && !needs_more_than_row(expr, NULL);
}

/*
 * May it be computed while a batch of keys is collected, for a row that is sure to be
 * reached?  A user's function could probe that very lookup.
 */
bool
lj_may_compute_for_batch(void *expr)
{
	return lj_may_repeat_elsewhere(expr) && !needs_more_than_row(expr, NULL) &&
		   !lj_calls_user_function(expr);
}

/* Has it the same value at any time, in any session and on any server? */
bool
lj_is_immutable(void *expr)
{
	return !contain_mutable_functions(expr);
}

bool
lj_function_may_repeat(Oid function)
{
	return func_volatile(function) != PROVOLATILE_VOLATILE;
}

bool
lj_function_is_immutable(Oid function)
{
	return func_volatile(function) == PROVOLATILE_IMMUTABLE;
}

/* Is it volatile only because it calls nextval()? */
bool
lj_only_draws_from_sequence(void *expr)
{
	return !lj_may_repeat(expr) && !contain_volatile_functions_not_nextval(expr);
}

static bool
has_param(Node *node, void *unused)
{
	return node != NULL &&
		   (IsA(node, Param) || expression_tree_walker(node, has_param, NULL));
}

/* Has it a value that only the running statement knows: a stable one, or a parameter? */
bool
lj_has_late_value(void *expr)
{
	return has_param(expr, NULL) || !lj_is_immutable(expr);
}
