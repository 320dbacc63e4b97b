/*
 * match.h
 *		Finds the columns of a sight that the inputs of some calls have come from.
 */
#ifndef LJ_LOOPS_MATCH_H
#define LJ_LOOPS_MATCH_H

#include "executor/tuptable.h"

#include "pgfdw/keyed_query.h"

/* A column must have had the inputs of so many calls, up to so many calls apart. */
#define LJ_MATCHED_CALLS 4
#define LJ_LONGEST_STRIDE 3
#define LJ_TRAIL_LENGTH ((LJ_MATCHED_CALLS - 1) * LJ_LONGEST_STRIDE + 1)

/* The latest calls, the present one first. */
typedef struct LjTrail
{
	int ninputs;
	Oid types[LJ_MAX_INPUTS];
	int16 lengths[LJ_MAX_INPUTS];
	bool by_value[LJ_MAX_INPUTS];
	int length;
	uint64 (*marks)[LJ_TRAIL_LENGTH]; /* by input: a hash of its value, or its integer */
} LjTrail;

/* For each input, the number of its column, or -1 for one that stays as it is. */
typedef struct LjMapping
{
	int columns[LJ_MAX_INPUTS];
} LjMapping;

typedef struct LjMatcher LjMatcher;

extern void lj_trail_init(LjTrail *trail, const Oid *types, int ninputs);
extern void lj_trail_add(LjTrail *trail, const Datum *values, const bool *nulls);
extern uint64 lj_mark_of_call(const LjTrail *trail, const Datum *values,
							  const bool *nulls);
extern LjMatcher *lj_matcher_create(const LjTrail *trail, TupleDesc desc);
extern bool lj_matcher_is_hopeless(const LjMatcher *matcher);
extern bool lj_matcher_learn(LjMatcher *matcher, TupleTableSlot *row, LjMapping *mapping);
extern bool lj_matcher_apply(const LjMatcher *matcher, TupleTableSlot *row,
							 const LjMapping *mapping, Datum *values, bool *nulls);
extern bool lj_can_hold(Oid type, Oid value_type, Datum *value);

#endif
