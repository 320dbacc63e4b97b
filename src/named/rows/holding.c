/*
 * holding.c
 *		Answers probes of a named lookup from what it holds, or through the engine.
 *
 * A load goes to a store.  A request runs as the reader, under the snapshot that the mode
 * calls for.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "lookup/prefixes.h"
#include "named/freshness/follow.h"
#include "named/rows/cache_cursor.h"
#include "named/rows/holding.h"
#include "named/rows/load.h"
#include "named/shared/copy.h"

/* A request for one key. */
typedef struct Reload
{
	const LjProbe *probe;
	LjLookup *engine;
	bool asks_prefixes;
	LjRowBuffer *buffer; /* for a row that it locks */
	const LjRow *locked;
} Reload;

/* How functions use a lookup. */
LjAccess
lj_latest_access(LjNamed *lookup)
{
	return (LjAccess){lookup, &lookup->holding,
					  .outlook = {.keys = -1, .source_rows = -1, .may_stop = true}};
}

static void
drop_cache(LjHolding *holding)
{
	lj_tally_reset(&holding->tallies);
	if (holding->cache_memory.context != NULL && !lj_cursors_inherit(holding))
		MemoryContextDelete(holding->cache_memory.context);
	holding->cache_memory.context = NULL;
	holding->engine.cache = NULL;
	holding->ranges = NULL;
}

static void
drop_store(LjStore **store)
{
	if (*store != NULL)
		lj_store_retire(*store);
	*store = NULL;
}

/* Forgets what it answers from. */
static void
drop_answers(LjHolding *holding)
{
	lj_follow_forget(holding);
	drop_store(&holding->store);
	drop_cache(holding);
	lj_stash_destroy(&holding->engine.answer);
	lj_stash_destroy(&holding->prefixes);
}

/* Forgets everything.  It cannot fail. */
void
lj_holding_drop(LjHolding *holding)
{
	drop_answers(holding);
	lj_view_release(&holding->latest);
	drop_store(&holding->base);
}

LjUsage
lj_holding_usage(const LjHolding *holding)
{
	const LjStore *store = holding->store != NULL ? holding->store : holding->base;

	if (store != NULL)
		return (LjUsage){store->history.live.rows,
						 MemoryContextMemAllocated(store->context, true),
						 lj_store_disk_bytes(store)};
	if (holding->engine.cache != NULL)
		return (LjUsage){holding->engine.cache->rows->nrows,
						 MemoryContextMemAllocated(holding->cache_memory.context, true)};
	return (LjUsage){0};
}

/* Makes the next probe reread the source.  With "changed_at", the store is its base. */
void
lj_named_outdate(LjNamed *lookup)
{
	LjHolding *holding = &lookup->holding;

	if (lookup->shape.definition.changed >= 0 && holding->store != NULL)
	{
		holding->base = holding->store;
		holding->store = NULL;
	}
	drop_answers(holding);
}

/* Leaves the holding of a lookup that follows its table with what its caller may see. */
void
lj_access_follow(const LjAccess *access)
{
	lj_origin_check_idle(access->lookup);
	if (!lj_follow_has_moved(access))
		return;
	drop_answers(access->holding);
	lj_follow_resume(access);
}

/* A batch stays open after its fetch, so a scan need not ask for absent keys again. */
void
lj_named_end_batch(LjNamed *lookup)
{
	if (lookup->holding.engine.cache != NULL && !lookup->reading)
		lj_cache_end_batch(lookup->holding.engine.cache);
}

static LjOutlook
foresee(void *arg)
{
	const LjAccess *access = arg;
	LjOutlook outlook = access->outlook;

	outlook.source_rows = lj_origin_rows(access->lookup);
	outlook.size_known = outlook.source_rows >= 0;
	return outlook;
}

/* The declared mode, unless a whole copy has become unlikely to be used again. */
LjMode
lj_named_mode(const LjNamed *lookup)
{
	const LjOptions *options = lj_options(lookup);
	bool unshared = options->shared && !lj_uses_copy(lookup) && !options->mode_given &&
					options->changed_at == NIL;

	return options->mode == LJ_MODE_ONCE && (lookup->lost_rows || unshared)
			   ? LJ_MODE_AUTO
			   : options->mode;
}

/* Does the engine decide when to load?  With a base, follow.c does. */
static bool
turns_by_itself(const LjNamed *lookup)
{
	return lj_named_mode(lookup) == LJ_MODE_AUTO && lj_shape_may_spill(&lookup->shape) &&
		   (!lookup->follows || lookup->origin.opaque || lookup->lost_rows);
}

/* How the next probe will be answered: never LJ_MODE_AUTO. */
LjMode
lj_access_mode(const LjAccess *access)
{
	LjNamed *lookup = access->lookup;
	LjMode mode = lj_named_mode(lookup);

	if (mode == LJ_MODE_RELOAD || access->to_modify)
		return LJ_MODE_RELOAD;
	if (access->holding->store != NULL || lookup->shape.asked->ncolumns == 0)
		return LJ_MODE_ONCE;
	if (mode == LJ_MODE_ONCE && !lookup->follows)
		return LJ_MODE_ONCE;
	if (lookup->follows || lookup->lost_rows || access->holding->engine.cache != NULL ||
		!turns_by_itself(lookup))
		return LJ_MODE_CACHED;
	return lj_auto_loads_first(foresee(unconstify(LjAccess *, access))) ? LJ_MODE_ONCE
																		: LJ_MODE_CACHED;
}

/* Call it before the first of a holding's rows is read. */
static void
date_holding(const LjAccess *access)
{
	access->holding->since = GetCurrentTimestamp();
	if (!access->lookup->follows)
		access->holding->visibility = lj_visibility_of(
			access->snapshot != NULL ? access->snapshot : GetActiveSnapshot());
}

/* A load that fails leaves nothing. */
static void
load_store(const LjAccess *access)
{
	LjNamed *lookup = access->lookup;
	LjHolding *holding = access->holding;

	lj_origin_check_idle(lookup);
	drop_cache(holding);
	date_holding(access);
	if (lookup->follows)
	{
		lj_follow_take_whole(access);
		return;
	}
	if (lj_uses_copy(lookup))
		holding->store = lj_copy_obtain(lookup);
	if (holding->store == NULL)
		holding->store = lj_load_store(access, holding->base, LJ_TO_PROBE);
	drop_store(&holding->base);
}

/* All the rows, whatever the mode. */
LjStore *
lj_access_store(const LjAccess *access)
{
	LjNamed *lookup = access->lookup;

	if (access->holding->store == NULL && lj_options(lookup)->simple)
		access->holding->store = lj_store_create(&lookup->shape, lookup->context,
												 lj_options(lookup)->writable);
	else if (access->holding->store == NULL)
		load_store(access);
	return access->holding->store;
}

/* Drops a key from the cache, if it is there, and says so.  Scans go on without it. */
bool
lj_named_forget(LjNamed *lookup, const Datum *values, const bool *nulls)
{
	LjHolding *holding = &lookup->holding;
	LjCache *cache = holding->engine.cache;
	bool known;

	lookup->writes++;
	lj_named_end_batch(lookup);
	lj_cached_ranges_drop(holding);
	lj_cursors_copy_out(holding);
	if (cache == NULL || lj_key_is_void(lookup->shape.key, nulls))
		return false;
	if (lj_options(lookup)->asks_prefixes)
	{
		drop_cache(holding);
		return true;
	}
	known = lj_cache_find(cache, values, nulls, false) != LJ_UNKNOWN;
	lj_cache_forget(cache, LJ_LOOKUP, values, nulls);
	return known;
}

static LjCache *
get_cache(const LjAccess *access)
{
	LjNamed *lookup = access->lookup;
	LjHolding *holding = access->holding;

	lj_origin_check_idle(lookup);
	if (holding->engine.cache != NULL)
		return holding->engine.cache;

	drop_cache(holding);
	lj_memory_init(&holding->cache_memory, holding->parent,
				   lj_shape_memory_limit(&lookup->shape), true);
	lj_lookup_start_cache(&holding->engine,
						  lj_cache_create(&holding->cache_memory, lookup->shape.asked,
										  lookup->shape.layout,
										  &lookup->counters->engine),
						  false);
	holding->engine.forgets_absent = !lj_options(lookup)->cache_not_found;
	date_holding(access);
	return holding->engine.cache;
}

/* The coming keys that the copy of a followed table cannot answer. */
typedef struct Uncovered
{
	const LjAccess *access;
	LjConsumer consume;
	void *arg;
} Uncovered;

static bool
pass_if_uncovered(void *arg, Datum *values, bool *nulls)
{
	const Uncovered *keys = arg;

	return lj_follow_covers(keys->access->holding, values, nulls) ||
		   keys->consume(keys->arg, values, nulls);
}

static void
each_uncovered_key(void *arg, LjConsumer consume, void *consume_arg)
{
	const LjAccess *access = arg;

	if (access->coming.produce != NULL)
		access->coming.produce(access->coming.arg, pass_if_uncovered,
							   &(Uncovered){access, consume, consume_arg});
}

/* After LJ_LOAD there is a store, and no cache. */
static LjRef
fetch_key(LjAccess *access, const Datum *values, const bool *nulls, LjKeyStream coming)
{
	LjNamed *lookup = access->lookup;
	LjLookup *engine = &access->holding->engine;
	LjCaller caller = {access, lj_source_batch_keys(lj_origin_source(lookup)), coming,
					   foresee, lj_access_read};
	uint64 before = engine->keys_fetched;
	double scanned = engine->bill.traffic.scanned;
	LjRef group;

	lj_cursors_copy_out(access->holding);
	engine->cache->memory->limit = lj_shape_memory_limit(&lookup->shape);
	engine->is_auto = turns_by_itself(lookup);
	group = lj_lookup_fetch(engine, &caller, values, nulls);
	access->prepaid += Max(engine->keys_fetched - before, 1) - 1;
	if (lookup->follows)
		lj_follow_pay(access, (double) (engine->keys_fetched - before),
					  engine->bill.traffic.scanned - scanned);
	if (group == LJ_LOAD)
		load_store(access);
	return group;
}

/* A probe of a cache whose keys are prefixes. */
typedef struct PrefixSearch
{
	LjAccess *access;
	bool needs_all; /* or only the longest? */
	Datum prefix;	/* that it has come to */
	bool missed;
	bool failed;
	LjConsumer consume; /* of the coming prefixes */
	void *consume_arg;
} PrefixSearch;

static bool
pass_prefixes(void *arg, Datum *values, bool *nulls)
{
	const PrefixSearch *search = arg;

	return lj_each_prefix(values[0], search->consume, search->consume_arg);
}

static void
each_coming_prefix(void *arg, LjConsumer consume, void *consume_arg)
{
	PrefixSearch *search = arg;

	search->consume = consume;
	search->consume_arg = consume_arg;
	if (lj_each_prefix(search->prefix, consume, consume_arg))
		each_uncovered_key(search->access, pass_prefixes, search);
}

/* The rows are copied, since the fetch of one prefix may evict those of another. */
static bool
take_prefix(void *arg, Datum *values, bool *nulls)
{
	PrefixSearch *search = arg;
	LjHolding *holding = search->access->holding;
	LjRef group = lj_cache_find(holding->engine.cache, values, nulls, true);
	LjTable *rows;

	search->prefix = values[0];
	search->missed |= !lj_is_answer(group);
	if (!lj_is_answer(group))
		group = fetch_key(search->access, values, nulls,
						  (LjKeyStream){each_coming_prefix, search});
	search->failed = !lj_is_answer(group);
	if (search->failed)
		return false;
	rows = holding->engine.cache->rows;
	for (LjRef ref = lj_table_first(rows, group); ref != LJ_NO_ROW;
		 ref = lj_row_next(lj_table_row(rows, ref)))
		lj_stash_add_row(holding->prefixes, lj_table_row(rows, ref));
	return group == LJ_NO_ROW || search->needs_all;
}

static void
match_answer(LjShape *shape, LjTable *answer, const LjProbe *probe, LjMatches *matches)
{
	lj_match_group(shape, answer,
				   lj_table_find(answer, LJ_MAIN, probe->values, probe->nulls), probe,
				   matches);
}

static bool
find_cached_prefixes(LjAccess *access, const LjProbe *probe, LjMatches *matches,
					 bool *missed)
{
	LjHolding *holding = access->holding;
	PrefixSearch search = {access, probe->ask != LJ_ASK_ONE && probe->ask != LJ_ASK_ANY};

	if (!lj_can_list_prefixes(probe->point))
	{
		if (lj_shape_may_spill(&access->lookup->shape))
			load_store(access);
		return false;
	}
	lj_shape_renew_answer(&access->lookup->shape, holding->parent, &holding->prefixes);
	lj_each_prefix(probe->point->value, take_prefix, &search);
	*missed = search.missed;
	if (!search.failed)
		match_answer(&access->lookup->shape, holding->prefixes->table, probe, matches);
	return !search.failed;
}

/*
 * Answers from the cache, fetching the key if need be, and sets *missed if it had to be.
 * Returns false if the cache cannot: there is a store now, or the key is to be asked
 * alone.
 */
bool
lj_access_find_cached(LjAccess *access, const LjProbe *probe, LjMatches *matches,
					  bool *missed)
{
	LjStore *base = access->lookup->follows ? lj_follow_find(access, probe) : NULL;
	LjCache *cache;
	LjRef group;

	if (access->holding->store != NULL)
		return false;
	if (base != NULL)
	{
		lj_store_find(base, LJ_LATEST, probe, matches);
		return true;
	}
	if (lj_follow_can_probe(access->lookup))
		return false;
	cache = get_cache(access);
	if ((access->coming.produce == NULL || access->blind) &&
		access->holding->engine.forgets_absent)
		lj_cache_end_batch(cache);
	if (lj_options(access->lookup)->asks_prefixes)
		return find_cached_prefixes(access, probe, matches, missed);
	group = lj_cache_find(cache, probe->values, probe->nulls, true);
	*missed = group == LJ_UNKNOWN || group == LJ_WANTED;
	if (*missed && access->find_missing != NULL)
		return access->find_missing(access, probe, matches);
	if (!*missed && access->prepaid > 0)
	{
		access->prepaid--;
		*missed = true;
	}
	if (!lj_is_answer(group))
		group = fetch_key(access, probe->values, probe->nulls,
						  (LjKeyStream){each_uncovered_key, access});
	if (!lj_is_answer(group))
		return false;
	matches->table = cache->rows;
	if (lj_counts_group(&access->lookup->shape, probe))
		matches->count = lj_tally(&access->holding->tallies, &access->lookup->shape,
								  cache->rows, group, NULL)
							 .count;
	else if (!lj_cached_ranges_find(access->lookup, access->holding, group, probe,
									matches))
		lj_match_group(&access->lookup->shape, cache->rows, group, probe, matches);
	return true;
}

static void
read_key(LjSource *source, Snapshot snapshot, void *arg)
{
	Reload *reload = arg;

	if (reload->asks_prefixes)
		lj_request_prefixes(source, snapshot, reload->probe->point,
							reload->engine->answer);
	else
		lj_lookup_open(reload->engine, source, snapshot, reload->probe->values,
					   reload->probe->nulls);
}

/*
 * In reload mode even a scan sees what others have committed since it began, but never
 * its own transaction's later writes.
 */
static void
read_anew(const LjAccess *access, Reload *reload)
{
	LjNamed *lookup = access->lookup;
	bool latest = access->snapshot == NULL ||
				  (lj_options(lookup)->mode == LJ_MODE_RELOAD && !access->to_modify);

	if (access->snapshot == NULL && !IsInParallelMode())
		CommandCounterIncrement();
	PushCopiedSnapshot(latest ? lj_latest_snapshot() : access->snapshot);
	if (access->snapshot != NULL)
		GetActiveSnapshot()->curcid = access->snapshot->curcid;
	lj_origin_read(lookup, GetActiveSnapshot(), false, read_key, reload);
	PopActiveSnapshot();
}

/* Asks the source for one key, and keeps nothing. */
void
lj_access_reload(const LjAccess *access, const LjProbe *probe, LjMatches *matches)
{
	LjNamed *lookup = access->lookup;
	Reload reload = {probe, &access->holding->engine, lj_options(lookup)->asks_prefixes};
	LjTable *answer;

	lj_origin_check_idle(lookup);
	answer = lj_shape_renew_answer(&lookup->shape, access->holding->parent,
								   &reload.engine->answer)
				 ->table;
	if (!lookup->follows || access->to_modify)
		read_anew(access, &reload);
	else if (lj_follow_can_probe(lookup))
		lj_follow_probe(access, probe, reload.engine->answer);
	else
		lj_access_read(unconstify(LjAccess *, access), read_key, &reload);
	match_answer(&lookup->shape, answer, probe, matches);
}

static void
read_locked(LjSource *source, Snapshot snapshot, void *arg)
{
	Reload *lock = arg;
	Datum *values;
	bool *nulls;

	read_key(source, snapshot, lock);
	if (lj_lookup_next(lock->engine, &values, &nulls))
		lock->locked = lj_row_buffer_form(lock->buffer, source->layout, values, nulls);
	lj_lookup_close(lock->engine);
}

/*
 * Locks the source's row that has this key and start, and returns its newest version.
 * NULL if it is gone, or if the statement has changed it already.
 */
const LjRow *
lj_access_lock(const LjAccess *access, const LjProbe *identity, LjRowBuffer *buffer)
{
	Reload lock = {identity, &(LjLookup){0}, .buffer = buffer};

	lj_origin_read(access->lookup, access->snapshot, true, read_locked, &lock);
	return lock.locked;
}

/* Returns whether the source was needed. */
static pg_noinline bool
find_without_store(LjNamed *lookup, LjAccess *prefetching, const LjProbe *probe,
				   LjMatches *matches)
{
	LjAccess access = lj_latest_access(lookup);
	uint64 visits = lj_source_visits(lookup);
	bool missed = false;

	if (lj_access_mode(&access) == LJ_MODE_CACHED &&
		lj_access_find_cached(prefetching ? prefetching : &access, probe, matches,
							  &missed))
		return missed;
	if (lj_access_mode(&access) == LJ_MODE_ONCE)
		lj_store_find(lj_access_store(&access), LJ_LATEST, probe, matches);
	else
		lj_access_reload(&access, probe, matches);
	return lj_source_visits(lookup) != visits;
}

/*
 * A function's probe, after lj_named_expire(): it sees every write.  The key is not void.
 * "prefetching" is the latest access with coming keys, or NULL.
 */
void
lj_named_find(LjNamed *lookup, LjAccess *prefetching, const LjProbe *probe,
			  LjMatches *matches)
{
	bool missed = false;

	if (lookup->holding.store != NULL)
		lj_store_find(lookup->holding.store, LJ_LATEST, probe, matches);
	else
		missed = find_without_store(lookup, prefetching, probe, matches);
	lj_finish_probe(lookup, probe, matches, missed);
}
