/*
 * key_form.c
 *		Decides in what form, if any, a filter on one key column may be sent.
 */
#include "postgres.h"

#include <math.h>

#include "access/detoast.h"
#include "access/stratnum.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_operator.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "source/filter/cleaned_key.h"
#include "source/filter/key_expr.h"
#include "source/filter/mysql_text.h"
#include "source/relabel.h"
#include "source/source.h"

#define UUID_PATTERN "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
#define OBJECT_ID_PATTERN "xxxxxxxxxxxxxxxxxxxxxxxx"

/* The first and the last day that other servers can write: 0001-01-01 and 9999-12-31. */
#define FIRST_DAY (-730119)
#define LAST_DAY 2921939

static bool
compares_bytes(const LjKeyTest *test)
{
	return get_opcode(test->op) == F_TEXTEQ && OidIsValid(test->collation) &&
		   get_collation_isdeterministic(test->collation);
}

/* Has a test compare another expression, of a type that is read from a key's text. */
static void
test_instead(LjKeyTest *test, Expr *expr)
{
	test->expr = expr;
	test->read_as = exprType((Node *) expr);
	test->op = lookup_type_cache(test->read_as, TYPECACHE_EQ_OPR)->eq_opr;
	test->collation = InvalidOid;
}

/*
 * No wrapper sends id::text.  An integer or a uuid has just one text, so we can read the
 * key instead, and ask for the id.
 */
static void
test_printed_value(LjKeyTest *test)
{
	Expr *expr = (Expr *) lj_strip_relabeling((Node *) test->expr);
	Oid type;

	if (!IsA(expr, CoerceViaIO) || !compares_bytes(test))
		return;
	expr = ((CoerceViaIO *) expr)->arg;
	type = exprType((Node *) expr);
	if (lj_is_integer_type(type) || type == UUIDOID)
		test_instead(test, expr);
}

/*
 * Takes off a key what can be applied to its values instead.  The text that other
 * wrappers are sent is checked as it comes, so it has to stay whole.
 */
static void
unwrap(LjKeyTest *test, bool may_cut_text)
{
	LjKeyTest bare;

	test->wrapping = (LjKeyWrapping){lj_take_default(&test->expr), get_opcode(test->op),
									 test->collation};
	bare = *test;
	if (compares_bytes(&bare))
		lj_take_affixes(&bare.expr, &bare.wrapping.prefix, &bare.wrapping.suffix);
	test_printed_value(&bare);
	if (may_cut_text || OidIsValid(bare.read_as))
		*test = bare;
}

/* Are the rows whose expression is NULL among those of this key? */
bool
lj_key_is_fallback(const LjKeyTest *test, Datum key)
{
	const LjKeyWrapping *wrapping = &test->wrapping;

	return wrapping->fallback != NULL &&
		   DatumGetBool(OidFunctionCall2Coll(wrapping->equality, wrapping->collation,
											 wrapping->fallback->constvalue, key));
}

static bool
read_integer(const char *string, Oid type, Datum *value)
{
	int64 most = type == INT2OID   ? PG_INT16_MAX
				 : type == INT4OID ? PG_INT32_MAX
								   : PG_INT64_MAX;
	int64 number = strtoi64(string, NULL, 10);
	char printed[MAXINT8LEN + 1];

	pg_lltoa(number, printed);
	*value = type == INT8OID ? Int64GetDatum(number) : Int32GetDatum((int32) number);
	return strcmp(printed, string) == 0 && number <= most && number >= -most - 1;
}

/* Each x of the pattern is a hexadecimal digit, as it would be printed. */
static bool
read_digits(const char *string, const char *pattern, PGFunction input, Datum *value)
{
	for (int i = 0; i == 0 || pattern[i - 1] != '\0'; i++)
		if (pattern[i] == 'x'
				? string[i] == '\0' || !strchr("0123456789abcdef", string[i])
				: string[i] != pattern[i])
			return false;
	*value = DirectFunctionCall1(input, CStringGetDatum(string));
	return true;
}

/* Turns a key into the value that is tested for.  Returns false if no row can have it. */
bool
lj_key_test_value(const LjKeyTest *test, Datum *value)
{
	if (test->outline != NULL)
	{
		*value = lj_outline_of(test, *value);
		return true;
	}
	if (test->wrapping.prefix != NULL &&
		!lj_cut_affixes(test->wrapping.prefix, test->wrapping.suffix, value))
		return false;
	if (test->read_as == BYTEAOID)
		return true;
	if (test->is_object_id)
		return read_digits(OidIsValid(test->read_as) ? TextDatumGetCString(*value)
													 : NameStr(*DatumGetName(*value)),
						   OBJECT_ID_PATTERN, namein, value);
	if (!OidIsValid(test->read_as))
		return !test->never_empty || toast_raw_datum_size(*value) > VARHDRSZ;
	return test->read_as == UUIDOID
			   ? read_digits(TextDatumGetCString(*value), UUID_PATTERN, uuid_in, value)
			   : read_integer(TextDatumGetCString(*value), test->read_as, value);
}

/*
 * Makes the test of one end of a concatenation, and returns its values for some keys; or
 * NULL if that test is not to be sent.
 */
Datum *
lj_key_end_values(const LjKeyTest *whole, int end, LjKeyTest *test, const Datum *values,
				  int *count)
{
	const LjKeyEnd *part = list_nth(whole->ends, end);
	List *texts = NIL;
	Datum *result;

	*test = (LjKeyTest){part->column, TextEqualOperator, DEFAULT_COLLATION_OID, TEXTOID};
	test_printed_value(test);
	for (int i = 0; i < *count; i++)
		if (!lj_cut_ends(part, values[i], &texts))
			return NULL;
	result = palloc(list_length(texts) * sizeof(Datum));
	*count = 0;
	foreach_ptr(text, piece, texts)
	{
		result[*count] = PointerGetDatum(piece);
		*count += test->read_as == TEXTOID || lj_key_test_value(test, &result[*count]);
	}
	return result;
}

/* The scale of a numeric is in the low 11 bits of its typmod, with a sign. */
static Datum
half_of_last_digit(int32 typmod)
{
	int scale = (typmod - VARHDRSZ) & 0x7ff;

	return DirectFunctionCall3(
		numeric_in,
		CStringGetDatum(psprintf("0.5e%d", scale < 0x400 ? -scale : 0x800 - scale)),
		ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
}

/*
 * Where a column's real type cannot be learnt, it may be finer than the declared one,
 * which cuts or rounds its values.  Gives the span of those that would be read as a key,
 * or returns false if the key alone will do.
 */
bool
lj_key_span(const LjKeyTest *test, Datum key, LjKeySpan *span)
{
	Oid type = exprType((Node *) test->expr);
	int32 typmod = exprTypmod((Node *) test->expr);

	if (type == DATEOID && DatumGetDateADT(key) >= FIRST_DAY &&
		DatumGetDateADT(key) <= LAST_DAY)
		*span = (LjKeySpan){key, DateADTGetDatum(DatumGetDateADT(key) + 1),
							DatumGetDateADT(key) < LAST_DAY ? BTLessStrategyNumber
															: InvalidStrategy};
	else if (type == TIMESTAMPOID && typmod >= 0 && typmod < MAX_TIMESTAMP_PRECISION &&
			 DatumGetTimestamp(key) / USECS_PER_DAY > FIRST_DAY &&
			 DatumGetTimestamp(key) / USECS_PER_DAY <= LAST_DAY)
	{
		Timestamp half = (Timestamp) pow(10, MAX_TIMESTAMP_PRECISION - typmod) / 2;

		*span = (LjKeySpan){TimestampGetDatum(DatumGetTimestamp(key) - half),
							TimestampGetDatum(DatumGetTimestamp(key) + half),
							BTLessEqualStrategyNumber};
	}
	else if (type == NUMERICOID && typmod >= 0)
		*span =
			(LjKeySpan){DirectFunctionCall2(numeric_sub, key, half_of_last_digit(typmod)),
						DirectFunctionCall2(numeric_add, key, half_of_last_digit(typmod)),
						BTLessEqualStrategyNumber};
	else
		return false;
	return true;
}

static LjForm
form_for_base(const LjKeyTest *test, const LjBaseColumn *base)
{
	const LjWrapper *wrapper = lj_wrapper_of(base->relid);

	if (base->attnum <= 0 || base->stays_local ||
		(base->computed && !wrapper->takes_exprs))
		return LJ_FORM_NONE;
	return lj_wrapper_form(wrapper, base->relid, get_atttype(base->relid, base->attnum),
						   test->op, test->collation);
}

/* An equality may carry the filter to a table that the key does not come from. */
static LjForm
form_for_table(const LjKeyTest *test, Oid relid)
{
	const LjWrapper *wrapper = lj_wrapper_of(relid);

	if (!wrapper->takes_exprs && lj_column_of(test->expr) == NULL)
		return LJ_FORM_NONE;
	return Max(wrapper->integer_form, wrapper->other_form);
}

/* Is a key computed from one column, which the query takes straight from this table? */
static bool
is_of_table(Expr *key, const Query *query, Oid relid)
{
	List *columns = pull_vars_of_level((Node *) key, 0);
	RangeTblEntry *rte;

	if (list_length(columns) != 1 || !IsA(linitial(columns), Var))
		return false;
	rte = rt_fetch(linitial_node(Var, columns)->varno, query->rtable);
	return rte->rtekind == RTE_RELATION && rte->relid == relid &&
		   !(rte->inh && has_subclass(relid));
}

/* Notes what the text of a query's only table can be. */
static void
know_table(LjKeyTest *test, Oid relid)
{
	const LjWrapper *wrapper = lj_wrapper_of(relid);
	Var *column = lj_column_of(test->expr);
	Oid function = get_opcode(test->op);

	if (!OidIsValid(test->collation) || !get_collation_isdeterministic(test->collation))
		return;
	if (wrapper->is_mysql)
		test->mysql = lj_mysql_text_of(test->expr, function, relid,
									   test->cleaning != NULL && test->cleaning->trims);
	test->never_empty = wrapper->never_empty && function == F_TEXTEQ;
	if (column != NULL && column->vartype == NAMEOID &&
		(function == F_NAMEEQ || function == F_NAMEEQTEXT) && wrapper->names_are_ids)
		*test = (LjKeyTest){test->expr,
							lookup_type_cache(NAMEOID, TYPECACHE_EQ_OPR)->eq_opr,
							test->collation,
							function == F_NAMEEQ ? InvalidOid : NAMEOID,
							.wrapping = test->wrapping,
							.is_object_id = true};
}

/* Only postgres_fdw takes expressions, and the indexes of a local table may be on one. */
static bool
reads_only_postgres(const LjSurvey *survey)
{
	foreach_oid(relid, survey->foreign_tables)
		if (!lj_wrapper_of(relid)->open_plans)
			return false;
	return survey->foreign_tables != NIL;
}

/* Chooses the expression to test, and traces it. */
static void
choose_expression(LjKeyTest *test, Query *query, const LjSurvey *survey)
{
	bool foreign = survey->foreign_tables != NIL;
	bool takes_exprs = reads_only_postgres(survey);
	Expr *respelt;

	if (test->cleaning != NULL)
	{
		test->expr = test->cleaning->cleaned;
		if ((takes_exprs || !foreign) && lj_test_cleaned_key(test, query, foreign))
			return;
	}
	if (foreign)
		unwrap(test, takes_exprs);
	if (list_length(survey->foreign_tables) == 1 && !survey->combines &&
		is_of_table(test->expr, query, linitial_oid(survey->foreign_tables)))
		know_table(test, linitial_oid(survey->foreign_tables));
	respelt = takes_exprs ? lj_respell_key(test->expr, compares_bytes(test)) : NULL;
	test->trace =
		lj_trace_key(query, test->expr, test->op, test->collation, respelt != NULL);
	if (takes_exprs && compares_bytes(test))
		test->ends = lj_ends_of(test->expr);
	if (respelt != NULL && exprType((Node *) respelt) != exprType((Node *) test->expr))
		test_instead(test, respelt);
	else if (respelt != NULL)
		test->expr = respelt;
}

/* Completes a test of which the expression, operator and collation are set. */
void
lj_choose_key_test(LjKeyTest *test, Query *query, const LjSurvey *survey)
{
	bool foreign = survey->foreign_tables != NIL;
	ListCell *cell;

	choose_expression(test, query, survey);
	test->form = LJ_FORM_ARRAY;

	/* Only in the scan of a local table can the query's own filters be put first. */
	if (test->trace.splits_groups ||
		(test->trace.can_fail && (survey->combines || (survey->filters && foreign))))
		test->form = LJ_FORM_NONE;
	if (test->mysql != NULL)
		return;
	foreach_oid(relid, survey->foreign_tables)
		test->form = Min(test->form, form_for_table(test, relid));
	foreach(cell, test->trace.bases)
		test->form = Min(test->form, form_for_base(test, lfirst(cell)));
}
