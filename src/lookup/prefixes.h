/*
 * prefixes.h
 *		Asks a source for the prefixes of a text.
 */
#ifndef LJ_LOOKUP_PREFIXES_H
#define LJ_LOOKUP_PREFIXES_H

#include "lookup/lookup.h"
#include "store/range/range_tree.h"

extern bool lj_can_list_prefixes(const LjPoint *point);
extern bool lj_each_prefix(Datum value, LjConsumer consume, void *arg);
extern void lj_request_prefixes(LjSource *source, Snapshot snapshot, const LjPoint *point,
								LjStash *answer);

#endif
