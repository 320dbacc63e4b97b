/*
 * origin.c
 *		Resolves a named lookup's source, and reads it as the lookup's reader.
 *
 * The source is parsed afresh in each epoch in which it is read.  That takes its locks,
 * and leaves no plan that could be stale, for the price of one unprepared query in a
 * transaction.  Whether what was read before is still good is a separate question, which
 * the source's fingerprint answers.
 */
#include "postgres.h"

#include <math.h>

#include "access/parallel.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "named/catalog/clean.h"
#include "named/catalog/rights.h"
#include "named/catalog/source_query.h"
#include "named/rows/named.h"
#include "named/rows/source_checks.h"
#include "source/write_guard.h"

/* The part of the memory limit that a wrapper may use for fetched rows. */
#define BUFFER_SHARE 16

uint64 lj_catalog_epoch = 1;
uint64 lj_epoch = 1;
uint64 lj_write_count = 1;
bool lj_simple_lookups_are_sources = false;

static void
report_recursion(const LjNamed *lookup)
{
	ereport(
		ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		errmsg("lookup \"%s\" is defined over itself", lookup->shape.definition.name),
		errhint(
			"Its source cannot use it, even through a view, a function or another lookup."));
}

void
lj_origin_check_idle(const LjNamed *lookup)
{
	if (lookup->reading)
		report_recursion(lookup);
}

void
lj_report_parallel_use(void)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
			errmsg("cannot use a named lookup in a parallel worker"),
			errhint("Mark the function that uses it PARALLEL UNSAFE."));
}

static void
apply_limits(const LjNamed *lookup, LjSource *source)
{
	source->batch_size = lj_shape_batch_size(&lookup->shape);
	source->buffer_limit = lj_shape_memory_limit(&lookup->shape) / BUFFER_SHARE;
}

/* Makes it in the current memory context. */
LjSource *
lj_origin_make_source(LjNamed *lookup, LjKey *key, Query *query)
{
	LjSource *source =
		lj_source_create(key, lookup->shape.layout, &lookup->counters->engine);

	source->cleaned_keys = lj_describe_cleaned_keys(&lookup->shape.definition, query);
	lj_source_add_query(source, query, lj_options(lookup)->per_key,
						lj_options(lookup)->batched);
	source->detoast = true;
	source->advice =
		lj_options(lookup)->per_key ? NULL : "set the lookup's option \"mode\" to once";
	source->never_loaded = lj_options(lookup)->mode == LJ_MODE_RELOAD;
	source->any_order = lj_options(lookup)->on_duplicate == LJ_DUPLICATE_ERROR;
	apply_limits(lookup, source);
	return source;
}

/* The same, in the origin's. */
static LjSource *
make_source(LjNamed *lookup, LjKey *key, Query *query)
{
	MemoryContext old = MemoryContextSwitchTo(lookup->origin.context);
	LjSource *source = lj_origin_make_source(lookup, key, query);

	MemoryContextSwitchTo(old);
	return source;
}

/* What it has read may no longer be used.  Callers find out in the new epoch. */
void
lj_origin_make_obsolete(LjNamed *lookup)
{
	lj_epoch += !lookup->obsolete;
	lookup->obsolete = true;
}

/*
 * Another user has another hash, which is then no sign of a change.  A refresh replaces
 * the primary's shared copy by itself, and voids all others.
 */
static void
keep_fingerprint(LjNamed *lookup, const LjFingerprint *taken)
{
	LjFingerprint *kept = &lookup->origin.fingerprint;
	MemoryContext old;

	if (lj_session_has_moved(lookup))
		lookup->outdated = true;
	else if (kept->hash != 0 &&
			 (kept->hash != taken->hash ||
			  (kept->refresh != taken->refresh &&
			   (!lookup->shares || lookup->settings_differ || RecoveryInProgress()))))
		lj_origin_make_obsolete(lookup);
	old = MemoryContextSwitchTo(lookup->context);
	lj_fingerprint_replace(kept, taken);
	MemoryContextSwitchTo(old);
}

/* The source itself does not know the foreign tables that its functions read. */
static void
keep_exposure(LjNamed *lookup, const LjFingerprint *fingerprint)
{
	List *previous = lookup->origin.exposure;
	List *exposure = lj_source_exposure(lookup->origin.source);
	MemoryContext old;

	foreach_oid(relid, fingerprint->relids)
		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			exposure = list_concat_unique_oid(exposure,
											  lj_servers_of(lj_add_written(NIL, relid)));
	old = MemoryContextSwitchTo(lookup->context);
	lookup->origin.exposure = list_copy(exposure);
	list_free(previous);
	MemoryContextSwitchTo(old);
}

/* Frees all that is good for one epoch only.  It cannot fail. */
void
lj_origin_release(LjOrigin *origin)
{
	if (origin->context != NULL)
		MemoryContextDelete(origin->context);
	*origin = (LjOrigin){.fingerprint = origin->fingerprint,
						 .exposure = origin->exposure,
						 .opaque = origin->opaque,
						 .index_probe = origin->index_probe,
						 .suspect = origin->suspect};
}

static void
survey_followed(LjNamed *lookup, Query *query)
{
	LjOrigin *origin = &lookup->origin;

	if (origin->index_probe != NULL)
		pfree(origin->index_probe);
	origin->index_probe = NULL;
	origin->opaque = lj_needs_session(&origin->fingerprint.needs) ||
					 origin->fingerprint.has_own_scan ||
					 lj_source_is_opaque(origin->relid, query);
	if (!origin->opaque)
		origin->index_probe = lj_index_probe_plan(&lookup->shape, query, lookup->context);
}

/*
 * Decides how long rows are kept, and where.  Of a source that runs unknown code, nothing
 * tells when they stop being right, so they outlast a transaction only for a declared
 * ttl.
 */
static void
settle(LjNamed *lookup, bool is_first)
{
	const LjOptions *options = lj_options(lookup);
	const LjSessionNeeds *needs = &lookup->origin.fingerprint.needs;
	bool follows =
		options->may_follow && !OidIsValid(lj_find_unfollowable(lookup->origin.relid));

	/* What is held has another form if it follows. */
	if (is_first)
		lookup->follows = follows && !IsParallelWorker();
	else if (lookup->follows != follows && !IsParallelWorker())
		lj_origin_make_obsolete(lookup);
	lookup->lasts = options->session_lifetime &&
					(options->ttl_given || follows || !(needs->flags & LJ_NEEDS_UNKNOWN));
	lookup->shares = options->shared && lookup->lasts && !lj_needs_are_personal(needs);
	lookup->ttl = options->ttl_given || follows || !lookup->lasts
					  ? options->ttl
					  : LJ_DEFAULT_TTL_MINUTES * USECS_PER_MINUTE;
	lookup->expires =
		lookup->ttl > 0 || options->shared || follows || lj_needs_session(needs);
}

/* As the reader. */
static void
check_source(const LjDefinition *definition, const LjFingerprint *fingerprint, Oid relid)
{
	if (definition->options.writable)
		lj_check_writable_source(definition, relid);
	if (definition->options.shared)
		lj_check_shared_source(definition, fingerprint);
	if (definition->options.follow)
		lj_check_followed_source(definition, relid);
}

static void
resolve(LjNamed *lookup)
{
	LjDefinition *definition = &lookup->shape.definition;
	LjOrigin *origin = &lookup->origin;
	bool is_first = origin->fingerprint.hash == 0;
	LjFingerprint fingerprint;
	Query *query = lj_fingerprint_take(definition, &fingerprint);
	LjReaderScope scope;

	if (list_member_oid(fingerprint.relids, definition->relid))
		report_recursion(lookup);
	lj_origin_release(origin);
	lj_become_reader(definition, &scope);
	if (definition->options.source != NULL)
		origin->relid =
			RangeVarGetRelid(definition->options.source, AccessShareLock, false);
	check_source(definition, &fingerprint, origin->relid);
	origin->context = lj_memory_context(lookup->context);
	origin->source = make_source(lookup, lookup->shape.asked, query);
	keep_exposure(lookup, &fingerprint);
	lj_become_caller(&scope);

	/* Nobody has noted the writes to simple lookups so far: see find_overwritten(). */
	lookup->provisional |= fingerprint.is_private && !lj_simple_lookups_are_sources;
	lj_simple_lookups_are_sources |= fingerprint.is_private;
	keep_fingerprint(lookup, &fingerprint);
	settle(lookup, is_first);
	if (lookup->follows)
		survey_followed(lookup, query);
}

/*
 * Resolves the source for this epoch and session.  If it has changed, the lookup is
 * marked obsolete; if the session has, outdated.
 */
void
lj_origin_resolve(LjNamed *lookup)
{
	uint64 epoch = lj_epoch;
	uint64 catalog_epoch = lj_catalog_epoch;
	MemoryContext scratch;
	MemoryContext old;

	if (lookup->origin.epoch == epoch && !lj_session_has_moved(lookup))
		return;
	lj_origin_check_idle(lookup);
	scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin origin",
									ALLOCSET_DEFAULT_SIZES);
	old = MemoryContextSwitchTo(scratch);
	resolve(lookup);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);

	lookup->origin.epoch = epoch;
	lookup->origin.suspect = catalog_epoch != lj_catalog_epoch;
}

/* Keeps the tables that have been read from being truncated, or waits until they are. */
void
lj_origin_lock(const LjNamed *lookup)
{
	foreach_oid(relid, lookup->origin.fingerprint.relids)
		LockRelationOid(relid, AccessShareLock);
}

/* Might this transaction have written any of those tables?  Its locks tell. */
bool
lj_origin_is_written(LjNamed *lookup)
{
	bool written = false;

	if (lookup->origin.fingerprint.hash == 0)
		lj_origin_resolve(lookup);
	for (int i = 0; !written && i < list_length(lookup->origin.fingerprint.relids); i++)
	{
		Relation table = try_relation_open(
			list_nth_oid(lookup->origin.fingerprint.relids, i), AccessShareLock);

		written = table == NULL || CheckRelationLockedByMe(table, RowExclusiveLock, true);
		if (table != NULL)
			relation_close(table, NoLock);
	}
	return written;
}

static LjSource *
choose_source(LjNamed *lookup, bool lock_rows)
{
	LjOrigin *origin = &lookup->origin;
	LjSource *source;

	if (lock_rows && origin->locking_source == NULL)
		origin->locking_source =
			make_source(lookup, lookup->shape.identity,
						lj_build_source_query(&lookup->shape.definition, true));
	source = lock_rows ? origin->locking_source : origin->source;
	apply_limits(lookup, source);
	return source;
}

/* Only to ask how many keys a request takes. */
LjSource *
lj_origin_source(LjNamed *lookup)
{
	lj_origin_resolve(lookup);
	return choose_source(lookup, false);
}

/*
 * For a copied snapshot that is the active one.
 *
 * The source is locked after the caller's snapshot was taken, and may have been truncated
 * and filled, or changed and invalidated, in between.  Then it takes a later snapshot to
 * see the rows.  Above READ COMMITTED there is none, and what is read must not outlast
 * the transaction.
 */
void
lj_origin_catch_up(LjNamed *lookup)
{
	const LjFingerprint *fingerprint = &lookup->origin.fingerprint;
	CommandId command = GetActiveSnapshot()->curcid;

	/* Nor may rows that stand in for a shared copy, but predate its refresh. */
	lookup->provisional |= lookup->shares && !lookup->follows &&
						   lj_is_hidden_from(fingerprint->refresher, GetActiveSnapshot());
	if (!lj_fingerprint_postdates(fingerprint, GetActiveSnapshot()))
		return;
	if (IsolationUsesXactSnapshot() || IsInParallelMode())
	{
		lookup->provisional = true;
		return;
	}
	/* The rows of a followed table are then newer than the snapshot that they are for. */
	lookup->provisional |= lookup->follows;
	PopActiveSnapshot();
	PushCopiedSnapshot(GetTransactionSnapshot());
	GetActiveSnapshot()->curcid = command;
}

/*
 * Calls a function that reads the source, as the reader, in a memory context that ends
 * with the call.  The function must close its requests: the caller's code is never to run
 * while one is open.
 */
void
lj_origin_read(LjNamed *lookup, Snapshot snapshot, bool lock_rows, LjReadFunction read,
			   void *arg)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin read",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjReaderScope scope;
	bool up_to_date = lookup->writes_seen == lj_write_count;
	LjStats before;
	LjWait wait;

	check_stack_depth();
	lj_origin_check_idle(lookup);
	PushCopiedSnapshot(snapshot);
	lj_origin_resolve(lookup);
	lj_origin_catch_up(lookup);
	lj_become_reader(&lookup->shape.definition, &scope);
	before = lookup->counters->engine;
	lj_named_begin_wait(lookup, &wait, LJ_PHASE_REQUESTING);
	lookup->reading = true;
	lj_nesting++;
	PG_TRY();
	{
		read(choose_source(lookup, lock_rows), GetActiveSnapshot(), arg);
	}
	PG_FINALLY();
	{
		lj_nesting--;
		lookup->reading = false;
	}
	PG_END_TRY();
	lj_wait_end(&wait);
	lj_count_traffic(&before, &lookup->counters->engine);

	/* What the source itself has written, such as a log of its calls, voids nothing. */
	if (up_to_date)
		lookup->writes_seen = lj_write_count;
	lj_become_caller(&scope);
	PopActiveSnapshot();

	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}

/* A copy of the list of the foreign servers whose writes a request would see. */
List *
lj_origin_exposure(LjNamed *lookup)
{
	if (lookup->origin.fingerprint.hash == 0)
		lj_origin_resolve(lookup);
	return list_copy(lookup->origin.exposure);
}

/*
 * The source's rows, or a negative number if no statistics tell.  It may have grown
 * since, as the last load shows.
 */
double
lj_origin_rows(LjNamed *lookup)
{
	Relation relation;
	double rows;

	lj_origin_resolve(lookup);
	if (!OidIsValid(lookup->origin.relid) || lookup->origin.fingerprint.has_own_scan)
		return -1;
	relation = table_open(lookup->origin.relid, NoLock);
	rows = relation->rd_rel->reltuples;
	table_close(relation, NoLock);
	return rows < 0 ? rows : Max(rows, lookup->loaded_rows);
}

/* The rows that a local source has now, as the planner would guess from its size. */
double
lj_origin_estimate_rows(LjNamed *lookup)
{
	double total = 0;

	lj_origin_resolve(lookup);
	if (lookup->origin.fingerprint.has_own_scan)
		return lookup->loaded_rows > 0 ? lookup->loaded_rows : INFINITY;
	foreach_oid(relid, find_all_inheritors(lookup->origin.relid, AccessShareLock, NULL))
	{
		Relation table = table_open(relid, NoLock);
		BlockNumber pages;
		double rows;
		double visible;

		estimate_rel_size(table, NULL, &pages, &rows, &visible);
		total += table->rd_rel->relkind == RELKIND_RELATION ? rows : 0;
		table_close(table, NoLock);
	}
	return total;
}
