/*
 * range_tree.h
 *		Interval trees: finds, among many ranges, those that hold a point.
 *
 * A forest keeps the nodes of any number of trees, each named by its root.  LJ_NO_ROW is
 * the empty tree.  After an error in a change, the forest is fit only to be reset.
 */
#ifndef LJ_RANGE_RANGE_TREE_H
#define LJ_RANGE_RANGE_TREE_H

#include "utils/sortsupport.h"

#include "store/table.h"

/* No tree of as many nodes as a table has refs is deeper. */
#define LJ_MAX_TREE_DEPTH 48

/* So many walks can descend side by side. */
#define LJ_MAX_WALKS 32

typedef enum LjBound
{
	LJ_START,
	LJ_END
} LjBound;

typedef struct LjRange
{
	NullableDatum bounds[2]; /* by LjBound; NULL is an open end */
	LjRef item;				 /* what it stands for; never LJ_NO_ROW */
} LjRange;

/* A point to find in ranges.  It need not have the type of their bounds. */
typedef struct LjPoint
{
	Datum value;
	bool (*reaches)(const struct LjPoint *point, Datum start);
	bool (*passes)(const struct LjPoint *point, Datum end); /* NULL: ends do not count */
	void *arg;
} LjPoint;

typedef struct LjForest
{
	LjTable *nodes;
	SortSupport order[2]; /* by LjBound */

	/*
	 * If set, a tree has one range for each start.  This is given the item that has the
	 * start already, and returns whether the new range, which it may change, replaces it.
	 */
	bool (*displaces)(LjRange *range, LjRef item, void *arg);
	void *arg;

	bool has_one_type; /* can a start be compared as an end? */
} LjForest;

/* A tree that is being made of ranges in any order. */
typedef struct LjPlanting
{
	LjForest *forest;
	LjRef root;
	bool full; /* did memory run out?  Then there is no tree. */

	/* The ranges so far, until there is no room to collect more. */
	MemoryContext context;
	LjRange *ranges;
	Size count;
	Size capacity;
	Size node_bytes;
} LjPlanting;

/* A search, which no change to the forest may interrupt. */
typedef struct LjRangeWalk
{
	LjTable *nodes;
	const LjPoint *point; /* NULL: every range */
	bool backward;
	LjRef node;	   /* of the item last given */
	LjRef subtree; /* that comes before the nodes on the stack */
	int depth;
	LjRef stack[LJ_MAX_TREE_DEPTH];
} LjRangeWalk;

/* range_tree.c */
extern void lj_forest_init(LjForest *forest, LjMemory *memory, const Oid *types);
extern int lj_compare_bounds(SortSupport order, LjBound bound, NullableDatum a,
							 NullableDatum b);
extern LjRef lj_tree_insert(LjForest *forest, LjRef root, LjRange range);
extern void lj_planting_start(LjPlanting *planting, LjForest *forest);
extern void lj_planting_add(LjPlanting *planting, LjRange range);
extern void lj_planting_end(LjPlanting *planting);

/* range_walk.c */
extern void lj_walks_descend(LjRangeWalk *walks, const int64 *points, int count,
							 const LjTable *items);
extern LjRef lj_walk_next(LjRangeWalk *walk);
extern bool lj_nodes_tie(LjForest *forest, LjRef a, LjRef b);

/* Has lj_walk_next() give the items whose ranges hold a point, in order of start. */
static inline void
lj_walk_start(LjRangeWalk *walk, LjForest *forest, LjRef root, const LjPoint *point,
			  bool backward)
{
	walk->nodes = forest->nodes;
	walk->point = point;
	walk->backward = backward;
	walk->subtree = root;
	walk->depth = 0;
}

#endif
