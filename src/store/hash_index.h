/*
 * hash_index.h
 *		Finds a table's rows by key.
 */
#ifndef LJ_STORE_HASH_INDEX_H
#define LJ_STORE_HASH_INDEX_H

#include "store/table.h"

/* hash_index.c */
extern void lj_table_index(LjTable *table);
extern void lj_table_index_complete(LjTable *table);
extern LjRef lj_table_find_by_hash(LjTable *table, LjSide side, const Datum *values,
								   const bool *nulls);
extern LjRef lj_table_next_group(LjTable *table, uint64 *position);
extern void lj_table_remove(LjTable *table, LjRef group, LjRowTest remove, void *arg);
extern bool lj_table_index_after(LjTable *table, const LjIndex *old, const LjRef *dropped,
								 Size count);

/* find_many.c */
extern void lj_table_find_many(LjTable *table, const Datum *values, const bool *nulls,
							   int stride, int count, LjRef *groups);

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

/* The same for main keys that lie "stride" values apart.  Outside it is at its size. */
static inline void
lj_direct_positions(const LjKeyColumn *key, int64 lowest, uint32 size,
					const Datum *values, const bool *nulls, Size stride, int count,
					uint32 *pg_restrict positions)
{
	for (Size i = 0; i < count; i++)
	{
		uint64 position =
			(uint64) lj_key_integer(key, LJ_MAIN, values[i * stride]) - lowest;

		positions[i] = nulls[i * stride] ? size : Min(position, size);
	}
}

/* The kind is that of a key of one column that is never NULL, or LJ_KEY_GENERIC. */
static pg_attribute_always_inline bool
lj_row_has_key(const LjTable *table, const LjRow *row, LjKeyKind kind, LjSide side,
			   const Datum *values, const bool *nulls)
{
	const LjKeyColumn *column = &table->key->columns[0];

	if (kind == LJ_KEY_INTEGER)
		return !nulls[0] && lj_key_integer(column, side, values[0]) ==
								lj_key_integer(column, table->side,
											   lj_row_value(table->layout, row, 0));
	if (kind == LJ_KEY_VARLENA && !nulls[0] &&
		lj_are_same_short(values[0], lj_row_value(table->layout, row, 0)))
		return true;
	return lj_key_equal_row(table->key, side, values, nulls, table->side, table->layout,
							row);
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
