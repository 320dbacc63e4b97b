/*
 * job.c
 *		The rows of a load: one at a time, in blocks, and in stashes.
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

void
lj_job_report_full(const LjLoadJob *job)
{
	ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("the load of lookup \"%s\" exceeds its memory limit",
				   job->definition->name),
			errhint("Raise its option \"memory_limit\", or set \"spill\" to true."));
}

LjStash *
lj_job_create_stash(const LjLoadJob *job, int share)
{
	LjStash *stash =
		lj_stash_create(job->context, lj_job_share(job, share), CurrentResourceOwner,
						job->member_key, LJ_LOOKUP, job->layout);

	stash->table->unindexed = true;
	return stash;
}

void
lj_job_stash(const LjLoadJob *job, LjStash *stash, LjValues row)
{
	lj_stash_add(stash, row.values, row.nulls);
	if (stash->table->pager != NULL && !lj_shape_may_spill(job->shape))
		lj_job_report_full(job);
}

/* Gives a consumer the row, and then each of its twins. */
void
lj_with_twins(LjLoadJob *job, const LjIncoming *incoming, LjConsumer consume, void *arg)
{
	LjTwins *twins = &job->twins;
	uint64 generation = twins->stash->table->generation;
	LjValues row = incoming->row;

	consume(arg, row.values, row.nulls);
	if (incoming->ntwins == 0)
		return;
	if (twins->generation != generation || twins->passed > incoming->first_twin)
		*twins = (LjTwins){twins->stash, LJ_NO_ROW, 0, generation};
	while (twins->passed < incoming->first_twin + incoming->ntwins)
	{
		lj_stash_step(twins->stash, &twins->position, &row.values, &row.nulls);
		if (twins->passed++ >= incoming->first_twin)
			consume(arg, row.values, row.nulls);
	}
}
