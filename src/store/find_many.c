/*
 * find_many.c
 *		Finds the rows of many keys at a time.
 *
 * A probe of a large table is two cache misses, a slot and a row.  Working on many keys,
 * one step after the other, lets the processor wait for all of them at once.  The shorter
 * a loop, the more of its loads are under way together.
 */
#include "postgres.h"

#include "store/hash_index.h"

static void
find_many_directly(const LjTable *table, const Datum *values, const bool *nulls,
				   int stride, int count, LjRef *pg_restrict groups)
{
	const LjIndex index = table->index;

	lj_direct_positions(table->key->columns, index.lowest, (uint32) index.size, values,
						nulls, stride, count, groups);
	for (Size i = 0; i < count; i++)
		groups[i] = groups[i] < index.size ? index.direct[groups[i]] : LJ_NO_ROW;
	lj_table_touch(table, groups, count);
}

/*
 * Finds for each hash the first slot that has it or is empty.  Each round takes the
 * unfinished searches one slot further, with no branch that depends on what it finds.
 */
static void
find_candidates(const LjIndex *shared_index, const uint64 *hashes, int count,
				LjRef *pg_restrict groups)
{
	const LjIndex index = *shared_index;
	uint32 positions[LJ_PROBE_BATCH];
	uint16 searches[LJ_PROBE_BATCH];

	for (int i = 0; i < count; i++)
	{
		searches[i] = i;
		positions[i] = lj_home_position(&index, (uint32) hashes[i]);
	}
	for (int left; count > 0; count = left)
	{
		for (int i = 0; i < count; i++)
			lj_memory_touch(&index.slots[positions[i]]);
		left = 0;
		for (int i = 0; i < count; i++)
		{
			int search = searches[i];
			LjSlot slot = index.slots[positions[i]];

			groups[search] = slot.group;
			positions[left] = lj_next_position(&index, positions[i]);
			searches[left] = search;
			left += (slot.hash != (uint32) hashes[search]) & (slot.group != LJ_NO_ROW);
		}
	}
}

/* The kind is a constant at each call, so that the common ones get loops of their own. */
static pg_attribute_always_inline void
find_many_by_hash(LjTable *table, LjKeyKind kind, const Datum *values, const bool *nulls,
				  int stride, int count, LjRef *pg_restrict groups)
{
	uint64 hashes[LJ_PROBE_BATCH];

	lj_key_hash_many(table->key, values, nulls, stride, count, hashes);
	find_candidates(&table->index, hashes, count, groups);
	lj_table_touch(table, groups, count);
	for (Size i = 0; i < count; i++)
	{
		/* A candidate with another key is rare enough to search again from the start. */
		if (groups[i] != LJ_NO_ROW &&
			unlikely(!lj_row_has_key(table, lj_table_resident(table, groups[i]), kind,
									 LJ_MAIN, &values[i * stride], &nulls[i * stride])))
			groups[i] = lj_table_find_by_hash(table, LJ_MAIN, &values[i * stride],
											  &nulls[i * stride]);
	}
}

/*
 * Finds the groups of "count" main keys that lie "stride" values apart, in a table that
 * is not paged.
 */
void
lj_table_find_many(LjTable *table, const Datum *values, const bool *nulls, int stride,
				   int count, LjRef *groups)
{
	Assert(count <= LJ_PROBE_BATCH && table->pager == NULL);
	lj_table_index(table);
	if (table->nrows == 0)
		memset(groups, 0, count * sizeof(LjRef));
	else if (table->index.direct)
		find_many_directly(table, values, nulls, stride, count, groups);
	else if (lj_key_is_integer(table->key))
		find_many_by_hash(table, LJ_KEY_INTEGER, values, nulls, stride, count, groups);
	else if (lj_key_is_one(table->key, LJ_KEY_VARLENA))
		find_many_by_hash(table, LJ_KEY_VARLENA, values, nulls, stride, count, groups);
	else
		find_many_by_hash(table, LJ_KEY_GENERIC, values, nulls, stride, count, groups);
}
