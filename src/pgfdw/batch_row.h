/*
 * batch_row.h
 *		The rows of a batch, as they are kept until a subquery reaches them.
 */
#ifndef LJ_PGFDW_BATCH_ROW_H
#define LJ_PGFDW_BATCH_ROW_H

#include "pgfdw/connection.h"
#include "store/row.h"

extern LjLayout *lj_batch_layout(const ForeignScan *scan, bool shows_ties);
extern void lj_batch_row_take(const ForeignScanState *scan, const PGresult *rows, int row,
							  Datum *values, bool *nulls);
extern void lj_batch_row_finish(ForeignScanState *scan, Datum *values, bool *nulls);

#endif
