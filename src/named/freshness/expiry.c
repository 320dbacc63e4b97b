/*
 * expiry.c
 *		Decides whether what a named lookup holds may still be used.
 *
 * Rows are void once the session differs from their fingerprint, or the transaction has
 * written their source.  A change to the catalogs replaces the whole lookup: see
 * registry.c.  Rows that are not void may still be too old, for their ttl or for the
 * snapshot of a lookup that follows its table.
 *
 * What has voided the rows once is likely to do so again.  So for the rest of the
 * transaction the lookup asks by key, and loads only when that has become dearer.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "named/freshness/expiry.h"
#include "named/freshness/follow.h"
#include "named/freshness/keep.h"
#include "named/freshness/own_writes.h"
#include "named/shared/copy.h"
#include "source/attempt.h"

static bool
holds_rows(const LjHolding *holding)
{
	return holding->store != NULL || holding->base != NULL ||
		   holding->engine.cache != NULL;
}

/* Open scans go on with the store that they have, or read for themselves. */
static void
drop_rows(LjNamed *lookup)
{
	lj_copy_report_probes(lookup);
	lj_holding_drop(&lookup->holding);
	lookup->writes++;
}

static void
void_rows(LjNamed *lookup)
{
	lookup->lost_rows |= holds_rows(&lookup->holding) &&
						 lookup->holding.since >= GetCurrentTransactionStartTimestamp();
	lookup->outdated = lookup->settings_differ = false;
	drop_rows(lookup);
}

/*
 * A statement that is still writing gives no sign of each row, so the probes that can see
 * its rows keep nothing.  A lookup that follows a heap finds all other writes itself.
 */
static void
check_writes(LjNamed *lookup)
{
	LjWriteState state = lj_write_state(lookup);

	if (state == LJ_BEING_WRITTEN ||
		((!lookup->follows || lookup->origin.fingerprint.has_own_scan) &&
		 lj_was_written(lookup, lookup->writes_seen)))
	{
		lookup->lost_rows |= lookup->shares || holds_rows(&lookup->holding);
		void_rows(lookup);
		lookup->written = true;
		if (!lookup->follows)
			lookup->write_command = lj_command_after_writes();
	}
	lookup->outdated |= state == LJ_BEING_WRITTEN;

	/* While such a statement runs, every probe must come here. */
	lookup->writes_seen = lj_write_count;
	lj_write_count += state != LJ_NOT_WRITTEN;
}

/* Drops rows that are void.  Also settles how the lookup keeps them, if that is open. */
void
lj_named_check_stamp(LjNamed *lookup)
{
	if (lj_options(lookup)->simple || IsParallelWorker())
	{
		lookup->writes_seen = lj_write_count;
		return;
	}
	lj_origin_check_idle(lookup);
	if (lookup->origin.fingerprint.hash == 0 || lj_session_has_moved(lookup))
		lj_origin_resolve(lookup);
	if (lookup->outdated)
		void_rows(lookup);
	if (lookup->writes_seen != lj_write_count)
		check_writes(lookup);
}

/* Scans keep their store, but share the cache, which must wait for them. */
static void
check_ttl(LjNamed *lookup)
{
	LjHolding *holding = &lookup->holding;

	if (lookup->ttl == 0 ||
		(holding->store == NULL &&
		 (holding->engine.cache == NULL || lookup->nsnapshots > 0)) ||
		GetCurrentTimestamp() - holding->since <= lookup->ttl)
		return;
	if (lj_options(lookup)->keeps_on_error && lj_may_attempt())
		lj_reload_or_keep(lookup);
	else
		lj_named_outdate(lookup);
	lookup->settings_differ &= holding->store != NULL || holding->engine.cache != NULL;
}

static void
check_copy(LjNamed *lookup)
{
	if (lj_copy_is_outdated(lookup))
		lj_holding_drop(&lookup->holding);
	if (lookup->holding.store == NULL && !IsParallelWorker())
		lookup->settings_differ = lj_copy_is_another_sessions(lookup);
}

void
lj_named_check_all(LjNamed *lookup)
{
	lj_named_check_stamp(lookup);
	if (lookup->follows)
	{
		LjAccess access = lj_latest_access(lookup);

		lj_access_follow(&access);
		return;
	}
	if (!lj_uses_copy(lookup))
		check_ttl(lookup);
	if (lj_uses_copy(lookup))
		check_copy(lookup);
}

/* Has no transaction ended, for the active snapshot, since what it holds was read? */
bool
lj_named_is_latest(LjNamed *lookup)
{
	LjVisibility now = lj_visibility_of(GetActiveSnapshot());

	return lj_sees_the_same(&now, &lookup->holding.visibility);
}

/* Adds to what requests have cost since a transaction last ended, and returns the sum. */
double
lj_named_spend(LjNamed *lookup, double rows)
{
	LjVisibility now = lj_visibility_of(GetActiveSnapshot());

	if (!lj_sees_the_same(&now, &lookup->spent_at))
		lookup->spent = 0;
	lookup->spent_at = now;
	return lookup->spent += rows;
}

/*
 * May a write take a row that the lookup finds for one that its table has?  If not, it
 * asks the table, until that has cost as much as reading the rows again.
 */
bool
lj_named_may_decide(LjNamed *lookup)
{
	LjHolding *holding = &lookup->holding;

	lj_named_expire(lookup);
	if (lj_options(lookup)->simple || lookup->follows || !holds_rows(holding) ||
		lj_named_is_latest(lookup))
		return true;
	if (!lj_auto_refresh_pays(lj_named_spend(lookup, LJ_REQUEST_PRICE),
							  (double) lj_holding_usage(holding).rows))
		return false;
	drop_rows(lookup);
	return true;
}

/* Makes sure that the functions have all the rows, and counts them. */
int64
lj_named_load(LjNamed *lookup)
{
	LjAccess access = lj_latest_access(lookup);

	lj_named_expire(lookup);
	return (int64) lj_access_store(&access)->history.live.rows;
}

/* The shared image that has just the rows that this statement is to see, or NULL. */
LjImage *
lj_named_image(LjNamed *lookup)
{
	LjAccess access = lj_latest_access(lookup);

	lj_named_expire(lookup);
	if (!lj_uses_copy(lookup))
		return NULL;
	if (!lookup->follows)
		return lj_access_store(&access)->image;
	if (lookup->holding.store == NULL)
		lj_follow_compare(&access);
	return lookup->holding.store != NULL ? lookup->holding.store->image : NULL;
}
