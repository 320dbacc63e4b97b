/*
 * nested_loop.c
 *		Finds a main row's matches by reading the lookup side, as a nested loop does.
 *
 * Where PostgreSQL would run such a loop, it may need far less than a load costs: the
 * main rows may be few, or each may find its one match early.  So loaded.c lets a join
 * start this way, and loads when the loop has cost as much as a load will.
 *
 * A semi or anti join keeps the rows that it reads in the table, while they fit.  A main
 * row is tried on those first, and the scan goes on only if none matches.  Otherwise each
 * main row starts the scan again.  Of a row's several probes, the last reads for all.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "join/exec/node.h"
#include "join/exec/output/output.h"
#include "join/exec/probe/nested_loop.h"
#include "safety/expression.h"

/* How many values are taken from a heap page at a time. */
#define PAGE_VALUES 512

struct LjLoop
{
	LjNode *node;
	LjTable *table;
	bool keeps; /* has the table every row that the scan has passed? */

	/* The scan. */
	LjRows room;
	int count; /* of the rows there */
	int next;
	uint64 rows_read;
	bool at_end;

	/* The current main row. */
	LjRef candidate; /* in the table */
	bool reads;		 /* when it has none left? */
	bool restarts;	 /* first? */
	uint64 tried;

	uint64 work;		/* rows read or tried, that a load might have spared */
	bool counts_probes; /* as such work? */
	uint64 longest_scan;
	bool was_whole; /* that scan? */
};

/* Would it show, or be dear, if a plan were read by halves and more than once? */
bool
lj_must_run_once(PlanState *state, void *unused)
{
	Plan *plan = state->plan;
	List *exprs = list_make2(plan->targetlist, plan->qual);

	switch (nodeTag(plan))
	{
		case T_HashJoin:
		case T_NestLoop:
			exprs = lappend(exprs, ((Join *) plan)->joinqual);
			break;
		case T_CustomScan:
			if (strcmp(((CustomScan *) plan)->methods->CustomName, LJ_NODE_NAME) != 0)
				return true;
			exprs = lappend(exprs, ((CustomScan *) plan)->custom_exprs);
			break;
		case T_Append:
		case T_BitmapHeapScan:
		case T_BitmapIndexScan:
		case T_CteScan:
		case T_FunctionScan:
		case T_Hash:
		case T_IndexOnlyScan:
		case T_IndexScan:
		case T_SeqScan:
		case T_SubqueryScan:
			break;
		default:
			return true;
	}
	return !lj_may_repeat(exprs) || planstate_tree_walker(state, lj_must_run_once, NULL);
}

/* Returns NULL if the join is not to be run that way. */
LjLoop *
lj_loop_create(LjNode *node)
{
	const LjInput *input = &node->sides[LJ_LOOKUP];
	const Plan *plan = input->child->plan;
	int most = lj_input_has_pages(input) ? PAGE_VALUES / Max(input->ncolumns, 1) + 1 : 1;
	Size nvalues = (Size) most * input->ncolumns;
	LjLoop *loop;

	if (node->plan.start_mode != LJ_MODE_ONCE ||
		!lj_stock_may_rescan_lookup(&node->plan, &node->state) ||
		plan->startup_cost > plan->total_cost / 2 || lj_must_run_once(input->child, NULL))
		return NULL;

	/* An arm is tested on every pair here, and before the join's other conditions. */
	foreach_ptr(const LjArm, arm, node->plan.arms)
		if (!arm->is_exact && lj_can_fail(arm->test))
			return NULL;
	loop = palloc0(sizeof(LjLoop));
	loop->node = node;
	loop->room = (LjRows){palloc(nvalues * sizeof(Datum)), palloc(nvalues), most};
	return loop;
}

static void
restart_scan(LjLoop *loop)
{
	LjNode *node = loop->node;
	PlanState *child = node->sides[LJ_LOOKUP].child;

	/* A child whose parameters have changed restarts by itself. */
	if (node->side.child_was_read && child->chgParam == NULL)
		ExecReScan(child);
	node->side.child_was_read = true;
	node->report.stats.requests++;
	loop->rows_read = loop->count = loop->next = 0;
	loop->at_end = loop->restarts = false;
	loop->work++;
}

/* From now on, nothing else may read the lookup side or fill this empty table. */
void
lj_loop_start(LjLoop *loop, LjTable *table, bool counts_probes)
{
	Assert(table->nrows == 0);
	loop->table = table;
	loop->counts_probes = counts_probes;
	loop->keeps = lj_needs_any_match(loop->node);
	if (loop->keeps)
		restart_scan(loop);
}

/* The lookup side has changed, so what it has cost no longer counts. */
void
lj_loop_forget(LjLoop *loop)
{
	loop->work = loop->longest_scan = 0;
	loop->was_whole = false;
}

/* An LjConsumer. */
static bool
keep_row(void *table, Datum *values, bool *nulls)
{
	return lj_key_is_void(((LjTable *) table)->key, nulls) ||
		   lj_table_append(table, values, nulls) != LJ_NO_ROW;
}

static bool
read_row(LjLoop *loop, Datum **values, bool **nulls)
{
	LjNode *node = loop->node;
	LjInput *input = &node->sides[LJ_LOOKUP];
	Size start;

	if (loop->next == loop->count && !loop->at_end)
	{
		CHECK_FOR_INTERRUPTS();
		loop->count = lj_input_read_many(input, loop->room);
		loop->next = 0;
		loop->at_end = loop->count == 0;
		loop->was_whole |= loop->at_end;
		loop->work += loop->count;
		loop->rows_read += loop->count;
		loop->longest_scan = Max(loop->longest_scan, loop->rows_read);
		node->report.stats.rows_fetched += loop->count;
	}
	if (loop->at_end)
		return false;
	start = (Size) loop->next++ * input->ncolumns;
	*values = &loop->room.values[start];
	*nulls = &loop->room.nulls[start];
	if (loop->keeps)
		loop->keeps = node->key->alternatives
						  ? lj_key_each_variant(node->key, PG_UINT32_MAX, *values, *nulls,
												keep_row, loop->table)
						  : keep_row(loop->table, *values, *nulls);
	return true;
}

/* Has a lookup row the current main row's key, or any of its keys? */
static bool
has_key(LjNode *node, const Datum *values, const bool *nulls)
{
	ExprContext *econtext = node->state.ss.ps.ps_ExprContext;
	LjArms *arms = node->sides[LJ_MAIN].arms;

	if (arms == NULL)
		return lj_key_equal(node->key, LJ_MAIN, node->pair.values, node->pair.nulls,
							LJ_LOOKUP, values, nulls);
	ResetExprContext(econtext);
	lj_move_values(lj_start_output(node), &node->sides[LJ_LOOKUP], values, nulls);
	return lj_arms_adopt_pair(arms, unconstify(Datum *, node->pair.values), econtext);
}

/* Starts on the current main row, as a prober does. */
void
lj_loop_open(LjLoop *loop, const Datum *keys, const bool *nulls)
{
	LjTable *table = loop->table;

	loop->candidate = lj_table_first(table, lj_table_find(table, LJ_MAIN, keys, nulls));
	loop->reads = loop->node->pair.last_probe && !lj_key_is_void(table->key, nulls);
	loop->restarts = !loop->keeps;
	loop->tried = 0;
	loop->work += loop->counts_probes;
}

/* A row of the table is put in the arrays that the caller passes. */
bool
lj_loop_next(LjLoop *loop, Datum **values, bool **nulls)
{
	if (loop->candidate != LJ_NO_ROW)
	{
		const LjLayout *layout = loop->table->layout;
		const LjRow *row = lj_table_resident(loop->table, loop->candidate);

		loop->candidate = lj_row_next(row);
		loop->work += loop->tried++ > 0;
		lj_row_deform(layout, row, layout->ncolumns, *values, *nulls);
		return true;
	}
	if (loop->reads && loop->restarts)
		restart_scan(loop);
	while (loop->reads && read_row(loop, values, nulls))
		if (has_key(loop->node, *values, *nulls))
			return true;
	return false;
}

bool
lj_loop_has_kept_all(const LjLoop *loop)
{
	return loop->keeps && loop->at_end;
}

/* What the loop has cost, or is sure to for the main rows that wait, in whole scans. */
double
lj_loop_scans(const LjLoop *loop)
{
	const LjNode *node = loop->node;
	const LjChunk *chunk = node->queue.head;
	double rows = (double) loop->longest_scan + 1;
	double coming = 0;

	if (!loop->was_whole)
		rows =
			Max(rows, lj_rows_for_cost(node->sides[LJ_LOOKUP].child->plan->total_cost));
	if (!lj_needs_any_match(node) && chunk != NULL)
		coming = (double) (chunk->count - chunk->position) /
				 Max(list_length(node->plan.arms), 1);
	return (double) loop->work / rows + coming;
}
