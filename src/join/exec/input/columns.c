/*
 * columns.c
 *		Works out which columns each side's rows need, and where they go in the output.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "join/exec/node.h"
#include "source/relabel.h"

/* The scan column that an expression is, counted from zero, or -1. */
static int
scan_column_of(Expr *expr)
{
	const Var *column = lj_column_of(expr);

	return column != NULL ? column->varattno - 1 : -1;
}

static bool
is_used(Bitmapset *used, int scan_column)
{
	return bms_is_member(scan_column + 1 - FirstLowInvalidHeapAttributeNumber, used);
}

/* The scan columns of one side. */
typedef struct Columns
{
	int first;
	int count;
	List *attnos; /* for all scan columns */
} Columns;

static int
use_child_column(LjInput *input, Columns columns, int scan_column)
{
	int attno = list_nth_int(columns.attnos, scan_column);

	input->last_attno = Max(input->last_attno, attno);
	return attno - 1;
}

/* Returns the position of a scan column in a side's rows, adding it if need be. */
static int
place_column(LjNode *node, LjInput *input, Columns columns, int scan_column)
{
	TupleDesc desc = node->state.ss.ss_ScanTupleSlot->tts_tupleDescriptor;
	int position = input->ncolumns;

	for (int i = 0; i < input->ncolumns; i++)
		if (input->scan_columns[i] == scan_column - columns.first)
			return i;
	input->scan_columns[position] = scan_column - columns.first;
	input->attnos[position] = use_child_column(input, columns, scan_column);
	input->types[position] = TupleDescAttr(desc, scan_column)->atttypid;
	return input->ncolumns++;
}

/* A context with a scan tuple of its own, so that no output row is disturbed. */
ExprContext *
lj_create_scan_context(LjNode *node)
{
	EState *estate = lj_node_estate(node);
	ExprContext *econtext = CreateExprContext(estate);

	econtext->ecxt_scantuple = ExecStoreAllNullTuple(ExecInitExtraTupleSlot(
		estate, node->state.ss.ss_ScanTupleSlot->tts_tupleDescriptor, &TTSOpsVirtual));
	return econtext;
}

static void
prepare_key_exprs(LjNode *node, LjInput *input, Columns columns, List *exprs)
{
	Bitmapset *used = NULL;

	input->key_exprs = palloc0(input->nkeys * sizeof(ExprState *));
	for (int i = 0; i < input->nkeys; i++)
	{
		if (input->attnos[i] < 0)
			input->key_exprs[i] = ExecInitExpr(list_nth(exprs, i), &node->state.ss.ps);
		if (!list_nth_int(node->plan.match_nulls, i))
			input->strict_keys |= (uint32) 1 << i;
	}

	input->econtext = lj_create_scan_context(node);
	input->key_inputs = palloc(columns.count * sizeof(LjMove));
	pull_varattnos((Node *) exprs, INDEX_VAR, &used);
	foreach_ptr(LjArm, arm, input == &node->sides[LJ_MAIN] ? node->plan.arms : NIL)
		pull_varattnos((Node *) arm->value, INDEX_VAR, &used);
	for (int i = columns.first; i < columns.first + columns.count; i++)
		if (is_used(used, i))
			input->key_inputs[input->nkey_inputs++] =
				(LjMove){use_child_column(input, columns, i), i};
}

/* A key column also serves the output, unless a variant of the row has NULL there. */
static void
place_keys(LjNode *node, LjInput *input, Columns columns, List *exprs)
{
	bool has_variants = node->plan.arms != NIL && list_length(exprs) > 1;
	bool computed = false;
	ListCell *cell;

	foreach(cell, exprs)
	{
		int i = input->ncolumns++;
		int scan_column = scan_column_of(lfirst(cell));

		input->types[i] = exprType(lfirst(cell));
		input->scan_columns[i] =
			scan_column < 0 || has_variants ? -1 : scan_column - columns.first;
		input->attnos[i] =
			scan_column < 0 ? -1 : use_child_column(input, columns, scan_column);
		computed |= scan_column < 0;
	}
	input->nkeys = input->ncolumns;
	if (computed)
		prepare_key_exprs(node, input, columns, exprs);
}

/* An anti join returns NULL for a lookup column, as the scan tuple has from the start. */
static bool
is_returned(const LjNode *node, int scan_column)
{
	return node->plan.join_type != JOIN_ANTI || scan_column < node->plan.main_columns;
}

/* For each column of the target slot, the scan column that goes there, or -1. */
static List *
choose_target(LjNode *node)
{
	CustomScan *scan = (CustomScan *) node->state.ss.ps.plan;
	Plan *plan = &scan->scan.plan;
	List *join_filter = list_copy(node->plan.join_filter);
	List *sources = NIL;
	Bitmapset *used = NULL;
	Bitmapset *tested = NULL;

	foreach_ptr(TargetEntry, entry, plan->targetlist)
	{
		int column = scan_column_of(entry->expr);

		sources = lappend_int(sources, is_returned(node, column) ? column : -1);
	}
	foreach_ptr(LjArm, arm, node->plan.arms)
		join_filter = lappend(join_filter, arm->test);
	node->output.direct =
		plan->qual == NIL && join_filter == NIL && !list_member_int(sources, -1);
	if (node->output.direct)
	{
		node->output.target = node->state.ss.ps.ps_ResultTupleSlot;
		return sources;
	}

	node->output.target = node->state.ss.ss_ScanTupleSlot;
	pull_varattnos((Node *) list_make2(plan->targetlist, plan->qual), INDEX_VAR, &used);
	pull_varattnos((Node *) join_filter, INDEX_VAR, &tested);
	sources = NIL;
	for (int i = 0; i < list_length(scan->custom_scan_tlist); i++)
		sources = lappend_int(
			sources,
			is_used(tested, i) || (is_used(used, i) && is_returned(node, i)) ? i : -1);
	return sources;
}

static void
prepare_held_filter(LjNode *node, LjInput *input, Columns columns)
{
	Bitmapset *used = NULL;

	node->side.held_filter = ExecInitQual(node->plan.held_filter, &node->state.ss.ps);
	node->side.held_context = lj_create_scan_context(node);
	node->side.held_inputs = palloc(columns.count * sizeof(LjMove));
	pull_varattnos((Node *) node->plan.held_filter, INDEX_VAR, &used);
	for (int i = columns.first; i < columns.first + columns.count; i++)
		if (is_used(used, i))
			node->side.held_inputs[node->side.nheld_inputs++] =
				(LjMove){place_column(node, input, columns, i), i};
}

static void
init_side(LjNode *node, LjSide side, Columns columns, List *sources)
{
	LjInput *input = &node->sides[side];
	List *keys = node->plan.keys[side];
	int most = list_length(keys) + columns.count + 1;

	input->child = list_nth(node->state.custom_ps, side);
	input->types = palloc(most * sizeof(Oid));
	input->scan_columns = palloc(most * sizeof(int));
	input->attnos = palloc(most * sizeof(int));
	input->moves = palloc(list_length(sources) * sizeof(LjMove));

	place_keys(node, input, columns, keys);
	if (side == LJ_MAIN && node->plan.arms != NIL)
	{
		input->scan_columns[input->ncolumns] = input->attnos[input->ncolumns] = -1;
		input->types[input->ncolumns++] = INT8OID;
	}
	if (side == LJ_LOOKUP && node->plan.held_filter != NIL)
		prepare_held_filter(node, input, columns);
	foreach_int(source, sources)
		if (source >= columns.first && source < columns.first + columns.count)
			input->moves[input->nmoves++] =
				(LjMove){place_column(node, input, columns, source),
						 foreach_current_index(source)};
	input->layout = lj_layout_create(input->ncolumns, input->types);
	lj_input_find_pages(input);
}

/* Sets up both sides, whose children must exist, and the slot where rows are built. */
void
lj_inputs_init(LjNode *node)
{
	List *attnos = node->plan.attnos;
	int nmain = node->plan.main_columns;
	List *sources = choose_target(node);

	init_side(node, LJ_MAIN, (Columns){0, nmain, attnos}, sources);
	init_side(node, LJ_LOOKUP, (Columns){nmain, list_length(attnos) - nmain, attnos},
			  sources);
	ExecStoreAllNullTuple(node->output.target);
}
