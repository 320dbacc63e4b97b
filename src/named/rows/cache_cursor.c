/*
 * cache_cursor.c
 *		Lets a scan return a key's rows from where they lie in a cache.
 *
 * EXISTS and LIMIT take few of them, so they are not copied until they have to be: before
 * the cache next changes.  Dropping a cache must not fail, so it copies nothing, and
 * leaves its memory to the last scan that has a loan from it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "named/rows/cache_cursor.h"

/* Starts after a row.  The lender is NULL if the table is the scan's own. */
void
lj_loan_begin(LjLoan *loan, LjHolding *lender, LjTable *table, LjRef previous)
{
	Assert(loan->lender == NULL);
	loan->table = table;
	loan->generation = table->generation;
	loan->next = lj_row_next(lj_table_row(table, previous));
	if (lender == NULL || loan->next == LJ_NO_ROW)
		return;
	loan->lender = lender;
	dlist_push_head(&lender->loans, &loan->link);
}

/* Returns NULL after the last.  The row is good until the lookup is next used. */
const LjRow *
lj_loan_next(LjLoan *loan)
{
	const LjRow *row;

	if (loan->next == LJ_NO_ROW)
		return NULL;
	if (loan->generation != loan->table->generation)
		elog(ERROR, "the rows of a lookup have moved under a scan");
	row = lj_table_row(loan->table, loan->next);
	loan->next = lj_row_next(row);
	return row;
}

static bool
has_heir(LjHolding *lender, MemoryContext memory)
{
	dlist_iter iter;

	dlist_foreach(iter, &lender->loans)
	{
		if (dlist_container(LjLoan, link, iter.cur)->inherited == memory)
			return true;
	}
	return false;
}

/* It cannot fail. */
void
lj_loan_end(LjLoan *loan)
{
	loan->next = LJ_NO_ROW;
	if (loan->lender == NULL)
		return;
	dlist_delete(&loan->link);
	if (loan->inherited != NULL && !has_heir(loan->lender, loan->inherited))
		MemoryContextDelete(loan->inherited);
	loan->lender = NULL;
	loan->inherited = NULL;
}

/* After an error the loan is as it was. */
static void
recall(LjLoan *loan)
{
	LjLoan rest = *loan;
	LjStash *stash = lj_shape_renew_answer(&loan->lookup->shape, loan->own->parent,
										   &loan->own->engine.answer);
	LjTable *answer = stash->table;
	const LjRow *row;

	while ((row = lj_loan_next(&rest)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		lj_stash_add_row(stash, row);
	}
	lj_table_index(answer);
	lj_loan_end(loan);
	loan->table = answer;
	loan->generation = answer->generation;
	loan->next = lj_table_scan(answer, LJ_NO_ROW);
}

/* Call it before a cache gains or loses rows. */
void
lj_loans_recall(LjHolding *lender)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &lender->loans)
	{
		LjLoan *loan = dlist_container(LjLoan, link, iter.cur);

		if (loan->inherited == NULL)
			recall(loan);
	}
}

/* For a cache that is being dropped.  Returns whether its memory has found an heir. */
bool
lj_loans_inherit(LjHolding *lender)
{
	dlist_iter iter;

	dlist_foreach(iter, &lender->loans)
	{
		LjLoan *loan = dlist_container(LjLoan, link, iter.cur);

		if (loan->inherited == NULL)
			loan->inherited = lender->cache_memory.context;
	}
	return has_heir(lender, lender->cache_memory.context);
}
