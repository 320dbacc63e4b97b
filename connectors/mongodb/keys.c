/*
 * keys.c
 *		A request's keys: their filter, and the way back to them from a value.
 *
 * MongoDB plans each arm of an $or by itself, which takes longer than to find a document.
 * So keys of several fields that differ in only one share an arm, with an $in for that
 * field.  If that leaves many arms, neighbours are merged.  A merged arm also asks for
 * other combinations of its values, whose documents are dropped here.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "utils/builtins.h"

#include "mongodb.h"

#define MAX_MERGED_ARMS 32

typedef struct Key
{
	List **forms;	   /* by column */
	char **identities; /* of each column's forms together */
} Key;

struct LjKeySet
{
	int ncolumns;
	int finest; /* the column with the most distinct values */
	Key *keys;	/* those without a NULL, in the order of their other columns */
	int nkeys;
	LjAsked *asked; /* sorted, and distinct */
	Size nasked;
	Size room;
};

/* Adds a key in each combination of its columns' forms. */
static void
add_asked(LjKeySet *set, const LjKeyArray *arrays, const Key *key, int column,
		  LjAsked asked)
{
	ListCell *cell;

	if (column == set->ncolumns)
	{
		if (set->nasked == set->room)
			set->asked = repalloc_huge(set->asked, (set->room *= 2) * sizeof(LjAsked));
		set->asked[set->nasked++] = asked;
		return;
	}
	foreach(cell, key->forms[column])
	{
		char *spelling = lj_mongodb_spelling(lfirst(cell), &arrays[column], asked.key);

		CHECK_FOR_INTERRUPTS();
		add_asked(
			set, arrays, key, column + 1,
			(LjAsked){lj_mongodb_join(asked.identity, lj_mongodb_identify(lfirst(cell))),
					  spelling != NULL ? lj_mongodb_join(asked.spelling, spelling)
									   : asked.spelling,
					  asked.key});
	}
}

static void
add_key(LjKeySet *set, const LjKeyArray *arrays, int place, LjUuidOrder order)
{
	Key *key = &set->keys[set->nkeys];

	for (int column = 0; column < set->ncolumns; column++)
		if (arrays[column].nulls[place])
			return;
	*key = (Key){palloc(set->ncolumns * sizeof(List *)),
				 palloc0(set->ncolumns * sizeof(char *))};
	for (int column = 0; column < set->ncolumns; column++)
	{
		ListCell *cell;

		key->forms[column] =
			lj_mongodb_forms(arrays[column].type, arrays[column].values[place], order);
		if (key->forms[column] == NIL)
			return;
		foreach(cell, set->ncolumns > 1 ? key->forms[column] : NIL)
			key->identities[column] = lj_mongodb_join(key->identities[column],
													  lj_mongodb_identify(lfirst(cell)));
	}
	add_asked(set, arrays, key, 0, (LjAsked){NULL, "", place});
	set->nkeys++;
}

static int
compare_forms(const void *a, const void *b)
{
	const LjAsked *left = a;
	const LjAsked *right = b;
	int order = strcmp(left->identity, right->identity);

	return order != 0 ? order : strcmp(left->spelling, right->spelling);
}

/* Of keys that were given twice, the first is kept, in all of its forms. */
static int
compare_asked(const void *a, const void *b)
{
	int order = compare_forms(a, b);

	return order != 0 ? order : ((const LjAsked *) a)->key - ((const LjAsked *) b)->key;
}

static Size
count_distinct(const LjKeySet *set, int column)
{
	char **values = palloc(set->nkeys * sizeof(char *));

	for (int i = 0; i < set->nkeys; i++)
		values[i] = set->keys[i].identities[column];
	qsort(values, set->nkeys, sizeof(char *), pg_qsort_strcmp);
	return qunique(values, set->nkeys, sizeof(char *), pg_qsort_strcmp);
}

static int
compare_groups(const void *a, const void *b, void *arg)
{
	const LjKeySet *set = arg;
	int order = 0;

	for (int column = 0; order == 0 && column < set->ncolumns; column++)
		if (column != set->finest)
			order = strcmp(((const Key *) a)->identities[column],
						   ((const Key *) b)->identities[column]);
	return order;
}

static void
group_keys(LjKeySet *set)
{
	Size most = 0;

	for (int column = 0; column < set->ncolumns; column++)
	{
		Size count = count_distinct(set, column);

		if (count > most)
		{
			most = count;
			set->finest = column;
		}
	}
	qsort_arg(set->keys, set->nkeys, sizeof(Key), compare_groups, set);
}

LjKeySet *
lj_mongodb_key_set(const LjKeyArray *keys, int ncolumns, LjUuidOrder order)
{
	LjKeySet *set = palloc(sizeof(LjKeySet));
	Size count = keys[0].count;

	*set = (LjKeySet){ncolumns, .keys = palloc(count * sizeof(Key)),
					  .asked = palloc((count + 1) * sizeof(LjAsked)), .room = count + 1};
	for (int i = 0; i < keys[0].count; i++)
		add_key(set, keys, i, order);
	qsort(set->asked, set->nasked, sizeof(LjAsked), compare_asked);
	set->nasked = qunique(set->asked, set->nasked, sizeof(LjAsked), compare_forms);
	if (ncolumns > 1)
		group_keys(set);
	return set;
}

/* The first key whose identity is no less than this; NULL if there is none. */
static const LjAsked *
find_from(const LjKeySet *set, const char *identity)
{
	Size low = 0;

	for (Size high = set->nasked; low < high;)
	{
		Size middle = low + (high - low) / 2;

		if (strcmp(set->asked[middle].identity, identity) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < set->nasked ? &set->asked[low] : NULL;
}

/* Does any key have these first columns? */
bool
lj_mongodb_starts_asked(const LjKeySet *set, const char *identity)
{
	char *start = lj_mongodb_join(identity, "");
	const LjAsked *next = find_from(set, start);
	bool found = next != NULL && strncmp(next->identity, start, strlen(start)) == 0;

	pfree(start);
	return found;
}

/* The keys of an identity, one by one.  "after" is NULL for the first. */
const LjAsked *
lj_mongodb_next_asked(const LjKeySet *set, const char *identity, const LjAsked *after)
{
	const LjAsked *next = after != NULL ? after + 1 : find_from(set, identity);

	return next != NULL && next < set->asked + set->nasked &&
				   strcmp(next->identity, identity) == 0
			   ? next
			   : NULL;
}

static void
append_forms(bson_t *array, int *length, const List *forms)
{
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	foreach(cell, forms)
	{
		char index[16];

		pg_ltoa((*length)++, index);
		if (!BSON_APPEND_VALUE(array, index, lfirst(cell)))
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("the keys are too long for one request"));
	}
}

/* Appends "path: {$in: [...]}" for each column, for the keys from "first" up to "end". */
static void
append_arm(const LjKeySet *set, char *const *paths, int first, int end, bson_t *arm)
{
	for (int column = 0; column < set->ncolumns; column++)
	{
		int length = 0;
		bson_t test;
		bson_t array;

		BSON_APPEND_DOCUMENT_BEGIN(arm, paths[column], &test);
		BSON_APPEND_ARRAY_BEGIN(&test, "$in", &array);
		for (const Key *key = &set->keys[first]; key < &set->keys[end]; key++)
			if (length == 0 || column == set->finest ||
				strcmp(key->identities[column], key[-1].identities[column]) != 0)
				append_forms(&array, &length, key->forms[column]);
		bson_append_array_end(&test, &array);
		bson_append_document_end(arm, &test);
	}
}

/* Where the groups of keys start, and where the last one ends. */
static List *
list_bounds(const LjKeySet *set)
{
	List *bounds = list_make1_int(0);

	for (int i = 1; i < set->nkeys; i++)
		if (compare_groups(&set->keys[i - 1], &set->keys[i],
						   unconstify(LjKeySet *, set)) != 0)
			bounds = lappend_int(bounds, i);
	return lappend_int(bounds, set->nkeys);
}

/* Fills an empty filter, and returns whether that has come out exact. */
bool
lj_mongodb_filter(const LjKeySet *set, char *const *paths, bool exact, bson_t *filter)
{
	List *bounds = list_bounds(set);
	int64 groups = list_length(bounds) - 1;
	int64 narms = exact ? groups : Min(groups, MAX_MERGED_ARMS);
	bson_t arms;

	if (groups == 1)
	{
		append_arm(set, paths, 0, set->nkeys, filter);
		return true;
	}
	BSON_APPEND_ARRAY_BEGIN(filter, "$or", &arms);
	for (int i = 0; i < narms; i++)
	{
		bson_t arm;

		BSON_APPEND_DOCUMENT_BEGIN(&arms, psprintf("%d", i), &arm);
		append_arm(set, paths, list_nth_int(bounds, (int) (i * groups / narms)),
				   list_nth_int(bounds, (int) ((i + 1) * groups / narms)), &arm);
		bson_append_document_end(&arms, &arm);
	}
	bson_append_array_end(filter, &arms);
	return narms == groups;
}
