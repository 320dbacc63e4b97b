/*
 * forecast.c
 *		Turns the coming rows of forecasters into the coming parameters of a subquery.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "lookup/forecast.h"

typedef struct Reading
{
	const List *forecast;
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
lj_forecaster_register(EState *estate, int slot, LjForecaster *forecaster)
{
	estate->es_param_exec_vals[slot].value = PointerGetDatum(forecaster);
}

/* NULL if the executor has pruned it. */
static LjForecaster *
forecaster_of(EState *estate, const List *forecast)
{
	return (LjForecaster *) DatumGetPointer(
		estate->es_param_exec_vals[list_nth_int(forecast, LJ_FORECASTER)].value);
}

/* Is called for each run of the subquery.  Without that, no rows are read ahead. */
void
lj_forecasts_request(EState *estate, const List *forecasts)
{
	ListCell *cell;

	foreach(cell, forecasts)
		if (forecaster_of(estate, lfirst(cell)) != NULL)
			forecaster_of(estate, lfirst(cell))->calls++;
}

static bool
take_row(void *arg, Datum *values, bool *nulls)
{
	Reading *reading = arg;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < reading->nparams; i++)
	{
		int column = list_nth_int(reading->forecast, LJ_FORECAST_COLUMNS + i);

		reading->values[i] = column < 0 ? reading->present_values[i] : values[column];
		reading->nulls[i] = column < 0 ? reading->present_nulls[i] : nulls[column];
	}
	reading->satisfied = !reading->consume(reading->arg, reading->values, reading->nulls);
	return !reading->satisfied;
}

/*
 * Passes on the coming sets of parameters, which the consumer may change.  Those that are
 * not forecast keep their present values.
 */
void
lj_forecasts_read(EState *estate, const List *forecasts, const Datum *values,
				  const bool *nulls, LjConsumer consume, void *arg)
{
	int nparams = list_length(linitial(forecasts)) - LJ_FORECAST_COLUMNS;
	Reading reading = {NIL,
					   nparams,
					   values,
					   nulls,
					   palloc(nparams * sizeof(Datum)),
					   palloc(nparams * sizeof(bool)),
					   consume,
					   arg};
	ListCell *cell;

	foreach(cell, forecasts)
	{
		LjForecaster *forecaster = forecaster_of(estate, lfirst(cell));

		reading.forecast = lfirst(cell);
		if (forecaster != NULL && !reading.satisfied)
			forecaster->each_row(forecaster->arg,
								 list_nth_int(reading.forecast, LJ_FORECAST_GUARD),
								 take_row, &reading);
	}
	pfree(reading.values);
	pfree(reading.nulls);
}
