/*
 * own_writes.c
 *		Keeps track of the relations that this transaction has written, or is writing.
 *
 * Every write advances lj_write_count, and a lookup that has seen the present count has
 * nothing to ask here.  Writes are noted by statement: all of them pass through the
 * executor, COPY or TRUNCATE, also those of triggers and foreign keys.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "parser/parsetree.h"
#include "tcop/utility.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/catalog/citus.h"
#include "named/freshness/own_writes.h"
#include "source/write_guard.h"

typedef struct Write
{
	Oid relid;
	uint64 author;
	uint64 count; /* at the latest such write */
} Write;

/* A statement that is writing. */
typedef struct Writer
{
	struct Writer *outer;
	List *relids;
	CommandId command;
} Writer;

uint64 lj_write_author = 0;

static List *writes; /* in TopTransactionContext */
static Writer *innermost;
static CommandId next_command; /* the first that sees those */

/* What ran before the library was loaded has left only its locks. */
static bool loaded_in_transaction;

/* The client's statement in which a write was under way that we see no end of, or 0. */
static TimestampTz unseen_statement;

static const List *starting; /* the range table that the executor is about to check */

static void
note_write(Oid relid, uint64 author)
{
	Write *write = NULL;
	ListCell *cell;

	foreach(cell, writes)
		if (((Write *) lfirst(cell))->relid == relid &&
			((Write *) lfirst(cell))->author == author)
			write = lfirst(cell);
	if (write == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);

		write = palloc(sizeof(Write));
		writes = lappend(writes, write);
		MemoryContextSwitchTo(old);
	}
	*write = (Write){relid, author, ++lj_write_count};
}

/* For a simple lookup, which its functions write without a statement. */
void
lj_note_write(Oid relid)
{
	note_write(relid, 0);
}

static void
note_writes(const List *relids, uint64 author, CommandId command)
{
	foreach_oid(relid, relids)
		note_write(relid, author);
	next_command = Max(next_command, command + 1);
}

/*
 * The first command that sees all the writes that have ended.  An SQL function leaves the
 * counter at its last statement, so this may have to advance it.
 */
CommandId
lj_command_after_writes(void)
{
	if (GetCurrentCommandId(false) < next_command && !IsInParallelMode())
		CommandCounterIncrement();
	return Min(next_command, GetCurrentCommandId(false));
}

/* Any table of a foreign server may lie behind any other, as a view or by a trigger. */
static bool
affects(const LjNamed *lookup, Oid relid)
{
	const LjOrigin *origin = &lookup->origin;

	return (origin->fingerprint.needs.flags & LJ_NEEDS_UNKNOWN) ||
		   list_member_oid(origin->fingerprint.relids, relid) ||
		   list_member_oid(origin->fingerprint.parents, relid) ||
		   (origin->exposure != NIL &&
			SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)) &&
			lj_is_exposed(origin->exposure, lj_servers_of(lj_add_written(NIL, relid))));
}

/* Has its source been written since that count, other than through the lookup itself? */
bool
lj_was_written(LjNamed *lookup, uint64 since)
{
	foreach_ptr(const Write, write, writes)
		if (write->count > since && write->author != lookup->serial &&
			affects(lookup, write->relid))
			return true;
	return since == 0 && loaded_in_transaction && lj_origin_is_written(lookup);
}

LjWriteState
lj_write_state(LjNamed *lookup)
{
	LjWriteState state = LJ_NOT_WRITTEN;

	if (unseen_statement != 0 &&
		unseen_statement == GetCurrentStatementStartTimestamp() &&
		lj_origin_is_written(lookup))
		return LJ_BEING_WRITTEN;
	for (const Writer *writer = innermost; writer != NULL; writer = writer->outer)
		foreach_oid(relid, writer->relids)
		{
			if (!affects(lookup, relid))
				continue;
			if (GetActiveSnapshot()->curcid > writer->command)
				return LJ_BEING_WRITTEN;
			state = LJ_WRITTEN_UNSEEN;
		}
	return state;
}

/* A range table's relations that are locked for writing.  A shard stands for more. */
static List *
targets_in(const List *rtable)
{
	List *relids = NIL;

	foreach_ptr(const RangeTblEntry, rte, rtable)
	{
		Oid whole;

		if (rte->rellockmode != RowExclusiveLock)
			continue;
		relids = lappend_oid(relids, rte->relid);
		if (OidIsValid(whole = lj_citus_table_of(rte->relid)))
			relids = lappend_oid(relids, whole);
	}
	return relids;
}

/* Another extension's plan may write without a result relation. */
static List *
targets_of(const QueryDesc *query)
{
	const PlannedStmt *statement = query->plannedstmt;
	MemoryContext old = MemoryContextSwitchTo(query->estate->es_query_cxt);
	List *relids =
		statement->resultRelations == NIL ? targets_in(statement->rtable) : NIL;

	foreach_int(index, statement->resultRelations)
		relids = lappend_oid(relids, rt_fetch(index, statement->rtable)->relid);
	MemoryContextSwitchTo(old);
	return relids;
}

void
lj_own_writes_start(QueryDesc *query, int flags, ExecutorStart_hook_type next_start)
{
	starting = query->plannedstmt->rtable;
	next_start(query, flags);
	starting = NIL;
}

/*
 * An extension whose utility hook comes before ours may run a COPY itself.  All that we
 * see of that is its check of rights, and so we cannot tell when its triggers have ended.
 */
void
lj_own_writes_see_check(const List *rtable)
{
	List *relids = rtable != starting ? targets_in(rtable) : NIL;

	starting = NIL;
	if (relids != NIL &&
		(innermost == NULL || !list_member_oid(innermost->relids, linitial_oid(relids))))
	{
		Relation table = table_open(linitial_oid(relids), AccessShareLock);

		note_writes(relids, 0, GetCurrentCommandId(false));
		if (table->trigdesc != NULL)
			unseen_statement = GetCurrentStatementStartTimestamp();
		table_close(table, NoLock);
	}
}

static void
begin_writer(Writer *writer, List *relids, CommandId command)
{
	*writer = (Writer){innermost, relids, command};
	innermost = writer;
	lj_write_count++;
}

/* The statements that it runs in turn are no lookup's own. */
void
lj_own_writes_run(LJ_RUN_PARAMETERS, ExecutorRun_hook_type next_run)
{
	List *relids = targets_of(query);
	uint64 author = lj_write_author;
	Writer writer;

	if (relids == NIL)
	{
		next_run(LJ_RUN_ARGUMENTS);
		return;
	}
	begin_writer(&writer, relids, query->estate->es_output_cid);
	lj_write_author = 0;
	PG_TRY();
	{
		next_run(LJ_RUN_ARGUMENTS);
	}
	PG_FINALLY();
	{
		innermost = writer.outer;
	}
	PG_END_TRY();
	lj_write_author = author;
}

/*
 * This hook is reached even by the statement that loads the library.  What remains to run
 * are the AFTER triggers, and before them the rest of any WITH query that writes.
 */
void
lj_own_writes_finish(QueryDesc *query, ExecutorFinish_hook_type next_finish)
{
	List *relids = targets_of(query);
	uint64 author = lj_write_author;
	Writer writer;

	if (relids != NIL)
	{
		lj_write_author = 0;
		note_writes(relids, author, query->estate->es_output_cid);
	}
	if (!query->plannedstmt->hasModifyingCTE)
	{
		next_finish(query);
		return;
	}
	begin_writer(&writer, relids, query->estate->es_output_cid);
	PG_TRY();
	{
		next_finish(query);
	}
	PG_FINALLY();
	{
		innermost = writer.outer;
	}
	PG_END_TRY();
	note_writes(relids, author, writer.command);
}

/*
 * Adds the tables that a TRUNCATE may have reached from these.  One whose file is new in
 * this transaction is emptied in place, and so its fingerprint stays the same.
 */
static List *
add_truncated(List *relids, const TruncateStmt *command)
{
	for (int i = 0; i < list_length(relids); i++)
	{
		Oid relid = list_nth_oid(relids, i);

		relids = list_concat_unique_oid(relids, find_inheritance_children(relid, NoLock));
		if (command->behavior == DROP_CASCADE)
			relids = list_concat_unique_oid(
				relids, heap_truncate_find_FKs(list_make1_oid(relid)));
	}
	return relids;
}

void
lj_own_writes_utility(LJ_UTILITY_PARAMETERS, ProcessUtility_hook_type next_utility)
{
	List *relids = lj_targets_of_utility(statement->utilityStmt);
	Writer writer;

	if (relids == NIL)
	{
		next_utility(LJ_UTILITY_ARGUMENTS);
		return;
	}
	begin_writer(&writer, relids, GetCurrentCommandId(false));
	PG_TRY();
	{
		next_utility(LJ_UTILITY_ARGUMENTS);
	}
	PG_FINALLY();
	{
		innermost = writer.outer;
	}
	PG_END_TRY();
	if (IsA(statement->utilityStmt, TruncateStmt))
		writer.relids = add_truncated(relids, (TruncateStmt *) statement->utilityStmt);
	note_writes(writer.relids, 0, writer.command);
}

static void
transaction_event(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		return;
	writes = NIL;
	next_command = FirstCommandId;
	loaded_in_transaction = false;
}

void
lj_own_writes_init(void)
{
	LOCAL_FCINFO(call, 0);

	loaded_in_transaction = IsTransactionState();
	if (DatumGetInt32(pg_trigger_depth(call)) > 0)
		unseen_statement = GetCurrentStatementStartTimestamp();
	RegisterXactCallback(transaction_event, NULL);
}
