/*
 * cache.h
 *		Rows and absent keys, within a budget, and the keys that are wanted next.
 *
 * It is filled in batches: want the keys that are unknown, fetch, find them, end the
 * batch.  Until the batch ends its answers stay; any other may be evicted by a want or a
 * fetch, which then changes rows->generation.
 *
 * After an error in a change, the cache empties itself on its next use.
 */
#ifndef LJ_STORE_CACHE_H
#define LJ_STORE_CACHE_H

#include "store/hash_index.h"
#include "store/stats.h"

/* What stands for a key in place of a group or LJ_NO_ROW. */
#define LJ_UNKNOWN ((LjRef) 1) /* not asked for */
#define LJ_WANTED ((LjRef) 2)  /* part of the batch, and not fetched yet */
#define LJ_ALONE ((LjRef) 3)   /* its rows are not kept: ask for them each time */
#define LJ_LOAD LJ_UNKNOWN	   /* after a fetch: it is not to be asked for */

/* In "wanted", a key whose rows are in "rows". */
#define LJ_HAS_ROWS (LJ_MAX_MARK + 1)

typedef struct LjCache
{
	LjMemory *memory;
	LjStats *stats;
	LjTable *rows; /* every row of the keys that have any */

	/* A row of these is a main key and its state, which is no group. */
	LjTable *marked; /* keys that are absent, or have too many rows */
	LjTable *wanted; /* this batch's keys */

	uint64 epoch; /* advances when a mark may have changed; never 0 */
	bool changing;
	bool lost_rows; /* that may be asked for again? */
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
extern void lj_cache_end_batch(LjCache *cache);
extern void lj_cache_forget(LjCache *cache, LjSide side, const Datum *values,
							const bool *nulls);

/* evict.c */
extern bool lj_cache_evict(LjCache *cache, uint64 protected_rows, uint64 protected_bytes);

static inline bool
lj_is_answer(LjRef group)
{
	return group == LJ_NO_ROW || group > LJ_MAX_MARK;
}

static inline LjRef
lj_cache_state(LjTable *keys, LjRef ref)
{
	return DatumGetUInt32(
		lj_row_value(keys->layout, lj_table_resident(keys, ref), keys->key->ncolumns));
}

#endif
