/*
 * tally.c
 *		Counts a key's rows and finds their first in order, once for a key that has many.
 *
 * A tally catches up with the rows that its group has gained.  It starts over when the
 * group loses one, when a write that it shows is undone, or when the table's rows move.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "named/rows/tally.h"
#include "named/rows/values.h"

/* Going through fewer rows than this costs about as much as finding their tally. */
#define FEW_ROWS 32

/* The part of the memory limit for tallies. */
#define TALLY_SHARE 32

void
lj_tally_reset(LjTallies *tallies)
{
	hash_destroy(tallies->groups);
	tallies->groups = NULL;
}

/* Call it before a group loses a row. */
void
lj_tally_forget(LjTallies *tallies, LjTable *table, LjRef group)
{
	LjRef first = lj_table_first(table, group);

	if (tallies->groups != NULL)
		hash_search(tallies->groups, &first, HASH_REMOVE, NULL);
}

static LjTally
recall(LjTallies *tallies, LjTable *table, LjRef first, const LjHistory *history)
{
	const LjTally *kept = NULL;

	if (tallies->generation != table->generation)
		lj_tally_reset(tallies);
	if (tallies->groups != NULL)
		kept = hash_search(tallies->groups, &first, HASH_FIND, NULL);
	if (kept == NULL || (history != NULL && lj_history_is_undone(history, kept->stamp)))
		return (LjTally){first};
	return *kept;
}

static void
remember(LjTallies *tallies, LjTable *table, const LjTally *tally)
{
	HASHCTL control = {.keysize = sizeof(LjRef),
					   .entrysize = sizeof(LjTally),
					   .hcxt = table->memory->context};

	if (tallies->groups != NULL &&
		hash_get_num_entries(tallies->groups) * sizeof(LjTally) >
			table->memory->limit / TALLY_SHARE)
		lj_tally_reset(tallies);
	if (tallies->groups == NULL)
		tallies->groups = hash_create("lookupjoin tallies", 16, &control,
									  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	tallies->generation = table->generation;
	*(LjTally *) hash_search(tallies->groups, &tally->first, HASH_ENTER, NULL) = *tally;
}

/* Returns how many rows it looked at. */
static int64
catch_up(LjTally *tally, LjShape *shape, LjTable *table, LjRef group,
		 const LjHistory *history)
{
	int64 steps = 0;

	for (; tally->covered != group; steps++)
	{
		LjRef ref = tally->covered == LJ_NO_ROW
						? tally->first
						: lj_row_next(lj_table_row(table, tally->covered));

		CHECK_FOR_INTERRUPTS();
		tally->covered = ref;
		if (history != NULL &&
			!lj_history_sees(
				history, lj_row_life(table->layout, lj_table_row(table, ref)), LJ_LATEST))
			continue;
		if (tally->count++ == 0 || lj_order_precedes(shape, table, ref, tally->least))
			tally->least = ref;
	}
	return steps;
}

/* Of the rows that a group has now.  The history is NULL if they have no stamps. */
LjTally
lj_tally(LjTallies *tallies, LjShape *shape, LjTable *table, LjRef group,
		 const LjHistory *history)
{
	LjTally tally = recall(tallies, table, lj_table_first(table, group), history);
	int64 least_steps = tally.covered == LJ_NO_ROW ? FEW_ROWS : 1;

	if (catch_up(&tally, shape, table, group, history) >= least_steps)
	{
		tally.stamp = history != NULL ? lj_history_last_write(history) : 0;
		remember(tallies, table, &tally);
	}
	return tally;
}
