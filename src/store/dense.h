/*
 * dense.h
 *		A copy of a few columns of a table, in an array by its dense integer keys.
 */
#ifndef LJ_DENSE_H
#define LJ_DENSE_H

#include "store/table.h"

/*
 * An entry is a row without its header.  It has one more null flag than columns, which is
 * set if the table has its key.
 */
typedef struct LjDense
{
	LjLayout *layout;
	const LjKeyColumn *key;
	int64 lowest;
	uint32 size; /* of the keys' range; one more entry stands for all other keys */
	Size stride;
	char *start; /* where the first entry's header would be */
} LjDense;

extern LjDense *lj_dense_create(LjMemory *memory, LjTable *table, const int *columns,
								int ncolumns);
extern void lj_dense_destroy(LjDense *dense);
extern void lj_dense_find_many(const LjDense *dense, const Datum *values,
							   const bool *nulls, Size stride, int count, LjRef *entries);

static inline const LjRow *
lj_dense_row(const LjDense *dense, LjRef entry)
{
	return (const LjRow *) (dense->start + (entry - LJ_FIRST_REF) * dense->stride);
}

#endif
