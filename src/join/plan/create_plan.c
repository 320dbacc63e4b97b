/*
 * create_plan.c
 *		Turns a LookupJoin path into a plan.
 *
 * The planner later matches every expression of a custom scan against its scan tuple, and
 * since PostgreSQL 16 a column above an outer join does not equal the same column below.
 * We evaluate expressions on both sides of that line from one tuple.  So each column is
 * given a single spelling, the one that the join's parent expects.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "optimizer/planmain.h"
#include "utils/lsyscache.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "named/fdw/fdw.h"
#include "safety/plan/estimate.h"
#include "source/relabel.h"

static Node *
find_column(List *columns, Node *node)
{
	ListCell *cell;

	foreach(cell, columns)
		if (lj_same_column(lfirst(cell), node))
			return lfirst(cell);
	return NULL;
}

/* Gives the columns in an expression the spelling that they have in the scan tuple. */
static Node *
respell(Node *node, List *columns)
{
	Node *column;

	if (node == NULL)
		return NULL;
	if ((IsA(node, Var) || IsA(node, PlaceHolderVar)) &&
		(column = find_column(columns, node)) != NULL)
		return copyObject(column);
	return expression_tree_mutator(node, respell, columns);
}

/* Lets a table scan return its rows as they are, since we pick the columns ourselves. */
static bool
skip_projection(PlannerInfo *root, Path *path, Plan *plan)
{
	List *physical;
	ListCell *cell;

	if (!IsA(plan, SeqScan))
		return false;
	foreach(cell, path->pathtarget->exprs)
		if (!IsA(lfirst(cell), Var) || ((Var *) lfirst(cell))->varattno <= 0 ||
			((Var *) lfirst(cell))->varno != (int) path->parent->relid)
			return false;
	physical = build_physical_tlist(root, path->parent);
	if (physical != NIL)
		plan->targetlist = physical;
	return physical != NIL;
}

/* A MERGE into a view asks for the view's columns as they are below its outer join. */
static List *
expected_spellings(PlannerInfo *root, CustomPath *path)
{
	List *outputs = lj_path_info(&path->path)->outputs;

	if (root->parse->commandType != CMD_MERGE ||
		!bms_is_subset(root->all_baserels, path->path.parent->relids))
		return outputs;
	return list_concat(
		pull_var_clause((Node *) root->processed_tlist, PVC_INCLUDE_PLACEHOLDERS),
		outputs);
}

/* Lists the columns of the scan tuple, and where each is in its child's output. */
static List *
list_columns(PlannerInfo *root, CustomPath *path, List *plans, List **attnos)
{
	List *outputs = expected_spellings(root, path);
	List *columns = NIL;
	ListCell *path_cell;
	ListCell *plan_cell;
	ListCell *cell;

	forboth(path_cell, path->custom_paths, plan_cell, plans)
	{
		Path *child = lfirst(path_cell);
		bool physical = skip_projection(root, child, lfirst(plan_cell));

		if (list_cell_number(path->custom_paths, path_cell) == LJ_PARTIAL_CHILD)
			break;
		foreach(cell, child->pathtarget->exprs)
		{
			Node *output = find_column(outputs, lfirst(cell));

			columns = lappend(columns,
							  lj_hide_row_identity(root, output ? output : lfirst(cell)));
			*attnos = lappend_int(*attnos, physical ? ((Var *) lfirst(cell))->varattno
													: foreach_current_index(cell) + 1);
		}
	}
	return columns;
}

static List *
make_scan_tlist(List *columns)
{
	List *tlist = NIL;
	ListCell *cell;

	foreach(cell, columns)
		tlist = lappend(tlist, makeTargetEntry(copyObject(lfirst(cell)),
											   (AttrNumber) (list_length(tlist) + 1),
											   NULL, false));
	return tlist;
}

/* The names of a partitioned table's columns that the keys are, or "". */
static List *
name_key_columns(RangeTblEntry *rte, List *exprs)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, exprs)
	{
		const Var *column = lj_plain_column_of(lfirst(cell));

		names = lappend(names,
						makeString(column != NULL
									   ? get_attname(rte->relid, column->varattno, false)
									   : ""));
	}
	return names;
}

/* Takes the way to run a subquery that the lookup side's own scan will. */
static Node *
choose_subplans(Node *node, RelOptInfo *rel)
{
	AlternativeSubPlan *choice;
	SubPlan *best = NULL;

	if (node == NULL || !IsA(node, AlternativeSubPlan))
		return expression_tree_mutator(node, choose_subplans, rel);
	foreach_ptr(SubPlan, plan, ((AlternativeSubPlan *) node)->subplans)
		if (best == NULL || plan->startup_cost + 2 * rel->rows * plan->per_call_cost <=
								best->startup_cost + 2 * rel->rows * best->per_call_cost)
			best = plan;
	choice = makeNode(AlternativeSubPlan);
	choice->subplans = list_make1(copyObject(best));
	return (Node *) choice;
}

/* Sets the filter that the leaves lack, and adds the columns that only it needs. */
static List *
hold_back(PlannerInfo *root, RelOptInfo *rel, List *columns, LjPlan *plan)
{
	List *clauses = NIL;
	ListCell *cell;

	foreach(cell, rel->baserestrictinfo)
		if (lj_waits_for_subplans(lfirst(cell)))
			clauses = lappend(clauses, lfirst(cell));
	plan->held_filter =
		(List *) choose_subplans((Node *) lj_order_clauses(root, clauses), rel);
	foreach(cell, pull_var_clause((Node *) plan->held_filter, PVC_RECURSE_PLACEHOLDERS))
		if (find_column(columns, lfirst(cell)) == NULL)
		{
			columns = lappend(columns, lfirst(cell));
			plan->attnos = lappend_int(plan->attnos, 0);
		}
	return columns;
}

/* Returns the scan tuple's columns, to which it may add. */
static List *
describe_source(const LjSides *sides, const LjClauses *clauses, Path *lookup,
				const LjLookupSide *side, List *columns, LjPlan *plan)
{
	PlannerInfo *root = sides->root;
	RelOptInfo *rel = lookup->parent;
	List *outputs = list_concat_copy(plan->keys[LJ_LOOKUP], lookup->pathtarget->exprs);
	int ncolumns = list_length(columns);
	RangeTblEntry *rte;

	plan->size_known = side->size_known;
	plan->derived = side->derived;
	if (side->obstacle != NULL)
		plan->obstacle = makeString(pstrdup(side->obstacle));

	/* A foreign table is read by a request in the once mode too, to size its fetches. */
	if (side->obstacle != NULL || lj_driven_path_clauses(lookup) != NIL ||
		(plan->start_mode == LJ_MODE_ONCE &&
		 (!side->foreign || side->derived || side->holds_back || side->locked)))
		return columns;
	if (side->holds_back)
		columns = hold_back(root, rel, columns, plan);
	outputs = list_concat(outputs, list_copy_tail(columns, ncolumns));
	if (side->foreign && plan->asked_mode != LJ_MODE_ONCE)
		outputs = list_concat(outputs, lj_plan_narrowing(sides, clauses, plan));
	plan->leaves = lj_make_leaves(root, rel, side, outputs, &plan->params);

	rte = side->derived ? NULL : root->simple_rte_array[rel->relid];
	if (rte != NULL && rte->rtekind == RTE_RELATION &&
		rte->relkind == RELKIND_PARTITIONED_TABLE &&
		(plan->arms == NIL || list_length(plan->operators) == 1))
	{
		plan->parent = rte->relid;
		plan->key_names = name_key_columns(rte, plan->keys[LJ_LOOKUP]);
	}
	return columns;
}

static void
describe_main_table(PlannerInfo *root, LjPlan *plan)
{
	List *keys = plan->keys[LJ_MAIN];
	int index;

	if (plan->arms == NIL &&
		bms_get_singleton_member(pull_varnos(root, (Node *) keys), &index) &&
		root->simple_rte_array[index]->rtekind == RTE_RELATION)
	{
		plan->main_table = root->simple_rte_array[index]->relid;
		plan->main_key_names = name_key_columns(root->simple_rte_array[index], keys);
	}
}

static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist,
		  List *scan_clauses, List *plans)
{
	CustomScan *scan = makeNode(CustomScan);
	Path *main = linitial(path->custom_paths);
	Path *lookup = lsecond(path->custom_paths);
	const LjPathInfo *info = lj_path_info(&path->path);
	LjSides sides = {root, main->parent, lookup->parent};
	LjClauses clauses = lj_sort_out_clauses(&sides, info->clauses, info->type, rel);
	LjPlan plan = {
		.join_type = info->type,
		.asked_mode = info->asked_mode,
		.start_mode = info->start_mode,
		.main_reading = {lj_find_demand(root), lj_estimate_relation(root, main->parent),
						 lj_estimate_output(root)},
		.single_match = info->single_match,
		.correlated = info->correlated,
		.stock_may_loop = info->stock_may_loop,
		.ordered = path->path.pathkeys != NIL,
		.page_rows = info->page.first_rows,
		.main_is_page = info->page.is_cut && info->page.rows <= info->page.first_rows,
		.main_is_sorted = info->page.is_sorted,
		.main_has_effects = lj_has_effects(root, main->parent),
		.main_writes = info->side.written && lj_writes_when_read(root, main->parent),
		.drains = info->side.written && info->side.filters,
		.locking = info->locking,
		.main_columns = list_length(main->pathtarget->exprs)};
	List *columns = list_columns(root, path, plans, &plan.attnos);

	if (clauses.keys == NIL)
		lj_find_arms(&sides, &clauses);
	plan.arms = clauses.arms;
	lj_narrow_to_probe(lookup, &clauses);
	foreach_ptr(LjJoinKey, key, clauses.keys)
	{
		plan.keys[LJ_MAIN] = lappend(plan.keys[LJ_MAIN], key->main);
		plan.keys[LJ_LOOKUP] = lappend(plan.keys[LJ_LOOKUP], key->lookup);
		plan.operators = lappend_oid(plan.operators, key->op);
		plan.collations = lappend_oid(plan.collations, key->collation);
		plan.match_nulls =
			lappend_int(plan.match_nulls, key->match_nulls || key->alternative);
	}
	plan.join_filter = lj_order_clauses(root, clauses.join_filter);
	if (info->by_range)
		plan.range = lj_find_range_key(&sides, clauses.join_filter);
	columns = describe_source(&sides, &clauses, lookup, &info->side, columns, &plan);
	describe_main_table(root, &plan);
	plan.sifts_load = info->sifts_load;
	plan.keys_worth_a_scan = (int) Min(lj_keys_worth_a_scan(lookup->parent), INT_MAX);
	plan.keeps_main = lj_stock_keeps_main(root, main, &plan);
	if (plan.keeps_main)
		linitial(plans) = materialize_finished_plan(linitial(plans));
	lj_plan_write(plan, scan);
	lj_joins_planned++;

	scan->methods = GetCustomScanMethods(LJ_NODE_NAME, false);
	scan->flags = path->flags;
	scan->custom_plans = lcons(lj_gate_main_side(root, linitial(plans), info->clauses),
							   list_copy_tail(plans, 1));
	scan->custom_scan_tlist = make_scan_tlist(columns);
	scan->custom_exprs = (List *) respell((Node *) scan->custom_exprs, columns);
	scan->scan.plan.qual =
		(List *) respell((Node *) lj_order_clauses(root, clauses.filter), columns);
	scan->scan.plan.targetlist = (List *) respell((Node *) tlist, columns);
	return &scan->scan.plan;
}

const CustomPathMethods lj_path_methods = {
	.CustomName = LJ_NODE_NAME,
	.PlanCustomPath = make_plan,
};

/* For a query whose output with this ressortgroupref is that member. */
SortGroupClause *
lj_make_sort_clause(const PathKey *key, const EquivalenceMember *member, Index column)
{
	SortGroupClause *clause = makeNode(SortGroupClause);

	clause->tleSortGroupRef = column;
	clause->sortop = get_opfamily_member(key->pk_opfamily, member->em_datatype,
										 member->em_datatype, lj_sort_strategy(key));
	clause->eqop = get_equality_op_for_ordering_op(clause->sortop, NULL);
	clause->nulls_first = key->pk_nulls_first;
	lj_set_sort_direction(clause, lj_sort_strategy(key));
	return clause;
}
