/*
 * distribute.c
 *		The SQL function that gives a named lookup to a Citus cluster's workers.
 *
 * Citus keeps a table of its metadata declared on every worker, present or future, with
 * its grants.  It lets a worker's part of a query read no table of the cluster.  So the
 * lookup has to be a shared one that does not follow its source: a loader then does the
 * reading.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "named/catalog/citus.h"
#include "named/rows/registry.h"
#include "named/sql/ddl.h"

/* Citus gives the table a new row type, and has only views follow it there. */
static void
check_type_is_unused(Oid relid, Oid type)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(TypeRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(type));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, 2, keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend form = (Form_pg_depend) GETSTRUCT(tuple);
		ObjectAddress user = {form->classid, form->objid, form->objsubid};

		if (form->deptype == DEPENDENCY_NORMAL && form->classid != RewriteRelationId)
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot distribute \"%s\", because %s uses its row type",
						   get_rel_name(relid), getObjectDescription(&user, false)),
					errhint("Drop that, and create it again afterwards."));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

static void
add_to_metadata(Oid relid)
{
	const char *sql = "SELECT pg_catalog.citus_add_local_table_to_metadata($1)";

	check_type_is_unused(relid, get_rel_type_id(relid));
	check_type_is_unused(relid, get_array_type(get_rel_type_id(relid)));
	SPI_connect();
	if (SPI_execute_with_args(sql, 1, (Oid[]){REGCLASSOID},
							  (Datum[]){ObjectIdGetDatum(relid)}, NULL, false,
							  0) != SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", sql);
	SPI_finish();
}

/* Citus sees to views and partitions by itself. */
static List *
list_unknown_tables(const List *relids)
{
	List *tables = NIL;

	foreach_oid(relid, relids)
	{
		if (lj_is_lookup(relid) || get_rel_relkind(relid) == RELKIND_MATVIEW)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot distribute a lookup whose source uses \"%s\"",
					   get_rel_name(relid)),
				errdetail(
					"Workers can read neither a materialized view nor another lookup."));
		if (relid >= FirstNormalObjectId && get_rel_relkind(relid) != RELKIND_VIEW &&
			!get_rel_relispartition(relid) && lj_citus_kind(relid) == LJ_CITUS_UNKNOWN)
			tables = list_append_unique_oid(tables, relid);
	}
	return tables;
}

PG_FUNCTION_INFO_V1(lj_distribute);

Datum
lj_distribute(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	LjNamed *lookup = lj_registry_open(relid);
	bool has_ttl = lj_options(lookup)->ttl_given;

	if (!lj_has_citus())
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot distribute lookup \"%s\", because this database has no Citus",
				   get_rel_name(relid)));
	lj_ddl_set_option(relid, "lifetime", "server");
	if (!has_ttl)
		lj_ddl_set_option(relid, "ttl", psprintf("%d min", LJ_DEFAULT_TTL_MINUTES));
	lookup = lj_registry_open(relid);
	lj_origin_resolve(lookup);
	if (!lookup->shares)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot distribute lookup \"%s\", whose rows depend on who reads them",
				   get_rel_name(relid)),
			errhint(
				"If all may see what its owner sees, set its option \"read_as\" to owner."));

	foreach_oid(member, list_unknown_tables(lookup->origin.fingerprint.relids))
	{
		ereport(
			NOTICE,
			errmsg("adding \"%s\" to the metadata of Citus, so that workers can read it",
				   get_rel_name(member)));
		add_to_metadata(member);
	}
	if (lj_citus_kind(relid) == LJ_CITUS_UNKNOWN)
		add_to_metadata(relid);
	PG_RETURN_VOID();
}
