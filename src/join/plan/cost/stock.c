/*
 * stock.c
 *		What PostgreSQL's own plan would do in a LookupJoin's place, while paths are made.
 *
 * That plan is our floor.  floor.c finds the joins that it would send to a server, and
 * stock_plan.c answers the executor's questions.  cost.c prices our paths against these
 * answers, and yield.c withdraws those that could do worse.
 *
 * The planner's price for the probes of a nested loop is often far from their time, in
 * either direction.
 */
#include "postgres.h"

#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "source/source.h"

/* So many rows are sifted in half the time of an index probe at a random place. */
#define ROWS_PER_PROBE 64

/* What a sifted load that takes the place of such probes is charged of their price. */
#define LOOP_SHARE 0.5

/* A lookup side that is estimated at no more rows may well have none. */
#define NEXT_TO_NO_ROWS 5

/* The path by which a nested loop would get the matches of one outer row, or NULL. */
Path *
lj_stock_loop_path(RelOptInfo *outer, RelOptInfo *inner)
{
	Path *best = NULL;

	foreach_ptr(Path, path, inner->cheapest_parameterized_paths)
		if (path->param_info && bms_is_subset(PATH_REQ_OUTER(path), outer->relids) &&
			(best == NULL || path->total_cost < best->total_cost))
			best = path;
	return best;
}

/*
 * Does a nested loop come near the cost of reading the inner side whole?  Then it is
 * mostly much faster, since the planner prices an index probe as reads from disk, and a
 * remote request as thousands of rows.  No discount of ours must displace it.
 */
bool
lj_stock_loop_is_near(RelOptInfo *outer, RelOptInfo *inner)
{
	Path *probe = lj_stock_loop_path(outer, inner);
	Cost start = outer->cheapest_total_path->total_cost;

	return enable_nestloop && probe != NULL &&
		   LJ_HASH_JOIN_SHARE * (start + outer->rows * probe->total_cost) <
			   start + inner->cheapest_total_path->total_cost;
}

/* Might PostgreSQL ask a foreign side for each main row?  See traffic.c. */
bool
lj_stock_may_loop(const LjJoin *join)
{
	RelOptInfo *whole = join->lookup;

	if (!join->side.foreign || lj_stock_loop_path(join->main, join->lookup) == NULL)
		return false;
	if (!lj_competes() || !IS_SIMPLE_REL(whole))
		return true;
	whole = find_base_rel(join->root, bms_singleton_member(lj_base_relids(whole)));
	return lj_notes_on(whole)->stock_loops || lj_notes_on(join->lookup)->stock_loops;
}

/*
 * The planner takes any range for a large part of a table, so its price for searching an
 * index says nothing.  Load a side that has one only if searches of next to no rows would
 * still take longer, and if it fits in memory beside its tree.  Nor read all of a main
 * side that could be searched.
 */
bool
lj_index_may_beat_range(const LjJoin *join)
{
	double rows_per_search =
		lj_reads_foreign_table(join->root, join->lookup) ? LJ_REQUEST_PRICE : 1;
	bool is_paged =
		2 * lj_likely_bytes(join->lookup->rows, join->lookup->cheapest_total_path) >
		lj_likely_room(join);

	return enable_nestloop &&
		   ((lj_stock_loop_path(join->main, join->lookup) != NULL &&
			 ((is_paged && rows_per_search == 1) ||
			  join->main->rows * rows_per_search < join->lookup->rows)) ||
			((join->type == JOIN_INNER || join->type == JOIN_SEMI) &&
			 lj_stock_loop_path(join->lookup, join->main) != NULL &&
			 (is_paged || join->lookup->rows < join->main->rows)));
}

/*
 * A nested loop sends a foreign side the join filter too, and a request has only keys.
 * Would the rows that this filter drops cost more than a request for each main row?
 */
bool
lj_stock_loop_asks_less(const LjJoin *join)
{
	Path *probe = lj_stock_loop_path(join->main, join->lookup);
	double rows = join->main->rows;
	Selectivity kept;

	if (!enable_nestloop || !join->side.foreign || probe == NULL ||
		!IS_SIMPLE_REL(join->lookup))
		return false;
	kept = clauselist_selectivity(join->root, join->clauses.join_filter,
								  (int) join->lookup->relid, JOIN_INNER, NULL);
	return Min(rows * probe->rows / Max(kept, 1e-10), join->lookup->rows) >
		   rows * (LJ_REQUEST_PRICE + probe->rows);
}

/* From so many scattered keys on, probes would visit most pages, and a scan is faster. */
double
lj_keys_worth_a_scan(const RelOptInfo *table)
{
	return Max(table->tuples / ROWS_PER_PROBE, table->pages);
}

/*
 * The planner spreads the cost of a table's pages over a probe for each row of the main
 * key's table, however few of those are left.  So it may choose a loop that visits every
 * page.  A sifted load is then faster, unless the probes come in order.  The join must
 * still start by key, in case the keys are fewer than expected.
 */
bool
lj_displaces_loop(const LjJoin *join, Path *main, Path *lookup, Cost *cost)
{
	Path *probe = lj_stock_loop_path(join->main, join->lookup);
	double least_keys = lj_keys_worth_a_scan(join->lookup);
	double keys;

	if (lj_mode != LJ_MODE_AUTO || !lj_spill || !enable_nestloop || !enable_hashjoin ||
		probe == NULL || !join->side.filters || main->rows < least_keys ||
		2 * lj_likely_bytes(main->rows * probe->rows, lookup) >
			(double) lj_join_memory_limit() ||
		!lj_keys_are_scattered(join, main))
		return false;
	keys = lj_count_keys(join, main, NULL);
	*cost = LOOP_SHARE * keys * probe->total_cost;
	return keys >= least_keys &&
		   LJ_HASH_JOIN_SHARE * keys * probe->total_cost < lookup->total_cost;
}

/*
 * Does a nested loop only look cheap because a foreign table is taken for tiny, or
 * because the planner spreads the reading of a whole one over all of the loop's rows?
 */
bool
lj_stock_loop_is_doubtful(const LjJoin *join, const JoinPath *loop)
{
	if (lj_is_likely_to_stop(join))
		return loop->innerjoinpath->param_info == NULL &&
			   lj_reads_foreign_table(join->root, loop->innerjoinpath->parent);
	return lj_count_unsized(join->root, loop->outerjoinpath->parent) > 0;
}

/*
 * With a unique inner side, the planner charges a join's filter for too few pairs.  If
 * that filter has a subquery, reading a foreign table whole would win on this alone.
 */
bool
lj_stock_is_undercharged(const LjJoin *join)
{
	return join->side.foreign && join->type == JOIN_INNER && !join->unique_main &&
		   contain_subplans(
			   (Node *) extract_actual_clauses(join->extra->restrictlist, false)) &&
		   innerrel_is_unique(join->root, join->rel->relids, join->lookup->relids,
							  join->main, JOIN_INNER, join->extra->restrictlist, false);
}

/*
 * Might another plan skip shards, or end a merge with the sorted remote rows early?  Then
 * an estimate alone is no reason to load.  Nor is it inside a request, of which there may
 * be many.
 */
bool
lj_stock_may_read_a_part(const LjJoin *join)
{
	return join->side.sharded ||
		   (join->side.foreign &&
			(lj_has_sorted_path(join->lookup) || lj_plans_request(join->root)));
}

/* A lookup side of next to no rows may have none, and then spares a dearer main side. */
bool
lj_lookup_may_be_empty(const LjJoin *join, Path *main, Path *lookup)
{
	return (join->type == JOIN_INNER || join->type == JOIN_SEMI) &&
		   lookup->rows <= NEXT_TO_NO_ROWS && lookup->total_cost <= main->startup_cost &&
		   lj_reads_foreign_table(join->root, join->main) &&
		   lj_stock_loop_path(join->main, join->lookup) == NULL;
}

/*
 * Might PostgreSQL run this left join as a right join, hashing the main side?  We match
 * that price only if the whole lookup table fits too, in case the estimate is wrong.
 */
bool
lj_stock_may_join_right(const LjJoin *join, Path *path, Path *lookup)
{
	Size limit = lj_join_memory_limit();

	return join->type == JOIN_LEFT && !path->parallel_aware &&
		   lj_likely_bytes(Max(lookup->rows, lj_rows_if_paged(join, path, lookup)),
						   lookup) <= (double) (limit - lj_read_ahead_memory(limit));
}

/* Might PostgreSQL read the locked table by key, or in a remote join? */
bool
lj_stock_may_narrow_locks(const LjJoin *join)
{
	PlannerInfo *root = join->root;
	RelOptInfo *locked = join->level->locked;

	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
		if (i != (int) locked->relid && OidIsValid(locked->serverid) &&
			root->simple_rel_array[i]->serverid == locked->serverid)
			return true;
	return list_length(locked->cheapest_parameterized_paths) > 1;
}

/* A merge with sorted remote rows stops fetching, and so locking, at the last key. */
bool
lj_stock_may_lock_a_part(const LjJoin *join)
{
	return lj_stock_may_narrow_locks(join) || lj_has_sorted_path(join->lookup);
}

/* PostgreSQL's own join could hold such rows in a Hash or a Sort, across rescans. */
bool
lj_stock_keeps_main(PlannerInfo *root, const Path *main, const LjPlan *plan)
{
	RelOptInfo *rel = main->parent;

	return plan->correlated && plan->asked_mode == LJ_MODE_AUTO && IS_SIMPLE_REL(rel) &&
		   main->param_info == NULL && !plan->main_has_effects &&
		   lj_reads_foreign_table(root, rel) && !lj_follows_outer_row(root, rel);
}
