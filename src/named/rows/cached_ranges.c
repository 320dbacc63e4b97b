/*
 * cached_ranges.c
 *		Finds a point among the many versions of a key in a cache.
 *
 * A cache keeps a key's rows as a list, which is best for a few.  Those of a key that has
 * many are also copied to a small store, for its interval trees.  That copy is only an
 * index: it is dropped whenever the cache loses a key, or when it is full.
 */
#include "postgres.h"

#include "named/rows/named.h"
#include "named/rows/values.h"

#define FEW_VERSIONS 16

/* The part of the memory limit for the copied rows.  Their trees take about as much. */
#define COPY_SHARE 16

void
lj_cached_ranges_drop(LjHolding *holding)
{
	if (holding->ranges != NULL)
		lj_store_retire(holding->ranges);
	holding->ranges = NULL;
}

/* The size of a group's first rows, or 0 if it has fewer. */
static Size
measure_rows(LjTable *table, LjRef group, int64 least, int64 most)
{
	Size bytes = 0;
	int64 count = 0;

	for (LjRef ref = lj_table_first(table, group); ref != LJ_NO_ROW && count < most;
		 ref = lj_row_next(lj_table_row(table, ref)), count++)
		bytes += lj_row_size(lj_table_row(table, ref));
	return count >= least ? bytes : 0;
}

static bool
is_copied(const LjHolding *holding, LjRef group)
{
	LjTable *table = holding->engine.cache->rows;
	LjProbe any = {LJ_ASK_ANY};
	LjMatches matches;

	if (holding->ranges == NULL)
		return false;
	lj_row_deform(table->layout, lj_table_row(table, group),
				  holding->ranges->shape->definition.nkeys, any.values, any.nulls);
	lj_matches_init(&matches, CurrentMemoryContext);
	lj_store_find(holding->ranges, LJ_LATEST, &any, &matches);
	return matches.count > 0;
}

/* Returns false if the rows are too large. */
static bool
copy_versions(LjNamed *lookup, LjHolding *holding, LjRef group)
{
	LjShape *shape = &lookup->shape;
	LjTable *table = holding->engine.cache->rows;
	Size room = lj_shape_memory_limit(shape) / COPY_SHARE;
	Size bytes = measure_rows(table, group, 0, PG_INT64_MAX);
	LjProbe every = {LJ_ASK_VERSIONS};
	LjMatches matches;
	LjStore *store;

	if (bytes > room)
		return false;
	if (holding->ranges != NULL && holding->ranges->rows.table->bytes + bytes > room)
		lj_cached_ranges_drop(holding);
	lj_matches_init(&matches, CurrentMemoryContext);
	lj_match_group(shape, table, group, &every, &matches);

	/* After an error it goes with the cache's memory, and is never seen half filled. */
	store = holding->ranges != NULL
				? holding->ranges
				: lj_store_create(shape, holding->cache_memory.context, false);
	holding->ranges = NULL;
	for (int64 i = 0; i < matches.count; i++)
	{
		LjValues row = lj_values_from_table(shape, table, matches.refs[i]);

		lj_store_load_row(store, row.values, row.nulls);
	}
	holding->ranges = store;
	holding->ranges_generation = table->generation;
	return true;
}

/* Answers a probe from a group of the cache, or returns false to have it gone through. */
bool
lj_cached_ranges_find(LjNamed *lookup, LjHolding *holding, LjRef group,
					  const LjProbe *probe, LjMatches *matches)
{
	LjTable *table = holding->engine.cache->rows;

	if (probe->point == NULL ||
		measure_rows(table, group, FEW_VERSIONS, FEW_VERSIONS) == 0)
		return false;
	if (holding->ranges_generation != table->generation)
		lj_cached_ranges_drop(holding);
	if (!is_copied(holding, group) && !copy_versions(lookup, holding, group))
		return false;
	lj_store_find(holding->ranges, LJ_LATEST, probe, matches);
	return true;
}
