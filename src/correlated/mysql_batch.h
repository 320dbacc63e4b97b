/*
 * mysql_batch.h
 *		Runs the remote query of a mysql_fdw scan for many sets of parameters at once.
 */
#ifndef LJ_CORRELATED_MYSQL_BATCH_H
#define LJ_CORRELATED_MYSQL_BATCH_H

#include "pgfdw/batch_query.h"

/* The server opens the tables anew for each part of a union. */
#define LJ_MYSQL_BATCH_KEYS 200

extern bool lj_mysql_can_batch(const ForeignScan *scan);
extern int lj_mysql_batch_run(LjBatchQuery *query, const Datum *keys, int nkeys,
							  uint64 most_rows, LjPlacedConsumer consume, void *arg);

#endif
