/*
 * views.c
 *		The rows of lookupjoin.statements and lookupjoin.progress.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "compat.h"
#include "lookup/progress.h"

#define KEY_COLUMNS 3
#define FIRST_FIGURE (KEY_COLUMNS + 1)
#define TOP_LEVEL (FIRST_FIGURE + LJ_FIGURES)

static bool
may_see(Oid user)
{
	return has_privs_of_role(GetUserId(), user) ||
		   has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

static void
add_statement(ReturnSetInfo *result, const LjStatement *statement)
{
	const uint64 *figures = statement->totals.of;
	Datum values[TOP_LEVEL + 1] = {
		ObjectIdGetDatum(statement->key.database), ObjectIdGetDatum(statement->key.user),
		UInt64GetDatum(statement->key.query), UInt64GetDatum(statement->calls),
		[TOP_LEVEL] = BoolGetDatum(statement->key.is_top_level)};
	bool nulls[lengthof(values)] = {[KEY_COLUMNS - 1] = statement->key.query == 0};

	for (int i = 0; i < LJ_FIGURES; i++)
		values[FIRST_FIGURE + i] =
			i == LJ_WAIT_TIME
				? Float8GetDatum((double) figures[i] * 1000 / LJ_TICKS_PER_SECOND)
				: UInt64GetDatum(figures[i]);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(lj_read_statements);

Datum
lj_read_statements(PG_FUNCTION_ARGS)
{
	LjBoard *board = lj_board_open();

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; board != NULL && i < LJ_STATEMENT_SETS; i++)
	{
		LjStatementSet *set = &board->statements[i];
		LjStatement members[LJ_STATEMENTS_PER_SET];
		int count;

		SpinLockAcquire(&set->mutex);
		count = set->count;
		memcpy(members, set->members, count * sizeof(LjStatement));
		SpinLockRelease(&set->mutex);
		for (int j = 0; j < count; j++)
			if (may_see(members[j].key.user))
				add_statement((ReturnSetInfo *) fcinfo->resultinfo, &members[j]);
	}
	return (Datum) 0;
}

PG_FUNCTION_INFO_V1(lj_reset_statements);

Datum
lj_reset_statements(PG_FUNCTION_ARGS)
{
	LjBoard *board = lj_board_open();

	for (int i = 0; board != NULL && i < LJ_STATEMENT_SETS; i++)
	{
		SpinLockAcquire(&board->statements[i].mutex);
		board->statements[i].count = 0;
		SpinLockRelease(&board->statements[i].mutex);
	}
	PG_RETURN_VOID();
}

/*
 * Work that runs as another role, as in a SECURITY DEFINER function, shows only its
 * phase. The OID of another database's relation would name a wrong one here, or none.
 */
static void
add_progress(ReturnSetInfo *result, const LjPost *post)
{
	const LjActivity *activity = &post->activity;
	double total = Min(activity->total, (double) (PG_INT64_MAX / 2));
	Datum values[] = {Int32GetDatum(post->pid),
					  CStringGetTextDatum(lj_phase_name(activity->phase)),
					  ObjectIdGetDatum(activity->relid),
					  UInt64GetDatum(activity->rows),
					  Int64GetDatum((int64) total),
					  UInt64GetDatum(activity->requests)};
	bool nulls[lengthof(values)] = {[2] = !OidIsValid(activity->relid) ||
										  post->database != MyDatabaseId,
									[4] = total < 1 || total < (double) activity->rows};

	if (!may_see(activity->role))
		for (size_t i = 2; i < lengthof(values); i++)
			nulls[i] = true;
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(lj_read_progress);

Datum
lj_read_progress(PG_FUNCTION_ARGS)
{
	LjBoard *board = lj_board_open();

	InitMaterializedSRF(fcinfo, 0);
	for (uint32 i = 0; board != NULL && i < ProcGlobal->allProcCount; i++)
	{
		LjPost post;

		SpinLockAcquire(&board->posts[i].mutex);
		post = board->posts[i];
		SpinLockRelease(&board->posts[i].mutex);
		if (post.activity.phase != LJ_PHASE_NONE && may_see(post.activity.user))
			add_progress((ReturnSetInfo *) fcinfo->resultinfo, &post);
	}
	return (Datum) 0;
}
