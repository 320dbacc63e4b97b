/*
 * request_plan.c
 *		Plans the queries of a request.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "safety/expression.h"
#include "settings.h"
#include "shorthand.h"
#include "source/ask.h"

/* A request that is being planned.  It is found by its list of parameters. */
typedef struct Planning
{
	const LjSource *source;
	const LjLeaf *leaf;
} Planning;

static const Query *being_planned;

static const Planning *
planning_of(const PlannerInfo *root)
{
	ParamListInfo mark = root->glob->boundParams;

	return mark != NULL && mark->paramFetchArg == &being_planned ? mark->paramCompileArg
																 : NULL;
}

bool
lj_plans_request(const PlannerInfo *root)
{
	return planning_of(root) != NULL;
}

static bool
strip_domains(Node *node, RelOptInfo *rel)
{
	Var *var = (Var *) node;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_walker(node, strip_domains, rel);
	if (var->varno == (int) rel->relid)
		var->vartype = getBaseTypeAndTypmod(var->vartype, &var->vartypmod);
	return false;
}

/*
 * postgres_fdw sends no filter on a column that is a domain, though its SQL would not
 * name the type.  So a key filter gets the base type.  It could not be run here then, and
 * is not.
 */
static bool
strip_domains_in_key_filters(Node *node, RelOptInfo *rel)
{
	if (node == NULL)
		return false;
	if (IsA(node, List) || IsA(node, FromExpr) || IsA(node, JoinExpr))
		return expression_tree_walker(node, strip_domains_in_key_filters, rel);
	return lj_filter_columns(node) != 0 && strip_domains(node, rel);
}

/* A partition that was attached after the statement's planning is not to be seen. */
void
lj_adjust_request_relation(PlannerInfo *root, Oid relid, bool inherits, RelOptInfo *rel)
{
	const Planning *planning = planning_of(root);

	if (planning == NULL)
		return;
	if (planning->leaf->derived && IS_OTHER_REL(rel) &&
		!list_member_oid(planning->source->tables, relid))
		mark_dummy_rel(rel);
	if (planning->leaf->must_narrow && !inherits && lj_wrapper_of(relid)->open_plans)
		strip_domains_in_key_filters((Node *) root->parse->jointree, rel);
}

/* Without values it has one parameter, of no type: some hooks take no empty list. */
static ParamListInfo
make_mark(Planning *planning, ParamListInfo values)
{
	ParamListInfo mark = values != NULL ? copyParamList(values) : makeParamList(1);

	if (values == NULL)
		mark->params[0] = (ParamExternData){.isnull = true};
	mark->paramFetchArg = &being_planned;
	mark->paramCompileArg = planning;
	return mark;
}

/*
 * The planner does not carry a list of keys across a join, and takes a foreign table that
 * was never analyzed for a small one.  So we leave it two ways to join those: on their
 * server, or by key.
 */
static PlannedStmt *
plan_request(const LjSource *source, const LjLeaf *leaf, Query *query, const char *text,
			 ParamListInfo values)
{
	Planning planning = {source, leaf};
	ParamListInfo params =
		leaf->trusted || leaf->plain ? make_mark(&planning, values) : values;
	const Query *outer = being_planned;
	bool methods[] = {enable_hashjoin, enable_mergejoin, enable_nestloop};
	bool prunes = enable_partition_pruning;
	bool sorts = enable_sort;
	int mode = lj_mode;
	PlannedStmt *plan;

	PG_TRY();
	{
		being_planned = query;
		enable_partition_pruning &= leaf->prunes;

		/* Such a leaf stands for a scan that its server sorts. */
		enable_sort &= !(leaf->trusted && query->sortClause != NIL);
		if (leaf->derived)
			lj_mode = LJ_MODE_AUTO;
		if (leaf->derived && source->foreign)
			enable_hashjoin = enable_mergejoin = enable_nestloop = false;
		plan = pg_plan_query(query, text, 0, params);
	}
	PG_FINALLY();
	{
		being_planned = outer;
		lj_mode = mode;
		enable_partition_pruning = prunes;
		enable_sort = sorts;
		enable_hashjoin = methods[0];
		enable_mergejoin = methods[1];
		enable_nestloop = methods[2];
	}
	PG_END_TRY();
	return plan;
}

/* For a planner hook.  The scans of a request's plan are ours to size and to count. */
bool
lj_is_request(const Query *query)
{
	return query == being_planned;
}

/*
 * Plans a query that is made from a leaf's, and scribbles on it.  To other extensions,
 * the text stands for the query's own.  Without values, the plan is good for any.
 */
PlannedStmt *
lj_prepare_query(const LjSource *source, const LjLeaf *leaf, Query *query,
				 const char *text, ParamListInfo values)
{
	PlannedStmt *plan;

	query->queryId = lj_query_id(text);
	query->stmt_location = -1;
	query->stmt_len = 0;
	plan = plan_request(source, leaf, query, text, values);
	lj_remote->fill_in_lists(plan);
	plan->jitFlags = 0;
	if (leaf->trusted)
		lj_drop_permission_checks(plan);
	return plan;
}

/* The query's one subquery, if it has an EXCEPT and its arms have the same types. */
static Query *
find_except(const Query *query)
{
	RangeTblEntry *rte = linitial(query->rtable);

	if (list_length(query->rtable) > 1 || query->hasSubLinks ||
		rte->rtekind != RTE_SUBQUERY || !lj_is_plain_except(rte->subquery))
		return NULL;
	return rte->subquery;
}

/* Makes "SELECT * FROM (arm) WHERE filter" of a set operation's arm. */
static Query *
filter_arm(Query *arm, Expr *filter)
{
	ParseState *pstate = make_parsestate(NULL);
	Query *query = makeNode(Query);
	ParseNamespaceItem *item;

	IncrementVarSublevelsUp((Node *) arm, 1, 1);
	item = addRangeTableEntryForSubquery(pstate, arm, makeAlias("arm", NIL), false, true);
	addNSItemToQuery(pstate, item, true, true, true);
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = pstate->p_rtable;
	query->jointree = makeFromExpr(pstate->p_joinlist, (Node *) copyObject(filter));
	query->targetList = expandNSItemAttrs(pstate, item, 0, false, -1);
	return query;
}

/*
 * To estimate a filter, the planner computes its stable functions.  They may be slow, or
 * fail, and the statement might never call them.  It does not look into a COALESCE.
 */
static Node *
hide_stable_filters(Node *condition)
{
	List *filters = make_ands_implicit((Expr *) condition);
	ListCell *cell;

	foreach(cell, filters)
	{
		CoalesceExpr *hidden;

		if (lj_is_immutable(lfirst(cell)))
			continue;
		hidden = makeNode(CoalesceExpr);
		hidden->coalescetype = BOOLOID;
		hidden->args = list_make2(lfirst(cell), makeBoolConst(false, false));
		hidden->location = -1;
		lfirst(cell) = hidden;
	}
	return filters != NIL ? (Node *) make_ands_explicit(filters) : NULL;
}

/* The planner takes no filter into an EXCEPT.  Ours splits no group, and may go there. */
static Query *
filtered_query(const LjLeaf *leaf, Expr *filter)
{
	Query *query = copyObject(leaf->query);
	Query *except = leaf->derived && filter != NULL ? find_except(query) : NULL;

	if (leaf->trusted && leaf->plain && leaf->wrapper->open_plans)
		query->jointree->quals = hide_stable_filters(query->jointree->quals);
	if (except == NULL)
		query->jointree->quals = make_and_qual(query->jointree->quals, (Node *) filter);
	foreach_ptr(RangeTblEntry, arm, except ? except->rtable : NIL)
		if (arm->rtekind == RTE_SUBQUERY)
			arm->subquery = filter_arm(arm->subquery, filter);
	return query;
}

/* The UNION ALL of range table entries first to last, as a balanced tree. */
static Node *
make_union_tree(const SetOperationStmt *model, int first, int last)
{
	SetOperationStmt *operation;

	if (first == last)
		return (Node *) lj_make_reference(first);
	operation = copyObject(unconstify(SetOperationStmt *, model));
	operation->larg = make_union_tree(model, first, (first + last) / 2);
	operation->rarg = make_union_tree(model, (first + last) / 2 + 1, last);
	return (Node *) operation;
}

static Query *
make_union(List *queries)
{
	ParseState *pstate = make_parsestate(NULL);
	Query *query = makeNode(Query);
	SetOperationStmt *model = makeNode(SetOperationStmt);
	ListCell *cell;

	foreach(cell, queries)
		addRangeTableEntryForSubquery(pstate, lfirst(cell), makeAlias("shard", NIL),
									  false, false);
	model->op = SETOP_UNION;
	model->all = true;
	foreach_ptr(TargetEntry, target, linitial_node(Query, queries)->targetList)
	{
		Var *var = makeVarFromTargetEntry(1, target);

		model->colTypes = lappend_oid(model->colTypes, var->vartype);
		model->colTypmods = lappend_int(model->colTypmods, var->vartypmod);
		model->colCollations = lappend_oid(model->colCollations, var->varcollid);
		query->targetList =
			lappend(query->targetList,
					makeTargetEntry((Expr *) var, target->resno, target->resname, false));
	}
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = pstate->p_rtable;
	query->jointree = makeFromExpr(NIL, NULL);
	query->setOperations = make_union_tree(model, 1, list_length(queries));
	return query;
}

/* Direct scans overlap more of a request than an asynchronous Append does. */
static PlannedStmt *
plan_union(const LjSource *source, const LjLeaf *leaf, List *queries, const char *text)
{
	bool appends = enable_async_append;
	PlannedStmt *plan;

	PG_TRY();
	{
		enable_async_append &= !lj_direct_remote_read;
		plan = lj_prepare_query(source, leaf, make_union(queries), text, NULL);
	}
	PG_FINALLY();
	{
		enable_async_append = appends;
	}
	PG_END_TRY();
	return plan;
}

static ParamExternData *
fetch_param(ParamListInfo params, int id, bool speculative, ParamExternData *workspace)
{
	ParamListInfo own = params->paramFetchArg;

	return id <= own->numParams ? own->paramFetch(own, id, speculative, workspace)
								: &params->params[id - 1];
}

/* The source's own parameters, followed by these Consts.  NULL if there are none. */
static ParamListInfo
make_params(const LjSource *source, List *constants)
{
	int nown = source->params ? source->params->numParams : 0;
	ParamListInfo params;

	if (nown == 0 && constants == NIL)
		return NULL;
	params = makeParamList(nown + list_length(constants));
	if (source->params)
	{
		params->paramFetch = fetch_param;
		params->paramFetchArg = source->params;
	}
	foreach_ptr(Const, constant, constants)
		params->params[nown + foreach_current_index(constant)] =
			(ParamExternData){constant->constvalue, constant->constisnull,
							  PARAM_FLAG_CONST, constant->consttype};
	return params;
}

/* Returns the plan that a leaf keeps for a form, making it on first use. */
static PlannedStmt *
keep_plan(LjSource *source, const LjAsk *ask, Expr *filter, const char *text)
{
	LjLeaf *leaf = ask->leaf;
	PlannedStmt **kept = &leaf->prepared[lj_filter_form(ask)];

	if (*kept == NULL)
	{
		PlannedStmt *plan =
			lj_prepare_query(source, leaf, filtered_query(leaf, filter), text, NULL);
		MemoryContext context = AllocSetContextCreate(
			CurrentMemoryContext, "lookupjoin plan", ALLOCSET_SMALL_SIZES);
		MemoryContext old = MemoryContextSwitchTo(context);

		plan = copyObject(plan);
		MemoryContextSwitchTo(old);
		MemoryContextSetParent(context, source->context);
		*kept = plan;
	}
	return *kept;
}

static PlannedStmt *
plan_asks(LjSource *source, List *asks, const char *text, ParamListInfo *params)
{
	const LjAsk *first = linitial(asks);
	List *constants = NIL;
	List *queries = NIL;

	foreach_ptr(LjAsk, ask, asks)
	{
		bool reusable;
		Expr *filter = lj_filter_build(source, ask, &constants, &reusable);

		if (reusable && list_length(asks) == 1 && !ask->leaf->needs_values)
		{
			*params = make_params(source, constants);
			return keep_plan(source, ask, filter, text);
		}
		queries = lappend(queries, ask->leaf->takes_key
									   ? lj_filter_inline_key(ask->leaf, constants)
									   : filtered_query(ask->leaf, filter));
	}
	*params = make_params(source, constants);
	if (list_length(asks) > 1)
		return plan_union(source, first->leaf, queries, text);
	return lj_prepare_query(source, first->leaf, linitial(queries), text,
							first->leaf->needs_values ? *params : NULL);
}

/*
 * Makes one plan for some LjAsks, and the parameters to run it with.
 *
 * A planner hook that needs the parameters' values gives a plan without them a cost at
 * which the plan cache would never choose it, and that plan may be unable to run.  A
 * remote join has such a cost anyway, and a join's own parameters may have no value yet.
 */
PlannedStmt *
lj_prepare_asks(LjSource *source, List *asks, const char *text, ParamListInfo *params)
{
	LjLeaf *leaf = ((LjAsk *) linitial(asks))->leaf;
	PlannedStmt *plan = plan_asks(source, asks, text, params);

	if (*params == NULL || leaf->needs_values ||
		plan->planTree->total_cost < disable_cost || (leaf->trusted && source->foreign) ||
		source->params != NULL)
		return plan;
	leaf->needs_values = true;
	return plan_asks(source, asks, text, params);
}
