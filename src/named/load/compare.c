/*
 * compare.c
 *		Finds the members that a load may have to write, and sorts them.
 *
 * The incoming rows go into a hash table, past which the lookup's rows are read once.  A
 * member is "settled" if it has one incoming row, which repeats its open version, and all
 * its other versions have ended before that row.  The rows and versions of any other
 * member go to the sort.  Versions that have ended wait in a stash until that is known.
 *
 * This only saves work.  If the incoming rows do not fit in memory, all of them are
 * sorted with all the versions, and the rules come to the same.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "named/catalog/source_query.h"
#include "named/load/job.h"
#include "named/rows/holding.h"
#include "named/write/write.h"

/* Marks beside the LjRowKind of a member's only incoming row. */
#define KIND_MASK 0x03
#define REPEATS 0x04   /* an open version, which has been dropped */
#define CONTESTED 0x08 /* by another version */

/* Of the table's rows: a query with fewer has the others deleted in one statement. */
#define MASS_DELETE_FRACTION 0.75

typedef struct Reading
{
	LjLoadJob *job;
	LjRowBlock block;
	LjValues row;
	LjStash *history; /* versions, with their member's group in place of a kind */
	LjRef after;	  /* the groups that the present request is for */
	LjRef last;
	bool has_overlap; /* has any row got both marks? */
} Reading;

static inline int
marks_of(const LjLoadJob *job, const LjRow *row)
{
	return DatumGetInt32(lj_row_value(job->layout, row, lj_kind_column(job)));
}

/* Moves the hash table's rows to the sort, and returns how many it has left out. */
static int64
sort_incoming(LjLoadJob *job, bool even_settled)
{
	LjValues row = lj_job_create_row(job);
	int64 settled = 0;

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(job->incoming, ref)) != LJ_NO_ROW;)
	{
		const LjRow *held = lj_table_resident(job->incoming, ref);
		int marks = marks_of(job, held);

		if ((marks & REPEATS) && !even_settled)
		{
			settled++;
			continue;
		}
		lj_row_deform(job->layout, held, job->desc->natts, row.values, row.nulls);
		lj_sort_put(job, job->sort, row, marks & KIND_MASK);
	}
	MemoryContextDelete(job->memory.context);
	job->incoming = NULL;
	return settled;
}

/* Once the job's rows have been laid out. */
void
lj_compare_begin(LjLoadJob *job)
{
	lj_memory_init(&job->memory, job->context, lj_job_share(job, LJ_INPUT_SHARE), false);
	job->incoming =
		lj_table_create(&job->memory, job->member_key, LJ_LOOKUP, job->layout);
}

/*
 * The table is given up a little before it is full, which depends on the order of its
 * rows.
 */
void
lj_compare_add(LjLoadJob *job, LjValues row, LjRowKind kind)
{
	LjTable *table = job->incoming;
	bool is_held;

	row.values[lj_kind_column(job)] = Int32GetDatum(kind);
	row.nulls[lj_kind_column(job)] = false;
	is_held = table != NULL && lj_table_append(table, row.values, row.nulls) != LJ_NO_ROW;
	if (table != NULL && (!is_held || table->bytes + table->nrows * 2 * sizeof(LjSlot) >
										  job->memory.limit - job->memory.limit / 8))
	{
		job->sort = lj_sort_begin(job, LJ_INPUT_SHARE);
		sort_incoming(job, true);
	}
	if (!is_held)
		lj_sort_put(job, job->sort, row, kind);
}

static bool
repeats(const LjLoadJob *job, LjValues row, LjValues version)
{
	if (job->versioned)
		return lj_repeats_open_version(&job->rules, row, version) &&
			   (!lj_confirms_as_of(job) ||
				lj_compare_starts(&job->shape->bounds,
								  lj_value_of(version, job->definition->confirmed),
								  job->as_of) >= 0);
	return !lj_overwrites(job, row, version);
}

static bool
is_history(const LjLoadJob *job, LjValues row, LjValues version)
{
	return job->versioned &&
		   (lj_has_ended(job->shape, version, row.values[job->definition->start]) ||
			lj_shape_is_empty(job->shape, version.values, version.nulls));
}

static void
keep_history(Reading *reading, LjValues version, LjRef group)
{
	LjLoadJob *job = reading->job;
	LjValues row = reading->row;
	int count = job->shape->ncolumns;

	memcpy(row.values, version.values, count * sizeof(Datum));
	memcpy(row.nulls, version.nulls, count);
	memset(row.nulls + count, true, job->desc->natts - count);
	row.values[lj_kind_column(job)] = Int32GetDatum((int32) group);
	row.nulls[lj_kind_column(job)] = false;
	lj_job_stash(job, reading->history, row);
}

static inline void
compare_version(Reading *reading, LjValues version, LjRef group)
{
	LjLoadJob *job = reading->job;
	LjRow *held = lj_table_resident(job->incoming, group);
	int marks = marks_of(job, held);

	if (held->next != group || (marks & KIND_MASK) != LJ_ROW_INCOMING)
	{
		lj_sort_put(job, job->sort, version, LJ_ROW_STORED);
		return;
	}
	lj_row_deform(job->layout, held, job->shape->ncolumns, reading->row.values,
				  reading->row.nulls);
	if (!(marks & REPEATS) && repeats(job, reading->row, version))
		marks |= REPEATS;
	else if (is_history(job, reading->row, version))
		keep_history(reading, version, group);
	else
	{
		marks |= CONTESTED;
		lj_sort_put(job, job->sort, version, LJ_ROW_STORED);
	}
	lj_row_set(job->layout, held, lj_kind_column(job), Int32GetDatum(marks));
	reading->has_overlap |= (marks & REPEATS) && (marks & CONTESTED);
}

/* Many at a time, so that the probes wait for memory together. */
static void
compare_block(Reading *reading)
{
	LjLoadJob *job = reading->job;
	LjRowBlock *block = &reading->block;
	MemoryContext old = MemoryContextSwitchTo(block->context);
	LjRef groups[LJ_PROBE_BATCH];

	lj_table_find_many(job->incoming, block->values, block->nulls,
					   block->layout->ncolumns, block->count, groups);
	for (int i = 0; i < block->count; i++)
		if (groups[i] > reading->after && groups[i] <= reading->last)
			compare_version(reading, lj_block_row(block, i), groups[i]);
		else if (job->closes)
			lj_sort_put(job, job->sort, lj_block_row(block, i), LJ_ROW_STORED);
	MemoryContextSwitchTo(old);
	lj_block_reset(block);
}

static bool
take_version(void *arg, Datum *values, bool *nulls)
{
	Reading *reading = arg;
	LjLoadJob *job = reading->job;

	lj_progress_advance(&job->progress, 1);
	if (lj_key_is_void(job->member_key, nulls))
		return true;
	if (lj_confirms_as_of(job))
		lj_note_sighting(job, (LjValues){values, nulls});
	if (job->incoming == NULL)
		lj_sort_put(job, job->sort, (LjValues){values, nulls}, LJ_ROW_STORED);
	else if (lj_block_add(&reading->block, values, nulls))
		compare_block(reading);
	return true;
}

static void
take_versions(Reading *reading, LjRequest *request)
{
	lj_request_each(request, take_version, reading);
	lj_request_close(request);
	if (reading->block.count > 0)
		compare_block(reading);
}

/* Asks for the members after those that have been.  Returns false if there are none. */
static bool
ask_for_next_members(Reading *reading, LjSource *source, Snapshot snapshot)
{
	LjLoadJob *job = reading->job;
	int nkeys = job->member_key->ncolumns;
	int most =
		(int) Min(Min(lj_source_batch_keys(source), job->incoming->nrows),
				  lj_job_share(job, LJ_CHUNK_SHARE) / (nkeys * sizeof(NullableDatum)));
	Datum *values = palloc((Size) most * nkeys * sizeof(Datum));
	bool *nulls = palloc((Size) most * nkeys);
	LjRef *groups = palloc(most * sizeof(LjRef));
	int count = 0;

	for (LjRef ref = reading->after;
		 count < most && (ref = lj_table_scan(job->incoming, ref)) != LJ_NO_ROW;)
	{
		const LjRow *row = lj_table_resident(job->incoming, ref);
		Size first = (Size) count * nkeys;

		if (!row->last)
			continue;
		lj_row_deform(job->layout, row, nkeys, values + first, nulls + first);
		groups[count++] = ref;
	}
	if (count > 0)
	{
		LjRequest *request = lj_request_keys(
			source, snapshot, (LjKeys){values, nulls, count}, false, &count);

		reading->last = groups[count - 1];
		take_versions(reading, request);
		reading->after = reading->last;
	}
	pfree(values);
	pfree(nulls);
	pfree(groups);
	return count > 0;
}

/* Asks by key while that is cheaper than a scan, and the table is not scanned for it. */
static void
read_source(LjSource *source, Snapshot snapshot, void *arg)
{
	Reading *reading = arg;
	LjLoadJob *job = reading->job;
	bool by_key =
		job->incoming != NULL && !job->closes && !lj_confirms_as_of(job) &&
		(double) job->incoming->nrows * LJ_LOCAL_KEY_PRICE * LJ_LOCAL_ROWS_PER_REMOTE <
			job->progress.total;
	double scanned;

	if (by_key && source->key != job->member_key)
		source = lj_origin_make_source(job->lookup, job->member_key,
									   lj_build_source_query(job->definition, false));
	scanned = source->traffic.scanned;
	lj_progress_report(&job->progress);
	while (by_key && lj_source_filters(source) &&
		   source->traffic.scanned - scanned < job->progress.total)
		if (!ask_for_next_members(reading, source, snapshot) ||
			reading->after == job->incoming->newest)
			return;
	reading->last = PG_UINT32_MAX;
	take_versions(reading, lj_request_all(source, snapshot));
}

static void
read_simple(Reading *reading)
{
	LjLoadJob *job = reading->job;
	LjAccess access = lj_latest_access(job->lookup);
	LjStore *store = lj_access_store(&access);
	LjValues row = lj_values_create(job->shape);

	reading->last = PG_UINT32_MAX;
	for (LjRef ref = LJ_NO_ROW;
		 (ref = lj_store_next(store, LJ_LATEST, ref)) != LJ_NO_ROW;)
	{
		LjTable *table = store->rows.table;

		lj_row_deform(table->layout, lj_table_row(table, ref), job->shape->ncolumns,
					  row.values, row.nulls);
		if (lj_is_reachable(job, row))
			take_version(reading, row.values, row.nulls);
	}
	if (reading->block.count > 0)
		compare_block(reading);
}

/* As they are now, whatever the isolation level: see check_snapshot() in chunk.c. */
static void
read_versions(Reading *reading)
{
	LjLoadJob *job = reading->job;
	bool simple = job->definition->options.simple;
	double rows = simple ? 0 : lj_origin_estimate_rows(job->lookup);

	lj_progress_start(&job->progress, lj_named_subject(job->lookup), LJ_PHASE_COMPARING,
					  isinf(rows) ? 0 : rows);
	if (simple)
		read_simple(reading);
	else
	{
		CommandCounterIncrement();
		lj_origin_read(job->lookup, GetLatestSnapshot(), false, read_source, reading);
	}
}

static void
sort_history(Reading *reading)
{
	LjLoadJob *job = reading->job;
	LjValues row;

	while (lj_stash_next(reading->history, &row.values, &row.nulls))
	{
		LjRef group = (LjRef) DatumGetInt32(row.values[lj_kind_column(job)]);

		if (!(marks_of(job, lj_table_resident(job->incoming, group)) & REPEATS))
			lj_sort_put(job, job->sort, row, LJ_ROW_STORED);
	}
}

/* Returns false, with nothing sorted but the incoming rows, if versions overlap. */
static bool
settle_members(Reading *reading)
{
	LjLoadJob *job = reading->job;

	job->sort = lj_sort_begin(job, LJ_SORT_SHARE);
	lj_table_index_complete(job->incoming);
	reading->history = lj_job_create_stash(job, LJ_HISTORY_SHARE);
	read_versions(reading);
	if (reading->has_overlap)
		tuplesort_reset(job->sort);
	else
		sort_history(reading);
	lj_count(LJ_SPILLED_BYTES, lj_table_disk_bytes(reading->history->table));
	lj_stash_destroy(&reading->history);
	job->counts[LJ_UNCHANGED] += sort_incoming(job, reading->has_overlap);
	return !reading->has_overlap;
}

static void
produce_incoming(void *arg, LjConsumer consume, void *consume_arg)
{
	LjLoadJob *job = arg;
	LjValues row = lj_job_create_row(job);

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(job->incoming, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(job->layout, lj_table_resident(job->incoming, ref),
					  job->definition->nidentity, row.values, row.nulls);
		consume(consume_arg, row.values, row.nulls);
	}
}

/*
 * One more scan of the table costs less than to sort many absent rows, and find each by
 * the index.  The statement's hash table gets the memory that the sort has yet to take.
 * What it leaves is then found as usual.
 */
static void
delete_absent(LjLoadJob *job)
{
	double hashed =
		(double) lj_job_share(job, LJ_SORT_SHARE) / 1024 / hash_mem_multiplier;
	int level;

	if ((double) job->incoming->nrows >=
			MASS_DELETE_FRACTION * lj_origin_estimate_rows(job->lookup) ||
		(!lj_shape_may_spill(job->shape) &&
		 job->incoming->bytes > lj_job_share(job, LJ_CHUNK_SHARE)))
		return;
	level = NewGUCNestLevel();
	set_config_option("work_mem", psprintf("%d", (int) Max(hashed, 64)), PGC_USERSET,
					  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	job->counts[LJ_CLOSED] += (int64) lj_write_delete_others(
		job->lookup, produce_incoming, job, lj_job_share(job, LJ_HISTORY_SHARE));
	AtEOXact_GUC(false, level);
}

/* After the last incoming row. */
void
lj_compare_finish(LjLoadJob *job)
{
	Reading reading = {job, .row = lj_job_create_row(job)};

	if (job->closes && !job->versioned && job->deletes_freely && job->incoming != NULL &&
		job->definition->cleaned == NULL)
		delete_absent(job);
	lj_block_init(&reading.block, job, job->shape->layout);
	if (job->incoming == NULL || !settle_members(&reading))
		read_versions(&reading);
	MemoryContextDelete(reading.block.context);
}
