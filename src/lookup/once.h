/*
 * once.h
 *		The once mode: loads all of a source, and holds it within a memory limit.
 *
 * An LjLoad reads the rows, and its owner adds them to an LjOnce.  Past the limit they go
 * to disk in one of two ways.  Splitting both sides is by far the faster (see split.c),
 * but it takes all the main rows first and loses their order.  Otherwise the table is
 * "paged": it lies in a file, and is probed through a cache.  A named lookup can only be
 * paged.
 *
 * A split has to be done again for each scan.  So an owner that expects rescans first
 * has the rows paged without an index, keeps them as the "saved" table, and splits that.
 * If the scans turn out many and short, the saved table is indexed and probed.
 *
 * To index a paged table takes a few system calls for each row.  So the first probes may
 * scan its file instead, in case they are all that there are.
 */
#ifndef LJ_LOOKUP_ONCE_H
#define LJ_LOOKUP_ONCE_H

#include "lookup/split.h"
#include "lookup/totals.h"
#include "source/source.h"

/* A load, on its way into the caller's table. */
typedef struct LjLoad
{
	LjConsumer keep;
	void *arg;
	bool may_end_early; /* might that want only the first rows? */
	LjTable *keys;		/* if set, only rows with one of its keys are kept */
	LjProgress progress;
} LjLoad;

/* What is to be done about a table that is full. */
typedef enum LjRemedy
{
	LJ_REMEDY_RETRY, /* its owner has made room */
	LJ_REMEDY_PAGE,
	LJ_REMEDY_SPLIT,
	LJ_REMEDY_STOP /* the row is not added */
} LjRemedy;

typedef struct LjOnce
{
	LjTable *table; /* with a split, it has one part at a time; if packed, no rows */

	/* Raises an error if the rows may not go to disk.  For a split, it fills in "how". */
	LjRemedy (*when_full)(void *arg, LjSplitting *how);
	void *arg;
	double paged_share; /* of the table's memory, for its caches once it is paged */

	LjSplit *split;
	bool packed; /* into the array that lj_once_finish() returned? */
	LjTable *saved;
	bool is_scanned; /* for each probe, since it is paged and has no index yet? */
	int scans_left;
} LjOnce;

extern bool lj_load_row(void *arg, Datum *values, bool *nulls);
extern void lj_load_all(LjSource *source, Snapshot snapshot, void *load);

extern bool lj_once_add(LjOnce *once, Datum *values, bool *nulls);
extern LjRef lj_once_add_row(LjOnce *once, const LjRow *row);
extern LjDense *lj_once_finish(LjOnce *once, bool may_scan);
extern void lj_once_expect_probes(LjOnce *once, int count);
extern bool lj_once_scan(LjOnce *once, LjRef *position, const Datum *keys,
						 const bool *key_nulls, LjRows row);
extern void lj_once_unload(LjOnce *once);

extern void lj_once_swap_saved(LjOnce *once);
extern bool lj_once_index_pays(const LjOnce *once, uint64 scans, uint64 probes);
extern void lj_once_read_saved(LjOnce *once, LjRows row, LjConsumer consume, void *arg);
extern void lj_once_drop_saved(LjOnce *once);

/* Are all the rows in the table, and that in memory? */
static inline bool
lj_once_is_in_memory(const LjOnce *once)
{
	return once->split == NULL && !once->packed && once->table->pager == NULL;
}

#endif
