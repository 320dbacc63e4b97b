/*
 * batch_query.h
 *		Runs the remote query of a postgres_fdw scan for many sets of parameters at once.
 */
#ifndef LJ_BATCH_QUERY_H
#define LJ_BATCH_QUERY_H

#include "nodes/plannodes.h"
#include "utils/snapshot.h"

#include "source/remote_table.h"
#include "store/row.h"

typedef struct LjBatchQuery
{
	/* Set by the caller. */
	const ForeignScan *scan; /* its target list is the columns that it retrieves */
	Oid relid;				 /* one of its tables */
	Oid user;
	int64 rows_per_key; /* no more are wanted; 0 for all */
	Size buffer_limit;

	TupleDesc params;
	Size narrow_bytes; /* what the columns without a greatest size may hold together */
	Size buffer_peak;
	uint64 rows; /* that the last run received */
} LjBatchQuery;

/* Takes a row for the key in this place of a batch.  Its first column is that key. */
typedef bool (*LjPlacedConsumer)(void *arg, int place, Datum *values, bool *nulls);

extern void lj_batch_query_init(LjBatchQuery *query);
extern Datum lj_batch_key(const LjBatchQuery *query, Datum *values, bool *nulls);
extern bool lj_batch_may_lose_index(const LjBatchQuery *query,
									const LjRemoteTable *table);
extern int lj_batch_query_run(LjBatchQuery *query, Snapshot snapshot, const Datum *keys,
							  int nkeys, uint64 most_rows, LjPlacedConsumer consume,
							  void *arg);

#endif
