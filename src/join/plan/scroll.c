/*
 * scroll.c
 *		Lets a cursor go backward wherever it could without lookup joins.
 *
 * A cursor that says neither SCROLL nor NO SCROLL can go backward if its plan happens to,
 * as one with a Sort on top does, and programs rely on that.  A lookup join that keeps
 * the main side's order needs no Sort, and only goes forward.  Such a cursor is planned
 * as if it said SCROLL.  That stores its rows, so it is done only if PostgreSQL's own
 * plan would have.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "compat.h"
#include "join/plan/plan.h"
#include "settings.h"

bool
lj_scrolls_by_plan(int options)
{
	return (options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL |
					   CURSOR_OPT_NO_SCROLL)) == CURSOR_OPT_FAST_PLAN;
}

/* No join goes backward, so only a sort above it could: the query's, or a subquery's. */
static bool
may_end_in_sort(const Query *query)
{
	foreach_ptr(const RangeTblEntry, rte, query->rtable)
		if (rte->rtekind == RTE_SUBQUERY || rte->rtekind == RTE_CTE)
			return true;
	return query->sortClause != NIL;
}

static bool
stock_goes_backward(LjPlanQuery plan, const Query *query, const char *text, int options,
					ParamListInfo params)
{
	int enabled = lj_enabled;
	PlannedStmt *volatile stock = NULL;

	PG_TRY();
	{
		lj_enabled = LJ_ENABLED_OFF;
		stock = plan(copyObjectImpl(query), text, options, params);
	}
	PG_FINALLY();
	{
		lj_enabled = enabled;
	}
	PG_END_TRY();
	return ExecSupportsBackwardScan(stock->planTree);
}

/* For the planner hook.  "plan" is the rest of that. */
PlannedStmt *
lj_plan_scrollable(LjPlanQuery plan, Query *query, const char *text, int options,
				   ParamListInfo params)
{
	uint64 joins = lj_joins_planned;
	PlannedStmt *statement;

	if (!lj_scrolls_by_plan(options) || query->rowMarks != NIL || !may_end_in_sort(query))
		return plan(query, text, options, params);
	statement = plan(copyObject(query), text, options, params);
	if (lj_joins_planned == joins || ExecSupportsBackwardScan(statement->planTree) ||
		!stock_goes_backward(plan, query, text, options, params))
		return statement;
	return plan(query, text, options | CURSOR_OPT_SCROLL, params);
}
