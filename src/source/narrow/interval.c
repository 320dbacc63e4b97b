/*
 * interval.c
 *		Turns comparisons into closed intervals, in the type of the column.
 *
 * A comparison of two types may depend on the time zone, which the remote session does
 * not share, and few wrappers send one.  Where a bound has no exact counterpart in the
 * column's type, the interval gets wider.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/transam.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "source/narrow/narrow.h"

/* No conversion overflows between the years 2 and 9998. */
#define FIRST_DAY (-729754)
#define LAST_DAY 2921574

/* No time zone changes its offset twice in this time, or by more. */
#define ZONE_REACH (2 * USECS_PER_DAY)

/* Do all servers order it alike?  Text has a collation of its own on each. */
bool
lj_type_has_plain_order(Oid type)
{
	return lj_is_integer_type(type) || type == DATEOID || type == TIMESTAMPOID ||
		   type == TIMESTAMPTZOID || type == TIMEOID || type == NUMERICOID ||
		   type == FLOAT4OID || type == FLOAT8OID || type == UUIDOID;
}

bool
lj_is_point_in_time(Oid type)
{
	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

int64
lj_read_integer(Oid type, Datum value)
{
	return type == INT8OID	 ? DatumGetInt64(value)
		   : type == INT4OID ? DatumGetInt32(value)
							 : DatumGetInt16(value);
}

static Datum
nearest_integer(Oid type, int64 number)
{
	if (type == INT8OID)
		return Int64GetDatum(number);
	if (type == INT4OID)
		return Int32GetDatum((int32) Max(Min(number, PG_INT32_MAX), PG_INT32_MIN));
	return Int16GetDatum((int16) Max(Min(number, PG_INT16_MAX), PG_INT16_MIN));
}

/* Gives the one value of another type that may equal this, or returns false. */
bool
lj_convert_value(Oid from, Oid to, Datum *value)
{
	if (from == to || (lj_is_string_type(from) && lj_is_string_type(to)))
		return true;
	if (lj_is_integer_type(from) && lj_is_integer_type(to))
		*value = nearest_integer(to, lj_read_integer(from, *value));
	else if (from == NAMEOID && lj_is_string_type(to))
		*value = DirectFunctionCall1(name_text, *value);
	else
		return false;
	return true;
}

/*
 * Where the clocks are changed, a conversion does not keep the order of times.  So this
 * takes the least or the greatest result under the offsets around the time.
 */
static Timestamp
convert_widely(PGFunction convert, Timestamp time, bool is_upper)
{
	Timestamp best = is_upper ? PG_INT64_MIN : PG_INT64_MAX;

	for (int64 shift = -ZONE_REACH; shift <= ZONE_REACH; shift += ZONE_REACH)
	{
		Timestamp result = DatumGetTimestamp(DirectFunctionCall1(
							   convert, TimestampGetDatum(time + shift))) -
						   shift;

		best = is_upper ? Max(best, result) : Min(best, result);
	}
	return best;
}

/* A day counts as its midnight. */
static bool
read_time(Oid type, Datum value, Timestamp *time)
{
	int64 day = type == DATEOID ? DatumGetDateADT(value)
								: DatumGetTimestamp(value) / USECS_PER_DAY;

	if (day < FIRST_DAY || day > LAST_DAY)
		return false;
	*time = type == DATEOID ? day * USECS_PER_DAY : DatumGetTimestamp(value);
	return true;
}

static DateADT
day_of(Timestamp time)
{
	return (DateADT) (time / USECS_PER_DAY - (time % USECS_PER_DAY < 0));
}

/* "step" is what takes a strict bound to the nearest value inside it. */
static bool
convert_time(Oid from, Oid to, bool is_upper, int step, Datum *value)
{
	Timestamp time;

	if (!read_time(from, *value, &time))
		return from == to;
	if (to == TIMESTAMPTZOID && from != TIMESTAMPTZOID)
		time = DatumGetTimestampTz(
			DirectFunctionCall1(timestamp_timestamptz, TimestampGetDatum(time)));
	time += step;
	if (from == TIMESTAMPTZOID && to != TIMESTAMPTZOID)
		time = convert_widely(timestamptz_timestamp, time, is_upper);
	*value = to != DATEOID ? TimestampGetDatum(time)
			 : is_upper	   ? DateADTGetDatum(day_of(time))
						   : DateADTGetDatum(day_of(time - 1) + 1);
	return true;
}

static bool
convert_bound(Oid from, Oid to, bool is_upper, bool is_strict, Datum *value)
{
	int step = !is_strict ? 0 : is_upper ? -1 : 1;
	int64 number;

	if (lj_is_point_in_time(from) && lj_is_point_in_time(to))
		return convert_time(from, to, is_upper, step, value);
	if (!lj_is_integer_type(from) || !lj_is_integer_type(to))
		return from == to;
	number = lj_read_integer(from, *value);
	*value = nearest_integer(
		to, number == PG_INT64_MIN || number == PG_INT64_MAX ? number : number + step);
	return true;
}

static FmgrInfo *
comparator_of(Oid type)
{
	return &lookup_type_cache(type, TYPECACHE_CMP_PROC_FINFO)->cmp_proc_finfo;
}

static int
compare(FmgrInfo *comparator, NullableDatum a, NullableDatum b)
{
	return DatumGetInt32(FunctionCall2(comparator, a.value, b.value));
}

/* Applies a B-tree comparison with a value, as far as that can be converted. */
void
lj_restrict_interval(LjInterval *interval, Oid type, int strategy, Oid value_type,
					 Datum value)
{
	bool is_strict =
		strategy == BTLessStrategyNumber || strategy == BTGreaterStrategyNumber;

	for (int is_upper = false; is_upper <= true; is_upper++)
	{
		NullableDatum *end = &interval->ends[is_upper];
		NullableDatum bound = {value};

		if ((is_upper ? strategy <= BTEqualStrategyNumber
					  : strategy >= BTEqualStrategyNumber) &&
			convert_bound(value_type, type, is_upper, is_strict, &bound.value) &&
			(end->isnull || (compare(comparator_of(type), bound, *end) < 0) == is_upper))
			*end = bound;
	}
}

/* The values of timestamptz whose date is in an interval. */
LjInterval
lj_instants_of_days(LjInterval days)
{
	for (int is_upper = false; is_upper <= true; is_upper++)
	{
		NullableDatum *end = &days.ends[is_upper];
		Timestamp time;

		end->isnull = end->isnull || !read_time(DATEOID, end->value, &time);
		if (!end->isnull)
			end->value = TimestampTzGetDatum(convert_widely(
				timestamp_timestamptz, time + is_upper * (USECS_PER_DAY - 1), is_upper));
	}
	return days;
}

/* Moves both ends of an interval of times outward. */
void
lj_widen_interval(LjInterval *interval, Oid type, int hours)
{
	for (int is_upper = false; hours > 0 && is_upper <= true; is_upper++)
	{
		NullableDatum *end = &interval->ends[is_upper];
		int64 shift = (is_upper ? hours : -hours) * USECS_PER_HOUR;
		Timestamp time;

		end->isnull = end->isnull || !read_time(type, end->value, &time);
		if (!end->isnull)
			end->value = type == DATEOID
							 ? DateADTGetDatum(
								   day_of(time + shift + is_upper * (USECS_PER_DAY - 1)))
							 : TimestampGetDatum(time + shift);
	}
}

static int
compare_starts(const void *a, const void *b, void *comparator)
{
	NullableDatum one = ((const LjInterval *) a)->ends[0];
	NullableDatum other = ((const LjInterval *) b)->ends[0];

	return one.isnull || other.isnull ? other.isnull - one.isnull
									  : compare(comparator, one, other);
}

/* Does the one start after the other has ended? */
static bool
starts_after(FmgrInfo *comparator, const LjInterval *one, const LjInterval *other)
{
	return !one->ends[0].isnull && !other->ends[1].isnull &&
		   compare(comparator, one->ends[0], other->ends[1]) > 0;
}

/* Leaves intervals in order, with none empty and no value in two.  Returns how many. */
int
lj_merge_intervals(Oid type, LjInterval *intervals, int count)
{
	FmgrInfo *comparator = comparator_of(type);
	int kept = 0;

	qsort_interruptible(intervals, count, sizeof(LjInterval), compare_starts, comparator);
	for (const LjInterval *next = intervals; next < intervals + count; next++)
	{
		NullableDatum *end = &intervals[Max(kept - 1, 0)].ends[1];

		if (starts_after(comparator, next, next))
			continue;
		if (kept == 0 || starts_after(comparator, next, &intervals[kept - 1]))
			intervals[kept++] = *next;
		else if (!end->isnull &&
				 (next->ends[1].isnull || compare(comparator, next->ends[1], *end) > 0))
			*end = next->ends[1];
	}
	return kept;
}

/* Joins neighbours among merged intervals until there are so many.  Returns how many. */
int
lj_coarsen_intervals(LjInterval *intervals, int count, int most)
{
	for (int64 i = 0; count > most && i < most; i++)
		intervals[i] = (LjInterval){{intervals[i * count / most].ends[0],
									 intervals[(i + 1) * count / most - 1].ends[1]}};
	return Min(count, most);
}
