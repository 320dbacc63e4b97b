/*
 * session.h
 *		The part of a session's state that a source's rows depend on.
 */
#ifndef LJ_FRESHNESS_SESSION_H
#define LJ_FRESHNESS_SESSION_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#define LJ_NEEDS_USER 0x01
#define LJ_NEEDS_SESSION_USER 0x02
#define LJ_NEEDS_FORMATS 0x04	  /* the time zone, and how values are written as text */
#define LJ_NEEDS_UNKNOWN 0x08	  /* it runs code that cannot be looked into */
#define LJ_NEEDS_ANY_SETTING 0x10 /* it computes the name of a setting */

typedef struct LjSessionNeeds
{
	int flags;
	List *settings; /* that it reads by name, as Strings */
} LjSessionNeeds;

extern void lj_session_relist(void);
extern uint64 lj_session_hash(const LjSessionNeeds *needs);
extern StringInfo lj_session_export(const LjSessionNeeds *needs);
extern void lj_session_import(const char *exported);

static inline bool
lj_needs_session(const LjSessionNeeds *needs)
{
	return needs->flags != 0 || needs->settings != NIL;
}

/* Are the rows meant to differ from one user or tenant to the next? */
static inline bool
lj_needs_are_personal(const LjSessionNeeds *needs)
{
	return (needs->flags &
			(LJ_NEEDS_USER | LJ_NEEDS_SESSION_USER | LJ_NEEDS_ANY_SETTING)) ||
		   needs->settings != NIL;
}

#endif
