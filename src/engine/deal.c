/*
 * deal.c
 *		Shares a request's keys out among the leaves, within what each can take.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"

#include "engine/deal.h"
#include "engine/prepare.h"
#include "engine/route.h"

/* Roughly what a key adds to the text of a query. */
static Size
measure_key(const LjKey *key, const Datum *values, const bool *nulls)
{
	Size bytes = 0;

	for (int i = 0; i < key->ncolumns; i++)
	{
		bytes += 24;
		if (!nulls[i] && key->columns[i].request_length == -1)
			bytes += toast_raw_datum_size(values[i]);
	}
	return bytes;
}

static bool
ask_is_full(const LjSource *source, const LjAsk *ask, Size key_bytes)
{
	return ask->chosen != NIL &&
		   (list_length(ask->chosen) >= lj_leaf_max_keys(source, ask->leaf) ||
			ask->bytes + key_bytes >
				Min(ask->leaf->wrapper->max_bytes, source->buffer_limit));
}

/*
 * The most keys to send now.  postgres_fdw must fetch few rows at a time until we have
 * seen how wide they are, so the first requests are small.
 */
static int
limit_keys(const LjSource *source, int count)
{
	uint64 most = Max(lj_fetch_size(source, 1) - 1, 8 * source->stats->keys_sent);

	if (!source->foreign || lj_row_width_is_known(source) || count <= 4 * most)
		return count;
	return (int) Max(most, 1);
}

/*
 * Gives each key to the leaves that may have it, until one is full.  Returns how many
 * keys are dealt with.  Each foreign leaf counts as a request, and all local ones as one.
 */
int
lj_deal_keys(LjSource *source, LjKeys keys, LjAsk *asks)
{
	int ncolumns = source->key->ncolumns;
	int ntargets = list_length(source->leaves);
	int *targets = palloc(ntargets * sizeof(int));
	int count = limit_keys(source, keys.count);
	Datum *converted = palloc((Size) count * ncolumns * sizeof(Datum));
	int nlocal = 0;
	int k;

	for (int i = 0; i < ntargets; i++)
	{
		targets[i] = i;
		asks[i].keys = (LjKeys){converted, keys.nulls, count};
	}
	for (k = 0; k < count && nlocal < source->batch_size; k++)
	{
		Datum *values = &converted[(Size) k * ncolumns];
		const bool *nulls = &keys.nulls[(Size) k * ncolumns];
		bool local = false;
		Size bytes;

		CHECK_FOR_INTERRUPTS();
		if (!lj_key_for_request(source->key, &keys.values[(Size) k * ncolumns], nulls,
								values))
			continue;
		if (source->router)
			ntargets = lj_route(source->router, values, nulls, targets);
		bytes = measure_key(source->key, values, nulls);
		for (int i = 0; i < ntargets; i++)
			if (ask_is_full(source, &asks[targets[i]], bytes))
				return k;

		for (int i = 0; i < ntargets; i++)
		{
			LjAsk *ask = &asks[targets[i]];

			if (ask->leaf->wrapper == lj_local_table)
				local = true;
			else
			{
				lj_leaf_check_key(source, ask->leaf, values, nulls);
				source->stats->requests += ask->chosen == NIL;
				source->stats->keys_sent++;
			}

			/* Where every leaf gets every key, they share one list. */
			ask->chosen =
				source->router || i == 0 ? lappend_int(ask->chosen, k) : asks[0].chosen;
			ask->bytes += bytes;
		}
		source->stats->requests += local && nlocal == 0;
		source->stats->keys_sent += local;
		nlocal += local;
	}
	return k;
}
