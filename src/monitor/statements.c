/*
 * statements.c
 *		Charges each statement with what its lookups have cost.
 *
 * The rules are those of pg_stat_statements, so that the two views join.  The client's
 * statement is charged with all that runs inside it, and counts when it has succeeded.
 * A nested one has a row of its own too if it has one there; a request of ours never has.
 *
 * Portals may take turns, so after each stage lj_totals goes to the executor's "account".
 * What planning has cost is still in lj_totals at the first stage.  A parallel worker
 * hands its account to its leader.
 *
 * The statement that loads the library has already passed the hooks that would frame it.
 * Its portal stands in for them: see adopt_statement().
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/backend_status.h"
#include "utils/guc.h"

#include "monitor/statements.h"
#include "source/plan_run.h"

/* It lies in the executor's memory. */
typedef struct Account
{
	dlist_node link;
	const QueryDesc *query;
	bool is_top_level;
	LjTotals totals;
	MemoryContextCallback callback;
} Account;

const LjFrame lj_first_frame = {.is_after_work = false};

static const LjActivity idle = {LJ_PHASE_NONE};

/* Of the executors that have been charged so far. */
static dlist_head accounts = DLIST_STATIC_INIT(accounts);

/* Of the statement that loaded the library, for as long as that lasts. */
static uint64 adopted_id = 0;

/*
 * A newcomer inherits the weight of the statement that it displaces, so that one which
 * was heavy long ago is overtaken in the end.
 */
static pg_attribute_always_inline LjStatement *
find_member(LjStatementSet *set, LjStatementKey key)
{
	LjStatement *end = set->members + set->count;
	LjStatement *lightest = set->members;

	for (LjStatement *member = set->members; member < end; member++)
		if (member->key.query == key.query && member->key.user == key.user &&
			member->key.database == key.database &&
			member->key.is_top_level == key.is_top_level)
			return member;
	if (set->count < LJ_STATEMENTS_PER_SET)
	{
		set->count++;
		*end = (LjStatement){key};
		return end;
	}
	for (LjStatement *member = set->members; member < end; member++)
		if (member->weight < lightest->weight)
			lightest = member;
	*lightest = (LjStatement){key, .weight = lightest->weight};
	return lightest;
}

static void
hand_to_leader(const LjTotals *totals)
{
	LjPost *post = lj_post_of(MyProc->lockGroupLeader);

	SpinLockAcquire(&post->mutex);
	lj_totals_add(&post->of_workers, totals);
	SpinLockRelease(&post->mutex);
}

/*
 * A held cursor comes with no identifier, and pg_stat_statements clears a command's
 * before it calls the next hook.  The client's statement then lends its own.  An
 * identifier is a hash already.  A call weighs as much as a millisecond's wait.
 */
static pg_attribute_always_inline void
record(uint64 id, bool is_top_level, const LjTotals *totals)
{
	LjStatementKey key = {MyDatabaseId, GetUserId(),
						  id != 0 ? id : pgstat_get_my_query_id(), is_top_level};
	LjStatementSet *set;
	LjStatement *statement;

	if (!lj_board_is_usable())
		return;
	if (IsParallelWorker())
	{
		hand_to_leader(totals);
		return;
	}
	set =
		&lj_board->statements[(key.query + key.user + key.database) % LJ_STATEMENT_SETS];
	SpinLockAcquire(&set->mutex);
	statement = find_member(set, key);
	statement->calls++;
	statement->weight += 1 + totals->of[LJ_WAIT_TIME] / (LJ_TICKS_PER_SECOND / 1000);
	lj_totals_add(&statement->totals, totals);
	SpinLockRelease(&set->mutex);
}

/* The setting is read once for each of the client's statements. */
static bool
tracks_nested(void)
{
	static TimestampTz read_for = 0;
	static bool tracks;

	if (read_for != GetCurrentStatementStartTimestamp())
	{
		const char *level = GetConfigOption("pg_stat_statements.track", true, false);

		tracks = level != NULL && strcmp(level, "all") == 0 && !IsParallelWorker();
		read_for = GetCurrentStatementStartTimestamp();
	}
	return tracks;
}

static inline void
show_again(const LjActivity *before)
{
	if (lj_activity.phase != before->phase ||
		(before->phase != LJ_PHASE_NONE &&
		 (lj_activity.relid != before->relid || lj_activity.rows != before->rows)))
		lj_activity_set(before);
}

/* Ends a frame.  Returns whether its statement is to be charged, and with what. */
static pg_attribute_always_inline bool
take_charge(const LjFrame *frame, uint64 id, LjTotals *charge)
{
	show_again(frame->is_after_work ? &frame->activity : &idle);
	*charge = lj_totals;
	if (lj_nesting == 0)
	{
		lj_totals = (LjTotals){0};
		lj_has_counted = false;
	}
	else if (id == 0 || id == adopted_id || !tracks_nested())
		return false;
	else if (frame->is_after_work)
		for (int i = 0; i < LJ_FIGURES; i++)
			charge->of[i] -= frame->totals.of[i];
	return !lj_totals_are_zero(charge);
}

static Account *
find_account(const QueryDesc *query)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &accounts)
		if (dlist_container(Account, link, iterator.cur)->query == query)
			return dlist_container(Account, link, iterator.cur);
	return NULL;
}

static void
close_account(void *account)
{
	dlist_delete(&((Account *) account)->link);
}

/* The rest of lj_frame_end().  What a request has shown is its caller's work. */
void
lj_frame_settle(const LjFrame *frame, QueryDesc *query)
{
	Account *account;
	LjTotals charge;

	if (lj_is_plan_run(query) ||
		!take_charge(frame, query->plannedstmt->queryId, &charge))
		return;
	if ((account = find_account(query)) != NULL)
	{
		lj_totals_add(&account->totals, &charge);
		return;
	}
	account = MemoryContextAlloc(query->estate->es_query_cxt, sizeof(Account));
	account->query = query;
	account->is_top_level = lj_nesting == 0;
	account->totals = charge;
	account->callback = (MemoryContextCallback){close_account, account};
	MemoryContextRegisterResetCallback(query->estate->es_query_cxt, &account->callback);
	dlist_push_head(&accounts, &account->link);
}

/* Is a cursor WITH HOLD reading its last rows?  They count for the client's statement. */
static bool
is_held_at_commit(void)
{
	return lj_nesting == 0 && ActivePortal != NULL &&
		   (ActivePortal->cursorOptions & CURSOR_OPT_HOLD);
}

/* Records an executor's account, if it has one, and what its last stage has added. */
static pg_noinline void
record_executor(const LjFrame *frame, const QueryDesc *query, const Account *account)
{
	uint64 id = is_held_at_commit() ? 0 : query->plannedstmt->queryId;
	LjTotals charge;

	if (!lj_has_counted || lj_is_plan_run(query) || !take_charge(frame, id, &charge))
	{
		if (account != NULL)
			record(id, account->is_top_level, &account->totals);
		return;
	}
	if (account != NULL)
		lj_totals_add(&charge, &account->totals);
	record(id, account != NULL ? account->is_top_level : lj_nesting == 0, &charge);
}

/* The last stage frees the account, and nodes may count for the last time in it. */
static pg_noinline void
end_charged(QueryDesc *query, void (*next_end)(QueryDesc *query))
{
	const Account *account = find_account(query);
	Account copy;
	LjFrame frame;

	if (account != NULL)
		copy = *account;
	lj_frame_begin(&frame);
	next_end(query);
	record_executor(&frame, query, account != NULL ? &copy : NULL);
}

void
lj_end_executor(QueryDesc *query, void (*next_end)(QueryDesc *query))
{
	if (unlikely(lj_has_counted || !dlist_is_empty(&accounts)))
	{
		end_charged(query, next_end);
		return;
	}
	next_end(query);
	if (unlikely(lj_has_counted))
		record_executor(&lj_first_frame, query, NULL);
}

void
lj_end_utility(const LjFrame *frame, uint64 id)
{
	LjTotals charge;

	if (lj_has_counted && take_charge(frame, id, &charge))
		record(id, lj_nesting == 0, &charge);
}

static LjTotals
take_from_workers(void)
{
	LjTotals totals = {0};
	LjPost *post;

	if (IsInParallelMode() || lj_board_try(false) == NULL)
		return totals;
	post = lj_post_of(MyProc);
	SpinLockAcquire(&post->mutex);
	totals = post->of_workers;
	post->of_workers = (LjTotals){0};
	SpinLockRelease(&post->mutex);
	return totals;
}

/* Before a parallel plan runs.  Those of a statement that failed may have left some. */
void
lj_forget_workers(void)
{
	take_from_workers();
}

void
lj_collect_workers(void)
{
	LjTotals totals = take_from_workers();

	lj_totals_add(&lj_totals, &totals);
	lj_has_counted = true;
}

/* A procedure goes on after the end of a transaction. */
static inline void
forget_ended_work(int level)
{
	if (lj_activity.phase != LJ_PHASE_NONE && lj_activity.level >= level)
		lj_activity_set(&idle);
	if (lj_nesting > 0 || !lj_has_counted)
		return;
	lj_totals = (LjTotals){0};
	lj_has_counted = lj_activity.phase != LJ_PHASE_NONE;
}

static void
transaction_event(XactEvent event, void *unused)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		forget_ended_work(0);
}

static void
subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
					 void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		forget_ended_work(GetCurrentTransactionNestLevel());
}

static void
end_adopted(void *portal)
{
	LjTotals charge;

	lj_nesting--;
	if (take_charge(&lj_first_frame, adopted_id, &charge) &&
		((Portal) portal)->status != PORTAL_FAILED)
		record(adopted_id, true, &charge);
	adopted_id = 0;
}

/*
 * If the client's statement is running, all else is nested in it until its portal goes.
 * No hook tells of that, but the portal's memory does.  Only the unnamed portal is sure
 * to go before the client's next statement.
 */
static void
adopt_statement(void)
{
	static MemoryContextCallback callback = {end_adopted};
	Portal portal = ActivePortal != NULL ? GetPortalByName("") : NULL;

	if (portal == NULL || portal->status != PORTAL_ACTIVE)
		return;
	adopted_id = pgstat_get_my_query_id();
	lj_nesting++;
	callback.arg = portal;
	MemoryContextRegisterResetCallback(portal->portalContext, &callback);
}

void
lj_statements_init(void)
{
	adopt_statement();
	RegisterXactCallback(transaction_event, NULL);
	RegisterSubXactCallback(subtransaction_event, NULL);
}
