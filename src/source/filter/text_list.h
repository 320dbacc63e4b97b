/*
 * text_list.h
 *		Prints keys as the text of a list, which any PostgreSQL server reads back.
 */
#ifndef LJ_FILTER_TEXT_LIST_H
#define LJ_FILTER_TEXT_LIST_H

#include "nodes/plannodes.h"

/* The parse locations of the parameter that marks a stand-in: see pgfdw/compose.c. */
#define LJ_LIST_LOCATION (-100)
#define LJ_EXCLUSION_LOCATION (-101) /* the rows that are not in the list */
#define LJ_ARRAY_LOCATION (-102)	 /* one column, as "= ANY", for an index */
#define LJ_JOIN_LOCATION (-103)		 /* the rows of each row of the list, in turn */
#define LJ_FIRST_ROW_LOCATION (-104) /* one of them for each */

/* Those of the further parameters in a joined list's stand-in.  The first has a key's. */
#define LJ_SEARCHED_LOCATION (-110)
#define LJ_UNSEARCHED_LOCATION (-111) /* the server is to use no index for its test */

extern int lj_set_portable_output(void);
extern Const *lj_print_list(Oid type, const Datum *values, const bool *nulls, int count);
extern Const *lj_print_set(Oid type, const Datum *values, const bool *nulls, int count);

#endif
