/*
 * range_walk.c
 *		Searches an interval tree for the ranges that hold a point.
 *
 * A backward walk goes from the last range that starts by the point to the earlier ones.
 * In a planted tree it ends at the first that is over by then and outlasts all before it.
 * Where no range lies inside another, that is the one after the last match.  Where
 * none overlaps another, the walk can mostly end at the match itself.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "store/range/range_node.h"

static inline bool
starts_by(const LjLayout *layout, const LjRow *row, const LjPoint *point)
{
	return lj_row_is_null(layout, row, LJ_START) ||
		   point->reaches(point, lj_row_value(layout, row, LJ_START));
}

static inline bool
ends_after(const LjLayout *layout, const LjRow *row, const LjPoint *point)
{
	return lj_row_is_null(layout, row, LJ_END) || point->passes == NULL ||
		   !point->passes(point, lj_row_value(layout, row, LJ_END));
}

/* Has the processor fetch a row, while it does something else. */
static inline void
prefetch(const LjTable *table, LjRef ref)
{
	const char *row = (char *) lj_table_resident(table, ref);

	__builtin_prefetch(row);
	__builtin_prefetch(row + Min(table->layout->fixed_size, LJ_BLOCK_SLACK));
}

static inline bool
may_hold(LjTable *nodes, LjRef subtree, const LjPoint *point)
{
	return subtree != LJ_NO_ROW &&
		   (point == NULL ||
			ends_after(nodes->layout, lj_table_row(nodes, get(nodes, subtree, NODE_LAST)),
					   point));
}

/*
 * Goes down to the first node that starts by the point, and stacks those on the way that
 * do.  A right subtree mostly ends last, so only a left one is worth testing.
 */
static inline void
descend(LjRangeWalk *walk, LjRef node)
{
	LjTable *nodes = walk->nodes;

	while (node != LJ_NO_ROW)
	{
		const LjRow *row = lj_table_row(nodes, node);
		LjRef left = field_of(nodes, row, NODE_LEFT);

		for (NodeField side = NODE_LEFT; nodes->pager == NULL && side <= NODE_RIGHT;
			 side++)
			prefetch(nodes, field_of(nodes, row, side));
		if (walk->point != NULL && !starts_by(nodes->layout, row, walk->point))
		{
			node = left;
			continue;
		}
		Assert(walk->depth < LJ_MAX_TREE_DEPTH);
		walk->stack[walk->depth++] = node;
		node = walk->backward						? field_of(nodes, row, NODE_RIGHT)
			   : may_hold(nodes, left, walk->point) ? left
													: LJ_NO_ROW;
	}
}

/* Loads what walks that have descended will read next. */
static void
touch_first_nodes(const LjRangeWalk *walks, int count, const LjTable *items)
{
	LjTable *nodes = walks->nodes;
	LjRef firsts[LJ_MAX_WALKS] = {0};
	LjRef first_items[LJ_MAX_WALKS];
	LjRef earlier[LJ_MAX_WALKS];

	for (int i = 0; i < count; i++)
		firsts[i] = walks[i].depth > 0 ? walks[i].stack[walks[i].depth - 1] : LJ_NO_ROW;
	lj_table_touch(nodes, firsts, count);
	for (int i = 0; i < count; i++)
	{
		first_items[i] = get(nodes, firsts[i], NODE_ITEM);
		earlier[i] = get(nodes, firsts[i], NODE_HEIGHT) == STANDS_APART
						 ? LJ_NO_ROW
						 : get(nodes, firsts[i], NODE_LEFT);
	}
	lj_table_touch(items, first_items, count);
	lj_table_touch(nodes, earlier, count);
}

/*
 * Takes backward walks that have just been started down to their first nodes, in trees of
 * integers.  One walk waits for memory at each level; these go side by side, and wait
 * together.  No tree may be empty, and neither the nodes nor the table that has their
 * items paged.
 */
void
lj_walks_descend(LjRangeWalk *walks, const int64 *points, int count, const LjTable *items)
{
	LjTable *nodes = walks->nodes;
	const LjLayout *layout = nodes->layout;
	Size start_offset = layout->columns[LJ_START].offset;
	Size left_offset = layout->columns[NODE_LEFT].offset;
	bool is_wide = layout->columns[LJ_START].cell == LJ_CELL_WIDE;
	const char *rows[LJ_MAX_WALKS];
	LjRef any = 1;

	Assert(count <= LJ_MAX_WALKS);
	for (int i = 0; i < count; i++)
		rows[i] = (char *) lj_table_resident(nodes, walks[i].subtree);
	while (any != LJ_NO_ROW)
	{
		any = LJ_NO_ROW;
		for (int i = 0; i < count; i++)
		{
			lj_memory_touch(rows[i] + start_offset);
			lj_memory_touch(rows[i] + left_offset + sizeof(LjRef));
		}
		for (int i = 0; i < count; i++)
		{
			LjRangeWalk *walk = &walks[i];
			const char *cell = rows[i] + start_offset;
			int64 start = is_wide ? *(const int64 *) cell : *(const int32 *) cell;
			bool starts = start <= points[i];

			if (walk->subtree == LJ_NO_ROW)
				continue;

			/* The cell of a NULL is zero.  Its flag may lie in another cache line. */
			if (unlikely(start == 0))
				starts |= lj_row_is_null(layout, (const LjRow *) rows[i], LJ_START);
			walk->stack[walk->depth] = walk->subtree;
			walk->depth += starts;
			walk->subtree = ((const LjRef *) (rows[i] + left_offset))[starts];
			rows[i] = (char *) lj_table_resident(nodes, walk->subtree);
			any |= walk->subtree;
		}
	}

	touch_first_nodes(walks, count, items);
}

/* Are all the ranges before a node of a planted tree over by the point? */
static inline bool
ends_search(const LjTable *nodes, const LjRow *row, const LjPoint *point,
			bool holds_point)
{
	uint32 mark = field_of(nodes, row, NODE_HEIGHT);

	if (!holds_point)
		return mark >= STANDS_APART;
	return mark == STANDS_APART && point != NULL && point->passes != NULL &&
		   point->passes(point, lj_row_value(nodes->layout, row, LJ_START));
}

/* The next item, or LJ_NO_ROW. */
LjRef
lj_walk_next(LjRangeWalk *walk)
{
	LjTable *nodes = walk->nodes;

	for (;;)
	{
		const LjRow *row;
		LjRef item;

		CHECK_FOR_INTERRUPTS();
		descend(walk, walk->subtree);
		walk->subtree = LJ_NO_ROW;
		if (walk->depth == 0)
			return LJ_NO_ROW;
		walk->node = walk->stack[--walk->depth];
		row = lj_table_row(nodes, walk->node);
		item = walk->point == NULL || ends_after(nodes->layout, row, walk->point)
				   ? field_of(nodes, row, NODE_ITEM)
				   : LJ_NO_ROW;
		walk->subtree = field_of(nodes, row, walk->backward ? NODE_LEFT : NODE_RIGHT);
		if (walk->backward && ends_search(nodes, row, walk->point, item != LJ_NO_ROW))
			walk->subtree = walk->depth = 0;
		else if (walk->backward && !may_hold(nodes, walk->subtree, walk->point))
			walk->subtree = LJ_NO_ROW;
		if (item != LJ_NO_ROW)
			return item;
	}
}

/* Have two nodes the same start? */
bool
lj_nodes_tie(LjForest *forest, LjRef a, LjRef b)
{
	return lj_compare_bounds(forest->order[LJ_START], LJ_START,
							 lj_table_cell(forest->nodes, a, LJ_START),
							 lj_table_cell(forest->nodes, b, LJ_START)) == 0;
}
