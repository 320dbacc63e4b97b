/*
 * savepoints.c
 *		Makes up for the remote savepoints that a scan which is not started leaves out.
 *
 * postgres_fdw makes a savepoint for the present subtransaction when a scan starts, but
 * not when an open one fetches.  So a FETCH in an EXCEPTION block may depend on the
 * savepoint of a lookup before it.  Without that, its error would leave the remote
 * transaction aborted, and the commit would lose its writes.  We therefore make the
 * savepoint before any other statement that reads that server is run.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "correlated/loops/savepoints.h"
#include "pgfdw/connection.h"
#include "pgfdw/pgfdw.h"

typedef struct Debt
{
	Oid server;
	Oid user;
	int level;		  /* of the subtransaction that its connection would have come to */
	bool is_standing; /* for every subtransaction? */
} Debt;

static List *debts; /* in TopTransactionContext */

/* It has just been started, and its own scans will make what they need. */
static const PlannedStmt *debtor;

static Debt *
find_debt(Oid server, Oid user)
{
	MemoryContext old;

	foreach_ptr(Debt, debt, debts)
		if (debt->server == server && debt->user == user)
			return debt;
	old = MemoryContextSwitchTo(TopTransactionContext);
	debts =
		lappend(debts, memcpy(palloc(sizeof(Debt)), &(Debt){server, user}, sizeof(Debt)));
	MemoryContextSwitchTo(old);
	return llast(debts);
}

/* For a scan that is not started with its statement. */
void
lj_owe_savepoint(const PlannedStmt *statement, Oid server, Oid user)
{
	debtor = statement;
	if (IsSubTransaction())
		find_debt(server, user)->level = GetCurrentTransactionNestLevel();
}

/* For rows that get() has fetched ahead.  We hear nothing of their use. */
void
lj_owe_all_savepoints(Oid server, Oid user)
{
	find_debt(server, user)->is_standing = true;
}

static int
level_of(const Debt *debt)
{
	return debt->is_standing ? GetCurrentTransactionNestLevel() : debt->level;
}

static void
pay(Debt *debt, Oid relid)
{
	const LjConnection *connection =
		lj_connection_for(GetUserMapping(debt->user, debt->server)->umid);

	if (connection == NULL || connection->depth < level_of(debt))
		lj_use_connection(relid, debt->user, GetActiveSnapshot());
	debt->level = 0;
}

/* For a statement that is about to be run. */
void
lj_make_owed_savepoints(const PlannedStmt *statement)
{
	bool is_debtor = statement == debtor;

	debtor = NULL;
	foreach_ptr(Debt, debt, is_debtor ? NIL : debts)
		foreach_ptr(const RangeTblEntry, rte, statement->rtable)
			if (level_of(debt) > 1 && rte->rtekind == RTE_RELATION &&
				rte->relkind == RELKIND_FOREIGN_TABLE &&
				GetForeignServerIdByRelId(rte->relid) == debt->server)
				pay(debt, rte->relid);
}

/* A subtransaction has ended or, at level 1, the transaction. */
void
lj_end_savepoints_level(int level)
{
	debtor = NULL;
	if (level == 1)
		debts = NIL;
	foreach_ptr(Debt, debt, debts)
		debt->level = Min(debt->level, level - 1);
}
