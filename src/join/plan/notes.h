/*
 * notes.h
 *		What we have found out about a query level or a relation, while it is planned.
 */
#ifndef LJ_PLAN_NOTES_H
#define LJ_PLAN_NOTES_H

#include "join/plan/join.h"

/* One way in which the planner has made a join. */
typedef struct LjJoined
{
	RelOptInfo *outer; /* NULL if there has been none that we can describe */
	RelOptInfo *inner;
	JoinType type;
	List *clauses;
} LjJoined;

/* The paths that a forced mode keeps for a join. */
typedef struct LjForced
{
	int rank;
	double peak;	/* the least among the paths */
	List *paths[2]; /* whole, and partial */
} LjForced;

typedef struct LjNotes
{
	/* Of a statement's PlannerGlobal. */
	List *foreign_scans; /* see correlated/narrowed_scan.c */

	/* Of a query level. */
	LjLevel level;
	bool finds_floor; /* is it being searched without our paths?  See floor.c. */
	bool has_floor;
	int join_settings; /* see steering.c */
	Relids facts;	   /* its foreign relations: see totals/star.c */

	/* Of a join. */
	LjForced forced;
	LjJoined joined;
	LjJoined step; /* a way to make it that keeps those together */
	double step_rows;
	bool is_sent; /* to its server, by PostgreSQL's own plan? */

	/* Of a base relation. */
	List *members;
	bool has_stock_plan; /* is its planning over, and its scan PostgreSQL's own? */
	const LjRemoteTable *remote; /* if its size has been learnt: see sizes.c */
	bool was_inquired;
	const LjRemoteTable *record; /* the answer, if there was one */

	/* Of a base relation's rows, or of a query level's output: see demand.c. */
	bool knows_hazards;
	int hazards;

	/* Of either kind of relation. */
	List *sides; /* what it is as a lookup side, for each key that it was tried with */
	bool searched;
	bool stock_loops; /* does PostgreSQL's own plan ask it row by row?  See traffic.c. */
	const char *obstacle; /* to its being a part of a request */
} LjNotes;

extern LjNotes *lj_notes_on(void *subject);

#endif
