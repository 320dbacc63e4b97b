/*
 * write_batch.c
 *		Sends the rows of an UPDATE or DELETE to postgres_fdw's server many at a time.
 *
 * The wrapper runs a statement for each row, and waits for it.  We stand in for its
 * routines, collect the parameters of those statements in lists, and run one statement
 * over the lists.  The executor is told at once that a row has been written.  If it turns
 * out to be gone, because an earlier batch had it too, the count is put right afterwards.
 *
 * The caller knows that nothing here looks at the table between two rows, and the remote
 * catalog must show the same of that server.  No command is under way between two rows.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "pgfdw/compose.h"
#include "pgfdw/connection.h"
#include "pgfdw/pgfdw.h"
#include "pgfdw/write_batch.h"
#include "settings.h"
#include "source/filter/text_list.h"
#include "source/wrapper.h"

/* So many rows are left to the wrapper, which is done before we could have begun. */
#define FIRST_ROWS 8

/* The lists' part of the memory limit.  They are held twice here, and thrice there. */
#define LISTS_SHARE 8
#define MOST_LIST_BYTES (4 * 1024 * 1024)

/* A row's part in the table of places, counted as text. */
#define PLACE_BYTES 32

/* A write takes as long as so many searches. */
#define SEARCHES_PER_WRITE 10

typedef struct Column
{
	AttrNumber attnum;
	FmgrInfo output;
	char *text;			 /* of the current row; NULL for a NULL */
	StringInfoData list; /* the start of an array of such texts */
} Column;

typedef struct WriteBatch
{
	FdwRoutine routine; /* that the target has been given */
	const FdwRoutine *wrapper;
	ModifyTableState *node;
	ResultRelInfo *target;
	LjWritePlan plan;
	uint64 rows_seen;
	int64 batches_sent;

	/* These are set at the row after the first ones, unless it is left to the wrapper. */
	char *sql;
	Oid user;
	LjConnection *connection;
	int most_rows;
	Size most_bytes;
	AttrNumber place_column; /* in the plan's rows */
	int ncolumns;
	Column *columns;	 /* the first is the row's place, its ctid */
	bool needs_settings; /* to print some column as the server will read it? */

	HTAB *places; /* of the rows in the lists; NULL if there are none */
	Size bytes;
} WriteBatch;

static ExecProcNodeMtd modify_table;

static WriteBatch *
batch_of(const ResultRelInfo *target)
{
	return (WriteBatch *) target->ri_FdwRoutine;
}

static bool
prints_alike_everywhere(Oid type)
{
	return lj_is_integer_type(type) || lj_is_string_type(type) || type == TIDOID ||
		   type == NUMERICOID || type == BOOLOID || type == UUIDOID;
}

static void
add_column(WriteBatch *batch, AttrNumber attnum, Oid type)
{
	Column *column = &batch->columns[batch->ncolumns++];
	Oid function;
	bool varlena;

	column->attnum = attnum;
	getTypeOutputInfo(type, &function, &varlena);
	fmgr_info(function, &column->output);
	initStringInfo(&column->list);
	batch->needs_settings |= !prints_alike_everywhere(type);
}

/* The wrapper has written a row by now, so the remote table can no longer be altered. */
static void
prepare(WriteBatch *batch)
{
	Relation relation = batch->target->ri_RelationDesc;
	EState *estate = batch->node->ps.state;
	LjInquiry question = {RelationGetRelid(relation), batch->user};
	List *types;

	lj_learn_remote_tables(list_make1(&question), estate->es_snapshot);
	types = lj_ask_about_writes(question.answer, batch->node->operation,
								batch->plan.attnums, estate->es_snapshot);
	batch->connection = lj_connection_for(
		GetUserMapping(batch->user, GetForeignServerIdByRelId(question.relid))->umid);
	if (types == NIL || batch->connection == NULL)
		return;

	batch->columns = palloc(list_length(types) * sizeof(Column));
	add_column(batch, SelfItemPointerAttributeNumber, TIDOID);
	foreach_int(attnum, batch->plan.attnums)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(relation), attnum - 1);

		if (attribute->attgenerated)
			types = list_delete_nth_cell(types, batch->ncolumns);
		else
			add_column(batch, (AttrNumber) attnum, attribute->atttypid);
	}
	batch->place_column =
		ExecFindJunkAttributeInTlist(outerPlan(batch->node->ps.plan)->targetlist, "ctid");
	batch->most_rows = Min(lj_batch_size, lj_rows_in_time(&question.answer->server) /
											  SEARCHES_PER_WRITE);
	batch->most_bytes = Min(lj_join_memory_limit() / LISTS_SHARE / batch->node->mt_nrels,
							MOST_LIST_BYTES);
	if (batch->most_rows > 1)
		batch->sql = lj_sql_writing_each(batch->plan.sql, types);
}

/* Returns how many rows the server has written. */
static uint64
run_statement(const WriteBatch *batch, const char **lists)
{
	PGresult *answer = NULL;
	uint64 written;

	if (!lj_connection_is_free(batch->connection))
		lj_use_connection(RelationGetRelid(batch->target->ri_RelationDesc), batch->user,
						  batch->node->ps.state->es_snapshot);
	lj_connection_send(batch->connection, batch->sql, batch->ncolumns, lists);
	PG_TRY();
	{
		lj_connection_receive(batch->connection, &answer);
		lj_connection_check(batch->connection, answer, PGRES_COMMAND_OK, batch->plan.sql);
		written = strtou64(lj_pq.cmdTuples(answer), NULL, 10);
	}
	PG_FINALLY();
	{
		lj_pq.clear(answer);
	}
	PG_END_TRY();
	return written;
}

static void
send_batch(WriteBatch *batch)
{
	const char **lists;
	uint64 gone;

	if (batch->places == NULL)
		return;
	lists = palloc(batch->ncolumns * sizeof(char *));
	for (int i = 0; i < batch->ncolumns; i++)
	{
		appendStringInfoChar(&batch->columns[i].list, '}');
		lists[i] = batch->columns[i].list.data;
	}
	gone = hash_get_num_entries(batch->places) - run_statement(batch, lists);
	if (batch->node->canSetTag)
		batch->node->ps.state->es_processed -= gone;
	batch->batches_sent++;

	for (int i = 0; i < batch->ncolumns; i++)
		resetStringInfo(&batch->columns[i].list);
	hash_destroy(batch->places);
	batch->places = NULL;
	batch->bytes = 0;
	pfree(lists);
}

/* Sets the columns' texts, and returns their size. */
static Size
print_row(WriteBatch *batch, TupleTableSlot *row, Datum place)
{
	MemoryContext old =
		MemoryContextSwitchTo(GetPerTupleMemoryContext(batch->node->ps.state));
	int level = batch->needs_settings ? lj_set_portable_output() : 0;
	Size bytes = PLACE_BYTES;

	for (int i = 0; i < batch->ncolumns; i++)
	{
		Column *column = &batch->columns[i];
		bool isnull = false;
		Datum value = i == 0 ? place : slot_getattr(row, column->attnum, &isnull);

		column->text = isnull ? NULL : OutputFunctionCall(&column->output, value);
		bytes += sizeof(",NULL") + (isnull ? 0 : strlen(column->text));
	}
	if (batch->needs_settings)
		AtEOXact_GUC(true, level);
	MemoryContextSwitchTo(old);
	return bytes;
}

/* An array's own output routine would need every text as a datum first. */
static void
append_element(StringInfo list, const char *text)
{
	appendStringInfoChar(list, list->len == 0 ? '{' : ',');
	if (text == NULL)
	{
		appendStringInfoString(list, "NULL");
		return;
	}
	appendStringInfoChar(list, '"');
	for (; *text != '\0'; text++)
	{
		if (*text == '"' || *text == '\\')
			appendStringInfoCharMacro(list, '\\');
		appendStringInfoCharMacro(list, *text);
	}
	appendStringInfoChar(list, '"');
}

/* Returns false if the batch has that row already: only its first write finds it. */
static bool
add_row(WriteBatch *batch, ItemPointer place, Size bytes)
{
	HASHCTL control = {.keysize = sizeof(ItemPointerData),
					   .entrysize = sizeof(ItemPointerData),
					   .hcxt = batch->node->ps.state->es_query_cxt};
	bool found;

	if (batch->places == NULL)
		batch->places = hash_create("lookupjoin written rows", 256, &control,
									HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	hash_search(batch->places, place, HASH_ENTER, &found);
	if (found)
		return false;
	for (int i = 0; i < batch->ncolumns; i++)
		append_element(&batch->columns[i].list, batch->columns[i].text);
	batch->bytes += bytes;
	return true;
}

static TupleTableSlot *
write_row(EState *estate, ResultRelInfo *target, TupleTableSlot *row,
		  TupleTableSlot *plan_row)
{
	WriteBatch *batch = batch_of(target);
	bool isnull = true;
	Datum place = 0;

	if (batch->rows_seen++ == FIRST_ROWS)
		prepare(batch);
	if (batch->sql != NULL)
		place = ExecGetJunkAttribute(plan_row, batch->place_column, &isnull);
	if (!isnull)
	{
		Size bytes = print_row(batch, row, place);

		if (batch->places != NULL &&
			(batch->bytes + bytes > batch->most_bytes ||
			 hash_get_num_entries(batch->places) == batch->most_rows))
			send_batch(batch);
		if (bytes <= batch->most_bytes)
			return add_row(batch, (ItemPointer) DatumGetPointer(place), bytes) ? row
																			   : NULL;
	}
	return batch->node->operation == CMD_UPDATE
			   ? batch->wrapper->ExecForeignUpdate(estate, target, row, plan_row)
			   : batch->wrapper->ExecForeignDelete(estate, target, row, plan_row);
}

static void
explain_writes(ModifyTableState *node, ResultRelInfo *target, List *private, int index,
			   ExplainState *es)
{
	const WriteBatch *batch = batch_of(target);

	batch->wrapper->ExplainForeignModify(node, target, private, index, es);
	if (batch->batches_sent > 0)
		ExplainPropertyInteger("Remote Write Batches", NULL, batch->batches_sent, es);
}

/* Without RETURNING, the node writes all of its rows in one call. */
static TupleTableSlot *
modify_and_send(PlanState *state)
{
	ModifyTableState *node = castNode(ModifyTableState, state);
	TupleTableSlot *none = modify_table(state);

	Assert(TupIsNull(none));
	for (int i = 0; i < node->mt_nrels; i++)
	{
		const ResultRelInfo *target = &node->resultRelInfo[i];

		if (target->ri_FdwRoutine &&
			target->ri_FdwRoutine->ExecForeignUpdate == write_row)
			send_batch(batch_of(target));
	}
	return none;
}

/* Does postgres_fdw write it row by row, and does nothing need to know the outcome? */
bool
lj_can_batch_writes(const ResultRelInfo *target)
{
	return target->ri_FdwState != NULL && !target->ri_usesFdwDirectModify &&
		   target->ri_projectReturning == NULL && target->ri_WithCheckOptions == NIL &&
		   target->ri_TrigDesc == NULL &&
		   lj_wrapper_of(RelationGetRelid(target->ri_RelationDesc))->open_plans;
}

/* For an UPDATE or DELETE that has just been started, and that has such a target. */
void
lj_batch_writes(ModifyTableState *node)
{
	EState *estate = node->ps.state;

	for (int i = 0; i < node->mt_nrels; i++)
	{
		ResultRelInfo *target = &node->resultRelInfo[i];
		WriteBatch *batch;

		if (!lj_can_batch_writes(target))
			continue;
		batch = MemoryContextAlloc(estate->es_query_cxt, sizeof(WriteBatch));
		*batch = (WriteBatch){
			*target->ri_FdwRoutine,
			target->ri_FdwRoutine,
			node,
			target,
			lj_write_plan_of((ModifyTable *) node->ps.plan, target->ri_RangeTableIndex),
			.user = lj_writing_user(target, estate)};
		batch->routine.ExecForeignUpdate = batch->routine.ExecForeignDelete = write_row;
		batch->routine.ExplainForeignModify = explain_writes;
		target->ri_FdwRoutine = &batch->routine;
	}
	modify_table = node->ps.ExecProcNodeReal;
	ExecSetExecProcNode(&node->ps, modify_and_send);
}
