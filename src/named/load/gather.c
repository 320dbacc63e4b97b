/*
 * gather.c
 *		Makes members of the sorted rows of a load, and chunks of those.
 *
 * Rows with one key and start are "twins".  If their values agree, one stands for all. If
 * not, all are rejected, since only their order could say which is right.
 */
#include "postgres.h"

#include "utils/datum.h"
#include "utils/memutils.h"

#include "named/load/job.h"
#include "shorthand.h"

/* For its member and its list. */
#define ROW_OVERHEAD 128

/* The rows of the sort, on their way to be members. */
typedef struct Gathering
{
	LjLoadJob *job;
	List *members;
	LjMember *member; /* the latest, which may not be in the list yet */
	Size bytes;		  /* that the chunk takes, roughly */
} Gathering;

static inline LjIncoming *
nth_row(const List *rows, int n)
{
	return list_nth(rows, n);
}

/* The first column in which some twins differ, or -1. */
static int
find_disagreement(const LjLoadJob *job, const List *rows, int from, int to)
{
	for (int column = -1; (column = bms_next_member(job->rules.compared, column)) >= 0;)
		for (int i = from + 1; i < to; i++)
			if (lj_rules_differ(&job->rules, column, nth_row(rows, from)->row,
								nth_row(rows, i)->row))
				return column;
	return -1;
}

static void
reject_twins(LjLoadJob *job, const List *rows, int from, int to, int column)
{
	LjValues first = nth_row(rows, from)->row;
	const char *reason =
		psprintf("column \"%s\": the query has rows with different values for key %s",
				 NameStr(lj_column(job->definition, column)->attname),
				 lj_describe_identity(job->definition, first.values, first.nulls));

	if (job->rejects == NULL)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION), errmsg("%s", reason),
				errhint(LJ_REJECTS_HINT));
	for (int i = from; i < to; i++)
		lj_reject_row(job, nth_row(rows, i)->row, reason);
	lj_progress_advance(&job->progress, to - from);
}

/* Twins that agree may still differ in audit columns, or as 1.0 and 1.00 do. */
static bool
is_preferred(const LjLoadJob *job, LjValues a, LjValues b)
{
	for (int i = 0; i < job->shape->ncolumns; i++)
	{
		Form_pg_attribute column = lj_column(job->definition, i);

		if (a.nulls[i] != b.nulls[i])
			return b.nulls[i];
		if (!a.nulls[i] &&
			!datum_image_eq(a.values[i], b.values[i], column->attbyval, column->attlen))
			return strcmp(lj_print_value(column->atttypid, a.values[i]),
						  lj_print_value(column->atttypid, b.values[i])) > 0;
	}
	return false;
}

static LjIncoming *
merge_twins(const LjLoadJob *job, const List *rows, int from, int to)
{
	LjIncoming *chosen = nth_row(rows, from);

	for (int i = from + 1; i < to; i++)
		if (is_preferred(job, nth_row(rows, i)->row, chosen->row))
			chosen = nth_row(rows, i);
	for (int i = from; i < to; i++)
		if (nth_row(rows, i) != chosen)
			chosen->twins = lappend(chosen->twins, &nth_row(rows, i)->row);
	return chosen;
}

/* Leaves a member one row for each start. */
static List *
resolve_twins(LjLoadJob *job, List *rows)
{
	List *resolved = NIL;

	if (list_length(rows) < 2)
		return rows;
	for (int from = 0, to = 0; from < list_length(rows); from = to)
	{
		int column;

		while (to < list_length(rows) &&
			   (!job->versioned || lj_order_by_start(job, nth_row(rows, from)->row,
													 nth_row(rows, to)->row) == 0))
			to++;
		if ((column = find_disagreement(job, rows, from, to)) >= 0)
			reject_twins(job, rows, from, to, column);
		else
			resolved = lappend(resolved, merge_twins(job, rows, from, to));
	}
	return resolved;
}

static void
write_chunk(Gathering *gathering)
{
	if (gathering->job->screen != NULL)
		lj_screen_members(gathering->job->screen, gathering->members);
	lj_write_chunk(gathering->job, gathering->members);
	gathering->members = NIL;
	gathering->bytes = 0;
	MemoryContextReset(CurrentMemoryContext);
}

static void
end_member(Gathering *gathering)
{
	LjLoadJob *job = gathering->job;
	LjMember *member = gathering->member;

	member->rows = resolve_twins(job, member->rows);
	if (member->rows != NIL || (job->closes && member->is_absent))
		gathering->members = lappend(gathering->members, member);
	gathering->member = NULL;
	if (gathering->bytes >= lj_job_share(job, LJ_CHUNK_SHARE))
		write_chunk(gathering);
}

/* In one allocation. */
static LjIncoming *
copy_sorted(Gathering *gathering, LjValues sorted)
{
	const LjLoadJob *job = gathering->job;
	int count = job->desc->natts;
	Size size = lj_row_measure(job->layout, sorted.values, sorted.nulls);
	LjRow *row =
		palloc(size + sizeof(LjIncoming) + count * (sizeof(Datum) + sizeof(bool)));
	LjIncoming *copy = (LjIncoming *) ((char *) row + size);
	Datum *values = (Datum *) (copy + 1);

	gathering->bytes += GetMemoryChunkSpace(row) + ROW_OVERHEAD;
	*copy = (LjIncoming){{values, (bool *) (values + count)}};
	lj_row_form(job->layout, sorted.values, sorted.nulls, row, size);
	lj_row_deform(job->layout, row, count, copy->row.values, copy->row.nulls);
	return copy;
}

static void
gather(Gathering *gathering, LjValues sorted, LjRowKind kind)
{
	LjLoadJob *job = gathering->job;
	LjIncoming *copy;
	LjMember *member;

	if (gathering->member != NULL &&
		!lj_have_one_key(job, gathering->member->key, sorted))
		end_member(gathering);
	copy = copy_sorted(gathering, sorted);
	if (gathering->member == NULL)
	{
		gathering->member = palloc0(sizeof(LjMember));
		gathering->member->key = copy->row;
		gathering->member->is_absent = true;
	}
	member = gathering->member;
	member->is_absent &= kind == LJ_ROW_STORED;
	if (kind == LJ_ROW_STORED)
		member->versions = lappend(member->versions, &copy->row);
	else if (kind == LJ_ROW_INCOMING)
		member->rows = lappend(member->rows, copy);
}

void
lj_write_sorted(LjLoadJob *job)
{
	Size block = Min(lj_job_share(job, LJ_CHUNK_SHARE) / 8, ALLOCSET_DEFAULT_MAXSIZE);
	MemoryContext context = AllocSetContextCreate(
		job->context, "lookupjoin chunk", 0, ALLOCSET_SMALL_INITSIZE,
		MAXALIGN(Max(block, ALLOCSET_SMALL_MAXSIZE)));
	MemoryContext old = MemoryContextSwitchTo(context);
	Gathering gathering = {job};
	LjValues row;
	LjRowKind kind;

	lj_progress_start(&job->progress, lj_named_subject(job->lookup), LJ_PHASE_WRITING,
					  (double) job->nsorted);
	while (lj_compare_next(job, &row, &kind))
	{
		CHECK_FOR_INTERRUPTS();
		gather(&gathering, row, kind);
	}
	if (gathering.member != NULL)
		end_member(&gathering);
	write_chunk(&gathering);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}
