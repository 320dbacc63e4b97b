/*
 * snapshot.c
 *		Gives a scan or join the lookup as it was when the statement began.
 *
 * A store has versions, so a snapshot only has to register as its reader.  A cache has
 * none.  A snapshot shares the lookup's until the lookup is written, and from then on
 * reads for itself, under the statement's snapshot, which does not show that write.
 *
 * Between two rows of a scan, anything may be done to the lookup.  So a row is returned
 * in place only from a store in memory; any other is copied first.
 */
#include "postgres.h"

#include "named/freshness/expiry.h"
#include "named/rows/registry.h"
#include "named/scan/snapshot.h"
#include "source/write_guard.h"

/* Row ids that are no stamps: the rows of a source that were fetched by key. */
#define FIRST_SERIAL_ID (UINT64CONST(1) << 47)

void
lj_snapshot_drop_partial(LjSnapshot *snap)
{
	if (snap->partial == NULL)
		return;
	if (snap->store == snap->partial)
	{
		lj_store_unpin(snap->store, &snap->pin);
		snap->store = NULL;
	}
	lj_store_retire(snap->partial);
	snap->partial = NULL;
}

/* Call it when the keys that were listed may not be all any more.  It cannot fail. */
void
lj_snapshot_drop_preserved(LjSnapshot *snap)
{
	if (snap->partial != NULL)
	{
		lj_guard_unwatch(snap);
		snap->guarded = false;
		lj_snapshot_drop_partial(snap);
	}
}

void
lj_snapshot_close(LjSnapshot *snap)
{
	if (!snap->open)
		return;
	snap->open = false;
	lj_guard_unwatch(snap);
	lj_snapshot_drop_preserved(snap);
	lj_cursor_end(&snap->cursor);
	if (snap->store != NULL)
		lj_store_unpin(snap->store, &snap->pin);
	lj_holding_drop(&snap->own);
	snap->access.lookup->nsnapshots--;
}

static void
release_snapshot(void *snap)
{
	lj_snapshot_close(snap);
}

void
lj_snapshot_attach(LjSnapshot *snap, LjStore *store)
{
	snap->store = store;
	lj_store_pin(store, &snap->pin);
}

/* In auto mode: would a load cost less than the plan that is to lose its workers? */
static bool
is_worth_workers(LjSnapshot *snap, EState *estate)
{
	LjNamed *lookup = snap->access.lookup;

	return lj_named_mode(lookup) == LJ_MODE_AUTO && !lookup->follows &&
		   !lookup->lost_rows && lj_shape_may_spill(&lookup->shape) &&
		   lj_auto_load_pays(estate->es_plannedstmt->planTree->total_cost /
								 LJ_LOADED_ROW_PLAN_COST,
							 lj_origin_rows(lookup));
}

/*
 * A source cannot run in parallel mode.  One that is read whole is read before that
 * begins; otherwise the plan runs without workers.  For a shared one, see sql/parallel.c.
 */
static void
keep_out_of_parallel_mode(LjSnapshot *snap, EState *estate)
{
	if (snap->store != NULL || !estate->es_plannedstmt->parallelModeNeeded ||
		lj_options(snap->access.lookup)->shared)
		return;
	if (lj_snapshot_mode(snap) == LJ_MODE_ONCE || is_worth_workers(snap, estate))
		lj_snapshot_attach(snap, lj_access_store(&snap->access));
	else
		lj_run_without_workers(estate);
}

/*
 * Call it at executor start.  After an error, the snapshot goes with the executor's
 * memory.
 */
LjSnapshot *
lj_snapshot_open(Oid relid, EState *estate, bool to_modify)
{
	LjNamed *lookup = lj_registry_open(relid);
	LjSnapshot *snap = MemoryContextAllocZero(estate->es_query_cxt, sizeof(LjSnapshot));
	bool simple = lj_options(lookup)->simple;
	bool asks_anew;

	lj_named_check_stamp(lookup);
	if (!lookup->follows)
		lj_named_expire(lookup);
	lj_named_end_batch(lookup);
	snap->access = lj_latest_access(lookup);
	snap->access.snapshot = estate->es_snapshot;
	snap->access.to_modify = to_modify && !simple;
	snap->estate = estate;
	snap->owner = CurrentResourceOwner;
	snap->own.parent = lookup->context;
	snap->cursor = (LjCacheCursor){lookup, &snap->own};
	snap->writes = lookup->writes;
	snap->checked = lookup->checked;
	snap->copy.context = snap->locked.context = estate->es_query_cxt;
	snap->row_id = FIRST_SERIAL_ID;
	lj_matches_init(&snap->matches, estate->es_query_cxt);

	snap->release = (MemoryContextCallback){release_snapshot, snap};
	MemoryContextRegisterResetCallback(estate->es_query_cxt, &snap->release);
	snap->open = true;
	lookup->nsnapshots++;

	asks_anew = snap->access.to_modify || lj_options(lookup)->mode == LJ_MODE_RELOAD;
	if (asks_anew || lookup->follows)
		snap->access.holding = &snap->own;
	if (lookup->follows)
		lj_access_follow(&snap->access);
	if (!asks_anew && (simple || snap->access.holding->store != NULL))
		lj_snapshot_attach(snap, lj_access_store(&snap->access));
	keep_out_of_parallel_mode(snap, estate);
	return snap;
}

/* The scan's lock stops ALTER of the lookup, but not of a composite type inside it. */
void
lj_snapshot_check(LjSnapshot *snap)
{
	if (likely(snap->checked == lj_catalog_epoch))
		return;
	if (!lj_named_is_current(snap->access.lookup))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("lookup \"%s\" was altered while it was being scanned",
					   snap->access.lookup->shape.definition.name));
	snap->checked = snap->access.lookup->checked;
}

/* How the next probe will be answered.  Call it before any use of snap->access. */
LjMode
lj_snapshot_mode(LjSnapshot *snap)
{
	if (snap->store != NULL)
		return LJ_MODE_ONCE;
	if (snap->writes != snap->access.lookup->writes || snap->access.lookup->outdated ||
		lj_session_has_moved(snap->access.lookup))
		snap->access.holding = &snap->own;
	return lj_access_mode(&snap->access);
}

/* Where a key may have any number of rows, a probe takes one, and the rest as needed. */
LjQuestion
lj_snapshot_question(const LjSnapshot *snap)
{
	const LjDefinition *definition = &snap->access.lookup->shape.definition;

	return definition->start < 0 && definition->options.on_duplicate == LJ_DUPLICATE_ALL
			   ? LJ_ASK_ONE
			   : LJ_ASK_VERSIONS;
}

/* Leaves no rows to return. */
void
lj_snapshot_clear(LjSnapshot *snap)
{
	snap->listing = false;
	snap->matches.count = snap->position = 0;
	snap->ref = LJ_NO_ROW;
	snap->single = NULL;
	snap->rest = LJ_REST_NONE;
	if (snap->cursor.table != NULL)
		lj_cursor_end(&snap->cursor);
}

/* Gives the snapshot all the rows.  A cached lookup need not keep them for that. */
void
lj_snapshot_load(LjSnapshot *snap)
{
	LjNamed *lookup = snap->access.lookup;

	if (lj_snapshot_mode(snap) == LJ_MODE_CACHED &&
		(lj_options(lookup)->mode == LJ_MODE_CACHED ||
		 !lj_shape_may_spill(&lookup->shape)))
		snap->access.holding = &snap->own;
	if (snap->store == NULL)
		lj_snapshot_attach(snap, lj_access_store(&snap->access));
}

/* Starts on every row. */
void
lj_snapshot_list(LjSnapshot *snap)
{
	LjNamed *lookup = snap->access.lookup;

	if (lj_options(lookup)->per_key)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("lookup \"%s\" cannot be scanned without its whole key",
				   lookup->shape.definition.name),
			errdetail("Its query takes the key as parameters."),
			errhint("Compare each of %s with a value, using = and the column's own type.",
					lj_describe_columns(&lookup->shape.definition, NULL,
										lookup->shape.definition.nkeys)));

	lj_snapshot_load(snap);
	lj_store_check_listing(snap->store, snap->pin.stamp);
	lj_snapshot_clear(snap);
	snap->listing = true;
	snap->layout = snap->store->rows.table->layout;
}

static const LjRow *
copy_row(LjSnapshot *snap, const LjRow *row)
{
	return memcpy(lj_row_buffer_get(&snap->copy, lj_row_size(row)), row,
				  lj_row_size(row));
}

/* Takes the matches out of a table that others use too. */
static void
copy_matches(LjSnapshot *snap)
{
	LjMatches *matches = &snap->matches;
	LjStash *answer;

	if (matches->table == NULL)
		return;
	if (matches->count == 1)
		snap->single = copy_row(snap, lj_table_row(matches->table, matches->refs[0]));
	if (matches->count <= 1)
		return;
	answer = lj_shape_renew_answer(&snap->access.lookup->shape, snap->own.parent,
								   &snap->own.engine.answer);
	for (int64 i = 0; i < matches->count; i++)
		lj_stash_add_row(answer, lj_table_row(matches->table, matches->refs[i]));
	for (int64 i = 0; i < matches->count; i++)
		matches->refs[i] =
			lj_table_scan(answer->table, i > 0 ? matches->refs[i - 1] : LJ_NO_ROW);
	matches->table = answer->table;
}

/* Prepares to go on from the one match.  The holding is NULL unless it is cached. */
static void
find_rest(LjSnapshot *snap, LjHolding *holding)
{
	if (snap->probe->ask != LJ_ASK_ONE || snap->matches.count == 0)
		return;
	if (snap->store == NULL)
	{
		lj_cursor_begin(&snap->cursor, holding, snap->matches.table,
						snap->matches.refs[0]);
		snap->rest = LJ_REST_CURSOR;
	}
	else
		snap->rest =
			snap->store->shape->row_order != NIL ? LJ_REST_SORTED : LJ_REST_STORE;
}

static void
find_in_store(LjSnapshot *snap, const LjProbe *probe)
{
	lj_store_find(snap->store, snap->pin.stamp, probe, &snap->matches);
	find_rest(snap, NULL);
}

static LjTable *
cached_rows(const LjSnapshot *snap)
{
	const LjCache *cache = snap->access.holding->engine.cache;

	return cache != NULL ? cache->rows : NULL;
}

/* Returns whether the source was needed. */
static pg_noinline bool
find_without_store(LjSnapshot *snap, const LjProbe *probe)
{
	uint64 visits = lj_source_visits(snap->access.lookup);
	bool missed = false;
	LjAccess own;

	if (lj_snapshot_mode(snap) == LJ_MODE_CACHED &&
		lj_access_find_cached(&snap->access, probe, &snap->matches, &missed))
	{
		find_rest(snap,
				  snap->matches.table == cached_rows(snap) ? snap->access.holding : NULL);
		copy_matches(snap);
		return missed;
	}
	if (lj_snapshot_mode(snap) == LJ_MODE_ONCE)
	{
		lj_snapshot_attach(snap, lj_access_store(&snap->access));
		find_in_store(snap, probe);
		return missed || lj_source_visits(snap->access.lookup) != visits;
	}
	own = snap->access;
	own.holding = &snap->own;
	lj_access_reload(&own, probe, &snap->matches);
	find_rest(snap, NULL);
	return true;
}

/*
 * A join that asks by key alone gets every version.  It must not fail for a duplicate
 * that a probe for its point would not have met.
 */
static void
pass_over_duplicates(LjSnapshot *snap)
{
	LjShape *shape = &snap->access.lookup->shape;
	const LjPoint *point;

	if (lj_has_duplicates(shape, snap->probe, &snap->matches) &&
		(point = snap->find_point(snap->find_point_arg)) != NULL)
		lj_keep_at_point(shape, point, &snap->matches);
}

/* Starts on the rows of a key that is not void, after the guard.  The probe must last. */
void
lj_snapshot_find(LjSnapshot *snap, const LjProbe *probe)
{
	bool missed = false;

	lj_snapshot_clear(snap);
	snap->probe = probe;
	if (snap->store != NULL)
		find_in_store(snap, probe);
	else
		missed = find_without_store(snap, probe);
	if (snap->find_point != NULL && probe->point == NULL)
		pass_over_duplicates(snap);
	snap->layout = snap->matches.table->layout;
	lj_finish_probe(snap->access.lookup, probe, &snap->matches, missed);
}

/* The same, for a key that is known to have no rows. */
void
lj_snapshot_find_nothing(LjSnapshot *snap)
{
	lj_snapshot_clear(snap);
	lj_finish_probe(snap->access.lookup, NULL, &snap->matches, false);
}

/* The first of all the key's rows in order is the one that has been returned. */
static void
sort_rest(LjSnapshot *snap)
{
	LjProbe all = *snap->probe;

	all.ask = LJ_ASK_VERSIONS;
	lj_store_find(snap->store, snap->pin.stamp, &all, &snap->matches);
	snap->rest = LJ_REST_NONE;
}

static LjRef
next_match(LjSnapshot *snap)
{
	if (snap->position == snap->matches.count && snap->rest == LJ_REST_SORTED)
		sort_rest(snap);
	if (snap->position < snap->matches.count)
		return snap->matches.refs[snap->position++];
	if (snap->rest != LJ_REST_STORE || snap->ref == LJ_NO_ROW)
		return LJ_NO_ROW;
	return lj_store_next_of_key(snap->store, snap->pin.stamp, snap->ref);
}

static const LjRow *
next_in_cache(LjSnapshot *snap)
{
	const LjRow *row = lj_cursor_next(&snap->cursor);

	snap->row_id++;
	if (row != NULL)
		return copy_row(snap, row);
	lj_cursor_end(&snap->cursor);
	return NULL;
}

/* The next row, in snap->layout, or NULL.  It is good until the snapshot's next call. */
const LjRow *
lj_snapshot_next(LjSnapshot *snap)
{
	LjTable *table = snap->matches.table;
	const LjRow *row;

	lj_snapshot_check(snap);
	if (snap->listing)
	{
		table = snap->store->rows.table;
		snap->ref = lj_store_next(snap->store, snap->pin.stamp, snap->ref);
		snap->listing = snap->ref != LJ_NO_ROW;
	}
	else if (snap->rest == LJ_REST_CURSOR && snap->position > 0)
		return next_in_cache(snap);
	else
		snap->ref = next_match(snap);
	if (snap->ref == LJ_NO_ROW)
		return NULL;
	if (snap->single != NULL)
		return snap->single;

	row = lj_table_row(table, snap->ref);
	if (snap->store != NULL && snap->store->versioned)
		snap->row_id = lj_row_life(snap->store->rows.table->layout, row).born;
	else
		snap->row_id++;
	return table->pager != NULL ? copy_row(snap, row) : row;
}

/*
 * For UPDATE and DELETE of a source: locks the row that was just returned, and returns
 * its newest version, or NULL.  A void key names no row to lock.
 */
const LjRow *
lj_snapshot_lock(LjSnapshot *snap, const LjRow *row, const LjLayout **layout)
{
	const LjShape *shape = &snap->access.lookup->shape;
	LjProbe identity;

	*layout = snap->layout;
	lj_row_deform(snap->layout, row, shape->definition.nidentity, identity.values,
				  identity.nulls);
	if (lj_key_is_void(shape->identity, identity.nulls))
		return row;
	*layout = shape->layout;
	return lj_access_lock(&snap->access, &identity, &snap->locked);
}

/* The snapshot's table, if it is in memory, cannot change, and has only answers. */
LjTable *
lj_snapshot_plain_table(LjSnapshot *snap)
{
	LjStore *store = snap->store;

	if (store == NULL || store == snap->partial || store->versioned ||
		store->has_duplicates || store->rows.table->pager != NULL ||
		lj_options(snap->access.lookup)->match_nulls)
		return NULL;
	return store->rows.table;
}

/* For a caller that has searched that table itself. */
void
lj_snapshot_count_probes(LjSnapshot *snap, const LjRef *groups, int count)
{
	LjCounters *counters = snap->access.lookup->counters;
	int absent = 0;

	lj_count_hits(snap->access.lookup, count);
	for (int i = 0; i < count; i++)
		absent += groups[i] == LJ_NO_ROW;
	counters->not_found += absent;
}

LjUsage
lj_snapshot_usage(const LjSnapshot *snap)
{
	return lj_holding_usage(snap->store != NULL ? &(LjHolding){.store = snap->store}
												: snap->access.holding);
}
