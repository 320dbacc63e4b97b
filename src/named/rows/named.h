/*
 * named.h
 *		A named lookup, as one connection has it.
 */
#ifndef LJ_ROWS_NAMED_H
#define LJ_ROWS_NAMED_H

#include "lookup/lookup.h"
#include "named/freshness/fingerprint.h"
#include "named/freshness/index_probe.h"
#include "named/rows/row_store.h"

/* For rows that outlast a transaction, if neither an option nor following bounds them. */
#define LJ_DEFAULT_TTL_MINUTES 5

/* They outlast a rollback, free() and ALTER. */
typedef struct LjCounters
{
	LjStats engine;
	uint64 not_found;
	uint64 loads;
	TimestampTz loaded_at; /* 0 if never */
	uint64 probes_at_load;
	int wasted_loads;
	uint64 reported_probes; /* to a shared copy */
	uint64 reported_not_found;
} LjCounters;

/* The source, resolved.  Its locks and plans are good for one epoch. */
typedef struct LjOrigin
{
	MemoryContext context;
	uint64 epoch;
	LjSource *source;
	LjSource *locking_source;		/* by key and start; made when first needed */
	struct LjColumnRules *rules;	/* see column_rules.c */
	struct ExprState **conversions; /* of a written row's columns; see upsert.c */
	Oid relid;						/* of the option "source" */

	/* These outlast the epoch. */
	LjFingerprint fingerprint; /* with a hash of 0, if it has never been resolved */
	List *exposure;			   /* see source/write_guard.h */
	bool opaque; /* do a followed table's rows depend on more than its tuples? */
	LjIndexProbe *index_probe; /* or NULL */
	bool suspect;			   /* has an invalidation come since it was compared? */
} LjOrigin;

typedef struct LjBaseView LjBaseView;

/* What has been read or written.  Each part is made when first needed. */
typedef struct LjHolding
{
	MemoryContext parent;
	LjStore *store;
	LjLookup engine; /* the cache, and the rows of a key that is asked alone */
	LjMemory cache_memory;
	LjTallies tallies;	/* of the cache's rows */
	dlist_head cursors; /* of those rows: see cache_cursor.c */
	LjStore *ranges;	/* see cached_ranges.c */
	uint64 ranges_generation;
	LjStash *prefixes; /* the cache's rows for the last probe, if it is asked for those */
	TimestampTz since; /* when the oldest of it was read */
	LjStore *base;	   /* an older store, from which a newer state can be worked out */

	LjVisibility visibility; /* it shows all that was committed by then */

	/* See follow.c. */
	LjVisibility last_seen; /* all that the visibility was worked out from */
	LjBaseView *view;
	LjBaseView *latest; /* the last one made, for any holding */
} LjHolding;

/* One definition of a lookup.  It stays valid at least until the transaction ends. */
typedef struct LjNamed
{
	LjShape shape;
	MemoryContext context;
	uint64 serial; /* no other lookup of this connection ever has the same */
	char *signature;
	uint64 checked;	   /* the catalog epoch in which that was last compared */
	bool obsolete;	   /* has its source changed? */
	slist_node link;   /* once it is shelved or retired */
	int shelved_level; /* of the subtransaction whose rollback would bring it back */

	LjCounters *counters;
	LjOrigin origin;
	LjHolding holding;
	List *statements; /* prepared by upsert.c */

	/* How it keeps its rows.  That depends on its source: see settle() in origin.c. */
	bool follows; /* its table?  A parallel worker leaves that to its leader. */
	bool shares;  /* may it use the server's copy? */
	bool lasts;	  /* past a transaction? */
	int64 ttl;	  /* microseconds; 0: none */
	bool expires; /* must every probe ask whether what is held is still good? */

	/* Whether its rows are still good: see expiry.c, keep.c and follow.c. */
	bool settings_differ; /* was the server's copy read under other settings? */
	bool outdated;		  /* is what it holds to be dropped before the next probe? */
	uint64 writes_seen;	  /* the lj_write_count that what it holds is good for */
	int64 load_time;	  /* that its last load took, or was given in vain */
	double loaded_rows;	  /* of its last load */
	LjVisibility spent_at;
	double spent; /* on requests under that visibility */

	int nsnapshots;
	bool reading; /* is its source being read? */
	uint64 writes;

	/* In this transaction. */
	TimestampTz statement; /* that last probed a shared copy, or 0 */
	bool written;
	bool lost_rows; /* has it lost its rows, so that it is not to read them all again? */
	bool provisional;		 /* must its rows not outlast the transaction? */
	CommandId write_command; /* snapshots from this one on see every write */
	CommandId read_command;	 /* the latest under which anything held was read */
} LjNamed;

/* Advances when a catalog changes. */
extern uint64 lj_catalog_epoch;

/* Also when locks may have been released, or a lookup replaced. */
extern uint64 lj_epoch;

/* Has any lookup of this connection had a simple one in its source? */
extern bool lj_simple_lookups_are_sources;

/* Advances when this connection writes: see own_writes.c. */
extern uint64 lj_write_count;

static inline const LjOptions *
lj_options(const LjNamed *lookup)
{
	return &lookup->shape.definition.options;
}

static inline void
lj_count_hits(LjNamed *lookup, uint64 probes)
{
	lookup->counters->engine.hits += probes;
	lj_count(LJ_CACHE_HITS, probes);
}

/* Its work shows the requests of the whole statement. */
static inline LjSubject
lj_named_subject(const LjNamed *lookup)
{
	const uint64 *requests = &lookup->counters->engine.requests;

	return (LjSubject){lookup->shape.definition.relid, requests,
					   (int64) (lj_totals.of[LJ_REQUESTS] - *requests),
					   lookup->shape.definition.name};
}

static inline void
lj_named_begin_wait(const LjNamed *lookup, LjWait *wait, LjPhase phase)
{
	lj_wait_begin(wait);
	lj_progress_show(&(LjProgress){lj_named_subject(lookup)}, phase);
}

/* Do its rows come from the server's copy now? */
static inline bool
lj_uses_copy(const LjNamed *lookup)
{
	return lookup->shares && !lookup->settings_differ && !lookup->lost_rows;
}

/* Has a user or a setting changed that its source was resolved under? */
static inline bool
lj_session_has_moved(const LjNamed *lookup)
{
	const LjFingerprint *fingerprint = &lookup->origin.fingerprint;

	return lj_needs_session(&fingerprint->needs) &&
		   lj_session_hash(&fingerprint->needs) != fingerprint->session;
}

/* cached_ranges.c */
extern bool lj_cached_ranges_find(LjNamed *lookup, LjHolding *holding, LjRef group,
								  const LjProbe *probe, LjMatches *matches);
extern void lj_cached_ranges_drop(LjHolding *holding);

/* origin.c */
extern void lj_origin_resolve(LjNamed *lookup);
extern void lj_origin_release(LjOrigin *origin);
extern void lj_origin_make_obsolete(LjNamed *lookup);
extern void lj_origin_catch_up(LjNamed *lookup);
extern void lj_origin_lock(const LjNamed *lookup);
extern bool lj_origin_is_written(LjNamed *lookup);
extern LjSource *lj_origin_make_source(LjNamed *lookup, LjKey *key, Query *query);
extern LjSource *lj_origin_source(LjNamed *lookup);
extern void lj_origin_read(LjNamed *lookup, Snapshot snapshot, bool lock_rows,
						   LjReadFunction read, void *arg);
extern void lj_report_parallel_use(void);
extern void lj_origin_check_idle(const LjNamed *lookup);
extern List *lj_origin_exposure(LjNamed *lookup);
extern double lj_origin_rows(LjNamed *lookup);
extern double lj_origin_estimate_rows(LjNamed *lookup);

#endif
