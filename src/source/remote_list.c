/*
 * remote_list.c
 *		Has a postgres_fdw server test its rows against a list of keys.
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
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "source/link.h"
#include "source/remote_list.h"
#include "source/remote_scan.h"

#define OR " OR "

/* A comparison in a stand-in, as postgres_fdw has written it. */
typedef struct Test
{
	char *left;
	char *op;
	int number; /* of the $n */
	char *cast;
} Test;

/* Some values as text that any server reads back.  "nulls" may be NULL. */
static char **
print_values(Oid type, const Datum *values, const bool *nulls, int count)
{
	char **strings = palloc(count * sizeof(char *));
	int level = lj_set_portable_output();
	FmgrInfo output;
	Oid function;
	bool varlena;

	getTypeOutputInfo(type, &function, &varlena);
	fmgr_info(function, &output);
	for (int i = 0; i < count; i++)
		strings[i] =
			nulls != NULL && nulls[i] ? NULL : OutputFunctionCall(&output, values[i]);
	AtEOXact_GUC(true, level);
	return strings;
}

static Const *
make_list(char **strings, int count)
{
	ArrayBuildState *texts = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	for (int i = 0; i < count; i++)
		accumArrayResult(texts, strings[i] ? CStringGetTextDatum(strings[i]) : 0,
						 strings[i] == NULL, TEXTOID, CurrentMemoryContext);
	return makeConst(TEXTARRAYOID, -1, InvalidOid, -1,
					 makeArrayResult(texts, CurrentMemoryContext), false, false);
}

/* Some values as a text[]. */
Const *
lj_print_list(Oid type, const Datum *values, const bool *nulls, int count)
{
	return make_list(print_values(type, values, nulls, count), count);
}

/* The same, without NULLs and repeats, by which a planner would misjudge an index. */
Const *
lj_print_set(Oid type, const Datum *values, const bool *nulls, int count)
{
	char **strings = print_values(type, values, nulls, count);
	int kept = 0;

	for (int i = 0; i < count; i++)
		if (strings[i] != NULL)
			strings[kept++] = strings[i];
	qsort(strings, kept, sizeof(char *), pg_qsort_strcmp);
	return make_list(strings,
					 (int) qunique(strings, kept, sizeof(char *), pg_qsort_strcmp));
}

/*
 * In postgres_fdw's SQL: steps over a quoted string or name, a $n, or else one byte.  It
 * doubles a quote inside those, and quotes any name that has a dollar sign.
 */
const char *
lj_next_token(const char *sql)
{
	if (*sql == '\'' || *sql == '"')
		return strchr(sql + 1, *sql) + 1;
	return sql + 1 + (*sql == '$' ? strspn(sql + 1, "0123456789") : 0);
}

static Param *
param_at(const ForeignScan *scan, const char *token)
{
	Param *param = list_nth(scan->fdw_exprs, (int) strtol(token + 1, NULL, 10) - 1);

	return IsA(param, Param) ? param : NULL;
}

static bool
is_mark(const Param *param)
{
	return param != NULL && IsA(param, Param) && param->location <= LJ_LIST_LOCATION;
}

/* Takes "(left op $n::type)" apart, given where its left side and its $n begin. */
static Test *
parse_test(const char *start, const char *param)
{
	Test *test = palloc(sizeof(Test));
	const char *cast = lj_next_token(param);
	const char *end = cast;
	const char *space = start;

	for (const char *token = start; token < param - 1; token = lj_next_token(token))
		if (*token == ' ')
			space = token;
	for (int depth = 0; depth > 0 || *end != ')'; end = lj_next_token(end))
		depth += (*end == '(') - (*end == ')');
	*test = (Test){pnstrdup(start, space - start), pnstrdup(space + 1, param - space - 2),
				   (int) strtol(param + 1, NULL, 10), pnstrdup(cast, end - cast)};
	return test;
}

static List *
parse_tests(const ForeignScan *scan, const char *sql)
{
	List *open = list_make1(unconstify(char *, sql));
	List *tests = NIL;

	for (const char *token = sql; *token != '\0'; token = lj_next_token(token))
		if (*token == '(')
			open = lappend(open, unconstify(char *, token + 1));
		else if (*token == ')')
			open = list_delete_last(open);
		else if (*token == '$' && param_at(scan, token) != NULL &&
				 param_at(scan, token)->location < -1)
			tests = lappend(tests, parse_test(llast(open), token));
	return tests;
}

/* Compares some columns, by one operator, with the rows of their list. */
static void
append_search(StringInfo sql, const List *tests)
{
	StringInfoData parts[4];
	ListCell *cell;

	for (int i = 0; i < lengthof(parts); i++)
		initStringInfo(&parts[i]);
	foreach(cell, tests)
	{
		const Test *test = lfirst(cell);
		const char *comma = cell == list_head(tests) ? "" : ", ";

		appendStringInfo(&parts[0], "%s%s", comma, test->left);
		appendStringInfo(&parts[1], "%sk%d%s", comma, test->number, test->cast);
		appendStringInfo(&parts[2], "%s(SELECT $%d::text[])", comma, test->number);
		appendStringInfo(&parts[3], "%sk%d", comma, test->number);
	}
	appendStringInfo(sql, "(%s) %s ANY (SELECT %s FROM unnest(%s) k (%s))", parts[0].data,
					 ((Test *) linitial(tests))->op, parts[1].data, parts[2].data,
					 parts[3].data);
}

static bool
have_one_operator(const List *tests)
{
	ListCell *cell;

	foreach(cell, tests)
		if (strcmp(((Test *) lfirst(cell))->op, ((Test *) linitial(tests))->op) != 0)
			return false;
	return true;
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
	else if (mark == LJ_EXCLUSION_LOCATION)
	{
		/* For a row with a NULL, the server would go through the list. */
		Assert(have_one_operator(tests));
		appendStringInfoChar(sql, '(');
		foreach(cell, tests)
			appendStringInfo(sql, "%s IS NULL OR ", ((Test *) lfirst(cell))->left);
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

static void
join_lists_of_scan(ForeignScan *scan)
{
	List *open =
		list_make1_int(0); /* the offsets after the parentheses that have yet to close */
	List *listed = NIL;
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	for (const char *token = lj_remote_sql_of(scan), *next; *token != '\0'; token = next)
	{
		next = lj_next_token(token);
		if (*token == '$' && is_mark(param_at(scan, token)))
		{
			int start = llast_int(open);
			List *tests = parse_tests(scan, pstrdup(sql.data + start));

			if (tests == NIL || strcmp(sql.data + sql.len - strlen(OR), OR) != 0)
				elog(ERROR, "unexpected SQL from postgres_fdw");
			sql.len = start;
			append_filter(&sql, tests, param_at(scan, token)->location);
			foreach(cell, tests)
				listed = list_append_unique_int(listed, ((Test *) lfirst(cell))->number);
		}
		appendBinaryStringInfo(&sql, token, (int) (next - token));
		if (*token == '(')
			open = lappend_int(open, sql.len);
		else if (*token == ')')
			open = list_delete_last(open);
	}
	lj_set_remote_sql(scan, sql.data);
	foreach(cell, listed)
	{
		ListCell *expr = list_nth_cell(scan->fdw_exprs, lfirst_int(cell) - 1);
		Param *list = copyObject(lfirst_node(Param, expr));

		list->paramid++;
		list->paramtype = TEXTARRAYOID;
		lfirst(expr) = list;
	}
}

static void
join_lists_below(Plan *plan)
{
	List *children = NIL;
	ListCell *cell;

	check_stack_depth();
	if (plan == NULL)
		return;
	foreach(cell, IsA(plan, ForeignScan) ? ((ForeignScan *) plan)->fdw_exprs : NIL)
		if (is_mark(lfirst(cell)))
		{
			join_lists_of_scan((ForeignScan *) plan);
			break;
		}
	if (IsA(plan, Append))
		children = ((Append *) plan)->appendplans;
	else if (IsA(plan, MergeAppend))
		children = ((MergeAppend *) plan)->mergeplans;
	else if (IsA(plan, CustomScan))
		children = ((CustomScan *) plan)->custom_plans;
	else if (IsA(plan, SubqueryScan))
		children = list_make1(((SubqueryScan *) plan)->subplan);
	foreach(cell, children)
		join_lists_below(lfirst(cell));
	join_lists_below(plan->lefttree);
	join_lists_below(plan->righttree);
}

/* Replaces the stand-ins in a request's new plan. */
void
lj_join_lists(PlannedStmt *plan)
{
	join_lists_below(plan->planTree);
}
