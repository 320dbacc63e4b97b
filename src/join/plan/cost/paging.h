/*
 * paging.h
 *		Foresees whether a lookup side past the memory limit would be paged, not split.
 */
#ifndef LJ_COST_PAGING_H
#define LJ_COST_PAGING_H

#include "join/plan/planner.h"

extern double lj_table_memory(const LjJoin *join);
extern double lj_split_passes(const LjJoin *join, double bytes);
extern double lj_rows_if_paged(const LjJoin *join, const Path *path, const Path *lookup);

#endif
