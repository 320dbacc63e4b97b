/*
 * keep.c
 *		Goes on with a connection's old rows when their reload fails or hangs.
 *
 * The reload runs in a subtransaction, and a timer cancels it.  A load that is only slow
 * is given longer each time.  For a shared copy, see copy.c.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "named/freshness/keep.h"
#include "named/freshness/patience.h"
#include "named/rows/load.h"
#include "named/rows/values.h"
#include "source/attempt.h"

/* A load may take this many times as long as the last, up to a limit. */
#define SLOWDOWN 4
#define MAX_GROWTH USECS_PER_MINUTE

typedef struct Trial
{
	LjNamed *lookup;
	int patience_ms;
	LjStore *store; /* the new one */
} Trial;

static volatile sig_atomic_t timed_out;

static void
cancel_reload(void)
{
	timed_out = InterruptPending = QueryCancelPending = true;
	SetLatch(MyLatch);
}

/* A cache is not read again whole.  One of its keys shows that the source answers. */
static void
ask_for_known_key(LjNamed *lookup)
{
	LjTable *rows = lookup->holding.engine.cache->rows;
	LjAccess access = lj_latest_access(lookup);
	LjRef ref = lj_table_scan(rows, LJ_NO_ROW);
	LjProbe probe;
	LjMatches matches;

	if (ref == LJ_NO_ROW)
		return;
	probe = lj_values_to_probe(
		&lookup->shape, lj_values_from_table(&lookup->shape, rows, ref), LJ_ASK_ANY);
	lj_matches_init(&matches, CurrentMemoryContext);
	lj_access_reload(&access, &probe, &matches);
}

static void
read_source(Trial *trial)
{
	LjNamed *lookup = trial->lookup;
	LjAccess access = lj_latest_access(lookup);
	LjStore *old = lookup->holding.store;

	if (old == NULL)
		ask_for_known_key(lookup);
	else
		trial->store = lj_load_store(
			&access, lookup->shape.definition.changed >= 0 ? old : NULL, LJ_TO_PROBE);
}

/* Inside another lookup's reload, that one's timer is running. */
static void
read_in_time(void *arg)
{
	static TimeoutId timer = MAX_TIMEOUTS;
	Trial *trial = arg;

	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, cancel_reload);
	if (get_timeout_active(timer))
	{
		trial->patience_ms = 0;
		read_source(trial);
		return;
	}
	timed_out = false;
	enable_timeout_after(timer, trial->patience_ms);
	PG_TRY();
	{
		read_source(trial);
	}
	PG_FINALLY();
	{
		disable_timeout(timer, false);
		if (timed_out)
			QueryCancelPending = false;
	}
	PG_END_TRY();
}

/* For a lookup whose ttl has passed. */
void
lj_reload_or_keep(LjNamed *lookup)
{
	LjHolding *holding = &lookup->holding;
	TimestampTz started = GetCurrentTimestamp();
	Trial trial = {lookup,
				   lj_patience_ms(Max(LJ_PATIENCE, SLOWDOWN * lookup->load_time))};
	ErrorData *error = lj_attempt(read_in_time, &trial);
	bool canceled = error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED;
	ErrorData no_answer = lj_no_answer();

	if (error == NULL)
	{
		lj_holding_drop(holding);
		holding->store = trial.store;
		holding->since = started;
		holding->visibility = lj_visibility_of(GetActiveSnapshot());
		return;
	}
	if (lookup->obsolete || (canceled && !(timed_out && trial.patience_ms > 0)))
		ReThrowError(error);
	if (canceled && lookup->load_time < MAX_GROWTH)
		lookup->load_time = Max(lookup->load_time, (int64) trial.patience_ms * 1000 / 2);
	holding->since =
		GetCurrentTimestamp() - lookup->ttl + Min(lookup->ttl, LJ_RETRY_DELAY);
	lj_report_kept(lookup, canceled ? &no_answer : error);
}
