/*
 * pair.c
 *		Pairs main rows with their matches, and returns the join's rows.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/exec/output/output.h"
#include "join/exec/probe/ranges.h"

/* Rows are gathered if so many are ready, and up to so many values at a time. */
#define LEAST_GATHERED 16
#define GATHERED_VALUES 1024

/* Makes a chunk's next row the current main row, and returns its group. */
static pg_attribute_always_inline LjRef
take_main_row(LjNode *node, LjChunk *chunk)
{
	Size start = (Size) chunk->position * node->sides[LJ_MAIN].ncolumns;

	Assert(chunk->position < chunk->ready && chunk->ready <= chunk->count);
	node->pair.values = &chunk->values[start];
	node->pair.nulls = &chunk->nulls[start];
	return chunk->groups[chunk->position++];
}

static pg_noinline bool
advance(LjNode *node)
{
	if (unlikely(node->phase == LJ_NODE_NEW))
	{
		MemoryContext old = MemoryContextSwitchTo(lj_node_estate(node)->es_query_cxt);

		lj_node_start(node);
		MemoryContextSwitchTo(old);
	}
	return lj_queue_can_go_on(node) && lj_node_advance(node);
}

/* Moves on to the next main row and gets its group, or returns false after the last. */
static pg_attribute_always_inline bool
next_main_row(LjNode *node, LjRef *group)
{
	LjQueue *queue = &node->queue;

	if (!queue->passing)
		*group = take_main_row(node, queue->head);
	else if (lj_queue_pass(node))
	{
		node->pair.values = queue->values;
		node->pair.nulls = queue->nulls;
		*group = lj_table_find(node->probed.table, LJ_MAIN, queue->values, queue->nulls);
	}
	else
		return false;
	return true;
}

/* Prepares to pair the current main row with its matches. */
static inline void
start_row(LjNode *node, LjRef group)
{
	LjArms *arms = node->sides[LJ_MAIN].arms;

	if (likely(arms == NULL) ||
		lj_arms_start_row(arms, node->pair.values, &node->pair.last_probe))
		node->pair.matched = false;
	else if (node->pair.matched && node->pair.single_match)
		group = LJ_NO_ROW;
	Assert(node->pair.state == LJ_ROW_DONE);
	node->pair.state = LJ_ROW_IN_TABLE;
	node->pair.next_match = LJ_NO_ROW;
	if (group == LJ_ALONE)
	{
		node->prober->open(node, node->pair.values, node->pair.nulls);
		node->pair.state = LJ_ROW_STREAMING;
	}
	else if (group != LJ_NO_ROW)
		node->pair.next_match = lj_first_candidate(node, node->probed.table, group);
}

/* Is done with the current main row, whatever matches it has left. */
void
lj_node_end_row(LjNode *node)
{
	bool was_streaming = node->pair.state == LJ_ROW_STREAMING;

	node->pair.state = LJ_ROW_DONE;
	if (was_streaming)
		node->prober->close(node);
}

/* Builds the current main row's next pair, if it has one. */
static inline bool
output_next_pair(LjNode *node)
{
	Datum *values;
	bool *nulls;

	if (node->pair.next_match != LJ_NO_ROW)
	{
		const LjRow *row = lj_table_resident(node->probed.table, node->pair.next_match);

		node->pair.next_match = lj_next_candidate(node, row);
		lj_output_row(node, row);
		return true;
	}
	if (node->pair.state != LJ_ROW_STREAMING ||
		(node->pair.matched && node->pair.single_match) ||
		!node->prober->next(node, &values, &nulls))
		return false;
	lj_move_values(lj_start_output(node), &node->sides[LJ_LOOKUP], values, nulls);
	return true;
}

static inline bool
belongs_to_arm(LjNode *node, ExprContext *econtext)
{
	return lj_arms_claim_pair(node->sides[LJ_MAIN].arms, node->pair.values, econtext);
}

/*
 * Takes one step with the current main row.  Returns true if that built a row of the
 * join.
 */
static inline bool
join_step(LjNode *node, ExprContext *econtext)
{
	if (!output_next_pair(node))
	{
		lj_node_end_row(node);
		if (node->pair.matched || !node->pair.last_probe || !lj_keeps_unmatched(node))
			return false;
		lj_output_unmatched(node);
		return true;
	}
	if (unlikely(node->pair.tests_arms_first) && !belongs_to_arm(node, econtext))
		return false;
	if (!ExecQual(node->pair.filter, econtext))
	{
		InstrCountFiltered2(node, 1);
		node->pair.rejected++;
		return false;
	}
	if (unlikely(node->plan.arms != NIL) && !node->pair.tests_arms_first &&
		!belongs_to_arm(node, econtext))
		return false;

	/* A stream is closed by the next step, since this row's values point into it. */
	node->pair.matched = true;
	node->pair.accepted++;
	if (node->pair.single_match)
		node->pair.next_match = LJ_NO_ROW;
	if (node->pair.next_match == LJ_NO_ROW && node->pair.state == LJ_ROW_IN_TABLE)
		node->pair.state = LJ_ROW_DONE;
	return node->plan.join_type != JOIN_ANTI;
}

/* Returns the current main row's next row of the join, or NULL if it has no more. */
static pg_noinline TupleTableSlot *
join_row(LjNode *node)
{
	PlanState *state = &node->state.ss.ps;
	ExprContext *econtext = state->ps_ExprContext;

	while (node->pair.state != LJ_ROW_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		if (!join_step(node, econtext))
			continue;
		if (node->output.direct)
			return node->output.target;
		if (ExecQual(state->qual, econtext))
			return state->ps_ProjInfo ? ExecProject(state->ps_ProjInfo)
									  : node->output.target;
		InstrCountFiltered1(node, 1);
	}
	return NULL;
}

/* For ready rows.  A follower mostly gathers for itself. */
static inline bool
can_gather(const LjNode *node)
{
	const LjChunk *chunk = node->queue.head;

	return chunk->dense != NULL ||
		   (node->output.direct && !chunk->is_mixed &&
			chunk->ready - chunk->position >= LEAST_GATHERED &&
			node->chain.follower == NULL && node->plan.arms == NIL);
}

static void
prepare_output(LjNode *node)
{
	MemoryContext context = lj_node_estate(node)->es_query_cxt;
	LjOutput *output = &node->output;
	Size ncolumns = node->output.target->tts_tupleDescriptor->natts;
	int count = (int) Min(GATHERED_VALUES / (ncolumns + 1) + 1, LJ_PROBE_BATCH);

	output->ncolumns = (int) ncolumns;
	output->room = (LjRows){MemoryContextAlloc(context, count * ncolumns * sizeof(Datum)),
							MemoryContextAlloc(context, count * ncolumns), count};
	output->columns = MemoryContextAlloc(context, ncolumns * sizeof(LjOutputColumn));
	for (int i = 0; i < ncolumns; i++)
		if (!lj_find_output_column(node, i, &output->columns[i]))
			elog(ERROR, "column %d of a lookup join comes from neither side", i + 1);
}

static void
gather_output(LjNode *node)
{
	LjOutput *output = &node->output;
	LjChunk *chunk = node->queue.head;
	int start = chunk->position;

	if (output->room.count == 0)
		prepare_output(node);
	output->left = output->room;
	output->left.count = lj_gather(node, output->columns, output->ncolumns, output->room);
	chunk->is_mixed = chunk->position - start < LEAST_GATHERED;
	lj_add_up_offer(node);
}

static pg_attribute_always_inline TupleTableSlot *
return_gathered(LjNode *node)
{
	LjRows rows = node->output.left;
	int ncolumns = node->output.ncolumns;
	TupleTableSlot *slot = node->output.target;
	Datum *values = slot->tts_values;
	bool *nulls = slot->tts_isnull;

	for (int i = 0; i < ncolumns; i++)
	{
		values[i] = rows.values[i];
		nulls[i] = rows.nulls[i];
	}
	lj_heap_prefetch();
	node->output.left =
		(LjRows){rows.values + ncolumns, rows.nulls + ncolumns, rows.count - 1};
	return slot;
}

static pg_noinline TupleTableSlot *
next_row(LjNode *node)
{
	TupleTableSlot *slot;
	LjRef group;

	while (node->pair.state == LJ_ROW_DONE || (slot = join_row(node)) == NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (node->output.left.count > 0)
		{
			lj_refill_target(node);
			return return_gathered(node);
		}
		if (node->output.add_up.has_rows)
		{
			lj_add_up(node);
			continue;
		}
		if (!node->queue.passing && !lj_queue_is_ready(&node->queue) && !advance(node))
			return NULL;
		if (!node->queue.passing && can_gather(node))
		{
			gather_output(node);
			continue;
		}
		if (!next_main_row(node, &group))
			return NULL;

		/* The common cases, in short: no match, or one that needs no expression. */
		if (group == LJ_NO_ROW && !lj_keeps_unmatched(node))
			continue;
		if (group > LJ_MAX_MARK && node->output.direct &&
			node->plan.join_type != JOIN_ANTI)
		{
			const LjRow *row = lj_table_resident(node->probed.table, group);

			if (row->next == group)
			{
				lj_output_row(node, row);
				return node->output.target;
			}
		}
		start_row(node, group);
	}
	return slot;
}

TupleTableSlot *
lj_node_exec(CustomScanState *state)
{
	LjNode *node = (LjNode *) state;

	if (node->output.left.count > 0 && lj_target_is_intact(node) &&
		!INTERRUPTS_PENDING_CONDITION())
		return return_gathered(node);
	return next_row(node);
}
