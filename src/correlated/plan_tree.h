/*
 * plan_tree.h
 *		Looks into a finished plan, which PostgreSQL has no walker for.
 */
#ifndef LJ_PLAN_TREE_H
#define LJ_PLAN_TREE_H

#include "nodes/extensible.h"

/* What reading a plan's rows early, or without need, could change. */
#define LJ_HAZARD_FAILS 0x01	   /* it may raise an error */
#define LJ_HAZARD_EFFECTS 0x02	   /* it locks, writes, or calls a volatile function */
#define LJ_HAZARD_USER_CODE 0x04   /* one that is not built in, and may write anywhere */
#define LJ_HAZARD_LATE_REMOTE 0x08 /* it starts a foreign scan after its first row */
#define LJ_HAZARD_PROBES 0x10	   /* it calls get() or its kin: no effect, as such */

typedef struct LjHazards
{
	const PlannedStmt *statement;
	List *known;   /* two for each subplan, or -1 */
	List *lookups; /* that the probes seen so far are of */
} LjHazards;

extern bool lj_plan_is(const Plan *plan, const char *custom_name);
extern List *lj_plan_open_children(Plan *plan);
extern List *lj_plan_subplans(Plan *plan);
extern Plan **lj_subplan_slot(const PlannedStmt *statement, int plan_id);
extern Bitmapset *lj_add_params(const Bitmapset *set, const List *params);
extern int lj_rows_taken(const Plan *plan, int most_rows);
extern bool lj_plan_reads_all_first(const Plan *plan);
extern int lj_plan_hazards(LjHazards *context, Plan *plan, bool from_second_row);

#endif
