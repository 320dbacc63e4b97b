/*
 * fingerprint.c
 *		Stamps a source with the catalog rows and the session state that it is read under.
 *
 * The hash takes the version of each catalog row, not its values.  So a change that is
 * undone by another does not bring an old hash back, and every session and standby gets
 * the same one.  TRUNCATE and any rewrite make a new version; ANALYZE and VACUUM, which
 * send the same invalidation messages, do not.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_auth_members.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_policy.h"
#include "common/hashfn.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "rewrite/rewriteSupport.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/catalog/citus.h"
#include "named/catalog/own_scan.h"
#include "named/catalog/rights.h"
#include "named/catalog/source_query.h"
#include "named/freshness/fingerprint.h"

static Query *take(LjDefinition *definition, const List *outer,
				   LjFingerprint *fingerprint);

static void
sign_version(uint64 *hash, HeapTuple tuple)
{
	const uint32 version[] = {HeapTupleHeaderGetRawXmin(tuple->t_data),
							  ItemPointerGetBlockNumber(&tuple->t_self),
							  ItemPointerGetOffsetNumber(&tuple->t_self)};

	*hash = hash_bytes_extended((const unsigned char *) version, sizeof(version), *hash);
}

/* Takes a row from a syscache, or NULL.  Returns the transaction that wrote it. */
static TransactionId
sign_row(uint64 *hash, HeapTuple tuple)
{
	TransactionId writer;

	if (!HeapTupleIsValid(tuple))
		return FrozenTransactionId;
	sign_version(hash, tuple);
	writer = HeapTupleHeaderGetXmin(tuple->t_data);
	ReleaseSysCache(tuple);
	return writer;
}

static TransactionId
sign_object(uint64 *hash, int cache, Oid object)
{
	return sign_row(hash, SearchSysCache1(cache, ObjectIdGetDatum(object)));
}

static void
sign_policies(uint64 *hash, Oid relid)
{
	Relation catalog = table_open(PolicyRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_policy_polrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, PolicyPolrelidPolnameIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		sign_version(hash, tuple);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

/* The caller has locked it.  Adds its foreign server to the list. */
static void
sign_relation(LjFingerprint *fingerprint, Oid relid, List **servers)
{
	uint64 *hash = &fingerprint->hash;
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	Form_pg_class form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	form = (Form_pg_class) GETSTRUCT(tuple);
	fingerprint->relids = lappend_oid(fingerprint->relids, relid);
	fingerprint->writers =
		lappend_oid(fingerprint->writers, sign_object(hash, RELOID, relid));
	fingerprint->is_private |= form->relpersistence == RELPERSISTENCE_TEMP;
	for (AttrNumber attnum = 1; attnum <= form->relnatts; attnum++)
		sign_row(hash, SearchSysCacheAttNum(relid, attnum));
	if (form->relrowsecurity)
		sign_policies(hash, relid);
	if (form->relkind == RELKIND_VIEW)
		sign_row(hash, SearchSysCache2(RULERELNAME, ObjectIdGetDatum(relid),
									   CStringGetDatum(ViewSelectRuleName)));
	if (form->relkind != RELKIND_FOREIGN_TABLE)
		return;
	sign_object(hash, FOREIGNTABLEREL, relid);
	*servers = list_append_unique_oid(*servers, GetForeignTable(relid)->serverid);
}

static void
sign_server(uint64 *hash, Oid server, List *roles)
{
	sign_object(hash, FOREIGNSERVEROID, server);
	sign_object(hash, FOREIGNDATAWRAPPEROID, GetForeignServer(server)->fdwid);
	foreach_oid(role, lappend_oid(list_copy(roles), InvalidOid))
		sign_row(hash, SearchSysCache2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(role),
									   ObjectIdGetDatum(server)));
}

/* With the groups that they belong to, at any depth. */
static void
sign_roles(uint64 *hash, List *roles)
{
	for (int i = 0; i < list_length(roles); i++)
	{
		Oid role = list_nth_oid(roles, i);
		CatCList *groups = SearchSysCacheList1(AUTHMEMMEMROLE, ObjectIdGetDatum(role));

		sign_object(hash, AUTHOID, role);
		for (int j = 0; j < groups->n_members; j++)
		{
			HeapTuple tuple = &groups->members[j]->tuple;

			sign_version(hash, tuple);
			roles = list_append_unique_oid(
				roles, ((Form_pg_auth_members) GETSTRUCT(tuple))->roleid);
		}
		ReleaseSysCacheList(groups);
	}
}

/* A lookup in another's source stands for its own source.  Returns its by_caller. */
static bool
sign_inner_lookup(LjFingerprint *fingerprint, Oid relid, const List *outer)
{
	Relation relation = table_open(relid, NoLock);
	LjDefinition definition;
	LjFingerprint inner;

	check_stack_depth();
	lj_define(relation, &definition);
	table_close(relation, NoLock);
	fingerprint->is_private |= definition.options.simple;
	if (definition.options.simple)
		return false;
	take(&definition, outer, &inner);
	fingerprint->hash = hash_combine64(fingerprint->hash, inner.hash);
	fingerprint->needs.flags |= inner.needs.flags & ~LJ_NEEDS_USER;
	fingerprint->needs.settings =
		list_concat_unique(fingerprint->needs.settings, inner.needs.settings);
	fingerprint->relids = list_concat(fingerprint->relids, inner.relids);
	fingerprint->parents = list_concat(fingerprint->parents, inner.parents);
	fingerprint->writers = list_concat(fingerprint->writers, inner.writers);
	fingerprint->is_private |= inner.is_private;
	fingerprint->has_own_scan |= inner.has_own_scan;
	return definition.by_caller;
}

/*
 * "lookups" are this one and those that it lies in.  Returns whether the rows depend on
 * who reads them.
 */
static bool
sign_query(LjFingerprint *fingerprint, Query *query, const List *lookups)
{
	LjDependencies found = lj_survey_dependencies((Node *) query);
	List *roles = lcons_oid(GetUserId(), found.roles);

	fingerprint->needs = found.needs;
	foreach_oid(member, list_concat_unique_oid(
							found.relations, list_difference_oid(found.guessed, lookups)))
	{
		fingerprint->has_own_scan |= lj_has_own_scan(member);
		fingerprint->parents =
			list_concat(fingerprint->parents, get_partition_ancestors(member));
		foreach_oid(relid, find_all_inheritors(member, AccessShareLock, NULL))
		{
			sign_relation(fingerprint, relid, &found.servers);
			if (lj_is_lookup(relid) && !list_member_oid(lookups, relid))
				found.per_user |= sign_inner_lookup(fingerprint, relid, lookups);
		}
	}
	fingerprint->hash += fingerprint->has_own_scan;
	foreach_oid(function, found.functions)
		sign_object(&fingerprint->hash, PROCOID, function);
	foreach_oid(server, found.servers)
		sign_server(&fingerprint->hash, server, roles);
	if (fingerprint->needs.flags & LJ_NEEDS_SESSION_USER)
		roles = lappend_oid(roles, GetSessionUserId());
	sign_roles(&fingerprint->hash, roles);
	return found.per_user;
}

/* As the reader that the definition names.  Sets *per_user as above. */
static Query *
take_as_reader(const LjDefinition *definition, const List *lookups,
			   LjFingerprint *fingerprint, bool *per_user)
{
	LjReaderScope scope;
	Query *query;

	/* invalidate() and "replace" write the declaration anew; in a cluster, its grants. */
	*fingerprint = (LjFingerprint){0};
	fingerprint->writers = list_make1_oid(
		sign_object(&fingerprint->hash, FOREIGNTABLEREL, definition->relid));
	if (lj_citus_kind(definition->relid) != LJ_CITUS_UNKNOWN)
		fingerprint->writers =
			lappend_oid(fingerprint->writers,
						sign_object(&fingerprint->hash, RELOID, definition->relid));
	lj_become_reader(definition, &scope);
	query = lj_rewrite_source_query(definition, false);
	*per_user = sign_query(fingerprint, query, lookups);
	lj_inline_functions(query);
	lj_become_caller(&scope);
	return query;
}

static Query *
take(LjDefinition *definition, const List *outer, LjFingerprint *fingerprint)
{
	LjReadAs read_as = definition->options.read_as;
	List *lookups = lappend_oid(list_copy(outer), definition->relid);
	bool per_user;
	Query *query;

	definition->by_caller = read_as == LJ_READ_AS_CALLER;
	query = take_as_reader(definition, lookups, fingerprint, &per_user);
	if (per_user && read_as == LJ_READ_AS_NEEDED)
	{
		definition->by_caller = true;
		if (GetUserId() != definition->owner)
			query = take_as_reader(definition, lookups, fingerprint, &per_user);
	}
	if (definition->by_caller)
		fingerprint->needs.flags |= LJ_NEEDS_USER;
	return query;
}

/*
 * Decides who reads a lookup's source, and returns the query that does, having locked
 * what it reads.
 */
Query *
lj_fingerprint_take(LjDefinition *definition, LjFingerprint *fingerprint)
{
	LjDefinition tried = *definition;
	Query *query = take(&tried, NIL, fingerprint);

	definition->by_caller = tried.by_caller;
	fingerprint->session = lj_session_hash(&fingerprint->needs);
	fingerprint->refresher =
		sign_object(&fingerprint->refresh, TYPEOID, get_rel_type_id(definition->relid));
	return query;
}

/* Frees the lists of one, and makes it a copy of the other in the current context. */
void
lj_fingerprint_replace(LjFingerprint *kept, const LjFingerprint *taken)
{
	LjFingerprint copy = *taken;
	ListCell *cell;

	copy.relids = list_copy(taken->relids);
	copy.parents = list_copy(taken->parents);
	copy.writers = list_copy(taken->writers);
	copy.needs.settings = copyObject(taken->needs.settings);
	list_free(kept->relids);
	list_free(kept->parents);
	list_free(kept->writers);
	foreach(cell, kept->needs.settings)
		pfree(strVal(lfirst(cell)));
	list_free_deep(kept->needs.settings);
	*kept = copy;
}

bool
lj_is_hidden_from(TransactionId writer, Snapshot snapshot)
{
	return XidInMVCCSnapshot(writer, snapshot) &&
		   !TransactionIdIsCurrentTransactionId(writer);
}

/*
 * Has a table been rewritten since this snapshot, to which it would look empty; or has
 * the lookup been invalidated, for a change that the snapshot does not show?
 */
bool
lj_fingerprint_postdates(const LjFingerprint *fingerprint, Snapshot snapshot)
{
	foreach_oid(xid, fingerprint->writers)
		if (lj_is_hidden_from(xid, snapshot))
			return true;
	return false;
}
