/*
 * attempt.c
 *		Runs work that may fail without failing the statement.
 */
#include "postgres.h"

#include "access/xact.h"
#include "nodes/nodeFuncs.h"
#include "utils/resowner.h"

#include "safety/expression.h"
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

/*
 * For work that the statement might never have come to.  Returns false if it has failed,
 * or could and may not be tried.  A cancel is not taken for a failure.
 */
bool
lj_try_ahead(void (*work)(void *arg), void *arg, bool can_fail)
{
	ErrorData *error;

	if (!can_fail)
	{
		work(arg);
		return true;
	}
	if (!lj_may_attempt())
		return false;
	error = lj_attempt(work, arg);
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error == NULL;
}

static bool
find_failure(Node *node, void *unused)
{
	if (node == NULL || IsA(node, RangeTblRef))
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_failure, NULL, 0);
	return (!IsA(node, FromExpr) && !IsA(node, JoinExpr) && lj_node_can_fail(node)) ||
		   expression_tree_walker(node, find_failure, NULL);
}

/* As lj_can_fail(), where there may be Queries and join trees among the expressions. */
bool
lj_query_can_fail(void *tree)
{
	return find_failure(tree, NULL);
}
