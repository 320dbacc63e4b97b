/*
 * refresh.c
 *		The SQL functions that make a named lookup read its source again.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xlog.h"
#include "catalog/indexing.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/catalog/citus.h"
#include "named/catalog/rights.h"
#include "named/freshness/expiry.h"
#include "named/freshness/own_writes.h"
#include "named/rows/registry.h"
#include "named/shared/copy.h"
#include "named/sql/ddl.h"
#include "named/write/write.h"

static void
require_owner(const LjNamed *lookup)
{
	if (!has_privs_of_role(GetUserId(), lookup->shape.definition.owner))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_TABLE,
					   lookup->shape.definition.name);
}

static void
require_right_to_drop_rows(const LjNamed *lookup)
{
	if (lj_options(lookup)->shared)
		require_owner(lookup);
	else if (!lj_may_read_some(lookup->shape.definition.relid))
		lj_report_no_right(&lookup->shape.definition);
}

/*
 * Writes a catalog row anew.  A fingerprint has its version, so the news travels as DDL
 * does: at commit, and to standbys too.
 */
static void
touch_row(Oid catalog_id, int cache, Oid object)
{
	Relation catalog = table_open(catalog_id, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(cache, ObjectIdGetDatum(object));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for object %u of catalog %u", object,
			 catalog_id);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/*
 * Voids every copy.  Only a real statement gets to the workers of a Citus cluster.  It
 * must not wait for readers there, since this transaction's other connections may be
 * some.
 */
static void
touch_declaration(Oid relid)
{
	LockRelationOid(relid, ShareUpdateExclusiveLock);
	if (lj_citus_kind(relid) != LJ_CITUS_UNKNOWN)
		lj_ddl_touch(relid);
	else
		touch_row(ForeignTableRelationId, FOREIGNTABLEREL, relid);
}

/*
 * Voids the copies that a refresh does not replace: those of standbys, and of connections
 * that cannot use the shared one.  Whoever has the lock is about to do as much.
 */
static void
announce_refresh(Oid relid)
{
	if (RecoveryInProgress() ||
		!ConditionalLockRelationOid(relid, ShareUpdateExclusiveLock))
		return;
	CacheInvalidateRelcacheByRelid(relid);
	touch_row(TypeRelationId, TYPEOID, get_rel_type_id(relid));
}

/*
 * Another version of the library keeps copies of its own, which only a new declaration
 * voids.  Once is enough, since its connections can start no loader any more.
 */
static bool
must_void_other_version(const LjNamed *lookup)
{
	if (!lj_copy_predates_upgrade(lookup))
		return false;
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("another version of lookupjoin may hold a copy of lookup \"%s\"",
					   lookup->shape.definition.name),
				errhint("Run lookupjoin.invalidate() on the primary, and reconnect."));
	return true;
}

/*
 * A cluster's nodes commit one by one, and no worker may load in between.  The lock comes
 * first, since two that held a lesser one would wait for each other.
 */
static LjNamed *
open_to_touch(Oid relid)
{
	if (lj_citus_kind(relid) != LJ_CITUS_UNKNOWN && lj_is_shared_lookup(relid) &&
		lj_owns_relation(relid))
		LockRelationOid(relid, AccessExclusiveLock);
	return lj_registry_open(relid);
}

static LjNamed *
open_to_refresh(Oid relid)
{
	LjNamed *lookup = open_to_touch(relid);

	require_right_to_drop_rows(lookup);
	if (lj_options(lookup)->simple)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot refresh lookup \"%s\", which has no source",
					   lookup->shape.definition.name),
				errhint("Use TRUNCATE or lookupjoin.free() to empty it."));
	lj_check_not_scanned(lookup, "refresh");
	lj_named_check_stamp(lookup);
	return lookup;
}

/*
 * No loader can see this transaction's writes.  After any, the transaction reads for
 * itself, and its commit voids the copy.  That is also the way to those of other servers.
 */
static int64
refresh_shared(LjNamed *lookup, bool changes_only)
{
	Oid relid = lookup->shape.definition.relid;
	LjStore *copy = NULL;
	int64 rows = 0;

	lj_copy_report_probes(lookup);
	lj_holding_drop(&lookup->holding);
	lookup = lj_registry_open(relid);
	lj_named_check_stamp(lookup);
	if (must_void_other_version(lookup) ||
		(!lookup->follows && (lookup->lost_rows || lj_origin_is_written(lookup) ||
							  lj_citus_kind(relid) != LJ_CITUS_UNKNOWN)))
	{
		touch_declaration(relid);
		return lj_named_load(lj_registry_open(relid));
	}
	if (lookup->shares && !lookup->origin.opaque && lj_copy_refresh(lookup, changes_only))
		copy = lj_copy_open(lookup);
	lookup->settings_differ = false;
	if (copy != NULL)
	{
		rows = (int64) copy->history.live.rows;
		lj_store_retire(copy);
	}
	if (!lookup->follows)
		announce_refresh(relid);
	return copy != NULL ? rows : lj_named_load(lj_registry_open(relid));
}

static int64
refresh(LjNamed *lookup, bool changes_only)
{
	if (lj_options(lookup)->shared)
		return refresh_shared(lookup, changes_only);
	if (changes_only && !lookup->follows)
		lj_named_outdate(lookup);
	else
		lj_holding_drop(&lookup->holding);
	return lj_options_load_whole(lj_options(lookup)) ? lj_named_load(lookup) : 0;
}

PG_FUNCTION_INFO_V1(lj_refresh);

Datum
lj_refresh(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(refresh(open_to_refresh(PG_GETARG_OID(0)), false));
}

PG_FUNCTION_INFO_V1(lj_refresh_changed);

Datum
lj_refresh_changed(PG_FUNCTION_ARGS)
{
	LjNamed *lookup = open_to_refresh(PG_GETARG_OID(0));

	if (lookup->shape.definition.changed < 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("lookup \"%s\" has no option \"changed_at\"",
				   lookup->shape.definition.name),
			errhint(
				"Name a column that grows when a row changes, or use lookupjoin.refresh()."));
	PG_RETURN_INT64(refresh(lookup, true));
}

PG_FUNCTION_INFO_V1(lj_free);

Datum
lj_free(PG_FUNCTION_ARGS)
{
	LjNamed *lookup = lj_registry_open(PG_GETARG_OID(0));

	if (lj_options(lookup)->simple)
		lj_require_table_right(&lookup->shape.definition, ACL_TRUNCATE);
	else
		require_right_to_drop_rows(lookup);
	lj_check_not_scanned(lookup, "free");
	if (lj_options(lookup)->shared && must_void_other_version(lookup))
		touch_declaration(lookup->shape.definition.relid);
	lj_registry_free(lookup);
	if (lj_options(lookup)->simple)
		lj_note_write(lookup->shape.definition.relid);
	if (lj_options(lookup)->shared)
		lj_image_withdraw(MyDatabaseId, lookup->shape.definition.relid);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lj_invalidate);

Datum
lj_invalidate(PG_FUNCTION_ARGS)
{
	LjNamed *lookup = open_to_touch(PG_GETARG_OID(0));

	require_owner(lookup);
	PreventCommandIfReadOnly("invalidate()");
	touch_declaration(lookup->shape.definition.relid);
	lookup->statement = 0;
	PG_RETURN_VOID();
}
