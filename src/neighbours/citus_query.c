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
#include "named/sql/scouts.h"
#include "neighbours/neighbours.h"

/* A lookup in a FROM list. */
typedef struct Entry
{
	Query *query;
	RangeTblEntry *rte;
} Entry;

typedef struct Uses
{
	List *entries;
	List *tables; /* the other relations */
	bool has_system_column;
	List *called; /* the lookups that are a function's first argument */
} Uses;

static planner_hook_type next_planner;
static ExecutorRun_hook_type next_run;

/* A worker checks the rights of the user who is connected, and on every column. */
static bool
is_only_read(Query *query, int index, RangeTblEntry *rte)
{
	return index != query->resultRelation && query->rowMarks == NIL &&
		   rte->securityQuals == NIL && !OidIsValid(lj_reading_user(query, rte)) &&
		   rte->tablesample == NULL;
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
		if (rte->relkind != RELKIND_FOREIGN_TABLE)
			uses->tables = lappend_oid(uses->tables, rte->relid);
		else if (lj_is_shared_lookup(rte->relid) &&
				 is_only_read(query, foreach_current_index(cell) + 1, rte))
		{
			entry = palloc(sizeof(Entry));
			*entry = (Entry){query, rte};
			uses->entries = lappend(uses->entries, entry);
		}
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

		if (lj_citus_kind(relid) == LJ_CITUS_UNKNOWN ||
			pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			continue;
		lj_drop_permission_check(entry->query, entry->rte);
		turn_into_function(entry->rte);
		replaced = list_append_unique_oid(replaced, relid);
	}
	return replaced;
}

static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo params)
{
	Uses uses = {0};
	List *replaced;
	PlannedStmt *statement;
	ListCell *cell;

	if (lj_has_citus())
		find_uses((Node *) query, &uses);
	if ((uses.entries == NIL && uses.called == NIL) ||
		!has_distributed_table(uses.tables))
		return next_planner(query, text, options, params);

	replaced = uses.has_system_column ? NIL : replace_lookups(uses.entries);
	statement = next_planner(query, text, options, params);
	foreach(cell, replaced)
		lj_add_permission_check(statement, lfirst_oid(cell), (LjRights){ACL_SELECT});
	statement->dependsOnRole |= replaced != NIL;
	statement->relationOids =
		list_concat(list_concat(statement->relationOids, replaced), uses.called);
	return statement;
}

/* The names of a statement's lookups that the workers do not know, as Citus writes them.
 */
static List *
name_unknown_lookups(const PlannedStmt *statement)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, statement->relationOids)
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

static void
add_hint(ErrorData *error, const List *names)
{
	ListCell *cell;

	foreach(cell, error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT ? names : NIL)
		if (strstr(error->message, NameListToString(lfirst(cell))) != NULL)
		{
			error->detail =
				psprintf("Named lookup \"%s\" is not declared on the workers.",
						 strVal(llast(lfirst(cell))));
			error->hint =
				psprintf("Run SELECT lookupjoin.distribute(%s).",
						 quote_literal_cstr(NameListToQuotedString(lfirst(cell))));
		}
}

static void
run_executor(LJ_RUN_PARAMETERS)
{
	MemoryContext context = CurrentMemoryContext;
	List *names = lj_has_citus() ? name_unknown_lookups(query->plannedstmt) : NIL;

	if (names == NIL)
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
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		add_hint(error, names);
		ReThrowError(error);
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
