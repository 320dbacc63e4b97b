/*
 * batch_query.h
 *		Runs the remote query of a postgres_fdw scan for many sets of parameters at once.
 */
#ifndef LJ_PGFDW_BATCH_QUERY_H
#define LJ_PGFDW_BATCH_QUERY_H

#include "nodes/execnodes.h"

#include "pgfdw/pgfdw.h"
#include "store/row.h"

typedef struct LjBatchQuery
{
	/* Set by the caller. */
	const ForeignScan *scan; /* its target list is the columns that it retrieves */
	ForeignScanState *state;
	Oid relid; /* one of its tables */
	Oid user;
	int64 rows_per_key; /* no more are wanted; 0 for all */
	Size buffer_limit;
	bool has_timeout;	/* has its server a statement_timeout? */
	bool shows_ties;	/* is the server to find out which rows have one? */
	const char *limits; /* sets the timeouts for one run; or NULL */
	struct LjConnection *connection;

	TupleDesc params;
	Size narrow_bytes; /* what the columns without a greatest size may hold together */
	Size buffer_peak;
	uint64 rows; /* that the last run received */
	bool failed; /* did the remote server raise an error in that run? */
} LjBatchQuery;

extern void lj_batch_query_init(LjBatchQuery *query);
extern Datum lj_batch_key(const LjBatchQuery *query, Datum *values, bool *nulls);
extern Datum lj_batch_key_value(const LjBatchQuery *query, Datum key, int param,
								bool *isnull);
extern bool lj_batch_may_lose_index(const LjBatchQuery *query,
									const LjRemoteTable *table);
extern bool lj_batch_server_accepts(const LjBatchQuery *query, const char *savepoint,
									const char *sql);
extern int lj_batch_query_run(LjBatchQuery *query, const Datum *keys, int nkeys,
							  uint64 most_rows, LjPlacedConsumer consume, void *arg);

#endif
