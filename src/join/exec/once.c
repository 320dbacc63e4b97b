/*
 * once.c
 *		The prober for the once mode: keeps the whole lookup side, and probes it.
 *
 * A lookup side that passes the memory limit goes to disk in one of two ways.  Splitting
 * both sides is by far the faster, but it reads the main side far ahead and loses its
 * order.  Where either matters, the table is paged instead.
 *
 * A split has to be done again for each scan.  So a join that expects rescans first
 * writes the lookup side to a paged table without an index, the "copy", and splits that.
 * If the scans turn out many and short, it indexes the copy and probes it.
 *
 * To index a paged table takes a few system calls for each row.  So auto lets the first
 * main rows scan its file instead, in case they are all that there are.
 *
 * A join that stands in for a nested loop may run as one until a load pays: see
 * nested_loop.c.
 */
#include "postgres.h"

#include "join/exec/nested_loop.h"
#include "join/exec/ranges.h"
#include "join/exec/spill_join.h"

/* To index or find a row of a paged table takes as long as to split so many. */
#define SPLIT_ROWS_PER_PAGED_ROW 8

/* A load takes as long as so many scans of a nested loop; and one that is paged. */
#define SCANS_PER_LOAD 4
#define SCANS_PER_PAGED_LOAD 64

/* To index a paged table takes as long as so many scans of it, if its rows are narrow. */
#define SCANS_PER_PAGED_INDEX 32

/* Enough for a row that lies on two pages. */
#define COPY_CACHE_BYTES ((Size) 16 * 1024)

typedef enum OnceState
{
	ONCE_EMPTY,
	ONCE_LOOPING, /* the table is the loop's */
	ONCE_GAVE_UP, /* a load is being ended, since looping is cheaper than paging */
	ONCE_LOADED
} OnceState;

struct LjOnce
{
	OnceState state;
	LjTable *table;
	bool joint; /* do the table's rows lie in a parallel query's memory? */
	LjSpillJoin *spilled;
	bool packed; /* are the rows in the node's dense array alone, and the table empty? */
	bool may_end_early; /* the load that is running */
	LjEarlyEnd early_end;
	LjSieve main_keys; /* while a sifted load runs */

	LjTable *copy;
	uint64 rescans_at_change; /* the node's count, when the lookup side last changed */
	uint64 probes_at_change;

	LjLoop *loop;	   /* NULL if the join cannot run as one */
	double loop_scans; /* what that may cost before the next load */

	/* A paged table. */
	bool is_scanned; /* for each probe, since it has no index yet? */
	int scans_left;
	LjRef next; /* the match that it gives next; or, in a scan, the row before that */
	Datum *values;
	bool *nulls;
};

/* The probes of one main row must stay together, unless each pair stands alone. */
bool
lj_once_can_split(const LjNode *node)
{
	return node->read_ahead && !node->plan.ordered && node->key->ncolumns > 0 &&
		   !lj_is_row_join(node) &&
		   (node->plan.arms == NIL || node->plan.join_type == JOIN_INNER);
}

static LjTable *
create_table(LjNode *node)
{
	return lj_table_create(&node->memory, node->key, LJ_LOOKUP,
						   node->sides[LJ_LOOKUP].layout);
}

static LjOnce *
get_once(LjNode *node)
{
	const LjLayout *layout = node->sides[LJ_LOOKUP].layout;

	if (node->once == NULL)
	{
		node->once = palloc0(sizeof(LjOnce));
		node->once->table = create_table(node);
		node->once->loop = lj_loop_create(node);
		node->once->values = palloc(layout->ncolumns * sizeof(Datum));
		node->once->nulls = palloc(layout->ncolumns * sizeof(bool));
	}
	return node->once;
}

static bool
loop_is_cheaper(const LjOnce *once, double scans)
{
	return once->loop != NULL && lj_loop_scans(once->loop) < scans;
}

/*
 * Not if the lookup side has changed for this scan, as it is then likely to again.  A
 * second scan may never come, so auto waits for it if the side can simply be read again.
 */
static bool
needs_copy(const LjNode *node)
{
	if (!node->rescans || node->once->copy != NULL)
		return false;
	if (node->rescanned > 0)
		return node->rescanned > node->once->rescans_at_change;
	return node->plan.asked_mode != LJ_MODE_AUTO ||
		   lj_must_run_once(node->sides[LJ_LOOKUP].child, NULL);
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
	if (lj_once_can_split(node) && !needs_copy(node))
		once->spilled = lj_spill_join_create(
			node, once->table, once->copy ? lj_table_disk_bytes(once->copy) : 0);
	else if (!lj_once_can_split(node) && loop_is_cheaper(once, SCANS_PER_PAGED_LOAD))
		once->state = ONCE_GAVE_UP;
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
	{
		make_room(node);
		if (once->state == ONCE_GAVE_UP)
			return false;
	}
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
	once->joint =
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
	once->table = create_table(node);
	once->state = ONCE_EMPTY;
	once->joint = false;
}

static void
end_spilling(LjOnce *once)
{
	if (once->spilled)
		lj_spill_join_destroy(once->spilled);
	once->spilled = NULL;
}

/* Leaves the copy. */
static void
unload(LjNode *node)
{
	LjOnce *once = node->once;

	end_spilling(once);
	lj_once_leave_joint(node);
	lj_table_reset(once->table);
	lj_skip_nothing(node);
	lj_probe_forget(node);
	lj_sieve_end(&node->sieve);
	once->state = ONCE_EMPTY;
	once->packed = once->is_scanned = false;
	node->spare_memory = 0;
}

static void
drop_copy(LjOnce *once)
{
	if (once->copy != NULL)
		lj_table_destroy(once->copy);
	once->copy = NULL;
}

static void
exchange_with_copy(LjNode *node)
{
	LjOnce *once = node->once;
	LjTable *table = once->table;

	lj_range_side_forget(node);
	once->table = once->copy != NULL ? once->copy : create_table(node);
	once->copy = table;
}

/* Would an index of the copy have cost less than the splits of the scans so far? */
static bool
paging_pays(const LjNode *node)
{
	const LjOnce *once = node->once;
	double rows = (double) once->copy->nrows;
	double probes = (double) (node->report.stats.hits - once->probes_at_change);

	return (double) (node->rescanned - once->rescans_at_change) * rows >
		   SPLIT_ROWS_PER_PAGED_ROW * (rows + probes);
}

static void
read_copy(LjNode *node)
{
	LjOnce *once = node->once;
	LjTable *copy = once->copy;

	lj_pager_set_cache(copy->pager, Min(node->memory_limit / 8, COPY_CACHE_BYTES));
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(copy, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(copy->layout, lj_table_read(copy, ref), copy->layout->ncolumns,
					  once->values, once->nulls);
		keep_row(node, once->values, once->nulls);
	}
}

static void
read_lookup_side(LjNode *node, bool main_first)
{
	LjOnce *once = node->once;
	LjLoad load = {keep_row, node, .may_end_early = once->may_end_early};
	bool is_sifted =
		(main_first || node->queue.ended) && lj_sift_lookup_side(node, &once->main_keys);

	lj_progress_start(&load.progress, "loading",
					  node->plan.size_known && !is_sifted
						  ? node->sides[LJ_LOOKUP].child->plan->plan_rows
						  : 0);
	lj_sift_prepare(node);
	load.keys = is_sifted ? NULL : lj_few_main_rows(node, main_first);
	lj_side_load(node, &load);
	if (load.keys != NULL)
		lj_table_destroy(load.keys);
	lj_sieve_end(&once->main_keys);
	if (once->table->pager != NULL && lj_once_can_split(node))
		exchange_with_copy(node);
}

static void
index_table(LjNode *node)
{
	node->once->is_scanned = false;
	lj_table_index_complete(node->once->table);
	lj_report_disk(node, lj_table_disk_bytes(node->once->table));
}

/* Returns false if the table had better be indexed at once, as where that fits in memory.
 */
static bool
start_scanning(LjNode *node)
{
	LjOnce *once = node->once;
	const LjTable *table = once->table;

	if (table->pager == NULL || node->plan.asked_mode != LJ_MODE_AUTO ||
		node->key->ncolumns == 0 ||
		table->nrows * LJ_INDEX_BYTES_PER_ROW < table->share / 2)
		return false;
	once->is_scanned = true;
	once->scans_left =
		(int) Min(SCANS_PER_PAGED_INDEX, table->nrows * BLCKSZ / Max(table->bytes, 1));
	lj_report_disk(node, lj_table_disk_bytes(table));
	return true;
}

/* Returns false if it has given up. */
static bool
load(LjNode *node, bool main_first)
{
	LjOnce *once = node->once;
	LjDense *dense;

	/* Keep back what it takes to move a full table to disk. */
	node->memory.limit =
		node->memory_limit - (node->spill ? 2 * LJ_SPILL_BUFFER_BYTES : 0);
	if (once->copy == NULL)
		read_lookup_side(node, main_first);
	else
		lj_sift_prepare(node);
	if (once->state == ONCE_GAVE_UP)
		return false;
	if (once->copy != NULL && paging_pays(node))
	{
		lj_sieve_end(&node->sieve); /* which has none of the keys */
		exchange_with_copy(node);
	}
	else if (once->copy != NULL)
		read_copy(node);

	if (once->spilled == NULL)
	{
		bool was_copied = once->copy != NULL;

		drop_copy(once);
		if (was_copied || !start_scanning(node))
			index_table(node);
	}
	else if ((dense = lj_spill_join_end_lookup_side(once->spilled)) != NULL)
	{
		node->copy = (LjNarrowCopy){dense, .was_tried = true};
		once->packed = true;
		end_spilling(once);
		drop_copy(once);
	}
	return true;
}

static void
probe(LjNode *node, LjChunk *chunk)
{
	LjTable *table = node->once->table;
	int stride = node->sides[LJ_MAIN].ncolumns;
	Size start = (Size) chunk->position * stride;

	if (node->once->is_scanned &&
		(node->once->scans_left -= chunk->count - chunk->position) < 0)
		index_table(node);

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

	return node->loads_first ||
		   (!lj_keeps_unmatched(node) && !IsA(main, Result) &&
			node->sides[LJ_LOOKUP].child->plan->total_cost <=
				(node->rescanned ? main->total_cost : main->startup_cost));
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

/* Many main rows are a reason to load only into memory, where chunks are the faster. */
static void
start_looping(LjNode *node, double scans)
{
	LjOnce *once = node->once;

	unload(node);
	lj_loop_start(once->loop, once->table,
				  scans <= SCANS_PER_LOAD && !lj_once_can_split(node));
	once->loop_scans = scans;
	once->state = ONCE_LOOPING;
}

static void
finish_loading(LjNode *node)
{
	node->once->state = ONCE_LOADED;
	spare_main_side(node);
	if (node->once->spilled == NULL)
		node->spare_memory = lj_memory_room(&node->memory);
}

static void
load_or_give_up(LjNode *node, bool main_first)
{
	if ((node->once->copy == NULL && load_jointly(node)) || load(node, main_first))
		finish_loading(node);
	else
		start_looping(node, SCANS_PER_PAGED_LOAD);
}

/* Leaves the empty state, unless the main side has no row. */
static bool
start(LjNode *node)
{
	LjOnce *once = node->once;

	/* Further main rows could call functions that write the lookup side. */
	bool main_first = !node->plan.main_writes && !loads_first(node);

	if (main_first && !lj_queue_has_row(node))
		return false;
	once->may_end_early = main_first && node->frozen == NULL && node->joint == NULL &&
						  lj_early_end_start(node, &once->early_end);
	if (main_first && !once->may_end_early &&
		(lj_needs_any_match(node) || lj_is_row_join(node)) &&
		loop_is_cheaper(once, SCANS_PER_LOAD))
		start_looping(node, SCANS_PER_LOAD);
	else
		load_or_give_up(node, main_first);
	return true;
}

/* Between two main rows, ends a loop that has loaded all, or has cost enough. */
static void
review_loop(LjNode *node)
{
	LjOnce *once = node->once;

	if (lj_loop_has_kept_all(once->loop))
	{
		lj_table_index_complete(once->table);
		finish_loading(node);
	}
	else if (!loop_is_cheaper(once, once->loop_scans))
	{
		unload(node);
		load_or_give_up(node, true);
	}
}

static bool
advance(LjNode *node)
{
	LjOnce *once = get_once(node);
	LjChunk *chunk;

	if (once->state == ONCE_EMPTY && !start(node))
		return false;
	if (once->state == ONCE_LOOPING && lj_queue_head(node) == NULL)
		return false;
	if (once->state == ONCE_LOOPING && node->last_probe)
		review_loop(node);
	if (once->state == ONCE_LOOPING)
	{
		chunk = node->queue.head;
		chunk->groups[chunk->ready++] = LJ_ALONE;
		node->table = once->table;
		node->table_lasts = false;
		return true;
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
open_alone(LjNode *node, const Datum *keys, const bool *nulls)
{
	LjTable *table = node->once->table;

	if (node->once->state == ONCE_LOOPING)
		lj_loop_open(node->once->loop, keys, nulls);
	else if (node->once->is_scanned)
		node->once->next = lj_key_is_void(node->key, nulls) ? table->newest : LJ_NO_ROW;
	else
		node->once->next =
			lj_first_candidate(node, table, lj_table_find(table, LJ_MAIN, keys, nulls));
}

static bool
scan_for_match(LjNode *node)
{
	LjOnce *once = node->once;
	LjTable *table = once->table;

	while (once->next != table->newest)
	{
		once->next = lj_table_scan(table, once->next);
		lj_row_deform(table->layout, lj_table_read(table, once->next),
					  table->layout->ncolumns, once->values, once->nulls);
		if (lj_key_equal(node->key, LJ_MAIN, node->main_values, node->main_nulls,
						 LJ_LOOKUP, once->values, once->nulls))
			return true;
	}
	return false;
}

static bool
next_alone(LjNode *node, Datum **values, bool **nulls)
{
	LjOnce *once = node->once;
	const LjLayout *layout = once->table->layout;
	const LjRow *row;

	*values = once->values;
	*nulls = once->nulls;
	if (once->state == ONCE_LOOPING)
		return lj_loop_next(once->loop, values, nulls);
	if (once->is_scanned)
		return scan_for_match(node);
	if (once->next == LJ_NO_ROW)
		return false;
	row = lj_table_row(once->table, once->next);
	once->next = lj_next_candidate(node, row);
	lj_row_deform(layout, row, layout->ncolumns, once->values, once->nulls);
	return true;
}

static void
close_alone(LjNode *node)
{
	node->once->next = LJ_NO_ROW;
}

/* Drops all that is known of the lookup side. */
static void
forget(LjNode *node)
{
	LjOnce *once = node->once;

	if (once == NULL)
		return;
	unload(node);
	drop_copy(once);
	if (once->loop != NULL)
		lj_loop_forget(once->loop);
	once->rescans_at_change = node->rescanned;
	once->probes_at_change = node->report.stats.hits;
}

static void
rescan(LjNode *node, bool changed)
{
	if (changed)
		forget(node);
	else if (node->once && node->once->spilled)
		unload(node);
}

const LjProber lj_once_prober = {advance,	  open_alone, next_alone,
								 close_alone, rescan,	  forget};
