/*
 * key_groups.c
 *		Groups composite keys, so that a filter asks for no mixture of them.
 *
 * An array for each column asks for every combination of their values.  Keys that agree
 * in all columns but one are a group, which one array asks for exactly.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "source/ask.h"

/* Arrays will do with at most so many combinations for each key, if none is locked. */
#define DENSE_COMBINATIONS 1.25

typedef struct Entry
{
	uint32 hash;
	int position;
} Entry;

/* Keys, sorted by some of their columns. */
typedef struct Sorting
{
	const LjKey *key;
	LjKeys keys;
	const List *chosen;
	Entry *items;
	bool by_value[LJ_MAX_KEY_COLUMNS];
} Sorting;

static int
compare_items(const void *a, const void *b)
{
	uint32 x = ((const Entry *) a)->hash;
	uint32 y = ((const Entry *) b)->hash;

	return (x > y) - (x < y);
}

/* Values are told apart by their bytes, which at worst makes a group too many. */
static uint32
hash_columns(const Sorting *sorting, int position, uint32 columns)
{
	Size start = (Size) position * sorting->key->ncolumns;
	uint32 hash = 0;

	for (int i = 0; i < sorting->key->ncolumns; i++)
		if ((columns >> i & 1) && !sorting->keys.nulls[start + i])
			hash = hash_combine(
				hash,
				datum_image_hash(sorting->keys.values[start + i], sorting->by_value[i],
								 sorting->key->columns[i].request_length));
	return hash;
}

static bool
agree(const Sorting *sorting, Entry a, Entry b, uint32 columns)
{
	int ncolumns = sorting->key->ncolumns;
	LjKeys keys = sorting->keys;

	for (int i = 0; i < ncolumns && a.hash == b.hash; i++)
	{
		Size x = (Size) a.position * ncolumns + i;
		Size y = (Size) b.position * ncolumns + i;

		if ((columns >> i & 1) &&
			(keys.nulls[x] != keys.nulls[y] ||
			 (!keys.nulls[x] &&
			  !datum_image_eq(keys.values[x], keys.values[y], sorting->by_value[i],
							  sorting->key->columns[i].request_length))))
			return false;
	}
	return a.hash == b.hash;
}

/* Returns how many groups agree in these columns, and lists them if asked to. */
static int
group_by(Sorting *sorting, uint32 columns, List **groups)
{
	Entry *items = sorting->items;
	int nitems = list_length(sorting->chosen);
	int count = 0;

	for (int i = 0; i < nitems; i++)
	{
		items[i].position = list_nth_int(sorting->chosen, i);
		items[i].hash = hash_columns(sorting, items[i].position, columns);
	}
	qsort(items, nitems, sizeof(Entry), compare_items);
	for (int i = 0; i < nitems; i++)
	{
		bool starts = i == 0 || !agree(sorting, items[i - 1], items[i], columns);

		count += starts;
		if (groups != NULL && starts)
			*groups = lappend(*groups, NIL);
		if (groups != NULL)
			llast(*groups) = lappend_int(llast(*groups), items[i].position);
	}
	return count;
}

/*
 * Returns lists of the chosen positions, whose keys agree in the given columns but for
 * *free_column.  Returns NIL if an array for each column will do.
 */
List *
lj_group_keys(const LjSource *source, LjKeys keys, const List *chosen, uint32 columns,
			  int *free_column)
{
	const LjKey *key = source->key;
	double allowed = source->locking.strength == LCS_NONE ? DENSE_COMBINATIONS : 1;
	Sorting sorting = {key, keys, chosen, palloc(list_length(chosen) * sizeof(Entry))};
	double combinations = 1;
	int most = 0;
	List *groups = NIL;

	for (int i = 0; i < key->ncolumns; i++)
	{
		int values;

		sorting.by_value[i] = get_typbyval(key->columns[i].request_type);
		if (!(columns >> i & 1))
			continue;
		values = group_by(&sorting, 1U << i, NULL);
		combinations *= values;
		if (values > most)
			*free_column = i;
		most = Max(most, values);
	}
	if (combinations > allowed * list_length(chosen))
		group_by(&sorting, columns & ~(1U << *free_column), &groups);
	pfree(sorting.items);
	return groups;
}
