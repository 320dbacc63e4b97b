/*
 * ranges.h
 *		Goes through the lookup rows that a main row may match: all of its key's, or
 *		those that an interval tree finds.
 */
#ifndef LJ_PROBE_RANGES_H
#define LJ_PROBE_RANGES_H

#include "join/exec/node.h"

typedef struct LjRangeSide LjRangeSide;

extern void lj_range_side_init(LjNode *node, Size reserve);
extern void lj_range_side_forget(LjNode *node);
extern LjRef lj_range_side_first(LjNode *node, LjTable *table, LjRef group);
extern LjRef lj_range_side_next(LjNode *node);

/* The first of a group's rows to try on the current main row, or LJ_NO_ROW. */
static inline LjRef
lj_first_candidate(LjNode *node, LjTable *table, LjRef group)
{
	return unlikely(node->ranges != NULL) && group != LJ_NO_ROW
			   ? lj_range_side_first(node, table, group)
			   : lj_table_first(table, group);
}

static inline LjRef
lj_next_candidate(LjNode *node, const LjRow *row)
{
	return unlikely(node->pair.in_tree) ? lj_range_side_next(node) : lj_row_next(row);
}

#endif
