/*
 * read_ahead.c
 *		The LookupReadAhead node: holds the next rows of its child, for subqueries to see.
 *
 * It passes rows straight through until a subquery that it serves is run.  From then on
 * it reads them in windows, which grow for as long as that keeps happening.  A probe of a
 * named lookup that misses has the same effect.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "correlated/batch.h"
#include "join/exec/input/leash.h"
#include "named/sql/prefetch.h"
#include "store/table.h"

#define FIRST_WINDOW 32
#define GROWTH 4

/* Copying so many rows takes far less time than the request of one subquery. */
#define ROWS_PER_CALL 500

#define MEMORY_SHARE 4

typedef struct ReadAhead
{
	CustomScanState state;
	LjForecaster forecaster;
	List *guards;
	ExprContext *guard_context;
	ExprState *count;
	ExprState *offset;

	LjMemory memory;
	LjTable *window;
	LjRef position;			 /* of the row last returned */
	TupleTableSlot *surplus; /* the child's row for which the window had no room */

	bool started; /* in this scan */
	bool rescanned;
	bool ended;
	bool has_settled; /* the next three, for all scans */
	bool may_stop;
	bool may_read_ahead;
	LjLeash *leash;
	bool missed; /* has a probe, since the last window? */
	uint64 rows_read;
	uint64 most_rows; /* that will be wanted */
	uint64 last_size; /* of a window, in any scan */
} ReadAhead;

/* For a probe that the node serves. */
typedef struct Prefetch
{
	ReadAhead *node;
	ExprState *guard;
	List *args;
	LjRef position;
} Prefetch;

static void
deform_held_row(ReadAhead *node, LjRef ref)
{
	TupleTableSlot *slot = node->guard_context->ecxt_scantuple;
	const LjLayout *layout = node->window->layout;

	lj_row_deform(layout, lj_table_resident(node->window, ref), layout->ncolumns,
				  slot->tts_values, slot->tts_isnull);
}

static void
each_row(void *arg, int guard, LjConsumer consume, void *consume_arg)
{
	ReadAhead *node = arg;
	ExprState *condition = guard < 0 ? NULL : list_nth(node->guards, guard);
	TupleTableSlot *slot = node->guard_context->ecxt_scantuple;

	for (LjRef ref = node->position;
		 (ref = lj_table_scan(node->window, ref)) != LJ_NO_ROW;)
	{
		deform_held_row(node, ref);
		if (ExecQualAndReset(condition, node->guard_context) &&
			!consume(consume_arg, slot->tts_values, slot->tts_isnull))
			return;
	}
}

/* Starts at the present row, whose other probes may be still to come. */
static bool
next_arguments(void *arg, bool first, NullableDatum *args)
{
	Prefetch *prefetch = arg;
	ReadAhead *node = prefetch->node;
	ListCell *cell;

	if (node->may_stop)
		return false;
	do
	{
		prefetch->position =
			first ? node->position : lj_table_scan(node->window, prefetch->position);
		first = false;
		if (prefetch->position == LJ_NO_ROW)
			return false;
		deform_held_row(node, prefetch->position);
	} while (!ExecQualAndReset(prefetch->guard, node->guard_context));
	foreach(cell, prefetch->args)
	{
		NullableDatum *own = &args[foreach_current_index(cell)];

		own->value = ExecEvalExpr(lfirst(cell), node->guard_context, &own->isnull);
	}
	return true;
}

static void
add_prefetch(ReadAhead *node, const List *fields)
{
	PlanState *own = &node->state.ss.ps;
	List *exprs = ((CustomScan *) own->plan)->custom_exprs;
	int guards = LJ_AHEAD_GUARDS + intVal(lsecond(fields));
	List *args = list_nth(exprs, guards + 1);
	Prefetch *prefetch = palloc(sizeof(Prefetch));
	List *types = NIL;
	ListCell *cell;

	*prefetch = (Prefetch){node, ExecInitQual(list_nth(exprs, guards), own),
						   ExecInitExprList(args, own)};
	foreach(cell, args)
		types = lappend_oid(types, exprType(lfirst(cell)));
	lj_prefetch_register(own->state,
						 (LjPrefetch){linitial_oid(linitial(fields)), types,
									  lthird(fields), node->guard_context, next_arguments,
									  prefetch, &node->missed});
}

static void
begin(CustomScanState *state, EState *estate, int eflags)
{
	ReadAhead *node = (ReadAhead *) state;
	PlanState *own = &state->ss.ps;
	List *exprs = ((CustomScan *) own->plan)->custom_exprs;
	TupleDesc desc = state->ss.ss_ScanTupleSlot->tts_tupleDescriptor;
	List *prefetches =
		list_nth(((CustomScan *) own->plan)->custom_private, LJ_AHEAD_PREFETCHES);
	Oid *types = palloc(desc->natts * sizeof(Oid));
	ListCell *cell;

	outerPlanState(own) = ExecInitNode(outerPlan(own->plan), estate, eflags);
	node->count = ExecInitExpr(list_nth(exprs, LJ_AHEAD_COUNT), own);
	node->offset = ExecInitExpr(list_nth(exprs, LJ_AHEAD_OFFSET), own);
	for (int i = LJ_AHEAD_GUARDS; i < list_length(exprs) - 2 * list_length(prefetches);
		 i++)
		node->guards = lappend(node->guards, ExecInitQual(list_nth(exprs, i), own));
	node->guard_context = CreateExprContext(estate);
	node->guard_context->ecxt_scantuple =
		ExecStoreAllNullTuple(ExecInitExtraTupleSlot(estate, desc, &TTSOpsVirtual));

	for (int i = 0; i < desc->natts; i++)
		types[i] = TupleDescAttr(desc, i)->atttypid;
	lj_memory_init(&node->memory, CurrentMemoryContext,
				   lj_join_memory_limit() / MEMORY_SHARE, false);
	node->window = lj_table_create(&node->memory, lj_key_create(0), LJ_MAIN,
								   lj_layout_create(desc->natts, types));
	node->window->unindexed = true;
	node->forecaster = (LjForecaster){each_row, node};
	lj_forecaster_register(estate, lj_private_int(own->plan, LJ_AHEAD_SLOT),
						   &node->forecaster);
	foreach(cell, prefetches)
		add_prefetch(node, lfirst(cell));
}

static uint64
evaluate_limit(ReadAhead *node, ExprState *expr, uint64 otherwise)
{
	bool isnull = true;
	Datum value =
		expr ? ExecEvalExprSwitchContext(expr, node->guard_context, &isnull) : 0;

	return isnull ? otherwise : (uint64) DatumGetInt64(value);
}

/* A Limit tells a Sort how many rows to keep, but not through a custom scan. */
static void
start_scan(ReadAhead *node)
{
	PlanState *own = &node->state.ss.ps;
	PlanState *child = outerPlanState(own);
	LjReading reading = {lj_private_int(own->plan, LJ_AHEAD_DEMAND),
						 lj_private_int(own->plan, LJ_AHEAD_HAZARDS),
						 lj_private_int(own->plan, LJ_AHEAD_BETWEEN)};

	node->most_rows = evaluate_limit(node, node->count, PG_INT64_MAX) +
					  evaluate_limit(node, node->offset, 0);
	if (node->count != NULL)
		ExecSetTupleBound(node->most_rows < PG_INT64_MAX ? (int64) node->most_rows : -1,
						  child);
	if (node->rescanned && child->chgParam == NULL)
		ExecReScan(child);
	if (!node->has_settled)
	{
		MemoryContext old = MemoryContextSwitchTo(own->state->es_query_cxt);

		node->may_stop = lj_reading_may_stop(reading, own->state);
		node->may_read_ahead = lj_reading_may_be_early(reading, own->state);
		node->leash = node->may_read_ahead ? lj_leash_create(child, reading, NULL) : NULL;
		node->has_settled = true;
		MemoryContextSwitchTo(old);
	}
	node->started = true;
}

/* How many rows to hold next. */
static uint64
size_window(ReadAhead *node)
{
	const Plan *plan = node->state.ss.ps.plan;
	uint64 size = Min(Max(GROWTH * node->last_size, FIRST_WINDOW),
					  node->forecaster.calls * ROWS_PER_CALL);

	if (node->missed && !node->may_stop)
		size = Max(GROWTH * node->last_size, lj_private_int(plan, LJ_AHEAD_WINDOW));
	if (lj_private_int(plan, LJ_AHEAD_EAGER))
		size = LJ_MAX_BATCH_SIZE;
	if (size == 0 || !node->may_read_ahead || node->state.ss.ps.state->es_epq_active)
		return 0;
	if (node->may_stop)
		size = Min(size, GROWTH * node->rows_read);
	return Min(size, node->most_rows - Min(node->most_rows, node->rows_read));
}

/* The child's next row, deformed.  NULL at the end, or if it is too far ahead to get. */
static TupleTableSlot *
read_child(ReadAhead *node, bool ahead)
{
	TupleTableSlot *slot = node->surplus;

	node->surplus = NULL;
	if (slot != NULL || node->ended)
		return slot;
	if (ahead && node->leash != NULL && !lj_leash_tighten(node->leash, true))
		return NULL;
	slot = ExecProcNode(outerPlanState(node));
	if (node->leash != NULL && !lj_leash_release(node->leash, 1))
		return NULL;
	node->ended = TupIsNull(slot);
	if (node->ended)
		return NULL;
	node->rows_read++;
	slot_getallattrs(slot);
	return slot;
}

static void
empty_window(ReadAhead *node)
{
	if (node->window->nrows > 0)
		lj_table_reset(node->window);
	node->position = LJ_NO_ROW;
}

static void
fill_window(ReadAhead *node)
{
	uint64 size = size_window(node);
	TupleTableSlot *slot;

	empty_window(node);
	while (node->window->nrows < size &&
		   (slot = read_child(node, node->window->nrows > 0)) != NULL)
		if (lj_table_append(node->window, slot->tts_values, slot->tts_isnull) ==
			LJ_NO_ROW)
		{
			node->surplus = slot;
			break;
		}
	node->last_size = node->window->nrows;
	node->forecaster.calls = 0;
	node->missed = false;
}

/* Fills the scan tuple, or returns false after the last row. */
static bool
next_row(void *arg)
{
	ReadAhead *node = arg;
	TupleTableSlot *scan = ExecClearTuple(node->state.ss.ss_ScanTupleSlot);
	const LjLayout *layout = node->window->layout;
	TupleTableSlot *slot;

	if (node->position == node->window->newest && !node->ended)
		fill_window(node);
	if (node->position != node->window->newest)
	{
		node->position = lj_table_scan(node->window, node->position);
		lj_row_deform(layout, lj_table_resident(node->window, node->position),
					  layout->ncolumns, scan->tts_values, scan->tts_isnull);
		return true;
	}
	if ((slot = read_child(node, false)) == NULL)
		return false;
	memcpy(scan->tts_values, slot->tts_values, layout->ncolumns * sizeof(Datum));
	memcpy(scan->tts_isnull, slot->tts_isnull, layout->ncolumns * sizeof(bool));
	return true;
}

static TupleTableSlot *
exec(CustomScanState *state)
{
	ReadAhead *node = (ReadAhead *) state;

	if (!node->started)
		start_scan(node);
	return lj_next_output(&state->ss, next_row);
}

static void
rescan(CustomScanState *state)
{
	ReadAhead *node = (ReadAhead *) state;

	empty_window(node);
	lj_leash_rescan(node->leash);
	node->surplus = NULL;
	node->rows_read = 0;
	node->started = node->ended = false;
	node->rescanned = true;
}

static void
end(CustomScanState *state)
{
	ExecEndNode(outerPlanState(state));
}

static void
explain(CustomScanState *state, List *ancestors, ExplainState *es)
{
	if (es->analyze)
		ExplainPropertyUInteger("Peak Memory Usage", "kB",
								(((ReadAhead *) state)->memory.peak + 1023) / 1024, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = LJ_AHEAD_NAME,
	.BeginCustomScan = begin,
	.ExecCustomScan = exec,
	.EndCustomScan = end,
	.ReScanCustomScan = rescan,
	.ExplainCustomScan = explain,
};

static Node *
create(CustomScan *scan)
{
	ReadAhead *node = (ReadAhead *) newNode(sizeof(ReadAhead), T_CustomScanState);

	node->state.methods = &exec_methods;
	return (Node *) node;
}

const CustomScanMethods lj_read_ahead_methods = {LJ_AHEAD_NAME, create};
