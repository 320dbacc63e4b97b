/*
 * copy.h
 *		The one copy of a lookup whose lifetime is the server's.
 */
#ifndef LJ_SHARED_COPY_H
#define LJ_SHARED_COPY_H

#include "named/rows/named.h"

typedef enum LjLoadOutcome
{
	LJ_LOAD_BROKE_OFF, /* the loader ended without a word */
	LJ_LOAD_DONE,
	LJ_LOAD_FAILED,
	LJ_LOAD_UNSEEN,	 /* it sees another definition than its caller, or none */
	LJ_LOAD_GOES_ON, /* it has outlasted the wait, or another is at work */
	LJ_LOAD_REFUSED, /* it runs another version of the library */
	LJ_LOAD_NO_WORKER,
	LJ_LOAD_NO_MEMORY
} LjLoadOutcome;

typedef enum LjErrorPart
{
	LJ_ERROR_MESSAGE,
	LJ_ERROR_DETAIL,
	LJ_ERROR_HINT,
	LJ_ERROR_CONTEXT,
	LJ_ERROR_PARTS
} LjErrorPart;

/* What a loader is to do, and what came of it. */
typedef struct LjLoadJob
{
	Oid relid;
	Oid owner;
	uint64 version;
	uint64 session;
	bool changes_only;
	bool apart; /* is it to take the load lock itself? */

	/* The caller's. */
	Oid caller;
	Oid session_user;
	bool spill;
	int temp_file_limit;

	LjLoadOutcome outcome;
	LjStats stats;
	int error_code;
	char error[LJ_ERROR_PARTS][LJ_MAX_ERROR_BYTES];

	char settings[FLEXIBLE_ARRAY_MEMBER]; /* from lj_session_export() */
} LjLoadJob;

/* Is this process a loader?  It starts no other. */
extern bool lj_is_loader;

extern uint64 lj_copy_version(LjNamed *lookup);
extern bool lj_copy_lock(Oid relid, bool wait);
extern bool lj_copy_predates_upgrade(const LjNamed *lookup);
extern bool lj_copy_is_another_sessions(LjNamed *lookup);
extern LjStore *lj_copy_open(LjNamed *lookup);
extern LjStore *lj_copy_obtain(LjNamed *lookup);
extern LjStore *lj_copy_replace(LjNamed *lookup, const LjStore *outdated);
extern bool lj_copy_refresh(LjNamed *lookup, bool changes_only);
extern bool lj_copy_is_outdated(LjNamed *lookup);
extern void lj_copy_report_probes(LjNamed *lookup);

/* copy_sweep.c */
extern bool lj_copy_has_lookup(const LjCopyHistory *copy);
extern void lj_copies_sweep(void);
extern void lj_copies_sweep_at_commit(void);
extern void lj_copies_init(void);

static inline bool
lj_is_lack_of_room(const ErrorData *error)
{
	return ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INSUFFICIENT_RESOURCES;
}

#endif
