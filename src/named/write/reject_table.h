/*
 * reject_table.h
 *		Inserts rows into a table of rejects, by column name and with the caller's rights.
 */
#ifndef LJ_WRITE_REJECT_TABLE_H
#define LJ_WRITE_REJECT_TABLE_H

#include "executor/spi.h"

typedef struct LjRejectTable
{
	Oid target;
	SPIPlanPtr plan; /* its parameters are a row's fields, then the reason; or NULL */
	int nfields;
	bool keeps_reason; /* has the target a column for it? */
	bool warned;
	MemoryContextCallback release;
} LjRejectTable;

extern List *lj_match_fields(TupleDesc row, TupleDesc target, const char *name);
extern LjRejectTable *lj_rejects_create(MemoryContext context);
extern Bitmapset *lj_rejects_prepare(LjRejectTable *table, Oid relid, TupleDesc row);
extern void lj_rejects_insert(LjRejectTable *table, Datum *values, const bool *isnull);

#endif
