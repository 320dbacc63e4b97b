/*
 * flat.c
 *		Writes a table and its index out as they are, and makes a table of such bytes.
 *
 * Rows and slots hold refs, never pointers, and every ref stays what it was.  A paged
 * table's refs are offsets in its file; laid out in one piece, they name the same rows
 * as blocks of the largest size would.
 *
 * A patched table is written without the blocks that it has borrowed, and is mapped
 * over the table that lent them.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "store/flat.h"
#include "store/hash_index.h"

/* Between two checks for a cancel. */
#define STEP_BYTES ((Size) 1024 * 1024)

typedef struct Header
{
	uint64 nrows;
	uint64 bytes;
	uint64 dead_bytes;
	uint64 file_bytes; /* if it was paged; otherwise each block follows, after its size */
	uint64 index_size;
	uint64 nreplaced;
	int64 lowest;
	LjRef newest;
	int nblocks;
	bool direct;
} Header;

static const char zeros[LJ_BLOCK_SLACK] = {0};

static void
emit(LjSink *sink, const void *data, Size size)
{
	CHECK_FOR_INTERRUPTS();
	if (sink->write != NULL)
		sink->write(sink, data, size);
	sink->size += size;
}

/* Pads the bytes, so that whatever follows is aligned as a row must be. */
void
lj_sink_put(LjSink *sink, const void *data, Size size)
{
	for (Size done = 0; done < size; done += STEP_BYTES)
		emit(sink, (const char *) data + done, Min(STEP_BYTES, size - done));
	emit(sink, zeros, TYPEALIGN(LJ_ROW_ALIGN, size) - size);
}

static void
put_file(LjSink *sink, LjPager *pager, uint64 size)
{
	PGAlignedBlock page;

	for (uint64 done = 0; done < size; done += BLCKSZ)
	{
		if (sink->write != NULL)
			lj_pager_read(pager, done, page.data, Min(BLCKSZ, size - done));
		lj_sink_put(sink, page.data, Min(BLCKSZ, size - done));
	}
}

static void
put_rows(LjTable *table, LjSink *sink)
{
	for (int i = table->borrowed.nblocks; i < table->nblocks; i++)
	{
		lj_sink_put(sink, &table->blocks[i].used, sizeof(uint32));
		lj_sink_put(sink, table->blocks[i].data, table->blocks[i].used);
	}
	if (table->pager != NULL && table->nrows > 0)
		put_file(sink, table->pager, table->end);
	lj_sink_put(sink, zeros, LJ_BLOCK_SLACK);
	lj_sink_put(sink, table->borrowed.replaced,
				table->borrowed.nreplaced * sizeof(LjRef));
}

void
lj_table_flatten(LjTable *table, LjSink *sink)
{
	const LjIndex *index = &table->index;
	Header header;

	if (!table->unindexed)
		lj_table_index(table);
	header =
		(Header){.nrows = table->nrows,
				 .bytes = table->bytes,
				 .dead_bytes = table->dead_bytes,
				 .file_bytes = table->pager != NULL && table->nrows > 0 ? table->end : 0,
				 .index_size = index->size,
				 .nreplaced = table->borrowed.nreplaced,
				 .lowest = index->lowest,
				 .newest = table->newest,
				 .nblocks = table->nblocks - table->borrowed.nblocks,
				 .direct = index->direct != NULL};
	lj_sink_put(sink, &header, sizeof(header));
	put_rows(table, sink);
	if (index->pager != NULL)
		put_file(sink, index->pager, index->size * sizeof(LjSlot));
	else if (index->direct != NULL)
		lj_sink_put(sink, index->direct, index->size * sizeof(LjRef));
	else
		lj_sink_put(sink, index->slots, index->size * sizeof(LjSlot));
}

/* A row of a file may go on past the end of its block, and so only the last one ends. */
static LjBlock
block_of_file(char *file, uint64 size, int number, bool is_last)
{
	Size start = number * LJ_MAX_BLOCK_BYTES;
	uint32 used = is_last ? (uint32) (size - start) : PG_UINT32_MAX;

	return (LjBlock){file + start, used, used};
}

static LjBlock
take_block(const char **cursor)
{
	uint32 used = *(const uint32 *) lj_flat_take(cursor, sizeof(uint32));

	return (LjBlock){unconstify(void *, lj_flat_take(cursor, used)), used, used};
}

static void
take_rows(LjTable *table, const Header *header, const char **cursor)
{
	char *file = unconstify(void *, lj_flat_take(cursor, header->file_bytes));
	int count = header->file_bytes > 0 ? (int) (header->newest >> LJ_OFFSET_BITS) + 1
									   : header->nblocks;
	LjBlock *blocks =
		MemoryContextAlloc(table->context, (table->nblocks + count) * sizeof(LjBlock));

	for (int i = 0; i < table->nblocks; i++)
		blocks[i] = table->blocks[i];
	for (int i = 0; i < count; i++)
		blocks[table->nblocks + i] =
			header->file_bytes > 0
				? block_of_file(file, header->file_bytes, i, i == count - 1)
				: take_block(cursor);
	lj_flat_take(cursor, LJ_BLOCK_SLACK);
	table->borrowed = (LjBorrowed){
		table->nblocks,
		unconstify(void *, lj_flat_take(cursor, header->nreplaced * sizeof(LjRef))),
		header->nreplaced};
	table->blocks = blocks;
	table->nblocks += count;
}

/*
 * Gives a table of the same key and layout the rows at the cursor.  It is a new one, or
 * for a patch the one that it borrows from.  It can then be searched and scanned, and
 * must go with its memory context.
 */
void
lj_table_map(LjTable *table, const char **cursor)
{
	const Header *header = lj_flat_take(cursor, sizeof(Header));
	Size slot_size = header->direct ? sizeof(LjRef) : sizeof(LjSlot);
	void *slots;

	take_rows(table, header, cursor);
	slots = unconstify(void *, lj_flat_take(cursor, header->index_size * slot_size));
	table->nrows = header->nrows;
	table->bytes = header->bytes;
	table->dead_bytes = header->dead_bytes;
	table->newest = header->newest;
	table->index = (LjIndex){.slots = header->direct ? NULL : slots,
							 .direct = header->direct ? slots : NULL,
							 .lowest = header->lowest,
							 .size = header->index_size,
							 .newest = header->newest,
							 .has_groups = true,
							 .sound = true};
}
