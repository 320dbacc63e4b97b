/*
 * key_runs.c
 *		Sorts integer keys, and finds the runs of consecutive ones.
 *
 * An index finds a range in a quarter of the time that its keys take one by one.  A run
 * has no gap, so its range brings no row that the keys would not.
 */
#include "postgres.h"

#include "source/ask.h"

/* Each range has to be planned, so only long runs get one, and only so many. */
#define LEAST_RUN 32
#define MOST_RUNS 100

#define ST_SORT sort_integers
#define ST_ELEMENT_TYPE Datum
#define ST_COMPARE(a, b)                                                                 \
	(((intptr_t) * (a) > (intptr_t) * (b)) - ((intptr_t) * (a) < (intptr_t) * (b)))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Saves the server a dearer sort.  The values must have their signs extended. */
void
lj_sort_integer_keys(Datum *values, int count)
{
	sort_integers(values, count);
}

/* Takes the long runs out of sorted keys, and returns them as LjKeyRuns. */
List *
lj_take_key_runs(Datum *values, int *count)
{
	List *runs = NIL;
	int kept = 0;

	for (int start = 0, end; start < *count; start = end)
	{
		for (end = start + 1; end < *count && values[end] == values[end - 1] + 1;)
			end++;
		if (end - start >= LEAST_RUN && list_length(runs) < MOST_RUNS)
		{
			LjKeyRun *run = palloc(sizeof(LjKeyRun));

			*run = (LjKeyRun){values[start], values[end - 1]};
			runs = lappend(runs, run);
			continue;
		}
		for (int i = start; i < end; i++)
			values[kept++] = values[i];
	}
	*count = kept;
	return runs;
}
