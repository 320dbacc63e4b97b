/*
 * spill_join.c
 *		Joins a lookup side that is larger than memory, a part at a time.
 *
 * Some keys stay in the table (see residence.c), and their main rows are joined first.
 * The other rows of both sides are split by the hash of their keys.  Each part of the
 * lookup side is then loaded, and probed with the same part of the main side.  A part
 * that does not fit is split again.  If splitting has failed to shrink it, most of its
 * rows share a key, and it is paged: the rows of one key are read from a file in order,
 * which is all a join needs.
 *
 * Rows with dense integer keys may fit after all, once store/dense.c has packed them.
 * Only the whole lookup side can tell, but then the main side need not be written.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "join/exec/residence.h"
#include "join/exec/spill_join.h"

/* The first split goes by an estimate that may be far too low, so it is never narrow. */
#define MIN_FIRST_PARTS 64
#define MAX_PARTS 1024

/* Of the rows that would just fit, so many are planned to stay. */
#define RESIDENT_SHARE 0.9

/* A part with more than this share of the rows that were split is not split again. */
#define SKEWED_SHARE 0.75

typedef struct Part
{
	LjRun runs[2]; /* by LjSide */
	int depth;	   /* how many splits made it */
	bool skewed;
} Part;

#define PART_BYTES (LJ_SPILL_BUFFER_BYTES + sizeof(Part))

struct LjSpillJoin
{
	LjNode *node;
	LjTable *table;
	LjSpill *spill;
	uint64 other_disk; /* bytes that the node has there besides */
	LjProgress progress;
	LjRows row; /* room for one, of either side */

	/* During the first split.  The table's budget leaves the parts their buffers. */
	LjResidence residence;
	LjMemory resident_memory;
	LjRun *staged; /* if set, takes the rows that leave the table */
	bool reads_main_side;
	LjDense *dense; /* that surveys the lookup side, if it may be packed */

	Part *parts; /* of the split that is being written */
	int nparts;
	List *waiting; /* parts to be joined, the last first */
	Part current;  /* the one in the table */
};

static inline Part *
choose_part(LjSpillJoin *spilled, uint64 hash)
{
	/* The table uses the low half of the hash, and each depth must split differently. */
	uint32 mixed = murmurhash32((uint32) (hash >> 32) + spilled->parts[0].depth);

	return &spilled->parts[((uint64) mixed * spilled->nparts) >> 32];
}

/* Can a row matter to the result?  The lookup side is always split first. */
static inline bool
is_needed(LjSpillJoin *spilled, LjSide side, const Part *part)
{
	return side == LJ_LOOKUP || part->runs[LJ_LOOKUP].rows > 0 ||
		   lj_keeps_unmatched(spilled->node);
}

static inline void
add_values(LjSpillJoin *spilled, LjSide side, uint64 hash, const Datum *values,
		   const bool *nulls)
{
	Part *part = choose_part(spilled, hash);

	if (is_needed(spilled, side, part))
		lj_run_write(spilled->spill, &part->runs[side], spilled->node->sides[side].layout,
					 values, nulls);
}

static inline bool
read_row(LjSpillJoin *spilled, LjSide side, LjRun *run)
{
	return lj_run_read(spilled->spill, run, spilled->node->sides[side].layout,
					   spilled->row) > 0;
}

static void
add_run(LjSpillJoin *spilled, LjSide side, LjRun *run)
{
	const Datum *values = spilled->row.values;
	const bool *nulls = spilled->row.nulls;
	LjProgress progress;

	lj_progress_start(&progress, "splitting spilled rows", (double) run->rows);
	while (read_row(spilled, side, run))
	{
		add_values(spilled, side, lj_key_hash(spilled->node->key, side, values, nulls),
				   values, nulls);
		lj_progress_advance(&progress, 1);
	}
}

static void
stage_row(LjSpillJoin *spilled, LjRun *staged)
{
	lj_run_write(spilled->spill, staged, spilled->table->layout, spilled->row.values,
				 spilled->row.nulls);
}

/* An LjRowTest, which writes out the rows that it rejects. */
static bool
stays(const LjRow *row, void *arg)
{
	LjSpillJoin *spilled = arg;
	const LjTable *table = spilled->table;
	uint64 hash = lj_key_hash_row(table->key, LJ_LOOKUP, table->layout, row);

	if (lj_is_resident(&spilled->residence, hash))
		return true;
	lj_row_deform(table->layout, row, table->layout->ncolumns, spilled->row.values,
				  spilled->row.nulls);
	if (spilled->staged != NULL)
		stage_row(spilled, spilled->staged);
	else
		add_values(spilled, LJ_LOOKUP, hash, spilled->row.values, spilled->row.nulls);
	return false;
}

/* Moves the rows of other keys out of the table, and more until it keeps its budget. */
static void
evict(LjSpillJoin *spilled)
{
	LjTable *table = spilled->table;

	lj_memory_used(&spilled->node->memory);
	for (;;)
	{
		lj_table_compact(table, stays, spilled);
		if (table->nrows == 0 ||
			lj_memory_room(table->memory) > table->nrows * LJ_INDEX_BYTES_PER_ROW)
			break;
		lj_residence_narrow(&spilled->residence);
	}
}

/*
 * The memory that is free without the table and the parts' buffers.  One more buffer is
 * for the run that is being read.
 */
static Size
room_without_rows(LjSpillJoin *spilled)
{
	LjMemory *memory = &spilled->node->memory;
	Size others = lj_memory_used(memory) -
				  MemoryContextMemAllocated(spilled->table->context, true) +
				  2 * LJ_SPILL_BUFFER_BYTES;

	for (int i = 0; spilled->parts != NULL && i < spilled->nparts; i++)
		others -=
			spilled->parts[i].runs[LJ_LOOKUP].rows > 0 ? BLCKSZ + LJ_PACKET_BYTES : 0;
	memory->limit = spilled->node->memory_limit - LJ_SPILL_BUFFER_BYTES;
	return spilled->node->memory_limit - Min(spilled->node->memory_limit, others);
}

/*
 * Leaves the table at least half of the room, for the keys that it is to keep.  That is
 * worth having fewer parts only if the lookup side is expected nearly to fit.
 */
static void
choose_residents(LjSpillJoin *spilled, Size room)
{
	LjTable *table = spilled->table;
	double rows = (double) table->nrows;
	double expected = Max(spilled->node->sides[LJ_LOOKUP].child->plan->plan_rows, rows);
	Size most_parts = room / 2 / PART_BYTES;
	double fitting;

	if (most_parts < 2 || (spilled->nparts > most_parts && expected > 2 * rows))
		return;
	spilled->nparts = (int) Min(spilled->nparts, most_parts);
	room -= spilled->nparts * PART_BYTES + LJ_BUCKETS / BITS_PER_BYTE;
	fitting = (double) room / ((double) table->bytes / rows + LJ_INDEX_BYTES_PER_ROW);
	spilled->residence =
		lj_residence_choose(spilled->node, RESIDENT_SHARE * Min(fitting / expected, 1));
	spilled->resident_memory = (LjMemory){table->context, room};
	table->memory = &spilled->resident_memory;
}

/*
 * Starts a split, into about this many parts, with the rows of the full table; past the
 * first, also with the row that did not fit.  They go through a run first, because the
 * parts' buffers need the table's memory.
 */
static void
start_split(LjSpillJoin *spilled, double wanted, int depth)
{
	LjNode *node = spilled->node;
	Size room = room_without_rows(spilled);
	Size most_parts = room / PART_BYTES;
	LjRun staged = {0};

	spilled->nparts = (int) Max(Min(Min(wanted, MAX_PARTS), most_parts), 2);
	if (depth == 1)
		choose_residents(spilled, room);
	else
		stage_row(spilled, &staged);

	spilled->staged = &staged;
	evict(spilled);
	spilled->staged = NULL;
	lj_run_finish(spilled->spill, &staged);

	spilled->parts =
		MemoryContextAllocZero(node->memory.context, spilled->nparts * sizeof(Part));
	for (int i = 0; i < spilled->nparts; i++)
		spilled->parts[i].depth = depth;
	add_run(spilled, LJ_LOOKUP, &staged);
}

static void
report_disk(LjSpillJoin *spilled)
{
	lj_report_disk(spilled->node, spilled->other_disk +
									  lj_spill_disk_bytes(spilled->spill) +
									  lj_table_disk_bytes(spilled->table));
}

static void
finish_side(LjSpillJoin *spilled, LjSide side)
{
	lj_memory_used(&spilled->node->memory);
	for (int i = 0; i < spilled->nparts; i++)
		lj_run_finish(spilled->spill, &spilled->parts[i].runs[side]);
}

/*
 * Queues the parts of a split whose lookup side is finished and whose main side is
 * written.
 */
static void
finish_split(LjSpillJoin *spilled)
{
	MemoryContext old = MemoryContextSwitchTo(spilled->node->memory.context);
	uint64 rows = 0;

	finish_side(spilled, LJ_MAIN);
	for (int i = 0; i < spilled->nparts; i++)
		rows += spilled->parts[i].runs[LJ_LOOKUP].rows;
	for (int i = 0; i < spilled->nparts; i++)
	{
		Part *part = &spilled->parts[i];

		part->skewed = (double) part->runs[LJ_LOOKUP].rows > SKEWED_SHARE * (double) rows;
		if (part->runs[LJ_MAIN].rows > 0)
			spilled->waiting = lappend(spilled->waiting,
									   memcpy(palloc(sizeof(Part)), part, sizeof(Part)));
		else
			lj_run_discard(&part->runs[LJ_LOOKUP]);
	}
	pfree(spilled->parts);
	spilled->parts = NULL;
	report_disk(spilled);
	MemoryContextSwitchTo(old);
}

/* An entry has room for one row of a key. */
static void
start_survey(LjSpillJoin *spilled)
{
	LjTable *table = spilled->table;

	if (!spilled->node->single_match ||
		(spilled->dense = lj_probe_create_dense(spilled->node, table)) == NULL)
		return;
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(table->layout, lj_table_resident(table, ref),
					  table->layout->ncolumns, spilled->row.values, spilled->row.nulls);
		lj_dense_survey(spilled->dense, spilled->row);
	}
}

/*
 * Takes over from a table that has become full.  The rest of the lookup side is to be
 * added.
 */
LjSpillJoin *
lj_spill_join_create(LjNode *node, LjTable *table, uint64 other_disk)
{
	LjSpillJoin *spilled =
		MemoryContextAllocZero(node->memory.context, sizeof(LjSpillJoin));
	double expected = node->sides[LJ_LOOKUP].child->plan->plan_rows;
	Size ncolumns = Max(node->sides[LJ_MAIN].ncolumns, table->layout->ncolumns);

	spilled->row = (LjRows){palloc(ncolumns * sizeof(Datum)), palloc(ncolumns), 1};
	spilled->node = node;
	spilled->table = table;
	spilled->other_disk = other_disk;
	spilled->spill = lj_spill_create(&node->memory);
	start_survey(spilled);
	start_split(spilled, Max(2 * expected / (double) table->nrows, MIN_FIRST_PARTS), 1);
	return spilled;
}

void
lj_spill_join_add(LjSpillJoin *spilled, Datum *values, bool *nulls)
{
	uint64 hash = lj_key_hash(spilled->node->key, LJ_LOOKUP, values, nulls);

	if (spilled->dense != NULL)
		lj_dense_survey(spilled->dense, (LjRows){values, nulls, 1});
	while (lj_is_resident(&spilled->residence, hash))
	{
		if (lj_table_append(spilled->table, values, nulls) != LJ_NO_ROW)
			return;
		lj_residence_narrow(&spilled->residence);
		evict(spilled);
	}
	add_values(spilled, LJ_LOOKUP, hash, values, nulls);
}

static void
put_parts(LjSpillJoin *spilled, LjDense *dense)
{
	LjRows room = lj_dense_room(dense);
	int count;

	for (Part *part = spilled->parts; part < spilled->parts + spilled->nparts; part++)
		while ((count = lj_run_read(spilled->spill, &part->runs[LJ_LOOKUP],
									spilled->table->layout, room)) > 0)
			lj_dense_put(dense, (LjRows){room.values, room.nulls, count});
	pfree(room.values);
	pfree(room.nulls);
}

/* Returns an array of all the lookup rows, if they fit one. */
static LjDense *
pack(LjSpillJoin *spilled)
{
	LjDense *dense = spilled->dense;

	spilled->dense = NULL;
	if (dense == NULL)
		return NULL;
	if (!lj_dense_fits(dense, true, room_without_rows(spilled)))
	{
		lj_dense_destroy(dense);
		return NULL;
	}
	lj_residence_end(&spilled->residence);
	evict(spilled);
	finish_side(spilled, LJ_LOOKUP);
	report_disk(spilled);
	lj_dense_allocate(dense);
	put_parts(spilled, dense);
	return dense;
}

/* If it returns an array, that has all the rows, and this join is to be destroyed. */
LjDense *
lj_spill_join_end_lookup_side(LjSpillJoin *spilled)
{
	LjDense *dense = pack(spilled);

	if (dense != NULL)
		return dense;
	finish_side(spilled, LJ_LOOKUP);
	lj_table_index_complete(spilled->table);
	report_disk(spilled);
	spilled->node->queue.progress.phase = "spilling the main side";
	spilled->reads_main_side = true;
	return NULL;
}

/* Writes a chunk's rows to their parts, except those whose keys have stayed. */
static void
split_chunk(LjSpillJoin *spilled, LjChunk *chunk)
{
	LjNode *node = spilled->node;
	Size stride = node->sides[LJ_MAIN].ncolumns;
	int kept = chunk->position;
	uint64 hashes[LJ_PROBE_BATCH];

	lj_key_hash_many(node->key, &chunk->values[kept * stride],
					 &chunk->nulls[kept * stride], stride, chunk->count - kept,
					 &hashes[kept]);
	for (int i = chunk->position; i < chunk->count; i++)
	{
		const Datum *values = &chunk->values[i * stride];
		const bool *nulls = &chunk->nulls[i * stride];

		lj_heap_prefetch();
		if (!lj_is_resident(&spilled->residence, hashes[i]))
		{
			add_values(spilled, LJ_MAIN, hashes[i], values, nulls);
			continue;
		}
		for (Size column = 0; column < stride; column++)
		{
			chunk->values[kept * stride + column] = values[column];
			chunk->nulls[kept * stride + column] = nulls[column];
		}
		kept++;
	}
	node->queue.rows_done += chunk->count - kept;
	chunk->ready = chunk->position;
	chunk->count = kept;
}

static void
end_residence(LjSpillJoin *spilled)
{
	lj_residence_end(&spilled->residence);
	spilled->table->memory = &spilled->node->memory;
}

static void
end_main_side(LjSpillJoin *spilled)
{
	double rows = 0;

	for (int i = 0; i < spilled->nparts; i++)
		rows += (double) spilled->parts[i].runs[LJ_MAIN].rows;
	lj_progress_start(&spilled->progress, "joining spilled rows", rows);
	spilled->node->queue.progress.phase = "probing";
	spilled->reads_main_side = false;
	finish_split(spilled);
	end_residence(spilled);
}

/* Splits the current part, of which the table holds the start. */
static void
split_current(LjSpillJoin *spilled)
{
	Part *part = &spilled->current;
	double fitting = (double) spilled->table->nrows;

	start_split(spilled,
				2 * (fitting + (double) part->runs[LJ_LOOKUP].rows) / fitting + 1,
				part->depth + 1);
	add_run(spilled, LJ_LOOKUP, &part->runs[LJ_LOOKUP]);
	finish_side(spilled, LJ_LOOKUP);
	add_run(spilled, LJ_MAIN, &part->runs[LJ_MAIN]);
	finish_split(spilled);
}

/* Loads the next part, or splits it and leaves the current one empty. */
static void
load_next_part(LjSpillJoin *spilled)
{
	LjTable *table = spilled->table;
	Part *part = &spilled->current;
	LjRows row = spilled->row;

	lj_run_discard(&part->runs[LJ_MAIN]);
	*part = *(Part *) llast(spilled->waiting);
	pfree(llast(spilled->waiting));
	spilled->waiting = list_delete_last(spilled->waiting);

	lj_table_reset(table);
	while (read_row(spilled, LJ_LOOKUP, &part->runs[LJ_LOOKUP]))
	{
		if (lj_table_append(table, row.values, row.nulls) != LJ_NO_ROW)
			continue;
		if (!part->skewed)
		{
			split_current(spilled);
			return;
		}
		lj_table_page(table, table->bytes + table->nrows * LJ_INDEX_BYTES_PER_ROW);
		lj_table_append(table, row.values, row.nulls);
	}
	lj_table_index_complete(table);
	report_disk(spilled);
}

static int
read_main_rows(void *arg, LjRows rows)
{
	LjSpillJoin *spilled = arg;

	return lj_run_read(spilled->spill, &spilled->current.runs[LJ_MAIN],
					   spilled->node->sides[LJ_MAIN].layout, rows);
}

/*
 * The next main rows, with their part of the lookup side in the table; NULL after the
 * last.
 */
LjChunk *
lj_spill_join_next_chunk(LjSpillJoin *spilled)
{
	LjChunk *chunk;

	while (spilled->reads_main_side && (chunk = lj_queue_head(spilled->node)) != NULL)
	{
		split_chunk(spilled, chunk);
		if (chunk->position < chunk->count)
			return chunk;
	}
	if (spilled->reads_main_side)
		end_main_side(spilled);
	if ((chunk = lj_queue_current(&spilled->node->queue)) != NULL)
		return chunk;
	while (spilled->current.runs[LJ_MAIN].rows == 0)
	{
		if (spilled->waiting == NIL)
			return NULL;
		load_next_part(spilled);
	}
	chunk = lj_queue_read_from(spilled->node, read_main_rows, spilled);
	lj_progress_advance(&spilled->progress, chunk->count);
	return chunk;
}

void
lj_spill_join_destroy(LjSpillJoin *spilled)
{
	end_residence(spilled);
	if (spilled->dense != NULL)
		lj_dense_destroy(spilled->dense);
	if (spilled->parts != NULL)
		pfree(spilled->parts);
	lj_spill_destroy(spilled->spill);
	list_free_deep(spilled->waiting);
	pfree(spilled->row.values);
	pfree(spilled->row.nulls);
	pfree(spilled);
}
