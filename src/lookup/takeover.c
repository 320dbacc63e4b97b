/*
 * takeover.c
 *		Lets a load that follows requests leave out the rows that have come.
 *
 * Their keys go to the source once more, as a list of rows not to send.  That is only to
 * save traffic: a row that has one of those keys is dropped here, whatever the source
 * does.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "lookup/lookup.h"

typedef struct Rest
{
	LjTable *keys;
	LjLoad *load;
} Rest;

/* Call it before the cache goes.  Leaves lookup->kept set if a load can use it. */
void
lj_keep_fetched_rows(LjLookup *lookup, const LjSource *source)
{
	LjTable *rows = lookup->cache != NULL ? lookup->cache->rows : NULL;

	if (rows == NULL || lookup->make_stash == NULL)
		return;
	if (!lookup->has_kept_all &&
		(!lj_source_can_exclude(source) ||
		 (lookup->kept == NULL &&
		  lookup->bill.traffic.rows <= LJ_EXCLUSION_PRICE * lookup->bill.keys_sent)))
	{
		lj_stash_destroy(&lookup->kept);
		return;
	}
	if (lookup->kept == NULL)
		lookup->kept = lookup->make_stash(lookup->stash_arg);
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(rows, ref)) != LJ_NO_ROW;)
		if (!lj_table_resident(rows, ref)->dead)
			lj_stash_add_row(lookup->kept, lj_table_resident(rows, ref));
}

/* Loads the rows of as many keys as the table holds.  Returns whether more are wanted. */
static bool
load_kept(LjStash *kept, Rest *rest)
{
	LjTable *keys = rest->keys;
	bool has_room = true;
	Datum *values;
	bool *nulls;

	while (lj_stash_next(kept, &values, &nulls))
	{
		CHECK_FOR_INTERRUPTS();
		if (memchr(nulls, true, keys->key->ncolumns) != NULL)
			continue;
		if (lj_table_find(keys, LJ_LOOKUP, values, nulls) == LJ_NO_ROW &&
			!(has_room = has_room && lj_table_append(keys, values, nulls) != LJ_NO_ROW))
			continue;
		if (!lj_load_row(rest->load, values, nulls))
			return false;
	}
	return true;
}

/* Each of them has been a main row's, and so fits that type. */
static LjKeys
list_keys(LjTable *keys)
{
	const LjKey *key = keys->key;
	Datum *values = palloc(keys->nrows * key->ncolumns * sizeof(Datum));
	bool *nulls = palloc(keys->nrows * key->ncolumns);
	Size at = 0;

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(keys, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(keys->layout, lj_table_resident(keys, ref), key->ncolumns,
					  &values[at], &nulls[at]);
		for (int i = 0; i < key->ncolumns; i++, at++)
			if (key->columns[i].kind == LJ_KEY_INTEGER)
				values[at] =
					(Datum) lj_key_integer(&key->columns[i], LJ_LOOKUP, values[at]);
	}
	return (LjKeys){values, nulls, (int) keys->nrows};
}

static bool
load_other_row(void *arg, Datum *values, bool *nulls)
{
	Rest *rest = arg;

	return lj_table_find(rest->keys, LJ_LOOKUP, values, nulls) != LJ_NO_ROW ||
		   lj_load_row(rest->load, values, nulls);
}

/* As lj_load_all(), given a stash with every row of some keys. */
void
lj_load_rest(LjSource *source, Snapshot snapshot, LjStash *kept, LjLoad *load)
{
	LjMemory memory;
	Rest rest = {.load = load};

	lj_memory_init(&memory, CurrentMemoryContext, source->buffer_limit / 2, false);
	rest.keys = lj_table_create(&memory, source->key, LJ_LOOKUP,
								lj_key_layout(source->key, LJ_LOOKUP, 0, InvalidOid));
	if (load_kept(kept, &rest))
	{
		MemoryContext old =
			MemoryContextSwitchTo(lj_memory_context(CurrentMemoryContext));
		LjRequest *request = lj_request_others(source, snapshot, list_keys(rest.keys));
		MemoryContext scratch = MemoryContextSwitchTo(old);

		lj_request_each(request, load_other_row, &rest);
		lj_request_close(request);
		MemoryContextDelete(scratch);
	}
	lj_table_destroy(rest.keys);
	MemoryContextDelete(memory.context);
}
