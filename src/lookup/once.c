/*
 * once.c
 *		The once mode: reads a source in one go, for a table of the caller's.
 */
#include "postgres.h"

#include "lookup/lookup.h"

/* Waits for a tenth of the round trips that stock would, and overshoots by little. */
#define CAUTIOUS_FETCH_SIZE 1000

/* An LjConsumer, whose argument is an LjLoad. */
bool
lj_load_row(void *arg, Datum *values, bool *nulls)
{
	LjLoad *load = arg;

	lj_progress_advance(&load->progress, 1);
	return (load->keys != NULL &&
			lj_table_find(load->keys, LJ_LOOKUP, values, nulls) == LJ_NO_ROW) ||
		   load->keep(load->arg, values, nulls);
}

/* An LjReadFunction, likewise. */
void
lj_load_all(LjSource *source, Snapshot snapshot, void *load)
{
	LjRequest *request = lj_request_all(source, snapshot);

	if (((LjLoad *) load)->may_end_early)
		lj_request_limit_fetches(request, CAUTIOUS_FETCH_SIZE);
	lj_request_each(request, lj_load_row, load);
	lj_request_close(request);
}
