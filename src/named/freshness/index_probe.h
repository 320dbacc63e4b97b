/*
 * index_probe.h
 *		Finds a key's rows in a followed table through its index, without a query.
 */
#ifndef LJ_FRESHNESS_INDEX_PROBE_H
#define LJ_FRESHNESS_INDEX_PROBE_H

#include "nodes/parsenodes.h"
#include "utils/snapshot.h"

#include "named/rows/match.h"

/* It holds until the table's next invalidation. */
typedef struct LjIndexProbe
{
	Oid table;
	Oid index;
	int columns[LJ_MAX_KEY_COLUMNS]; /* the key column for each of the index's */
	AttrNumber attributes[FLEXIBLE_ARRAY_MEMBER]; /* the table's, by stored column */
} LjIndexProbe;

extern LjIndexProbe *lj_index_probe_plan(const LjShape *shape, Query *query,
										 MemoryContext context);
extern void lj_index_probe_run(const LjIndexProbe *plan, const LjShape *shape,
							   const LjProbe *probe, Snapshot snapshot, LjStash *answer);

#endif
