/*
 * match.c
 *		Applies on_duplicate and range to the rows of one key.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "named/rows/match.h"

/* A row of a range lookup, while the rows of its key are put in order. */
typedef struct Version
{
	NullableDatum start;
	int64 arrival;
	LjRef ref;
} Version;

void
lj_matches_grow(LjMatches *matches)
{
	LjRef *refs =
		MemoryContextAllocHuge(matches->context, 2 * matches->capacity * sizeof(LjRef));

	memcpy(refs, matches->refs, matches->count * sizeof(LjRef));
	if (matches->refs != matches->few)
		pfree(matches->refs);
	matches->refs = refs;
	matches->capacity *= 2;
}

bool
lj_holds_nothing(LjShape *shape, LjTable *table, LjRef ref)
{
	return lj_shape_row_is_empty(shape, table->layout, lj_table_row(table, ref));
}

/* Keeps the matches whose range, which has an end, holds a point. */
void
lj_keep_at_point(const LjShape *shape, const LjPoint *point, LjMatches *matches)
{
	int64 count = matches->count;

	matches->count = 0;
	for (int64 i = 0; i < count; i++)
	{
		if (lj_starts_by(&shape->bounds, matches->table, matches->refs[i], point) &&
			lj_ends_after(&shape->bounds, matches->table, matches->refs[i], point))
			lj_matches_add(matches, matches->refs[i]);
	}
}

static int
compare_starts(LjShape *shape, const Version *a, const Version *b)
{
	return lj_compare_starts(&shape->bounds, a->start, b->start);
}

/* By start, but the longest prefix first. */
static int
compare_versions(const void *a, const void *b, void *shape)
{
	int order = compare_starts(shape, a, b);

	if (order != 0)
		return (order < 0) == ((LjShape *) shape)->definition.options.by_prefix ? 1 : -1;
	return ((const Version *) a)->arrival < ((const Version *) b)->arrival ? -1 : 1;
}

static Version *
sort_versions(LjShape *shape, const LjMatches *matches)
{
	Version *versions =
		MemoryContextAllocHuge(CurrentMemoryContext, matches->count * sizeof(Version));

	for (int64 i = 0; i < matches->count; i++)
		versions[i] = (Version){
			lj_table_cell(matches->table, matches->refs[i], shape->definition.start), i,
			matches->refs[i]};
	qsort_interruptible(versions, matches->count, sizeof(Version), compare_versions,
						shape);
	return versions;
}

/* Of the versions with one start, sets aside those that on_duplicate does not keep. */
static void
displace_duplicates(LjShape *shape, LjTable *table, Version *versions, int64 count)
{
	LjOnDuplicate policy = shape->definition.options.on_duplicate;
	Version *kept = NULL;

	if (policy != LJ_DUPLICATE_FIRST && policy != LJ_DUPLICATE_LAST)
		return;
	for (Version *version = versions; version < versions + count; version++)
	{
		bool duplicate;

		if (lj_holds_nothing(shape, table, version->ref))
			continue;
		duplicate = kept != NULL && compare_starts(shape, kept, version) == 0;
		if (duplicate)
			(policy == LJ_DUPLICATE_FIRST ? version : kept)->ref = LJ_NO_ROW;
		if (version->ref != LJ_NO_ROW)
			kept = version;
	}
}

/* Given the versions that start by the point, keeps those that answer, by start. */
static void
narrow_versions(LjShape *shape, const LjProbe *probe, LjMatches *matches)
{
	Version *versions = sort_versions(shape, matches);
	int64 count = matches->count;
	bool latest_only = lj_asks_latest(probe->point);

	displace_duplicates(shape, matches->table, versions, count);
	matches->count = 0;
	for (int64 i = 0; i < count; i++)
	{
		if (versions[i].ref == LJ_NO_ROW ||
			(latest_only &&
			 compare_starts(shape, &versions[i], &versions[count - 1]) != 0))
			continue;
		if (probe->point == NULL ||
			lj_ends_after(&shape->bounds, matches->table, versions[i].ref, probe->point))
			lj_matches_add(matches, versions[i].ref);
	}
	pfree(versions);

	if (matches->count > 1 && probe->ask != LJ_ASK_VERSIONS &&
		!shape->definition.options.by_prefix &&
		shape->definition.options.on_duplicate == LJ_DUPLICATE_LAST)
		matches->refs[0] = matches->refs[matches->count - 1];
	matches->count = Min(matches->count, lj_rows_needed(shape, probe->ask));
}

/* Answers from a key's rows just as the source gave them: a group of any table. */
void
lj_match_group(LjShape *shape, LjTable *table, LjRef group, const LjProbe *probe,
			   LjMatches *matches)
{
	LjOnDuplicate policy = shape->definition.options.on_duplicate;
	bool ranged = shape->definition.start >= 0;
	int64 needed = ranged ? PG_INT64_MAX : lj_rows_needed(shape, probe->ask);
	LjRef ref = lj_table_first(table, group);

	if (!ranged && policy == LJ_DUPLICATE_LAST)
		ref = group;
	else if (!ranged && policy == LJ_DUPLICATE_FIRST)
		needed = 1;

	matches->table = table;
	matches->count = 0;
	for (; ref != LJ_NO_ROW && matches->count < needed;
		 ref = lj_row_next(lj_table_row(table, ref)))
	{
		CHECK_FOR_INTERRUPTS();
		if (probe->point == NULL ||
			lj_starts_by(&shape->bounds, table, ref, probe->point))
			lj_matches_add(matches, ref);
	}
	if (ranged && matches->count > 0)
		narrow_versions(shape, probe, matches);
}

static void
report_ambiguity(const LjShape *shape, LjTable *table, LjRef ref, bool overlap)
{
	const LjDefinition *definition = &shape->definition;
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];
	char *identity;

	lj_row_deform(table->layout, lj_table_row(table, ref), definition->nidentity, values,
				  nulls);
	identity = lj_describe_identity(definition, values, nulls);
	ereport(
		ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
		overlap
			? errmsg(
				  "in lookup \"%s\", the range of %s overlaps another at the probed point",
				  definition->name, identity)
			: errmsg("lookup \"%s\" has more than one row for key %s", definition->name,
					 identity),
		errhint("Set the option \"on_duplicate\" to first, last or all to allow that."));
}

void
lj_report_duplicate(const LjShape *shape, LjTable *table, LjRef ref)
{
	report_ambiguity(shape, table, ref, false);
}

/* The first match that on_duplicate 'error' forbids, if there is one. */
static LjRef
find_duplicate(LjShape *shape, const LjProbe *probe, const LjMatches *matches,
			   bool *overlap)
{
	LjTable *table = matches->table;
	int start = shape->definition.start;
	bool may_overlap =
		probe->ask == LJ_ASK_VERSIONS || shape->definition.options.by_prefix;
	LjRef previous = LJ_NO_ROW;

	if (shape->definition.options.on_duplicate != LJ_DUPLICATE_ERROR ||
		probe->ask == LJ_ASK_ANY || probe->ask == LJ_ASK_COUNT)
		return LJ_NO_ROW;
	for (int64 i = 0; i < matches->count; i++)
	{
		LjRef ref = matches->refs[i];

		if (lj_holds_nothing(shape, table, ref))
			continue;
		*overlap =
			previous != LJ_NO_ROW && start >= 0 &&
			lj_compare_starts(&shape->bounds, lj_table_cell(table, previous, start),
							  lj_table_cell(table, ref, start)) != 0;
		if (previous != LJ_NO_ROW && !(*overlap && may_overlap))
			return ref;
		previous = ref;
	}
	return LJ_NO_ROW;
}

bool
lj_has_duplicates(LjShape *shape, const LjProbe *probe, const LjMatches *matches)
{
	bool overlap;

	return find_duplicate(shape, probe, matches, &overlap) != LJ_NO_ROW;
}

/* Under on_duplicate 'error', raises it if these matches hold a duplicate. */
void
lj_check_duplicates(LjShape *shape, const LjProbe *probe, const LjMatches *matches)
{
	bool overlap;
	LjRef ref = find_duplicate(shape, probe, matches, &overlap);

	if (ref != LJ_NO_ROW)
		report_ambiguity(shape, matches->table, ref, overlap);
}
