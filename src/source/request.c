/*
 * request.c
 *		Asks a source for some keys or for everything, and streams the rows.
 *
 * A request is a series of steps (see steps.c), each one plan in an executor of its own.
 * A step runs a second time if its first run left wide rows out: see fetch_size.c.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "settings.h"
#include "source/narrow/narrow.h"
#include "source/remote.h"

/* After the first rows of a source, the width of one in this many is measured. */
#define MEASURE_INTERVAL 16
#define MEASURE_ALL_UNTIL 256

/* A row counts as wide from this many bytes, and this many times the average. */
#define LEAST_WIDE_BYTES 1024
#define WIDE_FACTOR 4

/* A remote join may bring this many rows, and two for each key, before it is doubted. */
#define UNCHECKED_ROWS 1000

struct LjRequest
{
	LjSource *source;
	Snapshot snapshot;
	MemoryContext context;
	LjKeys keys; /* as the caller gave them; none in a request for everything */
	bool may_give_up;
	bool needs_filter; /* give up if a leaf turns out to take no key filter? */
	bool gave_up;
	int most_fetched; /* at a time */
	ErrorContextCallback error_context;

	LjConsumer consume;
	void *arg;
	MemoryContext caller_context;
	bool paused;	/* by the consumer */
	bool is_pulled; /* row by row, as the part of a running plan? */

	List *steps; /* that are still to run, each a list of LjAsk */
	List *asks;	 /* of the step that is running */
	MemoryContext step_context;
	char *text;
	PlannedStmt *plan;
	ParamListInfo params;
	LjFetching fetching;
	LjPlanRun *run;
	Datum *values; /* the latest row */
	bool *nulls;
	MemoryContext row_context; /* for its values that were toasted */
	uint32 variants;		   /* with alternative keys: the columns that are asked for */
	bool *variant_nulls;
	LjTraffic before; /* lj_all_traffic, when this run started */
	uint64 wide_rows; /* that this run has left out */
};

static char *
describe_leaves(List *asks)
{
	StringInfoData leaves;

	initStringInfo(&leaves);
	foreach_ptr(LjAsk, ask, asks)
		appendStringInfo(&leaves, "%s%s", leaves.len > 0 ? ", " : "", ask->leaf->label);
	return leaves.data;
}

static void
report_request(void *arg)
{
	LjRequest *request = arg;
	char *leaves = describe_leaves(request->asks);

	if (ERRCODE_TO_CATEGORY(geterrcode()) ==
		ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION)
		lj_remote->forget_tables();
	if (request->keys.count > 0 && request->source->advice)
		errcontext(
			"request by key that a lookup join sent to %s (to avoid such requests, "
			"%s)",
			leaves, request->source->advice);
	else
		errcontext("request that a lookup join sent to %s", leaves);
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
	request->row_context =
		AllocSetContextCreate(context, "lookupjoin row", ALLOCSET_DEFAULT_SIZES);
	request->most_fetched = LJ_MAX_FETCH_SIZE;
	request->variants = PG_UINT32_MAX;
	request->variant_nulls = MemoryContextAlloc(context, source->layout->ncolumns);
	request->error_context.callback = report_request;
	request->error_context.arg = request;
	return request;
}

static void
enter(LjRequest *request)
{
	request->error_context.previous = error_context_stack;
	error_context_stack = &request->error_context;
	request->caller_context = MemoryContextSwitchTo(request->step_context);
}

static void
leave(LjRequest *request)
{
	error_context_stack = request->error_context.previous;
	MemoryContextSwitchTo(request->caller_context);
}

/* An LjAsk for each leaf, without keys. */
static LjAsk *
create_asks(const LjSource *source)
{
	LjAsk *asks = palloc0(list_length(source->leaves) * sizeof(LjAsk));

	foreach_ptr(LjLeaf, leaf, source->leaves)
		asks[foreach_current_index(leaf)].leaf = leaf;
	return asks;
}

/* In a request by key, an ask without keys is left out. */
static void
plan_steps(LjRequest *request, LjAsk *asks)
{
	for (int i = 0; i < list_length(request->source->leaves); i++)
		if (!asks[i].leaf->pruned && (request->keys.count == 0 || asks[i].chosen != NIL))
			request->asks = lappend(request->asks, &asks[i]);
	request->steps = lj_make_steps(request->asks);
}

/* Returns whether any ask has got a condition. */
static bool
narrow(LjRequest *request)
{
	MemoryContext old = MemoryContextSwitchTo(request->context);
	bool is_narrowed =
		lj_narrow_asks(request->source, request->asks, request->keys, request->snapshot);

	MemoryContextSwitchTo(old);
	return is_narrowed;
}

/* A server may turn out to take fewer keys than it has been dealt. */
static bool
is_overfull(const LjRequest *request)
{
	foreach_ptr(LjAsk, ask, request->asks)
		if (list_length(ask->chosen) > ask->leaf->most_keys)
			return lj_source_filters(request->source);
	return false;
}

/*
 * Opens a request for the first of these keys, as many as one request holds and at least
 * one; *taken is how many.  The keys must be distinct, and outlive the request.
 *
 * With may_give_up, it ends early if a leaf turns out not to take the key filter.  Its
 * rows are then not the whole answer: check lj_request_gave_up(), and ask again or load
 * everything.
 */
LjRequest *
lj_request_keys(LjSource *source, Snapshot snapshot, LjKeys keys, bool may_give_up,
				int *taken)
{
	LjRequest *request = create_request(source, snapshot);
	MemoryContext old = MemoryContextSwitchTo(request->context);
	LjAsk *asks = create_asks(source);
	uint64 sent;

	Assert(keys.count > 0);
	request->keys = keys;
	request->keys.count = *taken = lj_deal_keys(source, keys, asks, &sent);
	if (*taken == 1)
		for (int i = 0; i < source->key->ncolumns; i++)
			request->variants &= ~((uint32) keys.nulls[i] << i);
	plan_steps(request, asks);
	MemoryContextSwitchTo(old);

	enter(request);
	lj_begin_first_step(request->steps, snapshot);
	lj_verify_asks(source, request->asks, snapshot, NULL);
	if (is_overfull(request))
	{
		leave(request);
		lj_request_close(request);
		return lj_request_keys(source, snapshot, keys, may_give_up, taken);
	}
	if (!may_give_up || lj_source_filters(source))
		narrow(request);
	for (int i = 0; i < list_length(source->leaves); i++)
		asks[i].leaf->keys += list_length(asks[i].chosen);
	request->may_give_up = request->needs_filter = may_give_up;
	request->gave_up = may_give_up && !lj_source_filters(source);
	if (!request->gave_up)
	{
		lj_count_requests(source, request->asks);
		source->stats->keys_sent += sent;
	}
	leave(request);
	return request;
}

static LjRequest *
request_everything(LjSource *source, Snapshot snapshot)
{
	LjRequest *request = create_request(source, snapshot);
	MemoryContext old = MemoryContextSwitchTo(request->context);

	plan_steps(request, create_asks(source));
	MemoryContextSwitchTo(old);
	enter(request);
	lj_begin_first_step(request->steps, snapshot);
	lj_verify_asks(source, request->asks, snapshot, NULL);
	leave(request);
	return request;
}

/* Opens a request for every row. */
LjRequest *
lj_request_all(LjSource *source, Snapshot snapshot)
{
	LjRequest *request = request_everything(source, snapshot);

	enter(request);
	narrow(request);
	leave(request);
	lj_count_requests(source, request->asks);
	return request;
}

/*
 * The same, in the place of a scan; NULL unless a condition narrows it.  It is read by
 * lj_request_next().  Settle it before the statement's ExecutorRun returns.
 */
LjRequest *
lj_request_narrowed(LjSource *source, Snapshot snapshot)
{
	LjRequest *request = create_request(source, snapshot);
	bool is_narrowed;

	request->is_pulled = true;
	enter(request);
	MemoryContextSwitchTo(request->context);
	plan_steps(request, create_asks(source));
	is_narrowed = narrow(request);
	leave(request);
	if (!is_narrowed)
	{
		lj_request_close(request);
		return NULL;
	}
	enter(request);
	lj_verify_asks(source, request->asks, snapshot, NULL);
	leave(request);
	lj_count_requests(source, request->asks);
	return request;
}

/* The same, but some or all of the rows of these keys may be left out.  None is NULL. */
LjRequest *
lj_request_others(LjSource *source, Snapshot snapshot, LjKeys keys)
{
	LjRequest *request = lj_request_all(source, snapshot);
	MemoryContext old = MemoryContextSwitchTo(request->context);
	LjAsk *dealt = create_asks(source);
	int batch_size = source->batch_size;
	uint64 sent;

	source->batch_size = LJ_MAX_BATCH_SIZE;
	lj_deal_keys(source, keys, dealt, &sent);
	source->batch_size = batch_size;
	foreach_ptr(LjAsk, ask, request->asks)
	{
		while (dealt->leaf != ask->leaf)
			dealt++;
		if (!lj_leaf_can_exclude(source, ask->leaf))
			continue;
		ask->keys = dealt->keys;
		ask->excluded = dealt->chosen;
		source->stats->keys_sent += list_length(ask->excluded);
	}
	MemoryContextSwitchTo(old);
	return request;
}

/* For a consumer that may not want all the rows.  Call it before the first. */
void
lj_request_limit_fetches(LjRequest *request, int rows)
{
	Assert(request->run == NULL);
	request->most_fetched = Min(rows, LJ_MAX_FETCH_SIZE);
}

/* For a caller that will load the source if that turns out to take no key filter. */
void
lj_request_need_filter(LjRequest *request)
{
	request->needs_filter = true;
}

bool
lj_request_gave_up(const LjRequest *request)
{
	return request->gave_up;
}

static bool
lacks_needed_filter(const LjRequest *request)
{
	return request->needs_filter && !lj_source_filters(request->source);
}

static void
note_surplus(LjRequest *request)
{
	foreach_ptr(LjAsk, ask, request->asks)
	{
		/* One verdict for each step: after it, the rows say nothing of the new form. */
		if (!ask->judged &&
			lj_leaf_note_surplus(request->source, ask->leaf, list_length(ask->chosen)))
		{
			ask->judged = true;
			request->gave_up = request->may_give_up || lacks_needed_filter(request);
		}
	}
}

/* Counts the latest row as surplus, unless another alternative key may match it. */
void
lj_request_note_surplus(LjRequest *request)
{
	if (!request->source->key->alternatives)
		note_surplus(request);
}

/* Is its traffic that of its plan's scans, and not that of its own rows? */
static bool
is_metered(const LjRequest *request)
{
	return request->source->foreign && ((LjAsk *) linitial(request->asks))->leaf->derived;
}

static void
add_traffic(LjRequest *request, int requests, int rows)
{
	LjSource *source = request->source;

	if (is_metered(request))
		return;
	source->traffic.requests += requests;
	source->traffic.rows += rows;
	lj_all_traffic.requests += source->foreign * requests;
	lj_all_traffic.rows += source->foreign * rows;
}

static void
count_row(LjRequest *request)
{
	request->source->stats->rows_fetched++;
	add_traffic(request, 0, 1);
	foreach_ptr(LjAsk, ask, request->asks)
		ask->leaf->rows++;
}

static bool
note_dropped_row(void *arg)
{
	LjRequest *request = arg;

	count_row(request);
	note_surplus(request);
	return !request->gave_up;
}

static Size
average_row_bytes(const LjSource *source)
{
	return source->measured_bytes / Max(source->measured_rows, 1);
}

static bool
is_cautious(const LjRequest *request)
{
	return request->most_fetched < LJ_MAX_FETCH_SIZE;
}

/* Rows that wait on the network count against a remote statement_timeout. */
static bool
may_send_ahead(const LjRequest *request)
{
	foreach_ptr(LjAsk, ask, request->asks)
		if (ask->leaf->has_timeout)
			return false;
	return true;
}

static void
count_waste(LjRequest *request)
{
	const LjDirectScans *direct = &request->run->direct;

	request->source->stats->requests += direct->wasted_queries;
	request->source->stats->rows_in_vain += direct->wasted_rows;
	add_traffic(request, direct->wasted_queries, (int) direct->wasted_rows);
	foreach_ptr(LjAsk, ask, direct->wasted_queries > 0 ? request->asks : NIL)
		ask->leaf->surprised = true;
}

static void
start_run(LjRequest *request, LjPass pass)
{
	LjSource *source = request->source;
	PlannedStmt *plan = request->plan;
	const LjLeaf *leaf = ((LjAsk *) linitial(request->asks))->leaf;
	PlanState *top;

	request->fetching.pass = pass;
	if (source->foreign)
		plan = lj_remote->size_fetches(plan, &request->fetching);
	else
		request->fetching.pass = LJ_PASS_ALL;
	request->wide_rows = 0;
	request->before = lj_all_traffic;
	request->run = lj_plan_run_start(plan, request->text, request->snapshot,
									 request->params, is_metered(request));
	add_traffic(request, list_length(request->asks), 0);
	if (source->foreign)
	{
		request->run->direct = lj_foresee_step(source, request->asks);
		request->run->direct.reads_all &=
			!is_cautious(request) && may_send_ahead(request);
		lj_remote->attach(&request->run->direct, request->run->query->planstate);
	}
	if (request->keys.count == 0)
		return;

	top = request->run->query->planstate;
	lj_count_local_scans(top, &source->traffic);
	if (leaf->key_can_fail)
		lj_put_key_filter_last(top);
	if (source->foreign)
		lj_watch_key_filter(top, note_dropped_row, request);
}

/* Counts all that has travelled for a run, beyond its own request and its own rows. */
static void
count_metered(LjRequest *request)
{
	LjSource *source = request->source;
	double requests;
	double rows;

	lj_count_foreign_scans(request->run->query->planstate, &lj_all_traffic);
	requests = lj_all_traffic.requests - request->before.requests;
	rows = lj_all_traffic.rows - request->before.rows;
	source->traffic.requests += requests;
	source->traffic.rows += rows;
	if (source->hides_rows)
		return;
	source->stats->requests += (uint64) Max(requests - 1, 0);
	source->stats->rows_fetched += (uint64) Max(rows - (double) request->run->rows, 0);
}

static void
end_run(LjRequest *request)
{
	LjSource *source = request->source;
	uint64 buffered = Min(request->run->rows, request->fetching.buffered_rows);

	source->buffer_peak = Max(source->buffer_peak,
							  buffered * lj_fetched_row_bytes(average_row_bytes(source),
															  source->layout->ncolumns));
	if (is_metered(request))
		count_metered(request);
	count_waste(request);
	lj_end_watch(request->run->query->planstate);
	lj_plan_run_end(request->run);
	request->run = NULL;
}

static void
begin_step(LjRequest *request, List *asks, const char *what)
{
	LjSource *source = request->source;
	Size usual = average_row_bytes(source);

	MemoryContextReset(request->step_context);
	request->asks = asks;
	request->text = psprintf("lookupjoin request for %s %s", what, describe_leaves(asks));
	request->fetching = (LjFetching){
		source->buffer_limit, request->most_fetched, usual,
		Max(Max(WIDE_FACTOR * usual, LEAST_WIDE_BYTES), source->narrow_bytes),
		request->keys.count > 0};
}

/* Returns false if the filter has to change, and the step to start over. */
static bool
prepare_step(LjRequest *request)
{
	LjSource *source = request->source;
	bool split = source->any_order;

	begin_step(request, linitial(request->steps),
			   request->keys.count > 0 ? "keys of" : "all of");
	foreach_ptr(LjAsk, ask, request->asks)
		split &= ask->leaf->unordered;
	if (source->locking.always || lj_step_sends_whole_key(source, request->asks))
		request->fetching.locking = source->locking;

	PushActiveSnapshot(request->snapshot);
	request->plan =
		lj_prepare_asks(source, request->asks, request->text, &request->params);
	PopActiveSnapshot();
	start_run(request, split ? LJ_PASS_NARROW : LJ_PASS_ALL);

	if (lj_verify_asks(source, request->asks, request->snapshot,
					   request->run->query->planstate))
	{
		request->steps = list_delete_first(request->steps);
		return true;
	}
	end_run(request);
	request->gave_up = lacks_needed_filter(request);
	return false;
}

static void
start_step(LjRequest *request)
{
	if (prepare_step(request) && (request->keys.count > 0 || !is_cautious(request)))
		lj_plan_run_send(request->run);
}

/* Plans a request for these keys, to check each leaf's key filter.  Reads no row. */
void
lj_source_check(LjSource *source, Snapshot snapshot, LjKeys keys)
{
	LjStats before = *source->stats;
	int taken;
	LjRequest *request = lj_request_keys(source, snapshot, keys, true, &taken);

	enter(request);
	while (request->steps != NIL && !request->gave_up)
		if (prepare_step(request))
			end_run(request);
	leave(request);
	lj_request_close(request);
	*source->stats = before;
}

/* Ends a run that left wide rows out, and starts the one that brings them. */
static void
start_second_run(LjRequest *request)
{
	bool all_were_wide = request->wide_rows == request->run->rows;

	request->source->narrow_bytes = WIDE_FACTOR * request->fetching.narrow_bytes;
	end_run(request);
	lj_count_requests(request->source, request->asks);
	start_run(request, all_were_wide ? LJ_PASS_ALL : LJ_PASS_WIDE);
}

static void
measure_row(LjSource *source, uint64 position, const Datum *values, const bool *nulls)
{
	if (!source->foreign ||
		(source->measured_rows >= MEASURE_ALL_UNTIL && position % MEASURE_INTERVAL != 0))
		return;
	source->measured_rows++;
	source->measured_bytes += lj_row_measure(source->layout, values, nulls);
}

static inline bool
has_toast_pointer(const LjLayout *layout, const Datum *values, const bool *nulls)
{
	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].length == -1 && !nulls[i] &&
			VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			return true;
	return false;
}

static Datum *
detoast_row(LjRequest *request, Datum *values, const bool *nulls)
{
	const LjLayout *layout = request->source->layout;
	Size size = layout->ncolumns * sizeof(Datum);

	if (!request->source->detoast || layout->bounded ||
		!has_toast_pointer(layout, values, nulls))
		return values;
	MemoryContextReset(request->row_context);
	MemoryContextSwitchTo(request->row_context);
	values = memcpy(palloc(size), values, size);
	lj_row_detoast(layout, values, nulls);
	return values;
}

static bool
has_remote_join(PlanState *state, void *unused)
{
	return (IsA(state, ForeignScanState) && ((Scan *) state->plan)->scanrelid == 0) ||
		   planstate_tree_walker(state, has_remote_join, NULL);
}

/*
 * A remote join can have far more rows than its tables.  Gives up on one that has brought
 * half as many as loading them would.
 */
static void
check_for_blowup(LjRequest *request)
{
	LjSource *source = request->source;
	LjLeaf *leaf = ((LjAsk *) linitial(request->asks))->leaf;
	double rows = (double) leaf->rows;

	if (leaf->ntables < 2 || rows < source->load_rows ||
		leaf->rows < UNCHECKED_ROWS + 2 * leaf->keys)
		return;
	source->load_rows = 2 * rows;
	if (!has_remote_join(request->run->query->planstate, NULL) ||
		lj_remote->load_has_more_rows(source, request->snapshot, source->load_rows, true))
		return;
	leaf->form = LJ_FORM_NONE;
	source->why_loaded = "the lookup side has more rows than its tables";
	request->gave_up = true;
}

/* Returns whether the consumer wants more. */
static bool
pass_on(LjRequest *request)
{
	LjSource *source = request->source;

	if (source->accepts != NULL &&
		!source->accepts(source->accepts_arg, request->values, request->nulls))
		return true;
	if (!source->key->alternatives)
		return request->consume(request->arg, request->values, request->nulls);
	request->nulls =
		memcpy(request->variant_nulls, request->nulls, source->layout->ncolumns);
	return lj_key_each_variant(source->key, request->variants, request->values,
							   request->nulls, request->consume, request->arg);
}

static bool
take_row(void *arg, Datum *values, bool *nulls)
{
	LjRequest *request = arg;
	LjSource *source = request->source;
	ErrorContextCallback *errors = error_context_stack;
	MemoryContext executor_context = CurrentMemoryContext;

	if (request->fetching.pass == LJ_PASS_NARROW &&
		memchr(nulls, false, source->layout->ncolumns) == NULL)
	{
		source->stats->rows_in_vain++;
		add_traffic(request, 0, 1);

		/* If the very first row is wide, most are likely to be. */
		request->wide_rows++;
		return request->run->rows > 1;
	}
	if (request->may_give_up && source->may_load)
		check_for_blowup(request);
	if (request->gave_up)
		return false;
	count_row(request);
	measure_row(source, request->run->rows, values, nulls);
	request->values = detoast_row(request, values, nulls);
	request->nulls = nulls;

	leave(request);
	request->paused = !pass_on(request);
	error_context_stack = errors;
	MemoryContextSwitchTo(executor_context);
	return !request->paused && !request->gave_up;
}

static void
stream(LjRequest *request, uint64 count, LjConsumer consume, void *arg)
{
	request->consume = consume;
	request->arg = arg;
	request->paused = false;
	enter(request);
	while (!request->paused && !request->gave_up &&
		   (request->run != NULL || request->steps != NIL))
	{
		CHECK_FOR_INTERRUPTS();
		if (request->run == NULL)
			start_step(request);
		else if (request->wide_rows > 0 &&
				 (request->run->ended || request->wide_rows == request->run->rows))
			start_second_run(request);
		else if (request->run->ended)
			end_run(request);
		else if (request->is_pulled)
			lj_plan_run_pull(request->run, take_row, request);
		else
			lj_plan_run_fetch(request->run, count, take_row, request);
	}
	leave(request);
}

/*
 * Has the remote servers start on a new request, if they can while we do other things.
 * It must be read or closed before the statement's ExecutorRun returns.
 */
void
lj_request_send(LjRequest *request)
{
	Assert(request->run == NULL);
	enter(request);
	if (request->steps != NIL && !request->gave_up && may_send_ahead(request))
		start_step(request);
	leave(request);
}

/*
 * Gives a consumer the rows, until it wants no more.
 * A row may have a key that was not asked for.
 */
void
lj_request_each(LjRequest *request, LjConsumer consume, void *arg)
{
	stream(request, 0, consume, arg);
}

static bool
take_one(void *arg, Datum *values, bool *nulls)
{
	return false;
}

/* Gets the next row, which is good until the next call, or returns false. */
bool
lj_request_next(LjRequest *request, Datum **values, bool **nulls)
{
	stream(request, 1, take_one, NULL);
	*values = request->values;
	*nulls = request->nulls;
	return request->paused;
}

/* In a request for one key, gets the next row that has it, or returns false. */
bool
lj_request_next_match(LjRequest *request, Datum **values, bool **nulls)
{
	Assert(request->keys.count == 1);
	while (lj_request_next(request, values, nulls))
	{
		if (lj_key_equal(request->source->key, LJ_MAIN, request->keys.values,
						 request->keys.nulls, LJ_LOOKUP, *values, *nulls))
			return true;
		lj_request_note_surplus(request);
	}
	return false;
}

/* Waits for the rows that have been sent for. */
void
lj_request_settle(LjRequest *request)
{
	if (request->run != NULL)
		lj_remote->settle(&request->run->direct);
}

void
lj_request_close(LjRequest *request)
{
	if (request->run)
	{
		enter(request);
		end_run(request);
		leave(request);
	}
	MemoryContextDelete(request->context);
}

/* A request that is only there to run queries for a source's size.  Gives its LjAsks. */
LjRequest *
lj_request_for_size(LjSource *source, Snapshot snapshot, List **asks)
{
	LjRequest *request = request_everything(source, snapshot);

	*asks = request->asks;
	return request;
}

/* Does the plan that a function makes for one of its leaves return a row? */
bool
lj_request_finds_row(LjRequest *request, LjAsk *ask, LjPlanMaker make_plan, void *arg)
{
	List *asks = list_make1(ask);
	bool found;

	enter(request);
	begin_step(request, asks, "the size of");
	PushActiveSnapshot(request->snapshot);
	request->plan = make_plan(arg, request->text);
	PopActiveSnapshot();

	request->params = request->source->params;
	start_run(request, LJ_PASS_ALL);
	lj_plan_run_fetch(request->run, 1, take_one, NULL);
	found = request->run->rows > 0;
	end_run(request);
	leave(request);
	return found;
}
