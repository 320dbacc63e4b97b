/*
 * cleaned_key.c
 *		Tests a key that a named lookup cleans, here or on a PostgreSQL server.
 *
 * A server with our encoding and locale is sent the cleaning itself, in built-in
 * functions, for which it may have an index.
 *
 * Any other might trim or change other characters than we do.  It is asked for the key's
 * "outline": its ASCII digits and letters alone, in one letter case.  That is the same
 * in every encoding and locale, and cleaning does not change it.  So the rows that have a
 * key's outline include those that have the key.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "source/filter/blanks.h"
#include "source/filter/cleaned_key.h"

#define ALPHANUMERICS "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/*
 * The characters that a change of case may turn into ASCII letters, as it does a sharp s
 * or a ligature.  Those letters stay out of an outline.  So does I, which some languages
 * turn into other letters.
 */
static const pg_wchar become_ascii[] = {0x00DF, 0x0149, 0x017F, 0x01F0, 0x1E96, 0x1E97,
										0x1E98, 0x1E99, 0x1E9A, 0x212A, 0xFB00, 0xFB01,
										0xFB02, 0xFB03, 0xFB04, 0xFB05, 0xFB06};

static Expr *
call(Oid function, List *arguments, Oid collation)
{
	return (Expr *) makeFuncExpr(function, TEXTOID, copyObject(arguments), collation,
								 collation, COERCE_EXPLICIT_CALL);
}

static Const *
literal(const char *string)
{
	return makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1, CStringGetTextDatum(string),
					 false, false);
}

static Expr *
trim(Expr *value)
{
	return call(F_BTRIM_TEXT_TEXT, list_make2(value, literal(lj_list_blanks())),
				exprCollation((Node *) value));
}

static bool
changes_case(const LjKeyTest *test)
{
	return OidIsValid(test->cleaning->case_function);
}

/* The characters that make up an outline. */
static char *
list_outline_characters(const LjKeyTest *test)
{
	StringInfo kept = makeStringInfo();
	const char *unstable = "";

	if (changes_case(test))
	{
		text *changed = DatumGetTextPP(
			OidFunctionCall1Coll(test->cleaning->case_function, test->collation,
								 CStringGetTextDatum(lj_encode_characters(
									 become_ascii, lengthof(become_ascii)))));

		unstable = psprintf(
			"I%s", asc_toupper(VARDATA_ANY(changed), VARSIZE_ANY_EXHDR(changed)));
	}
	for (const char *c = ALPHANUMERICS; *c != '\0'; c++)
		if (strchr(unstable, pg_ascii_toupper(*c)) == NULL)
			appendStringInfoChar(kept, *c);
	return kept->data;
}

/*
 * translate() drops the characters for which it has no replacement, and takes the first
 * of two for the same.  Unlike a regular expression, it works under any collation.
 */
void
lj_test_outline(LjKeyTest *test)
{
	Expr *value = test->cleaning->value;
	Oid collation = exprCollation((Node *) value);
	char *kept = list_outline_characters(test);
	Expr *all = call(F_TEXTCAT, list_make2(literal(kept), value), collation);

	test->expr =
		call(F_TRANSLATE,
			 list_make3(value, all, literal(asc_toupper(kept, strlen(kept)))), collation);
	test->op = TextEqualOperator;
	test->read_as = TEXTOID;
	test->outline = kept;
}

Datum
lj_outline_of(const LjKeyTest *test, Datum key)
{
	char *string = TextDatumGetCString(key);
	int length = 0;

	for (const char *c = string; *c != '\0'; c++)
		if (strchr(test->outline, *c) != NULL)
			string[length++] = (char) pg_ascii_toupper(*c);
	return PointerGetDatum(cstring_to_text_with_len(string, length));
}

/* Could the test that is sent now lose rows of this column? */
bool
lj_needs_outline(const LjKeyTest *test, const LjRemoteColumn *column)
{
	return test->sends_cleaning && test->outline == NULL &&
		   !(column->computable && (column->same_locale || !changes_case(test)));
}

/* A server is sent no collation, and has ours at best for the default one. */
static void
send_cleaning(LjKeyTest *test)
{
	const LjCleanedKey *key = test->cleaning;

	test->sends_cleaning = true;
	if (changes_case(test) &&
		(test->collation != DEFAULT_COLLATION_OID ||
		 exprCollation((Node *) key->value) != DEFAULT_COLLATION_OID))
	{
		lj_test_outline(test);
		return;
	}
	test->expr = key->trims ? trim(key->value) : key->value;
	if (changes_case(test))
		test->expr = call(key->case_function, list_make1(test->expr), test->collation);
	if (get_opcode(test->op) == F_BPCHAREQ)
		test->expr = (Expr *) makeRelabelType(test->expr, BPCHAROID, -1,
											  exprCollation((Node *) test->expr),
											  COERCE_EXPLICIT_CAST);
}

/* Each form of the test is, like a trim, a function of the column that cannot fail. */
static LjTrace
trace_cleaning(const LjKeyTest *test, Query *query)
{
	Expr *value = test->cleaning->value;
	LjTrace trace = lj_trace_key(query, trim(value), test->op, test->collation, false);
	LjTrace bare = lj_trace_key(query, linitial(pull_vars_of_level((Node *) value, 0)),
								test->op, test->collation, false);

	foreach_ptr(LjBaseColumn, base, trace.bases)
		base->only_cleaned =
			!((LjBaseColumn *) list_nth(bare.bases, foreach_current_index(base)))
				 ->computed;
	return trace;
}

/*
 * Sets the expression and the trace of a test, for local tables or those of postgres_fdw.
 * Returns false for a key whose equality does not go by bytes.
 */
bool
lj_test_cleaned_key(LjKeyTest *test, Query *query, bool is_remote)
{
	Oid equality = get_opcode(test->op);

	if ((equality != F_TEXTEQ && equality != F_BPCHAREQ) ||
		!get_collation_isdeterministic(test->collation))
		return false;
	test->trace = trace_cleaning(test, query);
	if (is_remote)
		send_cleaning(test);
	return true;
}
