/*
 * reading.h
 *		Decides whether a plan's rows may be read before they are needed.
 */
#ifndef LJ_PLAN_READING_H
#define LJ_PLAN_READING_H

#include "nodes/execnodes.h"

#include "safety/plan/hazards.h"

/* How many of a node's rows the rest of the plan will take. */
typedef enum LjDemand
{
	LJ_DEMAND_ALL,
	LJ_DEMAND_ALL_UNLESS_SUSPENDED, /* all, unless it is run a few rows at a time */
	LJ_DEMAND_SOME
} LjDemand;

/* What the plan tells of the reading of some rows. */
typedef struct LjReading
{
	LjDemand demand;
	int hazards; /* of reading one */
	int between; /* the hazards of what the statement does between two */
} LjReading;

/* Where a node is in a finished plan. */
typedef struct LjPlace
{
	LjDemand demand;
	Limit *limit;		  /* that tells the node how many rows it will take at most */
	LjDemand up_to_limit; /* the demand for those */
	bool restores;		  /* does a merge join go back in its rows? */

	Plan *parent;				 /* NULL at the top of the plan or of a subplan */
	int child;					 /* which of the parent's it is */
	const struct LjPlace *above; /* the parent's place */
	int between;				 /* hazards between its rows that no parent shows */
} LjPlace;

extern LjPlace lj_place_below(Plan *plan, int child, const LjPlace *place);
extern int lj_hazards_between(LjHazards *context, const LjPlace *place);
extern LjReading lj_lookup_reading(LjHazards *context, Plan *plan, List *keys,
								   LjDemand demand);
extern bool lj_early_reading_shows(int hazards, int between, bool may_stop);
extern bool lj_reading_may_stop(LjReading reading, const EState *estate);
extern bool lj_reading_may_be_early(LjReading reading, const EState *estate);

#endif
