/*
 * prune.c
 *		Keeps requests away from the partitions that the executor has pruned.
 *
 * The lookup side's own plan is our second child.  Whatever it would not read, we do not.
 * Nor a shard that owns none of a scan's keys, where all of those are known.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "join/exec/node.h"

typedef struct Search
{
	bool by_params; /* apply the pruning that depends on them? */
	List *relids;
} Search;

static bool find_tables(PlanState *state, Search *search);

static bool
find_in_subplans(PlanState **subplans, int count, PartitionPruneState *pruning,
				 Search *search)
{
	bool prunes = search->by_params && pruning != NULL && pruning->do_exec_prune;
	Bitmapset *matching = prunes ? lj_matching_subplans(pruning) : NULL;
	bool opaque = false;

	for (int i = 0; i < count && !opaque; i++)
		if (!prunes || bms_is_member(i, matching))
			opaque = find_tables(subplans[i], search);
	bms_free(matching);
	return opaque;
}

/* Lists the tables that a plan would read.  Returns true if there is no telling. */
static bool
find_tables(PlanState *state, Search *search)
{
	AppendState *append = (AppendState *) state;
	MergeAppendState *merge = (MergeAppendState *) state;
	Relation table;

	switch (nodeTag(state))
	{
		case T_AppendState:
			return find_in_subplans(append->appendplans, append->as_nplans,
									append->as_prune_state, search);
		case T_MergeAppendState:
			return find_in_subplans(merge->mergeplans, merge->ms_nplans,
									merge->ms_prune_state, search);
		case T_SeqScanState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
		case T_TidScanState:
		case T_TidRangeScanState:
		case T_ForeignScanState:
			table = ((ScanState *) state)->ss_currentRelation;
			if (table != NULL)
				search->relids = lappend_oid(search->relids, RelationGetRelid(table));
			return table == NULL;
		default:
			return outerPlanState(state) == NULL || innerPlanState(state) != NULL ||
				   find_tables(outerPlanState(state), search);
	}
}

/* The table that a plan reads, if it is sure to read no other; or InvalidOid. */
Oid
lj_only_table_of(PlanState *state)
{
	Search search = {false};

	return !find_tables(state, &search) && list_length(search.relids) == 1
			   ? linitial_oid(search.relids)
			   : InvalidOid;
}

static bool
search_child(const LjNode *node, Search *search)
{
	if (find_tables(node->sides[LJ_LOOKUP].child, search))
		return false;
	list_sort(search->relids, list_oid_cmp);
	return true;
}

static int
compare_with_cell(const void *relid, const void *cell)
{
	return list_oid_cmp(&(ListCell){.oid_value = *(const Oid *) relid}, cell);
}

static bool
was_found(const Search *search, Oid relid)
{
	return search->relids != NIL &&
		   bsearch(&relid, list_head(search->relids), list_length(search->relids),
				   sizeof(ListCell), compare_with_cell) != NULL;
}

/* The table that one of the plan's leaves reads. */
Oid
lj_leaf_table(const Query *leaf)
{
	return linitial_node(RangeTblEntry, leaf->rtable)->relid;
}

/* Those of the plan's leaves that were not pruned when the executor started. */
List *
lj_surviving_leaves(const LjNode *node)
{
	List *planned = node->plan.leaves;
	Search search = {false};
	List *leaves = NIL;
	ListCell *cell;

	if (!search_child(node, &search))
		return planned;
	foreach(cell, planned)
		if (was_found(&search, lj_leaf_table(lfirst(cell))))
			leaves = lappend(leaves, lfirst(cell));
	return leaves;
}

/* Prunes the source by the present parameters. */
void
lj_prune_leaves(LjNode *node)
{
	Search search = {true};

	foreach_ptr(LjLeaf, leaf,
				!node->plan.derived && search_child(node, &search) ? node->source->leaves
																   : NIL)
		leaf->pruned = !was_found(&search, leaf->relid);
	list_free(search.relids);
}

/* Given the rest of this scan's keys, prunes the shards that no key belongs to. */
void
lj_prune_unowned(LjNode *node, LjStash *keys)
{
	LjRef position = LJ_NO_ROW;
	MemoryContext scratch;
	MemoryContext old;
	Datum *values;
	bool *nulls;

	if (!node->side.loads_by_request || !lj_has_unasked_shard(node->source))
		return;
	scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin routing",
									ALLOCSET_SMALL_SIZES);
	old = MemoryContextSwitchTo(scratch);
	while (lj_stash_step(keys, &position, &values, &nulls))
	{
		CHECK_FOR_INTERRUPTS();
		if (!lj_key_is_void(node->key, nulls))
			lj_note_owners(node->source, values, nulls);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);

	foreach_ptr(LjLeaf, leaf, node->source->leaves)
		leaf->pruned |= !leaf->asked;
	node->side.for_one_scan = true;
}

/* For a new scan.  Its parameters will prune the source anew. */
void
lj_prune_undo(LjNode *node)
{
	foreach_ptr(LjLeaf, leaf, node->source != NULL ? node->source->leaves : NIL)
		leaf->pruned = false;
}
