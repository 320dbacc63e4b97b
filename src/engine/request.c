/*
 * request.c
 *		Asks a source for some keys or for everything, and streams the rows.
 *
 * A request is a series of steps, each one plan in an executor of its own.  The shards
 * that can be asked at the same time share a step; every other leaf has one to itself.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "engine/deal.h"
#include "engine/prepare.h"

/* After the first rows of a source, the width of one in this many is measured. */
#define MEASURE_INTERVAL 16
#define MEASURE_ALL_UNTIL 256

struct LjRequest
{
	LjSource *source;
	Snapshot snapshot;
	MemoryContext context;
	LjKeys keys;   /* as the caller gave them; none in a request for everything */
	bool sampling; /* then only steps whose fetch size is ours to set are run */
	bool may_give_up;
	bool gave_up;
	uint64 *counter; /* of its rows */
	ErrorContextCallback error_context;

	List *steps; /* that are still to run, each a list of LjAsk */
	List *asks;	 /* of the step that is running */
	MemoryContext step_context;
	LjPlan plan;
	QueryDesc *query;
	uint64 step_rows;
};

/* Stands in for the filter of a foreign scan, when that has some of the key filter. */
typedef struct Watch
{
	ExprState state;
	LjRequest *request;
	ExprState *whole;
	ExprState *keys;
} Watch;

static void
report_request(void *arg)
{
	LjRequest *request = arg;
	StringInfoData leaves;
	ListCell *cell;

	initStringInfo(&leaves);
	foreach(cell, request->asks)
		appendStringInfo(&leaves, "%s%s", leaves.len > 0 ? ", " : "",
						 ((LjAsk *) lfirst(cell))->leaf->label);
	if (request->keys.count > 0 && request->source->advice)
		errcontext(
			"request by key that a lookup join sent to %s (to avoid such requests, "
			"%s)",
			leaves.data, request->source->advice);
	else
		errcontext("request that a lookup join sent to %s", leaves.data);
}

static LjRequest *
create_request(LjSource *source, Snapshot snapshot)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin request", ALLOCSET_DEFAULT_SIZES);
	LjRequest *request = MemoryContextAllocZero(context, sizeof(LjRequest));

	request->source = source;
	request->snapshot = snapshot;
	request->context = context;
	request->step_context =
		AllocSetContextCreate(context, "lookupjoin request step", ALLOCSET_DEFAULT_SIZES);
	request->counter = &source->stats->rows_fetched;
	request->error_context.callback = report_request;
	request->error_context.arg = request;
	return request;
}

static MemoryContext
enter(LjRequest *request)
{
	request->error_context.previous = error_context_stack;
	error_context_stack = &request->error_context;
	return MemoryContextSwitchTo(request->step_context);
}

static void
leave(LjRequest *request, MemoryContext old)
{
	error_context_stack = request->error_context.previous;
	MemoryContextSwitchTo(old);
}

/* An LjAsk for each leaf, without keys. */
static LjAsk *
create_asks(const LjSource *source)
{
	LjAsk *asks = palloc0(list_length(source->leaves) * sizeof(LjAsk));
	ListCell *cell;

	foreach(cell, source->leaves)
		asks[foreach_current_index(cell)].leaf = lfirst(cell);
	return asks;
}

/* Makes steps of the asks.  In a request by key, one without keys is left out. */
static void
plan_steps(LjRequest *request, LjAsk *asks)
{
	List *together = NIL;

	for (int i = 0; i < list_length(request->source->leaves); i++)
	{
		if (request->keys.count > 0 && asks[i].chosen == NIL)
			continue;
		if (asks[i].leaf->async)
			together = lappend(together, &asks[i]);
		else
			request->steps = lappend(request->steps, list_make1(&asks[i]));
	}
	if (together != NIL)
		request->steps = lappend(request->steps, together);
}

/*
 * Opens a request for the first of these keys, as many as one request holds and at least
 * one; *taken is how many.  The keys must be distinct, and outlive the request.
 */
LjRequest *
lj_request_keys(LjSource *source, Snapshot snapshot, LjKeys keys, int *taken)
{
	LjRequest *request = create_request(source, snapshot);
	MemoryContext old = MemoryContextSwitchTo(request->context);
	LjAsk *asks = create_asks(source);

	request->keys = keys;
	request->keys.count = *taken = lj_deal_keys(source, keys, asks);
	for (int i = 0; i < list_length(source->leaves); i++)
		asks[i].leaf->keys += list_length(asks[i].chosen);
	plan_steps(request, asks);
	MemoryContextSwitchTo(old);
	return request;
}

static LjRequest *
request_everything(LjSource *source, Snapshot snapshot)
{
	LjRequest *request = create_request(source, snapshot);
	MemoryContext old = MemoryContextSwitchTo(request->context);

	plan_steps(request, create_asks(source));
	MemoryContextSwitchTo(old);
	return request;
}

/*
 * Reads one round trip's rows to learn their width, if that lets us fetch more at once.
 */
static void
sample_rows(LjSource *source, Snapshot snapshot)
{
	LjRequest *request = request_everything(source, snapshot);
	int rows = lj_fetch_size(source, list_length(source->leaves));

	request->counter = &source->stats->rows_sampled;
	request->sampling = true;
	while (rows-- > 0 && lj_request_next(request) != NULL)
		;
	lj_request_close(request);
}

/*
 * Opens a request for every row.  may_sample allows reading a few rows twice, which makes
 * a large load through postgres_fdw much faster; it is no good for a small or volatile
 * one.
 */
LjRequest *
lj_request_all(LjSource *source, Snapshot snapshot, bool may_sample)
{
	bool local = false;
	ListCell *cell;

	if (may_sample && source->foreign && !lj_row_width_is_known(source))
		sample_rows(source, snapshot);
	foreach(cell, source->leaves)
	{
		if (((LjLeaf *) lfirst(cell))->wrapper == lj_local_table)
			local = true;
		else
			source->stats->requests++;
	}
	source->stats->requests += local;
	return request_everything(source, snapshot);
}

/*
 * Lets the request end early if a leaf ignores the key filter.  Its rows are then not the
 * whole answer: check lj_request_gave_up(), and ask again or load everything.
 */
void
lj_request_may_give_up(LjRequest *request)
{
	request->may_give_up = true;
	request->gave_up = !lj_source_filters(request->source);
}

bool
lj_request_gave_up(const LjRequest *request)
{
	return request->gave_up;
}

/* Reports that the latest row has none of the keys that were asked for. */
void
lj_request_note_surplus(LjRequest *request)
{
	ListCell *cell;

	foreach(cell, request->asks)
	{
		LjAsk *ask = lfirst(cell);

		/* One verdict for each step: after it, the rows say nothing of the new form. */
		if (!ask->judged &&
			lj_leaf_note_surplus(request->source, ask->leaf, list_length(ask->chosen)))
		{
			ask->judged = true;
			request->gave_up = request->may_give_up;
		}
	}
}

static void
count_row(LjRequest *request)
{
	ListCell *cell;

	(*request->counter)++;
	request->step_rows++;
	foreach(cell, request->asks)
		((LjAsk *) lfirst(cell))->leaf->rows++;
}

/*
 * A wrapper may keep the key filter to itself and send its whole table, of which the scan
 * then shows us nothing.  So count the rows that it drops; and to give up, let one
 * through.
 */
static Datum
watch_filter(ExprState *state, ExprContext *econtext, bool *isnull)
{
	Watch *watch = (Watch *) state;

	*isnull = false;
	if (ExecQual(watch->whole, econtext))
		return BoolGetDatum(true);
	if (!ExecQual(watch->keys, econtext))
	{
		count_row(watch->request);
		lj_request_note_surplus(watch->request);
	}
	return BoolGetDatum(watch->request->gave_up);
}

static bool
install_watches(PlanState *state, LjRequest *request)
{
	List *clauses = NIL;
	ListCell *cell;

	if (!IsA(state, ForeignScanState))
		return planstate_tree_walker(state, install_watches, request);

	foreach(cell, state->plan->qual)
		if (lj_is_key_filter(lfirst(cell)))
			clauses = lappend(clauses, lfirst(cell));
	if (clauses != NIL)
	{
		Watch *watch = palloc(sizeof(Watch));

		*watch =
			(Watch){*state->qual, request, state->qual, ExecInitQual(clauses, state)};
		watch->state.evalfunc = watch_filter;
		state->qual = &watch->state;
	}
	return false;
}

static void
start_executor(LjRequest *request, ParamListInfo params)
{
	lj_set_fetch_size(request->source, request->plan);
	PushActiveSnapshot(request->snapshot);
	request->query =
		CreateQueryDesc(request->plan.statement, "lookupjoin request", request->snapshot,
						InvalidSnapshot, None_Receiver, params, NULL, 0);
	standard_ExecutorStart(request->query, 0);
	PopActiveSnapshot();
	request->step_rows = 0;
}

static void
end_executor(LjRequest *request)
{
	LjSource *source = request->source;
	Size buffer = lj_fetch_buffer_bytes(source, request->plan, request->step_rows);

	source->buffer_peak = Max(source->buffer_peak, buffer);
	standard_ExecutorFinish(request->query);
	standard_ExecutorEnd(request->query);
	FreeQueryDesc(request->query);
	request->query = NULL;
	MemoryContextReset(request->step_context);
}

static void
start_step(LjRequest *request)
{
	ParamListInfo params;

	request->asks = linitial(request->steps);
	request->steps = list_delete_first(request->steps);

	PushActiveSnapshot(request->snapshot);
	request->plan = lj_prepare_asks(request->source, request->asks, &params);
	PopActiveSnapshot();
	if (request->sampling && request->plan.fetch_sizes == NIL)
		return;
	start_executor(request, params);
	if (request->keys.count > 0 && request->source->foreign)
		install_watches(request->query->planstate, request);
}

/* The running executor's next row, or NULL after its last. */
static TupleTableSlot *
run_executor(LjRequest *request)
{
	bool push = !ActiveSnapshotSet() || GetActiveSnapshot() != request->snapshot;
	TupleTableSlot *slot;

	/* Stable functions take the active snapshot. */
	if (push)
		PushActiveSnapshot(request->snapshot);
	MemoryContextSwitchTo(request->query->estate->es_query_cxt);
	ResetPerTupleExprContext(request->query->estate);
	slot = ExecProcNode(request->query->planstate);
	if (TupIsNull(slot) || request->gave_up)
		slot = NULL;
	else
		slot_getsomeattrs(slot, request->source->layout->ncolumns);
	MemoryContextSwitchTo(request->step_context);
	if (push)
		PopActiveSnapshot();
	return slot;
}

static void
measure_row(LjSource *source, uint64 position, TupleTableSlot *slot)
{
	if (!source->foreign ||
		(source->measured_rows >= MEASURE_ALL_UNTIL && position % MEASURE_INTERVAL != 0))
		return;
	source->measured_rows++;
	source->measured_bytes +=
		lj_row_measure(source->layout, slot->tts_values, slot->tts_isnull);
}

/*
 * Returns the next row, with the layout's columns deformed, or NULL.  It may have a key
 * that was not asked for.
 */
TupleTableSlot *
lj_request_next(LjRequest *request)
{
	MemoryContext old = enter(request);
	TupleTableSlot *slot = NULL;

	while (slot == NULL && !request->gave_up && (request->query || request->steps != NIL))
	{
		CHECK_FOR_INTERRUPTS();
		if (request->query == NULL)
			start_step(request);
		else if ((slot = run_executor(request)) == NULL)
			end_executor(request);
	}
	leave(request, old);

	if (slot != NULL)
	{
		count_row(request);
		measure_row(request->source, request->step_rows, slot);
	}
	return slot;
}

/* The same, for a request of one key, without the rows that have another. */
TupleTableSlot *
lj_request_next_match(LjRequest *request)
{
	TupleTableSlot *slot;

	Assert(request->keys.count == 1);
	while ((slot = lj_request_next(request)) != NULL &&
		   !lj_key_equal(request->source->key, LJ_MAIN, request->keys.values,
						 request->keys.nulls, LJ_LOOKUP, slot->tts_values,
						 slot->tts_isnull))
		lj_request_note_surplus(request);
	return slot;
}

void
lj_request_close(LjRequest *request)
{
	if (request->query)
	{
		MemoryContext old = enter(request);

		end_executor(request);
		leave(request, old);
	}
	MemoryContextDelete(request->context);
}

static Node *
make_count(int64 value)
{
	return (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
							  Int64GetDatum(value), false, FLOAT8PASSBYVAL);
}

/* A query that returns a row, without columns, if a leaf has more rows than these. */
static Query *
make_size_query(const LjLeaf *leaf, int64 rows)
{
	Query *query = copyObject(leaf->query);

	query->targetList = NIL;
	query->sortClause = NIL;
	query->limitOffset = make_count(rows);
	query->limitCount = make_count(1);
	query->limitOption = LIMIT_OPTION_COUNT;
	return query;
}

/*
 * Has any leaf more than its share of this many rows?  A wrapper that passes OFFSET on
 * answers that far faster than it could fetch them.
 */
bool
lj_source_has_more_rows(LjSource *source, Snapshot snapshot, double rows)
{
	LjRequest *request = request_everything(source, snapshot);
	int64 share = (int64) (rows / list_length(source->leaves));
	MemoryContext old = enter(request);
	bool more = false;

	PushActiveSnapshot(snapshot);
	for (int i = 0; !more && i < list_length(source->leaves); i++)
	{
		LjAsk ask = {list_nth(source->leaves, i)};
		TupleTableSlot *slot;

		request->asks = list_make1(&ask);
		request->plan =
			lj_prepare_query(make_size_query(ask.leaf, share), ask.leaf->trusted);
		start_executor(request, source->params);
		slot = ExecProcNode(request->query->planstate);
		more = !TupIsNull(slot);
		end_executor(request);
		request->asks = NIL;
	}
	PopActiveSnapshot();
	leave(request, old);
	lj_request_close(request);
	return more;
}
