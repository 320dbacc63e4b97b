/*
 * output.h
 *		Builds a row of the join from the current main row and a lookup row.
 */
#ifndef LJ_OUTPUT_OUTPUT_H
#define LJ_OUTPUT_OUTPUT_H

#include "join/exec/node.h"

static inline void
lj_move_values(TupleTableSlot *slot, const LjInput *input, const Datum *values,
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

/* The slot stays full from row to row, unless the parent has done something to it. */
static inline bool
lj_target_is_intact(const LjNode *node)
{
	return !(node->output.target->tts_flags & (TTS_FLAG_EMPTY | TTS_FLAG_SHOULDFREE));
}

static inline void
lj_refill_target(LjNode *node)
{
	if (unlikely(!lj_target_is_intact(node)))
		ExecStoreAllNullTuple(node->output.target);
}

/* Starts an output row with the main row's columns. */
static inline TupleTableSlot *
lj_start_output(LjNode *node)
{
	TupleTableSlot *slot = node->output.target;

	lj_refill_target(node);
	lj_move_values(slot, &node->sides[LJ_MAIN], node->pair.values, node->pair.nulls);
	return slot;
}

static pg_attribute_always_inline void
lj_output_row(LjNode *node, const LjRow *row)
{
	TupleTableSlot *slot = lj_start_output(node);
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
lj_output_unmatched(LjNode *node)
{
	TupleTableSlot *slot = lj_start_output(node);
	const LjInput *input = &node->sides[LJ_LOOKUP];

	for (int i = 0; i < input->nmoves; i++)
	{
		slot->tts_values[input->moves[i].to] = (Datum) 0;
		slot->tts_isnull[input->moves[i].to] = true;
	}
}

#endif
