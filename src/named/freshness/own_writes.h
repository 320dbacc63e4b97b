/*
 * own_writes.h
 *		What this transaction has written, for the lookups that must show it.
 */
#ifndef LJ_FRESHNESS_OWN_WRITES_H
#define LJ_FRESHNESS_OWN_WRITES_H

#include "executor/executor.h"
#include "tcop/utility.h"

#include "compat.h"
#include "named/rows/named.h"

typedef enum LjWriteState
{
	LJ_NOT_WRITTEN,
	LJ_WRITTEN_UNSEEN, /* by a running statement, whose rows the caller cannot see */
	LJ_BEING_WRITTEN   /* by one whose rows it can, as in a trigger */
} LjWriteState;

/* The serial of the lookup that the next writing statement is run for, or 0. */
extern uint64 lj_write_author;

extern void lj_own_writes_init(void);

/* For hooks.c.  Those that take the next hook call it. */
extern void lj_own_writes_start(QueryDesc *query, int flags,
								ExecutorStart_hook_type next_start);
extern void lj_own_writes_see_check(const List *rtable);
extern void lj_own_writes_run(LJ_RUN_PARAMETERS, ExecutorRun_hook_type next_run);
extern void lj_own_writes_finish(QueryDesc *query, ExecutorFinish_hook_type next_finish);
extern void lj_own_writes_utility(LJ_UTILITY_PARAMETERS,
								  ProcessUtility_hook_type next_utility);

extern void lj_note_write(Oid relid);
extern bool lj_was_written(LjNamed *lookup, uint64 since);
extern CommandId lj_command_after_writes(void);
extern LjWriteState lj_write_state(LjNamed *lookup);

#endif
