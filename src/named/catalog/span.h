/*
 * span.h
 *		Ranges that lie in one column: a value of a range type, a network, or a prefix.
 */
#ifndef LJ_CATALOG_SPAN_H
#define LJ_CATALOG_SPAN_H

#include "utils/sortsupport.h"
#include "utils/typcache.h"

#include "store/range/range_tree.h"

/* One end of a range value.  An empty range ends before any point. */
typedef struct LjSpanEnd
{
	bool is_finite;
	bool is_lowest; /* if it is not finite */
	bool inclusive;
	Datum value;
} LjSpanEnd;

extern void lj_span_prepare_end_order(Oid type, SortSupport order);
extern LjSpanEnd lj_span_end(TypeCacheEntry *type, Datum range, LjBound bound);
extern int lj_compare_networks(Datum a, Datum b, LjBound bound);
extern int lj_compare_with_prefix(Datum value, Datum prefix);

#endif
