/*
 * expiry.h
 *		Decides whether what a named lookup holds may still be used.
 */
#ifndef LJ_FRESHNESS_EXPIRY_H
#define LJ_FRESHNESS_EXPIRY_H

#include "named/rows/holding.h"

extern void lj_named_check_stamp(LjNamed *lookup);
extern void lj_named_check_all(LjNamed *lookup);
extern bool lj_named_is_latest(LjNamed *lookup);
extern bool lj_named_may_decide(LjNamed *lookup);
extern double lj_named_spend(LjNamed *lookup, double rows);
extern int64 lj_named_load(LjNamed *lookup);
extern LjImage *lj_named_image(LjNamed *lookup);

/* Call it before a function's probe.  It drops what may no longer be used. */
static inline void
lj_named_expire(LjNamed *lookup)
{
	if (unlikely(lookup->expires || lookup->writes_seen != lj_write_count))
		lj_named_check_all(lookup);
}

#endif
