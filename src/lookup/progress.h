/*
 * progress.h
 *		Reports on long work, as often as lookupjoin.progress_interval says.
 */
#ifndef LJ_LOOKUP_PROGRESS_H
#define LJ_LOOKUP_PROGRESS_H

#include "datatype/timestamp.h"

#include "settings.h"

typedef struct LjProgress
{
	const char *phase;
	double total; /* rows, or 0 if unknown */
	uint64 rows;
	TimestampTz started; /* 0 until reporting is first found to be on */
	TimestampTz reported;
} LjProgress;

extern void lj_progress_start(LjProgress *progress, const char *phase, double total);
extern void lj_progress_report(LjProgress *progress);

static inline void
lj_progress_advance(LjProgress *progress, uint64 rows)
{
	progress->rows += rows;
	if (unlikely(lj_progress_interval > 0))
		lj_progress_report(progress);
}

#endif
