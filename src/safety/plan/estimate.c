/*
 * estimate.c
 *		Finds hazards while paths are made, when there is no plan yet.
 *
 * Every effect is found, and some that the plan will not have.  Other hazards are found
 * only where they are likely to be met for each row, which is enough to price a path.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "safety/plan/estimate.h"
#include "source/write_guard.h"

#define ANY_EFFECT                                                                       \
	(LJ_HAZARD_EFFECTS | LJ_HAZARD_LASTING | LJ_HAZARD_PROBES | LJ_HAZARD_REMOTE_WRITES)

typedef struct Search
{
	PlannerInfo *root;
	int wanted; /* the hazards that count here */
	int hazards;
	List *seen_ctes;
} Search;

static bool search_node(Node *node, Search *search);

static void
search_for_effects(void *node, Search *search)
{
	int wanted = search->wanted;

	search->wanted &= ANY_EFFECT;
	search_node(node, search);
	search->wanted = wanted;
}

/* A CTE is read on demand.  Of those in scope, any of that name may be the one. */
static void
search_cte(const char *name, Search *search)
{
	for (PlannerInfo *root = search->root; root != NULL; root = root->parent_root)
		foreach_ptr(CommonTableExpr, cte, root->parse->cteList)
		{
			if (strcmp(cte->ctename, name) != 0 ||
				list_member_ptr(search->seen_ctes, cte))
				continue;
			search->seen_ctes = lappend(search->seen_ctes, cte);
			search_node(cte->ctequery, search);
		}
}

static void
search_query(Query *query, Search *search)
{
	int wanted = search->wanted;

	/* A CTE that writes runs to its end, however much of it is read. */
	search->wanted &= query->resultRelation != 0 ? LJ_HAZARD_REMOTE_WRITES : ANY_EFFECT;
	if (query->resultRelation != 0 &&
		lj_add_written(NIL, rt_fetch(query->resultRelation, query->rtable)->relid) != NIL)
		search->hazards |= LJ_HAZARD_REMOTE_WRITES;
	if (query->rowMarks != NIL)
		search->hazards |= search->wanted & (LJ_HAZARD_EFFECTS | LJ_HAZARD_LOCKS);
	query_tree_walker(query, search_node, search, QTW_EXAMINE_RTES_BEFORE);
	search->wanted = wanted;
}

/* An InitPlan runs when its parameter is first needed. */
static void
search_init_plan(const Param *param, Search *search)
{
	for (PlannerInfo *root = search->root; root != NULL; root = root->parent_root)
		foreach_ptr(SubPlan, plan, root->init_plans)
		{
			PlannerInfo *subroot = list_nth(root->glob->subroots, plan->plan_id - 1);

			if (!list_member_int(plan->setParam, param->paramid))
				continue;
			search_for_effects(plan, search);
			if (subroot != NULL)
				search_node((Node *) subroot->parse->targetList, search);
		}
}

static bool
search_node(Node *node, Search *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, RestrictInfo))
		search_node((Node *) ((RestrictInfo *) node)->clause, search);
	else if (IsA(node, RangeTblEntry))
	{
		if (((RangeTblEntry *) node)->rtekind == RTE_CTE)
			search_cte(((RangeTblEntry *) node)->ctename, search);
	}
	else if (IsA(node, Query))
		search_query((Query *) node, search);
	else if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC)
		search_init_plan((Param *) node, search);
	else
	{
		PlannerInfo *subroot =
			IsA(node, SubPlan)
				? list_nth(search->root->glob->subroots, ((SubPlan *) node)->plan_id - 1)
				: NULL;

		if (subroot != NULL)
			search_query(subroot->parse, search);
		search->hazards |= search->wanted & lj_operation_hazards(node);
		expression_tree_walker(node, search_node, search);
	}
	return false;
}

static void
search_base(RelOptInfo *rel, Search *search)
{
	PlannerInfo *root = search->root;
	RangeTblEntry *rte = root->simple_rte_array[rel->relid];

	/* A function in FROM returns all of its rows at once, unless it is called per row. */
	if (rte->rtekind != RTE_FUNCTION || rte->lateral)
		range_table_entry_walker(rte, search_node, search, QTW_EXAMINE_RTES_BEFORE);
	foreach_ptr(AppendRelInfo, info, root->append_rel_list)
	{
		RelOptInfo *child = root->simple_rel_array[info->child_relid];

		if (info->parent_relid == rel->relid && child != NULL)
			search_base(child, search);
	}

	/* A wrapper may send a filter, and a join clause may be tested further up. */
	if (rel->fdwroutine != NULL)
		search_for_effects(rel->baserestrictinfo, search);
	else
		search_node((Node *) rel->baserestrictinfo, search);
	search_for_effects(rel->joininfo, search);
	search_for_effects(rel->reltarget->exprs, search);
}

int
lj_estimate_expr(PlannerInfo *root, Node *expr)
{
	Search search = {root, ~0};

	search_node(expr, &search);
	return search.hazards;
}

/* The hazards of reading a row of a relation. */
int
lj_estimate_relation(PlannerInfo *root, RelOptInfo *rel)
{
	Search search = {root, ~0};

	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (root->simple_rel_array[i] != NULL)
			search_base(root->simple_rel_array[i], &search);
	search_for_effects(root->placeholder_list, &search);
	return search.hazards;
}

/* The hazards of what a query level, and those around it, do with a row. */
int
lj_estimate_output(PlannerInfo *root)
{
	int hazards = lj_estimate_expr(root, (Node *) root->processed_tlist);

	for (; root != NULL; root = root->parent_root)
		if (root->parse->commandType != CMD_SELECT)
			hazards |= LJ_HAZARD_EFFECTS | LJ_HAZARD_WRITES;
		else if (root->parse->rowMarks != NIL)
			hazards |= LJ_HAZARD_EFFECTS | LJ_HAZARD_LOCKS;
	return hazards;
}
