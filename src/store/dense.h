/*
 * dense.h
 *		A few by-value columns of some rows, in an array by their dense integer keys.
 *
 * It is shown all the rows twice: to survey them, and once it has been allocated, to put
 * them in.  The rows have a table's layout, and a key that is not NULL.
 */
#ifndef LJ_STORE_DENSE_H
#define LJ_STORE_DENSE_H

#include "store/table.h"

typedef struct LjDense LjDense;

extern LjDense *lj_dense_create(const LjTable *table, LjMemory *memory,
								const int *columns, int ncolumns);
extern void lj_dense_survey(LjDense *dense, LjRows rows);
extern bool lj_dense_fits(LjDense *dense, bool has_gaps, Size room);
extern void lj_dense_allocate(LjDense *dense);
extern LjRows lj_dense_room(const LjDense *dense);
extern void lj_dense_put(LjDense *dense, LjRows rows);
extern bool lj_dense_copy(LjDense *dense, const LjTable *table);
extern void lj_dense_destroy(LjDense *dense);
extern void lj_dense_find_many(const LjDense *dense, const Datum *values,
							   const bool *nulls, Size stride, int count, LjRef *entries);
extern void lj_dense_read(const LjDense *dense, int column, const LjRef *entries,
						  LjRows rows, Size stride);

#endif
