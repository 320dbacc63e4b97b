/*
 * guard.c
 *		Keeps a join's requests from seeing writes that its statement must not see.
 *
 * A request to a local table runs under the statement's snapshot.  One to a foreign table
 * opens a new remote cursor, which sees whatever this transaction has written there since
 * the join began.  If the statement itself writes, the join runs as once.
 *
 * Other writes come from volatile functions, triggers, and statements between the fetches
 * of a cursor.  No one can foresee those, and most such joins never meet one.  So we
 * watch for them instead: just before a statement starts that writes a foreign table,
 * each open join that could see it takes a copy of its lookup side.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "join/node.h"

/* A call of ExecutorRun that has not returned. */
typedef struct Run
{
	struct Run *outer;
	QueryDesc *query;
	bool suspendable; /* will it return before the statement's last row? */
} Run;

/* After an error the node is gone, and its resource owner is the last to tell us. */
typedef struct Watch
{
	LjNode *node;
	ResourceOwner owner;
	Oid user; /* as the join was first run */
	char search_path[FLEXIBLE_ARRAY_MEMBER];
} Watch;

static Run *innermost_run;
static List *watches; /* in TopMemoryContext */

static ExecutorStart_hook_type previous_start;
static ExecutorRun_hook_type previous_run;
static ProcessUtility_hook_type previous_utility;

/*
 * Is the node's statement being run a few rows at a time?  If we cannot tell, it may be.
 */
bool
lj_guard_is_suspendable(const LjNode *node)
{
	for (Run *run = innermost_run; run != NULL; run = run->outer)
		if (run->query->estate == lj_node_estate(node))
			return run->suspendable;
	return true;
}

/* Adds the foreign servers that a write to this table can reach. */
static List *
add_servers(List *servers, Oid relid)
{
	ListCell *cell;

	if (!OidIsValid(relid))
		return servers;
	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			servers = list_append_unique_oid(servers,
											 GetForeignTable(lfirst_oid(cell))->serverid);
	return servers;
}

static List *
servers_written_by(const PlannedStmt *statement)
{
	List *servers = NIL;
	ListCell *cell;

	foreach(cell, statement->resultRelations)
		servers =
			add_servers(servers, rt_fetch(lfirst_int(cell), statement->rtable)->relid);
	return servers;
}

static bool
sees_any(const LjNode *node, List *servers)
{
	ListCell *cell;

	foreach(cell, servers)
		if (lj_source_sees_writes(node->source, lfirst_oid(cell)))
			return true;
	return false;
}

/*
 * Would the node's requests see the writes of its own statement, or of those around it?
 */
bool
lj_guard_sees_writes(const LjNode *node, bool outer_statements)
{
	if (!node->source->foreign)
		return false;
	for (Run *run = outer_statements ? innermost_run : NULL; run != NULL;
		 run = run->outer)
		if (sees_any(node, servers_written_by(run->query->plannedstmt)))
			return true;
	return sees_any(node, servers_written_by(lj_node_estate(node)->es_plannedstmt));
}

void
lj_guard_watch(LjNode *node)
{
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
	Size path_size = strlen(namespace_search_path) + 1;
	Watch *watch = palloc(sizeof(Watch) + path_size);

	watch->node = node;
	watch->owner = node->owner;
	watch->user = GetUserId();
	memcpy(watch->search_path, namespace_search_path, path_size);
	watches = lappend(watches, watch);
	MemoryContextSwitchTo(old);
}

static void
drop_watches(const LjNode *node, ResourceOwner owner)
{
	ListCell *cell;

	foreach(cell, watches)
	{
		Watch *watch = lfirst(cell);

		if (watch->node == node || watch->owner == owner)
		{
			watches = foreach_delete_current(watches, cell);
			pfree(watch);
		}
	}
}

void
lj_guard_unwatch(LjNode *node)
{
	drop_watches(node, NULL);
}

static void
on_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	drop_watches(NULL, CurrentResourceOwner);
}

static Watch *
find_exposed_join(List *servers)
{
	ListCell *cell;

	foreach(cell, watches)
	{
		Watch *watch = lfirst(cell);

		if (watch->node->frozen == NULL && sees_any(watch->node, servers))
			return watch;
	}
	return NULL;
}

/*
 * The copy runs the join's filters, which are its user's code, in the middle of a
 * statement that may be another user's.  Neither may gain the other's rights or change
 * its settings.
 */
static void
freeze_join(const Watch *watch)
{
	int guc_level = NewGUCNestLevel();
	int security_context;
	Oid writer;

	GetUserIdAndSecContext(&writer, &security_context);
	SetUserIdAndSecContext(watch->user, security_context | SECURITY_LOCAL_USERID_CHANGE |
											SECURITY_RESTRICTED_OPERATION);
	set_config_option("search_path", watch->search_path, PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	lj_source_freeze(watch->node);
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(writer, security_context);
}

static void
freeze_joins(List *servers)
{
	Watch *watch;

	/* Reading a lookup side may run statements, which change the list. */
	while ((watch = find_exposed_join(servers)) != NULL)
		freeze_join(watch);
}

static void
start_executor(QueryDesc *query, int eflags)
{
	if (watches != NIL && !(eflags & EXEC_FLAG_EXPLAIN_ONLY))
		freeze_joins(servers_written_by(query->plannedstmt));
	(previous_start ? previous_start : standard_ExecutorStart)(query, eflags);
}

static void
run_executor(LJ_RUN_PARAMETERS)
{
	Run run = {innermost_run, query, count != 0};

	innermost_run = &run;
	PG_TRY();
	{
		(previous_run ? previous_run : standard_ExecutorRun)(LJ_RUN_ARGUMENTS);
	}
	PG_FINALLY();
	{
		innermost_run = run.outer;
	}
	PG_END_TRY();
}

/* COPY FROM and TRUNCATE write without an executor. */
static List *
servers_written_by_utility(Node *statement)
{
	List *tables = NIL;
	List *servers = NIL;
	ListCell *cell;

	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->is_from)
		tables = list_make1(((CopyStmt *) statement)->relation);
	else if (IsA(statement, TruncateStmt))
		tables = ((TruncateStmt *) statement)->relations;
	foreach(cell, tables)
		servers = add_servers(servers, RangeVarGetRelid(lfirst(cell), NoLock, true));
	return servers;
}

static void
run_utility(PlannedStmt *statement, const char *text, bool read_only,
			ProcessUtilityContext context, ParamListInfo params,
			QueryEnvironment *environment, DestReceiver *destination,
			QueryCompletion *completion)
{
	if (watches != NIL)
		freeze_joins(servers_written_by_utility(statement->utilityStmt));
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
