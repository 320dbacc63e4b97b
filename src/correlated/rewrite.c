/*
 * rewrite.c
 *		Goes through a finished plan, and batches the subqueries that ask a remote server.
 *
 * The planner has no hook for the plan of a subquery's caller, and what we add changes no
 * choice of its own.  So this runs after it, from the top down: a subquery's own scan is
 * batched before the subqueries inside it, which can then go by its rows.
 *
 * On the way, each LookupJoin is told what only the finished plan shows: how many of its
 * rows are wanted, and what could tell if it read them early.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "jit/jit.h"
#include "miscadmin.h"

#include "correlated/rewrite.h"
#include "join/plan/notes.h"
#include "source/source.h"
#include "source/write_guard.h"

/* Of the statement that the planner has just finished, which does not point to it. */
static LjPlanned planned;

/* Of a subplan that several nodes read, the most careful account holds. */
static void
note_use(LjRewrite *rewrite, int plan_id, LjDemand demand, int between)
{
	LjPlace *top = &rewrite->tops[plan_id - 1];

	top->demand = Max(top->demand, demand);
	top->between |= between;
}

static void
note_subplans(LjRewrite *rewrite, Plan *plan, const LjPlace *place)
{
	LjHazards *context = &rewrite->hazards;

	context->init_plans = list_concat_unique_ptr(context->init_plans, plan->initPlan);
	foreach_ptr(SubPlan, subplan, lj_plan_subplans(plan))
		if (!subplan->useHashTable &&
			(subplan->subLinkType == EXISTS_SUBLINK ||
			 subplan->subLinkType == ANY_SUBLINK || subplan->subLinkType == ALL_SUBLINK))
			note_use(rewrite, subplan->plan_id, LJ_DEMAND_SOME, 0);
	if (IsA(plan, CteScan))
		note_use(rewrite, ((CteScan *) plan)->ctePlanId, place->demand,
				 lj_hazards_between(context, place) |
					 lj_expr_hazards(context,
									 (Node *) list_make2(plan->targetlist, plan->qual)));
}

/* What a join computes for a main row before that row's turn. */
static List *
list_early_exprs(const LjPlan *plan)
{
	List *exprs = list_make3(plan->keys[LJ_MAIN], plan->range.limits[LJ_START].point,
							 plan->range.limits[LJ_END].point);

	foreach_ptr(LjArm, arm, plan->arms)
		exprs = lappend(exprs, arm->value);
	return exprs;
}

/* Tells a LookupJoin what it may read early.  A request has nothing to hide. */
static void
describe_join(LjRewrite *rewrite, CustomScan *join, const LjPlace *place)
{
	LjHazards *context = &rewrite->hazards;
	LjPlan plan = lj_plan_read(join);
	Plan *main = linitial(join->custom_plans);
	LjPlace below = lj_place_below(&join->scan.plan, LJ_MAIN, place);
	bool runs_once = rewrite->plan_id == 0 && bms_is_empty(join->scan.plan.extParam);

	/* A main side of one row has none to read in vain. */
	plan.main_reading = (LjReading){IsA(main, Result) && outerPlan(main) == NULL &&
											plan.start_mode == LJ_MODE_CACHED
										? LJ_DEMAND_ALL
										: place->demand};
	if (!rewrite->is_request)
	{
		plan.main_reading.between = lj_hazards_between(context, &below);
		plan.main_reading.hazards =
			lj_plan_hazards(context, main, true) |
			lj_expr_hazards(context, (Node *) list_early_exprs(&plan));
		plan.lookup_reading =
			lj_lookup_reading(context, lsecond(join->custom_plans), plan.keys[LJ_LOOKUP],
							  runs_once ? place->demand : LJ_DEMAND_SOME);
	}
	if (plan.narrows)
		plan.narrowing =
			lj_narrowing_reading(rewrite, runs_once ? place->demand : LJ_DEMAND_SOME);

	/* A plan that sorts after the join would compute the keys of even more rows. */
	if (plan.main_is_page &&
		!(plan.main_reading.hazards &
		  ~(LJ_HAZARD_SCANS | (plan.main_is_sorted ? LJ_HAZARD_FAILS : 0))))
		plan.main_reading.demand = LJ_DEMAND_ALL;
	lj_plan_write(plan, join);
	if (plan.start_mode != LJ_MODE_ONCE)
		rewrite->joins = lappend(rewrite->joins, join);
}

/* The nodes that ask by key share what a statement may waste. */
static void
count_peers(LjRewrite *rewrite)
{
	int peers = list_length(rewrite->joins) + list_length(rewrite->batches);
	ListCell *cell;

	foreach_ptr(CustomScan, custom_scan, rewrite->batches)
		intVal(list_nth(custom_scan->custom_private, LJ_BATCH_PEERS)) = peers;
	foreach(cell, peers > 1 ? rewrite->joins : NIL)
	{
		LjPlan plan = lj_plan_read(lfirst(cell));

		plan.peers = peers;
		lj_plan_write(plan, lfirst(cell));
	}
}

/* How many rows a node can be counted on to go through. */
static double
count_rows(const Plan *plan, LjPlace place)
{
	if (IsA(plan, Agg))
		return outerPlan(plan)->plan_rows;
	return place.demand == LJ_DEMAND_SOME ? 1 : plan->plan_rows;
}

static void
replace_scans(LjRewrite *rewrite, Plan *plan, LjPlace place)
{
	foreach_ptr(SubPlan, subplan, IsA(plan, ModifyTable) ? NIL : lj_plan_subplans(plan))
	{
		if (subplan->parParam == NIL)
			continue;
		lj_rewrite_as_of(rewrite, *lj_subplan_slot(rewrite->statement, subplan->plan_id),
						 subplan->parParam, count_rows(plan, place));
		lj_rewrite_unsent(rewrite, subplan);
	}
	if (IsA(plan, NestLoop))
		lj_rewrite_as_of(rewrite, innerPlan(plan),
						 lj_call_of_loop((NestLoop *) plan, NIL)->params,
						 count_rows(outerPlan(plan), place));
}

/* Nodes are added only where the plan is "open". */
static void
visit(LjRewrite *rewrite, Plan **slot, LjPlace place, bool open)
{
	Plan *plan = *slot;
	int open_children = open ? list_length(lj_plan_open_children(plan)) : 0;
	ListCell *cell;

	check_stack_depth();
	note_subplans(rewrite, plan, &place);
	if (lj_plan_is(plan, LJ_NODE_NAME))
		describe_join(rewrite, (CustomScan *) plan, &place);
	if (open)
		replace_scans(rewrite, plan, place);
	foreach(cell, lj_plan_children(plan))
	{
		int child = foreach_current_index(cell);
		LjPlace below = lj_place_below(plan, child, &place);

		visit(rewrite, lfirst(cell), below, child < open_children);
		if (child == 0 && open_children > 0)
			lj_read_ahead_below(rewrite, plan, below);
	}
	if (open)
		lj_read_ahead_above(rewrite, slot, place);
}

/* A subplan has a lower number than those that use it. */
static void
visit_statement(LjRewrite *rewrite, bool open)
{
	PlannedStmt *statement = rewrite->statement;
	int nsubplans = list_length(statement->subplans);

	rewrite->tops = palloc0(nsubplans * sizeof(LjPlace));
	visit(rewrite, &statement->planTree, (LjPlace){LJ_DEMAND_ALL_UNLESS_SUSPENDED}, open);
	for (int id = nsubplans; id > 0; id--)
	{
		rewrite->plan_id = id;
		if (*lj_subplan_slot(statement, id) != NULL)
			visit(rewrite, lj_subplan_slot(statement, id), rewrite->tops[id - 1], open);
	}
	count_peers(rewrite);
}

/* The planner chose compilation for a cost that is mostly gone. */
static void
finish(LjRewrite *rewrite)
{
	PlannedStmt *statement = rewrite->statement;
	Cost local_cost = statement->planTree->total_cost - rewrite->saved_cost;

	if (local_cost < jit_above_cost)
		statement->jitFlags = PGJIT_NONE;
}

/* A function that we know nothing of might write what a later probe should see. */
static bool
may_probe_early(LjRewrite *rewrite)
{
	PlannedStmt *statement = rewrite->statement;
	int hazards;

	if (statement->invalItems == NIL || rewrite->is_cursor)
		return false;
	hazards = lj_statement_hazards(&rewrite->hazards);
	return (hazards & LJ_HAZARD_PROBES) && !(hazards & LJ_HAZARD_USER_CODE);
}

/* Settles which nodes may be added to the plan, and returns whether any may. */
static bool
may_add_nodes(LjRewrite *rewrite, int options)
{
	PlannedStmt *statement = rewrite->statement;
	bool has_subqueries = statement->subplans != NIL;

	if (rewrite->settings.enabled == LJ_ENABLED_OFF || rewrite->is_request ||
		(statement->paramExecTypes == NIL && statement->invalItems == NIL))
		return false;
	foreach_ptr(RangeTblEntry, rte, statement->rtable)
	{
		has_subqueries |= rte->rtekind == RTE_SUBQUERY && rte->lateral;
		rewrite->batches_allowed |= rte->relkind == RELKIND_FOREIGN_TABLE;
		rewrite->hides_rows |= rte->security_barrier;
	}
	rewrite->is_cursor = (options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL)) != 0;
	rewrite->batches_allowed &=
		statement->paramExecTypes != NIL &&
		(rewrite->settings.mode == LJ_MODE_AUTO ||
		 rewrite->settings.mode == LJ_MODE_CACHED) &&
		!(rewrite->is_cursor && ExecSupportsBackwardScan(statement->planTree));
	rewrite->probes_allowed = may_probe_early(rewrite);
	if (rewrite->batches_allowed || rewrite->probes_allowed)
		rewrite->written_servers = lj_servers_of(lj_tables_written_by(statement));
	return has_subqueries || rewrite->batches_allowed || rewrite->probes_allowed;
}

static LjPlanSettings
current_settings(void)
{
	return (LjPlanSettings){lj_enabled, lj_mode, lj_spill};
}

LjPlanning
lj_rewrite_prepare(const Query *query)
{
	LjPlanning before = {lj_is_request(query), lj_joins_planned, lj_scans_watched,
						 planned};

	planned.glob = NULL;
	return before;
}

/* Call it when the planner has made the last paths of a query level. */
void
lj_rewrite_note_planner(PlannerInfo *root)
{
	planned = (LjPlanned){root->glob, current_settings()};
}

void
lj_rewrite_plan(LjPlanning before, const Query *query, int options,
				PlannedStmt *statement)
{
	LjRewrite rewrite = {.is_request = before.is_request};
	PlannerGlobal *glob = planned.glob;
	List *scans = NIL;
	bool open;

	rewrite.settings = glob != NULL ? planned.settings : current_settings();
	if (glob != NULL && glob->subplans == statement->subplans)
		rewrite.subroots = glob->subroots;
	if (glob != NULL && lj_scans_watched != before.scans)
		scans = lj_notes_on(glob)->foreign_scans;
	planned = before.outer;
	rewrite.hazards.statement = rewrite.statement = statement;
	rewrite.hides_rows = query->hasRowSecurity;
	open = may_add_nodes(&rewrite, options);
	if (open || lj_joins_planned != before.joins || scans != NIL)
		visit_statement(&rewrite, open);
	if (scans != NIL)
		lj_narrow_scans(&rewrite, scans);
	if (rewrite.saved_cost > 0)
		finish(&rewrite);
}
