/*
 * range_tree.c
 *		AVL trees of ranges, ordered by start.
 *
 * A node knows which node in its subtree ends last, so a search skips every subtree that
 * ends before the point.  Nodes are rows of a table, so they can go to disk, and hold
 * their bounds, so a search reads nothing else.  None is ever removed.
 *
 * A tree grows by insertion, or is planted whole from sorted ranges.  That is faster, and
 * gives a tree that is faster to search: see range_walk.c.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/datum.h"

#include "store/range/range_node.h"

/* A range on its way into a tree. */
typedef struct Insertion
{
	LjRange range;
	bool changed; /* must the nodes above be looked at again? */
	bool full;	  /* did memory run out? */
} Insertion;

/* Makes the table of nodes, for bounds of these two types.  The caller sets the rest. */
void
lj_forest_init(LjForest *forest, LjMemory *memory, const Oid *types)
{
	Oid columns[NODE_COLUMNS];

	for (int i = 0; i < NODE_COLUMNS; i++)
		columns[i] = i < NODE_LEFT ? types[i] : INT4OID;
	forest->nodes = lj_table_create(memory, lj_key_create(0), LJ_LOOKUP,
									lj_layout_create(NODE_COLUMNS, columns));
	forest->nodes->unindexed = true;
	forest->has_one_type = types[LJ_START] == types[LJ_END];
}

/* A NULL start is lowest, a NULL end highest. */
int
lj_compare_bounds(SortSupport order, LjBound bound, NullableDatum a, NullableDatum b)
{
	if (a.isnull || b.isnull)
		return bound == LJ_START ? b.isnull - a.isnull : a.isnull - b.isnull;
	return ApplySortComparator(a.value, false, b.value, false, order);
}

/* Returns whether that changed it. */
static inline bool
set(LjTable *nodes, LjRef node, NodeField field, uint32 value)
{
	if (get(nodes, node, field) == value)
		return false;
	lj_table_update(nodes, node, field, UInt32GetDatum(value));
	return true;
}

static inline NodeField
opposite(NodeField side)
{
	return side == NODE_LEFT ? NODE_RIGHT : NODE_LEFT;
}

static inline uint32
child_height(LjTable *nodes, LjRef node, NodeField side)
{
	return get(nodes, get(nodes, node, side), NODE_HEIGHT);
}

/* Works out what a node knows of its subtree.  Returns whether that changed. */
static bool
summarize(LjForest *forest, LjRef node)
{
	LjTable *nodes = forest->nodes;
	LjRef last = node;
	uint32 height = 0;
	bool changed;

	for (NodeField side = NODE_LEFT; side <= NODE_RIGHT; side++)
	{
		LjRef child = get(nodes, node, side);
		LjRef rival = get(nodes, child, NODE_LAST);

		if (child == LJ_NO_ROW)
			continue;
		height = Max(height, get(nodes, child, NODE_HEIGHT));
		if (lj_compare_bounds(forest->order[LJ_END], LJ_END,
							  lj_table_cell(nodes, rival, LJ_END),
							  lj_table_cell(nodes, last, LJ_END)) > 0)
			last = rival;
	}
	changed = set(nodes, node, NODE_LAST, last);
	return set(nodes, node, NODE_HEIGHT, height + 1) || changed;
}

/* Puts a node's child in its place, and returns that child. */
static LjRef
lift(LjForest *forest, LjRef node, NodeField side)
{
	LjTable *nodes = forest->nodes;
	LjRef child = get(nodes, node, side);

	set(nodes, node, side, get(nodes, child, opposite(side)));
	set(nodes, child, opposite(side), node);
	summarize(forest, node);
	summarize(forest, child);
	return child;
}

/* Restores the balance after one side has grown.  Returns the subtree's new top. */
static LjRef
rebalance(LjForest *forest, LjRef node, NodeField side)
{
	LjTable *nodes = forest->nodes;
	LjRef child = get(nodes, node, side);

	if (child_height(nodes, node, side) <= child_height(nodes, node, opposite(side)) + 1)
		return node;
	if (child_height(nodes, child, opposite(side)) > child_height(nodes, child, side))
		set(nodes, node, side, lift(forest, child, opposite(side)));
	return lift(forest, node, side);
}

/* Makes a node in the place of another, or of none.  Without room, the other stays. */
static LjRef
add_node(LjForest *forest, LjRef place, Insertion *insertion)
{
	LjTable *nodes = forest->nodes;
	const LjRange *range = &insertion->range;
	Datum values[NODE_COLUMNS] = {
		range->bounds[LJ_START].value, range->bounds[LJ_END].value,
		[NODE_LEFT] = UInt32GetDatum(get(nodes, place, NODE_LEFT)),
		[NODE_RIGHT] = UInt32GetDatum(get(nodes, place, NODE_RIGHT)),
		[NODE_ITEM] = UInt32GetDatum(range->item)};
	bool nulls[NODE_COLUMNS] = {range->bounds[LJ_START].isnull,
								range->bounds[LJ_END].isnull};
	LjRef node = lj_table_append(nodes, values, nulls);

	insertion->full = node == LJ_NO_ROW;
	if (insertion->full)
		return place;
	insertion->changed = summarize(forest, node);
	return node;
}

/* Returns the subtree's new top. */
static LjRef
insert(LjForest *forest, LjRef node, Insertion *insertion)
{
	LjTable *nodes = forest->nodes;
	NodeField side;
	int order;

	if (node == LJ_NO_ROW)
		return add_node(forest, node, insertion);

	order = lj_compare_bounds(forest->order[LJ_START], LJ_START,
							  insertion->range.bounds[LJ_START],
							  lj_table_cell(nodes, node, LJ_START));
	if (order == 0 && forest->displaces != NULL)
		return forest->displaces(&insertion->range, get(nodes, node, NODE_ITEM),
								 forest->arg)
				   ? add_node(forest, node, insertion)
				   : node;

	side = order < 0 ? NODE_LEFT : NODE_RIGHT;
	set(nodes, node, side, insert(forest, get(nodes, node, side), insertion));
	if (!insertion->changed)
		return node;
	insertion->changed = summarize(forest, node);
	return rebalance(forest, node, side);
}

/*
 * Returns the tree's new root; or LJ_NO_ROW if memory is full, and the tree is as it was.
 * Leaves garbage in the current memory context.
 */
LjRef
lj_tree_insert(LjForest *forest, LjRef root, LjRange range)
{
	Insertion insertion = {range};

	root = insert(forest, root, &insertion);
	return insertion.full ? LJ_NO_ROW : root;
}

/* Ranges are sorted in memory, unless the nodes are on disk already. */
void
lj_planting_start(LjPlanting *planting, LjForest *forest)
{
	*planting = (LjPlanting){forest};
	if (forest->nodes->pager != NULL)
		return;
	planting->context = lj_memory_context(forest->nodes->memory->context);
	planting->ranges = MemoryContextAlloc(planting->context, sizeof(LjRange));
	planting->capacity = 1;
}

static int
compare_ranges(const void *a, const void *b, void *order)
{
	const LjRange *x = a;
	const LjRange *y = b;
	int result =
		lj_compare_bounds(order, LJ_START, x->bounds[LJ_START], y->bounds[LJ_START]);

	return result != 0 ? result : (x->item > y->item) - (x->item < y->item);
}

/*
 * Makes the nodes of so many levels of the tree for some sorted ranges, below the levels
 * to skip, and puts each in the place of its range's item.  The upper half of the levels
 * comes first, then each subtree below it, so a path reads few pages and cache lines.
 */
static void
place_nodes(LjPlanting *planting, LjRange *ranges, Size count, int skip, int levels)
{
	Size middle = count / 2;

	if (count == 0 || planting->full)
		return;
	if (skip > 0)
	{
		place_nodes(planting, ranges, middle, skip - 1, levels);
		place_nodes(planting, &ranges[middle + 1], count - middle - 1, skip - 1, levels);
	}
	else if (levels > 1)
	{
		place_nodes(planting, ranges, count, 0, levels / 2);
		place_nodes(planting, ranges, count, levels / 2, levels - levels / 2);
	}
	else
	{
		Insertion insertion = {ranges[middle]};

		CHECK_FOR_INTERRUPTS();
		ranges[middle].item = add_node(planting->forest, LJ_NO_ROW, &insertion);
		planting->full = insertion.full;
	}
}

static LjRef
link_nodes(LjForest *forest, const LjRange *ranges, Size count)
{
	Size middle = count / 2;
	LjRef node = count > 0 ? ranges[middle].item : LJ_NO_ROW;

	if (count <= 1)
		return node;
	CHECK_FOR_INTERRUPTS();
	set(forest->nodes, node, NODE_LEFT, link_nodes(forest, ranges, middle));
	set(forest->nodes, node, NODE_RIGHT,
		link_nodes(forest, &ranges[middle + 1], count - middle - 1));
	summarize(forest, node);
	return node;
}

static void
mark_outlasting_nodes(LjForest *forest, const LjRange *ranges, Size count)
{
	const LjRange *last = ranges;

	for (const LjRange *range = ranges; range < ranges + count; range++)
	{
		bool apart;

		CHECK_FOR_INTERRUPTS();
		if (lj_compare_bounds(forest->order[LJ_END], LJ_END, range->bounds[LJ_END],
							  last->bounds[LJ_END]) < 0)
			continue;
		apart = forest->has_one_type && !range->bounds[LJ_START].isnull &&
				lj_compare_bounds(forest->order[LJ_END], LJ_END, last->bounds[LJ_END],
								  range->bounds[LJ_START]) <= 0;
		set(forest->nodes, range->item, NODE_HEIGHT, apart ? STANDS_APART : OUTLASTS);
		last = range;
	}
}

/* Makes a tree of the collected ranges.  "final" says that no more come. */
static void
plant_collected(LjPlanting *planting, bool final)
{
	LjForest *forest = planting->forest;
	LjRange *ranges = planting->ranges;
	Size count = planting->count;

	qsort_interruptible(ranges, count, sizeof(LjRange), compare_ranges,
						forest->order[LJ_START]);
	place_nodes(planting, ranges, count, 0, pg_leftmost_one_pos64(count | 1) + 1);
	if (!planting->full)
		planting->root = link_nodes(forest, ranges, count);
	if (!planting->full && final)
		mark_outlasting_nodes(forest, ranges, count);
	lj_memory_used(forest->nodes->memory);
	MemoryContextDelete(planting->context);
	planting->context = NULL;
}

/* Collects a range, if that leaves room for the nodes of all that are collected. */
static bool
collect(LjPlanting *planting, LjRange range)
{
	LjTable *nodes = planting->forest->nodes;
	bool grows = planting->count == planting->capacity;
	Size capacity = planting->capacity + (grows ? planting->capacity / 4 + 1 : 0);
	Size bytes = nodes->layout->fixed_size + LJ_ROW_ALIGN;
	MemoryContext old;

	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
		if (nodes->layout->columns[bound].cell == LJ_CELL_OFFSET &&
			!range.bounds[bound].isnull)
			bytes += MAXALIGN(lj_value_size(range.bounds[bound].value,
											nodes->layout->columns[bound].length));
	planting->node_bytes += bytes;
	if ((grows || !nodes->layout->by_value) &&
		lj_memory_room(nodes->memory) <
			planting->node_bytes + planting->node_bytes / 2 + bytes +
				(capacity - planting->capacity) * sizeof(LjRange))
		return false;

	old = MemoryContextSwitchTo(planting->context);
	if (grows)
		planting->ranges = repalloc_huge(planting->ranges, capacity * sizeof(LjRange));
	planting->capacity = capacity;
	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
		if (nodes->layout->columns[bound].cell == LJ_CELL_OFFSET &&
			!range.bounds[bound].isnull)
			range.bounds[bound].value = datumCopy(range.bounds[bound].value, false,
												  nodes->layout->columns[bound].length);
	planting->ranges[planting->count++] = range;
	MemoryContextSwitchTo(old);
	return true;
}

/* Sets planting->full if memory is.  Leaves garbage in the current memory context. */
void
lj_planting_add(LjPlanting *planting, LjRange range)
{
	if (planting->context != NULL && collect(planting, range))
		return;
	if (planting->context != NULL)
		plant_collected(planting, false);
	if (planting->full)
		return;
	planting->root = lj_tree_insert(planting->forest, planting->root, range);
	planting->full = planting->root == LJ_NO_ROW;
}

/* Completes planting->root, unless memory is full.  That tree takes no insertion. */
void
lj_planting_end(LjPlanting *planting)
{
	if (planting->context != NULL)
		plant_collected(planting, true);
}
