/*
 * plan_tree.c
 *		Looks into a finished plan, which PostgreSQL has no walker for.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "correlated/batch.h"
#include "correlated/plan_tree.h"
#include "named/sql/scouts.h"
#include "source/key_trace.h"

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
static List *
list_children(Plan *plan)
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

/*
 * Those that we may replace: not what runs in workers, and not what a wrapper or a custom
 * scan knows the inside of.
 */
List *
lj_plan_open_children(Plan *plan)
{
	if (lj_plan_is(plan, LJ_NODE_NAME))
		return list_truncate(list_children(plan), 1);
	if (IsA(plan, Gather) || IsA(plan, GatherMerge) || IsA(plan, ForeignScan) ||
		(IsA(plan, CustomScan) && !lj_plan_is(plan, LJ_READER_NAME)))
		return NIL;
	return list_children(plan);
}

/* What a node of some kinds computes besides its output and its filter. */
static void *
special_exprs(Plan *plan)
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
									  special_exprs(plan)),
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
	ListCell *cell;

	foreach(cell, params)
		result = bms_add_member(result, lfirst_int(cell));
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

static bool
note_function(Oid function, void *hazards)
{
	if (func_volatile(function) == PROVOLATILE_VOLATILE)
		*(int *) hazards |= LJ_HAZARD_EFFECTS |
							(function >= FirstNormalObjectId ? LJ_HAZARD_USER_CODE : 0);
	return false;
}

typedef struct Effects
{
	LjHazards *context;
	int *hazards;
} Effects;

static bool
note_effects(Node *node, Effects *effects)
{
	if (node == NULL)
		return false;
	if (IsA(node, NextValueExpr))
		*effects->hazards |= LJ_HAZARD_EFFECTS;
	if (lj_is_probe(node))
	{
		FuncExpr *call = (FuncExpr *) node;

		/* A column's default may take from a sequence. */
		if (strcmp(get_func_name(call->funcid), "get_or_default") == 0)
			*effects->hazards |= LJ_HAZARD_EFFECTS;
		*effects->hazards |= LJ_HAZARD_PROBES;
		effects->context->lookups =
			list_append_unique_oid(effects->context->lookups, lj_probed_lookup(call));
	}
	else
		check_functions_in_node(node, note_function, effects->hazards);
	return expression_tree_walker(node, note_effects, effects);
}

static Node *
exprs_of_write(ModifyTable *write)
{
	return (Node *) list_make5(write->returningLists, write->withCheckOptionLists,
							   write->onConflictSet, write->onConflictWhere,
							   write->mergeActionLists);
}

/* CTEs that each read the last one twice would otherwise take exponential time. */
static int
subplan_hazards(LjHazards *context, int plan_id, bool from_second_row)
{
	int place = 2 * (plan_id - 1) + from_second_row;
	int hazards;

	while (list_length(context->known) <= place)
		context->known = lappend_int(context->known, -1);
	hazards = list_nth_int(context->known, place);
	if (hazards < 0)
		hazards = lj_plan_hazards(context, *lj_subplan_slot(context->statement, plan_id),
								  from_second_row);
	lfirst_int(list_nth_cell(context->known, place)) = hazards;
	return hazards;
}

/* With "from_second_row", what is over and done with at the first row does not count. */
int
lj_plan_hazards(LjHazards *context, Plan *plan, bool from_second_row)
{
	bool settled = from_second_row && lj_plan_reads_all_first(plan);
	bool is_appending = IsA(plan, Append) || IsA(plan, RecursiveUnion);
	Node *exprs = (Node *) list_make3(plan->targetlist, plan->qual,
									  settled ? NULL : special_exprs(plan));
	int hazards = lj_expr_can_fail(exprs, NULL) ? LJ_HAZARD_FAILS : 0;
	ListCell *cell;

	check_stack_depth();
	note_effects(exprs, &(Effects){context, &hazards});
	if (IsA(plan, ModifyTable))
		note_effects(exprs_of_write((ModifyTable *) plan), &(Effects){context, &hazards});
	if (IsA(plan, LockRows) || IsA(plan, ModifyTable))
		hazards |= LJ_HAZARD_EFFECTS;
	if (IsA(plan, ForeignScan))
		hazards |= LJ_HAZARD_FAILS | (from_second_row ? 0 : LJ_HAZARD_LATE_REMOTE);
	if (IsA(plan, CteScan))
		hazards |=
			subplan_hazards(context, ((CteScan *) plan)->ctePlanId, from_second_row);
	foreach(cell, lj_plan_subplans(plan))
		if (lfirst_node(SubPlan, cell)->subLinkType != CTE_SUBLINK)
			hazards |=
				subplan_hazards(context, lfirst_node(SubPlan, cell)->plan_id, false);
	foreach(cell, settled ? NIL : list_children(plan))
		hazards |= lj_plan_hazards(
			context, *(Plan **) lfirst(cell),
			from_second_row && !is_appending &&
				(foreach_current_index(cell) == 0 || IsA(plan, HashJoin)));
	return hazards;
}
