/*
 * clean.c
 *		Cleans a named lookup's keys, as its option "clean_key" says.
 *
 * Cleaning is upper(lookupjoin.trim_key(x)), or a part of that, under the collation of
 *the lookup's column.  Each form of it here must give what that expression gives.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "named/catalog/clean.h"
#include "source/filter/blanks.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct LjCleaner
{
	Oid base_type;
	int32 base_typmod;
	bool plain_ascii; /* do ASCII letters change as in the C locale?  Not in Turkish. */
	void *domain;	  /* for domain_check() */
	MemoryContext context;
};

/* Are its values laid out as text is?  Those of citext are. */
bool
lj_is_text_type(Oid type)
{
	type = getBaseType(type);
	return type == BPCHAROID || IsBinaryCoercible(type, TEXTOID);
}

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

/* Those are the text columns of the key, and that of a prefix. */
void
lj_find_cleaned_columns(LjDefinition *definition)
{
	const LjOptions *options = &definition->options;
	int count = options->by_prefix ? definition->nidentity : definition->nkeys;
	bool found = false;

	if (!options->trims && options->letter_case == LJ_CASE_KEPT)
		return;
	definition->cleaners = palloc0(definition->columns->natts * sizeof(LjCleaner *));
	for (int i = 0; i < count; i++)
	{
		LjCleaner *cleaner;

		if (!lj_is_text_type(lj_column(definition, i)->atttypid))
			continue;

		/* A query with parameters has its key twice. */
		cleaner = make_cleaner(options, lj_column(definition, i));
		definition->cleaners[definition->column_of[definition->attribute_of[i] - 1]] =
			definition->cleaners[i] = cleaner;
		found = true;
	}
	if (!found)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("option \"clean_key\" of lookup \"%s\" needs a text column in \"key\"",
				   definition->name));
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

/* Wraps the SQL for a value in that which cleans it.  The result is of type text. */
const char *
lj_clean_sql(const LjDefinition *definition, int column, const char *value)
{
	const LjOptions *options = &definition->options;

	value =
		psprintf("(%s)::pg_catalog.text COLLATE %s", value,
				 generate_collation_name(lj_column(definition, column)->attcollation));
	if (options->trims)
		value = psprintf("lookupjoin.trim_key(%s)", value);
	if (options->letter_case != LJ_CASE_KEPT)
		value =
			psprintf("pg_catalog.%s(%s)",
					 options->letter_case == LJ_CASE_UPPER ? "upper" : "lower", value);
	return value;
}
