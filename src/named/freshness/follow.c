/*
 * follow.c
 *		Decides whether a lookup that follows its table can answer from its copy.
 *
 * What a holding has is good only for snapshots that see the same transactions: see
 * visibility.h.  The copy, or "base", outlasts that.  A "view" says for which keys the
 * base is still right under some visibility; the others are asked from the table.  While
 * no transaction ends, the visibility stays and so does the view.
 *
 * A new view takes a pass over the table: see manifest.c.  So after a change of
 * visibility all keys are asked from the table, until that has cost as much as the pass.
 * In the same way a base that is too far behind is read again only when requests have
 * cost as much as that.
 */
#include "postgres.h"

#include <math.h>

#include "storage/lmgr.h"

#include "named/freshness/follow.h"
#include "named/freshness/manifest.h"
#include "named/rows/load.h"
#include "named/shared/copy.h"

struct LjBaseView
{
	MemoryContext context;
	int users;
	LjStore *base;
	LjStorePin pin;
	LjVisibility visibility;
	LjChangedKeys changed;
};

typedef struct Comparison
{
	LjNamed *lookup;
	LjBaseView *view;
} Comparison;

/* It cannot fail. */
void
lj_view_release(LjBaseView **view)
{
	LjBaseView *old = *view;

	*view = NULL;
	if (old == NULL || --old->users > 0)
		return;
	lj_store_unpin(old->base, &old->pin);
	MemoryContextDelete(old->context);
}

static void
use_view(LjBaseView **place, LjBaseView *view)
{
	view->users++;
	lj_view_release(place);
	*place = view;
}

/* Lets go of a holding's view, and of the store if that is the view's.  Cannot fail. */
void
lj_follow_forget(LjHolding *holding)
{
	if (holding->view != NULL && holding->store == holding->view->base)
		holding->store = NULL;
	lj_view_release(&holding->view);
}

/*
 * Under SERIALIZABLE each transaction must read the table itself, for the predicate
 * locks.
 */
static LjVisibility
find_visibility(const LjAccess *access, LjVisibility last_seen)
{
	LjNamed *lookup = access->lookup;

	if (lookup->origin.opaque)
		return last_seen;
	last_seen.statement = 0;
	if (!IsolationIsSerializable() &&
		!(TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
		  lj_origin_is_written(lookup)))
		last_seen.epoch = last_seen.command = 0;
	return last_seen;
}

/*
 * Brings a holding to the caller's visibility.  If that is new, what it has must be
 * dropped.
 */
bool
lj_follow_has_moved(const LjAccess *access)
{
	LjHolding *holding = access->holding;
	LjVisibility last_seen = lj_visibility_of(
		access->snapshot != NULL ? access->snapshot : GetActiveSnapshot());
	LjVisibility before = holding->visibility;

	last_seen.epoch = lj_epoch;
	last_seen.command = lj_followed_command(access);
	last_seen.statement = GetCurrentStatementStartTimestamp();
	if (likely(lj_sees_the_same(&last_seen, &holding->last_seen)))
		return false;
	holding->visibility = find_visibility(access, last_seen);
	holding->last_seen = last_seen;
	return !lj_sees_the_same(&before, &holding->visibility);
}

static void
adopt(LjHolding *holding, LjBaseView *view)
{
	use_view(&holding->view, view);
	if (view->changed.count == 0 && !view->changed.too_many)
		holding->store = view->base;
}

/*
 * For a holding without a store: takes the lookup's latest view, if that has its
 * visibility.
 */
void
lj_follow_resume(const LjAccess *access)
{
	LjBaseView *latest = access->lookup->holding.latest;

	if (latest != NULL && latest != access->holding->view &&
		lj_sees_the_same(&latest->visibility, &access->holding->visibility))
		adopt(access->holding, latest);
}

static void
compare(LjSource *source, Snapshot snapshot, void *arg)
{
	Comparison *comparison = arg;
	LjNamed *lookup = comparison->lookup;
	LjBaseView *view = comparison->view;

	/* The same tuples may have other values now, as after a column was added anew. */
	view->changed = lookup->obsolete
						? (LjChangedKeys){.too_many = true}
						: lj_manifest_compare(view->base, lookup->origin.relid, snapshot,
											  view->context);
}

static void
make_view(const LjAccess *access)
{
	LjNamed *lookup = access->lookup;
	MemoryContext context = lj_memory_context(CurrentMemoryContext);
	LjBaseView *view = MemoryContextAlloc(context, sizeof(LjBaseView));

	*view = (LjBaseView){context, 0, lookup->holding.base,
						 .visibility = access->holding->visibility};
	if (!lj_sees_the_same(&view->base->visibility, &view->visibility))
		lj_access_read(unconstify(LjAccess *, access), compare,
					   &(Comparison){lookup, view});
	MemoryContextSetParent(context, lookup->context);
	lj_store_pin(view->base, &view->pin);
	use_view(&lookup->holding.latest, view);
	adopt(access->holding, view);
}

static void
set_base(LjNamed *lookup, LjStore *store)
{
	lj_view_release(&lookup->holding.latest);
	if (lookup->holding.base != NULL)
		lj_store_retire(lookup->holding.base);
	lookup->holding.base = store;
}

/* The new base is the shared copy, if one is given, or else one that is loaded now. */
static void
rebase(const LjAccess *access, LjStore *copy)
{
	if (copy == NULL)
	{
		copy = lj_load_store(access, NULL, LJ_TO_FOLLOW);
		copy->visibility = access->holding->visibility;
	}
	set_base(access->lookup, copy);
}

/* Have too many rows changed since the base was read?  manifest.c sets the limit. */
static bool
is_far_behind(const LjHolding *holding)
{
	return holding->view != NULL && holding->view->changed.too_many;
}

/*
 * Replaces a base that is far behind.  A new shared copy lacks our writes, and may be
 * newer than our snapshot, so we may have to load our own.
 */
static void
catch_up(const LjAccess *access)
{
	LjNamed *lookup = access->lookup;
	LjStore *copy;

	if (lookup->holding.base->image != NULL && !lj_origin_is_written(lookup) &&
		(copy = lj_copy_replace(lookup, lookup->holding.base)) != NULL)
	{
		rebase(access, copy);
		make_view(access);
	}
	if (is_far_behind(access->holding))
	{
		rebase(access, NULL);
		make_view(access);
	}
}

/* A first base serves all later snapshots, so all requests so far count towards it. */
static double
spent_so_far(const LjAccess *access)
{
	const LjNamed *lookup = access->lookup;

	return (lookup->holding.base == NULL && lookup->lasts) ||
				   lj_sees_the_same(&lookup->spent_at, &access->holding->visibility)
			   ? lookup->spent
			   : 0;
}

/* What requests will have cost, if all that are foreseen are made. */
static double
expected_cost(const LjAccess *access)
{
	const LjNamed *lookup = access->lookup;
	const LjOutlook *outlook = &access->outlook;

	return spent_so_far(access) +
		   (lookup->origin.index_probe != NULL ? LJ_KEY_PRICE : LJ_REQUEST_PRICE) +
		   (outlook->may_stop ? 0 : LJ_KEY_PRICE * Max(outlook->keys, 0));
}

static void
pay(const LjAccess *access, double cost)
{
	LjNamed *lookup = access->lookup;

	lookup->spent = spent_so_far(access) + cost;
	lookup->spent_at = access->holding->visibility;
}

/* For a request. */
void
lj_follow_pay(const LjAccess *access, double keys, double scanned)
{
	pay(access, LJ_REQUEST_PRICE + LJ_KEY_PRICE * keys + LJ_SCANNED_ROW_PRICE * scanned);
}

/*
 * May the table's index be searched directly?  Only with a base, which proves the owner's
 * right to read it: a revoked grant would have voided that.  Locks the table.
 */
bool
lj_follow_can_probe(LjNamed *lookup)
{
	if (lookup->origin.index_probe == NULL || lookup->holding.base == NULL)
		return false;
	LockRelationOid(lookup->origin.index_probe->table, AccessShareLock);
	return !lookup->origin.suspect && !lookup->obsolete;
}

/* Puts a key's rows in a stash, if lj_follow_can_probe(). */
void
lj_follow_probe(const LjAccess *access, const LjProbe *probe, LjStash *answer)
{
	LjNamed *lookup = access->lookup;
	LjStats *stats = &lookup->counters->engine;
	LjStats one = {.requests = 1, .keys_sent = 1};

	Assert(lookup->origin.index_probe != NULL && lookup->holding.base != NULL);
	lj_push_followed_snapshot(access);
	lj_origin_catch_up(lookup);
	lj_index_probe_run(lookup->origin.index_probe, &lookup->shape, probe,
					   GetActiveSnapshot(), answer);
	PopActiveSnapshot();
	stats->requests++;
	stats->keys_sent++;
	stats->rows_fetched += one.rows_fetched = answer->table->nrows;
	lj_count_traffic(&(LjStats){0}, &one);
	pay(access, LJ_KEY_PRICE * (double) Max(answer->table->nrows, 1));
}

static bool
wants_base(const LjAccess *access, double budget)
{
	LjNamed *lookup = access->lookup;
	LjMode mode = lj_options(lookup)->mode;

	if (lookup->origin.opaque || lookup->lost_rows)
		return false;
	return mode == LJ_MODE_ONCE ||
		   (mode == LJ_MODE_AUTO && lj_shape_may_spill(&lookup->shape) &&
			lj_auto_load_pays(budget, lj_origin_estimate_rows(lookup)));
}

/* Gets the holding as good a view as the budget pays for. */
static void
improve_view(const LjAccess *access, double budget)
{
	LjNamed *lookup = access->lookup;
	LjHolding *holding = access->holding;
	double rows;

	lj_follow_resume(access);
	if (holding->view != NULL && !is_far_behind(holding))
		return;
	if (lookup->holding.base == NULL)
	{
		if (!wants_base(access, budget))
			return;
		rebase(access, lj_uses_copy(lookup) ? lj_copy_obtain(lookup) : NULL);
		lookup->spent = 0;
	}
	rows = (double) lookup->holding.base->history.live.rows;
	if (holding->view == NULL &&
		(lj_auto_load_pays(budget, LJ_COMPARED_ROW_PRICE * rows) ||
		 lj_sees_the_same(&lookup->holding.base->visibility, &holding->visibility)))
		make_view(access);
	if (is_far_behind(holding) && lj_auto_load_pays(budget, rows))
		catch_up(access);
}

/* Can the holding's view answer for this key? */
bool
lj_follow_covers(const LjHolding *holding, const Datum *values, const bool *nulls)
{
	const LjBaseView *view = holding->view;

	return view != NULL && !lj_key_may_have_changed(
							   &view->changed, view->base->shape->key, values, nulls);
}

/*
 * For a holding without a store, which it may give one.  Returns the store that has a
 * key's rows, or NULL if the table must be asked.
 */
LjStore *
lj_follow_find(const LjAccess *access, const LjProbe *probe)
{
	Assert(access->holding->store == NULL);
	improve_view(access, expected_cost(access));
	return lj_follow_covers(access->holding, probe->values, probe->nulls)
			   ? access->holding->view->base
			   : NULL;
}

/* Gives a holding a view, whatever that costs; and a store, if nothing has changed. */
void
lj_follow_compare(const LjAccess *access)
{
	improve_view(access, INFINITY);
}

/* Gives a holding a store of all the rows. */
void
lj_follow_take_whole(const LjAccess *access)
{
	lj_follow_compare(access);
	if (access->holding->store == NULL)
		access->holding->store = lj_load_store(access, NULL, LJ_TO_PROBE);
}
