/*
 * comparison.h
 *		Reads a condition that bounds a range, for joins and for scans of named lookups.
 */
#ifndef LJ_SOURCE_COMPARISON_H
#define LJ_SOURCE_COMPARISON_H

#include "nodes/primnodes.h"

typedef struct LjComparison
{
	OpExpr *op;		   /* of two arguments; NULL if the condition is no comparison */
	bool passes_null;  /* may the condition hold although that is NULL? */
	Expr *null_tested; /* if set, only where this is NULL */
} LjComparison;

extern LjComparison lj_read_condition(Expr *condition);
extern Oid lj_operator_from(const OpExpr *op, int arg);
extern int lj_find_holder(Oid opno);
extern Oid lj_btree_operator(Oid type, int16 strategy);
extern int lj_strategy_of(Oid op, Oid type);
extern int lj_strategy_from(const OpExpr *op, int arg, Oid type);

#endif
