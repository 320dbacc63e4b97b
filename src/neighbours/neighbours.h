/*
 * neighbours.h
 *		What named lookups need beside extensions that spread a table over servers.
 */
#ifndef LJ_NEIGHBOURS_NEIGHBOURS_H
#define LJ_NEIGHBOURS_NEIGHBOURS_H

#include "executor/execdesc.h"
#include "utils/tuplestore.h"

typedef struct LjSpool
{
	DestReceiver *receiver; /* the statement's own */
	Tuplestorestate *rows;	/* NULL if they go straight there */
} LjSpool;

/* The lookups of a statement that Citus may send to its workers. */
typedef struct LjWorkerLookups
{
	MemoryContext context;
	List *suspects; /* that an error may be about */
	List *sent;		/* their OIDs */
	bool replaced;	/* has a scan of one become a call of a function? */
} LjWorkerLookups;

/* spool.c */
extern LjSpool lj_spool_begin(QueryDesc *query, uint64 count);
extern void lj_spool_pass_on(LjSpool spool, QueryDesc *query);

/* citus_query.c */
extern LjWorkerLookups lj_citus_before_planning(Query *query);
extern void lj_citus_after_planning(const LjWorkerLookups *lookups,
									PlannedStmt *statement);
extern LjWorkerLookups lj_citus_before_run(const PlannedStmt *statement);
extern void lj_citus_explain_error(const LjWorkerLookups *lookups);

#endif
