/*
 * key_expr.c
 *		Turns a key with COALESCE or || into a test that a wrapper sends.
 *
 * Where a key is made of one column and constants, those are taken off, and the column is
 * asked for, so that its index serves.  Any other is spelt anew for postgres_fdw, which
 * sends neither COALESCE nor the cast of a number to text.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "source/filter/key_expr.h"
#include "source/relabel.h"
#include "source/wrapper.h"

/* The ends of a key that has more separators would be many times its size. */
#define MOST_SEPARATORS 8

static bool
is_value(const Node *node)
{
	return IsA(node, Const) && !((const Const *) node)->constisnull;
}

static char *
text_of(const Node *constant)
{
	return TextDatumGetCString(((const Const *) constant)->constvalue);
}

static bool
is_concatenation(Node *node)
{
	return IsA(node, OpExpr) && get_opcode(((OpExpr *) node)->opno) == F_TEXTCAT;
}

/* The value that a node prints, if every server prints it alike; or else NULL. */
static Expr *
printed_by(Node *node)
{
	Expr *value = IsA(node, CoerceViaIO) ? ((CoerceViaIO *) node)->arg : NULL;
	Oid type = exprType((Node *) value);

	return exprType(node) == TEXTOID &&
				   (lj_is_integer_type(type) || type == UUIDOID || type == NUMERICOID)
			   ? value
			   : NULL;
}

/* What a text is put together from. */
static List *
list_pieces(Node *node)
{
	check_stack_depth();
	if (!is_concatenation(node))
		return list_make1(node);
	return list_concat(list_pieces(get_leftop(node)), list_pieces(get_rightop(node)));
}

/* Reduces "COALESCE(x, constant)" to x, and returns the constant; or else NULL. */
Const *
lj_take_default(Expr **key)
{
	CoalesceExpr *choice = (CoalesceExpr *) lj_strip_relabeling((Node *) *key);
	Node *value;

	if (!IsA(choice, CoalesceExpr) || list_length(choice->args) != 2 ||
		!is_value(lsecond(choice->args)))
		return NULL;
	value = linitial(choice->args);
	if (exprType(value) != exprType((Node *) *key))
		value = applyRelabelType(value, exprType((Node *) *key), -1, exprCollation(value),
								 COERCE_IMPLICIT_CAST, -1, false);
	*key = (Expr *) value;
	return lsecond(choice->args);
}

/* Reduces "constant || x || constant" to x.  Either constant may be missing. */
bool
lj_take_affixes(Expr **key, char **prefix, char **suffix)
{
	char *affixes[2] = {"", ""};
	Node *core = NULL;

	if (!is_concatenation((Node *) *key))
		return false;
	foreach_ptr(Node, piece, list_pieces((Node *) *key))
		if (is_value(piece))
			affixes[core != NULL] =
				psprintf("%s%s", affixes[core != NULL], text_of(piece));
		else if (core == NULL)
			core = piece;
		else
			return false;
	if (core == NULL)
		return false;
	*key = (Expr *) core;
	*prefix = affixes[0];
	*suffix = affixes[1];
	return true;
}

/* Takes them off a text.  Returns false if it lacks them. */
bool
lj_cut_affixes(const char *prefix, const char *suffix, Datum *value)
{
	const char *string = TextDatumGetCString(*value);
	int start = (int) strlen(prefix);
	int end = (int) strlen(string) - (int) strlen(suffix);

	if (end < start || strncmp(string, prefix, start) != 0 ||
		strcmp(string + end, suffix) != 0 || pg_mbcliplen(string, end + 1, end) != end)
		return false;
	*value = PointerGetDatum(cstring_to_text_with_len(string + start, end - start));
	return true;
}

static List *
add_end(List *ends, Node *piece, Node *neighbour, bool is_last)
{
	Expr *printed = printed_by(piece);
	LjKeyEnd *end;

	if (lj_plain_column_of(printed != NULL ? printed : (Expr *) piece) == NULL ||
		exprType((Node *) printed) == NUMERICOID || !is_value(neighbour) ||
		*text_of(neighbour) == '\0')
		return ends;
	end = palloc(sizeof(LjKeyEnd));
	*end = (LjKeyEnd){(Expr *) piece, text_of(neighbour), is_last};
	return lappend(ends, end);
}

/* The LjKeyEnds of a key such as "a || '-' || b", whose indexes a server could use. */
List *
lj_ends_of(Expr *key)
{
	List *pieces = list_pieces((Node *) key);
	int count = list_length(pieces);

	if (count < 3)
		return NIL;
	return add_end(add_end(NIL, linitial(pieces), lsecond(pieces), false), llast(pieces),
				   list_nth(pieces, count - 2), true);
}

/*
 * Adds the texts that an end may have in a key: one for each place of its separator,
 * which the columns may hold too.  Returns false if those are too many.
 */
bool
lj_cut_ends(const LjKeyEnd *end, Datum value, List **texts)
{
	const char *string = TextDatumGetCString(value);
	Size length = strlen(end->separator);
	int found = 0;

	for (const char *at = string; *at != '\0'; at += pg_mblen(at))
	{
		if (strncmp(at, end->separator, length) != 0)
			continue;
		if (++found > MOST_SEPARATORS)
			return false;
		*texts = lappend(
			*texts, end->is_last ? cstring_to_text(at + length)
								 : cstring_to_text_with_len(string, (int) (at - string)));
	}
	return true;
}

static Expr *
call(Oid function, Oid type, List *arguments)
{
	return (Expr *) makeFuncExpr(function, type, arguments, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* Reads the printed form of a value with an input function. */
static Expr *
reread(Expr *value, Oid input, Oid type)
{
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(exprType((Node *) value), &output, &is_varlena);
	return call(input, type, list_make1(call(output, CSTRINGOID, list_make1(value))));
}

static Expr *
make_case(const CoalesceExpr *choice)
{
	CaseExpr *result = makeNode(CaseExpr);

	result->casetype = choice->coalescetype;
	result->casecollid = choice->coalescecollid;
	result->defresult = llast(choice->args);
	result->location = -1;
	for (int i = 0; i < list_length(choice->args) - 1; i++)
	{
		CaseWhen *when = makeNode(CaseWhen);
		NullTest *test = makeNode(NullTest);

		test->arg = list_nth(choice->args, i);
		test->nulltesttype = IS_NOT_NULL;
		test->location = when->location = -1;
		when->expr = (Expr *) test;
		when->result = copyObject(test->arg);
		result->args = lappend(result->args, when);
	}
	return result->args != NIL ? (Expr *) result : result->defresult;
}

/* postgres_fdw sends a function of text only if its collation comes from a column. */
static bool
has_text_column(Node *node, void *context)
{
	return node != NULL &&
		   (IsA(node, Var) ? OidIsValid(((Var *) node)->varcollid)
						   : expression_tree_walker(node, has_text_column, NULL));
}

static bool
has_case(Node *node, void *context)
{
	return node != NULL &&
		   (IsA(node, CaseExpr) || expression_tree_walker(node, has_case, NULL));
}

/* A CASE has each value twice, so one inside another would double with each level. */
static Node *
respell(Node *node, void *context)
{
	if (node == NULL)
		return NULL;
	node = expression_tree_mutator(node, respell, NULL);
	if (IsA(node, CoalesceExpr) && !has_case(node, NULL))
		return (Node *) make_case((CoalesceExpr *) node);
	if (IsA(node, CoerceViaIO) && printed_by(node) != NULL)
		return (Node *) reread(printed_by(node), F_TEXTIN, TEXTOID);
	if (is_concatenation(node) && !has_text_column(node, NULL))
		((OpExpr *) node)->opcollid = ((OpExpr *) node)->inputcollid = InvalidOid;
	return node;
}

/* For a text that is made of numbers and constants alone; or else NULL. */
static Expr *
spell_as_bytes(Expr *key)
{
	Expr *bytes = NULL;

	foreach_ptr(Node, piece, list_pieces((Node *) key))
	{
		Expr *next;

		if (is_value(piece))
			next = (Expr *) makeConst(BYTEAOID, -1, InvalidOid, -1,
									  ((Const *) piece)->constvalue, false, false);
		else if (printed_by(piece) != NULL)
			next = reread((Expr *) respell((Node *) printed_by(piece), NULL), F_BYTEAIN,
						  BYTEAOID);
		else
			return NULL;
		bytes = bytes ? call(F_BYTEACAT, BYTEAOID, list_make2(bytes, next)) : next;
	}
	return bytes;
}

static bool
has_unsent_node(Node *node, void *context)
{
	return node != NULL && (IsA(node, CoalesceExpr) || IsA(node, CoerceViaIO) ||
							expression_tree_walker(node, has_unsent_node, NULL));
}

/* A filter on several would not narrow the scan of any. */
static bool
is_of_one_relation(Expr *key)
{
	List *columns = pull_vars_of_level((Node *) key, 0);

	foreach_ptr(Var, column, columns)
		if (!IsA(column, Var) || column->varno != linitial_node(Var, columns)->varno)
			return false;
	return true;
}

/*
 * Returns the same value without COALESCE and casts by text, or NULL if it has none or
 * cannot do without.  A text that no column gives a collation comes back as a bytea.
 */
Expr *
lj_respell_key(Expr *key, bool may_be_bytes)
{
	Node *result;

	if (!has_unsent_node((Node *) key, NULL) || !is_of_one_relation(key))
		return NULL;
	if (!OidIsValid(exprCollation((Node *) key)) || has_text_column((Node *) key, NULL))
		result = respell((Node *) key, NULL);
	else
		result = may_be_bytes ? (Node *) spell_as_bytes(key) : NULL;
	return has_unsent_node(result, NULL) ? NULL : (Expr *) result;
}
