/*
 * estimate.h
 *		Finds hazards while paths are made, when there is no plan yet.
 */
#ifndef LJ_PLAN_ESTIMATE_H
#define LJ_PLAN_ESTIMATE_H

#include "nodes/pathnodes.h"

#include "safety/plan/hazards.h"

extern int lj_estimate_expr(PlannerInfo *root, Node *expr);
extern int lj_estimate_relation(PlannerInfo *root, RelOptInfo *rel);
extern int lj_estimate_output(PlannerInfo *root);

#endif
