/*
 * discount.c
 *		Discounts our paths that ask a foreign table of unknown size by key.
 *
 * A wrapper takes a table that was never analyzed for a tiny one, so a plan that reads
 * all of it looks nearly free.  If the table is large, asking by key is worth any price;
 * if it is tiny after all, the price must have been small.  So such a path is let off a
 * fixed part of its cost, and never more: it displaces only plans that the planner does
 * not think much cheaper.  No other path's cost is touched.
 *
 * Each such table is worth up to one "credit", by how much of it the keys are likely to
 * spare, and a path inherits those of its children.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"

/* For a path with the credit of every such table in its query level. */
#define FULL_DISCOUNT 0.5

static double
largest_table(PlannerInfo *root, Relids relids)
{
	double rows = 2;

	for (int i = -1; (i = bms_next_member(relids, i)) >= 0;)
		if (root->simple_rel_array[i])
			rows = Max(rows, root->simple_rel_array[i]->tuples);
	return rows;
}

/*
 * Without statistics: the keys of a small table, such as countries, are likely to select
 * most of the lookup side, and those of the query's largest table the least.  So do those
 * of a table that a filter has left little of.
 */
static double
guess_share_saved(const LjJoin *join, Path *main)
{
	PlannerInfo *root = join->root;
	double most = Max(join->level->largest_table, 2);
	double rows = 0;

	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		rows = Max(rows, largest_table(root, key->main_relids));
	return rows == most ? 1 : Max(log(rows) / log(most), 1 - main->rows / rows);
}

static double
own_credit(const LjJoin *join, Path *main)
{
	double share = lj_share_asked_for(join, main);

	return (share >= 0 ? 1 - share : guess_share_saved(join, main)) *
		   lj_weight_of(join->root, join->lookup);
}

/* Adds up what the nearest of our paths in a tree have been given. */
static void
inherit(Path *path, LjPathInfo *heir)
{
	LjPathInfo *info = lj_path_info(path);

	check_stack_depth();
	if (info != NULL)
	{
		heir->credit += info->credit;
		heir->discount += info->discount;
	}
	else if (IsA(path, NestPath) || IsA(path, MergePath) || IsA(path, HashPath))
	{
		inherit(((JoinPath *) path)->outerjoinpath, heir);
		inherit(((JoinPath *) path)->innerjoinpath, heir);
	}
	else if (IsA(path, MaterialPath))
		inherit(((MaterialPath *) path)->subpath, heir);
}

/* No path of this join is let off more than this part of its cost. */
double
lj_greatest_discount(const LjJoin *join)
{
	return join->level->unsized_tables > 0 ? FULL_DISCOUNT : 0;
}

/* Lowers the cost of a path that has just been costed. */
void
lj_discount_path(const LjJoin *join, Path *path, Path *main, Path *lookup,
				 LjPathInfo *info)
{
	double part;

	if (lj_greatest_discount(join) == 0 || path->total_cost >= disable_cost)
		return;
	inherit(lookup, info);

	/* Against a remote join, or index probes for each remote row, we could lose much. */
	if (info->start_mode != LJ_MODE_ONCE && !join->side.size_known &&
		join->rel->fdwroutine == NULL && !lj_stock_loop_is_near(join->lookup, join->main))
		info->credit =
			Max(info->credit,
				own_credit(join, main) * (IS_JOIN_REL(join->lookup)
											  ? lj_count_unsized(join->root, join->lookup)
											  : 1));
	inherit(main, info);

	part = FULL_DISCOUNT * Min(info->credit / join->level->unsized_tables, 1);
	path->total_cost += info->discount;
	info->discount = part * path->total_cost;
	path->total_cost -= info->discount;
	path->startup_cost *= 1 - part;
}
