/*
 * dimension.c
 *		Reads a dimension, and lists its keys and its bounds.
 *
 * It is read by a query of its own, under the statement's snapshot.  So it makes no
 * difference where the plan joins it, or how.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "lib/qunique.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "source/attempt.h"
#include "source/comparison.h"
#include "source/narrow/narrow.h"
#include "store/hash_index.h"

/* Unless the key's index has the bounded column, each interval is a pass over its key's
 * rows. */
#define UNINDEXED_INTERVALS 2

typedef struct Reading
{
	const LjNarrower *narrower;
	LjDimension *dimension;
	LjTable *rows;
	bool is_full;
} Reading;

/* Every condition is strict. */
static bool
keep_row(void *arg, Datum *values, bool *nulls)
{
	Reading *reading = arg;

	if (memchr(nulls, true, reading->rows->layout->ncolumns) == NULL)
		reading->is_full = lj_table_append(reading->rows, values, nulls) == LJ_NO_ROW;
	return !reading->is_full;
}

static void
read_leaves(void *arg)
{
	Reading *reading = arg;
	const LjSource *source = reading->narrower->source;
	char *text = psprintf("lookupjoin request for the keys and bounds in \"%s\"",
						  strVal(reading->dimension->name));

	foreach_ptr(Query, query, reading->dimension->leaves)
	{
		LjPlanRun *run;

		if (reading->is_full)
			break;
		run = lj_plan_run_start(lj_prepare_query(source, &(LjLeaf){.trusted = true},
												 copyObject(query), text, NULL),
								text, reading->narrower->snapshot, source->params, false);
		lj_plan_run_fetch(run, 0, keep_row, reading);
		lj_plan_run_end(run);
	}
}

static Oid
value_type(const LjDimension *dimension, int column)
{
	const Query *query = linitial(dimension->leaves);

	return getBaseType(
		exprType((Node *) list_nth_node(TargetEntry, query->targetList, column)->expr));
}

static LjTable *
create_table(const LjNarrower *narrower, const LjDimension *dimension)
{
	LjMemory *memory = &narrower->source->narrowing->memory;
	MemoryContext old = MemoryContextSwitchTo(narrower->source->context);
	int ncolumns = list_length(dimension->operators);
	Oid *types = palloc(ncolumns * sizeof(Oid));
	LjKey *key = lj_key_create(dimension->nkeys);
	LjTable *table;

	for (int i = 0; i < ncolumns; i++)
		types[i] = value_type(dimension, i);
	for (int i = 0; i < dimension->nkeys; i++)
		lj_key_set_column(
			key, i, list_nth_oid(dimension->operators, i),
			list_nth_oid(dimension->collations, i),
			exprType(list_nth(narrower->ask->leaf->tested, dimension->first_column + i)),
			types[i], false);
	if (memory->context == NULL)
		lj_memory_init(memory, CurrentMemoryContext, narrower->source->buffer_limit / 2,
					   false);
	table = lj_table_create(memory, key, LJ_MAIN, lj_layout_create(ncolumns, types));
	MemoryContextSwitchTo(old);
	return table;
}

/* The rows take their memory from the source's buffers. */
void
lj_read_dimension(const LjNarrower *narrower, LjDimension *dimension)
{
	LjSource *source = narrower->source;
	Reading reading = {narrower, dimension, create_table(narrower, dimension)};

	dimension->was_read = true;
	if (!lj_try_ahead(read_leaves, &reading, lj_query_can_fail(dimension->leaves)) ||
		reading.is_full)
	{
		lj_table_destroy(reading.rows);
		return;
	}
	lj_table_index(reading.rows);
	dimension->rows = reading.rows;
	source->buffer_limit -= Min(MemoryContextMemAllocated(reading.rows->context, true),
								source->buffer_limit / 2);
}

static Datum
value_of(const LjDimension *dimension, LjRef ref, int column)
{
	return lj_row_value(dimension->rows->layout, lj_table_resident(dimension->rows, ref),
						column);
}

/* The last row of each key; in a request for the dimension's own keys, of those alone. */
static List *
list_groups(const LjDimension *dimension, const List *positions, LjKeys keys)
{
	List *groups = NIL;
	uint64 position = 0;
	LjRef group;

	foreach_int(place, positions)
	{
		Size at = (Size) place * dimension->nkeys;

		group =
			lj_table_find(dimension->rows, LJ_MAIN, &keys.values[at], &keys.nulls[at]);
		if (group != LJ_NO_ROW)
			groups = lappend_oid(groups, group);
	}
	while (positions == NIL &&
		   (group = lj_table_next_group(dimension->rows, &position)) != LJ_NO_ROW)
		groups = lappend_oid(groups, group);
	return groups;
}

/* One column of each key, converted to a type.  NULL if that cannot be done. */
Datum *
lj_dimension_keys(const LjDimension *dimension, int column, Oid type, int *count)
{
	List *groups = list_groups(dimension, NIL, (LjKeys){0});
	Datum *values = palloc(list_length(groups) * sizeof(Datum));
	Oid own_type = value_type(dimension, column);

	*count = 0;
	foreach_oid(group, groups)
	{
		values[*count] = value_of(dimension, group, column);
		if (!lj_convert_value(own_type, type, &values[(*count)++]))
			return NULL;
	}
	return values;
}

/* The rows of a dimension, or of one of its keys. */
typedef struct Rows
{
	const LjDimension *dimension;
	LjRef *refs;
	int count;
} Rows;

static Rows
start_rows(const LjDimension *dimension)
{
	return (Rows){dimension, palloc(dimension->rows->nrows * sizeof(LjRef))};
}

static void
add_group(Rows *rows, LjRef group)
{
	LjRef ref = group;

	do
		rows->refs[rows->count++] = ref =
			lj_table_resident(rows->dimension->rows, ref)->next;
	while (ref != group);
}

/* Gives the merged intervals of some rows, and returns how many. */
static int
list_intervals(Rows rows, Oid type, LjInterval *intervals)
{
	const LjDimension *dimension = rows.dimension;

	for (int i = 0; i < rows.count; i++)
		intervals[i] = LJ_WHOLE_INTERVAL;
	for (int column = dimension->nkeys; column < dimension->nkeys + dimension->nbounds;
		 column++)
	{
		int strategy = lj_strategy_of(list_nth_oid(dimension->operators, column), type);
		Oid own_type = value_type(dimension, column);

		for (int i = 0; i < rows.count; i++)
			lj_restrict_interval(&intervals[i], type, strategy, own_type,
								 value_of(dimension, rows.refs[i], column));
	}
	return lj_merge_intervals(type, intervals, rows.count);
}

/* The intervals in which any row, of any key, wants the bounded column. */
LjInterval *
lj_dimension_bounds(const LjDimension *dimension, const LjTested *tested, int *count)
{
	Rows rows = start_rows(dimension);
	LjInterval *intervals = palloc(dimension->rows->nrows * sizeof(LjInterval));

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(dimension->rows, ref)) != LJ_NO_ROW;)
		rows.refs[rows.count++] = ref;
	*count = list_intervals(rows, tested->type, intervals);
	return intervals;
}

static void
add_column(LjJoinedList *list, const LjDimension *dimension, const LjTested *tested,
		   Oid op, Oid type)
{
	LjListColumn *column = palloc(sizeof(LjListColumn));

	*column =
		(LjListColumn){tested, op, type, palloc(dimension->rows->nrows * sizeof(Datum))};
	column->is_searched = lj_is_searched(list, tested);
	list->columns = lappend(list->columns, column);
}

/* Adds a row to the list, which has the first columns of one of the dimension's. */
static void
add_row(LjJoinedList *list, const LjDimension *dimension, LjRef ref, int ncolumns)
{
	for (int i = 0; i < ncolumns; i++)
		((LjListColumn *) list_nth(list->columns, i))->values[list->count] =
			value_of(dimension, ref, i);
	list->count++;
}

/* Any order will do in which rows with the same bytes are neighbours. */
static int
compare_rows(const void *a, const void *b, void *arg)
{
	const LjDimension *dimension = arg;
	const LjLayout *layout = dimension->rows->layout;

	for (int i = dimension->nkeys; i < layout->ncolumns; i++)
	{
		Datum one = value_of(dimension, *(const LjRef *) a, i);
		Datum other = value_of(dimension, *(const LjRef *) b, i);
		int length = layout->columns[i].length;
		int order = (one > other) - (one < other);

		if (layout->columns[i].cell == LJ_CELL_OFFSET)
			order = memcmp(DatumGetPointer(one), DatumGetPointer(other),
						   Min(datumGetSize(one, false, length),
							   datumGetSize(other, false, length)));
		if (order != 0)
			return order;
	}
	return 0;
}

static void
add_distinct_rows(LjJoinedList *list, Rows rows)
{
	void *dimension = unconstify(LjDimension *, rows.dimension);

	qsort_interruptible(rows.refs, rows.count, sizeof(LjRef), compare_rows, dimension);
	rows.count =
		(int) qunique_arg(rows.refs, rows.count, sizeof(LjRef), compare_rows, dimension);
	list->most_per_key = Max(list->most_per_key, rows.count);
	for (int i = 0; i < rows.count; i++)
		add_row(list, rows.dimension, rows.refs[i], list_length(list->columns));
}

/* Returns false if an interval lacks an end that the list has a column for. */
static bool
add_intervals(LjJoinedList *list, Rows rows, const LjTested *tested)
{
	int nkeys = rows.dimension->nkeys;
	LjInterval *intervals = palloc(rows.count * sizeof(LjInterval));
	int count = list_intervals(rows, tested->type, intervals);

	if (!lj_is_searched(list, tested))
		count = lj_coarsen_intervals(intervals, count, UNINDEXED_INTERVALS);
	for (int i = 0; i < count; i++)
	{
		for (int place = nkeys; place < list_length(list->columns); place++)
		{
			LjListColumn *column = list_nth(list->columns, place);
			NullableDatum end = intervals[i].ends[column->is_upper];

			if (end.isnull)
				return false;
			column->values[list->count] = end.value;
		}
		add_row(list, rows.dimension, rows.refs[0], nkeys);
	}
	pfree(intervals);
	return true;
}

static void
add_bound_columns(LjJoinedList *list, const LjDimension *dimension,
				  const LjTested *tested)
{
	for (int is_upper = false; is_upper <= true; is_upper++)
	{
		bool has_end = false;

		for (int i = dimension->nkeys; i < dimension->nkeys + dimension->nbounds; i++)
			has_end |= (lj_strategy_of(list_nth_oid(dimension->operators, i),
									   tested->type) < BTEqualStrategyNumber) == is_upper;
		if (!has_end)
			continue;
		add_column(list, dimension, tested,
				   lj_btree_operator(tested->type, is_upper
													   ? BTLessEqualStrategyNumber
													   : BTGreaterEqualStrategyNumber),
				   tested->type);
		((LjListColumn *) llast(list->columns))->is_upper = is_upper;
	}
}

/*
 * The rows to join a request to, or NULL.  With a column for every condition and
 * needs_one, they are the dimension's own.  Otherwise they are its keys with their
 * intervals, of which no two hold the same remote row.
 */
LjJoinedList *
lj_dimension_list(const LjNarrower *narrower, const LjDimension *dimension, List *columns,
				  const LjTested *leader, bool needs_one)
{
	LjJoinedList *list = palloc0(sizeof(LjJoinedList));
	Rows rows = start_rows(dimension);

	list->leader = leader;
	list->needs_one = needs_one;
	for (int i = 0; i < (needs_one ? list_length(columns) : dimension->nkeys); i++)
		add_column(list, dimension, list_nth(columns, i),
				   list_nth_oid(dimension->operators, i), value_type(dimension, i));
	if (!needs_one)
		add_bound_columns(list, dimension, list_nth(columns, dimension->nkeys));
	foreach_oid(group, list_groups(dimension, narrower->ask->chosen, narrower->keys))
	{
		rows.count = 0;
		add_group(&rows, group);
		if (needs_one)
			add_distinct_rows(list, rows);
		else if (!add_intervals(list, rows, list_nth(columns, dimension->nkeys)))
			return NULL;
	}
	return list;
}
