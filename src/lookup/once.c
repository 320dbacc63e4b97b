/*
 * once.c
 *		The once mode: loads all of a source, and holds it within a memory limit.
 */
#include "postgres.h"

#include "lookup/once.h"
#include "store/hash_index.h"

/* To index or find a row of a paged table takes as long as to split so many. */
#define SPLIT_ROWS_PER_PAGED_ROW 8

/* To index a paged table takes as long as so many scans of it, if its rows are narrow. */
#define SCANS_PER_PAGED_INDEX 32

/* Enough for a row that lies on two pages. */
#define SAVED_CACHE_BYTES ((Size) 16 * 1024)

/* An LjConsumer, whose argument is an LjLoad. */
bool
lj_load_row(void *arg, Datum *values, bool *nulls)
{
	LjLoad *load = arg;

	lj_progress_advance(&load->progress, 1);
	return (load->keys != NULL &&
			lj_table_find(load->keys, LJ_LOOKUP, values, nulls) == LJ_NO_ROW) ||
		   load->keep(load->arg, values, nulls);
}

/* An LjReadFunction, likewise. */
void
lj_load_all(LjSource *source, Snapshot snapshot, void *load)
{
	LjRequest *request = lj_request_all(source, snapshot);

	if (((LjLoad *) load)->may_end_early)
		lj_request_limit_fetches(request, LJ_CAUTIOUS_FETCH_SIZE);
	lj_request_each(request, lj_load_row, load);
	lj_request_close(request);
}

/* Returns false if the owner wants no more rows. */
static pg_noinline bool
make_room(LjOnce *once)
{
	LjTable *table = once->table;
	LjSplitting how = {0};
	LjRemedy remedy = once->when_full(once->arg, &how);

	Assert(lj_once_is_in_memory(once));
	if (remedy == LJ_REMEDY_PAGE)
		lj_table_page(table, (Size) (once->paged_share * (double) table->memory->limit));
	else if (remedy == LJ_REMEDY_SPLIT)
	{
		how.other_disk = once->saved != NULL ? lj_table_disk_bytes(once->saved) : 0;
		once->split = lj_split_create(table, how);
	}
	return remedy != LJ_REMEDY_STOP;
}

/* Returns false after LJ_REMEDY_STOP. */
bool
lj_once_add(LjOnce *once, Datum *values, bool *nulls)
{
	while (once->split == NULL &&
		   lj_table_append(once->table, values, nulls) == LJ_NO_ROW)
		if (!make_room(once))
			return false;
	if (once->split != NULL)
		lj_split_add_lookup_row(once->split, values, nulls);
	return true;
}

/* The same for a row of another table, if the remedy is always to page. */
LjRef
lj_once_add_row(LjOnce *once, const LjRow *row)
{
	while (lj_table_append_row(once->table, row) == LJ_NO_ROW)
		make_room(once);
	Assert(once->split == NULL);
	return once->table->newest;
}

static void
end_split(LjOnce *once)
{
	if (once->split != NULL)
		lj_split_destroy(once->split);
	once->split = NULL;
}

/*
 * After the last row.  If the rows turn out to fit a dense array, it returns that, which
 * is then the caller's.  An index that fits in memory is always made at once.
 */
LjDense *
lj_once_finish(LjOnce *once, bool may_scan)
{
	LjTable *table = once->table;
	LjDense *dense = once->split != NULL ? lj_split_end_lookup_side(once->split) : NULL;

	if (once->split != NULL && dense == NULL)
		return NULL;
	once->packed = dense != NULL;
	once->is_scanned = may_scan && table->pager != NULL && once->saved == NULL &&
					   table->key->ncolumns > 0 &&
					   table->nrows * LJ_INDEX_BYTES_PER_ROW >= table->share / 2;
	once->scans_left =
		(int) Min(SCANS_PER_PAGED_INDEX, table->nrows * BLCKSZ / Max(table->bytes, 1));
	end_split(once);
	lj_once_drop_saved(once);
	if (!once->packed && !once->is_scanned)
		lj_table_index_complete(table);
	return dense;
}

/* Indexes a table that is scanned, if so many more probes make that the cheaper way. */
void
lj_once_expect_probes(LjOnce *once, int count)
{
	if (!once->is_scanned || (once->scans_left -= count) >= 0)
		return;
	once->is_scanned = false;
	lj_table_index_complete(once->table);
}

/* In a table that is scanned, gets the next row of a main key.  Start at LJ_NO_ROW. */
bool
lj_once_scan(LjOnce *once, LjRef *position, const Datum *keys, const bool *key_nulls,
			 LjRows row)
{
	LjTable *table = once->table;

	Assert(once->is_scanned);
	while (*position != table->newest && !lj_key_is_void(table->key, key_nulls))
	{
		*position = lj_table_scan(table, *position);
		lj_row_deform(table->layout, lj_table_read(table, *position),
					  table->layout->ncolumns, row.values, row.nulls);
		if (lj_key_equal(table->key, LJ_MAIN, keys, key_nulls, LJ_LOOKUP, row.values,
						 row.nulls))
			return true;
	}
	return false;
}

/* Leaves it empty, except for the saved table. */
void
lj_once_unload(LjOnce *once)
{
	end_split(once);
	lj_table_reset(once->table);
	once->packed = once->is_scanned = false;
}

/* Swaps the table and the saved one.  If there is none, the new table is empty. */
void
lj_once_swap_saved(LjOnce *once)
{
	LjTable *table = once->table;

	once->table = once->saved != NULL ? once->saved
									  : lj_table_create(table->memory, table->key,
														table->side, table->layout);
	once->saved = table;
}

/* Would an index of the saved table have cost less than the splits of these scans? */
bool
lj_once_index_pays(const LjOnce *once, uint64 scans, uint64 probes)
{
	return scans * once->saved->nrows >
		   SPLIT_ROWS_PER_PAGED_ROW * (once->saved->nrows + probes);
}

/* Gives a consumer each saved row, with "row" as the buffer. */
void
lj_once_read_saved(LjOnce *once, LjRows row, LjConsumer consume, void *arg)
{
	LjTable *saved = once->saved;

	Assert(once->table->nrows == 0 && saved->pager != NULL);
	lj_pager_set_cache(saved->pager, Min(saved->memory->limit / 8, SAVED_CACHE_BYTES));
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(saved, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(saved->layout, lj_table_read(saved, ref), saved->layout->ncolumns,
					  row.values, row.nulls);
		consume(arg, row.values, row.nulls);
	}
}

void
lj_once_drop_saved(LjOnce *once)
{
	if (once->saved != NULL)
		lj_table_destroy(once->saved);
	once->saved = NULL;
}
