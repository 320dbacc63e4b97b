/*
 * exec.c
 *		Pairs main rows with their matches, and returns the join's rows.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/node.h"

static inline void
move_values(TupleTableSlot *slot, const LjInput *input, const Datum *values,
			const bool *nulls)
{
	Datum *to_values = slot->tts_values;
	bool *to_nulls = slot->tts_isnull;

	for (const LjMove *move = input->moves, *end = move + input->nmoves; move < end;
		 move++)
	{
		LjMove column = *move;

		to_values[column.to] = values[column.from];
		to_nulls[column.to] = nulls[column.from];
	}
}

/* Starts an output row with the main row's columns. */
static inline TupleTableSlot *
start_output(LjNode *node)
{
	TupleTableSlot *slot = node->target;

	/* The slot stays full from row to row, unless the parent has done something to it. */
	if (unlikely(slot->tts_flags & (TTS_FLAG_EMPTY | TTS_FLAG_SHOULDFREE)))
		ExecStoreAllNullTuple(slot);
	move_values(slot, &node->sides[LJ_MAIN], node->main_values, node->main_nulls);
	return slot;
}

static pg_attribute_always_inline void
output_row(LjNode *node, const LjRow *row)
{
	TupleTableSlot *slot = start_output(node);
	const LjInput *input = &node->sides[LJ_LOOKUP];
	const LjLayout *layout = input->layout;
	Datum *to_values = slot->tts_values;
	bool *to_nulls = slot->tts_isnull;

	for (const LjMove *move = input->moves, *end = move + input->nmoves; move < end;
		 move++)
	{
		LjMove column = *move;

		to_values[column.to] = lj_row_value(layout, row, column.from);
		to_nulls[column.to] = lj_row_is_null(layout, row, column.from);
	}
}

static inline void
output_unmatched(LjNode *node)
{
	TupleTableSlot *slot = start_output(node);
	const LjInput *input = &node->sides[LJ_LOOKUP];

	for (int i = 0; i < input->nmoves; i++)
	{
		slot->tts_values[input->moves[i].to] = (Datum) 0;
		slot->tts_isnull[input->moves[i].to] = true;
	}
}

/* Makes a chunk's next row the current main row, and returns its group. */
static pg_attribute_always_inline LjRef
take_main_row(LjNode *node, LjChunk *chunk)
{
	Size start = (Size) chunk->position * node->sides[LJ_MAIN].ncolumns;

	node->main_values = &chunk->values[start];
	node->main_nulls = &chunk->nulls[start];
	return chunk->groups[chunk->position++];
}

/* Moves on to the next main row, or returns false after the last. */
static bool
start_row(LjNode *node)
{
	LjChunk *chunk = node->queue.head;
	LjRef group;

	if (chunk == NULL || chunk->position == chunk->ready)
	{
		MemoryContext old = MemoryContextSwitchTo(lj_node_estate(node)->es_query_cxt);
		bool more;

		if (unlikely(!node->started))
			lj_node_start(node);
		more = node->prober->advance(node);
		MemoryContextSwitchTo(old);
		if (!more)
			return false;
		chunk = node->queue.head;
	}

	group = take_main_row(node, chunk);
	node->joining = true;
	node->matched = false;
	node->next_match = LJ_NO_ROW;
	if (group == LJ_ASK)
	{
		node->prober->open(node, node->main_values, node->main_nulls);
		node->streaming = true;
	}
	else if (group != LJ_NO_ROW)
		node->next_match = lj_table_resident(node->table, group)->next;
	return true;
}

/* Is done with the current main row, whatever matches it has left. */
void
lj_node_end_row(LjNode *node)
{
	node->joining = false;
	if (node->streaming)
	{
		node->streaming = false;
		node->prober->close(node);
	}
}

/* Builds the current main row's next pair, if it has one. */
static inline bool
output_next_pair(LjNode *node)
{
	Datum *values;
	bool *nulls;

	if (node->next_match != LJ_NO_ROW)
	{
		const LjRow *row = lj_table_resident(node->table, node->next_match);

		node->next_match = lj_row_next(row);
		output_row(node, row);
		return true;
	}
	if (!node->streaming || (node->matched && node->single_match) ||
		!node->prober->next(node, &values, &nulls))
		return false;
	move_values(start_output(node), &node->sides[LJ_LOOKUP], values, nulls);
	return true;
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
		if (node->matched || !lj_keeps_unmatched(node))
			return false;
		output_unmatched(node);
		return true;
	}
	if (!ExecQual(node->join_filter, econtext))
	{
		InstrCountFiltered2(node, 1);
		return false;
	}

	/* A stream is closed by the next step, since this row's values point into it. */
	node->matched = true;
	if (node->single_match)
		node->next_match = LJ_NO_ROW;
	if (node->next_match == LJ_NO_ROW && !node->streaming)
		node->joining = false;
	return node->join_type != JOIN_ANTI;
}

static pg_noinline TupleTableSlot *
join_rows(LjNode *node)
{
	PlanState *state = &node->state.ss.ps;
	ExprContext *econtext = state->ps_ExprContext;

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		if (!node->joining && !start_row(node))
			return NULL;
		if (!join_step(node, econtext))
			continue;
		if (node->direct)
			return node->target;
		if (ExecQual(state->qual, econtext))
			return state->ps_ProjInfo ? ExecProject(state->ps_ProjInfo) : node->target;
		InstrCountFiltered1(node, 1);
	}
}

TupleTableSlot *
lj_node_exec(CustomScanState *state)
{
	LjNode *node = (LjNode *) state;
	LjChunk *chunk = node->queue.head;

	/* The common case, in short: no filter, no expression, and a key with one row. */
	if (node->direct && !node->joining && chunk && chunk->position < chunk->ready &&
		chunk->groups[chunk->position] > LJ_MAX_MARK && node->join_type != JOIN_ANTI)
	{
		LjRef group = chunk->groups[chunk->position];
		const LjRow *row = lj_table_resident(node->table, group);

		if (row->next == group)
		{
			take_main_row(node, chunk);
			output_row(node, row);
			return node->target;
		}
	}
	return join_rows(node);
}
