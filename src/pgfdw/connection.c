/*
 * connection.c
 *		Talks to a remote server over the connection that postgres_fdw has to it.
 *
 * One command is under way at a time, as with postgres_fdw's own.  So after an error or a
 * cancel, its cleanup finds nothing that it does not know how to end.  pipeline.c is the
 * exception, and cleans up itself.
 */
#include "postgres.h"

#include "access/xact.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "pgfdw/connection.h"
#include "pgfdw/pgfdw.h"

#define LIBRARY "postgres_fdw"

LjLibpq lj_pq;

static Oid known_handler;
static List *known_connections; /* in TopMemoryContext */

/* A fork may have the same handler name, and other rules for its connections. */
static bool
is_postgres_fdw(Oid server)
{
	Oid handler = GetForeignDataWrapper(GetForeignServer(server)->fdwid)->fdwhandler;
	char *library;
	char *symbol;
	const char *slash;

	if (handler == known_handler)
		return true;
	fmgr_symbol(handler, &library, &symbol);
	if (library == NULL)
		return false;
	slash = last_dir_separator(library);
	if (strcmp(slash ? slash + 1 : library, LIBRARY) != 0)
		return false;

#define FIND(name)                                                                       \
	lj_pq.name = (void *) load_external_function(library, "PQ" #name, true, NULL);
	LJ_LIBPQ_FUNCTIONS(FIND)
	known_handler = handler;
	return true;
}

/* The connection that a claim is part of; NULL if it is not what it should be. */
static LjConnection *
connection_around(AsyncRequest **claim, const PGconn *conn, Oid server)
{
	LjConnection *connection =
		(LjConnection *) ((char *) claim - offsetof(LjConnection, claim));
	MemoryContext old;

	if (connection->conn != conn || connection->server != server ||
		connection->depth != GetCurrentTransactionNestLevel())
		return NULL;
	old = MemoryContextSwitchTo(TopMemoryContext);
	known_connections = list_append_unique_ptr(known_connections, connection);
	MemoryContextSwitchTo(old);
	return connection;
}

/* The connection of a scan that has just begun; NULL if its state is unfamiliar. */
LjConnection *
lj_connection_of(ForeignScanState *scan)
{
	ForeignScan *plan = (ForeignScan *) scan->ss.ps.plan;
	LjFdwScan *state = scan->fdw_state;

	if (plan->operation != CMD_SELECT || state == NULL ||
		!is_postgres_fdw(plan->fs_server) ||
		GetMemoryChunkSpace(state) < sizeof(LjFdwScan) ||
		state->sql != lj_remote_sql_of(plan) ||
		state->attnums != lj_retrieved_columns(plan) ||
		state->nparams != list_length(plan->fdw_exprs) ||
		state->fetch_size != lj_fetch_size_of(plan))
		return NULL;
	return connection_around(state->claim, state->conn, plan->fs_server);
}

/* The same for a foreign table whose rows are about to be written one by one. */
LjConnection *
lj_connection_of_write(const ModifyTableState *node, const ResultRelInfo *target)
{
	Oid server = GetForeignServerIdByRelId(RelationGetRelid(target->ri_RelationDesc));
	LjFdwModify *state = target->ri_FdwState;
	const List *items =
		lj_write_plan_of((ModifyTable *) node->ps.plan, target->ri_RangeTableIndex);

	if (state == NULL || !is_postgres_fdw(server) ||
		GetMemoryChunkSpace(state) < sizeof(LjFdwModify) ||
		state->table != target->ri_RelationDesc ||
		state->sql != strVal(linitial(items)) || state->attnums != lsecond(items))
		return NULL;
	return connection_around(state->claim, state->conn, server);
}

/* The connection for a user mapping, if lj_connection_of() has ever found it. */
LjConnection *
lj_connection_for(Oid mapping)
{
	foreach_ptr(LjConnection, connection, known_connections)
		if (connection->mapping == mapping)
			return connection;
	return NULL;
}

/* Has a scan that lj_connection_of() knows returned all that it has fetched? */
bool
lj_scan_must_fetch(const ForeignScanState *scan)
{
	const LjFdwScan *state = scan->fdw_state;

	return state->next_row >= state->nrows;
}

bool
lj_connection_is_free(const LjConnection *connection)
{
	return connection->claim == NULL &&
		   lj_pq.transactionStatus(connection->conn) != PQTRANS_ACTIVE;
}

/* The SQLSTATE of a result that failed, or without one, of the connection. */
int
lj_connection_error_code(const PGresult *result)
{
	const char *state = lj_pq.resultErrorField(result, PG_DIAG_SQLSTATE);

	return state != NULL && strlen(state) == 5
			   ? MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])
			   : ERRCODE_CONNECTION_FAILURE;
}

/* Raises the error of a result, or without one, of the connection. */
static void
fail(const LjConnection *connection, const PGresult *result, const char *sql)
{
	const char *message = lj_pq.resultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = lj_pq.resultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = lj_pq.resultErrorField(result, PG_DIAG_MESSAGE_HINT);
	const char *context = lj_pq.resultErrorField(result, PG_DIAG_CONTEXT);

	if (message == NULL)
		message = pchomp(lj_pq.errorMessage(connection->conn));
	ereport(
		ERROR, errcode(lj_connection_error_code(result)),
		errmsg_internal("%s", *message ? message : "the remote server gave no answer"),
		detail ? errdetail_internal("%s", detail) : 0, hint ? errhint("%s", hint) : 0,
		context ? errcontext("%s", context) : 0,
		sql ? errcontext("remote SQL command: %s", sql) : 0);
}

void
lj_connection_send(const LjConnection *connection, const char *sql, int nparams,
				   const char *const *params)
{
	Assert(lj_pq.transactionStatus(connection->conn) != PQTRANS_ACTIVE);
	if (!lj_pq.sendQueryParams(connection->conn, sql, nparams, NULL, params, NULL, NULL,
							   0))
		fail(connection, NULL, sql);
}

/* Several commands, which end at the first error.  The result is that of the last. */
void
lj_connection_send_script(const LjConnection *connection, const char *sql)
{
	Assert(lj_pq.transactionStatus(connection->conn) != PQTRANS_ACTIVE);
	if (!lj_pq.sendQuery(connection->conn, sql))
		fail(connection, NULL, sql);
}

/*
 * Waits for the end of a command.  The caller clears *result, after an error too.  If the
 * connection breaks, so does the result.
 */
void
lj_connection_receive(const LjConnection *connection, PGresult **result)
{
	for (;;)
	{
		PGresult *next;

		if (lj_pq.isBusy(connection->conn))
		{
			WaitLatchOrSocket(
				MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_EXIT_ON_PM_DEATH,
				lj_pq.socket(connection->conn), -1, lj_wait_event("LookupJoinRequest"));
			ResetLatch(MyLatch);
			CHECK_FOR_INTERRUPTS();
			if (lj_pq.consumeInput(connection->conn))
				continue;
			lj_pq.clear(*result);
			*result = NULL;
			return;
		}
		next = lj_pq.getResult(connection->conn);
		if (next == NULL)
			return;
		lj_pq.clear(*result);
		*result = next;
	}
}

void
lj_connection_check(const LjConnection *connection, const PGresult *result,
					ExecStatusType expected, const char *sql)
{
	if (lj_pq.resultStatus(result) != expected)
		fail(connection, result, sql);
}
