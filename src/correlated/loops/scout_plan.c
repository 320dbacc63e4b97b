/*
 * scout_plan.c
 *		Finds the parts of a statement that can be run again without anybody's noticing.
 *
 * A part is "quiet" if it only reads, and calls nothing but built-in functions that have
 * no effects.  A "scout" is such a part, made to return the values that other code is
 * going to get: the arguments of functions, the rows of a cursor, and those that a
 * trigger is given. We carry the expressions for those down the plan, until we come to a
 * quiet part.
 *
 * A filter that is not quiet is left out, so a scout may have more rows than the
 * statement goes through.  Their values are sent to another server.  So a scout reads
 * only tables that the present user may read, and leaves out nothing that could be hiding
 * rows.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/acl.h"

#include "correlated/loops/scout_plan.h"
#include "correlated/rewrite.h"
#include "join/exec/node.h"
#include "safety/expression.h"
#include "safety/statement.h"

#define NOISE                                                                            \
	(LJ_HAZARD_EFFECTS | LJ_HAZARD_LASTING | LJ_HAZARD_REREADS | LJ_HAZARD_PROBES)

typedef struct Search
{
	PlannedStmt *statement;		  /* a copy, whose nodes become the scouts' */
	const Bitmapset *asked_scans; /* the plan_node_ids of foreign scans that may run */
	bool hides_rows;
	Bitmapset *quiet_subplans;
	Bitmapset *noisy_subplans;
	Bitmapset *unset_params; /* of the InitPlans that are left out */
	Bitmapset *triggered;	 /* the targets whose old rows a trigger gets */
	List *scouts;			 /* Plans */
} Search;

/* For collect_values(). */
typedef struct Values
{
	List *exprs;
	bool are_wanted; /* or only those that some function gets? */
} Values;

static bool is_quiet_tree(Search *search, Plan *plan);

static bool
is_quiet_subplan(Search *search, int id)
{
	Plan *plan = *lj_subplan_slot(search->statement, id);

	if (bms_is_member(id, search->quiet_subplans))
		return true;
	if (bms_is_member(id, search->noisy_subplans))
		return false;
	if (plan == NULL || !is_quiet_tree(search, plan))
	{
		search->noisy_subplans = bms_add_member(search->noisy_subplans, id);
		return false;
	}
	search->quiet_subplans = bms_add_member(search->quiet_subplans, id);
	return true;
}

/*
 * Whatever its arguments do.  Even an immutable function may raise a notice, or be slow.
 */
static bool
runs_other_code(Node *node)
{
	return IsA(node, CoerceToDomain) || IsA(node, CurrentOfExpr) ||
		   lj_node_calls_user_function(node) || (lj_operation_hazards(node) & NOISE);
}

static bool
has_noise(Node *node, Search *search)
{
	const Param *param = (const Param *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Param))
		return param->paramkind == PARAM_EXEC &&
			   bms_is_member(param->paramid, search->unset_params);
	return runs_other_code(node) ||
		   (IsA(node, SubPlan) &&
			!is_quiet_subplan(search, ((SubPlan *) node)->plan_id)) ||
		   expression_tree_walker(node, has_noise, search);
}

/* A partition is read by the right to its parent. */
static bool
may_read(const PlannedStmt *statement, Index index)
{
	const RangeTblEntry *rte = rt_fetch(index, statement->rtable);

	if (rte->rtekind != RTE_RELATION ||
		pg_class_aclcheck(rte->relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return true;
	foreach_ptr(const AppendRelInfo, member, statement->appendRelations)
		if (member->child_relid == index && OidIsValid(member->parent_reloid))
			return may_read(statement, member->parent_relid);
	return false;
}

static bool
may_ask_again(const Search *search, const ForeignScan *scan)
{
	if (!bms_is_member(scan->scan.plan.plan_node_id, search->asked_scans))
		return false;
	for (int index = -1; (index = bms_next_member(scan->fs_relids, index)) >= 0;)
		if (!may_read(search->statement, index))
			return false;
	return true;
}

static bool
scans_table(const Plan *plan)
{
	return IsA(plan, SeqScan) || IsA(plan, IndexScan) || IsA(plan, BitmapHeapScan);
}

/* Is a node quiet, but for its output, its filter, its InitPlans and its children? */
static bool
works_quietly(Search *search, Plan *plan)
{
	if (has_noise(lj_plan_special_exprs(plan), search))
		return false;
	switch (nodeTag(plan))
	{
		case T_SeqScan:
		case T_IndexScan:
		case T_IndexOnlyScan:
		case T_BitmapHeapScan:
		case T_TidScan:
		case T_TidRangeScan:
			return may_read(search->statement, ((Scan *) plan)->scanrelid);
		case T_CteScan:
			return is_quiet_subplan(search, ((CteScan *) plan)->ctePlanId);
		case T_ForeignScan:
			return may_ask_again(search, (ForeignScan *) plan);
		case T_CustomScan:
			return lj_plan_is(plan, LJ_NODE_NAME);
		case T_ModifyTable:
		case T_LockRows:
		case T_SampleScan:
		case T_Gather:
		case T_GatherMerge:
			return false;
		default:
			return true;
	}
}

static bool
has_quiet_children(Search *search, Plan *plan)
{
	ListCell *cell;

	foreach(cell, lj_plan_children(plan))
		if (!is_quiet_tree(search, *(Plan **) lfirst(cell)))
			return false;
	return true;
}

static bool
is_quiet_tree(Search *search, Plan *plan)
{
	check_stack_depth();
	return !has_noise((Node *) list_make3(plan->initPlan, plan->targetlist, plan->qual),
					  search) &&
		   works_quietly(search, plan) && has_quiet_children(search, plan);
}

/* Has it more than plain values, which an ordinary node cannot compute for one row? */
static bool
needs_own_node(Node *node, void *unused)
{
	return node != NULL && (IsA(node, Aggref) || IsA(node, WindowFunc) ||
							IsA(node, GroupingFunc) || IsA(node, CoerceToDomain) ||
							expression_tree_walker(node, needs_own_node, NULL));
}

static bool
can_be_output(Node *node)
{
	switch (nodeTag(node))
	{
		case T_Var:
		case T_FuncExpr:
		case T_OpExpr:
		case T_RelabelType:
		case T_CoerceViaIO:
		case T_CoalesceExpr:
		case T_NullIfExpr:
		case T_MinMaxExpr:
		case T_CaseExpr:
		case T_FieldSelect:
		case T_SubscriptingRef:
			return lj_may_compute_for_batch(node) && !needs_own_node(node, NULL) &&
				   !expression_returns_set(node) && contain_var_clause(node);
		default:
			return false;
	}
}

/*
 * Finds the largest parts of an expression that are wanted, and can be computed quietly.
 */
static bool
collect_values(Node *node, Values *values)
{
	bool are_wanted = values->are_wanted;

	if (node == NULL)
		return false;
	if (are_wanted && can_be_output(node))
	{
		values->exprs = list_append_unique(values->exprs, node);
		return false;
	}
	values->are_wanted |= IsA(node, SubPlan) || lj_node_calls_user_function(node);
	expression_tree_walker(node, collect_values, values);
	values->are_wanted = are_wanted;
	return false;
}

/* Turns an expression of a node's output into one of what the node makes that from. */
static Node *
expand_output(Node *node, Plan *plan)
{
	if (node != NULL && IsA(node, Var))
		return (Node *) list_nth_node(TargetEntry, plan->targetlist,
									  ((Var *) node)->varattno - 1)
			->expr;
	return expression_tree_mutator(node, expand_output, plan);
}

/* The values that a node has for other code, in terms of its own input. */
static List *
values_of(Plan *plan, List *wanted)
{
	Values values = {.are_wanted = true};

	collect_values(expand_output((Node *) wanted, plan), &values);
	if (IsA(plan, NestLoop))
		foreach_ptr(NestLoopParam, param, ((NestLoop *) plan)->nestParams)
			collect_values((Node *) param->paramval, &values);
	values.are_wanted = false;
	collect_values((Node *) list_make2(plan->targetlist, plan->qual), &values);
	if (IsA(plan, NestLoop) || IsA(plan, HashJoin) || IsA(plan, MergeJoin))
		collect_values((Node *) ((Join *) plan)->joinqual, &values);
	return values.exprs;
}

/* The column of a node's child that one of the node's Vars stands for, or 0. */
static int
column_of_child(Plan *plan, int child, const Var *var)
{
	if (lj_plan_is(plan, LJ_NODE_NAME))
	{
		LjPlan join = lj_plan_read((CustomScan *) plan);

		return var->varattno <= join.main_columns
				   ? list_nth_int(join.attnos, var->varattno - 1)
				   : 0;
	}
	if (IsA(plan, SubqueryScan) || lj_plan_is(plan, LJ_AHEAD_NAME))
		return Max(var->varattno, 0);
	if (innerPlan(plan) != NULL && child == 1)
		return var->varno == INNER_VAR ? var->varattno : 0;
	return var->varno == OUTER_VAR ? var->varattno : 0;
}

/* Those of a node's values that need only one child, in terms of that child's output. */
static List *
values_from_child(Plan *plan, int child, List *values)
{
	List *found = NIL;

	foreach_ptr(Node, value, copyObject(values))
	{
		bool is_there = true;

		foreach_ptr(Var, var, pull_var_clause(value, 0))
		{
			var->varattno = (AttrNumber) column_of_child(plan, child, var);
			var->varno = OUTER_VAR;
			is_there &= var->varattno > 0;
		}
		if (is_there)
			found = lappend(found, value);
	}
	return found;
}

static List *
list_outputs(const Plan *plan)
{
	List *outputs = NIL;

	foreach_ptr(TargetEntry, entry, plan->targetlist)
		if (!entry->resjunk)
			outputs = lappend(outputs, makeVarFromTargetEntry(OUTER_VAR, entry));
	return outputs;
}

static void
add_scout(Search *search, Plan *plan, List *values, List *init_plans)
{
	plan->targetlist = NIL;
	foreach_ptr(Expr, value, list_truncate(values, MaxTupleAttributeNumber))
		plan->targetlist = lappend(
			plan->targetlist,
			makeTargetEntry(value, (AttrNumber) (foreach_current_index(value) + 1), NULL,
							false));
	plan->initPlan = init_plans;
	search->scouts = lappend(search->scouts, plan);
}

static Plan *
make_projection(Plan *child)
{
	Result *result = makeNode(Result);

	result->plan.startup_cost = child->startup_cost;
	result->plan.total_cost = child->total_cost;
	result->plan.plan_rows = child->plan_rows;
	result->plan.plan_node_id = -1;
	outerPlan(result) = child;
	return &result->plan;
}

static bool
find_aggregates(Node *node, List **found)
{
	if (node != NULL && IsA(node, Aggref))
		*found = lappend(*found, node);
	return expression_tree_walker(node, find_aggregates, found);
}

/*
 * Makes a scout of a node whose noise is all in its output and its filter, if it is one
 * that can compute another output.  An Agg must keep all of its aggregates.
 */
static bool
try_to_silence(Search *search, Plan *plan, List *values, List *init_plans)
{
	List *aggregates = NIL;
	List *filter = NIL;

	if (!lj_can_split(plan, false) || IsA(plan, WindowAgg) ||
		!works_quietly(search, plan) || !has_quiet_children(search, plan))
		return false;
	find_aggregates((Node *) list_make2(plan->targetlist, plan->qual), &aggregates);
	foreach_ptr(Node, clause, plan->qual)
		if (!has_noise(clause, search))
			filter = lappend(filter, clause);
	if (has_noise((Node *) aggregates, search) ||
		(search->hides_rows && list_length(filter) < list_length(plan->qual)))
		return false;
	plan->qual = filter;
	if (values != NIL)
		add_scout(search, plan, list_concat(values, aggregates), init_plans);
	return true;
}

/*
 * A trigger for an UPDATE or a DELETE gets all of the row, of which the plan has little.
 */
static void
add_old_rows(Search *search, Plan *plan, List *init_plans)
{
	Index index = ((Scan *) plan)->scanrelid;
	Var *row = makeWholeRowVar(rt_fetch(index, search->statement->rtable), (int) index, 0,
							   false);

	try_to_silence(search, copyObject(plan), list_make1(row), init_plans);
}

static void find_scouts(Search *search, Plan *plan, List *wanted, List *init_plans);

/* Returns the InitPlans that the scouts at a node or below it have. */
static List *
sort_init_plans(Search *search, Plan *plan, List *init_plans)
{
	init_plans = list_copy(init_plans);
	foreach_ptr(SubPlan, subplan, plan->initPlan)
	{
		Plan *inside = *lj_subplan_slot(search->statement, subplan->plan_id);

		if (is_quiet_subplan(search, subplan->plan_id))
		{
			init_plans = lappend(init_plans, subplan);
			continue;
		}
		search->unset_params = lj_add_params(search->unset_params, subplan->setParam);
		if (inside != NULL && !search->hides_rows)
			find_scouts(search, inside, NIL, init_plans);
	}
	return init_plans;
}

/* What the triggers of a write get of its child's rows. */
static List *
values_for_triggers(Search *search, const ModifyTable *write)
{
	bool has_triggers = write->operation == CMD_MERGE;

	foreach_int(index, write->resultRelations)
	{
		Relation table =
			RelationIdGetRelation(rt_fetch(index, search->statement->rtable)->relid);

		if (lj_fires_between_rows(table) && write->operation != CMD_INSERT)
			search->triggered = bms_add_member(search->triggered, index);
		has_triggers |= lj_fires_between_rows(table) ||
						table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
		RelationClose(table);
	}
	if (write->operation == CMD_MERGE)
		foreach_ptr(TargetEntry, entry, outerPlan(write)->targetlist)
			entry->resjunk = false;
	return has_triggers ? list_outputs(outerPlan(write)) : NIL;
}

/* The children that make rows without a parameter from the node. */
static List *
list_free_children(const Search *search, Plan *plan)
{
	bool may_filter = plan->qual != NIL || innerPlan(plan) != NULL ||
					  IsA(plan, CustomScan) || IsA(plan, Limit) || IsA(plan, Agg) ||
					  IsA(plan, Unique) ||
					  (IsA(plan, Result) && lj_plan_special_exprs(plan) != NULL);

	if ((search->hides_rows && may_filter) || IsA(plan, RecursiveUnion) ||
		IsA(plan, BitmapHeapScan))
		return NIL;
	return list_truncate(lj_plan_open_children(plan), IsA(plan, NestLoop) ? 1 : INT_MAX);
}

/* "wanted" are expressions of the node's output. */
static void
find_scouts(Search *search, Plan *plan, List *wanted, List *init_plans)
{
	List *values;
	ListCell *cell;

	check_stack_depth();
	if (search->triggered == NULL && !IsA(plan, Hash) && is_quiet_tree(search, plan))
	{
		if (wanted != NIL)
			add_scout(search, make_projection(plan), wanted, init_plans);
		return;
	}
	init_plans = sort_init_plans(search, plan, init_plans);
	if (IsA(plan, ModifyTable))
	{
		find_scouts(search, outerPlan(plan),
					values_for_triggers(search, (ModifyTable *) plan), init_plans);
		search->triggered = NULL;
		return;
	}
	if (scans_table(plan) &&
		bms_is_member((int) ((Scan *) plan)->scanrelid, search->triggered))
		add_old_rows(search, plan, init_plans);
	values = values_of(plan, wanted);
	if ((search->triggered == NULL || scans_table(plan)) &&
		try_to_silence(search, plan, values, init_plans))
		return;
	foreach(cell, list_free_children(search, plan))
		find_scouts(search, *(Plan **) lfirst(cell),
					values_from_child(plan, foreach_current_index(cell), values),
					init_plans);
}

/* Leaves a statement that only reads, and has only the subplans that its scouts may. */
static void
disarm(const Search *search)
{
	PlannedStmt *statement = search->statement;

	for (int id = list_length(statement->subplans); id > 0; id--)
		if (!bms_is_member(id, search->quiet_subplans))
			*lj_subplan_slot(statement, id) = NULL;
	foreach_ptr(RangeTblEntry, rte, statement->rtable)
		if (rte->rellockmode > AccessShareLock)
		{
			rte->rellockmode = AccessShareLock;
			LockRelationOid(rte->relid, AccessShareLock);
		}
	lj_drop_permission_checks(statement);
	statement->commandType = CMD_SELECT;
	statement->queryId = 0;
	statement->hasReturning = statement->hasModifyingCTE = false;
	statement->parallelModeNeeded = false;
	statement->jitFlags = 0;
	statement->resultRelations = statement->rowMarks = NIL;
}

/* Returns a PlannedStmt for each scout.  With "of_output", a cursor gets the rows. */
List *
lj_plan_scouts(LjOriginal original, bool of_output, const Bitmapset *asked_scans)
{
	Search search = {
		copyObject(unconstify(PlannedStmt *, original.statement)), asked_scans,
		lj_may_hide_rows(&(EState){.es_range_table = original.statement->rtable})};
	Plan *top = search.statement->planTree;
	List *scouts = NIL;

	/* A policy would be tested for the owner of a function, and not for its caller. */
	if (search.hides_rows && InLocalUserIdChange())
		return NIL;
	find_scouts(&search, top, of_output ? list_outputs(top) : NIL, NIL);
	if (search.scouts != NIL)
		disarm(&search);
	if (search.scouts != NIL && !search.hides_rows)
		foreach_ptr(Plan, plan,
					list_concat_copy(search.scouts, search.statement->subplans))
			lj_bound_values(plan);
	foreach_ptr(Plan, plan, search.scouts)
	{
		PlannedStmt *scout = palloc(sizeof(PlannedStmt));

		*scout = *search.statement;
		scout->planTree = plan;
		scouts = lappend(scouts, scout);
	}
	return scouts;
}
