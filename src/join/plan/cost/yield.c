/*
 * yield.c
 *		Decides when auto leaves a join to PostgreSQL, whatever the costs say.
 */
#include "postgres.h"

#include <math.h>

#include "join/plan/cost/cost.h"
#include "join/plan/level.h"
#include "join/plan/side/side.h"

/* Costs this close are a tie, however their sums were rounded. */
#define TIE_FACTOR 1.000001

/* A side is far smaller if the other has this many times its rows. */
#define FAR_SMALLER 10

/* So many requests do no harm, however small the table. */
#define FEW_REQUESTS 10

/* So many searches take about as long as to plant a tree. */
#define FEW_POINTS 32

/* A filter may leave so many times the rows that the planner expects. */
#define MISJUDGEMENT 100

/* A table whose size cannot be learnt is taken for so many times the planner's guess. */
#define UNKNOWN_GROWTH 16

/* In auto mode, why PostgreSQL's plan is plainly better, before any costing. */
const char *
lj_why_stock_is_better(const LjJoin *join)
{
	Path *best = NULL;
	const char *reason;

	if (lj_competes() && (reason = lj_why_locks_forbid(join)) != NULL)
		return reason;
	foreach_ptr(Path, path, join->rel->pathlist)
	{
		if (IsA(path, ForeignPath) &&
			(lj_competes() ||
			 !lj_may_stay_local((Node *) join->extra->restrictlist, NULL)))
			return "the foreign server can run the whole join";
		if (path->param_info == NULL && best == NULL)
			best = path;
	}
	if (best == NULL || lj_disabled_nodes(best) > 0 || best->total_cost >= disable_cost)
		return NULL;
	if (best->total_cost <=
		lj_least_cost(join) * (1 - lj_greatest_discount(join)) * TIE_FACTOR)
		return LJ_OTHER_PLAN_IS_CHEAPER;
	if (IsA(best, MergePath) && ((MergePath *) best)->outersortkeys == NIL &&
		((MergePath *) best)->innersortkeys == NIL &&
		!lj_reads_foreign_table(join->root, join->lookup))
		return "both sides are sorted on the key";

	/* Costs are those of one run, and do not show that a table can outlast a rescan. */
	if (lj_follows_outer_row(join->root, join->lookup) &&
		!lj_follows_outer_row(join->root, join->main) &&
		(!lj_reads_foreign_table(join->root, join->lookup) ||
		 FAR_SMALLER * join->lookup->rows < join->main->rows))
		return "each rescan would change the lookup side, and not the main side";
	return NULL;
}

/*
 * What a join's requests might cost, in rows.  With one key in each, a few more main rows
 * than expected matter, so their filters are not trusted far.
 */
static double
price_requests(const LjJoin *join, Path *main, Path *lookup)
{
	double keys = lj_count_misses(join, main, lookup);
	bool is_batched = lj_may_read_ahead(join);

	if (!is_batched)
		keys *= Min(Max(lj_most_rows(join->root, join->main->relids) / main->rows, 1),
					MISJUDGEMENT);
	if (join->root->tuple_fraction >= 1 && lj_is_likely_to_stop(join))
		keys = Min(keys, join->root->tuple_fraction);
	return keys + keys * LJ_REQUEST_PRICE / (is_batched ? lj_batch_size : 1);
}

/*
 * Would the join probe a file, where a Hash Join only splits, or a nested loop has a
 * local index?  One that starts by key comes to that if its requests cost so much that it
 * must turn to a load.
 */
static bool
is_likely_to_page(const LjJoin *join, Path *path, Path *main, Path *lookup, LjMode mode)
{
	double excess;
	double rows;

	if (join->clauses.keys == NIL ||
		!(join->clauses.arms == NIL
			  ? enable_hashjoin
			  : enable_nestloop && !join->side.foreign &&
					lj_stock_loop_path(join->main, join->lookup) != NULL))
		return false;
	if (mode == LJ_MODE_ONCE)
		return lj_rows_if_paged(join, path, lookup) > 0;
	if (!join->side.foreign || lj_is_sure_to_split(join, path))
		return false;
	excess = price_requests(join, main, lookup) - FEW_REQUESTS * LJ_REQUEST_PRICE;
	if (excess <= 0)
		return false;
	rows = lj_likely_rows(join);
	if (isinf(rows))
		rows = UNKNOWN_GROWTH * lookup->rows;
	return excess > rows / LJ_KEY_PRICE &&
		   lj_likely_bytes(rows, lookup) > lj_likely_room(join);
}

/*
 * A few points repay no interval tree, so each scans the ranges.  If those might lie in a
 * file, a nested loop does better: it scans the points for each range.
 */
static bool
may_scan_file_for_ranges(const LjJoin *join, Path *lookup)
{
	return join->clauses.keys == NIL && join->type == JOIN_INNER && enable_nestloop &&
		   !lj_is_correlated(join->root) &&
		   lj_most_rows(join->root, join->main->relids) <= FEW_POINTS &&
		   lj_likely_bytes(lj_most_rows(join->root, join->lookup->relids), lookup) >
			   lj_likely_room(join);
}

/* The rows that a load would fetch.  Where nobody knows, the planner's guess stands. */
static double
count_remote_rows(const LjJoin *join)
{
	double rows = lj_likely_rows(join);

	if (join->side.derived || (!join->side.size_known && !isinf(rows)))
		return rows;
	rows = 0;
	foreach_ptr(LjMember, member, lj_members_of(join->root, join->lookup))
		rows += member->wrapper != lj_local_table ? member->rel->rows : 0;
	return rows;
}

/*
 * Requests that must lock cannot turn to a load.  Might they cost more than one?  For a
 * main side of unknown size they might.
 */
static bool
locking_costs_more(const LjJoin *join, Path *main, Path *lookup)
{
	double fitting = lj_likely_room(join) / lj_likely_bytes(1, lookup);
	double duplicates;
	double keys;
	double excess;
	double rows;

	if (!lj_choose_locking(join).forbids_load)
		return false;
	if (lj_count_unsized(join->root, join->main) > 0)
		return true;
	duplicates = Max(lj_count_duplicates(join), 1);
	keys = lj_count_misses(join, main, lookup);
	excess = keys +
			 LJ_REQUEST_PRICE * keys / Min(lj_batch_size, fitting / 4 / duplicates) -
			 FEW_REQUESTS * LJ_REQUEST_PRICE;
	if (excess <= 0)
		return false;
	rows = count_remote_rows(join);
	return Min(keys * duplicates, rows) + excess > rows * (1 + 1.0 / LJ_KEY_PRICE);
}

/*
 * Are batches so small that requests would cost more than a load, while a load could read
 * or lock more than PostgreSQL's plan?  A merge with sorted remote rows may end early.
 */
static bool
neither_mode_is_safe(const LjJoin *join, Path *main, Path *lookup)
{
	double keys = Max(lookup->rows / LJ_REQUEST_PRICE, FEW_REQUESTS) * lj_batch_size;

	if (locking_costs_more(join, main, lookup))
		return true;
	if (main->rows <= keys || !join->side.foreign || !join->side.filters)
		return false;
	return (join->side.locked
				? lj_choose_locking(join).forbids_load
				: join->side.size_known && lj_has_sorted_path(join->lookup)) &&
		   lj_count_misses(join, main, lookup) > keys;
}

/*
 * Has PostgreSQL a way to read just a part of a foreign main side?  Then a path that
 * reads all of it should give way to the one with the sides swapped, which asks it by
 * key.  That gives up nothing if the lookup side is local, cannot be asked by key, or is
 * far smaller than the main side.
 */
static bool
stock_reads_part_of_main(const LjJoin *join)
{
	return join->type == JOIN_INNER && IS_SIMPLE_REL(join->main) &&
		   lj_reads_foreign_table(join->root, join->main) &&
		   (lj_stock_loop_path(join->lookup, join->main) != NULL ||
			lj_has_sorted_path(join->main)) &&
		   (!join->side.foreign || !join->side.filters ||
			(!lj_is_likely_to_stop(join) && !join->side.locked &&
			 lj_count_unsized(join->root, join->main) == 0 &&
			 FAR_SMALLER * lj_likely_rows(join) < join->main->rows));
}

/* Would the path read a side whole that PostgreSQL had better probe, or must not hash? */
const char *
lj_why_yield(const LjJoin *join, Path *path, Path *main, Path *lookup,
			 const LjPathInfo *info)
{
	bool loads = info->start_mode == LJ_MODE_ONCE;

	if (loads && join->side.locked)
		return "a load would lock every row";
	if (loads && !enable_hashjoin)
		return "it would be loaded, and enable_hashjoin is off";
	if (loads && !info->sieve_repays_load &&
		lj_stock_loop_is_near(join->main, join->lookup))
		return "a nested loop costs about as much as a load";
	if (!loads && join->side.foreign &&
		(info->stock_may_loop || lj_has_sorted_path(join->lookup) ||
		 (join->type == JOIN_INNER && join->root->tuple_fraction >= 1 &&
		  lj_is_likely_to_stop(join))) &&
		lj_server_may_refuse_keys(join))
		return "the remote server may be unable to search by this key";
	if (info->stock_may_loop && lj_stock_loop_is_near(join->main, join->lookup) &&
		lj_write_may_force_load(join))
		return "a write of the statement might force a load";
	if (is_likely_to_page(join, path, main, lookup, info->start_mode) ||
		may_scan_file_for_ranges(join, lookup))
		return "it might not fit the memory limit, and PostgreSQL's join spills less";
	if (neither_mode_is_safe(join, main, lookup))
		return "requests would cost more than a load, and a load might read or lock too much";
	if (stock_reads_part_of_main(join))
		return "it is better to ask the other side by key";
	if (lj_stock_loop_asks_less(join))
		return "a nested loop fetches less";
	if ((join->type == JOIN_INNER || join->type == JOIN_SEMI) &&
		lj_stock_loop_is_near(join->lookup, join->main) &&
		(((loads || info->sifts_load) && join->type == JOIN_INNER) ||
		 lj_reads_foreign_table(join->root, join->main)))
		return "a nested loop that starts from this side costs about as much";
	return NULL;
}
