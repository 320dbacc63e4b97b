/*
 * force.c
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

#include <limits.h>
#include <math.h>

#include "lib/ilist.h"
#include "utils/memutils.h"

#include "join/planner.h"

#define BEST_DIRECTION 4

/* Estimates are rough: a join counts as far larger than something at this many times. */
#define PEAK_FACTOR 10

typedef struct Forced
{
	dlist_node link;
	MemoryContextCallback callback;
	RelOptInfo *rel;
	int rank;
	double peak;	/* the least among the paths; see find_peak() */
	List *paths[2]; /* whole, and partial */
} Forced;

/* Each entry lives as long as its relation, in the same memory context. */
static dlist_head all_forced = DLIST_STATIC_INIT(all_forced);

static void
forget(void *arg)
{
	dlist_delete(&((Forced *) arg)->link);
}

static Forced *
find_forced(RelOptInfo *rel)
{
	dlist_iter iter;

	dlist_foreach(iter, &all_forced)
	{
		Forced *forced = dlist_container(Forced, link, iter.cur);

		if (forced->rel == rel)
			return forced;
	}
	return NULL;
}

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
	Forced *within = find_forced(side);
	double peak = within ? within->peak : 0;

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

/* Keeps a path, unless the join has one of a higher rank. */
void
lj_force_path(const LjJoin *join, CustomPath *path, bool partial)
{
	RelOptInfo *rel = join->rel;
	Forced *forced = find_forced(rel);
	double peak =
		Max(find_peak(join->root, join->main), find_peak(join->root, join->lookup));
	int rank = rank_join(join, peak);

	if (forced == NULL)
	{
		MemoryContext context = GetMemoryChunkContext(rel);

		forced = MemoryContextAllocZero(context, sizeof(Forced));
		forced->rel = rel;
		forced->rank = INT_MIN;
		forced->callback.func = forget;
		forced->callback.arg = forced;
		MemoryContextRegisterResetCallback(context, &forced->callback);
		dlist_push_head(&all_forced, &forced->link);
	}
	if (rank > forced->rank)
	{
		forced->rank = rank;
		forced->peak = peak;
		forced->paths[false] = forced->paths[true] = NIL;
	}
	if (rank == forced->rank)
	{
		forced->peak = Min(forced->peak, peak);
		forced->paths[partial] = lappend(forced->paths[partial], path);
	}
}

/* Replaces a join's paths by the ones that we keep for it, if there are any. */
void
lj_force_restore(PlannerInfo *root, RelOptInfo *rel)
{
	Forced *forced = find_forced(rel);
	ListCell *cell;

	if (forced == NULL)
		return;
	rel->pathlist = rel->partial_pathlist = NIL;
	for (int partial = false; partial <= true; partial++)
		foreach(cell, forced->paths[partial])
			lj_add_path(
				root,
				memcpy(palloc(sizeof(CustomPath)), lfirst(cell), sizeof(CustomPath)),
				partial);
}
