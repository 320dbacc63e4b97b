/*
 * input.h
 *		Reads the rows of one side of a join from its child.
 */
#ifndef LJ_INPUT_INPUT_H
#define LJ_INPUT_INPUT_H

#include "join/exec/input/heap_pages.h"
#include "store/row.h"

/* Copies a column of one side's rows to a column of the output. */
typedef struct LjMove
{
	int from;
	int to;
} LjMove;

typedef struct LjNode LjNode;
typedef struct LjArms LjArms;

/* One side of the join.  Its rows are the keys, then the other needed columns. */
typedef struct LjInput
{
	PlanState *child;
	LjHeap *heap;	 /* set if rows can be taken from the child's pages */
	LjHeap **heaps;	 /* or from the pages of an Append's plans */
	LjSieves sieves; /* for the rows of those pages */
	List *filters;	 /* and of these: see scan_filter.c */
	bool has_sought_filters;
	int ncolumns;
	Oid *types;
	LjLayout *layout;
	int *scan_columns; /* which each column is, counted from this side's first; or -1 */
	int *attnos;	   /* the same, as an index into the child's output */
	int last_attno;	   /* how much of the child's output is needed */
	LjMove *moves;
	int nmoves;

	/* For a main side that has several probes for each row: see arm_probes.c. */
	LjArms *arms;
	bool (*read_probe)(struct LjInput *input, Datum *values, bool *nulls);

	/* If any key is an expression: what it takes to evaluate that. */
	ExprState **key_exprs;
	int nkeys;
	uint32 strict_keys; /* a bit for each that matches nothing if it is NULL */
	ExprContext *econtext;
	LjMove *key_inputs; /* from the child's output to the scan tuple */
	int nkey_inputs;
	TupleTableSlot *peeked; /* the child's first row, while its keys can wait */
} LjInput;

/* columns.c */
extern void lj_inputs_init(LjNode *node);
extern ExprContext *lj_create_scan_context(LjNode *node);

/* scan_filter.c */
extern bool lj_input_can_sift(LjInput *input);
extern void lj_input_sift(LjInput *input, LjSieve *sieve, int column, uint64 *dropped);

/*
 * Evaluates the keys that are expressions, for a row of the side's child.  Like a Hash
 * Join, it stops at a NULL that rules out a match: a later key might fail on that row.
 */
static inline void
lj_input_compute_keys(LjInput *input, const Datum *child_values, const bool *child_nulls,
					  Datum *values, bool *nulls)
{
	TupleTableSlot *scan = input->econtext->ecxt_scantuple;
	bool is_void = false;

	ResetExprContext(input->econtext);
	for (int i = 0; i < input->nkey_inputs; i++)
	{
		LjMove move = input->key_inputs[i];

		scan->tts_values[move.to] = child_values[move.from];
		scan->tts_isnull[move.to] = child_nulls[move.from];
	}
	for (int i = 0; i < input->nkeys; i++)
	{
		if (input->key_exprs[i] != NULL && is_void)
		{
			values[i] = (Datum) 0;
			nulls[i] = true;
		}
		else if (input->key_exprs[i] != NULL)
			values[i] = ExecEvalExprSwitchContext(input->key_exprs[i], input->econtext,
												  &nulls[i]);
		is_void |= nulls[i] & (input->strict_keys >> i);
	}
}

/* Reads a side's next row from its child.  The values are good until the next call. */
static inline bool
lj_input_read(LjInput *input, Datum *pg_restrict values, bool *pg_restrict nulls)
{
	TupleTableSlot *slot = input->peeked ? input->peeked : ExecProcNode(input->child);

	input->peeked = NULL;
	if (TupIsNull(slot))
		return false;
	slot_getsomeattrs(slot, input->last_attno);
	for (int i = 0; i < input->ncolumns; i++)
	{
		int attno = input->attnos[i];

		if (likely(attno >= 0))
		{
			values[i] = slot->tts_values[attno];
			nulls[i] = slot->tts_isnull[attno];
		}
	}
	if (unlikely(input->key_exprs != NULL))
		lj_input_compute_keys(input, slot->tts_values, slot->tts_isnull, values, nulls);
	return true;
}

static inline bool
lj_input_next(LjInput *input, Datum *values, bool *nulls)
{
	return unlikely(input->arms != NULL) ? input->read_probe(input, values, nulls)
										 : lj_input_read(input, values, nulls);
}

/* Looks for ways to take the child's rows from its pages. */
static inline void
lj_input_find_pages(LjInput *input)
{
	input->heap = input->child->qual == NULL
					  ? lj_heap_create(input->child, input->attnos, input->ncolumns)
					  : NULL;

	input->heaps = lj_heaps_create(input->child, input->attnos, input->ncolumns);
}

/* Can lj_input_read_many() get more than one row? */
static inline bool
lj_input_has_pages(const LjInput *input)
{
	return input->heap != NULL || input->heaps != NULL;
}

/* Gets at least one row, or returns 0 after the last. */
static inline int
lj_input_read_many(LjInput *input, LjRows rows)
{
	LjHeap *heap =
		input->heaps ? lj_current_heap(input->heaps, input->child) : input->heap;
	int count = heap != NULL ? lj_heap_read(heap, rows, &input->sieves) : 0;

	return count > 0 ? count : lj_input_next(input, rows.values, rows.nulls);
}

#endif
