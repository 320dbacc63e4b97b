/*
 * page.c
 *		Under ORDER BY and LIMIT, puts the main side in order before a foreign table is
 *		joined, so that only the keys of the page are asked for.
 *
 * If no join of the query can drop a main row, the page is made of the first main rows,
 * and the rest are cut off below the join.  Whatever plan is built on that has the same
 * answer.  Otherwise all main rows are sorted, and the join goes through them until the
 * LIMIT stops it.  If that is late, auto turns to a load as it always does, and the sort
 * is all that has been lost.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "utils/fmgroids.h"

#include "compat.h"
#include "join/plan/cost/cost.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "prices.h"
#include "safety/expression.h"
#include "safety/plan/hazards.h"

/* For a LIMIT or OFFSET that is a parameter. */
#define GUESSED_PAGE_ROWS 100

/* A join reads no more of a page at once, in case its caller stops even sooner. */
#define MOST_FIRST_ROWS 1000

/* A join that may stop reads up to so many times the main rows that it needs. */
#define READ_AHEAD 5

/* So many rows are sorted on disk in the time of one remote row. */
#define SPILLED_ROWS_PER_REMOTE 4

/* An incremental sort is as good as a full one unless it starts in this part of it. */
#define EARLY_START 0.1

/* The rows up to the end of the page, or 0 if the query level has none. */
static double
count_page_rows(PlannerInfo *root)
{
	const Query *query = root->parse;
	Const *count = (Const *) query->limitCount;

	if (count == NULL || (IsA(count, Const) && count->constisnull) ||
		root->sort_pathkeys == NIL || query->hasAggs || query->hasWindowFuncs ||
		query->hasTargetSRFs || root->hasHavingQual || query->groupClause != NIL ||
		query->groupingSets != NIL || query->distinctClause != NIL)
		return 0;
	return root->limit_tuples > 0 ? root->limit_tuples : GUESSED_PAGE_ROWS;
}

/* The join passes no sort key on, so the select list computes it again. */
static bool
may_compute_twice(const PathKey *key)
{
	foreach_ptr(EquivalenceMember, member, key->pk_eclass->ec_members)
		if (!lj_may_repeat_elsewhere(member->em_expr))
			return false;
	return true;
}

/* As much of the query's order as a relation has the columns for. */
static List *
find_order(PlannerInfo *root, RelOptInfo *rel)
{
	List *order = NIL;

	foreach_ptr(PathKey, key, root->sort_pathkeys)
	{
		if (!may_compute_twice(key) ||
			!relation_can_be_sorted_early(root, rel, key->pk_eclass, false))
			break;
		order = lappend(order, key);
	}
	return order;
}

/* PostgreSQL joins all rows before it sorts them, and each may leave a trace. */
static bool
joining_has_effects(PlannerInfo *root)
{
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
		if (lj_hazards_of(root, root->simple_rel_array[i]) & LJ_HAZARD_LASTING)
			return true;
	return false;
}

/* Is there a page whose first rows the main side of this join could name? */
bool
lj_has_page(const LjJoin *join)
{
	PlannerInfo *root = join->root;

	return count_page_rows(root) > 0 && !join->unique_main && !IS_OTHER_REL(join->rel) &&
		   bms_is_empty(join->rel->lateral_relids) &&
		   lj_reads_foreign_table(root, join->lookup) && !lj_is_correlated(root) &&
		   !lj_survey_level(root)->locks_foreign && find_order(root, join->main) != NIL &&
		   !joining_has_effects(root);
}

/* And is there no condition on it other than that join's? */
static bool
is_left_joined(PlannerInfo *root, const RelOptInfo *rel, Relids main)
{
	if (rel->has_eclass_joins)
		return false;
	foreach_ptr(RestrictInfo, clause, rel->joininfo)
		if (clause->is_pushed_down && !clause->pseudoconstant)
			return false;
	foreach_ptr(SpecialJoinInfo, join, root->join_info_list)
		if (join->jointype == JOIN_LEFT &&
			bms_is_subset(rel->relids, join->syn_righthand) &&
			!bms_overlap(main, join->syn_righthand))
			return true;
	return false;
}

/* Does each row of a relation give the query at least one? */
static bool
keeps_every_row(PlannerInfo *root, const RelOptInfo *main)
{
	foreach_ptr(SpecialJoinInfo, join, root->join_info_list)
		if (join->jointype == JOIN_FULL)
			return false;
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
		if (!bms_is_member(i, main->relids) &&
			!is_left_joined(root, root->simple_rel_array[i], main->relids))
			return false;
	return true;
}

static bool
may_cut(PlannerInfo *root, const RelOptInfo *main, const List *order)
{
	const Query *query = root->parse;

	return list_length(order) == list_length(root->sort_pathkeys) &&
		   query->limitOption != LIMIT_OPTION_WITH_TIES && query->rowMarks == NIL &&
		   lj_may_repeat_elsewhere(list_make2(query->limitCount, query->limitOffset)) &&
		   keeps_every_row(root, main);
}

static Node *
make_number(int64 value)
{
	return (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
							  Int64GetDatum(value), false, FLOAT8PASSBYVAL);
}

static Node *
call(Oid function, Node *left, Node *right)
{
	return (Node *) makeFuncExpr(function, INT8OID, list_make2(left, right), InvalidOid,
								 InvalidOid, COERCE_EXPLICIT_CALL);
}

/* LIMIT plus OFFSET, without overflow.  The query's own Limit refuses a negative one. */
static Node *
make_page_end(const Query *query)
{
	Node *most = make_number(PG_INT64_MAX / 2);
	CoalesceExpr *offset = makeNode(CoalesceExpr);

	if (query->limitOffset == NULL)
		return copyObject(query->limitCount);
	offset->coalescetype = INT8OID;
	offset->args = list_make2(copyObject(query->limitOffset), make_number(0));
	offset->location = -1;
	return call(F_INT8PL, call(F_INT8SMALLER, copyObject(query->limitCount), most),
				call(F_INT8SMALLER, (Node *) offset, most));
}

static Path *
cut(PlannerInfo *root, Path *path, double rows)
{
	path = (Path *) create_limit_path(root, path->parent, path, NULL,
									  make_page_end(root->parse), LIMIT_OPTION_COUNT, 0,
									  (int64) Min(rows, path->rows));
	path->parallel_safe = false;
	return path;
}

/* PostgreSQL computes the ORDER BY only for the rows that its joins leave. */
static bool
may_sort_in_vain(const List *order)
{
	foreach_ptr(PathKey, key, order)
		foreach_ptr(EquivalenceMember, member, key->pk_eclass->ec_members)
			if (!lj_may_compute_in_vain(member->em_expr))
				return false;
	return true;
}

/* Would the rows that a page leaves on the server pay for sorting the whole main side? */
static bool
sort_pays(const LjJoin *join, Path *main)
{
	RelOptInfo *lookup = join->lookup;
	double bytes = main->rows * (main->pathtarget->width + 2 * SizeofHeapTupleHeader);
	bool spills = bytes > work_mem * 1024.0;
	double rows;

	if (!join->side.filters || join->clauses.keys == NIL ||
		(lookup->baserestrictinfo != NIL && lj_stock_loop_is_near(lookup, join->main)))
		return false;
	rows = lj_likely_rows(join);
	if (isinf(rows) && spills)
		return false;
	if (!join->side.size_known && lookup->tuples > 0)
		rows *= lookup->rows / lookup->tuples;
	if (join->clauses.arms == NIL)
		rows = Min(rows,
				   lj_count_keys(join, main, NULL) * Max(lj_count_duplicates(join), 1));
	return main->rows <=
		   rows * (spills ? SPILLED_ROWS_PER_REMOTE : LJ_LOCAL_ROWS_PER_REMOTE);
}

static Cost
cost_of_first(const Path *path, double rows)
{
	return path->startup_cost +
		   (path->total_cost - path->startup_cost) * Min(rows / path->rows, 1);
}

static Path *
better(Path *best, Path *other, double rows)
{
	if (best == NULL || lj_disabled_nodes(other) < lj_disabled_nodes(best))
		return other;
	return lj_disabled_nodes(other) == lj_disabled_nodes(best) &&
				   cost_of_first(other, rows) < cost_of_first(best, rows)
			   ? other
			   : best;
}

/*
 * A planner that takes the lookup side for tiny sees nothing that a sort could save.  The
 * real sizes have shown that it pays, so it goes free.
 */
static Path *
sort_all(const LjJoin *join, List *order)
{
	Path *main = join->main->cheapest_total_path;
	Path *sort = (Path *) create_sort_path(join->root, join->main, main, order, -1);

	if (!join->side.size_known && enable_sort)
	{
		sort->total_cost -= sort->startup_cost - main->total_cost;
		sort->startup_cost = main->total_cost;
	}
	return sort;
}

/* The best way to the main side's first rows that does not sort all of them, or NULL. */
static Path *
find_presorted(const LjJoin *join, List *order, double rows, bool may_sort)
{
	Path *best = NULL;

	foreach_ptr(Path, path, join->main->pathlist)
	{
		int sorted;

		if (path->param_info != NULL ||
			(IsA(path, NestPath) && lj_competes() &&
			 lj_stock_loop_is_doubtful(join, (JoinPath *) path)))
			continue;
		if (!pathkeys_count_contained_in(order, path->pathkeys, &sorted))
		{
			if (sorted == 0 || !may_sort || !enable_incremental_sort)
				continue;
			path = (Path *) create_incremental_sort_path(join->root, join->main, path,
														 order, sorted, rows);
			if (path->startup_cost > EARLY_START * path->total_cost)
				continue;
		}
		best = better(best, path, rows);
	}
	return best;
}

/* Sets join->page, and returns the main side's path for it; or NULL if there is none. */
Path *
lj_make_page_path(LjJoin *join)
{
	PlannerInfo *root = join->root;
	Path *whole = join->main->cheapest_total_path;
	List *order = find_order(root, join->main);
	LjPage *page = &join->page;
	bool may_sort;
	Path *best;
	const LjPathInfo *below;

	page->is_cut = may_cut(root, join->main, order);
	page->rows = clamp_row_est(count_page_rows(root) *
							   (page->is_cut ? 1 : join->main->rows / join->rel->rows));
	if (page->rows * (page->is_cut ? 1 : READ_AHEAD) >= join->main->rows)
		return NULL;
	may_sort = page->is_cut || may_sort_in_vain(order);
	best = find_presorted(join, order, page->rows, may_sort);

	/* To sort a foreign table here would fetch all of it, whatever the estimates say. */
	if (page->is_cut && (best == NULL || !lj_reads_foreign_table(root, join->main)))
		best = better(
			best, (Path *) create_sort_path(root, join->main, whole, order, page->rows),
			page->rows);
	else if (best == NULL && may_sort && sort_pays(join, whole))
		best = sort_all(join, order);
	if (best == NULL)
		return NULL;

	page->order = order;
	page->first_rows = (int) Min(count_page_rows(root), MOST_FIRST_ROWS);
	below = lj_path_info(best);
	page->is_sorted = IsA(best, SortPath) || (below != NULL && below->page.is_sorted);
	if (page->is_cut)
		return below != NULL && below->page.is_cut ? best : cut(root, best, page->rows);
	return lj_may_read_ahead(join) || page->rows * LJ_REQUEST_PRICE < join->main->rows
			   ? best
			   : NULL;
}

/* Only a main side that comes in order lets a nested loop stop at the end of the page. */
static bool
stock_may_loop(const LjJoin *join, Path *lookup)
{
	Path *probe = lj_stock_loop_path(join->main, join->lookup);
	double rows = join->page.is_sorted ? join->main->rows : join->page.rows;

	return probe != NULL &&
		   LJ_HASH_JOIN_SHARE * rows * probe->total_cost <
			   join->main->cheapest_total_path->total_cost + lookup->total_cost;
}

/*
 * As lj_cost_path(), for a join that has a page.  It starts as the page's rows alone
 * would have it.  Returns the part of the main side that those are.
 */
Path *
lj_cost_page(const LjJoin *join, Path *path, Path *main, Path *lookup, LjPathInfo *info)
{
	double share = (join->page.is_cut ? main->rows : join->page.rows) / join->main->rows;
	Path *part = makeNode(Path);
	Path first = *path;

	info->page = join->page;
	info->stock_may_loop = stock_may_loop(join, lookup);
	*part = *main;
	part->type = T_Path;
	part->pathtype = T_Limit;
	if (!join->page.is_cut)
	{
		part->rows = join->page.rows;
		part->total_cost = cost_of_first(main, part->rows);
		lj_cost_path(join, path, main, lookup, info);
	}
	first.rows = clamp_row_est(path->rows * share);
	lj_cost_path(join, &first, part, lookup, info);
	if (join->page.is_cut)
		*path = first;
	path->startup_cost = first.total_cost;
	path->total_cost = Max(path->total_cost, path->startup_cost);
	return part;
}
