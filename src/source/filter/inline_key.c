/*
 * inline_key.c
 *		Puts constants in the place of a query's $1..$n, for a wrapper that needs that.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "source/ask.h"

/* No wrapper passes on a comparison with this, which is volatile. */
static Node *
hide_from_wrappers(Const *value)
{
	CaseExpr *hidden = makeNode(CaseExpr);
	CaseWhen *never = makeNode(CaseWhen);

	never->expr = lj_make_null_test(
		(Expr *) makeFuncExpr(F_CLOCK_TIMESTAMP, TIMESTAMPTZOID, NIL, InvalidOid,
							  InvalidOid, COERCE_EXPLICIT_CALL),
		-1);
	never->result = (Expr *) makeNullConst(value->consttype, -1, value->constcollid);
	hidden->casetype = value->consttype;
	hidden->casecollid = value->constcollid;
	hidden->args = list_make1(never);
	hidden->defresult = (Expr *) value;
	never->location = hidden->location = -1;
	return (Node *) hidden;
}

static Node *
replace_params(Node *node, List *values)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN)
	{
		int id = ((Param *) node)->paramid;

		if (values == NIL || id > list_length(values))
			elog(ERROR, "no value found for parameter %d", id);
		return copyObject((Node *) list_nth(values, id - 1));
	}
	if (IsA(node, Query))
		return (Node *) query_tree_mutator((Query *) node, replace_params, values, 0);
	return expression_tree_mutator(node, replace_params, values);
}

/*
 * MySQL's collation decides what a query's own comparison of text finds, so a key goes
 * there as a literal would.  But few columns can hold a character beyond U+FFFF.
 */
static bool
is_quoted_text(const LjLeaf *leaf, const Const *value)
{
	const char *string;

	if (!lj_is_string_type(value->consttype) && value->consttype != BPCHAROID)
		return false;
	string = TextDatumGetCString(value->constvalue);
	foreach_ptr(LjLeafServer, target, leaf->targets)
		if (!target->wrapper->is_mysql || lj_mysql_misreads(target->relid, string))
			return false;
	return GetDatabaseEncoding() != PG_UTF8 || !strpbrk(string, "\xF0\xF1\xF2\xF3\xF4");
}

/* Such wrappers take an array apart by its text, which is safe for integers alone. */
static bool
may_show(const LjLeaf *leaf, const Const *value)
{
	if (leaf->batched)
		return value->consttype == INT2ARRAYOID || value->consttype == INT4ARRAYOID ||
			   value->consttype == INT8ARRAYOID;
	return value->constisnull || is_quoted_text(leaf, value) ||
		   lj_leaf_sends_value(leaf, value->consttype, value->constvalue);
}

/*
 * For a leaf that takes the key, where a wrapper cannot be trusted with parameters: its
 * query, with these Consts in their place.
 */
Query *
lj_filter_inline_key(const LjLeaf *leaf, List *constants)
{
	List *values = NIL;

	foreach_ptr(Const, value, constants)
	{
		value->location = -1;
		values = lappend(values, may_show(leaf, value) ? (Node *) value
													   : hide_from_wrappers(value));
	}
	return (Query *) replace_params((Node *) copyObject(leaf->query), values);
}
