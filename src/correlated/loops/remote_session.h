/*
 * remote_session.h
 *		Tells for how long a postgres_fdw server is sure to give the same answers.
 */
#ifndef LJ_LOOPS_REMOTE_SESSION_H
#define LJ_LOOPS_REMOTE_SESSION_H

#include "source/remote.h"

/* A statement that is under way, and could reach a foreign server. */
typedef struct LjUnderWay
{
	struct LjUnderWay *outer;
	uint64 serial;
	const PlannedStmt *statement; /* NULL for a utility command */
	List *targets;				  /* that a COPY or a TRUNCATE writes */
	bool analyzes;				  /* and so may read any foreign table? */
	instr_time started;			  /* of a SELECT */
} LjUnderWay;

extern void lj_statement_enter(LjUnderWay *entry, const PlannedStmt *statement);
extern void lj_statement_leave(const LjUnderWay *entry);
extern double lj_seconds_taken_by(const PlannedStmt *statement);
extern bool lj_is_in_session(Oid server, Oid user);
extern uint64 lj_session_stamp(Oid server, Oid user, const List *relids,
							   Snapshot snapshot, List **tables);
extern void lj_end_remote_sessions(void);
extern void lj_remote_sessions_init(void);

#endif
