/*
 * scan_plan.c
 *		Makes and adjusts the scans of postgres_fdw.
 *
 * All that we know of the inside of its plans is here.  It has no option by which a
 * single query could choose its fetch size or its SQL.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/pathnode.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "pgfdw/compose.h"
#include "pgfdw/pgfdw.h"
#include "safety/plan_tree.h"

/* The items of a ForeignScan's fdw_private. */
enum
{
	ITEM_SQL,
	ITEM_ATTNUMS,
	ITEM_FETCH_SIZE,
	ITEM_COUNT
};

const char *
lj_remote_sql_of(const ForeignScan *scan)
{
	return strVal(list_nth(scan->fdw_private, ITEM_SQL));
}

void
lj_set_remote_sql(ForeignScan *scan, char *sql)
{
	if (!IsA(list_nth(scan->fdw_private, ITEM_SQL), String))
		elog(ERROR, "unexpected plan from postgres_fdw");
	strVal(list_nth(scan->fdw_private, ITEM_SQL)) = sql;
}

/* For each column of that SQL, its number in the scan tuple. */
List *
lj_retrieved_columns(const ForeignScan *scan)
{
	return list_nth(scan->fdw_private, ITEM_ATTNUMS);
}

int
lj_fetch_size_of(const ForeignScan *scan)
{
	return intVal(list_nth(scan->fdw_private, ITEM_FETCH_SIZE));
}

/* For the scan of one table. */
void
lj_set_fetch_size(ForeignScan *scan, int rows)
{
	List *items = scan->fdw_private;

	if (list_length(items) != ITEM_COUNT ||
		!IsA(list_nth(items, ITEM_FETCH_SIZE), Integer))
		elog(ERROR, "unexpected plan from postgres_fdw");
	intVal(list_nth(items, ITEM_FETCH_SIZE)) = rows;
}

/* The wrapper's scan of a table by its own filters, in no order, for no plan to run. */
ForeignScan *
lj_plan_bare_scan(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	return GetFdwRoutineByRelId(relid)->GetForeignPlan(
		root, rel, relid, lj_foreign_path(root, rel, rel->rows, 0, 0, NULL), NIL,
		rel->baserestrictinfo, NULL);
}

/*
 * A plan that runs a query on a foreign table's server, in the connection and transaction
 * that this user has there.  The plans of mysql_fdw start alike, and have no fetch size.
 */
PlannedStmt *
lj_plan_remote_query(Oid relid, Oid user, LjRemoteQuery query)
{
	PlannedStmt *plan = makeNode(PlannedStmt);
	ForeignScan *scan = makeNode(ForeignScan);
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	List *attnums = NIL;
	ListCell *cell;

	foreach(cell, query.columns)
	{
		AttrNumber attnum = (AttrNumber) (foreach_current_index(cell) + 1);
		TargetEntry *column = makeTargetEntry(lfirst(cell), attnum, NULL, false);

		attnums = lappend_int(attnums, attnum);
		scan->fdw_scan_tlist = lappend(scan->fdw_scan_tlist, column);
		scan->scan.plan.targetlist =
			lappend(scan->scan.plan.targetlist,
					makeTargetEntry((Expr *) makeVarFromTargetEntry(INDEX_VAR, column),
									attnum, NULL, false));
	}
	rte->rtekind = RTE_RELATION;
	rte->relid = relid;
	rte->relkind = RELKIND_FOREIGN_TABLE;
	rte->rellockmode = AccessShareLock;
	rte->eref = makeAlias(get_rel_name(relid), NIL);

	scan->operation = CMD_SELECT;
	scan->fs_server = GetForeignServerIdByRelId(relid);
	scan->fdw_private = list_make2(makeString(pstrdup(query.sql)), attnums);
	if (!lj_wrapper_of(relid)->is_mysql)
		scan->fdw_private = lappend(scan->fdw_private, makeInteger(query.fetch_size));
	scan->fdw_exprs = query.params;
	lj_set_scan_relation(scan, rte, user);

	plan->commandType = CMD_SELECT;
	plan->planTree = &scan->scan.plan;
	plan->rtable = list_make1(rte);
	plan->stmt_location = -1;
	return plan;
}

/* The same, for a small result of these types. */
PlannedStmt *
lj_plan_remote_sql(Oid relid, Oid user, const char *sql, List *types)
{
	LjRemoteQuery query = {sql, .fetch_size = LJ_MAX_FETCH_SIZE};

	foreach_oid(type, types)
		query.columns = lappend(query.columns, makeNullConst(type, -1, InvalidOid));
	return lj_plan_remote_query(relid, user, query);
}

/* The parameter after each one that stands in for a list is that list. */
static void
fill_in_lists_below(Plan *plan)
{
	ForeignScan *scan = (ForeignScan *) plan;
	List *listed = NIL;
	ListCell *cell;

	check_stack_depth();
	if (IsA(plan, ForeignScan) && lj_has_list_mark(scan->fdw_exprs))
		lj_set_remote_sql(
			scan, lj_sql_with_lists(lj_remote_sql_of(scan), scan->fdw_exprs, &listed));
	foreach(cell, listed)
	{
		ListCell *expr = list_nth_cell(scan->fdw_exprs, lfirst_int(cell) - 1);
		Param *list = copyObject(lfirst_node(Param, expr));

		list->paramid++;
		list->paramtype = TEXTARRAYOID;
		lfirst(expr) = list;
	}
	foreach(cell, lj_plan_children(plan))
		fill_in_lists_below(*(Plan **) lfirst(cell));
}

/* Replaces the stand-ins for lists in a request's new plan. */
void
lj_fill_in_lists(PlannedStmt *plan)
{
	fill_in_lists_below(plan->planTree);
}

/* Its notes on a join start with whether that can be sent. */
bool
lj_can_send_join(const RelOptInfo *join)
{
	return *(bool *) join->fdw_private;
}

/* Its notes on the target of a write start with the SQL, and the columns that this sets.
 */
const List *
lj_write_plan_of(const ModifyTable *node, Index target)
{
	foreach_int(index, node->resultRelations)
		if (index == (int) target)
			return list_nth(node->fdwPrivLists, foreach_current_index(index));
	elog(ERROR, "relation %u is no target of the plan", target);
}
