/*
 * forecast.h
 *		Tells a node in a correlated subquery which parameters it is going to be run with.
 *
 * A "forecaster" is a node with rows that the plan above has yet to get to.  A
 * "forecast" says which of their columns will become which parameters.  It is a guess: a
 * wrong one wastes part of a request, and changes no answer.
 */
#ifndef LJ_LOOKUP_FORECAST_H
#define LJ_LOOKUP_FORECAST_H

#include "nodes/execnodes.h"

#include "store/row.h"

typedef struct LjForecaster
{
	/* Passes on the coming rows that meet one of its guards; all of them for guard -1. */
	void (*each_row)(void *arg, int guard, LjConsumer consume, void *consume_arg);
	void *arg;
	uint64 calls; /* of the nodes that go by its forecasts, while they want them */
} LjForecaster;

/* In a plan it is a list of integers: these, then a column or -1 for each parameter. */
enum
{
	LJ_FORECASTER, /* the PARAM_EXEC slot that points to it */
	LJ_FORECAST_GUARD,
	LJ_FORECAST_COLUMNS
};

extern void lj_forecaster_register(EState *estate, int slot, LjForecaster *forecaster);
extern void lj_forecasts_request(EState *estate, const List *forecasts);
extern void lj_forecasts_read(EState *estate, const List *forecasts, const Datum *values,
							  const bool *nulls, LjConsumer consume, void *arg);

#endif
