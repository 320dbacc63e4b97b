/*
 * sight.h
 *		The rows that a loop or a statement is going through, for a look at what is to
 *		come.
 *
 * To read a "sight" changes nothing for its owner.  It begins with the first row,
 * wherever the owner is.  It may fail on a row that the owner never gets to, so both
 * listing and reading are done in a subtransaction.
 */
#ifndef LJ_LOOPS_SIGHT_H
#define LJ_LOOPS_SIGHT_H

#include "executor/execdesc.h"

#include "prices.h"

/* One reading of a sight. */
typedef struct LjPreview
{
	bool (*take)(void *arg, TupleTableSlot *row); /* returns whether it wants another */
	void *arg;
	Cost *allowance; /* what may yet be spent, in the planner's units */
} LjPreview;

typedef struct LjSight
{
	/* By these it is known again later.  The first may have been freed by then. */
	const void *owner;
	int part;

	void (*read)(void *arg, const LjPreview *preview);
	void *arg;
} LjSight;

/* A statement, as far as it takes to run a part of it again. */
typedef struct LjOriginal
{
	const void *owner;
	const PlannedStmt *statement;
	PlanState *state; /* NULL if it is not running */
	Snapshot snapshot;
	ParamListInfo params;
	QueryEnvironment *environment;
} LjOriginal;

/* scout.c */
extern List *lj_add_plan_sights(List *sights, LjOriginal original, bool of_output);

/* cursors.c */
extern List *lj_list_portals(void);
extern List *lj_add_statement_sights(List *sights);

/* foreach.c */
extern List *lj_add_foreach_sights(List *sights);

static inline List *
lj_add_sight(List *sights, LjSight sight)
{
	return lappend(sights, memcpy(palloc(sizeof(sight)), &sight, sizeof(sight)));
}

/* Returns whether to go on. */
static inline bool
lj_preview_row(const LjPreview *preview, TupleTableSlot *row)
{
	*preview->allowance -= LJ_LOADED_ROW_PLAN_COST;
	return preview->take(preview->arg, row) && *preview->allowance > 0;
}

#endif
