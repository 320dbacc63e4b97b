/*
 * force.c
 *		Makes the planner take a LookupJoin when lookupjoin.mode names a mode.
 *
 * The planner goes on adding its own paths to a join after we have added ours, and frees
 * whichever lose.  Rather than falsify costs, we keep copies of our paths, and after each
 * round of the planner's make them the only ones again.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/memutils.h"

#include "join/planner.h"

typedef struct Forced
{
	dlist_node link;
	MemoryContextCallback callback;
	RelOptInfo *rel;
	int rank;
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

/* Keeps a path, unless the join has one of a higher rank. */
void
lj_force_path(CustomPath *path, bool partial, int rank)
{
	RelOptInfo *rel = path->path.parent;
	Forced *forced = find_forced(rel);

	if (forced == NULL)
	{
		MemoryContext context = GetMemoryChunkContext(rel);

		forced = MemoryContextAllocZero(context, sizeof(Forced));
		forced->rel = rel;
		forced->callback.func = forget;
		forced->callback.arg = forced;
		MemoryContextRegisterResetCallback(context, &forced->callback);
		dlist_push_head(&all_forced, &forced->link);
	}
	if (rank > forced->rank)
	{
		forced->rank = rank;
		forced->paths[false] = forced->paths[true] = NIL;
	}
	if (rank == forced->rank)
		forced->paths[partial] = lappend(forced->paths[partial], path);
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
