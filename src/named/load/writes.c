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

typedef struct Alike
{
	Bitmapset *columns; /* that are set */
	List *rows;			/* each an LjValues */
} Alike;

static bool
belongs_to(const LjLoadJob *job, const Alike *group, LjValues row,
		   const Bitmapset *columns)
{
	return bms_equal(group->columns, columns) &&
		   memcmp(((LjValues *) linitial(group->rows))->nulls, row.nulls,
				  job->definition->nidentity) == 0;
}

/* Keeps both pointers.  The columns matter only to an update. */
void
lj_writes_add(const LjLoadJob *job, LjWrites *writes, LjWriteStep step, LjValues *row,
			  Bitmapset *columns)
{
	Alike *added;

	foreach_ptr(Alike, group, writes->groups[step])
		if (step == LJ_WRITE_INSERT || belongs_to(job, group, *row, columns))
		{
			group->rows = lappend(group->rows, row);
			return;
		}
	if (step == LJ_WRITE_INSERT)
		columns = bms_del_members(bms_add_range(NULL, 0, job->shape->ncolumns - 1),
								  job->rules.generated);
	added = palloc(sizeof(Alike));
	*added = (Alike){columns, list_make1(row)};
	writes->groups[step] = lappend(writes->groups[step], added);
}

void
lj_report_several_rows(const LjLoadJob *job)
{
	ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg("the source of lookup \"%s\" has several rows for the key",
				   job->definition->name));
}

/* A version under another key or start would be added again by every load. */
static void
check_inserted(const LjLoadJob *job, const List *rows)
{
	List *findable = NIL;

	foreach_ptr(LjValues, row, rows)
		if (memchr(row->nulls, true, job->definition->nidentity) == NULL)
			findable = lappend(findable, row);
	if (findable != NIL && lj_upsert_rows(job->lookup, CMD_SELECT, findable, NULL, NULL) <
							   list_length(findable))
		lj_report_changed_identity(job->lookup);
}

/*
 * The rest of a member's history rests on each write, so none may be left out.  Without
 * versions, a row keeps its value for a NULL that the table refuses.
 */
static void
write_group(const LjLoadJob *job, CmdType command, const Alike *group)
{
	uint64 count = lj_write_rows(job->lookup, command, group->rows, group->columns,
								 job->versioned ? NULL : job->rules.required);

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
									   [LJ_WRITE_INSERT] = CMD_INSERT};

	for (LjWriteStep step = 0; step < LJ_WRITE_STEP_COUNT; step++)
		foreach_ptr(const Alike, group, writes->groups[step])
			write_group(job, commands[step], group);
}
