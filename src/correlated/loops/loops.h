/*
 * loops.h
 *		Batches the lookups of functions, loops and triggers.
 *
 * Such code runs a short statement for each key.  When that has happened a few times, the
 * statement's postgres_fdw scans are covered by a node that answers from a "site", which
 * keeps rows from one statement to the next, for as long as the remote session cannot
 * have changed.  At a miss, the coming keys are guessed from the rows that the caller is
 * going through.  The same is done for get() and its kin.
 */
#ifndef LJ_LOOPS_LOOPS_H
#define LJ_LOOPS_LOOPS_H

#include "executor/executor.h"

#include "correlated/loops/guessed_probes.h"
#include "correlated/loops/quiet.h"
#include "correlated/loops/remote_session.h"

/* loops.c */
extern void lj_loops_init(void);
extern PlannedStmt *lj_cover_scans(const QueryDesc *query, int flags);

#endif
