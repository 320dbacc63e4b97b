/*
 * hash_index.h
 *		Finds a table's rows by key.
 */
#ifndef LJ_HASH_INDEX_H
#define LJ_HASH_INDEX_H

#include "store/table.h"

extern void lj_table_index(LjTable *table);
extern void lj_table_index_complete(LjTable *table);
extern LjRef lj_table_find_by_hash(LjTable *table, LjSide side, const Datum *values,
								   const bool *nulls);
extern void lj_table_find_many(LjTable *table, const Datum *values, const bool *nulls,
							   int stride, int count, LjRef *groups);
extern LjRef lj_table_next_group(LjTable *table, uint64 *position);
extern void lj_table_remove(LjTable *table, LjRef group, LjRowTest remove, void *arg);

/* Integer keys are indexed directly if at least one value in this many is used. */
#define LJ_DENSE_SPREAD 4

static inline uint64
lj_home_position(const LjIndex *index, uint32 hash)
{
	return (hash * index->size) >> 32;
}

static inline uint64
lj_next_position(const LjIndex *index, uint64 position)
{
	return position + 1 == index->size ? 0 : position + 1;
}

static inline bool
lj_index_is_current(const LjTable *table)
{
	return table->index.sound && table->index.newest == table->newest;
}

/* Where an integer lies in a direct index: outside it, if not below its size. */
static inline uint64
lj_direct_position(const LjTable *table, LjSide side, Datum value)
{
	return (uint64) lj_key_integer(&table->key->columns[0], side, value) -
		   (uint64) table->index.lowest;
}

static inline LjRef
lj_direct_find(const LjTable *table, LjSide side, Datum value, bool isnull)
{
	uint64 position = lj_direct_position(table, side, value);

	return position < table->index.size && !isnull ? table->index.direct[position]
												   : LJ_NO_ROW;
}

/* Returns the group of a key that has the given side's types, or LJ_NO_ROW. */
static inline LjRef
lj_table_find(LjTable *table, LjSide side, const Datum *values, const bool *nulls)
{
	if (table->index.direct != NULL && lj_index_is_current(table))
		return lj_direct_find(table, side, values[0], nulls[0]);
	return lj_table_find_by_hash(table, side, values, nulls);
}

#endif
