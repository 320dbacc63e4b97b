/*
 * statement.h
 *		The statements that are running: how each is run, and where its rows go.
 */
#ifndef LJ_SAFETY_STATEMENT_H
#define LJ_SAFETY_STATEMENT_H

#include "executor/execdesc.h"
#include "tcop/pquery.h"

/* How a statement is being run. */
typedef enum LjPace
{
	LJ_PACE_TO_END,
	LJ_PACE_FIRST_ROWS, /* for those only */
	LJ_PACE_SUSPENDABLE /* a few rows at a time, with other work in between */
} LjPace;

/* A call of ExecutorRun that has not returned. */
typedef struct LjRunning
{
	struct LjRunning *outer;
	QueryDesc *query;
	PlannedStmt *planned; /* the query's own, which it gets back after the call */
	uint64 count;		  /* the rows that it is to return, or 0 for all */
	Portal portal;		  /* that was active at the call, or NULL */
} LjRunning;

extern LjRunning *lj_running; /* the innermost, or NULL */

extern LjPace lj_statement_pace(const EState *estate);
extern bool lj_is_extensions_receiver(const DestReceiver *receiver);
extern bool lj_sends_to_extension(void);
extern void lj_run_without_workers(EState *estate);
extern List *lj_targets_of_utility(Node *command);
extern bool lj_fires_between_rows(Relation table);

/* Do its rows go to the code of a function?  Those of a cursor do only while it runs. */
static inline bool
lj_sends_to_routine(const QueryDesc *query)
{
	CommandDest dest = query->dest->mydest;

	return dest == DestSPI || dest == DestSQLFunction || dest == DestTuplestore;
}

/* The executor goes by the statement that lj_run_without_workers() may have left. */
static inline void
lj_running_begin(LjRunning *run, QueryDesc *query, uint64 count)
{
	*run = (LjRunning){lj_running, query, query->plannedstmt, count, ActivePortal};
	lj_running = run;
	query->plannedstmt = query->estate->es_plannedstmt;
}

/* Call it after an error too. */
static inline void
lj_running_end(LjRunning *run)
{
	Assert(lj_running == run);
	lj_running = run->outer;
	run->query->plannedstmt = run->planned;
}

#endif
