/*
 * sort.c
 *		Brings the rows and versions of each member of a load together, in order of start.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "parser/parse_oper.h"

#include "named/load/job.h"

/* By member and start.  Text that is equal only if its bytes are needs no collation. */
Tuplesortstate *
lj_sort_begin(LjLoadJob *job, int share)
{
	MemoryContext old = MemoryContextSwitchTo(job->context);
	int count = job->definition->nidentity;
	AttrNumber columns[LJ_MAX_KEY_COLUMNS];
	Oid operators[LJ_MAX_KEY_COLUMNS];
	Oid collations[LJ_MAX_KEY_COLUMNS];
	bool nulls_first[LJ_MAX_KEY_COLUMNS];
	Tuplesortstate *sort;

	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute column = lj_column(job->definition, i);
		LjKeyKind kind = job->shape->identity->columns[i].kind;
		bool by_bytes = i < job->definition->nkeys && OidIsValid(column->attcollation) &&
						(kind == LJ_KEY_VARLENA || kind == LJ_KEY_PADDED);

		get_sort_group_operators(column->atttypid, true, false, false, &operators[i],
								 NULL, NULL, NULL);
		columns[i] = (AttrNumber) (i + 1);
		collations[i] = by_bytes ? C_COLLATION_OID : column->attcollation;
		nulls_first[i] = true;
	}
	sort = tuplesort_begin_heap(job->desc, count, columns, operators, collations,
								nulls_first, (int) (lj_job_share(job, share) / 1024),
								NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(old);
	return sort;
}

static uint64
disk_bytes(Tuplesortstate *sort)
{
	TuplesortInstrumentation usage;

	tuplesort_get_stats(sort, &usage);
	return usage.spaceType == SORT_SPACE_TYPE_DISK ? Max(usage.spaceUsed, 1) * 1024 : 0;
}

/* A stored row has only the stored columns. */
void
lj_sort_put(LjLoadJob *job, Tuplesortstate *sort, LjValues row, LjRowKind kind)
{
	TupleTableSlot *slot = ExecClearTuple(job->unsorted);
	int count = kind == LJ_ROW_STORED ? job->shape->ncolumns : job->desc->natts;

	memcpy(slot->tts_values, row.values, count * sizeof(Datum));
	memcpy(slot->tts_isnull, row.nulls, count);
	memset(slot->tts_isnull + count, true, job->desc->natts - count);
	slot->tts_values[lj_kind_column(job)] = Int32GetDatum(kind);
	slot->tts_isnull[lj_kind_column(job)] = false;
	tuplesort_puttupleslot(sort, ExecStoreVirtualTuple(slot));
	job->nsorted += kind == LJ_ROW_INCOMING;
	if (!lj_shape_may_spill(job->shape) && disk_bytes(sort) > 0)
		lj_job_report_full(job);
}

/* Then job->sort can be read. */
void
lj_sort_perform(LjLoadJob *job)
{
	tuplesort_performsort(job->sort);
	lj_count(LJ_SPILLED_BYTES, disk_bytes(job->sort));
}

/* Gets the next row, which is good until the next call.  The last ends the sort. */
bool
lj_sort_next(LjLoadJob *job, LjValues *row, LjRowKind *kind)
{
	if (!tuplesort_gettupleslot(job->sort, true, false, job->sorted, NULL))
	{
		tuplesort_end(job->sort);
		return false;
	}
	slot_getallattrs(job->sorted);
	*row = (LjValues){job->sorted->tts_values, job->sorted->tts_isnull};
	*kind = DatumGetInt32(row->values[lj_kind_column(job)]);
	return true;
}
