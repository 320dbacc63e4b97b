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
#include "utils/syscache.h"

#include "join/plan/side/side.h"
#include "named/fdw/fdw.h"
#include "source/ask.h"

static List *
find_members(PlannerInfo *root, RelOptInfo *rel, List *members)
{
	RangeTblEntry *rte = root->simple_rte_array[rel->relid];

	check_stack_depth();
	if (!rte->inh)
	{
		LjMember *member = palloc(sizeof(LjMember));

		*member = (LjMember){
			rel, rte, rel->fdwroutine ? lj_wrapper_of(rte->relid) : lj_local_table};
		return lappend(members, member);
	}
	foreach_ptr(AppendRelInfo, info, root->append_rel_list)
	{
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
	if (rel == NULL || rel->fdwroutine != NULL)
		return rel != NULL;
	if (root->simple_rte_array[rel->relid]->inh)
		foreach_ptr(LjMember, member, lj_members_of(root, rel))
			if (base_reads_foreign_table(root, member->rel))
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
lj_size_of_table_is_a_guess(Oid relid, const LjWrapper *wrapper)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool analyzed;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	analyzed = ((Form_pg_class) GETSTRUCT(tuple))->reltuples >= 0;
	ReleaseSysCache(tuple);
	return !analyzed && !lj_wrapper_estimates(wrapper, relid);
}

bool
lj_size_is_a_guess(const LjMember *member)
{
	return member->wrapper != lj_local_table && !lj_named_scope(member->rel) &&
		   lj_size_of_table_is_a_guess(member->rte->relid, member->wrapper);
}

static bool
is_unsized(PlannerInfo *root, RelOptInfo *rel)
{
	foreach_ptr(LjMember, member, lj_members_of(root, rel))
	{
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
	foreach_ptr(RestrictInfo, info, rel->baserestrictinfo)
		if (contain_subplans((Node *) info->clause))
			return true;
	return false;
}

/* In a request: has one of a relation's tables got the key filter? */
bool
lj_has_key_filter(PlannerInfo *root, RelOptInfo *rel)
{
	for (int i = -1;
		 lj_plans_request(root) && (i = bms_next_member(rel->relids, i)) >= 0;)
		foreach_ptr(RestrictInfo, info,
					root->simple_rel_array[i] != NULL
						? root->simple_rel_array[i]->baserestrictinfo
						: NIL)
			if (lj_filter_columns((Node *) info->clause) != 0)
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
	foreach_ptr(Path, path, rel->pathlist)
		if (path->pathkeys != NIL)
			return true;
	return false;
}
