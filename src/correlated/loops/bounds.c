/*
 * bounds.c
 *		Keeps a scout from computing a value that is too large for the memory limit.
 *
 * The statement may never come to that row.  A large value is one that is stored, or one
 * that a function makes of a number.  The scout computes with a NULL in its place, which
 * can only spoil a guess.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "correlated/loops/scout_plan.h"
#include "correlated/rewrite.h"
#include "settings.h"

/* Of the memory limit, for one value. */
#define VALUE_SHARE 8

static Node *
call(Oid function, Oid type, List *arguments)
{
	return (Node *) makeFuncExpr(function, type, arguments, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* CASE WHEN size <= the limit THEN value END */
static Node *
if_small(Node *value, Node *size)
{
	int32 most = (int32) Min(lj_join_memory_limit() / VALUE_SHARE, PG_INT32_MAX);
	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *when = makeNode(CaseWhen);

	when->expr =
		(Expr *) call(F_INT4LE, BOOLOID,
					  list_make2(size, makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
												 Int32GetDatum(most), false, true)));
	when->result = (Expr *) value;
	choice->casetype = exprType(value);
	choice->casecollid = exprCollation(value);
	choice->args = list_make1(when);
	choice->defresult = (Expr *) makeNullConst(choice->casetype, -1, choice->casecollid);
	return (Node *) choice;
}

/* Is the second argument about the length of its result? */
static bool
makes_length(Oid function)
{
	return function == F_REPEAT || function == F_LPAD_TEXT_INT4 ||
		   function == F_LPAD_TEXT_INT4_TEXT || function == F_RPAD_TEXT_INT4 ||
		   function == F_RPAD_TEXT_INT4_TEXT;
}

/*
 * A column that is only passed on stays where it is stored.  octet_length() takes the
 * size of a value of any type from its header.
 */
static Node *
bound(Node *node, void *unused)
{
	if (node == NULL ||
		(IsA(node, TargetEntry) && IsA(((TargetEntry *) node)->expr, Var)))
		return node;
	if (IsA(node, Var) && ((Var *) node)->varattno > 0 &&
		get_typlen(exprType(node)) == -1)
		return if_small(node, call(F_OCTET_LENGTH_BYTEA, INT4OID, list_make1(node)));
	node = expression_tree_mutator(node, bound, NULL);
	if (IsA(node, FuncExpr) && makes_length(((FuncExpr *) node)->funcid))
		return if_small(node, lsecond(((FuncExpr *) node)->args));
	return node;
}

/* For a plan in which no filter hides rows from the user.  Changes it. */
void
lj_bound_values(Plan *plan)
{
	ListCell *cell;

	check_stack_depth();
	if (plan == NULL)
		return;
	if (!IsA(plan, CustomScan))
	{
		plan->targetlist = (List *) bound((Node *) plan->targetlist, NULL);
		plan->qual = (List *) bound((Node *) plan->qual, NULL);
	}
	foreach(cell, lj_plan_open_children(plan))
		lj_bound_values(*(Plan **) lfirst(cell));
}
