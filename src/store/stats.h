/*
 * stats.h
 *		The counters of a lookup, and those of a statement.
 */
#ifndef LJ_STORE_STATS_H
#define LJ_STORE_STATS_H

typedef struct LjStats
{
	/* Kept by the engine. */
	uint64 requests;
	uint64 keys_sent;
	uint64 rows_fetched;
	uint64 rows_in_vain; /* fetched in vain: too wide, or too many at once */
	uint64 evictions;	 /* keys, present or absent */

	/* Kept by whoever probes. */
	uint64 hits;
	uint64 misses;
} LjStats;

/* In the order of the columns of lookupjoin.statements. */
typedef enum LjFigure
{
	LJ_REQUESTS,
	LJ_KEYS_SENT,
	LJ_ROWS_FETCHED,
	LJ_WAIT_TIME, /* in ticks */
	LJ_CACHE_HITS,
	LJ_LOADS,
	LJ_SPILLED_BYTES,
	LJ_FIGURES
} LjFigure;

#define LJ_TICKS_PER_SECOND 10000000

typedef struct LjTotals
{
	uint64 of[LJ_FIGURES];
} LjTotals;

/* These two are written out, since each statement runs them and -O2 unrolls no loop. */
static inline void
lj_totals_add(LjTotals *sum, const LjTotals *part)
{
	sum->of[LJ_REQUESTS] += part->of[LJ_REQUESTS];
	sum->of[LJ_KEYS_SENT] += part->of[LJ_KEYS_SENT];
	sum->of[LJ_ROWS_FETCHED] += part->of[LJ_ROWS_FETCHED];
	sum->of[LJ_WAIT_TIME] += part->of[LJ_WAIT_TIME];
	sum->of[LJ_CACHE_HITS] += part->of[LJ_CACHE_HITS];
	sum->of[LJ_LOADS] += part->of[LJ_LOADS];
	sum->of[LJ_SPILLED_BYTES] += part->of[LJ_SPILLED_BYTES];
}

static inline bool
lj_totals_are_zero(const LjTotals *totals)
{
	const uint64 *of = totals->of;

	return (of[LJ_REQUESTS] | of[LJ_KEYS_SENT] | of[LJ_ROWS_FETCHED] | of[LJ_WAIT_TIME] |
			of[LJ_CACHE_HITS] | of[LJ_LOADS] | of[LJ_SPILLED_BYTES]) == 0;
}

#endif
