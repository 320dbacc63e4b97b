/*
 * parallel.h
 *		Lets parallel workers probe shared lookups.
 */
#ifndef LJ_NAMED_PARALLEL_H
#define LJ_NAMED_PARALLEL_H

#include "executor/execdesc.h"

extern List *lj_use_parallel_twins(Query *query, int options);
extern void lj_offer_copies(QueryDesc *query);

#endif
