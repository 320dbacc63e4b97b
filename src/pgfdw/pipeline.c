/*
 * pipeline.c
 *		Runs many prepared statements on a connection, without waiting for each.
 *
 * The server gets the very statements that postgres_fdw would send, in the same order, so
 * its triggers, constraints, casts and timeouts act alike.  It skips all after an error.
 *
 * postgres_fdw counts on a connection that is not in libpq's pipeline mode, above all in
 * its cleanup after an error.  So no other code runs in that mode, and we end it even if
 * we are interrupted.  If the server never answers, that cleanup fails too, and gives the
 * connection up.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "pgfdw/pipeline.h"

/* A cancel that falls between two statements is lost, so it is sent again and again. */
#define CANCEL_INTERVAL_MS 100
#define CANCEL_PATIENCE_MS 30000

typedef struct Pipeline
{
	PGconn *conn;
	bool is_over; /* all results have come, or the connection is lost */
	int answered; /* the statements before the first error */
	int written;  /* those of them that found their row */
	PGresult *error;
} Pipeline;

static void
take_result(Pipeline *pipeline, PGresult *result)
{
	ExecStatusType status = lj_pq.resultStatus(result);

	pipeline->is_over = status == PGRES_PIPELINE_SYNC;
	if (status == PGRES_COMMAND_OK)
	{
		pipeline->answered++;
		pipeline->written += strcmp(lj_pq.cmdTuples(result), "0") != 0;
	}
	else if (status == PGRES_FATAL_ERROR && pipeline->error == NULL)
	{
		pipeline->error = result;
		return;
	}
	lj_pq.clear(result);
}

/* Sends and receives what it can, and if more is to come, waits for that. */
static void
exchange(Pipeline *pipeline, long timeout)
{
	PGconn *conn = pipeline->conn;
	int unsent = lj_pq.flush(conn);
	bool is_lost = unsent < 0 || !lj_pq.consumeInput(conn);

	while (!pipeline->is_over && !lj_pq.isBusy(conn))
	{
		PGresult *result = lj_pq.getResult(conn);

		if (result != NULL)
			take_result(pipeline, result);
		pipeline->is_over |= lj_pq.status(conn) != CONNECTION_OK;
	}
	pipeline->is_over |= is_lost;
	if (pipeline->is_over)
		return;
	WaitLatchOrSocket(MyLatch,
					  WL_LATCH_SET | WL_SOCKET_READABLE | WL_EXIT_ON_PM_DEATH |
						  (unsent > 0 ? WL_SOCKET_WRITEABLE : 0) |
						  (timeout >= 0 ? WL_TIMEOUT : 0),
					  lj_pq.socket(conn), timeout, lj_wait_event("LookupJoinRequest"));
	ResetLatch(MyLatch);
}

static void
cancel_rest(Pipeline *pipeline)
{
	TimestampTz start = GetCurrentTimestamp();
	TimestampTz last = 0;
	PGcancel *cancel = lj_pq.getCancel(pipeline->conn);
	char ignored[256];

	for (TimestampTz now = start;
		 !pipeline->is_over &&
		 !TimestampDifferenceExceeds(start, now, CANCEL_PATIENCE_MS);
		 now = GetCurrentTimestamp())
	{
		if (pipeline->error == NULL &&
			TimestampDifferenceExceeds(last, now, CANCEL_INTERVAL_MS))
		{
			lj_pq.cancel(cancel, ignored, sizeof(ignored));
			last = now;
		}
		exchange(pipeline, CANCEL_INTERVAL_MS);
	}
	lj_pq.freeCancel(cancel);
}

/* libpq keeps what the socket does not take, so this neither waits nor raises an error.
 */
static bool
send_all(PGconn *conn, const List *writes)
{
	bool sent = lj_pq.setnonblocking(conn, true) == 0 && lj_pq.enterPipelineMode(conn);

	foreach_ptr(const LjRemoteWrite, write, writes)
		sent =
			sent && lj_pq.sendQueryPrepared(conn, write->statement->name, write->nparams,
											write->params, NULL, NULL, 0);
	return sent && lj_pq.pipelineSync(conn);
}

/* Also as the backend exits. */
static void
end_mode(int unused, Datum arg)
{
	Pipeline *pipeline = (Pipeline *) DatumGetPointer(arg);

	if (!pipeline->is_over)
		cancel_rest(pipeline);
	if (lj_pq.exitPipelineMode(pipeline->conn))
		lj_pq.setnonblocking(pipeline->conn, false);
	lj_pq.clear(pipeline->error);
}

/* Runs LjRemoteWrites on a free connection.  Returns how many have found their row. */
int
lj_run_writes(const LjConnection *connection, const List *writes)
{
	Pipeline *pipeline = palloc(sizeof(Pipeline));

	*pipeline = (Pipeline){connection->conn, !send_all(connection->conn, writes)};
	PG_ENSURE_ERROR_CLEANUP(end_mode, PointerGetDatum(pipeline));
	{
		while (!pipeline->is_over)
		{
			CHECK_FOR_INTERRUPTS();
			exchange(pipeline, -1);
		}

		/* To postgres_fdw, a server's last words are a failure of the connection. */
		if (pipeline->answered < list_length(writes))
			lj_connection_check(
				connection,
				lj_pq.status(connection->conn) == CONNECTION_OK ? pipeline->error : NULL,
				PGRES_COMMAND_OK,
				((LjRemoteWrite *) list_nth(writes, pipeline->answered))->statement->sql);
	}
	PG_END_ENSURE_ERROR_CLEANUP(end_mode, PointerGetDatum(pipeline));
	end_mode(0, PointerGetDatum(pipeline));
	return pipeline->written;
}
