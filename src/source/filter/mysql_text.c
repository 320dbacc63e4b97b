/*
 * mysql_text.c
 *		Asks a table of mysql_fdw for text keys.
 *
 * The filter must find a superset of the keys' rows, whatever the column's character set
 * and collation, which the wrapper does not tell.  It uses only what each release of the
 * wrapper passes on: comparisons, IN, LIKE, lower(), upper() and length().  To MySQL,
 * that LIKE is one of bytes.
 *
 * A key that cannot be written as it is goes as a pattern, with a wildcard for each
 * doubtful character.  MySQL refuses a character that the column's set lacks, so
 * mysql_probe.c first tries which of the usual sets that is.
 *
 * A trimmed key also needs ILIKE, which is MySQL's own LIKE, one of characters.
 * A wrapper that keeps that to itself has the table loaded.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_operator.h"
#include "commands/defrem.h"
#include "common/string.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "source/filter/blanks.h"
#include "source/filter/mysql_text.h"
#include "source/relabel.h"

/* What Windows-1252 has for the bytes from 0x80 to 0x9F. */
#define LATIN1_EXTRAS                                                                    \
	"€\xC2\x81‚ƒ„…†‡ˆ‰Š‹Œ\xC2\x8DŽ\xC2\x8F\xC2\x90‘’“”•–—˜™š›œ\xC2\x9DžŸ"

/* Capitals that every MySQL folds as Unicode does, and characters that have no case. */
static const struct
{
	pg_wchar first;
	pg_wchar last;
	pg_wchar to_lower; /* is added */
} agreed[] = {{0x01, 0x7F, 0},		{0xC0, 0xD6, 0x20},	  {0xD8, 0xDE, 0x20},
			  {0x400, 0x40F, 0x50}, {0x410, 0x42F, 0x20}, {0x590, 0xFFF, 0},
			  {0x3000, 0x9FFF, 0},	{0xAC00, 0xD7FF, 0},  {0x1F000, 0x3FFFF, 0}};

/* The wrapper takes an array apart by its text, and escapes nothing in it. */
#define UNLISTABLE "\"',\\"

/* A request has at most 1000 tests of single keys, and 50 that no index can serve. */
#define TEST_BYTES 512
#define PATTERN_BYTES 10240

/* So many take no longer in a scan than a quick test would. */
#define FEW_TESTS 16

typedef struct Filter
{
	const LjMysqlText *subject;
	int location;
} Filter;

static Expr *
argument_of(Expr *expr, Oid function)
{
	return IsA(expr, FuncExpr) && ((FuncExpr *) expr)->funcid == function
			   ? (Expr *) lj_strip_relabeling(linitial(((FuncExpr *) expr)->args))
			   : NULL;
}

/* Does upper() here change one character at a time, as it does there?  ICU's does not. */
static bool
keeps_sharp_s(Oid collation)
{
	return GetDatabaseEncoding() == PG_UTF8 &&
		   strcmp(TextDatumGetCString(DirectFunctionCall1Coll(upper, collation,
															  CStringGetTextDatum("ß"))),
				  "ß") == 0;
}

/* By default, MySQL's client library goes by the locale. */
static bool
speaks_utf8(Oid relid)
{
	DefElem *option = lj_table_option(relid, "character_set");
	const char *name = option != NULL ? defGetString(option) : "auto";

	return GetDatabaseEncoding() == PG_UTF8 &&
		   (strcmp(name, "auto") == 0
				? pg_get_encoding_from_locale(NULL, false) == PG_UTF8
				: pg_strncasecmp(name, "utf8", strlen("utf8")) == 0 ||
					  strcmp(name, "PGDatabaseEncoding") == 0);
}

/*
 * NULL unless the key is a column of text, or lower() or upper() of one.  If it is
 * trimmed, trim_key() of the column stands in the column's place.
 */
LjMysqlText *
lj_mysql_text_of(Expr *key, Oid equality, Oid relid, bool trimmed)
{
	LjMysqlText subject = {relid, .speaks_utf8 = speaks_utf8(relid), .trimmed = trimmed,
						   .padded = equality == F_BPCHAREQ};
	Expr *inner;
	Var *column;

	key = (Expr *) lj_strip_relabeling((Node *) key);
	if ((inner = argument_of(key, F_LOWER_TEXT)) != NULL ||
		(inner = argument_of(key, F_UPPER_TEXT)) != NULL)
	{
		subject.fold = ((FuncExpr *) key)->funcid;
		if (exprInputCollation((Node *) key) != exprCollation((Node *) inner) ||
			(subject.fold == F_UPPER_TEXT &&
			 !keeps_sharp_s(exprCollation((Node *) inner))))
			return NULL;
		key = inner;
	}
	if (trimmed && IsA(key, FuncExpr))
		key = argument_of(key, ((FuncExpr *) key)->funcid);
	if ((inner = argument_of(key, F_TEXT_BPCHAR)) != NULL)
		key = inner;
	column = (Var *) key;
	if ((equality != F_TEXTEQ && equality != F_BPCHAREQ) || !IsA(column, Var) ||
		(!lj_is_string_type(column->vartype) && column->vartype != BPCHAROID) ||
		!get_collation_isdeterministic(column->varcollid))
		return NULL;
	subject.padded |= inner != NULL;
	subject.collation = column->varcollid;
	subject.column = column->vartype == TEXTOID
						 ? key
						 : (Expr *) makeRelabelType(key, TEXTOID, -1, subject.collation,
													COERCE_IMPLICIT_CAST);
	return memcpy(palloc(sizeof(subject)), &subject, sizeof(subject));
}

/* What MySQL's fold makes of a character, whatever ours does; 0 if that is not sure. */
static pg_wchar
fold_there(pg_wchar c, Oid fold)
{
	for (int i = 0; i < lengthof(agreed); i++)
		for (pg_wchar capital = c, step = 0; step < 2;
			 step++, capital -= agreed[i].to_lower)
			if (capital >= agreed[i].first && capital <= agreed[i].last)
				return capital + (fold == F_LOWER_TEXT ? agreed[i].to_lower : 0);
	return 0;
}

/* The literal for a key, if the column holds it; NULL if none is sure. */
static char *
literal_for(const LjMysqlText *subject, char *key)
{
	char *folded;

	if ((*key != '\0' && lj_mysql_misreads(subject->relid, key)) ||
		lj_mysql_may_garble(subject->relid, key))
		return NULL;
	if (pg_is_ascii(key) ||
		(!OidIsValid(subject->fold) && GetDatabaseEncoding() == PG_UTF8))
		return key;
	if (!subject->speaks_utf8)
		return NULL;

	/* No character changes its length. */
	folded = pstrdup(key);
	for (unsigned char *at = (unsigned char *) folded; *at != '\0';
		 at += pg_utf_mblen(at))
	{
		pg_wchar c = fold_there(utf8_to_unicode(at), subject->fold);

		if (c == 0)
			return NULL;
		unicode_to_utf8(c, at);
	}
	return folded;
}

/* The bytes that a key counts as, beyond its own, for being tested by itself. */
Size
lj_mysql_surcharge(const LjMysqlText *subject, Datum key)
{
	char *string = TextDatumGetCString(key);

	if (literal_for(subject, string) == NULL || strpbrk(string, UNLISTABLE))
		return OidIsValid(subject->fold) ? PATTERN_BYTES : TEST_BYTES;
	return subject->padded && !OidIsValid(subject->fold) ? TEST_BYTES : 0;
}

static Expr *
literal(const Filter *filter, Oid type, Datum value)
{
	Const *constant = makeConst(type, -1, get_typcollation(type), get_typlen(type), value,
								false, get_typbyval(type));

	constant->location = filter->location;
	return (Expr *) constant;
}

static Expr *
call(const LjMysqlText *subject, Oid function, Expr *argument)
{
	Oid type = get_func_rettype(function);

	return (Expr *) makeFuncExpr(function, type, list_make1(copyObject(argument)),
								 type == TEXTOID ? subject->collation : InvalidOid,
								 subject->collation, COERCE_EXPLICIT_CALL);
}

static Expr *
compare(const Filter *filter, Expr *left, Oid op, const char *right)
{
	return make_opclause(op, BOOLOID, false, copyObject(left),
						 literal(filter, TEXTOID, CStringGetTextDatum(right)), InvalidOid,
						 filter->subject->collation);
}

/* Of a string in UTF-8. */
LjRepertoire
lj_repertoire_of(const char *string)
{
	LjRepertoire needed = LJ_ASCII;

	for (const char *at = string; *at != '\0';
		 at += pg_utf_mblen((const unsigned char *) at))
	{
		pg_wchar c = utf8_to_unicode((const unsigned char *) at);
		char character[MAX_MULTIBYTE_CHAR_LEN + 1];

		if (c < 0x80)
			continue;
		strlcpy(character, at, pg_utf_mblen((const unsigned char *) at) + 1);
		needed =
			Max(needed, c > 0xFFFF ? LJ_UTF8MB4
						: (c >= 0xA0 && c <= 0xFF) || strstr(LATIN1_EXTRAS, character)
							? LJ_LATIN1
							: LJ_UTF8MB3);
	}
	return needed;
}

typedef enum Fate
{
	AS_IT_IS,
	AS_PATTERN,
	ABSENT /* the column cannot hold it */
} Fate;

/* May change the key to the literal that is to be sent. */
static Fate
fate_of(const LjMysqlText *subject, char **key)
{
	char *string = literal_for(subject, *key);
	LjRepertoire needed;

	if (string == NULL)
		return AS_PATTERN;
	*key = string;
	needed = lj_repertoire_of(string);
	if (needed <= subject->holds)
		return AS_IT_IS;
	return subject->holds > LJ_ASCII &&
				   subject->refused == GetCurrentStatementStartTimestamp()
			   ? ABSENT
			   : AS_PATTERN;
}

static Expr *
match_list(const Filter *filter, Expr *tested, Datum *keys, int count)
{
	ScalarArrayOpExpr *any = makeNode(ScalarArrayOpExpr);

	any->opno = TextEqualOperator;
	any->opfuncid = F_TEXTEQ;
	any->useOr = true;
	any->inputcollid = filter->subject->collation;
	any->args = list_make2(copyObject(tested),
						   literal(filter, TEXTARRAYOID,
								   PointerGetDatum(construct_array(
									   keys, count, TEXTOID, -1, false, TYPALIGN_INT))));
	any->location = -1;
	return (Expr *) any;
}

static Expr *
any_of(List *tests)
{
	return tests == NIL				 ? (Expr *) makeBoolConst(false, false)
		   : list_length(tests) == 1 ? linitial(tests)
									 : make_orclause(tests);
}

/*
 * A wildcard that the key has itself does no harm.  In UTF-16 and its kin, other bytes
 * lie between those of the pattern, and a value has at least twice as many.
 */
static Expr *
match_pattern(const Filter *filter, Expr *tested, const char *key)
{
	const LjMysqlText *subject = filter->subject;
	StringInfo narrow = makeStringInfo();
	StringInfo wide = makeStringInfo();
	Expr *is_long;

	for (; *key != '\0'; key++)
		if (!IS_HIGHBIT_SET(*key) && *key != '\\' && *key != '?')
		{
			appendStringInfoChar(narrow, *key);
			appendStringInfo(wide, "%%%c", *key);
		}
		else if (narrow->len == 0 || narrow->data[narrow->len - 1] != '%')
			appendStringInfoChar(narrow, '%');
	appendStringInfoString(narrow, subject->padded ? "%" : "");
	is_long = make_opclause(Int4LessOperator, BOOLOID, false,
							literal(filter, INT4OID, Int32GetDatum(wide->len)),
							call(subject, F_LENGTH_TEXT, subject->column), InvalidOid,
							InvalidOid);
	appendStringInfoChar(wide, '%');
	return make_orclause(
		list_make2(compare(filter, tested, OID_TEXT_LIKE_OP, narrow->data),
				   make_andclause(list_make2(
					   is_long, compare(filter, tested, OID_TEXT_LIKE_OP, wide->data)))));
}

/* The key with any number of spaces after it.  A NO PAD collation tells those apart. */
static Expr *
match_padded(const Filter *filter, const char *key)
{
	Expr *column = filter->subject->column;
	Expr *below = compare(filter, column, TextLessOperator, psprintf("%s !", key));

	return *key == '\0'
			   ? below
			   : make_andclause(list_make2(
					 compare(filter, column, TextGreaterEqualOperator, key), below));
}

/*
 * Finds the rows that MySQL may fold wrongly.  It leaves a binary string as it is, and a
 * Turkish collation gives an I a longer form.
 */
static List *
list_misfolded(const Filter *filter, Expr *folded)
{
	const LjMysqlText *subject = filter->subject;
	Expr *length = call(subject, F_LENGTH_TEXT, subject->column);
	Expr *unchanged = make_opclause(
		OID_TEXT_LIKE_OP, BOOLOID, false, call(subject, F_LOWER_TEXT, subject->column),
		call(subject, F_UPPER_TEXT, subject->column), InvalidOid, subject->collation);

	return list_make2(
		make_andclause(list_make2(
			unchanged, compare(filter, subject->column, OID_TEXT_LIKE_OP, "_%"))),
		make_opclause(Int4LessOperator, BOOLOID, false, length,
					  call(subject, F_LENGTH_TEXT, folded), InvalidOid, InvalidOid));
}

/* To the LIKE above, a backslash is an escape.  So look for letters left unfolded. */
static Expr *
match_unfolded(const Filter *filter, Expr *folded, const char *key)
{
	List *letters = NIL;

	for (int letter = 'a'; letter <= 'z'; letter++)
		if (strchr(key, letter) || strchr(key, pg_ascii_toupper(letter)))
			letters = lappend(
				letters, compare(filter, folded, OID_TEXT_LIKE_OP,
								 psprintf("%%%c%%", filter->subject->fold == F_LOWER_TEXT
														? pg_ascii_toupper(letter)
														: letter)));
	return make_andclause(list_make2(
		make_opclause(Int4EqualOperator, BOOLOID, false,
					  call(filter->subject, F_LENGTH_TEXT, filter->subject->column),
					  literal(filter, INT4OID, Int32GetDatum((int32) strlen(key))),
					  InvalidOid, InvalidOid),
		any_of(letters)));
}

/* Lists keys with an underscore for each character that a list cannot have. */
static Expr *
match_disguised(const Filter *filter, const List *keys)
{
	Datum *listed = palloc(list_length(keys) * sizeof(Datum));
	Expr *tested = copyObject(filter->subject->column);
	Datum underscores = CStringGetTextDatum("____");

	foreach_ptr(char, key, keys)
		listed[foreach_current_index(key)] =
			DirectFunctionCall3(translate, CStringGetTextDatum(key),
								CStringGetTextDatum(UNLISTABLE), underscores);
	for (const char *c = UNLISTABLE; *c != '\0'; c++)
	{
		FuncExpr *replace = (FuncExpr *) call(filter->subject, F_REPLACE, tested);

		replace->args = list_make3(
			tested,
			literal(filter, TEXTOID, PointerGetDatum(cstring_to_text_with_len(c, 1))),
			literal(filter, TEXTOID, CStringGetTextDatum("_")));
		tested = (Expr *) replace;
	}
	return match_list(filter, tested, listed, list_length(keys));
}

/*
 * Tests of single keys can search an index, but in a scan each is tried on each row.  So
 * many of them come after a quick test, which a wrapper may keep to itself.
 */
static Expr *
match_untrimmed(const LjMysqlText *subject, const Datum *keys, int count, int location)
{
	Filter filter = {subject, location};
	bool folds = OidIsValid(subject->fold);
	Expr *tested =
		folds ? call(subject, subject->fold, subject->column) : subject->column;
	Datum *listed = palloc(count * sizeof(Datum));
	int nlisted = 0;
	List *tests = folds ? list_misfolded(&filter, tested) : NIL;
	List *unlisted = NIL;
	List *singles = NIL; /* their tests */
	List *spans = NIL;
	List *filters = NIL;

	for (int i = 0; i < count; i++)
	{
		char *key = TextDatumGetCString(
			subject->padded ? DirectFunctionCall1(rtrim1, keys[i]) : keys[i]);
		Fate fate = fate_of(subject, &key);

		if (fate == ABSENT)
			continue;
		if (fate == AS_PATTERN)
			tests = lappend(tests, match_pattern(&filter, tested, key));
		else if (lj_mysql_misreads(subject->relid, key))
			tests = lappend(tests, compare(&filter, tested, TextLessOperator, " !"));
		else if (count == 1 || strpbrk(key, UNLISTABLE))
		{
			unlisted = lappend(unlisted, key);
			singles = lappend(singles, compare(&filter, tested, TextEqualOperator, key));
		}
		else
			listed[nlisted++] = CStringGetTextDatum(key);
		if (subject->padded && !folds)
			spans = lappend(spans, fate == AS_PATTERN ? copyObjectImpl(llast(tests))
													  : match_padded(&filter, key));
		if (folds && strchr(key, '\\'))
			tests = lappend(tests, match_unfolded(&filter, tested, key));
	}
	if (subject->padded && !folds && count == 1)
		return any_of(spans);
	if (nlisted > 0)
		tests = lcons(match_list(&filter, tested, listed, nlisted), tests);
	if (subject->padded)
		tests = lappend(tests, compare(&filter, subject->column, OID_TEXT_LIKE_OP, "% "));
	if (!folds && list_length(singles) > FEW_TESTS)
		filters = list_make1(
			any_of(lappend(copyObject(tests), match_disguised(&filter, unlisted))));
	filters = lappend(filters, any_of(list_concat(tests, singles)));
	return make_ands_explicit(subject->padded && !folds ? lappend(filters, any_of(spans))
														: filters);
}

static Expr *
is_like(const Filter *filter, Expr *tested, const char *pattern)
{
	return compare(filter, tested, OID_TEXT_ICLIKE_OP, pattern);
}

/* Does the column begin with a blank, or end with one?  True if that cannot be asked. */
static Expr *
match_blank(const Filter *filter, bool at_end)
{
	const LjMysqlText *subject = filter->subject;
	List *tests = NIL;

	if (!subject->speaks_utf8 || subject->holds == LJ_ASCII ||
		(subject->holds == LJ_LATIN1 &&
		 subject->refused != GetCurrentStatementStartTimestamp()))
		return is_like(filter, subject->column, "%");
	for (const char *at = lj_list_blanks(); *at != '\0'; at += pg_mblen(at))
	{
		char *blank = pnstrdup(at, pg_mblen(at));

		if (lj_repertoire_of(blank) <= subject->holds)
			tests = lappend(tests, is_like(filter, subject->column,
										   psprintf(at_end ? "%%%s" : "%s%%", blank)));
	}
	return any_of(tests);
}

/* Has the column any of the keys, with these patterns before and after it? */
static Expr *
match_within(const Filter *filter, const Datum *keys, int count, const char *before,
			 const char *after)
{
	const LjMysqlText *subject = filter->subject;
	Expr *tested = OidIsValid(subject->fold)
					   ? call(subject, subject->fold, subject->column)
					   : subject->column;
	List *tests = NIL;

	for (int i = 0; i < count; i++)
	{
		StringInfo pattern = makeStringInfo();

		appendStringInfoString(pattern, before);
		for (const char *c = TextDatumGetCString(DirectFunctionCall1(rtrim1, keys[i]));
			 *c != '\0'; c++)
			if (!IS_HIGHBIT_SET(*c) && *c != '\\' && *c != '?')
				appendStringInfoChar(pattern, *c);
			else if (pattern->len == 0 || pattern->data[pattern->len - 1] != '%')
				appendStringInfoChar(pattern, '%');
		appendStringInfoString(pattern, after);
		tests = lappend(tests, is_like(filter, tested, pattern->data));
	}
	return any_of(tests);
}

/* The rows with a blank at either end.  For few keys, only those that may have one. */
static Expr *
match_untidy(const Filter *filter, const Datum *keys, int count)
{
	Expr *leading = match_blank(filter, false);
	Expr *trailing = match_blank(filter, true);

	if (count > FEW_TESTS)
		return make_orclause(list_make2(leading, trailing));
	return make_andclause(list_make3(
		match_within(filter, keys, count, "%", "%"),
		make_orclause(list_make2(match_within(filter, keys, count, "", "%"), leading)),
		make_orclause(list_make2(match_within(filter, keys, count, "%", ""), trailing))));
}

/* The filter for some keys.  Its constants get this location. */
Expr *
lj_mysql_match(const LjMysqlText *subject, const Datum *keys, int count, int location)
{
	Expr *tidy = match_untrimmed(subject, keys, count, location);

	if (!subject->trimmed)
		return tidy;
	return make_orclause(
		list_make2(tidy, match_untidy(&(Filter){subject, location}, keys, count)));
}
