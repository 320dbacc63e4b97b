/*
 * rescans.c
 *		Keeps a nested loop that joins our rows from running its inner side again.
 *
 * The planner leaves out a Materialize if it expects one outer row, or if the inner side
 * seems to cost less than storing its rows.  A path of ours can bring about either, by
 * its price or by the join order that it favors, where PostgreSQL's own plan has no such
 * loop.  Storing the rows costs little, and a wrong guess costs a scan for each row.
 *
 * Loops above a path of ours are changed, and copies of those that give it its main rows.
 * So no plan without such a path is.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/pathnode.h"

#include "join/plan/cost/cost.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"

/* Local rows are not worth a file, which a single outer row would never read. */
static bool
should_store(PlannerInfo *root, Path *inner)
{
	return inner->param_info == NULL && !ExecMaterializesOutput(inner->pathtype) &&
		   !IsA(inner, UniquePath) &&
		   (lj_reads_foreign_table(root, inner->parent) ||
			lj_likely_bytes(inner->rows, inner) <= work_mem * 1024.0);
}

static void
store_inner_side(PlannerInfo *root, JoinPath *loop)
{
	if (should_store(root, loop->innerjoinpath))
		loop->innerjoinpath = (Path *) create_material_path(loop->innerjoinpath->parent,
															loop->innerjoinpath);
}

static Path *
copy_loops(PlannerInfo *root, Path *path)
{
	JoinPath *loop;

	if (!IsA(path, NestPath))
		return path;
	loop = memcpy(palloc(sizeof(NestPath)), path, sizeof(NestPath));
	loop->outerjoinpath = copy_loops(root, loop->outerjoinpath);
	store_inner_side(root, loop);
	return &loop->path;
}

/* Returns whether the path has one of ours. */
static bool
store_inner_sides(PlannerInfo *root, Path *path)
{
	bool has_ours = lj_path_info(path) != NULL;
	List *sides =
		has_ours && IsA(path, CustomPath) ? ((CustomPath *) path)->custom_paths : NIL;

	check_stack_depth();
	if (IsA(path, SubqueryScanPath))
		return store_inner_sides(path->parent->subroot,
								 ((SubqueryScanPath *) path)->subpath);
	if (sides != NIL)
		linitial(sides) = copy_loops(root, linitial(sides));
	foreach_ptr(Path, input, sides != NIL ? sides : lj_path_inputs(path))
		has_ours |= store_inner_sides(root, input);
	if (has_ours && IsA(path, NestPath))
		store_inner_side(root, (JoinPath *) path);
	return has_ours;
}

/* For the result of a join search. */
void
lj_avoid_rescans(PlannerInfo *root, RelOptInfo *rel)
{
	if (!lj_competes() || !enable_material)
		return;
	foreach_ptr(Path, path, list_concat_copy(rel->pathlist, rel->partial_pathlist))
		store_inner_sides(root, path);
}
