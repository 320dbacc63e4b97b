/*
 * values.h
 *		A row of a named lookup on its way to be written.
 */
#ifndef LJ_ROWS_VALUES_H
#define LJ_ROWS_VALUES_H

#include "access/htup.h"

#include "named/rows/match.h"

/* By stored column, with room for a store's two stamps. */
typedef struct LjValues
{
	Datum *values;
	bool *nulls;
} LjValues;

extern LjValues lj_values_create(const LjShape *shape);
extern LjValues lj_values_from_probe(const LjShape *shape, const LjProbe *probe);
extern LjValues lj_values_from_attributes(const LjShape *shape, const Datum *values,
										  const bool *nulls);
extern LjValues lj_values_from_datum(const LjShape *shape, Datum row);
extern LjValues lj_values_from_table(const LjShape *shape, LjTable *table, LjRef ref);
extern LjProbe lj_values_to_probe(const LjShape *shape, LjValues row, LjQuestion ask);
extern HeapTuple lj_values_to_tuple(const LjShape *shape, LjValues row);

/* row_order.c */
extern int lj_order_compare(List *order, LjValues a, LjValues b);
extern bool lj_order_precedes(const LjShape *shape, LjTable *table, LjRef a, LjRef b);
extern void lj_order_sort(const LjShape *shape, LjTable *table, LjRef *refs, int64 count);

#endif
