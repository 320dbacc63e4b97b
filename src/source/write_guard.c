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
 * scan or join that could see it "preserves" the rows that it will need, by getting them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "source/wrapper.h"
#include "source/write_guard.h"

/* After an error its statement is gone, and the resource owner is the last to tell us. */
typedef struct Watch
{
	LjGuarded guarded;
	uint64 write; /* the latest that it has preserved its rows for */
	Oid user;	  /* as it was first run */
	char search_path[FLEXIBLE_ARRAY_MEMBER];
} Watch;

static List *watches; /* in TopMemoryContext */
static uint64 writes;

/* Adds the foreign tables that a write to this table can reach. */
List *
lj_add_written(List *tables, Oid relid)
{
	if (!OidIsValid(relid))
		return tables;
	foreach_oid(member, find_all_inheritors(relid, NoLock, NULL))
		if (get_rel_relkind(member) == RELKIND_FOREIGN_TABLE &&
			!lj_wrapper_of(member)->writes_here)
			tables = lappend_oid(tables, member);
	return tables;
}

List *
lj_servers_of(const List *tables)
{
	List *servers = NIL;

	foreach_oid(relid, tables)
		servers = list_append_unique_oid(servers, GetForeignServerIdByRelId(relid));
	return servers;
}

List *
lj_tables_written_by(const PlannedStmt *statement)
{
	List *tables = NIL;

	foreach_int(index, statement->resultRelations)
		tables = lj_add_written(tables, rt_fetch(index, statement->rtable)->relid);
	return tables;
}

/* Would requests see a write to any of these servers? */
bool
lj_is_exposed(const List *exposure, const List *servers)
{
	foreach_oid(server, servers)
		if (list_member_oid(exposure, server) || list_member_oid(exposure, InvalidOid))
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
		for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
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
	foreach_ptr(Watch, watch, watches)
		if (watch->write != write && lj_is_exposed(watch->guarded.exposure, servers))
			return watch;
	return NULL;
}

/*
 * Preserving runs a join's filters, which are its user's code, in the middle of a
 * statement that may be another user's.  Neither may gain the other's rights or change
 * its settings.
 */
static void
preserve(const Watch *watch, const List *tables)
{
	int guc_level = NewGUCNestLevel();
	int security_context;
	Oid writer;

	GetUserIdAndSecContext(&writer, &security_context);
	SetUserIdAndSecContext(watch->user, security_context | SECURITY_LOCAL_USERID_CHANGE |
											SECURITY_RESTRICTED_OPERATION);
	set_config_option("search_path", watch->search_path, PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	watch->guarded.preserve(watch->guarded.arg, tables);
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(writer, security_context);
}

static void
preserve_exposed(const List *tables)
{
	List *servers = lj_servers_of(tables);
	uint64 write = ++writes;
	Watch *watch;

	/* Reading a lookup side may run statements, which change the list. */
	while ((watch = find_exposed(servers, write)) != NULL)
	{
		watch->write = write;
		preserve(watch, tables);
	}
}

/* For a statement that is about to start. */
void
lj_guard_before_start(const PlannedStmt *statement)
{
	if (watches != NIL)
		preserve_exposed(lj_tables_written_by(statement));
}

void
lj_guard_before_utility(Node *command)
{
	List *tables = NIL;

	if (watches == NIL)
		return;
	foreach_oid(relid, lj_targets_of_utility(command))
		tables = lj_add_written(tables, relid);
	preserve_exposed(tables);
}

/*
 * For a statement that has returned its last row.  It makes no more requests, unless it
 * can be run again or has a CTE that writes, which goes on afterwards.
 */
void
lj_guard_after_last_row(const QueryDesc *query)
{
	if (!query->plannedstmt->hasModifyingCTE &&
		!(query->estate->es_top_eflags & (EXEC_FLAG_REWIND | EXEC_FLAG_BACKWARD)))
		lj_guard_unwatch(query->estate);
}

void
lj_guard_init(void)
{

	RegisterResourceReleaseCallback(on_release, NULL);
}
