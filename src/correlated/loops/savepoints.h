/*
 * savepoints.h
 *		Makes up for the remote savepoints that a scan which is not started leaves out.
 */
#ifndef LJ_LOOPS_SAVEPOINTS_H
#define LJ_LOOPS_SAVEPOINTS_H

#include "nodes/plannodes.h"

extern void lj_owe_savepoint(const PlannedStmt *statement, Oid server, Oid user);
extern void lj_owe_all_savepoints(Oid server, Oid user);
extern void lj_make_owed_savepoints(const PlannedStmt *statement);
extern void lj_end_savepoints_level(int level);

#endif
