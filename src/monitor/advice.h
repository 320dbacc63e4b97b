/*
 * advice.h
 *		What lookupjoin.advise() says of a foreign table, and the parts that work it out.
 */
#ifndef LJ_MONITOR_ADVICE_H
#define LJ_MONITOR_ADVICE_H

#include "join/exec/node.h"

#define LJ_LOAD_IS_CHEAPER "loading it is expected to cost less than asking for the keys"
#define LJ_KEY_STAYS_HERE "its condition on the outer row cannot be sent"

typedef enum LjRead
{
	LJ_READ_UNSAID,
	LJ_READ_WHOLE,
	LJ_READ_BY_KEY,
	LJ_READ_TOTALS,
	LJ_READ_LIMITED
} LjRead;

typedef struct LjAdvice
{
	LjRead read;
	const char *reason;
	const char *hint;		/* NULL for the one that goes with the reason */
	const LjSource *source; /* of the join that gives it */
	Oid culprit;			/* the table that the reason is about, if it is another */
	bool repeats;			/* is it read whole for each outer row? */
} LjAdvice;

/* Where in a plan a node is. */
typedef struct LjAdvicePlace
{
	PlanState *parent;
	bool repeats;		 /* is it run for each of some outer rows? */
	Bitmapset *changing; /* the parameters that those set */
} LjAdvicePlace;

/* advise_join.c */
extern LjAdvice lj_advise_on_join(LjNode *node);
extern LjAdvice lj_advise_on_narrowing(LjNode *node);
extern LjAdvice lj_advise_on_member(LjAdvice of_side, Oid relid);

/* advise_scan.c */
extern LjAdvice lj_advise_on_scan(PlanState *state, Oid relid, const LjAdvicePlace *place,
								  const List *declines);

/* hints.c */
extern const char *lj_hint_for(LjAdvice advice, Oid relid);

#endif
