/*
 * attempt.c
 *		Runs work that may fail without failing the statement.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "safety/statement.h"
#include "source/attempt.h"

/*
 * Every extension has to follow a subtransaction.  One that is taking a statement's rows
 * may be unable to, with its connections in the middle of a COPY.
 */
bool
lj_may_attempt(void)
{
	return !IsInParallelMode() && !lj_sends_to_extension();
}

/* In a subtransaction.  Returns its error, or NULL. */
ErrorData *
lj_attempt(void (*work)(void *arg), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		work(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return error;
}
