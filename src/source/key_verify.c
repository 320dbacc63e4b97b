/*
 * key_verify.c
 *		Takes out of a request's filter the key columns that are not what they seem.
 *
 * Each remote column that a filter reaches is checked once in a source's life, and before
 * the request is planned, since even that may show the filter to the server.  But the
 * partitions inside a query wait until the executor has shown which of them it reads.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"

#include "source/ask.h"

typedef struct Check
{
	LjColumnCheck base;
	LjLeaf *leaf;
	LjDoubt *doubt;
} Check;

static bool
find_scanned_tables(PlanState *state, List **relids)
{
	Bitmapset *scanned =
		IsA(state, ForeignScanState) ? ((ForeignScan *) state->plan)->fs_relids : NULL;

	for (int i = -1; (i = bms_next_member(scanned, i)) >= 0;)
		*relids = lappend_oid(*relids, exec_rt_fetch(i, state->state)->relid);
	return planstate_tree_walker(state, find_scanned_tables, relids);
}

static bool
needs_fresh_check(const LjSource *source, const LjAsk *ask, const LjDoubt *doubt)
{
	Oid type = source->key->columns[doubt->column].request_type;
	List *values = NIL;
	ListCell *cell;

	foreach(cell, lj_is_integer_type(type) ? NIL : ask->chosen)
	{
		Size at = (Size) lfirst_int(cell) * source->key->ncolumns + doubt->column;

		if (!ask->keys.nulls[at])
			values = lappend(values, DatumGetPointer(ask->keys.values[at]));
	}
	return lj_key_needs_fresh_check(doubt->feed, type, values);
}

static List *
add_checks(List *checks, const LjSource *source, const LjAsk *ask, PlanState *started)
{
	List *scanned = NIL;
	ListCell *cell;

	if (ask->leaf->doubts == NIL || lj_filter_form(ask) == LJ_FORM_NONE)
		return checks;
	if (started)
		find_scanned_tables(started, &scanned);
	foreach(cell, ask->leaf->doubts)
	{
		LjDoubt *doubt = lfirst(cell);
		Check *check;

		if (doubt->settled || doubt->waits != (started != NULL) ||
			(started && !list_member_oid(scanned, doubt->feed->relid)))
			continue;
		check = palloc(sizeof(Check));
		*check = (Check){
			{doubt->feed, needs_fresh_check(source, ask, doubt)}, ask->leaf, doubt};
		checks = lappend(checks, check);
	}
	return checks;
}

static bool
keys_are_encodable(const LjSource *source, const LjAsk *ask, const LjDoubt *doubt)
{
	Oid type = source->key->columns[doubt->column].request_type;
	ListCell *cell;

	foreach(cell, doubt->encoding == GetDatabaseEncoding() ? NIL : ask->chosen)
	{
		Size at = (Size) lfirst_int(cell) * source->key->ncolumns + doubt->column;

		if (!ask->keys.nulls[at] &&
			!lj_is_encodable(doubt->encoding, type, ask->keys.values[at]))
			return false;
	}
	return true;
}

/* Returns false if the filter has changed. */
static bool
check_encodings(const LjSource *source, LjAsk *ask)
{
	ListCell *cell;
	bool unchanged = true;

	foreach(cell, ask->leaf->doubts)
	{
		const LjDoubt *doubt = lfirst(cell);

		if (lj_filter_form(ask) == LJ_FORM_NONE ||
			!lj_leaf_sends(ask->leaf, doubt->column) ||
			keys_are_encodable(source, ask, doubt))
			continue;
		lj_ask_withhold(source, ask, doubt->column);
		unchanged = false;
	}
	return unchanged;
}

/* A derived side that cannot be narrowed must not be computed for each request. */
static bool
check_depth(const LjSource *source, LjAsk *ask, PlanState *started)
{
	uint32 stuck =
		ask->leaf->derived ? lj_find_stuck_columns(started) & ask->leaf->sent : 0;

	for (int i = 0; i < source->key->ncolumns; i++)
		if (stuck >> i & 1)
			lj_leaf_withhold(source, ask->leaf, i);
	return stuck == 0;
}

/*
 * Checks some LjAsks: before they are planned, or with their started plan.  Returns false
 * if a filter has changed.
 */
bool
lj_verify_asks(LjSource *source, List *asks, Snapshot snapshot, PlanState *started)
{
	List *checks = NIL;
	bool unchanged = true;
	ListCell *cell;

	foreach(cell, asks)
		checks = add_checks(checks, source, lfirst(cell), started);
	source->traffic.requests += lj_check_remote_columns(checks, snapshot);
	foreach(cell, checks)
	{
		Check *check = lfirst(cell);

		check->doubt->settled = check->base.fresh;
		check->doubt->reach = check->base.reach;
		check->doubt->unique = check->base.unique;
		check->doubt->same_type = check->base.same_type;
		check->doubt->encoding = check->base.encoding;
		if (!check->base.comparable && lj_leaf_sends(check->leaf, check->doubt->column))
		{
			lj_leaf_withhold(source, check->leaf, check->doubt->column);
			unchanged = false;
		}
	}
	foreach(cell, asks)
		unchanged &= check_encodings(source, lfirst(cell));
	return unchanged && (started == NULL || check_depth(source, linitial(asks), started));
}
