/*
 * nested_loop.h
 *		Finds a main row's matches by reading the lookup side, as a nested loop does.
 */
#ifndef LJ_PROBE_NESTED_LOOP_H
#define LJ_PROBE_NESTED_LOOP_H

#include "join/exec/node.h"

typedef struct LjLoop LjLoop;

extern bool lj_must_run_once(PlanState *state, void *unused);
extern LjLoop *lj_loop_create(LjNode *node);
extern void lj_loop_start(LjLoop *loop, LjTable *table, bool counts_probes);
extern void lj_loop_forget(LjLoop *loop);
extern void lj_loop_open(LjLoop *loop, const Datum *keys, const bool *nulls);
extern bool lj_loop_next(LjLoop *loop, Datum **values, bool **nulls);
extern bool lj_loop_has_kept_all(const LjLoop *loop);
extern double lj_loop_scans(const LjLoop *loop);

/* Is it a subquery's scan, turned into a join of one row without columns? */
static inline bool
lj_is_row_join(const LjNode *node)
{
	return node->plan.main_columns == 0;
}

#endif
