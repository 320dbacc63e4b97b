/*
 * snapshot_guard.c
 *		Keeps a scan of a named lookup from seeing later writes to its foreign source.
 *
 * Before such a write, a snapshot gets every row that it will need: see
 * source/write_guard.c.  If its caller can list the keys to come, they are answered now,
 * in the lookup's mode, and the answers make up a partial store.  Otherwise the whole
 * source is read.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "named/rows/named.h"
#include "named/rows/values.h"
#include "named/scan/snapshot.h"
#include "source/write_guard.h"
#include "store/range/range_node.h"

/* Returns false if the lookup turns out to be read whole. */
static bool
answer_keys(LjSnapshot *snap, LjKeyList *keys)
{
	LjAccess access = snap->access;
	LjShape *shape = &access.lookup->shape;
	LjHolding scratch = {.parent = CurrentMemoryContext};
	LjAccess streaming = {access.lookup, &scratch, access.snapshot};
	LjProbe probe = {LJ_ASK_VERSIONS};
	LjValues row = lj_values_create(shape);
	LjMatches matches;
	bool missed;

	lj_matches_init(&matches, CurrentMemoryContext);
	access.coming = (LjKeyStream){lj_key_list_each_coming, keys};
	access.outlook.keys = (double) keys->table->nrows;
	access.outlook.may_stop = false;
	for (; lj_key_list_next(keys, &probe); access.outlook.keys--)
	{
		if (lj_access_mode(&access) != LJ_MODE_CACHED ||
			!lj_access_find_cached(&access, &probe, &matches, &missed))
		{
			if (lj_access_mode(&access) == LJ_MODE_ONCE)
				return false;
			lj_access_reload(&streaming, &probe, &matches);
		}
		for (int64 i = 0; i < matches.count; i++)
		{
			lj_row_deform(matches.table->layout,
						  lj_table_row(matches.table, matches.refs[i]), shape->ncolumns,
						  row.values, row.nulls);
			lj_store_load_row(snap->partial, row.values, row.nulls);
		}
	}
	return true;
}

static bool
preserve_by_key(LjSnapshot *snap)
{
	LjNamed *lookup = snap->access.lookup;
	LjKeyList *keys = lj_key_list_create(&lookup->shape);

	if (!snap->list_keys(snap->list_keys_arg, keys))
		return false;
	snap->partial = lj_store_create(&lookup->shape, lookup->context, false);
	if (!answer_keys(snap, keys))
		return false;
	lj_store_finish_load(&snap->partial);
	lj_snapshot_attach(snap, snap->partial);
	return true;
}

/* This may run at any point of the scan's work, and leaves the present key's rows be. */
static void
preserve(void *arg, const List *written)
{
	LjSnapshot *snap = arg;
	LjNamed *lookup = snap->access.lookup;
	MemoryContext scratch;
	MemoryContext old;

	if (snap->store != NULL || lookup->reading)
		return;
	scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin preserve",
									ALLOCSET_DEFAULT_SIZES);
	old = MemoryContextSwitchTo(scratch);
	lj_snapshot_drop_partial(snap);
	if (lj_snapshot_mode(snap) == LJ_MODE_ONCE || snap->list_keys == NULL ||
		!preserve_by_key(snap))
	{
		lj_snapshot_drop_partial(snap);
		if (!lj_options(lookup)->per_key)
			lj_snapshot_load(snap);
		else if (list_length(list_difference_oid(
					 written, lookup->origin.fingerprint.relids)) < list_length(written))
			snap->spoiled = true;
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
}

static void
start_guarding(LjSnapshot *snap)
{
	List *exposure = lj_origin_exposure(snap->access.lookup);
	List *written = exposure != NIL ? lj_pending_writes(snap->estate) : NIL;

	if (lj_is_exposed(exposure, lj_servers_of(written)))
		preserve(snap, written);
	if (exposure != NIL && snap->store == NULL)
		lj_guard_watch((LjGuarded){snap->estate, snap->owner, exposure, preserve, snap});
	snap->guarded = true;
}

/* Call it before a probe that may need the source.  It may give the snapshot a store. */
void
lj_snapshot_guard(LjSnapshot *snap)
{
	if (!snap->guarded && !snap->access.to_modify &&
		lj_snapshot_mode(snap) != LJ_MODE_ONCE)
		start_guarding(snap);
	if (snap->spoiled)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("lookup \"%s\" cannot be scanned while its source is written",
				   snap->access.lookup->shape.definition.name),
			errdetail(
				"Its query takes the key as parameters, and the keys that the scan will need are not known."),
			errhint(
				"Join the lookup to a table, or probe it with lookupjoin.get(), which sees the writes."));
}
