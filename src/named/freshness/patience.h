/*
 * patience.h
 *		How long a statement waits for a reload whose old rows may be kept.
 */
#ifndef LJ_FRESHNESS_PATIENCE_H
#define LJ_FRESHNESS_PATIENCE_H

#include "named/rows/named.h"

/* After a reload has failed, the next is tried after the ttl, but at most this late. */
#define LJ_RETRY_DELAY (10 * USECS_PER_SEC)

/* How long a statement waits for a reload, unless that is known to take longer. */
#define LJ_PATIENCE USECS_PER_SEC

extern int lj_patience_ms(int64 wanted);
extern void lj_report_kept(const LjNamed *lookup, const ErrorData *error);
extern ErrorData lj_no_answer(void);

#endif
