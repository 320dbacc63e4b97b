/*
 * main_side.h
 *		Reads the main side of a join: ahead, in chunks, and no more than is needed.
 */
#ifndef LJ_INPUT_MAIN_SIDE_H
#define LJ_INPUT_MAIN_SIDE_H

#include "join/exec/input/leash.h"
#include "lookup/progress.h"
#include "store/dense.h"
#include "store/stash.h"

#define LJ_MAX_BORROWED 64

/* Main rows that have been read, and copied. */
typedef struct LjChunk
{
	struct LjChunk *next;
	int count;
	int ready;	  /* the rows before this one have their groups */
	int position; /* of the next row to join */
	int taken;	  /* from the main side, which count as progress when it leaves */
	Datum *values;
	bool *nulls;
	const LjDense *dense; /* if set, the groups are its entries, and must be gathered */
	bool is_mixed;		  /* with rows that cannot be gathered? */
	LjRef *groups; /* of node->table, or LJ_NO_ROW, or LJ_ALONE to ask the prober */

	/* For the prober: zero in a new chunk. */
	uint64 epoch;
	uint64 generation;

	uint64 borrowed; /* a bit for each column that points into a table which lasts */
	uint64 partly_borrowed; /* the same, in any of the rows */
	char *data;				/* other by-reference values */
	Size data_size;
	Size data_used;
	List *overflow; /* those of the last rows that did not fit */
} LjChunk;

/* The chunks that are waiting to be joined. */
typedef struct LjQueue
{
	LjMemory memory;
	LjChunk *head;
	LjChunk *tail;
	LjChunk *spare;
	int capacity;	/* rows in a chunk */
	Size data_size; /* for the next chunk */
	Size chunk_limit;
	uint64 rows_read; /* in this scan */
	uint64 rows_done; /* in the chunks that have left */
	bool ended;
	bool wide; /* did the last chunk cost more than it saved? */
	LjProgress progress;

	/* Where the plan may stop early. */
	LjLeash *leash;	  /* on the main side */
	LjLeash *held_by; /* that of the node above, if it reads this one ahead */

	LjStash *backlog; /* main rows that come before the child's next: see drain.c */
	bool drained;	  /* has the child none left? */

	/* If set, the queue stays empty for the rest of the scan, and this is the one row. */
	bool passing;
	Datum *values;
	bool *nulls;
} LjQueue;

/* A node's place among lookup joins that are each other's main side. */
typedef struct LjChain
{
	struct LjOutputColumn
		*columns;	  /* where each main column comes from in the join below */
	LjNode *follower; /* the join above, which reads this one so */
} LjChain;

typedef struct LjSkipper LjSkipper;

/* Gets some rows, good until the next call.  Returns how many, or 0 at the end. */
typedef int (*LjReadRows)(void *arg, LjRows rows);

/* Is the lookup side known to have no more than this many rows? */
typedef bool (*LjSizeTest)(LjNode *node, double rows);

/* queue.c */
extern void lj_queue_init(LjNode *node, Size limit);
extern void lj_queue_yield_memory(LjNode *node);
extern LjStash *lj_node_stash(LjNode *node, LjSide side);
extern void lj_queue_reset(LjQueue *queue);
extern LjChunk *lj_queue_current(LjQueue *queue);
extern LjChunk *lj_queue_head(LjNode *node);
extern bool lj_queue_has_row(LjNode *node);
extern bool lj_queue_can_go_on(LjNode *node);
extern LjChunk *lj_queue_read(LjNode *node);
extern void lj_queue_fill(LjNode *node);
extern bool lj_queue_each_row(const LjNode *node, LjConsumer consume, void *arg);
extern LjChunk *lj_queue_read_from(LjNode *node, LjReadRows read, void *arg);

/* drain.c */
extern bool lj_can_drain(const LjNode *node);
extern bool lj_drain_ahead(LjNode *node, double rows);
extern LjStash *lj_drain_main_side(LjNode *node, LjSizeTest lookup_is_within);

/* chain.c */
extern void lj_chain_init(LjNode *node);
extern int lj_chain_origin(const LjNode *node, int column, const LjNode *lower);
extern bool lj_chain_has_keys_in(const LjNode *node, const LjNode *lower);
extern LjInput *lj_chain_key_input(LjNode *node, int *first_column);
extern int lj_chain_read(LjNode *node, LjRows rows, uint64 *borrowed);

/* arm_probes.c */
extern void lj_arms_init(LjNode *node);
extern void lj_arms_rescan(LjArms *arms);
extern bool lj_arms_is_last(const LjArms *arms, const Datum *values);
extern bool lj_arms_start_row(LjArms *arms, const Datum *values, bool *is_last);
extern bool lj_arms_claim_pair(LjArms *arms, const Datum *values, ExprContext *econtext);
extern bool lj_arms_adopt_pair(LjArms *arms, Datum *values, ExprContext *econtext);

/* sift_main.c */
extern void lj_sift_prepare(LjNode *node);
extern void lj_sift_main_side(LjNode *node, LjTable *table);

/* skip.c */
extern void lj_skip_partitions(LjNode *node, LjTable *table);
extern void lj_skip_nothing(LjNode *node);

/* hidden_rows.c */
extern bool lj_chain_may_hide_rows(const LjNode *node);
extern bool lj_may_hide_rows(const EState *estate);

/* Has the head a row left whose group is known? */
static inline bool
lj_queue_is_ready(const LjQueue *queue)
{
	return queue->head != NULL && queue->head->position < queue->head->ready;
}

#endif
