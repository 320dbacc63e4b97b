/*
 * stock_plan.c
 *		What PostgreSQL's own plan would do in a LookupJoin's place, by the finished plan.
 *
 * The executor asks these before a choice that could cost more than that plan.  See
 * stock.c.
 */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/nodeFuncs.h"

#include "join/plan/plan.h"
#include "safety/expression.h"

/* The main rows for which a loop may have been planned, though there is a key to hash. */
#define LOOP_MAIN_ROWS 100

/* A main side that is estimated at no more may be small enough to be the hashed one. */
#define HASHED_MAIN_ROWS 10000

/* A local plan of this cost takes as long as several requests. */
#define DEAR_COST 1000

static const Plan *
side_of(const CustomScanState *join, LjSide side)
{
	return ((PlanState *) list_nth(join->custom_ps, side))->plan;
}

/* Might it run the join as a nested loop over all of the lookup side? */
bool
lj_stock_may_rescan_lookup(const LjPlan *plan, const CustomScanState *join)
{
	bool hashes = plan->operators != NIL && plan->arms == NIL;

	return plan->asked_mode == LJ_MODE_AUTO &&
		   (!hashes || side_of(join, LJ_MAIN)->plan_rows <= LOOP_MAIN_ROWS) &&
		   lj_may_repeat_elsewhere(((CustomScan *) join->ss.ps.plan)->custom_exprs);
}

/* Could it hash the main side, and so need no file where only so many lookup rows fit? */
bool
lj_stock_may_hash_main(const LjPlan *plan, const CustomScanState *join,
					   double fitting_rows)
{
	return plan->asked_mode == LJ_MODE_AUTO &&
		   side_of(join, LJ_MAIN)->plan_rows <= HASHED_MAIN_ROWS &&
		   side_of(join, LJ_LOOKUP)->plan_rows > fitting_rows;
}

/*
 * Would an inner join read the lookup side first?  An empty side may spare the other, so
 * the cheaper goes first.  Over many scans, expect the main side to be read to its end;
 * and so for a single lookup row, from which a loop would start.  A one-time filter goes
 * before either.
 */
bool
lj_stock_reads_lookup_first(const CustomScanState *join, bool rescanned)
{
	const Plan *main = side_of(join, LJ_MAIN);
	const Plan *lookup = side_of(join, LJ_LOOKUP);
	bool reads_main = rescanned || lookup->plan_rows <= 1;

	return !IsA(main, Result) &&
		   lookup->total_cost <= (reads_main ? main->total_cost : main->startup_cost);
}

/* Might even the first rows of a plan take long?  The planner cannot tell of all. */
static bool
may_be_dear(PlanState *state, void *context)
{
	Plan *plan = state->plan;

	if (IsA(plan, ForeignScan) || IsA(plan, CteScan) || plan->startup_cost > DEAR_COST)
		return true;
	foreach_ptr(RangeTblFunction, range_tbl_function,
				IsA(plan, FunctionScan) ? ((FunctionScan *) plan)->functions : NIL)
	{
		FuncExpr *call = (FuncExpr *) range_tbl_function->funcexpr;

		if (IsA(call, FuncExpr) && call->funcid >= FirstNormalObjectId)
			return true;
	}
	return planstate_tree_walker(state, may_be_dear, context);
}

/* Could it save much by never starting the main side, if the other turns out empty? */
bool
lj_stock_may_skip_main(const CustomScanState *join)
{
	return !IsA(side_of(join, LJ_MAIN), Result) &&
		   may_be_dear(linitial(join->custom_ps), NULL);
}
