/*
 * direct_scan.c
 *		Runs the postgres_fdw scans of a request, with less waiting than it would itself.
 *
 * It takes three round trips for the smallest query (DECLARE, FETCH, CLOSE), and waits
 * for each.  A reader stands in for a scan's routines, and sends the scan's own SQL:
 *
 * - as a plain query, if its rows are expected to fit one fetch.  A LIMIT tells when they
 *   do not; then they are dropped, and a cursor brings them all.
 * - to all of a plan's servers at once, and before its rows are needed.
 * - with the next fetch under way while the rows of one are used.
 *
 * Other code may want the connection meanwhile.  So a reader that is waiting for rows has
 * a "claim" on it, in the form of postgres_fdw's asynchronous requests, and postgres_fdw
 * then receives them for us.  It does not do that before a COMMIT or a RELEASE: no claim
 * may outlast the ExecutorRun in which it was made.  Any other command is over before
 * other code runs.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "utils/guc.h"

#include "pgfdw/compose.h"
#include "pgfdw/pgfdw.h"
#include "pgfdw/result.h"
#include "safety/plan_tree.h"
#include "settings.h"
#include "source/filter/text_list.h"
#include "source/wrapper.h"
#include "store/range/range_node.h"

typedef struct Reader
{
	FdwRoutine routine; /* that the scan has been given */
	const FdwRoutine *wrapper;
	ForeignScanState *scan;
	LjFdwScan *state;
	LjRemoteLink *link;
	LjReaders *team;
	AsyncRequest claim;
	MemoryContextCallback release;

	bool is_direct;	 /* does the plan pass its rows on, and is it sure to read them? */
	bool goes_along; /* may it be sent while other scans are waiting? */
	int most_rows;	 /* of its plain query; 0 if it needs a cursor */
	const char **params;
	bool sent;		  /* has it asked for rows that it has not looked at? */
	PGresult *answer; /* to the last command, unless postgres_fdw has received that */

	/* The fetch that is being read: in "rows", or else in the scan's state. */
	PGresult *rows;
	int count;
	int next;
	bool is_last;
} Reader;

/* postgres_fdw reports to an Append that a claim's rows have ended. */
static AppendState claimant = {.ps.type = T_AppendState};

static Reader *
reader_of(ForeignScanState *scan)
{
	return (Reader *) scan->fdwroutine;
}

static bool
is_waiting(const Reader *reader)
{
	return reader->link->claim == &reader->claim;
}

/* An error stays in the answer, so that nobody takes the rows to have ended. */
static void
receive(Reader *reader, ExecStatusType expected)
{
	lj_link_receive(reader->link, &reader->answer);
	reader->link->claim = NULL;
	lj_link_check(reader->link, reader->answer, expected, reader->state->sql);
}

/* May run any code. */
static void
print_params(Reader *reader)
{
	const LjFdwScan *state = reader->state;
	ExprContext *econtext = reader->scan->ss.ps.ps_ExprContext;
	MemoryContext old;
	int level;

	if (state->nparams == 0 || reader->params != NULL)
		return;
	old = MemoryContextSwitchTo(econtext->ecxt_per_query_memory);
	level = lj_set_portable_output();
	reader->params = palloc0(state->nparams * sizeof(char *));
	for (int i = 0; i < state->nparams; i++)
	{
		bool isnull;
		Datum value =
			ExecEvalExprSwitchContext(list_nth(state->params, i), econtext, &isnull);

		if (!isnull)
			reader->params[i] = OutputFunctionCall(&state->param_outputs[i], value);
	}
	AtEOXact_GUC(true, level);
	MemoryContextSwitchTo(old);
}

/* Frees the text. */
static void
send_command(Reader *reader, char *sql, bool with_params)
{
	lj_pq.clear(reader->answer);
	reader->answer = NULL;
	lj_link_send(reader->link, sql, with_params ? reader->state->nparams : 0,
				 reader->params);
	pfree(sql);
}

static bool
lacks_cursor(const Reader *reader)
{
	return reader->most_rows == 0 && !reader->state->has_cursor;
}

static void
send_for_rows(Reader *reader)
{
	LjFdwScan *state = reader->state;

	if (reader->most_rows > 0)
		send_command(reader, lj_sql_limited(state->sql, reader->most_rows + 1), true);
	else
		send_command(reader,
					 psprintf("FETCH %d FROM c%u", state->fetch_size, state->cursor),
					 false);
	state->fetches = 0;
	state->is_async = true;
	reader->claim =
		(AsyncRequest){&claimant.ps, &reader->scan->ss.ps, .callback_pending = true};
	reader->link->claim = &reader->claim;
	reader->sent = true;
}

/* Sends for the next rows of some readers, each with a free connection of its own. */
static void
send_together(const List *readers)
{
	ListCell *cell;

	foreach(cell, readers)
	{
		Reader *reader = lfirst(cell);

		if (!lacks_cursor(reader))
			send_for_rows(reader);
		else
			send_command(reader,
						 psprintf("DECLARE c%u CURSOR FOR\n%s", reader->state->cursor,
								  reader->state->sql),
						 true);
	}
	foreach(cell, readers)
	{
		Reader *reader = lfirst(cell);

		if (!lacks_cursor(reader))
			continue;
		receive(reader, PGRES_COMMAND_OK);
		reader->state->has_cursor = true;
		send_for_rows(reader);
	}
}

/* Only postgres_fdw can settle a claim of its own, which it does before it fetches. */
static void
fetch_through_wrapper(Reader *reader)
{
	LjFdwScan *state = reader->state;

	reader->most_rows = 0;
	state->next_row = state->nrows;
	state->fetches = 0;
	state->was_last = state->is_async = false;
	reader->wrapper->IterateForeignScan(reader->scan);
}

static void
ask_for_rows(Reader *reader)
{
	print_params(reader);
	if (lj_link_is_free(reader->link))
		send_together(list_make1(reader));
	else
		fetch_through_wrapper(reader);
}

static void
open_next_fetch(Reader *reader)
{
	lj_pq.clear(reader->rows);
	reader->rows = NULL;
	if (!reader->sent)
		ask_for_rows(reader);
	if (is_waiting(reader))
		receive(reader, PGRES_TUPLES_OK);
	reader->sent = false;

	reader->rows = reader->answer;
	reader->answer = NULL;
	if (reader->rows != NULL)
	{
		lj_link_check(reader->link, reader->rows, PGRES_TUPLES_OK, reader->state->sql);
		lj_check_remote_rows(reader->scan, reader->rows);
	}
	else if (reader->state->fetches == 0)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("could not get the rows of a request"),
				errdetail("Receiving them raised an error, which was caught."));
	reader->next = 0;
	reader->count = reader->rows ? lj_pq.ntuples(reader->rows) : reader->state->nrows;
	reader->is_last = reader->most_rows > 0 ? reader->count <= reader->most_rows
											: reader->count < reader->state->fetch_size;
	if (reader->most_rows > 0 && !reader->is_last)
	{
		reader->team->wasted_queries++;
		reader->team->wasted_rows += reader->count;
		reader->count = reader->most_rows = 0;
	}
}

static TupleTableSlot *
next_row(ForeignScanState *scan)
{
	Reader *reader = reader_of(scan);

	while (reader->next == reader->count)
	{
		if (reader->is_last)
			return ExecClearTuple(scan->ss.ss_ScanTupleSlot);
		open_next_fetch(reader);
	}

	/* postgres_fdw would put another fetch in the place of these rows. */
	if (reader->rows == NULL)
		return ExecStoreHeapTuple(reader->state->rows[reader->next++],
								  scan->ss.ss_ScanTupleSlot, false);

	/* Not before the second row, since a request may start over at its first. */
	if (reader->next == 1 && !reader->is_last && reader->is_direct &&
		reader->team->reads_all && lj_link_is_free(reader->link))
		send_for_rows(reader);
	return lj_store_remote_row(scan, reader->rows, reader->next++);
}

static void
refuse_rescan(ForeignScanState *scan)
{
	elog(ERROR, "unexpected rescan in a request");
}

/* After an error, postgres_fdw ends the command, but may not forget the claim. */
static void
release_reader(void *arg)
{
	Reader *reader = arg;

	if (is_waiting(reader))
		reader->link->claim = NULL;
	lj_pq.clear(reader->answer);
	lj_pq.clear(reader->rows);
}

static void
attach_reader(LjReaders *team, ForeignScanState *scan, bool is_direct)
{
	EState *estate = scan->ss.ps.state;
	Oid relid =
		lj_first_table_of((ForeignScan *) scan->ss.ps.plan, estate->es_range_table)
			->relid;
	const LjWrapper *wrapper = lj_wrapper_of(relid);
	LjRemoteLink *link;
	Reader *reader;

	if (scan->ss.ps.async_capable || !wrapper->open_plans ||
		(link = lj_link_of(scan)) == NULL)
		return;
	reader = MemoryContextAlloc(estate->es_query_cxt, sizeof(Reader));
	*reader = (Reader){*scan->fdwroutine,
					   scan->fdwroutine,
					   scan,
					   scan->fdw_state,
					   link,
					   team,
					   .release = {release_reader, reader},
					   .is_direct = is_direct};
	MemoryContextRegisterResetCallback(estate->es_query_cxt, &reader->release);
	reader->routine.IterateForeignScan = next_row;
	reader->routine.ReScanForeignScan = refuse_rescan;
	scan->fdwroutine = &reader->routine;

	reader->goes_along =
		team->list == NIL || (enable_async_append && lj_wrapper_is_async(wrapper, relid));
	if (is_direct && scan->ss.ps.plan->qual == NIL &&
		team->expected_rows <= reader->state->fetch_size)
		reader->most_rows = (int) team->expected_rows;
	team->list = lappend(team->list, reader);
}

/* Takes only scans that run once: those that are below no join and in no subplan. */
static void
attach_below(LjReaders *team, PlanState *state, bool is_direct)
{
	check_stack_depth();
	if (IsA(state, ForeignScanState))
		attach_reader(team, (ForeignScanState *) state, is_direct);
	else if (IsA(state, AppendState))
	{
		AppendState *append = (AppendState *) state;

		for (int i = 0; i < append->as_nplans; i++)
			attach_below(team, append->appendplans[i],
						 is_direct && append->as_prune_state == NULL);
	}
	else if (IsA(state, SubqueryScanState))
		attach_below(team, ((SubqueryScanState *) state)->subplan,
					 is_direct && state->plan->qual == NIL);
	else if (state->lefttree != NULL && state->righttree == NULL)
		attach_below(team, state->lefttree, false);
}

/* For a plan that has just started.  A scan without a reader runs as ever. */
void
lj_readers_attach(LjReaders *readers, PlanState *top)
{
	if (lj_direct_remote_read)
		attach_below(readers, top, true);
}

/* Sends for the first rows of the plan's scans, as far as each has a connection free. */
void
lj_readers_send(const LjReaders *readers)
{
	List *chosen = NIL;
	List *links = NIL;
	ListCell *cell;

	foreach(cell, readers->list)
	{
		Reader *reader = lfirst(cell);

		if (!reader->is_direct || !reader->goes_along ||
			list_member_ptr(links, reader->link))
			continue;
		print_params(reader);
		chosen = lappend(chosen, reader);
		links = lappend(links, reader->link);
	}
	foreach(cell, chosen)
		if (!lj_link_is_free(((Reader *) lfirst(cell))->link))
			chosen = foreach_delete_current(chosen, cell);
	send_together(chosen);
}

/* Waits for the rows that have been sent for. */
void
lj_readers_settle(const LjReaders *readers)
{
	ListCell *cell;

	foreach(cell, readers->list)
		if (is_waiting(lfirst(cell)))
			receive(lfirst(cell), PGRES_TUPLES_OK);
}

/* Closes the cursors at once, before the plan ends.  postgres_fdw closes the rest. */
void
lj_readers_close(const LjReaders *readers)
{
	List *closing = NIL;
	ListCell *cell;

	lj_readers_settle(readers);
	foreach(cell, readers->list)
	{
		Reader *reader = lfirst(cell);

		if (!reader->state->has_cursor || !lj_link_is_free(reader->link))
			continue;
		send_command(reader, psprintf("CLOSE c%u", reader->state->cursor), false);
		reader->state->has_cursor = false;
		closing = lappend(closing, reader);
	}
	foreach(cell, closing)
		receive(lfirst(cell), PGRES_COMMAND_OK);
}
