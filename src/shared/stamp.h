/*
 * stamp.h
 *		Tells this version of the library from another in the same server.
 */
#ifndef LJ_SHARED_STAMP_H
#define LJ_SHARED_STAMP_H

#include "nodes/pg_list.h"

#define LJ_STAMP_SIZE 32

#define LJ_REPLACED_MESSAGE                                                              \
	"the lookupjoin library has been replaced since this connection loaded it"
#define LJ_REPLACED_HINT "Reconnect to use the version that is installed now."

/* The release and a checksum of the sources.  The Makefile writes its definition. */
extern const char lj_stamp[LJ_STAMP_SIZE];

extern void lj_stamp_init(void);
extern Node *lj_plan_stamp(void);
extern void lj_require_plan_stamp(const List *private);
extern void lj_report_replaced(void);

#endif
