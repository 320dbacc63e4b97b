/*
 * screen.c
 *		Rejects the rows of a chunk that break a NOT NULL or CHECK constraint by
 *		themselves.
 *
 * The table would refuse them too, but each would then cost several failed statements,
 * with their transaction ids and dead rows.  This tests only what is sure to be stored as
 * the query gives it, so nothing at all if a trigger could change a row.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "optimizer/optimizer.h"
#include "utils/memutils.h"

#include "named/catalog/conversion.h"
#include "named/load/job.h"
#include "safety/expression.h"
#include "source/attempt.h"

typedef struct Check
{
	const char *name;
	Bitmapset *columns; /* stored ones */
	ExprState *test;
} Check;

struct LjScreen
{
	LjLoadJob *job;
	Relation table;
	int *column_of;		 /* by attribute, from 0; -1 unless it is stored as it is given */
	Bitmapset *required; /* the stored columns that have no default for a NULL */
	List *checks;
	ExprContext *econtext;

	/* The row that is being tested. */
	const List *members;
	int member;
	int row;
};

static void
map_columns(LjScreen *screen)
{
	const LjLoadJob *job = screen->job;
	const LjColumnRules *rules = &job->rules;
	TupleDesc desc = RelationGetDescr(screen->table);
	Bitmapset *given = job->versioned ? bms_union(rules->tracked, rules->overwritten)
									  : bms_difference(rules->compared, job->own_flag);

	given = bms_add_range(given, 0, job->definition->nidentity - 1);
	screen->column_of = palloc(desc->natts * sizeof(int));
	for (int i = 0; i < desc->natts; i++)
		screen->column_of[i] = -1;
	for (int i = -1; (i = bms_next_member(given, i)) >= 0;)
	{
		Form_pg_attribute column = lj_column(job->definition, i);
		int index = attnameAttNum(screen->table, NameStr(column->attname), false) - 1;

		if (TupleDescAttr(desc, index)->atttypid == column->atttypid &&
			!bms_is_member(i, rules->generated))
			screen->column_of[index] = i;
		if (bms_is_member(i, rules->required) && rules->columns[i].default_value == NULL)
			screen->required = bms_add_member(screen->required, i);
	}
}

/*
 * One that has not been validated may not hold for a version that the row only repeats.
 */
static void
add_check(LjScreen *screen, const ConstrCheck *constraint)
{
	Node *test = stringToNode(constraint->ccbin);
	Check *check = palloc0(sizeof(Check));
	Bitmapset *attributes = NULL;

	if (!constraint->ccvalid || constraint->ccnoinherit || !lj_is_immutable(test))
		return;
	pull_varattnos(test, 1, &attributes);
	for (int i = -1; (i = bms_next_member(attributes, i)) >= 0;)
	{
		int attnum = i + FirstLowInvalidHeapAttributeNumber;

		if (attnum <= 0 || screen->column_of[attnum - 1] < 0)
			return;
		check->columns = bms_add_member(check->columns, screen->column_of[attnum - 1]);
	}
	check->name = pstrdup(constraint->ccname);
	check->test =
		ExecInitCheck(make_ands_implicit(expression_planner((Expr *) test)), NULL);
	screen->checks = lappend(screen->checks, check);
}

/* Once it is known which columns the query has.  NULL if there is nothing to test. */
LjScreen *
lj_screen_create(LjLoadJob *job, Relation table)
{
	const TupleConstr *constraints = RelationGetDescr(table)->constr;
	LjScreen *screen = palloc(sizeof(LjScreen));
	LjReaderScope scope;

	if (constraints == NULL || job->has_triggers)
		return NULL;
	*screen = (LjScreen){job, table, .econtext = lj_operand_context()};
	map_columns(screen);
	screen->econtext->ecxt_scantuple = MakeSingleTupleTableSlot(
		CreateTupleDescCopy(RelationGetDescr(table)), &TTSOpsVirtual);
	screen->econtext->ecxt_per_tuple_memory = job->scratch;
	lj_become_writer(job->definition, &scope);
	for (int i = 0; i < constraints->num_check; i++)
		add_check(screen, &constraints->check[i]);
	lj_become_caller(&scope);
	return screen->checks != NIL || screen->required != NULL ? screen : NULL;
}

static void
test_nulls(const LjScreen *screen, LjValues row, const Bitmapset *unused)
{
	for (int i = -1; (i = bms_next_member(screen->required, i)) >= 0;)
	{
		const char *name = NameStr(lj_column(screen->job->definition, i)->attname);

		if (row.nulls[i] && !bms_is_member(i, unused))
			ereport(
				ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg(
					"null value in column \"%s\" of relation \"%s\" violates not-null constraint",
					name, RelationGetRelationName(screen->table)),
				errtablecolname(screen->table, name));
	}
}

/* A NULL that the table refuses stands for another value. */
static bool
is_stored_as_given(const LjLoadJob *job, const Check *check, LjValues row)
{
	for (int i = -1; (i = bms_next_member(check->columns, i)) >= 0;)
		if (row.nulls[i] && bms_is_member(i, job->rules.required))
			return false;
	return true;
}

static void
test_checks(const LjScreen *screen, LjValues row, const Bitmapset *unused)
{
	TupleTableSlot *slot = ExecClearTuple(screen->econtext->ecxt_scantuple);

	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		int column = screen->column_of[i];

		slot->tts_isnull[i] = column < 0 || row.nulls[column];
		slot->tts_values[i] = slot->tts_isnull[i] ? (Datum) 0 : row.values[column];
	}
	ExecStoreVirtualTuple(slot);
	ResetExprContext(screen->econtext);
	foreach_ptr(const Check, check, screen->checks)
		if (!bms_overlap(check->columns, unused) &&
			is_stored_as_given(screen->job, check, row) &&
			!ExecCheck(check->test, screen->econtext))
			ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
					errmsg("new row for relation \"%s\" violates check constraint \"%s\"",
						   RelationGetRelationName(screen->table), check->name),
					errtableconstraint(screen->table, check->name));
}

/* The type 1 values of a late row are not stored, and so break nothing. */
static bool
may_be_late(const LjLoadJob *job, const LjMember *member, const LjIncoming *incoming)
{
	LjValues *last = member->versions != NIL ? llast(member->versions) : NULL;

	if (!job->versioned || incoming != llast(member->rows) || last == NULL)
		return incoming != llast(member->rows);
	foreach_ptr(LjValues, version, member->versions)
		if (lj_is_seen_after(job->shape, *version,
							 lj_value_of(incoming->row, job->definition->start)))
			return true;
	return lj_order_by_start(job, *last, incoming->row) > 0;
}

/*
 * Goes on from the screen's position, which is that of the row at fault after an error.
 */
static void
test_rows(void *arg)
{
	LjScreen *screen = arg;
	const LjLoadJob *job = screen->job;
	LjReaderScope scope;

	lj_become_writer(job->definition, &scope);
	for (; screen->member < list_length(screen->members);
		 screen->member++, screen->row = 0)
	{
		const LjMember *member = list_nth(screen->members, screen->member);

		for (; screen->row < list_length(member->rows); screen->row++)
		{
			const LjIncoming *incoming = list_nth(member->rows, screen->row);
			const Bitmapset *unused =
				may_be_late(job, member, incoming) ? job->rules.overwritten : NULL;

			CHECK_FOR_INTERRUPTS();
			if (lj_is_superseded(job, member, incoming->row))
				continue;

			/* A row that is overwritten keeps its value for such a NULL. */
			if (job->versioned || member->versions == NIL)
				test_nulls(screen, incoming->row, unused);
			if (screen->checks != NIL)
				test_checks(screen, incoming->row, unused);
		}
	}
	lj_become_caller(&scope);
}

/* Takes the rejected rows out of their members. */
void
lj_screen_members(LjScreen *screen, const List *members)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin screen", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	ErrorData *error;

	screen->members = members;
	screen->member = screen->row = 0;
	while ((error = lj_attempt(test_rows, screen)) != NULL)
	{
		LjMember *member = list_nth(members, screen->member);
		LjIncoming *incoming = list_nth(member->rows, screen->row);

		if (!lj_is_fault_of_row(screen->job, error, false))
			ReThrowError(error);
		lj_name_member(screen->job, member, error);
		incoming->reason = lj_reason_of(screen->job, error, -1);
		lj_count_incoming(screen->job, incoming);
		member->rows = list_delete_nth_cell(member->rows, screen->row);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}
