/*
 * cache.c
 *		The cached mode: remembers rows and absent keys, and asks for the others.
 *
 * The table of rows is the same as in the once mode, so a hit costs the same.  A key is
 * in it only with all of its rows.  To keep that true, the rows of a fetch are not
 * searched until the fetch is over, and a row is taken only from the request that asked
 * for its key: another request may bring it too, as surplus.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "portability/instr_time.h"
#include "utils/memutils.h"

#include "compat.h"
#include "engine/cache.h"
#include "engine/settings.h"

/* A row of "marked" or "wanted" is a main key and one more column, with one of these. */
#define HAS_ROWS (LJ_MAX_MARK + 1) /* or LJ_NO_ROW, LJ_WANTED, LJ_TOO_MANY */

/* The part of the cache that a batch's keys, and the rows for them, should take. */
#define KEYS_SHARE 8
#define ROWS_SHARE 4

/* One fetch: the batch's keys, and how far it has come. */
typedef struct Fetch
{
	LjCache *cache;
	LjRef *refs; /* in "wanted" */
	Datum *values;
	bool *nulls;
	int count;
	int done;
	uint64 new_rows; /* the last rows of the table, for the keys that are done */
	uint64 new_bytes;
} Fetch;

typedef enum Outcome
{
	ANSWERED,
	OUT_OF_MEMORY,
	NOT_FILTERED
} Outcome;

/* The cache and the source of its rows must have the same key and layout. */
LjCache *
lj_cache_create(LjMemory *memory, LjKey *key, const LjLayout *layout, LjStats *stats)
{
	MemoryContext old = MemoryContextSwitchTo(lj_memory_context(memory->context));
	LjCache *cache = palloc0(sizeof(LjCache));
	Oid types[LJ_MAX_KEY_COLUMNS + 1];
	LjLayout *key_layout;

	for (int i = 0; i < key->ncolumns; i++)
		types[i] = key->columns[i].types[LJ_MAIN];
	types[key->ncolumns] = INT4OID;
	key_layout = lj_layout_create(key->ncolumns + 1, types);
	MemoryContextSwitchTo(old);

	cache->memory = memory;
	cache->stats = stats;
	cache->remember_absent = true;
	cache->max_keys = LJ_MAX_BATCH_SIZE;
	cache->rows = lj_table_create(memory, key, LJ_LOOKUP, layout);
	cache->marked = lj_table_create(memory, key, LJ_MAIN, key_layout);
	cache->wanted = lj_table_create(memory, key, LJ_MAIN, key_layout);
	return cache;
}

static void
renew_table(LjTable **table)
{
	LjTable *old = *table;

	*table = lj_table_create(old->memory, old->key, old->side, old->layout);
	(*table)->generation = old->generation + 1;
	lj_table_destroy(old);
}

/*
 * Forgets everything.  The tables are made anew, since an error may have left them torn.
 */
void
lj_cache_reset(LjCache *cache)
{
	renew_table(&cache->rows);
	renew_table(&cache->marked);
	renew_table(&cache->wanted);
	cache->changing = false;
	cache->seconds = cache->least_rows = 0;
	cache->keys_fetched = 0;
}

void
lj_cache_destroy(LjCache *cache)
{
	lj_table_destroy(cache->rows);
	lj_table_destroy(cache->marked);
	lj_table_destroy(cache->wanted);
	MemoryContextDelete(GetMemoryChunkContext(cache));
}

static inline void
recover(LjCache *cache)
{
	if (unlikely(cache->changing))
		lj_cache_reset(cache);
}

static inline LjRef
get_state(LjTable *table, LjRef ref)
{
	return DatumGetUInt32(
		lj_row_value(table->layout, lj_table_resident(table, ref), table->key->ncolumns));
}

static inline void
set_state(LjTable *table, LjRef ref, LjRef state)
{
	lj_table_update(table, ref, table->key->ncolumns, UInt32GetDatum(state));
}

static inline void
count_use(LjTable *table, LjRef group)
{
	LjRow *row = lj_table_resident(table, group);

	if (row->uses < LJ_MAX_USES)
		row->uses++;
}

/* What is known of a key that has no rows in the cache. */
static LjRef
find_without_rows(LjCache *cache, const Datum *values, const bool *nulls, bool is_use)
{
	LjRef ref;

	if (lj_key_is_void(cache->rows->key, nulls))
		return LJ_NO_ROW;
	ref = lj_table_find(cache->marked, LJ_MAIN, values, nulls);
	if (ref != LJ_NO_ROW)
	{
		if (is_use)
			count_use(cache->marked, ref);
		return get_state(cache->marked, ref);
	}
	ref = lj_table_find(cache->wanted, LJ_MAIN, values, nulls);
	if (ref == LJ_NO_ROW || get_state(cache->wanted, ref) == HAS_ROWS)
		return LJ_UNKNOWN;
	return get_state(cache->wanted, ref);
}

/*
 * Looks for main keys, as lj_table_find_many() does.  Each answer is a group of
 * cache->rows, LJ_NO_ROW for an absent key, or a mark.  With is_use, the keys that are
 * found count as hot; pass false when looking again for the same main rows.
 */
void
lj_cache_find_many(LjCache *cache, const Datum *values, const bool *nulls, int stride,
				   int count, bool is_use, LjRef *groups)
{
	recover(cache);
	lj_table_find_many(cache->rows, values, nulls, stride, count, groups);
	for (Size i = 0; i < count; i++)
	{
		if (groups[i] == LJ_NO_ROW)
			groups[i] =
				find_without_rows(cache, &values[i * stride], &nulls[i * stride], is_use);
		else if (is_use)
			count_use(cache->rows, groups[i]);
	}
}

LjRef
lj_cache_find(LjCache *cache, const Datum *values, const bool *nulls, bool is_use)
{
	LjRef group;

	lj_cache_find_many(cache, values, nulls, 0, 1, is_use, &group);
	return group;
}

/* Adds a key to the batch, unless it is in it, or memory holds no more. */
void
lj_cache_want(LjCache *cache, const Datum *values, const bool *nulls)
{
	int ncolumns = cache->wanted->key->ncolumns;
	Datum row_values[LJ_MAX_KEY_COLUMNS + 1];
	bool row_nulls[LJ_MAX_KEY_COLUMNS + 1];

	recover(cache);
	if (lj_table_find(cache->wanted, LJ_MAIN, values, nulls) != LJ_NO_ROW)
		return;

	memcpy(row_values, values, ncolumns * sizeof(Datum));
	memcpy(row_nulls, nulls, ncolumns * sizeof(bool));
	row_values[ncolumns] = UInt32GetDatum(LJ_WANTED);
	row_nulls[ncolumns] = false;

	cache->changing = true;
	while (lj_table_append(cache->wanted, row_values, row_nulls) == LJ_NO_ROW)
		if (!lj_cache_evict(cache, 0))
			break;
	lj_table_index(cache->wanted);
	cache->changing = false;
}

/* Is it time to fetch? */
bool
lj_cache_batch_is_full(const LjCache *cache, const LjSource *source)
{
	return cache->wanted->nrows >= Min(cache->max_keys, lj_source_batch_keys(source)) ||
		   cache->wanted->bytes >= cache->memory->limit / KEYS_SHARE;
}

void
lj_cache_end_batch(LjCache *cache)
{
	if (cache->wanted->nrows > 0)
		lj_table_reset(cache->wanted);
}

/* Drops what is known of a key, outside a batch. */
void
lj_cache_forget(LjCache *cache, LjSide side, const Datum *values, const bool *nulls)
{
	recover(cache);
	lj_table_remove(cache->rows, lj_table_find(cache->rows, side, values, nulls), NULL,
					NULL);
	lj_table_remove(cache->marked, lj_table_find(cache->marked, side, values, nulls),
					NULL, NULL);
}

/* Stores a fetched row, evicting all but the fetch's own rows if need be. */
static bool
store_row(LjCache *cache, TupleTableSlot *slot, uint64 protected_rows)
{
	const LjLayout *layout = cache->rows->layout;
	Datum *values = slot->tts_values;
	List *copies = NIL;
	bool stored;

	for (int i = 0; cache->detoast && i < layout->ncolumns; i++)
	{
		if (layout->columns[i].length != -1 || slot->tts_isnull[i] ||
			!VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			continue;
		if (copies == NIL)
		{
			values = memcpy(palloc(layout->ncolumns * sizeof(Datum)), values,
							layout->ncolumns * sizeof(Datum));
			copies = list_make1(values);
		}
		values[i] = PointerGetDatum(
			detoast_external_attr((struct varlena *) DatumGetPointer(values[i])));
		copies = lappend(copies, DatumGetPointer(values[i]));
	}

	do
		stored = lj_table_append(cache->rows, values, slot->tts_isnull) != LJ_NO_ROW;
	while (!stored && lj_cache_evict(cache, protected_rows));
	list_free_deep(copies);
	return stored;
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

/* Makes one request, for up to "most" of the keys.  It is stored whole or not at all. */
static Outcome
fetch_some(Fetch *fetch, LjSource *source, Snapshot snapshot, int most, int *taken)
{
	LjCache *cache = fetch->cache;
	Size start = (Size) fetch->done * source->key->ncolumns;
	LjKeys keys = {&fetch->values[start], &fetch->nulls[start], most};
	LjRequest *request = lj_request_keys(source, snapshot, keys, taken);
	const LjRef *refs = &fetch->refs[fetch->done];
	Outcome outcome = ANSWERED;
	uint64 nrows = 0;
	uint64 bytes = 0;
	TupleTableSlot *slot;

	for (int i = 0; i < *taken; i++)
		set_state(cache->wanted, refs[i], LJ_NO_ROW);

	lj_request_may_give_up(request);
	while (outcome == ANSWERED && (slot = lj_request_next(request)) != NULL)
	{
		LjRef key =
			lj_table_find(cache->wanted, LJ_LOOKUP, slot->tts_values, slot->tts_isnull);

		if (key < refs[0] || key > refs[*taken - 1])
			lj_request_note_surplus(request);
		else if (!store_row(cache, slot, fetch->new_rows + nrows))
			outcome = OUT_OF_MEMORY;
		else
		{
			set_state(cache->wanted, key, HAS_ROWS);
			nrows++;
			bytes += lj_row_size(lj_table_resident(cache->rows, cache->rows->newest));
		}
	}
	if (lj_request_gave_up(request))
		outcome = NOT_FILTERED;
	lj_request_close(request);

	if (outcome == ANSWERED)
	{
		fetch->done += *taken;
		fetch->new_rows += nrows;
		fetch->new_bytes += bytes;
	}
	else
	{
		uint64 keep = cache->rows->nrows - nrows;

		lj_table_compact(cache->rows, count_down, &keep);
		for (int i = 0; i < *taken; i++)
			set_state(cache->wanted, refs[i], LJ_WANTED);
	}
	return outcome;
}

/* Lists the batch's keys. */
static void
start_fetch(Fetch *fetch, LjCache *cache)
{
	LjTable *wanted = cache->wanted;
	int ncolumns = wanted->key->ncolumns;

	*fetch = (Fetch){.cache = cache};
	fetch->refs = palloc(wanted->nrows * sizeof(LjRef));
	fetch->values = palloc(wanted->nrows * ncolumns * sizeof(Datum));
	fetch->nulls = palloc(wanted->nrows * ncolumns * sizeof(bool));
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(wanted, ref)) != LJ_NO_ROW;)
	{
		Size start = (Size) fetch->count * ncolumns;

		Assert(get_state(wanted, ref) == LJ_WANTED);
		lj_row_deform(wanted->layout, lj_table_resident(wanted, ref), ncolumns,
					  &fetch->values[start], &fetch->nulls[start]);
		fetch->refs[fetch->count++] = ref;
	}
}

/* Remembers the keys that got no rows, as far as there is room. */
static void
mark_keys(Fetch *fetch)
{
	LjCache *cache = fetch->cache;
	bool room = true;

	lj_table_index(cache->rows);
	for (int i = 0; room && i < fetch->done; i++)
	{
		LjRef state = get_state(cache->wanted, fetch->refs[i]);
		const LjRow *row = lj_table_resident(cache->wanted, fetch->refs[i]);

		if (state == HAS_ROWS || (state == LJ_NO_ROW && !cache->remember_absent))
			continue;
		while (room && lj_table_append_row(cache->marked, row) == LJ_NO_ROW)
			room = lj_cache_evict(cache, fetch->new_rows);
	}
	lj_table_index(cache->marked);
}

/* Sizes the next batches by this one. */
static void
learn_from(Fetch *fetch, double seconds)
{
	LjCache *cache = fetch->cache;
	double bytes = (double) (fetch->new_bytes + fetch->new_rows * LJ_INDEX_BYTES_PER_ROW);
	double keys =
		(double) cache->memory->limit / ROWS_SHARE * fetch->done / Max(bytes, 1);

	/* Grow gradually after an overflow: the next keys may be as heavy as those were. */
	keys = Min(keys, Min(4.0 * cache->max_keys, LJ_MAX_BATCH_SIZE));
	cache->max_keys = (int) Max(keys, 1);
	cache->seconds += seconds;
	cache->seconds_per_key = seconds / Max(fetch->done, 1);
	cache->keys_fetched += fetch->done;
	cache->least_rows = Max(cache->least_rows, (double) cache->rows->nrows);
}

/*
 * Asks for the batch's keys, or for those that fit one request; once for each batch.
 * Returns false if the source has turned out to ignore the key filter, in which case it
 * should be loaded once.
 */
bool
lj_cache_fetch(LjCache *cache, LjSource *source, Snapshot snapshot, bool one_request)
{
	Fetch fetch;
	instr_time started;
	instr_time elapsed;

	INSTR_TIME_SET_CURRENT(started);
	recover(cache);
	start_fetch(&fetch, cache);
	cache->changing = true;

	while (fetch.done < fetch.count && lj_source_filters(source))
	{
		int most = Min(fetch.count - fetch.done, cache->max_keys);
		int taken;

		if (fetch_some(&fetch, source, snapshot, most, &taken) != OUT_OF_MEMORY)
		{
			/* Let the caller use these rows before more are likely to overflow. */
			if (one_request || fetch.new_bytes > cache->memory->limit / ROWS_SHARE)
				break;
			continue;
		}
		cache->max_keys = Max(taken / 4, 1);
		if (fetch.done > 0)
			break;
		if (taken == 1)
			set_state(cache->wanted, fetch.refs[fetch.done++], LJ_TOO_MANY);
	}
	mark_keys(&fetch);
	cache->changing = false;

	INSTR_TIME_SET_CURRENT(elapsed);
	INSTR_TIME_SUBTRACT(elapsed, started);
	learn_from(&fetch, INSTR_TIME_GET_DOUBLE(elapsed));
	pfree(fetch.refs);
	pfree(fetch.values);
	pfree(fetch.nulls);
	return lj_source_filters(source);
}
