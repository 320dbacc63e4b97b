/*
 * loaded.c
 *		The prober for the once mode, in which lookup/once.c holds the lookup side.
 *
 * It decides which side is read first, what a load may leave out, and which remedy suits
 * the join if the side does not fit.  A join that stands in for a nested loop may run as
 * one until a load pays: see nested_loop.c.
 */
#include "postgres.h"

#include "catalog/pg_statistic.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "join/exec/probe/nested_loop.h"
#include "join/exec/probe/ranges.h"

/* Frequent keys stay in memory if they have this share of the main rows together. */
#define LEAST_HOT_SHARE 0.02

/* The time of a load, in scans of the lookup side: into memory, and paged. */
#define LOOP_SCANS_PER_LOAD 4
#define LOOP_SCANS_PER_PAGED_LOAD 64

typedef enum OnceState
{
	ONCE_EMPTY,
	ONCE_LOOPING, /* the table is the loop's */
	ONCE_GAVE_UP, /* a load is being ended, since looping is cheaper than paging */
	ONCE_LOADED
} OnceState;

struct LjOnceProber
{
	OnceState state;
	LjOnce rows;
	bool joint;			/* do those lie in a parallel query's memory? */
	bool may_end_early; /* the load that is running */
	LjEarlyEnd early_end;
	LjSieve main_keys; /* while a sifted load runs */

	uint64 rescans_at_change; /* the node's count, when the lookup side last changed */
	uint64 probes_at_change;

	LjLoop *loop;	   /* NULL if the join cannot run as one */
	double loop_scans; /* what that may cost before the next load */

	/* A paged table. */
	LjRef next; /* the match that it gives next; or, in a scan, the row before that */
	LjRows row; /* room for one */
};

/* The probes of one main row must stay together, unless each pair stands alone. */
bool
lj_node_can_split(const LjNode *node)
{
	return node->run.read_ahead && !node->plan.ordered && node->key->ncolumns > 0 &&
		   !lj_is_row_join(node) &&
		   (node->plan.arms == NIL || node->plan.join_type == JOIN_INNER);
}

static LjTable *
create_table(LjNode *node)
{
	return lj_table_create(&node->memory, node->key, LJ_LOOKUP,
						   node->sides[LJ_LOOKUP].layout);
}

static bool
loop_is_cheaper(const LjOnceProber *once, double scans)
{
	return once->loop != NULL && lj_loop_scans(once->loop) < scans;
}

/*
 * Should the lookup rows be saved in a file for rescans?  Not if they have changed for
 * this scan, since they may again.  If the side can be reread, auto waits for a second
 * scan.
 */
static bool
should_save_rows(const LjNode *node)
{
	if (!node->run.rescans || node->once->rows.saved != NULL)
		return false;
	if (node->run.rescanned > 0)
		return node->run.rescanned > node->once->rescans_at_change;
	return node->plan.asked_mode != LJ_MODE_AUTO ||
		   lj_must_run_once(node->sides[LJ_LOOKUP].child, NULL);
}

/* By the statistics of the main side's key; NULL if it has no frequent values. */
static uint8 *
find_hot_buckets(LjNode *node)
{
	Oid table = node->plan.main_table;
	HeapTuple tuple = NULL;
	AttStatsSlot frequent;
	double share = 0;
	uint8 *hot = NULL;

	if (list_length(node->plan.main_key_names) != 1 ||
		lj_may_hide_rows(lj_node_estate(node)))
		return NULL;
	for (int inherited = true; tuple == NULL && inherited >= false; inherited--)
		tuple = SearchSysCache3(
			STATRELATTINH, ObjectIdGetDatum(table),
			Int16GetDatum(get_attnum(table, strVal(linitial(node->plan.main_key_names)))),
			BoolGetDatum(inherited));
	if (tuple == NULL)
		return NULL;
	get_attstatsslot(&frequent, tuple, STATISTIC_KIND_MCV, InvalidOid,
					 ATTSTATSSLOT_VALUES | ATTSTATSSLOT_NUMBERS);
	for (int i = 0; i < frequent.nnumbers; i++)
		share += frequent.numbers[i];
	if (share >= LEAST_HOT_SHARE)
		hot = MemoryContextAllocZero(node->memory.context, LJ_BUCKETS / BITS_PER_BYTE);
	for (int i = 0; hot != NULL && i < frequent.nvalues; i++)
	{
		uint64 bucket = lj_bucket_of(
			lj_key_hash(node->key, LJ_MAIN, &frequent.values[i], &(bool){false}));

		hot[bucket / 8] |= 1 << bucket % 8;
	}
	free_attstatsslot(&frequent);
	ReleaseSysCache(tuple);
	return hot;
}

static LjRemedy
choose_remedy(void *arg, LjSplitting *how)
{
	LjNode *node = arg;
	LjOnceProber *once = node->once;

	if (once->may_end_early &&
		lj_early_end_make_room(node, &once->early_end, once->rows.table))
		return LJ_REMEDY_RETRY;
	once->may_end_early = false;
	if (!node->run.spill)
		ereport(
			ERROR,
			(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			 errmsg("the lookup side of a join does not fit in lookupjoin.memory_limit"),
			 errdetail("It is read once, and lookupjoin.spill is off."),
			 errhint("Raise lookupjoin.memory_limit, or set lookupjoin.spill to on.")));
	if (!lj_node_can_split(node) && loop_is_cheaper(once, LOOP_SCANS_PER_PAGED_LOAD))
	{
		once->state = ONCE_GAVE_UP;
		return LJ_REMEDY_STOP;
	}
	if (!lj_node_can_split(node) || should_save_rows(node))
		return LJ_REMEDY_PAGE;

	/* An entry of a dense array has room for one row of a key. */
	*how = (LjSplitting){
		node->memory_limit,
		node->sides[LJ_MAIN].layout,
		node->sides[LJ_LOOKUP].child->plan->plan_rows,
		lj_keeps_unmatched(node),
		node->pair.single_match ? lj_probe_create_dense(node, once->rows.table) : NULL,
		find_hot_buckets(node),
		.peak_disk = &node->report.peak_disk,
		.subject = node->queue.progress.subject};
	return LJ_REMEDY_SPLIT;
}

static LjOnceProber *
get_once(LjNode *node)
{
	Size ncolumns = node->sides[LJ_LOOKUP].layout->ncolumns;

	if (node->once == NULL)
	{
		node->once = palloc0(sizeof(LjOnceProber));
		node->once->rows = (LjOnce){create_table(node), choose_remedy, node, 1};
		node->once->loop = lj_loop_create(node);
		node->once->row = (LjRows){palloc(ncolumns * sizeof(Datum)), palloc(ncolumns), 1};
	}
	return node->once;
}

static bool
keep_row(void *arg, Datum *values, bool *nulls)
{
	LjNode *node = arg;
	LjOnceProber *once = node->once;

	if (lj_key_is_void(node->key, nulls))
		return true;
	if (node->sieve.bits != NULL)
		lj_sieve_add(&node->sieve, values[0]);
	return lj_once_add(&once->rows, values, nulls) &&
		   (likely(!once->may_end_early) ||
			!lj_early_end_reached(node, &once->early_end, once->rows.table));
}

/* Builds one table with the parallel workers.  If it does not fit, each loads its own. */
static bool
load_jointly(LjNode *node)
{
	LjOnceProber *once = node->once;
	dsa_area *area = lj_node_estate(node)->es_query_dsa;

	if (node->workers.joint == NULL || area == NULL)
		return false;
	once->joint = lj_joint_build(node->workers.joint, area, once->rows.table,
								 lj_side_read_share, node);
	node->report.joint_bytes =
		Max(node->report.joint_bytes,
			once->rows.table->bytes + once->rows.table->index.bytes);
	return once->joint;
}

/* Lets go of the workers' table.  Call it before their shared memory is freed. */
void
lj_node_leave_joint(LjNode *node)
{
	LjOnceProber *once = node->once;

	if (once == NULL || !once->joint)
		return;
	lj_skip_nothing(node);
	lj_sieve_end(&node->sieve);
	lj_probe_forget(node);
	MemoryContextDelete(once->rows.table->context);
	once->rows.table = create_table(node);
	once->state = ONCE_EMPTY;
	once->joint = false;
}

/* Empties the table, but keeps the file that was saved for rescans. */
static void
unload(LjNode *node)
{
	LjOnceProber *once = node->once;

	lj_node_leave_joint(node);
	lj_once_unload(&once->rows);
	lj_skip_nothing(node);
	lj_probe_forget(node);
	lj_sieve_end(&node->sieve);
	once->state = ONCE_EMPTY;
	node->spare_memory = 0;
}

static void
read_lookup_side(LjNode *node, bool main_first)
{
	LjOnceProber *once = node->once;
	LjLoad load = {keep_row, node, .may_end_early = once->may_end_early};
	bool is_sifted =
		(main_first || node->queue.ended) && lj_sift_lookup_side(node, &once->main_keys);
	LjWait wait;

	lj_sift_prepare(node);
	load.keys = is_sifted ? NULL : lj_few_main_rows(node, main_first);
	lj_side_begin_load(node, &wait, &load.progress,
					   node->plan.size_known && !is_sifted
						   ? node->sides[LJ_LOOKUP].child->plan->plan_rows
						   : 0);
	lj_side_load(node, &load);
	lj_wait_end(&wait);
	if (load.keys != NULL)
		lj_table_destroy(load.keys);
	lj_sieve_end(&once->main_keys);
	if (once->rows.table->pager != NULL && lj_node_can_split(node))
		lj_once_swap_saved(&once->rows);
}

/* Returns false if it has given up. */
static bool
load(LjNode *node, bool main_first)
{
	LjOnceProber *once = node->once;
	LjDense *dense;

	/* Keep back what it takes to move a full table to disk. */
	node->memory.limit =
		node->memory_limit - (node->run.spill ? 2 * LJ_SPILL_BUFFER_BYTES : 0);
	if (once->rows.saved == NULL)
		read_lookup_side(node, main_first);
	else
		lj_sift_prepare(node);
	if (once->state == ONCE_GAVE_UP)
		return false;
	lj_range_side_forget(node);
	if (once->rows.saved != NULL &&
		lj_once_index_pays(&once->rows, node->run.rescanned - once->rescans_at_change,
						   node->report.stats.hits - once->probes_at_change))
	{
		lj_sieve_end(&node->sieve); /* which has none of the keys */
		lj_once_swap_saved(&once->rows);
	}
	else if (once->rows.saved != NULL)
		lj_once_read_saved(&once->rows, once->row, keep_row, node);
	dense = lj_once_finish(&once->rows, node->plan.asked_mode == LJ_MODE_AUTO);
	node->probed.dense = dense;
	node->probed.tried_dense = dense != NULL;
	lj_report_disk(node, lj_table_disk_bytes(once->rows.table));
	return true;
}

static void
probe(LjNode *node, LjChunk *chunk)
{
	LjTable *table = node->once->rows.table;
	int stride = node->sides[LJ_MAIN].ncolumns;
	Size start = (Size) chunk->position * stride;

	lj_once_expect_probes(&node->once->rows, chunk->count - chunk->position);
	if (table->pager)
		lj_report_disk(node, lj_table_disk_bytes(table));

	/* A row of a paged table is best read just once, when it is needed. */
	if (table->pager)
		for (int i = chunk->position; i < chunk->count; i++)
			chunk->groups[i] = LJ_ALONE;
	else if (node->once->rows.split == NULL)
		lj_probe_chunk(node, table, chunk);
	else
		lj_table_find_many(table, &chunk->values[start], &chunk->nulls[start], stride,
						   chunk->count - chunk->position,
						   &chunk->groups[chunk->position]);
	chunk->ready = chunk->count;
	node->probed.table = table;
	node->probed.lasts = !node->once->rows.split && !node->once->joint && !table->pager;
}

/* Chunks save waits for memory, but not enough to pay for copying wide main rows. */
static bool
should_pass(LjNode *node)
{
	return ((node->queue.wide && !lj_sieves_are_at_work(&node->sides[LJ_MAIN].sieves)) ||
			!node->run.read_ahead) &&
		   !node->queue.ended && node->queue.backlog == NULL &&
		   lj_once_is_in_memory(&node->once->rows) &&
		   lj_queue_current(&node->queue) == NULL;
}

/* After a load that may have ended early, the main side has been read. */
static void
narrow_main_scan(LjNode *node)
{
	LjOnceProber *once = node->once;
	bool in_memory = lj_once_is_in_memory(&once->rows);

	if (once->may_end_early)
		return;
	if (in_memory)
		lj_skip_partitions(node, once->rows.table);
	lj_sift_main_side(node, in_memory ? once->rows.table : NULL);
}

/*
 * Runs the join as a nested loop, until that has cost this many scans.  Where the load
 * would stay in memory, many probes count too, since chunks are faster.
 */
static void
start_looping(LjNode *node, double scans)
{
	LjOnceProber *once = node->once;

	unload(node);
	lj_loop_start(once->loop, once->rows.table,
				  scans <= LOOP_SCANS_PER_LOAD && !lj_node_can_split(node));
	once->loop_scans = scans;
	once->state = ONCE_LOOPING;
}

static void
finish_loading(LjNode *node)
{
	node->once->state = ONCE_LOADED;
	narrow_main_scan(node);
	if (node->once->rows.split == NULL)
		node->spare_memory = lj_memory_room(&node->memory);
}

static void
load_or_give_up(LjNode *node, bool main_first)
{
	if ((node->once->rows.saved == NULL && load_jointly(node)) || load(node, main_first))
		finish_loading(node);
	else
		start_looping(node, LOOP_SCANS_PER_PAGED_LOAD);
}

/* Starts to load or to loop.  Returns false if the main side has no row. */
static bool
start(LjNode *node)
{
	LjOnceProber *once = node->once;

	/* Further main rows could call functions that write the lookup side. */
	bool main_first =
		!node->plan.main_writes && !node->by_key.loads_first &&
		(lj_keeps_unmatched(node) ||
		 !lj_stock_reads_lookup_first(&node->state, node->run.rescanned > 0));

	if (main_first && !lj_queue_has_row(node))
		return false;
	once->may_end_early = main_first && node->side.preserved == NULL &&
						  node->workers.joint == NULL &&
						  lj_early_end_start(node, &once->early_end);
	if (main_first && !once->may_end_early &&
		(lj_needs_any_match(node) || lj_is_row_join(node)) &&
		loop_is_cheaper(once, LOOP_SCANS_PER_LOAD))
		start_looping(node, LOOP_SCANS_PER_LOAD);
	else
		load_or_give_up(node, main_first);
	return true;
}

/* Between two main rows, ends a loop that has loaded all, or has cost enough. */
static void
review_loop(LjNode *node)
{
	LjOnceProber *once = node->once;

	if (lj_loop_has_kept_all(once->loop))
	{
		lj_table_index_complete(once->rows.table);
		finish_loading(node);
	}
	else if (!loop_is_cheaper(once, once->loop_scans))
	{
		unload(node);
		load_or_give_up(node, true);
	}
}

/* The next main rows, with their part of the lookup side loaded; NULL at the end. */
static LjChunk *
next_split_chunk(LjNode *node, LjSplit *split)
{
	Size stride = node->sides[LJ_MAIN].ncolumns;
	LjChunk *chunk;

	if (lj_split_takes_main_rows(split))
	{
		node->queue.progress.phase = LJ_PHASE_SPILLING;
		while ((chunk = lj_queue_head(node)) != NULL)
		{
			Size at = chunk->position * stride;
			int count = chunk->count - chunk->position;
			int kept = lj_split_add_main_rows(
				split, (LjRows){&chunk->values[at], &chunk->nulls[at], count},
				lj_heap_prefetch);

			node->queue.rows_done += count - kept;
			chunk->ready = chunk->position;
			chunk->count = chunk->position + kept;
			if (kept > 0)
				return chunk;
		}
		node->queue.progress.phase = LJ_PHASE_PROBING;
		lj_split_end_main_side(split);
	}
	chunk = lj_queue_current(&node->queue);
	if (chunk == NULL && lj_split_has_main_rows(split))
		chunk = lj_queue_read_from(node, lj_split_read_main_rows, split);
	return chunk;
}

static bool
advance(LjNode *node)
{
	LjOnceProber *once = get_once(node);
	LjChunk *chunk;

	if (once->state == ONCE_EMPTY && !start(node))
		return false;
	if (once->state == ONCE_LOOPING && lj_queue_head(node) == NULL)
		return false;
	if (once->state == ONCE_LOOPING && node->pair.last_probe)
		review_loop(node);
	if (once->state == ONCE_LOOPING)
	{
		chunk = node->queue.head;
		chunk->groups[chunk->ready++] = LJ_ALONE;
		node->probed.table = once->rows.table;
		node->probed.lasts = false;
		return true;
	}

	if (once->rows.split)
		chunk = next_split_chunk(node, once->rows.split);
	else if (once->rows.table->nrows == 0 && !once->rows.packed &&
			 !lj_keeps_unmatched(node))
		chunk = NULL;
	else if (should_pass(node))
	{
		node->probed.table = once->rows.table;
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
	LjTable *table = node->once->rows.table;

	if (node->once->state == ONCE_LOOPING)
		lj_loop_open(node->once->loop, keys, nulls);
	else if (node->once->rows.is_scanned)
		node->once->next = LJ_NO_ROW;
	else
		node->once->next =
			lj_first_candidate(node, table, lj_table_find(table, LJ_MAIN, keys, nulls));
}

static bool
next_alone(LjNode *node, Datum **values, bool **nulls)
{
	LjOnceProber *once = node->once;
	const LjLayout *layout = once->rows.table->layout;
	const LjRow *row;

	*values = once->row.values;
	*nulls = once->row.nulls;
	if (once->state == ONCE_LOOPING)
		return lj_loop_next(once->loop, values, nulls);
	if (once->rows.is_scanned)
		return lj_once_scan(&once->rows, &once->next, node->pair.values, node->pair.nulls,
							once->row);
	if (once->next == LJ_NO_ROW)
		return false;
	row = lj_table_row(once->rows.table, once->next);
	once->next = lj_next_candidate(node, row);
	lj_row_deform(layout, row, layout->ncolumns, once->row.values, once->row.nulls);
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
	LjOnceProber *once = node->once;

	if (once == NULL)
		return;
	unload(node);
	lj_once_drop_saved(&once->rows);
	if (once->loop != NULL)
		lj_loop_forget(once->loop);
	once->rescans_at_change = node->run.rescanned;
	once->probes_at_change = node->report.stats.hits;
}

static void
rescan(LjNode *node, bool changed)
{
	if (changed)
		forget(node);
	else if (node->once && node->once->rows.split)
		unload(node);
}

const LjProber lj_once_prober = {advance,	  open_alone, next_alone,
								 close_alone, rescan,	  forget};
