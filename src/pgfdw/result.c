/*
 * result.c
 *		Reads a row of a remote result into the slot of its scan.
 *
 * The values are those that postgres_fdw would give, without a tuple around them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "executor/executor.h"
#include "utils/fmgrprotos.h"

#include "compat.h"
#include "pgfdw/result.h"

typedef struct Place
{
	ForeignScanState *scan;
	int attnum; /* in the scan tuple */
} Place;

static void
report_place(void *arg)
{
	const Place *place = arg;
	const ForeignScan *plan = (ForeignScan *) place->scan->ss.ps.plan;
	Var column = {.varno = (int) plan->scan.scanrelid,
				  .varattno = (AttrNumber) place->attnum};
	RangeTblEntry *rte;

	if (column.varno == 0)
	{
		Expr *expr =
			list_nth_node(TargetEntry, plan->fdw_scan_tlist, place->attnum - 1)->expr;

		if (!IsA(expr, Var))
		{
			errcontext("processing expression at position %d in select list",
					   place->attnum);
			return;
		}
		column = *(Var *) expr;
	}
	rte = exec_rt_fetch(column.varno, place->scan->ss.ps.state);
	if (column.varattno == InvalidAttrNumber)
		errcontext("whole-row reference to foreign table \"%s\"", rte->eref->aliasname);
	else
		errcontext("column \"%s\" of foreign table \"%s\"",
				   column.varattno < 0
					   ? "ctid"
					   : strVal(list_nth(rte->eref->colnames, column.varattno - 1)),
				   rte->eref->aliasname);
}

/* A query for no column brings one all the same. */
void
lj_check_remote_rows(ForeignScanState *scan, const PGresult *rows)
{
	const LjFdwScan *state = scan->fdw_state;

	if (state->attnums != NIL && list_length(state->attnums) != lj_pq.nfields(rows))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_COLUMN_NUMBER),
				errmsg("the remote server returned %d columns instead of %d",
					   lj_pq.nfields(rows), list_length(state->attnums)));
}

/* Only a tuple has system columns.  The remote row's transactions mean nothing here. */
static TupleTableSlot *
store_as_tuple(TupleTableSlot *slot, ItemPointerData place)
{
	HeapTuple tuple =
		heap_form_tuple(slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);

	memset(&tuple->t_data->t_choice, 0, sizeof(tuple->t_data->t_choice));
	tuple->t_self = tuple->t_data->t_ctid = place;
	return ExecStoreHeapTuple(tuple, slot, false);
}

/* Reads a column of the scan tuple.  NULL text is a NULL, which a domain may refuse. */
static inline Datum
read_value(const AttInMetadata *inputs, int attnum, char *text)
{
	return InputFunctionCall(&inputs->attinfuncs[attnum - 1], text,
							 inputs->attioparams[attnum - 1],
							 inputs->atttypmods[attnum - 1]);
}

Datum
lj_read_remote_value(ForeignScanState *scan, int attnum, char *text)
{
	Place place = {scan, attnum};
	ErrorContextCallback context = {error_context_stack, report_place, &place};
	Datum value;

	error_context_stack = &context;
	value = read_value(((LjFdwScan *) scan->fdw_state)->inputs, attnum, text);
	error_context_stack = context.previous;
	return value;
}

/* Allocates in the current memory context. */
TupleTableSlot *
lj_store_remote_row(ForeignScanState *scan, const PGresult *rows, int row)
{
	const LjFdwScan *state = scan->fdw_state;
	TupleTableSlot *slot = ExecClearTuple(scan->ss.ss_ScanTupleSlot);
	Place place = {scan};
	ErrorContextCallback context = {error_context_stack, report_place, &place};
	ItemPointerData ctid;

	ItemPointerSetInvalid(&ctid);
	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	error_context_stack = &context;
	foreach_int(attnum, state->attnums)
	{
		int field = foreach_current_index(attnum);
		char *text = lj_pq.getvalue(rows, row, field);
		int i = (place.attnum = attnum) - 1;

		if (*text == '\0' && lj_pq.getisnull(rows, row, field))
			text = NULL;
		if (i >= 0)
		{
			slot->tts_values[i] = read_value(state->inputs, place.attnum, text);
			slot->tts_isnull[i] = text == NULL;
		}
		else if (place.attnum == SelfItemPointerAttributeNumber && text != NULL)
			ctid = *(ItemPointer) DatumGetPointer(
				DirectFunctionCall1(tidin, CStringGetDatum(text)));
	}
	error_context_stack = context.previous;
	if (((ForeignScan *) scan->ss.ps.plan)->fsSystemCol)
		return store_as_tuple(slot, ctid);
	return ExecStoreVirtualTuple(slot);
}
