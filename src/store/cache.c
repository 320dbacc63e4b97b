/*
 * cache.c
 *		Rows and absent keys, within a budget, and the keys that are wanted next.
 *
 * The table of rows is the same as in the once mode, so a hit costs the same.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "store/cache.h"

/* The cache and the source of its rows must have the same key and layout. */
LjCache *
lj_cache_create(LjMemory *memory, LjKey *key, const LjLayout *layout, LjStats *stats)
{
	MemoryContext old = MemoryContextSwitchTo(lj_memory_context(memory->context));
	LjCache *cache = palloc0(sizeof(LjCache));
	LjLayout *key_layout = lj_key_layout(key, LJ_MAIN, 1, INT4OID);

	MemoryContextSwitchTo(old);

	cache->memory = memory;
	cache->stats = stats;
	cache->epoch = 1;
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

/* Forgets everything.  The tables are made anew, since an error may have torn them. */
void
lj_cache_reset(LjCache *cache)
{
	renew_table(&cache->rows);
	renew_table(&cache->marked);
	renew_table(&cache->wanted);
	cache->changing = cache->lost_rows = false;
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
		return lj_cache_state(cache->marked, ref);
	}
	ref = lj_table_find(cache->wanted, LJ_MAIN, values, nulls);
	if (ref == LJ_NO_ROW || lj_cache_state(cache->wanted, ref) == LJ_HAS_ROWS)
		return LJ_UNKNOWN;
	return lj_cache_state(cache->wanted, ref);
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
		if (!lj_cache_evict(cache, 0, 0))
			break;
	lj_table_index(cache->wanted);
	cache->changing = false;
}

void
lj_cache_end_batch(LjCache *cache)
{
	cache->epoch++;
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
