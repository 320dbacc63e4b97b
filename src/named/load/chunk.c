/*
 * chunk.c
 *		Writes a chunk of the members of a load, and finds the rows that the table
 *		refuses.
 *
 * A chunk is written in one subtransaction.  If that fails on some row's values, it is
 * halved down to the first member that fails, and so then are that member's rows.  All
 * the work of a failed run is lost.  So the next run is half as long as the way to that
 * member was, and runs double in length from there.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "named/load/job.h"
#include "named/write/versions.h"
#include "source/attempt.h"

/* An error is the way out of a subtransaction that undoes it. */
#define TRIAL_HAS_PASSED ERRCODE_SAVEPOINT_EXCEPTION

/* Members that are written together. */
typedef struct Run
{
	LjLoadJob *job;
	const List *members;
	int from;
	int to;
} Run;

static LjMember *
nth_member(const Run *run, int n)
{
	return list_nth(run->members, n);
}

static List *
read_member(LjLoadJob *job, const LjMember *member, Snapshot snapshot)
{
	List *versions = NIL;

	foreach_ptr(LjValues, version, lj_read_versions(job->lookup, member->key, snapshot))
		if (lj_have_one_key(job, member->key, *version) && lj_is_reachable(job, *version))
			versions = lappend(versions, version);
	return job->versioned ? lj_sort_versions(job->shape, versions) : versions;
}

/*
 * Above READ COMMITTED, the snapshot that writes may not show the versions that were
 * read.
 */
static void
check_snapshot(const Run *run)
{
	LjLoadJob *job = run->job;
	LjVisibility seen;
	LjVisibility latest;

	if (!IsolationUsesXactSnapshot() || job->definition->options.simple)
		return;
	CommandCounterIncrement();
	seen = lj_visibility_of(GetTransactionSnapshot());
	latest = lj_visibility_of(GetLatestSnapshot());
	for (int i = run->from; i < run->to && !lj_sees_the_same(&seen, &latest); i++)
	{
		const LjMember *member = nth_member(run, i);
		MemoryContext old = MemoryContextSwitchTo(job->scratch);

		if (member->is_written && !member->is_trial &&
			!lj_are_same_versions(job->shape, member->versions,
								  read_member(job, member, GetTransactionSnapshot())))
			lj_report_unseen_write(job->lookup, member->key);
		MemoryContextSwitchTo(old);
		MemoryContextReset(job->scratch);
	}
}

static void
write_run(void *arg)
{
	const Run *run = arg;
	LjWrites writes = {0};
	LjReaderScope scope;

	lj_job_become_writer(run->job, &scope);
	for (int i = run->from; i < run->to; i++)
		lj_plan_member(run->job, nth_member(run, i), &writes);
	lj_job_become_caller(run->job, &scope);
	check_snapshot(run);
	lj_writes_make(run->job, &writes);
}

/*
 * Returns an error that some row has caused, or NULL.  A policy's is one, but rejects
 * none.
 */
static ErrorData *
attempt(Run *run)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin run",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	ErrorData *error = lj_attempt(write_run, run);

	MemoryContextSwitchTo(old);
	if (error == NULL)
		MemoryContextDelete(context);
	else if (!lj_is_fault_of_row(run->job, error, false) &&
			 error->sqlerrcode != ERRCODE_INSUFFICIENT_PRIVILEGE)
		ReThrowError(error);
	return error;
}

/* With all else that its attempt has allocated. */
static void
free_error(ErrorData *error)
{
	MemoryContextDelete(GetMemoryChunkContext(error));
}

static ErrorData *
attempt_member(LjLoadJob *job, LjMember *member)
{
	return attempt(&(Run){job, list_make1(member), 0, 1});
}

static void
count_member(LjLoadJob *job, const LjMember *member)
{
	job->has_written |= member->is_written;
	job->counts[LJ_CLOSED] += member->is_absent && member->is_written;
	foreach_ptr(const LjIncoming, incoming, member->rows)
		lj_count_incoming(job, incoming);
}

/*
 * Those that the rules need for some rows: from the first row on, up to the next, and the
 * last.
 */
static List *
versions_around(const LjLoadJob *job, const List *versions, const List *rows)
{
	LjValues first = ((LjIncoming *) linitial(rows))->row;
	LjValues final = ((LjIncoming *) llast(rows))->row;
	List *around = NIL;
	LjValues *last = NULL;
	bool has_next = false;

	foreach_ptr(LjValues, version, versions)
	{
		bool is_empty = lj_shape_is_empty(job->shape, version->values, version->nulls);

		if (!has_next &&
			(lj_order_by_start(job, *version, first) >= 0 ||
			 !lj_has_ended(job->shape, *version, first.values[job->definition->start])))
			around = lappend(around, version);
		has_next |= !is_empty && lj_order_by_start(job, *version, final) > 0;
		last = is_empty ? last : version;
	}
	if (last == NULL)
		return list_copy(versions);
	if (list_member_ptr(around, last))
		return around;
	return has_next ? lappend(around, last) : lcons(last, around);
}

static void
write_and_undo(void *arg)
{
	write_run(arg);
	ereport(ERROR, errcode(TRIAL_HAS_PASSED), errmsg_internal("undoing a trial"));
}

/* Tries some rows without the others.  Returns why they fail, or NULL. */
static const char *
try_rows(LjLoadJob *job, const LjMember *member, int from, int to)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin trial", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjMember part = {member->key, .is_trial = true};
	const char *reason = NULL;
	ErrorData *error;

	part.rows = list_make1(list_nth(member->rows, from));
	for (int i = from + 1; i < to; i++)
		part.rows = lappend(part.rows, list_nth(member->rows, i));
	part.versions = versions_around(job, member->versions, part.rows);
	error = lj_attempt(write_and_undo, &(Run){job, list_make1(&part), 0, 1});
	if (error->sqlerrcode != TRIAL_HAS_PASSED)
	{
		lj_name_member(job, member, error);
		if (!lj_is_fault_of_row(job, error, false))
			ReThrowError(error);
		reason = MemoryContextStrdup(old, lj_reason_of(job, error, -1));
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
	return reason;
}

/* Marks the rows that fail by themselves.  Returns whether there are any. */
static bool
mark_bad_rows(LjLoadJob *job, const LjMember *member, int from, int to)
{
	const char *reason = try_rows(job, member, from, to);
	bool found;

	if (reason == NULL)
		return false;
	if (to - from == 1)
	{
		((LjIncoming *) list_nth(member->rows, from))->reason = reason;
		return true;
	}
	found = mark_bad_rows(job, member, from, (from + to) / 2);
	return mark_bad_rows(job, member, (from + to) / 2, to) || found;
}

/*
 * Marks the first row that fails after those before it.  All together fail for this
 * reason.
 */
static void
mark_clash(LjLoadJob *job, const LjMember *member, const char *reason)
{
	int good = 0;
	int bad = list_length(member->rows);

	while (bad - good > 1)
	{
		int middle = (good + bad) / 2;
		const char *found = try_rows(job, member, 0, middle);

		if (found == NULL)
			good = middle;
		else
		{
			bad = middle;
			reason = found;
		}
	}
	((LjIncoming *) list_nth(member->rows, good))->reason = reason;
}

/*
 * Another transaction may have written it since it was read, as put() and plain SQL can.
 */
static ErrorData *
catch_up(LjLoadJob *job, LjMember *member, ErrorData *error)
{
	while (error != NULL)
	{
		List *versions = read_member(job, member, GetLatestSnapshot());

		if (lj_are_same_versions(job->shape, versions, member->versions))
			break;
		member->versions = versions;
		error = attempt_member(job, member);
	}
	return error;
}

static bool
postpone_row(void *arg, Datum *values, bool *nulls)
{
	LjLoadJob *job = arg;

	lj_sort_put(job, job->postponed, (LjValues){values, nulls}, LJ_ROW_INCOMING);
	return true;
}

/* To the next round. */
void
lj_postpone(LjLoadJob *job, LjMember *member)
{
	member->is_postponed = true;
	if (job->postponed == NULL)
		job->postponed = lj_sort_begin(job, LJ_POSTPONED_SHARE);
	foreach_ptr(LjValues, version, member->versions)
		lj_sort_put(job, job->postponed, *version, LJ_ROW_STORED);
	foreach_ptr(const LjIncoming, incoming, member->rows)
		lj_with_twins(job, incoming, postpone_row, job);
}

static bool
would_be_emptied(const LjLoadJob *job, const LjMember *absent)
{
	return job->versioned && absent->versions != NIL &&
		   lj_compare_starts(
			   &job->shape->bounds,
			   lj_value_of(*(LjValues *) llast(absent->versions), job->definition->start),
			   job->as_of) >= 0;
}

/*
 * Marks those of a member's rows that fail, and writes the others.  An absent member has
 * no row to put aside.
 *
 * Each trial is undone, and the good rows are written together.  Written in parts, they
 * could each overwrite a type 1 column, every time that they are loaded.
 */
static void
write_good_rows(LjLoadJob *job, const LjMember *member, ErrorData *error)
{
	LjMember good = {member->key, member->versions, list_copy(member->rows),
					 member->is_absent};

	for (bool is_first = true; error != NULL; is_first = false)
	{
		int count = list_length(good.rows);
		const char *reason;
		ListCell *cell;

		lj_name_member(job, member, error);
		if (member->is_absent && error->hint == NULL && would_be_emptied(job, member))
			error->hint =
				"A version that has not begun before \"as_of\" becomes empty. Let the table's constraints allow that, or delete the version.";
		if (member->is_absent || !lj_is_fault_of_row(job, error, false))
			ReThrowError(error);
		reason = lj_reason_of(job, error, -1);
		if (!is_first)
			free_error(error);
		if (count == 1 || !mark_bad_rows(job, &good, 0, count))
			mark_clash(job, &good, reason);
		foreach(cell, good.rows)
			if (((LjIncoming *) lfirst(cell))->reason != NULL)
				good.rows = foreach_delete_current(good.rows, cell);
		error = good.rows != NIL ? attempt_member(job, &good) : NULL;
	}
}

/* For a member that has failed by itself. */
static void
mend_member(LjLoadJob *job, LjMember *member, ErrorData *error)
{
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(error));
	const List *versions = member->versions;

	error = catch_up(job, member, error);
	if (error != NULL && job->may_postpone && lj_may_depend_on_others(job, error))
	{
		/* Versions that have been read again last only as long as the error. */
		if (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION && !job->versioned &&
			member->rows != NIL && member->versions == versions)
			member->awaited = MemoryContextStrdup(old, error->constraint_name);
		else
			lj_postpone(job, member);
	}
	else
	{
		if (error != NULL)
			write_good_rows(job, member, error);
		count_member(job, member);
	}
	MemoryContextSwitchTo(old);
}

/*
 * Writes members up to the first that fails, which is mended.  Returns where it stopped.
 */
static int
write_until_fault(Run run)
{
	int suspects_end = 0; /* one of those before this is known to fail */

	for (;;)
	{
		ErrorData *error = attempt(&run);

		if (error != NULL && run.to - run.from == 1)
		{
			mend_member(run.job, nth_member(&run, run.from), error);
			free_error(error);
			run.job->run_length = Max(run.job->since_fault / 2, 1);
			run.job->since_fault = 0;
			return run.to;
		}
		if (error != NULL)
		{
			free_error(error);
			suspects_end = run.to;
		}
		else
		{
			run.job->since_fault += run.to - run.from;
			for (; run.from < run.to; run.from++)
				count_member(run.job, nth_member(&run, run.from));
			if (run.to >= suspects_end)
				return run.to;
		}
		run.to = run.from + Max((suspects_end - run.from) / 2, 1);
	}
}

/* A foreign key is checked after each statement, so one can write a chain or a cycle. */
static void
write_waiting(LjLoadJob *job, const List *members)
{
	List *mutual = lj_find_mutual(job, members);
	ErrorData *error =
		mutual != NIL ? attempt(&(Run){job, mutual, 0, list_length(mutual)}) : NULL;

	if (error != NULL)
		free_error(error);
	else
		foreach_ptr(LjMember, member, mutual)
		{
			member->awaited = NULL;
			count_member(job, member);
		}
	foreach_ptr(LjMember, member, members)
		if (member->awaited != NULL)
			lj_postpone(job, member);
}

/* Also counts their rows, and puts aside those that fail. */
void
lj_write_chunk(LjLoadJob *job, const List *members)
{
	for (int from = 0; from < list_length(members);)
	{
		int length = (int) Min(job->run_length, list_length(members) - from);

		job->run_length = Max(job->run_length, 2 * (int64) length);
		from = write_until_fault((Run){job, members, from, from + length});
	}
	write_waiting(job, members);
}
