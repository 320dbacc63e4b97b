/*
 * begin.c
 *		Begins the remote transactions of several servers at the same time.
 *
 * postgres_fdw would wait for one after another.  We take only connections that are open
 * and idle.  One that fails or is interrupted is closed, as postgres_fdw would close it,
 * and the scan that needs it connects again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/fd.h"

#include "compat.h"
#include "pgfdw/connection.h"
#include "pgfdw/pgfdw.h"
#include "settings.h"
#include "source/source.h"

#define QUERY_TEXT "lookupjoin request for a remote transaction"

typedef struct Begin
{
	const LjLeaf *leaf;
	LjConnection *connection;
	bool sent;
	PGresult *answer;
} Begin;

static Oid
user_of(const LjLeaf *leaf)
{
	Oid user = lj_reading_user(leaf->query, linitial(leaf->query->rtable));

	return OidIsValid(user) ? user : GetUserId();
}

/*
 * Has postgres_fdw connect to a table's server, begin its transaction there, and receive
 * any rows that another scan is waiting for.
 */
void
lj_use_connection(Oid relid, Oid user, Snapshot snapshot)
{
	lj_plan_run_end(lj_plan_run_start(lj_plan_remote_sql(relid, user, "SELECT", NIL),
									  QUERY_TEXT, snapshot, NULL, false));
}

static bool
is_idle(const LjConnection *connection)
{
	return connection != NULL && connection->conn != NULL && connection->depth == 0 &&
		   lj_pq.transactionStatus(connection->conn) == PQTRANS_IDLE;
}

/* Fills in a Begin for each idle connection that the leaves use, and returns how many. */
static int
find_idle(const List *leaves, Begin *begins)
{
	List *connections = NIL;

	foreach_ptr(const LjLeaf, leaf, leaves)
	{
		LjConnection *connection;

		if (!leaf->plain || !leaf->wrapper->open_plans)
			continue;
		connection = lj_connection_for(
			GetUserMapping(user_of(leaf), GetForeignServerIdByRelId(leaf->relid))->umid);
		if (!is_idle(connection) || list_member_ptr(connections, connection))
			continue;
		begins[list_length(connections)] = (Begin){leaf, connection};
		connections = lappend(connections, connection);
	}
	return list_length(connections);
}

/*
 * The first is left to postgres_fdw, which then knows that it has remote transactions to
 * end.  An invalidation may close any idle connection up to there.
 */
static void
begin_all(Begin *begins, int count, Snapshot snapshot)
{
	const LjLeaf *first = begins[0].leaf;
	const char *sql =
		psprintf("START TRANSACTION ISOLATION LEVEL %s",
				 IsolationIsSerializable() ? "SERIALIZABLE" : "REPEATABLE READ");

	for (int i = 1; i < count; i++)
		begins[i].sent = is_idle(begins[i].connection) &&
						 lj_pq.sendQueryParams(begins[i].connection->conn, sql, 0, NULL,
											   NULL, NULL, NULL, 0);
	lj_use_connection(first->relid, user_of(first), snapshot);
	for (int i = 1; i < count; i++)
	{
		Begin *begin = &begins[i];

		if (!begin->sent || begin->connection->conn == NULL)
			continue;
		lj_connection_receive(begin->connection, &begin->answer);
		if (lj_pq.resultStatus(begin->answer) == PGRES_COMMAND_OK)
			begin->connection->depth = 1;
	}
}

/* For leaves that are about to be asked. */
void
lj_begin_remote_transactions(const List *leaves, Snapshot snapshot)
{
	Begin *begins;
	int count;

	if (list_length(leaves) < 2 || !lj_direct_remote_read)
		return;
	begins = palloc(list_length(leaves) * sizeof(Begin));
	count = find_idle(leaves, begins);
	if (count < 2)
		return;
	PG_TRY();
	{
		begin_all(begins, count, snapshot);
	}
	PG_FINALLY();
	{
		for (Begin *begin = begins; begin < begins + count; begin++)
		{
			lj_pq.clear(begin->answer);
			if (!begin->sent || begin->connection->conn == NULL ||
				begin->connection->depth > 0)
				continue;
			lj_pq.finish(begin->connection->conn);
			begin->connection->conn = NULL;
			ReleaseExternalFD();
		}
	}
	PG_END_TRY();
}
