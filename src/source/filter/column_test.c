/*
 * column_test.c
 *		Writes the comparison of a leaf's column with a value, as its wrapper takes it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "source/ask.h"
#include "source/relabel.h"

/* A cast may change what is equal, and a wrapper leaves an implicit one out. */
static bool
spell_out_casts(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RelabelType))
		((RelabelType *) node)->relabelformat = IsPolymorphicType(exprType(node))
													? COERCE_IMPLICIT_CAST
													: COERCE_EXPLICIT_CAST;
	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcformat == COERCE_IMPLICIT_CAST)
		((FuncExpr *) node)->funcformat = COERCE_EXPLICIT_CAST;
	return expression_tree_walker(node, spell_out_casts, context);
}

/* Wrappers that take no expressions would balk at a cast, and get only harmless ones. */
Expr *
lj_column_to_send(const LjLeaf *leaf, const LjKeyTest *test)
{
	Expr *expr = copyObject(test->expr);

	if (leaf->wrapper->takes_exprs)
		spell_out_casts((Node *) expr, NULL);
	else if (IsA(expr, RelabelType))
		((RelabelType *) expr)->relabelformat = COERCE_IMPLICIT_CAST;
	return expr;
}

/*
 * Any collation finds the rows that are equal byte for byte.  So unless the join's finds
 * more, take the column's own: its index has that one, and wrappers insist on it.
 */
static Oid
choose_collation(const LjKeyTest *test, Expr *expr)
{
	Oid own;

	if (!OidIsValid(test->collation) || !get_collation_isdeterministic(test->collation))
		return test->collation;
	own = exprCollation(lj_strip_relabeling((Node *) expr));
	return OidIsValid(own) ? own : test->collation;
}

/* "column op value" */
Expr *
lj_compare_column(const LjLeaf *leaf, const LjKeyTest *test, Oid op, Expr *value)
{
	Expr *expr = lj_column_to_send(leaf, test);

	return make_opclause(op, BOOLOID, false, expr, value, InvalidOid,
						 choose_collation(test, expr));
}

/* "column = ANY (array)" */
Expr *
lj_find_column_in(const LjLeaf *leaf, const LjKeyTest *test, Expr *array)
{
	ScalarArrayOpExpr *any = makeNode(ScalarArrayOpExpr);
	Expr *expr = lj_column_to_send(leaf, test);

	any->opno = test->op;
	any->opfuncid = get_opcode(test->op);
	any->useOr = true;
	any->inputcollid = choose_collation(test, expr);
	any->args = list_make2(expr, array);
	any->location = -1;
	return (Expr *) any;
}

Expr *
lj_make_null_test(Expr *expr, int location)
{
	NullTest *test = makeNode(NullTest);

	test->arg = expr;
	test->nulltesttype = IS_NULL;
	test->location = location;
	return (Expr *) test;
}
