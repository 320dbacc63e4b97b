/*
 * write_guard.c
 *		Keeps requests from seeing foreign writes that their statement must not see.
 *
 * A request to a local table runs under the statement's snapshot.  One to a foreign table
 * opens a new remote cursor, which sees whatever this transaction has written there since
 * the scan or join began.  Whether its own statement writes there is known at the start.
 *
 * Other writes come from volatile functions, triggers, and statements between the fetches
 * of a cursor.  No one can foresee those, and most joins never meet one.  So we watch for
 * them instead: just before a statement starts that writes a foreign table, each open
 * scan or join that could see it "freezes": it gets the rows that it has yet to ask for.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "source/wrapper.h"
#include "source/write_guard.h"

/* A call of ExecutorRun that has not returned. */
typedef struct Run
{
	struct Run *outer;
	QueryDesc *query;
	LjPace pace;
} Run;

/* After an error its statement is gone, and the resource owner is the last to tell us. */
typedef struct Watch
{
	LjGuarded guarded;
	uint64 write; /* the latest that it was frozen for */
	Oid user;	  /* as it was first run */
	char search_path[FLEXIBLE_ARRAY_MEMBER];
} Watch;

static Run *innermost_run;
static List *watches; /* in TopMemoryContext */
static uint64 writes;

static ExecutorStart_hook_type previous_start;
static ExecutorRun_hook_type previous_run;
static ProcessUtility_hook_type previous_utility;

/* If we cannot tell, it may be suspended. */
LjPace
lj_statement_pace(const EState *estate)
{
	for (Run *run = innermost_run; run != NULL; run = run->outer)
		if (run->query->estate == estate)
			return run->pace;
	return LJ_PACE_SUSPENDABLE;
}

/* Is it none of PostgreSQL's own, whichever of those it says it is? */
bool
lj_is_extensions_receiver(const DestReceiver *receiver)
{
	DestReceiver *model = CreateDestReceiver(receiver->mydest);
	bool differs = receiver->rDestroy != model->rDestroy;

	model->rDestroy(model);
	return differs;
}

/* Is any running statement sending its rows to such a receiver? */
bool
lj_feeds_an_extension(void)
{
	for (Run *run = innermost_run; run != NULL; run = run->outer)
		if (lj_is_extensions_receiver(run->query->dest))
			return true;
	return false;
}

/* For a statement that is starting.  Its plan may be a cached one, and stays as it is. */
void
lj_run_without_workers(EState *estate)
{
	PlannedStmt *copy = MemoryContextAlloc(estate->es_query_cxt, sizeof(PlannedStmt));

	*copy = *estate->es_plannedstmt;
	copy->parallelModeNeeded = false;
	estate->es_plannedstmt = copy;
}

/* Adds the foreign tables that a write to this table can reach. */
List *
lj_add_written(List *tables, Oid relid)
{
	ListCell *cell;

	if (!OidIsValid(relid))
		return tables;
	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE &&
			!lj_wrapper_of(lfirst_oid(cell))->writes_here)
			tables = lappend_oid(tables, lfirst_oid(cell));
	return tables;
}

List *
lj_servers_of(const List *tables)
{
	List *servers = NIL;
	ListCell *cell;

	foreach(cell, tables)
		servers =
			list_append_unique_oid(servers, GetForeignServerIdByRelId(lfirst_oid(cell)));
	return servers;
}

List *
lj_tables_written_by(const PlannedStmt *statement)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, statement->resultRelations)
		tables =
			lj_add_written(tables, rt_fetch(lfirst_int(cell), statement->rtable)->relid);
	return tables;
}

/* Would requests see a write to any of these servers? */
bool
lj_is_exposed(const List *exposure, const List *servers)
{
	ListCell *cell;

	foreach(cell, servers)
		if (list_member_oid(exposure, lfirst_oid(cell)) ||
			list_member_oid(exposure, InvalidOid))
			return true;
	return false;
}

/*
 * The foreign tables that may be written between two rows of a statement, by statements
 * that have already started: no watch will be told of those.
 */
List *
lj_pending_writes(const EState *estate)
{
	List *tables = lj_tables_written_by(estate->es_plannedstmt);

	if (lj_statement_pace(estate) == LJ_PACE_SUSPENDABLE)
		for (Run *run = innermost_run; run != NULL; run = run->outer)
			tables = list_concat(tables, lj_tables_written_by(run->query->plannedstmt));
	return tables;
}

void
lj_guard_watch(LjGuarded guarded)
{
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
	Size path_size = strlen(namespace_search_path) + 1;
	Watch *watch = palloc(sizeof(Watch) + path_size);

	*watch = (Watch){guarded, writes, GetUserId()};
	watch->guarded.exposure = list_copy(guarded.exposure);
	memcpy(watch->search_path, namespace_search_path, path_size);
	watches = lappend(watches, watch);
	MemoryContextSwitchTo(old);
}

/* Drops the watches that have this argument, executor or resource owner. */
void
lj_guard_unwatch(const void *subject)
{
	ListCell *cell;

	foreach(cell, watches)
	{
		Watch *watch = lfirst(cell);

		if (subject == watch->guarded.arg || subject == watch->guarded.estate ||
			subject == watch->guarded.owner)
		{
			watches = foreach_delete_current(watches, cell);
			list_free(watch->guarded.exposure);
			pfree(watch);
		}
	}
}

static void
on_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	lj_guard_unwatch(CurrentResourceOwner);
}

static Watch *
find_exposed(List *servers, uint64 write)
{
	ListCell *cell;

	foreach(cell, watches)
	{
		Watch *watch = lfirst(cell);

		if (watch->write != write && lj_is_exposed(watch->guarded.exposure, servers))
			return watch;
	}
	return NULL;
}

/*
 * Freezing runs a join's filters, which are its user's code, in the middle of a
 * statement that may be another user's.  Neither may gain the other's rights or change
 * its settings.
 */
static void
freeze(const Watch *watch, const List *tables)
{
	int guc_level = NewGUCNestLevel();
	int security_context;
	Oid writer;

	GetUserIdAndSecContext(&writer, &security_context);
	SetUserIdAndSecContext(watch->user, security_context | SECURITY_LOCAL_USERID_CHANGE |
											SECURITY_RESTRICTED_OPERATION);
	set_config_option("search_path", watch->search_path, PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	watch->guarded.freeze(watch->guarded.arg, tables);
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(writer, security_context);
}

static void
freeze_exposed(const List *tables)
{
	List *servers = lj_servers_of(tables);
	uint64 write = ++writes;
	Watch *watch;

	/* Reading a lookup side may run statements, which change the list. */
	while ((watch = find_exposed(servers, write)) != NULL)
	{
		watch->write = write;
		freeze(watch, tables);
	}
}

static void
start_executor(QueryDesc *query, int eflags)
{
	if (watches != NIL && !(eflags & EXEC_FLAG_EXPLAIN_ONLY))
		freeze_exposed(lj_tables_written_by(query->plannedstmt));
	(previous_start ? previous_start : standard_ExecutorStart)(query, eflags);
}

/* SPI goes on with no statement but a cursor's. */
static LjPace
pace_of(const QueryDesc *query, uint64 count)
{
	if (count == 0)
		return LJ_PACE_TO_END;
	if (query->dest->mydest == DestSPI &&
		(!ActivePortal || ActivePortal->queryDesc != query))
		return LJ_PACE_FIRST_ROWS;
	return LJ_PACE_SUSPENDABLE;
}

static void
run_executor(LJ_RUN_PARAMETERS)
{
	Run run = {innermost_run, query, pace_of(query, count)};
	PlannedStmt *planned = query->plannedstmt;

	innermost_run = &run;
	query->plannedstmt = query->estate->es_plannedstmt; /* see lj_run_without_workers() */
	PG_TRY();
	{
		(previous_run ? previous_run : standard_ExecutorRun)(LJ_RUN_ARGUMENTS);
	}
	PG_FINALLY();
	{
		innermost_run = run.outer;
		query->plannedstmt = planned;
	}
	PG_END_TRY();

	/* What remains are AFTER triggers, and the rest of any CTE that writes. */
	if (count == 0 && direction == ForwardScanDirection &&
		!query->plannedstmt->hasModifyingCTE &&
		!(query->estate->es_top_eflags & (EXEC_FLAG_REWIND | EXEC_FLAG_BACKWARD)))
		lj_guard_unwatch(query->estate);
}

/* COPY FROM and TRUNCATE write without an executor. */
static List *
tables_written_by_utility(Node *statement)
{
	List *names = NIL;
	List *tables = NIL;
	ListCell *cell;

	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->is_from)
		names = list_make1(((CopyStmt *) statement)->relation);
	else if (IsA(statement, TruncateStmt))
		names = ((TruncateStmt *) statement)->relations;
	foreach(cell, names)
		tables = lj_add_written(tables, RangeVarGetRelid(lfirst(cell), NoLock, true));
	return tables;
}

static void
run_utility(PlannedStmt *statement, const char *text, bool read_only,
			ProcessUtilityContext context, ParamListInfo params,
			QueryEnvironment *environment, DestReceiver *destination,
			QueryCompletion *completion)
{
	if (watches != NIL)
		freeze_exposed(tables_written_by_utility(statement->utilityStmt));
	(previous_utility ? previous_utility : standard_ProcessUtility)(
		statement, text, read_only, context, params, environment, destination,
		completion);
}

void
lj_guard_init(void)
{
	previous_start = ExecutorStart_hook;
	ExecutorStart_hook = start_executor;
	previous_run = ExecutorRun_hook;
	ExecutorRun_hook = run_executor;
	previous_utility = ProcessUtility_hook;
	ProcessUtility_hook = run_utility;
	RegisterResourceReleaseCallback(on_release, NULL);
}
