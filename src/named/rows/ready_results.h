/*
 * ready_results.h
 *		Ready-made results of get(), for a small store that cannot change.
 */
#ifndef LJ_ROWS_READY_RESULTS_H
#define LJ_ROWS_READY_RESULTS_H

#include "named/rows/row_store.h"

extern void lj_results_count_get(LjStore *store);

/*
 * Returns a copy of the row value that get() has for this key, if one is ready.  Zero
 * does not mean that the key is absent.
 */
static inline Datum
lj_results_find(LjStore *store, const LjProbe *probe)
{
	LjTable *results = store->results;
	LjRef ref;
	Pointer row;

	if (results == NULL)
	{
		lj_results_count_get(store);
		return (Datum) 0;
	}
	ref = lj_table_find(results, LJ_LOOKUP, probe->values, probe->nulls);
	if (ref == LJ_NO_ROW)
		return (Datum) 0;
	row = DatumGetPointer(lj_row_value(results->layout, lj_table_resident(results, ref),
									   results->key->ncolumns));
	return PointerGetDatum(memcpy(palloc(VARSIZE(row)), row, VARSIZE(row)));
}

#endif
