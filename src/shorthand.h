/*
 * shorthand.h
 *		What takes several steps in PostgreSQL's interface, and is needed in many layers.
 */
#ifndef LJ_SHORTHAND_H
#define LJ_SHORTHAND_H

#include "fmgr.h"
#include "nodes/primnodes.h"
#include "utils/lsyscache.h"

static inline RangeTblRef *
lj_make_reference(int index)
{
	RangeTblRef *reference = makeNode(RangeTblRef);

	reference->rtindex = index;
	return reference;
}

static inline char *
lj_print_value(Oid type, Datum value)
{
	Oid output;
	bool varlena;

	getTypeOutputInfo(type, &output, &varlena);
	return OidOutputFunctionCall(output, value);
}

#endif
