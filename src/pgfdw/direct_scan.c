/*
 * direct_scan.c
 *		Runs the postgres_fdw scans of a request, with less waiting than it would itself.
 *
 * It takes three round trips for the smallest query (DECLARE, FETCH, CLOSE), and waits
 * for each.  A "direct scan" stands in for a scan's routines, and sends the scan's own
 * SQL:
 *
 * - as a plain query, if its rows are expected to fit one fetch.  A LIMIT tells when they
 *   do not; then they are dropped, and a cursor brings them all.
 * - to all of a plan's servers at once, and before its rows are needed.
 * - with the next fetch under way while the rows of one are used.
 *
 * Other code may want the connection meanwhile.  So one that is waiting for rows has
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

typedef struct DirectScan
{
	FdwRoutine routine; /* that the scan has been given */
	const FdwRoutine *wrapper;
	ForeignScanState *scan;
	LjFdwScan *state;
	LjConnection *connection;
	LjDirectScans *team;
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
} DirectScan;

/* postgres_fdw reports to an Append that a claim's rows have ended. */
static AppendState claimant = {.ps.type = T_AppendState};

static DirectScan *
direct_scan_of(ForeignScanState *scan)
{
	return (DirectScan *) scan->fdwroutine;
}

static bool
is_waiting(const DirectScan *direct)
{
	return direct->connection->claim == &direct->claim;
}

/* An error stays in the answer, so that nobody takes the rows to have ended. */
static void
receive(DirectScan *direct, ExecStatusType expected)
{
	lj_connection_receive(direct->connection, &direct->answer);
	direct->connection->claim = NULL;
	lj_connection_check(direct->connection, direct->answer, expected, direct->state->sql);
}

/* May run any code. */
static void
print_params(DirectScan *direct)
{
	const LjFdwScan *state = direct->state;
	ExprContext *econtext = direct->scan->ss.ps.ps_ExprContext;
	MemoryContext old;
	int level;

	if (state->nparams == 0 || direct->params != NULL)
		return;
	old = MemoryContextSwitchTo(econtext->ecxt_per_query_memory);
	level = lj_set_portable_output();
	direct->params = palloc0(state->nparams * sizeof(char *));
	for (int i = 0; i < state->nparams; i++)
	{
		bool isnull;
		Datum value =
			ExecEvalExprSwitchContext(list_nth(state->params, i), econtext, &isnull);

		if (!isnull)
			direct->params[i] = OutputFunctionCall(&state->param_outputs[i], value);
	}
	AtEOXact_GUC(true, level);
	MemoryContextSwitchTo(old);
}

/* Frees the text. */
static void
send_command(DirectScan *direct, char *sql, bool with_params)
{
	lj_pq.clear(direct->answer);
	direct->answer = NULL;
	lj_connection_send(direct->connection, sql, with_params ? direct->state->nparams : 0,
					   direct->params);
	pfree(sql);
}

static bool
lacks_cursor(const DirectScan *direct)
{
	return direct->most_rows == 0 && !direct->state->has_cursor;
}

static void
send_for_rows(DirectScan *direct)
{
	LjFdwScan *state = direct->state;

	Assert(direct->connection->claim == NULL);
	if (direct->most_rows > 0)
		send_command(direct, lj_sql_limited(state->sql, direct->most_rows + 1), true);
	else
		send_command(direct,
					 psprintf("FETCH %d FROM c%u", state->fetch_size, state->cursor),
					 false);
	state->fetches = 0;
	state->is_async = true;
	direct->claim =
		(AsyncRequest){&claimant.ps, &direct->scan->ss.ps, .callback_pending = true};
	direct->connection->claim = &direct->claim;
	direct->sent = true;
}

/* Sends for the next rows of some scans, each with a free connection of its own. */
static void
send_together(const List *scans)
{
	foreach_ptr(DirectScan, direct, scans)
	{
		if (!lacks_cursor(direct))
			send_for_rows(direct);
		else
			send_command(direct,
						 psprintf("DECLARE c%u CURSOR FOR\n%s", direct->state->cursor,
								  direct->state->sql),
						 true);
	}
	foreach_ptr(DirectScan, direct, scans)
	{
		if (!lacks_cursor(direct))
			continue;
		receive(direct, PGRES_COMMAND_OK);
		direct->state->has_cursor = true;
		send_for_rows(direct);
	}
}

/* Only postgres_fdw can settle a claim of its own, which it does before it fetches. */
static void
fetch_through_wrapper(DirectScan *direct)
{
	LjFdwScan *state = direct->state;

	direct->most_rows = 0;
	state->next_row = state->nrows;
	state->fetches = 0;
	state->was_last = state->is_async = false;
	direct->wrapper->IterateForeignScan(direct->scan);
}

static void
ask_for_rows(DirectScan *direct)
{
	print_params(direct);
	if (lj_connection_is_free(direct->connection))
		send_together(list_make1(direct));
	else
		fetch_through_wrapper(direct);
}

static void
open_next_fetch(DirectScan *direct)
{
	lj_pq.clear(direct->rows);
	direct->rows = NULL;
	if (!direct->sent)
		ask_for_rows(direct);
	if (is_waiting(direct))
		receive(direct, PGRES_TUPLES_OK);
	direct->sent = false;

	direct->rows = direct->answer;
	direct->answer = NULL;
	if (direct->rows != NULL)
	{
		lj_connection_check(direct->connection, direct->rows, PGRES_TUPLES_OK,
							direct->state->sql);
		lj_check_remote_rows(direct->scan, direct->rows);
	}
	else if (direct->state->fetches == 0)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("could not get the rows of a request"),
				errdetail("Receiving them raised an error, which was caught."));
	direct->next = 0;
	direct->count = direct->rows ? lj_pq.ntuples(direct->rows) : direct->state->nrows;
	direct->is_last = direct->most_rows > 0 ? direct->count <= direct->most_rows
											: direct->count < direct->state->fetch_size;
	if (direct->most_rows > 0 && !direct->is_last)
	{
		direct->team->wasted_queries++;
		direct->team->wasted_rows += direct->count;
		direct->count = direct->most_rows = 0;
	}
}

static TupleTableSlot *
next_row(ForeignScanState *scan)
{
	DirectScan *direct = direct_scan_of(scan);

	while (direct->next == direct->count)
	{
		if (direct->is_last)
			return ExecClearTuple(scan->ss.ss_ScanTupleSlot);
		open_next_fetch(direct);
	}

	/* postgres_fdw would put another fetch in the place of these rows. */
	if (direct->rows == NULL)
		return ExecStoreHeapTuple(direct->state->rows[direct->next++],
								  scan->ss.ss_ScanTupleSlot, false);

	/* Not before the second row, since a request may start over at its first. */
	if (direct->next == 1 && !direct->is_last && direct->is_direct &&
		direct->team->reads_all && lj_connection_is_free(direct->connection))
		send_for_rows(direct);
	return lj_store_remote_row(scan, direct->rows, direct->next++);
}

static void
refuse_rescan(ForeignScanState *scan)
{
	elog(ERROR, "unexpected rescan in a request");
}

/* After an error, postgres_fdw ends the command, but may not forget the claim. */
static void
release_direct_scan(void *arg)
{
	DirectScan *direct = arg;

	if (is_waiting(direct))
		direct->connection->claim = NULL;
	lj_pq.clear(direct->answer);
	lj_pq.clear(direct->rows);
}

static void
attach_to_scan(LjDirectScans *team, ForeignScanState *scan, bool is_direct)
{
	EState *estate = scan->ss.ps.state;
	Oid relid =
		lj_first_table_of((ForeignScan *) scan->ss.ps.plan, estate->es_range_table)
			->relid;
	const LjWrapper *wrapper = lj_wrapper_of(relid);
	LjConnection *connection;
	DirectScan *direct;

	if (scan->ss.ps.async_capable || !wrapper->open_plans ||
		(connection = lj_connection_of(scan)) == NULL)
		return;
	direct = MemoryContextAlloc(estate->es_query_cxt, sizeof(DirectScan));
	*direct = (DirectScan){*scan->fdwroutine,
						   scan->fdwroutine,
						   scan,
						   scan->fdw_state,
						   connection,
						   team,
						   .release = {release_direct_scan, direct},
						   .is_direct = is_direct};
	MemoryContextRegisterResetCallback(estate->es_query_cxt, &direct->release);
	direct->routine.IterateForeignScan = next_row;
	direct->routine.ReScanForeignScan = refuse_rescan;
	scan->fdwroutine = &direct->routine;

	direct->goes_along =
		team->list == NIL || (enable_async_append && lj_wrapper_is_async(wrapper, relid));
	if (is_direct && scan->ss.ps.plan->qual == NIL &&
		team->expected_rows <= direct->state->fetch_size)
		direct->most_rows = (int) team->expected_rows;
	team->list = lappend(team->list, direct);
}

/* Takes only scans that run once: those that are below no join and in no subplan. */
static void
attach_below(LjDirectScans *team, PlanState *state, bool is_direct)
{
	check_stack_depth();
	if (IsA(state, ForeignScanState))
		attach_to_scan(team, (ForeignScanState *) state, is_direct);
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

/* For a plan that has just started.  A scan that is not taken over runs as ever. */
void
lj_direct_attach(LjDirectScans *scans, PlanState *top)
{
	if (lj_direct_remote_read)
		attach_below(scans, top, true);
}

/* Sends for the first rows of the plan's scans, as far as each has a connection free. */
void
lj_direct_send(const LjDirectScans *scans)
{
	List *chosen = NIL;
	List *connections = NIL;
	ListCell *cell;

	foreach_ptr(DirectScan, direct, scans->list)
	{
		if (!direct->is_direct || !direct->goes_along ||
			list_member_ptr(connections, direct->connection))
			continue;
		print_params(direct);
		chosen = lappend(chosen, direct);
		connections = lappend(connections, direct->connection);
	}
	foreach(cell, chosen)
		if (!lj_connection_is_free(((DirectScan *) lfirst(cell))->connection))
			chosen = foreach_delete_current(chosen, cell);
	send_together(chosen);
}

/* Waits for the rows that have been sent for. */
void
lj_direct_settle(const LjDirectScans *scans)
{
	foreach_ptr(DirectScan, direct, scans->list)
		if (is_waiting(direct))
			receive(direct, PGRES_TUPLES_OK);
}

/* Closes the cursors at once, before the plan ends.  postgres_fdw closes the rest. */
void
lj_direct_close(const LjDirectScans *scans)
{
	List *closing = NIL;
	ListCell *cell;

	lj_direct_settle(scans);
	foreach_ptr(DirectScan, direct, scans->list)
	{
		if (!direct->state->has_cursor || !lj_connection_is_free(direct->connection))
			continue;
		send_command(direct, psprintf("CLOSE c%u", direct->state->cursor), false);
		direct->state->has_cursor = false;
		closing = lappend(closing, direct);
	}
	foreach(cell, closing)
		receive(lfirst(cell), PGRES_COMMAND_OK);
}
