/*
 * batch_row.c
 *		The rows of a batch, as they are kept until a subquery reaches them.
 *
 * A row that is never reached must raise no error, and to read a value may.  So a value
 * is read as it arrives only where the remote type shows that this cannot fail.  Any
 * other waits as text.
 *
 * A row has its key, then a value for each column of the scan, then a text for each. With
 * both, the value is only good enough to guess the keys of a subquery further in.
 *
 * A row may end with a column that is not NULL if the row has a tie: see keyed_query.c.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"

#include "pgfdw/batch_row.h"
#include "pgfdw/result.h"

LjLayout *
lj_batch_layout(const ForeignScan *scan, bool shows_ties)
{
	const List *columns = scan->scan.plan.targetlist;
	int count = list_length(columns);
	Oid *types = palloc((2 + 2 * count) * sizeof(Oid));

	types[0] = BYTEAOID;
	for (int i = 0; i < count; i++)
	{
		types[1 + i] = exprType((Node *) list_nth_node(TargetEntry, columns, i)->expr);
		types[1 + count + i] = TEXTOID;
	}
	types[1 + 2 * count] = BOOLOID;
	return lj_layout_create(1 + 2 * count + shows_ties, types);
}

/* Does a type, without a modifier, read whatever any server prints for the other? */
static bool
reads_all_of(Oid type, Oid remote)
{
	switch (type)
	{
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return true;
		case NUMERICOID:
		case INT8OID:
			return remote == type || remote == INT8OID || remote == INT4OID ||
				   remote == INT2OID;
		case INT4OID:
			return remote == type || remote == INT2OID;
		case INT2OID:
		case BOOLOID:
		case BYTEAOID:
		case DATEOID:
		case FLOAT4OID:
		case FLOAT8OID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case UUIDOID:
			return remote == type;
		default:
			return false;
	}
}

/* Is a text sure to be within a column's modifier, and unchanged by it? */
static bool
fits_modifier(Form_pg_attribute column, const char *text, Oid remote, int32 remote_typmod)
{
	if (column->atttypid == VARCHAROID && strlen(text) + VARHDRSZ <= column->atttypmod)
		return true;
	return column->atttypmod < 0 ||
		   (column->atttypid == remote && column->atttypmod == remote_typmod);
}

/* Fills all but the key from a result, whose first field is not one of the scan's. */
void
lj_batch_row_take(const ForeignScanState *scan, const PGresult *rows, int row,
				  Datum *values, bool *nulls)
{
	const LjFdwScan *state = scan->fdw_state;
	const AttInMetadata *inputs = state->inputs;
	int count = list_length(state->attnums);

	for (int field = 1; field <= count; field++)
	{
		int i = list_nth_int(state->attnums, field - 1) - 1;
		Form_pg_attribute column = TupleDescAttr(inputs->tupdesc, i);
		char *text = lj_pq.getvalue(rows, row, field);
		Oid remote = lj_pq.ftype(rows, field);

		nulls[field] = nulls[count + field] = true;
		if (lj_pq.getisnull(rows, row, field))
			continue;
		if (reads_all_of(column->atttypid, remote))
		{
			values[field] = InputFunctionCall(&inputs->attinfuncs[i], text,
											  inputs->attioparams[i], -1);
			nulls[field] = false;
			if (fits_modifier(column, text, remote, lj_pq.fmod(rows, field)))
				continue;
		}
		values[count + field] = CStringGetTextDatum(text);
		nulls[count + field] = false;
	}
}

/* For a row that has been reached: gives it the values that postgres_fdw would. */
void
lj_batch_row_finish(ForeignScanState *scan, Datum *values, bool *nulls)
{
	const List *attnums = ((LjFdwScan *) scan->fdw_state)->attnums;
	int count = list_length(attnums);

	for (int field = 1; field <= count; field++)
	{
		bool has_text = !nulls[count + field];

		if (!has_text && !nulls[field])
			continue;
		values[field] = lj_read_remote_value(
			scan, list_nth_int(attnums, field - 1),
			has_text ? TextDatumGetCString(values[count + field]) : NULL);
		nulls[field] = !has_text;
	}
}
