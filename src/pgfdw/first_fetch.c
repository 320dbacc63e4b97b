/*
 * first_fetch.c
 *		Gets what the first fetch of a postgres_fdw scan would, as the rows of a batch.
 *
 * The scan's own rows would not do for keeping: they have been read from their text under
 * the present settings.  Its key is one that the statement has reached, so this needs no
 * savepoint, and an error is the scan's own.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "pgfdw/batch_row.h"
#include "pgfdw/compose.h"
#include "pgfdw/keyed_query.h"
#include "shorthand.h"
#include "source/filter/text_list.h"

/*
 * A batch's row has one field before the scan's.  Here that is NULL if the server plans a
 * cursor for a tenth of its rows, as it does this query.  The call that is never made
 * keeps it from using parallel workers, which a cursor has none of.  Either could change
 * the order of the rows.
 */
#define AS_BATCH_ROWS                                                                    \
	"SELECT CASE WHEN current_setting('cursor_tuple_fraction') <> '0.1' THEN 0 "         \
	"WHEN false THEN lastval() END, * FROM (%s) r"

static const char **
print_parameters(const ForeignScan *scan, const Datum *values, const bool *nulls)
{
	const char **texts = palloc0(list_length(scan->fdw_exprs) * sizeof(char *));
	int level = lj_set_portable_output();

	for (int i = 0; i < list_length(scan->fdw_exprs); i++)
		if (!nulls[i])
			texts[i] = lj_print_value(exprType(list_nth(scan->fdw_exprs, i)), values[i]);
	AtEOXact_GUC(true, level);
	return texts;
}

static bool
take_rows(LjBatchQuery *query, const PGresult *rows, Datum key, LjPlacedConsumer consume,
		  void *arg)
{
	int ncolumns = 2 + 2 * list_length(query->scan->scan.plan.targetlist);
	Datum *values = palloc(ncolumns * sizeof(Datum));
	bool *nulls = palloc0(ncolumns);

	query->rows = lj_pq.ntuples(rows);
	if (query->rows > 1 && !lj_pq.getisnull(rows, 0, 0))
		return false;
	values[0] = key;
	nulls[ncolumns - 1] = true; /* no tie is in doubt: these are the scan's own rows */
	for (int row = 0; row < query->rows; row++)
	{
		lj_batch_row_take(query->state, rows, row, values, nulls);
		if (!consume(arg, 0, values, nulls))
			return false;
	}
	return true;
}

/*
 * Runs the query of query->state, with these values of its parameters, and gives each row
 * this key.  Returns whether they are the scan's, and the consumer has taken them all.
 */
bool
lj_fetch_first(LjBatchQuery *query, const Datum *values, const bool *nulls, Datum key,
			   LjPlacedConsumer consume, void *arg)
{
	const ForeignScan *scan = (ForeignScan *) query->state->ss.ps.plan;
	const char *sql = lj_remote_sql_of(scan);
	PGresult **answer = palloc0(sizeof(PGresult *));
	volatile bool is_whole = false;

	Assert(lj_connection_is_free(query->connection));
	lj_connection_send(
		query->connection,
		psprintf(AS_BATCH_ROWS, lj_sql_limited(sql, lj_fetch_size_of(scan))),
		list_length(scan->fdw_exprs), print_parameters(scan, values, nulls));
	PG_TRY();
	{
		lj_connection_receive(query->connection, answer);
		lj_connection_check(query->connection, *answer, PGRES_TUPLES_OK, sql);
		is_whole = take_rows(query, *answer, key, consume, arg);
	}
	PG_FINALLY();
	{
		lj_pq.clear(*answer);
	}
	PG_END_TRY();
	return is_whole;
}

/* A FETCH that fails without a savepoint leaves it so, and the next request must fail. */
bool
lj_connection_is_aborted(const LjConnection *connection)
{
	return connection != NULL &&
		   lj_pq.transactionStatus(connection->conn) == PQTRANS_INERROR;
}

/* Until the remote transaction or savepoint ends.  With 0, the session's own is back. */
void
lj_set_remote_timeout(const LjConnection *connection, int milliseconds)
{
	const char *sql =
		psprintf("SET LOCAL statement_timeout TO %s",
				 milliseconds > 0 ? psprintf("%d", milliseconds) : "DEFAULT");
	PGresult **answer = palloc0(sizeof(PGresult *));

	lj_connection_send(connection, sql, 0, NULL);
	PG_TRY();
	{
		lj_connection_receive(connection, answer);
		lj_connection_check(connection, *answer, PGRES_COMMAND_OK, sql);
	}
	PG_FINALLY();
	{
		lj_pq.clear(*answer);
	}
	PG_END_TRY();
}

/*
 * As much of a scan with this tuple as lj_batch_row_finish() needs.  It has no
 * connection.
 */
ForeignScanState *
lj_make_idle_scan(ForeignScan *scan, EState *estate, TupleDesc desc)
{
	ForeignScanState *state = makeNode(ForeignScanState);
	LjFdwScan *inside = palloc0(sizeof(LjFdwScan));

	inside->inputs = TupleDescGetAttInMetadata(desc);
	inside->attnums = lj_retrieved_columns(scan);
	state->ss.ps.plan = &scan->scan.plan;
	state->ss.ps.state = estate;
	state->fdw_state = inside;
	return state;
}

/*
 * Has a scan been sent, and by this user's mapping?  Then that has its remote snapshot.
 */
bool
lj_scan_has_asked(const ForeignScanState *scan, Oid user)
{
	const ForeignScan *plan = (ForeignScan *) scan->ss.ps.plan;
	const LjFdwScan *state = scan->fdw_state;
	const LjConnection *connection;

	if (state == NULL || state->sql != lj_remote_sql_of(plan) || !state->has_cursor)
		return false;
	connection = (LjConnection *) ((char *) state->claim - offsetof(LjConnection, claim));
	return connection->conn == state->conn &&
		   connection->mapping == GetUserMapping(user, plan->fs_server)->umid;
}
