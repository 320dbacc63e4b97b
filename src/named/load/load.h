/*
 * load.h
 *		Writes the rows of a query into a named lookup.
 */
#ifndef LJ_LOAD_LOAD_H
#define LJ_LOAD_LOAD_H

#include "named/write/version_rules.h"

/* The arguments of load(). */
typedef struct LjLoadCall
{
	const char *query;
	bool complete;
	NullableDatum as_of;
	Oid as_of_type;
	Oid rejects; /* or InvalidOid */
} LjLoadCall;

extern void lj_load_dimension(LjNamed *lookup, const LjLoadCall *call,
							  int64 counts[LJ_OUTCOME_COUNT]);

#endif
