/*
 * reload.c
 *		The reload mode: a request for one key, and nothing kept.
 *
 * The cached mode asks in this way too, for a key whose rows it cannot hold.
 */
#include "postgres.h"

#include "lookup/lookup.h"

/* The key must last until the lookup is closed, which an answer has no need of. */
void
lj_lookup_open(LjLookup *lookup, LjSource *source, Snapshot snapshot, const Datum *values,
			   const bool *nulls)
{
	int taken;
	LjRequest *request =
		lj_request_keys(source, snapshot, (LjKeys){values, nulls, 1}, false, &taken);
	Datum *row_values;
	bool *row_nulls;

	Assert(lookup->request == NULL);
	if (lookup->answer == NULL)
	{
		lookup->request = request;
		return;
	}
	lj_stash_reset(lookup->answer);
	while (lj_request_next_match(request, &row_values, &row_nulls))
		lj_stash_add(lookup->answer, row_values, row_nulls);
	lj_request_close(request);
}

/* Gets the key's next row, which is good until the next call. */
bool
lj_lookup_next(LjLookup *lookup, Datum **values, bool **nulls)
{
	return lookup->answer ? lj_stash_next(lookup->answer, values, nulls)
						  : lj_request_next_match(lookup->request, values, nulls);
}

void
lj_lookup_close(LjLookup *lookup)
{
	if (lookup->answer)
		lj_stash_reset(lookup->answer);
	else
		lj_request_close(lookup->request);
	lookup->request = NULL;
}
