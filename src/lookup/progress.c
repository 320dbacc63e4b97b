/*
 * progress.c
 *		Reports on work that is under way, in lookupjoin.progress and in notices.
 *
 * A process shows one activity: that of the work that reported last.  What was shown
 * before comes back at the end of a wait (totals.c) or of a statement, and an error
 * clears what it has ended (monitor/statements.c).  So work need not report its end.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "lookup/progress.h"

/* Between two reports. */
#define LEAST_ROWS 16
#define MOST_ROWS 1024

LjActivity lj_activity;
bool lj_has_counted = false;

const char *
lj_phase_name(LjPhase phase)
{
	static const char *const names[] = {
		[LJ_PHASE_PROBING] = "probing",
		[LJ_PHASE_REQUESTING] = "requesting",
		[LJ_PHASE_LOADING] = "loading",
		[LJ_PHASE_REFRESHING] = "refreshing",
		[LJ_PHASE_AWAITING_LOADER] = "waiting for a loader",
		[LJ_PHASE_SPILLING] = "spilling the main side",
		[LJ_PHASE_SPLITTING] = "splitting spilled rows",
		[LJ_PHASE_JOINING_SPILLED] = "joining spilled rows",
		[LJ_PHASE_STAGING] = "reading the query",
		[LJ_PHASE_COMPARING] = "comparing",
		[LJ_PHASE_WRITING] = "writing"};

	return names[phase];
}

void
lj_activity_set(const LjActivity *activity)
{
	LjPost *post;

	lj_activity = *activity;
	lj_has_counted = true;
	if (lj_board == NULL && (activity->phase == LJ_PHASE_NONE || !lj_board_is_usable()))
		return;
	post = lj_post_of(MyProc);
	SpinLockAcquire(&post->mutex);
	post->activity = *activity;
	SpinLockRelease(&post->mutex);
}

/* Shows some work as it stands, in a phase that need not be its own. */
void
lj_progress_show(const LjProgress *progress, LjPhase phase)
{
	const LjSubject *subject = &progress->subject;
	int64 requests = (int64) *subject->requests + subject->offset;

	lj_activity_set(&(LjActivity){phase, subject->relid, GetSessionUserId(), GetUserId(),
								  GetCurrentTransactionNestLevel(), progress->rows,
								  progress->total, Max(requests, 0)});
}

void
lj_progress_start(LjProgress *progress, LjSubject subject, LjPhase phase, double total)
{
	*progress = (LjProgress){subject, phase, total};
	lj_progress_report(progress);
}

/* For work whose statement may go on for long without it. */
void
lj_progress_end(const LjProgress *progress)
{
	if (lj_activity.phase != LJ_PHASE_NONE &&
		lj_activity.relid == progress->subject.relid)
		lj_activity_set(&(LjActivity){LJ_PHASE_NONE});
}

static void
notice_if_due(LjProgress *progress)
{
	TimestampTz now = GetCurrentTimestamp();
	double rows = (double) progress->rows;
	StringInfoData text;

	if (progress->started == 0)
		progress->started = progress->noticed = now;
	if (!TimestampDifferenceExceeds(progress->noticed, now, lj_progress_interval))
		return;
	progress->noticed = now;

	initStringInfo(&text);
	appendStringInfoString(&text, lj_phase_name(progress->phase));
	if (progress->subject.name != NULL)
		appendStringInfo(&text, " \"%s\"", progress->subject.name);
	appendStringInfo(&text, ": %.0f rows, %.0f rows/s", rows,
					 rows * USECS_PER_SEC / (double) (now - progress->started));

	/* A total that was only an estimate is unknown once it has been passed. */
	if (progress->total > 0 && rows <= progress->total)
		appendStringInfo(&text, ", %.0f%%", 100 * rows / progress->total);
	ereport(NOTICE, errmsg("lookupjoin: %s", text.data), errhidecontext(true));
	pfree(text.data);
}

/* Each of the first rows may be slow to come, so reports thin out as the rows double. */
void
lj_progress_report(LjProgress *progress)
{
	lj_progress_show(progress, progress->phase);
	progress->next_report = progress->rows + 1;
	if (lj_progress_interval > 0)
		notice_if_due(progress);
	else
		progress->next_report += Min(Max(progress->rows, LEAST_ROWS), MOST_ROWS);
}
