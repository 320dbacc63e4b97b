/*
 * board.c
 *		Makes and attaches the segment that the monitoring views read.
 *
 * The directory has its handle, so the library need not be preloaded.  The first process
 * that has something to post makes it, and it lasts until the server stops.  It is not
 * part of the directory's area, where any access may have to map a segment, and fail
 * under a lock.  Once the board is attached, nothing that is done with it can fail.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"

#include "shared/board.h"
#include "shared/records.h"

#define RETRY_MS 10000

LjBoard *lj_board = NULL;

static TimestampTz retry_at = 0;

/* Of processes that make one at the same time, the first to finish has its way. */
static void
create_board(void)
{
	Size size = offsetof(LjBoard, posts) + ProcGlobal->allProcCount * sizeof(LjPost);
	dsm_segment *segment = dsm_create(size, 0);
	LjBoard *board = memset(dsm_segment_address(segment), 0, size);

	for (int i = 0; i < LJ_STATEMENT_SETS; i++)
		SpinLockInit(&board->statements[i].mutex);
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
		SpinLockInit(&board->posts[i].mutex);

	LWLockAcquire(&lj_directory->lock, LW_EXCLUSIVE);
	if (lj_directory->board == DSM_HANDLE_INVALID)
	{
		dsm_pin_segment(segment);
		lj_directory->board = dsm_segment_handle(segment);
	}
	lj_directory_unlock();
	dsm_detach(segment);
}

static void
sign_post(int pid)
{
	LjPost *post = lj_post_of(MyProc);

	SpinLockAcquire(&post->mutex);
	post->pid = pid;
	post->database = MyDatabaseId;
	post->activity.phase = LJ_PHASE_NONE;
	SpinLockRelease(&post->mutex);
}

/* The process is exiting. */
static void
leave_board(dsm_segment *segment, Datum unused)
{
	sign_post(0);
	lj_board = NULL;
	retry_at = DT_NOEND;
}

static bool
board_exists(void)
{
	lj_directory_locate();
	return lj_directory->board != DSM_HANDLE_INVALID;
}

/* For a reader.  Returns NULL if nothing has ever been posted. */
LjBoard *
lj_board_open(void)
{
	dsm_segment *segment;

	if (lj_board != NULL || !board_exists())
		return lj_board;
	if ((segment = dsm_attach(lj_directory->board)) == NULL)
		elog(ERROR, "the shared memory of lookupjoin's statistics is gone");
	on_dsm_detach(segment, leave_board, 0);
	dsm_pin_mapping(segment);
	lj_board = dsm_segment_address(segment);
	sign_post(MyProcPid);
	return lj_board;
}

static void
log_failure(void)
{
	ErrorData *error = CopyErrorData();

	FlushErrorState();
	ereport(LOG_SERVER_ONLY, errcode(error->sqlerrcode),
			errmsg("lookupjoin cannot keep statistics for now: %s", error->message),
			errhidestmt(true), errhidecontext(true));
	FreeErrorData(error);
}

/*
 * For a writer, whose statement must go on whatever happens here.  A parallel query can
 * have no subtransaction, so this cleans up by itself.  All that a failure can leave is
 * a segment's descriptor and a lightweight lock, and any such lock is ours, since the
 * caller holds off no interrupts.  While we do, no cancel is taken for a failure.
 */
LjBoard *
lj_board_try(bool create)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner outer = CurrentResourceOwner;
	ResourceOwner owner;

	if (lj_board != NULL || InterruptHoldoffCount > 0 || !IsUnderPostmaster ||
		GetCurrentStatementStartTimestamp() < retry_at)
		return lj_board;
	CurrentResourceOwner = owner = ResourceOwnerCreate(NULL, "lookupjoin board");
	HOLD_INTERRUPTS();
	PG_TRY();
	{
		if (create && !board_exists())
			create_board();
		lj_board_open();
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS(); /* the error has reset the count */
		LWLockReleaseAll();
		ResourceOwnerRelease(owner, RESOURCE_RELEASE_BEFORE_LOCKS, false, false);
		MemoryContextSwitchTo(context);
		log_failure();
		retry_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RETRY_MS);
	}
	PG_END_TRY();
	RESUME_INTERRUPTS();
	CurrentResourceOwner = outer;
	ResourceOwnerDelete(owner);
	return lj_board;
}
