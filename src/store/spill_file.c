/*
 * spill_file.c
 *		Runs of rows in a temporary file, each written once and then read once.
 *
 * The runs are logical tapes of one BufFile.  Unlike a file of its own, a tape holds no
 * buffer while it waits, and the space of what has been read is used again.  A call of
 * the tape costs more than a small row does, so it gets a "packet" of whole rows at a
 * time, after their size.  Each value has a tag, and no more bytes than it needs.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "store/spill_file.h"

struct LjSpill
{
	MemoryContext context;
	LogicalTapeSet *tapes;
};

typedef enum Tag
{
	TAG_NULL,
	TAG_NARROW, /* a Datum that an int32 holds */
	TAG_WIDE,
	TAG_SHORT,	/* a short varlena */
	TAG_ALIGNED /* any other by-reference value */
} Tag;

#define MOST_TAGGED_BYTES (1 + sizeof(Datum))

LjSpill *
lj_spill_create(LjMemory *memory)
{
	MemoryContext context = lj_memory_context(memory->context);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjSpill *spill = palloc0(sizeof(LjSpill));

	spill->context = context;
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

/* Gives a run room for a packet of this size.  One huge row must not keep its memory. */
static void
renew_packet(LjRun *run, Size size)
{
	if (run->packet != NULL && Max(size, run->end - run->packet) > LJ_PACKET_BYTES)
	{
		pfree(run->packet);
		run->packet = NULL;
	}
	if (run->packet == NULL)
		run->packet =
			MemoryContextAllocHuge(CurrentMemoryContext, Max(size, LJ_PACKET_BYTES));
	run->next = run->packet;
	run->end = run->packet + size;
}

static void
write_packet(LjRun *run)
{
	Size size = run->next - run->packet;

	LogicalTapeWrite(run->tape, &size, sizeof(size));
	LogicalTapeWrite(run->tape, run->packet, size);
}

static pg_noinline void
start_packet(LjSpill *spill, LjRun *run, Size least)
{
	MemoryContext old = MemoryContextSwitchTo(spill->context);

	if (run->tape == NULL)
		run->tape = LogicalTapeCreate(spill->tapes);
	else
		write_packet(run);
	renew_packet(run, Max(least, LJ_PACKET_BYTES));
	MemoryContextSwitchTo(old);
}

/* Returns the end of what it has written. */
static inline char *
pack_value(char *at, const LjColumn *column, Datum value)
{
	int32 narrow = DatumGetInt32(value);
	Size size;

	if (column->cell != LJ_CELL_OFFSET && Int32GetDatum(narrow) == value)
	{
		*at++ = TAG_NARROW;
		return (char *) memcpy(at, &narrow, sizeof(narrow)) + sizeof(narrow);
	}
	if (column->cell != LJ_CELL_OFFSET)
	{
		*at++ = TAG_WIDE;
		return (char *) memcpy(at, &value, sizeof(value)) + sizeof(value);
	}
	if (column->length == -1 && lj_is_short(value))
		*at++ = TAG_SHORT;
	else
		for (*at++ = TAG_ALIGNED; (uintptr_t) at % MAXIMUM_ALIGNOF != 0;)
			*at++ = 0;
	size = lj_value_size(value, column->length);
	lj_value_copy(value, column->length, at, size);
	return at + size;
}

void
lj_run_write(LjSpill *spill, LjRun *run, const LjLayout *layout, const Datum *values,
			 const bool *nulls)
{
	int ncolumns = layout->ncolumns;
	Size most = ncolumns * MOST_TAGGED_BYTES;
	char *at;

	for (int i = 0; !layout->by_value && i < ncolumns; i++)
		if (layout->columns[i].cell == LJ_CELL_OFFSET && !nulls[i])
			most += lj_value_size(values[i], layout->columns[i].length);
	if (unlikely(most > run->end - run->next))
		start_packet(spill, run, most);

	at = run->next;
	for (int i = 0; i < ncolumns; i++)
		if (nulls[i])
			*at++ = TAG_NULL;
		else
			at = pack_value(at, &layout->columns[i], values[i]);
	run->next = at;
	run->rows++;

	/* Each of many runs could otherwise be holding a huge row. */
	if (unlikely(most > LJ_PACKET_BYTES))
		start_packet(spill, run, 0);
}

/* Ends the writing of a run, and frees its buffers. */
void
lj_run_finish(LjSpill *spill, LjRun *run)
{
	MemoryContext old;

	if (run->tape == NULL)
		return;
	old = MemoryContextSwitchTo(spill->context);
	write_packet(run);
	pfree(run->packet);
	*run = (LjRun){run->tape, run->rows};
	LogicalTapeRewindForRead(run->tape, BLCKSZ);
	MemoryContextSwitchTo(old);
}

void
lj_run_discard(LjRun *run)
{
	if (run->tape)
		LogicalTapeClose(run->tape);
	if (run->packet)
		pfree(run->packet);
	*run = (LjRun){0};
}

static void
read_tape(LjRun *run, void *data, Size size)
{
	if (LogicalTapeRead(run->tape, data, size) != size)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("unexpected end of a lookup join's temporary file")));
}

static void
read_packet(LjSpill *spill, LjRun *run)
{
	MemoryContext old = MemoryContextSwitchTo(spill->context);
	Size size;

	CHECK_FOR_INTERRUPTS();
	read_tape(run, &size, sizeof(size));
	renew_packet(run, size);
	read_tape(run, run->packet, size);
	MemoryContextSwitchTo(old);
}

/* Returns the end of what it has read. */
static inline char *
unpack_value(char *at, const LjColumn *column, Datum *value, bool *isnull)
{
	Tag tag = (uint8) *at++;
	int32 narrow;

	*isnull = tag == TAG_NULL;
	if (tag == TAG_NARROW)
	{
		memcpy(&narrow, at, sizeof(narrow));
		*value = Int32GetDatum(narrow);
		return at + sizeof(narrow);
	}
	if (tag == TAG_WIDE)
	{
		memcpy(value, at, sizeof(Datum));
		return at + sizeof(Datum);
	}
	if (tag == TAG_NULL)
	{
		*value = (Datum) 0;
		return at;
	}
	if (tag == TAG_ALIGNED)
		at += -(uintptr_t) at % MAXIMUM_ALIGNOF;
	*value = PointerGetDatum(at);
	return at + lj_value_size(*value, column->length);
}

/*
 * Takes up to rows.count rows out of a run, which are good until the next read, and
 * returns how many.  After the last it returns 0, and discards the run.
 */
int
lj_run_read(LjSpill *spill, LjRun *run, const LjLayout *layout, LjRows rows)
{
	int ncolumns = layout->ncolumns;
	int count = 0;
	char *at;

	if (run->rows == 0)
	{
		lj_run_discard(run);
		return 0;
	}
	while (run->next == run->end)
		read_packet(spill, run);
	for (at = run->next; count < rows.count && at < run->end; count++)
		for (int i = 0; i < ncolumns; i++)
			at = unpack_value(at, &layout->columns[i], rows.values++, rows.nulls++);
	run->next = at;
	run->rows -= count;
	return count;
}
