/*
 * reject.c
 *		lookupjoin.reject(): inserts a row into a table of rejects.
 *
 * Each call site prepares one INSERT, and prepares another if the target or the shape of
 * the row changes.  It runs with the caller's rights.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "named/rows/named.h"

#define REASON_COLUMN "reject_reason"

typedef struct RejectCall
{
	Oid target;
	uint64 epoch;	   /* of the catalogs, which may have renamed or altered it since */
	uint64 row_shape;  /* the type cache's identifier of the row's descriptor */
	SPIPlanPtr plan;   /* its parameters are the row's fields, then the reason */
	bool keeps_reason; /* has the target a column for it? */
	bool warned;
	MemoryContextCallback release;
} RejectCall;

static void
release_plan(void *arg)
{
	RejectCall *call = arg;

	if (call->plan != NULL)
		SPI_freeplan(call->plan);
	call->plan = NULL;
}

static RejectCall *
get_call(FmgrInfo *flinfo)
{
	RejectCall *call = flinfo->fn_extra;

	if (call == NULL)
	{
		call = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(RejectCall));
		call->release.func = release_plan;
		call->release.arg = call;
		MemoryContextRegisterResetCallback(flinfo->fn_mcxt, &call->release);
		flinfo->fn_extra = call;
	}
	return call;
}

/* The first field of this name, from 0, or -1. */
static int
find_field(TupleDesc row, const char *name)
{
	for (int i = 0; i < row->natts; i++)
	{
		if (!TupleDescAttr(row, i)->attisdropped &&
			namestrcmp(&TupleDescAttr(row, i)->attname, name) == 0)
			return i;
	}
	return -1;
}

/* What to insert into a column of the target, or NULL to leave its default. */
static char *
column_value(Form_pg_attribute column, TupleDesc row, int *shared)
{
	int field = find_field(row, NameStr(column->attname));

	if (column->attisdropped || column->attgenerated)
		return NULL;
	if (field >= 0)
		(*shared)++;
	if (namestrcmp(&column->attname, REASON_COLUMN) != 0)
		return field >= 0 ? psprintf("$%d", field + 1) : NULL;
	if (field < 0)
		return psprintf("$%d", row->natts + 1);
	return psprintf("COALESCE($%d, $%d::pg_catalog.text)", row->natts + 1, field + 1);
}

static char *
insert_statement(Relation target, TupleDesc row)
{
	TupleDesc desc = RelationGetDescr(target);
	StringInfo names = makeStringInfo();
	StringInfo values = makeStringInfo();
	int shared = 0;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		const char *value = column_value(column, row, &shared);
		const char *comma = names->len > 0 ? ", " : "";

		if (value == NULL)
			continue;
		appendStringInfo(names, "%s%s", comma,
						 quote_identifier(NameStr(column->attname)));
		appendStringInfo(values, "%s%s", comma, value);
	}
	if (shared == 0)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("the rejected row has no column in common with \"%s\"",
				   RelationGetRelationName(target)),
			errhint("Columns are matched by name. Pass a table's or subquery's alias."));

	return psprintf(
		"INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)",
		quote_qualified_identifier(get_namespace_name(RelationGetNamespace(target)),
								   RelationGetRelationName(target)),
		names->data, values->data);
}

static void
prepare_insert(RejectCall *call, Oid relid, TupleDesc row)
{
	Relation target = table_open(relid, RowExclusiveLock);
	int reason = find_field(RelationGetDescr(target), REASON_COLUMN);
	Oid *types = palloc((row->natts + 1) * sizeof(Oid));
	SPIPlanPtr plan;

	for (int i = 0; i < row->natts; i++)
		types[i] = TupleDescAttr(row, i)->attisdropped ? TEXTOID
													   : TupleDescAttr(row, i)->atttypid;
	types[row->natts] = TEXTOID;

	plan = SPI_prepare_cursor(insert_statement(target, row), row->natts + 1, types,
							  CURSOR_OPT_GENERIC_PLAN);
	call->keeps_reason =
		reason >= 0 && !TupleDescAttr(RelationGetDescr(target), reason)->attgenerated;
	call->warned &= call->target == relid;
	table_close(target, NoLock);
	SPI_keepplan(plan);
	call->plan = plan;
	call->target = relid;
}

/* A loop may have a new call site for each row, so remember the statement too. */
static void
warn_of_lost_reason(RejectCall *call)
{
	static Oid last_target = InvalidOid;
	static TimestampTz last_statement = 0;

	call->warned = true;
	if (last_target == call->target &&
		last_statement == GetCurrentStatementStartTimestamp())
		return;
	last_target = call->target;
	last_statement = GetCurrentStatementStartTimestamp();
	ereport(
		WARNING, errcode(ERRCODE_WARNING),
		errmsg(
			"the reason for rejecting a row is not stored, because \"%s\" has no column \"%s\"",
			get_rel_name(call->target), REASON_COLUMN),
		errhint("Add the column %s, of type text.", REASON_COLUMN));
}

static void
run_insert(SPIPlanPtr plan, HeapTupleHeader header, TupleDesc row, NullableDatum reason)
{
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header),
						   .t_data = header};
	Datum *values = palloc((row->natts + 1) * sizeof(Datum));
	bool *isnull = palloc((row->natts + 1) * sizeof(bool));
	char *nulls = palloc(row->natts + 1);

	heap_deform_tuple(&tuple, row, values, isnull);
	values[row->natts] = reason.value;
	isnull[row->natts] = reason.isnull;
	for (int i = 0; i <= row->natts; i++)
		nulls[i] = isnull[i] ? 'n' : ' ';

	if (SPI_execute_plan(plan, values, nulls, false, 0) != SPI_OK_INSERT)
		elog(ERROR, "could not insert a rejected row");
}

PG_FUNCTION_INFO_V1(lj_reject);

Datum
lj_reject(PG_FUNCTION_ARGS)
{
	RejectCall *call = get_call(fcinfo->flinfo);
	HeapTupleHeader header;
	TupleDesc row;
	uint64 shape;

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("neither the target nor the rejected row can be null"));

	SPI_connect();
	header = PG_GETARG_HEAPTUPLEHEADER(1);
	row = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(header),
								 HeapTupleHeaderGetTypMod(header));
	shape = assign_record_type_identifier(row->tdtypeid, row->tdtypmod);

	if (call->plan == NULL || call->target != PG_GETARG_OID(0) ||
		call->row_shape != shape || call->epoch != lj_catalog_epoch)
	{
		release_plan(call);
		prepare_insert(call, PG_GETARG_OID(0), row);
		call->row_shape = shape;
		call->epoch = lj_catalog_epoch;
	}
	run_insert(call->plan, header, row, fcinfo->args[2]);
	if (!PG_ARGISNULL(2) && !call->keeps_reason && !call->warned)
		warn_of_lost_reason(call);

	ReleaseTupleDesc(row);
	SPI_finish();
	PG_RETURN_BOOL(false);
}
