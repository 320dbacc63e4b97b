/*
 * cache_cursor.h
 *		The rows of a key that a scan has yet to return, while they lie in a cache.
 */
#ifndef LJ_ROWS_CACHE_CURSOR_H
#define LJ_ROWS_CACHE_CURSOR_H

#include "named/rows/named.h"

typedef struct LjCacheCursor
{
	LjNamed *lookup;
	LjHolding *own; /* the scan's, which takes the rows if the cache is to change */
	LjTable *table;
	LjRef next; /* LJ_NO_ROW after the last */

	LjHolding *holding; /* NULL unless they are in its cache, or in one that it dropped */
	dlist_node link;
	MemoryContext inherited; /* the memory of such a dropped cache */
	uint64 generation;		 /* of the table */
} LjCacheCursor;

extern void lj_cursor_begin(LjCacheCursor *cursor, LjHolding *holding, LjTable *table,
							LjRef previous);
extern const LjRow *lj_cursor_next(LjCacheCursor *cursor);
extern void lj_cursor_end(LjCacheCursor *cursor);
extern void lj_cursors_copy_out(LjHolding *holding);
extern bool lj_cursors_inherit(LjHolding *holding);

#endif
