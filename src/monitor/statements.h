/*
 * statements.h
 *		Charges each statement with what its lookups have cost.
 *
 * The server's hooks put an LjFrame around each stage of a statement.  For one that uses
 * no lookup, the inline functions here are all that runs.
 */
#ifndef LJ_MONITOR_STATEMENTS_H
#define LJ_MONITOR_STATEMENTS_H

#include "executor/execdesc.h"

#include "lookup/totals.h"

typedef struct LjFrame
{
	bool is_nested;
	LjTotals totals; /* at its start; like the activity, set only if it is nested */
	LjActivity activity;
} LjFrame;

extern void lj_frame_settle(const LjFrame *frame, QueryDesc *query);
extern void lj_end_executor(QueryDesc *query, void (*next_end)(QueryDesc *query));
extern void lj_end_utility(const LjFrame *frame, uint64 id);
extern void lj_forget_workers(void);
extern void lj_collect_workers(void);
extern void lj_statements_init(void);

static inline void
lj_frame_begin(LjFrame *frame)
{
	frame->is_nested = lj_nesting > 0;
	if (!frame->is_nested)
		return;
	frame->totals = lj_totals;
	frame->activity = lj_activity;
}

/* Not after an error. */
static inline void
lj_frame_end(const LjFrame *frame, QueryDesc *query)
{
	if (unlikely(lj_activity.phase != LJ_PHASE_NONE || !lj_totals_are_zero(&lj_totals)))
		lj_frame_settle(frame, query);
}

#endif
