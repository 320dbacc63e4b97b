/*
 * write_batch.c
 *		Sends the rows of an UPDATE or DELETE to postgres_fdw's servers many at a time.
 *
 * The wrapper runs a prepared statement for each row, and waits for it.  We stand in for
 * its routines, collect the parameters of those runs, and have pipeline.c make them.  The
 * executor is told at once that a row has been written.  If it turns out to be gone, the
 * count is put right afterwards.  The caller knows that no code here could tell.
 *
 * All targets share one batch, so that each server gets its rows in the plan's order.  No
 * command is under way between two rows.  The batch is sent before any node of the plan
 * starts, since a remote cursor sees the writes that were made before it was opened.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "pgfdw/pgfdw.h"
#include "pgfdw/pipeline.h"
#include "pgfdw/write_batch.h"
#include "settings.h"
#include "source/filter/text_list.h"
#include "source/wrapper.h"

/* A batch's part of the memory limit.  libpq has a copy, whose room it never gives back.
 */
#define BATCH_SHARE 4
#define MOST_BATCH_BYTES (2 * 1024 * 1024)

/* The server is idle meanwhile, and may have a timeout for that. */
#define MOST_WAIT_MS 200

typedef struct Batch
{
	ModifyTableState *node;
	List *targets;		   /* the foreign ones */
	MemoryContext context; /* for the rows */
	int rows;
	TimestampTz begun;
} Batch;

typedef struct Column
{
	AttrNumber attnum;
	FmgrInfo output;
} Column;

typedef struct Target
{
	FdwRoutine routine; /* that the table has been given */
	const FdwRoutine *wrapper;
	Batch *batch;
	ResultRelInfo *table;
	const LjFdwModify *statement;
	LjConnection *connection;
	AttrNumber place_column; /* in the plan's rows */
	List *columns;			 /* for the parameters; the first is the row's ctid */
	bool needs_settings;	 /* to print some column as the server will read it? */
	int64 rows_batched;

	/* Of the targets that share a connection, the first keeps the rows for all. */
	struct Target *keeper;
	List *writes;
} Target;

static ExecProcNodeMtd modify_table;

static Target *
target_of(const ResultRelInfo *table)
{
	return (Target *) table->ri_FdwRoutine;
}

static void
send_batch(Batch *batch)
{
	EState *estate = batch->node->ps.state;
	MemoryContext old = MemoryContextSwitchTo(batch->context);

	foreach_ptr(Target, target, batch->targets)
	{
		if (target->writes == NIL)
			continue;
		if (!lj_connection_is_free(target->connection))
			lj_use_connection(RelationGetRelid(target->table->ri_RelationDesc),
							  lj_writing_user(target->table, estate),
							  estate->es_snapshot);
		batch->rows -= lj_run_writes(target->connection, target->writes);
		target->writes = NIL;
	}
	if (batch->node->canSetTag)
		estate->es_processed -= batch->rows;
	batch->rows = 0;
	MemoryContextSwitchTo(old);
	MemoryContextReset(batch->context);
}

static void
add_row(Target *target, TupleTableSlot *row, Datum place)
{
	int nparams = list_length(target->columns);
	MemoryContext old = MemoryContextSwitchTo(target->batch->context);
	LjRemoteWrite *write = palloc(sizeof(LjRemoteWrite) + nparams * sizeof(char *));
	int level = target->needs_settings ? lj_set_portable_output() : 0;

	*write = (LjRemoteWrite){target->statement, nparams};
	foreach_ptr(Column, column, target->columns)
	{
		bool isnull = false;
		Datum value =
			column->attnum > 0 ? slot_getattr(row, column->attnum, &isnull) : place;

		write->params[foreach_current_index(column)] =
			isnull ? NULL : OutputFunctionCall(&column->output, value);
	}
	if (target->needs_settings)
		AtEOXact_GUC(true, level);
	target->keeper->writes = lappend(target->keeper->writes, write);
	target->rows_batched++;
	if (target->batch->rows++ == 0)
		target->batch->begun = GetCurrentTimestamp();
	MemoryContextSwitchTo(old);
}

static bool
is_full(const Batch *batch)
{
	return batch->rows >= lj_batch_size ||
		   TimestampDifferenceExceeds(batch->begun, GetCurrentTimestamp(),
									  MOST_WAIT_MS) ||
		   MemoryContextMemAllocated(batch->context, false) >
			   Min(lj_join_memory_limit() / BATCH_SHARE, MOST_BATCH_BYTES);
}

/* The wrapper writes a table's first row, for which it prepares its statement. */
static TupleTableSlot *
write_row(EState *estate, ResultRelInfo *table, TupleTableSlot *row,
		  TupleTableSlot *plan_row)
{
	Target *target = target_of(table);
	bool isnull;
	Datum place = ExecGetJunkAttribute(plan_row, target->place_column, &isnull);
	bool is_left = isnull || target->statement->name == NULL;

	if (target->batch->rows > 0 && (is_left || is_full(target->batch)))
		send_batch(target->batch);
	if (is_left)
		return target->batch->node->operation == CMD_UPDATE
				   ? target->wrapper->ExecForeignUpdate(estate, table, row, plan_row)
				   : target->wrapper->ExecForeignDelete(estate, table, row, plan_row);
	add_row(target, row, place);
	return row;
}

static void
explain_writes(ModifyTableState *node, ResultRelInfo *table, List *items, int index,
			   ExplainState *es)
{
	const Target *target = target_of(table);

	target->wrapper->ExplainForeignModify(node, table, items, index, es);
	if (target->rows_batched > 0)
		ExplainPropertyInteger("Rows Sent in Batches", NULL, target->rows_batched, es);
}

static Batch *
batch_of(const EState *estate)
{
	foreach_ptr(const ResultRelInfo, table, estate->es_opened_result_relations)
		if (table->ri_FdwRoutine != NULL &&
			table->ri_FdwRoutine->ExecForeignUpdate == write_row)
			return target_of(table)->batch;
	elog(ERROR, "the statement has no batch of writes");
}

/* Without RETURNING, the node writes all of its rows in one call. */
static TupleTableSlot *
modify_and_send(PlanState *state)
{
	TupleTableSlot *none = modify_table(state);

	Assert(TupIsNull(none));
	send_batch(batch_of(state->state));
	return none;
}

static TupleTableSlot *
send_and_start(PlanState *state)
{
	send_batch(batch_of(state->state));
	ExecSetExecProcNode(state, state->ExecProcNodeReal);
	return ExecProcNode(state);
}

static bool
send_before_start(PlanState *state, void *unused)
{
	state->ExecProcNode = send_and_start;
	return planstate_tree_walker(state, send_before_start, NULL);
}

static bool
prints_alike_everywhere(Oid type)
{
	return lj_is_integer_type(type) || lj_is_string_type(type) || type == TIDOID ||
		   type == NUMERICOID || type == BOOLOID || type == UUIDOID;
}

static void
add_column(Target *target, AttrNumber attnum, Oid type)
{
	Column *column = palloc(sizeof(Column));
	Oid function;
	bool varlena;

	column->attnum = attnum;
	getTypeOutputInfo(type, &function, &varlena);
	fmgr_info(function, &column->output);
	target->columns = lappend(target->columns, column);
	target->needs_settings |= !prints_alike_everywhere(type);
}

static void
add_target(Batch *batch, ResultRelInfo *table)
{
	Target *target = palloc(sizeof(Target));

	*target = (Target){
		*table->ri_FdwRoutine,
		table->ri_FdwRoutine,
		batch,
		table,
		table->ri_FdwState,
		lj_connection_of_write(batch->node, table),
		ExecFindJunkAttributeInTlist(outerPlan(batch->node->ps.plan)->targetlist, "ctid"),
		.keeper = target};
	add_column(target, SelfItemPointerAttributeNumber, TIDOID);
	foreach_int(attnum, target->statement->attnums)
	{
		Form_pg_attribute column =
			TupleDescAttr(RelationGetDescr(table->ri_RelationDesc), attnum - 1);

		if (!column->attgenerated)
			add_column(target, (AttrNumber) attnum, column->atttypid);
	}
	foreach_ptr(Target, other, batch->targets)
		if (other->connection == target->connection)
			target->keeper = other->keeper;
	batch->targets = lappend(batch->targets, target);

	target->routine.ExecForeignUpdate = target->routine.ExecForeignDelete = write_row;
	target->routine.ExplainForeignModify = explain_writes;
	table->ri_FdwRoutine = &target->routine;
}

/*
 * Has it foreign targets, all of which postgres_fdw writes row by row, and does nothing
 * need to know the outcome for a row?
 */
bool
lj_can_batch_writes(const ModifyTableState *node)
{
	bool has_foreign = false;

	for (int i = 0; i < node->mt_nrels; i++)
	{
		const ResultRelInfo *table = &node->resultRelInfo[i];

		if (table->ri_FdwRoutine == NULL)
			continue;
		if (table->ri_usesFdwDirectModify || table->ri_projectReturning != NULL ||
			table->ri_WithCheckOptions != NIL || table->ri_TrigDesc != NULL ||
			lj_connection_of_write(node, table) == NULL)
			return false;
		has_foreign = true;
	}
	return has_foreign;
}

/* For such an UPDATE or DELETE, which has just been started. */
void
lj_batch_writes(ModifyTableState *node)
{
	MemoryContext old = MemoryContextSwitchTo(node->ps.state->es_query_cxt);
	Batch *batch = palloc(sizeof(Batch));

	*batch = (Batch){node, NIL,
					 AllocSetContextCreate(CurrentMemoryContext, "lookupjoin writes",
										   ALLOCSET_SMALL_SIZES)};
	for (int i = 0; i < node->mt_nrels; i++)
		if (node->resultRelInfo[i].ri_FdwRoutine != NULL)
			add_target(batch, &node->resultRelInfo[i]);
	planstate_tree_walker(&node->ps, send_before_start, NULL);
	modify_table = node->ps.ExecProcNodeReal;
	ExecSetExecProcNode(&node->ps, modify_and_send);
	MemoryContextSwitchTo(old);
}
