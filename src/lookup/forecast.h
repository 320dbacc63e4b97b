/*
 * forecast.h
 *		Tells a node in a correlated subquery which parameters it is going to be run with.
 *
 * A "holder" is a node that has rows which the plan above has yet to get to.  A "feed"
 * says which of their columns will become which parameters.  It is a guess: a wrong one
 * wastes part of a request, and changes no answer.
 */
#ifndef LJ_LOOKUP_FORECAST_H
#define LJ_LOOKUP_FORECAST_H

#include "nodes/execnodes.h"

#include "store/row.h"

typedef struct LjHolder
{
	/* Passes on the coming rows that meet one of its guards; all of them for guard -1. */
	void (*each_row)(void *arg, int guard, LjConsumer consume, void *consume_arg);
	void *arg;
	uint64 calls; /* of the nodes that it feeds, while they want to be fed */
} LjHolder;

/*
 * In a plan, a feed is a list of integers: these, then a column or -1 for each parameter.
 */
enum
{
	LJ_FEED_HOLDER, /* the PARAM_EXEC slot that points to it */
	LJ_FEED_GUARD,
	LJ_FEED_COLUMNS
};

extern void lj_holder_register(EState *estate, int slot, LjHolder *holder);
extern void lj_feeds_request(EState *estate, const List *feeds);
extern void lj_feeds_read(EState *estate, const List *feeds, const Datum *values,
						  const bool *nulls, LjConsumer consume, void *arg);

#endif
