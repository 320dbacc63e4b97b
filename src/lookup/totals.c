/*
 * totals.c
 *		Counts what the client's statement has cost, for lookupjoin.statements.
 *
 * A plan's node adds the figures that EXPLAIN ANALYZE shows, whenever its executor stops.
 * A named lookup adds what lookupjoin.stats shows, as it happens, and a join to it adds
 * nothing more.  Nor does a node inside a request, which is counted as a whole.
 */
#include "postgres.h"

#include "lookup/totals.h"
#include "safety/statement.h"
#include "source/source.h"

LjTotals lj_totals;
int lj_nesting = 0;

/* The caller then shows what it waits for. */
void
lj_wait_begin(LjWait *wait)
{
	wait->interrupted = lj_activity;
	wait->resumed = NULL;
	wait->waited = lj_totals.of[LJ_WAIT_TIME];
	INSTR_TIME_SET_CURRENT(wait->started);
}

/* Begins a wait that interrupts some work, whose figures stay on show. */
void
lj_wait_for_request(LjWait *wait, const LjProgress *progress)
{
	lj_wait_begin(wait);
	wait->resumed = progress;
	lj_progress_show(progress, LJ_PHASE_REQUESTING);
}

/* Returns its seconds, which take the place of those of any waits inside it. */
double
lj_wait_end(const LjWait *wait)
{
	double seconds = lj_seconds_since(wait->started);

	lj_totals.of[LJ_WAIT_TIME] = wait->waited + (uint64) (seconds * LJ_TICKS_PER_SECOND);
	if (wait->resumed != NULL)
		lj_progress_show(wait->resumed, wait->resumed->phase);
	else
		lj_activity_set(&wait->interrupted);
	return seconds;
}

/* For a named lookup.  Its source may have called reset_stats(). */
void
lj_count_traffic(const LjStats *before, const LjStats *after)
{
	if (after->requests < before->requests || after->keys_sent < before->keys_sent ||
		after->rows_fetched < before->rows_fetched)
		return;
	lj_count(LJ_REQUESTS, after->requests - before->requests);
	lj_count(LJ_KEYS_SENT, after->keys_sent - before->keys_sent);
	lj_count(LJ_ROWS_FETCHED, after->rows_fetched - before->rows_fetched);
}

/* When a node is first asked for a row. */
void
lj_counted_start(LjCounted *counted)
{
	counted->is_on = lj_running == NULL || !lj_is_plan_run(lj_running->query);
}

static inline void
raise_to(LjCounted *counted, LjFigure figure, uint64 now)
{
	if (now <= counted->totals.of[figure])
		return;
	lj_count(figure, now - counted->totals.of[figure]);
	counted->totals.of[figure] = now;
}

/* Adds what a node's figures have gained.  Its hits may have fallen: see report.c. */
void
lj_counted_update(LjCounted *counted, const LjStats *stats, uint64 loads,
				  uint64 disk_bytes)
{
	if (!counted->is_on)
		return;
	raise_to(counted, LJ_REQUESTS, stats->requests);
	raise_to(counted, LJ_KEYS_SENT, stats->keys_sent);
	raise_to(counted, LJ_ROWS_FETCHED, stats->rows_fetched);
	raise_to(counted, LJ_CACHE_HITS, stats->hits);
	raise_to(counted, LJ_LOADS, loads);
	raise_to(counted, LJ_SPILLED_BYTES, disk_bytes);
}
