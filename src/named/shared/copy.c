/*
 * copy.c
 *		Gets a connection the shared copy of a lookup, and has it loaded when it is due.
 *
 * A loader does the reading: see loader.c.  Whoever starts it holds the lookup's load
 * lock, which makes others wait if they have no copy to go on with.  A lookup that keeps
 * its old rows waits only briefly, and leaves that lock to the loader.
 *
 * Where there can be no copy, the functions here return NULL, and the caller reads the
 * source for its transaction alone.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/parallel.h"
#include "access/xlog.h"
#include "catalog/pg_foreign_table.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/dsm.h"
#include "storage/lock.h"
#include "tcop/pquery.h"
#include "utils/guc.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "named/freshness/patience.h"
#include "named/shared/copy.h"
#include "shared/stamp.h"
#include "shared/worker.h"
#include "source/attempt.h"

/* An advisory lock, which a standby allows too, of a kind that no SQL function takes. */
#define LOAD_LOCK_KIND 0x6C6A

bool lj_is_loader = false;

/*
 * A copy serves those who agree with its loader on this.  The primary's refresh cannot
 * replace a standby's copy, and so voids it.
 */
uint64
lj_copy_version(LjNamed *lookup)
{
	const LjFingerprint *fingerprint = &lookup->origin.fingerprint;

	Assert(fingerprint->hash != 0);
	return hash_bytes_extended(
		(unsigned char *) lookup->signature, (int) strlen(lookup->signature),
		fingerprint->hash + (RecoveryInProgress() ? fingerprint->refresh : 0));
}

static LjImage *
hold_current(LjNamed *lookup, MemoryContext owner)
{
	return lj_directory_exists() ? lj_image_hold(lookup->shape.definition.relid,
												 lj_copy_version(lookup), owner)
								 : NULL;
}

static bool
suits_session(const LjNamed *lookup, const LjImage *image)
{
	return lj_image_facts(image)->session == lookup->origin.fingerprint.session;
}

/* Was the copy read under other settings than this session's, and is it to stay? */
bool
lj_copy_is_another_sessions(LjNamed *lookup)
{
	MemoryContext scratch;
	LjImage *image;
	bool result;

	if (!lj_needs_session(&lookup->origin.fingerprint.needs))
		return false;
	scratch = lj_memory_context(CurrentMemoryContext);
	image = hold_current(lookup, scratch);
	result = image != NULL && !suits_session(lookup, image) &&
			 !lj_image_is_due(image, lookup->ttl);
	MemoryContextDelete(scratch);
	return result;
}

/* Might another version of the library hold a copy of the lookup as it is declared? */
bool
lj_copy_predates_upgrade(const LjNamed *lookup)
{
	Oid relid = lookup->shape.definition.relid;
	HeapTuple tuple = SearchSysCacheCopy1(FOREIGNTABLEREL, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for foreign table %u", relid);
	return lj_directory_had_other_version(HeapTupleHeaderGetXmin(tuple->t_data));
}

/* Returns a new store of the present copy, however old; or NULL. */
LjStore *
lj_copy_open(LjNamed *lookup)
{
	MemoryContext scratch = lj_memory_context(CurrentMemoryContext);
	LjStore *store = lj_store_create(&lookup->shape, scratch, false);
	LjImage *image =
		IsParallelWorker()
			? lj_image_hold_offered(lookup->shape.definition.relid, store->context)
			: hold_current(lookup, store->context);
	bool usable = image != NULL && (IsParallelWorker() || suits_session(lookup, image));

	if (usable)
	{
		lj_store_map(store, image);
		MemoryContextSetParent(store->context, lookup->context);
	}
	MemoryContextDelete(scratch);
	return usable ? store : NULL;
}

static LOCKTAG
load_lock(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, ForeignTableRelationId, relid,
						 LOAD_LOCK_KIND);
	return tag;
}

/* Takes the load lock.  A loader publishes after its commit, and so keeps it to exit. */
bool
lj_copy_lock(Oid relid, bool wait)
{
	LOCKTAG tag = load_lock(relid);

	return LockAcquire(&tag, ExclusiveLock, lj_is_loader, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

/*
 * Returns false, without the lock, if its holder's loader may be waiting for this very
 * transaction.  That would be a deadlock, and one that nobody detects on a foreign
 * server.
 */
static bool
await_load_lock(LjNamed *lookup)
{
	Oid relid = lookup->shape.definition.relid;
	LjWait wait;

	if (lj_copy_lock(relid, false))
		return true;
	if (lj_origin_is_written(lookup))
		return false;
	lj_named_begin_wait(lookup, &wait, LJ_PHASE_AWAITING_LOADER);
	lj_copy_lock(relid, true);
	lj_wait_end(&wait);
	return true;
}

static void
unlock_load(const LjNamed *lookup)
{
	LOCKTAG tag = load_lock(lookup->shape.definition.relid);

	LockRelease(&tag, ExclusiveLock, false);
}

static void
count_load(LjCounters *counters, const LjLoadJob *job)
{
	counters->engine.requests += job->stats.requests;
	counters->engine.keys_sent += job->stats.keys_sent;
	counters->engine.rows_fetched += job->stats.rows_fetched;
	lj_count_traffic(&(LjStats){0}, &job->stats);
	if (job->outcome != LJ_LOAD_DONE)
		return;
	lj_count(LJ_LOADS, 1);
	counters->loads++;
	counters->loaded_at = GetCurrentTimestamp();
}

/* Takes what a load needs of dynamic shared memory, whatever becomes of its rows. */
static void
try_shared_memory(void *bytes)
{
	lj_directory_attach();
	dsm_detach(dsm_create(*(Size *) bytes + BLCKSZ, 0));
}

static bool
has_shared_memory(const LjNamed *lookup, Size bytes)
{
	ErrorData *error = lj_shape_may_spill(&lookup->shape) && lj_may_attempt()
						   ? lj_attempt(try_shared_memory, &bytes)
						   : NULL;

	if (error != NULL && !lj_is_lack_of_room(error))
		ReThrowError(error);
	return error == NULL;
}

/* With a patience of zero, under the load lock. */
static LjLoadJob *
run_loader(LjNamed *lookup, bool changes_only, int patience_ms)
{
	const LjFingerprint *fingerprint = &lookup->origin.fingerprint;
	StringInfo settings = lj_session_export(&fingerprint->needs);
	Size bytes = sizeof(LjLoadJob) + settings->len;
	LjLoadJob *job = palloc(bytes);
	LjWorkerState state;
	LjWait wait;

	*job = (LjLoadJob){.relid = lookup->shape.definition.relid,
					   .owner = lookup->shape.definition.owner,
					   .version = lj_copy_version(lookup),
					   .session = fingerprint->session,
					   .changes_only = changes_only,
					   .apart = patience_ms > 0,
					   .caller = GetUserId(),
					   .session_user = GetSessionUserId(),
					   .spill = lj_spill,
					   .temp_file_limit = temp_file_limit};
	memcpy(job->settings, settings->data, settings->len);
	lj_named_begin_wait(lookup, &wait, LJ_PHASE_AWAITING_LOADER);
	if (!has_shared_memory(lookup, bytes))
		job->outcome = LJ_LOAD_NO_MEMORY;
	else if ((state = lj_worker_run("lj_run_loader", job, bytes, patience_ms)) !=
			 LJ_WORKER_ENDED)
		job->outcome = state == LJ_WORKER_RUNNING	? LJ_LOAD_GOES_ON
					   : state == LJ_WORKER_REFUSED ? LJ_LOAD_REFUSED
													: LJ_LOAD_NO_WORKER;
	lj_wait_end(&wait);
	count_load(lookup->counters, job);
	return job;
}

static char *
error_part(LjLoadJob *job, LjErrorPart part)
{
	return job->error[part][0] != '\0' ? job->error[part] : NULL;
}

static ErrorData
describe_failure(const LjNamed *lookup, LjLoadJob *job)
{
	const char *name = lookup->shape.definition.name;

	if (job->outcome == LJ_LOAD_NO_WORKER)
		return (ErrorData){
			.sqlerrcode = ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
			.message =
				psprintf("no background worker is free to load lookup \"%s\"", name),
			.hint = "Raise max_worker_processes."};
	if (job->outcome == LJ_LOAD_NO_MEMORY)
		return (ErrorData){
			.sqlerrcode = ERRCODE_OUT_OF_MEMORY,
			.message = psprintf("no shared memory is free to load lookup \"%s\"", name),
			.hint = "Give /dev/shm more room."};
	if (job->outcome == LJ_LOAD_REFUSED)
		return (ErrorData){.sqlerrcode = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
						   .message = LJ_REPLACED_MESSAGE,
						   .hint = LJ_REPLACED_HINT};
	if (job->outcome == LJ_LOAD_GOES_ON)
		return lj_no_answer();
	if (job->outcome == LJ_LOAD_BROKE_OFF)
		return (ErrorData){
			.sqlerrcode = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			.message =
				psprintf("the loader of lookup \"%s\" ended before it was done", name),
			.hint = "The server's log may say why."};
	return (ErrorData){.sqlerrcode = job->error_code,
					   .message = error_part(job, LJ_ERROR_MESSAGE),
					   .detail = error_part(job, LJ_ERROR_DETAIL),
					   .hint = error_part(job, LJ_ERROR_HINT),
					   .context = error_part(job, LJ_ERROR_CONTEXT)};
}

static void
report_failure(const LjNamed *lookup, LjLoadJob *job, int level)
{
	ErrorData error = describe_failure(lookup, job);

	error.elevel = level;
	error.filename = __FILE__;
	error.lineno = __LINE__;
	error.funcname = __func__;
	ThrowErrorData(&error);
}

/* As lj_copy_open(), but NULL for a copy that is older than this.  Zero is no limit. */
static LjStore *
open_within(LjNamed *lookup, int64 age)
{
	LjStore *store = lj_copy_open(lookup);

	if (store == NULL || !lj_image_is_due(store->image, age))
		return store;
	lj_store_retire(store);
	return NULL;
}

/* How old a copy may be while another is loaded.  After a quiet night, all must wait. */
static int64
age_during_reload(const LjNamed *lookup)
{
	if (lookup->ttl == 0 || lookup->ttl > PG_INT64_MAX / 4 ||
		lj_options(lookup)->keeps_on_error)
		return 0;
	return lookup->ttl + Max(lookup->ttl, USECS_PER_MINUTE);
}

/* Takes the copy while it has the lock, which it then gives up, so that none is newer. */
static LjStore *
load_and_open(LjNamed *lookup, bool changes_only)
{
	LjLoadJob *job = run_loader(lookup, changes_only, 0);
	LjStore *store = NULL;

	if (job->outcome == LJ_LOAD_DONE)
		store = lj_copy_open(lookup);
	else if (job->outcome != LJ_LOAD_UNSEEN)
		report_failure(lookup, job, job->outcome >= LJ_LOAD_NO_WORKER ? WARNING : ERROR);
	unlock_load(lookup);
	pfree(job);
	return store;
}

/* Returns the new copy, or else the old one, having warned. */
static LjStore *
reload_or_keep(LjNamed *lookup, LjStore *old)
{
	LjLoadJob *job;
	LjStore *store = NULL;
	ErrorData failure;

	lj_image_postpone(old->image, Min(lookup->ttl, LJ_RETRY_DELAY));
	unlock_load(lookup);
	lj_store_retire(old);
	job = run_loader(lookup, true, lj_patience_ms(LJ_PATIENCE));
	if (job->outcome != LJ_LOAD_UNSEEN)
		store = lj_copy_open(lookup);
	if (store == NULL || job->outcome == LJ_LOAD_DONE)
		return store;
	lj_image_postpone(store->image, Min(lookup->ttl, LJ_RETRY_DELAY));
	failure = describe_failure(lookup, job);
	lj_report_kept(lookup, &failure);
	return store;
}

/* Returns a new store of the copy, loading that if it is missing or past its ttl. */
LjStore *
lj_copy_obtain(LjNamed *lookup)
{
	LjStore *store;

	if (IsParallelWorker())
	{
		store = lj_copy_open(lookup);
		if (store == NULL && lj_copy_predates_upgrade(lookup))
			lj_report_replaced();
		if (store == NULL)
			lj_report_parallel_use();
		return store;
	}
	if ((store = open_within(lookup, lookup->ttl)) != NULL || lj_is_loader)
		return store;
	if (!lj_copy_lock(lookup->shape.definition.relid, false) &&
		((store = open_within(lookup, age_during_reload(lookup))) != NULL ||
		 !await_load_lock(lookup)))
		return store;
	if ((store = open_within(lookup, lookup->ttl)) != NULL)
	{
		unlock_load(lookup);
		return store;
	}
	if (lj_options(lookup)->keeps_on_error && (store = lj_copy_open(lookup)) != NULL)
		return reload_or_keep(lookup, store);
	return load_and_open(lookup, true);
}

/* The same, for a copy that is newer than this one. */
LjStore *
lj_copy_replace(LjNamed *lookup, const LjStore *outdated)
{
	if (lj_is_loader || !await_load_lock(lookup))
		return NULL;
	if (lj_image_is_current(outdated->image))
		return load_and_open(lookup, false);
	unlock_load(lookup);
	return lj_copy_obtain(lookup);
}

/* Returns false if a loader cannot see the lookup as this transaction does. */
bool
lj_copy_refresh(LjNamed *lookup, bool changes_only)
{
	LjLoadJob *job;

	if (lj_is_loader || !await_load_lock(lookup))
		return false;
	job = run_loader(lookup, changes_only, 0);
	unlock_load(lookup);
	if (job->outcome != LJ_LOAD_DONE && job->outcome != LJ_LOAD_UNSEEN)
		report_failure(lookup, job, ERROR);
	return job->outcome == LJ_LOAD_DONE;
}

/* A cursor's statement goes on over several of the client's. */
static bool
may_switch_copies(TimestampTz last_statement)
{
	return last_statement == 0 ||
		   (!IsolationUsesXactSnapshot() && ThereAreNoReadyPortals() &&
			(ActivePortal == NULL || ActivePortal->creation_time > last_statement));
}

/* Is the copy in use to be given up?  That is decided by a statement's first probe. */
bool
lj_copy_is_outdated(LjNamed *lookup)
{
	const LjStore *store = lookup->holding.store;
	TimestampTz last_statement = lookup->statement;

	lookup->statement = GetCurrentStatementStartTimestamp();
	return lookup->statement != last_statement && store != NULL && store->image != NULL &&
		   !IsParallelWorker() &&
		   (!lj_image_is_current(store->image) ||
			lj_image_is_due(store->image, lookup->ttl)) &&
		   may_switch_copies(last_statement);
}

/* Adds this connection's latest probes to the server's count.  It cannot fail. */
void
lj_copy_report_probes(LjNamed *lookup)
{
	LjCounters *counters = lookup->counters;
	const LjStore *store = lookup->follows ? lookup->holding.base : lookup->holding.store;
	uint64 probes = counters->engine.hits + counters->engine.misses;

	if (store == NULL || store->image == NULL || probes == counters->reported_probes)
		return;
	lj_image_count(store->image, probes - counters->reported_probes,
				   counters->not_found - counters->reported_not_found);
	counters->reported_probes = probes;
	counters->reported_not_found = counters->not_found;
}
