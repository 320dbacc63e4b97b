/*
 * batch_scan.c
 *		The LookupBatch node: a foreign scan that answers from a cache, filled in batches.
 *
 * Its key is the values of the scan's parameters.  Whatever the cache cannot answer, the
 * scan itself does, as it would without us.
 *
 * If a batch fails, the scan takes over for good, and meets the error again if it gets
 * that far.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "correlated/batch.h"
#include "correlated/mysql_batch.h"
#include "join/exec/node.h"
#include "lookup/credit.h"
#include "pgfdw/batch_query.h"
#include "pgfdw/batch_row.h"
#include "pgfdw/pgfdw.h"
#include "safety/plan_tree.h"
#include "source/attempt.h"
#include "source/write_guard.h"

#define MAX_BUFFER_BYTES ((Size) 16 * 1024 * 1024)

#define NO_DIRECT_READ "lookupjoin.direct_remote_read is off"

typedef struct Batch
{
	CustomScanState state;
	LjForecaster forecaster;
	List *forecasts;
	List *params;
	Datum *param_values;
	bool *param_nulls;
	List *attnums; /* where each retrieved column goes in the scan tuple */
	Datum *values; /* of a cached row */
	bool *nulls;

	LjBatchQuery query;
	const LjWrapper *wrapper;
	LjLookup lookup;
	LjCredit credit;
	bool is_auto;
	const char *note;	/* why there are no more batches */
	LjConsumer consume; /* of the coming keys */
	void *consume_arg;
	LjMemory memory;
	MemoryContext scratch;
	MemoryContext row_context; /* for the values of the cached row that was returned */
	ResourceOwner owner;
	LjReport report;
	LjProgress progress; /* a call counts as a row */

	/* The present call. */
	bool started;
	bool keeps_key; /* have the parameters stayed as they were? */
	LjRef group;	/* of the cache; LJ_ALONE if the scan answers */
	LjRef next;
	uint64 rows_read;
} Batch;

/* The rows of the present key, and of those that were fetched after it. */
static void
each_row(void *arg, int guard, LjConsumer consume, void *consume_arg)
{
	Batch *node = arg;
	LjTable *rows;

	if (!node->started || node->group <= LJ_MAX_MARK)
		return;
	rows = node->lookup.cache->rows;
	for (LjRef ref = lj_table_first(rows, node->group); ref != LJ_NO_ROW;
		 ref = lj_table_scan(rows, ref))
	{
		lj_row_deform(rows->layout, lj_table_resident(rows, ref), rows->layout->ncolumns,
					  node->values, node->nulls);
		if (!consume(consume_arg, node->values + 1, node->nulls + 1))
			return;
	}
}

static void
begin(CustomScanState *state, EState *estate, int eflags)
{
	Batch *node = (Batch *) state;
	Plan *plan = state->ss.ps.plan;
	ForeignScan *scan = (ForeignScan *) outerPlan(plan);
	RangeTblEntry *rte = lj_first_table_of(scan, estate->es_range_table);
	Size limit = lj_join_memory_limit();

	outerPlanState(state) = ExecInitNode(&scan->scan.plan, estate, eflags);
	node->forecasts = list_nth(((CustomScan *) plan)->custom_private, LJ_BATCH_FORECASTS);
	node->params = ExecInitExprList(scan->fdw_exprs, &state->ss.ps);
	node->param_values = palloc(list_length(node->params) * sizeof(Datum));
	node->param_nulls = palloc(list_length(node->params) * sizeof(bool));
	node->attnums = lj_retrieved_columns(scan);
	node->values = palloc((1 + 2 * list_length(node->attnums)) * sizeof(Datum));
	node->nulls = palloc((1 + 2 * list_length(node->attnums)) * sizeof(bool));
	ExecStoreAllNullTuple(state->ss.ss_ScanTupleSlot);

	node->query = (LjBatchQuery){scan,
								 (ForeignScanState *) outerPlanState(state),
								 rte->relid,
								 lj_user_of_scan(scan, estate->es_range_table),
								 lj_private_int(plan, LJ_BATCH_ROWS_PER_KEY),
								 Min(limit / 4, MAX_BUFFER_BYTES)};
	lj_batch_query_init(&node->query);
	node->wrapper = lj_wrapper_of(rte->relid);
	lj_memory_init(&node->memory, CurrentMemoryContext, limit - node->query.buffer_limit,
				   false);
	node->scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin batch",
										  ALLOCSET_START_SMALL_SIZES);
	node->row_context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin row",
											  ALLOCSET_SMALL_SIZES);
	node->owner = CurrentResourceOwner;
	node->is_auto = lj_private_int(plan, LJ_BATCH_MODE) == LJ_MODE_AUTO;
	lj_credit_init(&node->credit, lj_private_int(plan, LJ_BATCH_PEERS));
	node->forecaster = (LjForecaster){each_row, node};
	lj_forecaster_register(estate, lj_private_int(plan, LJ_BATCH_SLOT),
						   &node->forecaster);
}

/* Each run of the scan sees the writes before it, and what the cache holds would not. */
static void
preserve(void *arg, const List *written)
{
	((Batch *) arg)->note = "a foreign table was written while the subquery was open";
}

/* Of a cache whose keys come from lj_batch_key(). */
LjKey *
lj_batch_cache_key(void)
{
	LjKey *key = lj_key_create(1);

	lj_key_set_column(key, 0, ByteaEqualOperator, InvalidOid, BYTEAOID, BYTEAOID, false);
	return key;
}

/* Settles, at the first call, whether there may be batches, and makes their cache. */
static void
prepare(Batch *node)
{
	EState *estate = node->state.ss.ps.state;
	List *exposure =
		list_make1_oid(lj_wrapper_exposure(node->wrapper, node->query.scan->fs_server));

	lj_counted_start(&node->report.counted);
	lj_progress_start(&node->progress,
					  (LjSubject){node->query.relid, &node->report.stats.requests},
					  LJ_PHASE_PROBING, 0);
	if (estate->es_epq_active)
		node->note = "a recheck must see the rows that were joined";
	else if (!lj_direct_remote_read)
		node->note = NO_DIRECT_READ;
	else if (lj_is_exposed(exposure, lj_servers_of(lj_pending_writes(estate))))
		node->note = "an enclosing statement writes a foreign table";
	if (node->note != NULL)
		return;

	lj_lookup_start_cache(&node->lookup,
						  lj_cache_create(&node->memory, lj_batch_cache_key(),
										  lj_batch_layout(node->query.scan, false),
										  &node->report.stats),
						  false);
	lj_guard_watch((LjGuarded){estate, node->owner, exposure, preserve, node});
}

/* mysql_fdw mixes up which of a query's parameters are NULL. */
static bool
must_go_alone(const Batch *node, const bool *nulls)
{
	return node->wrapper->is_mysql && memchr(nulls, true, list_length(node->params));
}

static bool
pack_coming_key(void *arg, Datum *values, bool *nulls)
{
	Batch *node = arg;
	ExprContext *econtext = node->state.ss.ps.ps_ExprContext;
	MemoryContext old = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	Datum key = lj_batch_key(&node->query, values, nulls);
	bool room = must_go_alone(node, nulls) ||
				node->consume(node->consume_arg, &key, (bool[]){false});

	MemoryContextSwitchTo(old);
	ResetExprContext(econtext);
	return room;
}

static void
each_coming_key(void *arg, LjConsumer consume, void *consume_arg)
{
	Batch *node = arg;

	node->consume = consume;
	node->consume_arg = consume_arg;
	lj_forecasts_read(node->state.ss.ps.state, node->forecasts, node->param_values,
					  node->param_nulls, pack_coming_key, node);
}

static int
ask(void *arg, const Datum *keys, int nkeys, LjPlacedConsumer consume, void *consume_arg)
{
	Batch *node = arg;
	LjOutcome outcome = {nkeys};
	instr_time started;

	INSTR_TIME_SET_CURRENT(started);
	node->report.stats.requests++;
	node->report.stats.keys_sent += nkeys;
	outcome.answered =
		(node->wrapper->is_mysql ? lj_mysql_batch_run : lj_batch_query_run)(
			&node->query, keys, nkeys,
			node->is_auto ? lj_credit_rows(&node->credit, nkeys) : PG_INT64_MAX, consume,
			consume_arg);
	outcome.rows = node->query.rows;
	outcome.seconds = lj_seconds_since(started);
	node->report.stats.rows_fetched += outcome.rows;
	lj_credit_note_batch(&node->credit, outcome);
	return outcome.answered;
}

/*
 * A batch reads rows that are never reached, and reads them once for many calls.  Returns
 * why one of a query's tables does not allow that, or else notes its server's timeout.
 */
const char *
lj_why_not_batched(LjBatchQuery *query, LjCredit *credit, const LjRemoteTable *table)
{
	if (table->why_unrepeatable != NULL || table->why_unfiltered != NULL)
		return table->why_unrepeatable ? table->why_unrepeatable : table->why_unfiltered;
	if (lj_batch_may_lose_index(query, table))
		return "the remote server may need each value to choose an index";
	if (table->prunes_wrongly)
		return "the remote server might prune a default partition wrongly";
	credit->most_seconds = table->server.timeout / 1000.0;
	query->has_timeout = table->server.timeout > 0;
	return NULL;
}

static const char *
why_not_in_batches(Batch *node)
{
	EState *estate = node->state.ss.ps.state;
	List *inquiries = NIL;

	foreach_oid(relid, lj_tables_of(node->query.scan, estate->es_range_table))
		inquiries = lappend(inquiries, lj_make_inquiry(relid, node->query.user));
	lj_learn_remote_tables(inquiries, estate->es_snapshot);
	foreach_ptr(LjInquiry, inquiry, inquiries)
	{
		const char *why =
			lj_why_not_batched(&node->query, &node->credit, inquiry->answer);

		if (why != NULL)
			return why;
	}
	return NULL;
}

/* The same for a node that has not run, or NULL.  This may ask the remote catalog. */
const char *
lj_why_no_batches(PlanState *state)
{
	Batch *node = (Batch *) state;

	if (!lj_direct_remote_read)
		return NO_DIRECT_READ;
	return node->wrapper->is_mysql ? NULL : why_not_in_batches(node);
}

/* Returns why there can be no batch, or NULL. */
static const char *
get_connection(Batch *node)
{
	const char *why;

	if (node->wrapper->is_mysql)
		return lj_may_attempt() ? NULL : "a batch would need a subtransaction";
	if ((why = why_not_in_batches(node)) != NULL)
		return why;

	/* Another scan may be waiting for rows there.  Their error is not ours to catch. */
	lj_use_connection(node->query.relid, node->query.user,
					  node->state.ss.ps.state->es_snapshot);
	node->query.connection = lj_connection_of(node->query.state);
	return node->query.connection ? NULL
								  : "this postgres_fdw does not share its connection";
}

static void
try_batch(Batch *node)
{
	if ((node->note = get_connection(node)) != NULL)
		return;
	ereport(DEBUG2, (errmsg_internal("lookup batch ran")));
	lj_fetch_in_order(&node->lookup, ask, node);
	if (node->query.failed)
		node->note = "a batch raised an error";
}

/* Fetches an unknown key with those that come next, if that is worth it. */
static LjRef
fetch(Batch *node, Datum key)
{
	LjCache *cache = node->lookup.cache;
	LjCaller caller = {node, lj_batch_size, {each_coming_key, node}};
	bool isnull = false;
	uint64 served = 0;
	LjWait wait;
	LjRef group;

	if (node->is_auto)
	{
		int affordable = lj_credit_keys(&node->credit);

		if (affordable < 2 || lj_batch_size < 2)
			return LJ_ALONE;
		caller.batch_keys = Min(affordable, lj_batch_size);
	}
	if (node->wrapper->is_mysql)
		caller.batch_keys = Min(caller.batch_keys, LJ_MYSQL_BATCH_KEYS);
	lj_cache_end_batch(cache);
	if (lj_lookup_want(&node->lookup, &caller, &key, &isnull))
		served = lj_want_coming(&node->lookup, &caller);
	if (served == 0 && node->is_auto)
	{
		lj_credit_pause(&node->credit);
		return LJ_ALONE;
	}
	lj_wait_for_request(&wait, &node->progress);
	try_batch(node);
	lj_wait_end(&wait);
	group = node->note ? LJ_ALONE : lj_cache_find(cache, &key, &isnull, false);
	return lj_is_answer(group) ? group : LJ_ALONE;
}

static LjRef
find_group(Batch *node)
{
	ExprContext *econtext = node->state.ss.ps.ps_ExprContext;
	MemoryContext old = MemoryContextSwitchTo(node->scratch);
	Datum key;
	LjRef group;

	for (int i = 0; i < list_length(node->params); i++)
		node->param_values[i] =
			ExecEvalExpr(list_nth(node->params, i), econtext, &node->param_nulls[i]);
	key = lj_batch_key(&node->query, node->param_values, node->param_nulls);
	lj_forecasts_request(node->state.ss.ps.state, node->forecasts);
	group = lj_cache_find(node->lookup.cache, &key, (bool[]){false}, true);
	if (!lj_is_answer(group) && group != LJ_ALONE)
		group = must_go_alone(node, node->param_nulls) ? LJ_ALONE : fetch(node, key);
	MemoryContextSwitchTo(old);
	MemoryContextReset(node->scratch);
	return group;
}

static void
start_call(Batch *node)
{
	LjStats *stats = &node->report.stats;
	uint64 requests = stats->requests;

	if (node->lookup.cache == NULL && node->note == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(node->state.ss.ps.state->es_query_cxt);

		prepare(node);
		MemoryContextSwitchTo(old);
	}
	if (!node->keeps_key)
		node->group = node->note != NULL ? LJ_ALONE : find_group(node);
	if (node->group == LJ_ALONE || node->lookup.cache == NULL)
	{
		stats->requests++;
		stats->keys_sent++;
	}
	else
		node->next = lj_table_first(node->lookup.cache->rows, node->group);
	stats->misses += stats->requests > requests;
	stats->hits += stats->requests == requests;
	lj_progress_advance(&node->progress, 1);
	node->started = node->keeps_key = true;
	node->rows_read = 0;
}

static bool
read_scan(Batch *node, Datum **values, bool **nulls)
{
	bool timed = node->rows_read == 0;
	TupleTableSlot *slot;
	LjWait wait;

	if (timed)
		lj_wait_for_request(&wait, &node->progress);
	slot = ExecProcNode(outerPlanState(node));
	if (timed)
		lj_credit_note_request(&node->credit, lj_wait_end(&wait));
	if (TupIsNull(slot))
		return false;
	slot_getallattrs(slot);
	*values = slot->tts_values;
	*nulls = slot->tts_isnull;
	node->report.stats.rows_fetched++;
	return true;
}

/* Fills the scan tuple, or returns false after the key's last row. */
static bool
next_row(void *arg)
{
	Batch *node = arg;
	Datum *values = node->values + 1;
	bool *nulls = node->nulls + 1;

	if (node->group == LJ_ALONE ? !read_scan(node, &values, &nulls)
								: node->next == LJ_NO_ROW)
		return false;
	if (node->group != LJ_ALONE)
	{
		LjTable *rows = node->lookup.cache->rows;
		const LjRow *row = lj_table_resident(rows, node->next);
		MemoryContext old;

		lj_row_deform(rows->layout, row, rows->layout->ncolumns, node->values,
					  node->nulls);
		node->next = lj_row_next(row);
		MemoryContextReset(node->row_context);
		old = MemoryContextSwitchTo(node->row_context);
		if (!node->wrapper->is_mysql)
			lj_batch_row_finish(node->query.state, node->values, node->nulls);
		MemoryContextSwitchTo(old);
	}
	lj_fill_scan_tuple(&node->state.ss, node->attnums, values, nulls);
	node->rows_read++;
	return true;
}

static TupleTableSlot *
exec(CustomScanState *state)
{
	Batch *node = (Batch *) state;

	if (!node->started)
		start_call(node);
	return lj_next_output(&state->ss, next_row);
}

static void
rescan(CustomScanState *state)
{
	Batch *node = (Batch *) state;
	PlanState *scan = outerPlanState(state);

	if (node->started)
		lj_credit_note_call(&node->credit, node->group != LJ_ALONE, node->rows_read);
	node->keeps_key &= state->ss.ps.chgParam == NULL;
	node->started = false;
	if (scan->chgParam == NULL)
		ExecReScan(scan);
}

static void
shut_down(CustomScanState *state)
{
	lj_report_count(&((Batch *) state)->report);
}

static void
end(CustomScanState *state)
{
	shut_down(state);
	lj_guard_unwatch(state);
	ExecEndNode(outerPlanState(state));
}

static void
explain(CustomScanState *state, List *ancestors, ExplainState *es)
{
	Batch *node = (Batch *) state;

	ExplainPropertyText("Lookup Mode",
						lj_mode_name(node->is_auto ? LJ_MODE_AUTO : LJ_MODE_CACHED), es);
	if (node->note != NULL)
		ExplainPropertyText("Lookup Note", node->note, es);
	node->report.peak_memory = node->memory.peak + node->query.buffer_peak;
	if (es->analyze)
		lj_explain_report(&node->report, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = LJ_BATCH_NAME,
	.BeginCustomScan = begin,
	.ExecCustomScan = exec,
	.EndCustomScan = end,
	.ReScanCustomScan = rescan,
	.ShutdownCustomScan = shut_down,
	.ExplainCustomScan = explain,
};

static Node *
create(CustomScan *scan)
{
	Batch *node = (Batch *) newNode(sizeof(Batch), T_CustomScanState);

	node->state.methods = &exec_methods;
	return (Node *) node;
}

const CustomScanMethods lj_batch_methods = {LJ_BATCH_NAME, create};
