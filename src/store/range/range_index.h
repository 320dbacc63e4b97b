/*
 * range_index.h
 *		Finds the rows of a table whose range holds a point.
 */
#ifndef LJ_RANGE_RANGE_INDEX_H
#define LJ_RANGE_RANGE_INDEX_H

#include "store/flat.h"
#include "store/hash_index.h"
#include "store/range/range_tree.h"

/* The columns of a row's range.  The start follows the key, and groups rows with it. */
typedef struct LjBounds
{
	int start;
	int end;				  /* -1 if it has none; the start, if that column has both */
	SortSupportData order[2]; /* by LjBound */
	Oid type;
} LjBounds;

typedef struct LjRanges LjRanges;

/* Is given the rows of one key and start.  Returns false to end the search. */
typedef bool (*LjRangeVisitor)(LjRef group, void *arg);

extern int lj_compare_starts(LjBounds *bounds, NullableDatum a, NullableDatum b);
extern bool lj_starts_by(const LjBounds *bounds, LjTable *table, LjRef ref,
						 const LjPoint *point);
extern bool lj_ends_after(const LjBounds *bounds, LjTable *table, LjRef ref,
						  const LjPoint *point);
extern LjRanges *lj_ranges_create(LjKey *key, LjBounds *bounds, LjTable *rows,
								  MemoryContext parent, Size memory_limit);
extern void lj_ranges_destroy(LjRanges *ranges);
extern bool lj_ranges_update(LjRanges *ranges, bool may_spill);
extern void lj_ranges_search(LjRanges *ranges, const Datum *values, const bool *nulls,
							 const LjPoint *point, bool backward, LjRangeVisitor visit,
							 void *arg);
extern uint64 lj_ranges_disk_bytes(const LjRanges *ranges);
extern void lj_ranges_flatten(LjRanges *ranges, LjSink *sink);
extern void lj_ranges_map(LjRanges *ranges, const char **cursor);

#endif
