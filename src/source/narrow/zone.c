/*
 * zone.c
 *		Tells how far a change of the time zone can move a value.
 *
 * Code that runs between two rows may change any setting, and PostgreSQL's scan would
 * test the later rows under the new one.  A condition must then hold under all settings.
 * The usual bounds in time depend on the zone alone, so it is enough to widen them.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "safety/expression.h"
#include "source/narrow/narrow.h"

/* Months have from 28 to 31 days, so adding some can move two times so far apart. */
#define MONTH_SPREAD (3 * HOURS_PER_DAY)

static bool
follows_setting(Oid function, void *unused)
{
	return function != F_NOW && function != F_TRANSACTION_TIMESTAMP &&
		   !lj_function_is_immutable(function);
}

static bool
find_setting(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_setting, NULL, 0);
	if (IsA(node, SQLValueFunction))
		return exprType(node) != TIMESTAMPTZOID;
	return check_functions_in_node(node, follows_setting, NULL) ||
		   expression_tree_walker(node, find_setting, NULL);
}

/* Could a setting change the value of an expression or a query, within a transaction? */
bool
lj_follows_settings(Node *node)
{
	return find_setting(node, NULL);
}

/* What adding an interval adds to the leeway.  Its days are those of the local clock. */
static int
leeway_of_step(const Const *step, bool is_instant)
{
	const Interval *span = IsA(step, Const) && !step->constisnull
							   ? DatumGetIntervalP(step->constvalue)
							   : NULL;

	if (span != NULL && span->month == 0)
		return is_instant && span->day != 0 ? LJ_ZONE_SPREAD : 0;
	return MONTH_SPREAD + (is_instant ? LJ_ZONE_SPREAD : 0);
}

/* The most hours that date_trunc() takes off. */
static int
leeway_of_unit(const Const *unit)
{
	static const struct
	{
		const char *name;
		int days;
	} units[] = {{"second", 1}, {"minute", 1}, {"hour", 1},		{"day", 1},
				 {"week", 7},	{"month", 31}, {"quarter", 92}, {"year", 366}};

	for (int i = 0; IsA(unit, Const) && !unit->constisnull && i < lengthof(units); i++)
		if (pg_strcasecmp(TextDatumGetCString(unit->constvalue), units[i].name) == 0)
			return units[i].days * HOURS_PER_DAY;
	return LJ_NO_LEEWAY;
}

/* What a function adds to the leeway of the time among its arguments. */
static int
leeway_of_call(Oid function, const List *args)
{
	int unit;

	switch (function)
	{
		case F_DATE_PLI:
		case F_DATE_MII:
		case F_TIMESTAMP_DATE:
		case F_DATE_TIMESTAMP:
			return 0;
		case F_TIMESTAMPTZ_DATE:
		case F_TIMESTAMPTZ_TIMESTAMP:
		case F_TIMESTAMP_TIMESTAMPTZ:
		case F_DATE_TIMESTAMPTZ:
			return LJ_ZONE_SPREAD;
		case F_DATE_PL_INTERVAL:
		case F_DATE_MI_INTERVAL:
		case F_TIMESTAMP_PL_INTERVAL:
		case F_TIMESTAMP_MI_INTERVAL:
			return leeway_of_step(lsecond(args), false);
		case F_TIMESTAMPTZ_PL_INTERVAL:
		case F_TIMESTAMPTZ_MI_INTERVAL:
			return leeway_of_step(lsecond(args), true);
		case F_DATE_TRUNC_TEXT_TIMESTAMP:
			return leeway_of_unit(linitial(args));
		case F_DATE_TRUNC_TEXT_TIMESTAMPTZ:
			unit = leeway_of_unit(linitial(args));
			return unit == LJ_NO_LEEWAY ? unit : unit + LJ_ZONE_SPREAD;
		default:
			return LJ_NO_LEEWAY;
	}
}

static int
leeway_of_node(Node *expr)
{
	const List *args = IsA(expr, FuncExpr) ? ((FuncExpr *) expr)->args
					   : IsA(expr, OpExpr) ? ((OpExpr *) expr)->args
										   : NIL;
	int hours;

	if (IsA(expr, SQLValueFunction) && lj_is_point_in_time(exprType(expr)))
		return LJ_ZONE_SPREAD;
	if (args == NIL)
		return LJ_NO_LEEWAY;
	hours = leeway_of_call(IsA(expr, FuncExpr) ? ((FuncExpr *) expr)->funcid
											   : ((OpExpr *) expr)->opfuncid,
						   args);
	for (int i = 0; hours != LJ_NO_LEEWAY && i < list_length(args); i++)
	{
		int inner = lj_zone_leeway(list_nth(args, i));

		hours = inner == LJ_NO_LEEWAY ? inner : hours + inner;
	}
	return hours;
}

/*
 * The most hours by which a value differs under other settings, or LJ_NO_LEEWAY if there
 * is no telling.  It is above 0 only for a point in time.
 */
int
lj_zone_leeway(Node *expr)
{
	int hours = lj_follows_settings(expr) ? leeway_of_node(expr) : 0;

	return hours > 0 && exprType(expr) == DATEOID
			   ? (hours + HOURS_PER_DAY - 1) / HOURS_PER_DAY * HOURS_PER_DAY
			   : hours;
}
