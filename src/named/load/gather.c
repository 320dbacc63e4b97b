/*
 * gather.c
 *		Makes members of the sorted rows of a load, and chunks of those.
 *
 * Rows with one key and start are "twins".  If their values agree, one stands for all.
 * If not, all are rejected, since only their order could say which is right.  A blank key
 * can have any number of them, so they wait in a stash.
 *
 * A member may fail only because another has yet to be written, as when it takes over a
 * unique value.  It is then postponed to another round, for as long as the rounds write
 * anything.
 */
#include "postgres.h"

#include "utils/datum.h"
#include "utils/memutils.h"

#include "named/load/job.h"
#include "shorthand.h"

/* For a member, or for a row's place in a list. */
#define ROW_OVERHEAD 128

/* A chain of members that each wait for the next takes a round for each. */
#define MOST_ROUNDS 32

/* The rows of the sort, on their way to be members. */
typedef struct Gathering
{
	LjLoadJob *job;
	List *members;
	LjMember *member; /* the latest, which may not be in the list yet */
	List *spoiled;	  /* its rows that could not be converted, one for each start */
	Size bytes;		  /* that the chunk takes, roughly */
} Gathering;

/* In one allocation. */
static LjIncoming *
copy_sorted(const LjLoadJob *job, LjValues sorted)
{
	int count = job->desc->natts;
	Size size = lj_row_measure(job->layout, sorted.values, sorted.nulls);
	LjIncoming *copy =
		palloc(sizeof(LjIncoming) + size + count * (sizeof(Datum) + sizeof(bool)));
	LjRow *row = (LjRow *) (copy + 1);
	Datum *values = (Datum *) ((char *) row + size);

	*copy = (LjIncoming){{values, (bool *) (values + count)},
						 .first_twin = job->twins.stash->table->nrows,
						 .disputed = -1};
	lj_row_form(job->layout, sorted.values, sorted.nulls, row, size);
	lj_row_deform(job->layout, row, count, copy->row.values, copy->row.nulls);
	return copy;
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

/* Notes where two twins differ.  Returns whether the new one is to stand for both. */
static bool
compare_twins(const LjLoadJob *job, LjIncoming *chosen, LjValues twin)
{
	MemoryContext old = MemoryContextSwitchTo(job->scratch);
	bool replaces;

	for (int i = -1;
		 (i = bms_next_member(job->rules.compared, i)) >= 0 && i != chosen->disputed;)
		if (lj_rules_differ(&job->rules, i, chosen->row, twin))
		{
			chosen->disputed = i;
			break;
		}
	replaces = is_preferred(job, twin, chosen->row);
	MemoryContextSwitchTo(old);
	MemoryContextReset(job->scratch);
	return replaces;
}

/* Of the member's latest row. */
static void
add_twin(const LjLoadJob *job, LjMember *member, LjValues twin)
{
	LjIncoming *chosen = llast(member->rows);
	LjIncoming *successor;

	chosen->ntwins++;
	if (!compare_twins(job, chosen, twin))
	{
		lj_job_stash(job, job->twins.stash, twin);
		return;
	}
	lj_job_stash(job, job->twins.stash, chosen->row);
	successor = copy_sorted(job, twin);
	successor->disputed = chosen->disputed;
	successor->ntwins = chosen->ntwins;
	successor->first_twin = chosen->first_twin;
	member->key = successor->row;
	llast(member->rows) = successor;
	pfree(chosen);
}

static void
reject_twins(LjLoadJob *job, LjIncoming *incoming)
{
	incoming->reason = psprintf(
		"column \"%s\": the query has rows with different values for key %s",
		NameStr(lj_column(job->definition, incoming->disputed)->attname),
		lj_describe_identity(job->definition, incoming->row.values, incoming->row.nulls));
	if (job->rejects == NULL)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("%s", incoming->reason), errhint(LJ_REJECTS_HINT));
	lj_count_incoming(job, incoming);
}

static int
order_rows(const LjLoadJob *job, const LjIncoming *a, LjValues b)
{
	return job->versioned ? lj_order_by_start(job, a->row, b) : 0;
}

/* Rejects a row if its twin could not be converted.  *passed is a place among those. */
static bool
reject_if_spoiled(const Gathering *gathering, LjIncoming *incoming, int *passed)
{
	LjLoadJob *job = gathering->job;
	int order = -1;

	while (*passed < list_length(gathering->spoiled) &&
		   (order = order_rows(job, list_nth(gathering->spoiled, *passed),
							   incoming->row)) < 0)
		(*passed)++;
	if (order != 0)
		return false;
	incoming->reason = psprintf(
		"column \"%s\": another row for key %s has a value that cannot be converted",
		NameStr(lj_column(job->definition, 0)->attname),
		lj_describe_identity(job->definition, incoming->row.values, incoming->row.nulls));
	lj_count_incoming(job, incoming);
	return true;
}

static void
write_chunk(Gathering *gathering)
{
	LjLoadJob *job = gathering->job;

	if (job->screen != NULL)
		lj_screen_members(job->screen, gathering->members);
	lj_write_chunk(job, gathering->members);
	gathering->members = NIL;
	gathering->bytes = 0;
	lj_stash_reset(job->twins.stash);
	MemoryContextReset(CurrentMemoryContext);
}

static void
end_member(Gathering *gathering)
{
	LjLoadJob *job = gathering->job;
	LjMember *member = gathering->member;
	int passed = 0;
	ListCell *cell;

	foreach(cell, member->rows)
	{
		LjIncoming *incoming = lfirst(cell);

		gathering->bytes += GetMemoryChunkSpace(incoming) + ROW_OVERHEAD;
		if (incoming->disputed >= 0)
		{
			reject_twins(job, incoming);
			member->rows = foreach_delete_current(member->rows, cell);
		}
		else if (reject_if_spoiled(gathering, incoming, &passed))
			member->rows = foreach_delete_current(member->rows, cell);
	}
	gathering->spoiled = NIL;
	if (job->versioned && job->definition->confirmed >= 0)
		lj_reject_doubtful(job, member);
	if (job->closes && member->is_absent && job->deletes_last)
	{
		lj_postpone(job, member);
		job->has_written = true;
	}
	else if (member->rows != NIL || (job->closes && member->is_absent))
		gathering->members = lappend(gathering->members, member);
	gathering->member = NULL;
	if (gathering->bytes >= lj_job_share(job, LJ_CHUNK_SHARE))
		write_chunk(gathering);
}

static void
gather(Gathering *gathering, LjValues sorted, LjRowKind kind)
{
	LjLoadJob *job = gathering->job;
	LjMember *member;
	LjIncoming *copy;

	if (gathering->member != NULL &&
		!lj_have_one_key(job, gathering->member->key, sorted))
		end_member(gathering);
	if (gathering->member == NULL)
	{
		gathering->bytes += ROW_OVERHEAD;
		gathering->member = palloc0(sizeof(LjMember));
		gathering->member->is_absent = true;
	}
	member = gathering->member;
	member->is_absent &= kind == LJ_ROW_STORED;
	if (kind == LJ_ROW_INCOMING && member->rows != NIL &&
		(!job->versioned ||
		 lj_order_by_start(job, ((LjIncoming *) llast(member->rows))->row, sorted) == 0))
	{
		add_twin(job, member, sorted);
		return;
	}
	if (kind == LJ_ROW_REJECTED && gathering->spoiled != NIL &&
		order_rows(job, llast(gathering->spoiled), sorted) == 0)
		return;
	copy = copy_sorted(job, sorted);
	member->key = copy->row;
	if (kind == LJ_ROW_INCOMING)
		member->rows = lappend(member->rows, copy);
	else if (kind == LJ_ROW_STORED)
		member->versions = lappend(member->versions, &copy->row);
	else
		gathering->spoiled = lappend(gathering->spoiled, copy);
	if (kind != LJ_ROW_INCOMING)
		gathering->bytes += GetMemoryChunkSpace(copy) + ROW_OVERHEAD;
}

static void
write_round(LjLoadJob *job)
{
	Gathering gathering = {job};
	LjValues row;
	LjRowKind kind;

	while (lj_sort_next(job, &row, &kind))
	{
		CHECK_FOR_INTERRUPTS();
		gather(&gathering, row, kind);
	}
	if (gathering.member != NULL)
		end_member(&gathering);
	write_chunk(&gathering);
}

void
lj_write_sorted(LjLoadJob *job)
{
	Size block = Min(lj_job_share(job, LJ_CHUNK_SHARE) / 8, ALLOCSET_DEFAULT_MAXSIZE);
	MemoryContext context = AllocSetContextCreate(
		job->context, "lookupjoin chunk", 0, ALLOCSET_SMALL_INITSIZE,
		MAXALIGN(Max(block, ALLOCSET_SMALL_MAXSIZE)));
	MemoryContext old = MemoryContextSwitchTo(context);

	lj_count_new_members(job);
	job->twins.stash = lj_job_create_stash(job, LJ_TWINS_SHARE);
	lj_progress_start(&job->progress, lj_named_subject(job->lookup), LJ_PHASE_WRITING,
					  (double) job->nsorted);
	for (int round = 1; job->sort != NULL; round++)
	{
		job->may_postpone = round == 1 || (job->has_written && round < MOST_ROUNDS);
		job->has_written = false;
		job->postponed = NULL;
		lj_sort_perform(job);
		write_round(job);
		job->sort = job->postponed;
		job->deletes_last = false;
	}
	lj_stash_destroy(&job->twins.stash);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}
