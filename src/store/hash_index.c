/*
 * hash_index.c
 *		Builds and mends a table's index, and finds the rows of one key.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "store/hash_index.h"

#define MIN_SLOTS 16

/* An index of so few rows fits the processor's cache even if it is mostly empty. */
#define SMALL_TABLE_ROWS 16384

/* To read and write a page takes as long as to hash so many rows of a paged table. */
#define ROWS_PER_PAGE_IO 32

static inline LjSlot
get_slot(const LjIndex *index, uint64 position)
{
	LjSlot slot;

	if (likely(index->slots != NULL))
		return index->slots[position];
	lj_pager_read(index->pager, position * sizeof(LjSlot), &slot, sizeof(slot));
	return slot;
}

static inline void
set_slot(LjIndex *index, uint64 position, LjSlot slot)
{
	if (likely(index->slots != NULL))
		index->slots[position] = slot;
	else
		lj_pager_write(index->pager, position * sizeof(LjSlot), &slot, sizeof(slot));
}

/* Moves on to the first slot that has this hash or is empty, and returns its group. */
static inline LjRef
find_candidate(const LjIndex *index, uint32 hash, uint64 *position)
{
	for (;; *position = lj_next_position(index, *position))
	{
		LjSlot slot = get_slot(index, *position);

		if (slot.hash == hash || slot.group == LJ_NO_ROW)
			return slot.group;
	}
}

/* Returns a key's group if it has one, and the slot where that is or would be. */
static LjRef
find_slot(LjTable *table, LjSide side, const Datum *values, const bool *nulls,
		  uint32 hash, uint64 *position)
{
	LjKeyKind kind = lj_key_is_integer(table->key) ? LJ_KEY_INTEGER : LJ_KEY_GENERIC;

	for (*position = lj_home_position(&table->index, hash);;
		 *position = lj_next_position(&table->index, *position))
	{
		LjRef group = find_candidate(&table->index, hash, position);

		if (group == LJ_NO_ROW ||
			lj_row_has_key(table, lj_table_row(table, group), kind, side, values, nulls))
			return group;
		CHECK_FOR_INTERRUPTS();
	}
}

static void
allocate_slots(LjTable *table, uint64 nslots)
{
	LjIndex *index = &table->index;

	index->slots = lj_memory_alloc(table->context, nslots * sizeof(LjSlot));
	index->bytes = nslots * sizeof(LjSlot);
	lj_memory_clear(index->slots, index->bytes);
}

/* Splits a paged table's memory: up to three quarters for slots, the rest for rows. */
static uint64
create_paged_slots(LjTable *table, uint64 wanted, uint64 least)
{
	LjIndex *index = &table->index;
	Size most = table->share / 4 * 3;
	uint64 nslots = wanted;

	lj_pager_set_cache(table->pager, 0);
	if (least * sizeof(LjSlot) <= most)
	{
		nslots = Min(wanted, most / sizeof(LjSlot));
		allocate_slots(table, nslots);
		lj_pager_set_cache(table->pager, table->share - index->bytes);
	}
	else
	{
		index->pager = lj_pager_create(table->context, table->memory->lasting);
		lj_pager_extend(index->pager, nslots * sizeof(LjSlot));
		lj_pager_set_cache(index->pager, table->share / 2);
		lj_pager_set_cache(table->pager, table->share / 2);
	}
	return nslots;
}

/* Makes empty slots: this many for each row, if memory allows. */
static void
create_slots(LjTable *table, int slots_per_row)
{
	uint64 least = table->nrows * LJ_INDEX_BYTES_PER_ROW / sizeof(LjSlot) + MIN_SLOTS;
	uint64 nslots = Min(Max(table->nrows * slots_per_row, least), PG_UINT32_MAX);

	if (table->pager)
		nslots = create_paged_slots(table, nslots, least + least / 8);
	else
	{
		/* Leave the rows that are still to come their part of the memory. */
		Size room = lj_memory_room(table->memory);
		uint64 most_rows = (table->bytes + room) /
						   (table->bytes / Max(table->nrows, 1) + LJ_INDEX_BYTES_PER_ROW);
		uint64 most = Min(most_rows * LJ_INDEX_BYTES_PER_ROW, room) / sizeof(LjSlot);

		nslots = Max(Min(nslots, most), least);
		allocate_slots(table, nslots);
	}
	table->index.size = nslots;
	table->index.capacity = nslots * sizeof(LjSlot) / LJ_INDEX_BYTES_PER_ROW;
}

/* Makes a row the last of a group, or the only row of a new one. */
static inline void
join_group(LjTable *table, LjRef ref, LjRef group)
{
	LjRow header = lj_table_header(table, ref);

	header.next = ref;
	header.last = true;
	if (group != LJ_NO_ROW)
	{
		LjRow before = lj_table_header(table, group);

		table->index.has_groups = true;
		header.next = before.next;
		before.next = ref;
		before.last = false;
		lj_table_set_header(table, group, before);
	}
	lj_table_set_header(table, ref, header);
}

static void
link_row(LjTable *table, LjRef ref, uint32 hash)
{
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];
	const LjRow *row = lj_table_row(table, ref);
	uint64 position;
	LjRef group = LJ_NO_ROW;

	/* Comparing reads other rows, and a paged table has room for only one. */
	if (table->pager)
		row = memcpy(lj_row_buffer_get(&table->linking, lj_row_size(row)), row,
					 lj_row_size(row));
	lj_row_deform(table->layout, row, table->key->ncolumns, values, nulls);
	if (!lj_key_is_void(table->key, nulls))
	{
		group = find_slot(table, table->side, values, nulls, hash, &position);
		set_slot(&table->index, position, (LjSlot){hash, ref});
	}
	join_group(table, ref, group);
}

/*
 * Links the next few rows that the index lacks, whose slots the processor can then wait
 * for at once.  Returns false if there were none.
 */
static bool
link_some_rows(LjTable *table)
{
	LjIndex *index = &table->index;
	LjRef refs[LJ_PROBE_BATCH];
	uint32 hashes[LJ_PROBE_BATCH];
	int most = table->pager ? 1 : LJ_PROBE_BATCH;
	int count = 0;
	LjRef ref = index->newest;

	while (count < most && (ref = lj_table_scan(table, ref)) != LJ_NO_ROW)
	{
		refs[count] = ref;
		hashes[count] = lj_key_hash_row(table->key, table->side, table->layout,
										lj_table_row(table, ref));
		count++;
	}
	for (int i = 0; index->slots && i < count; i++)
		lj_memory_touch(&index->slots[lj_home_position(index, hashes[i])]);
	for (int i = 0; i < count; i++)
		link_row(table, refs[i], hashes[i]);
	index->newest = count < most ? table->newest : ref;
	return count > 0;
}

/*
 * Slots in a file cost a read and a write for each row.  If that is cheaper, this fills
 * as many as their cache holds at a time, with a scan of the rows for each such stretch.
 */
static void
link_by_stretches(LjTable *table)
{
	LjIndex *index = &table->index;
	uint64 stretch = lj_pager_cached_bytes(index->pager) / sizeof(LjSlot);
	uint64 scan_cost = table->nrows / ROWS_PER_PAGE_IO + table->end / LJ_PAGE_BYTES;

	if ((index->size / stretch + 1) * scan_cost > table->nrows)
		return;
	for (uint64 start = 0; start < index->size; start += stretch)
		for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
		{
			uint32 hash = lj_key_hash_row(table->key, table->side, table->layout,
										  lj_table_row(table, ref));
			uint64 home = lj_home_position(index, hash);

			if (home >= start && home < start + stretch)
				link_row(table, ref, hash);
		}
	index->newest = table->newest;
}

static void
link_by_hash(LjTable *table)
{
	table->index.sound = false;
	if (table->index.pager != NULL && table->index.newest == LJ_NO_ROW)
		link_by_stretches(table);
	while (link_some_rows(table))
		;
	table->index.sound = true;
}

static void
update_index(LjTable *table, int slots_per_row)
{
	LjIndex *index = &table->index;

	if (!index->sound || index->direct || table->nrows > index->capacity)
	{
		lj_table_drop_index(table);
		create_slots(
			table, table->nrows <= SMALL_TABLE_ROWS && !table->pager ? 4 : slots_per_row);
		lj_memory_used(table->memory);
	}
	link_by_hash(table);
}

/* Brings the index up to date, as any search does first. */
void
lj_table_index(LjTable *table)
{
	if (unlikely(!lj_index_is_current(table)))
		update_index(table, 3);
}

/*
 * Makes an empty index by value, for the keys of an old one and of the rows that this
 * lacks.  Returns false unless they lie close enough together.
 */
static bool
create_direct(LjTable *table, const LjIndex *old)
{
	LjIndex *index = &table->index;
	int64 lowest = old->direct ? old->lowest : PG_INT64_MAX;
	int64 highest = old->direct ? old->lowest + (int64) (old->size - 1) : PG_INT64_MIN;
	uint64 spread;

	for (LjRef ref = old->newest; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
	{
		const LjRow *row = lj_table_resident(table, ref);
		int64 value = lj_key_integer(&table->key->columns[0], table->side,
									 lj_row_value(table->layout, row, 0));

		if (lj_row_is_null(table->layout, row, 0))
			return false;
		lowest = Min(lowest, value);
		highest = Max(highest, value);
	}
	spread = (uint64) highest - (uint64) lowest;
	if (spread >= Min(table->nrows * LJ_DENSE_SPREAD, PG_UINT32_MAX) ||
		(spread + 1) * sizeof(LjRef) > lj_memory_room(table->memory))
		return false;

	index->lowest = lowest;
	index->size = spread + 1;
	index->direct = lj_memory_alloc(table->context, index->size * sizeof(LjRef));
	index->bytes = index->size * sizeof(LjRef);
	lj_memory_used(table->memory);
	lj_memory_clear(index->direct, index->bytes);
	return true;
}

static void
link_directly(LjTable *table)
{
	LjIndex *index = &table->index;

	for (LjRef ref = index->newest; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
	{
		Datum value = lj_row_value(table->layout, lj_table_resident(table, ref), 0);
		LjRef *group = &index->direct[lj_direct_position(table, table->side, value)];

		join_group(table, ref, *group);
		*group = ref;
	}
	index->newest = table->newest;
	index->sound = true;
}

/* Builds the best index for a table that is unlikely to get more rows. */
void
lj_table_index_complete(LjTable *table)
{
	lj_table_drop_index(table);
	if (!table->pager && lj_key_is_integer(table->key) &&
		create_direct(table, &(LjIndex){0}))
		link_directly(table);
	else
		update_index(table, 2);
}

/* What lj_table_find() does for a table without a current direct index. */
LjRef
lj_table_find_by_hash(LjTable *table, LjSide side, const Datum *values, const bool *nulls)
{
	LjKey *key = table->key;
	uint64 position;

	lj_table_index(table);
	if (table->nrows == 0 || lj_key_is_void(key, nulls))
		return LJ_NO_ROW;
	return find_slot(table, side, values, nulls,
					 (uint32) lj_key_hash(key, side, values, nulls), &position);
}

/* Goes through the groups, in no order, from position 0 up to LJ_NO_ROW. */
LjRef
lj_table_next_group(LjTable *table, uint64 *position)
{
	const LjIndex *index = &table->index;
	LjRef group = LJ_NO_ROW;

	lj_table_index(table);
	CHECK_FOR_INTERRUPTS();
	for (; group == LJ_NO_ROW && *position < index->size; (*position)++)
		group =
			index->direct ? index->direct[*position] : get_slot(index, *position).group;
	return group;
}

/* Empties a slot, and moves up the later ones whose search would have passed it. */
static void
delete_slot(LjIndex *index, uint64 hole)
{
	for (uint64 position = lj_next_position(index, hole);;
		 position = lj_next_position(index, position))
	{
		LjSlot slot = get_slot(index, position);
		uint64 home = lj_home_position(index, slot.hash);

		if (slot.group == LJ_NO_ROW)
			break;
		if (hole < position ? home <= hole || home > position
							: home <= hole && home > position)
		{
			set_slot(index, hole, slot);
			hole = position;
		}
	}
	set_slot(index, hole, (LjSlot){0, LJ_NO_ROW});
}

/* Points the index entry of a group to the group's new last row, or to none. */
static void
rename_group(LjTable *table, LjRef group, LjRef renamed)
{
	LjIndex *index = &table->index;
	const LjRow *row = lj_table_row(table, group);
	uint32 hash;
	uint64 position;

	if (index->direct)
	{
		position =
			lj_direct_position(table, table->side, lj_row_value(table->layout, row, 0));
		index->direct[position] = renamed;
		return;
	}
	hash = lj_key_hash_row(table->key, table->side, table->layout, row);
	position = lj_home_position(index, hash);
	while (get_slot(index, position).group != group)
		position = lj_next_position(index, position);
	if (renamed == LJ_NO_ROW)
		delete_slot(index, position);
	else
		set_slot(index, position, (LjSlot){hash, renamed});
}

static void
set_next(LjTable *table, LjRef ref, LjRef next, bool last)
{
	LjRow header = lj_table_header(table, ref);

	header.next = next;
	header.last = last;
	lj_table_set_header(table, ref, header);
}

/*
 * Removes the rows that "remove" accepts, or all if it is NULL, from a group that a
 * search has just returned.  The group's name may change, so search again for it.
 */
void
lj_table_remove(LjTable *table, LjRef group, LjRowTest remove, void *arg)
{
	LjRef first = LJ_NO_ROW;
	LjRef last = LJ_NO_ROW;

	if (group == LJ_NO_ROW)
		return;
	Assert(table->index.sound);
	table->index.sound = false;
	for (LjRef ref = lj_table_first(table, group), next; ref != LJ_NO_ROW; ref = next)
	{
		const LjRow *row = lj_table_row(table, ref);

		CHECK_FOR_INTERRUPTS();
		next = lj_row_next(row);
		if (remove == NULL || remove(row, arg))
		{
			lj_table_mark_dead(table, ref);
			continue;
		}
		if (last == LJ_NO_ROW)
			first = ref;
		else
			set_next(table, last, ref, false);
		last = ref;
	}
	if (last != LJ_NO_ROW)
		set_next(table, last, first, true);
	if (last != group)
		rename_group(table, group, last);
	table->index.sound = true;
}

/* Returns false if the copy would be too small for the rows, or too large to fit. */
static bool
copy_index(LjTable *table, const LjIndex *old)
{
	LjIndex *index = &table->index;
	Size bytes = old->size * sizeof(LjSlot);

	if (old->direct)
	{
		if (!create_direct(table, old))
			return false;
		lj_memory_copy(index->direct + (old->lowest - index->lowest), old->direct,
					   old->size * sizeof(LjRef));
		return true;
	}
	if (table->nrows * LJ_INDEX_BYTES_PER_ROW > bytes ||
		bytes > lj_memory_room(table->memory))
		return false;
	index->slots = lj_memory_alloc(table->context, bytes);
	index->bytes = bytes;
	index->size = old->size;
	lj_memory_copy(index->slots, old->slots, bytes);
	return true;
}

/*
 * Indexes a table whose first rows have an index already, and must not be written to.
 * The later ones have only new keys, or those of the "dropped" groups.  Returns false if
 * that would take an index of another kind or size.
 */
bool
lj_table_index_after(LjTable *table, const LjIndex *old, const LjRef *dropped, Size count)
{
	LjIndex *index = &table->index;

	if (!copy_index(table, old))
		return false;
	for (Size i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		rename_group(table, dropped[i], LJ_NO_ROW);
	}
	index->newest = old->newest;
	index->has_groups = old->has_groups;
	if (index->direct)
		link_directly(table);
	else
		link_by_hash(table);
	return true;
}
