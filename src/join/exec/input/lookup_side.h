/*
 * lookup_side.h
 *		Reads the lookup side of a join, by requests or through its child plan.
 */
#ifndef LJ_INPUT_LOOKUP_SIDE_H
#define LJ_INPUT_LOOKUP_SIDE_H

#include "join/exec/input/input.h"
#include "lookup/lookup.h"

typedef struct LjLookupInput
{
	bool loads_by_request; /* and not through the child? */
	bool child_was_read;
	bool share_was_read; /* the child that gives a parallel worker its share? */
	List *params;		 /* of the requests, as ExprStates */

	/* A filter that requests lack, for the rows that they bring. */
	ExprState *held_filter;
	ExprContext *held_context;
	LjMove *held_inputs; /* from such a row to that scan tuple */
	int nheld_inputs;

	LjStash *preserved;	   /* the rows as they were before a remote write */
	bool preserved_by_key; /* only those of the main side's keys? */
	bool for_one_scan; /* does what is held or pruned suit only this scan's main rows? */
} LjLookupInput;

/* lookup_side.c */
extern int lj_side_child_flags(LjNode *node, int eflags);
extern void lj_side_init(LjNode *node);
extern void lj_side_start_narrowing(LjNode *node);
extern void lj_side_preserve(LjNode *node);
extern void lj_side_drop_preserved(LjNode *node);
extern void lj_side_begin_load(LjNode *node, LjWait *wait, LjProgress *progress,
							   double total);
extern void lj_side_load(LjNode *node, LjLoad *load);
extern void lj_side_read_share(void *arg, LjConsumer consume, void *consume_arg);

/* params.c */
extern void lj_params_bind(LjNode *node);
extern void lj_params_unbind(LjNode *node);
extern bool lj_params_may_dangle(const LjNode *node);

/* prune.c */
extern Oid lj_leaf_table(const Query *leaf);
extern Oid lj_only_table_of(PlanState *state);
extern List *lj_surviving_leaves(const LjNode *node);
extern void lj_prune_leaves(LjNode *node);
extern void lj_prune_unowned(LjNode *node, LjStash *keys);
extern void lj_prune_undo(LjNode *node);

/* sift_load.c */
extern bool lj_has_keys_worth_a_scan(LjNode *node);
extern LjTable *lj_few_main_rows(LjNode *node, bool may_read);
extern bool lj_sift_lookup_side(LjNode *node, LjSieve *sieve);

#endif
