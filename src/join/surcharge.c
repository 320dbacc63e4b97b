/*
 * surcharge.c
 *		Charges plans for reading all of a foreign table that was never analyzed.
 *
 * Wrappers take such a table for a tiny one, which makes any join order that reads all of
 * it look free.  Every such plan gets the same surcharge here, so they keep their order
 * among themselves, and one that asks by key can be seen to be better.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"

#include "engine/wrapper.h"
#include "join/planner.h"

/* The table is charged for a size between these. */
#define MIN_UNKNOWN_ROWS 1e5
#define MAX_UNKNOWN_ROWS 2.5e6

static set_rel_pathlist_hook_type previous_hook;

static bool
is_charged(RelOptInfo *rel, RangeTblEntry *rte)
{
	return !IS_DUMMY_REL(rel) && lj_size_is_a_guess(rel, rte) &&
		   lj_wrapper_of(rte->relid)->integer_form != LJ_FORM_NONE;
}

/*
 * Without Materialize, a nested loop pays the surcharge at each rescan, and may turn
 * round to rescan an UPDATE's target instead.  PostgreSQL then updates a foreign row once
 * for each match.
 */
static bool
could_rescan_target(PlannerInfo *root)
{
	for (; root != NULL && !enable_material; root = root->parent_root)
		if (root->parse->commandType == CMD_UPDATE)
			return true;
	return false;
}

static Cost
surcharge_of(PlannerInfo *root, RelOptInfo *rel)
{
	/* It must outweigh what another join order saves on the query's largest table. */
	double rows = 2 * lj_largest_table(root, root->all_baserels);
	int tables = 0;

	if (could_rescan_target(root))
		return 0;
	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		tables += root->simple_rel_array[i] != NULL &&
				  is_charged(root->simple_rel_array[i], root->simple_rte_array[i]);
	rows = Min(Max(rows, MIN_UNKNOWN_ROWS), MAX_UNKNOWN_ROWS);
	return tables * rows * 2 * cpu_tuple_cost;
}

static void
add_to_paths(RelOptInfo *rel, Cost cost)
{
	ListCell *cell;

	foreach(cell, rel->pathlist)
		((Path *) lfirst(cell))->total_cost += cost;
}

/*
 * A wrapper prices a remote join from its own estimates.  Against surcharged rivals even
 * a cross product would win, so they meet without the surcharge, and then all carry it.
 */
static void
add_remote_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer,
					  RelOptInfo *inner, JoinType type, JoinPathExtraData *extra)
{
	LjJoin join = {root, rel, outer, inner, type, extra};
	Cost surcharge = surcharge_of(root, rel);
	bool first = rel->fdw_private == NULL;

	add_to_paths(rel, -surcharge);
	GetFdwRoutineByServerId(rel->serverid)
		->GetForeignJoinPaths(root, rel, outer, inner, type, extra);
	add_to_paths(rel, surcharge);

	/* postgres_fdw looks at a join only once, for the first pair of sides. */
	if (first && lj_remote_join_is_unsound(&join))
		lj_keep_join_local(&join);
}

static void
charge_scan_paths(PlannerInfo *root, RelOptInfo *rel, Index rti, RangeTblEntry *rte)
{
	if (previous_hook)
		previous_hook(root, rel, rti, rte);
	if (rel->fdwroutine == NULL || lj_enabled == LJ_ENABLED_OFF ||
		bms_membership(root->all_baserels) != BMS_MULTIPLE)
		return;
	add_to_paths(rel, surcharge_of(root, rel));

	/* Its joins inherit the routine.  The original may be the wrapper's static one. */
	if (rel->fdwroutine->GetForeignJoinPaths != NULL)
	{
		rel->fdwroutine =
			memcpy(palloc(sizeof(FdwRoutine)), rel->fdwroutine, sizeof(FdwRoutine));
		rel->fdwroutine->GetForeignJoinPaths = add_remote_join_paths;
	}
}

void
lj_surcharge_init(void)
{
	previous_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = charge_scan_paths;
}
