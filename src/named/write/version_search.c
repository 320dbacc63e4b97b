/*
 * version_search.c
 *		Finds a key's versions as they are now, whatever other connections do.
 *
 * A new key has no row to lock, and a lock for each key would fill the lock table.  So
 * one transaction at a time writes a table's versions.  That also keeps two loads that go
 * through their keys in different orders from a deadlock.
 *
 * What a lookup read before it had that lock may be out of date, and so may what it read
 * before the table was written in another way.  So each key is asked from the table,
 * until that has cost as much as reading all of it again.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "named/catalog/clean.h"
#include "named/freshness/expiry.h"
#include "named/write/versions.h"
#include "named/write/write.h"

typedef struct Search
{
	LjShape *shape;
	NullableDatum point;
	LjTable *table;
	LjRef holding;
	LjRef next;
	LjRef last;
	LjRef before; /* the last that does not start after the point */
	LjRef emptied;
	LjRef at_point;
	LjRef tombstone;
	bool has_overlap; /* does another version hold the point too? */
} Search;

/* A load that has read a table's versions, and is writing them. */
typedef struct Loader
{
	const struct Loader *outer;
	Oid source;
} Loader;

static const Loader *innermost;

/* The lock keeps out other transactions.  This keeps out the load's own triggers. */
void
lj_call_as_loader(const LjNamed *lookup, void (*write)(void *arg), void *arg)
{
	Loader loader = {innermost, lj_writers_table(lookup)};

	innermost = &loader;
	PG_TRY();
	{
		write(arg);
	}
	PG_FINALLY();
	{
		innermost = loader.outer;
	}
	PG_END_TRY();
}

void
lj_check_not_loading(const LjNamed *lookup)
{
	for (const Loader *loader = innermost; loader != NULL; loader = loader->outer)
		if (!lj_options(lookup)->simple && loader->source == lj_writers_table(lookup))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot write versions of lookup \"%s\" from within its load",
					   lookup->shape.definition.name),
				errhint(
					"Call get_or_infer in the query of the load, rather than in a trigger."));
}

void
lj_lock_versions(LjVersioner *versioner)
{
	LjNamed *lookup = versioner->rules.lookup;
	LjMode mode = lj_options(lookup)->mode;

	if (lj_options(lookup)->simple)
		return;
	lj_lock_writers(lookup, "put_version()");
	versioner->load_rows = INFINITY;
	if ((mode == LJ_MODE_ONCE || mode == LJ_MODE_AUTO) && !lookup->follows &&
		lj_shape_may_spill(&lookup->shape))
		versioner->load_rows = lj_origin_estimate_rows(lookup);
}

/* The rows that the lookup holds, if they are the latest.  Otherwise NULL. */
static LjStore *
trusted_store(LjVersioner *versioner)
{
	LjNamed *lookup = versioner->rules.lookup;
	LjAccess access = lj_latest_access(lookup);

	if (lj_options(lookup)->simple)
		return lj_access_store(&access);
	lj_named_check_stamp(lookup);
	if (lj_auto_refresh_pays(versioner->spent, versioner->load_rows))
	{
		lj_holding_drop(&lookup->holding);
		lookup->writes++;
		lj_access_store(&access);
		versioner->trusted_load = lookup->counters->loads;
		versioner->spent = lookup->spent = 0;
	}
	return versioner->trusted_load > 0 &&
				   versioner->trusted_load == lookup->counters->loads &&
				   lj_named_is_latest(lookup)
			   ? lookup->holding.store
			   : NULL;
}

/* With no snapshot, as the latest that the transaction may see. */
static void
ask_source(LjNamed *lookup, LjValues row, Snapshot snapshot, LjMatches *matches)
{
	LjAccess access = lj_latest_access(lookup);
	LjProbe probe = lj_values_to_probe(&lookup->shape, row, LJ_ASK_VERSIONS);

	access.snapshot = snapshot;
	access.to_modify = true;
	lj_matches_init(matches, CurrentMemoryContext);
	lj_access_reload(&access, &probe, matches);
}

static bool
always(const LjPoint *point, Datum start)
{
	return true;
}

static bool
is_past(const LjPoint *point, Datum end)
{
	LjShape *shape = point->arg;

	return ApplySortComparator(point->value, false, end, false,
							   &shape->bounds.order[LJ_END]) >=
		   shape->definition.options.inclusive_end;
}

static int
compare_start(const Search *search, LjRef ref, NullableDatum value)
{
	LjBounds *bounds = &search->shape->bounds;

	return lj_compare_starts(bounds, lj_table_cell(search->table, ref, bounds->start),
							 value);
}

/* One of them is copied, since reading a row of a paged table displaces the last. */
static bool
starts_after(const Search *search, LjRef ref, LjRef other)
{
	LjValues copy = lj_values_from_table(search->shape, search->table, other);
	int start = search->shape->bounds.start;

	return compare_start(search, ref,
						 (NullableDatum){copy.values[start], copy.nulls[start]}) > 0;
}

/* No write finds an empty version of a simple lookup. */
static bool
consider_empty(Search *search, LjRef ref)
{
	int confirmed = search->shape->definition.confirmed;
	int order;

	if (!lj_holds_nothing(search->shape, search->table, ref))
		return false;
	if (search->shape->definition.options.simple)
		return true;
	order = compare_start(search, ref, search->point);
	if (order == 0)
		search->at_point = ref;
	if (confirmed < 0 ||
		!lj_is_never_seen(search->shape, lj_table_cell(search->table, ref, confirmed)))
	{
		if (search->emptied == LJ_NO_ROW || starts_after(search, ref, search->emptied))
			search->emptied = ref;
	}
	else if (order > 0 && (search->tombstone == LJ_NO_ROW ||
						   starts_after(search, search->tombstone, ref)))
		search->tombstone = ref;
	return true;
}

/* Takes versions in any order.  Returns whether any that starts later could matter. */
static bool
consider(LjRef ref, void *arg)
{
	Search *search = arg;
	LjShape *shape = search->shape;
	LjPoint point = {search->point.value, .arg = shape};
	NullableDatum end;

	if (consider_empty(search, ref))
		return true;
	if (search->last == LJ_NO_ROW || starts_after(search, ref, search->last))
		search->last = ref;
	if (compare_start(search, ref, search->point) > 0)
	{
		if (search->next == LJ_NO_ROW || starts_after(search, search->next, ref))
			search->next = ref;
		return false;
	}
	if (search->before == LJ_NO_ROW || starts_after(search, ref, search->before))
		search->before = ref;
	end = lj_table_cell(search->table, ref, shape->bounds.end);
	if (!end.isnull && !search->point.isnull && is_past(&point, end.value))
		return true;
	search->has_overlap |= search->holding != LJ_NO_ROW;
	if (search->holding == LJ_NO_ROW || starts_after(search, ref, search->holding))
		search->holding = ref;
	return true;
}

/* Takes them from the last on, and in a gap down to the one before that. */
static bool
consider_backward(LjRef ref, void *arg)
{
	Search *search = arg;

	if (consider_empty(search, ref))
		return true;
	if (search->last == LJ_NO_ROW || starts_after(search, ref, search->last))
		search->last = ref;
	if (search->holding != LJ_NO_ROW)
		return false;
	if (compare_start(search, ref, search->point) > 0)
		return true;
	search->before = ref;
	return false;
}

static LjValues
copy_version(const Search *search, LjRef ref)
{
	return ref == LJ_NO_ROW ? (LjValues){0}
							: lj_values_from_table(search->shape, search->table, ref);
}

static LjNeighbours
neighbours_of(const Search *search)
{
	const LjDefinition *definition = &search->shape->definition;
	LjValues holding = copy_version(search, search->holding);
	LjNeighbours found = {holding, copy_version(search, search->next), holding, holding};

	if (search->has_overlap && definition->cleaned != NULL &&
		!definition->options.simple &&
		definition->options.on_duplicate == LJ_DUPLICATE_ERROR)
		lj_report_collision(definition, holding.values, holding.nulls);
	if (search->last != search->holding)
		found.last = copy_version(search, search->last);
	if (search->holding == LJ_NO_ROW)
		found.nearest = search->before != LJ_NO_ROW ? copy_version(search, search->before)
													: found.next;
	if (search->emptied != LJ_NO_ROW && search->next == LJ_NO_ROW &&
		(search->last == LJ_NO_ROW ||
		 compare_start(search, search->emptied, search->point) > 0))
		found.emptied = copy_version(search, search->emptied);
	found.has_overlap = search->has_overlap;
	if (search->holding != LJ_NO_ROW)
		return found;
	found.at_point = copy_version(search, search->at_point);
	if (search->tombstone != LJ_NO_ROW &&
		(search->next == LJ_NO_ROW ||
		 starts_after(search, search->next, search->tombstone)))
		found.tombstone = copy_version(search, search->tombstone);
	return found;
}

static Search
start_search(LjNamed *lookup, LjValues row, LjTable *table)
{
	int start = lookup->shape.definition.start;

	return (Search){&lookup->shape, {row.values[start], row.nulls[start]}, table};
}

static LjNeighbours
search_store(LjNamed *lookup, LjStore *store, LjValues row)
{
	Search search = start_search(lookup, row, store->rows.table);
	LjPoint unended = {search.point.value, always, is_past, search.shape};
	LjProbe probe = lj_values_to_probe(search.shape, row, LJ_ASK_VERSIONS);

	probe.point = search.point.isnull ? NULL : &unended;
	lj_store_visit(store, &probe, false, consider, &search);
	probe.point = NULL;
	if (search.next != LJ_NO_ROW || search.holding == LJ_NO_ROW)
		lj_store_visit(store, &probe, true, consider_backward, &search);
	return neighbours_of(&search);
}

static LjNeighbours
search_source(LjVersioner *versioner, LjValues row, Snapshot snapshot)
{
	LjNamed *lookup = versioner->rules.lookup;
	LjMatches matches;
	Search search;

	ask_source(lookup, row, snapshot, &matches);
	search = start_search(lookup, row, matches.table);
	for (int64 i = 0; i < matches.count; i++)
		consider(matches.refs[i], &search);
	return neighbours_of(&search);
}

/* Around a row's start. */
LjNeighbours
lj_find_neighbours(LjKeeper *keeper, LjValues row)
{
	LjVersioner *versioner = (LjVersioner *) keeper;
	LjNamed *lookup = versioner->rules.lookup;
	LjStats *stats = &lookup->counters->engine;
	LjStore *store = trusted_store(versioner);
	uint64 fetched = stats->rows_fetched;
	LjNeighbours neighbours;

	lj_count_hits(lookup, store != NULL);
	stats->misses += store == NULL;
	if (store != NULL)
		return search_store(lookup, store, row);
	neighbours = search_source(versioner, row, NULL);
	if (!isinf(versioner->load_rows))
		versioner->spent = lj_named_spend(
			lookup, LJ_REQUEST_PRICE + (double) (stats->rows_fetched - fetched));
	return neighbours;
}

static List *
list_in_store(LjStore *store, LjValues row)
{
	LjProbe probe = lj_values_to_probe(store->shape, row, LJ_ASK_VERSIONS);
	LjMatches matches;
	List *versions = NIL;

	lj_matches_init(&matches, CurrentMemoryContext);
	lj_store_find(store, LJ_LATEST, &probe, &matches);
	for (int64 i = 0; i < matches.count; i++)
	{
		LjValues *version = palloc(sizeof(LjValues));

		*version = lj_values_from_table(store->shape, matches.table, matches.refs[i]);
		versions = lappend(versions, version);
	}
	return versions;
}

typedef struct Listing
{
	const LjShape *shape;
	LjValues key;
	MemoryContext context;
	List *versions;
} Listing;

static void
list_in_source(LjSource *source, Snapshot snapshot, void *arg)
{
	Listing *listing = arg;
	const LjLayout *layout = listing->shape->layout;
	LjLookup engine = {0};
	LjValues row;

	lj_lookup_open(&engine, source, snapshot, listing->key.values, listing->key.nulls);
	while (lj_lookup_next(&engine, &row.values, &row.nulls))
	{
		MemoryContext old = MemoryContextSwitchTo(listing->context);
		LjRowBuffer buffer = {listing->context};
		LjValues *version = palloc(sizeof(LjValues));

		*version = lj_values_create(listing->shape);
		lj_row_deform(layout, lj_row_buffer_form(&buffer, layout, row.values, row.nulls),
					  layout->ncolumns, version->values, version->nulls);
		listing->versions = lappend(listing->versions, version);
		MemoryContextSwitchTo(old);
	}
	lj_lookup_close(&engine);
}

/*
 * The rows that the source is asked for by a row's key, each an LjValues.  With no
 * snapshot, they are the latest that the transaction may see.
 */
List *
lj_read_versions(LjNamed *lookup, LjValues row, Snapshot snapshot)
{
	LjAccess access = lj_latest_access(lookup);
	Listing listing = {&lookup->shape, row, CurrentMemoryContext};

	if (lj_options(lookup)->simple)
		return list_in_store(lj_access_store(&access), row);
	if (snapshot == NULL)
	{
		CommandCounterIncrement();
		snapshot = GetTransactionSnapshot();
	}
	lj_origin_read(lookup, snapshot, false, list_in_source, &listing);
	return listing.versions;
}

static int
compare_versions(const void *a, const void *b, void *arg)
{
	LjShape *shape = arg;
	int start = shape->definition.start;

	return lj_compare_starts(
		&shape->bounds, lj_value_of(*(LjValues *) lfirst((const ListCell *) a), start),
		lj_value_of(*(LjValues *) lfirst((const ListCell *) b), start));
}

/* By start, in place. */
List *
lj_sort_versions(LjShape *shape, List *versions)
{
	if (versions != NIL)
		qsort_arg(list_head(versions), list_length(versions), sizeof(ListCell),
				  compare_versions, shape);
	return versions;
}

bool
lj_are_same_versions(const LjShape *shape, const List *a, const List *b)
{
	if (list_length(a) != list_length(b))
		return false;
	foreach_ptr(LjValues, version, a)
		if (!lj_are_same_rows(shape, *version,
							  *(LjValues *) list_nth(b, foreach_current_index(version))))
			return false;
	return true;
}

/* The latest of them, to be written.  The snapshot must not hide any. */
List *
lj_list_versions(LjKeeper *keeper, LjValues row)
{
	LjVersioner *versioner = (LjVersioner *) keeper;
	LjNamed *lookup = versioner->rules.lookup;
	LjShape *shape = &lookup->shape;
	LjStore *store;
	List *seen;

	if (IsolationUsesXactSnapshot() && !lj_options(lookup)->simple)
	{
		seen = lj_sort_versions(shape, lj_read_versions(lookup, row, NULL));
		if (!lj_are_same_versions(
				shape, seen,
				lj_sort_versions(shape,
								 lj_read_versions(lookup, row, GetLatestSnapshot()))))
			lj_report_unseen_write(lookup, row);
		return seen;
	}
	store = trusted_store(versioner);
	return store != NULL ? list_in_store(store, row)
						 : lj_read_versions(lookup, row, NULL);
}

void
lj_report_unseen_write(const LjNamed *lookup, LjValues row)
{
	const LjDefinition *definition = &lookup->shape.definition;

	ereport(
		ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		errmsg("could not serialize access to the versions of key %s in lookup \"%s\"",
			   lj_describe_identity(definition, row.values, row.nulls), definition->name),
		errdetail("They were written after they had been read."),
		errhint("The transaction might succeed if it is run again."));
}

/* Bit for bit.  Either may have no values. */
bool
lj_are_same_rows(const LjShape *shape, LjValues a, LjValues b)
{
	if (a.values == NULL || b.values == NULL)
		return a.values == b.values;
	for (int i = 0; i < shape->ncolumns; i++)
	{
		Form_pg_attribute column = lj_column(&shape->definition, i);

		if (a.nulls[i] != b.nulls[i] ||
			(!a.nulls[i] &&
			 !datum_image_eq(a.values[i], b.values[i], column->attbyval, column->attlen)))
			return false;
	}
	return true;
}

/* Before a write.  Above READ COMMITTED, the snapshot may be older than the lock. */
void
lj_check_neighbours(LjKeeper *keeper, LjValues row, const LjNeighbours *seen)
{
	LjVersioner *versioner = (LjVersioner *) keeper;
	LjNamed *lookup = versioner->rules.lookup;
	LjNeighbours latest;

	lj_check_not_loading(lookup);
	if (!IsolationUsesXactSnapshot() || lj_options(lookup)->simple)
		return;
	CommandCounterIncrement();
	latest = search_source(versioner, row, GetLatestSnapshot());
	if (!lj_are_same_rows(&lookup->shape, seen->holding, latest.holding) ||
		!lj_are_same_rows(&lookup->shape, seen->next, latest.next) ||
		!lj_are_same_rows(&lookup->shape, seen->last, latest.last) ||
		!lj_are_same_rows(&lookup->shape, seen->emptied, latest.emptied) ||
		!lj_are_same_rows(&lookup->shape, seen->at_point, latest.at_point) ||
		!lj_are_same_rows(&lookup->shape, seen->tombstone, latest.tombstone))
		lj_report_unseen_write(lookup, row);
}
