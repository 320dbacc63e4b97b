/*
 * registry.h
 *		The named lookups that this connection has used.
 */
#ifndef LJ_ROWS_REGISTRY_H
#define LJ_ROWS_REGISTRY_H

#include "catalog/objectaccess.h"

#include "named/rows/named.h"

typedef struct LjEntry
{
	Oid relid;
	LjNamed *lookup;	/* NULL if it has yet to be defined again */
	slist_head shelved; /* simple lookups that this transaction replaced, latest first */
	LjCounters counters;
	bool invalidated; /* might it have been dropped? */
	bool dropped;	  /* by the transaction that is about to commit */
} LjEntry;

extern void lj_registry_init(void);
extern LjNamed *lj_registry_open(Oid relid);
extern LjNamed *lj_registry_open_to_write(Oid relid);
extern LjNamed *lj_registry_try(Oid relid);
extern void lj_registry_free(LjNamed *lookup);
extern void lj_registry_discard(void);
extern LjNamed *lj_registry_peek(Oid relid);
extern List *lj_registry_entries(void);
extern bool lj_named_is_current(LjNamed *lookup);

/* object_access.c */
extern void lj_note_object_access(ObjectAccessType access, Oid catalog, Oid object,
								  int column);

#endif
