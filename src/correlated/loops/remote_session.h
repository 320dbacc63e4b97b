/*
 * remote_session.h
 *		Tells for how long a postgres_fdw server is sure to give the same answers.
 */
#ifndef LJ_LOOPS_REMOTE_SESSION_H
#define LJ_LOOPS_REMOTE_SESSION_H

#include "safety/statement.h"
#include "source/remote.h"

extern void lj_statement_enter(const LjRunning *run);
extern void lj_statement_leave(const LjRunning *run);
extern void lj_note_run_time(const PlannedStmt *statement, instr_time started);
extern double lj_seconds_taken_by(const PlannedStmt *statement);
extern bool lj_may_have_effects(const LjRemoteTable *table);
extern bool lj_is_in_session(Oid server, Oid user);
extern uint64 lj_session_stamp(Oid server, Oid user, const List *relids,
							   Snapshot snapshot, List **tables);
extern void lj_end_remote_sessions(void);
extern void lj_remote_sessions_init(void);

#endif
