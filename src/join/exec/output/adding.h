/*
 * adding.h
 *		Adds a join's rows straight into the groups of the Agg node above it.
 *
 * That node stays in the plan.  It checks rights, makes and spills groups, and computes
 * their results.  The join returns it the first row of each group, sees which states that
 * row went to, and advances those itself for the group's later rows.  Rows keep their
 * order, and any row may be returned instead, so adding up can start or stop at any time.
 */
#ifndef LJ_OUTPUT_ADDING_H
#define LJ_OUTPUT_ADDING_H

#include "executor/nodeAgg.h"

#include "join/exec/node.h"

/* Some gathered rows, of which those at the picked places count. */
typedef struct LjPicked
{
	const Datum *values;
	const bool *nulls;
	const uint16 *places;
	int count;
} LjPicked;

/* A value for each picked row, "stride" apart by its place. */
typedef struct LjVector
{
	const Datum *values;
	const bool *nulls;
	Size stride;
} LjVector;

/* What the parts of the work share.  It lasts for one scan at most. */
typedef struct LjAdding
{
	LjNode *node;
	AggState *agg;
	MemoryContext scratch; /* the Agg node's, for one row */
	int calls;			   /* of functions, that the operands make for each row */

	/* For what grows.  It lies within another budget of the join, and counts there. */
	LjMemory memory;
	LjMemory *lender;
} LjAdding;

typedef struct LjOperand LjOperand;

/* operand.c */
extern LjOperand *lj_operand_create(LjAdding *adding, Expr *expr);
extern LjVector lj_operand_compute(LjAdding *adding, LjOperand *operand, LjPicked rows);

/* transition.c */
extern List *lj_transitions_create(LjAdding *adding);
extern void lj_advance_by_column(LjAdding *adding, const List *transitions, LjPicked rows,
								 const AggStatePerGroup *groups);
extern void lj_advance_by_row(LjAdding *adding, LjPicked rows,
							  const AggStatePerGroup *groups);

/* Sets the limit to what can be had now, and returns how much of that is free. */
static inline Size
lj_adding_room(LjAdding *adding)
{
	const LjQueue *queue = &adding->node->queue;
	Size room = lj_memory_room(adding->lender);
	Size limit = lj_memory_used(&adding->memory) + room - Min(room, queue->chunk_limit);

	adding->memory.limit =
		adding->lender == &queue->memory ? Min(limit, queue->memory.limit / 4) : limit;
	return lj_memory_room(&adding->memory);
}

/* Call it after each call of a function, which may have detoasted a large value. */
static inline void
lj_adding_tidy(const LjAdding *adding)
{
	if (!adding->scratch->isReset)
		MemoryContextReset(adding->scratch);
	CHECK_FOR_INTERRUPTS();
}

#endif
