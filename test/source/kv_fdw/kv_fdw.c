/*
 * kv_fdw.c
 *		A test wrapper for a key-value store, with the bad habits of real wrappers.
 *
 * A table is (key, value), and its store is the local table "kv_store", which is asked in
 * SQL.  By default it passes on "key = constant", and leaves every other filter to the
 * executor.  A table's only option lists its habits:
 *
 *	ignores_filters		passes on nothing
 *	rechecks			leaves to the executor also what it passes on
 *	takes_ors			passes on ORs too
 *	takes_arrays		passes on "key = ANY (constant)" too
 *	nulls_parameters	passes on a parameter, as NULL
 *	bares_quotes		does not escape a quote
 *	doubles_backslashes	escapes a backslash, which the store does not expect
 *	drops_fractions		reads 1.5 as 1
 *	frees_plans			cannot run a plan again once it has ended
 *	runs_to_plan		runs its query while planning
 *
 * Each visit to the store raises a NOTICE, "get" or "scan", for tests to count.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

PG_MODULE_MAGIC;

#define ESTIMATED_ROWS 10000

/* The items of a plan's fdw_private. */
enum
{
	ITEM_FILTER,
	ITEM_NUMBER
};

typedef struct StoreScan
{
	AttInMetadata *input;
	bool started;
	List *rows; /* each the texts of a key and a value */
	int next;
} StoreScan;

static int nplans;
static Bitmapset *freed_plans;

static bool
has_habit(Oid table, const char *habit)
{
	return strstr(defGetString(linitial(GetForeignTable(table)->options)), habit) != NULL;
}

static char *
literal(Oid table, Oid type, Datum value)
{
	StringInfo text = makeStringInfo();
	Oid output;
	bool varlena;

	getTypeOutputInfo(type, &output, &varlena);
	for (const char *c = OidOutputFunctionCall(output, value); *c != '\0'; c++)
	{
		if ((*c == '\'' && !has_habit(table, "bares_quotes")) ||
			(*c == '\\' && has_habit(table, "doubles_backslashes")))
			appendStringInfoChar(text, *c);
		appendStringInfoChar(text, *c);
	}
	return psprintf("'%s'", text->data);
}

/* What the key is compared with for equality, or NULL. */
static Node *
compared_value(Oid op, List *args)
{
	Var *column = linitial(args);
	Node *value = llast(args);

	if (strcmp(get_opname(op), "=") != 0 || !IsA(column, Var) || column->varattno != 1)
		return NULL;
	return IsA(value, Const) && ((Const *) value)->constisnull ? NULL : value;
}

/* These return a condition for the store, or NULL if the clause is not passed on. */

static char *
deparse_equality(Oid table, const OpExpr *clause)
{
	Const *value = (Const *) compared_value(clause->opno, clause->args);

	if (value != NULL && IsA(value, Param) && has_habit(table, "nulls_parameters"))
		return "key = NULL";
	if (value == NULL || !IsA(value, Const))
		return NULL;
	return psprintf("key = %s", literal(table, value->consttype, value->constvalue));
}

static char *
deparse_array(Oid table, const ScalarArrayOpExpr *clause)
{
	Const *array = (Const *) compared_value(clause->opno, clause->args);

	if (array == NULL || !IsA(array, Const) || !clause->useOr)
		return NULL;
	return psprintf("key = ANY (%s)",
					literal(table, array->consttype, array->constvalue));
}

static char *
deparse_ors(Oid table, const BoolExpr *clause)
{
	StringInfo text = makeStringInfo();
	ListCell *cell;

	foreach(cell, clause->args)
	{
		char *arm =
			IsA(lfirst(cell), OpExpr) ? deparse_equality(table, lfirst(cell)) : NULL;

		if (arm == NULL)
			return NULL;
		appendStringInfo(text, "%s%s", text->len > 0 ? " OR " : "", arm);
	}
	return text->data;
}

static char *
deparse(Oid table, Node *clause)
{
	if (has_habit(table, "ignores_filters"))
		return NULL;
	if (IsA(clause, OpExpr))
		return deparse_equality(table, (OpExpr *) clause);
	if (IsA(clause, ScalarArrayOpExpr) && has_habit(table, "takes_arrays"))
		return deparse_array(table, (ScalarArrayOpExpr *) clause);
	if (is_orclause(clause) && has_habit(table, "takes_ors"))
		return deparse_ors(table, (BoolExpr *) clause);
	return NULL;
}

/* Returns the rows in the current memory context. */
static List *
visit_store(const char *filter)
{
	MemoryContext context = CurrentMemoryContext;
	List *rows = NIL;

	elog(NOTICE, *filter != '\0' ? "get" : "scan");
	SPI_connect();
	SPI_execute(psprintf("SELECT key, value FROM kv_store WHERE true%s", filter), true,
				0);
	MemoryContextSwitchTo(context);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		char **row = palloc(2 * sizeof(char *));

		row[0] = SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1);
		row[1] = SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 2);
		rows = lappend(rows, row);
	}
	SPI_finish();
	return rows;
}

static void
estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid table)
{
	rel->rows = ESTIMATED_ROWS;
}

/* Built field by field, since create_foreignscan_path differs in every major version. */
static void
add_only_path(PlannerInfo *root, RelOptInfo *rel, Oid table)
{
	Path *path = (Path *) makeNode(ForeignPath);

	path->pathtype = T_ForeignScan;
	path->parent = rel;
	path->pathtarget = rel->reltarget;
	path->rows = rel->rows;
	path->total_cost = rel->rows;
	add_path(rel, path);
}

static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *rel, Oid table, ForeignPath *path, List *tlist,
		  List *clauses, Plan *outer)
{
	StringInfo filter = makeStringInfo();
	List *local = NIL;
	ListCell *cell;

	foreach(cell, extract_actual_clauses(clauses, false))
	{
		char *condition = deparse(table, lfirst(cell));

		if (condition != NULL)
			appendStringInfo(filter, " AND (%s)", condition);
		if (condition == NULL || has_habit(table, "rechecks"))
			local = lappend(local, lfirst(cell));
	}
	if (has_habit(table, "runs_to_plan"))
		visit_store(filter->data);
	return make_foreignscan(tlist, local, rel->relid, NIL,
							list_make2(makeString(filter->data), makeInteger(++nplans)),
							NIL, NIL, outer);
}

static void *
plan_item(const ForeignScanState *node, int item)
{
	return list_nth(((ForeignScan *) node->ss.ps.plan)->fdw_private, item);
}

static bool
scan_has_habit(const ForeignScanState *node, const char *habit)
{
	return has_habit(RelationGetRelid(node->ss.ss_currentRelation), habit);
}

static void
begin_scan(ForeignScanState *node, int eflags)
{
	StoreScan *scan = palloc0(sizeof(StoreScan));

	if (bms_is_member(intVal(plan_item(node, ITEM_NUMBER)), freed_plans))
		elog(ERROR, "the state of this plan has been freed");
	scan->input =
		TupleDescGetAttInMetadata(RelationGetDescr(node->ss.ss_currentRelation));
	node->fdw_state = scan;
}

static TupleTableSlot *
next_row(ForeignScanState *node)
{
	StoreScan *scan = node->fdw_state;
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);
	char **row;

	if (!scan->started)
	{
		MemoryContext old = MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);

		scan->rows = visit_store(strVal(plan_item(node, ITEM_FILTER)));
		scan->next = 0;
		scan->started = true;
		MemoryContextSwitchTo(old);
	}
	if (scan->next == list_length(scan->rows))
		return slot;
	row = list_nth(scan->rows, scan->next++);
	if (scan_has_habit(node, "drops_fractions"))
		row[0][strcspn(row[0], ".")] = '\0';
	return ExecStoreHeapTuple(BuildTupleFromCStrings(scan->input, row), slot, false);
}

static void
restart_scan(ForeignScanState *node)
{
	((StoreScan *) node->fdw_state)->started = false;
}

static void
end_scan(ForeignScanState *node)
{
	bool frees = scan_has_habit(node, "frees_plans");
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

	if (frees)
		freed_plans = bms_add_member(freed_plans, intVal(plan_item(node, ITEM_NUMBER)));
	MemoryContextSwitchTo(old);
}

PG_FUNCTION_INFO_V1(kv_fdw_handler);

Datum
kv_fdw_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_only_path;
	routine->GetForeignPlan = make_plan;
	routine->BeginForeignScan = begin_scan;
	routine->IterateForeignScan = next_row;
	routine->ReScanForeignScan = restart_scan;
	routine->EndForeignScan = end_scan;
	PG_RETURN_POINTER(routine);
}

/* lookupjoin knows a wrapper by the C name of its handler. */
#define STAND_IN_FOR(handler)                                                            \
	PG_FUNCTION_INFO_V1(handler);                                                        \
	Datum handler(PG_FUNCTION_ARGS)                                                      \
	{                                                                                    \
		return kv_fdw_handler(fcinfo);                                                   \
	}

STAND_IN_FOR(mongo_fdw_handler)
STAND_IN_FOR(oracle_fdw_handler)
STAND_IN_FOR(sqlite_fdw_handler)
STAND_IN_FOR(tds_fdw_handler)
