/*
 * range_index.c
 *		An interval tree for each key of a table.
 *
 * The table groups its rows by key and start.  Each group has one range in its key's
 * tree, that of its row that ends last.
 *
 * Like the hash index, the trees are derived from the rows: they catch up before a
 * search, and start over after an error.  They may overstate an end, since that row may
 * have been removed; the visitor judges the rows.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "store/range/range_index.h"
#include "store/range/trees.h"

struct LjRanges
{
	LjBounds *bounds;
	LjTable *rows;
	LjMemory memory;
	MemoryContext scratch;
	LjTrees trees;
	LjRef covered; /* the newest row in the trees */
	bool sound;	   /* false while they are being changed */
};

int
lj_compare_starts(LjBounds *bounds, NullableDatum a, NullableDatum b)
{
	return lj_compare_bounds(&bounds->order[LJ_START], LJ_START, a, b);
}

bool
lj_starts_by(const LjBounds *bounds, LjTable *table, LjRef ref, const LjPoint *point)
{
	NullableDatum start = lj_table_cell(table, ref, bounds->start);

	return start.isnull || point->reaches(point, start.value);
}

bool
lj_ends_after(const LjBounds *bounds, LjTable *table, LjRef ref, const LjPoint *point)
{
	NullableDatum end;

	if (point->passes == NULL)
		return true;
	end = lj_table_cell(table, ref, bounds->end);
	return end.isnull ? bounds->end != bounds->start : !point->passes(point, end.value);
}

/* Reads a row's key and start. */
static void
read_identity(LjRanges *ranges, LjRef row, Datum *values, bool *nulls)
{
	for (int i = 0; i <= ranges->bounds->start; i++)
	{
		NullableDatum cell = lj_table_cell(ranges->rows, row, i);

		values[i] = cell.value;
		nulls[i] = cell.isnull;
	}
}

static LjRef
group_of(LjRanges *ranges, LjRef row)
{
	Datum values[LJ_MAX_KEY_COLUMNS] = {0};
	bool nulls[LJ_MAX_KEY_COLUMNS] = {0};

	read_identity(ranges, row, values, nulls);
	return lj_table_find(ranges->rows, LJ_LOOKUP, values, nulls);
}

static NullableDatum
end_of(LjRanges *ranges, LjRef row)
{
	int end = ranges->bounds->end;

	return end < 0 ? (NullableDatum){0, true} : lj_table_cell(ranges->rows, row, end);
}

static bool
ends_later(LjRanges *ranges, LjRef row, LjRef other)
{
	return lj_compare_bounds(&ranges->bounds->order[LJ_END], LJ_END, end_of(ranges, row),
							 end_of(ranges, other)) > 0;
}

/* A group has gained a row, and may have lost the one that ended last. */
static bool
displaces(LjRange *range, LjRef last, void *arg)
{
	LjRanges *ranges = arg;
	LjTable *rows = ranges->rows;

	if (ranges->bounds->end < 0 || !lj_table_header(rows, last).dead)
		return ends_later(ranges, range->item, last);
	for (LjRef row = lj_table_first(rows, group_of(ranges, range->item));
		 row != LJ_NO_ROW; row = lj_row_next(lj_table_row(rows, row)))
		if (ends_later(ranges, row, range->item))
			range->item = row;
	range->bounds[LJ_END] = end_of(ranges, range->item);
	return true;
}

LjRanges *
lj_ranges_create(LjKey *key, LjBounds *bounds, LjTable *rows, MemoryContext parent,
				 Size memory_limit)
{
	LjRanges *ranges = MemoryContextAllocZero(parent, sizeof(LjRanges));
	MemoryContext old;

	ranges->bounds = bounds;
	ranges->rows = rows;
	ranges->sound = true;
	lj_memory_init(&ranges->memory, parent, memory_limit, true);
	old = MemoryContextSwitchTo(ranges->memory.context);
	ranges->scratch = lj_memory_context(ranges->memory.context);
	ranges->trees.forest = (LjForest){
		NULL, {&bounds->order[LJ_START], &bounds->order[LJ_END]}, displaces, ranges};
	lj_trees_init(&ranges->trees, &ranges->memory, (Oid[]){bounds->type, bounds->type},
				  &ranges->memory, key, LJ_TREE_ROOT);
	MemoryContextSwitchTo(old);
	return ranges;
}

void
lj_ranges_destroy(LjRanges *ranges)
{
	MemoryContextDelete(ranges->memory.context);
	pfree(ranges);
}

uint64
lj_ranges_disk_bytes(const LjRanges *ranges)
{
	return lj_trees_disk_bytes(&ranges->trees);
}

/* Returns false if memory is full. */
static bool
add_row(LjRanges *ranges, LjRef row)
{
	LjTrees *trees = &ranges->trees;
	int nkeys = ranges->bounds->start;
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS] = {0};
	LjRange range = {.item = row};
	LjRef entry;
	LjRef root;

	read_identity(ranges, row, values, nulls);
	if (lj_key_is_void(ranges->trees.entries->key, nulls))
		return true;
	range.bounds[LJ_START] = (NullableDatum){values[nkeys], nulls[nkeys]};
	range.bounds[LJ_END] = end_of(ranges, row);
	if ((entry = lj_trees_find(trees, values, nulls)) == LJ_NO_ROW &&
		(entry = lj_trees_add(trees, values, nulls, LJ_NO_ROW, 0)) == LJ_NO_ROW)
		return false;
	root =
		lj_tree_insert(&trees->forest, lj_trees_get(trees, entry, LJ_TREE_ROOT), range);
	lj_trees_set(trees, entry, LJ_TREE_ROOT, root);
	return root != LJ_NO_ROW;
}

static void
start_over(LjRanges *ranges)
{
	lj_trees_reset(&ranges->trees);
	ranges->covered = LJ_NO_ROW;
}

/* Adds the rows that are new.  Returns false if they need a file and may not have one. */
bool
lj_ranges_update(LjRanges *ranges, bool may_spill)
{
	LjRef row;

	if (!ranges->sound)
		start_over(ranges);
	ranges->sound = false;
	while ((row = lj_table_scan(ranges->rows, ranges->covered)) != LJ_NO_ROW)
	{
		MemoryContext old = MemoryContextSwitchTo(ranges->scratch);
		bool added = add_row(ranges, row);

		MemoryContextSwitchTo(old);
		MemoryContextReset(ranges->scratch);
		ranges->covered = row;
		if (added)
			continue;
		if (!may_spill)
			return false;
		start_over(ranges);
		lj_table_page(ranges->trees.forest.nodes, ranges->memory.limit * 3 / 8);
		lj_table_page(ranges->trees.entries, ranges->memory.limit * 3 / 8);
	}
	ranges->sound = true;
	return true;
}

/*
 * Visits, in order of start, the groups of a key that start by a point and may
 * end after it.  With no point, it visits them all.
 */
void
lj_ranges_search(LjRanges *ranges, const Datum *values, const bool *nulls,
				 const LjPoint *point, bool backward, LjRangeVisitor visit, void *arg)
{
	LjRef entry = lj_trees_find(&ranges->trees, values, nulls);
	LjRangeWalk walk;
	LjRef row;

	Assert(ranges->sound);
	if (entry == LJ_NO_ROW)
		return;
	lj_walk_start(&walk, &ranges->trees.forest,
				  lj_trees_get(&ranges->trees, entry, LJ_TREE_ROOT), point, backward);
	do
		row = lj_walk_next(&walk);
	while (row != LJ_NO_ROW && visit(group_of(ranges, row), arg));
}

/* They must be up to date. */
void
lj_ranges_flatten(LjRanges *ranges, LjSink *sink)
{
	Assert(ranges->sound);
	lj_table_flatten(ranges->trees.forest.nodes, sink);
	lj_table_flatten(ranges->trees.entries, sink);
}

/* For empty trees, whose rows have just been mapped. */
void
lj_ranges_map(LjRanges *ranges, const char **cursor)
{
	Assert(ranges->covered == LJ_NO_ROW);
	lj_table_map(ranges->trees.forest.nodes, cursor);
	lj_table_map(ranges->trees.entries, cursor);
	ranges->covered = ranges->rows->newest;
}
