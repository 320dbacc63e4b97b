/*
 * manifest.h
 *		Finds the keys whose rows in a table are no longer those that a store was given.
 */
#ifndef LJ_FRESHNESS_MANIFEST_H
#define LJ_FRESHNESS_MANIFEST_H

#include "named/rows/row_store.h"

/* A superset of those keys. */
typedef struct LjChangedKeys
{
	uint64 count;  /* of row versions that have come or gone */
	bool too_many; /* to be worth telling apart, so that any key may have changed */
	uint32 mask;
	uint8 *bits; /* by the key's hash, under that mask; NULL while there are none */
} LjChangedKeys;

extern void lj_manifest_record(LjStore *store, Oid table, Snapshot snapshot);
extern LjChangedKeys lj_manifest_compare(LjStore *store, Oid table, Snapshot snapshot,
										 MemoryContext context);

static inline bool
lj_key_may_have_changed(const LjChangedKeys *changed, LjKey *key, const Datum *values,
						const bool *nulls)
{
	uint32 bit;

	if (changed->too_many || changed->count == 0)
		return changed->too_many;
	bit = lj_key_hash(key, LJ_LOOKUP, values, nulls) & changed->mask;
	return changed->bits[bit / 8] >> bit % 8 & 1;
}

#endif
