/*
 * point.h
 *		Tests a probe's point against the ranges of a named lookup.
 */
#ifndef LJ_SQL_POINT_H
#define LJ_SQL_POINT_H

#include "nodes/execnodes.h"
#include "utils/typcache.h"

#include "named/catalog/shape.h"

typedef struct LjPointTests
{
	LjShape *shape;
	TypeCacheEntry *range_type; /* if the points are elements of that */

	/* For a point of another type: "bound < point", then "bound <= point". */
	ExprState *precedes[2];
	ExprContext *econtext; /* its domain value is the point, its case value the bound */
} LjPointTests;

extern LjPoint lj_point_template(LjPointTests *tests);

#endif
