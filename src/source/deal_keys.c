/*
 * deal_keys.c
 *		Shares a request's keys out among the leaves, within what each can take.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"

#include "source/ask.h"
#include "source/filter/mysql_text.h"
#include "source/source.h"

/* Roughly what a value adds to the text of a query, given the length of its type. */
Size
lj_sent_bytes(int16 length, Datum value)
{
	return 24 + (length == -1 ? toast_raw_datum_size(value) : 0);
}

static Size
measure_key(const LjKey *key, const Datum *values, const bool *nulls)
{
	Size bytes = 0;

	for (int i = 0; i < key->ncolumns; i++)
		bytes += lj_sent_bytes(nulls[i] ? 0 : key->columns[i].request_length, values[i]);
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

/* Lists the leaves that may have a key, and returns how many. */
static int
find_leaves(const LjSource *source, const Datum *values, const bool *nulls, int *leaves)
{
	int all = list_length(source->leaves);
	int count = 0;

	if (source->router)
		all = lj_route(source->router, values, nulls, leaves);
	for (int i = 0; i < all; i++)
	{
		int leaf = source->router ? leaves[i] : i;

		if (!((LjLeaf *) list_nth(source->leaves, leaf))->pruned)
			leaves[count++] = leaf;
	}
	return count;
}

/*
 * For a key that cannot be sent.  Its column no longer is, which may make the owner load
 * the source.  For one that never does, only this request goes without its filter.
 */
void
lj_ask_withhold(const LjSource *source, LjAsk *ask, int column)
{
	if (source->never_loaded)
		ask->unfiltered = ask->judged = true;
	else
		lj_leaf_withhold(source, ask->leaf, column);
}

static void
check_key(const LjSource *source, LjAsk *ask, const Datum *values, const bool *nulls)
{
	LjLeaf *leaf = ask->leaf;

	for (int i = 0; !leaf->takes_params && i < source->key->ncolumns; i++)
	{
		if (!lj_leaf_sends(leaf, i) || nulls[i])
			continue;
		if (leaf->tests != NULL && leaf->tests[i].mysql != NULL)
		{
			lj_mysql_probe(source, leaf, leaf->tests[i].mysql, values[i]);
			ask->bytes += lj_mysql_surcharge(leaf->tests[i].mysql, values[i]);
		}
		else if (!lj_leaf_sends_value(leaf, source->key->columns[i].request_type,
									  values[i]))
			lj_ask_withhold(source, ask, i);
	}
}

/* Without lists, a foreign leaf gets an OR for each group of keys: see key_groups.c. */
static int
count_sendable(const LjSource *source, LjKeys keys)
{
	int most = LJ_MAX_ORS * Max(source->nshards, 1);
	List *all = NIL;
	int free_column = 0;

	if (!source->foreign || source->key->ncolumns == 1 || source->key->alternatives ||
		keys.count <= most || ((LjLeaf *) linitial(source->leaves))->batched ||
		((LjLeaf *) linitial(source->leaves))->takes_list)
		return keys.count;
	for (int i = 0; i < keys.count; i++)
		all = lappend_int(all, i);
	return list_length(lj_group_keys(source, keys, all,
									 ((LjLeaf *) linitial(source->leaves))->sent,
									 &free_column)) > most
			   ? most
			   : keys.count;
}

/*
 * Gives each key to the leaves that may have it, until one is full.  Returns how many
 * keys are dealt with.  *sent counts each for every foreign leaf, and once for all
 * others.
 */
int
lj_deal_keys(LjSource *source, LjKeys keys, LjAsk *asks, uint64 *sent)
{
	int ncolumns = source->key->ncolumns;
	int *leaves = palloc(list_length(source->leaves) * sizeof(int));
	Datum *converted = palloc((Size) keys.count * ncolumns * sizeof(Datum));
	int nlocal = 0;
	int k;

	*sent = 0;
	keys.count = count_sendable(source, keys);
	for (int i = 0; i < list_length(source->leaves); i++)
		asks[i].keys = (LjKeys){converted, keys.nulls, keys.count};
	for (k = 0; k < keys.count && nlocal < source->batch_size; k++)
	{
		Datum *values = &converted[(Size) k * ncolumns];
		const bool *nulls = &keys.nulls[(Size) k * ncolumns];
		bool local = false;
		int nleaves;
		Size bytes;

		CHECK_FOR_INTERRUPTS();
		if (!lj_key_for_request(source->key, &keys.values[(Size) k * ncolumns], nulls,
								values))
			continue;
		nleaves = find_leaves(source, values, nulls, leaves);
		bytes = measure_key(source->key, values, nulls);
		for (int i = 0; i < nleaves; i++)
			if (ask_is_full(source, &asks[leaves[i]], bytes))
				return k;

		for (int i = 0; i < nleaves; i++)
		{
			LjAsk *ask = &asks[leaves[i]];

			check_key(source, ask, values, nulls);
			ask->leaf->asked = true;
			local |= ask->leaf->targets == NIL;
			*sent += ask->leaf->targets != NIL;

			/* Where every leaf gets every key, they share one list. */
			ask->chosen = source->router || i == 0 ? lappend_int(ask->chosen, k)
												   : asks[leaves[0]].chosen;
			ask->bytes += bytes;
		}
		*sent += local;
		nlocal += local;
	}
	return k;
}

/* Marks the leaves that a key will go to as asked, without asking them. */
void
lj_note_owners(LjSource *source, const Datum *values, const bool *nulls)
{
	int *leaves = palloc(list_length(source->leaves) * sizeof(int));
	Datum converted[LJ_MAX_KEY_COLUMNS];

	if (lj_key_for_request(source->key, values, nulls, converted))
		for (int i = find_leaves(source, converted, nulls, leaves); i-- > 0;)
			((LjLeaf *) list_nth(source->leaves, leaves[i]))->asked = true;
	pfree(leaves);
}
