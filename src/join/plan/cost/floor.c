/*
 * floor.c
 *		Keeps the joins that PostgreSQL's own plan would have a remote server run.
 *
 * A remote join may bring a few rows of two large tables, and the wrapper can send an
 * aggregate or a whole UPDATE only on top of one.  No estimate of ours is a reason to
 * give that up.  So where a wrapper could be offered a join, the join orders are
 * searched twice.  The first search has none of our paths.  The second starts from the
 * remote joins that the first has chosen, each as one relation, which we may ask by key
 * but cannot split.
 *
 * The first search is also made where PostgreSQL could fetch just a part of a table, for
 * traffic.c to hold our plan against.
 */
#include "postgres.h"

#include <math.h>

#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/geqo.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "pgfdw/pgfdw.h"

static RelOptInfo *
search(const LjJoinSearch *how, PlannerInfo *root, List *rels)
{
	int levels = list_length(rels);

	root->initial_rels = rels;
	if (how->next_hook)
		return how->next_hook(root, levels, rels);
	if (enable_geqo && levels >= geqo_threshold)
		return geqo(root, levels, rels);
	return standard_join_search(root, levels, rels);
}

static RelOptInfo *
search_with_our_paths(const LjJoinSearch *how, PlannerInfo *root, List *rels)
{
	bool hides = how->sees_joins_first && lj_may_hide_gates(root);
	RelOptInfo *result;

	if (lj_competes())
		lj_learn_sizes(root);
	root->hasPseudoConstantQuals &= !hides;
	result = search(how, root, rels);
	root->hasPseudoConstantQuals |= hides;
	lj_avoid_rescans(root, result);
	return result;
}

/* Has a query level two tables that one server could join? */
static bool
may_send_join(PlannerInfo *root)
{
	List *servers = NIL;

	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		const RelOptInfo *rel = root->simple_rel_array[i];

		if (rel == NULL || rel->fdwroutine == NULL ||
			rel->fdwroutine->GetForeignJoinPaths == NULL ||
			(IS_OTHER_REL(rel) && !enable_partitionwise_join))
			continue;
		if (list_member_oid(servers, rel->serverid))
			return true;
		servers = lappend_oid(servers, rel->serverid);
	}
	return false;
}

/*
 * Might the wrapper send a join for the sake of what comes after it?  The join search
 * knows nothing of that.
 */
static bool
may_send_more(PlannerInfo *root, RelOptInfo *rel)
{
	const Query *query = root->parse;
	const RangeTblEntry *first = root->simple_rte_array[bms_next_member(rel->relids, -1)];

	if (rel->fdwroutine == NULL || rel->fdw_private == NULL ||
		!(query->hasAggs || query->groupClause != NIL || query->limitCount != NULL))
		return false;
	return !lj_wrapper_of(first->relid)->open_plans || lj_can_send_join(rel);
}

static bool
is_remote_join(Path *path)
{
	return IsA(path, ForeignPath) && IS_JOIN_REL(path->parent);
}

static bool
is_ours(Path *path)
{
	return lj_path_info(path) != NULL;
}

static bool
any_path(const List *paths, bool (*test)(Path *path))
{
	ListCell *cell;

	check_stack_depth();
	foreach(cell, paths)
		if (test(lfirst(cell)) || any_path(lj_path_inputs(lfirst(cell)), test))
			return true;
	return false;
}

/*
 * Lists the relations that a path joins: those that the search began with, except that a
 * remote join counts as one.  So does a join of shards that is sent partition by
 * partition.
 */
static List *
add_units(List *units, Path *path, const List *initial_rels)
{
	RelOptInfo *rel = path->parent;
	ListCell *cell;

	check_stack_depth();
	if (list_member_ptr(initial_rels, rel))
		return lappend(units, rel);
	if (is_remote_join(path) || lj_path_inputs(path) == NIL)
	{
		lj_notes_on(rel)->is_sent = is_remote_join(path);
		return lappend(units, rel);
	}
	if (IsA(path, AppendPath) || IsA(path, MergeAppendPath))
		return any_path(lj_path_inputs(path), is_remote_join) ? lappend(units, rel)
															  : units;
	foreach(cell, lj_path_inputs(path))
		units = add_units(units, lfirst(cell), initial_rels);
	return units;
}

static bool
lies_within_one(const RelOptInfo *rel, const List *units)
{
	ListCell *cell;

	foreach(cell, units)
		if (bms_is_subset(lj_base_relids(rel), ((RelOptInfo *) lfirst(cell))->relids))
			return true;
	return false;
}

/* A join that is sent has other paths too, such as sorted ones, which would split it. */
static void
keep_remote_paths(RelOptInfo *unit)
{
	ListCell *cell;

	if (!lj_notes_on(unit)->is_sent)
		return;
	foreach(cell, unit->pathlist)
		if (!is_remote_join(lfirst(cell)))
			unit->pathlist = foreach_delete_current(unit->pathlist, cell);
	set_cheapest(unit);
}

/* What the second search starts from, in the order of the first. */
static List *
choose_units(Path *best, List *initial_rels)
{
	List *found = add_units(NIL, best, initial_rels);
	List *units = NIL;

	foreach_ptr(RelOptInfo, unit, initial_rels)
	{
		foreach_ptr(RelOptInfo, rel, found)
			if (bms_is_subset(unit->relids, rel->relids))
				unit = rel;
		units = list_append_unique_ptr(units, unit);
	}
	return units;
}

/* The path that the rest of the planner will build on, as near as we can tell. */
static Path *
stocks_choice(PlannerInfo *root, RelOptInfo *rel)
{
	const Query *query = root->parse;
	Path *cheapest = rel->cheapest_total_path;
	Path *sorted;
	bool groups = query->hasAggs || query->groupClause != NIL;
	double fraction = 1;
	Cost sort;

	/* Groups can be hashed, unless an aggregate takes its rows in order. */
	if (root->query_pathkeys == NIL || (groups && root->numOrderedAggs == 0))
		return groups ? cheapest
					  : get_cheapest_fractional_path(rel, root->tuple_fraction);
	if (root->tuple_fraction > 0 && !groups)
		fraction = Min(
			root->tuple_fraction / (root->tuple_fraction < 1 ? 1 : Max(rel->rows, 1)), 1);
	sorted = get_cheapest_fractional_path_for_pathkeys(
		rel->pathlist, root->query_pathkeys, rel->lateral_relids, fraction);
	if (sorted == NULL || !enable_sort)
		return sorted != NULL ? sorted : cheapest;

	/* As cost_sort() prices it, where it may keep only the first rows. */
	sort = 2 * cpu_operator_cost * rel->rows *
		   log2(Max(Min(2 * fraction, 1) * rel->rows, 2));
	return sorted->startup_cost + fraction * (sorted->total_cost - sorted->startup_cost) <
				   cheapest->total_cost + sort
			   ? sorted
			   : cheapest;
}

/* As the genetic optimizer does between its attempts. */
static void
set_known_joins(PlannerInfo *root, List *joins)
{
	root->join_rel_list = joins;
	root->join_rel_hash = NULL;
}

/*
 * Runs the second search.  Wrappers are offered no new joins, which could be cross
 * products; unless the search covers only a part of the query, which may yet be sent with
 * the rest.
 */
static RelOptInfo *
search_here(const LjJoinSearch *how, PlannerInfo *root, List *units, bool is_whole)
{
	List *routines = NIL;
	RelOptInfo *result;

	foreach_ptr(RelOptInfo, unit, units)
	{
		routines = lappend(routines, unit->fdwroutine);
		if (unit->fdwroutine == NULL || !is_whole)
			continue;
		unit->fdwroutine =
			memcpy(palloc(sizeof(FdwRoutine)), unit->fdwroutine, sizeof(FdwRoutine));
		unit->fdwroutine->GetForeignJoinPaths = NULL;
	}
	result = search_with_our_paths(how, root, units);
	foreach_ptr(RelOptInfo, rel, units)
		rel->fdwroutine = list_nth(routines, foreach_current_index(rel));
	return result;
}

static RelOptInfo *
search_above_floor(const LjJoinSearch *how, PlannerInfo *root, List *initial_rels,
				   bool may_send)
{
	LjNotes *notes = lj_notes_on(root);
	List *kept = list_copy(root->join_rel_list);
	List *stocks_joins;
	List *units;
	RelOptInfo *stock;
	RelOptInfo *ours;
	Path *choice;
	ListCell *cell;

	notes->finds_floor = true;
	stock = search(how, root, initial_rels);
	notes->finds_floor = false;
	choice = stocks_choice(root, stock);
	units = may_send ? choose_units(choice, initial_rels) : initial_rels;
	if (may_send && (list_length(units) == 1 || may_send_more(root, stock)))
		return stock;
	lj_note_stocks_loops(root, choice);

	/* A forced mode yields only to a statement that is sent whole. */
	notes->has_floor = may_send && lj_competes();
	if (!notes->has_floor)
		units = initial_rels;
	foreach(cell, notes->has_floor ? units : NIL)
		keep_remote_paths(lfirst(cell));
	stocks_joins = root->join_rel_list;
	for_each_from(cell, stocks_joins, list_length(kept))
		if (lies_within_one(lfirst(cell), units))
			kept = lappend(kept, lfirst(cell));
	set_known_joins(root, kept);
	ours =
		search_here(how, root, units,
					notes->has_floor && bms_is_subset(root->all_baserels, stock->relids));
	if (any_path(list_concat_copy(ours->pathlist, ours->partial_pathlist), is_ours) &&
		!(lj_competes() &&
		  lj_fetches_more_than_stock(root, stocks_choice(root, ours), choice)))
		return ours;
	set_known_joins(root, stocks_joins);
	return stock;
}

/*
 * A write that is not sent whole finds its remote rows by ctid, which a view lacks and
 * the partitions of a table repeat.  So no mode may displace one that is.
 */
static bool
changes_foreign_rows(PlannerInfo *root)
{
	const Query *query = root->parse;

	return (query->commandType == CMD_UPDATE || query->commandType == CMD_DELETE) &&
		   root->simple_rte_array[query->resultRelation]->relkind ==
			   RELKIND_FOREIGN_TABLE;
}

RelOptInfo *
lj_search_joins(const LjJoinSearch *how, PlannerInfo *root, List *initial_rels)
{
	if (lj_enabled == LJ_ENABLED_OFF)
		return search(how, root, initial_rels);
	if (may_send_join(root) && (lj_competes() || changes_foreign_rows(root)))
		return search_above_floor(how, root, initial_rels, true);
	if (lj_competes() && lj_stock_may_fetch_a_part(root, initial_rels))
		return search_above_floor(how, root, initial_rels, false);
	return search_with_our_paths(how, root, initial_rels);
}
