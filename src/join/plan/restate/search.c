/*
 * search.c
 *		Tries the restatements of a statement, and keeps those that pay.
 *
 * A restatement could be worse than what was written, if its join does not ask by key
 * after all.  So the statement is planned as it is first.  Then each place that reads a
 * foreign table whole is changed in a copy, whose plan has to beat the best so far.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/restate/restate.h"
#include "safety/expression.h"
#include "source/source.h"
#include "source/write_guard.h"

/* Each costs a plan of the whole statement. */
#define MOST_TRIALS 12

typedef struct Planning
{
	LjPlanQuery plan;
	const char *text;
	int options;
	ParamListInfo params;
} Planning;

/* The tables of the sides that have been restated, while a trial is planned. */
static const List *on_trial;

static bool restate_query(Query *query, LjRestatement *change);

static bool
restate_sublinks(Node *node, LjRestatement *change)
{
	if (node == NULL)
		return false;
	return IsA(node, Query) ? restate_query((Query *) node, change)
							: expression_tree_walker(node, restate_sublinks, change);
}

/* A SELECT that nothing refers to is never run. */
static bool
is_searched(const CommonTableExpr *cte)
{
	return !cte->cterecursive &&
		   (cte->cterefcount > 0 ||
			castNode(Query, cte->ctequery)->commandType != CMD_SELECT);
}

/* Every statement comes through here, so expressions are searched only for a reason. */
static bool
search_level(Query *query, LjRestatement *change)
{
	check_stack_depth();
	if ((query->cteList != NIL && lj_restate_cte(change, query)) ||
		(query->setOperations != NULL && lj_restate_set_operation(change, query)) ||
		(query->hasSubLinks && lj_restate_not_in(change, query)))
		return true;
	foreach_ptr(RangeTblEntry, rte, query->rtable)
		if (rte->rtekind == RTE_SUBQUERY && restate_query(rte->subquery, change))
			return true;
	foreach_ptr(CommonTableExpr, cte, query->cteList)
		if (is_searched(cte) && restate_query(castNode(Query, cte->ctequery), change))
			return true;
	return query->hasSubLinks &&
		   query_tree_walker(query, restate_sublinks, change, QTW_IGNORE_RC_SUBQUERIES);
}

static bool
restate_query(Query *query, LjRestatement *change)
{
	LjScope scope = {query, change->scope};
	bool found;

	change->scope = &scope;
	found = search_level(query, change);
	change->scope = scope.outer;
	return found;
}

static bool
note_traits(Node *node, LjStatementTraits *traits)
{
	Query *query = (Query *) node;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, note_traits, traits);
	traits->rechecks |= query->rowMarks != NIL || (query->commandType != CMD_SELECT &&
												   query->commandType != CMD_INSERT);
	if (query->resultRelation != 0)
	{
		traits->is_quiet = false;
		traits->writes_foreign |=
			lj_add_written(NIL, rt_fetch(query->resultRelation, query->rtable)->relid) !=
			NIL;
	}
	return query_tree_walker(query, note_traits, traits, 0);
}

static LjStatementTraits
find_traits(Query *query, int options)
{
	bool is_cursor =
		!(options & CURSOR_OPT_PARALLEL_OK) &&
		(options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL | CURSOR_OPT_NO_SCROLL));
	LjStatementTraits traits = {.is_quiet = !is_cursor && lj_may_repeat(query)};

	note_traits((Node *) query, &traits);
	return traits;
}

static PlannedStmt *
plan_copy(const Planning *how, const Query *query)
{
	return how->plan(copyObjectImpl(query), how->text, how->options, how->params);
}

/* Returns the plan of a changed statement if that is better, or else sets the obstacle.
 */
static PlannedStmt *
try_change(const Planning *how, LjRestatement *change, PlannedStmt *best, List *restated)
{
	const List *outer = on_trial;
	PlannedStmt *volatile plan = NULL;

	foreach_ptr(Query, probe, change->probes)
		if (!lj_is_run_remotely(plan_copy(how, probe)->planTree))
		{
			change->obstacle = "the remote server cannot be asked whether it has NULLs";
			return NULL;
		}
	PG_TRY();
	{
		on_trial = list_concat_copy(restated, change->tables);
		plan = plan_copy(how, change->top);
	}
	PG_FINALLY();
	{
		on_trial = outer;
	}
	PG_END_TRY();
	if (lj_scrolls_by_plan(how->options) && ExecSupportsBackwardScan(best->planTree) &&
		!ExecSupportsBackwardScan(plan->planTree))
		change->obstacle = "the cursor could no longer go backward";
	else
		change->obstacle = lj_why_not_restate(change, best, plan);
	return change->obstacle == NULL ? plan : NULL;
}

/*
 * For the hook of a scan's paths.  The statement as written has no way to make a request
 * for each row, and its restatement is not to gain one.
 */
void
lj_drop_loops_on_trial(RelOptInfo *rel, const RangeTblEntry *rte)
{
	ListCell *cell;

	if (!list_member_oid(on_trial, rte->relid) || !bms_is_empty(rel->lateral_relids))
		return;
	foreach(cell, rel->pathlist)
		if (((Path *) lfirst(cell))->param_info != NULL)
			rel->pathlist = foreach_delete_current(rel->pathlist, cell);
}

/* For advise().  A join inside the side has more to say about its tables. */
static void
record_obstacle(const LjRestatement *change)
{
	MemoryContext old = MemoryContextSwitchTo(lj_declines->context);

	foreach_oid(relid, change->tables)
	{
		LjDecline *decline = palloc(sizeof(LjDecline));

		*decline = (LjDecline){relid, pstrdup(change->obstacle), -1};
		lj_declines->list = lcons(decline, lj_declines->list);
	}
	MemoryContextSwitchTo(old);
}

static PlannedStmt *
improve(const Planning *how, Query *query, PlannedStmt *best)
{
	LjStatementTraits traits = find_traits(query, how->options);
	List *restated = NIL; /* the tables of the changes that have been kept */
	int skip = 0;

	for (int trial = 0; trial < MOST_TRIALS; trial++)
	{
		LjRestatement change = {skip, .number = trial + 1, .statement = traits,
								.top = copyObject(query)};
		int declines = lj_declines != NULL ? list_length(lj_declines->list) : 0;
		PlannedStmt *plan = NULL;

		if (!restate_query(change.top, &change))
			break;
		if (change.obstacle == NULL && lj_reads_unasked(best, change.tables))
			plan = try_change(how, &change, best, restated);
		if (plan != NULL)
		{
			query = change.top;
			restated = list_concat(restated, change.tables);
			best = plan;
			continue;
		}
		skip++;
		if (lj_declines == NULL || change.obstacle == NULL)
			continue;
		lj_declines->list = list_truncate(lj_declines->list, declines);
		record_obstacle(&change);
	}
	return best;
}

/* A test for the commonest statements, which is quicker than the search. */
static inline bool
has_one_level(const Query *query)
{
	foreach_ptr(const RangeTblEntry, rte, query->rtable)
		if (rte->rtekind == RTE_SUBQUERY)
			return false;
	return query->cteList == NIL && !query->hasSubLinks;
}

/* For the planner hook.  "plan" is the rest of that. */
PlannedStmt *
lj_plan_restated(LjPlanQuery plan, Query *query, const char *text, int options,
				 ParamListInfo params)
{
	Planning how = {plan, text, options, params};
	PlannedStmt *statement;
	Query *written;

	if (has_one_level(query) || lj_enabled == LJ_ENABLED_OFF || lj_mode == LJ_MODE_ONCE ||
		lj_is_request(query) ||
		!restate_query(query, &(LjRestatement){.only_finds = true}))
		return plan(query, text, options, params);
	written = copyObject(query);
	statement = plan(query, text, options, params);
	return lj_reads_unasked(statement, NIL) ? improve(&how, written, statement)
											: statement;
}
