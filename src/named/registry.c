/*
 * registry.c
 *		Keeps a connection's named lookups in step with its catalogs and transactions.
 *
 * Invalidation messages only advance the epochs and set flags.  A lookup is compared with
 * the catalogs when it is next opened, and if it has changed a new one takes its place.
 * The old one is "retired": its rows go at once, the rest when the transaction is over,
 * since a caller further up the stack may still point to it.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/table.h"
#include "access/xact.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "named/holding.h"
#include "named/origin.h"
#include "named/registry.h"

/* Of LjEntry.  There are few, and call sites remember theirs. */
static List *entries = NIL;
static uint64 last_serial = 0;
static slist_head retired = SLIST_STATIC_INIT(retired);

/* The command at which each open subtransaction began, by level; zero if unknown. */
static CommandId *first_commands = NULL;
static int nlevels = 0;

static ProcessUtility_hook_type next_process_utility = NULL;

List *
lj_registry_entries(void)
{
	return entries;
}

static LjEntry *
find_entry(Oid relid)
{
	ListCell *cell;

	foreach(cell, entries)
	{
		if (((LjEntry *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	return NULL;
}

/* The lookup as it was last used, which may be out of date, or NULL. */
LjLookup *
lj_registry_peek(Oid relid)
{
	LjEntry *entry = find_entry(relid);

	return entry != NULL ? entry->lookup : NULL;
}

static void
retire(LjEntry *entry)
{
	if (entry->lookup == NULL)
		return;
	lj_holding_drop(&entry->lookup->holding);
	slist_push_head(&retired, &entry->lookup->retired);
	entry->lookup = NULL;
	lj_epoch++;
}

/* A failed statement's scans are released only after its transaction has ended. */
static void
free_retired(void)
{
	slist_mutable_iter iter;

	slist_foreach_modify(iter, &retired)
	{
		LjLookup *lookup = slist_container(LjLookup, retired, iter.cur);

		if (lookup->nviews > 0)
			continue;
		slist_delete_current(&iter);
		MemoryContextDelete(lookup->context);
	}
}

/* Makes a lookup in a child of the current memory context.  The caller has locked it. */
static LjLookup *
define_lookup(Oid relid, LjCounters *counters)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "named lookup", ALLOCSET_SMALL_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjLookup *lookup = palloc0(sizeof(LjLookup));
	Relation relation = table_open(relid, NoLock);

	lookup->context = lookup->holding.parent = context;
	lookup->serial = ++last_serial;
	lookup->counters = counters;
	lookup->checked = lj_catalog_epoch;
	lookup->signature = lj_definition_signature(relation);
	lj_shape_init(&lookup->shape, relation);
	MemoryContextSetIdentifier(context, lookup->shape.definition.name);
	table_close(relation, NoLock);
	MemoryContextSwitchTo(old);
	return lookup;
}

/* Are its owner, options and columns still what they were? */
bool
lj_lookup_is_current(LjLookup *lookup)
{
	LjDefinition *definition = &lookup->shape.definition;
	uint64 epoch = lj_catalog_epoch;
	Relation relation;
	bool same;

	if (lookup->checked == epoch)
		return true;
	relation = table_open(definition->relid, NoLock);
	same = strcmp(lookup->signature, lj_definition_signature(relation)) == 0;
	if (same)
	{
		lj_definition_take_name(definition, relation);
		lookup->checked = epoch;
	}
	table_close(relation, NoLock);
	return same;
}

static bool
is_usable(LjLookup *lookup)
{
	lj_origin_check_idle(lookup);
	if (!lj_lookup_is_current(lookup))
		return false;
	if (lookup->origin.suspect)
		lj_origin_resolve(lookup);
	return !lookup->obsolete;
}

static void
lock_lookup(Oid relid)
{
	if (IsParallelWorker())
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot use a named lookup in a parallel worker"),
				errhint("Mark the function that uses it PARALLEL UNSAFE."));
	LockRelationOid(relid, AccessShareLock);
	if (get_rel_name(relid) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	if (!lj_is_lookup(relid))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" is not a named lookup", get_rel_name(relid)),
			errhint("A named lookup is a foreign table on the server \"lookupjoin\"."));
}

/*
 * Locks a lookup and returns it, up to date for the present epoch.  Checks no privilege.
 */
LjLookup *
lj_registry_open(Oid relid)
{
	LjEntry *entry;

	lock_lookup(relid);
	entry = find_entry(relid);
	if (entry == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

		entry = palloc0(sizeof(LjEntry));
		entry->relid = relid;
		entries = lappend(entries, entry);
		MemoryContextSwitchTo(old);
	}
	if (entry->lookup != NULL && !is_usable(entry->lookup))
		retire(entry);
	if (entry->lookup == NULL)
	{
		entry->lookup = define_lookup(relid, &entry->counters);
		MemoryContextSetParent(entry->lookup->context, TopMemoryContext);
	}
	if (entry->lookup->holding.store != NULL)
		lj_store_tidy(&entry->lookup->holding.store);
	return entry->lookup;
}

/* Raises the errors that first use would, without counting as a use. */
void
lj_registry_check(Oid relid)
{
	LjCounters counters = {0};
	LjLookup *lookup = define_lookup(relid, &counters);

	lj_origin_resolve(lookup);
	MemoryContextDelete(lookup->context);
}

/* InvalidOid means any. */
static void
relation_changed(Datum unused, Oid relid)
{
	ListCell *cell;

	lj_catalog_epoch++;
	lj_epoch++;
	foreach(cell, entries)
	{
		LjEntry *entry = lfirst(cell);
		LjOrigin *origin = entry->lookup != NULL ? &entry->lookup->origin : NULL;

		entry->invalidated |= !OidIsValid(relid) || relid == entry->relid;
		if (origin != NULL && origin->source != NULL)
			origin->suspect |=
				!OidIsValid(relid) || list_member_oid(origin->relids, relid);
	}
}

static void
catalog_changed(Datum unused, int cache, uint32 hash)
{
	relation_changed(unused, InvalidOid);
}

/*
 * Ends a transaction (level 1) or a subtransaction.  What was read after a command of the
 * level that is undone may show that command's writes, to the source or to anything else.
 */
static void
end_level(LjLookup *lookup, int level, bool commit)
{
	LjHolding *holding = &lookup->holding;
	CommandId first_command = level < nlevels ? first_commands[level] : FirstCommandId;

	if (holding->store != NULL)
		lj_store_end_level(holding->store, level, commit);
	if (!commit && lookup->read_command > first_command)
	{
		lj_holding_drop(holding);
		lookup->read_command = FirstCommandId;
	}
	if (level > 1)
		return;

	if (!lj_options(lookup)->session_lifetime)
		lj_holding_drop(holding);
	lj_holding_drop_answer(holding);
	lookup->written = false;
	lookup->write_command = lookup->read_command = FirstCommandId;
}

static void
end_transaction(XactEvent event)
{
	bool commit = event == XACT_EVENT_COMMIT;
	ListCell *cell;

	lj_epoch++;
	foreach(cell, entries)
	{
		LjEntry *entry = lfirst(cell);

		/* Nobody knows yet whether a prepared transaction's writes will stand. */
		if (event == XACT_EVENT_PREPARE && entry->lookup != NULL &&
			entry->lookup->written && !lj_options(entry->lookup)->simple)
			lj_holding_drop(&entry->lookup->holding);
		if (entry->lookup != NULL)
			end_level(entry->lookup, 1, commit);
		if (commit && entry->dropped)
		{
			retire(entry);
			entries = foreach_delete_current(entries, cell);
			pfree(entry);
		}
		else if (entry->dropped)
		{
			entry->dropped = false;
			entry->invalidated = true;
		}
	}
	free_retired();
}

/* Catalogs can still be read now, and memory must not be freed yet. */
static void
find_dropped(void)
{
	ListCell *cell;

	foreach(cell, entries)
	{
		LjEntry *entry = lfirst(cell);

		if (!entry->invalidated)
			continue;
		entry->invalidated = false;
		entry->dropped = !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(entry->relid));
	}
}

static void
refuse_prepare(void)
{
	ListCell *cell;

	foreach(cell, entries)
	{
		LjLookup *lookup = ((LjEntry *) lfirst(cell))->lookup;

		if (lookup != NULL && lj_options(lookup)->simple &&
			lookup->holding.store != NULL &&
			lookup->holding.store->history.savepoints != NULL)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"cannot PREPARE a transaction that has written simple lookup \"%s\"",
					lookup->shape.definition.name));
	}
}

static void
transaction_event(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT)
		find_dropped();
	else if (event == XACT_EVENT_PRE_PREPARE)
		refuse_prepare();
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT ||
			 event == XACT_EVENT_PREPARE)
		end_transaction(event);
}

static void
start_level(int level)
{
	if (level >= nlevels)
	{
		CommandId *old = first_commands;

		first_commands =
			MemoryContextAllocZero(TopMemoryContext, 2 * level * sizeof(CommandId));
		if (old != NULL)
		{
			memcpy(first_commands, old, nlevels * sizeof(CommandId));
			pfree(old);
		}
		nlevels = 2 * level;
	}
	first_commands[level] = GetCurrentCommandId(false);
}

static void
subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
					 void *unused)
{
	int level = GetCurrentTransactionNestLevel();
	ListCell *cell;

	if (event == SUBXACT_EVENT_START_SUB)
		start_level(level);
	if (event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB)
		return;
	lj_epoch += event == SUBXACT_EVENT_ABORT_SUB;
	foreach(cell, entries)
	{
		LjLookup *lookup = ((LjEntry *) lfirst(cell))->lookup;

		if (lookup != NULL)
			end_level(lookup, level, event == SUBXACT_EVENT_COMMIT_SUB);
	}
}

/* After DISCARD ALL the connection is as new, counters and all. */
static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params,
				QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	Node *command = statement->utilityStmt;
	bool discard =
		IsA(command, DiscardStmt) && ((DiscardStmt *) command)->target == DISCARD_ALL;
	ListCell *cell;

	next_process_utility(statement, text, read_only_tree, context, params, environment,
						 destination, completion);
	if (!discard)
		return;
	foreach(cell, entries)
		retire(lfirst(cell));
	list_free_deep(entries);
	entries = NIL;
}

void
lj_registry_init(void)
{
	/* Those that can change what a source means, or what a role may do. */
	const int caches[] = {AUTHOID,		   AUTHMEMROLEMEM,	 NAMESPACEOID,	PROCOID,
						  FOREIGNTABLEREL, FOREIGNSERVEROID, USERMAPPINGOID};

	CacheRegisterRelcacheCallback(relation_changed, (Datum) 0);
	for (int i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], catalog_changed, (Datum) 0);
	RegisterXactCallback(transaction_event, NULL);
	RegisterSubXactCallback(subtransaction_event, NULL);
	next_process_utility =
		ProcessUtility_hook != NULL ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
}
