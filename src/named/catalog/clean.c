/*
 * clean.c
 *		Cleans a named lookup's keys, as its option "clean_key" says.
 *
 * Cleaning is upper(lookupjoin.trim_key(x)), or a part of that, under the collation
 * of the lookup's column.  Each form of it here must give what that expression gives.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/catalog/clean.h"
#include "named/catalog/own_function.h"
#include "source/filter/blanks.h"
#include "source/filter/cleaned_key.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct LjCleaner
{
	Oid base_type;
	int32 base_typmod;
	bool plain_ascii; /* do ASCII letters change as in the C locale?  Not in Turkish. */
	void *domain;	  /* for domain_check() */
	MemoryContext context;
};

static char *
change_case(LjLetterCase letter_case, const char *string, int length, Oid collation)
{
	return letter_case == LJ_CASE_UPPER ? str_toupper(string, length, collation)
										: str_tolower(string, length, collation);
}

static inline char
change_ascii_case(LjLetterCase letter_case, char c)
{
	if (letter_case == LJ_CASE_UPPER)
		return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c;
	return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool
has_plain_ascii(LjLetterCase letter_case, Oid collation)
{
	const char *changed = change_case(letter_case, LETTERS, strlen(LETTERS), collation);

	for (int i = 0; i < sizeof(LETTERS); i++)
		if (changed[i] != change_ascii_case(letter_case, LETTERS[i]))
			return false;
	return true;
}

static LjCleaner *
make_cleaner(const LjOptions *options, Form_pg_attribute column)
{
	LjCleaner *cleaner = palloc0(sizeof(LjCleaner));

	cleaner->base_typmod = column->atttypmod;
	cleaner->base_type = getBaseTypeAndTypmod(column->atttypid, &cleaner->base_typmod);
	cleaner->plain_ascii = options->letter_case == LJ_CASE_KEPT ||
						   has_plain_ascii(options->letter_case, column->attcollation);
	cleaner->context = CurrentMemoryContext;
	return cleaner;
}

/* For lj_clean_value() and lj_clean_row(). */
void
lj_prepare_cleaners(LjDefinition *definition)
{
	if (definition->cleaned == NULL)
		return;
	definition->cleaners = palloc0(definition->nidentity * sizeof(LjCleaner *));
	for (int i = 0; i < definition->nidentity; i++)
		if (lj_is_cleaned(definition, i))
			definition->cleaners[i] =
				make_cleaner(&definition->options, lj_column(definition, i));
}

/* For a probe, which need not fit the column's length or its domain. */
Datum
lj_clean_value(const LjDefinition *definition, int column, Datum value)
{
	const LjCleaner *cleaner = definition->cleaners[column];
	LjLetterCase letter_case = definition->options.letter_case;
	text *given = DatumGetTextPP(value);
	const char *string = VARDATA_ANY(given);
	int length = VARSIZE_ANY_EXHDR(given);
	bool is_plain = cleaner->plain_ascii;
	text *result;

	if (definition->options.trims)
		lj_trim_blanks(&string, &length);
	result = cstring_to_text_with_len(string, length);
	if (letter_case == LJ_CASE_KEPT)
		return PointerGetDatum(result);
	for (int i = 0; i < length; i++)
	{
		is_plain &= !IS_HIGHBIT_SET(string[i]);
		VARDATA(result)[i] = change_ascii_case(letter_case, string[i]);
	}
	return is_plain ? PointerGetDatum(result)
					: CStringGetTextDatum(
						  change_case(letter_case, string, length,
									  lj_column(definition, column)->attcollation));
}

/* Cleans the stored columns of a row that is to be written.  They must then still fit. */
void
lj_clean_row(const LjDefinition *definition, Datum *values, const bool *nulls)
{
	for (int i = 0; definition->cleaners != NULL && i < definition->nidentity; i++)
	{
		LjCleaner *cleaner = definition->cleaners[i];
		Oid type = lj_column(definition, i)->atttypid;

		if (cleaner == NULL || nulls[i])
			continue;
		values[i] = lj_clean_value(definition, i, values[i]);
		if (cleaner->base_type == BPCHAROID || cleaner->base_type == VARCHAROID)
			values[i] = DirectFunctionCall3(
				cleaner->base_type == BPCHAROID ? bpchar : varchar, values[i],
				Int32GetDatum(cleaner->base_typmod), BoolGetDatum(false));
		if (type != cleaner->base_type)
			domain_check(values[i], false, type, &cleaner->domain, cleaner->context);
	}
}

/* For a write that meets two rows of the table, which only their spelling kept apart. */
void
lj_report_collision(const LjDefinition *definition, const Datum *values,
					const bool *nulls)
{
	ereport(
		ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
		errmsg("several rows in the table of lookup \"%s\" hold for cleaned key %s",
			   definition->name, lj_describe_identity(definition, values, nulls)),
		errhint(
			"Write the table itself, to merge the rows whose keys are spelt differently."));
}

/* The statement may run under another search path than the present one. */
static char *
qualified_collation(Oid collation)
{
	Oid schema = GetSysCacheOid1(COLLOID, Anum_pg_collation_collnamespace,
								 ObjectIdGetDatum(collation));

	return quote_qualified_identifier(get_namespace_name_or_temp(schema),
									  get_collation_name(collation));
}

/* Wraps the SQL for a value in that which cleans it.  The result is of type text. */
const char *
lj_clean_sql(const LjDefinition *definition, int column, const char *value)
{
	const LjOptions *options = &definition->options;

	value = psprintf("(%s)::pg_catalog.text COLLATE %s", value,
					 qualified_collation(lj_column(definition, column)->attcollation));
	if (options->trims)
		value = psprintf("lookupjoin.trim_key(%s)", value);
	if (options->letter_case != LJ_CASE_KEPT)
		value =
			psprintf("pg_catalog.%s(%s)",
					 options->letter_case == LJ_CASE_UPPER ? "upper" : "lower", value);
	return value;
}

static Node *
cast(Node *value, Oid type)
{
	value = coerce_to_target_type(NULL, value, exprType(value), type, -1,
								  COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
	assign_expr_collations(NULL, value);
	return value;
}

static Node *
call(Oid function, Node *value)
{
	return (Node *) makeFuncExpr(function, TEXTOID, list_make1(value),
								 exprCollation(value), exprCollation(value),
								 COERCE_EXPLICIT_CALL);
}

static Oid
case_function(const LjOptions *options)
{
	if (options->letter_case == LJ_CASE_KEPT)
		return InvalidOid;
	return options->letter_case == LJ_CASE_UPPER ? F_UPPER_TEXT : F_LOWER_TEXT;
}

/* Cleans an expression, in the form that an index on it would have.  It gives text. */
Node *
lj_clean_expression(const LjDefinition *definition, int column, Node *value)
{
	Oid collation = lj_column(definition, column)->attcollation;

	value = cast(value, TEXTOID);
	if (exprCollation(value) != collation)
	{
		CollateExpr *collated = makeNode(CollateExpr);

		collated->arg = (Expr *) value;
		collated->collOid = collation;
		collated->location = -1;
		value = (Node *) collated;
	}
	if (definition->options.trims)
		value = call(lj_require_own_function("trim_key", TEXTOID, definition->name,
											 "trim its key"),
					 value);
	if (OidIsValid(case_function(&definition->options)))
		value = call(case_function(&definition->options), value);
	return value;
}

/*
 * For the LjSource of the source's query, or NULL.  A filter tests a key without the
 * conversion that follows its cleaning, which changes no value.
 */
LjCleanedKey **
lj_describe_cleaned_keys(const LjDefinition *definition, Query *query)
{
	LjCleanedKey **keys;

	if (definition->cleaned == NULL || definition->options.per_key)
		return NULL;
	keys = palloc0(definition->nidentity * sizeof(LjCleanedKey *));
	for (int i = -1; (i = bms_next_member(definition->cleaned, i)) >= 0;)
	{
		Node *column = linitial(pull_vars_of_level(list_nth(query->targetList, i), 0));
		Node *value = cast(copyObject(column), TEXTOID);
		Node *cleaned = cast(lj_clean_expression(definition, i, copyObject(value)),
							 definition->cleaners[i]->base_type);

		keys[i] = palloc(sizeof(LjCleanedKey));
		*keys[i] =
			(LjCleanedKey){(Expr *) value, (Expr *) cleaned, definition->options.trims,
						   case_function(&definition->options)};
	}
	return keys;
}
