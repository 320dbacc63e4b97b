/*
 * stats.h
 *		The counters of a lookup.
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

#endif
