/*
 * query_level.c
 *		Surveys a query level for what bears on all of its joins.
 *
 * A path of ours changes which join order is the cheapest, and so how other tables are
 * read.  Where postgres_fdw might then send a join wrongly, we offer none.  For row
 * locks, see locks.c.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/prep.h"
#include "parser/parsetree.h"

#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "named/fdw/fdw.h"
#include "safety/expression.h"
#include "source/write_guard.h"

/* The server of a table whose wrapper may send a join wrongly, or InvalidOid. */
static Oid
joining_server(PlannerInfo *root, int relid)
{
	RelOptInfo *rel = root->simple_rel_array[relid];

	return rel && rel->fdwroutine &&
				   lj_wrapper_of(root->simple_rte_array[relid]->relid)->joins_unsoundly
			   ? rel->serverid
			   : InvalidOid;
}

static bool
shares_server(PlannerInfo *root, int relid, Relids others)
{
	Oid server = joining_server(root, relid);

	for (int i = -1; OidIsValid(server) && (i = bms_next_member(others, i)) >= 0;)
		if (i != relid && joining_server(root, i) == server)
			return true;
	return false;
}

/* False only for comparisons of built-in types, which postgres_fdw is sure to send. */
bool
lj_may_stay_local(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RestrictInfo))
		return !lj_is_immutable(((RestrictInfo *) node)->clause) ||
			   lj_may_stay_local((Node *) ((RestrictInfo *) node)->clause, context);
	if (IsA(node, Var))
		return ((Var *) node)->varattno <= 0 || exprType(node) >= FirstGenbkiObjectId;
	if (IsA(node, Const))
		return exprType(node) >= FirstGenbkiObjectId;
	if (IsA(node, OpExpr) ? ((OpExpr *) node)->opno >= FirstGenbkiObjectId
						  : !IsA(node, List) && !IsA(node, BoolExpr))
		return true;
	return expression_tree_walker(node, lj_may_stay_local, context);
}

static bool
may_join_locally(PlannerInfo *root, RelOptInfo *rel)
{
	for (int i = -1; (i = bms_next_member(rel->eclass_indexes, i)) >= 0;)
	{
		EquivalenceClass *class = list_nth(root->eq_classes, i);

		if (lj_may_stay_local((Node *) class->ec_sources, NULL))
			return true;
	}
	return lj_may_stay_local((Node *) rel->joininfo, NULL);
}

/*
 * From version 17, postgres_fdw sends two kinds of join wrongly.  One that takes row
 * locks loses any condition that names no table.  A semi join with a condition that must
 * be checked here selects columns from inside its EXISTS.
 */
static bool
may_send_unsound_join(PlannerInfo *root)
{
	if (root->parse->rowMarks != NIL && root->hasPseudoConstantQuals)
		for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
			if (shares_server(root, i, root->all_baserels))
				return true;

	foreach_ptr(SpecialJoinInfo, join, root->join_info_list)
	{
		Relids inner = join->jointype == JOIN_SEMI ? join->min_righthand : NULL;

		for (int i = -1; (i = bms_next_member(inner, i)) >= 0;)
			if (shares_server(root, i, join->min_lefthand) &&
				may_join_locally(root, root->simple_rel_array[i]))
				return true;
	}
	return false;
}

static List *
add_written(List *tables, Query *query)
{
	if (query->resultRelation == 0)
		return tables;
	return lj_add_written(tables, rt_fetch(query->resultRelation, query->rtable)->relid);
}

/* The foreign servers that the whole statement writes.  Only its top level may write. */
static List *
find_written_servers(PlannerInfo *root)
{
	List *tables;

	while (root->parent_root != NULL)
		root = root->parent_root;
	tables = add_written(NIL, root->parse);
	foreach_ptr(CommonTableExpr, cte, root->parse->cteList)
		tables = add_written(tables, castNode(Query, cte->ctequery));
	return lj_servers_of(tables);
}

Relids
lj_base_relids(const RelOptInfo *rel)
{
	return rel->top_parent_relids != NULL ? rel->top_parent_relids : rel->relids;
}

LockClauseStrength
lj_lock_strength(PlannerInfo *root, Index relid)
{
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, relid);

	if (bms_is_member((int) relid, root->all_result_relids))
		return LCS_FORUPDATE;
	return mark ? mark->strength : LCS_NONE;
}

/* The base relations of a query level that have foreign rows to lock. */
Relids
lj_locked_relids(PlannerInfo *root)
{
	Relids locked = NULL;

	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		RelOptInfo *rel = root->simple_rel_array[i];

		if (rel != NULL && rel->fdwroutine != NULL && !lj_named_scope(rel) &&
			lj_lock_strength(root, i) != LCS_NONE)
			locked = bms_add_members(locked, lj_base_relids(rel));
	}
	return locked;
}

/* Sets level->locks_foreign and level->locked. */
static void
survey_locks(PlannerInfo *root, LjLevel *level)
{
	Relids locked = lj_locked_relids(root);
	int relid;

	level->locks_foreign = locked != NULL;
	if (!bms_get_singleton_member(locked, &relid))
		return;
	foreach_ptr(LjMember, member, lj_members_of(root, root->simple_rel_array[relid]))
		if (member->wrapper != lj_local_table && !member->wrapper->open_plans)
			return;
	level->locked = root->simple_rel_array[relid];
}

/* EXPLAIN cannot trace the fields of an anonymous record through a scan tuple. */
bool
lj_has_record_column(RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->reltarget->exprs)
	{
		Node *column = lfirst(cell);
		Var *var = lfirst(cell);

		if (IsA(column, Var)
				? var->vartype == RECORDOID && var->varattno > 0 &&
					  var->varno != ROWID_VAR
				: IsA(column, PlaceHolderVar) && exprType(column) == RECORDOID)
			return true;
	}
	return false;
}

const LjLevel *
lj_survey_level(PlannerInfo *root)
{
	LjLevel *level = &lj_notes_on(root)->level;
	MemoryContext old;

	if (level->surveyed)
		return level;
	old = MemoryContextSwitchTo(GetMemoryChunkContext(root));
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
	{
		RelOptInfo *rel = root->simple_rel_array[i];

		level->largest_table = Max(level->largest_table, rel->tuples);
		level->has_records |= root->placeholder_list != NIL ||
							  lj_has_record_column(rel) || root->simple_rte_array[i]->inh;
		if (!lj_reads_foreign_table(root, rel))
			continue;
		level->foreign = true;
		level->unsized_tables += lj_count_unsized(root, rel);
	}
	if (level->foreign)
	{
		survey_locks(root, level);
		level->unsound = may_send_unsound_join(root);
		level->writes_in_turn = level->locks_foreign && lj_writes_may_move_rows(root);
		level->written_servers = find_written_servers(root);
	}
	level->surveyed = true;
	MemoryContextSwitchTo(old);
	return level;
}

/* Might remote servers add up the rows that a query level groups? */
bool
lj_may_total(PlannerInfo *root)
{
	const Query *query = root->parse;

	return (query->hasAggs || query->groupClause != NIL ||
			query->distinctClause != NIL) &&
		   lj_enabled != LJ_ENABLED_OFF &&
		   (lj_totals_mode == LJ_TOTALS_ALWAYS ||
			(lj_totals_mode == LJ_TOTALS_AUTO &&
			 (lj_competes() || lj_plans_request(root)))) &&
		   lj_survey_level(root)->foreign;
}

/* Is it the table whose rows requests may lock, or a partition of that? */
bool
lj_is_locked(PlannerInfo *root, const RelOptInfo *rel)
{
	const RelOptInfo *locked = lj_survey_level(root)->locked;

	return locked != NULL && bms_equal(lj_base_relids(rel), locked->relids);
}

/* Might a join be sent wrongly at this level, or at one inside it? */
bool
lj_has_unsound_level(PlannerInfo *root)
{
	check_stack_depth();
	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		RelOptInfo *rel = root->simple_rel_array[i];

		if (rel != NULL && rel->subroot != NULL && lj_has_unsound_level(rel->subroot))
			return true;
	}
	foreach_ptr(PlannerInfo, planner_info, root->glob->subroots)
		if (planner_info->parent_root == root && lj_has_unsound_level(planner_info))
			return true;
	return lj_survey_level(root)->unsound;
}
