/*
 * quiet.c
 *		Keeps guesses from running anybody's code, and from raising errors or notices.
 *
 * A plan does not show all that it runs.  Reading a value checks its domain, to_json()
 * calls a type's cast, and planning an expression calls its immutable functions.  That
 * code would run a second time, and with the rights of whoever is doing the lookup, who
 * may be the owner of a SECURITY DEFINER function.  So while we look, the server's hooks
 * raise an error for it, which ends the look.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "correlated/loops/quiet.h"
#include "safety/expression.h"
#include "source/attempt.h"

bool lj_is_quiet;

static bool holds_notices;
static uint64 held_notices;

/* The work is to catch its own errors.  Its notices are the statement's to send. */
void
lj_run_quietly(void (*work)(void *arg), void *arg)
{
	int level = NewGUCNestLevel();

	Assert(!lj_is_quiet);
	set_config_option("client_min_messages", "error", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	lj_is_quiet = true;
	PG_TRY();
	{
		work(arg);
	}
	PG_FINALLY();
	{
		lj_is_quiet = false;
	}
	PG_END_TRY();
	AtEOXact_GUC(true, level);
}

static void
refuse(Oid function)
{
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("function %u cannot be called to look at the coming rows", function));
}

/* For any function that is about to be called.  Only a superuser can add one in C. */
void
lj_refuse_user_code(Oid function)
{
	Oid language =
		GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function));

	if (function >= FirstNormalObjectId && language != ClanguageId &&
		language != INTERNALlanguageId)
		refuse(function);
}

/*
 * For a function in an expression.  Some stable ones have effects: table_to_xml() runs a
 * query, and txid_current() assigns an ID.
 */
void
lj_refuse_effects(Oid function)
{
	if (!lj_function_is_immutable(function) &&
		(!lj_function_may_repeat(function) || function >= FirstNormalObjectId ||
		 get_func_rettype(function) == XMLOID ||
		 func_parallel(function) == PROPARALLEL_UNSAFE))
		refuse(function);
}

/*
 * As lj_try_ahead(), for work that asks other servers.  A remote statement_timeout is the
 * work's own failure, and any other cancel is not.
 */
bool
lj_try_remotely(void (*work)(void *arg), void *arg)
{
	ErrorData *error;

	if (!lj_may_attempt())
		return false;
	error = lj_attempt(work, arg);
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED &&
		(error->context == NULL || strstr(error->context, "remote SQL command") == NULL))
		ReThrowError(error);
	return error == NULL;
}

/*
 * Sends none of some work's notices and warnings, and returns whether there were any. The
 * server's hook hears only of messages that are to be logged.
 */
bool
lj_run_without_notices(void (*work)(void *arg), void *arg)
{
	int level = NewGUCNestLevel();
	bool held_before = holds_notices;
	uint64 count = held_notices;

	if (log_min_messages > INFO || log_min_messages == LOG)
		set_config_option("log_min_messages", "info", PGC_SUSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	holds_notices = true;
	PG_TRY();
	{
		work(arg);
	}
	PG_FINALLY();
	{
		holds_notices = held_before;
	}
	PG_END_TRY();
	AtEOXact_GUC(true, level);
	return held_notices != count;
}

/* For any message that is about to be logged. */
void
lj_hold_notice(ErrorData *message)
{
	if (!holds_notices || message->elevel < INFO || message->elevel >= ERROR)
		return;
	message->output_to_server = message->output_to_client = false;
	held_notices++;
}
