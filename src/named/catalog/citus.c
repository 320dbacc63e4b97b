/*
 * citus.c
 *		Reads what Citus has made of a relation, from its documented catalogs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_namespace.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "named/catalog/citus.h"

/* Columns of pg_dist_partition and pg_dist_shard. */
#define ANUM_TABLE 1
#define ANUM_METHOD 2
#define ANUM_SHARD 2

#define METHOD_NONE 'n'

static bool is_known_absent = false;

static Oid
find_catalog(const char *name)
{
	return get_relname_relid(name, PG_CATALOG_NAMESPACE);
}

static void
forget_absence(Datum unused, int cache, uint32 hash)
{
	is_known_absent = false;
}

/* In this database.  Every plan asks, so a "no" is kept until some relation changes. */
bool
lj_has_citus(void)
{
	if (!is_known_absent)
		is_known_absent = !OidIsValid(find_catalog("pg_dist_partition"));
	return !is_known_absent;
}

void
lj_citus_init(void)
{
	CacheRegisterSyscacheCallback(RELNAMENSP, forget_absence, 0);
}

/* A by-value column of the row with this key in one of its catalogs, or 0. */
static Datum
read_catalog(const char *name, const char *index, ScanKey key, int column)
{
	Relation catalog = table_open(find_catalog(name), AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(catalog, find_catalog(index), true, NULL, 1, key);
	HeapTuple tuple = systable_getnext(scan);
	bool isnull;
	Datum value = HeapTupleIsValid(tuple)
					  ? heap_getattr(tuple, column, RelationGetDescr(catalog), &isnull)
					  : 0;

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return value;
}

LjCitusKind
lj_citus_kind(Oid relid)
{
	ScanKeyData key;
	char method;

	if (!lj_has_citus())
		return LJ_CITUS_UNKNOWN;
	ScanKeyInit(&key, ANUM_TABLE, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	method = DatumGetChar(read_catalog(
		"pg_dist_partition", "pg_dist_partition_logical_relid_index", &key, ANUM_METHOD));
	if (method == 0)
		return LJ_CITUS_UNKNOWN;
	return method == METHOD_NONE ? LJ_CITUS_WHOLE : LJ_CITUS_DISTRIBUTED;
}

/* The table of which a relation is a shard, going by its name; or InvalidOid. */
Oid
lj_citus_table_of(Oid shard)
{
	const char *name = lj_has_citus() ? get_rel_name(shard) : NULL;
	const char *suffix = name != NULL ? strrchr(name, '_') : NULL;
	ScanKeyData key;

	if (suffix == NULL)
		return InvalidOid;
	ScanKeyInit(&key, ANUM_SHARD, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(strtoi64(suffix + 1, NULL, 10)));
	return DatumGetObjectId(
		read_catalog("pg_dist_shard", "pg_dist_shard_shardid_index", &key, ANUM_TABLE));
}
