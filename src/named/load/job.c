/*
 * job.c
 *		The rows of a load, one at a time and in blocks.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "named/load/job.h"

/* Without versions: does an incoming row change the one that the table has? */
bool
lj_overwrites(const LjLoadJob *job, LjValues row, LjValues present)
{
	return lj_has_flag(present, job->definition->inferred) ||
		   lj_rules_replace(&job->rules, job->own_flag, row, present);
}

/* All NULL. */
LjValues
lj_job_create_row(const LjLoadJob *job)
{
	int count = job->desc->natts;
	Datum *values = palloc0(count * (sizeof(Datum) + sizeof(bool)));

	return (LjValues){values, memset(values + count, true, count)};
}

/* Allocates in the current memory context. */
void
lj_block_init(LjRowBlock *block, const LjLoadJob *job, const LjLayout *layout)
{
	Size count = (Size) LJ_PROBE_BATCH * layout->ncolumns;

	*block = (LjRowBlock){AllocSetContextCreate(CurrentMemoryContext, "lookupjoin block",
												ALLOCSET_DEFAULT_SIZES),
						  layout, lj_job_share(job, LJ_CHUNK_SHARE),
						  .values = palloc(count * sizeof(Datum)),
						  .nulls = palloc(count * sizeof(bool))};
}

/* Returns whether it is full. */
bool
lj_block_add(LjRowBlock *block, const Datum *values, const bool *nulls)
{
	LjValues copy = lj_block_row(block, block->count++);

	for (int i = 0; i < block->layout->ncolumns; i++)
	{
		const LjColumn *column = &block->layout->columns[i];
		Size size;

		copy.values[i] = values[i];
		copy.nulls[i] = nulls[i];
		if (nulls[i] || column->cell != LJ_CELL_OFFSET)
			continue;
		size = lj_value_size(values[i], column->length);
		copy.values[i] = PointerGetDatum(MemoryContextAlloc(block->context, size));
		lj_value_copy(values[i], column->length, DatumGetPointer(copy.values[i]), size);
		block->bytes += size;
	}
	return block->count == LJ_PROBE_BATCH || block->bytes >= block->room;
}

void
lj_block_reset(LjRowBlock *block)
{
	MemoryContextReset(block->context);
	block->count = 0;
	block->bytes = 0;
}
