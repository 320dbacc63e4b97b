/*
 * joint_table.c
 *		Builds one table in a parallel query's shared memory.
 *
 * Each process writes the rows that it reads into blocks of its own.  When all have done,
 * one makes an empty index, and all link the rows into it, a block at a time.  A key's
 * first row to be linked stays the last of its group, and the others go in after it.  So
 * a link is one compare-and-swap, of a slot or of that row's "next".
 *
 * A process may come at any phase, and none waits once the table is built.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/barrier.h"
#include "storage/spin.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "store/hash_index.h"
#include "store/joint_table.h"

#define MIN_BLOCK_BYTES ((Size) 8 * 1024)

/* No block takes more than this part of the limit, unless one row does. */
#define BLOCK_SHARE 64

#define SLOTS_PER_ROW 2

typedef enum Phase
{
	PHASE_READING,
	PHASE_ALLOCATING,
	PHASE_LINKING,
	PHASE_BUILT
} Phase;

/* What rows have been read: by one process, or by all. */
typedef struct Totals
{
	uint64 nrows;
	uint64 bytes;
	int64 lowest; /* of integer keys */
	int64 highest;
} Totals;

struct LjJoint
{
	Barrier barrier;
	Size limit;
	pg_atomic_uint32 next_to_link;
	dsa_pointer index;
	uint64 index_size;
	bool direct;

	slock_t mutex; /* for the rest, while rows are being read */
	Totals totals;
	Size allocated;
	bool overflowed;
	int nblocks;
	struct
	{
		dsa_pointer data;
		uint32 used;
	} blocks[LJ_MAX_BLOCKS];
};

typedef struct Builder
{
	LjJoint *joint;
	dsa_area *area;
	LjTable *table;
	Totals totals;
	int number; /* of the block that it is filling */
	LjBlock block;
} Builder;

static const Totals no_rows = {.lowest = PG_INT64_MAX, .highest = PG_INT64_MIN};

Size
lj_joint_size(void)
{
	return sizeof(LjJoint);
}

void
lj_joint_init(LjJoint *joint, Size limit)
{
	*joint = (LjJoint){.limit = limit, .totals = no_rows};
	BarrierInit(&joint->barrier, 0);
	pg_atomic_init_u32(&joint->next_to_link, 0);
	SpinLockInit(&joint->mutex);
}

static void
free_memory(LjJoint *joint, dsa_area *area)
{
	while (joint->nblocks > 0)
		dsa_free(area, joint->blocks[--joint->nblocks].data);
	if (DsaPointerIsValid(joint->index))
		dsa_free(area, joint->index);
}

/* For another build, when no process uses it. */
void
lj_joint_reset(LjJoint *joint, dsa_area *area)
{
	free_memory(joint, area);
	lj_joint_init(joint, joint->limit);
}

static void
end_block(Builder *builder)
{
	if (builder->block.data != NULL)
		builder->joint->blocks[builder->number].used = builder->block.used;
}

/* Returns false if the limit has been passed, by whichever process. */
static bool
add_block(Builder *builder, Size row_size)
{
	LjJoint *joint = builder->joint;
	Size size =
		Min(builder->totals.bytes, Min(joint->limit / BLOCK_SHARE, LJ_MAX_BLOCK_BYTES));
	dsa_pointer data;
	bool fits;

	end_block(builder);
	builder->block.data = NULL;
	size = Max(Max(size, MIN_BLOCK_BYTES), LJ_FIRST_OFFSET + row_size);
	SpinLockAcquire(&joint->mutex);
	joint->allocated += size;
	joint->overflowed |=
		joint->allocated > joint->limit || joint->nblocks == LJ_MAX_BLOCKS;
	fits = !joint->overflowed;
	builder->number = joint->nblocks;
	joint->nblocks += fits;
	SpinLockRelease(&joint->mutex);
	if (!fits)
		return false;

	data = dsa_allocate_extended(builder->area, size + LJ_BLOCK_SLACK, DSA_ALLOC_HUGE);
	joint->blocks[builder->number].data = data;
	builder->block =
		(LjBlock){dsa_get_address(builder->area, data), LJ_FIRST_OFFSET, size};
	return true;
}

static bool
add_row(void *arg, Datum *values, bool *nulls)
{
	Builder *builder = arg;
	const LjTable *table = builder->table;
	LjBlock *block = &builder->block;
	Totals *totals = &builder->totals;
	Size size = lj_row_measure(table->layout, values, nulls);

	if (lj_key_is_void(table->key, nulls))
		return true;
	if ((block->data == NULL || size > block->size - block->used) &&
		!add_block(builder, size))
		return false;
	lj_row_form(table->layout, values, nulls, (LjRow *) (block->data + block->used),
				size);
	block->used += size;
	totals->nrows++;
	totals->bytes += size;
	if (lj_key_is_integer(table->key))
	{
		int64 key = lj_key_integer(&table->key->columns[0], table->side, values[0]);

		totals->lowest = Min(totals->lowest, key);
		totals->highest = Max(totals->highest, key);
	}
	return true;
}

static void
end_reading(Builder *builder)
{
	Totals *all = &builder->joint->totals;

	end_block(builder);
	SpinLockAcquire(&builder->joint->mutex);
	all->nrows += builder->totals.nrows;
	all->bytes += builder->totals.bytes;
	all->lowest = Min(all->lowest, builder->totals.lowest);
	all->highest = Max(all->highest, builder->totals.highest);
	SpinLockRelease(&builder->joint->mutex);
}

static void
allocate_index(LjJoint *joint, dsa_area *area)
{
	const Totals *totals = &joint->totals;
	uint64 spread = (uint64) totals->highest - (uint64) totals->lowest;
	Size bytes;

	joint->direct =
		totals->lowest <= totals->highest && spread < totals->nrows * LJ_DENSE_SPREAD;
	joint->index_size = joint->direct
							? spread + 1
							: Min(totals->nrows * SLOTS_PER_ROW + 1, PG_UINT32_MAX);
	bytes = joint->index_size * (joint->direct ? sizeof(LjRef) : sizeof(LjSlot));
	joint->allocated += bytes;
	joint->overflowed |= joint->allocated > joint->limit;
	if (joint->overflowed)
		free_memory(joint, area);
	else
		joint->index =
			dsa_allocate_extended(area, bytes, DSA_ALLOC_HUGE | DSA_ALLOC_ZERO);
}

static void
map_table(const LjJoint *joint, dsa_area *area, LjTable *table)
{
	void *index = dsa_get_address(area, joint->index);

	table->blocks = MemoryContextAlloc(table->context, joint->nblocks * sizeof(LjBlock));
	for (int i = 0; i < joint->nblocks; i++)
		table->blocks[i] = (LjBlock){dsa_get_address(area, joint->blocks[i].data),
									 joint->blocks[i].used};
	table->nblocks = joint->nblocks;
	table->nrows = joint->totals.nrows;
	table->bytes = joint->totals.bytes;
	table->index = (LjIndex){.slots = joint->direct ? NULL : index,
							 .direct = joint->direct ? index : NULL,
							 .lowest = joint->totals.lowest,
							 .size = joint->index_size,
							 .bytes = joint->allocated - joint->totals.bytes,
							 .has_groups = true,
							 .sound = true};
}

static void
join_group(LjTable *table, LjRef ref, LjRef group)
{
	pg_atomic_uint32 *first = (pg_atomic_uint32 *) &lj_table_resident(table, group)->next;
	LjRow *row = lj_table_resident(table, ref);

	row->last = false;
	row->next = pg_atomic_read_u32(first);
	while (!pg_atomic_compare_exchange_u32(first, &row->next, ref))
		;
}

/* Each returns the group of a row's key, which is that row if it is the first. */
static LjRef
claim_entry(LjTable *table, LjRef ref, uint64 position)
{
	LjRef group = LJ_NO_ROW;

	return pg_atomic_compare_exchange_u32(
			   (pg_atomic_uint32 *) &table->index.direct[position], &group, ref)
			   ? ref
			   : group;
}

static LjRef
claim_slot(LjTable *table, LjRef ref, uint32 hash)
{
	const LjIndex *index = &table->index;
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];
	union
	{
		LjSlot slot;
		uint64 word;
	} mine = {{hash, ref}}, found;

	for (uint64 at = lj_home_position(index, hash);; at = lj_next_position(index, at))
	{
		found.word = 0;
		if (pg_atomic_compare_exchange_u64((pg_atomic_uint64 *) &index->slots[at],
										   &found.word, mine.word))
			return ref;
		if (found.slot.hash != hash)
			continue;
		CHECK_FOR_INTERRUPTS();
		lj_row_deform(table->layout, lj_table_resident(table, ref), table->key->ncolumns,
					  values, nulls);
		if (lj_key_equal_row(table->key, table->side, values, nulls, table->side,
							 table->layout, lj_table_resident(table, found.slot.group)))
			return found.slot.group;
	}
}

/* A row's hash, or its place in a direct index.  It starts the wait for that entry. */
static inline uint64
prepare_row(LjTable *table, LjRef ref)
{
	const LjIndex *index = &table->index;
	LjRow *row = lj_table_resident(table, ref);
	uint64 where;

	row->next = ref;
	row->last = true;
	if (index->direct != NULL)
	{
		where =
			lj_direct_position(table, table->side, lj_row_value(table->layout, row, 0));
		lj_memory_touch(&index->direct[where]);
		return where;
	}
	where = (uint32) lj_key_hash_row(table->key, table->side, table->layout, row);
	lj_memory_touch(&index->slots[lj_home_position(index, where)]);
	return where;
}

static void
link_block(LjTable *table, uint32 number)
{
	LjRef refs[LJ_PROBE_BATCH];
	uint64 places[LJ_PROBE_BATCH];
	Size offset = LJ_FIRST_OFFSET;

	while (offset < table->blocks[number].used)
	{
		int count = 0;

		CHECK_FOR_INTERRUPTS();
		for (; count < LJ_PROBE_BATCH && offset < table->blocks[number].used; count++)
		{
			refs[count] = number << LJ_OFFSET_BITS | offset / LJ_ROW_ALIGN;
			places[count] = prepare_row(table, refs[count]);
			offset += lj_row_size(lj_table_resident(table, refs[count]));
		}
		for (int i = 0; i < count; i++)
		{
			LjRef group = table->index.direct != NULL
							  ? claim_entry(table, refs[i], places[i])
							  : claim_slot(table, refs[i], places[i]);

			if (group != refs[i])
				join_group(table, refs[i], group);
		}
	}
}

/*
 * Gives a new table all the rows, and returns true.  It can then be searched, and must go
 * with its memory context.  Returns false, to every process, if they pass the limit.
 */
bool
lj_joint_build(LjJoint *joint, dsa_area *area, LjTable *table, LjProducer produce,
			   void *arg)
{
	Barrier *barrier = &joint->barrier;
	Builder builder = {joint, area, table, no_rows};
	uint32 wait_event = lj_wait_event("LookupJoinParallelLoad");
	uint32 block;

	if (BarrierAttach(barrier) == PHASE_READING)
	{
		produce(arg, add_row, &builder);
		end_reading(&builder);
		if (BarrierArriveAndWait(barrier, wait_event))
			allocate_index(joint, area);
	}
	if (BarrierPhase(barrier) == PHASE_ALLOCATING)
		BarrierArriveAndWait(barrier, wait_event);
	if (!joint->overflowed)
		map_table(joint, area, table);
	if (BarrierPhase(barrier) == PHASE_LINKING)
	{
		while ((block = pg_atomic_fetch_add_u32(&joint->next_to_link, 1)) <
			   table->nblocks)
			link_block(table, block);
		BarrierArriveAndWait(barrier, wait_event);
	}
	BarrierDetach(barrier);
	return !joint->overflowed;
}
