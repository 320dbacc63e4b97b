/*
 * locks.c
 *		Decides what a join may do in a query that locks or changes foreign rows.
 *
 * postgres_fdw locks every row that it fetches, so which rows are locked depends on the
 * plan.  Ours must lock none that PostgreSQL's would not, and can promise that only of
 * one table, which it asks by key.
 *
 * The target of an UPDATE or DELETE is locked by the request if that brings just the rows
 * to be written.  Otherwise each row is locked by its write: the remote transaction has
 * one snapshot, so a concurrent change is the same serialization failure either way.
 */
#include "postgres.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "source/relabel.h"

#define LOCKS "the statement locks the rows of a foreign table"

static bool
has_locked_table(const LjJoin *join, const RelOptInfo *rel)
{
	return join->level->locked != NULL &&
		   bms_overlap(lj_base_relids(rel), join->level->locked->relids);
}

static bool
is_target(const LjJoin *join)
{
	return (int) join->level->locked->relid == join->root->parse->resultRelation;
}

static bool
is_last(const LjJoin *join)
{
	return bms_is_subset(join->root->all_baserels, join->rel->relids);
}

/* Does each lookup row that has a main row's key come out of the query's last join? */
static bool
keys_decide(const LjJoin *join)
{
	foreach_ptr(LjArm, arm, join->clauses.arms)
		if (!arm->is_exact)
			return false;
	return is_last(join) && join->clauses.join_filter == NIL && !join->side.holds_back;
}

/*
 * A subquery in FROM that gets cheaper may change the join order around it, and so how a
 * locked table is read there.  A target that has a key is asked by that in any order.
 */
static bool
is_joined_to_locked_table(PlannerInfo *root)
{
	while ((root = root->parent_root) != NULL)
	{
		Relids locked = lj_locked_relids(root);
		int target = root->parse->resultRelation;

		if (bms_is_member(target, locked) &&
			root->simple_rel_array[target]->has_eclass_joins)
			locked = bms_del_member(locked, target);
		if (!bms_is_empty(locked))
			return true;
	}
	return false;
}

/* Before the lookup side is examined: why auto must offer no path, or NULL. */
const char *
lj_why_locks_forbid(const LjJoin *join)
{
	RelOptInfo *locked = join->level->locked;

	if (is_joined_to_locked_table(join->root))
		return LOCKS;
	if (!join->level->locks_foreign)
		return NULL;
	if (lj_is_locked(join->root, join->lookup))
		return is_target(join) || is_last(join) ? NULL : LOCKS;

	/* Another join's path may change the order, and so how the locked table is read. */
	if (locked == NULL || has_locked_table(join, join->lookup) ||
		(lj_stock_may_narrow_locks(join) &&
		 !(is_target(join) && locked->has_eclass_joins)))
		return LOCKS;
	return NULL;
}

/*
 * A view may refuse locks.  PostgreSQL's plan may end at an empty side before it meets
 * that error, so a forced mode must not choose another order.
 */
bool
lj_locks_remote_view(const LjJoin *join)
{
	PlannerInfo *root = join->root;
	Relids locked = join->level->locks_foreign ? lj_locked_relids(root) : NULL;

	for (int i = -1; (i = bms_next_member(locked, i)) >= 0;)
		foreach_ptr(LjMember, member,
					i != root->parse->resultRelation
						? lj_members_of(root, root->simple_rel_array[i])
						: NIL)
		{
			const LjRemoteTable *table = lj_learn_member(member);

			if (table != NULL && !table->is_table)
				return true;
		}
	return false;
}

/* A filter on such a key may turn out not to be sent, and the table to be read whole. */
static bool
has_computed_key(const LjJoin *join)
{
	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		if (lj_column_of(key->lookup) == NULL)
			return true;
	return false;
}

/* The same, once it is known that the lookup side is the locked table. */
const char *
lj_why_not_lock_by_key(const LjJoin *join)
{
	if (!join->side.filters)
		return LOCKS;
	if (is_target(join))
		return NULL;
	if (lj_find_demand(join->root) == LJ_DEMAND_SOME || lj_is_correlated(join->root) ||
		(!keys_decide(join) && lj_stock_may_narrow_locks(join)) ||
		((has_computed_key(join) || !lj_may_read_ahead(join)) &&
		 lj_stock_may_lock_a_part(join)))
		return LOCKS;
	return NULL;
}

/* Has a main side the locked table, and reads it otherwise than through our node? */
bool
lj_locks_by_scan(const LjJoin *join, Path *main)
{
	return has_locked_table(join, join->main) && lj_path_info(main) == NULL;
}

/* How the requests of a join to the locked table lock its rows. */
LjLocking
lj_choose_locking(const LjJoin *join)
{
	if (!join->side.locked || (is_target(join) && !keys_decide(join)))
		return (LjLocking){LCS_NONE};
	return (LjLocking){lj_lock_strength(join->root, join->level->locked->relid),
					   .always = !is_target(join),
					   .forbids_load =
						   !is_target(join) && lj_stock_may_lock_a_part(join)};
}
