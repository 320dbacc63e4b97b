/*
 * key_verify.c
 *		Takes out of a request's filter what is not known to be safe on the remote server.
 *
 * A table that the key comes from is checked before the request is planned, since even
 * that may show the filter to the server.  The other tables of a query, and its
 * partitions, wait until the executor has shown which of them it reads.  Nothing has been
 * sent by then.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "reasons.h"
#include "safety/plan_tree.h"
#include "source/ask.h"
#include "source/filter/cleaned_key.h"
#include "source/filter/mysql_text.h"

/* A table of no more rows may be read whole by each request. */
#define SMALL_TABLE_ROWS 1000

/* A question that a leaf has: about a key column, or else about a whole table. */
typedef struct Check
{
	LjInquiry question;
	LjAsk *ask;
	LjRemoteKey *remote_key;
	bool read_whole; /* by each request? */
} Check;

typedef struct Search
{
	LjAsk *ask;
	List *checks;
	bool is_keyed; /* is this part of the plan the lookup side of a join? */
} Search;

static Check *
add_check(List **checks, LjAsk *ask, Oid relid, Oid user)
{
	Check *check = palloc(sizeof(Check));

	*check = (Check){{relid, user}, ask};
	*checks = lappend(*checks, check);
	return check;
}

static bool
has_base_of_key(const LjLeaf *leaf, Oid relid)
{
	foreach_ptr(LjRemoteKey, remote_key, leaf->remote_keys)
		if (remote_key->base->relid == relid)
			return true;
	return false;
}

static void
add_scan(Search *search, ForeignScanState *state)
{
	ForeignScan *scan = (ForeignScan *) state->ss.ps.plan;
	List *rtable = state->ss.ps.state->es_range_table;
	RangeTblEntry *first = lj_first_table_of(scan, rtable);
	bool is_keyed = search->is_keyed || scan->scan.plan.extParam != NULL ||
					lj_filter_columns((Node *) scan->fdw_exprs) != 0;
	List *relids =
		lj_wrapper_of(first->relid)->open_plans ? lj_tables_of(scan, rtable) : NIL;

	foreach_oid(relid, relids)
		is_keyed |= has_base_of_key(search->ask->leaf, relid);
	foreach_oid(member, relids)
		add_check(&search->checks, search->ask, member, lj_scan_user(scan, first))
			->read_whole = !is_keyed;
}

/* In a request, a lookup join to a foreign side always starts by key. */
static bool
find_scans(PlanState *state, Search *search)
{
	bool was_keyed = search->is_keyed;

	if (IsA(state, ForeignScanState))
		add_scan(search, (ForeignScanState *) state);
	if (!IsA(state, CustomScanState) ||
		list_length(((CustomScanState *) state)->custom_ps) != 2)
		return planstate_tree_walker(state, find_scans, search);
	find_scans(linitial(((CustomScanState *) state)->custom_ps), search);
	search->is_keyed = true;
	find_scans(lsecond(((CustomScanState *) state)->custom_ps), search);
	search->is_keyed = was_keyed;
	return false;
}

/* Why a filter must not test a column, or NULL. */
const char *
lj_why_not_sent(const LjBaseColumn *base, const LjRemoteTable *table, bool never_loaded)
{
	const LjRemoteColumn *column = &table->columns[base->attnum - 1];

	if (table->why_unfiltered != NULL)
		return table->why_unfiltered;
	if (column->attnum == InvalidAttrNumber)
		return table->why_unrepeatable ? table->why_unrepeatable : LJ_NO_REMOTE_COLUMN;
	if (!column->comparable || (base->computed && !column->same_type))
		return LJ_OTHER_TYPE;
	if ((base->computed && !base->only_cleaned && !column->computable) ||
		(base->by_locale && !column->same_locale))
		return LJ_NO_KEY_FILTER;
	if (column->can_fail || (base->can_fail && !table->is_table))
		return "computing the key could fail on a row that the remote view hides";
	if (lj_may_time_out(table) && !never_loaded && (base->computed || !column->indexed))
		return "a search without an index could meet the remote statement_timeout";
	return NULL;
}

/* Can a server search an index for "= ANY" with this operator, or hash the array? */
bool
lj_suits_array(const LjBaseColumn *base, const LjRemoteTable *table, Oid op)
{
	const LjRemoteColumn *column = &table->columns[base->attnum - 1];
	Oid types[2];

	op_input_types(op, &types[0], &types[1]);
	return (column->reach == LJ_REACH_INDEX && !base->computed) ||
		   (column->same_type && types[0] == types[1] &&
			table->server.version >= LJ_HASHES_ARRAYS);
}

static bool
needs_fresh_check(const LjSource *source, const LjAsk *ask, const LjRemoteKey *remote_key)
{
	Oid type = source->key->columns[remote_key->column].request_type;
	const LjBaseColumn *base = remote_key->base;
	LjRemoteTable *known = lj_remote->last_known_table(base->relid, base->user);
	List *values = NIL;

	if (known == NULL || base->attnum > known->ncolumns ||
		lj_why_not_sent(base, known, source->never_loaded) != NULL)
		return true;
	foreach_int(position, lj_is_integer_type(type) ? NIL : ask->chosen)
	{
		Size at = (Size) position * source->key->ncolumns + remote_key->column;

		if (!ask->keys.nulls[at])
			values = lappend(values, DatumGetPointer(ask->keys.values[at]));
	}
	return lj_key_needs_fresh_check(base, type, values);
}

static bool
is_scanned(const List *checks, Oid relid)
{
	foreach_ptr(Check, check, checks)
		if (check->question.relid == relid)
			return true;
	return false;
}

static List *
list_checks(const LjSource *source, LjAsk *ask, PlanState *started)
{
	LjLeaf *leaf = ask->leaf;
	Search search = {ask};

	if (leaf->plain && leaf->wrapper->open_plans && started == NULL)
		add_check(&search.checks, ask, leaf->relid,
				  lj_reading_user(leaf->query, linitial(leaf->query->rtable)));
	if (!leaf->plain && leaf->targets != NIL && started != NULL)
		find_scans(started, &search);
	foreach_ptr(LjRemoteKey, remote_key,
				lj_filter_form(ask) == LJ_FORM_NONE ? NIL : leaf->remote_keys)
	{
		Check *check;

		if (!lj_leaf_sends(leaf, remote_key->column) ||
			remote_key->waits != (started != NULL) ||
			(started && !is_scanned(search.checks, remote_key->base->relid)))
			continue;
		check = add_check(&search.checks, ask, remote_key->base->relid,
						  remote_key->base->user);
		check->remote_key = remote_key;
		check->question.must_be_fresh =
			!remote_key->settled && needs_fresh_check(source, ask, remote_key);
	}
	return search.checks;
}

/* Answers some LjInquirys at a source's cost.  Returns how many remote queries it took.
 */
int
lj_ask_catalog(LjSource *source, List *inquiries, Snapshot snapshot)
{
	instr_time started;
	int queries;

	INSTR_TIME_SET_CURRENT(started);
	queries = lj_remote->learn_tables(inquiries, snapshot);
	source->traffic.requests += queries;
	source->traffic.catalog_seconds += lj_seconds_since(started);
	return queries;
}

/* Each of these returns false if the filter has changed. */
static bool
withhold(LjSource *source, LjLeaf *leaf, uint32 columns, const char *reason)
{
	columns &= leaf->sent;
	for (int i = 0; i < source->key->ncolumns; i++)
		if (columns >> i & 1)
			lj_leaf_withhold(source, leaf, i);
	if (columns != 0 && leaf->form == LJ_FORM_NONE && source->why_loaded == NULL)
		source->why_loaded = reason;
	return columns == 0;
}

/* Whoever declares a named lookup has chosen how often its source is read. */
static bool
judge_table(LjSource *source, const Check *check)
{
	const LjRemoteTable *table = check->question.answer;
	LjLeaf *leaf = check->ask->leaf;

	leaf->has_timeout |= table->server.timeout > 0;
	if (lj_may_time_out(table))
		leaf->most_keys = Min(leaf->most_keys, lj_rows_per_command(table, false));
	if (lj_filter_form(check->ask) == LJ_FORM_NONE)
		return true;
	if (leaf->trusted && table->why_unrepeatable != NULL)
		return withhold(source, leaf, PG_UINT32_MAX, table->why_unrepeatable);
	if (table->prunes_wrongly && !leaf->hides_filter)
	{
		leaf->hides_filter = true;
		leaf->takes_list = false;
		memset(leaf->prepared, 0, sizeof(leaf->prepared));
		return false;
	}
	if (check->read_whole && source->may_load &&
		!(table->is_table && table->rows >= 0 && table->rows <= SMALL_TABLE_ROWS))
		return withhold(source, leaf, PG_UINT32_MAX, LJ_PART_READ_WHOLE);
	return true;
}

static bool
fit_cleaning(LjSource *source, LjLeaf *leaf, const LjRemoteKey *remote_key)
{
	LjKeyTest *test = &leaf->tests[remote_key->column];
	MemoryContext old;

	if (!lj_needs_outline(test, &remote_key->remote))
		return true;
	old = MemoryContextSwitchTo(source->context);
	lj_test_outline(test);
	MemoryContextSwitchTo(old);
	memset(leaf->prepared, 0, sizeof(leaf->prepared));
	return false;
}

static bool
judge_column(LjSource *source, const Check *check)
{
	const LjRemoteTable *table = check->question.answer;
	LjRemoteKey *remote_key = check->remote_key;
	LjLeaf *leaf = check->ask->leaf;
	const char *reason = lj_why_not_sent(remote_key->base, table, source->never_loaded);

	remote_key->settled |= lj_remote->is_fresh(table);
	remote_key->remote = table->columns[remote_key->base->attnum - 1];
	remote_key->encoding = table->server.encoding;

	/* An expression may have an index of its own. */
	if (remote_key->base->computed)
	{
		remote_key->remote.reach = LJ_REACH_UNKNOWN;
		remote_key->remote.indexed = remote_key->remote.unique =
			remote_key->remote.exact = false;
	}
	remote_key->suits_array =
		lj_suits_array(remote_key->base, table, leaf->tests[remote_key->column].op);
	if (reason == NULL && !remote_key->suits_array &&
		(source->key->alternatives || table->prunes_wrongly ||
		 (source->may_load && !leaf->takes_list &&
		  list_length(check->ask->chosen) > LJ_MAX_REMOTE_ORS)))
		reason = "the remote server would compare each row with each key";
	return reason == NULL ? fit_cleaning(source, leaf, remote_key)
						  : withhold(source, leaf, 1U << remote_key->column, reason);
}

static bool
keys_are_encodable(const LjSource *source, const LjAsk *ask,
				   const LjRemoteKey *remote_key)
{
	Oid type = source->key->columns[remote_key->column].request_type;

	foreach_int(position,
				remote_key->encoding == GetDatabaseEncoding() ? NIL : ask->chosen)
	{
		Size at = (Size) position * source->key->ncolumns + remote_key->column;

		if (!ask->keys.nulls[at] &&
			!lj_is_encodable(remote_key->encoding, type, ask->keys.values[at]))
			return false;
	}
	return true;
}

static bool
check_encodings(const LjSource *source, LjAsk *ask)
{
	bool unchanged = true;

	foreach_ptr(const LjRemoteKey, remote_key, ask->leaf->remote_keys)
	{
		if (lj_filter_form(ask) == LJ_FORM_NONE ||
			!lj_leaf_sends(ask->leaf, remote_key->column) ||
			ask->leaf->tests[remote_key->column].outline != NULL ||
			keys_are_encodable(source, ask, remote_key))
			continue;
		lj_ask_withhold(source, ask, remote_key->column);
		unchanged = false;
	}
	return unchanged;
}

/* A join's source leaves the partitions alone that its statement does not read. */
static void
check_mysql_types(LjSource *source, LjAsk *ask, Snapshot snapshot)
{
	LjLeaf *leaf = ask->leaf;

	for (int i = 0; i < source->key->ncolumns && lj_filter_form(ask) != LJ_FORM_NONE; i++)
		foreach_ptr(const LjBaseColumn, base,
					lj_leaf_sends(leaf, i) ? leaf->tests[i].trace.bases : NIL)
			if (lj_wrapper_of(base->relid)->is_mysql &&
				(source->tables == NIL || list_member_oid(source->tables, base->relid)) &&
				!lj_mysql_compares_alike(source, base, snapshot))
				withhold(source, leaf, 1U << i, LJ_OTHER_TYPE);
}

/*
 * A filter that stays here narrows nothing, and is tried on every row.  If it is a list,
 * an array for each column may get further.
 */
static bool
check_depth(LjSource *source, LjAsk *ask, uint32 stuck)
{
	LjLeaf *leaf = ask->leaf;

	if (stuck == 0)
		return true;
	if (ask->is_listed)
	{
		leaf->takes_list = false;
		return false;
	}
	return !leaf->must_narrow || withhold(source, leaf, stuck, LJ_NO_KEY_FILTER);
}

/*
 * Checks some LjAsks: before they are planned, or with their started plan.  Returns false
 * if that plan has to be made again.
 */
bool
lj_verify_asks(LjSource *source, List *asks, Snapshot snapshot, PlanState *started)
{
	List *checks = NIL;
	bool unchanged = true;
	uint32 stuck;
	int queries;
	ListCell *cell;

	foreach_ptr(LjAsk, ask, source->foreign ? asks : NIL)
	{
		if (started == NULL)
			check_mysql_types(source, ask, snapshot);
		checks = list_concat(checks, list_checks(source, ask, started));
	}
	queries = checks != NIL ? lj_ask_catalog(source, checks, snapshot) : 0;
	foreach_ptr(Check, check, checks)
		unchanged &=
			(check->remote_key != NULL ? judge_column : judge_table)(source, check);
	foreach(cell, asks)
		unchanged &= check_encodings(source, lfirst(cell));
	if (started == NULL || !unchanged)
		return unchanged;

	stuck = lj_find_stuck_columns(started);
	foreach_ptr(LjAsk, ask, asks)
	{
		unchanged &= check_depth(source, ask, stuck);

		/* The first plan has had to guess what its tables are. */
		unchanged &= queries == 0 || ask->is_replanned;
		ask->is_replanned = true;
	}
	return unchanged;
}
