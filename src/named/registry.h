/*
 * registry.h
 *		The named lookups that this connection has used.
 */
#ifndef LJ_NAMED_REGISTRY_H
#define LJ_NAMED_REGISTRY_H

#include "named/lookup.h"

typedef struct LjEntry
{
	Oid relid;
	LjLookup *lookup; /* NULL if it has yet to be defined again */
	LjCounters counters;
	bool invalidated; /* might it have been dropped? */
	bool dropped;	  /* by the transaction that is about to commit */
} LjEntry;

extern void lj_registry_init(void);
extern LjLookup *lj_registry_open(Oid relid);
extern void lj_registry_check(Oid relid);
extern LjLookup *lj_registry_peek(Oid relid);
extern List *lj_registry_entries(void);
extern bool lj_lookup_is_current(LjLookup *lookup);

#endif
