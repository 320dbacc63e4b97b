/*
 * plan_tree.c
 *		Looks into a finished plan, which PostgreSQL has no walker for.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "safety/plan_tree.h"

bool
lj_plan_is(const Plan *plan, const char *custom_name)
{
	return IsA(plan, CustomScan) &&
		   strcmp(((const CustomScan *) plan)->methods->CustomName, custom_name) == 0;
}

static List *
add_slots(List *slots, List *plans)
{
	ListCell *cell;

	foreach(cell, plans)
		slots = lappend(slots, &lfirst(cell));
	return slots;
}

/* Where a node keeps its children: a list of Plan **, the outer one first. */
List *
lj_plan_children(Plan *plan)
{
	List *slots = NIL;

	if (plan->lefttree != NULL)
		slots = lappend(slots, &plan->lefttree);
	if (plan->righttree != NULL)
		slots = lappend(slots, &plan->righttree);
	if (IsA(plan, Append))
		return add_slots(slots, ((Append *) plan)->appendplans);
	if (IsA(plan, MergeAppend))
		return add_slots(slots, ((MergeAppend *) plan)->mergeplans);
	if (IsA(plan, CustomScan))
		return add_slots(slots, ((CustomScan *) plan)->custom_plans);
	if (IsA(plan, SubqueryScan))
		return lappend(slots, &((SubqueryScan *) plan)->subplan);
	return slots;
}

static List *
exprs_of_write(ModifyTable *write)
{
	return list_make5(write->returningLists, write->withCheckOptionLists,
					  write->onConflictSet, write->onConflictWhere,
					  write->mergeActionLists);
}

/* What a node of some kinds computes besides its output and its filter. */
void *
lj_plan_special_exprs(Plan *plan)
{
	switch (nodeTag(plan))
	{
		case T_Result:
			return ((Result *) plan)->resconstantqual;
		case T_NestLoop:
			return ((Join *) plan)->joinqual;
		case T_MergeJoin:
			return list_make2(((Join *) plan)->joinqual,
							  ((MergeJoin *) plan)->mergeclauses);
		case T_HashJoin:
			return list_make2(((Join *) plan)->joinqual,
							  ((HashJoin *) plan)->hashclauses);
		case T_IndexScan:
			return list_make2(((IndexScan *) plan)->indexqual,
							  ((IndexScan *) plan)->indexorderby);
		case T_IndexOnlyScan:
			return list_make2(((IndexOnlyScan *) plan)->indexqual,
							  ((IndexOnlyScan *) plan)->indexorderby);
		case T_BitmapHeapScan:
			return ((BitmapHeapScan *) plan)->bitmapqualorig;
		case T_TidScan:
			return ((TidScan *) plan)->tidquals;
		case T_TidRangeScan:
			return ((TidRangeScan *) plan)->tidrangequals;
		case T_SampleScan:
			return ((SampleScan *) plan)->tablesample;
		case T_FunctionScan:
			return ((FunctionScan *) plan)->functions;
		case T_TableFuncScan:
			return ((TableFuncScan *) plan)->tablefunc;
		case T_ValuesScan:
			return ((ValuesScan *) plan)->values_lists;
		case T_ForeignScan:
			return ((ForeignScan *) plan)->fdw_exprs;
		case T_CustomScan:
			return ((CustomScan *) plan)->custom_exprs;
		case T_Limit:
			return list_make2(((Limit *) plan)->limitCount,
							  ((Limit *) plan)->limitOffset);
		case T_WindowAgg:
			return list_make2(((WindowAgg *) plan)->startOffset,
							  ((WindowAgg *) plan)->endOffset);
		case T_ModifyTable:
			return exprs_of_write((ModifyTable *) plan);
		default:
			return NULL;
	}
}

static bool
find_subplans(Node *node, List **found)
{
	if (node != NULL && IsA(node, SubPlan))
		*found = lappend(*found, node);
	return expression_tree_walker(node, find_subplans, found);
}

/* The SubPlans in a node's expressions, and its InitPlans. */
List *
lj_plan_subplans(Plan *plan)
{
	List *found = NIL;

	find_subplans((Node *) list_make4(plan->targetlist, plan->qual, plan->initPlan,
									  lj_plan_special_exprs(plan)),
				  &found);
	return found;
}

Plan **
lj_subplan_slot(const PlannedStmt *statement, int plan_id)
{
	return (Plan **) &lfirst(list_nth_cell(statement->subplans, plan_id - 1));
}

Bitmapset *
lj_add_params(const Bitmapset *set, const List *params)
{
	Bitmapset *result = bms_copy(set);

	foreach_int(param, params)
		result = bms_add_member(result, param);
	return result;
}

/* How many rows a node takes of its child, if it is asked for this many; 0 for any. */
int
lj_rows_taken(const Plan *plan, int most_rows)
{
	const Limit *limit = (const Limit *) plan;

	if (IsA(plan, Limit) && limit->limitOption == LIMIT_OPTION_COUNT &&
		limit->limitOffset == NULL && limit->limitCount != NULL &&
		IsA(limit->limitCount, Const) && !((Const *) limit->limitCount)->constisnull)
	{
		int64 count = DatumGetInt64(((Const *) limit->limitCount)->constvalue);

		return count > 0 && count <= PG_INT32_MAX ? (int) count : 0;
	}
	return plan->qual == NIL &&
				   (IsA(plan, Result) || IsA(plan, SubqueryScan) || IsA(plan, Append))
			   ? most_rows
			   : 0;
}

/* Does a node read all of its input before it returns a row? */
bool
lj_plan_reads_all_first(const Plan *plan)
{
	return IsA(plan, Sort) || IsA(plan, Hash) || IsA(plan, FunctionScan) ||
		   (IsA(plan, Agg) && (((const Agg *) plan)->aggstrategy == AGG_PLAIN ||
							   ((const Agg *) plan)->aggstrategy == AGG_HASHED));
}

/* The OIDs of a foreign scan's tables.  Since 16, fs_relids has its outer joins too. */
List *
lj_tables_of(const ForeignScan *scan, List *rtable)
{
	List *relids = NIL;

	for (int i = -1; (i = bms_next_member(scan->fs_relids, i)) >= 0;)
		if (rt_fetch(i, rtable)->rtekind == RTE_RELATION)
			relids = lappend_oid(relids, rt_fetch(i, rtable)->relid);
	return relids;
}

/* Any foreign scan has one; it says whose user mapping is used. */
RangeTblEntry *
lj_first_table_of(const ForeignScan *scan, List *rtable)
{
	int index = bms_next_member(scan->fs_relids, -1);

	while (rt_fetch(index, rtable)->rtekind != RTE_RELATION)
		index = bms_next_member(scan->fs_relids, index);
	return rt_fetch(index, rtable);
}

/* Whose user mapping a scan would take, if it were started now. */
Oid
lj_user_of_scan(const ForeignScan *scan, List *rtable)
{
	Oid user = lj_scan_user(scan, lj_first_table_of(scan, rtable));

	return OidIsValid(user) ? user : GetUserId();
}
