/*
 * steps.c
 *		Puts the asks of a request into steps, and says what to expect of each.
 *
 * A step is a list of LjAsks.  Shards of different servers share one, if they can be
 * asked at the same time; every other leaf has one to itself.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "source/ask.h"

/* Each foreign leaf counts as a request, and all local ones as one. */
void
lj_count_requests(LjSource *source, List *asks)
{
	int count = 0;
	bool local = false;

	foreach_ptr(LjAsk, ask, asks)
		if (ask->leaf->targets == NIL)
			local = true;
		else
			count++;
	source->stats->requests += count + local;
}

static Oid
server_of(const LjAsk *ask)
{
	return ((LjLeafServer *) linitial(ask->leaf->targets))->server;
}

/* The nth step has the nth ask of each server. */
static List *
share_steps(List *asks)
{
	List *steps = NIL;
	List *servers = NIL;
	int *counts = palloc0(list_length(asks) * sizeof(int));

	foreach_ptr(LjAsk, ask, asks)
	{
		int server = 0;
		int step;

		servers = list_append_unique_oid(servers, server_of(ask));
		while (list_nth_oid(servers, server) != server_of(ask))
			server++;
		step = counts[server]++;
		if (step == list_length(steps))
			steps = lappend(steps, NIL);
		lfirst(list_nth_cell(steps, step)) = lappend(list_nth(steps, step), ask);
	}
	return steps;
}

/* The shards come first, since they can work while the caller does. */
List *
lj_make_steps(List *asks)
{
	List *shards = NIL;
	List *others = NIL;

	foreach_ptr(LjAsk, ask, asks)
		if (ask->leaf->async)
			shards = lappend(shards, ask);
		else
			others = lappend(others, list_make1(ask));
	return list_concat(share_steps(shards), others);
}

void
lj_begin_first_step(const List *steps, Snapshot snapshot)
{
	List *leaves = NIL;

	foreach_ptr(LjAsk, ask, steps != NIL ? linitial(steps) : NIL)
		leaves = lappend(leaves, ask->leaf);
	lj_remote->begin_transactions(leaves, snapshot);
}

/* Does each filter of a step test the whole key? */
bool
lj_step_sends_whole_key(const LjSource *source, const List *asks)
{
	foreach_ptr(const LjAsk, ask, asks)
		if (lj_filter_form(ask) == LJ_FORM_NONE ||
			pg_popcount32(ask->leaf->sent) < source->key->ncolumns)
			return false;
	return true;
}

/* What the direct scans of a step can count on, if its consumer wants every row. */
LjDirectScans
lj_foresee_step(const LjSource *source, const List *asks)
{
	LjDirectScans direct = {.reads_all = true};
	bool is_known = true;

	foreach_ptr(const LjAsk, ask, asks)
	{
		uint64 rows =
			lj_filter_form(ask) == LJ_FORM_NONE
				? 0
				: lj_leaf_expected_rows(source, ask->leaf, list_length(ask->chosen));

		is_known &= rows > 0;
		direct.expected_rows = is_known ? Max(direct.expected_rows, rows) : 0;

		/* Keys with many rows may overflow a cache, which ends the request. */
		direct.reads_all &= ask->chosen == NIL || lj_leaf_is_unique(source, ask->leaf);
	}
	return direct;
}
