/*
 * load.c
 *		Reads a named lookup's whole source into a store, and picks the snapshot for that
 *		and for requests whose rows are kept.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "named/freshness/manifest.h"
#include "named/rows/load.h"
#include "named/rows/values.h"

/* A load is wasted if it has this many rows, and under a hundredth as many probes. */
#define LARGE_ROWS 10000
#define ROWS_PER_PROBE 100
#define WASTED_LOADS_TO_NOTICE 2

typedef struct Load
{
	LjLoad base;
	LjNamed *lookup;
	LjStore *store;
	LjStore *previous;
	LjLoadPurpose purpose;
	LjValues row; /* with room for its stamps */
	uint64 rows;
	LjHighest highest;
} Load;

/*
 * Reads rows that will be kept.  What all of a connection's callers use must show every
 * write, which the snapshot of a scan in a STABLE function may not.
 */
void
lj_access_read(void *arg, LjReadFunction read, void *read_arg)
{
	const LjAccess *access = arg;
	LjNamed *lookup = access->lookup;
	bool for_all = access->holding == &lookup->holding;
	Snapshot snapshot = access->snapshot;

	if (lookup->follows)
	{
		lj_push_followed_snapshot(access);
		lj_origin_read(lookup, GetActiveSnapshot(), false, read, read_arg);
		PopActiveSnapshot();
		return;
	}
	if (snapshot == NULL || (for_all && snapshot->curcid < lookup->write_command))
		snapshot = lj_latest_snapshot();
	if (for_all)
		lookup->read_command = Max(lookup->read_command, snapshot->curcid);
	lj_origin_read(lookup, snapshot, false, read, read_arg);
}

static bool
keep_row(void *arg, Datum *values, bool *nulls)
{
	Load *load = arg;
	Size ncolumns = load->store->shape->ncolumns;
	int changed = load->store->shape->definition.changed;

	load->rows++;
	if (changed >= 0 && !nulls[changed])
		lj_highest_see(&load->highest, values[changed]);
	lj_store_load_row(load->store,
					  memcpy(load->row.values, values, ncolumns * sizeof(Datum)),
					  memcpy(load->row.nulls, nulls, ncolumns * sizeof(bool)));
	return true;
}

static LjStore *
create_store(LjNamed *lookup)
{
	return lj_store_create(&lookup->shape, lookup->context,
						   lj_options(lookup)->writable && !lookup->follows);
}

/* Returns false, with an empty store, if the whole source has to be read. */
static bool
read_changes(Load *load, LjSource *source, Snapshot snapshot)
{
	LjTable *changes;
	LjStore *incomplete;

	lj_highest_init(&load->highest, &load->store->shape->definition, load->previous);
	changes = lj_load_changes(load->lookup, load->previous, load->store, source, snapshot,
							  &load->base);
	if (changes == NULL)
		return false;
	lj_add_unchanged(&load->store, load->previous, changes, load->purpose == LJ_TO_PATCH);
	if (lj_count_agrees(load->store, load->previous, &load->highest, snapshot))
		return true;
	incomplete = load->store;
	load->store = create_store(load->lookup);
	lj_store_retire(incomplete);
	return false;
}

static void
read_whole(Load *load, LjSource *source, Snapshot snapshot)
{
	const LjDefinition *definition = &load->store->shape->definition;
	TimestampTz started = GetCurrentTimestamp();

	if (definition->changed >= 0)
		lj_highest_init(&load->highest, definition, NULL);
	load->rows = 0;
	lj_load_all(source, snapshot, load);
	lj_store_finish_load(&load->store);
	load->store->source_rows = load->rows;
	load->store->whole_at = started;
}

static void
read_all(LjSource *source, Snapshot snapshot, void *arg)
{
	Load *load = arg;
	const LjShape *shape = load->store->shape;

	load->row = lj_values_create(shape);
	lj_progress_start(&load->base.progress, lj_named_subject(load->lookup),
					  load->previous != NULL ? LJ_PHASE_REFRESHING : LJ_PHASE_LOADING,
					  load->base.progress.total);
	if (load->previous == NULL || shape->definition.nkeys == 0 ||
		!read_changes(load, source, snapshot))
		read_whole(load, source, snapshot);
	if (shape->definition.changed >= 0)
		lj_highest_save(&load->highest, load->store);
	if (load->purpose == LJ_TO_FOLLOW)
		lj_manifest_record(load->store, load->lookup->origin.relid, snapshot);
}

/* The mode "once" suits a batch job, and so is a trap for a trigger. */
static void
notice_waste(LjNamed *lookup, uint64 rows)
{
	LjCounters *counters = lookup->counters;
	uint64 probes = counters->engine.hits + counters->engine.misses;
	uint64 since = probes - counters->probes_at_load;

	counters->probes_at_load = probes;
	if (lj_options(lookup)->session_lifetime ||
		lj_options(lookup)->mode != LJ_MODE_ONCE || counters->loads == 0 ||
		rows < LARGE_ROWS || since == 0 || since > rows / ROWS_PER_PROBE ||
		++counters->wasted_loads != WASTED_LOADS_TO_NOTICE)
		return;
	ereport(
		NOTICE,
		errmsg("lookup \"%s\" is loaded again and again for a few probes",
			   lookup->shape.definition.name),
		errdetail("Each transaction reads its %llu rows.", (unsigned long long) rows),
		errhint(
			"Set its option \"lifetime\" to server to keep one copy for all connections, or \"mode\" to cached to ask by key."));
}

/*
 * Returns a new store, in the lookup's memory.  Given a previous one, it reads only what
 * has changed.  A load that fails leaves nothing.
 */
LjStore *
lj_load_store(const LjAccess *access, LjStore *previous, LjLoadPurpose purpose)
{
	LjNamed *lookup = access->lookup;
	TimestampTz started = GetCurrentTimestamp();
	Load *load = palloc(sizeof(Load));
	LjStore *store;

	*load =
		(Load){{keep_row, load, .progress = {.total = Max(lj_origin_rows(lookup), 0)}},
			   lookup,
			   .previous = previous,
			   .purpose = purpose};
	load->store = create_store(lookup);
	PG_TRY();
	{
		lj_access_read(unconstify(LjAccess *, access), read_all, load);
		notice_waste(lookup, load->store->history.live.rows);
	}
	PG_CATCH();
	{
		lj_store_retire(load->store);
		PG_RE_THROW();
	}
	PG_END_TRY();

	store = load->store;
	pfree(load);
	lj_count(LJ_LOADS, 1);
	lj_count(LJ_SPILLED_BYTES, lj_store_disk_bytes(store));
	lookup->counters->loads++;
	lookup->counters->loaded_at = GetCurrentTimestamp();
	lookup->loaded_rows = (double) store->source_rows;
	lookup->load_time = lookup->counters->loaded_at - started;

	/* It stands in for a shared copy, and may show what this transaction alone sees. */
	lookup->provisional |= lj_uses_copy(lookup);
	return store;
}
