/*
 * begin.c
 *		Sets up, restarts and ends a LookupJoin node.
 */
#include "postgres.h"

#include "access/xact.h"
#include "nodes/nodeFuncs.h"

#include "join/exec/probe/ranges.h"
#include "source/write_guard.h"

#define MB ((Size) 1024 * 1024)

static LjKey *
create_key(LjNode *node)
{
	LjKey *key = lj_key_create(node->sides[LJ_MAIN].nkeys);

	for (int i = 0; i < key->ncolumns; i++)
		lj_key_set_column(key, i, list_nth_oid(node->plan.operators, i),
						  list_nth_oid(node->plan.collations, i),
						  node->sides[LJ_LOOKUP].types[i], node->sides[LJ_MAIN].types[i],
						  list_nth_int(node->plan.match_nulls, i));
	key->alternatives = node->plan.arms != NIL && key->ncolumns > 1;
	return key;
}

/* Divides the limit among buffered main rows, a wrapper's fetches, trees and tables. */
static void
divide_memory(LjNode *node)
{
	Size limit = lj_join_memory_limit();
	Size share = Min(lj_read_ahead_memory(limit), 16 * MB);
	Size queue = node->plan.start_mode == LJ_MODE_CACHED || node->plan.sifts_load
					 ? lj_read_ahead_memory(limit)
					 : Min(limit / 8, MB / 4);
	Size fetches = node->source && node->source->foreign ? share : 0;
	Size trees =
		lj_has_range(&node->plan.range) ? limit / (node->key->ncolumns > 0 ? 8 : 4) : 0;

	/* The values that end a chunk may be a page's; and each empty table takes a row. */
	Size margin = (node->sides[LJ_MAIN].layout->by_value ? 0 : BLCKSZ) + 1024;

	if (trees > 0)
		lj_range_side_init(node, trees);
	if (node->source)
		node->source->buffer_limit = share;
	lj_queue_init(node, queue);
	node->memory_limit = limit - queue - fetches - trees - margin;
	lj_memory_init(&node->memory, CurrentMemoryContext, node->memory_limit, false);
}

static void
begin_node(CustomScanState *state, EState *estate, int eflags)
{
	LjNode *node = (LjNode *) state;
	CustomScan *scan = (CustomScan *) state->ss.ps.plan;

	node->plan = lj_plan_read(scan);
	state->custom_ps =
		list_make2(ExecInitNode(linitial(scan->custom_plans), estate,
								eflags | (node->plan.keeps_main ? EXEC_FLAG_REWIND : 0)),
				   ExecInitNode(lsecond(scan->custom_plans), estate,
								lj_side_child_flags(node, eflags)));
	if (list_length(scan->custom_plans) > LJ_PARTIAL_CHILD)
		state->custom_ps =
			lappend(state->custom_ps, ExecInitNode(lthird(scan->custom_plans), estate,
												   eflags & ~EXEC_FLAG_REWIND));
	state->ss.ps.ps_ExprContext->ecxt_scantuple = state->ss.ss_ScanTupleSlot;

	node->pair.single_match = node->plan.single_match || lj_needs_any_match(node);
	node->pair.filter = ExecInitQual(node->plan.join_filter, &state->ss.ps);
	node->run.rescans = node->plan.correlated || (eflags & EXEC_FLAG_REWIND);
	node->run.spill = lj_spill;
	node->run.owner = CurrentResourceOwner;
	node->stream.begun_in = GetCurrentSubTransactionId();

	lj_inputs_init(node);
	node->key = create_key(node);
	if (node->plan.arms != NIL)
		lj_arms_init(node);
	lj_chain_init(node);
	node->pair.last_probe = true;
	lj_side_init(node);
	if (!lj_named_begin(node))
		lj_node_choose_mode(node);
	node->mode = node->plan.start_mode;
	divide_memory(node);

	/* EXPLAIN is not to show the one row of a scan's main side. */
	if (node->plan.is_scan)
		state->custom_ps = list_delete_first(state->custom_ps);
}

static bool
has_changed_param(Node *node, Bitmapset *changed)
{
	if (node == NULL)
		return false;
	if (IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXEC &&
			   bms_is_member(((Param *) node)->paramid, changed);
	return IsA(node, SubPlan) || expression_tree_walker(node, has_changed_param, changed);
}

/* Do the lookup side's rows, or their keys, depend on a parameter that has changed? */
static bool
lookup_side_changed(LjNode *node)
{
	Bitmapset *changed = node->state.ss.ps.chgParam;

	return changed != NULL &&
		   (bms_overlap(changed, node->sides[LJ_LOOKUP].child->plan->allParam) ||
			has_changed_param((Node *) node->plan.keys[LJ_LOOKUP], changed));
}

static bool
bounds_changed(LjNode *node)
{
	const LjLimit *limits = node->plan.range.limits;
	Bitmapset *changed = node->state.ss.ps.chgParam;

	return has_changed_param((Node *) limits[LJ_START].bound, changed) ||
		   has_changed_param((Node *) limits[LJ_END].bound, changed);
}

static void
rescan_node(CustomScanState *state)
{
	LjNode *node = (LjNode *) state;
	PlanState *main = node->sides[LJ_MAIN].child;
	bool changed = lookup_side_changed(node);
	ListCell *cell;

	/* The executor does not do this for a custom scan's children. */
	foreach(cell, state->ss.ps.chgParam ? state->custom_ps : NIL)
		UpdateChangedParamSet(lfirst(cell), state->ss.ps.chgParam);
	if (main->chgParam == NULL)
		ExecReScan(main);
	if (node->phase == LJ_NODE_NEW)
		return;

	node->run.rescans = true;
	node->run.rescanned++;
	node->output.left.count = 0;
	lj_add_up_forget(node);
	lj_node_end_row(node);
	lj_queue_reset(&node->queue);
	node->sides[LJ_MAIN].peeked = NULL;
	if (node->plan.arms != NIL)
		lj_arms_rescan(node->sides[LJ_MAIN].arms);
	changed |= node->side.for_one_scan || node->run.rereads;
	if (node->side.for_one_scan)
		lj_prune_undo(node);
	node->side.for_one_scan = false;
	if (changed || bounds_changed(node))
		lj_range_side_forget(node);
	node->prober->rescan(node, changed);
	if (changed)
	{
		lj_side_drop_preserved(node);
		lj_params_unbind(node);
	}
}

static void
shut_down_node(CustomScanState *state)
{
	LjNode *node = (LjNode *) state;

	lj_overlap_end(node);
	if (node->stream.request != NULL)
		lj_request_settle(node->stream.request);
	lj_report_count(&node->report);
}

static void
end_node(CustomScanState *state)
{
	LjNode *node = (LjNode *) state;
	ListCell *cell;

	lj_guard_unwatch(node);
	lj_node_end_row(node);
	lj_range_side_forget(node);
	node->prober->end(node);
	lj_queue_reset(&node->queue);
	lj_side_drop_preserved(node);
	lj_report_count(&node->report);
	lj_report_submit(node);
	foreach(cell, state->custom_ps)
		ExecEndNode(lfirst(cell));
}

static const CustomExecMethods exec_methods = {
	.CustomName = LJ_NODE_NAME,
	.BeginCustomScan = begin_node,
	.ExecCustomScan = lj_node_exec,
	.EndCustomScan = end_node,
	.ReScanCustomScan = rescan_node,
	.EstimateDSMCustomScan = lj_workers_estimate,
	.InitializeDSMCustomScan = lj_workers_prepare,
	.ReInitializeDSMCustomScan = lj_workers_prepare_again,
	.InitializeWorkerCustomScan = lj_workers_attach,
	.ShutdownCustomScan = shut_down_node,
	.ExplainCustomScan = lj_node_explain,
};

static Node *
create_node(CustomScan *scan)
{
	LjNode *node = (LjNode *) newNode(sizeof(LjNode), T_CustomScanState);

	node->state.methods = &exec_methods;
	return (Node *) node;
}

const CustomScanMethods lj_scan_methods = {LJ_NODE_NAME, create_node};
const CustomScanMethods lj_narrowed_scan_methods = {LJ_SCAN_NAME, create_node};
