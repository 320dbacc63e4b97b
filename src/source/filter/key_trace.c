/*
 * key_trace.c
 *		Finds out what a source's query reads, and where its key comes from.
 *
 * The planner pushes a key filter down through views and subqueries.  Whether that is
 * safe depends on the expressions that it passes, and on the columns where it ends.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parse_clause.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "safety/expression.h"
#include "source/filter/key_trace.h"
#include "source/wrapper.h"

typedef struct Tracer
{
	LjTrace *trace;
	List *queries; /* the innermost first */
	Oid op;		   /* of the filter */
	Oid collation;
	LjBaseColumn base; /* what has been done to the value on its way up from here */
	bool leaks;		   /* could the filter reveal a value? */
	bool respelt;	   /* is this a part of what lj_respell_key() has made fit to send? */
} Tracer;

/* A partition that the planner would prune is not ours to lock. */
static List *
foreign_tables_of(const RangeTblEntry *rte)
{
	List *relids = NIL;

	foreach_oid(relid, rte->inh ? find_all_inheritors(rte->relid, NoLock, NULL)
								: list_make1_oid(rte->relid))
		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			relids = lappend_oid(relids, relid);
	return relids;
}

static bool
survey_node(Node *node, LjSurvey *survey)
{
	Query *query = (Query *) node;

	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		RangeTblEntry *rte = (RangeTblEntry *) node;

		survey->filters |= rte->securityQuals != NIL;
		survey->combines |= rte->rtekind == RTE_JOIN || rte->tablesample != NULL;
		if (rte->rtekind == RTE_RELATION)
		{
			survey->foreign_tables =
				list_concat(survey->foreign_tables, foreign_tables_of(rte));
			if (rte->inh && rte->relkind == RELKIND_PARTITIONED_TABLE)
				survey->partitions = list_concat(
					survey->partitions, find_all_inheritors(rte->relid, NoLock, NULL));
		}
		return false;
	}
	if (!IsA(node, Query))
		return expression_tree_walker(node, survey_node, survey);

	survey->filters |= query->jointree->quals != NULL || query->havingQual != NULL;
	survey->sorts |= query->sortClause != NIL;
	survey->combines |= list_length(query->jointree->fromlist) > 1 ||
						query->hasSubLinks || query->hasAggs || query->hasWindowFuncs ||
						query->hasTargetSRFs || query->groupClause || query->havingQual ||
						query->distinctClause || query->limitCount || query->limitOffset;
	return query_tree_walker(query, survey_node, survey, QTW_EXAMINE_RTES_BEFORE);
}

/* Adds to a survey what one entry of a range table reads. */
void
lj_survey_entry(RangeTblEntry *rte, LjSurvey *survey)
{
	range_table_entry_walker(rte, survey_node, survey, QTW_EXAMINE_RTES_BEFORE);
}

LjSurvey
lj_survey_query(Query *query)
{
	LjSurvey survey = {0};

	survey_node((Node *) query, &survey);
	return survey;
}

static bool
function_may_use_locale(Oid function, void *context)
{
	return !lj_is_plain_string_function(function) &&
		   function != F_SUBSTR_TEXT_INT4_INT4 &&
		   function != F_SUBSTRING_TEXT_INT4_INT4 && function != F_REPLACE &&
		   function != F_SPLIT_PART;
}

static bool trace_node(Node *node, Tracer *tracer);

static LjBaseColumn *
make_forecast(const Tracer *tracer, RangeTblEntry *rte, AttrNumber attnum, Oid relid)
{
	LjBaseColumn *base =
		memcpy(palloc(sizeof(LjBaseColumn)), &tracer->base, sizeof(LjBaseColumn));

	base->relid = relid;
	base->attnum = attnum;
	base->user = lj_reading_user(linitial(tracer->queries), rte);
	base->inherited = relid != rte->relid;
	if (base->inherited && attnum > 0)
		base->attnum = get_attnum(relid, get_attname(rte->relid, attnum, false));
	return base;
}

static void
add_bases(Tracer *tracer, RangeTblEntry *rte, AttrNumber attnum)
{
	LjTrace *trace = tracer->trace;

	foreach_oid(relid, foreign_tables_of(rte))
		trace->bases = lappend(trace->bases, make_forecast(tracer, rte, attnum, relid));

	/* Under row security, only a leakproof filter can use an index. */
	tracer->base.computed |= tracer->leaks && rte->securityQuals != NIL;
	if (rte->relkind != RELKIND_FOREIGN_TABLE)
		trace->local_bases =
			lappend(trace->local_bases, make_forecast(tracer, rte, attnum, rte->relid));
}

/* Does the filter treat alike all the values that a column's own equality does? */
static bool
keeps_groups_whole(const Tracer *tracer, Expr *column)
{
	Oid type = getBaseType(exprType((Node *) column));
	Oid collation = exprCollation((Node *) column);
	bool bytewise = !OidIsValid(collation) || get_collation_isdeterministic(collation);
	Oid equality = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;

	if (lj_is_integer_type(type) || type == UUIDOID || type == DATEOID ||
		((type == TEXTOID || type == VARCHAROID) && bytewise))
		return true;
	return !tracer->base.computed && OidIsValid(equality) &&
		   equality_ops_are_compatible(tracer->op, equality) &&
		   (bytewise || collation == tracer->collation);
}

static bool
has_except(Node *operation)
{
	SetOperationStmt *set = (SetOperationStmt *) operation;

	check_stack_depth();
	return IsA(set, SetOperationStmt) &&
		   (set->op == SETOP_EXCEPT || has_except(set->larg) || has_except(set->rarg));
}

/* Has the query an EXCEPT, and arms so alike that one filter can be put in each? */
bool
lj_is_plain_except(const Query *query)
{
	SetOperationStmt *top = (SetOperationStmt *) query->setOperations;

	if (top == NULL || !has_except((Node *) top))
		return false;
	foreach_ptr(RangeTblEntry, arm, query->rtable)
		if (arm->rtekind == RTE_SUBQUERY &&
			!(tlist_same_datatypes(arm->subquery->targetList, top->colTypes, true) &&
			  tlist_same_collations(arm->subquery->targetList, top->colCollations, true)))
			return false;
	return true;
}

static bool
is_only_union_all(Node *operation)
{
	SetOperationStmt *set = (SetOperationStmt *) operation;

	check_stack_depth();
	return set == NULL || !IsA(set, SetOperationStmt) ||
		   (set->op == SETOP_UNION && set->all && is_only_union_all(set->larg) &&
			is_only_union_all(set->rarg));
}

static bool
differs_in_an_arm(const Query *query, const TargetEntry *column)
{
	foreach_ptr(RangeTblEntry, rte, query->rtable)
	{
		Query *arm = rte->subquery;

		if (arm != NULL && rte->rtekind == RTE_SUBQUERY &&
			exprType((Node *) get_tle_by_resno(arm->targetList, column->resno)->expr) !=
				exprType((Node *) column->expr))
			return true;
	}
	return false;
}

/* Why a filter on this column would stay outside a subquery, or NULL. */
static const char *
find_stop(Query *query, TargetEntry *column, bool is_top)
{
	if (query->limitCount != NULL || query->limitOffset != NULL)
		return "the lookup side has a LIMIT or OFFSET";
	if (query->groupingSets != NIL)
		return "the lookup side has grouping sets";
	if (query->setOperations != NULL && has_except(query->setOperations))
	{
		if (!is_top)
			return "a subquery of the lookup side has an EXCEPT";
		if (!lj_is_plain_except(query))
			return "the arms of an EXCEPT differ in a type or a collation";
	}
	if (query->setOperations != NULL && differs_in_an_arm(query, column))
		return "the key has another type in one arm of a set operation";
	if (query->hasDistinctOn &&
		!targetIsInSortList(column, InvalidOid, query->distinctClause))
		return "the key is not in the lookup side's DISTINCT ON";
	foreach_ptr(WindowClause, window_clause,
				query->hasWindowFuncs ? query->windowClause : NIL)
		if (!targetIsInSortList(column, InvalidOid, window_clause->partitionClause))
			return "the key is not in the PARTITION BY of each window";
	return NULL;
}

/* Follows an output column of a subquery; of a set operation, into each arm. */
static void
trace_output(Tracer tracer, Query *query, AttrNumber attnum)
{
	LjTrace *trace = tracer.trace;
	TargetEntry *column = get_tle_by_resno(query->targetList, attnum);

	check_stack_depth();
	if (trace->stop == NULL)
		trace->stop = find_stop(query, column, list_length(tracer.queries) == 1);
	if (query->groupClause || query->distinctClause || query->hasWindowFuncs ||
		!is_only_union_all(query->setOperations))
		trace->splits_groups |= !keeps_groups_whole(&tracer, column->expr);

	tracer.queries = lcons(query, list_copy(tracer.queries));
	if (query->setOperations == NULL)
		trace_node((Node *) column->expr, &tracer);
	foreach_ptr(RangeTblEntry, rte, query->setOperations ? query->rtable : NIL)
		if (rte->rtekind == RTE_SUBQUERY)
			trace_output(tracer, rte->subquery, attnum);
}

static void
trace_cte(Tracer tracer, RangeTblEntry *rte, AttrNumber attnum)
{
	tracer.queries = list_copy_tail(tracer.queries, (int) rte->ctelevelsup);
	foreach_ptr(CommonTableExpr, cte, linitial_node(Query, tracer.queries)->cteList)
	{
		if (strcmp(cte->ctename, rte->ctename) != 0)
			continue;
		if (cte->cterecursive || cte->ctematerialized == CTEMaterializeAlways)
			tracer.trace->stop = "the key comes from a materialized CTE";
		if (!cte->cterecursive)
			trace_output(tracer, castNode(Query, cte->ctequery), attnum);
	}
}

static void
trace_var(Tracer tracer, const Var *var)
{
	RangeTblEntry *rte;
	List *aliases;

	tracer.respelt = false;
	tracer.queries = list_copy_tail(tracer.queries, (int) var->varlevelsup);
	rte = rt_fetch(var->varno, linitial_node(Query, tracer.queries)->rtable);
	aliases = lj_alias_exprs(rte);
	if (rte->security_barrier && tracer.leaks)
		tracer.trace->stop =
			"the key's comparison is not leakproof, and the lookup side is a security barrier";
	if (rte->rtekind == RTE_RELATION)
		add_bases(&tracer, rte, var->varattno);
	else if (var->varattno <= 0)
		tracer.trace->can_fail = true;
	else if (rte->rtekind == RTE_SUBQUERY)
		trace_output(tracer, rte->subquery, var->varattno);
	else if (rte->rtekind == RTE_CTE)
		trace_cte(tracer, rte, var->varattno);
	else if (aliases != NIL)
		trace_node(list_nth(aliases, var->varattno - 1), &tracer);
	else
		tracer.trace->stop = "the key does not come from a table";
}

static bool
function_leaks(Oid function, void *context)
{
	return !get_func_leakproof(function);
}

static bool
is_in_sql(Oid function)
{
	return GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) ==
		   SQLlanguageId;
}

/* Only an immutable function is sent, but one in SQL may be replaced by its body. */
static bool
function_stays_local(Oid function, void *context)
{
	return !lj_function_is_immutable(function) && !is_in_sql(function);
}

static bool
calls_local_function(Node *node, void *context)
{
	return node != NULL && (check_functions_in_node(node, function_stays_local, NULL) ||
							expression_tree_walker(node, calls_local_function, NULL));
}

static void
note_computation(Tracer *tracer, Node *node)
{
	LjBaseColumn *base = &tracer->base;
	Oid collation = exprInputCollation(node);
	bool by_locale = OidIsValid(collation) &&
					 check_functions_in_node(node, function_may_use_locale, NULL);

	base->computed = true;
	base->by_locale |= by_locale;
	base->stays_local |=
		(!tracer->respelt && (IsA(node, CoerceViaIO) || IsA(node, CoalesceExpr))) ||
		IsA(node, MinMaxExpr) || calls_local_function(node, NULL) ||
		(by_locale && collation != DEFAULT_COLLATION_OID);
	tracer->leaks |= check_functions_in_node(node, function_leaks, NULL);
	base->can_fail |= lj_node_can_fail(node);
	tracer->trace->can_fail |= base->can_fail;
}

static bool
trace_node(Node *node, Tracer *tracer)
{
	Tracer inner = *tracer;

	if (node == NULL)
		return false;
	if (IsA(node, Aggref) || IsA(node, WindowFunc))
		tracer->trace->stop = "the key is the result of an aggregate or window function";
	else if (IsA(node, Var))
		trace_var(inner, (Var *) node);
	else
	{
		if (!IsA(node, RelabelType) && !IsA(node, CollateExpr) &&
			!IsA(node, PlaceHolderVar))
			note_computation(&inner, node);
		expression_tree_walker(node, trace_node, &inner);
	}
	return false;
}

/* Follows an expression of a query, which "op" is to compare, down to the tables. */
LjTrace
lj_trace_key(Query *query, Expr *key, Oid op, Oid collation, bool respelt)
{
	LjTrace trace = {0};
	Tracer tracer = {&trace,
					 list_make1(query),
					 op,
					 collation,
					 .leaks = function_leaks(get_opcode(op), NULL),
					 .respelt = respelt};

	/* The equality of an extension's string type may fold case, as citext's does. */
	tracer.base.by_locale = op >= FirstGenbkiObjectId && OidIsValid(collation);
	trace_node((Node *) key, &tracer);
	return trace;
}

/* For a column of a local table. */
bool
lj_base_has_index(const LjBaseColumn *base, Relation table)
{
	bool leads = false;

	foreach_oid(index_oid, base->computed ? NIL : RelationGetIndexList(table))
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index_oid));

		if (!HeapTupleIsValid(tuple))
			continue;
		leads |= ((Form_pg_index) GETSTRUCT(tuple))->indisvalid &&
				 ((Form_pg_index) GETSTRUCT(tuple))->indkey.values[0] == base->attnum &&
				 heap_attisnull(tuple, Anum_pg_index_indpred, NULL);
		ReleaseSysCache(tuple);
	}
	return leads;
}
