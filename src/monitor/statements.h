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
	bool is_after_work; /* is it nested, and has the outer statement counted anything? */
	LjTotals totals; /* at its start; like the activity, set only if it is after work */
	LjActivity activity;
} LjFrame;

/* Serves for any stage that begins while lj_has_counted is false. */
extern const LjFrame lj_first_frame;

extern void lj_frame_settle(const LjFrame *frame, QueryDesc *query);
extern void lj_end_executor(QueryDesc *query, void (*next_end)(QueryDesc *query));
extern void lj_end_utility(const LjFrame *frame, uint64 id);
extern void lj_forget_workers(void);
extern void lj_collect_workers(void);
extern void lj_statements_init(void);

static inline void
lj_frame_begin(LjFrame *frame)
{
	frame->is_after_work = unlikely(lj_has_counted) && lj_nesting > 0;
	if (likely(!frame->is_after_work))
		return;
	frame->totals = lj_totals;
	frame->activity = lj_activity;
}

/* Not after an error. */
static inline void
lj_frame_end(const LjFrame *frame, QueryDesc *query)
{
	if (unlikely(lj_has_counted))
		lj_frame_settle(frame, query);
}

#endif
