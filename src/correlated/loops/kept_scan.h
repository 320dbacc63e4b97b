/*
 * kept_scan.h
 *		The LookupKept node: a foreign scan that answers from rows of earlier statements.
 */
#ifndef LJ_LOOPS_KEPT_SCAN_H
#define LJ_LOOPS_KEPT_SCAN_H

#include "nodes/plannodes.h"

/* In place of a number of rows: as many as the statement is run for. */
#define LJ_ROWS_OF_STATEMENT (-1)

extern Plan *lj_make_kept_scan(const PlannedStmt *statement, const Plan *parent,
							   ForeignScan *scan, int most_rows, bool runs_at_once);

#endif
