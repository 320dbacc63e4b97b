/*
 * progress.h
 *		Reports on work that is under way, in lookupjoin.progress and in notices.
 */
#ifndef LJ_LOOKUP_PROGRESS_H
#define LJ_LOOKUP_PROGRESS_H

#include "datatype/timestamp.h"

#include "settings.h"
#include "shared/board.h"

/* What some work is for. */
typedef struct LjSubject
{
	Oid relid;				/* InvalidOid if it is no one relation */
	const uint64 *requests; /* a counter that lasts as long as the work */
	int64 offset;			/* is added to that */
	const char *name;		/* for notices; may be NULL */
} LjSubject;

typedef struct LjProgress
{
	LjSubject subject;
	LjPhase phase;
	double total; /* rows, or 0 if unknown */
	uint64 rows;
	uint64 next_report;	 /* at so many */
	TimestampTz started; /* 0 until notices are first found to be on */
	TimestampTz noticed;
} LjProgress;

/* What this process shows in lookupjoin.progress. */
extern LjActivity lj_activity;

/* While this is false, lj_activity is idle and lj_totals (totals.h) are all 0. */
extern bool lj_has_counted;

extern const char *lj_phase_name(LjPhase phase);
extern void lj_activity_set(const LjActivity *activity);
extern void lj_progress_start(LjProgress *progress, LjSubject subject, LjPhase phase,
							  double total);
extern void lj_progress_show(const LjProgress *progress, LjPhase phase);
extern void lj_progress_report(LjProgress *progress);
extern void lj_progress_end(const LjProgress *progress);

static inline void
lj_progress_advance(LjProgress *progress, uint64 rows)
{
	progress->rows += rows;
	if (unlikely(progress->rows >= progress->next_report))
		lj_progress_report(progress);
}

#endif
