/*
 * as_join.c
 *		Plans calls of get() as left joins, where nobody could tell.
 *
 * A join probes a chunk of rows at a time and forms no row value, so it is several times
 * faster than a call for each row.  It must probe for the very rows that the call would,
 * since a key with duplicates is an error.  So the query has one table, whose filters
 * come before any join, and each row that passes them reaches the call.  A join sees the
 * lookup as it was at the start, so nothing may write it meanwhile.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "named/catalog/own_scan.h"
#include "named/sql/as_join.h"
#include "named/sql/prefetch.h"
#include "safety/expression.h"
#include "safety/statement.h"
#include "shorthand.h"

/* Below this, planning once more takes longer than the join saves. */
#define LEAST_COST 100

typedef struct Search
{
	bool is_reached; /* by every row? */
	List *places;	 /* of the FieldSelects over such calls */
} Search;

static bool
is_column_of_call(const Node *node)
{
	const FuncExpr *call =
		IsA(node, FieldSelect) ? (FuncExpr *) ((const FieldSelect *) node)->arg : NULL;

	return call != NULL && IsA(call, FuncExpr) && call->funcid >= FirstNormalObjectId;
}

/* It goes only through nodes that compute all their arguments. */
static bool
find_calls(Node *node, Search *search)
{
	bool was_reached = search->is_reached;

	if (node == NULL)
		return false;
	if (is_column_of_call(node) && search->is_reached)
		search->places = lappend(search->places, node);
	else if (IsA(node, Aggref) && ((Aggref *) node)->aggfilter == NULL)
	{
		search->is_reached = true;
		find_calls((Node *) ((Aggref *) node)->args, search);
		search->is_reached = was_reached;
	}
	else if (IsA(node, CoalesceExpr))
		find_calls(linitial(((CoalesceExpr *) node)->args), search);
	else if (IsA(node, List) || IsA(node, TargetEntry) || IsA(node, FuncExpr) ||
			 IsA(node, OpExpr) || IsA(node, RelabelType) || IsA(node, CoerceViaIO) ||
			 IsA(node, NullTest))
		expression_tree_walker(node, find_calls, search);
	return false;
}

static List *
list_calls(Query *query)
{
	Search search = {!query->hasAggs && query->groupClause == NIL &&
					 query->groupingSets == NIL && query->havingQual == NULL};

	find_calls((Node *) query->targetList, &search);
	return search.places;
}

static bool
may_write(Node *node, void *unused)
{
	if (node == NULL || IsA(node, Query))
		return node != NULL;
	if (!lj_is_probe(node) && lj_node_calls_user_function(node))
		return true;
	return (IsA(node, FuncExpr) && !lj_is_probe(node) &&
			!lj_function_may_repeat(((FuncExpr *) node)->funcid)) ||
		   expression_tree_walker(node, may_write, NULL);
}

/*
 * Other code runs between the rows of a cursor, of a function that returns a set, and of
 * a driver's portal that is fetched in pieces.  A planner can tell a Bind message from a
 * simple query only by its error context.
 */
static bool
runs_undisturbed(Query *query, int options)
{
	bool has_one_row =
		query->hasAggs && query->groupClause == NIL && query->groupingSets == NIL;

	return (has_one_row || ((options & CURSOR_OPT_PARALLEL_OK) && lj_running == NULL &&
							error_context_stack == NULL && query->limitCount == NULL &&
							query->limitOffset == NULL)) &&
		   query->cteList == NIL && query->rowMarks == NIL && !query->hasTargetSRFs &&
		   !query->hasWindowFuncs && !query->hasDistinctOn &&
		   lj_may_repeat(query->jointree->quals) &&
		   !query_tree_walker(query, may_write, NULL, 0);
}

static bool
reads_plain_table(const Query *query)
{
	const RangeTblRef *from = linitial(query->jointree->fromlist);
	const RangeTblEntry *rte = linitial(query->rtable);

	return IsA(from, RangeTblRef) && from->rtindex == 1 && rte->rtekind == RTE_RELATION &&
		   rte->relkind != RELKIND_FOREIGN_TABLE && rte->securityQuals == NIL &&
		   !lj_has_own_scan(rte->relid);
}

/* "column = key", or NULL if the call might compare otherwise. */
static Expr *
match_key(Var *column, Expr *key)
{
	Oid type = exprType((Node *) key);
	Oid op = InvalidOid;

	if (lj_is_integer_type(type) && lj_is_integer_type(column->vartype))
		op = get_opfamily_member(INTEGER_BTREE_FAM_OID, column->vartype, type,
								 BTEqualStrategyNumber);
	else if (type == column->vartype ||
			 (lj_is_string_type(type) && lj_is_string_type(column->vartype)))
		op = lookup_type_cache(column->vartype, TYPECACHE_EQ_OPR)->eq_opr;
	if (!OidIsValid(op) || !op_hashjoinable(op, type) || !lj_may_repeat(key) ||
		!contain_var_clause((Node *) key))
		return NULL;
	return make_opclause(op, BOOLOID, false, (Expr *) column, key, InvalidOid,
						 column->varcollid);
}

static Var *
make_column(int index, Oid relid, AttrNumber attnum)
{
	Var *column = makeVar(index, attnum, InvalidOid, -1, InvalidOid, 0);

	get_atttypetypmodcoll(relid, attnum, &column->vartype, &column->vartypmod,
						  &column->varcollid);
	return column;
}

static bool
anybody_may_call(Oid function)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));

	return HeapTupleIsValid(tuple) && heap_attisnull(tuple, Anum_pg_proc_proacl, NULL);
}

/* The conditions under which the range table entry with this index answers a call. */
static List *
match_call(const FuncExpr *call, int index)
{
	Oid relid = lj_is_probe((const Node *) call) ? lj_probed_lookup(call) : InvalidOid;
	List *conditions = NIL;
	LjOptions options;

	if (!OidIsValid(relid) || !IsA(linitial(call->args), Const) ||
		strcmp(get_func_name(call->funcid), "get") != 0 ||
		!anybody_may_call(call->funcid) ||
		pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		return NIL;
	LockRelationOid(relid, AccessShareLock);
	lj_read_options(relid, &options);
	if (options.range != NIL || options.on_duplicate == LJ_DUPLICATE_ALL ||
		options.mode == LJ_MODE_RELOAD || options.per_key || options.match_nulls ||
		options.trims || options.letter_case != LJ_CASE_KEPT ||
		!options.cache_not_found ||
		list_length(options.key) != list_length(call->args) - 1)
		return NIL;
	foreach_ptr(char, name, options.key)
	{
		AttrNumber attnum = get_attnum(relid, name);
		Expr *key = list_nth(call->args, foreach_current_index(name) + 1);
		Expr *condition =
			attnum > 0 ? match_key(make_column(index, relid, attnum), key) : NULL;

		if (condition == NULL)
			return NIL;
		conditions = lappend(conditions, condition);
	}
	return conditions;
}

/* Returns the lookup's index in the range table, which the join's follows; or 0. */
static int
add_join(Query *query, const FuncExpr *call)
{
	int index = list_length(query->rtable) + 1;
	List *conditions = match_call(call, index);
	ParseState *pstate = make_parsestate(NULL);
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	JoinExpr *join = makeNode(JoinExpr);
	Relation lookup;

	if (conditions == NIL)
		return 0;
	lj_resume_range_table(pstate, query);
	lookup = table_open(lj_probed_lookup(call), NoLock);
	addRangeTableEntryForRelation(pstate, lookup, AccessShareLock, NULL, false, true);
	table_close(lookup, NoLock);

	/* The call needs the right to read every column. */
	markVarForSelectPriv(pstate, makeVar(index, InvalidAttrNumber, call->funcresulttype,
										 -1, InvalidOid, 0));
	lj_take_range_table(query, pstate);

	rte->rtekind = RTE_JOIN;
	rte->jointype = join->jointype = JOIN_LEFT;
	rte->eref = makeAlias("lookupjoin_get", NIL);
	query->rtable = lappend(query->rtable, rte);
	join->larg = linitial(query->jointree->fromlist);
	join->rarg = (Node *) lj_make_reference(index);
	join->quals = (Node *) make_ands_explicit(conditions);
	join->rtindex = index + 1;
	query->jointree->fromlist = list_make1(join);
	return index;
}

typedef struct Change
{
	Query *query;
	List *places;
	List *calls;   /* that have been looked at */
	List *indexes; /* what add_join() has returned for each */
} Change;

static int
join_for(Change *change, FuncExpr *call)
{
	foreach_ptr(const FuncExpr, earlier, change->calls)
		if (equal(earlier, call))
			return list_nth_int(change->indexes, foreach_current_index(earlier));
	change->calls = lappend(change->calls, call);
	change->indexes = lappend_int(change->indexes, add_join(change->query, call));
	return llast_int(change->indexes);
}

static Node *
replace_calls(Node *node, Change *change)
{
	const FieldSelect *field = (const FieldSelect *) node;
	int index;
	Var *column;

	if (!list_member_ptr(change->places, node) ||
		(index = join_for(change, (FuncExpr *) field->arg)) == 0)
		return expression_tree_mutator(node, replace_calls, change);
	column =
		make_column(index, lj_probed_lookup((FuncExpr *) field->arg), field->fieldnum);
	lj_add_nulling(column, index + 1);
	return (Node *) column;
}

/* Returns whether it has made a join.  A call that the planner folds away gets none. */
static bool
make_joins(Query *query, ParamListInfo params)
{
	PlannerGlobal global = {.type = T_PlannerGlobal, .boundParams = params};
	PlannerInfo root = {.type = T_PlannerInfo, .parse = query, .glob = &global};
	Change change = {query};

	query->targetList =
		(List *) eval_const_expressions(&root, (Node *) query->targetList);
	change.places = list_calls(query);
	query->targetList = (List *) replace_calls((Node *) query->targetList, &change);
	return IsA(linitial(query->jointree->fromlist), JoinExpr);
}

/* For the planner hook.  "plan" is the rest of that. */
PlannedStmt *
lj_plan_calls_as_joins(planner_hook_type plan, Query *query, const char *text,
					   int options, ParamListInfo params)
{
	PlannedStmt *with_calls;
	PlannedStmt *with_joins;

	if (query->commandType != CMD_SELECT || list_length(query->jointree->fromlist) != 1 ||
		lj_enabled != LJ_ENABLED_ON || list_calls(query) == NIL || lj_is_request(query))
		return plan(query, text, options, params);
	with_calls = plan(copyObject(query), text, options, params);
	if (with_calls->planTree->total_cost < LEAST_COST || !reads_plain_table(query) ||
		!runs_undisturbed(query, options) || !make_joins(query, params))
		return with_calls;
	with_joins = plan(query, text, options, params);

	/* A change of the rights on get() or on the lookup undoes the joins. */
	with_joins->invalItems = list_concat(with_joins->invalItems, with_calls->invalItems);
	with_joins->dependsOnRole = true;
	return with_joins;
}
