/*
 * kept_scan.c
 *		The LookupKept node: a foreign scan that answers from rows of earlier statements.
 *
 * Like a LookupBatch, it has the scan tuple, filter and output of the scan, which is its
 * child.  That is started only when it is needed, if nothing could tell: in an EXCEPTION
 * block it costs a remote savepoint.  The node is never part of a stored plan.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "correlated/loops/kept_scan.h"
#include "correlated/loops/remote_session.h"
#include "correlated/loops/savepoints.h"
#include "correlated/loops/site.h"
#include "correlated/rewrite.h"
#include "pgfdw/batch_row.h"
#include "safety/statement.h"

#define NODE_NAME "LookupKept"

/* The items of its custom_private. */
enum
{
	ITEM_MOST_ROWS,
	ITEM_RUNS_AT_ONCE, /* is its statement run as soon as it has been started? */
	ITEM_IGNORES_ORDER,
	ITEM_SORTED_BY
};

typedef enum Phase
{
	UNASKED,
	FROM_ROWS,
	FROM_SCAN
} Phase;

typedef struct KeptScan
{
	CustomScanState state;
	LjCall call;
	List *inputs;
	List *attnums; /* where each retrieved column goes in the scan tuple */
	int eflags;
	SubTransactionId subtransaction; /* in which it was started */
	ForeignScanState *reader;		 /* of values that have come as text */

	Phase phase;
	MemoryContext context; /* of the rows */
	LjRows rows;
	int next;
} KeptScan;

static int
width_of(const KeptScan *node)
{
	return 1 + 2 * list_length(node->attnums);
}

/* It takes the mapping of the user who has started the statement. */
static ForeignScanState *
start_scan(void *arg)
{
	KeptScan *node = arg;
	EState *estate = node->state.ss.ps.state;
	MemoryContext old;
	Oid user;
	int security_context;

	if (outerPlanState(node) != NULL)
		return (ForeignScanState *) outerPlanState(node);
	old = MemoryContextSwitchTo(estate->es_query_cxt);
	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(node->call.user, security_context);
	outerPlanState(node) =
		ExecInitNode(&node->call.scan->scan.plan, estate, node->eflags);
	SetUserIdAndSecContext(user, security_context);
	MemoryContextSwitchTo(old);
	return (ForeignScanState *) outerPlanState(node);
}

static void
begin(CustomScanState *state, EState *estate, int eflags)
{
	KeptScan *node = (KeptScan *) state;
	Plan *plan = state->ss.ps.plan;
	ForeignScan *scan = (ForeignScan *) outerPlan(plan);
	List *relids = lj_tables_of(scan, estate->es_range_table);
	LjQueryForm form =
		lj_query_form(scan, list_length(relids) == 1 ? linitial_oid(relids) : InvalidOid);

	node->call = (LjCall){
		scan,
		form,
		relids,
		lj_user_of_scan(scan, estate->es_range_table),
		estate->es_snapshot,
		.ignores_order = lj_private_int(plan, ITEM_IGNORES_ORDER),
		.sorted_by = list_nth(((CustomScan *) plan)->custom_private, ITEM_SORTED_BY),
		.start_scan = start_scan,
		node};
	node->inputs = ExecInitExprList(form.inputs, &state->ss.ps);
	node->attnums = lj_retrieved_columns(scan);
	node->eflags = eflags;
	node->subtransaction = GetCurrentSubTransactionId();
	node->context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin rows",
										  ALLOCSET_DEFAULT_SIZES);
	ExecStoreAllNullTuple(state->ss.ss_ScanTupleSlot);
	if (!lj_private_int(plan, ITEM_RUNS_AT_ONCE) ||
		!lj_is_in_session(scan->fs_server, node->call.user) ||
		(IsSubTransaction() && lj_has_foreign_cursor()))
		start_scan(node);
}

static uint64
count_wanted_rows(const KeptScan *node)
{
	const EState *estate = node->state.ss.ps.state;
	int rows = lj_private_int(node->state.ss.ps.plan, ITEM_MOST_ROWS);

	if (rows != LJ_ROWS_OF_STATEMENT)
		return rows;
	return lj_running != NULL && lj_running->query->estate == estate &&
				   lj_statement_pace(estate) == LJ_PACE_FIRST_ROWS
			   ? lj_running->count
			   : 0;
}

/* A fetch reads all of its rows at once, and fails if any one of them cannot be read. */
static void
finish_rows(KeptScan *node)
{
	ScanState *own = &node->state.ss;
	int count = list_length(node->attnums);

	for (int row = 0; row < node->rows.count; row++)
	{
		Datum *values = &node->rows.values[(Size) row * width_of(node)];
		bool *nulls = &node->rows.nulls[(Size) row * width_of(node)];

		if (memchr(nulls + 1, true, count) == NULL &&
			memchr(nulls + 1 + count, false, count) == NULL)
			continue;
		if (node->reader == NULL)
		{
			MemoryContext old = MemoryContextSwitchTo(own->ps.state->es_query_cxt);

			node->reader = lj_make_idle_scan(node->call.scan, own->ps.state,
											 own->ss_ScanTupleSlot->tts_tupleDescriptor);
			MemoryContextSwitchTo(old);
		}
		lj_batch_row_finish(node->reader, values, nulls);
	}
}

/*
 * In another subtransaction, a request would move the remote cursors that are yet to
 * open.
 */
static void
ask(KeptScan *node)
{
	ExprContext *econtext = node->state.ss.ps.ps_ExprContext;
	LjCall *call = &node->call;
	MemoryContext old;

	node->phase = FROM_SCAN;
	if (node->subtransaction != GetCurrentSubTransactionId())
		return;
	MemoryContextReset(node->context);
	old = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	for (int i = 0; i < list_length(node->inputs); i++)
		call->values[i] =
			ExecEvalExpr(list_nth(node->inputs, i), econtext, &call->nulls[i]);
	call->most_rows = count_wanted_rows(node);
	if (lj_answer_call(call, node->context, &node->rows))
	{
		MemoryContextSwitchTo(node->context);
		finish_rows(node);
		node->phase = FROM_ROWS;
		node->next = 0;
	}
	MemoryContextSwitchTo(old);
}

static bool
next_row(void *arg)
{
	KeptScan *node = arg;
	Size start = (Size) node->next * width_of(node) + 1;
	TupleTableSlot *slot;

	if (node->phase == FROM_ROWS)
	{
		if (node->next == node->rows.count)
			return false;
		node->next++;
		lj_fill_scan_tuple(&node->state.ss, node->attnums, &node->rows.values[start],
						   &node->rows.nulls[start]);
		return true;
	}
	slot = ExecProcNode(&start_scan(node)->ss.ps);
	if (TupIsNull(slot))
		return false;
	slot_getallattrs(slot);
	lj_fill_scan_tuple(&node->state.ss, node->attnums, slot->tts_values,
					   slot->tts_isnull);
	return true;
}

static TupleTableSlot *
exec(CustomScanState *state)
{
	KeptScan *node = (KeptScan *) state;

	if (node->phase == UNASKED)
		ask(node);
	return lj_next_output(&state->ss, next_row);
}

/* With the same parameters, postgres_fdw too goes back to the rows of its only fetch. */
static void
rescan(CustomScanState *state)
{
	KeptScan *node = (KeptScan *) state;

	node->next = 0;
	if (state->ss.ps.chgParam != NULL)
		node->phase = UNASKED;
	else if (node->phase == FROM_SCAN && outerPlanState(state)->chgParam == NULL)
		ExecReScan(outerPlanState(state));
}

static void
end(CustomScanState *state)
{
	ExecEndNode(outerPlanState(state));
}

static const CustomExecMethods exec_methods = {
	.CustomName = NODE_NAME,
	.BeginCustomScan = begin,
	.ExecCustomScan = exec,
	.EndCustomScan = end,
	.ReScanCustomScan = rescan,
};

static Node *
create(CustomScan *scan)
{
	KeptScan *node = (KeptScan *) newNode(sizeof(KeptScan), T_CustomScanState);

	node->state.methods = &exec_methods;
	return (Node *) node;
}

static const CustomScanMethods scan_methods = {NODE_NAME, create};

/* The scan is changed, and becomes its child.  "most_rows" is 0 if all may be read. */
Plan *
lj_make_kept_scan(const PlannedStmt *statement, const Plan *parent, ForeignScan *scan,
				  int most_rows, bool runs_at_once)
{
	List *items =
		list_make4(makeInteger(scan->scan.plan.qual == NIL ? most_rows : 0),
				   makeInteger(runs_at_once), makeInteger(lj_ignores_order(parent, scan)),
				   lj_fields_sorted_by(parent, scan));
	CustomScan *node = lj_cover_scan(statement, scan, &scan_methods);

	node->custom_private = items;
	return &node->scan.plan;
}
