/*
 * cached.c
 *		The cached mode: asks for a batch of keys, and keeps their rows.
 *
 * A key is in the cache only with all of its rows.  To keep that true, the rows of a
 * fetch are not searched until the fetch is over, and a row is taken only from the
 * request that asked for its key: another request may bring it too, as surplus.
 *
 * In auto, rows that cannot be fetched again at a fair price are not evicted.  The fetch
 * puts the rest of its rows aside, and a load takes over: see takeover.c.
 *
 * Where one row of a key is as good as all, only the first is kept, and a request ends
 * when each key has one.  It is cut short if repeats cost more than asking again would.
 */
#include "postgres.h"

#include "portability/instr_time.h"
#include "utils/memutils.h"

#include "lookup/lookup.h"

/* While a request runs, its keys have this, plus their place in it, and ROWS_CAME. */
#define ASKED (LJ_HAS_ROWS + 1)
#define ROWS_CAME ((LjRef) 1 << 31)

/* The part of the cache that a batch's keys, and the rows for them, should take. */
#define KEYS_SHARE 8
#define ROWS_SHARE 4

/* A key that has this much of a full cache is not worth keeping. */
#define OVERSIZED_SHARE 0.75

/* One fetch: the batch's keys, and how far it has come. */
typedef struct LjFetch
{
	LjCache *cache;
	LjLookup *lookup; /* set if it may put rows aside */
	LjSource *source;
	Snapshot snapshot;
	LjRef *refs; /* in "wanted" */
	Datum *values;
	bool *nulls;
	int count;
	int done;
	uint64 new_rows; /* the last rows of the table, for the keys that are done */
	uint64 new_bytes;
	int requests;
	int keys_sent; /* in those, whether or not their answers were kept */
	instr_time spent;
	bool is_timed;

	/* The request that is running, for "taken" keys from "done" on. */
	LjRequest *request;
	int taken;
	LjConsumer consume;
	void *arg;
	uint64 rows;
	uint64 bytes;
	bool overflowed;
	bool gave_up;
	bool first_rows; /* as the source's */
	int open_keys;	 /* with first_rows: those that have no row yet */
	int repeats;	 /* and the rows that have come since one got its first */
	bool was_cut;
} Fetch;

static inline void
set_state(LjTable *table, LjRef ref, LjRef state)
{
	lj_table_update(table, ref, table->key->ncolumns, UInt32GetDatum(state));
}

bool
lj_batch_is_full(const LjLookup *lookup, const LjCaller *caller)
{
	const LjCache *cache = lookup->cache;

	return cache->wanted->nrows >= Min(lookup->max_keys, caller->batch_keys) ||
		   cache->wanted->bytes >= cache->memory->limit / KEYS_SHARE;
}

/* Adds a key to the batch, and returns whether there is room for more. */
bool
lj_lookup_want(LjLookup *lookup, const LjCaller *caller, const Datum *values,
			   const bool *nulls)
{
	Assert(lookup->sent == NULL);
	lj_cache_want(lookup->cache, values, nulls);
	return !lj_batch_is_full(lookup, caller);
}

typedef struct Wanting
{
	LjLookup *lookup;
	const LjCaller *caller;
	uint64 served;
} Wanting;

static bool
want_if_unknown(void *arg, Datum *values, bool *nulls)
{
	Wanting *wanting = arg;
	LjRef group = lj_cache_find(wanting->lookup->cache, values, nulls, false);

	wanting->served += group == LJ_UNKNOWN || group == LJ_WANTED;
	return group != LJ_UNKNOWN ||
		   lj_lookup_want(wanting->lookup, wanting->caller, values, nulls);
}

/* Fills the batch from the coming keys, and returns how many of them it answers. */
uint64
lj_want_coming(LjLookup *lookup, const LjCaller *caller)
{
	Wanting wanting = {lookup, caller};

	if (caller->coming.produce != NULL)
		caller->coming.produce(caller->coming.arg, want_if_unknown, &wanting);
	return wanting.served;
}

static inline bool
puts_aside(const Fetch *fetch)
{
	return fetch->lookup != NULL && fetch->lookup->kept != NULL;
}

/* Stores a fetched row, evicting all but the fetch's own rows if need be. */
static bool
store_row(void *arg, Datum *values, bool *nulls)
{
	Fetch *fetch = arg;
	LjTable *rows = fetch->cache->rows;

	while (puts_aside(fetch) || lj_table_append(rows, values, nulls) == LJ_NO_ROW)
	{
		LjLookup *lookup = fetch->lookup;

		if (lookup != NULL && lookup->kept == NULL &&
			lj_auto_must_keep(lookup, fetch->source, fetch->snapshot))
			lookup->kept = lookup->make_stash(lookup->stash_arg);
		if (lookup != NULL && lookup->kept != NULL)
		{
			lj_stash_add(lookup->kept, values, nulls);
			return true;
		}
		fetch->overflowed = !lj_cache_evict(fetch->cache, fetch->new_rows + fetch->rows,
											fetch->new_bytes + fetch->bytes);
		if (fetch->overflowed)
			return false;
	}
	fetch->rows++;
	fetch->bytes += lj_row_size(lj_table_resident(rows, rows->newest));
	return true;
}

static bool
count_down(const LjRow *row, void *arg)
{
	uint64 *left = arg;

	if (*left == 0)
		return false;
	(*left)--;
	return true;
}

static bool
take_row(void *arg, Datum *values, bool *nulls)
{
	Fetch *fetch = arg;
	LjTable *wanted = fetch->cache->wanted;
	LjRef key = lj_table_find(wanted, LJ_LOOKUP, values, nulls);
	LjRef state = key == LJ_NO_ROW ? LJ_NO_ROW : lj_cache_state(wanted, key);

	if (state < ASKED)
	{
		lj_request_note_surplus(fetch->request);
		return true;
	}
	if (fetch->first_rows && (state & ROWS_CAME))
	{
		fetch->was_cut = ++fetch->repeats > LJ_REQUEST_PRICE + 2 * fetch->open_keys;
		return !fetch->was_cut;
	}
	set_state(wanted, key, state | ROWS_CAME);
	fetch->repeats = 0;
	return fetch->consume(fetch->arg, values, nulls) &&
		   (!fetch->first_rows || --fetch->open_keys > 0);
}

static void
swap_bytes(void *a, void *b, Size size)
{
	char held[LJ_MAX_KEY_COLUMNS * sizeof(Datum)];

	memcpy(held, a, size);
	memmove(a, b, size);
	memcpy(b, held, size);
}

/* Exchanges two of the keys that remain. */
static void
swap_keys(Fetch *fetch, int place, int other_place)
{
	Size width = fetch->cache->wanted->key->ncolumns;
	Size one = fetch->done + place;
	Size other = fetch->done + other_place;

	swap_bytes(&fetch->refs[one], &fetch->refs[other], sizeof(LjRef));
	swap_bytes(&fetch->values[one * width], &fetch->values[other * width],
			   width * sizeof(Datum));
	swap_bytes(&fetch->nulls[one * width], &fetch->nulls[other * width], width);
}

/* Makes a request that was cut short one for the keys that got a row. */
static void
put_back_open_keys(Fetch *fetch)
{
	LjTable *wanted = fetch->cache->wanted;
	int answered = 0;

	for (int i = 0; i < fetch->taken; i++)
		if (lj_cache_state(wanted, fetch->refs[fetch->done + i]) & ROWS_CAME)
			swap_keys(fetch, answered++, i);
		else
			set_state(wanted, fetch->refs[fetch->done + i], LJ_WANTED);
	fetch->taken = answered;
}

static void
open_request(Fetch *fetch, LjSource *source, Snapshot snapshot, int most,
			 bool may_give_up)
{
	Size start = (Size) fetch->done * source->key->ncolumns;
	LjKeys keys = {&fetch->values[start], &fetch->nulls[start], most};

	fetch->request = lj_request_keys(source, snapshot, keys, may_give_up, &fetch->taken);
	if (source->first_rows)
		lj_request_limit_fetches(fetch->request, LJ_REQUEST_PRICE + 2 * fetch->taken);
}

/*
 * Makes one request, for up to "most" of the keys, or finishes the one that has been
 * sent. Returns false if it gave up.
 */
static bool
ask(Fetch *fetch, LjSource *source, Snapshot snapshot, int most, bool may_give_up)
{
	if (fetch->request == NULL)
		open_request(fetch, source, snapshot, most, may_give_up);
	fetch->rows = fetch->bytes = 0;
	fetch->overflowed = fetch->was_cut = false;
	fetch->first_rows = source->first_rows;
	fetch->open_keys = fetch->taken;
	for (int i = 0; i < fetch->taken; i++)
		set_state(fetch->cache->wanted, fetch->refs[fetch->done + i], ASKED + i);
	lj_request_each(fetch->request, take_row, fetch);
	fetch->gave_up = lj_request_gave_up(fetch->request);
	lj_request_close(fetch->request);
	fetch->request = NULL;
	fetch->requests++;
	fetch->keys_sent += fetch->taken;
	if (fetch->was_cut)
		put_back_open_keys(fetch);
	return !fetch->gave_up;
}

static void
accept_answer(Fetch *fetch)
{
	LjTable *wanted = fetch->cache->wanted;

	Assert(fetch->done + fetch->taken <= fetch->count);
	for (int i = 0; i < fetch->taken; i++)
	{
		LjRef ref = fetch->refs[fetch->done++];

		set_state(wanted, ref,
				  lj_cache_state(wanted, ref) & ROWS_CAME ? LJ_HAS_ROWS : LJ_NO_ROW);
	}
	fetch->new_rows += fetch->rows;
	fetch->new_bytes += fetch->bytes;
}

/* A request is stored whole or not at all. */
static void
drop_answer(Fetch *fetch)
{
	LjCache *cache = fetch->cache;
	uint64 keep = cache->rows->nrows - fetch->rows;

	Assert(cache->changing);
	lj_table_compact(cache->rows, count_down, &keep);
	for (int i = 0; i < fetch->taken; i++)
		set_state(cache->wanted, fetch->refs[fetch->done + i], LJ_WANTED);
	cache->lost_rows |= fetch->rows > 0;
}

/* After an overflow: the place in the request of a key that caused it alone, or -1. */
static int
find_oversized_key(Fetch *fetch)
{
	LjTable *rows = fetch->cache->rows;
	LjTable *wanted = fetch->cache->wanted;
	uint64 *bytes = palloc0(fetch->taken * sizeof(uint64));
	uint64 older = rows->nrows - fetch->rows;
	int found = fetch->taken == 1 && fetch->new_rows == 0 ? 0 : -1;

	for (LjRef ref = LJ_NO_ROW;
		 found < 0 && (ref = lj_table_scan(rows, ref)) != LJ_NO_ROW;)
	{
		const LjRow *row = lj_table_resident(rows, ref);
		Datum values[LJ_MAX_KEY_COLUMNS];
		bool nulls[LJ_MAX_KEY_COLUMNS];
		int i;

		if (row->dead || count_down(row, &older))
			continue;
		lj_row_deform(rows->layout, row, rows->key->ncolumns, values, nulls);
		i = (int) (lj_cache_state(wanted,
								  lj_table_find(wanted, LJ_LOOKUP, values, nulls)) &
				   ~ROWS_CAME) -
			ASKED;
		bytes[i] += lj_row_size(row);
		if (bytes[i] > rows->bytes * OVERSIZED_SHARE)
			found = i;
	}
	pfree(bytes);
	return found;
}

/* Is done with one of the keys that remain, whose rows will have to be streamed. */
static void
set_aside(Fetch *fetch, int place)
{
	swap_keys(fetch, 0, place);
	fetch->cache->lost_rows = true;
	set_state(fetch->cache->wanted, fetch->refs[fetch->done++], LJ_ALONE);
}

/* Lists the batch's keys. */
static void
start_fetch(Fetch *fetch, LjCache *cache, LjConsumer consume, void *arg)
{
	LjTable *wanted = cache->wanted;
	int ncolumns = wanted->key->ncolumns;

	*fetch = (Fetch){.cache = cache, .consume = consume, .arg = arg};
	fetch->refs = palloc(wanted->nrows * sizeof(LjRef));
	fetch->values = palloc(wanted->nrows * ncolumns * sizeof(Datum));
	fetch->nulls = palloc(wanted->nrows * ncolumns * sizeof(bool));
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(wanted, ref)) != LJ_NO_ROW;)
	{
		Size start = (Size) fetch->count * ncolumns;

		Assert(lj_cache_state(wanted, ref) == LJ_WANTED);
		lj_row_deform(wanted->layout, lj_table_resident(wanted, ref), ncolumns,
					  &fetch->values[start], &fetch->nulls[start]);
		fetch->refs[fetch->count++] = ref;
	}
}

static void
end_fetch(Fetch *fetch)
{
	if (fetch->request != NULL)
		lj_request_close(fetch->request);
	pfree(fetch->refs);
	pfree(fetch->values);
	pfree(fetch->nulls);
}

/* Remembers the keys that got no rows, as far as there is room. */
static void
mark_keys(Fetch *fetch, bool absent_too)
{
	LjCache *cache = fetch->cache;
	bool room = true;

	lj_table_index(cache->rows);
	for (int i = 0; room && i < fetch->done; i++)
	{
		LjRef state = lj_cache_state(cache->wanted, fetch->refs[i]);
		const LjRow *row = lj_table_resident(cache->wanted, fetch->refs[i]);

		if (state == LJ_HAS_ROWS || (state == LJ_NO_ROW && !absent_too))
			continue;
		while (room && lj_table_append_row(cache->marked, row) == LJ_NO_ROW)
			room = lj_cache_evict(cache, fetch->new_rows, fetch->new_bytes);
	}
	lj_table_index(cache->marked);
}

/* Sizes the next batches by this one. */
static void
learn_from(LjLookup *lookup, Fetch *fetch)
{
	LjCache *cache = fetch->cache;
	double bytes = (double) (fetch->new_bytes + fetch->new_rows * LJ_INDEX_BYTES_PER_ROW);
	double keys =
		(double) cache->memory->limit / ROWS_SHARE * fetch->done / Max(bytes, 1);

	/* Grow gradually after an overflow: the next keys may be as heavy as those were. */
	keys = Min(keys, Min(4.0 * lookup->max_keys, LJ_MAX_BATCH_SIZE));
	if (!fetch->overflowed && fetch->done > 0)
		lookup->max_keys = (int) Max(keys, 1);
	lookup->keys_fetched += fetch->done;
	lookup->batch_is_done = fetch->done == fetch->count;
}

static void
add_time_since(Fetch *fetch, instr_time started)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	INSTR_TIME_ACCUM_DIFF(fetch->spent, now, started);
}

/* Sends the batch's first request.  With is_timed, the caller is about to wait for it. */
void
lj_send_batch(LjLookup *lookup, LjSource *source, Snapshot snapshot, bool is_timed)
{
	Fetch *fetch = palloc(sizeof(Fetch));
	instr_time started;

	INSTR_TIME_SET_CURRENT(started);
	start_fetch(fetch, lookup->cache, store_row, NULL);
	open_request(fetch, source, snapshot, Min(fetch->count, lookup->max_keys), true);
	lj_request_send(fetch->request);
	fetch->is_timed = is_timed;
	add_time_since(fetch, started);
	lookup->sent = fetch;
}

/* Takes over the fetch that has been sent, or else starts one. */
static void
resume_fetch(LjLookup *lookup, Fetch *fetch)
{
	if (lookup->sent == NULL)
	{
		start_fetch(fetch, lookup->cache, store_row, NULL);
		fetch->is_timed = true;
	}
	else
	{
		*fetch = *lookup->sent;
		pfree(lookup->sent);
		lookup->sent = NULL;
	}
	fetch->arg = fetch;
}

/* Waits for a batch that has been sent, if there is one, and drops its rows. */
void
lj_abandon_batch(LjLookup *lookup)
{
	Fetch fetch;

	if (lookup->sent == NULL)
		return;
	resume_fetch(lookup, &fetch);
	end_fetch(&fetch);
}

/* A request has given up, and nobody knows which keys have all of their rows. */
static void
abandon_kept_rows(LjLookup *lookup)
{
	lj_stash_reset(lookup->kept);
	lj_table_reset(lookup->cache->rows);
}

static bool
goes_on(const LjLookup *lookup, const Fetch *fetch)
{
	if (fetch->done == fetch->count || !lj_source_filters(fetch->source))
		return false;
	if (puts_aside(fetch))
		return lookup->batch_is_last;

	/* Let the caller use these rows before more are likely to overflow. */
	return !fetch->overflowed &&
		   fetch->new_bytes <= lookup->cache->memory->limit / ROWS_SHARE &&
		   fetch->requests < lookup->max_requests;
}

/*
 * Asks for the batch's keys, as far as memory holds their rows; once for each batch.  It
 * stops at the first request that overflows, which may leave every key unanswered.
 */
void
lj_fetch_batch(LjLookup *lookup, LjSource *source, Snapshot snapshot)
{
	LjCache *cache = lookup->cache;
	Fetch fetch;
	instr_time started;

	INSTR_TIME_SET_CURRENT(started);
	resume_fetch(lookup, &fetch);
	fetch.lookup = lookup->make_stash != NULL ? lookup : NULL;
	fetch.source = source;
	fetch.snapshot = snapshot;
	cache->changing = true;
	while (goes_on(lookup, &fetch))
	{
		int oversized = -1;

		if (ask(&fetch, source, snapshot, Min(fetch.count - fetch.done, lookup->max_keys),
				true) &&
			!fetch.overflowed)
		{
			accept_answer(&fetch);
			if (fetch.was_cut)
				lookup->max_keys = fetch.taken;
			continue;
		}
		if (puts_aside(&fetch))
			break;
		if (fetch.overflowed && (oversized = find_oversized_key(&fetch)) < 0)
			lookup->max_keys = Max(fetch.taken / 4, 1);
		lookup->bill.least_rows =
			Max(lookup->bill.least_rows, (double) cache->rows->nrows);
		drop_answer(&fetch);
		if (oversized >= 0)
			set_aside(&fetch, oversized);
	}
	if (!puts_aside(&fetch))
		mark_keys(&fetch, !lookup->forgets_absent);
	else if (fetch.gave_up)
		abandon_kept_rows(lookup);
	else
		lookup->has_kept_all = lookup->batch_is_last && fetch.done == fetch.count;
	cache->epoch++;
	cache->changing = false;

	add_time_since(&fetch, started);
	learn_from(lookup, &fetch);
	lookup->bill.keys_sent += fetch.keys_sent;
	lj_bill_fetch(lookup, source, fetch.done, fetch.requests,
				  fetch.is_timed ? INSTR_TIME_GET_DOUBLE(fetch.spent) : -1);
	end_fetch(&fetch);
}

/* In a request that goes key by key: is done with the keys before this place. */
static void
accept_up_to(Fetch *fetch, int place)
{
	while (fetch->done < place)
	{
		set_state(fetch->cache->wanted, fetch->refs[fetch->done],
				  fetch->rows > 0 ? ROWS_CAME : ASKED);
		accept_answer(fetch);
		fetch->rows = fetch->bytes = 0;
	}
}

static bool
take_placed_row(void *arg, int place, Datum *values, bool *nulls)
{
	accept_up_to(arg, place);
	return store_row(arg, values, nulls);
}

/*
 * Asks for a batch of one-column keys in a single request, and keeps the answers that
 * came whole.  If not even the first did, that key is one to ask for alone.
 */
void
lj_fetch_in_order(LjLookup *lookup, LjOrderedRequest request, void *arg)
{
	LjCache *cache = lookup->cache;
	Fetch fetch;

	Assert(cache->wanted->key->ncolumns == 1 && lookup->sent == NULL);
	start_fetch(&fetch, cache, NULL, NULL);
	fetch.taken = 1;
	cache->changing = true;
	accept_up_to(&fetch,
				 request(arg, fetch.values, fetch.count, take_placed_row, &fetch));
	if (fetch.rows > 0)
		drop_answer(&fetch);
	if (fetch.overflowed)
		lookup->max_keys = Max(fetch.done / 2, 1);
	if (fetch.done == 0)
		set_aside(&fetch, 0);
	mark_keys(&fetch, true);
	cache->epoch++;
	cache->changing = false;
	learn_from(lookup, &fetch);
	lookup->max_keys = Max(lookup->max_keys, 2);
	end_fetch(&fetch);
}

/*
 * Returns whether every key has been answered.  The very last request may bring all rows
 * of a source that ignores its filter; after any other, a load would bring them again.
 */
static bool
pass_batch(LjCache *cache, LjSource *source, Snapshot snapshot, bool is_last,
		   LjConsumer consume, void *arg)
{
	Fetch fetch;

	start_fetch(&fetch, cache, consume, arg);
	while (fetch.done < fetch.count && lj_source_filters(source))
	{
		/* This may show that no key can be sent. */
		open_request(&fetch, source, snapshot, fetch.count - fetch.done, false);
		if (!lj_source_filters(source))
			break;
		if (!is_last || fetch.done + fetch.taken < fetch.count)
			lj_request_need_filter(fetch.request);
		if (ask(&fetch, source, snapshot, fetch.count - fetch.done, false))
			accept_answer(&fetch);
	}
	end_fetch(&fetch);
	lj_cache_end_batch(cache);
	return fetch.done == fetch.count;
}

/* Makes a batch of a stash's next keys.  Returns false if those were its last. */
static bool
collect_batch(LjCache *cache, const LjSource *source, LjStash *keys)
{
	Datum *values;
	bool *nulls;

	while (cache->wanted->nrows < lj_source_batch_keys(source) &&
		   cache->wanted->bytes <= source->buffer_limit)
	{
		if (!lj_stash_next_key(keys, &values, &nulls))
			return false;
		lj_cache_want(cache, values, nulls);
	}
	return true;
}

/*
 * Gives a consumer every row of the keys in a stash, once each, and keeps none.  Returns
 * false, and stops, if the source ignores the key filter, or may and had better be
 * loaded.
 */
bool
lj_fetch_and_pass(LjSource *source, Snapshot snapshot, LjStash *keys, bool may_load,
				  LjConsumer consume, void *arg)
{
	LjMemory memory;
	LjCache *cache;
	bool more = true;
	bool is_whole = true;

	if (may_load &&
		lj_auto_loads_rest(source, snapshot, (double) lj_stash_count_keys(keys)))
		return false;
	lj_memory_init(&memory, CurrentMemoryContext, MaxAllocSize, false);
	cache = lj_cache_create(&memory, source->key, source->layout, source->stats);
	while (more && is_whole)
	{
		more = collect_batch(cache, source, keys);
		is_whole = pass_batch(cache, source, snapshot, !more, consume, arg);
	}
	MemoryContextDelete(memory.context);
	return is_whole;
}
