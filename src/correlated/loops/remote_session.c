/*
 * remote_session.c
 *		Tells for how long a postgres_fdw server is sure to give the same answers.
 *
 * A transaction has one remote snapshot for each user mapping.  So what it reads of a
 * plain table changes only by what is done over that same connection.  That may be a
 * write to any of the server's tables, since a trigger can pass it on, or the reading of
 * a view that has effects.  Any other connection's writes, dblink's too, stay hidden.
 *
 * A session's "stamp" changes as such a statement starts, and there is none while that is
 * under way.  A stamp never comes back.  What a relation is, is not asked until a stamp
 * is: up to then it is a suspect.  A rollback is for the owner of the rows to notice.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "foreign/fdwapi.h"
#include "parser/parsetree.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "correlated/loops/quiet.h"
#include "correlated/loops/remote_session.h"
#include "pgfdw/pgfdw.h"
#include "source/write_guard.h"

typedef struct Session
{
	Oid server;
	Oid user;
	uint64 stamp;
	const LjRunning *disturber; /* the outermost that is under way, or NULL */
	List *tables;				/* LjRemoteTables, learnt in this transaction */
	List *suspects;				/* OIDs */
	List *unrouted; /* partitioned tables that have no partition on this server */
} Session;

/* A run of a SELECT that has taken longer than this.  Its statement may be gone. */
#define SLOW_SECONDS 0.1

typedef struct SlowRun
{
	const PlannedStmt *statement;
	double seconds;
} SlowRun;

static SlowRun slow_runs[8];
static uint32 nslow_runs;

/*
 * After a change here, or a failure there, so many calls pass before the server is asked
 * again.
 */
#define PAUSE_CALLS 28

#define QUERY_TEXT "lookupjoin request for a lock timeout"

typedef struct Examination
{
	Session *session;
	const List *relids; /* that are about to be read */
	Snapshot snapshot;
} Examination;

static int paused;

static MemoryContext context;
static List *sessions;
static bool catalog_has_changed;
static bool partitions_may_differ;

static uint64 serial; /* of the latest stamp */

/* The client's statement that has loaded the library.  We have not seen it start. */
static TimestampTz unseen_statement;

static LjRemoteTable *
find_table(const Session *session, Oid relid)
{
	foreach_ptr(LjRemoteTable, table, session->tables)
		if (table->relid == relid)
			return table;
	return NULL;
}

static void
add_oid(List **list, Oid oid)
{
	MemoryContext old = MemoryContextSwitchTo(context);

	*list = list_append_unique_oid(*list, oid);
	MemoryContextSwitchTo(old);
}

static bool
reaches(const Session *session, Oid target)
{
	return list_member_oid(lj_servers_of(lj_add_written(NIL, target)), session->server);
}

/* A loop may write a table of many partitions on every turn. */
static bool
writes_there(Session *session, const RangeTblEntry *target)
{
	if (target->relkind == RELKIND_FOREIGN_TABLE)
		return GetForeignServerIdByRelId(target->relid) == session->server;
	if (target->relkind != RELKIND_PARTITIONED_TABLE ||
		list_member_oid(session->unrouted, target->relid))
		return false;
	if (reaches(session, target->relid))
		return true;
	add_oid(&session->unrouted, target->relid);
	return false;
}

/* A function that is said to be stable may call one that writes. */
bool
lj_may_have_effects(const LjRemoteTable *table)
{
	return table->why_unrepeatable != NULL || table->runs_user_code;
}

static bool
read_has_effects(Session *session, Oid relid)
{
	const LjRemoteTable *table = find_table(session, relid);

	if (table == NULL && GetForeignServerIdByRelId(relid) == session->server)
		add_oid(&session->suspects, relid);
	return table != NULL && lj_may_have_effects(table);
}

/* A command that is running has its targets as its relationOids.  ANALYZE has none. */
static bool
disturbs(Session *session, const LjRunning *run)
{
	const PlannedStmt *statement = run->query->plannedstmt;

	if (statement->commandType == CMD_UTILITY)
	{
		foreach_oid(target, statement->relationOids)
			if (reaches(session, target))
				return true;
		return IsA(statement->utilityStmt, VacuumStmt);
	}
	foreach_int(index, statement->resultRelations)
		if (writes_there(session, rt_fetch(index, statement->rtable)))
			return true;
	foreach_ptr(const RangeTblEntry, rte, statement->rtable)
		if (rte->rtekind == RTE_RELATION && rte->relkind == RELKIND_FOREIGN_TABLE &&
			read_has_effects(session, rte->relid))
			return true;
	return false;
}

/* Of the statements that disturb a session, the outermost is the last to end. */
static void
judge_all(Session *session)
{
	session->stamp = ++serial;
	for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
		if (disturbs(session, run))
			session->disturber = run;
}

/* For a statement that could reach a foreign server.  It must leave, after an error too.
 */
void
lj_statement_enter(const LjRunning *run)
{
	foreach_ptr(Session, session, catalog_has_changed ? NIL : sessions)
	{
		if (partitions_may_differ)
			list_free(session->unrouted);
		session->unrouted = partitions_may_differ ? NIL : session->unrouted;
		if (session->disturber != NULL || !disturbs(session, run))
			continue;
		session->stamp = ++serial;
		session->disturber = run;
	}
	partitions_may_differ = false;
}

void
lj_statement_leave(const LjRunning *run)
{
	foreach_ptr(Session, session, sessions)
		if (session->disturber == run)
			session->disturber = NULL;
}

/* For a run that has ended. */
void
lj_note_run_time(const PlannedStmt *statement, instr_time started)
{
	double seconds = lj_seconds_since(started);

	if (seconds > SLOW_SECONDS)
		slow_runs[nslow_runs++ % lengthof(slow_runs)] = (SlowRun){statement, seconds};
}

/* What a cursor's slow fetches have taken lately. */
double
lj_seconds_taken_by(const PlannedStmt *statement)
{
	double seconds = 0;

	for (int i = 0; i < lengthof(slow_runs); i++)
		seconds += slow_runs[i].statement == statement ? slow_runs[i].seconds : 0;
	return seconds;
}

static Session *
find_session(Oid server, Oid user)
{
	foreach_ptr(Session, session, catalog_has_changed ? NIL : sessions)
		if (session->server == server && session->user == user)
			return session;
	return NULL;
}

/* Is it known that this user has a connection to a server, and a transaction there? */
bool
lj_is_in_session(Oid server, Oid user)
{
	const Session *session = find_session(server, user);

	return session != NULL && session->tables != NIL;
}

static Session *
begin_session(Oid server, Oid user)
{
	Session *session;
	MemoryContext old;

	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "lookupjoin remote sessions",
										ALLOCSET_SMALL_SIZES);
	old = MemoryContextSwitchTo(context);
	session = palloc(sizeof(Session));
	*session = (Session){server, user};
	MemoryContextSwitchTo(old);
	judge_all(session);
	MemoryContextSwitchTo(context);
	sessions = lappend(sessions, session);
	MemoryContextSwitchTo(old);
	return session;
}

/* A suspect that turns out to have effects may have had them. */
static void
examine_suspects(Session *session, Snapshot snapshot)
{
	List *inquiries = NIL;
	bool has_effects = false;

	foreach_oid(relid, session->suspects)
	{
		inquiries = lappend(inquiries, lj_make_inquiry(relid, session->user));
		((LjInquiry *) llast(inquiries))->must_be_fresh = true;
	}
	lj_learn_remote_tables(inquiries, snapshot);
	foreach_ptr(LjInquiry, inquiry, inquiries)
	{
		Size size =
			sizeof(LjRemoteTable) + inquiry->answer->ncolumns * sizeof(LjRemoteColumn);
		MemoryContext old = MemoryContextSwitchTo(context);

		has_effects |= lj_may_have_effects(inquiry->answer);
		session->stamp = has_effects ? ++serial : session->stamp;
		session->tables =
			lappend(session->tables, memcpy(palloc(size), inquiry->answer, size));
		session->suspects = list_delete_oid(session->suspects, inquiry->relid);
		MemoryContextSwitchTo(old);
	}
	if (has_effects)
		judge_all(session);
}

static bool
ignore_row(void *arg, Datum *values, bool *nulls)
{
	return true;
}

static void
set_lock_timeout(const Examination *examination, const char *value)
{
	const char *sql = psprintf("SELECT set_config('lock_timeout', %s, true)", value);

	lj_plan_run_each(lj_plan_remote_sql(linitial_oid(examination->relids),
										examination->session->user, sql,
										list_make1_oid(TEXTOID)),
					 QUERY_TEXT, examination->snapshot, 1, ignore_row, NULL);
}

/*
 * The catalog's answer waits for a table's lock, which must not hold up code that spares
 * it.
 */
static void
examine(void *arg)
{
	const Examination *examination = arg;
	bool has_others =
		list_difference_oid(examination->session->suspects, examination->relids) != NIL;

	if (has_others)
		set_lock_timeout(examination, "'10ms'");
	examine_suspects(examination->session, examination->snapshot);
	if (has_others)
		set_lock_timeout(examination, "NULL");
}

/*
 * For a scan of some tables that is about to be sent: the stamp of its rows, or 0 if they
 * may not be kept.  Also lists what is known of the tables, which is good until the next
 * call.  This may ask the server, and so fixes the remote snapshot as the scan would.
 */
uint64
lj_session_stamp(Oid server, Oid user, const List *relids, Snapshot snapshot,
				 List **tables)
{
	Session *session = find_session(server, user);

	if (unseen_statement == GetCurrentStatementStartTimestamp())
		return 0;
	if (catalog_has_changed)
	{
		lj_end_remote_sessions();
		paused = PAUSE_CALLS;
	}
	if (paused > 0)
	{
		paused--;
		return 0;
	}
	if (session == NULL)
		session = begin_session(server, user);
	if (session->disturber != NULL)
		return 0;
	foreach_oid(relid, relids)
		read_has_effects(session, relid);
	if (session->suspects != NIL &&
		!lj_try_remotely(examine, &(Examination){session, relids, snapshot}))
	{
		paused = PAUSE_CALLS;
		return 0;
	}
	foreach_oid(relid, relids)
	{
		*tables = lappend(*tables, find_table(session, relid));
		if (!((LjRemoteTable *) llast(*tables))->is_table)
			return 0;
	}
	return catalog_has_changed || session->disturber != NULL ? 0 : session->stamp;
}

/* With the transaction. */
void
lj_end_remote_sessions(void)
{
	if (context != NULL)
		MemoryContextReset(context);
	sessions = NIL;
	paused = 0;
	memset(slow_runs, 0, sizeof(slow_runs));
	catalog_has_changed = false;
}

static void
relation_changed(Datum unused, Oid relid)
{
	partitions_may_differ = true;
	foreach_ptr(const Session, session, sessions)
		catalog_has_changed |= !OidIsValid(relid) || find_table(session, relid) != NULL ||
							   list_member_oid(session->suspects, relid);
}

static void
server_changed(Datum unused, int cache, uint32 hash)
{
	catalog_has_changed |= sessions != NIL;
}

void
lj_remote_sessions_init(void)
{
	if (ActivePortal != NULL && ActivePortal->commandTag != CMDTAG_LOAD)
		unseen_statement = GetCurrentStatementStartTimestamp();
	CacheRegisterRelcacheCallback(relation_changed, (Datum) 0);
	CacheRegisterSyscacheCallback(FOREIGNSERVEROID, server_changed, (Datum) 0);
	CacheRegisterSyscacheCallback(USERMAPPINGOID, server_changed, (Datum) 0);
}
