/*
 * spill.c
 *		Runs of rows in a temporary file, each written once and then read once.
 *
 * The runs are logical tapes of one BufFile.  Unlike a file of its own, a tape holds no
 * buffer while it waits, and the space of what has been read is used again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "engine/spill.h"

struct LjSpill
{
	MemoryContext context;
	LogicalTapeSet *tapes;
	LjRowBuffer written;
	LjRowBuffer read;
};

LjSpill *
lj_spill_create(LjMemory *memory)
{
	MemoryContext context = lj_memory_context(memory->context);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjSpill *spill = palloc0(sizeof(LjSpill));

	spill->context = spill->written.context = spill->read.context = context;
	spill->tapes = LogicalTapeSetCreate(false, NULL, -1);
	MemoryContextSwitchTo(old);
	return spill;
}

/* Also ends every run in it. */
void
lj_spill_destroy(LjSpill *spill)
{
	LogicalTapeSetClose(spill->tapes);
	MemoryContextDelete(spill->context);
}

uint64
lj_spill_disk_bytes(LjSpill *spill)
{
	return (uint64) LogicalTapeSetBlocks(spill->tapes) * BLCKSZ;
}

void
lj_run_write(LjSpill *spill, LjRun *run, const LjRow *row)
{
	MemoryContext old = MemoryContextSwitchTo(spill->context);

	if (unlikely(run->tape == NULL))
		run->tape = LogicalTapeCreate(spill->tapes);
	LogicalTapeWrite(run->tape, unconstify(LjRow *, row), lj_row_size(row));
	run->rows++;
	MemoryContextSwitchTo(old);
}

void
lj_run_write_values(LjSpill *spill, LjRun *run, const LjLayout *layout,
					const Datum *values, const bool *nulls)
{
	lj_run_write(spill, run, lj_row_buffer_form(&spill->written, layout, values, nulls));
}

/* Ends the writing of a run, and frees its buffer. */
void
lj_run_finish(LjSpill *spill, LjRun *run)
{
	MemoryContext old = MemoryContextSwitchTo(spill->context);

	if (run->tape)
		LogicalTapeRewindForRead(run->tape, BLCKSZ);
	MemoryContextSwitchTo(old);
}

void
lj_run_discard(LjRun *run)
{
	if (run->tape)
		LogicalTapeClose(run->tape);
	*run = (LjRun){0};
}

static void
read_exactly(LjRun *run, void *data, Size size)
{
	if (LogicalTapeRead(run->tape, data, size) != size)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("unexpected end of a lookup join's temporary file")));
}

/* Takes the next row out of a run, or returns NULL.  It is good until the next read. */
const LjRow *
lj_run_read(LjSpill *spill, LjRun *run)
{
	MemoryContext old;
	LjRow *row;
	Size size;

	if (run->rows == 0)
		return NULL;
	CHECK_FOR_INTERRUPTS();
	old = MemoryContextSwitchTo(spill->context);
	if (unlikely(run->header.words == 0))
		read_exactly(run, &run->header, sizeof(LjRow));
	size = lj_row_size(&run->header);
	row = lj_row_buffer_get(&spill->read, size + sizeof(LjRow));
	*row = run->header;
	if (--run->rows > 0)
	{
		/* One read gets the rest of this row, and the header of the next. */
		read_exactly(run, row + 1, size);
		run->header = *(LjRow *) ((char *) row + size);
	}
	else
	{
		read_exactly(run, row + 1, size - sizeof(LjRow));
		lj_run_discard(run);
	}
	MemoryContextSwitchTo(old);
	return row;
}
