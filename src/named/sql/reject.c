/*
 * reject.c
 *		lookupjoin.reject(): inserts a row into a table of rejects.
 *
 * Each call site prepares one INSERT, and prepares another if the target or the shape of
 * the row changes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/typcache.h"

#include "named/rows/named.h"
#include "named/write/reject_table.h"

typedef struct RejectCall
{
	LjRejectTable *table;
	uint64 epoch;	  /* of the catalogs, which may have renamed or altered it since */
	uint64 row_shape; /* the type cache's identifier of the row's descriptor */
} RejectCall;

static RejectCall *
get_call(FmgrInfo *flinfo)
{
	RejectCall *call = flinfo->fn_extra;

	if (call == NULL)
	{
		call = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(RejectCall));
		call->table = lj_rejects_create(flinfo->fn_mcxt);
		flinfo->fn_extra = call;
	}
	return call;
}

static void
insert_row(LjRejectTable *table, HeapTupleHeader header, TupleDesc row,
		   NullableDatum reason)
{
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header),
						   .t_data = header};
	Datum *values = palloc((row->natts + 1) * sizeof(Datum));
	bool *isnull = palloc((row->natts + 1) * sizeof(bool));

	heap_deform_tuple(&tuple, row, values, isnull);
	values[row->natts] = reason.value;
	isnull[row->natts] = reason.isnull;
	lj_rejects_insert(table, values, isnull);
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

	header = PG_GETARG_HEAPTUPLEHEADER(1);
	row = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(header),
								 HeapTupleHeaderGetTypMod(header));
	shape = assign_record_type_identifier(row->tdtypeid, row->tdtypmod);

	if (call->table->plan == NULL || call->table->target != PG_GETARG_OID(0) ||
		call->row_shape != shape || call->epoch != lj_catalog_epoch)
	{
		lj_rejects_prepare(call->table, PG_GETARG_OID(0), row);
		call->row_shape = shape;
		call->epoch = lj_catalog_epoch;
	}
	insert_row(call->table, header, row, fcinfo->args[2]);
	ReleaseTupleDesc(row);
	PG_RETURN_BOOL(false);
}
