/*
 * remote_list.h
 *		Has a postgres_fdw server test its rows against a list of keys.
 */
#ifndef LJ_REMOTE_LIST_H
#define LJ_REMOTE_LIST_H

#include "nodes/plannodes.h"

/* The parse locations of the parameter that marks a stand-in: see remote_list.c. */
#define LJ_LIST_LOCATION (-100)
#define LJ_EXCLUSION_LOCATION (-101) /* the rows that are not in the list */
#define LJ_ARRAY_LOCATION (-102)	 /* one column, as "= ANY", for an index */

extern Const *lj_print_list(Oid type, const Datum *values, const bool *nulls, int count);
extern Const *lj_print_set(Oid type, const Datum *values, const bool *nulls, int count);
extern const char *lj_next_token(const char *sql);
extern void lj_join_lists(PlannedStmt *plan);

#endif
