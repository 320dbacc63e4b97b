/*
 * listed.c
 *		Reads a dimension, numbers its rows, and writes them as a list for the servers.
 *
 * Rows get the same number if they have the same bytes in the columns that are needed
 * here.  A server groups by that number, and never sees those columns.  Rows with NULL in
 * all of them have none, like those that an outer join makes up.
 */
#include "postgres.h"

#include <math.h>

#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "safety/expression.h"
#include "source/ask.h"
#include "source/attempt.h"
#include "source/filter/text_list.h"
#include "source/narrow/narrow.h"
#include "totals/run.h"

#define QUERY_TEXT "lookupjoin request for a dimension of totals"

/* What a row takes, with the text of one column while that is printed; and each value. */
#define ROW_BYTES 160
#define VALUE_BYTES 32
#define PRINTED_BYTES 12

/* A server compares each of its rows that lacks a key with each such row of a list. */
#define MOST_KEYLESS_ROWS 8

/* An array by key may have so many places for each row. */
#define MOST_PLACES 2

typedef struct Row
{
	int number; /* from 1; 0 for none */
	NullableDatum values[FLEXIBLE_ARRAY_MEMBER];
} Row;

typedef struct LjListed
{
	MemoryContext context;
	TupleDesc columns;
	List *rows;
	List *numbered_by; /* the columns of the present numbers */
	List *examples;	   /* a row for each of those */
} LjListed;

typedef struct Reading
{
	LjTotalsRun *run;
	const LjStep *step;
	LjListed *listed;
	List *key_columns; /* without which a row matches nothing */
	int keyless_rows;
	double most_rows;
	double bytes;
	bool is_full;
} Reading;

/* As a request of a lookup join is run: with the statement's rights and partitions. */
LjPlanRun *
lj_start_local_query(LjTotalsRun *run, Query *query, const char *text,
					 EphemeralNamedRelation rows)
{
	LjSource source = {0};
	PlannedStmt *plan;

	foreach_ptr(const RangeTblEntry, rte, run->estate->es_range_table)
		source.tables = lappend_oid(source.tables, rte->relid);
	plan = lj_prepare_query(&source,
							&(LjLeaf){.derived = true, .trusted = true, .prunes = true},
							copyObject(query), text, run->params);
	return lj_plan_run_start_over(plan, text, run->estate->es_snapshot, run->params,
								  rows);
}

static bool
lacks_key(const Reading *reading, const bool *nulls)
{
	foreach_ptr(const Var, column, reading->key_columns)
		if (nulls[column->varattno - 1])
			return true;
	return false;
}

static bool
keep_row(void *arg, Datum *values, bool *nulls)
{
	Reading *reading = arg;
	LjListed *listed = reading->listed;
	const LjTotalsRun *run = reading->run;
	int copies = 1 + 3 * list_length(run->servers);
	bool is_keyless = lacks_key(reading, nulls);
	MemoryContext old;
	Row *row;

	if (is_keyless && reading->step->type != JOIN_RIGHT)
		return true;
	reading->keyless_rows += is_keyless;
	old = MemoryContextSwitchTo(listed->context);
	row = palloc0(sizeof(Row) + listed->columns->natts * sizeof(NullableDatum));
	reading->bytes += ROW_BYTES + copies * PRINTED_BYTES;
	for (int i = 0; i < listed->columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(listed->columns, i);
		Datum value = 0;

		if (!nulls[i])
			value = column->attlen == -1
						? PointerGetDatum(PG_DETOAST_DATUM_COPY(values[i]))
						: datumCopy(values[i], column->attbyval, column->attlen);
		row->values[i] = (NullableDatum){value, nulls[i]};
		reading->bytes += VALUE_BYTES;
		reading->bytes +=
			(double) copies * (nulls[i] || column->attbyval
								   ? PRINTED_BYTES
								   : datumGetSize(value, false, column->attlen));
	}
	listed->rows = lappend(listed->rows, row);
	MemoryContextSwitchTo(old);
	reading->is_full =
		list_length(listed->rows) > reading->most_rows ||
		run->list_bytes + reading->bytes >
			fmin(LJ_LIST_SHARE * (double) run->memory_limit, (double) MaxAllocSize / 4);
	return !reading->is_full;
}

static void
read_rows(void *arg)
{
	Reading *reading = arg;
	LjPlanRun *query =
		lj_start_local_query(reading->run, reading->step->query, QUERY_TEXT, NULL);

	lj_plan_run_fetch(query, 0, keep_row, reading);
	lj_plan_run_end(query);
}

/*
 * A server goes through all the matches of an anti join, which is written as a full one.
 * Returns false unless a row of the fact has one at most, once repeats have been dropped.
 */
static bool
keep_one_match(LjStep *step)
{
	LjListed *listed = step->listed;

	if (list_length(step->keys) == list_length(step->conditions))
	{
		listed->rows = list_concat(list_truncate(listed->rows, 0), listed->examples);
		step->count = list_length(listed->rows);
	}
	return step->count <= step->distinct_keys;
}

/* How many rows have a row's number, on average.  Equal numbers lie together. */
static double
count_repeats(const List *rows)
{
	double pairs = 0;
	double run = 0;
	int number = 0;

	foreach_ptr(const Row, row, rows)
	{
		run = row->number == number ? run + 1 : 1;
		number = row->number;
		pairs += 2 * run - 1;
	}
	return pairs / Max(list_length(rows), 1);
}

/* Returns false if it is not to be sent, or its rows could not be computed. */
bool
lj_read_listed(LjTotalsRun *run, LjStep *step, double most_rows)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin dimension", ALLOCSET_DEFAULT_SIZES);
	LjListed *listed = palloc0(sizeof(LjListed));
	Reading reading = {run, step, listed,
					   lj_columns_of(lj_varno_of(&run->plan, step), step->keys),
					   .most_rows = most_rows};
	MemoryContext old;
	bool is_read;

	listed->context = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin list", ALLOCSET_SMALL_MINSIZE,
		ALLOCSET_SMALL_INITSIZE, ALLOCSET_SMALL_MAXSIZE);
	listed->columns = ExecTypeFromExprList(step->columns);
	old = MemoryContextSwitchTo(scratch);
	is_read = lj_try_ahead(read_rows, &reading, lj_query_can_fail(step->query));
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	if (!is_read || reading.is_full)
	{
		step->distinct_keys = step->count = Max(step->count, list_length(listed->rows));
		MemoryContextDelete(listed->context);
		return false;
	}
	run->list_bytes += reading.bytes;
	step->listed = listed;
	step->count = list_length(listed->rows);
	step->distinct_keys = step->keys != NIL ? lj_number_listed(step, reading.key_columns)
											: Min(step->count, 1);
	step->repeats = count_repeats(listed->rows);
	if (step->type == JOIN_ANTI && step->keys != NIL)
		return keep_one_match(step);
	return reading.keyless_rows <= MOST_KEYLESS_ROWS;
}

static int
compare_values(NullableDatum a, NullableDatum b, Form_pg_attribute column)
{
	if (a.isnull || b.isnull)
		return b.isnull - a.isnull;
	if (column->attbyval)
		return (a.value > b.value) - (a.value < b.value);

	/* A varlena begins with its length. */
	return memcmp(DatumGetPointer(a.value), DatumGetPointer(b.value),
				  Min(datumGetSize(a.value, false, column->attlen),
					  datumGetSize(b.value, false, column->attlen)));
}

static int
compare_rows(const void *a, const void *b, void *arg)
{
	const LjListed *listed = arg;
	const Row *one = lfirst((const ListCell *) a);
	const Row *other = lfirst((const ListCell *) b);

	foreach_ptr(const Var, column, listed->numbered_by)
	{
		int i = column->varattno - 1;
		int order = compare_values(one->values[i], other->values[i],
								   TupleDescAttr(listed->columns, i));

		if (order != 0)
			return order;
	}
	return 0;
}

static bool
is_all_null(const Row *row, const List *columns)
{
	foreach_ptr(const Var, column, columns)
		if (!row->values[column->varattno - 1].isnull)
			return false;
	return true;
}

/* Numbers the rows by some columns.  Returns the last number, or a guess if unread. */
int
lj_number_listed(const LjStep *step, List *columns)
{
	LjListed *listed = step->listed;
	ListCell *cell;

	if (listed == NULL)
		return (int) ceil(sqrt(step->count));
	if (listed->rows == NIL || equal(columns, listed->numbered_by))
		return list_length(listed->examples);
	listed->numbered_by = columns;
	listed->examples = list_truncate(listed->examples, 0);
	qsort_interruptible(list_head(listed->rows), list_length(listed->rows),
						sizeof(ListCell), compare_rows, listed);
	foreach(cell, listed->rows)
	{
		Row *row = lfirst(cell);

		if (!is_all_null(row, columns) &&
			(listed->examples == NIL || compare_rows(cell - 1, cell, listed) != 0))
			listed->examples = lappend(listed->examples, row);
		row->number = list_length(listed->examples);
	}
	return list_length(listed->examples);
}

/* A column as a text[]; column 0 has the numbers. */
static Const *
print_column(const List *rows, AttrNumber attnum, Oid type)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin list text", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(scratch);
	Datum *values = palloc(list_length(rows) * sizeof(Datum));
	bool *nulls = palloc(list_length(rows));
	Const *list;

	foreach_ptr(const Row, row, rows)
	{
		NullableDatum value =
			attnum > 0 ? row->values[attnum - 1]
					   : (NullableDatum){Int32GetDatum(row->number), row->number == 0};

		values[foreach_current_index(row)] = value.value;
		nulls[foreach_current_index(row)] = value.isnull;
	}
	list = lj_print_list(type, values, nulls, list_length(rows));
	MemoryContextSwitchTo(old);
	list = copyObject(list);
	MemoryContextDelete(scratch);
	return list;
}

/* The query for some columns of its rows, and perhaps for their present numbers. */
LjSql
lj_write_listed(const LjStep *step, List *columns, bool with_numbers, int shown_rows)
{
	const List *rows = step->listed != NULL ? step->listed->rows : NIL;
	List *types = NIL;
	List *arrays = NIL;

	foreach_ptr(const Var, column, columns)
	{
		types = lappend_oid(types, column->vartype);
		arrays = lappend(arrays, print_column(rows, column->varattno, column->vartype));
	}
	if (with_numbers)
	{
		types = lappend_oid(types, INT4OID);
		arrays = lappend(arrays, print_column(rows, 0, INT4OID));
	}
	return lj_sql_list(types, arrays, shown_rows);
}

/* The values of a type that may equal a column's, as an array; NULL if there is no
 * telling. */
Const *
lj_listed_values(const LjStep *step, const Var *column, Oid type)
{
	ArrayBuildState *values = initArrayResult(type, CurrentMemoryContext, false);
	Oid own_type = getBaseType(column->vartype);

	foreach_ptr(const Row, row, step->listed->rows)
	{
		NullableDatum key = row->values[column->varattno - 1];

		if (key.isnull)
			continue;
		if (!lj_convert_value(own_type, type, &key.value))
			return NULL;
		accumArrayResult(values, key.value, false, type, CurrentMemoryContext);
	}
	return makeConst(get_array_type(type), -1, InvalidOid, -1,
					 makeArrayResult(values, CurrentMemoryContext), false, false);
}

/*
 * An array of the rows' present numbers, whose subscripts are the values of an integer
 * column, with -1 for a value that no row has.  NULL if those repeat or lie far apart.
 */
Const *
lj_numbers_by_key(const LjStep *step, const Var *key)
{
	int64 lowest = PG_INT64_MAX;
	int64 highest = PG_INT64_MIN;
	Datum *numbers;
	int size;

	foreach_ptr(const Row, row, step->listed->rows)
	{
		NullableDatum value = row->values[key->varattno - 1];

		lowest = Min(lowest, lj_read_integer(key->vartype, value.value));
		highest = Max(highest, lj_read_integer(key->vartype, value.value));
	}
	if (step->count == 0 || step->distinct_keys < step->count || lowest <= PG_INT32_MIN ||
		highest >= PG_INT32_MAX || highest - lowest >= (int64) MOST_PLACES * step->count)
		return NULL;
	size = (int) (highest - lowest + 1);
	numbers = palloc(size * sizeof(Datum));
	for (int i = 0; i < size; i++)
		numbers[i] = Int32GetDatum(-1);
	foreach_ptr(const Row, row, step->listed->rows)
		numbers[lj_read_integer(key->vartype, row->values[key->varattno - 1].value) -
				lowest] = Int32GetDatum(row->number);
	return makeConst(
		INT4ARRAYOID, -1, InvalidOid, -1,
		PointerGetDatum(construct_md_array(numbers, NULL, 1, &size, &(int){(int) lowest},
										   INT4OID, sizeof(int32), true, TYPALIGN_INT)),
		false, false);
}

/* Sets the numbered columns, among all of the dimension's, to those of a number. */
void
lj_fill_in_listed(const LjStep *step, int number, Datum *values, bool *nulls)
{
	const LjListed *listed = step->listed;
	const Row *row;

	if (number < 1 || number > list_length(listed->examples))
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("the remote server returned a total for an unknown group"));
	row = list_nth(listed->examples, number - 1);
	foreach_ptr(const Var, column, listed->numbered_by)
	{
		values[column->varattno - 1] = row->values[column->varattno - 1].value;
		nulls[column->varattno - 1] = row->values[column->varattno - 1].isnull;
	}
}
