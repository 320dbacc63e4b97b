/*
 * board.h
 *		What the server's processes post for lookupjoin.statements and .progress.
 */
#ifndef LJ_SHARED_BOARD_H
#define LJ_SHARED_BOARD_H

#include "storage/proc.h"
#include "storage/spin.h"

#include "store/stats.h"

#define LJ_STATEMENT_SETS 256
#define LJ_STATEMENTS_PER_SET 16

typedef struct LjStatementKey
{
	Oid database;
	Oid user;
	uint64 query; /* 0 if the server computes no identifiers */
	bool is_top_level;
} LjStatementKey;

typedef struct LjStatement
{
	LjStatementKey key;
	uint64 calls;
	uint64 weight; /* the lightest of a full set makes room */
	LjTotals totals;
} LjStatement;

/* The statements whose keys hash alike. */
typedef struct LjStatementSet
{
	slock_t mutex;
	int count;
	LjStatement members[LJ_STATEMENTS_PER_SET];
} LjStatementSet;

typedef enum LjPhase
{
	LJ_PHASE_NONE,
	LJ_PHASE_PROBING,
	LJ_PHASE_REQUESTING,
	LJ_PHASE_LOADING,
	LJ_PHASE_REFRESHING,
	LJ_PHASE_AWAITING_LOADER,
	LJ_PHASE_SPILLING,
	LJ_PHASE_SPLITTING,
	LJ_PHASE_JOINING_SPILLED,
	LJ_PHASE_STAGING,
	LJ_PHASE_COMPARING,
	LJ_PHASE_WRITING
} LjPhase;

/* What a process is doing. */
typedef struct LjActivity
{
	LjPhase phase;
	Oid relid;
	Oid user;  /* of the session */
	Oid role;  /* that the work runs as */
	int level; /* of the subtransaction that is doing it */
	uint64 rows;
	double total; /* rows, or 0 if unknown */
	uint64 requests;
} LjActivity;

/* A process's own part of the board. */
typedef struct LjPost
{
	slock_t mutex;
	int pid;
	Oid database;
	LjActivity activity;
	LjTotals of_workers; /* parallel ones, which it has yet to collect */
} LjPost;

typedef struct LjBoard
{
	LjStatementSet statements[LJ_STATEMENT_SETS];
	LjPost posts[FLEXIBLE_ARRAY_MEMBER]; /* one for each PGPROC */
} LjBoard;

extern LjBoard *lj_board; /* NULL until this process has attached it */

extern LjBoard *lj_board_open(void);
extern LjBoard *lj_board_try(bool create);

static inline LjPost *
lj_post_of(const PGPROC *process)
{
	return &lj_board->posts[process - ProcGlobal->allProcs];
}

/* Sets lj_board, if that can be done.  It raises no error. */
static inline bool
lj_board_is_usable(void)
{
	return likely(lj_board != NULL) || lj_board_try(true) != NULL;
}

#endif
