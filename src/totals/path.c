/*
 * path.c
 *		Puts a LookupTotals above each path that groups rows here.
 *
 * It has that path's cost, so the planner's choices are those that it would have made
 * without it.  A path that the wrapper sends whole stays as it is.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "totals/run.h"

static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist,
		  List *clauses, List *plans)
{
	CustomScan *scan = makeNode(CustomScan);

	scan->methods = &lj_totals_methods;
	scan->custom_plans = plans;
	scan->custom_private = path->custom_private;
	scan->custom_scan_tlist = copyObject(tlist);
	scan->scan.plan.targetlist = tlist;
	return &scan->scan.plan;
}

static const CustomPathMethods methods = {LJ_TOTALS_NAME, make_plan};

static bool
groups_here(const Path *path)
{
	return path->pathtype == T_Agg || path->pathtype == T_Group ||
		   path->pathtype == T_Unique;
}

static SortGroupClause *
find_sort_clause(PlannerInfo *root, const Query *grouping, const PathKey *key)
{
	foreach_ptr(SortGroupClause, clause, grouping->groupClause)
	{
		const EquivalenceMember *member = find_ec_member_matching_expr(
			key->pk_eclass,
			(Expr *) get_sortgroupclause_expr(clause, root->processed_tlist), NULL);

		if (member != NULL)
			return lj_make_sort_clause(key, member, clause->tleSortGroupRef);
	}
	return NULL;
}

/* An enclosing query's test of row_number() may end a window, as a LIMIT would. */
static bool
may_window_stop(const PlannerInfo *root)
{
	for (; root->parent_root != NULL; root = root->parent_root)
		if (root->parse->hasWindowFuncs &&
			root->parent_root->parse->jointree->quals != NULL)
			return true;
	return false;
}

/* The node keeps a path's order, as far as that is by the keys of the groups. */
static Path *
wrap_path(PlannerInfo *root, Path *path, LjTotalsPlan plan)
{
	CustomPath *custom = makeNode(CustomPath);

	plan.grouping = copyObject(plan.grouping);
	foreach_ptr(const PathKey, key, path->pathkeys)
	{
		SortGroupClause *clause = find_sort_clause(root, plan.grouping, key);

		if (clause == NULL)
			break;
		plan.grouping->sortClause = lappend(plan.grouping->sortClause, clause);
	}
	plan.may_stop = (lj_find_demand(root) == LJ_DEMAND_SOME || may_window_stop(root)) &&
					2 * path->startup_cost < path->total_cost;

	custom->path = *path;
	custom->path.type = T_CustomPath;
	custom->path.pathtype = T_CustomScan;
	custom->path.parallel_safe = false;
	custom->path.pathkeys =
		list_truncate(list_copy(path->pathkeys), list_length(plan.grouping->sortClause));
	custom->custom_paths = list_make1(path);
	custom->custom_private = lj_totals_plan_write(plan);
	custom->methods = &methods;
	return &custom->path;
}

/* A test for the commonest queries, which is quicker than a survey. */
static bool
has_only_local_tables(const PlannerInfo *root)
{
	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		const RelOptInfo *rel = root->simple_rel_array[i];

		if (rel != NULL && (rel->fdwroutine != NULL || rel->subroot != NULL))
			return false;
	}
	return true;
}

/* A DISTINCT counts if it takes the rows of the joins as they are. */
static bool
is_grouping(const Query *query, UpperRelationKind stage, const RelOptInfo *input)
{
	return !query->hasTargetSRFs && !IS_UPPER_REL(input) && !IS_OTHER_REL(input) &&
		   (stage != UPPERREL_DISTINCT || !query->hasDistinctOn);
}

/* For the hook of an upper relation's paths, at the stage of groups or of DISTINCT. */
void
lj_add_totals_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
					RelOptInfo *output)
{
	const PathTarget *target = NULL;
	LjTotalsPlan *plan;
	ListCell *cell;

	if (has_only_local_tables(root) || !is_grouping(root->parse, stage, input) ||
		!lj_may_total(root) || root->hasPseudoConstantQuals || lj_is_correlated(root) ||
		IS_DUMMY_REL(input))
		return;
	foreach_ptr(const Path, path, output->pathlist)
		if (groups_here(path))
			target = path->pathtarget;
	if (target == NULL || (plan = lj_describe_totals(root, input, target,
													 stage == UPPERREL_DISTINCT)) == NULL)
		return;
	plan->is_forced = lj_totals_mode == LJ_TOTALS_ALWAYS;
	plan->is_in_request = lj_plans_request(root);

	/* A request without a join runs its scans itself, but not through this node. */
	if (plan->is_in_request && plan->steps == NIL)
		return;
	if ((!plan->is_forced && plan->most_rows < LJ_LEAST_TOTALLED_ROWS) ||
		!lj_arrange_totals(lj_create_run(*plan)))
		return;
	foreach(cell, output->pathlist)
	{
		Path *path = lfirst(cell);

		if (groups_here(path) && equal(path->pathtarget->exprs, target->exprs))
			lfirst(cell) = wrap_path(root, path, *plan);
	}
}
