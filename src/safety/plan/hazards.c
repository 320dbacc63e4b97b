/*
 * hazards.c
 *		Finds the hazards of an expression, and of a finished plan.
 *
 * A plan's first row is never read ahead.  So a caller can leave out, by
 * "from_second_row", what is over and done with once that row has been returned.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "named/sql/prefetch.h"
#include "safety/expression.h"
#include "safety/plan/hazards.h"
#include "safety/plan_tree.h"
#include "source/wrapper.h"

#define FIRST_SEQUENCE_BIT 0x1000
#define SEQUENCE_BITS 16

typedef struct Search
{
	LjHazards *context;
	bool has_run;	 /* is the expression sure to have been computed before? */
	bool aggregated; /* are its aggregates complete? */
	int hazards;
} Search;

static int
sequence_hazards(Oid sequence)
{
	return LJ_HAZARD_EFFECTS | FIRST_SEQUENCE_BIT << sequence % SEQUENCE_BITS;
}

static int
hazards_of_sequence_in(const Node *name)
{
	if (!IsA(name, Const))
		return LJ_HAZARD_EFFECTS | LJ_HAZARD_SEQUENCES;
	return sequence_hazards(DatumGetObjectId(((const Const *) name)->constvalue));
}

static bool
note_function(Oid function, void *hazards)
{
	char volatility = func_volatile(function);

	if (volatility == PROVOLATILE_VOLATILE)
		*(int *) hazards |= LJ_HAZARD_EFFECTS | LJ_HAZARD_USER_CODE;
	else if (volatility == PROVOLATILE_STABLE && function != F_NOW)
		*(int *) hazards |= LJ_HAZARD_SETTINGS |
							(function >= FirstNormalObjectId ? LJ_HAZARD_REREADS : 0);
	return false;
}

/* For the volatile functions that are known to do less than anything; otherwise 0. */
static int
known_call_hazards(const FuncExpr *call)
{
	switch (call->funcid)
	{
		case F_CLOCK_TIMESTAMP:
		case F_GEN_RANDOM_UUID:
			return LJ_HAZARD_EFFECTS;
		case F_NEXTVAL:
		case F_CURRVAL:
			return LJ_HAZARD_FAILS | hazards_of_sequence_in(linitial(call->args));
		default:
			break;
	}

	/* The macro for its OID has another name from 17 on. */
	if (call->funcid < FirstNormalObjectId && call->args == NIL &&
		strcmp(get_func_name(call->funcid), "random") == 0)
		return LJ_HAZARD_EFFECTS;
	if (!lj_is_probe((const Node *) call))
		return 0;

	/* A column's default may take from a sequence. */
	return LJ_HAZARD_FAILS | LJ_HAZARD_PROBES |
		   (strcmp(get_func_name(call->funcid), "get_or_default") == 0
				? LJ_HAZARD_EFFECTS | LJ_HAZARD_SEQUENCES
				: 0);
}

/* Built-in comparisons of scalars raise no error, though not all are leakproof. */
static bool
is_plain_comparison(Oid op, const List *args)
{
	Oid type = exprType(linitial(args));

	switch (get_oprrest(op))
	{
		case F_EQSEL:
		case F_NEQSEL:
		case F_SCALARLTSEL:
		case F_SCALARLESEL:
		case F_SCALARGTSEL:
		case F_SCALARGESEL:
			return op < FirstNormalObjectId && !type_is_rowtype(type) &&
				   !OidIsValid(get_base_element_type(type));
		default:
			return false;
	}
}

/* Some operators fail only for a certain right operand. */
static bool
is_safe_operator(const OpExpr *op)
{
	const Const *right = llast(op->args);
	bool is_known = IsA(right, Const) && !right->constisnull;

	switch (op->opfuncid)
	{
		case F_INT4DIV:
		case F_INT4MOD:
		case F_INT84DIV:
			return is_known && DatumGetInt32(right->constvalue) > 0;
		case F_INT8DIV:
		case F_INT8MOD:
			return is_known && DatumGetInt64(right->constvalue) > 0;
		case F_TEXTLIKE:
		case F_TEXTNLIKE:
		case F_TEXTICLIKE:
		case F_TEXTICNLIKE:
			return is_known &&
				   strchr(TextDatumGetCString(right->constvalue), '\\') == NULL;
		case F_JSONB_OBJECT_FIELD:
		case F_JSONB_OBJECT_FIELD_TEXT:
			return true;
		default:
			return is_plain_comparison(op->opno, op->args);
	}
}

static bool
can_fail(Node *node)
{
	switch (nodeTag(node))
	{
		case T_OpExpr:
			return !is_safe_operator((OpExpr *) node) && lj_node_can_fail(node);
		case T_ScalarArrayOpExpr:
			return !is_plain_comparison(((ScalarArrayOpExpr *) node)->opno,
										((ScalarArrayOpExpr *) node)->args) &&
				   lj_node_can_fail(node);
		case T_SubPlan:
			return ((SubPlan *) node)->subLinkType != EXISTS_SUBLINK &&
				   ((SubPlan *) node)->subLinkType != ANY_SUBLINK;
		case T_RangeTblFunction:
		case T_RowExpr:
			return false;
		default:
			return lj_node_can_fail(node);
	}
}

/* The hazards of one node of an expression, without those of its arguments. */
int
lj_operation_hazards(Node *node)
{
	int hazards = IsA(node, FuncExpr) ? known_call_hazards((FuncExpr *) node) : 0;

	if (hazards != 0)
		return hazards;
	if (IsA(node, NextValueExpr))
		hazards = sequence_hazards(((NextValueExpr *) node)->seqid);
	else if (IsA(node, SQLValueFunction) &&
			 ((SQLValueFunction *) node)->op != SVFOP_CURRENT_TIMESTAMP)
		hazards = LJ_HAZARD_SETTINGS;
	check_functions_in_node(node, note_function, &hazards);
	return hazards | (can_fail(node) ? LJ_HAZARD_FAILS : 0);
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

/* An InitPlan runs when its parameter is first needed. */
static int
param_hazards(LjHazards *context, const Param *param)
{
	foreach_ptr(SubPlan, subplan,
				param->paramkind == PARAM_EXEC ? context->init_plans : NIL)
		if (list_member_int(subplan->setParam, param->paramid))
			return lj_operation_hazards((Node *) subplan) |
				   subplan_hazards(context, subplan->plan_id, false);
	return 0;
}

static bool
search_expr(Node *node, Search *search)
{
	bool has_run = search->has_run;

	if (node == NULL || (IsA(node, Aggref) && search->aggregated))
		return false;
	search->hazards |= lj_operation_hazards(node);
	if (lj_is_probe(node))
		search->context->lookups = list_append_unique_oid(
			search->context->lookups, lj_probed_lookup((FuncExpr *) node));
	else if (IsA(node, Param) && !has_run)
		search->hazards |= param_hazards(search->context, (Param *) node);
	else if (IsA(node, SubPlan) && !(has_run && ((SubPlan *) node)->useHashTable))
	{
		int inside = subplan_hazards(search->context, ((SubPlan *) node)->plan_id, false);

		search->hazards |= inside;
		if ((inside & LJ_HAZARD_LATE_REMOTE) && ((SubPlan *) node)->parParam != NIL)
			search->hazards |= LJ_HAZARD_REREADS;
	}

	/* These may leave some of their arguments out. */
	if (IsA(node, CaseExpr) || IsA(node, CoalesceExpr) || IsA(node, RowCompareExpr) ||
		(IsA(node, BoolExpr) && !is_notclause(node)))
		search->has_run = false;
	expression_tree_walker(node, search_expr, search);
	search->has_run = has_run;
	return false;
}

int
lj_expr_hazards(LjHazards *context, Node *expr)
{
	Search search = {context};

	search_expr(expr, &search);
	return search.hazards;
}

/* Does a node compute its special expressions only as it starts? */
static bool
computes_at_start(const Plan *plan)
{
	return lj_plan_reads_all_first(plan) || IsA(plan, Result) || IsA(plan, Limit) ||
		   IsA(plan, IndexScan) || IsA(plan, IndexOnlyScan) || IsA(plan, ForeignScan);
}

static int
foreign_scan_hazards(const PlannedStmt *statement, const ForeignScan *scan)
{
	if (scan->operation == CMD_SELECT &&
		lj_wrapper_of(lj_first_table_of(scan, statement->rtable)->relid)->open_plans)
		return LJ_HAZARD_FETCHES;
	return LJ_HAZARD_FAILS;
}

/* The hazards of one node of a plan, without those of its children. */
int
lj_node_hazards(LjHazards *context, Plan *plan, bool from_second_row)
{
	bool settled = from_second_row && lj_plan_reads_all_first(plan);
	Search search = {context, from_second_row, settled, LJ_HAZARD_SCANS};

	context->init_plans = list_concat_unique_ptr(context->init_plans, plan->initPlan);
	search_expr((Node *) list_make2(plan->targetlist, plan->qual), &search);
	if (!(from_second_row && computes_at_start(plan)))
		search.hazards |= lj_expr_hazards(context, lj_plan_special_exprs(plan));
	if (IsA(plan, LockRows))
		search.hazards |= LJ_HAZARD_EFFECTS | LJ_HAZARD_LOCKS;
	else if (IsA(plan, ModifyTable))
		search.hazards |= LJ_HAZARD_EFFECTS | LJ_HAZARD_WRITES;
	else if (IsA(plan, ForeignScan))
		search.hazards |= foreign_scan_hazards(context->statement, (ForeignScan *) plan) |
						  (from_second_row ? 0 : LJ_HAZARD_LATE_REMOTE);
	else if (IsA(plan, CteScan))
		search.hazards |=
			subplan_hazards(context, ((CteScan *) plan)->ctePlanId, from_second_row);
	return search.hazards;
}

/* Has a node read a row of this child by the time that it returns one? */
static bool
starts_with(const Plan *plan, int child)
{
	if (IsA(plan, Append) || IsA(plan, RecursiveUnion))
		return false;
	return child == 0 || IsA(plan, HashJoin) || IsA(plan, MergeAppend);
}

int
lj_plan_hazards(LjHazards *context, Plan *plan, bool from_second_row)
{
	int hazards = lj_node_hazards(context, plan, from_second_row);
	ListCell *cell;

	check_stack_depth();
	if (from_second_row && lj_plan_reads_all_first(plan))
		return hazards;
	foreach(cell, lj_plan_children(plan))
	{
		int child = foreach_current_index(cell);
		int below = lj_plan_hazards(context, *(Plan **) lfirst(cell),
									from_second_row && starts_with(plan, child));

		/* A lookup side stands for one that a hash join would have read by now. */
		if (from_second_row && child > 0 && lj_plan_is(plan, LJ_NODE_NAME))
			below &= LJ_HAZARD_LATE_REMOTE | LJ_HAZARD_PROBES;
		hazards |= below;
	}
	return hazards;
}

int
lj_statement_hazards(LjHazards *context)
{
	const PlannedStmt *statement = context->statement;
	int hazards = lj_plan_hazards(context, statement->planTree, false);

	for (int id = list_length(statement->subplans); id > 0; id--)
		if (*lj_subplan_slot(statement, id) != NULL)
			hazards |= subplan_hazards(context, id, false);
	return hazards;
}

static bool shows_if_early(Node *node, LjHazards *context);

static bool
is_harmless(int hazards)
{
	return !(hazards & ~LJ_HAZARD_SCANS);
}

/* The built-in min() and max() of a scalar raise no error. */
static bool
is_extreme(const Aggref *aggregate)
{
	const char *name = get_func_name(aggregate->aggfnoid);

	return aggregate->aggfnoid < FirstGenbkiObjectId &&
		   !type_is_rowtype(aggregate->aggtype) && !type_is_array(aggregate->aggtype) &&
		   (strcmp(name, "min") == 0 || strcmp(name, "max") == 0);
}

/* Does the plan of a scalar subquery return one row at most, and without any hazard? */
static bool
gives_one_value(LjHazards *context, Plan *plan)
{
	bool is_single = (IsA(plan, Agg) && ((Agg *) plan)->aggstrategy == AGG_PLAIN &&
					  ((Agg *) plan)->groupingSets == NIL) ||
					 lj_rows_taken(plan, 0) == 1 ||
					 (IsA(plan, Result) && outerPlan(plan) == NULL);

	context->init_plans = list_concat_unique_ptr(context->init_plans, plan->initPlan);
	return is_single &&
		   !shows_if_early((Node *) list_make3(plan->targetlist, plan->qual,
											   lj_plan_special_exprs(plan)),
						   context) &&
		   (outerPlan(plan) == NULL ||
			is_harmless(lj_plan_hazards(context, outerPlan(plan), false)));
}

static bool
shows_if_early(Node *node, LjHazards *context)
{
	const Param *param = (const Param *) node;
	const Aggref *aggregate = (const Aggref *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Param) && param->paramkind == PARAM_EXEC)
	{
		foreach_ptr(SubPlan, subplan, context->init_plans)
			if (subplan->subLinkType == EXPR_SUBLINK &&
				list_member_int(subplan->setParam, param->paramid))
				return !gives_one_value(
					context, *lj_subplan_slot(context->statement, subplan->plan_id));
		return true;
	}
	if (IsA(node, Aggref) ? !is_extreme(aggregate)
						  : !is_harmless(lj_operation_hazards(node)))
		return true;
	return expression_tree_walker(node, shows_if_early, context);
}

/* May the InitPlans of some parameters be run, although nothing might have needed them?
 */
bool
lj_may_run_init_plans(LjHazards *context, List *params)
{
	return !shows_if_early((Node *) params, context);
}
