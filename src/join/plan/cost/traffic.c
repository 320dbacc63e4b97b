/*
 * traffic.c
 *		Compares two plans of a join search by the remote rows that they would fetch.
 *
 * PostgreSQL's plan may fetch just a part of a foreign table: by a nested loop, by a
 * merge that ends at the other side's last key, or under a LIMIT.  The planner prices
 * remote rows too low to defend that against a discount of ours, which may also change
 * the order of the other joins.  So each table that our plan would read whole instead has
 * to be paid for by others that only our plan asks by key.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/plan/cost/cost.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "named/fdw/fdw.h"

/* Our plan may fetch so many times the rows of PostgreSQL's, and a small source more. */
#define TOLERATED_FACTOR 1.25

/* Adds up the rows that a plan fetches. */
typedef struct Tally
{
	PlannerInfo *root;
	bool is_stocks;
	bool counts_requests; /* or do they cost next to nothing, beside the other plan? */
	double rows;
} Tally;

static bool
is_remote(PlannerInfo *root, RelOptInfo *rel)
{
	return lj_reads_foreign_table(root, rel) &&
		   !(IS_SIMPLE_REL(rel) && rel->fdwroutine != NULL && lj_named_scope(rel));
}

/* Could PostgreSQL's plan for these relations fetch only a part of one? */
bool
lj_stock_may_fetch_a_part(PlannerInfo *root, const List *rels)
{
	foreach_ptr(RelOptInfo, rel, rels)
		if (is_remote(root, rel) &&
			(root->tuple_fraction >= 1 || lj_has_sorted_path(rel) ||
			 list_length(rel->cheapest_parameterized_paths) > 1))
			return true;
	return false;
}

static double
size_of(PlannerInfo *root, RelOptInfo *rel)
{
	const LjRemoteTable *table = lj_notes_on(rel)->remote;

	if (table != NULL)
		return table->rows * Min(rel->rows / Max(rel->tuples, 1), 1);
	return rel->subroot != NULL ? lj_largest_part(root, rel) : rel->rows;
}

/* "wanted" is the share of the path's rows that are read, in each of so many scans. */
static void
add_scan(Tally *tally, Path *path, double wanted, double scans)
{
	RelOptInfo *rel = path->parent;

	if (!bms_equal(PATH_REQ_OUTER(path), rel->lateral_relids))
	{
		lj_notes_on(rel)->stock_loops |= tally->is_stocks;
		tally->rows += scans * (LJ_REQUEST_PRICE + path->rows);
	}
	else if (wanted >= 1 ||
			 (rel->subroot != NULL && 2 * path->startup_cost > path->total_cost))
		tally->rows += size_of(tally->root, rel);
	else
		tally->rows += wanted * rel->rows;
}

static void
add_plan(Tally *tally, Path *path, double wanted, double scans)
{
	const LjPathInfo *info = lj_path_info(path);
	JoinPath *join = (JoinPath *) path;

	check_stack_depth();
	if (!is_remote(tally->root, path->parent))
		return;
	if (IS_SIMPLE_REL(path->parent) || IsA(path, ForeignPath))
		add_scan(tally, path, wanted, scans);
	else if (info != NULL && IsA(path, CustomPath))
	{
		Path *main = linitial(((CustomPath *) path)->custom_paths);
		Path *lookup = lsecond(((CustomPath *) path)->custom_paths);

		add_plan(tally, main, wanted, scans);
		if (info->fetches_much)
			add_plan(tally, lookup, info->start_mode == LJ_MODE_ONCE ? 1 : wanted, scans);
		else if (tally->counts_requests && info->side.foreign)
			tally->rows += wanted * Min(main->rows, size_of(tally->root, lookup->parent));
	}
	else if (IsA(path, MergePath))
	{
		bool keeps_inner = join->jointype == JOIN_RIGHT || join->jointype == JOIN_FULL;
		bool keeps_outer = IS_OUTER_JOIN(join->jointype) && join->jointype != JOIN_RIGHT;

		add_plan(tally, join->outerjoinpath,
				 ((MergePath *) path)->outersortkeys != NIL ? 1 : keeps_outer * wanted,
				 scans);
		add_plan(tally, join->innerjoinpath,
				 ((MergePath *) path)->innersortkeys != NIL ? 1 : keeps_inner * wanted,
				 scans);
	}
	else if (IsA(path, NestPath) || IsA(path, HashPath))
	{
		add_plan(tally, join->outerjoinpath, wanted, scans);
		add_plan(tally, join->innerjoinpath, 1,
				 IsA(path, NestPath) ? Max(wanted * join->outerjoinpath->rows, 1) * scans
									 : scans);
	}
	else
		foreach_ptr(Path, input, lj_path_inputs(path))
			add_plan(tally, input, IsA(path, UniquePath) ? 1 : wanted, scans);
}

/* Does a LIMIT end a plan that is built on this path? */
static bool
is_cut_short(PlannerInfo *root, const Path *path)
{
	return root->tuple_fraction >= 1 && !root->parse->hasAggs &&
		   root->parse->groupClause == NIL &&
		   pathkeys_contained_in(root->query_pathkeys, path->pathkeys);
}

static double
count_rows(Tally tally, Path *path)
{
	double share = Min(tally.root->tuple_fraction / Max(path->rows, 1), 1);

	add_plan(&tally, path, is_cut_short(tally.root, path) ? share : 1, 1);
	return tally.rows;
}

/* Before our paths are made: notes the tables that PostgreSQL's plan asks row by row. */
void
lj_note_stocks_loops(PlannerInfo *root, Path *stock)
{
	count_rows((Tally){root, .is_stocks = true}, stock);
}

bool
lj_fetches_more_than_stock(PlannerInfo *root, Path *ours, Path *stock)
{
	bool only_stock_stops = is_cut_short(root, stock) && !is_cut_short(root, ours);

	return count_rows((Tally){root, .counts_requests = only_stock_stops}, ours) >
		   TOLERATED_FACTOR * count_rows((Tally){root, .is_stocks = true}, stock) +
			   LJ_SMALL_SOURCE_ROWS;
}
