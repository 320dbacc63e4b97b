/*
 * as_join.h
 *		Plans calls of get() as left joins, where nobody could tell.
 */
#ifndef LJ_SQL_AS_JOIN_H
#define LJ_SQL_AS_JOIN_H

#include "optimizer/planner.h"

extern PlannedStmt *lj_plan_calls_as_joins(planner_hook_type plan, Query *query,
										   const char *text, int options,
										   ParamListInfo params);

#endif
