/*
 * range_node.h
 *		The nodes of an interval tree, for range_tree.c and range_walk.c alone.
 */
#ifndef LJ_RANGE_RANGE_NODE_H
#define LJ_RANGE_RANGE_NODE_H

#include "store/range/range_tree.h"

/* The columns of a node, after its two bounds. */
typedef enum NodeField
{
	NODE_LEFT = LJ_END + 1,
	NODE_RIGHT,
	NODE_HEIGHT,
	NODE_LAST, /* the node of its subtree that ends last */
	NODE_ITEM,
	NODE_COLUMNS
} NodeField;

/* In a planted tree, the height of a node that no earlier one of the tree ends after. */
#define OUTLASTS PG_UINT32_MAX

/* The same, if none of them even ends after its start. */
#define STANDS_APART (OUTLASTS - 1)

static inline uint32
field_of(const LjTable *nodes, const LjRow *row, NodeField field)
{
	return *(const uint32 *) ((const char *) row + nodes->layout->columns[field].offset);
}

/* Every field of a missing node is zero. */
static inline uint32
get(LjTable *nodes, LjRef node, NodeField field)
{
	return node == LJ_NO_ROW ? 0 : field_of(nodes, lj_table_row(nodes, node), field);
}

#endif
