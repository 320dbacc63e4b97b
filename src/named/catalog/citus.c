/*
 * citus.c
 *		Reads what Citus has made of a relation, from its documented catalog.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_namespace.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "named/catalog/citus.h"

/* Columns of pg_dist_partition. */
#define ANUM_RELATION 1
#define ANUM_METHOD 2

#define METHOD_NONE 'n'

static Oid
find_catalog(const char *name)
{
	return get_relname_relid(name, PG_CATALOG_NAMESPACE);
}

/* In this database. */
bool
lj_has_citus(void)
{
	return OidIsValid(find_catalog("pg_dist_partition"));
}

LjCitusKind
lj_citus_kind(Oid relid)
{
	LjCitusKind kind = LJ_CITUS_UNKNOWN;
	Relation catalog;
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple tuple;
	bool isnull;

	if (!lj_has_citus())
		return kind;
	catalog = table_open(find_catalog("pg_dist_partition"), AccessShareLock);
	ScanKeyInit(&key, ANUM_RELATION, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan =
		systable_beginscan(catalog, find_catalog("pg_dist_partition_logical_relid_index"),
						   true, NULL, 1, &key);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
		kind = DatumGetChar(heap_getattr(tuple, ANUM_METHOD, RelationGetDescr(catalog),
										 &isnull)) == METHOD_NONE
				   ? LJ_CITUS_WHOLE
				   : LJ_CITUS_DISTRIBUTED;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return kind;
}
