/*
 * table.c
 *		Keeps a table's rows, in memory or in a file.
 *
 * Blocks start small and double, up to a sixteenth of the memory limit.  Room for the
 * index is set aside as rows arrive, so that building it never passes the limit.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "store/table.h"

#define MIN_BLOCK_BYTES ((Size) 1024)
#define MAX_FILE_BYTES ((uint64) PG_UINT32_MAX * LJ_ROW_ALIGN)

/* The keys come first in the layout, with the types of the given side. */
LjTable *
lj_table_create(LjMemory *memory, LjKey *key, LjSide side, const LjLayout *layout)
{
	MemoryContext context = lj_memory_context(memory->context);
	LjTable *table = MemoryContextAllocZero(context, sizeof(LjTable));

	table->key = key;
	table->side = side;
	table->layout = layout;
	table->memory = memory;
	table->context = context;
	table->copy.context = table->linking.context = context;
	return table;
}

void
lj_table_drop_index(LjTable *table)
{
	LjIndex *index = &table->index;

	if (index->slots)
		pfree(index->slots);
	if (index->direct)
		pfree(index->direct);
	if (index->pager)
		lj_pager_destroy(index->pager);
	memset(index, 0, sizeof(LjIndex));
}

/* Makes the table empty, without freeing what held its rows. */
static void
forget_rows(LjTable *table)
{
	table->nrows = table->bytes = table->dead_bytes = table->roomy_rows = 0;
	table->newest = table->copied[0] = LJ_NO_ROW;
	table->blocks = NULL;
	table->nblocks = 0;
	table->pager = NULL;
	table->generation++;
}

/* Empties the table, which is then in memory again. */
void
lj_table_reset(LjTable *table)
{
	lj_table_drop_index(table);
	for (int i = 0; i < table->nblocks; i++)
		if (table->blocks[i].data)
			pfree(table->blocks[i].data);
	if (table->blocks)
		pfree(table->blocks);
	if (table->pager)
		lj_pager_destroy(table->pager);
	forget_rows(table);
}

void
lj_table_destroy(LjTable *table)
{
	lj_table_reset(table);
	MemoryContextDelete(table->context);
}

uint64
lj_table_disk_bytes(const LjTable *table)
{
	return (table->pager ? lj_pager_size(table->pager) : 0) +
		   (table->index.pager ? lj_pager_size(table->index.pager) : 0);
}

/* Makes this memory, of "size" bytes and the slack, the table's empty last block. */
static void
append_block(LjTable *table, char *data, Size size)
{
	Size list_size = TYPEALIGN(8, table->nblocks + 1) * sizeof(LjBlock);

	table->blocks = table->blocks ? repalloc(table->blocks, list_size)
								  : MemoryContextAlloc(table->context, list_size);
	table->blocks[table->nblocks] =
		(LjBlock){data, table->nblocks == 0 ? LJ_FIRST_OFFSET : 0, size};
	table->nblocks++;
}

/* Adds a block for a row of this size: as large as is useful, within "most" bytes. */
static void
add_block(LjTable *table, Size row_size, Size most)
{
	Size start = table->nblocks == 0 ? LJ_FIRST_OFFSET : 0;
	Size size = Min(table->bytes + table->dead_bytes, table->memory->limit / 16);

	size = Min(Max(size, MIN_BLOCK_BYTES), Min(most, LJ_MAX_BLOCK_BYTES));
	size = Max(size, start + row_size);
	append_block(table, lj_memory_alloc(table->context, size + LJ_BLOCK_SLACK), size);
	lj_memory_used(table->memory);
}

static inline bool
last_block_holds(const LjTable *table, Size size)
{
	return table->nblocks > 0 && size <= table->blocks[table->nblocks - 1].size -
											 table->blocks[table->nblocks - 1].used;
}

/*
 * Makes room for a row and its place in the index, or returns false.  An empty table
 * takes any row, since that row is in memory already.
 */
static bool
make_room(LjTable *table, Size size)
{
	Size room = lj_memory_room(table->memory);
	uint64 nrows = table->nrows + 1;
	Size index_growth = 0;

	/* An index is rebuilt only if that gains an eighth, or it would be for each row. */
	if (nrows > table->index.capacity && !table->unindexed)
	{
		Size bytes = Max(nrows, table->index.capacity * 9 / 8) * LJ_INDEX_BYTES_PER_ROW;

		index_growth = bytes - Min(bytes, table->index.bytes);
	}
	if (index_growth > room && table->nrows > 0)
		return false;
	room -= Min(room, index_growth);

	if (!last_block_holds(table, size))
	{
		if ((size > room && table->nrows > 0) || table->nblocks == LJ_MAX_BLOCKS)
			return false;
		add_block(table, size, room / (size + LJ_INDEX_BYTES_PER_ROW) * size);
	}

	/* Other tables may take from the budget too, so look again before long. */
	table->roomy_rows =
		nrows + lj_memory_room(table->memory) / 16 / LJ_INDEX_BYTES_PER_ROW;
	return true;
}

static inline void
count_row(LjTable *table, LjRef ref, Size size)
{
	table->newest = ref;
	table->nrows++;
	table->bytes += size;
}

/* Takes the next bytes of the last block for a new row. */
static inline LjRow *
claim_row(LjTable *table, Size size)
{
	LjBlock *block = &table->blocks[table->nblocks - 1];
	LjRow *row = (LjRow *) (block->data + block->used);

	count_row(table,
			  (LjRef) (table->nblocks - 1) << LJ_OFFSET_BITS | block->used / LJ_ROW_ALIGN,
			  size);
	block->used += size;
	return row;
}

static inline bool
has_room(LjTable *table, Size size)
{
	return likely(table->nrows < table->roomy_rows && last_block_holds(table, size)) ||
		   make_room(table, size);
}

static void
append_to_file(LjTable *table, const LjRow *row)
{
	Size size = lj_row_size(row);

	if (table->end + size > MAX_FILE_BYTES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a lookup that is probed on disk cannot exceed 32GB")));
	lj_pager_extend(table->pager, table->end + size);
	lj_pager_write(table->pager, table->end, row, size);
	count_row(table, table->end / LJ_ROW_ALIGN, size);
	table->end += size;
}

/* Adds a row.  Returns LJ_NO_ROW if memory is full, which a paged table's never is. */
LjRef
lj_table_append(LjTable *table, const Datum *values, const bool *nulls)
{
	if (unlikely(table->pager != NULL))
		append_to_file(table,
					   lj_row_buffer_form(&table->copy, table->layout, values, nulls));
	else
	{
		Size size = lj_row_measure(table->layout, values, nulls);

		if (!has_room(table, size))
			return LJ_NO_ROW;
		lj_row_form(table->layout, values, nulls, claim_row(table, size), size);
	}
	return table->newest;
}

/* The same, for a row of another table. */
LjRef
lj_table_append_row(LjTable *table, const LjRow *row)
{
	Size size = lj_row_size(row);

	if (table->pager)
		append_to_file(table, row);
	else if (has_room(table, size))
		memcpy(claim_row(table, size), row, size);
	else
		return LJ_NO_ROW;
	return table->newest;
}

LjRow
lj_table_header(LjTable *table, LjRef ref)
{
	LjRow header;

	if (likely(table->pager == NULL))
		return *lj_table_resident(table, ref);
	lj_pager_read(table->pager, (uint64) ref * LJ_ROW_ALIGN, &header, sizeof(header));
	return header;
}

void
lj_table_set_header(LjTable *table, LjRef ref, LjRow header)
{
	if (likely(table->pager == NULL))
		*lj_table_resident(table, ref) = header;
	else
		lj_pager_write(table->pager, (uint64) ref * LJ_ROW_ALIGN, &header,
					   sizeof(header));
}

/* Loads resident rows all at once.  For LJ_NO_ROW, that is the gap before the first. */
void
lj_table_touch(const LjTable *table, const LjRef *refs, int count)
{
	Size reach = table->layout->by_value || table->skims ? table->layout->fixed_size - 1
														 : LJ_BLOCK_SLACK;

	for (int i = 0; table->bytes > LJ_CACHED_BYTES && i < count; i++)
	{
		const char *row = (const char *) lj_table_resident(table, refs[i]);

		/* The start of a row may straddle two cache lines. */
		lj_memory_touch(row);
		lj_memory_touch(row + reach);
	}
}

/* Copies a row of a paged table. */
const LjRow *
lj_table_read(LjTable *table, LjRef ref)
{
	LjRow header = lj_table_header(table, ref);
	LjRow *row = lj_row_buffer_get(&table->copy, lj_row_size(&header));

	lj_pager_read(table->pager, (uint64) ref * LJ_ROW_ALIGN, row, lj_row_size(&header));
	table->copied[0] = ref;
	table->copied[1] = ref + header.words;
	return row;
}

/* Overwrites a by-value column that is not null and no part of the key. */
void
lj_table_update(LjTable *table, LjRef ref, int column, Datum value)
{
	LjRow *row = unconstify(LjRow *, lj_table_row(table, ref));
	Size word = TYPEALIGN_DOWN(LJ_ROW_ALIGN, table->layout->columns[column].offset);

	lj_row_set(table->layout, row, column, value);
	if (table->pager)
		lj_pager_write(table->pager, (uint64) ref * LJ_ROW_ALIGN + word,
					   (char *) row + word, LJ_ROW_ALIGN);
}

/* Marks a row as removed.  The caller takes it out of its group, or compacts. */
void
lj_table_mark_dead(LjTable *table, LjRef ref)
{
	LjRow header = lj_table_header(table, ref);

	header.dead = true;
	lj_table_set_header(table, ref, header);
	table->nrows--;
	table->bytes -= lj_row_size(&header);
	table->dead_bytes += lj_row_size(&header);
}

/* The row after this one, which is not the newest. */
static inline LjRef
following_row(LjTable *table, LjRef ref)
{
	uint32 block = ref >> LJ_OFFSET_BITS;
	uint64 next;

	if (ref == LJ_NO_ROW)
		return LJ_FIRST_REF;

	/* Its header may lie on a page that reading the row has put out of the cache. */
	if (ref == table->copied[0])
		return table->copied[1];
	next = (uint64) ref + lj_table_header(table, ref).words;
	if (table->pager == NULL &&
		(next - ((uint64) block << LJ_OFFSET_BITS)) * LJ_ROW_ALIGN ==
			table->blocks[block].used)
		return (block + 1) << LJ_OFFSET_BITS;
	return next;
}

static inline bool
is_removed(LjTable *table, LjRef ref)
{
	const LjBorrowed *borrowed = &table->borrowed;

	return lj_table_header(table, ref).dead ||
		   (borrowed->nreplaced > 0 &&
			bsearch(&ref, borrowed->replaced, borrowed->nreplaced, sizeof(LjRef),
					lj_compare_refs) != NULL);
}

/* The next live row in order of arrival.  A scan starts and ends with LJ_NO_ROW. */
LjRef
lj_table_scan(LjTable *table, LjRef previous)
{
	LjRef ref = previous;

	while (ref != table->newest)
	{
		CHECK_FOR_INTERRUPTS();
		ref = following_row(table, ref);
		if (table->dead_bytes == 0 || !is_removed(table, ref))
			return ref;
	}
	return LJ_NO_ROW;
}

/*
 * Moves the rows that are to stay from one of a table's former blocks to its end.  If
 * they do not all fit there, the rest slide down in their block, which the table keeps.
 */
static void
compact_block(LjTable *table, LjBlock block, Size start, LjRowTest keep, void *arg)
{
	bool is_kept = false;

	for (Size offset = start, size; offset < block.used; offset += size)
	{
		const LjRow *row = (const LjRow *) (block.data + offset);

		CHECK_FOR_INTERRUPTS();
		size = lj_row_size(row);
		if (row->dead || (keep && !keep(row, arg)))
			continue;
		if (table->nblocks == 0 && offset < LJ_FIRST_OFFSET)
			add_block(table, size, 0); /* this one has no room for the gap */
		else if (!last_block_holds(table, size))
		{
			Assert(!is_kept);
			append_block(table, block.data, block.size);
			is_kept = true;
		}
		memmove(claim_row(table, size), row, size);
	}
	if (!is_kept)
		pfree(block.data);
}

/*
 * Squeezes out of a table in memory the removed rows, and those that "keep" (if given)
 * rejects.  This needs almost no memory; but after an error the table is fit only to be
 * destroyed.  To be safe from that, append the rows to a second table.
 */
void
lj_table_compact(LjTable *table, LjRowTest keep, void *arg)
{
	LjBlock *blocks = table->blocks;
	int nblocks = table->nblocks;

	Assert(table->pager == NULL);
	lj_table_drop_index(table);
	forget_rows(table);
	for (int i = 0; i < nblocks; i++)
		compact_block(table, blocks[i], i == 0 ? LJ_FIRST_OFFSET : 0, keep, arg);
	if (blocks)
		pfree(blocks);
}

/*
 * Moves the rows to a file.  From now on the table holds "share" bytes of memory, for its
 * index if that fits and for pages of the file.  After an error it is as it was.
 */
void
lj_table_page(LjTable *table, Size share)
{
	LjTable paged = {.end = LJ_FIRST_OFFSET};

	Assert(table->pager == NULL);
	lj_table_drop_index(table);
	paged.pager = lj_pager_create(table->context, table->memory->lasting);
	PG_TRY();
	{
		for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
			append_to_file(&paged, lj_table_resident(table, ref));
	}
	PG_CATCH();
	{
		lj_pager_destroy(paged.pager);
		PG_RE_THROW();
	}
	PG_END_TRY();

	lj_table_reset(table);
	table->pager = paged.pager;
	table->end = paged.end;
	table->nrows = paged.nrows;
	table->bytes = paged.bytes;
	table->newest = paged.newest;
	table->share = share;
	if (table->unindexed)
		lj_pager_set_cache(table->pager, share);
}

/* A value that stays good while other rows are read: from a file, it is a copy. */
NullableDatum
lj_table_cell(LjTable *table, LjRef ref, int column)
{
	const LjRow *row = lj_table_row(table, ref);
	const LjColumn *layout = &table->layout->columns[column];
	NullableDatum cell = {lj_row_value(table->layout, row, column),
						  lj_row_is_null(table->layout, row, column)};

	if (table->pager != NULL && !cell.isnull && layout->cell == LJ_CELL_OFFSET)
		cell.value = datumCopy(cell.value, false, layout->length);
	return cell;
}
