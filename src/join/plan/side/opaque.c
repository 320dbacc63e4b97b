/*
 * opaque.c
 *		Tells which of a query's tables another extension scans in its own way.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "parser/parsetree.h"

#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "named/catalog/own_scan.h"

static bool
is_stock_scan(Path *path)
{
	check_stack_depth();
	if (IsA(path, CustomPath) || !IS_SIMPLE_REL(path->parent))
		return false;
	foreach_ptr(Path, input, lj_path_inputs(path))
	{
		bool appends = IsA(path, AppendPath) || IsA(path, MergeAppendPath);

		if (appends ? input->parent == path->parent || !IS_OTHER_REL(input->parent)
					: input->parent != path->parent)
			return false;
		if (!is_stock_scan(input))
			return false;
	}
	return true;
}

/*
 * Are a base relation's rows just those that its members hold, under their own filters?
 * Only PostgreSQL's own paths show that.  Another extension may keep rows elsewhere, and
 * may have moved a filter there too.
 */
bool
lj_is_scanned_by_stock(RelOptInfo *rel)
{
	/* Once there is a plan, paths may have been freed. */
	foreach_ptr(Path, path, lj_notes_on(rel)->has_stock_plan ? NIL : rel->pathlist)
		if (!is_stock_scan(path))
			return false;
	return true;
}

/*
 * Has a base relation, at any depth, a table that another extension scans?  This is for
 * where no path tells: those of a write show nothing, and a subquery's may have been
 * freed.
 */
bool
lj_reads_own_scan(PlannerInfo *root, RelOptInfo *rel)
{
	const RangeTblEntry *rte = root->simple_rte_array[rel->relid];
	PlannerInfo *subroot = rel->subroot;

	/* The partitions that have been pruned are not locked, and are to stay so. */
	check_stack_depth();
	if (rte->rtekind == RTE_RELATION && rte->relkind != RELKIND_PARTITIONED_TABLE)
		return lj_has_own_scan(rte->relid);
	foreach_ptr(LjMember, member, rte->inh ? lj_members_of(root, rel) : NIL)
		if (lj_reads_own_scan(root, member->rel))
			return true;
	for (int i = 1; subroot && i < subroot->simple_rel_array_size; i++)
		if (subroot->simple_rel_array[i] != NULL &&
			subroot->simple_rel_array[i]->reloptkind == RELOPT_BASEREL &&
			lj_reads_own_scan(subroot, subroot->simple_rel_array[i]))
			return true;
	return false;
}

static bool
has_opaque_cte_target(const PlannerInfo *root)
{
	ListCell *cell;

	while (root->parent_root != NULL)
		root = root->parent_root;
	foreach(cell, root->parse->hasModifyingCTE ? root->parse->cteList : NIL)
	{
		const Query *cte = castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery);
		const RangeTblEntry *rte =
			cte->resultRelation ? rt_fetch(cte->resultRelation, cte->rtable) : NULL;

		if (rte != NULL && rte->relkind == RELKIND_RELATION &&
			lj_has_own_scan(rte->relid))
			return true;
	}
	return false;
}

/*
 * An extension that scans a table in its own way writes it in its own way too.  It may
 * read the plan below the write for which rows are meant, and knows no join of ours for a
 * join.  And it may move rows, so that it matters whether a side is read before a CTE or
 * after.
 */
bool
lj_joins_opaque_target(PlannerInfo *root, const RelOptInfo *join)
{
	int index = root->parse->resultRelation;

	return has_opaque_cte_target(root) ||
		   (index != 0 && bms_is_member(index, lj_base_relids(join)) &&
			lj_reads_own_scan(root, root->simple_rel_array[index]));
}
