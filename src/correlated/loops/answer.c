/*
 * answer.c
 *		Answers one run of a scan from its site, where that can be done.
 *
 * The first runs are left to the scan, since it takes a query to learn whether rows may
 * be kept.  So is any run that the site has no whole answer for.
 */
#include "postgres.h"

#include <math.h>

#include "correlated/batch.h"
#include "correlated/loops/remote_session.h"
#include "correlated/loops/site.h"
#include "lookup/totals.h"
#include "source/attempt.h"

/* The call of a site that is the first to be answered. */
#define FIRST_CALL 6

/* It takes so many to pay for that query, where the server is near. */
#define WORTHWHILE_CALLS 32

/* To copy and hash a larger key takes longer than to send it. */
#define MOST_KEY_BYTES 8192

/* Batches end once so many more keys had to be asked for again than they have served. */
#define MOST_DOUBTS 16

typedef struct Answer
{
	LjSite *site;
	const LjCall *call;
	List *tables; /* LjRemoteTables */
	Datum key;
	bool must_ask_alone;
} Answer;

/* A transaction is expected to have as many calls as the one before. */
static bool
is_warm(const LjSite *site)
{
	if (site->calls_before > 0 && site->calls_before < WORTHWHILE_CALLS)
		return site->calls_in_transaction >= WORTHWHILE_CALLS;
	return site->calls >= FIRST_CALL;
}

static void
compute_key(void *arg)
{
	Answer *answer = arg;
	LjCall call = *answer->call;

	answer->key = lj_make_site_key(answer->site, call.values, call.nulls);
}

/* The server would take a constant for one of the column's real type, and a batch not. */
static bool
has_real_types(const Answer *answer)
{
	const LjRemoteTable *table = linitial(answer->tables);
	const Bitmapset *columns = answer->call->form.untyped;

	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		if (attnum > table->ncolumns || !table->columns[attnum - 1].same_type)
			return false;
	return true;
}

/*
 * Returns whether rows may be kept.  If so there is a key, and a cache for the present.
 */
static bool
prepare(Answer *answer)
{
	LjSite *site = answer->site;
	const LjCall *call = answer->call;
	LjKept *kept = &site->kept;
	uint64 stamp = lj_session_stamp(call->scan->fs_server, call->user, call->relids,
									call->snapshot, &answer->tables);

	if (stamp == 0 || !has_real_types(answer) || !lj_activate_site(site) ||
		!lj_try_ahead(compute_key, answer, site->key_can_fail) ||
		VARSIZE(DatumGetPointer(answer->key)) > MOST_KEY_BYTES)
		return false;
	site->has_parts = false;
	foreach_ptr(const LjRemoteTable, table, answer->tables)
		site->has_parts |= isinf(table->most_rows);
	if (stamp != kept->stamp || lj_rows_have_expired(site) ||
		kept->lookup.cache->changing || kept->memory.limit > lj_site_share())
		lj_renew_rows(site, stamp);
	kept->memory.limit = lj_site_share() / 2;
	return true;
}

/* Does the query find a key's row by a unique column? */
static bool
has_one_row(const Answer *answer)
{
	const LjRemoteTable *table = linitial(answer->tables);

	foreach_ptr(const char, column, answer->site->keyed.columns)
	{
		AttrNumber attnum = column != NULL && list_length(answer->tables) == 1
								? lj_column_written_as(table->relid, column)
								: 0;

		if (attnum > 0 && attnum <= table->ncolumns && table->columns[attnum - 1].unique)
			return true;
	}
	return false;
}

static bool
may_batch(const Answer *answer)
{
	LjSite *site = answer->site;

	if (site->computes_with_keys || site->doubts >= MOST_DOUBTS)
		return false;
	foreach_ptr(const LjRemoteTable, table, answer->tables)
		if (lj_why_not_batched(&site->query, &site->credit, table) != NULL)
			return false;
	site->query.shows_ties =
		site->scan->scan.plan.targetlist != NIL && !has_one_row(answer);
	return !lj_aggregates_in_order((Node *) site->scan->fdw_scan_tlist, NULL);
}

/* Returns whether the key has been asked for with others. */
static bool
fetch_with_others(const Answer *answer)
{
	LjSite *site = answer->site;

	if (site->credit.alone_seconds == 0 || !may_batch(answer))
		return false;
	return lj_fetch_guessed(site, answer->call, answer->key) ||
		   (list_length(answer->tables) == 1 &&
			lj_load_if_cheaper(site, answer->call, answer->key,
							   linitial(answer->tables)));
}

/* Copies a key's rows.  Returns false if the scan could have more that would be read. */
static bool
copy_rows(const Answer *answer, LjRef group, MemoryContext context, LjRows *rows)
{
	LjTable *table = answer->site->kept.lookup.cache->rows;
	const LjCall *call = answer->call;
	Size width = table->layout->ncolumns - 1; /* without the mark of a tie */
	int count = 0;

	for (LjRef ref = lj_table_first(table, group); ref != LJ_NO_ROW;
		 ref = lj_row_next(lj_table_resident(table, ref)))
		count++;
	if (count >= lj_fetch_size_of(call->scan) &&
		(call->most_rows == 0 || call->most_rows > count))
		return false;
	*rows = (LjRows){MemoryContextAllocHuge(context, count * width * sizeof(Datum)),
					 MemoryContextAllocHuge(context, count * width)};
	for (LjRef ref = lj_table_first(table, group); ref != LJ_NO_ROW; rows->count++)
	{
		const LjRow *row = lj_table_resident(table, ref);

		lj_row_deform(
			table->layout,
			memcpy(MemoryContextAlloc(context, lj_row_size(row)), row, lj_row_size(row)),
			(int) width, &rows->values[rows->count * width],
			&rows->nulls[rows->count * width]);
		ref = lj_row_next(row);
	}
	return true;
}

static void
note_hit(LjSite *site)
{
	lj_count(LJ_CACHE_HITS, 1);
	if (!site->has_served)
		ereport(DEBUG2, (errmsg_internal("lookup used kept rows")));
	site->has_served = true;
}

/* Could the scan's own request give the code other rows than these of a batch? */
static bool
is_in_doubt(const Answer *answer, LjRef group)
{
	LjTable *table = answer->site->kept.lookup.cache->rows;
	const LjCall *call = answer->call;

	if (!lj_is_answer(group) || !lj_has_ties(table, group, call->most_rows))
		return false;
	return answer->site->has_limit ||
		   !(call->ignores_order || lj_sort_settles(table, group, call->sorted_by));
}

/* Rows that take the place of a batch's are kept under a key that is one byte longer. */
static LjRef
find_rows(Answer *answer, bool is_use)
{
	LjRef group;
	Size size = VARSIZE(DatumGetPointer(answer->key));
	void *longer;

	if (!answer->must_ask_alone)
	{
		group = lj_find_kept(answer->site, answer->key, is_use);
		if (!is_in_doubt(answer, group))
			return group;
		longer = memcpy(palloc0(size + 1), DatumGetPointer(answer->key), size);
		SET_VARSIZE(longer, size + 1);
		answer->key = PointerGetDatum(longer);
		answer->must_ask_alone = true;
	}
	group = lj_cache_find(answer->site->kept.lookup.cache, &answer->key, (bool[]){false},
						  is_use);
	return group == LJ_WANTED ? LJ_UNKNOWN : group;
}

static bool
may_ask(const Answer *answer)
{
	return answer->site->credit.balance >= 0 &&
		   lj_site_connect(answer->site, answer->call);
}

static bool
answer_from_cache(Answer *answer, MemoryContext context, LjRows *rows)
{
	LjSite *site = answer->site;
	const LjCall *call = answer->call;
	LjRef group = find_rows(answer, true);
	bool is_hit = group != LJ_UNKNOWN;
	bool is_alone = false;
	bool is_answered;

	if (!is_hit && !answer->must_ask_alone)
	{
		lj_guess_note(site->guess, call->values, call->nulls);
		lj_note_site_key(site, answer->key);
	}
	if (is_hit && lj_is_answer(group) && lj_check_is_due(site) &&
		!(may_ask(answer) && lj_check_site(site)))
		group = LJ_UNKNOWN;
	if (!is_hit && may_ask(answer))
	{
		is_alone = answer->must_ask_alone || !fetch_with_others(answer) ||
				   find_rows(answer, false) == LJ_UNKNOWN;
		if (is_alone)
			lj_fetch_alone(site, call, answer->key);
		group = find_rows(answer, false);
	}
	is_answered = lj_is_answer(group) && copy_rows(answer, group, context, rows);
	lj_credit_note_call(&site->credit, is_answered && !is_alone,
						is_answered ? rows->count : 0);
	if (is_alone && !is_answered)
		lj_credit_note_waste(&site->credit, 1, site->query.rows);
	if (answer->must_ask_alone)
		site->doubts += is_alone;
	else if (!is_alone && is_answered && site->doubts > PG_INT32_MIN)
		site->doubts--;
	site->kept.spent += is_alone * LJ_REQUEST_PRICE;
	if (is_hit && is_answered)
		note_hit(site);
	return is_answered;
}

static bool
answer_call(const LjCall *call, MemoryContext context, LjRows *rows)
{
	Answer answer = {lj_find_site(call), call};
	LjSite *site = answer.site;

	site->calls++;
	site->calls_in_transaction++;
	if (is_warm(site) && !site->is_outdated &&
		!lj_connection_is_aborted(site->query.connection) && prepare(&answer))
		return answer_from_cache(&answer, context, rows);
	lj_guess_note(site->guess, call->values, call->nulls);
	return false;
}

/*
 * Gives the rows of a call, laid out as a batch's without ties, in a memory context.
 * Returns false if the scan must be run.  The current memory context is for what is left
 * over.
 */
bool
lj_answer_call(const LjCall *call, MemoryContext context, LjRows *rows)
{
	volatile bool is_answered = false;

	if (lj_site_is_busy)
		return false;
	lj_site_is_busy = true;
	PG_TRY();
	{
		is_answered = answer_call(call, context, rows);
	}
	PG_FINALLY();
	{
		lj_site_is_busy = false;
	}
	PG_END_TRY();
	return is_answered;
}
