/*
 * batch.h
 *		Batches the remote requests of correlated subqueries and LATERAL.
 *
 * The finished plan keeps its shape, so every subquery keeps its meaning.  A
 * LookupReadAhead goes where the outer rows come from, and holds some of them.  A
 * LookupBatch takes the place of a foreign scan inside the subquery.  When its parameters
 * are new to it, it asks for those of the coming rows too, and keeps the answers.
 */
#ifndef LJ_CORRELATED_BATCH_H
#define LJ_CORRELATED_BATCH_H

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/extensible.h"

#include "join/plan/plan.h"
#include "lookup/credit.h"
#include "lookup/forecast.h"
#include "pgfdw/batch_query.h"

#define LJ_AHEAD_NAME "LookupReadAhead"
#define LJ_BATCH_NAME "LookupBatch"

/*
 * A LookupReadAhead's scan tuple is the row of its outer child.  These are the items of
 * its custom_private, all but the last Integers, and of its custom_exprs.
 */
enum
{
	LJ_AHEAD_SLOT,	 /* of its forecaster */
	LJ_AHEAD_DEMAND, /* its LjReading, for the rows up to its limit */
	LJ_AHEAD_HAZARDS,
	LJ_AHEAD_BETWEEN,
	LJ_AHEAD_EAGER,	 /* is the mode forced? */
	LJ_AHEAD_WINDOW, /* the rows to hold when a probe has missed */

	/*
	 * For each probe: its lookup's OID, in a list; the number of its guards, which its
	 * arguments follow; and the OIDs of its neighbours.
	 */
	LJ_AHEAD_PREFETCHES
};

enum
{
	LJ_AHEAD_COUNT, /* of a LIMIT above it, or NULL */
	LJ_AHEAD_OFFSET,
	LJ_AHEAD_GUARDS /* and on: lists of conditions, or of arguments */
};

/*
 * A LookupBatch has the scan tuple, filter and output of the foreign scan that it
 * replaces.  That scan is its outer child, and returns just what it retrieves.  These are
 * the items of its custom_private.
 */
enum
{
	LJ_BATCH_SLOT, /* of its forecaster, which shows its cache to an inner subquery */
	LJ_BATCH_ROWS_PER_KEY,
	LJ_BATCH_MODE,
	LJ_BATCH_PEERS, /* how many the statement has */
	LJ_BATCH_FORECASTS
};

static inline int
lj_private_int(const Plan *plan, int item)
{
	return intVal(list_nth(((const CustomScan *) plan)->custom_private, item));
}

/*
 * The next output row of a node, or NULL.  "next_row" fills its scan tuple, or returns
 * false at the end.  ExecScan() would take the node for a pushed-down join in a recheck.
 */
static pg_attribute_always_inline TupleTableSlot *
lj_next_output(ScanState *state, bool (*next_row)(void *node))
{
	ExprContext *econtext = state->ps.ps_ExprContext;

	while (next_row(state))
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		econtext->ecxt_scantuple = ExecStoreVirtualTuple(state->ss_ScanTupleSlot);
		if (ExecQual(state->ps.qual, econtext))
			return state->ps.ps_ProjInfo ? ExecProject(state->ps.ps_ProjInfo)
										 : state->ss_ScanTupleSlot;
		InstrCountFiltered1(state, 1);
	}
	return NULL;
}

/* For a node that covers a foreign scan, from the columns that this retrieves. */
static inline void
lj_fill_scan_tuple(ScanState *state, const List *attnums, const Datum *values,
				   const bool *nulls)
{
	TupleTableSlot *scan = ExecClearTuple(state->ss_ScanTupleSlot);

	foreach_int(attnum, attnums)
	{
		scan->tts_values[attnum - 1] = values[foreach_current_index(attnum)];
		scan->tts_isnull[attnum - 1] = nulls[foreach_current_index(attnum)];
	}
}

/* As they were inside the planner.  Another hook may have set them for just so long. */
typedef struct LjPlanSettings
{
	LjEnabled enabled;
	LjMode mode;
	bool spill;
} LjPlanSettings;

typedef struct LjPlanned
{
	PlannerGlobal *glob;
	LjPlanSettings settings;
} LjPlanned;

/* What must be noted before a statement is planned. */
typedef struct LjPlanning
{
	bool is_request;
	uint64 joins;	 /* lj_joins_planned */
	uint64 scans;	 /* lj_scans_watched */
	LjPlanned outer; /* of a statement in whose planning this one is planned */
} LjPlanning;

/* narrowed_scan.c */
extern uint64 lj_scans_watched;
extern void lj_watch_foreign_scan(PlannerInfo *root, RelOptInfo *rel);

/* rewrite.c */
extern LjPlanning lj_rewrite_prepare(const Query *query);
extern void lj_rewrite_note_planner(PlannerInfo *root);
extern void lj_rewrite_plan(LjPlanning before, const Query *query, int options,
							PlannedStmt *statement);

/* read_ahead.c */
extern const CustomScanMethods lj_read_ahead_methods;

/* batch_scan.c */
extern const CustomScanMethods lj_batch_methods;
extern LjKey *lj_batch_cache_key(void);
extern const char *lj_why_not_batched(LjBatchQuery *query, LjCredit *credit,
									  const LjRemoteTable *table);
extern const char *lj_why_no_batches(PlanState *state);

#endif
