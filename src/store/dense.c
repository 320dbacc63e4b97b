/*
 * dense.c
 *		A copy of a few columns of a table, in an array by its dense integer keys.
 *
 * A probe of the table waits for memory twice, for its index and for a row.  A probe of
 * the copy waits once, and the copy is small enough to stay nearer to the processor.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"

#include "store/dense.h"
#include "store/hash_index.h"

/* A larger entry is as slow to read as its row. */
#define MAX_ENTRY_BYTES 32

static LjLayout *
create_layout(const LjTable *table, const int *columns, int ncolumns, Size *stride)
{
	Oid *types = palloc(ncolumns * sizeof(Oid));
	Size alignment = ncolumns > 0 ? sizeof(int32) : 1;
	LjLayout *layout;

	for (int i = 0; i < ncolumns; i++)
	{
		bool narrow = table->layout->columns[columns[i]].cell == LJ_CELL_NARROW;

		types[i] = narrow ? INT4OID : INT8OID;
		alignment = narrow ? alignment : sizeof(Datum);
	}
	layout = lj_layout_create(ncolumns, types);
	pfree(types);
	*stride =
		TYPEALIGN(alignment, layout->nulls_offset - sizeof(LjRow) + ncolumns / 8 + 1);
	return layout;
}

static inline void
set_flag(const LjLayout *layout, LjRow *entry, int column, bool value)
{
	((uint8 *) entry)[layout->nulls_offset + column / 8] |= value << column % 8;
}

/* Fills the entries from "first" on.  Returns false at a key with several rows. */
static bool
fill_entries(LjDense *dense, const LjTable *table, const int *columns, uint32 first,
			 int count)
{
	const LjRef *groups = &table->index.direct[first];
	int ncolumns = dense->layout->ncolumns;

	CHECK_FOR_INTERRUPTS();
	lj_table_touch(table, groups, count);
	memset(dense->start + sizeof(LjRow) + first * dense->stride, 0,
		   count * dense->stride);
	for (int i = 0; i < count; i++)
	{
		LjRow *entry = (LjRow *) (dense->start + (first + i) * dense->stride);
		const LjRow *row = lj_table_resident(table, groups[i]);

		if (groups[i] == LJ_NO_ROW)
			continue;
		if (row->next != groups[i])
			return false;
		set_flag(dense->layout, entry, ncolumns, true);
		for (int j = 0; j < ncolumns; j++)
		{
			lj_row_set(dense->layout, entry, j,
					   lj_row_value(table->layout, row, columns[j]));
			set_flag(dense->layout, entry, j,
					 lj_row_is_null(table->layout, row, columns[j]));
		}
	}
	return true;
}

/*
 * For by-value columns of a table with a current direct index.  Returns NULL unless each
 * key has one row, and the copy is small and fits.
 */
LjDense *
lj_dense_create(LjMemory *memory, LjTable *table, const int *columns, int ncolumns)
{
	MemoryContext old = MemoryContextSwitchTo(lj_memory_context(memory->context));
	LjDense *dense = palloc0(sizeof(LjDense));
	Size bytes;
	bool whole;

	dense->layout = create_layout(table, columns, ncolumns, &dense->stride);
	dense->key = &table->key->columns[0];
	dense->lowest = table->index.lowest;
	dense->size = (uint32) table->index.size;
	bytes = (dense->size + (Size) 1) * dense->stride;
	whole = dense->stride <= MAX_ENTRY_BYTES && bytes < table->bytes &&
			table->index.size < PG_INT32_MAX && bytes + BLCKSZ < lj_memory_room(memory);
	if (whole)
	{
		dense->start = lj_memory_alloc(CurrentMemoryContext, sizeof(LjRow) + bytes);
		memset(dense->start + sizeof(LjRow) + bytes - dense->stride, 0, dense->stride);
		lj_memory_used(memory);
	}
	MemoryContextSwitchTo(old);
	for (uint32 first = 0; whole && first < dense->size; first += LJ_PROBE_BATCH)
		whole = fill_entries(dense, table, columns, first,
							 (int) Min(dense->size - first, LJ_PROBE_BATCH));
	if (whole)
		return dense;
	lj_dense_destroy(dense);
	return NULL;
}

void
lj_dense_destroy(LjDense *dense)
{
	MemoryContextDelete(GetMemoryChunkContext(dense));
}

/* As lj_table_find_many(), with entries for lj_dense_row() in the place of groups. */
void
lj_dense_find_many(const LjDense *dense, const Datum *values, const bool *nulls,
				   Size stride, int count, LjRef *pg_restrict entries)
{
	int ncolumns = dense->layout->ncolumns;
	const char *flags = dense->start + dense->layout->nulls_offset + ncolumns / 8;
	Size entry_bytes = dense->stride;

	lj_direct_positions(dense->key, dense->lowest, dense->size, values, nulls, stride,
						count, entries);
	for (int i = 0; i < count; i++)
		lj_memory_touch(&flags[entries[i] * entry_bytes]);
	for (int i = 0; i < count; i++)
		entries[i] = (entries[i] + LJ_FIRST_REF) *
					 (flags[entries[i] * entry_bytes] >> ncolumns % 8 & 1);
}
