/*
 * forced_mode.c
 *		Makes the planner take a LookupJoin when lookupjoin.mode names a mode.
 *
 * The planner goes on adding its own paths to a join after we have added ours, and frees
 * whichever lose.  Rather than falsify costs, we keep copies of our paths, and after each
 * round of the planner's make them the only ones again.
 *
 * By cost alone the planner would dodge an expensive mode, with a direction or a join
 * order in which the node can only load its lookup side.  So those are ranked, and cost
 * decides among the best.
 */
#include "postgres.h"

#include <math.h>

#include "join/plan/join.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"

#define BEST_DIRECTION 4

/* Estimates are rough: a join counts as far larger than something at this many times. */
#define PEAK_FACTOR 10

/* A named lookup first, then a foreign lookup side, then one that can run in the mode. */
static int
rank_direction(const LjJoin *join)
{
	if (join->probe)
		return BEST_DIRECTION;
	return 2 * (join->side.foreign || !lj_reads_foreign_table(join->root, join->main)) +
		   (join->side.filters && lj_mode != LJ_MODE_ONCE);
}

/* The rows of the largest join in a side that far outgrows each of its scans, or 0. */
static double
find_peak(PlannerInfo *root, RelOptInfo *side)
{
	double peak = lj_notes_on(side)->forced.peak;

	for (int i = -1; (i = bms_next_member(side->relids, i)) >= 0;)
		if (root->simple_rel_array[i] &&
			side->rows < PEAK_FACTOR * root->simple_rel_array[i]->rows)
			return peak;
	return Max(peak, side->rows);
}

/*
 * Ranks a join's direction and order.  A peak far above the join's own result marks a bad
 * order, such as a needless cross product, and outweighs any direction.
 */
static int
rank_join(const LjJoin *join, double peak)
{
	int excess = (int) (log(Max(peak / Max(join->rel->rows, 1), 1)) / log(PEAK_FACTOR));

	return rank_direction(join) - excess * (BEST_DIRECTION + 1);
}

/*
 * Is this direction and order as good as any that the join has paths for?  If it is
 * better, those are dropped.
 */
bool
lj_force_admits(const LjJoin *join)
{
	LjForced *forced = &lj_notes_on(join->rel)->forced;
	double peak =
		Max(find_peak(join->root, join->main), find_peak(join->root, join->lookup));
	int rank = rank_join(join, peak);

	if (forced->paths[false] == NIL || rank > forced->rank)
		*forced = (LjForced){rank, peak};
	if (rank == forced->rank)
		forced->peak = Min(forced->peak, peak);
	return rank == forced->rank;
}

List **
lj_forced_paths(RelOptInfo *rel, bool partial)
{
	return &lj_notes_on(rel)->forced.paths[partial];
}

/* Replaces a join's paths by the ones that we keep for it, if there are any. */
void
lj_force_restore(PlannerInfo *root, RelOptInfo *rel)
{
	LjForced *forced = &lj_notes_on(rel)->forced;

	if (forced->paths[false] == NIL)
		return;

	/* Until its paths are complete, nothing refers to them. */
	list_free_deep(rel->pathlist);
	list_free_deep(rel->partial_pathlist);
	rel->pathlist = rel->partial_pathlist = NIL;
	for (int partial = false; partial <= true; partial++)
		foreach_ptr(Path, path, forced->paths[partial])
			lj_add_path(root,
						memcpy(palloc(sizeof(CustomPath)), path, sizeof(CustomPath)),
						partial);
}
