/*
 * members.c
 *		Finds the tables that a relation really scans.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "optimizer/appendinfo.h"
#include "optimizer/clauses.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "utils/syscache.h"

#include "join/plan/planner.h"
#include "named/catalog/own_scan.h"
#include "named/fdw/fdw.h"
#include "source/ask.h"

static List *
find_members(PlannerInfo *root, RelOptInfo *rel, List *members)
{
	RangeTblEntry *rte = root->simple_rte_array[rel->relid];
	ListCell *cell;

	check_stack_depth();
	if (!rte->inh)
	{
		LjMember *member = palloc(sizeof(LjMember));

		*member = (LjMember){
			rel, rte, rel->fdwroutine ? lj_wrapper_of(rte->relid) : lj_local_table};
		return lappend(members, member);
	}
	foreach(cell, root->append_rel_list)
	{
		AppendRelInfo *info = lfirst(cell);
		RelOptInfo *child = root->simple_rel_array[info->child_relid];

		if (info->parent_relid == rel->relid && child && !IS_DUMMY_REL(child))
			members = find_members(root, child, members);
	}
	return members;
}

List *
lj_members_of(PlannerInfo *root, RelOptInfo *rel)
{
	LjNotes *notes = lj_notes_on(rel);

	if (notes->members == NIL)
	{
		MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(rel));

		notes->members = find_members(root, rel, NIL);
		MemoryContextSwitchTo(old);
	}
	return notes->members;
}

static bool
base_reads_foreign_table(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	if (rel == NULL || rel->fdwroutine != NULL)
		return rel != NULL;
	if (root->simple_rte_array[rel->relid]->inh)
		foreach(cell, lj_members_of(root, rel))
			if (base_reads_foreign_table(root, ((LjMember *) lfirst(cell))->rel))
				return true;
	for (int i = 1; rel->subroot && i < rel->subroot->simple_rel_array_size; i++)
		if (base_reads_foreign_table(rel->subroot, rel->subroot->simple_rel_array[i]))
			return true;
	return false;
}

bool
lj_reads_foreign_table(PlannerInfo *root, RelOptInfo *rel)
{
	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (base_reads_foreign_table(root, root->simple_rel_array[i]))
			return true;
	return false;
}

/* Was it never analyzed, and its server not asked for an estimate either? */
bool
lj_size_is_a_guess(const LjMember *member)
{
	HeapTuple tuple;
	bool analyzed;

	if (member->wrapper == lj_local_table || lj_named_scope(member->rel))
		return false;
	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(member->rte->relid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", member->rte->relid);
	analyzed = ((Form_pg_class) GETSTRUCT(tuple))->reltuples >= 0;
	ReleaseSysCache(tuple);
	return !analyzed && !lj_wrapper_estimates(member->wrapper, member->rte->relid);
}

static bool
is_unsized(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, lj_members_of(root, rel))
	{
		LjMember *member = lfirst(cell);
		PlannerInfo *subroot = member->rel->subroot;

		if (member->wrapper->max_keys > 0 && lj_size_is_a_guess(member))
			return true;
		for (int i = 1; subroot && i < subroot->simple_rel_array_size; i++)
			if (subroot->simple_rel_array[i] != NULL &&
				subroot->simple_rel_array[i]->reloptkind == RELOPT_BASEREL &&
				is_unsized(subroot, subroot->simple_rel_array[i]))
				return true;
	}
	return false;
}

/* How many of its base relations have a foreign table of unknown size that takes keys? */
int
lj_count_unsized(PlannerInfo *root, RelOptInfo *rel)
{
	int count = 0;

	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		count += root->simple_rel_array[i] != NULL &&
				 is_unsized(root, root->simple_rel_array[i]);
	return count;
}

/* The rows of the largest relation that one is made of, or is. */
double
lj_largest_part(PlannerInfo *root, RelOptInfo *rel)
{
	double rows = Max(rel->rows, rel->tuples);

	for (int i = -1; IS_JOIN_REL(rel) && (i = bms_next_member(rel->relids, i)) >= 0;)
		if (root->simple_rel_array[i] != NULL)
			rows = Max(rows, lj_largest_part(root, root->simple_rel_array[i]));
	for (int i = 1; rel->subroot && i < rel->subroot->simple_rel_array_size; i++)
		if (rel->subroot->simple_rel_array[i] != NULL)
			rows = Max(rows,
					   lj_largest_part(rel->subroot, rel->subroot->simple_rel_array[i]));
	return rows;
}

bool
lj_has_subplan_filter(RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->baserestrictinfo)
		if (contain_subplans((Node *) lfirst_node(RestrictInfo, cell)->clause))
			return true;
	return false;
}

/* In a request: has one of a relation's tables got the key filter? */
bool
lj_has_key_filter(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	for (int i = -1;
		 lj_plans_request(root) && (i = bms_next_member(rel->relids, i)) >= 0;)
		foreach(cell, root->simple_rel_array[i] != NULL
						  ? root->simple_rel_array[i]->baserestrictinfo
						  : NIL)
			if (lj_filter_columns((Node *) lfirst_node(RestrictInfo, cell)->clause) != 0)
				return true;
	return false;
}

/* Translates expressions on a relation for one of its members. */
List *
lj_translate(PlannerInfo *root, List *exprs, RelOptInfo *rel, Index member)
{
	AppendRelInfo *info;

	if (member == rel->relid)
		return exprs;
	info = root->append_rel_array[member];
	return (List *) adjust_appendrel_attrs(
		root, (Node *) lj_translate(root, exprs, rel, info->parent_relid), 1, &info);
}

bool
lj_has_sorted_path(const RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->pathlist)
		if (((Path *) lfirst(cell))->pathkeys != NIL)
			return true;
	return false;
}

static bool
is_stock_scan(Path *path)
{
	ListCell *cell;

	check_stack_depth();
	if (IsA(path, CustomPath) || !IS_SIMPLE_REL(path->parent))
		return false;
	foreach(cell, lj_path_inputs(path))
	{
		Path *input = lfirst(cell);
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
	ListCell *cell;

	/* Once there is a plan, paths may have been freed. */
	foreach(cell, lj_notes_on(rel)->has_stock_plan ? NIL : rel->pathlist)
		if (!is_stock_scan(lfirst(cell)))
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
	ListCell *cell;

	/* The partitions that have been pruned are not locked, and are to stay so. */
	check_stack_depth();
	if (rte->rtekind == RTE_RELATION && rte->relkind != RELKIND_PARTITIONED_TABLE)
		return lj_has_own_scan(rte->relid);
	foreach(cell, rte->inh ? lj_members_of(root, rel) : NIL)
		if (lj_reads_own_scan(root, ((LjMember *) lfirst(cell))->rel))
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
 * join. And it may move rows, so that it matters whether a side is read before a CTE or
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
