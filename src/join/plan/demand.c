/*
 * demand.c
 *		Foresees, while paths are made, how a join's rows will be read.
 *
 * The finished plan has the last word on reading ahead: see safety/plan/reading.c.
 */
#include "postgres.h"

#include "optimizer/clauses.h"
#include "optimizer/paths.h"

#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/notes.h"
#include "safety/plan/estimate.h"

int lj_cursor_options;

/* Takes any LIMIT for an early end, though a sort may come to lie below it. */
LjDemand
lj_find_demand(PlannerInfo *root)
{
	for (; root != NULL; root = root->parent_root)
	{
		Query *query = root->parse;

		/* Only a caller that takes RETURNING rows can stop a write halfway. */
		if (query->commandType != CMD_SELECT &&
			(query->returningList == NIL || root->parent_root))
			return LJ_DEMAND_ALL;
		if (query->hasAggs && query->groupClause == NIL)
			return LJ_DEMAND_ALL;
		if (query->limitCount != NULL || root->tuple_fraction > 0)
			return LJ_DEMAND_SOME;
	}
	return LJ_DEMAND_ALL_UNLESS_SUSPENDED;
}

/*
 * Will this query level run again with other outer values?  Known only while paths are
 * made.
 */
bool
lj_is_correlated(PlannerInfo *root)
{
	while ((root = root->parent_root) != NULL)
		if (root->plan_params != NIL || root->hasRecursion)
			return true;
	return false;
}

/* Is a filter of this relation bound to a value of an enclosing query's current row? */
bool
lj_follows_outer_row(PlannerInfo *root, RelOptInfo *rel)
{
	List *ids = NIL;

	for (PlannerInfo *outer = root->parent_root; outer != NULL;
		 outer = outer->parent_root)
		foreach_ptr(PlannerParamItem, planner_param_item, outer->plan_params)
			ids = lappend_int(ids, planner_param_item->paramId);
	for (int i = -1; ids != NIL && (i = bms_next_member(rel->relids, i)) >= 0;)
		foreach_ptr(
			RestrictInfo, info,
			root->simple_rel_array[i] ? root->simple_rel_array[i]->baserestrictinfo : NIL)
			if (contain_exec_param((Node *) info->clause, ids))
				return true;
	return false;
}

bool
lj_expr_has_effects(PlannerInfo *root, Node *expr)
{
	return (lj_estimate_expr(root, expr) & (LJ_HAZARD_EFFECTS | LJ_HAZARD_PROBES)) != 0;
}

/* These two are asked for each way of making each join, and so keep their answers. */
int
lj_hazards_of(PlannerInfo *root, RelOptInfo *rel)
{
	int hazards = 0;

	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
	{
		RelOptInfo *base = root->simple_rel_array[i];
		LjNotes *notes;

		if (base == NULL)
			continue;
		notes = lj_notes_on(base);
		if (!notes->knows_hazards)
			notes->hazards = lj_estimate_relation(root, base);
		notes->knows_hazards = true;
		hazards |= notes->hazards;
	}
	return hazards;
}

static int
output_hazards(PlannerInfo *root)
{
	LjNotes *notes = lj_notes_on(root);

	if (!notes->knows_hazards)
		notes->hazards = lj_estimate_output(root);
	notes->knows_hazards = true;
	return notes->hazards;
}

/* Might reading a row of this relation lock a row or call a volatile function? */
bool
lj_has_effects(PlannerInfo *root, RelOptInfo *rel)
{
	return (lj_hazards_of(root, rel) & (LJ_HAZARD_EFFECTS | LJ_HAZARD_PROBES)) != 0;
}

/* Might it run a CTE that writes a foreign table? */
bool
lj_writes_when_read(PlannerInfo *root, RelOptInfo *rel)
{
	return (lj_hazards_of(root, rel) & LJ_HAZARD_REMOTE_WRITES) != 0;
}

/* Will all of a join's rows have to be sorted or hashed before any is returned? */
static bool
is_read_to_be_ordered(const LjJoin *join)
{
	PlannerInfo *root = join->root;

	if (root->query_pathkeys == NIL)
	{
		while (root->parent_root != NULL && root->parse->limitCount == NULL)
			root = root->parent_root;
		return root != join->root &&
			   (root->parse->sortClause != NIL || root->parse->groupClause != NIL);
	}
	foreach_ptr(Path, path, join->main->pathlist)
		if (pathkeys_contained_in(root->query_pathkeys, path->pathkeys))
			return !pathkeys_contained_in(root->sort_pathkeys, root->query_pathkeys);
	return true;
}

/* Is the plan likely to want only some of a join's rows? */
bool
lj_is_likely_to_stop(const LjJoin *join)
{
	if (join->page.order != NIL)
		return !join->page.is_cut;
	return lj_find_demand(join->root) == LJ_DEMAND_SOME && !is_read_to_be_ordered(join);
}

/* Will a cursor or a PL/pgSQL loop stop between the join's rows, and run other code? */
static bool
is_suspended(const LjJoin *join)
{
	return !(lj_cursor_options & CURSOR_OPT_PARALLEL_OK) &&
		   (lj_cursor_options &
			(CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL | CURSOR_OPT_NO_SCROLL)) &&
		   lj_find_demand(join->root) != LJ_DEMAND_ALL && !is_read_to_be_ordered(join);
}

static int
hazards_between(const LjJoin *join)
{
	int hazards = output_hazards(join->root);

	if ((hazards & LJ_HAZARD_WRITES) && join->level->written_servers != NIL &&
		!is_read_to_be_ordered(join))
		hazards |= LJ_HAZARD_REMOTE_WRITES;
	return hazards | (is_suspended(join) ? LJ_HAZARD_USER_CODE : 0);
}

/* Will the node read a foreign side once, lest its filter run under changing settings? */
bool
lj_settings_force_load(const LjJoin *join)
{
	RelOptInfo *lookup = join->lookup;

	return join->side.foreign && IS_SIMPLE_REL(lookup) &&
		   (lj_estimate_expr(join->root, (Node *) lookup->baserestrictinfo) &
			LJ_HAZARD_SETTINGS) &&
		   (hazards_between(join) & LJ_HAZARD_USER_CODE);
}

/* If not, each request will be for one key. */
bool
lj_may_read_ahead(const LjJoin *join)
{
	PlannerInfo *root = join->root;
	int hazards = join->page.is_sorted ? 0 : lj_hazards_of(root, join->main);

	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		hazards |= lj_estimate_expr(root, (Node *) key->main);
	return hazards == 0 ||
		   !lj_early_reading_shows(hazards, hazards_between(join),
								   lj_is_likely_to_stop(join) || is_suspended(join));
}

/* Might other code write to a server while the join's coming keys cannot be known? */
bool
lj_write_may_force_load(const LjJoin *join)
{
	return (hazards_between(join) & LJ_HAZARD_USER_CODE) && !lj_may_read_ahead(join);
}

/* Can all the keys of a join be known before its statement has written anything? */
bool
lj_may_drain(const LjJoin *join)
{
	PlannerInfo *root = join->root;

	return !lj_is_correlated(root) && bms_is_empty(join->rel->lateral_relids) &&
		   !lj_writes_when_read(root, join->main) && lj_may_read_ahead(join);
}
