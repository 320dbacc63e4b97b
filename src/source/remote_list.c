/*
 * remote_list.c
 *		Has a postgres_fdw server join its rows to a list of keys.
 *
 * A server can hash a list that is a table, or probe an index for each of its rows,
 * whatever the key's types and however many columns it has.  An OR of all keys would be
 * tried, and compiled, arm by arm.  But postgres_fdw sends no subquery.  So the request
 * is planned with a stand-in, which the planner and the wrapper take to the right place:
 *
 *		(a = $1 AND b = $3) OR $5
 *
 * Here $5 is true, so a stand-in that is left as it is loses no row.  Each other
 * parameter is followed by one with that column of the list, as text[].  In the remote
 * SQL it becomes
 *
 *		EXISTS (SELECT FROM unnest($1, $3) keys WHERE a = keys.k1 AND b = keys.k3) AND $5
 */
#include "postgres.h"

#include "catalog/pg_type.h"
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

/* Some values as an array of text that any server reads back.  "nulls" may be NULL. */
Const *
lj_print_list(Oid type, const Datum *values, const bool *nulls, int count)
{
	ArrayBuildState *texts = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	int level = lj_set_portable_output();
	FmgrInfo output;
	Oid function;
	bool varlena;

	getTypeOutputInfo(type, &function, &varlena);
	fmgr_info(function, &output);
	for (int i = 0; i < count; i++)
	{
		bool isnull = nulls != NULL && nulls[i];

		accumArrayResult(
			texts,
			isnull ? 0 : CStringGetTextDatum(OutputFunctionCall(&output, values[i])),
			isnull, TEXTOID, CurrentMemoryContext);
	}
	AtEOXact_GUC(true, level);
	return makeConst(TEXTARRAYOID, -1, InvalidOid, -1,
					 makeArrayResult(texts, CurrentMemoryContext), false, false);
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
	return param != NULL && IsA(param, Param) &&
		   (param->location == LJ_LIST_LOCATION ||
			param->location == LJ_EXCLUSION_LOCATION);
}

/* Turns the comparisons of a stand-in into a subquery.  Adds the numbers of their $n. */
static void
append_subquery(StringInfo sql, const ForeignScan *scan, const char *tests, List **listed)
{
	StringInfoData arrays;
	StringInfoData names;
	StringInfoData where;

	initStringInfo(&arrays);
	initStringInfo(&names);
	initStringInfo(&where);
	for (const char *token = tests, *next; *token != '\0'; token = next)
	{
		const char *comma = arrays.len > 0 ? ", " : "";
		int number;

		next = lj_next_token(token);
		if (*token != '$' || param_at(scan, token) == NULL ||
			param_at(scan, token)->location >= -1)
		{
			appendBinaryStringInfo(&where, token, (int) (next - token));
			continue;
		}
		number = (int) strtol(token + 1, NULL, 10);
		appendStringInfo(&arrays, "%s$%d::text[]", comma, number);
		appendStringInfo(&names, "%s" LJ_LIST_NAME "%d", comma, number);
		appendStringInfo(&where, LJ_LIST_NAME "%d", number);
		*listed = list_append_unique_int(*listed, number);
	}
	appendStringInfo(sql,
					 "EXISTS (SELECT FROM unnest(%s) " LJ_LIST_NAME " (%s) WHERE %s)",
					 arrays.data, names.data, where.data);
}

static void
join_lists_of_scan(ForeignScan *scan)
{
	List *open = NIL; /* the offsets after the parentheses that have yet to close */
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
			char *tests = pnstrdup(sql.data + start, sql.len - start - strlen(OR));

			if (strcmp(sql.data + sql.len - strlen(OR), OR) != 0)
				elog(ERROR, "unexpected SQL from postgres_fdw");
			sql.len = start;
			if (param_at(scan, token)->location == LJ_EXCLUSION_LOCATION)
				appendStringInfoString(&sql, "NOT ");
			append_subquery(&sql, scan, tests, &listed);
			appendStringInfoString(&sql, " AND ");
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
