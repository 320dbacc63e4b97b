/*
 * registry.c
 *		Keeps a connection's named lookups in step with its catalogs and transactions.
 *
 * Invalidation messages only advance the epochs and set flags.  A lookup is compared with
 * the catalogs when it is next opened, and if it has changed a new one takes its place.
 * The old one is "retired": its rows go at once, the rest when the transaction is over,
 * since a caller further up the stack may still point to it.
 *
 * A simple lookup's rows cannot be read again, so it is "shelved" first, until it is
 * known that the change stands.  A rollback puts it back, to be compared once more.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/table.h"
#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "named/catalog/citus.h"
#include "named/freshness/own_writes.h"
#include "named/rows/holding.h"
#include "named/rows/named.h"
#include "named/rows/registry.h"
#include "named/shared/copy.h"

/* A connection may use thousands of lookups, so their contexts grow in small steps. */
#define BLOCK_BYTES 1024

/* Of LjEntry.  There are few, and call sites remember theirs. */
static List *entries = NIL;
static uint64 last_serial = 0;
static slist_head retired = SLIST_STATIC_INIT(retired);

/* The command at which each open subtransaction began, by level; zero if unknown. */
static CommandId *first_commands = NULL;
static int nlevels = 0;

/* May another connection have called invalidate() since this transaction began? */
static bool invalidated_meanwhile = false;

List *
lj_registry_entries(void)
{
	return entries;
}

static LjEntry *
find_entry(Oid relid)
{
	foreach_ptr(LjEntry, entry, entries)
		if (entry->relid == relid)
			return entry;
	return NULL;
}

/* The lookup as it was last used, which may be out of date, or NULL. */
LjNamed *
lj_registry_peek(Oid relid)
{
	LjEntry *entry = find_entry(relid);

	return entry != NULL ? entry->lookup : NULL;
}

static void
retire(LjNamed *lookup)
{
	if (lookup == NULL)
		return;
	lj_holding_drop(&lookup->holding);
	slist_push_head(&retired, &lookup->link);
	lj_epoch++;
}

static LjNamed *
last_shelved(LjEntry *entry)
{
	return slist_is_empty(&entry->shelved)
			   ? NULL
			   : slist_head_element(LjNamed, link, &entry->shelved);
}

static LjNamed *
unshelve(LjEntry *entry)
{
	return slist_container(LjNamed, link, slist_pop_head_node(&entry->shelved));
}

/* A rollback returns to the first lookup that a level replaced, so only that is kept. */
static void
shelve(LjEntry *entry, LjNamed *lookup, int level)
{
	LjNamed *last = last_shelved(entry);

	if (level == 0 || !lj_options(lookup)->simple ||
		(last != NULL && last->shelved_level == level))
	{
		retire(lookup);
		return;
	}
	lookup->shelved_level = level;
	slist_push_head(&entry->shelved, &lookup->link);
	lj_epoch++;
}

static void
retire_all(LjEntry *entry)
{
	retire(entry->lookup);
	entry->lookup = NULL;
	while (last_shelved(entry) != NULL)
		retire(unshelve(entry));
}

/* Drops a lookup's rows, also those that a rollback of ALTER would bring back. */
void
lj_registry_free(LjNamed *lookup)
{
	LjEntry *entry = find_entry(lookup->shape.definition.relid);

	lj_holding_drop(&lookup->holding);
	while (last_shelved(entry) != NULL)
		retire(unshelve(entry));
}

/* Leaves the connection as new, counters and all. */
void
lj_registry_discard(void)
{
	ListCell *cell;

	foreach(cell, entries)
		retire_all(lfirst(cell));
	list_free_deep(entries);
	entries = NIL;
}

/* A failed statement's scans are released only after its transaction has ended. */
static void
free_retired(void)
{
	slist_mutable_iter iter;

	slist_foreach_modify(iter, &retired)
	{
		LjNamed *lookup = slist_container(LjNamed, link, iter.cur);

		if (lookup->nsnapshots > 0)
			continue;
		slist_delete_current(&iter);
		MemoryContextDelete(lookup->context);
	}
}

/* DDL accepts such a lookup, so that every dump restores. */
static void
report_no_lifetime(Relation relation)
{
	const char *name = RelationGetRelationName(relation);

	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("lookup \"%s\" has no source, and so needs the option \"lifetime\"", name),
		errdetail(
			"Behind a pooler, the rows that a session keeps are seen by its next client."),
		errhint(
			"Run ALTER FOREIGN TABLE %s OPTIONS (ADD lifetime 'transaction'), or the same with 'session'.",
			quote_qualified_identifier(
				get_namespace_name_or_temp(RelationGetNamespace(relation)), name)));
}

/* Citus has a scan read another relation than the one that the functions would write. */
static void
report_managed(Relation relation)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("lookup \"%s\" has no source, and so cannot be managed by Citus",
				   RelationGetRelationName(relation)),
			errhint("Use undistribute_table() on it."));
}

/* Makes a lookup in a child of the current memory context.  The caller has locked it. */
static LjNamed *
define_lookup(Oid relid, LjCounters *counters)
{
	Relation relation = table_open(relid, NoLock);
	uint64 epoch = lj_catalog_epoch;
	char *signature = lj_definition_signature(relation);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "named lookup",
												  BLOCK_BYTES, BLOCK_BYTES, BLOCK_BYTES);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjNamed *lookup = palloc0(sizeof(LjNamed));

	lookup->context = lookup->holding.parent = context;
	lookup->serial = ++last_serial;
	lookup->counters = counters;
	lookup->checked = epoch;
	lookup->signature = pstrdup(signature);
	lj_shape_init(&lookup->shape, relation);
	if (lj_options(lookup)->simple && !lj_options(lookup)->lifetime_given)
		report_no_lifetime(relation);
	if (lj_options(lookup)->simple && lj_citus_kind(relid) != LJ_CITUS_UNKNOWN)
		report_managed(relation);
	lookup->lasts = lj_options(lookup)->session_lifetime;
	lookup->shares = lj_options(lookup)->shared;
	lookup->expires = !lj_options(lookup)->simple;
	MemoryContextSetIdentifier(context, lookup->shape.definition.name);
	table_close(relation, NoLock);
	MemoryContextSwitchTo(old);
	return lookup;
}

/* Are its owner, options and columns still what they were? */
bool
lj_named_is_current(LjNamed *lookup)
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

/* A statement keeps its shared copy, whatever becomes of the source meanwhile. */
static bool
is_in_use(const LjNamed *lookup)
{
	return lookup->holding.store != NULL && lookup->holding.store->image != NULL &&
		   lookup->statement == GetCurrentStatementStartTimestamp();
}

static bool
is_usable(LjNamed *lookup)
{
	lj_origin_check_idle(lookup);
	if (!lj_named_is_current(lookup))
		return false;
	if (lookup->origin.suspect && !is_in_use(lookup))
		lj_origin_resolve(lookup);
	return !lookup->obsolete;
}

static void
lock_lookup(Oid relid)
{
	if (IsParallelWorker() && !lj_is_shared_lookup(relid))
		lj_report_parallel_use();
	LockRelationOid(relid, AccessShareLock);

	/* A lock that was held already brings no news of the source. */
	AcceptInvalidationMessages();
	if (get_rel_name(relid) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	if (!lj_is_lookup(relid))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" is not a named lookup", get_rel_name(relid)),
			errhint("A named lookup is a foreign table on the server \"lookupjoin\"."));
}

/* Locks a lookup and returns it, as of the present epoch.  Checks no privilege. */
LjNamed *
lj_registry_open(Oid relid)
{
	LjEntry *entry;

	lock_lookup(relid);
	lj_session_relist();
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
	{
		shelve(entry, entry->lookup, GetCurrentTransactionNestLevel());
		entry->lookup = NULL;
	}
	if (entry->lookup == NULL)
	{
		entry->lookup = define_lookup(relid, &entry->counters);
		MemoryContextSetParent(entry->lookup->context, TopMemoryContext);
	}
	if (entry->lookup->holding.store != NULL)
		lj_store_tidy(&entry->lookup->holding.store);
	return entry->lookup;
}

/*
 * The same, for a caller that hands out what the lookup holds as the source's own rows,
 * and so cannot have the source truncated before the transaction ends.
 */
LjNamed *
lj_registry_open_to_write(Oid relid)
{
	LjNamed *lookup = lj_registry_open(relid);

	lj_origin_lock(lookup);
	return lookup->origin.suspect ? lj_registry_open(relid) : lookup;
}

/*
 * Raises the errors that opening a lookup would.  Returns one of the caller's own, in a
 * child of the current memory context, whose use counts for nothing.
 */
LjNamed *
lj_registry_try(Oid relid)
{
	LjNamed *lookup;

	lock_lookup(relid);
	lookup = define_lookup(relid, palloc0(sizeof(LjCounters)));
	if (!lj_options(lookup)->simple)
		lj_origin_resolve(lookup);
	return lookup;
}

/* InvalidOid means any. */
static void
relation_changed(Datum unused, Oid relid)
{
	lj_catalog_epoch++;
	lj_epoch++;
	foreach_ptr(LjEntry, entry, entries)
	{
		LjOrigin *origin = entry->lookup != NULL ? &entry->lookup->origin : NULL;

		entry->invalidated |= !OidIsValid(relid) || relid == entry->relid;
		if (origin != NULL && origin->fingerprint.hash != 0)
			origin->suspect |= !OidIsValid(relid) || relid == entry->relid ||
							   list_member_oid(origin->fingerprint.relids, relid);
	}
}

static void
catalog_changed(Datum unused, int cache, uint32 hash)
{
	invalidated_meanwhile |= cache == FOREIGNTABLEREL && IsTransactionState();
	relation_changed(unused, InvalidOid);
}

static bool
is_replaced(const LjStore *store)
{
	return store != NULL && store->image != NULL && !lj_image_is_current(store->image);
}

/*
 * What a transaction has read under one snapshot, its own or a foreign server's, is as
 * old as that.  Returns false if it may be older than an invalidate().
 */
static bool
backdate(LjNamed *lookup)
{
	TimestampTz start = GetCurrentTransactionStartTimestamp();
	bool foreign = lookup->origin.exposure != NIL;

	if (lookup->holding.since < start || !(foreign || IsolationUsesXactSnapshot()))
		return true;
	lookup->holding.since = start;
	return !(foreign && invalidated_meanwhile && !lj_uses_copy(lookup));
}

/*
 * Ends a transaction (level 1) or a subtransaction.  What was read after a command of the
 * level that is undone may show that command's writes, to the source or to anything else.
 */
static void
end_level(LjNamed *lookup, int level, bool commit)
{
	LjHolding *holding = &lookup->holding;
	CommandId first_command = level < nlevels ? first_commands[level] : FirstCommandId;

	if (holding->store != NULL)
		lj_store_end_level(holding->store, level, commit);
	if (!commit && lookup->read_command > first_command)
	{
		/* A loop that catches errors may come here each time round. */
		lookup->lost_rows |= level > 1 && !lookup->shares;
		lj_holding_drop(holding);
		lookup->read_command = FirstCommandId;
	}
	if (level > 1)
		return;

	lj_copy_report_probes(lookup);
	if (!lookup->lasts || lookup->provisional || (lookup->shares && lookup->lost_rows) ||
		!backdate(lookup) || is_replaced(holding->store) || is_replaced(holding->base))
		lj_holding_drop(holding);
	lookup->statement = 0;
	lj_stash_destroy(&holding->engine.answer);
	lj_origin_release(&lookup->origin);
	lookup->written = lookup->lost_rows = lookup->provisional = false;
	lookup->write_command = lookup->read_command = FirstCommandId;
}

static void
end_entry_level(LjEntry *entry, int level, bool commit)
{
	LjNamed *last = last_shelved(entry);
	slist_iter iter;

	if (entry->lookup != NULL)
		end_level(entry->lookup, level, commit);
	slist_foreach(iter, &entry->shelved)
		end_level(slist_container(LjNamed, link, iter.cur), level, commit);
	if (last == NULL || last->shelved_level < level)
		return;
	if (commit)
		shelve(entry, unshelve(entry), level - 1);
	else
	{
		retire(entry->lookup);
		entry->lookup = unshelve(entry);
		lj_epoch++;
	}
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
		end_entry_level(entry, 1, commit);
		if (commit && entry->dropped)
		{
			retire_all(entry);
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
	invalidated_meanwhile = false;
}

/* Catalogs can still be read now, and memory must not be freed yet. */
static void
find_dropped(void)
{
	foreach_ptr(LjEntry, entry, entries)
	{
		if (!entry->invalidated)
			continue;
		entry->invalidated = false;
		entry->dropped = !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(entry->relid));
	}
}

/*
 * Rows that show a write which a later one has replaced were never committed.
 *
 * A temporary table or a simple lookup is part of the session's state, and the commit may
 * empty it.  So no ttl excuses rows that were read before such a source was written.
 */
static void
find_overwritten(void)
{
	foreach_ptr(LjEntry, entry, entries)
	{
		LjNamed *lookup = entry->lookup;

		if (lookup == NULL || lookup->follows)
			continue;
		if (lookup->origin.fingerprint.is_private)
			lookup->provisional |=
				lookup->written || lj_was_written(lookup, lookup->writes_seen);
		else if (lookup->written)
			lookup->provisional |= lj_was_written(lookup, lookup->writes_seen);
	}
}

static void
refuse_if_written(const LjNamed *lookup)
{
	if (lookup != NULL && lj_options(lookup)->simple && lookup->holding.store != NULL &&
		lookup->holding.store->history.savepoints != NULL)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot PREPARE a transaction that has written simple lookup \"%s\"",
				   lookup->shape.definition.name));
}

static void
refuse_prepare(void)
{
	foreach_ptr(LjEntry, entry, entries)
	{
		refuse_if_written(entry->lookup);
		refuse_if_written(last_shelved(entry));
	}
}

static void
transaction_event(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT)
	{
		find_overwritten();
		find_dropped();
	}
	else if (event == XACT_EVENT_PRE_PREPARE)
		refuse_prepare();
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT ||
			 event == XACT_EVENT_PREPARE || event == XACT_EVENT_PARALLEL_COMMIT)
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
		end_entry_level(lfirst(cell), level, event == SUBXACT_EVENT_COMMIT_SUB);
}

void
lj_registry_init(void)
{
	/* Those that can change what a source means, or what a role may do. */
	const int caches[] = {AUTHOID,		  AUTHMEMROLEMEM,		NAMESPACEOID,
						  PROCOID,		  FOREIGNTABLEREL,		FOREIGNSERVEROID,
						  USERMAPPINGOID, FOREIGNDATAWRAPPEROID};

	CacheRegisterRelcacheCallback(relation_changed, (Datum) 0);
	for (int i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], catalog_changed, (Datum) 0);
	RegisterXactCallback(transaction_event, NULL);
	RegisterSubXactCallback(subtransaction_event, NULL);
}
