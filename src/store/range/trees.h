/*
 * trees.h
 *		Keeps an interval tree for each of some keys.
 *
 * A join plants a tree whole, for a group of its table that has proved long.  A named
 * lookup adds its rows one by one, through range_index.c.
 */
#ifndef LJ_RANGE_TREES_H
#define LJ_RANGE_TREES_H

#include "store/hash_index.h"
#include "store/range/range_tree.h"

/* What is kept for a key, in an "entry". */
typedef enum LjTreeField
{
	LJ_TREE_ROOT,
	LJ_TREE_COUNT /* the owner's */
} LjTreeField;

typedef struct LjTrees
{
	LjForest forest;
	LjTable *entries; /* a key, then its fields */
} LjTrees;

extern void lj_trees_init(LjTrees *trees, LjMemory *node_memory, const Oid *bound_types,
						  LjMemory *entry_memory, LjKey *key, LjTreeField last);
extern LjRef lj_trees_add(LjTrees *trees, const Datum *values, const bool *nulls,
						  LjRef root, uint32 count);
extern void lj_trees_reset(LjTrees *trees);
extern uint64 lj_trees_disk_bytes(const LjTrees *trees);

static inline LjRef
lj_trees_find(LjTrees *trees, const Datum *values, const bool *nulls)
{
	return trees->entries == NULL || trees->entries->nrows == 0
			   ? LJ_NO_ROW
			   : lj_table_find(trees->entries, LJ_LOOKUP, values, nulls);
}

static inline uint32
lj_trees_get(LjTrees *trees, LjRef entry, LjTreeField field)
{
	LjTable *entries = trees->entries;

	return DatumGetUInt32(lj_row_value(entries->layout, lj_table_row(entries, entry),
									   entries->key->ncolumns + (int) field));
}

static inline void
lj_trees_set(LjTrees *trees, LjRef entry, LjTreeField field, uint32 value)
{
	lj_table_update(trees->entries, entry, trees->entries->key->ncolumns + (int) field,
					UInt32GetDatum(value));
}

#endif
