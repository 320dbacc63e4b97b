/*
 * batch_query.c
 *		Runs the remote query of a postgres_fdw scan for many sets of parameters at once.
 *
 * The query stays as it is, with its aggregates, order and limit, and becomes a LATERAL
 * subquery over the list of keys.  So the remote server compares the keys just as it
 * would one at a time, and each row comes back with the place of its key.  The keys
 * travel as parameters, never in the query's text.
 *
 * A batch has keys that the statement may never reach, and those must raise no error.
 * So it runs under a savepoint of the remote server's alone.  A subtransaction here
 * would have to be followed by every extension with connections of its own, whatever
 * those are doing.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "pgfdw/batch_query.h"
#include "pgfdw/batch_row.h"
#include "pgfdw/compose.h"
#include "pgfdw/connection.h"
#include "pgfdw/keyed_query.h"
#include "pgfdw/pgfdw.h"
#include "source/filter/text_list.h"
#include "source/wrapper.h"

#define BATCH_NAME "lookupjoin_batch" /* of the savepoint, and of the cursor */
#define BEGIN_BATCH "SAVEPOINT " BATCH_NAME
#define END_BATCH "RELEASE SAVEPOINT " BATCH_NAME
#define END_LIMITS                                                                       \
	"SET LOCAL statement_timeout TO DEFAULT; SET LOCAL lock_timeout TO DEFAULT"
#define UNDO_BATCH "ROLLBACK TO SAVEPOINT " BATCH_NAME "; " END_BATCH

/* To scan this many rows takes no longer than a request. */
#define SMALL_TABLE_ROWS 5000

#define FIRST_NARROW_BYTES 256
#define NARROW_GROWTH 8

typedef struct Run
{
	LjBatchQuery *query;
	const Datum *keys;
	int nkeys;
	uint64 most_rows;
	LjPlacedConsumer consume;
	void *arg;

	char *sql;
	const char **params;
	int fetch_size;
	Size row_bytes;

	PGresult *answer;
	int place; /* of the last row */
	bool cut;
	Datum *values;
	bool *nulls;
	MemoryContext row_context;
} Run;

void
lj_batch_query_init(LjBatchQuery *query)
{
	query->params = ExecTypeFromExprList(query->scan->fdw_exprs);
	query->narrow_bytes = FIRST_NARROW_BYTES;
}

/*
 * Packs values of the scan's parameters into one bytea.  Keys are the same only if their
 * bytes are: a query may well tell 1.0 from 1.00.  Detoasts the values in place.
 */
Datum
lj_batch_key(const LjBatchQuery *query, Datum *values, bool *nulls)
{
	for (int i = 0; i < query->params->natts; i++)
		if (!nulls[i] && TupleDescAttr(query->params, i)->attlen == -1)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM(values[i]));
	return PointerGetDatum(heap_form_tuple(query->params, values, nulls)->t_data);
}

Datum
lj_batch_key_value(const LjBatchQuery *query, Datum key, int param, bool *isnull)
{
	HeapTupleData tuple = {.t_len = VARSIZE(DatumGetPointer(key)),
						   .t_data = (HeapTupleHeader) DatumGetPointer(key)};

	return heap_getattr(&tuple, param + 1, query->params, isnull);
}

/* For each parameter, an array of text with its value in every key. */
static const char **
print_keys(const LjBatchQuery *query, const Datum *keys, int nkeys)
{
	Datum *values = palloc(nkeys * sizeof(Datum));
	bool *nulls = palloc(nkeys);
	const char **arrays = palloc(query->params->natts * sizeof(char *));

	for (int column = 0; column < query->params->natts; column++)
	{
		for (int i = 0; i < nkeys; i++)
			values[i] = lj_batch_key_value(query, keys[i], column, &nulls[i]);
		arrays[column] = OidOutputFunctionCall(
			F_ARRAY_OUT, lj_print_list(TupleDescAttr(query->params, column)->atttypid,
									   values, nulls, nkeys)
							 ->constvalue);
	}
	return arrays;
}

/*
 * A server plans a request for one key with its value.  A batch has a column in its
 * place, which gets no index from a LIKE, an OR or a partial index's predicate.
 */
bool
lj_batch_may_lose_index(const LjBatchQuery *query, const LjRemoteTable *table)
{
	bool has_index = false;
	bool has_partial_index = false;

	if (table->rows >= 0 && table->rows <= SMALL_TABLE_ROWS)
		return false;
	for (int i = 0; i < table->ncolumns; i++)
	{
		has_index |= table->columns[i].reach != LJ_REACH_SCAN;
		has_partial_index |= table->columns[i].partly_indexed;
	}
	return has_partial_index ||
		   (has_index && lj_sql_needs_values(lj_remote_sql_of(query->scan)));
}

/* Fetches more rows at a time than the scan would only if each of them has a bound. */
static void
plan_run(Run *run)
{
	const LjBatchQuery *query = run->query;
	const List *columns = query->scan->scan.plan.targetlist;
	const char *sql = lj_remote_sql_of(query->scan);
	LjWidths widths = {list_length(columns) + query->shows_ties,
					   .narrow_bytes = query->narrow_bytes};
	Size bytes = sizeof(int32);

	foreach_ptr(TargetEntry, entry, columns)
	{
		Node *column = (Node *) entry->expr;

		bytes += Max(lj_greatest_size(exprType(column), exprTypmod(column)), 0);

		/* A declared length says nothing of the text that the server sends. */
		if (!get_typbyval(exprType(column)))
			widths.measured =
				lappend_int(widths.measured, foreach_current_index(entry) + 1);
		if (exprType(column) == BPCHAROID)
			widths.padded = lappend_int(widths.padded, foreach_current_index(entry) + 1);
	}
	run->row_bytes = lj_fetched_row_bytes(
		bytes + (widths.measured != NIL ? query->narrow_bytes : 0), 1 + widths.ncolumns);
	run->fetch_size = (int) Min(query->buffer_limit / run->row_bytes, LJ_MAX_FETCH_SIZE);
	if (run->fetch_size <= lj_fetch_size_of(query->scan) ||
		lj_table_option(query->relid, "fetch_size") != NULL)
	{
		run->fetch_size = lj_fetch_size_of(query->scan);
		widths.measured = NIL;
	}
	run->sql =
		lj_sql_for_each_key(query->shows_ties ? lj_sql_showing_ties(sql) : sql,
							query->params, widths, query->rows_per_key, run->most_rows);
	run->params = print_keys(query, run->keys, run->nkeys);
}

/*
 * Is an error about the statement or its connection, and not about the batch?  A cancel
 * is the batch's own if it runs under a remote statement_timeout.
 */
static bool
ends_statement(const Run *run)
{
	return lj_pq.transactionStatus(run->query->connection->conn) != PQTRANS_INERROR ||
		   (lj_connection_error_code(run->answer) == ERRCODE_QUERY_CANCELED &&
			!run->query->has_timeout && run->query->limits == NULL);
}

/* Returns whether all of these commands have succeeded. */
static bool
try_script(Run *run, const char *sql, ExecStatusType expected)
{
	lj_connection_send_script(run->query->connection, sql);
	lj_connection_receive(run->query->connection, &run->answer);
	return lj_pq.resultStatus(run->answer) == expected;
}

static void
command(Run *run, const char *sql)
{
	try_script(run, sql, PGRES_COMMAND_OK);
	lj_connection_check(run->query->connection, run->answer, PGRES_COMMAND_OK, sql);
}

/* The batch's own timeout may hit the first try, but is gone after that. */
static void
undo(Run *run)
{
	if (!try_script(run, UNDO_BATCH, PGRES_COMMAND_OK))
		command(run, UNDO_BATCH);
}

/* For a command that runs the batch's query.  Returns whether it has succeeded. */
static bool
try_command(Run *run, const char *sql, int nparams, ExecStatusType expected)
{
	lj_connection_send(run->query->connection, sql, nparams, run->params);
	lj_connection_receive(run->query->connection, &run->answer);
	if (lj_pq.resultStatus(run->answer) == expected)
		return true;
	if (ends_statement(run))
		lj_connection_check(run->query->connection, run->answer, expected, run->sql);

	/* Any user may read this, and the error may show a row that is not for that user. */
	ereport(DEBUG1, (errmsg_internal("lookup batch failed")));
	run->query->failed = true;
	return false;
}

/* Returns whether more rows are wanted. */
static bool
take_row(Run *run, int row)
{
	int signed_place = pg_strtoint32(lj_pq.getvalue(run->answer, row, 0));
	int place = abs(signed_place) - 1;
	int count = list_length(run->query->scan->scan.plan.targetlist);
	MemoryContext old;

	if (place < run->place || place >= run->nkeys)
		elog(ERROR, "the remote server returned the rows of a batch out of order");
	run->place = place;
	if (signed_place < 0)
	{
		run->query->narrow_bytes *= NARROW_GROWTH;
		return false;
	}
	MemoryContextReset(run->row_context);
	old = MemoryContextSwitchTo(run->row_context);
	lj_batch_row_take(run->query->state, run->answer, row, run->values, run->nulls);
	MemoryContextSwitchTo(old);
	run->values[0] = run->keys[place];
	run->nulls[1 + 2 * count] =
		!run->query->shows_ties || lj_pq.getisnull(run->answer, row, 1 + count);
	return run->consume(run->arg, place, run->values, run->nulls);
}

/* Returns whether another fetch is called for. */
static bool
take_rows(Run *run)
{
	int count = lj_pq.ntuples(run->answer);

	run->query->rows += count;
	for (int row = 0; row < count && !run->cut; row++)
	{
		CHECK_FOR_INTERRUPTS();
		run->cut = !take_row(run, row);
	}
	return !run->cut && count == run->fetch_size;
}

static void
read_rows(Run *run)
{
	int nparams = run->query->params->natts;
	const char *fetch = psprintf("FETCH %d FROM " BATCH_NAME, run->fetch_size);

	if (run->most_rows <= run->fetch_size)
	{
		if (try_command(run, run->sql, nparams, PGRES_TUPLES_OK))
			take_rows(run);
		return;
	}
	if (!try_command(run, psprintf("DECLARE " BATCH_NAME " CURSOR FOR\n%s", run->sql),
					 nparams, PGRES_COMMAND_OK))
		return;
	do
	{
		if (!try_command(run, fetch, 0, PGRES_TUPLES_OK))
			return;
	} while (take_rows(run));
	try_command(run, "CLOSE " BATCH_NAME, 0, PGRES_COMMAND_OK);
}

/*
 * Passes on the rows of some keys from lj_batch_key(), key by key, until it has received
 * "most_rows" or the consumer has enough.  Returns how many keys have had all of theirs.
 *
 * The connection must be free, and in the present subtransaction.  If an error is raised
 * here, the rollback that postgres_fdw then sends takes our savepoint with it.
 */
int
lj_batch_query_run(LjBatchQuery *query, const Datum *keys, int nkeys, uint64 most_rows,
				   LjPlacedConsumer consume, void *arg)
{
	int ncolumns = 2 + 2 * list_length(query->scan->scan.plan.targetlist);
	Run *run = palloc(sizeof(Run));

	Assert(lj_connection_is_free(query->connection));
	Assert(query->connection->depth == GetCurrentTransactionNestLevel());
	*run = (Run){query,
				 keys,
				 nkeys,
				 most_rows,
				 consume,
				 arg,
				 .values = palloc0(ncolumns * sizeof(Datum)),
				 .nulls = palloc0(ncolumns),
				 .row_context = AllocSetContextCreate(
					 CurrentMemoryContext, "lookupjoin row", ALLOCSET_SMALL_SIZES)};
	query->rows = 0;
	plan_run(run);
	PG_TRY();
	{
		command(run, psprintf(BEGIN_BATCH "; %s", query->limits ? query->limits : ""));
		read_rows(run);
		if (!query->failed && query->limits != NULL)
			query->failed = !try_script(run, END_LIMITS "; " END_BATCH, PGRES_COMMAND_OK);
		else if (!query->failed)
			command(run, END_BATCH);
		if (query->failed)
			undo(run);
	}
	PG_FINALLY();
	{
		lj_pq.clear(run->answer);
	}
	PG_END_TRY();
	MemoryContextDelete(run->row_context);
	query->buffer_peak =
		Max(query->buffer_peak,
			Min(Min(query->rows, run->fetch_size) * run->row_bytes, query->buffer_limit));
	return run->cut || query->failed || query->rows >= most_rows ? run->place : nkeys;
}

/*
 * Runs a query of our own under a savepoint, with the connection as for a batch.  Returns
 * whether it has succeeded, which takes one round trip.
 */
bool
lj_batch_server_accepts(const LjBatchQuery *query, const char *savepoint, const char *sql)
{
	Run *run = palloc0(sizeof(Run));
	char *release = psprintf("RELEASE SAVEPOINT %s", savepoint);
	volatile bool has_run = false;

	Assert(query->connection->depth == GetCurrentTransactionNestLevel());
	run->query = unconstify(LjBatchQuery *, query);
	PG_TRY();
	{
		has_run =
			try_script(run, psprintf("SAVEPOINT %s; %s; %s", savepoint, sql, release),
					   PGRES_COMMAND_OK);
		if (lj_pq.transactionStatus(query->connection->conn) == PQTRANS_UNKNOWN)
			lj_connection_check(query->connection, run->answer, PGRES_COMMAND_OK, sql);
		if (!has_run)
			command(run, psprintf("ROLLBACK TO SAVEPOINT %s; %s", savepoint, release));
	}
	PG_FINALLY();
	{
		lj_pq.clear(run->answer);
	}
	PG_END_TRY();
	return has_run;
}
