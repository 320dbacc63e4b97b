/*
 * pair.h
 *		Pairs main rows with their matches, and makes the rows of the join.
 */
#ifndef LJ_OUTPUT_PAIR_H
#define LJ_OUTPUT_PAIR_H

#include "join/exec/input/input.h"

typedef enum LjRowState
{
	LJ_ROW_DONE,	 /* the next call takes another main row */
	LJ_ROW_IN_TABLE, /* its matches lie in the probed table, from next_match on */
	LJ_ROW_STREAMING /* they come from the prober, which must be told when to stop */
} LjRowState;

/* The main row that is being joined. */
typedef struct LjPairing
{
	LjRowState state;
	const Datum *values;
	const bool *nulls;
	LjRef next_match;
	bool matched;
	bool last_probe; /* of its row, which has several only with arms */

	/* For ranges.c. */
	bool in_tree;	 /* does an interval tree give its matches? */
	uint64 rejected; /* by the join filter */
	uint64 accepted;

	/* The same for every row. */
	bool single_match;
	ExprState *filter;
	bool tests_arms_first; /* before that, which then runs once for each pair? */
} LjPairing;

/* Where a column of a node's output comes from. */
typedef struct LjOutputColumn
{
	LjSide side;
	const LjMove *move; /* which changes when a named lookup is first read in place */
} LjOutputColumn;

/* For a join below an Agg node: see adding.h. */
typedef struct LjAddUp
{
	bool knows_parent;
	AggState *agg; /* that parent, if the rows might be added up for it */

	/* In this scan. */
	uint64 rows; /* that have been gathered */
	struct LjAdder *adder;
	bool has_rows; /* is that still at work on some? */
} LjAddUp;

typedef struct LjOutput
{
	TupleTableSlot *target; /* where rows are built */
	bool direct; /* is that the result slot, so that they need no projection? */

	/* Rows that have been gathered, and wait to be returned. */
	LjRows left;
	int ncolumns;
	LjRows room; /* none until it is first needed */
	LjOutputColumn *columns;
	LjAddUp add_up;
} LjOutput;

/* pair.c */
extern TupleTableSlot *lj_node_exec(CustomScanState *state);
extern void lj_node_end_row(LjNode *node);

/* add_up.c */
extern void lj_add_up_offer(LjNode *node);
extern void lj_add_up(LjNode *node);
extern void lj_add_up_forget(LjNode *node);

/* gather.c */
extern bool lj_find_output_column(const LjNode *node, int attno, LjOutputColumn *column);
extern int lj_gather(LjNode *node, const LjOutputColumn *columns, int ncolumns,
					 LjRows rows);

#endif
