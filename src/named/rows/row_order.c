/*
 * row_order.c
 *		Sorts the rows of a simple lookup by its option order_by.
 */
#include "postgres.h"

#include "named/rows/values.h"

typedef struct Sorted
{
	LjValues row;
	LjRef ref;
} Sorted;

int
lj_order_compare(List *order, LjValues a, LjValues b)
{
	ListCell *cell;

	foreach(cell, order)
	{
		SortSupport sort = lfirst(cell);
		int i = sort->ssup_attno;
		int result =
			ApplySortComparator(a.values[i], a.nulls[i], b.values[i], b.nulls[i], sort);

		if (result != 0)
			return result;
	}
	return 0;
}

/* Does one row of a table come strictly before another? */
bool
lj_order_precedes(const LjShape *shape, LjTable *table, LjRef a, LjRef b)
{
	ListCell *cell;

	foreach(cell, shape->row_order)
	{
		SortSupport sort = lfirst(cell);
		NullableDatum x = lj_table_cell(table, a, sort->ssup_attno);
		NullableDatum y = lj_table_cell(table, b, sort->ssup_attno);
		int result = ApplySortComparator(x.value, x.isnull, y.value, y.isnull, sort);

		if (result != 0)
			return result < 0;
	}
	return false;
}

/* Equal rows stay in order of arrival. */
static int
compare_sorted(const void *a, const void *b, void *order)
{
	const Sorted *x = a;
	const Sorted *y = b;
	int result = lj_order_compare(order, x->row, y->row);

	return result != 0 ? result : (x->ref > y->ref) - (x->ref < y->ref);
}

/* Allocates in the current memory context. */
void
lj_order_sort(const LjShape *shape, LjTable *table, LjRef *refs, int64 count)
{
	Sorted *rows = MemoryContextAllocHuge(CurrentMemoryContext, count * sizeof(Sorted));

	for (int64 i = 0; i < count; i++)
		rows[i] = (Sorted){lj_values_from_table(shape, table, refs[i]), refs[i]};
	qsort_interruptible(rows, count, sizeof(Sorted), compare_sorted, shape->row_order);
	for (int64 i = 0; i < count; i++)
		refs[i] = rows[i].ref;
}
