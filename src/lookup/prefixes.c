/*
 * prefixes.c
 *		Asks a source for the prefixes of a text.
 *
 * A lookup of text prefixes that has no key could only be read whole.  But a text has few
 * prefixes, so those serve as the keys of its requests and of its cache.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_collation.h"
#include "mb/pg_wchar.h"
#include "utils/datum.h"
#include "utils/fmgrprotos.h"

#include "compat.h"
#include "lookup/prefixes.h"

/* The prefixes of a text take room by the square of its length. */
#define MAX_LISTED_BYTES 256

typedef struct Prefixes
{
	Datum values[MAX_LISTED_BYTES + 1];
	bool nulls[MAX_LISTED_BYTES + 1];
	int count;
} Prefixes;

static bool
is_short(Datum value)
{
	return toast_raw_datum_size(value) <= VARHDRSZ + MAX_LISTED_BYTES;
}

/* If not, the whole source is needed.  No point stands for every text. */
bool
lj_can_list_prefixes(const LjPoint *point)
{
	return point != NULL && is_short(point->value);
}

/*
 * Gives a consumer the prefixes of a short text, from that itself down to the empty one.
 * Each is good for that call alone.  Returns false if the consumer has had enough.
 */
bool
lj_each_prefix(Datum value, LjConsumer consume, void *arg)
{
	int32 buffer[1 + MAX_LISTED_BYTES / sizeof(int32)];
	Datum prefix = PointerGetDatum(buffer);
	bool isnull = false;
	const text *whole;
	int length;

	if (!is_short(value))
		return true;
	whole = DatumGetTextPP(value);
	length = VARSIZE_ANY_EXHDR(whole);
	memcpy(VARDATA(buffer), VARDATA_ANY(whole), length);
	for (;; length = pg_mbcliplen(VARDATA(buffer), length, length - 1))
	{
		SET_VARSIZE(buffer, VARHDRSZ + length);
		if (!consume(arg, &prefix, &isnull))
			return false;
		if (length == 0)
			return true;
	}
}

static bool
add_prefix(void *arg, Datum *values, bool *nulls)
{
	Prefixes *prefixes = arg;

	prefixes->values[prefixes->count++] = datumCopy(values[0], false, -1);
	return true;
}

static bool
add_row(void *answer, Datum *values, bool *nulls)
{
	lj_stash_add(answer, values, nulls);
	return true;
}

static bool
starts_with(Datum value, Datum prefix)
{
	return DatumGetBool(
		DirectFunctionCall2Coll(text_starts_with, C_COLLATION_OID, value, prefix));
}

/* Makes one request, for the first of these prefixes.  Returns how many it took. */
static int
request_some(LjSource *source, Snapshot snapshot, LjKeys keys, LjStash *answer)
{
	int taken;
	LjRequest *request = lj_request_keys(source, snapshot, keys, false, &taken);
	Datum *values;
	bool *nulls;

	while (lj_request_next(request, &values, &nulls))
	{
		if (!nulls[0] && starts_with(keys.values[0], values[0]) &&
			starts_with(values[0], keys.values[taken - 1]))
			lj_stash_add(answer, values, nulls);
		else
			lj_request_note_surplus(request);
	}
	lj_request_close(request);
	return taken;
}

/* Adds to a stash the rows that a point may need. */
void
lj_request_prefixes(LjSource *source, Snapshot snapshot, const LjPoint *point,
					LjStash *answer)
{
	Prefixes *prefixes;

	if (!lj_can_list_prefixes(point))
	{
		LjRequest *request = lj_request_all(source, snapshot);

		lj_request_each(request, add_row, answer);
		lj_request_close(request);
		return;
	}
	prefixes = palloc0(sizeof(Prefixes));
	lj_each_prefix(point->value, add_prefix, prefixes);
	for (int done = 0; done < prefixes->count;)
		done += request_some(
			source, snapshot,
			(LjKeys){&prefixes->values[done], prefixes->nulls, prefixes->count - done},
			answer);
}
