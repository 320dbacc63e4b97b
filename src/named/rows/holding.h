/*
 * holding.h
 *		Answers probes of a named lookup in its mode, reading the source as needed.
 */
#ifndef LJ_ROWS_HOLDING_H
#define LJ_ROWS_HOLDING_H

#include "named/rows/named.h"

/* Where a lookup's rows are kept, and how those that are missing are read. */
typedef struct LjAccess
{
	LjNamed *lookup;
	LjHolding *holding; /* the lookup's, or a scan's own */
	Snapshot snapshot;	/* a scan's; NULL for the latest */
	bool to_modify;	   /* read the source itself, as of the snapshot, whatever the mode */
	LjOutlook outlook; /* for auto */

	LjKeyStream
		coming;		/* keys to fetch along with a missing one, in the columns' types */
	bool blind;		/* did that have no rows to go by, at the last fetch? */
	uint64 prepaid; /* keys so fetched, whose probes are still to count as misses */

	/* If set, does the work of lj_access_find_cached() for a key that is missing. */
	bool (*find_missing)(struct LjAccess *access, const LjProbe *probe,
						 LjMatches *matches);
} LjAccess;

/* What is held now. */
typedef struct LjUsage
{
	uint64 rows;
	uint64 memory_bytes;
	uint64 disk_bytes;
} LjUsage;

extern LjAccess lj_latest_access(LjNamed *lookup);
extern LjMode lj_named_mode(const LjNamed *lookup);
extern LjMode lj_access_mode(const LjAccess *access);
extern LjStore *lj_access_store(const LjAccess *access);
extern void lj_access_reload(const LjAccess *access, const LjProbe *probe,
							 LjMatches *matches);
extern bool lj_access_find_cached(LjAccess *access, const LjProbe *probe,
								  LjMatches *matches, bool *missed);

extern const LjRow *lj_access_lock(const LjAccess *access, const LjProbe *identity,
								   LjRowBuffer *buffer);

extern LjUsage lj_holding_usage(const LjHolding *holding);
extern void lj_holding_drop(LjHolding *holding);
extern void lj_named_end_batch(LjNamed *lookup);
extern void lj_named_outdate(LjNamed *lookup);
extern void lj_access_follow(const LjAccess *access);
extern bool lj_named_forget(LjNamed *lookup, const Datum *values, const bool *nulls);
extern void lj_named_find(LjNamed *lookup, LjAccess *prefetching, const LjProbe *probe,
						  LjMatches *matches);

/* It grows whenever the source is asked. */
static inline uint64
lj_source_visits(const LjNamed *lookup)
{
	return lookup->counters->engine.requests + lookup->counters->loads;
}

/* Counts a probe, and raises the error for a duplicate. */
static inline void
lj_finish_probe(LjNamed *lookup, const LjProbe *probe, const LjMatches *matches,
				bool missed)
{
	LjCounters *counters = lookup->counters;

	lj_count_hits(lookup, !missed);
	counters->engine.misses += missed;
	counters->not_found += matches->count == 0;
	if (matches->count > 1)
		lj_check_duplicates(&lookup->shape, probe, matches);
}

#endif
