/*
 * dense.h
 *		A copy of a few columns of a table, in an array by its dense integer keys.
 */
#ifndef LJ_DENSE_H
#define LJ_DENSE_H

#include "store/table.h"

typedef struct LjDense LjDense;

extern LjDense *lj_dense_create(LjMemory *memory, LjTable *table, const int *columns,
								int ncolumns);
extern void lj_dense_destroy(LjDense *dense);
extern void lj_dense_find_many(const LjDense *dense, const Datum *values,
							   const bool *nulls, Size stride, int count, LjRef *entries);
extern void lj_dense_read(const LjDense *dense, int column, const LjRef *entries,
						  LjRows rows, Size stride);

#endif
