/*
 * custom_path.c
 *		Puts a path of ours in a form that the planner accepts, and knows it again.
 */
#include "postgres.h"

#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "join/plan/join.h"
#include "join/plan/path.h"

/* Above the identifier of any real PlaceHolderVar. */
#define ROW_IDENTITY_PHID 1000000000

/* Returns the stand-in for a row identity column, and any other column as it is. */
Node *
lj_hide_row_identity(PlannerInfo *root, Node *column)
{
	Var *var = (Var *) column;
	RowIdentityVarInfo *info;
	PlaceHolderVar *standin;
	Var *shown;

	if (!IsA(column, Var) || var->varno != ROWID_VAR)
		return column;

	/* Only EXPLAIN ever looks at the expression. */
	info = list_nth(root->row_identity_vars, var->varattno - 1);
	shown = copyObject(info->rowidvar);
	shown->varno = root->parse->resultRelation;

	/* The planner tidies PlaceHolderVars away only if it knows that there are any. */
	root->glob->lastPHId = Max(root->glob->lastPHId, 1);

	standin = makeNode(PlaceHolderVar);
	standin->phexpr = (Expr *) shown;
	standin->phid = ROW_IDENTITY_PHID + var->varattno;
	return (Node *) standin;
}

bool
lj_has_row_identity(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, root->row_identity_vars != NIL ? rel->reltarget->exprs : NIL)
		if (IsA(lfirst(cell), Var) && ((Var *) lfirst(cell))->varno == ROWID_VAR)
			return true;
	return false;
}

/*
 * The row identity columns of a partitioned UPDATE or DELETE may not appear in a scan
 * tuple.  So the join returns stand-ins, under an Append, which takes its child's columns
 * by position, gives them their true names, and vanishes from the finished plan.
 */
static Path *
wrap_row_identity(PlannerInfo *root, Path *path)
{
	ListCell *cell;

	path->pathtarget = copy_pathtarget(path->pathtarget);
	foreach(cell, path->pathtarget->exprs)
		lfirst(cell) = lj_hide_row_identity(root, lfirst(cell));
	return (Path *) create_append_path(root, path->parent, list_make1(path), NIL, NIL,
									   NULL, 0, false, -1);
}

void
lj_add_path(PlannerInfo *root, CustomPath *custom, bool partial)
{
	Path *path = &custom->path;
	RelOptInfo *rel = path->parent;

	if (lj_has_row_identity(root, rel))
		path = wrap_row_identity(root, path);
	if (partial)
		add_partial_path(rel, path);
	else
		add_path(rel, path);
}

/* NULL unless the path is ours. */
LjPathInfo *
lj_path_info(Path *path)
{
	if (IsA(path, AppendPath) && list_length(((AppendPath *) path)->subpaths) == 1)
		path = linitial(((AppendPath *) path)->subpaths);
	if (!IsA(path, CustomPath) ||
		strcmp(((CustomPath *) path)->methods->CustomName, LJ_NODE_NAME) != 0)
		return NULL;
	return linitial(((CustomPath *) path)->custom_private);
}

/* Of those of PostgreSQL's paths that a scan or a join can have. */
List *
lj_path_inputs(Path *path)
{
	switch (nodeTag(path))
	{
		case T_NestPath:
		case T_MergePath:
		case T_HashPath:
			return list_make2(((JoinPath *) path)->outerjoinpath,
							  ((JoinPath *) path)->innerjoinpath);
		case T_AppendPath:
			return ((AppendPath *) path)->subpaths;
		case T_MergeAppendPath:
			return ((MergeAppendPath *) path)->subpaths;
		case T_MaterialPath:
			return list_make1(((MaterialPath *) path)->subpath);
		case T_MemoizePath:
			return list_make1(((MemoizePath *) path)->subpath);
		case T_UniquePath:
			return list_make1(((UniquePath *) path)->subpath);
		case T_GatherPath:
			return list_make1(((GatherPath *) path)->subpath);
		case T_GatherMergePath:
			return list_make1(((GatherMergePath *) path)->subpath);
		case T_ProjectionPath:
			return list_make1(((ProjectionPath *) path)->subpath);
		case T_SortPath:
		case T_IncrementalSortPath:
			return list_make1(((SortPath *) path)->subpath);
		default:
			return NIL;
	}
}
