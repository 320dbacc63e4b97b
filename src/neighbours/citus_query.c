/*
 * citus_query.c
 *		Has the workers of a Citus cluster run a query's joins to named lookups.
 *
 * Citus lets no worker join a foreign table to a shard: it would read the lookup here,
 *and send its rows to each worker with each query.  It does let a worker run an immutable
 * function in FROM.  So in a query over a distributed table, a lookup that the workers
 *know is replaced by such a function, which reads the worker's own shared copy.
 *
 * Citus sends a call of get() to the workers in any case.  If they do not know its
 *lookup, their error gets a hint.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "parser/parse_func.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "compat.h"
#include "named/catalog/citus.h"
#include "named/catalog/definition.h"
#include "named/catalog/rights.h"
#include "named/sql/scouts.h"
#include "neighbours/neighbours.h"

/* A lookup in a FROM list. */
typedef struct Entry
{
	Query *query;
	RangeTblEntry *rte;
	int index;
} Entry;

typedef struct Uses
{
	List *entries;
	List *tables; /* all relations, lookups too */
	bool has_system_column;
	List *called; /* the lookups that are a function's first argument */
} Uses;

static planner_hook_type next_planner;
static ExecutorRun_hook_type next_run;

/* A worker checks the rights of the user who is connected, and on every column. */
static bool
can_workers_read(const Entry *entry)
{
	Oid relid = entry->rte->relid;

	return lj_is_shared_lookup(relid) && lj_citus_kind(relid) != LJ_CITUS_UNKNOWN &&
		   entry->index != entry->query->resultRelation &&
		   entry->query->rowMarks == NIL &&
		   !OidIsValid(lj_reading_user(entry->query, entry->rte)) &&
		   (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
			!lj_may_read_some(relid));
}

static void
find_entries(Query *query, Uses *uses)
{
	ListCell *cell;

	foreach(cell, query->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);
		Entry *entry;

		if (rte->rtekind != RTE_RELATION)
			continue;
		uses->tables = lappend_oid(uses->tables, rte->relid);
		if (rte->relkind != RELKIND_FOREIGN_TABLE || !lj_is_lookup(rte->relid))
			continue;
		entry = palloc(sizeof(Entry));
		*entry = (Entry){query, rte, foreach_current_index(cell) + 1};
		uses->entries = lappend(uses->entries, entry);
	}
}

static bool
find_uses(Node *node, Uses *uses)
{
	const FuncExpr *call = (const FuncExpr *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		find_entries((Query *) node, uses);
		return query_tree_walker((Query *) node, find_uses, uses, 0);
	}
	uses->has_system_column |= IsA(node, Var) && ((Var *) node)->varattno < 0;
	if (IsA(node, FuncExpr) && call->funcid >= FirstNormalObjectId && call->args != NIL &&
		lj_is_lookup(lj_probed_lookup(call)))
		uses->called = list_append_unique_oid(uses->called, lj_probed_lookup(call));
	return expression_tree_walker(node, find_uses, uses);
}

static bool
has_distributed_table(const List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
		if (lj_citus_kind(lfirst_oid(cell)) == LJ_CITUS_DISTRIBUTED)
			return true;
	return false;
}

/* The entry's columns keep their numbers, dropped ones included. */
static void
turn_into_function(RangeTblEntry *rte)
{
	Oid type = get_rel_type_id(rte->relid);
	Oid function =
		LookupFuncName(list_make2(makeString("lookupjoin"), makeString("worker_rows")), 1,
					   (Oid[]){ANYELEMENTOID}, false);
	FuncExpr *call =
		makeFuncExpr(function, type, list_make1(makeNullConst(type, -1, InvalidOid)),
					 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
	RangeTblFunction *item = makeNode(RangeTblFunction);

	call->funcretset = true;
	item->funcexpr = (Node *) call;
	item->funccolcount = list_length(rte->eref->colnames);
	*rte = (RangeTblEntry){
		T_RangeTblEntry,	 .rtekind = RTE_FUNCTION, .functions = list_make1(item),
		.alias = rte->alias, .eref = rte->eref,		  .inFromCl = rte->inFromCl};
}

/* Returns the lookups that it has replaced. */
static List *
replace_lookups(const List *entries)
{
	List *replaced = NIL;
	ListCell *cell;

	foreach(cell, entries)
	{
		const Entry *entry = lfirst(cell);
		Oid relid = entry->rte->relid;

		if (!can_workers_read(entry))
			continue;
		lj_drop_permission_check(entry->query, entry->rte);
		turn_into_function(entry->rte);
		replaced = list_append_unique_oid(replaced, relid);
	}
	return replaced;
}

static void
add_hint(ErrorData *error, const List *name)
{
	error->detail = psprintf("Named lookup \"%s\" is not declared on the workers.",
							 strVal(llast(name)));
	error->hint =
		psprintf("Run SELECT lookupjoin.distribute(%s).",
				 quote_literal_cstr(NameListToQuotedString(unconstify(List *, name))));
}

/* The qualified names of the lookups among some relations that the workers do not know.
 */
static List *
name_unknown_lookups(const List *relids)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, relids)
	{
		Oid relid = lfirst_oid(cell);

		if (lj_is_lookup(relid) && lj_citus_kind(relid) == LJ_CITUS_UNKNOWN)
			names = lappend(
				names,
				list_make2(makeString(get_namespace_name(get_rel_namespace(relid))),
						   makeString(get_rel_name(relid))));
	}
	return names;
}

/* In PG_CATCH.  Citus refuses a local table, and a worker does not find a type. */
static void
rethrow_with_hint(MemoryContext context, const List *names)
{
	ErrorData *error;
	ListCell *cell;

	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();
	foreach(cell, names)
		if (error->sqlerrcode == ERRCODE_FEATURE_NOT_SUPPORTED
				? strstr(error->message, "local table") != NULL
				: error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT &&
					  strstr(error->message, NameListToString(lfirst(cell))) != NULL)
			add_hint(error, lfirst(cell));
	ReThrowError(error);
}

static PlannedStmt *
plan_for_workers(const Uses *uses, Query *query, const char *text, int options,
				 ParamListInfo params)
{
	MemoryContext context = CurrentMemoryContext;
	List *unknown = name_unknown_lookups(uses->tables);
	List *replaced = uses->has_system_column ? NIL : replace_lookups(uses->entries);
	PlannedStmt *statement;
	ListCell *cell;

	PG_TRY();
	{
		statement = next_planner(query, text, options, params);
	}
	PG_CATCH();
	{
		rethrow_with_hint(context, unknown);
		pg_unreachable();
	}
	PG_END_TRY();
	foreach(cell, replaced)
		lj_add_permission_check(statement, lfirst_oid(cell), (LjRights){ACL_SELECT});
	statement->dependsOnRole |= replaced != NIL;
	statement->relationOids =
		list_concat(list_concat(statement->relationOids, replaced), uses->called);
	return statement;
}

static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo params)
{
	Uses uses = {0};

	if (lj_has_citus())
		find_uses((Node *) query, &uses);
	if ((uses.entries != NIL || uses.called != NIL) && has_distributed_table(uses.tables))
		return plan_for_workers(&uses, query, text, options, params);
	return next_planner(query, text, options, params);
}

static void
run_executor(LJ_RUN_PARAMETERS)
{
	MemoryContext context = CurrentMemoryContext;
	List *unknown =
		lj_has_citus() ? name_unknown_lookups(query->plannedstmt->relationOids) : NIL;

	if (unknown == NIL)
	{
		next_run(LJ_RUN_ARGUMENTS);
		return;
	}
	PG_TRY();
	{
		next_run(LJ_RUN_ARGUMENTS);
	}
	PG_CATCH();
	{
		rethrow_with_hint(context, unknown);
	}
	PG_END_TRY();
}

void
lj_citus_init(void)
{
	next_planner = planner_hook != NULL ? planner_hook : standard_planner;
	planner_hook = plan_statement;
	next_run = ExecutorRun_hook != NULL ? ExecutorRun_hook : standard_ExecutorRun;
	ExecutorRun_hook = run_executor;
}
