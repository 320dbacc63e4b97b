/*
 * connection.h
 *		Talks to a remote server over the connection that postgres_fdw has to it.
 *
 * Only that connection has the transaction's remote snapshot and its uncommitted writes.
 * postgres_fdw exports no way to it, so we describe its private state here, as far as we
 * use it.  lj_connection_of() checks the description against each scan before anything is
 * read through it or written.
 */
#ifndef LJ_PGFDW_CONNECTION_H
#define LJ_PGFDW_CONNECTION_H

#include <libpq-fe.h>

#include "funcapi.h"
#include "nodes/execnodes.h"

/* A connection.  These are never freed. */
typedef struct LjConnection
{
	Oid mapping;
	PGconn *conn; /* NULL if it has been closed */
	int depth;	  /* of the remote transaction; 0 outside one */
	bool unused_flags[8];
	Oid server;
	uint32 unused_hashes[2];

	/* Before it sends anything, postgres_fdw fetches the rows that are due to this. */
	AsyncRequest *claim;
} LjConnection;

/* The fdw_state of a scan. */
typedef struct LjFdwScan
{
	void *unused_table[2];
	AttInMetadata *inputs;
	char *sql;
	List *attnums;
	PGconn *conn;
	AsyncRequest **claim;
	unsigned int cursor;
	bool has_cursor;
	int nparams;
	FmgrInfo *param_outputs;
	List *params;
	const char **param_texts;

	/* The last fetch that postgres_fdw itself received. */
	HeapTuple *rows;
	int nrows;
	int next_row;
	int fetches; /* goes up from 0 when all the rows are there */
	bool was_last;

	bool is_async; /* has a fetch been sent by the time that it waits for one? */
	MemoryContext unused_contexts[2];
	int fetch_size;
} LjFdwScan;

/* The start of the ri_FdwState of a table that is updated or deleted from. */
typedef struct LjFdwModify
{
	Relation table;
	void *unused_inputs;
	PGconn *conn;
	AsyncRequest **claim;
	char *name; /* of its prepared statement; NULL before the first row */
	char *sql;	/* $1 is the row's ctid */
	char *unused_sql;
	List *attnums; /* that it sets: all but the generated ones to the next $n */
} LjFdwModify;

#define LJ_LIBPQ_FUNCTIONS(X)                                                            \
	X(cancel)                                                                            \
	X(clear)                                                                             \
	X(cmdTuples)                                                                         \
	X(consumeInput)                                                                      \
	X(enterPipelineMode)                                                                 \
	X(errorMessage)                                                                      \
	X(exitPipelineMode)                                                                  \
	X(finish)                                                                            \
	X(flush)                                                                             \
	X(fmod)                                                                              \
	X(freeCancel)                                                                        \
	X(ftype)                                                                             \
	X(getCancel)                                                                         \
	X(getResult)                                                                         \
	X(getisnull)                                                                         \
	X(getvalue)                                                                          \
	X(isBusy)                                                                            \
	X(nfields)                                                                           \
	X(ntuples)                                                                           \
	X(pipelineSync)                                                                      \
	X(resultErrorField)                                                                  \
	X(resultStatus)                                                                      \
	X(sendQuery)                                                                         \
	X(sendQueryParams)                                                                   \
	X(sendQueryPrepared)                                                                 \
	X(setnonblocking)                                                                    \
	X(socket)                                                                            \
	X(status)                                                                            \
	X(transactionStatus)

/*
 * The functions of the very libpq that made the connections.  Linking to one would load
 * it into every backend, and perhaps ahead of the one that postgres_fdw needs.
 */
typedef struct LjLibpq
{
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define LJ_DECLARE(name) __typeof__(PQ##name) *name;
	LJ_LIBPQ_FUNCTIONS(LJ_DECLARE)
} LjLibpq;

extern LjLibpq lj_pq;

extern LjConnection *lj_connection_of(ForeignScanState *scan);
extern LjConnection *lj_connection_of_write(const ModifyTableState *node,
											const ResultRelInfo *target);
extern LjConnection *lj_connection_for(Oid mapping);
extern bool lj_scan_must_fetch(const ForeignScanState *scan);
extern bool lj_connection_is_free(const LjConnection *connection);
extern void lj_connection_send(const LjConnection *connection, const char *sql,
							   int nparams, const char *const *params);
extern void lj_connection_send_script(const LjConnection *connection, const char *sql);
extern void lj_connection_receive(const LjConnection *connection, PGresult **result);
extern int lj_connection_error_code(const PGresult *result);
extern void lj_connection_check(const LjConnection *connection, const PGresult *result,
								ExecStatusType expected, const char *sql);

#endif
