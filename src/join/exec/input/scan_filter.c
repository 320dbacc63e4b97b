/*
 * scan_filter.c
 *		Puts an input's sieves to work, also in the scans that have a filter.
 *
 * Such a scan may pass many pages in one call, and PostgreSQL has no hook for a new page.
 * So while there are sieves, its filter is wrapped in an expression state of our own.  At
 * a page's first row, that strikes the rows that they drop off the scan's list.
 */
#include "postgres.h"

#include "join/exec/node.h"
#include "safety/expression.h"

typedef struct WrappedFilter
{
	ExprState state;
	ExprState *filter; /* the scan's own */
	LjHeap *heap;
	LjSieves *sieves;
} WrappedFilter;

static Datum
sift_and_filter(ExprState *state, ExprContext *econtext, bool *isnull)
{
	WrappedFilter *wrapped = (WrappedFilter *) state;
	ScanState *scan = wrapped->heap->child;

	if (wrapped->sieves->first == NULL)
		scan->ps.qual = wrapped->filter;
	else if (lj_heap_has_page(scan) &&
			 ((HeapScanDesc) scan->ss_currentScanDesc)->rs_cindex == 0)
		lj_heap_thin_page(wrapped->heap, wrapped->sieves);
	return ExecEvalExpr(wrapped->filter, econtext, isnull);
}

/* A filter that could have effects must see every row. */
static void
consider_scan(LjInput *input, PlanState *scan)
{
	WrappedFilter *wrapped;
	LjHeap *heap;

	if (scan->qual == NULL || !lj_may_repeat_elsewhere(scan->plan->qual) ||
		(heap = lj_heap_create(scan, input->attnos, input->ncolumns)) == NULL)
		return;
	wrapped = palloc(sizeof(WrappedFilter));
	*wrapped = (WrappedFilter){
		{T_ExprState, .flags = EEO_FLAG_IS_QUAL, .evalfunc = sift_and_filter},
		scan->qual,
		heap,
		&input->sieves};
	input->filters = lappend(input->filters, wrapped);
}

/* So must one that hides rows, or the count of those that it removes would tell keys. */
static void
seek_filters(LjInput *input)
{
	const AppendState *append = (AppendState *) input->child;

	if (lj_may_hide_rows(input->child->state))
		return;
	if (IsA(append, AppendState))
		for (int i = 0; i < append->as_nplans; i++)
			consider_scan(input, append->appendplans[i]);
	else
		consider_scan(input, input->child);
}

/* Are there pages on which a sieve could drop some of the input's rows? */
bool
lj_input_can_sift(LjInput *input)
{
	if (!input->has_sought_filters)
		seek_filters(input);
	input->has_sought_filters = true;
	return lj_input_has_pages(input) || input->filters != NIL;
}

/* Takes the arguments of lj_sieve_stack().  It lasts until lj_sieve_end(). */
void
lj_input_sift(LjInput *input, LjSieve *sieve, int column, uint64 *dropped)
{
	lj_sieve_stack(sieve, &input->sieves, column, dropped);
	foreach_ptr(WrappedFilter, wrapped, input->filters)
		wrapped->heap->child->ps.qual = &wrapped->state;
}
