/*
 * fdw.h
 *		The callbacks of the foreign-data wrapper whose tables are named lookups.
 */
#ifndef LJ_FDW_FDW_H
#define LJ_FDW_FDW_H

#include "foreign/fdwapi.h"
#include "utils/selfuncs.h"

#include "named/fdw/clauses.h"
#include "named/scan/snapshot.h"

/* A scan's fdw_exprs are the arguments of its probe; with none, it lists the lookup. */
typedef enum LjScanPrivate
{
	LJ_SCAN_STAMP,		/* see stamp.c */
	LJ_SCAN_ARRAYS,		/* see LjProbeClauses */
	LJ_SCAN_ARMS,		/* likewise, as an Integer */
	LJ_SCAN_FIRST_ROWS, /* an Integer: how many may be all that a listing needs, or 0 */
	LJ_SCAN_DRIVEN		/* the key columns whose values a join supplies, or NIL */
} LjScanPrivate;

/* plan.c */
extern void lj_describe_key_column(RangeTblEntry *rte, AttrNumber attnum,
								   VariableStatData *data);
extern const LjClauseScope *lj_named_scope(RelOptInfo *rel);
extern Path *lj_driven_path(RelOptInfo *rel, List *equalities, List *others);
extern List *lj_driven_path_clauses(Path *path);

/* scan.c */
extern void lj_set_scan_callbacks(FdwRoutine *routine);

/* For the join that drives a scan. */
extern bool lj_scan_is_driven(PlanState *state);
extern LjMode lj_scan_declared_mode(PlanState *state);
extern LjSnapshot *lj_scan_snapshot(PlanState *state);
extern void lj_scan_drive(PlanState *state, const Datum *values, const bool *nulls);
extern bool lj_scan_make_probe(PlanState *state, const Datum *values, const bool *nulls,
							   LjProbe *probe);
extern Expr *lj_scan_find_point(PlanState *state, Index relid, List *conditions);
extern const LjPoint *lj_scan_make_point(PlanState *state, Expr *expression,
										 NullableDatum value);
extern LjTable *lj_scan_plain_table(PlanState *state);
extern int lj_scan_stored_column(PlanState *state, int output);

/* modify.c */
extern void lj_set_modify_callbacks(FdwRoutine *routine);

/* A row's id travels to UPDATE and DELETE as its ctid. */
static inline void
lj_id_to_tid(uint64 id, ItemPointer tid)
{
	ItemPointerSet(tid, (BlockNumber) (id >> 16), (OffsetNumber) id);
}

static inline uint64
lj_tid_to_id(ItemPointer tid)
{
	return (uint64) ItemPointerGetBlockNumberNoCheck(tid) << 16 |
		   ItemPointerGetOffsetNumberNoCheck(tid);
}

#endif
