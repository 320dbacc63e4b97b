/*
 * aggregates.h
 *		The aggregates that can be computed in parts, and how the parts are combined.
 */
#ifndef LJ_TOTALS_AGGREGATES_H
#define LJ_TOTALS_AGGREGATES_H

#include "nodes/primnodes.h"

/* What a row that is being combined has for an aggregate. */
typedef struct LjShare
{
	Var *partial; /* NULL if no server computes one */
	Var *weight;  /* the number of rows that it stands for */
	bool has_raw; /* may it be a row as it is, with NULL for both of those? */
} LjShare;

extern bool lj_has_one_spelling(Node *expr);
extern Expr *lj_split_aggregate(const Aggref *aggregate);
extern bool lj_is_counted_once(const Aggref *aggregate);
extern bool lj_can_send_aggregate(const Aggref *aggregate);
extern bool lj_aggregate_can_fail(const Aggref *aggregate);
extern bool lj_partial_can_fail(const Aggref *aggregate);
extern Expr *lj_make_bigint(int64 value);
extern Aggref *lj_count_rows(void);
extern Oid lj_partial_type(const Aggref *aggregate);
extern Expr *lj_combine_aggregate(Aggref *aggregate, LjShare share);

#endif
