/*
 * kv_fdw.c
 *		A test wrapper for a key-value store, which can get one exact key or scan all.
 *
 * A table is (key int, value int) and holds the keys 1 to 10000, each with ten times
 * its key as the value.  Its option "filter" says what becomes of "key = constant":
 *
 *	take	the store gets that key, and the filter is removed from the plan
 *	keep	the store gets that key, and the filter is checked locally as well
 *	none	the store is scanned
 *
 * Each visit to the store raises a NOTICE, "get" or "scan", for tests to count.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "utils/fmgroids.h"

PG_MODULE_MAGIC;

#define STORE_KEYS 10000

typedef struct StoreScan
{
	ExprState *key; /* NULL for a scan of the whole store */
	bool started;
	int next;
	int last;
} StoreScan;

static void
estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid table)
{
	rel->rows = STORE_KEYS;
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

/* The constant or parameter of "key = value", or NULL for any other clause. */
static Node *
exact_key(Node *clause)
{
	Node *column;
	Node *value;

	if (!IsA(clause, OpExpr))
		return NULL;
	set_opfuncid((OpExpr *) clause);
	if (((OpExpr *) clause)->opfuncid != F_INT4EQ)
		return NULL;
	column = get_leftop(clause);
	value = get_rightop(clause);
	if (!IsA(column, Var) || ((Var *) column)->varattno != 1)
		return NULL;
	return IsA(value, Const) || IsA(value, Param) ? value : NULL;
}

static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *rel, Oid table, ForeignPath *path, List *tlist,
		  List *clauses, Plan *outer)
{
	const char *filter = defGetString(linitial(GetForeignTable(table)->options));
	List *local = NIL;
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, extract_actual_clauses(clauses, false))
	{
		Node *key = keys || strcmp(filter, "none") == 0 ? NULL : exact_key(lfirst(cell));

		if (key)
			keys = list_make1(copyObjectImpl(key));
		if (!key || strcmp(filter, "keep") == 0)
			local = lappend(local, lfirst(cell));
	}
	return make_foreignscan(tlist, local, rel->relid, keys, NIL, NIL, NIL, outer);
}

static void
begin_scan(ForeignScanState *node, int eflags)
{
	List *keys = ((ForeignScan *) node->ss.ps.plan)->fdw_exprs;
	StoreScan *scan = palloc0(sizeof(StoreScan));

	if (keys)
		scan->key = ExecInitExpr(linitial(keys), &node->ss.ps);
	node->fdw_state = scan;
}

static void
visit_store(StoreScan *scan, ExprContext *context)
{
	scan->started = true;
	scan->next = 1;
	scan->last = STORE_KEYS;
	if (scan->key)
	{
		bool isnull;
		int key = DatumGetInt32(ExecEvalExpr(scan->key, context, &isnull));

		scan->next = Max(key, 1);
		scan->last = isnull ? 0 : Min(key, STORE_KEYS);
	}
	elog(NOTICE, scan->key ? "get" : "scan");
}

static TupleTableSlot *
next_row(ForeignScanState *node)
{
	StoreScan *scan = node->fdw_state;
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);

	if (!scan->started)
		visit_store(scan, node->ss.ps.ps_ExprContext);
	if (scan->next > scan->last)
		return slot;
	slot->tts_values[0] = Int32GetDatum(scan->next);
	slot->tts_values[1] = Int32GetDatum(scan->next * 10);
	slot->tts_isnull[0] = slot->tts_isnull[1] = false;
	scan->next++;
	return ExecStoreVirtualTuple(slot);
}

static void
reset_scan(ForeignScanState *node)
{
	((StoreScan *) node->fdw_state)->started = false;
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
	routine->ReScanForeignScan = reset_scan;
	routine->EndForeignScan = reset_scan;
	PG_RETURN_POINTER(routine);
}
