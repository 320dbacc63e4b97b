/*
 * cache.h
 *		The cached mode: remembers rows and absent keys, and asks for the others.
 *
 * It works in batches: want the keys that are unknown, fetch, find them, end the batch.
 * A fetch answers at least the first wanted key, and as many more as memory holds.  Until
 * the batch ends those answers stay; any other may be evicted by a want or a fetch, which
 * then changes rows->generation.
 *
 * After an error in any call, the cache empties itself on its next use.
 */
#ifndef LJ_CACHE_H
#define LJ_CACHE_H

#include "engine/source.h"
#include "engine/table.h"

/* What lj_cache_find() returns instead of a group or LJ_NO_ROW. */
#define LJ_UNKNOWN ((LjRef) 1)	/* not asked for */
#define LJ_WANTED ((LjRef) 2)	/* part of the batch, and not fetched yet */
#define LJ_TOO_MANY ((LjRef) 3) /* its rows exceed the cache: stream them */

typedef struct LjCache
{
	LjMemory *memory;
	LjStats *stats;
	bool remember_absent; /* true unless the owner says otherwise */
	bool detoast;		  /* must rows outlive the statement?  false unless likewise */

	LjTable *rows;	 /* every row of the keys that have any */
	LjTable *marked; /* keys that are absent, or have too many rows */
	LjTable *wanted; /* this batch's keys */

	bool changing;
	int max_keys; /* in a batch, from what memory has held so far */

	/* For the choice between asking on and loading everything. */
	double seconds;			/* spent on all fetches */
	double seconds_per_key; /* in the latest */
	uint64 keys_fetched;
	double least_rows; /* that the source is known to have */
} LjCache;

extern LjCache *lj_cache_create(LjMemory *memory, LjKey *key, const LjLayout *layout,
								LjStats *stats);
extern void lj_cache_reset(LjCache *cache);
extern void lj_cache_destroy(LjCache *cache);
extern LjRef lj_cache_find(LjCache *cache, const Datum *values, const bool *nulls,
						   bool is_use);
extern void lj_cache_find_many(LjCache *cache, const Datum *values, const bool *nulls,
							   int stride, int count, bool is_use, LjRef *groups);
extern void lj_cache_want(LjCache *cache, const Datum *values, const bool *nulls);
extern bool lj_cache_batch_is_full(const LjCache *cache, const LjSource *source);
extern bool lj_cache_fetch(LjCache *cache, LjSource *source, Snapshot snapshot,
						   bool one_request);
extern void lj_cache_end_batch(LjCache *cache);
extern void lj_cache_forget(LjCache *cache, LjSide side, const Datum *values,
							const bool *nulls);

/* evict.c */
extern bool lj_cache_evict(LjCache *cache, uint64 protected_rows);

/* auto.c */
typedef struct LjOutlook
{
	double keys;		  /* that are still to be asked for; negative if unknown */
	double source_rows;	  /* negative if unknown */
	double probe_seconds; /* extra, if the source turns out not to fit in memory */
	double due_seconds;	  /* that the rest of a batch, begun already, is sure to take */
	bool may_stop;		  /* might the caller never need those keys? */
} LjOutlook;

extern bool lj_cache_should_load(LjCache *cache, LjSource *source, Snapshot snapshot,
								 LjOutlook outlook);

#endif
