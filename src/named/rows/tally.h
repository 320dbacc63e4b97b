/*
 * tally.h
 *		What is remembered of a key with many rows, to spare going through them.
 */
#ifndef LJ_ROWS_TALLY_H
#define LJ_ROWS_TALLY_H

#include "utils/hsearch.h"

#include "named/rows/match.h"
#include "named/rows/row_history.h"

typedef struct LjTally
{
	LjRef first;   /* of the group, which it names while the group only grows */
	LjRef covered; /* the last row that has been looked at */
	LjRef least;   /* the first row by a simple lookup's order_by */
	int64 count;
	LjStamp stamp; /* the latest write that it shows */
} LjTally;

/* Those of one table.  All zero is none. */
typedef struct LjTallies
{
	HTAB *groups;
	uint64 generation; /* of the table */
} LjTallies;

extern LjTally lj_tally(LjTallies *tallies, LjShape *shape, LjTable *table, LjRef group,
						const LjHistory *history);
extern void lj_tally_forget(LjTallies *tallies, LjTable *table, LjRef group);
extern void lj_tally_reset(LjTallies *tallies);

#endif
