/*
 * worker.c
 *		Has a background worker do a job in this database, and waits for it.
 *
 * The worker joins its caller's lock group, as a parallel worker does.  Otherwise it
 * could wait for one of the caller's locks, and no deadlock would be detected.  It shares
 * nothing else: no transaction, setting, temporary table or remote connection.
 *
 * A worker whose caller may stop waiting does not join the lock group, since it may
 * outlive the wait.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_db_role_setting.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "shared/stamp.h"
#include "shared/worker.h"

/* The job follows it, in a segment. */
typedef struct Caller
{
	char stamp[LJ_STAMP_SIZE]; /* first in every version; a worker of another erases it */
	Oid database;
	PGPROC *leader; /* NULL if the worker is to stay apart */
	int leader_pid;
} Caller;

static void *
job_of(dsm_segment *segment)
{
	return (char *) dsm_segment_address(segment) + MAXALIGN(sizeof(Caller));
}

static void
stop_worker(int code, Datum handle)
{
	HOLD_INTERRUPTS();
	TerminateBackgroundWorker((BackgroundWorkerHandle *) DatumGetPointer(handle));
	WaitForBackgroundWorkerShutdown((BackgroundWorkerHandle *) DatumGetPointer(handle));
	RESUME_INTERRUPTS();
}

static void
wait_for_worker(BackgroundWorkerHandle *handle)
{
	PG_ENSURE_ERROR_CLEANUP(stop_worker, PointerGetDatum(handle));
	{
		WaitForBackgroundWorkerShutdown(handle);
	}
	PG_END_ENSURE_ERROR_CLEANUP(stop_worker, PointerGetDatum(handle));
}

static LjWorkerState
wait_a_while(BackgroundWorkerHandle *handle, int patience_ms)
{
	TimestampTz end =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), (int64) patience_ms);
	pid_t pid;

	while (GetBackgroundWorkerPid(handle, &pid) != BGWH_STOPPED)
	{
		long left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), end);

		if (left <= 0)
			return LJ_WORKER_RUNNING;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left,
						 WAIT_EVENT_BGWORKER_SHUTDOWN);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	return LJ_WORKER_ENDED;
}

/*
 * Runs a function of this library, which may change the job.  With a patience of zero it
 * waits for the end, and if that wait ends in an error, so does the worker.
 */
LjWorkerState
lj_worker_run(const char *function, void *job, Size size, int patience_ms)
{
	dsm_segment *segment = dsm_create(MAXALIGN(sizeof(Caller)) + size, 0);
	BackgroundWorker worker = {
		.bgw_name = "lookupjoin loader",
		.bgw_type = "lookupjoin loader",
		.bgw_library_name = "lookupjoin",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment)),
		.bgw_notify_pid = MyProcPid};
	Caller *caller = dsm_segment_address(segment);
	BackgroundWorkerHandle *handle;
	LjWorkerState state = LJ_WORKER_ENDED;

	BecomeLockGroupLeader();
	*caller = (Caller){"", MyDatabaseId, patience_ms == 0 ? MyProc : NULL, MyProcPid};
	strlcpy(caller->stamp, lj_stamp, LJ_STAMP_SIZE);
	memcpy(job_of(segment), job, size);
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		state = LJ_WORKER_NOT_FREE;
	else if (patience_ms == 0)
		wait_for_worker(handle);
	else
		state = wait_a_while(handle, patience_ms);
	if (caller->stamp[0] == '\0')
		state = LJ_WORKER_REFUSED;
	if (state == LJ_WORKER_ENDED)
		memcpy(job, job_of(segment), size);
	dsm_detach(segment);
	return state;
}

/*
 * Such a function calls this first, and gets its job.  Like autovacuum it connects as the
 * bootstrap superuser, and must become another before it runs any user's code.
 */
void *
lj_worker_start(Datum argument)
{
	dsm_segment *segment;
	Caller *caller;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	segment = dsm_attach(DatumGetUInt32(argument));
	if (segment == NULL)
		proc_exit(0);
	caller = dsm_segment_address(segment);
	if (strcmp(caller->stamp, lj_stamp) != 0)
	{
		caller->stamp[0] = '\0';
		proc_exit(0);
	}
	if (caller->leader != NULL &&
		!BecomeLockGroupMember(caller->leader, caller->leader_pid))
		proc_exit(0);
	BackgroundWorkerInitializeConnectionByOid(caller->database, InvalidOid, 0);
	return job_of(segment);
}

/* In a transaction: takes on a session's user, and a role's settings at login. */
void
lj_worker_assume(Oid session_user, Oid role)
{
	Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetCatalogSnapshot(DbRoleSettingRelationId));

	ApplySetting(snapshot, InvalidOid, role, catalog, PGC_S_CLIENT);
	ApplySetting(snapshot, MyDatabaseId, role, catalog, PGC_S_CLIENT);
	UnregisterSnapshot(snapshot);
	table_close(catalog, AccessShareLock);
	SetSessionAuthorization(session_user, superuser_arg(session_user));
}
