/*
 * loader.c
 *		The background worker that reads a shared lookup's source, and publishes the copy.
 *
 * A new session sees only committed rows, here and on a foreign server.  It has the
 * owner's settings, but the caller's values of those that the rows depend on.  The copy
 * is stamped with these, and serves only sessions that have the same.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "named/rows/load.h"
#include "named/rows/registry.h"
#include "named/shared/copy.h"
#include "shared/stamp.h"
#include "shared/worker.h"
#include "source/attempt.h"

PGDLLEXPORT void lj_run_loader(Datum argument);
PGDLLEXPORT void lj_loader_main(Datum argument);

static void
set_for_good(const char *name, const char *value)
{
	SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

static void
report_no_room(const LjNamed *lookup, Size bytes)
{
	ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("lookup \"%s\" does not fit in the %dkB of all shared lookups",
				   lookup->shape.definition.name, lj_shared_memory_limit),
			errdetail("It needs %zukB.", bytes / 1024 + 1),
			errhint("Raise lookupjoin.shared_memory_limit, or turn on %s.",
					lj_options(lookup)->spill_given ? "its option \"spill\""
													: "lookupjoin.spill"));
}

static LjStore *
read_source(LjNamed *lookup, LjStore *previous, LjLoadPurpose purpose)
{
	LjAccess access = lj_latest_access(lookup);
	LjStore *store;

	PushActiveSnapshot(GetTransactionSnapshot());
	store = lj_load_store(&access, previous, purpose);
	store->visibility = lj_visibility_of(GetActiveSnapshot());
	PopActiveSnapshot();
	return store;
}

/* An image that is being made. */
typedef struct Making
{
	LjNamed *lookup;
	LjStore *store;
	LjImageFacts facts;
	LjImage *base;
	bool in_memory;
	LjImage *image;
} Making;

static void
create_image(void *arg)
{
	Making *making = arg;
	const LjShape *shape = &making->lookup->shape;

	making->image = lj_image_create(shape->definition.relid, making->facts, making->base,
									making->in_memory, lj_shape_may_spill(shape),
									lj_store_flatten, making->store);
}

/* The system may have less shared memory than the limit allows. */
static void
place_image(Making *making)
{
	if (making->in_memory && lj_shape_may_spill(&making->lookup->shape))
	{
		ErrorData *error = lj_attempt(create_image, making);

		if (error == NULL)
			return;
		if (!lj_is_lack_of_room(error))
			ReThrowError(error);
		making->in_memory = false;
	}
	create_image(making);
}

/* The image lasts as long as the process.  Returns NULL if a patch finds no room. */
static LjImage *
try_image(LjNamed *lookup, const LjLoadJob *job, LjStore *previous, LjLoadPurpose purpose)
{
	LjImageFacts facts = {job->version, job->session, .read_at = GetCurrentTimestamp()};
	LjStore *store = read_source(lookup, previous, purpose);
	LjImage *base = previous != NULL && store->rows.table->borrowed.nblocks > 0
						? lj_image_base(previous->image)
						: NULL;
	LjSink measure = {0};
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
	Making making;
	bool within_limit;

	lj_store_flatten(&measure, store);
	facts.rows = store->history.live.rows;
	facts.bytes = measure.size;
	within_limit = base != NULL ? lj_image_facts(base)->bytes + facts.bytes <=
									  lj_shape_memory_limit(&lookup->shape)
								: lj_store_disk_bytes(store) == 0;
	making = (Making){lookup, store, facts, base, within_limit};
	place_image(&making);
	if (making.image == NULL && base == NULL)
		report_no_room(lookup, facts.bytes);
	MemoryContextSwitchTo(old);
	return making.image;
}

static LjImage *
make_image(LjNamed *lookup, const LjLoadJob *job)
{
	bool changes_only =
		job->changes_only && lookup->shape.definition.changed >= 0 && !lookup->follows;
	LjStore *previous = changes_only ? lj_copy_open(lookup) : NULL;
	LjImage *image =
		previous != NULL ? try_image(lookup, job, previous, LJ_TO_PATCH) : NULL;

	return image != NULL ? image
						 : try_image(lookup, job, previous,
									 lookup->follows ? LJ_TO_FOLLOW : LJ_TO_PROBE);
}

/* NULL if the caller has yet to commit the lookup, or a change to it or its source. */
static LjNamed *
find_lookup(const LjLoadJob *job)
{
	LjNamed *lookup = NULL;

	PushActiveSnapshot(GetTransactionSnapshot());
	if (lj_is_shared_lookup(job->relid))
		lookup = lj_registry_try(job->relid);
	PopActiveSnapshot();
	return lookup != NULL && lj_copy_version(lookup) == job->version &&
				   lookup->origin.fingerprint.session == job->session
			   ? lookup
			   : NULL;
}

static void
end_load(int code, Datum arg)
{
	const LjLoadJob *job = (LjLoadJob *) DatumGetPointer(arg);

	LWLockReleaseAll();
	lj_directory_end_load(job->relid, job->outcome == LJ_LOAD_DONE ? NULL
									  : job->outcome == LJ_LOAD_FAILED
										  ? job->error[LJ_ERROR_MESSAGE]
										  : "the load was interrupted");
}

/*
 * The owner's own temp_file_limit holds.  If it has none, the server's may be hidden here
 * by the superuser's, and from the caller by the caller's: so take the lower of those.
 *
 * Errors are worded for the caller, who may not be shown all that the owner could be.
 */
static void
become_caller(const LjLoadJob *job)
{
	if (job->temp_file_limit >= 0 &&
		(temp_file_limit < 0 || job->temp_file_limit < temp_file_limit))
		SetConfigOption("temp_file_limit", psprintf("%d", job->temp_file_limit),
						PGC_SUSET, PGC_S_CLIENT);
	lj_worker_assume(job->session_user, job->owner);
	lj_session_import(job->settings);
	SetUserIdAndSecContext(job->caller,
						   SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
}

static void
load(LjLoadJob *job)
{
	LjNamed *lookup;
	LjImage *image;

	StartTransactionCommand();
	if (job->apart && !lj_copy_lock(job->relid, false))
	{
		job->outcome = LJ_LOAD_GOES_ON;
		return;
	}
	become_caller(job);
	lj_copies_sweep();
	if ((lookup = find_lookup(job)) == NULL)
	{
		job->outcome = LJ_LOAD_UNSEEN;
		return;
	}
	pgstat_report_activity(STATE_RUNNING,
						   psprintf("loading \"%s\"", lookup->shape.definition.name));
	lj_directory_start_load(job->relid);
	before_shmem_exit(end_load, PointerGetDatum(job));
	image = make_image(lookup, job);
	job->stats = lookup->counters->engine;
	CommitTransactionCommand();

	CHECK_FOR_INTERRUPTS();
	lj_image_publish(image);
	job->outcome = LJ_LOAD_DONE;
}

static void
pass_error_on(LjLoadJob *job)
{
	const ErrorData *error = CopyErrorData();
	const char *parts[LJ_ERROR_PARTS] = {error->message, error->detail, error->hint,
										 error->context};

	job->outcome = LJ_LOAD_FAILED;
	job->error_code = error->sqlerrcode;
	for (int i = 0; i < LJ_ERROR_PARTS; i++)
		if (parts[i] != NULL)
			memcpy(
				job->error[i], parts[i],
				pg_mbcliplen(parts[i], (int) strlen(parts[i]), LJ_MAX_ERROR_BYTES - 1));
}

void
lj_run_loader(Datum argument)
{
	LjLoadJob *job = lj_worker_start(argument);

	lj_is_loader = true;
	set_for_good("default_transaction_isolation", "read committed");
	set_for_good("row_security", "on");
	set_for_good("lookupjoin.spill", job->spill ? "on" : "off");
	set_for_good("lookupjoin.named_memory_limit",
				 psprintf("%d", Max(lj_named_memory_limit, lj_shared_memory_limit)));
	SetCurrentStatementStartTimestamp();
	PG_TRY();
	{
		load(job);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(TopMemoryContext);
		pass_error_on(job);
		FlushErrorState();
	}
	PG_END_TRY();
	AbortOutOfAnyTransaction();
}

/* The loader that a connection of version 0.2.0 starts.  Only the log can tell it. */
void
lj_loader_main(Datum argument)
{
	lj_report_replaced();
}
