/*
 * follow.h
 *		Lets a lookup give what its table gives under the caller's snapshot.
 */
#ifndef LJ_FRESHNESS_FOLLOW_H
#define LJ_FRESHNESS_FOLLOW_H

#include "named/rows/holding.h"

extern bool lj_follow_has_moved(const LjAccess *access);
extern void lj_follow_resume(const LjAccess *access);
extern LjStore *lj_follow_find(const LjAccess *access, const LjProbe *probe);
extern bool lj_follow_covers(const LjHolding *holding, const Datum *values,
							 const bool *nulls);
extern void lj_follow_pay(const LjAccess *access, double keys, double scanned);
extern bool lj_follow_can_probe(LjNamed *lookup);
extern void lj_follow_probe(const LjAccess *access, const LjProbe *probe,
							LjStash *answer);
extern void lj_follow_compare(const LjAccess *access);
extern void lj_follow_take_whole(const LjAccess *access);
extern void lj_follow_forget(LjHolding *holding);
extern void lj_view_release(LjBaseView **view);

#endif
