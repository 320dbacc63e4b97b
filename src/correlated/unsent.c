/*
 * unsent.c
 *		Asks by key where a wrapper would read its whole table for each run of a subquery.
 *
 * Many send no condition on an outer row; mysql_fdw stopped in 2.9.  The scan becomes the
 * lookup side of a join to the parameters, which compares them here, as the scan did.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/planmain.h"
#include "optimizer/tlist.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"

#include "correlated/rewrite.h"
#include "join/plan/join.h"
#include "join/plan/side/side.h"
#include "safety/expression.h"
#include "safety/statement.h"
#include "source/comparison.h"

typedef struct Candidate
{
	PlannerInfo *root;
	RelOptInfo *rel;
	Plan **slot; /* of its scan */
	bool sorts;	 /* does that return its rows in the order of the ORDER BY? */
	LjPlan plan;
	List *keys; /* of LjJoinKey, as the subquery's own level has them */
	List *kept; /* the filters that stay with the scan */
} Candidate;

/* Is the subquery of one table, whose scan sends no parameter? */
static bool
find_scan(Candidate *found)
{
	bool ordered = found->root->query_pathkeys != NIL;
	bool is_last = true; /* is there no more than a Limit above? */
	ForeignScan *scan;
	const LjWrapper *wrapper;
	int relid;

	while (IsA(*found->slot, Agg) || IsA(*found->slot, Limit) ||
		   IsA(*found->slot, Result) || IsA(*found->slot, Sort) ||
		   IsA(*found->slot, Unique) || IsA(*found->slot, Group))
	{
		ordered &= !IsA(*found->slot, Sort) &&
				   !(IsA(*found->slot, Agg) &&
					 ((Agg *) *found->slot)->aggstrategy == AGG_HASHED);
		is_last &= IsA(*found->slot, Limit);
		if (*(found->slot = &outerPlan(*found->slot)) == NULL)
			return false;
	}
	scan = (ForeignScan *) *found->slot;
	found->sorts = ordered;
	if ((ordered && (!is_last || found->root->parse->distinctClause != NIL ||
					 found->root->parse->groupClause != NIL)) ||
		!IsA(scan, ForeignScan) || scan->scan.scanrelid == 0 || scan->fsSystemCol ||
		scan->fdw_scan_tlist != NIL || scan->fdw_exprs != NIL ||
		lj_plan_subplans(*found->slot) != NIL || found->root->parse->rowMarks != NIL ||
		!bms_get_singleton_member(found->root->all_baserels, &relid))
		return false;
	found->rel = found->root->simple_rel_array[relid];
	if (found->rel->fdwroutine == NULL || found->root->simple_rte_array[relid]->inh)
		return false;
	wrapper = lj_wrapper_of(found->root->simple_rte_array[relid]->relid);
	return !wrapper->takes_params;
}

static void *
at_own_level(const Candidate *found, const void *expr)
{
	return lj_at_own_level((Scan *) *found->slot, found->rel, expr);
}

/* Fails if a filter might raise an error for a row that the key would have dropped. */
static bool
sort_out_filters(Candidate *found, const Bitmapset *params)
{
	foreach_ptr(OpExpr, op, (*found->slot)->qual)
	{
		int side = lj_find_row_side(op, params);
		Oid opno = side >= 0 ? lj_operator_from(op, side) : InvalidOid;
		LjJoinKey *key;

		if (lj_can_fail((Expr *) op) || !lj_may_repeat((Node *) op))
			return false;
		if (lj_is_fixed((Expr *) op))
			found->kept = lappend(found->kept, op);
		else if (!OidIsValid(opno) || list_length(found->keys) == LJ_MAX_KEY_COLUMNS ||
				 !lj_key_operator_is_usable(opno, exprType(list_nth(op->args, side))))
			found->plan.join_filter = lappend(found->plan.join_filter, op);
		else
		{
			key = palloc(sizeof(LjJoinKey));
			*key = (LjJoinKey){.main = list_nth(op->args, 1 - side),
							   .lookup = at_own_level(found, list_nth(op->args, side)),
							   .op = opno,
							   .collation = op->inputcollid};
			found->keys = lappend(found->keys, key);
			lj_add_join_key(&found->plan, list_nth(op->args, side), key->main, opno,
							key->collation);
		}
	}
	return found->keys != NIL;
}

/* Its columns are those of the finished plan below it. */
static Plan *
sort_here(const Query *query, Plan *join)
{
	Plan *sort = (Plan *) make_sort_from_sortclauses(query->sortClause, join);

	sort->targetlist = lj_list_columns(join, OUTER_VAR);
	sort->plan_node_id = join->plan_node_id;
	sort->extParam = join->extParam;
	sort->allParam = join->allParam;
	return sort;
}

/* Would the remote server sort as we do?  Text has its own collation there. */
static bool
sorts_alike(const Query *query)
{
	foreach_ptr(SortGroupClause, order, query->sortClause)
	{
		Node *key = get_sortgroupclause_expr(order, query->targetList);
		TYPCATEGORY category = TypeCategory(exprType(key));

		if (!IsA(key, Var) ||
			(category != TYPCATEGORY_NUMERIC && category != TYPCATEGORY_DATETIME))
			return false;
	}
	return true;
}

/* Each run of the scan would see what was written before it, and a join would not. */
static bool
may_write_between_runs(LjRewrite *rewrite)
{
	bool may = rewrite->is_cursor || rewrite->written_servers != NIL ||
			   (lj_statement_hazards(&rewrite->hazards) &
				(LJ_HAZARD_USER_CODE | LJ_HAZARD_PROBES));

	foreach_int(index, rewrite->statement->resultRelations)
	{
		Relation table =
			table_open(rt_fetch(index, rewrite->statement->rtable)->relid, NoLock);

		may |= table->rd_rel->relkind != RELKIND_RELATION || lj_fires_between_rows(table);
		table_close(table, NoLock);
	}
	return may;
}

static void
replace_scan(LjRewrite *rewrite, Candidate *found, const LjLookupSide *side)
{
	Plan *scan = *found->slot;
	LjPlan *plan = &found->plan;
	Bitmapset *used = pull_paramids((Expr *) list_make2(scan->qual, scan->targetlist));
	List *asked = at_own_level(found, plan->keys[LJ_LOOKUP]);
	List *columns = NIL;
	List *output = (List *) lj_lift_columns((Node *) scan->targetlist, &columns);

	plan->keys[LJ_LOOKUP] =
		(List *) lj_lift_columns((Node *) plan->keys[LJ_LOOKUP], &columns);
	plan->join_filter = (List *) lj_lift_columns((Node *) plan->join_filter, &columns);
	plan->size_known = side->size_known;
	plan->leaves = lj_make_leaves(
		found->root, found->rel, side,
		list_concat(asked, at_own_level(found, get_tlist_exprs(columns, false))),
		&plan->params);
	scan->targetlist = columns;
	scan->qual = found->kept;
	scan->extParam = bms_difference(scan->extParam, used);
	scan->allParam = bms_difference(scan->allParam, used);
	plan->lookup_reading =
		lj_lookup_reading(&rewrite->hazards, scan, NIL, LJ_DEMAND_SOME);
	*found->slot = lj_make_row_join(*plan, (Scan *) scan, used);
	(*found->slot)->targetlist = output;
	if (found->sorts)
		*found->slot = sort_here(found->root->parse, *found->slot);
}

static void
rewrite_subplan(LjRewrite *rewrite, const SubPlan *subplan, const Bitmapset *params)
{
	Candidate found = {.slot = lj_subplan_slot(rewrite->statement, subplan->plan_id),
					   .plan = {JOIN_INNER, rewrite->settings.mode, LJ_MODE_CACHED}};
	LjLookupSide side;
	List *fixed = NIL;

	if (!rewrite->batches_allowed || rewrite->hides_rows || !rewrite->settings.spill ||
		subplan->plan_id > list_length(rewrite->subroots))
		return;
	found.root = list_nth(rewrite->subroots, subplan->plan_id - 1);
	if (!find_scan(&found) || (found.sorts && !sorts_alike(found.root->parse)) ||
		may_write_between_runs(rewrite) || !sort_out_filters(&found, params))
		return;

	/* The planner is done with these, and a request is to have only the fixed ones. */
	foreach_ptr(RestrictInfo, filter, found.rel->baserestrictinfo)
		if (pull_paramids(filter->clause) == NULL)
			fixed = lappend(fixed, filter);
	found.rel->baserestrictinfo = fixed;
	lj_notes_on(found.rel)->has_stock_plan = true;
	side = lj_examine_lookup_side(found.root, found.rel, found.keys);
	if (side.filters && !side.written && !side.derived && !side.holds_back)
	{
		lj_drop_unfetched(*found.slot, found.rel);
		replace_scan(rewrite, &found, &side);
	}
}

/* The scan of min() or max() lies in an InitPlan of the subquery. */
void
lj_rewrite_unsent(LjRewrite *rewrite, const SubPlan *subplan)
{
	Bitmapset *params = lj_add_params(NULL, subplan->parParam);

	foreach_ptr(SubPlan, init,
				(*lj_subplan_slot(rewrite->statement, subplan->plan_id))->initPlan)
		if (init->subLinkType == EXPR_SUBLINK)
			rewrite_subplan(rewrite, init, params);
	rewrite_subplan(rewrite, subplan, params);
}
