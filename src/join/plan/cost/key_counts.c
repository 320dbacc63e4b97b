/*
 * key_counts.c
 *		Tells what the statistics say of a join's keys.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_statistic.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"

/* Beyond this, one probe tends to find the pages that the last has read. */
#define MOST_CORRELATION 0.5

/* The planner's estimate leaks memory, and a large join asks for it very often. */
double
lj_count_keys(const LjJoin *join, Path *main, EstimationInfo *info)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin estimate", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(scratch);
	List *exprs = NIL;
	double keys;

	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		exprs = lappend(exprs, key->main);
	keys = estimate_num_groups(join->root, exprs, main->rows, NULL, info);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	return keys;
}

/* How many of a foreign table's rows have one key, before its filters; 1 if unknown. */
double
lj_count_duplicates(const LjJoin *join)
{
	double rows = join->lookup->tuples;

	if (join->side.derived || join->clauses.arms != NIL)
		return 1;
	foreach_ptr(LjJoinKey, key, join->clauses.keys)
	{
		VariableStatData column;
		bool guessed;

		examine_variable(join->root, (Node *) key->lookup, 0, &column);
		rows /= get_variable_numdistinct(&column, &guessed);
		ReleaseVariableStats(column);
		if (guessed)
			return 1;
	}
	return Max(rows, 1);
}

/* Is the first main key known to come in no order? */
bool
lj_keys_are_scattered(const LjJoin *join, const Path *main)
{
	const LjJoinKey *key = linitial(join->clauses.keys);
	VariableStatData column;
	AttStatsSlot slot;
	bool scattered = false;

	examine_variable(join->root, (Node *) key->main, 0, &column);
	if (main->pathkeys == NIL && HeapTupleIsValid(column.statsTuple) &&
		get_attstatsslot(&slot, column.statsTuple, STATISTIC_KIND_CORRELATION, InvalidOid,
						 ATTSTATSSLOT_NUMBERS))
	{
		scattered = fabsf(slot.numbers[0]) < MOST_CORRELATION;
		free_attstatsslot(&slot);
	}
	ReleaseVariableStats(column);
	return scattered;
}
