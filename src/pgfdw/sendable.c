/*
 * sendable.c
 *		Says which expressions give the same result on any PostgreSQL server as here.
 *
 * That is a short list: arithmetic, comparisons and choices, on the common built-in
 * types.  Nothing on it depends on a locale, a setting or the server's maths library.
 * What the columns really are is for the caller to check.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/transam.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

#include "compat.h"
#include "pgfdw/deparse.h"
#include "safety/expression.h"
#include "source/comparison.h"
#include "source/narrow/narrow.h"

/* Names, each between two spaces. */
#define OPERATORS " + - * / % = <> < <= > >= "
#define TEXT_OPERATORS " = <> ~~ !~~ || "
#define FUNCTIONS                                                                        \
	" int2 int4 int8 float4 float8 numeric date timestamp abs sign mod round trunc "     \
	"floor ceil ceiling extract date_part date_trunc substr substring "

/* Has it the value of a CASE that it is not the whole of? */
static bool
needs_case_value(Node *node, void *unused)
{
	if (node == NULL || (IsA(node, CaseExpr) && ((CaseExpr *) node)->arg != NULL) ||
		IsA(node, ArrayCoerceExpr))
		return false;
	return IsA(node, CaseTestExpr) ||
		   expression_tree_walker(node, needs_case_value, NULL);
}

/* Is it an expression that could be taken out of the one around it? */
bool
lj_is_operand(Node *node)
{
	return !IsA(node, List) && !IsA(node, CaseWhen) && !IsA(node, TargetEntry) &&
		   !IsA(node, JoinExpr) && !IsA(node, FromExpr) && !IsA(node, RangeTblRef) &&
		   !IsA(node, SortGroupClause) && !needs_case_value(node, NULL) &&
		   !contain_agg_clause(node);
}

/* Is it one without columns, which is computed here and sent as a parameter? */
bool
lj_is_value(Node *node)
{
	return lj_is_operand(node) && !contain_var_clause(node);
}

/*
 * For a comparison of a time with a value of another type, which goes by the time zone:
 * which argument is not the value.  Otherwise -1.  The caller is to put a value of that
 * argument's type in the place of the other, before it has the comparison written.
 */
int
lj_zoned_column(Node *node)
{
	OpExpr *op = (OpExpr *) node;

	if (!IsA(op, OpExpr) || list_length(op->args) != 2 ||
		op->opno >= FirstGenbkiObjectId || lj_function_is_immutable(get_opcode(op->opno)))
		return -1;
	for (int i = 0; i < 2; i++)
	{
		int strategy = lj_strategy_from(op, i, TIMESTAMPTZOID);

		if (lj_is_value(list_nth(op->args, 1 - i)) && strategy != InvalidStrategy &&
			strategy != BTEqualStrategyNumber)
			return i;
	}
	return -1;
}

bool
lj_can_send_type(Oid type)
{
	type = getBaseType(type);
	return lj_type_has_plain_order(type) || lj_is_string_type(type) ||
		   type == BPCHAROID || type == BOOLOID;
}

static bool
is_among(const char *name, const char *names)
{
	return strstr(names, psprintf(" %s ", name)) != NULL;
}

static bool
is_fixed(Oid function, Oid collation)
{
	return function < FirstGenbkiObjectId && lj_function_is_immutable(function) &&
		   (!OidIsValid(collation) || get_collation_isdeterministic(collation));
}

static bool
can_send_operator(Oid op, Oid collation)
{
	return op < FirstGenbkiObjectId && is_fixed(get_opcode(op), collation) &&
		   is_among(get_opname(op), OidIsValid(collation) ? TEXT_OPERATORS : OPERATORS);
}

static bool
can_send_call(const FuncExpr *call)
{
	/* With a string for a length, substring() takes a regular expression. */
	bool has_pattern =
		list_length(call->args) > 1 && exprType(lsecond(call->args)) == TEXTOID;

	return is_fixed(call->funcid, call->inputcollid) &&
		   (lj_is_plain_string_function(call->funcid) ||
			(is_among(get_func_name(call->funcid), FUNCTIONS) && !has_pattern));
}

/* In "CASE x WHEN y", the planner may have simplified "x = y". */
static bool
has_arms_as_written(const CaseExpr *choice)
{
	foreach_ptr(const CaseWhen, arm, choice->arg != NULL ? choice->args : NIL)
	{
		const OpExpr *test = (const OpExpr *) arm->expr;

		if (!IsA(test, OpExpr) || strcmp(get_opname(test->opno), "=") != 0 ||
			!IsA(strip_implicit_coercions(linitial(test->args)), CaseTestExpr))
			return false;
	}
	return true;
}

/* For one node of an expression, whatever its arguments are. */
static bool
can_send_node(Node *node)
{
	switch (nodeTag(node))
	{
		case T_Var:
			return ((Var *) node)->varattno > 0;
		case T_RelabelType:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_NullTest:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
			return true;
		case T_CaseExpr:
			return has_arms_as_written((CaseExpr *) node);
		case T_MinMaxExpr:
			return !OidIsValid(((MinMaxExpr *) node)->inputcollid);
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
			return can_send_operator(((OpExpr *) node)->opno,
									 ((OpExpr *) node)->inputcollid) ||
				   lj_zoned_column(node) >= 0;
		case T_FuncExpr:
			return can_send_call((FuncExpr *) node);
		default:
			return false;
	}
}

static bool
find_unsendable(Node *node, void *unused)
{
	ScalarArrayOpExpr *any = (ScalarArrayOpExpr *) node;

	if (node == NULL)
		return false;
	if (IsA(node, List) || IsA(node, TargetEntry))
		return expression_tree_walker(node, find_unsendable, NULL);
	if (!lj_can_send_type(exprType(node)))
		return true;
	if (lj_is_value(node))
		return false;
	if (IsA(any, ScalarArrayOpExpr))
		return !can_send_operator(any->opno, any->inputcollid) ||
			   !lj_is_value(lsecond(any->args)) ||
			   exprType(lsecond(any->args)) >= FirstGenbkiObjectId ||
			   !lj_can_send_type(get_element_type(exprType(lsecond(any->args)))) ||
			   find_unsendable(linitial(any->args), NULL);
	return !can_send_node(node) || expression_tree_walker(node, find_unsendable, NULL);
}

/* For any expression that may be repeated, a list of them, or NULL. */
bool
lj_can_send(void *expr)
{
	return !find_unsendable(expr, NULL);
}
