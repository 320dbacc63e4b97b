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
	uint64 rows_sampled; /* read before a load, only to learn how wide rows are */
	uint64 evictions;	 /* keys, present or absent */

	/* Kept by whoever probes. */
	uint64 hits;
	uint64 misses;
} LjStats;

#endif
