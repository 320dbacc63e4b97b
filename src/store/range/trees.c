/*
 * trees.c
 *		Keeps an interval tree for each of some keys.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "store/range/trees.h"

#define MAX_FIELDS (LJ_TREE_COUNT + 1)

/* The forest must have its orders.  Entries have the fields up to "last". */
void
lj_trees_init(LjTrees *trees, LjMemory *node_memory, const Oid *bound_types,
			  LjMemory *entry_memory, LjKey *key, LjTreeField last)
{
	Assert(trees->forest.order[LJ_START] != NULL);
	lj_forest_init(&trees->forest, node_memory, bound_types);
	trees->entries =
		lj_table_create(entry_memory, key, LJ_LOOKUP,
						lj_key_layout(key, LJ_LOOKUP, (int) last + 1, INT4OID));
}

/* For a key that has no entry.  Returns LJ_NO_ROW if memory is full. */
LjRef
lj_trees_add(LjTrees *trees, const Datum *values, const bool *nulls, LjRef root,
			 uint32 count)
{
	Size nkeys = trees->entries->key->ncolumns;
	Datum row[LJ_MAX_KEY_COLUMNS + MAX_FIELDS];
	bool row_nulls[LJ_MAX_KEY_COLUMNS + MAX_FIELDS] = {0};

	memcpy(row, values, nkeys * sizeof(Datum));
	memcpy(row_nulls, nulls, nkeys);
	row[nkeys + LJ_TREE_ROOT] = UInt32GetDatum(root);
	row[nkeys + LJ_TREE_COUNT] = UInt32GetDatum(count);
	return lj_table_append(trees->entries, row, row_nulls);
}

void
lj_trees_reset(LjTrees *trees)
{
	lj_table_reset(trees->forest.nodes);
	lj_table_reset(trees->entries);
}

uint64
lj_trees_disk_bytes(const LjTrees *trees)
{
	return lj_table_disk_bytes(trees->forest.nodes) + lj_table_disk_bytes(trees->entries);
}
