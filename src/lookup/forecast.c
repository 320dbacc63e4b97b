/*
 * forecast.c
 *		Turns the coming rows of holders into the coming parameters of a subquery.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "lookup/forecast.h"

typedef struct Reading
{
	const List *feed;
	int nparams;
	const Datum *present_values;
	const bool *present_nulls;
	Datum *values;
	bool *nulls;
	LjConsumer consume;
	void *arg;
	bool satisfied;
} Reading;

/* The nodes of a plan find each other as those of a CTE do. */
void
lj_holder_register(EState *estate, int slot, LjHolder *holder)
{
	estate->es_param_exec_vals[slot].value = PointerGetDatum(holder);
}

/* NULL if the executor has pruned it. */
static LjHolder *
holder_of(EState *estate, const List *feed)
{
	return (LjHolder *) DatumGetPointer(
		estate->es_param_exec_vals[list_nth_int(feed, LJ_FEED_HOLDER)].value);
}

/* Is called for each run of the subquery.  Without that, a holder stops reading ahead. */
void
lj_feeds_request(EState *estate, const List *feeds)
{
	ListCell *cell;

	foreach(cell, feeds)
		if (holder_of(estate, lfirst(cell)) != NULL)
			holder_of(estate, lfirst(cell))->calls++;
}

static bool
take_row(void *arg, Datum *values, bool *nulls)
{
	Reading *reading = arg;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < reading->nparams; i++)
	{
		int column = list_nth_int(reading->feed, LJ_FEED_COLUMNS + i);

		reading->values[i] = column < 0 ? reading->present_values[i] : values[column];
		reading->nulls[i] = column < 0 ? reading->present_nulls[i] : nulls[column];
	}
	reading->satisfied = !reading->consume(reading->arg, reading->values, reading->nulls);
	return !reading->satisfied;
}

/*
 * Passes on the coming sets of parameters, which the consumer may change.  Those that are
 * not fed keep their present values.
 */
void
lj_feeds_read(EState *estate, const List *feeds, const Datum *values, const bool *nulls,
			  LjConsumer consume, void *arg)
{
	int nparams = list_length(linitial(feeds)) - LJ_FEED_COLUMNS;
	Reading reading = {NIL,
					   nparams,
					   values,
					   nulls,
					   palloc(nparams * sizeof(Datum)),
					   palloc(nparams * sizeof(bool)),
					   consume,
					   arg};
	ListCell *cell;

	foreach(cell, feeds)
	{
		LjHolder *holder = holder_of(estate, lfirst(cell));

		reading.feed = lfirst(cell);
		if (holder != NULL && !reading.satisfied)
			holder->each_row(holder->arg, list_nth_int(reading.feed, LJ_FEED_GUARD),
							 take_row, &reading);
	}
	pfree(reading.values);
	pfree(reading.nulls);
}
