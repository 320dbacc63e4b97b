/*
 * requests.c
 *		Fills a site's cache: with one key, or with a batch of those that are guessed.
 *
 * For each key the cache has what the scan's first fetch would bring, which is all of its
 * rows if they are fewer than the fetch size.  lookup/credit.c bounds what is fetched in
 * vain.
 */
#include "postgres.h"

#include "access/xact.h"

#include "correlated/loops/site.h"
#include "lookup/totals.h"
#include "pgfdw/connection.h"
#include "settings.h"

#define MOST_BUFFER_BYTES ((Size) 16 * 1024 * 1024)

#define BATCH_LIMITS "SET LOCAL lock_timeout TO 10; SET LOCAL statement_timeout TO %d"

typedef struct Alone
{
	LjSite *site;
	const LjCall *call;
} Alone;

/*
 * Returns whether requests can be made.  Others' rows may be due, and their errors too.
 */
bool
lj_site_connect(LjSite *site, const LjCall *call)
{
	LjBatchQuery *query = &site->query;

	query->state = call->start_scan(call->arg);
	query->connection = lj_connection_of(query->state);
	query->buffer_limit = Min(lj_site_share() / LJ_SHARE_FOR_FETCH, MOST_BUFFER_BYTES);
	if (query->connection != NULL && !lj_connection_is_free(query->connection))
		lj_use_connection(query->relid, query->user, call->snapshot);
	return query->connection != NULL;
}

static void
count_request(LjSite *site, int keys)
{
	if (site->kept.level == 0)
		site->kept.level = GetCurrentTransactionNestLevel();
	lj_count(LJ_REQUESTS, 1);
	lj_count(LJ_KEYS_SENT, keys);
	lj_count(LJ_ROWS_FETCHED, site->query.rows);
}

static int
ask_alone(void *arg, const Datum *keys, int nkeys, LjPlacedConsumer consume,
		  void *consume_arg)
{
	LjSite *site = ((Alone *) arg)->site;
	const LjCall *call = ((Alone *) arg)->call;
	bool is_whole;
	LjWait wait;

	lj_wait_begin(&wait);
	is_whole = lj_fetch_first(&site->query, call->values, call->nulls, keys[0], consume,
							  consume_arg);
	lj_credit_note_request(&site->credit, lj_wait_end(&wait));
	count_request(site, 1);
	return is_whole;
}

/* For the key of the present call.  It stays unknown if the cache has no room for it. */
void
lj_fetch_alone(LjSite *site, const LjCall *call, Datum key)
{
	LjCache *cache = site->kept.lookup.cache;

	lj_cache_end_batch(cache);
	lj_cache_want(cache, &key, (bool[]){false});
	site->query.rows = 0;
	if (cache->wanted->nrows > 0)
		lj_fetch_in_order(&site->kept.lookup, ask_alone, &(Alone){site, call});
}

/*
 * As lj_batch_query_run().  A batch must not wait for the lock on a partition, or for the
 * rows of a heavy key, that the code may never come to.
 */
int
lj_run_site_batch(LjSite *site, LjBatchQuery *query, const Datum *keys, int nkeys,
				  uint64 most_rows, LjPlacedConsumer consume, void *arg)
{
	query->rows = 0;
	query->failed = site->check_level == 0 && !lj_check_site(site);
	if (query->failed)
		return 0;
	query->limits = psprintf(BATCH_LIMITS, lj_credit_patience(&site->credit, nkeys));
	return lj_batch_query_run(query, keys, nkeys, most_rows, consume, arg);
}

static int
ask_for_batch(void *arg, const Datum *keys, int nkeys, LjPlacedConsumer consume,
			  void *consume_arg)
{
	LjSite *site = arg;
	LjOutcome outcome = {nkeys};
	LjWait wait;

	ereport(DEBUG2, (errmsg_internal("lookup batch ran")));
	lj_wait_begin(&wait);
	outcome.answered =
		lj_run_site_batch(site, &site->query, keys, nkeys,
						  lj_credit_rows(&site->credit, nkeys), consume, consume_arg);

	/* A failed batch has lost its locks on the partitions, so its rows expire at once. */
	if (site->query.failed)
		site->kept.since = (LjMoment){0};
	outcome.seconds = lj_wait_end(&wait);
	outcome.rows = site->query.rows;
	lj_credit_note_batch(&site->credit, outcome);
	count_request(site, nkeys);
	return outcome.answered;
}

/* For the keys that the cache wants, which the credit must cover. */
void
lj_fetch_wanted(LjSite *site)
{
	lj_fetch_in_order(&site->kept.lookup, ask_for_batch, site);
}

/* Fetches a key with those that may come next, and returns whether it has tried. */
bool
lj_fetch_guessed(LjSite *site, const LjCall *call, Datum key)
{
	LjLookup *lookup = &site->kept.lookup;
	Size narrow_bytes = site->query.narrow_bytes;
	int affordable = lj_credit_keys(&site->credit);
	LjCaller caller = {
		site, Min(affordable, lj_batch_size), {lj_guess_each_key, site->guess}};
	LjMiss miss = {call->values,
				   call->nulls,
				   site->calls,
				   lj_site_share() / LJ_SHARE_FOR_KEYS,
				   lj_make_site_key,
				   lj_add_site_sights,
				   site};

	if (caller.batch_keys < 2 || !lj_guess_ahead(site->guess, &miss))
		return false;
	lj_cache_end_batch(lookup->cache);
	if (lj_lookup_want(lookup, &caller, &key, (bool[]){false}))
		lj_want_coming(lookup, &caller);
	if (lookup->cache->wanted->nrows < 2)
		return false;
	ereport(DEBUG2, (errmsg_internal("lookup keys were guessed")));
	lj_fetch_wanted(site);

	/* A wide row ends a batch.  Only one that is needed lets the next have wider ones. */
	if (lj_is_answer(lj_cache_find(lookup->cache, &key, (bool[]){false}, false)))
		site->query.narrow_bytes = narrow_bytes;
	return true;
}
