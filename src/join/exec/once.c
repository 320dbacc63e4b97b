/*
 * once.c
 *		The prober for the once mode: keeps the whole lookup side, and probes it.
 *
 * A lookup side that passes the memory limit goes to disk in one of two ways.
 * Partitioning both sides is the faster, but it reads the main side far ahead, loses
 * its order, and has to be done again for a rescan.  Where any of that matters, the table
 * is paged instead.
 */
#include "postgres.h"

#include "join/exec/ranges.h"
#include "join/exec/spill_join.h"

struct LjOnce
{
	LjTable *table;
	bool loaded;
	bool joint; /* do the table's rows lie in a parallel query's memory? */
	LjSpillJoin *spilled;
	bool packed; /* are the rows in the node's dense array alone, and the table empty? */
	bool may_end_early; /* the load that is running */
	LjEarlyEnd early_end;
	LjSieve main_keys; /* while a sifted load runs */

	/* The match that a paged table gives next. */
	LjRef next;
	Datum *values;
	bool *nulls;
};

/* The probes of one main row must stay together, unless each pair stands alone. */
bool
lj_once_can_split(const LjNode *node)
{
	return node->read_ahead && !node->rescans && !node->plan.ordered &&
		   node->key->ncolumns > 0 &&
		   (node->plan.arms == NIL || node->plan.join_type == JOIN_INNER);
}

static LjOnce *
get_once(LjNode *node)
{
	const LjLayout *layout = node->sides[LJ_LOOKUP].layout;

	if (node->once == NULL)
	{
		node->once = palloc0(sizeof(LjOnce));
		node->once->table = lj_table_create(&node->memory, node->key, LJ_LOOKUP, layout);
		node->once->values = palloc(layout->ncolumns * sizeof(Datum));
		node->once->nulls = palloc(layout->ncolumns * sizeof(bool));
	}
	return node->once;
}

static void
make_room(LjNode *node)
{
	LjOnce *once = node->once;

	if (once->may_end_early &&
		lj_early_end_make_room(node, &once->early_end, once->table))
		return;
	once->may_end_early = false;
	if (!node->spill)
		ereport(
			ERROR,
			(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			 errmsg("the lookup side of a join does not fit in lookupjoin.memory_limit"),
			 errdetail("It is read once, and lookupjoin.spill is off."),
			 errhint("Raise lookupjoin.memory_limit, or set lookupjoin.spill to on.")));
	if (lj_once_can_split(node))
		once->spilled = lj_spill_join_create(node, once->table);
	else
		lj_table_page(once->table, node->memory.limit);
}

static bool
keep_row(void *arg, Datum *values, bool *nulls)
{
	LjNode *node = arg;
	LjOnce *once = node->once;

	if (lj_key_is_void(node->key, nulls))
		return true;
	if (node->sieve.bits != NULL)
		lj_sieve_add(&node->sieve, values[0]);
	while (once->spilled == NULL &&
		   lj_table_append(once->table, values, nulls) == LJ_NO_ROW)
		make_room(node);
	if (once->spilled)
		lj_spill_join_add(once->spilled, values, nulls);
	return likely(!once->may_end_early) ||
		   !lj_early_end_reached(node, &once->early_end, once->table);
}

/* If the rows are too many for that, each process goes on to load them for itself. */
static bool
load_jointly(LjNode *node)
{
	LjOnce *once = node->once;
	dsa_area *area = lj_node_estate(node)->es_query_dsa;

	if (node->joint == NULL || area == NULL)
		return false;
	once->loaded = once->joint =
		lj_joint_build(node->joint, area, once->table, lj_side_read_share, node);
	node->report.joint_bytes =
		Max(node->report.joint_bytes, once->table->bytes + once->table->index.bytes);
	return once->joint;
}

/* Call it before that memory goes. */
void
lj_once_leave_joint(LjNode *node)
{
	LjOnce *once = node->once;

	if (once == NULL || !once->joint)
		return;
	lj_skip_nothing(node);
	lj_sieve_end(&node->sieve);
	lj_probe_forget(node);
	MemoryContextDelete(once->table->context);
	once->table = lj_table_create(&node->memory, node->key, LJ_LOOKUP,
								  node->sides[LJ_LOOKUP].layout);
	once->loaded = once->joint = false;
}

static void
end_spilling(LjOnce *once)
{
	if (once->spilled)
		lj_spill_join_destroy(once->spilled);
	once->spilled = NULL;
}

static void
load(LjNode *node, bool main_first)
{
	LjOnce *once = node->once;
	LjLoad load = {keep_row, node, .may_end_early = once->may_end_early};
	bool is_sifted =
		(main_first || node->queue.ended) && lj_sift_lookup_side(node, &once->main_keys);
	LjDense *dense;

	/* Keep back what it takes to move a full table to disk. */
	node->memory.limit =
		node->memory_limit - (node->spill ? 2 * LJ_SPILL_BUFFER_BYTES : 0);
	lj_progress_start(&load.progress, "loading",
					  node->plan.size_known && !is_sifted
						  ? node->sides[LJ_LOOKUP].child->plan->plan_rows
						  : 0);
	lj_sift_prepare(node);
	lj_side_load(node, &load);
	lj_sieve_end(&once->main_keys);
	if (once->spilled == NULL)
	{
		lj_table_index_complete(once->table);
		lj_report_disk(node, lj_table_disk_bytes(once->table));
	}
	else if ((dense = lj_spill_join_end_lookup_side(once->spilled)) != NULL)
	{
		node->copy = (LjNarrowCopy){dense, .was_tried = true};
		once->packed = true;
		end_spilling(once);
	}
	once->loaded = true;
}

static void
probe(LjNode *node, LjChunk *chunk)
{
	LjTable *table = node->once->table;
	int stride = node->sides[LJ_MAIN].ncolumns;
	Size start = (Size) chunk->position * stride;

	/* A row of a paged table is best read just once, when it is needed. */
	if (table->pager)
		for (int i = chunk->position; i < chunk->count; i++)
			chunk->groups[i] = LJ_ALONE;
	else if (node->once->spilled == NULL)
		lj_probe_chunk(node, table, chunk);
	else
		lj_table_find_many(table, &chunk->values[start], &chunk->nulls[start], stride,
						   chunk->count - chunk->position,
						   &chunk->groups[chunk->position]);
	chunk->ready = chunk->count;
	node->table = table;
	node->table_lasts = !node->once->spilled && !node->once->joint && !table->pager;
}

/* Chunks save waits for memory, but not enough to pay for copying wide main rows. */
static bool
should_pass(LjNode *node)
{
	return ((node->queue.wide && !lj_sieves_are_at_work(&node->sides[LJ_MAIN].sieves)) ||
			!node->read_ahead) &&
		   !node->queue.ended && node->queue.backlog == NULL &&
		   node->once->table->pager == NULL && !node->once->packed &&
		   lj_queue_current(&node->queue) == NULL;
}

/*
 * An empty side may spare the other, so the cheaper goes first.  Over many scans, expect
 * the main side to be read to its end.  A one-time filter goes before either.
 */
static bool
loads_first(const LjNode *node)
{
	const Plan *main = node->sides[LJ_MAIN].child->plan;

	return !lj_keeps_unmatched(node) && !IsA(main, Result) &&
		   node->sides[LJ_LOOKUP].child->plan->total_cost <=
			   (node->rescanned ? main->total_cost : main->startup_cost);
}

/* After a load that may have ended early, the main side has been read. */
static void
spare_main_side(LjNode *node)
{
	LjOnce *once = node->once;
	bool is_resident = once->spilled == NULL && !once->packed && !once->table->pager;

	if (once->may_end_early)
		return;
	if (is_resident)
		lj_skip_partitions(node, once->table);
	lj_sift_main_side(node, is_resident ? once->table : NULL);
}

static bool
advance(LjNode *node)
{
	LjOnce *once = get_once(node);
	LjChunk *chunk;

	if (!once->loaded)
	{
		/* Further main rows could call functions that write the lookup side. */
		bool main_first = !node->plan.main_writes && !loads_first(node);

		if (main_first && lj_queue_peek(node) == NULL)
			return false;
		once->may_end_early = main_first && node->frozen == NULL && node->joint == NULL &&
							  lj_early_end_start(node, &once->early_end);
		if (!load_jointly(node))
			load(node, main_first);
		spare_main_side(node);
		if (once->spilled == NULL)
			node->spare_memory = lj_memory_room(&node->memory);
	}

	if (once->spilled)
		chunk = lj_spill_join_next_chunk(once->spilled);
	else if (once->table->nrows == 0 && !once->packed && !lj_keeps_unmatched(node))
		chunk = NULL;
	else if (should_pass(node))
	{
		node->table = once->table;
		node->queue.passing = true;
		return true;
	}
	else
		chunk = lj_queue_head(node);
	if (chunk)
		probe(node, chunk);
	return chunk != NULL;
}

static void
open_paged(LjNode *node, const Datum *keys, const bool *nulls)
{
	LjTable *table = node->once->table;

	node->once->next =
		lj_first_candidate(node, table, lj_table_find(table, LJ_MAIN, keys, nulls));
}

static bool
next_paged(LjNode *node, Datum **values, bool **nulls)
{
	LjOnce *once = node->once;
	const LjLayout *layout = once->table->layout;
	const LjRow *row;

	if (once->next == LJ_NO_ROW)
		return false;
	row = lj_table_row(once->table, once->next);
	once->next = lj_next_candidate(node, row);
	lj_row_deform(layout, row, layout->ncolumns, once->values, once->nulls);
	*values = once->values;
	*nulls = once->nulls;
	return true;
}

static void
close_paged(LjNode *node)
{
	node->once->next = LJ_NO_ROW;
}

static void
unload(LjNode *node)
{
	LjOnce *once = node->once;

	if (once == NULL)
		return;
	end_spilling(once);
	lj_once_leave_joint(node);
	lj_table_reset(once->table);
	lj_skip_nothing(node);
	lj_probe_forget(node);
	lj_sieve_end(&node->sieve);
	once->loaded = once->packed = false;
	node->spare_memory = 0;
}

static void
rescan(LjNode *node, bool changed)
{
	if (changed || (node->once && node->once->spilled))
		unload(node);
}

const LjProber lj_once_prober = {advance,	  open_paged, next_paged,
								 close_paged, rescan,	  unload};
