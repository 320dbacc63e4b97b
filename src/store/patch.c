/*
 * patch.c
 *		Makes a table of a mapped one and a few changes, without copying its rows.
 *
 * The new table borrows the old one's blocks, and never writes to them.  Its own are
 * the changed rows, a list of the rows that they replace, and a whole index, so a search
 * is as quick as any.  A key's rows are all replaced together, and so no group has rows
 * of both kinds.
 *
 * A patch of a patched table takes over the earlier changes, and borrows the same blocks.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"

#include "store/flat.h"
#include "store/hash_index.h"

/* Neither the changed rows nor the replaced ones may come to more than this part. */
#define PATCH_SHARE 8

#define ST_SORT sort_refs
#define ST_ELEMENT_TYPE LjRef
#define ST_COMPARE(a, b) lj_compare_refs(a, b)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static Size
bytes_after(const LjTable *table, int nblocks)
{
	Size bytes = 0;

	for (int i = nblocks; i < table->nblocks; i++)
		bytes += table->blocks[i].used;
	return bytes;
}

/* Every block of a mapped table is full, so that new rows start one of their own. */
static LjTable *
borrow_rows(const LjTable *old, LjMemory *memory)
{
	LjTable *table = lj_table_create(memory, old->key, old->side, old->layout);
	Size list_bytes = old->nblocks * sizeof(LjBlock);

	table->blocks =
		memcpy(MemoryContextAlloc(table->context, list_bytes), old->blocks, list_bytes);
	table->nblocks = old->nblocks;
	table->borrowed.nblocks =
		old->borrowed.nblocks > 0 ? old->borrowed.nblocks : old->nblocks;
	table->nrows = old->nrows;
	table->bytes = old->bytes;
	table->dead_bytes = old->dead_bytes;
	table->newest = old->newest;
	table->unindexed = true;
	return table;
}

static bool
append_rows(LjTable *table, LjTable *rows)
{
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(rows, ref)) != LJ_NO_ROW;)
		if (lj_table_append_row(table, lj_table_row(rows, ref)) == LJ_NO_ROW)
			return false;
	return true;
}

/* Adds the old groups of a table's keys to a list, and returns its new length. */
static Size
list_groups(LjTable *old, LjTable *keys, LjRef *groups, Size count)
{
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(keys, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(keys->layout, lj_table_row(keys, ref), old->key->ncolumns, values,
					  nulls);
		groups[count] = lj_table_find(old, old->side, values, nulls);
		count += groups[count] != LJ_NO_ROW;
	}
	return count;
}

/* Counts the groups' rows, and lists them if there is a list. */
static Size
list_rows(LjTable *old, const LjRef *groups, Size ngroups, LjRef *refs)
{
	Size count = 0;

	for (Size i = 0; i < ngroups; i++)
		for (LjRef ref = lj_table_first(old, groups[i]); ref != LJ_NO_ROW;
			 ref = lj_row_next(lj_table_resident(old, ref)))
		{
			CHECK_FOR_INTERRUPTS();
			if (refs != NULL)
				refs[count] = ref;
			count++;
		}
	return count;
}

/* Returns false if the list of replaced rows does not fit in memory. */
static bool
replace_groups(LjTable *table, LjTable *old, const LjRef *groups, Size ngroups)
{
	Size count = list_rows(old, groups, ngroups, NULL);
	Size total = count + old->borrowed.nreplaced;
	LjRef *refs;

	if (total * sizeof(LjRef) > lj_memory_room(table->memory))
		return false;
	refs = MemoryContextAllocHuge(table->context, total * sizeof(LjRef));
	list_rows(old, groups, ngroups, refs);
	for (Size i = 0; i < count; i++)
	{
		Size size = lj_row_size(lj_table_resident(old, refs[i]));

		table->nrows--;
		table->bytes -= size;
		table->dead_bytes += size;
	}
	memcpy(refs + count, old->borrowed.replaced, old->borrowed.nreplaced * sizeof(LjRef));
	sort_refs(refs, total);
	table->borrowed.replaced = refs;
	table->borrowed.nreplaced = total;
	return true;
}

static bool
apply_changes(LjTable *table, LjTable *old, LjTable *keys, LjTable *rows)
{
	Size list_bytes = (keys->nrows + rows->nrows) * sizeof(LjRef);
	LjRef *groups;
	Size count;

	if (bytes_after(table, table->borrowed.nblocks) + rows->bytes >
			old->bytes / PATCH_SHARE ||
		list_bytes > lj_memory_room(table->memory))
		return false;
	groups = MemoryContextAllocHuge(table->context, list_bytes);
	count = list_groups(old, rows, groups, list_groups(old, keys, groups, 0));
	sort_refs(groups, count);
	count = qunique(groups, count, sizeof(LjRef), lj_compare_refs);
	return replace_groups(table, old, groups, count) &&
		   table->dead_bytes <= old->bytes / PATCH_SHARE && append_rows(table, rows) &&
		   lj_table_index_after(table, &old->index, groups, count);
}

/*
 * Returns a table of the new rows, and those of a mapped table that have neither their
 * keys nor these others; or NULL, if it had better be made whole.  It is in the new rows'
 * memory, and is fit only to be flattened.
 */
LjTable *
lj_table_patch(LjTable *old, LjTable *keys, LjTable *rows)
{
	LjTable *table;

	if (old->nrows == 0)
		return NULL;
	table = borrow_rows(old, rows->memory);
	if (apply_changes(table, old, keys, rows))
		return table;
	MemoryContextDelete(table->context);
	return NULL;
}
