/*
 * prefetch.h
 *		Tells the calls of get() and its kin which keys their statement comes to next.
 */
#ifndef LJ_SQL_PREFETCH_H
#define LJ_SQL_PREFETCH_H

#include "nodes/execnodes.h"

#include "named/rows/holding.h"

/* Knows the arguments that one call is sure to get, from rows that a plan node holds. */
typedef struct LjPrefetch
{
	Oid relid;		  /* of the lookup */
	List *types;	  /* of the arguments after the first */
	List *neighbours; /* lookups that are probed early when the node reads ahead */
	ExprContext *econtext;

	/* Gives the first coming arguments or the next, in econtext; false at the end. */
	bool (*next)(void *arg, bool first, NullableDatum *args);
	void *arg;
	bool *wanted; /* is set when a key was missing, and the node may read ahead */
} LjPrefetch;

/* The "find_missing" of a call in a function or a loop: see correlated/loops/. */
extern bool (*lj_find_by_guessing)(LjAccess *access, const LjProbe *probe,
								   LjMatches *matches);

extern bool lj_takes_batches(const LjSource *source);
extern bool lj_is_probe(const Node *node);
extern Oid lj_probed_lookup(const FuncExpr *call);
extern int lj_prefetch_batch_size(Oid relid);
extern void lj_prefetch_register(EState *estate, LjPrefetch prefetch);
extern LjAccess *lj_prefetching_access(LjNamed *lookup, const FmgrInfo *call);

#endif
