/*
 * object_access.c
 *		Follows the commands of which invalidation messages do not tell enough.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "catalog/pg_database.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "foreign/foreign.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "named/rows/registry.h"
#include "named/shared/copy.h"

/* A table that is new in this transaction is truncated in place, with no message. */
static void
follow_truncate(Oid relid)
{
	foreach_ptr(LjEntry, entry, lj_registry_entries())
	{
		LjNamed *lookup = entry->lookup;

		if (lookup != NULL && list_member_oid(lookup->origin.fingerprint.relids, relid))
			lj_origin_make_obsolete(lookup);
	}
}

/* A word of a source's text may name the new table, such as a temporary one. */
static void
follow_create(void)
{
	foreach_ptr(LjEntry, entry, lj_registry_entries())
	{
		LjNamed *lookup = entry->lookup;

		if (lookup != NULL && lookup->origin.fingerprint.hash != 0)
			lookup->origin.suspect = true;
	}
}

/*
 * A plan that takes a field of get()'s result has that field's number and type, yet does
 * not depend on the lookup.  News of a foreign server has every plan made again.
 */
static void
replan_callers(Oid relid)
{
	Oid server = GetForeignTable(relid)->serverid;
	Relation catalog = table_open(ForeignServerRelationId, AccessShareLock);
	HeapTuple tuple = SearchSysCache1(FOREIGNSERVEROID, ObjectIdGetDatum(server));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for foreign server %u", server);
	CacheInvalidateHeapTuple(catalog, tuple, NULL);
	ReleaseSysCache(tuple);
	table_close(catalog, AccessShareLock);
}

/* A change is not visible yet when it is announced. */
static bool
may_orphan_copy(ObjectAccessType access, Oid catalog, Oid object)
{
	if (access == OAT_DROP && catalog == DatabaseRelationId)
		return true;
	return ((access == OAT_DROP && catalog == RelationRelationId) ||
			(access == OAT_POST_ALTER && catalog == ForeignTableRelationId)) &&
		   lj_is_shared_lookup(object);
}

void
lj_note_object_access(ObjectAccessType access, Oid catalog, Oid object, int column)
{
	if (may_orphan_copy(access, catalog, object))
		lj_copies_sweep_at_commit();
	if (catalog != RelationRelationId)
		return;
	if (access == OAT_TRUNCATE)
		follow_truncate(object);
	else if (access == OAT_POST_CREATE && column == 0)
		follow_create();
	else if (column > 0 &&
			 SearchSysCacheExists1(FOREIGNTABLEREL, ObjectIdGetDatum(object)) &&
			 lj_is_lookup(object))
		replan_callers(object);
}
