/*
 * match.c
 *		Finds the columns of a sight that the inputs of some calls have come from.
 *
 * We do not read the code between the rows and the call.  We go by the values: a column
 * is taken for an input if it has that input's last few values, in their order.  Rows may
 * lie between those, since not every row need lead to a call.  So may other calls, since
 * one row may lead to several, as for a buyer and a seller.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "correlated/loops/match.h"
#include "source/wrapper.h"

#define NULL_MARK UINT64CONST(0x8000000000000000)

/* A longer value is marked by its length. */
#define MOST_HASHED_BYTES 1024

#define MOST_COLUMNS 256

/* Of a sight, or a field of one that is composite. */
typedef struct Column
{
	AttrNumber attnum;
	AttrNumber field; /* or 0 */
	Oid type;
	int16 length;
	bool by_value;
	uint32 suits; /* a bit for each input whose values it could have */
} Column;

struct LjMatcher
{
	const LjTrail *trail;
	int ncolumns;
	Column columns[MOST_COLUMNS];
	uint32 varying[LJ_LONGEST_STRIDE]; /* a bit for each input */

	/* By stride, input and column: how many of the earlier calls have been met. */
	uint8 met[LJ_LONGEST_STRIDE][LJ_MAX_INPUTS][MOST_COLUMNS];
};

static int64
integer_of(Oid type, Datum value)
{
	return type == INT8OID	 ? DatumGetInt64(value)
		   : type == INT4OID ? DatumGetInt32(value)
							 : DatumGetInt16(value);
}

static bool
is_text(Oid type)
{
	return lj_is_string_type(type) || type == BPCHAROID;
}

static bool
are_alike(Oid a, Oid b)
{
	return a == b || (lj_is_integer_type(a) && lj_is_integer_type(b)) ||
		   (is_text(a) && is_text(b));
}

/* Turns a value into one of another type, if that takes no function and cannot fail. */
bool
lj_can_hold(Oid type, Oid value_type, Datum *value)
{
	int64 integer;

	if (!are_alike(type, value_type) || !lj_is_integer_type(type))
		return are_alike(type, value_type);
	integer = integer_of(value_type, *value);
	*value = type == INT8OID ? Int64GetDatum(integer) : Int32GetDatum((int32) integer);
	return integer_of(type, *value) == integer;
}

static uint64
mark_of(const Column *column, Datum value, bool isnull)
{
	const struct varlena *bytes;

	if (isnull)
		return NULL_MARK;
	if (lj_is_integer_type(column->type))
		return (uint64) integer_of(column->type, value);
	if (column->by_value)
		return column->length == sizeof(Datum) ? (uint64) value : (uint32) value;
	if (column->length != -1)
		return hash_bytes_extended((unsigned char *) DatumGetPointer(value),
								   (int) lj_value_size(value, column->length), 0);
	if (toast_raw_datum_size(value) > MOST_HASHED_BYTES)
		return toast_raw_datum_size(value);
	bytes = PG_DETOAST_DATUM_PACKED(value);
	return hash_bytes_extended((const unsigned char *) VARDATA_ANY(bytes),
							   (int) VARSIZE_ANY_EXHDR(bytes), 0);
}

static uint64
mark_of_input(const LjTrail *trail, int input, Datum value, bool isnull)
{
	return mark_of(&(Column){.type = trail->types[input],
							 trail->lengths[input],
							 trail->by_value[input]},
				   value, isnull);
}

void
lj_trail_init(LjTrail *trail, const Oid *types, int ninputs)
{
	Assert(ninputs <= LJ_MAX_INPUTS);
	*trail = (LjTrail){ninputs, .marks = palloc0(ninputs * sizeof(*trail->marks))};
	for (int i = 0; i < ninputs; i++)
	{
		trail->types[i] = getBaseType(types[i]);
		get_typlenbyval(types[i], &trail->lengths[i], &trail->by_value[i]);
	}
}

/* A call that repeats the last one is left out. */
void
lj_trail_add(LjTrail *trail, const Datum *values, const bool *nulls)
{
	uint64 marks[LJ_MAX_INPUTS];
	bool differs = trail->length == 0;

	for (int i = 0; i < trail->ninputs; i++)
	{
		marks[i] = mark_of_input(trail, i, values[i], nulls[i]);
		differs |= marks[i] != trail->marks[i][0];
	}
	for (int i = 0; differs && i < trail->ninputs; i++)
	{
		memmove(&trail->marks[i][1], trail->marks[i],
				(LJ_TRAIL_LENGTH - 1) * sizeof(uint64));
		trail->marks[i][0] = marks[i];
	}
	trail->length = Min(trail->length + differs, LJ_TRAIL_LENGTH);
}

/* One hash of all the inputs. */
uint64
lj_mark_of_call(const LjTrail *trail, const Datum *values, const bool *nulls)
{
	uint64 mark = 0;

	for (int i = 0; i < trail->ninputs; i++)
		mark = lj_hash_integer(
			(int64) (mark ^ mark_of_input(trail, i, values[i], nulls[i])));
	return mark;
}

static void
add_column(LjMatcher *matcher, Form_pg_attribute attribute, AttrNumber attnum,
		   AttrNumber field)
{
	Column column = {attnum, field, getBaseType(attribute->atttypid), attribute->attlen,
					 attribute->attbyval};

	for (int i = 0; i < matcher->trail->ninputs; i++)
		column.suits |= (uint32) are_alike(matcher->trail->types[i], column.type) << i;
	if (column.suits != 0 && matcher->ncolumns < MOST_COLUMNS)
		matcher->columns[matcher->ncolumns++] = column;
}

static void
add_fields(LjMatcher *matcher, Oid type, AttrNumber attnum)
{
	TupleDesc fields = lookup_rowtype_tupdesc_copy(type, -1);

	for (int i = 0; i < fields->natts; i++)
		if (!TupleDescAttr(fields, i)->attisdropped)
			add_column(matcher, TupleDescAttr(fields, i), attnum, (AttrNumber) (i + 1));
}

/* Of the calls that are matched at a stride, from the earliest. */
static uint64
mark_at(const LjTrail *trail, int input, int stride, int call)
{
	return trail->marks[input][(LJ_MATCHED_CALLS - 1 - call) * (stride + 1)];
}

LjMatcher *
lj_matcher_create(const LjTrail *trail, TupleDesc desc)
{
	LjMatcher *matcher = palloc0(sizeof(LjMatcher));

	matcher->trail = trail;
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		add_column(matcher, attribute, (AttrNumber) (i + 1), 0);
		if (get_typtype(attribute->atttypid) == TYPTYPE_COMPOSITE)
			add_fields(matcher, attribute->atttypid, (AttrNumber) (i + 1));
	}
	for (int stride = 0; stride < LJ_LONGEST_STRIDE; stride++)
		for (int i = 0; i < trail->ninputs; i++)
			for (int call = 1; call < LJ_MATCHED_CALLS; call++)
				if (trail->length > (LJ_MATCHED_CALLS - 1) * (stride + 1) &&
					mark_at(trail, i, stride, call) != mark_at(trail, i, stride, 0))
					matcher->varying[stride] |= (uint32) 1 << i;
	return matcher;
}

/* Has the sight no column of the type of some input that varies? */
bool
lj_matcher_is_hopeless(const LjMatcher *matcher)
{
	uint32 suited = 0;

	for (int i = 0; i < matcher->ncolumns; i++)
		suited |= matcher->columns[i].suits;
	return (matcher->varying[0] & ~suited) != 0;
}

static Datum
read_column(const Column *column, TupleTableSlot *row, bool *isnull)
{
	Datum value = slot_getattr(row, column->attnum, isnull);

	if (column->field == 0 || *isnull)
		return value;
	return GetAttributeByNum(DatumGetHeapTupleHeader(value), column->field, isnull);
}

/* Takes a row into account for one stride.  Returns whether it is the present call's. */
static bool
follow(LjMatcher *matcher, int stride, const uint64 *marks, LjMapping *mapping)
{
	uint32 found = 0;

	for (int input = 0; input < matcher->trail->ninputs; input++)
	{
		mapping->columns[input] = -1;
		for (int i = matcher->ncolumns - 1; i >= 0; i--)
		{
			uint8 *met = &matcher->met[stride][input][i];

			if (!(matcher->columns[i].suits & (uint32) 1 << input) ||
				marks[i] != mark_at(matcher->trail, input, stride, *met))
				continue;
			if (*met < LJ_MATCHED_CALLS - 1)
				(*met)++;
			else
			{
				mapping->columns[input] = i;
				found |= (uint32) 1 << input;
			}
		}
	}
	return (matcher->varying[stride] & ~found) == 0;
}

/* Give it each row in turn.  Returns true, and a mapping, at that of the present call. */
bool
lj_matcher_learn(LjMatcher *matcher, TupleTableSlot *row, LjMapping *mapping)
{
	uint64 marks[MOST_COLUMNS] = {0};

	for (int i = 0; i < matcher->ncolumns; i++)
	{
		bool isnull;
		Datum value = read_column(&matcher->columns[i], row, &isnull);

		marks[i] = mark_of(&matcher->columns[i], value, isnull);
	}
	for (int stride = 0; stride < LJ_LONGEST_STRIDE; stride++)
		if (matcher->varying[stride] != 0 && follow(matcher, stride, marks, mapping))
			return true;
	return false;
}

/*
 * Changes the inputs of a call to those that a row would lead to.  Returns false if there
 * can be none.  The mapping may be that of another sight, which once was in the same
 * place.
 */
bool
lj_matcher_apply(const LjMatcher *matcher, TupleTableSlot *row, const LjMapping *mapping,
				 Datum *values, bool *nulls)
{
	for (int input = 0; input < matcher->trail->ninputs; input++)
	{
		int i = mapping->columns[input];

		if (i >= matcher->ncolumns)
			return false;
		if (i < 0)
			continue;
		values[input] = read_column(&matcher->columns[i], row, &nulls[input]);
		if (!nulls[input] && !lj_can_hold(matcher->trail->types[input],
										  matcher->columns[i].type, &values[input]))
			return false;
	}
	return true;
}
