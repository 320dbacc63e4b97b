/*
 * cache_cursor.h
 *		The rows of a key that a scan has yet to return, while they lie in a cache.
 */
#ifndef LJ_ROWS_CACHE_CURSOR_H
#define LJ_ROWS_CACHE_CURSOR_H

#include "named/rows/named.h"

typedef struct LjLoan
{
	LjNamed *lookup;
	LjHolding *own; /* the scan's, whose answer takes the rows if they are recalled */
	LjTable *table;
	LjRef next; /* LJ_NO_ROW after the last */

	LjHolding *lender; /* NULL unless they are in its cache, or in one that it dropped */
	dlist_node link;
	MemoryContext inherited; /* the memory of such a dropped cache */
	uint64 generation;		 /* of the table */
} LjLoan;

extern void lj_loan_begin(LjLoan *loan, LjHolding *lender, LjTable *table,
						  LjRef previous);
extern const LjRow *lj_loan_next(LjLoan *loan);
extern void lj_loan_end(LjLoan *loan);
extern void lj_loans_recall(LjHolding *lender);
extern bool lj_loans_inherit(LjHolding *lender);

#endif
