/*
 * scout_plan.h
 *		Finds the parts of a statement that can be run again without anybody's noticing.
 */
#ifndef LJ_LOOPS_SCOUT_PLAN_H
#define LJ_LOOPS_SCOUT_PLAN_H

#include "correlated/loops/sight.h"

extern List *lj_plan_scouts(LjOriginal original, bool of_output,
							const Bitmapset *asked_scans);

/* bounds.c */
extern void lj_bound_values(Plan *plan);

#endif
