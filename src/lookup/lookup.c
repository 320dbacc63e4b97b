/*
 * lookup.c
 *		Answers a key in the lookup's mode, and finds out when that has to change.
 */
#include "postgres.h"

#include "lookup/lookup.h"

typedef enum Purpose
{
	FOR_FETCH,
	FOR_SENDING,	   /* the fetch follows at once */
	FOR_SENDING_AHEAD, /* or later */
	FOR_KEY_ALONE	   /* which will get a request of its own */
} Purpose;

/* One visit to the source. */
typedef struct Visit
{
	LjLookup *lookup;
	Purpose purpose;
	bool decides; /* between asking and loading? */
	LjOutlook outlook;
	bool goes_on; /* by key? */
} Visit;

/* Puts a lookup in the cached mode, or at the start of auto. */
void
lj_lookup_start_cache(LjLookup *lookup, LjCache *cache, bool is_auto)
{
	*lookup = (LjLookup){cache,
						 is_auto,
						 .max_keys = LJ_MAX_BATCH_SIZE,
						 .max_requests = LJ_MAX_BATCH_SIZE,
						 .answer = lookup->answer,
						 .bill.excess = lookup->bill.excess};
}

/* Forgets the rows, since the source has changed. */
void
lj_lookup_reset(LjLookup *lookup)
{
	lj_abandon_batch(lookup);
	lookup->load_is_due = false;
	if (lookup->cache != NULL)
		lj_cache_reset(lookup->cache);
	lj_bill_reset(&lookup->bill);
	lookup->keys_fetched = 0;
}

static void
visit_source(LjSource *source, Snapshot snapshot, void *arg)
{
	Visit *visit = arg;
	LjLookup *lookup = visit->lookup;

	visit->goes_on =
		lj_source_filters(source) &&
		!(visit->decides && lj_auto_should_load(lookup, source, snapshot, visit->outlook,
												visit->purpose == FOR_KEY_ALONE));
	if (!visit->goes_on || visit->purpose == FOR_KEY_ALONE)
		return;
	if (visit->purpose == FOR_FETCH)
		lj_fetch_batch(lookup, source, snapshot);
	else
		lj_send_batch(lookup, source, snapshot, visit->purpose == FOR_SENDING);

	/* By the next visit a named lookup may have a new source, which does not know. */
	lookup->load_is_due |= visit->purpose == FOR_FETCH && !lj_source_filters(source);
}

/* Returns false if the source is to be loaded instead. */
static bool
pay_visit(LjLookup *lookup, const LjCaller *caller, Purpose purpose)
{
	Visit visit = {lookup, purpose,
				   lookup->is_auto && (lookup->sent == NULL || purpose == FOR_KEY_ALONE)};

	if (lookup->load_is_due)
		return false;
	if (visit.decides)
		visit.outlook = caller->foresee(caller->arg);
	caller->with_source(caller->arg, visit_source, &visit);
	return visit.goes_on;
}

/*
 * Sends the keys that have been wanted.  They must be fetched or abandoned before the
 * statement's ExecutorRun returns.
 */
void
lj_lookup_send(LjLookup *lookup, const LjCaller *caller)
{
	Assert(lookup->cache != NULL && lookup->sent == NULL);
	lookup->load_is_due = !pay_visit(lookup, caller, FOR_SENDING_AHEAD);
}

/* Makes a batch that begins with a key.  Returns as pay_visit() does. */
static bool
start_batch(LjLookup *lookup, const LjCaller *caller, const Datum *values,
			const bool *nulls)
{
	lj_cache_end_batch(lookup->cache);
	lookup->batch_is_last = false;
	if (lj_lookup_want(lookup, caller, values, nulls))
		lj_want_coming(lookup, caller);
	if (caller->meanwhile == NULL)
		return true;
	if (!pay_visit(lookup, caller, FOR_SENDING))
		return false;
	caller->meanwhile(caller->arg, caller);
	return true;
}

static LjRef
find_held(LjLookup *lookup, const Datum *values, const bool *nulls)
{
	return lookup->cache ? lj_cache_find(lookup->cache, values, nulls, false) : LJ_ALONE;
}

/*
 * Gets the rows of a key.  Returns a group of the cache's rows, LJ_NO_ROW, LJ_ALONE or
 * LJ_LOAD.  Any other group that the caller has may be out of date: see cache.h.
 */
LjRef
lj_lookup_fetch(LjLookup *lookup, const LjCaller *caller, const Datum *values,
				const bool *nulls)
{
	LjRef group = find_held(lookup, values, nulls);

	while (!lj_is_answer(group))
	{
		if (group == LJ_ALONE)
			return pay_visit(lookup, caller, FOR_KEY_ALONE) ? LJ_ALONE : LJ_LOAD;
		if (lookup->sent == NULL && !start_batch(lookup, caller, values, nulls))
			return LJ_LOAD;
		if (!pay_visit(lookup, caller, FOR_FETCH) || lookup->kept != NULL)
			return LJ_LOAD;
		group = find_held(lookup, values, nulls);
	}
	return group;
}
