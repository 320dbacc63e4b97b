/*
 * split.c
 *		Joins a lookup side that is larger than memory, a part at a time.
 *
 * As many keys as fit are "resident": they stay in the table, and their main rows are
 * joined as they come.  That set can only shrink.
 *
 * The other rows of both sides are split by the hash of their keys.  Each part of the
 * lookup side is then loaded, and probed with the main side's same part.  A part that
 * does not fit is split again.  If that has failed to shrink it, most of its rows share a
 * key, and it is paged: a join only needs to read one key's rows from a file in order.
 *
 * Once the main rows are written, their keys are known.  If those are few, the lookup
 * rows of other keys are dropped as they are read back, and so need no further split.
 *
 * Rows with dense integer keys may fit after all, once store/dense.c has packed them.
 * Only the whole lookup side can tell, but then the main side need not be written.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bitutils.h"

#include "lookup/split.h"
#include "store/hash_index.h"

/* The first split goes by an estimate that may be far too low, so it is never narrow. */
#define MIN_FIRST_PARTS 64
#define MAX_PARTS 1024

/* Of the rows that would just fit, so many are planned to stay. */
#define RESIDENT_SHARE 0.9

/* So few resident buckets save less than it costs to keep them. */
#define LEAST_BUCKETS (LJ_BUCKETS / 32)

/* A part with more than this share of the rows that were split is not split again. */
#define SKEWED_SHARE 0.75

/* The bitmap of the main keys has a bit for so many bytes of memory, up to a limit. */
#define BYTES_PER_BIT 4
#define MOST_BITS ((Size) 512 * 1024)

typedef struct Part
{
	LjRun runs[2]; /* by LjSide */
	int depth;	   /* how many splits made it */
	bool skewed;
} Part;

#define PART_BYTES (LJ_SPILL_BUFFER_BYTES + sizeof(Part))

struct LjSplit
{
	LjSplitting how;
	LjTable *table;
	const LjLayout *layouts[2]; /* by LjSide */
	LjSpill *spill;
	LjProgress progress;
	LjRows row; /* room for one, of either side */

	/* During the first split.  The table's budget leaves the parts their buffers. */
	uint32 resident;  /* the buckets below this, and those of how.hot */
	LjMemory *memory; /* the table's own budget */
	LjMemory resident_memory;
	LjRun *staged; /* if set, takes the rows that leave the table */

	/* A bit for the hash of each main row that is written, while most bits are clear. */
	uint8 *main_keys;
	uint32 bits;
	uint32 bits_left; /* to be set; 0 if the bitmap is not in use */

	Part *parts; /* of the split that is being written, or NULL */
	int nparts;
	List *waiting; /* parts to be joined, the last first */
	Part current;  /* the one in the table */
};

static inline Part *
choose_part(LjSplit *split, uint64 hash)
{
	/* The table uses the low half of the hash, and each depth must split differently. */
	uint32 mixed = murmurhash32((uint32) (hash >> 32) + split->parts[0].depth);

	return &split->parts[((uint64) mixed * split->nparts) >> 32];
}

/* The lookup side is always split first, so a main row is known to be of no use. */
static inline void
add_values(LjSplit *split, LjSide side, uint64 hash, const Datum *values,
		   const bool *nulls)
{
	Part *part = choose_part(split, hash);

	if (side == LJ_LOOKUP || part->runs[LJ_LOOKUP].rows > 0 || split->how.keeps_unmatched)
		lj_run_write(split->spill, &part->runs[side], split->layouts[side], values,
					 nulls);
}

static inline bool
may_be_main_key(const LjSplit *split, uint64 hash)
{
	uint32 bit = hash & (split->bits - 1);

	return split->bits_left == 0 || split->main_keys[bit / 8] >> bit % 8 & 1;
}

static inline void
add_main_key(LjSplit *split, uint64 hash)
{
	uint32 bit = hash & (split->bits - 1);

	if (may_be_main_key(split, hash))
		return;
	split->main_keys[bit / 8] |= 1 << bit % 8;
	split->bits_left--;
}

static inline bool
read_row(LjSplit *split, LjSide side, LjRun *run)
{
	return lj_run_read(split->spill, run, split->layouts[side], split->row) > 0;
}

/* The next lookup row of the current part that a main row may need. */
static inline bool
read_needed_row(LjSplit *split)
{
	LjRows row = split->row;

	while (read_row(split, LJ_LOOKUP, &split->current.runs[LJ_LOOKUP]))
		if (split->bits_left == 0 ||
			may_be_main_key(
				split, lj_key_hash(split->table->key, LJ_LOOKUP, row.values, row.nulls)))
			return true;
	return false;
}

static void
add_run(LjSplit *split, LjSide side, LjRun *run)
{
	const Datum *values = split->row.values;
	const bool *nulls = split->row.nulls;
	LjProgress progress;

	lj_progress_start(&progress, split->how.subject, LJ_PHASE_SPLITTING,
					  (double) run->rows);
	while (read_row(split, side, run))
	{
		uint64 hash = lj_key_hash(split->table->key, side, values, nulls);

		if (may_be_main_key(split, hash))
			add_values(split, side, hash, values, nulls);
		lj_progress_advance(&progress, 1);
	}
}

static inline bool
is_resident(const LjSplit *split, uint64 hash)
{
	uint64 bucket = lj_bucket_of(hash);

	return bucket < split->resident ||
		   (split->how.hot != NULL && split->how.hot[bucket / 8] >> bucket % 8 & 1);
}

/* Gives up some resident keys, the frequent ones last.  A few calls give up all. */
static void
narrow(LjSplit *split)
{
	if (split->resident == 0 && split->how.hot != NULL)
	{
		pfree(split->how.hot);
		split->how.hot = NULL;
	}
	split->resident =
		split->resident / 4 * 3 < LEAST_BUCKETS ? 0 : split->resident / 4 * 3;
}

static void
end_residence(LjSplit *split)
{
	split->resident = 0;
	narrow(split);
	split->table->memory = split->memory;
}

/* An LjRowTest, which writes out the rows that it rejects. */
static bool
stays(const LjRow *stored, void *arg)
{
	LjSplit *split = arg;
	const LjLayout *layout = split->table->layout;
	uint64 hash = lj_key_hash_row(split->table->key, LJ_LOOKUP, layout, stored);
	LjRows row = split->row;

	if (is_resident(split, hash))
		return true;
	lj_row_deform(layout, stored, layout->ncolumns, row.values, row.nulls);
	if (split->staged != NULL)
		lj_run_write(split->spill, split->staged, layout, row.values, row.nulls);
	else
		add_values(split, LJ_LOOKUP, hash, row.values, row.nulls);
	return false;
}

/* Moves the rows of other keys out of the table, and more until it keeps its budget. */
static void
evict(LjSplit *split)
{
	LjTable *table = split->table;

	lj_memory_used(split->memory);
	for (;; narrow(split))
	{
		lj_table_compact(table, stays, split);
		if (table->nrows == 0 ||
			lj_memory_room(table->memory) > table->nrows * LJ_INDEX_BYTES_PER_ROW)
			break;
	}
}

/*
 * The memory that is free without the table and the parts' buffers.  One more buffer is
 * for the run that is being read.
 */
static Size
room_without_rows(LjSplit *split)
{
	LjMemory *memory = split->memory;
	Size limit = split->how.memory_limit;
	Size others = lj_memory_used(memory) -
				  MemoryContextMemAllocated(split->table->context, true) +
				  2 * LJ_SPILL_BUFFER_BYTES;

	others += split->main_keys == NULL ? split->bits / BITS_PER_BYTE : 0;
	for (int i = 0; split->parts != NULL && i < split->nparts; i++)
		others -= split->parts[i].runs[LJ_LOOKUP].rows > 0 ? BLCKSZ + LJ_PACKET_BYTES : 0;
	memory->limit = limit - LJ_SPILL_BUFFER_BYTES;
	return limit - Min(limit, others);
}

/*
 * Leaves the table at least half of the room, for the keys that it is to keep.  That is
 * worth having fewer parts only if the lookup side is expected nearly to fit.
 */
static void
choose_residents(LjSplit *split, Size room)
{
	LjTable *table = split->table;
	double rows = (double) table->nrows;
	double expected = Max(split->how.expected_rows, rows);
	Size most_parts = room / 2 / PART_BYTES;
	double fitting;

	if (most_parts < 2 || (split->nparts > most_parts && expected > 2 * rows))
	{
		end_residence(split);
		return;
	}
	split->nparts = (int) Min(split->nparts, most_parts);
	room -= split->nparts * PART_BYTES;
	fitting = (double) room / ((double) table->bytes / rows + LJ_INDEX_BYTES_PER_ROW);
	split->resident = (uint32) (RESIDENT_SHARE * Min(fitting / expected, 1) * LJ_BUCKETS);
	if (split->resident < LEAST_BUCKETS)
		split->resident = 0;
	split->resident_memory = (LjMemory){table->context, room};
	table->memory = &split->resident_memory;
}

/*
 * Starts a split, into about this many parts, with the rows of the full table; past the
 * first, also with the row that did not fit.  They go through a run first, because the
 * parts' buffers need the table's memory.
 */
static void
start_split(LjSplit *split, double wanted, int depth)
{
	Size room = room_without_rows(split);
	Size most_parts = room / PART_BYTES;
	LjRun staged = {0};

	Assert(split->parts == NULL);
	split->nparts = (int) Max(Min(Min(wanted, MAX_PARTS), most_parts), 2);
	if (depth == 1)
		choose_residents(split, room);
	else
		lj_run_write(split->spill, &staged, split->table->layout, split->row.values,
					 split->row.nulls);
	split->staged = &staged;
	evict(split);
	split->staged = NULL;
	lj_run_finish(split->spill, &staged);

	split->parts =
		MemoryContextAllocZero(split->memory->context, split->nparts * sizeof(Part));
	for (int i = 0; i < split->nparts; i++)
		split->parts[i].depth = depth;
	add_run(split, LJ_LOOKUP, &staged);
}

static void
report_disk(LjSplit *split)
{
	uint64 bytes = split->how.other_disk + lj_spill_disk_bytes(split->spill) +
				   lj_table_disk_bytes(split->table);

	*split->how.peak_disk = Max(*split->how.peak_disk, bytes);
}

static void
finish_side(LjSplit *split, LjSide side)
{
	lj_memory_used(split->memory);
	for (int i = 0; i < split->nparts; i++)
		lj_run_finish(split->spill, &split->parts[i].runs[side]);
}

/*
 * Queues the parts of a split whose lookup side is finished and whose main side is
 * written.
 */
static void
finish_split(LjSplit *split)
{
	MemoryContext old = MemoryContextSwitchTo(split->memory->context);
	uint64 rows = 0;

	finish_side(split, LJ_MAIN);
	for (int i = 0; i < split->nparts; i++)
		rows += split->parts[i].runs[LJ_LOOKUP].rows;
	for (int i = 0; i < split->nparts; i++)
	{
		Part *part = &split->parts[i];

		part->skewed = (double) part->runs[LJ_LOOKUP].rows > SKEWED_SHARE * (double) rows;
		if (part->runs[LJ_MAIN].rows > 0)
			split->waiting =
				lappend(split->waiting, memcpy(palloc(sizeof(Part)), part, sizeof(Part)));
		else
			lj_run_discard(&part->runs[LJ_LOOKUP]);
	}
	pfree(split->parts);
	split->parts = NULL;
	report_disk(split);
	MemoryContextSwitchTo(old);
}

/* Takes over the rows of a table that has become full. */
LjSplit *
lj_split_create(LjTable *table, LjSplitting how)
{
	LjSplit *split = MemoryContextAlloc(table->memory->context, sizeof(LjSplit));
	Size ncolumns = Max(how.main_layout->ncolumns, table->layout->ncolumns);

	*split = (LjSplit){
		how,
		table,
		{[LJ_MAIN] = how.main_layout, [LJ_LOOKUP] = table->layout},
		lj_spill_create(table->memory),
		.row = {palloc(ncolumns * sizeof(Datum)), palloc(ncolumns), 1},
		.memory = table->memory,
		.bits = pg_prevpower2_32(Min(how.memory_limit / BYTES_PER_BIT, MOST_BITS))};
	for (LjRef ref = LJ_NO_ROW;
		 how.dense != NULL && (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(table->layout, lj_table_resident(table, ref),
					  table->layout->ncolumns, split->row.values, split->row.nulls);
		lj_dense_survey(how.dense, split->row);
	}
	start_split(split,
				Max(2 * how.expected_rows / (double) table->nrows, MIN_FIRST_PARTS), 1);
	return split;
}

void
lj_split_add_lookup_row(LjSplit *split, Datum *values, bool *nulls)
{
	uint64 hash = lj_key_hash(split->table->key, LJ_LOOKUP, values, nulls);

	if (split->how.dense != NULL)
		lj_dense_survey(split->how.dense, (LjRows){values, nulls, 1});
	for (; is_resident(split, hash); narrow(split), evict(split))
		if (lj_table_append(split->table, values, nulls) != LJ_NO_ROW)
			return;
	add_values(split, LJ_LOOKUP, hash, values, nulls);
}

static void
put_parts(LjSplit *split, LjDense *dense)
{
	LjRows room = lj_dense_room(dense);
	int count;

	for (Part *part = split->parts; part < split->parts + split->nparts; part++)
		while ((count = lj_run_read(split->spill, &part->runs[LJ_LOOKUP],
									split->table->layout, room)) > 0)
			lj_dense_put(dense, (LjRows){room.values, room.nulls, count});
	pfree(room.values);
	pfree(room.nulls);
}

/* If it returns an array, that has all the rows, and the split is to be destroyed. */
LjDense *
lj_split_end_lookup_side(LjSplit *split)
{
	LjDense *dense = split->how.dense;

	split->how.dense = NULL;
	if (dense != NULL && !lj_dense_fits(dense, true, room_without_rows(split)))
	{
		lj_dense_destroy(dense);
		dense = NULL;
	}
	if (dense != NULL)
	{
		end_residence(split);
		evict(split);
	}
	finish_side(split, LJ_LOOKUP);
	report_disk(split);
	if (dense == NULL)
	{
		lj_table_index_complete(split->table);
		split->main_keys =
			MemoryContextAllocZero(split->memory->context, split->bits / BITS_PER_BYTE);
		split->bits_left = split->bits / 2;
	}
	else
	{
		lj_dense_allocate(dense);
		put_parts(split, dense);
	}
	return dense;
}

bool
lj_split_takes_main_rows(const LjSplit *split)
{
	return split->parts != NULL;
}

/*
 * Writes out those of some main rows whose keys are not resident, and returns how many
 * are left at their start.  "between" is called for each.
 */
int
lj_split_add_main_rows(LjSplit *split, LjRows rows, void (*between)(void))
{
	Size stride = split->layouts[LJ_MAIN]->ncolumns;
	uint64 hashes[LJ_PROBE_BATCH];
	Size kept = 0;

	Assert(rows.count <= LJ_PROBE_BATCH);
	lj_key_hash_many(split->table->key, rows.values, rows.nulls, stride, rows.count,
					 hashes);
	for (Size i = 0; i < rows.count; i++)
	{
		between();
		if (!is_resident(split, hashes[i]))
		{
			add_main_key(split, hashes[i]);
			add_values(split, LJ_MAIN, hashes[i], &rows.values[i * stride],
					   &rows.nulls[i * stride]);
			continue;
		}
		for (Size column = 0; column < stride; column++)
		{
			rows.values[kept * stride + column] = rows.values[i * stride + column];
			rows.nulls[kept * stride + column] = rows.nulls[i * stride + column];
		}
		kept++;
	}
	return (int) kept;
}

void
lj_split_end_main_side(LjSplit *split)
{
	double rows = 0;

	for (int i = 0; i < split->nparts; i++)
		rows += (double) split->parts[i].runs[LJ_MAIN].rows;
	lj_progress_start(&split->progress, split->how.subject, LJ_PHASE_JOINING_SPILLED,
					  rows);
	finish_split(split);
	end_residence(split);
}

/* Splits the current part, of which the table holds the start. */
static void
split_current(LjSplit *split)
{
	Part *part = &split->current;
	double fitting = (double) split->table->nrows;

	start_split(split, 2 * (fitting + (double) part->runs[LJ_LOOKUP].rows) / fitting + 1,
				part->depth + 1);
	add_run(split, LJ_LOOKUP, &part->runs[LJ_LOOKUP]);
	finish_side(split, LJ_LOOKUP);
	add_run(split, LJ_MAIN, &part->runs[LJ_MAIN]);
	finish_split(split);
}

/* Loads the next part, or splits it and leaves the current one empty. */
static void
load_next_part(LjSplit *split)
{
	LjTable *table = split->table;
	Part *part = &split->current;
	LjRows row = split->row;

	lj_run_discard(&part->runs[LJ_MAIN]);
	*part = *(Part *) llast(split->waiting);
	pfree(llast(split->waiting));
	split->waiting = list_delete_last(split->waiting);

	lj_table_reset(table);
	while (read_needed_row(split))
	{
		if (lj_table_append(table, row.values, row.nulls) != LJ_NO_ROW)
			continue;
		if (!part->skewed)
		{
			split_current(split);
			return;
		}
		lj_table_page(table, table->bytes + table->nrows * LJ_INDEX_BYTES_PER_ROW);
		lj_table_append(table, row.values, row.nulls);
	}
	lj_table_index_complete(table);
	report_disk(split);
}

/* Moves on to a part that has some, if the current one has none left. */
bool
lj_split_has_main_rows(LjSplit *split)
{
	Assert(split->parts == NULL);
	while (split->current.runs[LJ_MAIN].rows == 0 && split->waiting != NIL)
		load_next_part(split);
	return split->current.runs[LJ_MAIN].rows > 0;
}

/* Gets main rows of the current part, good until the next call; 0 after its last. */
int
lj_split_read_main_rows(void *arg, LjRows rows)
{
	LjSplit *split = arg;
	int count = lj_run_read(split->spill, &split->current.runs[LJ_MAIN],
							split->layouts[LJ_MAIN], rows);

	lj_progress_advance(&split->progress, count);
	return count;
}

void
lj_split_destroy(LjSplit *split)
{
	end_residence(split);
	if (split->how.dense != NULL)
		lj_dense_destroy(split->how.dense);
	if (split->parts != NULL)
		pfree(split->parts);
	lj_spill_destroy(split->spill);
	list_free_deep(split->waiting);
	if (split->main_keys != NULL)
		pfree(split->main_keys);
	pfree(split->row.values);
	pfree(split->row.nulls);
	pfree(split);
}
