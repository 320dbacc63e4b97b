/*
 * parallel.h
 *		Lets parallel workers probe shared lookups.
 */
#ifndef LJ_SQL_PARALLEL_H
#define LJ_SQL_PARALLEL_H

#include "executor/execdesc.h"

extern List *lj_use_parallel_twins(Query *query, int options);
extern void lj_offer_copies(QueryDesc *query);

#endif
