/*
 * late.c
 *		Judges the rows of a load that has arrived after a later one.
 *
 * The column of "confirmed_at" tells when a version was seen.  It does not tell whether
 * the load that saw it was complete, nor which columns that load had.  Where the current
 * values depend on either, a row is rejected or warned of.
 *
 * A complete load sees every member that it leaves open, but for rejected rows.  So one
 * counts as late if most members have been seen after its "as_of": of those that are
 * open, and those that it would add.
 */
#include "postgres.h"

#include "utils/memutils.h"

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

static bool
is_real(const LjLoadJob *job, LjValues version)
{
	return !lj_has_flag(version, job->definition->inferred) &&
		   !(lj_shape_is_empty(job->shape, version.values, version.nulls) &&
			 lj_is_never_seen(job->shape,
							  lj_value_of(version, job->definition->confirmed)));
}

/* Reads the sort, and so replaces it. */
static int64
count_new_members(LjLoadJob *job)
{
	Tuplesortstate *again = lj_sort_begin(job, LJ_POSTPONED_SHARE);
	bool has_row = false;
	bool is_known = false;
	int64 count = 0;
	LjRowBlock key;
	LjValues row;
	LjRowKind kind;

	lj_block_init(&key, job, job->shape->layout);
	lj_sort_perform(job);
	while (lj_sort_next(job, &row, &kind))
	{
		MemoryContext old = MemoryContextSwitchTo(key.context);

		CHECK_FOR_INTERRUPTS();
		if (key.count == 0 || !lj_have_one_key(job, lj_block_row(&key, 0), row))
		{
			count += has_row && !is_known;
			has_row = is_known = false;
			lj_block_reset(&key);
			lj_block_add(&key, row.values, row.nulls);
		}
		has_row |= kind == LJ_ROW_INCOMING;
		is_known |= kind == LJ_ROW_STORED && is_real(job, row);
		MemoryContextSwitchTo(old);
		lj_sort_put(job, again, row, kind);
	}
	MemoryContextDelete(key.context);
	job->sort = again;
	return count + (has_row && !is_known);
}

/* Once all is sorted.  They count as unseen, if the load seems late. */
void
lj_count_new_members(LjLoadJob *job)
{
	uint64 nsorted = job->nsorted;

	if (!is_late(job))
		return;
	job->open_unseen += count_new_members(job);
	job->nsorted = nsorted;
	if (!is_late(job))
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg(
				"lookup \"%s\" has been loaded for a point after \"as_of\", but lacks most of the query's members",
				job->definition->name),
			errhint(
				"If a later load was complete, repeat it to close those that it lacked."));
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

/* That is not empty; or NULL. */
static const LjValues *
last_version(const LjLoadJob *job, const LjMember *member)
{
	for (int i = list_length(member->versions) - 1; i >= 0; i--)
	{
		const LjValues *version = list_nth(member->versions, i);

		if (!is_empty(job, *version))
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

/* A member's versions, as its rows are gone through from the last to the first. */
typedef struct Walk
{
	const LjMember *member;
	const LjValues *last;
	int until;			/* those before this have not been passed */
	bool has_passed;	/* any that is not empty? */
	Bitmapset *changed; /* the columns in which those differ from the last */
} Walk;

/* Returns the last version that starts no later than a row, or else the blank one. */
static LjValues
walk_back(const LjLoadJob *job, Walk *walk, LjValues row)
{
	for (; walk->until > 0; walk->until--)
	{
		const LjValues *version = list_nth(walk->member->versions, walk->until - 1);

		if (is_empty(job, *version))
			continue;
		if (lj_order_by_start(job, *version, row) <= 0)
			return *version;
		walk->has_passed = true;
		for (int i = -1; (i = bms_next_member(job->rules.tracked, i)) >= 0;)
			if (lj_rules_differ(&job->rules, i, *version, *walk->last))
				walk->changed = bms_add_member(walk->changed, i);
	}
	return job->blank;
}

/*
 * A column to which a late row gives a new value, and in which all later versions have
 * the old one; or -1.  Those may have been seen without that column.
 */
static int
find_unseen_column(const LjLoadJob *job, Walk *walk, LjValues row)
{
	const LjColumnRules *rules = &job->rules;
	LjValues old = walk_back(job, walk, row);

	for (int i = -1; (i = bms_next_member(rules->tracked, i)) >= 0;)
		if (lj_rules_differ(rules, i, row, old) && !bms_is_member(i, walk->changed) &&
			!(walk->has_passed && lj_rules_differ(rules, i, *walk->last, old)))
			return i;
	return -1;
}

/* The same at "as_of", where a complete load states an earlier row again. */
static int
find_unseen_at_as_of(const LjLoadJob *job, const Walk *walk, LjValues row)
{
	Walk fresh = {walk->member, walk->last, list_length(walk->member->versions)};
	LjValues restated;

	if (!job->complete || compare_start(job, row, job->as_of) >= 0 ||
		lj_is_overtaken(job, walk->member))
		return -1;
	restated = lj_values_create(job->shape);
	lj_copy_columns(restated, row, job->rules.tracked);
	lj_set_value(restated, job->definition->start, job->as_of);
	return find_unseen_column(job, &fresh, restated);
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

/*
 * A late row may have the first value for a column.  To fill that in would be wrong if
 * later rows had the column too, and left it blank.
 */
static void
warn_of_blank(LjLoadJob *job, const LjMember *member, LjValues row)
{
	const LjColumnRules *rules = &job->rules;

	for (int i = -1;
		 !job->has_warned_of_blank && (i = bms_next_member(rules->compared, i)) >= 0;)
	{
		bool is_first = !row.nulls[i] && lj_rules_differ(rules, i, row, job->blank);

		foreach_ptr(LjValues, version, is_first ? member->versions : NIL)
			is_first &= !lj_rules_differ(rules, i, *version, job->blank);
		if (!is_first)
			continue;
		job->has_warned_of_blank = true;
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg(
				"a late row has a value for column \"%s\" of lookup \"%s\", and the current version stays without one",
				column_name(job, i), job->definition->name),
			errdetail("The first has key %s.",
					  lj_describe_identity(job->definition, row.values, row.nulls)),
			errhint(
				"If the later rows lacked that column, load the value again with a later start."));
	}
}

/* Returns whether it has rejected the member's latest row. */
static bool
reject_latest(LjLoadJob *job, Walk *walk, LjIncoming *incoming)
{
	const LjMember *member = walk->member;
	const LjValues *last = walk->last;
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
	if (!lj_is_open(job->shape, *last) || (compare_start(job, *last, reach) <= 0 &&
										   !lj_is_seen_after(job->shape, *last, reach)))
		return false;
	if (bms_is_empty(job->rules.carried))
		warn_of_blank(job, member, row);
	if (bms_is_empty(job->rules.carried) || !has_other_values(job, member))
		return false;
	if ((column = find_unseen_column(job, walk, row)) >= 0 ||
		(column = find_unseen_at_as_of(job, walk, row)) >= 0)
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
	Walk walk = {member, last_version(job, member), list_length(member->versions)};

	for (int i = list_length(member->rows) - 1; i >= 0; i--)
	{
		LjIncoming *incoming = list_nth(member->rows, i);

		CHECK_FOR_INTERRUPTS();
		if (lj_is_superseded(job, member, incoming->row))
			continue;
		if (!reject_latest(job, &walk, incoming))
			break;
		member->rows = list_delete_nth_cell(member->rows, i);
	}
}
