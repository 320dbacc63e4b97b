/*
 * wrapper.h
 *		The callbacks of the foreign-data wrapper whose tables are named lookups.
 */
#ifndef LJ_NAMED_WRAPPER_H
#define LJ_NAMED_WRAPPER_H

#include "foreign/fdwapi.h"

#include "named/clauses.h"

/* A scan's fdw_exprs are the arguments of its probe; with none, it lists the lookup. */
typedef enum LjScanPrivate
{
	LJ_SCAN_ARRAY_KEY /* an Integer: see LjProbeClauses */
} LjScanPrivate;

/* plan.c */
extern void lj_named_init(void);
extern const LjClauseScope *lj_named_scope(RelOptInfo *rel);

/* scan.c */
extern void lj_set_scan_callbacks(FdwRoutine *routine);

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
