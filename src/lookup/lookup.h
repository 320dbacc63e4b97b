/*
 * lookup.h
 *		These keys in, their rows out: the modes, for the join node and for named lookups.
 *
 * A caller looks in what the lookup holds, and calls lj_lookup_fetch() for a key that is
 * not there.  That ends in one of three ways:
 *
 * - cached: the key has been fetched, with others that the caller will need;
 * - reload, or a key that is too large to cache: LJ_ALONE, and the caller reads the
 *   key's rows with lj_lookup_open();
 * - once: LJ_LOAD, and the caller has lj_load_all() fill a table, which it then probes.
 *
 * auto is cached, until it is once.
 *
 * A caller that knows its next keys may list them with lj_lookup_want() and call
 * lj_lookup_send(), so that the source works while it does.  The batch then stays as it
 * is until a fetch has taken it.
 */
#ifndef LJ_LOOKUP_LOOKUP_H
#define LJ_LOOKUP_LOOKUP_H

#include "lookup/once.h"
#include "source/source.h"
#include "store/cache.h"
#include "store/stash.h"

/* What has been paid for a cache's rows, and learned of its source. */
typedef struct LjBill
{
	LjTraffic traffic;
	double keys;
	double keys_sent;	 /* with those whose answers were dropped */
	double key_requests; /* those of the requests that were for keys */
	double timed_fetches;
	double least_delay;	 /* seconds of a request that its counts do not explain */
	double least_rows;	 /* that the source is known to have */
	double counted_rows; /* the same, with what its statistics say */
	double asked_rows;	 /* in breaks_floor()'s last query of the size */
	double excess; /* the part of the debt that counts against the floor: see auto.c */
	double debt;   /* left by what the cache held before it was last reset */
} LjBill;

/* What the caller knows of the future. */
typedef struct LjOutlook
{
	double keys;		 /* that are still to be asked for; negative if unknown */
	double source_rows;	 /* negative if unknown */
	double paged_rows;	 /* main rows that would probe a file after a large load */
	bool may_stop;		 /* might the caller never need those keys? */
	bool near_end;		 /* is little to come, beside what has been? */
	bool stock_may_scan; /* would stock PostgreSQL read the source once, at most? */
	bool stock_may_loop; /* could stock PostgreSQL be asking for each key alone? */
	bool size_known;	 /* is source_rows more than a guess? */
	int peers; /* the lookups that share the statement's allowance, if several do */
} LjOutlook;

/* All zero is a lookup in the reload mode. */
typedef struct LjLookup
{
	LjCache *cache;
	bool is_auto;
	bool forgets_absent; /* after their batch? */
	int max_keys;		 /* in a batch, from what memory has held so far */
	int max_requests;	 /* in a fetch, so that auto gets to decide between them */
	uint64 keys_fetched;
	bool batch_is_done; /* did the last fetch answer all of it? */
	LjBill bill;

	struct LjFetch *sent; /* the batch, if its first request is under way */
	bool load_is_due;	  /* did auto choose a load instead of sending it? */

	bool batch_is_last;	   /* has the caller said that no more keys are needed? */
	LjOutlook outlook;	   /* at the last decision */
	double waste_at_drain; /* see lj_auto_rows_to_drain() */

	/* If the caller sets the first two, a load can take over the rows that have come. */
	LjStash *(*make_stash)(void *arg);
	void *stash_arg;
	LjStash *kept;	   /* with the cache, it has every row of some keys */
	bool has_kept_all; /* of all keys that are still needed? */

	/* For a key that is asked for alone. */
	LjRequest *request;
	LjStash *answer; /* if the caller sets it, takes all of the key's rows at once */
} LjLookup;

/*
 * The keys that are coming, nearest first: rows that begin with a main key.  They may
 * repeat, or be known already.  Whoever can see ahead offers one of these: a join's
 * queue, the rows that a subquery will be run for, the arguments of get(), a list in a
 * filter.
 */
typedef struct LjKeyStream
{
	LjProducer produce; /* NULL if nothing is known of them */
	void *arg;
} LjKeyStream;

typedef void (*LjReadFunction)(LjSource *source, Snapshot snapshot, void *arg);

typedef struct LjCaller
{
	void *arg;
	int batch_keys; /* lj_source_batch_keys() */

	LjKeyStream coming;
	LjOutlook (*foresee)(void *arg);

	/* Calls "read" as the right user.  If it does not, the answer is LJ_LOAD. */
	void (*with_source)(void *arg, LjReadFunction read, void *read_arg);

	/* If set, is called while a batch's first request is under way. */
	void (*meanwhile)(void *arg, const struct LjCaller *caller);
} LjCaller;

/* Gets the rows of some keys, in their order.  Returns how many had all of theirs. */
typedef int (*LjOrderedRequest)(void *arg, const Datum *keys, int nkeys,
								LjPlacedConsumer consume, void *consume_arg);

/* lookup.c */
extern void lj_lookup_start_cache(LjLookup *lookup, LjCache *cache, bool is_auto);
extern void lj_lookup_reset(LjLookup *lookup);
extern LjRef lj_lookup_fetch(LjLookup *lookup, const LjCaller *caller,
							 const Datum *values, const bool *nulls);
extern void lj_lookup_send(LjLookup *lookup, const LjCaller *caller);

/* cached.c */
extern bool lj_batch_is_full(const LjLookup *lookup, const LjCaller *caller);
extern bool lj_lookup_want(LjLookup *lookup, const LjCaller *caller, const Datum *values,
						   const bool *nulls);
extern uint64 lj_want_coming(LjLookup *lookup, const LjCaller *caller);
extern void lj_send_batch(LjLookup *lookup, LjSource *source, Snapshot snapshot,
						  bool is_timed);
extern void lj_abandon_batch(LjLookup *lookup);
extern void lj_fetch_batch(LjLookup *lookup, LjSource *source, Snapshot snapshot);
extern void lj_fetch_in_order(LjLookup *lookup, LjOrderedRequest request, void *arg);
extern bool lj_fetch_and_pass(LjSource *source, Snapshot snapshot, LjStash *keys,
							  bool may_load, LjConsumer consume, void *arg);

/* reload.c */
extern void lj_lookup_open(LjLookup *lookup, LjSource *source, Snapshot snapshot,
						   const Datum *values, const bool *nulls);
extern bool lj_lookup_next(LjLookup *lookup, Datum **values, bool **nulls);
extern void lj_lookup_close(LjLookup *lookup);

/* takeover.c */
extern void lj_keep_fetched_rows(LjLookup *lookup, const LjSource *source);
extern void lj_load_rest(LjSource *source, Snapshot snapshot, LjStash *kept,
						 LjLoad *load);

/* auto.c */
extern void lj_bill_fetch(LjLookup *lookup, LjSource *source, int keys, int requests,
						  double seconds);
extern void lj_bill_reset(LjBill *bill);
extern void lj_bill_inherit(LjBill *inner, const LjBill *outer);
extern double lj_auto_rows_to_drain(LjLookup *lookup, const LjSource *source);
extern bool lj_auto_load_pays(double spent, double rows);
extern bool lj_auto_refresh_pays(double spent, double rows);
extern bool lj_auto_must_keep(LjLookup *lookup, LjSource *source, Snapshot snapshot);
extern bool lj_auto_needs_clock(const LjLookup *lookup, const LjSource *source);
extern bool lj_auto_loads_first(LjOutlook outlook);
extern bool lj_auto_is_within(LjSource *source, Snapshot snapshot, double rows);
extern bool lj_auto_loads_rest(LjSource *source, Snapshot snapshot, double keys);
extern bool lj_auto_should_load(LjLookup *lookup, LjSource *source, Snapshot snapshot,
								LjOutlook outlook, bool alone);

#endif
