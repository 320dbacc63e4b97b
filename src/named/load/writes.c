/*
 * writes.c
 *		Makes the writes of a chunk, in one statement for all that are alike.
 *
 * An update only ever shortens a version, unless that was empty, and only takes the
 * current flag away.  So in the order of LjWriteStep, an exclusion constraint or a unique
 * index on the flag holds after each row.
 */
#include "postgres.h"

#include "named/load/job.h"
#include "named/write/write.h"

/* One statement finds rows whose keys and starts have their NULLs in the same columns. */
static bool
belongs_to(const LjLoadJob *job, LjWriteStep step, const LjRowSet *group, LjValues row,
		   const Bitmapset *columns)
{
	int found_by = step == LJ_WRITE_INHERIT ? job->shape->ncolumns : 0;

	return step == LJ_WRITE_INSERT ||
		   ((step == LJ_WRITE_INHERIT || bms_equal(group->columns, columns)) &&
			memcmp(((LjValues *) linitial(group->rows))->nulls + found_by,
				   row.nulls + found_by, job->definition->nidentity) == 0);
}

/*
 * Keeps both pointers.  The columns matter only to an update.  A version that is updated,
 * or inherits, goes on with the key and range of the stored one.  Without versions, a row
 * keeps its value for a NULL that the table refuses.
 */
void
lj_writes_add(const LjLoadJob *job, LjWrites *writes, LjWriteStep step, LjValues *row,
			  Bitmapset *columns)
{
	LjRowSet *added;

	foreach_ptr(LjRowSet, group, writes->groups[step])
		if (belongs_to(job, step, group, *row, columns))
		{
			group->rows = lappend(group->rows, row);
			return;
		}
	if (step >= LJ_WRITE_INSERT)
		columns = bms_del_members(bms_add_range(NULL, 0, job->shape->ncolumns - 1),
								  job->rules.generated);
	added = palloc(sizeof(LjRowSet));
	*added =
		(LjRowSet){list_make1(row), columns, job->versioned ? NULL : job->rules.required,
				   job->versioned && step < LJ_WRITE_INSERT};
	writes->groups[step] = lappend(writes->groups[step], added);
}

void
lj_report_several_rows(const LjLoadJob *job)
{
	ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg("the source of lookup \"%s\" has several rows for the key",
				   job->definition->name));
}

/* Of a row that has been inserted, and is not found as it was given. */
static void
report_change(const LjLoadJob *job, LjValues row, const Bitmapset *compared)
{
	LjValues stored = lj_values_create(job->shape);

	if (!lj_upsert_select(job->lookup, row, &stored))
		lj_report_changed_identity(job->lookup);
	for (int i = -1; (i = bms_next_member(compared, i)) >= 0;)
		if (lj_rules_differ(&job->rules, i, row, stored))
			lj_report_changed_value(job->lookup, i);
}

/* A version with another key, start or value would be added again by every load. */
static void
check_inserted(const LjLoadJob *job, const List *rows)
{
	List *findable = NIL;
	Bitmapset *compared = NULL;

	for (int i = -1; job->versioned && (i = bms_next_member(job->rules.tracked, i)) >= 0;)
		if (OidIsValid(job->rules.columns[i].equal.fn_oid) &&
			!bms_is_member(i, job->rules.varying))
			compared = bms_add_member(compared, i);
	foreach_ptr(LjValues, row, rows)
		if (memchr(row->nulls, true, job->definition->nidentity) == NULL)
			findable = lappend(findable, row);
	if (findable != NIL &&
		lj_upsert_rows(job->lookup, CMD_SELECT, &(LjRowSet){findable, compared}) <
			list_length(findable))
		foreach_ptr(LjValues, row, findable)
			report_change(job, *row, compared);
}

/* The rest of a member's history rests on each write, so none may be left out. */
static void
write_group(const LjLoadJob *job, CmdType command, const LjRowSet *group)
{
	uint64 count = lj_write_rows(job->lookup, command, group);

	if (count < list_length(group->rows))
		lj_report_skipped_write(job->lookup);
	if (count > list_length(group->rows))
		lj_report_several_rows(job);
	if (command == CMD_INSERT && job->has_triggers)
		check_inserted(job, group->rows);
}

void
lj_writes_make(const LjLoadJob *job, const LjWrites *writes)
{
	static const CmdType commands[] = {[LJ_WRITE_DELETE] = CMD_DELETE,
									   [LJ_WRITE_UPDATE] = CMD_UPDATE,
									   [LJ_WRITE_REFILL] = CMD_UPDATE,
									   [LJ_WRITE_INSERT] = CMD_INSERT,
									   [LJ_WRITE_INHERIT] = CMD_INSERT};

	/* First, since a trigger may change a version that is ended. */
	foreach_ptr(LjRowSet, group, writes->groups[LJ_WRITE_INHERIT])
		group->legacy =
			lj_upsert_read_legacies(job->lookup, job->rules.unlisted, group->rows,
									lj_job_share(job, LJ_CHUNK_SHARE));
	for (LjWriteStep step = 0; step < LJ_WRITE_STEP_COUNT; step++)
		foreach_ptr(const LjRowSet, group, writes->groups[step])
			write_group(job, commands[step], group);
}
