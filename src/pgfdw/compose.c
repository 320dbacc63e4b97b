/*
 * compose.c
 *		The composer: all the SQL that we make of a query that postgres_fdw has written.
 *
 * The wrapper hides its deparser, so its query is wrapped whole wherever that will do,
 * with its columns named c1, c2 and so on.  Only $n are ever replaced inside it.  "OFFSET
 * 0" keeps the server from merging a subquery with the rest, and so from computing
 * anything twice.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "common/string.h"
#include "regex/regex.h"
#include "utils/builtins.h"

#include "compat.h"
#include "pgfdw/compose.h"
#include "source/filter/text_list.h"

#define KEYS_NAME "lookupjoin_keys"

/* postgres_fdw puts two parentheses around each condition under the top AND. */
#define NEEDS_VALUE " (OR|CASE|~~?\\*?|\\^@|<<=?) "
#define PLAIN_COMPARISON                                                                 \
	"\\(\\(([^ ()]+ = \\$\\d+::[^()]+|\\$\\d+::[^()]+ = [^ ()]+)\\)\\)"

#define OR " OR "

#define NO_LIMIT "(SELECT NULL::bigint)"

/* A comparison in a stand-in, as postgres_fdw has written it. */
typedef struct Test
{
	char *left;
	char *op;
	int number; /* of the $n */
	char *cast;
	int location; /* of the $n */
} Test;

/*
 * In postgres_fdw's SQL: steps over a quoted string or name, a $n, or else one byte.  It
 * doubles a quote inside those, and quotes any name that has a dollar sign.
 */
const char *
lj_sql_next_token(const char *sql)
{
	if (*sql == '\'' || *sql == '"')
		return strchr(sql + 1, *sql) + 1;
	return sql + 1 + (*sql == '$' ? strspn(sql + 1, "0123456789") : 0);
}

/* For a query whose parameters are to come after some others. */
char *
lj_sql_renumbered(const char *sql, int earlier)
{
	StringInfoData text;

	initStringInfo(&text);
	for (const char *token = sql, *next; *token != '\0'; token = next)
	{
		next = lj_sql_next_token(token);
		if (*token == '$')
			appendStringInfo(&text, "$%ld", strtol(token + 1, NULL, 10) + earlier);
		else
			appendBinaryStringInfo(&text, token, (int) (next - token));
	}
	return text.data;
}

char *
lj_sql_locking(const char *sql, LockClauseStrength strength)
{
	return psprintf("%s FOR %s", sql, strength <= LCS_FORSHARE ? "SHARE" : "UPDATE");
}

/* A LIMIT that the remote planner cannot read has it plan as it would for a cursor. */
char *
lj_sql_limited(const char *sql, int64 rows)
{
	return psprintf("SELECT * FROM (%s) r LIMIT (SELECT " INT64_FORMAT ")", sql, rows);
}

/* Returns one integer if the query has more rows than these, and otherwise no row. */
char *
lj_sql_exceeding(const char *sql, double rows)
{
	return psprintf("SELECT 1 FROM (%s) r OFFSET %.0f LIMIT 1", sql, rows);
}

/* Writes c1 to cn, each between two texts. */
static void
append_columns(StringInfo sql, int count, const char *before, const char *after,
			   const char *separator)
{
	for (int i = 1; i <= count; i++)
		appendStringInfo(sql, "%s%sc%d%s", i > 1 ? separator : "", before, i, after);
}

/* A cast to text would drop any padding. */
static void
append_narrow_test(StringInfo sql, LjWidths widths)
{
	appendStringInfo(sql, "%zu > 0::bigint", widths.narrow_bytes);
	foreach_int(column, widths.measured)
		appendStringInfo(sql,
						 list_member_int(widths.padded, column)
							 ? " + octet_length(concat(c%d))"
							 : " + coalesce(octet_length(c%d::text), 0)",
						 column);
	appendStringInfoString(sql, " AS narrow");
}

/*
 * The narrow rows, with a row of NULLs in the place of each other; or else just those
 * others. A row that really is all NULLs counts as wide.
 */
char *
lj_sql_by_width(const char *original, LjWidths widths, bool narrow)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT ");
	append_columns(&sql, widths.ncolumns, narrow ? "CASE WHEN narrow THEN " : "",
				   narrow ? " END" : "", ", ");
	appendStringInfoString(&sql, " FROM (SELECT *, (");
	append_columns(&sql, widths.ncolumns, "", " IS NOT NULL", " OR ");
	appendStringInfoString(&sql, ") AND ");
	append_narrow_test(&sql, widths);
	appendStringInfo(&sql, " FROM (%s OFFSET 0) r (", original);
	append_columns(&sql, widths.ncolumns, "", "", ", ");
	appendStringInfo(&sql, ") OFFSET 0) r%s", narrow ? "" : " WHERE NOT narrow");
	return sql.data;
}

static char *
name_type(TupleDesc params, int number)
{
	Oid type = TupleDescAttr(params, number - 1)->atttypid;
	bits16 flags = FORMAT_TYPE_TYPEMOD_GIVEN |
				   (type >= FirstGenbkiObjectId ? FORMAT_TYPE_FORCE_QUALIFY : 0);

	return format_type_extended(type, -1, flags);
}

/*
 * The parameter that has a list of values of a type.  A cast from text could be one that
 * the remote database has redefined, but there is no array of arrays.  And that of a box,
 * or of a type that is not built in, may have another delimiter than the comma.
 */
static char *
name_list(int number, const char *type)
{
	bool as_text = pg_str_endswith(type, "[]") || strcmp(type, "box") == 0 ||
				   strchr(type, '.') != NULL;

	return psprintf("(SELECT $%d::%s[])", number, as_text ? "text" : type);
}

/* A server that knew their number would multiply the cost by it, and start its JIT. */
static void
append_keys(StringInfo sql, TupleDesc params)
{
	appendStringInfoString(sql, "(SELECT place::integer");
	for (int i = 1; i <= params->natts; i++)
		appendStringInfo(sql, ", p%d::%s", i, name_type(params, i));
	appendStringInfoString(sql, " FROM unnest(");
	for (int i = 1; i <= params->natts; i++)
		appendStringInfo(sql, "%s%s", i > 1 ? ", " : "",
						 name_list(i, name_type(params, i)));
	appendStringInfoString(sql, ") WITH ORDINALITY k (");
	for (int i = 1; i <= params->natts; i++)
		appendStringInfo(sql, "p%d, ", i);
	appendStringInfoString(sql, "place) OFFSET 0) " KEYS_NAME);
}

/* Copies SQL, with a column of those keys in the place of each $n. */
static void
append_with_keys(StringInfo sql, const char *original)
{
	for (const char *token = original, *next; *token != '\0'; token = next)
	{
		next = lj_sql_next_token(token);
		if (*token == '$')
		{
			appendStringInfoString(sql, KEYS_NAME ".p");
			token++;
		}
		appendBinaryStringInfo(sql, token, (int) (next - token));
	}
}

/*
 * Runs a query for many sets of its parameters, each of which becomes a text[].  A row
 * begins with the place of its set, from 1.  A wide row has that negated, and NULLs in
 * the measured columns.  The rows of a set come together, and in the query's order.
 */
char *
lj_sql_for_each_key(const char *original, TupleDesc params, LjWidths widths,
					int64 rows_per_key, uint64 most_rows)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql,
						   widths.measured != NIL
							   ? "SELECT CASE WHEN narrow THEN place ELSE -place END"
							   : "SELECT place");
	for (int i = 1; i <= widths.ncolumns; i++)
		appendStringInfo(&sql,
						 list_member_int(widths.measured, i)
							 ? ", CASE WHEN narrow THEN c%d END"
							 : ", c%d",
						 i);
	appendStringInfoString(&sql, " FROM ");
	append_keys(&sql, params);
	appendStringInfoString(&sql, ", LATERAL (SELECT *, ");
	append_narrow_test(&sql, widths);
	appendStringInfoString(&sql, " FROM (SELECT * FROM (");
	append_with_keys(&sql, original);
	appendStringInfoString(&sql, ") r (");
	append_columns(&sql, Max(widths.ncolumns, 1), "", "",
				   ", "); /* it may select a NULL */
	appendStringInfoChar(&sql, ')');
	if (rows_per_key > 0)
		appendStringInfo(&sql, " LIMIT " INT64_FORMAT, rows_per_key);
	appendStringInfo(&sql, " OFFSET 0) r OFFSET 0) r LIMIT " UINT64_FORMAT, most_rows);
	return sql.data;
}

static bool
matches(const char *sql, const char *pattern)
{
	return RE_compile_and_execute(cstring_to_text(pattern), unconstify(char *, sql),
								  (int) strlen(sql), REG_ADVANCED, C_COLLATION_OID, 0,
								  NULL);
}

/* Might a server find an index for it only if it knows the values of its parameters? */
bool
lj_sql_needs_values(const char *sql)
{
	return matches(sql, NEEDS_VALUE) && !matches(sql, PLAIN_COMPARISON);
}

static Param *
param_at(const List *params, const char *token)
{
	Param *param = list_nth(params, (int) strtol(token + 1, NULL, 10) - 1);

	return IsA(param, Param) ? param : NULL;
}

static bool
is_mark(const Param *param)
{
	return param != NULL && IsA(param, Param) && param->location <= LJ_LIST_LOCATION &&
		   param->location >= LJ_FIRST_ROW_LOCATION;
}

/* Have the parameters of a scan a stand-in for a list? */
bool
lj_has_list_mark(const List *params)
{
	ListCell *cell;

	foreach(cell, params)
		if (is_mark(lfirst(cell)))
			return true;
	return false;
}

/* Takes "(left op $n::type)" apart, given where its left side and its $n begin. */
static Test *
parse_test(const char *start, const char *param)
{
	Test *test = palloc(sizeof(Test));
	const char *cast = lj_sql_next_token(param);
	const char *end = cast;
	const char *space = start;

	for (const char *token = start; token < param - 1; token = lj_sql_next_token(token))
		if (*token == ' ')
			space = token;
	for (int depth = 0; depth > 0 || *end != ')'; end = lj_sql_next_token(end))
		depth += (*end == '(') - (*end == ')');
	*test = (Test){pnstrdup(start, space - start), pnstrdup(space + 1, param - space - 2),
				   (int) strtol(param + 1, NULL, 10), pnstrdup(cast, end - cast)};
	return test;
}

static List *
parse_tests(const List *params, const char *sql)
{
	List *open = list_make1(unconstify(char *, sql));
	List *tests = NIL;

	for (const char *token = sql; *token != '\0'; token = lj_sql_next_token(token))
		if (*token == '(')
			open = lappend(open, unconstify(char *, token + 1));
		else if (*token == ')')
			open = list_delete_last(open);
		else if (*token == '$' && param_at(params, token) != NULL &&
				 param_at(params, token)->location < -1)
		{
			tests = lappend(tests, parse_test(llast(open), token));
			((Test *) llast(tests))->location = param_at(params, token)->location;
		}
	return tests;
}

/* The query that returns the rows of a list, in the types of its tests. */
static char *
select_list(const List *tests)
{
	StringInfoData parts[3];

	for (int i = 0; i < lengthof(parts); i++)
		initStringInfo(&parts[i]);
	foreach_ptr(const Test, test, tests)
	{
		const char *comma = parts[0].len > 0 ? ", " : "";

		appendStringInfo(&parts[0], "%sk%d%s", comma, test->number, test->cast);
		appendStringInfo(&parts[1], "%s%s", comma,
						 name_list(test->number, test->cast + strlen("::")));
		appendStringInfo(&parts[2], "%sk%d", comma, test->number);
	}
	return psprintf("SELECT %s FROM unnest(%s) k (%s)", parts[0].data, parts[1].data,
					parts[2].data);
}

/* Compares some columns, by one operator, with the rows of their list. */
static void
append_search(StringInfo sql, const List *tests)
{
	foreach_ptr(const Test, test, tests)
		appendStringInfo(sql, "%s%s", test == linitial(tests) ? "(" : ", ", test->left);
	appendStringInfo(sql, ") %s ANY (%s)", ((Test *) linitial(tests))->op,
					 select_list(tests));
}

static bool
have_one_operator(const List *tests)
{
	foreach_ptr(Test, test, tests)
		if (strcmp(test->op, ((Test *) linitial(tests))->op) != 0)
			return false;
	return true;
}

static bool
is_joined(int mark)
{
	return mark == LJ_JOIN_LOCATION || mark == LJ_FIRST_ROW_LOCATION;
}

/* The key whose index is to be searched, or NULL.  There is no array of arrays. */
static const Test *
find_leading_key(const List *tests)
{
	foreach_ptr(const Test, test, tests)
		if (test->location > LJ_LIST_LOCATION && strcmp(test->op, "=") == 0 &&
			!pg_str_endswith(test->cast, "[]"))
			return test;
	return NULL;
}

/* An array of one key makes no constant of the column, which can then be ordered by. */
static void
append_join_clauses(StringInfo sql, const List *tests)
{
	foreach_ptr(const Test, test, tests)
		appendStringInfo(sql,
						 test == find_leading_key(tests) ? "%s %s ANY (ARRAY[" KEYS_NAME
														   ".k%d]) AND "
						 : test->location == LJ_UNSEARCHED_LOCATION
							 ? "(%s %s " KEYS_NAME ".k%d) IS TRUE AND "
							 : "%s %s " KEYS_NAME ".k%d AND ",
						 test->left, test->op, test->number);
}

/*
 * Runs a query for each row of a list.  The server cannot read the list's length or its
 * LIMIT, and so prices one run: the price of all would set off its JIT.  A run that is
 * ordered and limited goes by the key's index.  Otherwise a key with many rows would get
 * a scan, which reads the whole table for each key that has none.
 */
static char *
join_to_list(const char *query, const List *tests, int mark)
{
	const Test *key = find_leading_key(tests);

	return psprintf("SELECT r.* FROM (%s LIMIT " NO_LIMIT ") " KEYS_NAME
					", LATERAL (%s%s%s LIMIT %s) r",
					select_list(tests), query, key != NULL ? " ORDER BY " : "",
					key != NULL ? key->left : "",
					mark == LJ_FIRST_ROW_LOCATION ? "1" : NO_LIMIT);
}

/* Writes what a stand-in with this mark stands for, and an AND. */
static void
append_filter(StringInfo sql, const List *tests, int mark)
{
	const Test *first = linitial(tests);
	ListCell *cell;

	if (mark == LJ_ARRAY_LOCATION)
		appendStringInfo(sql, "%s %s ANY ($%d%s[]) AND ", first->left, first->op,
						 first->number, first->cast);
	else if (is_joined(mark))
		append_join_clauses(sql, tests);
	else if (mark == LJ_EXCLUSION_LOCATION)
	{
		/* For a row with a NULL, the server would go through the list. */
		Assert(have_one_operator(tests));
		appendStringInfoChar(sql, '(');
		foreach_ptr(Test, test, tests)
			appendStringInfo(sql, "%s IS NULL OR ", test->left);
		appendStringInfoChar(sql, '(');
		append_search(sql, tests);
		appendStringInfoString(sql, ") IS NOT TRUE) AND ");
	}
	else
		foreach(cell, have_one_operator(tests) ? list_make1(linitial(tests)) : tests)
		{
			appendStringInfoChar(sql, '(');
			append_search(sql,
						  have_one_operator(tests) ? tests : list_make1(lfirst(cell)));
			appendStringInfoString(sql, " OR false) AND ");
		}
}

/*
 * Replaces the stand-ins for lists of keys, and gives the numbers of the $n that are to
 * be those lists.
 *
 * A server can hash a list, whatever the key's types and however many columns it has.  An
 * OR of all keys would be tried, and compiled, arm by arm.  But postgres_fdw sends no
 * subquery, and no array of an extension's type.  So the request is planned with a
 * stand-in, which the planner and the wrapper take to the right place:
 *
 *		(a = $1 AND b = $3) OR $5
 *
 * Here $5 is true, so a stand-in that is left as it is loses no row.  Each other
 * parameter is followed by one with that column of the list, as text[].  In the remote
 * SQL it becomes
 *
 *		((a, b) IN (SELECT ... FROM unnest($1, $3)) OR false) AND $5
 *
 * The OR keeps the server from making a join of it.  That would be a nested loop over the
 * whole list wherever it expects few rows.  Nor does it learn the list's length, for
 * which it might refuse to hash.
 *
 * Bounds cannot be hashed.  A plain scan that has an index for them is joined to its
 * list.
 */
char *
lj_sql_with_lists(const char *original, List *params, List **listed)
{
	List *open = list_make1_int(0); /* the offsets after the parentheses that are open */
	List *joined = NIL;
	int how = 0;
	StringInfoData sql;

	initStringInfo(&sql);
	for (const char *token = original, *next; *token != '\0'; token = next)
	{
		next = lj_sql_next_token(token);
		if (*token == '$' && is_mark(param_at(params, token)))
		{
			int start = llast_int(open);
			int mark = param_at(params, token)->location;
			List *tests = parse_tests(params, pstrdup(sql.data + start));

			if (tests == NIL || strcmp(sql.data + sql.len - strlen(OR), OR) != 0)
				elog(ERROR, "unexpected SQL from postgres_fdw");
			sql.len = start;
			append_filter(&sql, tests, mark);
			if (is_joined(mark))
			{
				joined = tests;
				how = mark;
			}
			foreach_ptr(Test, test, tests)
				*listed = list_append_unique_int(*listed, test->number);
		}
		appendBinaryStringInfo(&sql, token, (int) (next - token));
		if (*token == '(')
			open = lappend_int(open, sql.len);
		else if (*token == ')')
			open = list_delete_last(open);
	}
	return joined != NIL ? join_to_list(sql.data, joined, how) : sql.data;
}
