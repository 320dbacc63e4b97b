/*
 * result.h
 *		Reads a row of a remote result into the slot of its scan.
 */
#ifndef LJ_PGFDW_RESULT_H
#define LJ_PGFDW_RESULT_H

#include "pgfdw/connection.h"

extern void lj_check_remote_rows(ForeignScanState *scan, const PGresult *rows);
extern Datum lj_read_remote_value(ForeignScanState *scan, int attnum, char *text);
extern TupleTableSlot *lj_store_remote_row(ForeignScanState *scan, const PGresult *rows,
										   int row);

#endif
