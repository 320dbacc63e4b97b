/*
 * named_side.c
 *		The prober for a named lookup, which has a mode and rows of its own.
 *
 * A main row's key goes to the child, a scan of the lookup, whose rows are its matches.
 * When the lookup lacks that key, it is shown those of the rows that are waiting, and
 * asks for them all.  A lookup that lies in memory and cannot change is probed in place
 * instead, a chunk at a time, like the table of the once mode.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"

#include "join/exec/node.h"
#include "named/fdw/fdw.h"
#include "named/rows/named.h"
#include "named/scan/snapshot.h"
#include "safety/expression.h"

/* What stands for each side in a join filter that is being searched for a point. */
#define LOOKUP_RELID 1
#define MAIN_RELID 2

struct LjNamedSide
{
	PlanState *scan;
	LjSnapshot *snap;	/* NULL under a plain EXPLAIN */
	LjConsumer consume; /* of the coming keys */
	void *consume_arg;
	Datum *values; /* a row of the child */
	bool *nulls;
	bool skims;		  /* does the join read only by-value columns of rows in place? */
	ExprState *point; /* at which the join filter looks in the lookup's ranges */
};

static bool
convert_key(void *arg, Datum *values, bool *nulls)
{
	LjNamedSide *named = arg;
	LjProbe probe;

	return !lj_scan_make_probe(named->scan, values, nulls, &probe) ||
		   named->consume(named->consume_arg, probe.values, probe.nulls);
}

static void
each_coming_key(void *arg, LjConsumer consume, void *consume_arg)
{
	LjNode *node = arg;

	node->named->consume = consume;
	node->named->consume_arg = consume_arg;
	lj_queue_each_row(node, convert_key, node->named);
}

static bool
source_is_within(LjNode *node, double rows)
{
	double known = lj_origin_rows(node->named->snap->access.lookup);

	return known >= 0 && known <= rows;
}

static bool
list_keys(void *arg, LjKeyList *keys)
{
	LjNode *node = arg;
	LjStash *main_rows = lj_drain_main_side(node, source_is_within);
	Datum *values;
	bool *nulls;
	LjProbe probe;

	while (main_rows != NULL && lj_stash_next_key(main_rows, &values, &nulls))
		if (lj_scan_make_probe(node->named->scan, values, nulls, &probe))
			lj_key_list_add(keys, &probe);
	return main_rows != NULL;
}

/* Makes the node take the lookup's columns straight from the rows of its store. */
static void
try_in_place(LjNode *node)
{
	LjInput *input = &node->sides[LJ_LOOKUP];
	LjTable *table = lj_scan_plain_table(input->child);

	if (table == NULL || lj_node_estate(node)->es_epq_active)
		return;
	for (int i = 0; i < input->nmoves; i++)
	{
		if (lj_scan_stored_column(input->child, input->attnos[input->moves[i].from]) < 0)
			return;
	}
	node->named->skims = lj_key_is_integer(table->key);
	for (LjMove *move = input->moves; move < input->moves + input->nmoves; move++)
	{
		move->from = lj_scan_stored_column(input->child, input->attnos[move->from]);
		node->named->skims &= table->layout->columns[move->from].cell != LJ_CELL_OFFSET;
	}
	input->layout = unconstify(LjLayout *, table->layout);
	node->probed.table = table;
	node->memory.peak = lj_snapshot_usage(node->named->snap).memory_bytes;
}

/* Main rows bound the keys to come.  Past their estimate, expect as many again. */
static void
update_outlook(LjNode *node)
{
	LjOutlook *outlook = &node->named->snap->access.outlook;
	double read = (double) node->queue.rows_read;
	double expected = Max(node->sides[LJ_MAIN].child->plan->plan_rows, 2 * read);

	outlook->may_stop = node->run.may_stop;
	outlook->keys = node->run.rescans ? -1
									  : (node->queue.ended ? read : expected) -
											(double) node->queue.rows_done;
}

static bool
advance(LjNode *node)
{
	LjChunk *chunk = lj_queue_head(node);
	LjSnapshot *snap = node->named->snap;

	if (chunk == NULL)
		return false;
	chunk->ready = chunk->count;
	if (node->probed.table == NULL)
		try_in_place(node);
	if (node->probed.table != NULL)
	{
		node->probed.table->skims = node->named->skims;
		lj_snapshot_check(snap);
		lj_probe_chunk(node, node->probed.table, chunk);
		lj_snapshot_count_probes(snap, chunk->groups, chunk->count);
		return true;
	}

	for (int i = 0; i < chunk->count; i++)
		chunk->groups[i] = LJ_ALONE;

	/* Reading may run any function, so it cannot wait until the lookup looks ahead. */
	if (lj_snapshot_mode(snap) == LJ_MODE_CACHED)
	{
		lj_queue_fill(node);
		update_outlook(node);
	}
	return true;
}

static void
open_row(LjNode *node, const Datum *keys, const bool *nulls)
{
	lj_scan_drive(node->named->scan, keys, nulls);
}

/* Adds to the node's figures what the lookup's have gained. */
static void
report_since(LjNode *node, LjStats before)
{
	LjSnapshot *snap = node->named->snap;
	const LjStats *now = &snap->access.lookup->counters->engine;
	LjStats *stats = &node->report.stats;
	LjUsage usage;

	/* reset_stats() has been called. */
	if (now->requests < before.requests || now->misses < before.misses)
		return;
	lj_report_misses(node, now->misses - before.misses);
	if (now->requests == before.requests && node->memory.peak > 0)
		return;
	stats->requests += now->requests - before.requests;
	stats->keys_sent += now->keys_sent - before.keys_sent;
	stats->rows_fetched += now->rows_fetched - before.rows_fetched;
	stats->rows_in_vain += now->rows_in_vain - before.rows_in_vain;
	stats->evictions += now->evictions - before.evictions;

	usage = lj_snapshot_usage(snap);
	node->memory.peak = Max(node->memory.peak, usage.memory_bytes);
	lj_report_disk(node, usage.disk_bytes);
	node->report.turned = snap->store != NULL;
}

static bool
next_match(LjNode *node, Datum **values, bool **nulls)
{
	LjNamedSide *named = node->named;
	LjStats before = named->snap->access.lookup->counters->engine;
	bool found = lj_input_next(&node->sides[LJ_LOOKUP], named->values, named->nulls);

	if (node->state.ss.ps.instrument != NULL)
		report_since(node, before);
	*values = named->values;
	*nulls = named->nulls;

	/* In a recheck, the scan returns the row that was joined, whatever the key is now. */
	return found && (!lj_node_estate(node)->es_epq_active ||
					 lj_key_equal(node->key, LJ_MAIN, node->pair.values, node->pair.nulls,
								  LJ_LOOKUP, named->values, named->nulls));
}

static void
do_nothing(LjNode *node)
{
}

static void
rescan(LjNode *node, bool changed)
{
	lj_snapshot_drop_preserved(node->named->snap);
}

static const LjProber prober = {advance,	open_row, next_match,
								do_nothing, rescan,	  do_nothing};

/* Has the lookup's columns refer to its attributes, and the others to the node's row. */
static Node *
separate_sides(Node *expression, LjNode *node)
{
	const LjInput *input = &node->sides[LJ_LOOKUP];
	Var *var;

	if (expression == NULL || !IsA(expression, Var))
		return expression_tree_mutator(expression, separate_sides, node);
	var = copyObject((Var *) expression);
	var->varno = MAIN_RELID;
	for (int i = 0; i < input->nmoves; i++)
	{
		Var *output;

		if (input->moves[i].to != var->varattno - 1)
			continue;
		output = (Var *) list_nth_node(TargetEntry, input->child->plan->targetlist,
									   input->attnos[input->moves[i].from])
					 ->expr;
		var->varno = LOOKUP_RELID;
		var->varattno = IsA(output, Var) ? output->varattno : InvalidAttrNumber;
		break;
	}
	return (Node *) var;
}

static const LjPoint *
find_point(void *arg)
{
	LjNode *node = arg;
	const LjInput *input = &node->sides[LJ_MAIN];
	TupleTableSlot *slot = ExecStoreAllNullTuple(node->output.target);
	NullableDatum value;

	for (int i = 0; i < input->nmoves; i++)
	{
		slot->tts_values[input->moves[i].to] = node->pair.values[input->moves[i].from];
		slot->tts_isnull[input->moves[i].to] = node->pair.nulls[input->moves[i].from];
	}
	value.value =
		ExecEvalExpr(node->named->point, node->state.ss.ps.ps_ExprContext, &value.isnull);
	return lj_scan_make_point(node->named->scan, node->named->point->expr, value);
}

/* Lets the lookup search for the join's point, or tell whether a duplicate lies there. */
static void
offer_point(LjNode *node)
{
	LjNamedSide *named = node->named;
	const LjDefinition *definition = &named->snap->access.lookup->shape.definition;
	Expr *point;

	if (node->pair.filter == NULL || definition->start < 0)
		return;
	point = lj_scan_find_point(
		named->scan, LOOKUP_RELID,
		(List *) separate_sides((Node *) node->pair.filter->expr, node));
	if (point == NULL || contain_subplans((Node *) point))
		return;
	named->point = ExecInitExpr(point, &node->state.ss.ps);
	named->snap->find_point = find_point;
	named->snap->find_point_arg = node;
	named->snap->probes_at_point = lj_may_test_ahead(point);
}

/* Takes over a node whose lookup side is a scan that waits for keys, and returns true. */
bool
lj_named_begin(LjNode *node)
{
	const LjInput *input = &node->sides[LJ_LOOKUP];
	LjNamedSide *named;

	if (!lj_scan_is_driven(input->child))
		return false;
	node->named = named = palloc0(sizeof(LjNamedSide));
	named->scan = input->child;
	named->snap = lj_scan_snapshot(named->scan);
	named->values = palloc(input->ncolumns * sizeof(Datum));
	named->nulls = palloc(input->ncolumns * sizeof(bool));

	node->plan.asked_mode = lj_scan_declared_mode(named->scan);
	node->plan.start_mode =
		node->plan.asked_mode == LJ_MODE_AUTO ? LJ_MODE_CACHED : node->plan.asked_mode;
	if (named->snap != NULL)
	{
		named->snap->access.coming = (LjKeyStream){each_coming_key, node};
		named->snap->list_keys = list_keys;
		named->snap->list_keys_arg = node;
		named->snap->access.outlook.keys = node->sides[LJ_MAIN].child->plan->plan_rows;
		node->plan.start_mode = lj_snapshot_mode(named->snap);
		offer_point(node);
	}
	node->prober = &prober;
	return true;
}
