/*
 * auto.c
 *		Decides when the auto mode turns from cached to once.
 *
 * The time that further requests would take follows from those so far.  That time would
 * load some number of rows; if the source has no more than these, loading wins.  A
 * foreign table's statistics are often missing or stale, so its size is checked by asking
 * it.
 */
#include "postgres.h"

#include "engine/cache.h"

/* Seconds to load a row: for the row itself, and for each of its bytes. */
#define LOCAL_ROW_SECONDS 0.08e-6
#define FOREIGN_ROW_SECONDS 0.4e-6
#define LOCAL_BYTE_SECONDS 0.5e-9
#define FOREIGN_BYTE_SECONDS 3e-9

/* The same, to write a row to a spill file and read it back. */
#define SPILL_ROW_SECONDS 0.05e-6
#define SPILL_BYTE_SECONDS 1.5e-9

/* Less than this is not worth a change of mode. */
#define MIN_SAVED_SECONDS 0.01

/*
 * How many times the time spent so far we are willing to bet on the forecast.  It is less
 * if the caller may stop at any moment, or if asking for the size may mean fetching rows.
 */
static double
choose_horizon(const LjSource *source, LjOutlook outlook)
{
	ListCell *cell;

	foreach(cell, source->leaves)
	{
		const LjWrapper *wrapper = ((LjLeaf *) lfirst(cell))->wrapper;

		if (wrapper != lj_local_table && wrapper != lj_postgres_fdw)
			return 0.5;
	}
	return outlook.may_stop || outlook.keys < 0 ? 1 : 8;
}

/* How many rows could be loaded in this time? */
static double
affordable_rows(const LjCache *cache, const LjSource *source, LjOutlook outlook,
				double seconds)
{
	const LjTable *table = cache->rows;
	double width = table->nrows > 0 ? (double) table->bytes / (double) table->nrows
									: table->layout->fixed_size;
	double load = source->foreign ? FOREIGN_ROW_SECONDS + width * FOREIGN_BYTE_SECONDS
								  : LOCAL_ROW_SECONDS + width * LOCAL_BYTE_SECONDS;
	double spill = SPILL_ROW_SECONDS + width * SPILL_BYTE_SECONDS;
	double fitting = (double) cache->memory->limit / (width + LJ_INDEX_BYTES_PER_ROW);

	return Max(Min(seconds / load, fitting),
			   (seconds - outlook.probe_seconds) / (load + spill));
}

/* Call this before a fetch: should the whole source be loaded instead? */
bool
lj_cache_should_load(LjCache *cache, LjSource *source, Snapshot snapshot,
					 LjOutlook outlook)
{
	double seconds =
		(cache->seconds + outlook.due_seconds) * choose_horizon(source, outlook);
	double rows;

	if (outlook.keys >= 0)
		seconds = Min(seconds, outlook.keys * cache->seconds_per_key);
	if (seconds < MIN_SAVED_SECONDS)
		return false;

	rows = affordable_rows(cache, source, outlook, seconds);
	if (!source->foreign && outlook.source_rows >= 0)
		return Max(outlook.source_rows, cache->least_rows) <= rows;

	/*
	 * Ask again only when the bound has doubled, so all the asking costs twice the last.
	 */
	if (rows < 2 * cache->least_rows)
		return false;
	if (!lj_source_has_more_rows(source, snapshot, rows))
		return true;
	cache->least_rows = rows;
	return false;
}
