/*
 * totals.h
 *		Counts what the client's statement has cost, for lookupjoin.statements.
 */
#ifndef LJ_LOOKUP_TOTALS_H
#define LJ_LOOKUP_TOTALS_H

#include "portability/instr_time.h"

#include "lookup/progress.h"

/* A wait for a source.  After an error it needs no end. */
typedef struct LjWait
{
	LjActivity interrupted;
	const LjProgress *resumed; /* if set, this is shown afterwards instead */
	uint64 waited;			   /* before it */
	instr_time started;
} LjWait;

/* What has been counted of a plan's node. */
typedef struct LjCounted
{
	bool is_on;
	LjTotals totals;
} LjCounted;

/* Until monitor/statements.c takes them, which it does only if lj_nesting is 0. */
extern LjTotals lj_totals;

/* Above 0, an executor that runs is part of another statement, or of a source. */
extern int lj_nesting;

extern void lj_wait_begin(LjWait *wait);
extern void lj_wait_for_request(LjWait *wait, const LjProgress *progress);
extern double lj_wait_end(const LjWait *wait);
extern void lj_count_traffic(const LjStats *before, const LjStats *after);
extern void lj_counted_start(LjCounted *counted);
extern void lj_counted_update(LjCounted *counted, const LjStats *stats, uint64 loads,
							  uint64 disk_bytes);

static inline void
lj_count(LjFigure figure, uint64 amount)
{
	lj_totals.of[figure] += amount;
	lj_has_counted = true;
}

#endif
