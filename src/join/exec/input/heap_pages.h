/*
 * heap_pages.h
 *		Takes rows straight from the page that a child's sequential scan is on.
 *
 * A heap scan pins a page, lists the tuples on it that are visible, and hands them out
 * one by one.  Handing one out through the executor takes longer than joining it.  So
 * the child is called only to turn the page, and in between we advance its place in that
 * list.  Visibility, locks and parallel workers' shares remain the scan's business, and
 * we keep no position of our own, so any row can be left to the child.
 * A scan with a filter hands out its rows itself: there we only shorten the list.
 */
#ifndef LJ_INPUT_HEAP_PAGES_H
#define LJ_INPUT_HEAP_PAGES_H

#include "access/heapam.h"
#include "nodes/execnodes.h"
#include "pgstat.h"
#include "storage/bufmgr.h"

#include "compat.h"
#include "store/sieve.h"

#define LJ_CACHE_LINE ((Size) 64)

typedef struct LjHeapColumn
{
	int16 length; /* as pg_type.typlen */
	uint8 alignment;
	bool by_value;
	int offset; /* in any tuple without NULLs; or -1 if that varies */
	int target; /* its place in the rows of lj_heap_read(), or -1 */
} LjHeapColumn;

typedef struct LjHeap
{
	ScanState *child;
	PlanState *append; /* that its rows would pass through, if any */
	Buffer buffer;	   /* that lj_heap_read() was last on */
	int stride;		   /* the columns of the rows that it makes */
	const int *attnos; /* which of ours they are */
	int ncolumns;	   /* the table's first, which are all that is needed */
	LjHeapColumn columns[FLEXIBLE_ARRAY_MEMBER];
} LjHeap;

/*
 * Where a scan's next pages are likely to lie.  It is only a hint, for the processor's
 * cache, and so there is one for the process.
 */
typedef struct LjComingPages
{
	const char *next;
	const char *end;
} LjComingPages;

extern LjComingPages lj_coming_pages;

extern LjHeap *lj_heap_create(PlanState *scan, const int *attnos, int count);
extern LjHeap **lj_heaps_create(PlanState *child, const int *attnos, int count);
extern int lj_heap_read(LjHeap *heap, LjRows rows, LjSieves *sieves);
extern void lj_heap_thin_page(LjHeap *heap, LjSieves *sieves);

/*
 * Asks for a little of those pages.  Call it for each row, where the processor is busy
 * and memory idle: all at once, the requests would wait for each other.
 */
static inline void
lj_heap_prefetch(void)
{
#ifdef __GNUC__
	const char *next = lj_coming_pages.next;

	if (next >= lj_coming_pages.end)
		return;
	__builtin_prefetch(next);
	__builtin_prefetch(next + LJ_CACHE_LINE);
	lj_coming_pages.next = next + 2 * LJ_CACHE_LINE;
#endif
}

/* The same, for each turn of a loop that takes far less time than a row's reading. */
static inline void
lj_heap_prefetch_slowly(Size turn)
{
	if (turn % 4 == 0)
		lj_heap_prefetch();
}

/* Is the scan on a page?  It is not if it has been restarted, or is due to be. */
static inline bool
lj_heap_has_page(const ScanState *child)
{
	HeapScanDesc scan = (HeapScanDesc) child->ss_currentScanDesc;

	return scan != NULL && scan->rs_inited && child->ps.chgParam == NULL &&
		   (scan->rs_base.rs_flags & SO_ALLOW_PAGEMODE) != 0;
}

/* Of an Append's heaps, the one that it is reading; or NULL. */
static inline LjHeap *
lj_current_heap(LjHeap *const *heaps, const PlanState *child)
{
	int current = ((const AppendState *) child)->as_whichplan;

	return current >= 0 && child->chgParam == NULL ? heaps[current] : NULL;
}

#endif
