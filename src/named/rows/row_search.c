/*
 * row_search.c
 *		Finds rows in a store: by key, by point, by stamp, or all in order of arrival.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "named/rows/row_store.h"
#include "named/rows/values.h"

#define ROWS_PER_MILESTONE 32

typedef struct Search
{
	LjStore *store;
	LjStamp as_of;
	const LjPoint *point;
	int64 needed;
	bool ordered; /* by a simple lookup's order_by, and does that matter? */
	LjMatches *matches;
} Search;

static inline void
collect_group(const Search *search, LjRef group)
{
	LjStore *store = search->store;
	LjTable *table = store->rows.table;
	LjRef ref = lj_table_first(table, group);

	while (ref != LJ_NO_ROW && search->matches->count < search->needed)
	{
		const LjRow *row = lj_table_row(table, ref);
		LjRef next = lj_row_next(row);

		CHECK_FOR_INTERRUPTS();
		if (lj_store_sees(store, row, search->as_of) &&
			(search->point == NULL ||
			 lj_ends_after(&store->shape->bounds, table, ref, search->point)))
			lj_matches_add(search->matches, ref);
		ref = next;
	}
}

static bool
sees_latest(const Search *search)
{
	return search->as_of >= search->store->history.clock;
}

static LjTally
tally_group(LjStore *store, LjRef group)
{
	return lj_tally(&store->tallies, store->shape, store->rows.table, group,
					store->versioned ? &store->history : NULL);
}

/* Takes a group's first row in order, if that is all that the search needs. */
static bool
collect_least(const Search *search, LjRef group)
{
	LjStore *store = search->store;
	LjRef least;

	if (search->needed != 1 || !sees_latest(search))
		return false;
	least = tally_group(store, group).least;
	if (least == LJ_NO_ROW)
		return true;
	if (search->point != NULL &&
		!lj_ends_after(&store->shape->bounds, store->rows.table, least, search->point))
		return false;
	lj_matches_add(search->matches, least);
	return true;
}

/* As collect_group(), in the order of a simple lookup's order_by. */
static void
collect_in_order(const Search *search, LjRef group)
{
	LjMatches *matches = search->matches;
	int64 first = matches->count;
	Search all = *search;

	if (collect_least(search, group))
		return;
	all.needed = PG_INT64_MAX;
	collect_group(&all, group);
	if (matches->count - first > 1)
		lj_order_sort(search->store->shape, matches->table, matches->refs + first,
					  matches->count - first);
	matches->count = Min(matches->count, search->needed);
}

static inline void
collect(const Search *search, LjRef group)
{
	if (unlikely(search->ordered))
		collect_in_order(search, group);
	else
		collect_group(search, group);
}

static bool
visit_versions(LjRef group, void *arg)
{
	Search *search = arg;

	collect(search, group);
	return search->matches->count < (lj_asks_latest(search->point) ? 1 : search->needed);
}

/* Its interval trees, up to date. */
LjRanges *
lj_store_ranges(LjStore *store)
{
	if (store->ranges == NULL)
		store->ranges =
			lj_ranges_create(store->shape->key, &store->shape->bounds, store->rows.table,
							 store->context, store->memory.limit);
	if (!lj_ranges_update(store->ranges, lj_shape_may_spill(store->shape)))
		lj_store_report_full(store);
	return store->ranges;
}

static void
search_ranges(Search *search, const LjProbe *probe)
{
	LjStore *store = search->store;
	const LjDefinition *definition = &store->shape->definition;
	bool latest_first = probe->point != NULL &&
						(lj_asks_latest(probe->point) || definition->options.by_prefix ||
						 (probe->ask != LJ_ASK_VERSIONS &&
						  definition->options.on_duplicate == LJ_DUPLICATE_LAST));

	lj_ranges_search(lj_store_ranges(store), probe->values, probe->nulls, probe->point,
					 latest_first, visit_versions, search);
}

/*
 * The table groups its rows by key and prefix.  Looking there for each length that a
 * prefix has is faster than a tree.  Returns false if those may be too many.
 */
static bool
search_prefixes(Search *search, const LjProbe *probe)
{
	LjStore *store = search->store;
	const text *whole = DatumGetTextPP(probe->point->value);
	int length = Min(VARSIZE_ANY_EXHDR(whole), LJ_LONG_PREFIX);
	int start = store->shape->definition.start;
	int64 enough = probe->ask == LJ_ASK_ONE ? 1 : search->needed;
	int32 prefix[2 + LJ_LONG_PREFIX / sizeof(int32)];
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];

	if (length == LJ_LONG_PREFIX && store->prefix_lengths >> LJ_LONG_PREFIX)
		return false;
	memcpy(values, probe->values, start * sizeof(Datum));
	memcpy(nulls, probe->nulls, start * sizeof(bool));
	memcpy(VARDATA(prefix), VARDATA_ANY(whole), length);
	values[start] = PointerGetDatum(prefix);
	nulls[start] = false;
	search->point = NULL;
	for (; length >= 0 && search->matches->count < enough; length--)
	{
		if (!(store->prefix_lengths >> length & 1))
			continue;
		SET_VARSIZE(prefix, VARHDRSZ + length);
		collect(search, lj_table_find(store->rows.table, LJ_LOOKUP, values, nulls));
	}
	return true;
}

typedef struct Visit
{
	LjStore *store;
	LjRangeVisitor visit;
	void *arg;
} Visit;

static bool
visit_group(LjRef group, void *arg)
{
	const Visit *visit = arg;
	LjTable *table = visit->store->rows.table;

	for (LjRef ref = lj_table_first(table, group); ref != LJ_NO_ROW;
		 ref = lj_row_next(lj_table_row(table, ref)))
		if (lj_store_sees(visit->store, lj_table_row(table, ref), LJ_LATEST) &&
			!visit->visit(ref, visit->arg))
			return false;
	return true;
}

/* Visits by start, and one by one, the latest rows that may hold a probe's point. */
void
lj_store_visit(LjStore *store, const LjProbe *probe, bool backward, LjRangeVisitor visit,
			   void *arg)
{
	lj_ranges_search(lj_store_ranges(store), probe->values, probe->nulls, probe->point,
					 backward, visit_group, &(Visit){store, visit, arg});
}

/* The probe's key is not void. */
void
lj_store_find(LjStore *store, LjStamp as_of, const LjProbe *probe, LjMatches *matches)
{
	LjShape *shape = store->shape;
	bool counting = probe->ask == LJ_ASK_COUNT || probe->ask == LJ_ASK_ANY;
	Search search = {store,
					 as_of,
					 probe->point,
					 lj_rows_needed(shape, probe->ask),
					 shape->row_order != NIL && !counting,
					 matches};
	LjRef group;

	Assert(!lj_key_is_void(shape->key, probe->nulls));
	matches->table = store->rows.table;
	matches->count = 0;
	if (shape->definition.start >= 0)
	{
		if (!shape->definition.text_prefix || probe->point == NULL ||
			!search_prefixes(&search, probe))
			search_ranges(&search, probe);
		return;
	}
	group = lj_table_find(store->rows.table, LJ_LOOKUP, probe->values, probe->nulls);
	if (unlikely(lj_counts_group(shape, probe)) && sees_latest(&search))
		matches->count = tally_group(store, group).count;
	else
		collect(&search, group);
}

/* The first row of which one with these stored columns would now be a duplicate. */
LjRef
lj_store_find_duplicate(LjStore *store, const Datum *values, const bool *nulls)
{
	LjTable *table = store->rows.table;
	LjRef ref = LJ_NO_ROW;

	if (!lj_shape_is_empty(store->shape, values, nulls))
		ref = lj_table_first(table, lj_table_find(table, LJ_LOOKUP, values, nulls));
	while (ref != LJ_NO_ROW &&
		   (!lj_store_sees(store, lj_table_row(table, ref), LJ_LATEST) ||
			lj_holds_nothing(store->shape, table, ref)))
	{
		CHECK_FOR_INTERRUPTS();
		ref = lj_row_next(lj_table_row(table, ref));
	}
	return ref;
}

/* The row of the same key that arrived next, after one that a reader sees. */
LjRef
lj_store_next_of_key(LjStore *store, LjStamp as_of, LjRef previous)
{
	LjRef ref = previous;

	lj_table_index(store->rows.table);
	do
	{
		CHECK_FOR_INTERRUPTS();
		ref = lj_row_next(lj_table_row(store->rows.table, ref));
	} while (ref != LJ_NO_ROW &&
			 !lj_store_sees(store, lj_table_row(store->rows.table, ref), as_of));
	return ref;
}

static const LjMatches *
update_milestones(LjStore *store)
{
	LjMilestones *milestones = store->milestones;
	LjRef ref;

	if (milestones == NULL)
	{
		MemoryContext context = lj_memory_context(store->context);

		milestones = MemoryContextAllocZero(context, sizeof(LjMilestones));
		lj_matches_init(&milestones->rows, context);
		store->milestones = milestones;
	}
	while ((ref = lj_table_scan(store->rows.table, milestones->covered)) != LJ_NO_ROW)
	{
		if (milestones->ncovered % ROWS_PER_MILESTONE == 0)
			lj_matches_add(&milestones->rows, ref);
		milestones->ncovered++;
		milestones->covered = ref;
	}
	return &milestones->rows;
}

static LjStamp
born_of(LjStore *store, LjRef ref)
{
	return lj_row_life(store->rows.table->layout, lj_table_row(store->rows.table, ref))
		.born;
}

/* Finds a version by the one thing that names it in every copy of the store. */
LjRef
lj_store_find_born(LjStore *store, LjStamp born)
{
	const LjMatches *milestones = update_milestones(store);
	int64 low = 0;
	int64 high = milestones->count;
	LjRef ref;

	while (low < high)
	{
		int64 middle = low + (high - low) / 2;

		if (born_of(store, milestones->refs[middle]) < born)
			low = middle + 1;
		else
			high = middle;
	}
	ref = low > 0 ? milestones->refs[low - 1] : LJ_NO_ROW;
	do
		ref = lj_table_scan(store->rows.table, ref);
	while (ref != LJ_NO_ROW && born_of(store, ref) < born);
	return ref != LJ_NO_ROW && born_of(store, ref) == born ? ref : LJ_NO_ROW;
}
