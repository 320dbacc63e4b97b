/*
 * citus_query.c
 *		Has the workers of a Citus cluster run a query's joins to named lookups.
 *
 * Citus lets no worker join a foreign table to a shard: it would read the lookup here,
 * and send its rows to each worker with each query.  It does let a worker run an
 * immutable function in FROM.  So in a query over a distributed table, a lookup that
 * the workers know is replaced by such a function, which reads the worker's own shared
 * copy.
 *
 * Citus sends a call of get() to the workers in any case.  If they do not know its
 * lookup, their error gets a hint.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_func.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "compat.h"
#include "named/catalog/citus.h"
#include "named/catalog/definition.h"
#include "named/catalog/rights.h"
#include "named/freshness/own_writes.h"
#include "named/rows/registry.h"
#include "named/sql/prefetch.h"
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
	foreach_ptr(RangeTblEntry, rte, query->rtable)
	{
		Entry *entry;

		if (rte->rtekind != RTE_RELATION)
			continue;
		uses->tables = lappend_oid(uses->tables, rte->relid);
		if (rte->relkind != RELKIND_FOREIGN_TABLE || !lj_is_lookup(rte->relid))
			continue;
		entry = palloc(sizeof(Entry));
		*entry = (Entry){query, rte, foreach_current_index(rte) + 1};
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
	foreach_oid(relid, tables)
		if (lj_citus_kind(relid) == LJ_CITUS_DISTRIBUTED)
			return true;
	return false;
}

/*
 * The entry's columns keep their numbers, dropped ones included.  Unless it is LATERAL,
 * Citus wraps it in a subquery, whose whole row an outer join does not make NULL.
 */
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
		T_RangeTblEntry,		  .rtekind = RTE_FUNCTION, .functions = list_make1(item),
		.lateral = true,		  .alias = rte->alias,	   .eref = rte->eref,
		.inFromCl = rte->inFromCl};
}

/* Returns the lookups that it has replaced. */
static List *
replace_lookups(const List *entries)
{
	List *replaced = NIL;

	foreach_ptr(const Entry, entry, entries)
	{
		Oid relid = entry->rte->relid;

		if (!can_workers_read(entry))
			continue;
		lj_drop_permission_check(entry->query, entry->rte);
		turn_into_function(entry->rte);
		replaced = list_append_unique_oid(replaced, relid);
	}
	return replaced;
}

/* What an error may need to say of a lookup.  No catalog can be read by then. */
typedef struct Suspect
{
	List *name;	   /* qualified */
	bool is_known; /* to the workers */
} Suspect;

static List *
list_suspects(const List *relids)
{
	List *suspects = NIL;

	foreach_oid(relid, relids)
	{
		Suspect *suspect;

		if (!lj_is_lookup(relid))
			continue;
		suspect = palloc(sizeof(Suspect));
		*suspect =
			(Suspect){list_make2(makeString(get_namespace_name(get_rel_namespace(relid))),
								 makeString(get_rel_name(relid))),
					  lj_citus_kind(relid) != LJ_CITUS_UNKNOWN};
		suspects = lappend(suspects, suspect);
	}
	return suspects;
}

/* Citus refuses a local table, or a worker finds no type, or no copy but its source. */
static bool
is_to_blame(const Suspect *suspect, const ErrorData *error)
{
	if (suspect->is_known)
		return strstr(error->message, "from a query on a shard") != NULL;
	if (error->sqlerrcode == ERRCODE_FEATURE_NOT_SUPPORTED)
		return strstr(error->message, "local table") != NULL;
	return error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT &&
		   strstr(error->message, NameListToString(suspect->name)) != NULL;
}

/* In PG_CATCH.  If lookups may be to blame, it raises the error itself, with a hint. */
void
lj_citus_explain_error(const LjWorkerLookups *lookups)
{
	ErrorData *error;

	if (lookups->suspects == NIL)
		return;
	MemoryContextSwitchTo(lookups->context);
	error = CopyErrorData();
	FlushErrorState();
	foreach_ptr(const Suspect, suspect, lookups->suspects)
	{
		if (!is_to_blame(suspect, error))
			continue;
		error->detail = psprintf("The workers have no copy of named lookup \"%s\".",
								 strVal(llast(suspect->name)));
		error->hint = psprintf(
			"Run SELECT lookupjoin.distribute(%s), or use the lookup above a subquery with OFFSET 0, which keeps it on the coordinator.",
			quote_literal_cstr(NameListToQuotedString(suspect->name)));
	}
	ReThrowError(error);
}

LjWorkerLookups
lj_citus_before_planning(Query *query)
{
	LjWorkerLookups lookups = {CurrentMemoryContext};
	Uses uses = {0};

	if (lj_has_citus())
		find_uses((Node *) query, &uses);
	if ((uses.entries == NIL && uses.called == NIL) ||
		!has_distributed_table(uses.tables))
		return lookups;
	lookups.suspects = list_suspects(uses.tables);
	lookups.sent = uses.has_system_column ? NIL : replace_lookups(uses.entries);
	lookups.replaced = lookups.sent != NIL;
	lookups.sent = list_union_oid(lookups.sent, uses.called);
	return lookups;
}

/* The plan gets an entry, in no FROM list, for each lookup that workers may be sent. */
void
lj_citus_after_planning(const LjWorkerLookups *lookups, PlannedStmt *statement)
{
	foreach_oid(relid, lookups->sent)
		lj_add_permission_check(
			statement, relid,
			(LjRights){lj_citus_kind(relid) != LJ_CITUS_UNKNOWN ? ACL_SELECT : 0});
	statement->dependsOnRole |= lookups->replaced;
	statement->relationOids = list_concat(statement->relationOids, lookups->sent);
}

static List *
list_sent_lookups(const PlannedStmt *statement)
{
	List *relids = NIL;

	foreach_ptr(const RangeTblEntry, rte, statement->rtable)
		if (rte->relkind == RELKIND_FOREIGN_TABLE && !rte->inFromCl &&
			rte->rellockmode == AccessShareLock && lj_has_citus() &&
			lj_is_lookup(rte->relid))
			relids = lappend_oid(relids, rte->relid);
	return relids;
}

/* A worker's loader sees only what is committed. */
static void
refuse_if_changed(Oid relid)
{
	LjNamed *lookup = lj_registry_open(relid);
	bool changed;

	lj_origin_resolve(lookup);
	changed = lj_was_written(lookup, 0);
	foreach_oid(xid, lookup->origin.fingerprint.writers)
		changed |= TransactionIdIsCurrentTransactionId(xid);
	if (changed)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"cannot use lookup \"%s\" on the workers in a transaction that has changed it or its source",
				get_rel_name(relid)),
			errhint(
				"Commit first, and call lookupjoin.refresh() if the source has changed."));
}

LjWorkerLookups
lj_citus_before_run(const PlannedStmt *statement)
{
	List *sent = list_sent_lookups(statement);

	foreach_oid(relid, sent)
		if (lj_is_shared_lookup(relid) && lj_citus_kind(relid) != LJ_CITUS_UNKNOWN)
			refuse_if_changed(relid);
	return (LjWorkerLookups){CurrentMemoryContext, list_suspects(sent), sent};
}
