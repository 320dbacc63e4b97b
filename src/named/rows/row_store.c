/*
 * row_store.c
 *		Loads and writes the table that holds all the rows of a named lookup.
 *
 * Rows never move under a scan.  To shed dead versions, or to go to disk while it has
 * readers, a store is copied, and the copy takes its place.  The old one then stays as it
 * is, and is freed with its last reader.  A copy that fails leaves the old one as it was.
 *
 * Arrays of values given to this file have room for the two stamps.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "named/rows/row_store.h"
#include "named/rows/values.h"

/* Less garbage than this is not worth a copy. */
#define MIN_GARBAGE_BYTES 8192

/* A paged table leaves the rest of the memory to the tallies and milestones. */
#define PAGED_SHARE 0.875

/* Rows and interval trees each get half. */
static Size
table_limit(const LjShape *shape)
{
	return lj_shape_memory_limit(shape) / (shape->definition.start >= 0 ? 2 : 1);
}

/* Drops what refers to the store's rows, which are about to move. */
static void
forget_refs(LjStore *store)
{
	if (store->ranges != NULL)
		lj_ranges_destroy(store->ranges);
	if (store->milestones != NULL)
		MemoryContextDelete(store->milestones->rows.context);
	lj_tally_reset(&store->tallies);
	store->ranges = NULL;
	store->milestones = NULL;
}

/* Has the rows of a store without readers moved to a file. */
static LjRemedy
choose_remedy(void *arg, LjSplitting *unused)
{
	LjStore *store = arg;

	Assert(dlist_is_empty(&store->history.pins));
	if (!lj_shape_may_spill(store->shape))
		lj_store_report_full(store);
	forget_refs(store);
	return LJ_REMEDY_PAGE;
}

/* Deleting the parent context also closes the store's files. */
LjStore *
lj_store_create(LjShape *shape, MemoryContext parent, bool versioned)
{
	MemoryContext context = lj_memory_context(parent);
	LjStore *store = MemoryContextAllocZero(context, sizeof(LjStore));

	store->shape = shape;
	store->context = context;
	store->versioned = versioned;
	lj_history_init(&store->history, context);
	lj_memory_init(&store->memory, context, table_limit(shape), true);
	store->rows =
		(LjOnce){lj_table_create(&store->memory, shape->identity, LJ_LOOKUP,
								 versioned ? shape->versioned_layout : shape->layout),
				 choose_remedy, store, PAGED_SHARE};
	return store;
}

/* The store's owner is done with it. */
void
lj_store_retire(LjStore *store)
{
	store->retired = true;
	if (dlist_is_empty(&store->history.pins))
		MemoryContextDelete(store->context);
}

void
lj_store_pin(LjStore *store, LjStorePin *pin)
{
	pin->stamp = store->history.clock;
	dlist_push_head(&store->history.pins, &pin->link);
}

void
lj_store_unpin(LjStore *store, LjStorePin *pin)
{
	dlist_delete(&pin->link);
	if (store->retired)
		lj_store_retire(store);
}

uint64
lj_store_disk_bytes(const LjStore *store)
{
	return lj_table_disk_bytes(store->rows.table) +
		   (store->manifest != NULL ? lj_table_disk_bytes(store->manifest) : 0) +
		   (store->ranges != NULL ? lj_ranges_disk_bytes(store->ranges) : 0);
}

void
lj_store_report_full(const LjStore *store)
{
	const LjDefinition *definition = &store->shape->definition;

	ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("lookup \"%s\" does not fit in its memory limit of %zukB",
				   definition->name, lj_shape_memory_limit(store->shape) / 1024),
			errhint("Raise %s, or turn on %s.",
					definition->options.memory_limit > 0 ? "its option \"memory_limit\""
					: definition->options.shared ? "lookupjoin.shared_memory_limit"
												 : "lookupjoin.named_memory_limit",
					definition->options.spill_given ? "its option \"spill\""
													: "lookupjoin.spill"));
}

static void
stamp_values(const LjStore *store, Datum *values, bool *nulls, LjStamp born)
{
	values[LJ_BORN_COLUMN(store)] = UInt64GetDatum(born);
	values[LJ_DIED_COLUMN(store)] = UInt64GetDatum(0);
	nulls[LJ_BORN_COLUMN(store)] = nulls[LJ_DIED_COLUMN(store)] = false;
}

static inline void
note_prefix(LjStore *store, const Datum *values, const bool *nulls)
{
	int start = store->shape->definition.start;

	if (store->shape->definition.text_prefix && !nulls[start])
		store->prefix_lengths |= UINT64CONST(1)
								 << Min(toast_raw_datum_size(values[start]) - VARHDRSZ,
										LJ_LONG_PREFIX);
}

/* Adds a row of the source, which no rollback will take away. */
void
lj_store_load_row(LjStore *store, Datum *values, bool *nulls)
{
	if (store->versioned)
		stamp_values(store, values, nulls, ++store->history.clock);
	note_prefix(store, values, nulls);
	lj_once_add(&store->rows, values, nulls);
}

LjTable *
lj_store_add_manifest(LjStore *store)
{
	MemoryContext old = MemoryContextSwitchTo(store->context);

	store->manifest = lj_table_create(&store->memory, lj_key_create(0), LJ_LOOKUP,
									  lj_layout_create(1, (Oid[]){BYTEAOID}));
	store->manifest->unindexed = true;
	MemoryContextSwitchTo(old);
	return store->manifest;
}

/* Says which of a group's rows to remove, as they come. */
typedef struct Settlement
{
	LjStore *store;
	int64 seen; /* of the rows that are each other's duplicates */
	int64 kept; /* its position among them */
} Settlement;

static bool
is_displaced(const LjRow *row, void *arg)
{
	Settlement *settlement = arg;
	LjStore *store = settlement->store;

	return !lj_shape_row_is_empty(store->shape, store->rows.table->layout, row) &&
		   settlement->seen++ != settlement->kept;
}

/* How many of a group's rows are each other's duplicates. */
static int64
count_duplicates(LjStore *store, LjRef group, LjStamp as_of)
{
	LjTable *table = store->rows.table;
	int64 count = 0;

	for (LjRef ref = lj_table_first(table, group), next; ref != LJ_NO_ROW; ref = next)
	{
		const LjRow *row = lj_table_row(table, ref);

		CHECK_FOR_INTERRUPTS();
		next = lj_row_next(row);
		count += lj_store_sees(store, row, as_of) &&
				 !lj_shape_row_is_empty(store->shape, table->layout, row);
	}
	return count;
}

/* Is this the last of several rows that share a key? */
static bool
ends_duplicates(LjStore *store, LjRef ref)
{
	const LjRow *row = lj_table_row(store->rows.table, ref);

	return row->last && row->next != ref;
}

/* Applies on_duplicate to what was loaded. */
static void
settle_duplicates(LjStore *store)
{
	LjOnDuplicate policy = store->shape->definition.options.on_duplicate;
	LjTable *table = store->rows.table;

	lj_table_index(table);
	if (!table->index.has_groups)
		return;
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
	{
		int64 duplicates =
			ends_duplicates(store, ref) ? count_duplicates(store, ref, LJ_LATEST) : 0;
		Settlement settlement = {store, 0,
								 policy == LJ_DUPLICATE_FIRST ? 0 : duplicates - 1};

		if (duplicates < 2)
			continue;
		if (policy == LJ_DUPLICATE_ERROR)
		{
			store->has_duplicates = true;
			return;
		}
		lj_table_remove(table, ref, is_displaced, &settlement);
	}
}

/* A listing starts and ends with LJ_NO_ROW. */
LjRef
lj_store_next(LjStore *store, LjStamp as_of, LjRef previous)
{
	LjRef ref = previous;

	do
		ref = lj_table_scan(store->rows.table, ref);
	while (ref != LJ_NO_ROW && store->versioned &&
		   !lj_store_sees(store, lj_table_row(store->rows.table, ref), as_of));
	return ref;
}

/* Raises the error of listing a store that has a duplicate under on_duplicate 'error'. */
void
lj_store_check_listing(LjStore *store, LjStamp as_of)
{
	LjTable *table = store->rows.table;

	if (!store->has_duplicates)
		return;
	lj_table_index(table);
	for (LjRef ref = LJ_NO_ROW; (ref = lj_store_next(store, as_of, ref)) != LJ_NO_ROW;)
	{
		if (ends_duplicates(store, ref) && count_duplicates(store, ref, as_of) > 1)
			lj_report_duplicate(store->shape, table, ref);
	}
}

void
lj_store_finish_load(LjStore **store)
{
	LjTable *table = (*store)->rows.table;

	if (!(*store)->versioned)
		lj_once_finish(&(*store)->rows, false);
	if ((*store)->shape->definition.options.on_duplicate != LJ_DUPLICATE_ALL)
		settle_duplicates(*store);
	(*store)->history.live = (LjCensus){table->nrows, table->bytes};
	lj_store_collect(store);
}

static void
copy_rows(LjStore *from, LjStore *to)
{
	for (LjRef ref = LJ_NO_ROW;
		 (ref = lj_table_scan(from->rows.table, ref)) != LJ_NO_ROW;)
	{
		const LjRow *row = lj_table_row(from->rows.table, ref);
		LjLife life =
			from->versioned ? lj_row_life(from->rows.table->layout, row) : (LjLife){0};
		LjRef copy;

		if (from->versioned && !lj_history_needs(&from->history, life, false))
			continue;
		copy = lj_once_add_row(&to->rows, row);
		if (life.died != 0 && lj_history_is_undone(&from->history, life.died))
			lj_table_update(to->rows.table, copy, LJ_DIED_COLUMN(to), UInt64GetDatum(0));
	}
}

/* Replaces a store with a copy that has no readers, and no version that is not needed. */
static void
replace_with_copy(LjStore **store)
{
	LjStore *old = *store;
	LjStore *copy =
		lj_store_create(old->shape, MemoryContextGetParent(old->context), old->versioned);

	PG_TRY();
	{
		copy->has_duplicates = old->has_duplicates;
		copy->prefix_lengths = old->prefix_lengths;
		lj_history_inherit(&copy->history, &old->history);
		copy_rows(old, copy);
	}
	PG_CATCH();
	{
		lj_store_retire(copy);
		PG_RE_THROW();
	}
	PG_END_TRY();

	copy->kept_bytes = copy->rows.table->bytes - copy->history.live.bytes;
	*store = copy;
	lj_store_retire(old);
}

/* The bytes that a copy may save. */
static uint64
garbage_bytes(const LjStore *store)
{
	uint64 dead = store->rows.table->bytes + store->rows.table->dead_bytes -
				  store->history.live.bytes;

	return dead - Min(dead, store->kept_bytes);
}

/* Copies the store if that would halve it, so that each write pays a constant share. */
void
lj_store_collect(LjStore **store)
{
	uint64 needed = (*store)->history.live.bytes + (*store)->kept_bytes;

	if (garbage_bytes(*store) > Max(needed, MIN_GARBAGE_BYTES))
		replace_with_copy(store);
}

/* The same for a reader, whom a full disk should not stop: only if it needs none. */
void
lj_store_tidy(LjStore **store)
{
	LjCensus live = (*store)->history.live;

	if ((*store)->versioned && (*store)->history.savepoints == NULL &&
		live.bytes + live.rows * LJ_INDEX_BYTES_PER_ROW <
			table_limit((*store)->shape) / 2)
		lj_store_collect(store);
}

/* Adds a row, whatever its key already has. */
void
lj_store_append(LjStore **store, Datum *values, bool *nulls)
{
	LjRef ref;

	Assert((*store)->versioned);
	lj_store_collect(store);
	(*store)->memory.limit = table_limit((*store)->shape);
	stamp_values(*store, values, nulls, lj_history_write(&(*store)->history));
	note_prefix(*store, values, nulls);

	ref = lj_table_append((*store)->rows.table, values, nulls);
	if (ref == LJ_NO_ROW)
	{
		if (!dlist_is_empty(&(*store)->history.pins) ||
			garbage_bytes(*store) > (*store)->history.live.bytes / 8)
			replace_with_copy(store);
		lj_once_add(&(*store)->rows, values, nulls);
		ref = (*store)->rows.table->newest;
	}
	(*store)->history.live.rows++;
	(*store)->history.live.bytes +=
		lj_table_header((*store)->rows.table, ref).words * LJ_ROW_ALIGN;
}

static void
forget_tally(LjStore *store, LjRef ref)
{
	LjValues row;

	if (store->tallies.groups == NULL)
		return;
	row = lj_values_from_table(store->shape, store->rows.table, ref);
	lj_tally_forget(&store->tallies, store->rows.table,
					lj_table_find(store->rows.table, LJ_LOOKUP, row.values, row.nulls));
}

/* Returns false if the row was gone already. */
bool
lj_store_delete(LjStore *store, LjRef ref)
{
	const LjRow *row = lj_table_row(store->rows.table, ref);
	Size size = lj_row_size(row);

	Assert(store->versioned);
	if (!lj_store_sees(store, row, LJ_LATEST))
		return false;
	forget_tally(store, ref);
	lj_table_update(store->rows.table, ref, LJ_DIED_COLUMN(store),
					UInt64GetDatum(lj_history_write(&store->history)));
	store->history.live.rows--;
	store->history.live.bytes -= size;
	return true;
}

static bool
is_garbage(const LjRow *row, void *arg)
{
	LjStore *store = arg;

	return !lj_history_needs(&store->history, lj_row_life(store->rows.table->layout, row),
							 true);
}

/*
 * Deletes the rows of a key and start, and unlinks their versions that nobody needs.  A
 * simple lookup keeps those whose range is empty.  A source's unique index allows none.
 */
int64
lj_store_delete_identity(LjStore *store, const Datum *values, const bool *nulls)
{
	LjTable *table = store->rows.table;
	LjRef group = lj_table_find(table, LJ_LOOKUP, values, nulls);
	int64 count = 0;

	if (group == LJ_NO_ROW)
		return 0;
	for (LjRef ref = lj_table_first(table, group); ref != LJ_NO_ROW;
		 ref = lj_row_next(lj_table_row(table, ref)))
	{
		CHECK_FOR_INTERRUPTS();
		if (!store->shape->definition.options.simple ||
			!lj_holds_nothing(store->shape, table, ref))
			count += lj_store_delete(store, ref);
	}
	lj_tally_forget(&store->tallies, table, group);
	lj_table_remove(table, group, is_garbage, store);
	return count;
}

void
lj_store_delete_all(LjStore *store)
{
	lj_tally_reset(&store->tallies);
	for (LjRef ref = LJ_NO_ROW;
		 (ref = lj_table_scan(store->rows.table, ref)) != LJ_NO_ROW;)
		lj_store_delete(store, ref);
}

/* Ends a transaction or subtransaction.  It cannot fail. */
void
lj_store_end_level(LjStore *store, int level, bool commit)
{
	lj_history_end_level(&store->history, level, commit);
	if (store->history.savepoints == NULL)
		store->kept_bytes = 0;
}
