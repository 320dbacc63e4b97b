/*
 * one_time_filter.c
 *		Lets a join with a one-time filter, such as one on now(), be ours before 17.
 *
 * There the planner cannot give an extension's join such a filter, so it does not offer
 * us the join at all.  It goes by a flag that nothing else reads while join orders are
 * searched.  We clear that flag meanwhile, and put the filter above our main side.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "optimizer/cost.h"

#include "compat.h"
#include "join/plan/side/side.h"

/* Could a wrapper be offered a join of just these relations? */
static bool
is_on_one_server(PlannerInfo *root, Relids relids)
{
	Oid server = InvalidOid;

	for (int i = -1; (i = bms_next_member(relids, i)) >= 0;)
	{
		RelOptInfo *rel = root->simple_rel_array[i];

		if (rel == NULL)
			continue;
		if (enable_partitionwise_join && rel->part_scheme != NULL &&
			lj_reads_foreign_table(root, rel))
			continue;
		if (rel->fdwroutine == NULL || rel->fdwroutine->GetForeignJoinPaths == NULL ||
			(OidIsValid(server) && rel->serverid != server))
			return false;
		server = rel->serverid;
	}
	return true;
}

/* The flag also keeps such joins from wrappers, and must go on doing so. */
static bool
no_wrapper_would_notice(PlannerInfo *root)
{
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
		foreach_ptr(RestrictInfo, clause, root->simple_rel_array[i]->joininfo)
			if (clause->pseudoconstant && is_on_one_server(root, clause->required_relids))
				return false;
	return true;
}

/* May root->hasPseudoConstantQuals be cleared while join orders are searched? */
bool
lj_may_hide_gates(PlannerInfo *root)
{
	return !LJ_PLANNER_GATES_JOINS && root->hasPseudoConstantQuals &&
		   no_wrapper_would_notice(root);
}

/* Those of a join's clauses that the planner would lose. */
List *
lj_gate_clauses(List *clauses)
{
	List *gates = NIL;

	foreach_ptr(RestrictInfo, info, LJ_PLANNER_GATES_JOINS ? NIL : clauses)
		if (info->pseudoconstant)
			gates = lappend(gates, info);
	return gates;
}

/* Without main rows, none of our join types returns a row or reads the lookup side. */
Plan *
lj_gate_main_side(PlannerInfo *root, Plan *main, List *clauses)
{
	List *gates = lj_gate_clauses(clauses);
	Result *gate;

	if (gates == NIL)
		return main;
	gate = makeNode(Result);
	gate->plan = (Plan){.type = T_Result,
						.startup_cost = main->startup_cost,
						.total_cost = main->total_cost,
						.plan_rows = main->plan_rows,
						.plan_width = main->plan_width,
						.parallel_safe = main->parallel_safe,
						.targetlist = copyObject(main->targetlist),
						.lefttree = main};
	gate->resconstantqual = (Node *) lj_order_clauses(root, gates);
	return &gate->plan;
}
