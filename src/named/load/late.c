/*
 * late.c
 *		Judges the rows of a load that has arrived after a later one, under
 *"confirmed_at".
 *
 * That column tells when a version was seen.  It does not tell whether the load that saw
 * it was complete, nor which columns that load had.  Where the current values depend on
 * either, a row is rejected.
 *
 * A complete load sees every member that it leaves open, but for rejected rows.  So one
 * counts as late if most of the open members have been seen after its "as_of".
 */
#include "postgres.h"

#include "named/load/job.h"

/* For each version of the table, in a load that confirms its "as_of". */
void
lj_note_sighting(LjLoadJob *job, LjValues version)
{
	int start = job->definition->start;
	bool is_later = lj_is_seen_after(job->shape, version, job->as_of);

	/* It is only planned. */
	if (!job->now.isnull && lj_is_seen_after(job->shape, version, job->now))
		return;
	job->has_later |=
		is_later && lj_is_seen_after(job->shape, version, lj_value_of(version, start));
	if (!lj_is_open(job->shape, version) ||
		lj_has_flag(version, job->definition->inferred))
		return;
	job->open_since += is_later;
	job->open_unseen += !is_later;
}

/* A version that was seen only at its start may be planned too, so it breaks no tie. */
static bool
is_late(const LjLoadJob *job)
{
	return job->open_since + job->has_later > job->open_unseen;
}

/* Is this a late complete load, after which the member has been seen? */
bool
lj_is_overtaken(const LjLoadJob *job, const LjMember *member)
{
	foreach_ptr(LjValues, version, is_late(job) ? member->versions : NIL)
		if (lj_is_seen_after(job->shape, *version, job->as_of))
			return true;
	return false;
}

static int
compare_start(const LjLoadJob *job, LjValues row, NullableDatum point)
{
	return lj_compare_starts(&job->shape->bounds,
							 lj_value_of(row, job->definition->start), point);
}

/*
 * Has a later load given, or withdrawn, the version that starts with a late load's row?
 * Rows that start at their load's as_of correct no earlier one.
 */
bool
lj_is_superseded(const LjLoadJob *job, const LjMember *member, LjValues row)
{
	int low = 0;
	int high = list_length(member->versions);

	if (!is_late(job) || !job->has_starts)
		return false;
	while (low < high)
	{
		int middle = low + (high - low) / 2;
		LjValues *version = list_nth(member->versions, middle);
		int order = lj_order_by_start(job, *version, row);

		if (order == 0)
			return lj_is_seen_after(job->shape, *version, job->as_of);
		if (order < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return false;
}

static bool
is_empty(const LjLoadJob *job, LjValues version)
{
	return lj_shape_is_empty(job->shape, version.values, version.nulls);
}

/* That is not empty, and starts no later than a row if one is given; or NULL. */
static const LjValues *
last_version(const LjLoadJob *job, const LjMember *member, const LjValues *row)
{
	for (int i = list_length(member->versions) - 1; i >= 0; i--)
	{
		const LjValues *version = list_nth(member->versions, i);

		if (!is_empty(job, *version) &&
			(row == NULL || lj_order_by_start(job, *version, *row) <= 0))
			return version;
	}
	return NULL;
}

/* The latest point of which a member's latest row speaks. */
static NullableDatum
reach_of(const LjLoadJob *job, LjValues row)
{
	return job->complete && compare_start(job, row, job->as_of) < 0
			   ? job->as_of
			   : lj_value_of(row, job->definition->start);
}

/* Has any version of the member another value than a new member gets? */
static bool
has_other_values(const LjLoadJob *job, const LjMember *member)
{
	foreach_ptr(LjValues, version, member->versions)
		if (lj_rules_find_change(&job->rules, job->rules.carried, job->blank, *version))
			return true;
	return false;
}

/*
 * A column to which a late row gives a new value, and in which all later versions have
 * the old one; or -1.  Those may have been seen without that column.
 */
static int
find_unseen_column(const LjLoadJob *job, const LjMember *member, LjValues row)
{
	const LjColumnRules *rules = &job->rules;
	const LjValues *before = last_version(job, member, &row);
	LjValues old = before != NULL ? *before : job->blank;

	for (int i = -1; (i = bms_next_member(rules->tracked, i)) >= 0;)
	{
		bool is_unseen = lj_rules_differ(rules, i, row, old);

		foreach_ptr(LjValues, version, is_unseen ? member->versions : NIL)
			if (lj_order_by_start(job, *version, row) > 0 && !is_empty(job, *version))
				is_unseen &= !lj_rules_differ(rules, i, *version, old);
		if (is_unseen)
			return i;
	}
	return -1;
}

static const char *
column_name(const LjLoadJob *job, int column)
{
	return NameStr(lj_column(job->definition, column)->attname);
}

static void
reject(LjLoadJob *job, LjIncoming *incoming, int column, const char *why,
	   const char *hint)
{
	incoming->reason = psprintf(
		"column \"%s\": the row for key %s is late, and %s", column_name(job, column),
		lj_describe_identity(job->definition, incoming->row.values, incoming->row.nulls),
		why);
	if (job->rejects == NULL)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("%s", incoming->reason),
				errhint("%s %s", hint, LJ_REJECTS_HINT));
	lj_count_incoming(job, incoming);
}

#define COLUMNS_HINT                                                                     \
	"Give the query all the columns of the lookup, or use a lookup that has only those of the query."

/* It is no error, since the row may just as well be one that is being loaded again. */
static void
warn_of_overwritten(LjLoadJob *job, LjValues row, LjValues last)
{
	if (job->has_warned ||
		!lj_rules_find_change(&job->rules, job->rules.overwritten, row, last))
		return;
	job->has_warned = true;
	ereport(
		WARNING, errcode(ERRCODE_WARNING),
		errmsg(
			"late rows overwrite nothing in lookup \"%s\", though later ones may have lacked their columns",
			job->definition->name),
		errdetail("The first has key %s.",
				  lj_describe_identity(job->definition, row.values, row.nulls)),
		errhint(COLUMNS_HINT));
}

/* Returns whether it has rejected the member's latest row. */
static bool
reject_latest(LjLoadJob *job, const LjMember *member, const LjValues *last,
			  LjIncoming *incoming)
{
	LjValues row = incoming->row;
	NullableDatum reach = reach_of(job, row);
	int column;

	if (last == NULL || lj_has_ended(job->shape, *last, reach.value) ||
		lj_has_flag(*last, job->definition->inferred))
	{
		if (is_late(job))
			reject(
				job, incoming, job->definition->end,
				"a later complete load may have lacked its member",
				"Load the rows without \"complete\", and then repeat the later loads.");
		return is_late(job);
	}
	if (job->blank.values == NULL || !lj_is_open(job->shape, *last) ||
		(compare_start(job, *last, reach) <= 0 &&
		 !lj_is_seen_after(job->shape, *last, reach)) ||
		!has_other_values(job, member))
		return false;
	if ((column = find_unseen_column(job, member, row)) >= 0)
		reject(job, incoming, column, "later ones may have lacked this column",
			   COLUMNS_HINT);
	else
		warn_of_overwritten(job, row, *last);
	return column >= 0;
}

/* Takes them out of their member. */
void
lj_reject_doubtful(LjLoadJob *job, LjMember *member)
{
	const LjValues *last = last_version(job, member, NULL);

	for (int i = list_length(member->rows) - 1; i >= 0; i--)
	{
		LjIncoming *incoming = list_nth(member->rows, i);

		CHECK_FOR_INTERRUPTS();
		if (lj_is_superseded(job, member, incoming->row))
			continue;
		if (!reject_latest(job, member, last, incoming))
			break;
		member->rows = list_delete_nth_cell(member->rows, i);
	}
}
