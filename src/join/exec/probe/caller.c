/*
 * caller.c
 *		Tells the node's lookup which keys come next, and what to expect after those.
 */
#include "postgres.h"

#include <math.h>

#include "optimizer/cost.h"

#include "join/exec/node.h"

/* The end is near if the main rows to come are this part of those that are done. */
#define NEAR_END_SHARE 0.3

/* The cache leaves this part of the memory to rows that are put aside. */
#define STASH_SHARE 16

static inline bool
is_stale(LjRef group, bool moved)
{
	return group == LJ_UNKNOWN || group == LJ_WANTED || (moved && group > LJ_MAX_MARK);
}

/* Takes each stretch of stale groups at once. */
static void
find_again(LjCache *cache, LjChunk *chunk, int stride, bool moved)
{
	for (int start = chunk->position, end; start < chunk->count; start = end + 1)
	{
		Size first = (Size) start * stride;

		for (end = start; end < chunk->count && is_stale(chunk->groups[end], moved);)
			end++;
		if (end > start)
			lj_cache_find_many(cache, &chunk->values[first], &chunk->nulls[first], stride,
							   end - start, false, &chunk->groups[start]);
	}
}

/* Brings the groups of a chunk's remaining rows up to date with the cache. */
void
lj_refresh_chunk(LjNode *node, LjChunk *chunk)
{
	LjCache *cache = node->by_key.lookup.cache;
	int stride = node->sides[LJ_MAIN].ncolumns;
	bool moved = chunk->generation != cache->rows->generation;

	if (chunk->epoch == 0)
	{
		lj_cache_find_many(cache, chunk->values, chunk->nulls, stride, chunk->count, true,
						   chunk->groups);
		node->by_key.rows_seen += chunk->count;
	}
	else if (moved || chunk->epoch != cache->epoch)
		find_again(cache, chunk, stride, moved);
	chunk->epoch = cache->epoch;
	chunk->generation = cache->rows->generation;
}

/* An LjProducer, which reads the main side as far as it is asked to. */
static void
each_coming_key(void *arg, LjConsumer consume, void *consume_arg)
{
	LjNode *node = arg;
	Size stride = node->sides[LJ_MAIN].ncolumns;

	node->by_key.lookup.batch_is_last = false;
	for (LjChunk *chunk = node->queue.head; chunk != NULL;
		 chunk = chunk->next ? chunk->next : lj_queue_read(node))
	{
		lj_refresh_chunk(node, chunk);
		for (int i = chunk->position; i < chunk->count; i++)
			if (chunk->groups[i] == LJ_UNKNOWN &&
				!consume(consume_arg, &chunk->values[i * stride],
						 &chunk->nulls[i * stride]))
				return;
	}
	node->by_key.lookup.batch_is_last =
		node->queue.ended && !node->run.rescans && !node->by_key.lookup.cache->lost_rows;
	if (node->plan.forecasts != NIL && node->queue.ended && node->source->foreign)
		lj_keys_of_next_runs(node, consume, consume_arg);
}

static bool
is_answered(const LjChunk *chunk)
{
	for (int i = chunk->position; i < chunk->count; i++)
		if (chunk->epoch == 0 || chunk->groups[i] == LJ_UNKNOWN ||
			chunk->groups[i] == LJ_WANTED)
			return false;
	return true;
}

/* While a batch is made ahead, the chunks before its first key are as good as done. */
static double
rows_done(const LjNode *node)
{
	uint64 done = node->queue.rows_done;

	for (const LjChunk *chunk = node->by_key.sends_ahead ? node->queue.head : NULL;
		 chunk != NULL && is_answered(chunk); chunk = chunk->next)
		done += chunk->count;
	return (double) done;
}

/* The main rows that are likely to come.  Past the estimate, as many as have so far. */
static double
rows_to_come(const LjNode *node)
{
	double seen = (double) node->by_key.rows_seen;
	double expected = node->sides[LJ_MAIN].child->plan->plan_rows;

	if (node->queue.ended)
		return (double) node->queue.rows_read - rows_done(node);
	return expected > seen ? expected - seen : seen;
}

/*
 * The keys that are still to be asked for.  If a share m of the rows now miss, the keys
 * that we have are a share 1 - m of all that there are, as far as they are equally
 * likely.  While the first batch was collected, we had half of it on average.
 */
static double
keys_to_come(const LjNode *node, double rows)
{
	double wanted = (double) node->by_key.lookup.cache->wanted->nrows;
	double recent = (double) (node->by_key.rows_seen - node->by_key.rows_at_fetch);
	double missing = Min(wanted / Max(recent, 1), 0.9999);
	double keys =
		Max((double) node->by_key.lookup.keys_fetched, wanted / 2) / (1 - missing);

	if (node->queue.ended && node->by_key.rows_seen >= node->queue.rows_read)
		return wanted;
	if (node->report.stats.evictions > 0)
		return wanted + rows * missing;
	return wanted + keys * missing * (1 - exp(-rows / keys));
}

/*
 * A local join or subquery may read many rows for each that it returns.  Before 18, its
 * cost has a surcharge for each kind of node that is turned off.
 */
static double
rows_to_load(const LjNode *node)
{
	const Plan *plan = node->sides[LJ_LOOKUP].child->plan;

	return node->plan.derived && !node->source->foreign
			   ? Max(plan->plan_rows,
					 lj_rows_for_cost(fmod(plan->total_cost, disable_cost)))
			   : plan->plan_rows;
}

/* A rescan may come any number of times, or never again. */
static LjOutlook
foresee(void *arg)
{
	const LjNode *node = arg;
	const LjQueue *queue = &node->queue;
	double rows = rows_to_come(node);
	double left =
		queue->ended ? rows : rows + (double) queue->rows_read - rows_done(node);

	return (LjOutlook){.keys = node->run.rescans ? -1 : keys_to_come(node, rows),
					   .source_rows = rows_to_load(node),
					   .paged_rows = lj_node_can_split(node) ? 0 : rows,
					   .may_stop = node->run.may_stop,
					   .near_end =
						   !node->run.rescans && left < NEAR_END_SHARE * rows_done(node),
					   .stock_may_scan = true,
					   .stock_may_loop = node->plan.stock_may_loop,
					   .size_known = node->plan.size_known,
					   .peers = node->plan.peers};
}

static void
with_source(void *arg, LjReadFunction read, void *read_arg)
{
	LjNode *node = arg;
	LjWait wait;

	lj_params_bind(node);
	if (node->side.preserved != NULL)
		return;
	lj_wait_for_request(&wait, &node->queue.progress);
	read(node->source, lj_node_estate(node)->es_snapshot, read_arg);
	lj_wait_end(&wait);
}

LjCaller
lj_node_caller(LjNode *node)
{
	return (LjCaller){node,
					  lj_source_batch_keys(node->source),
					  {each_coming_key, node},
					  foresee,
					  with_source};
}

static LjStash *
make_stash(void *node)
{
	return lj_node_stash(node, LJ_LOOKUP);
}

void
lj_node_start_cache(LjNode *node)
{
	LjLookup *lookup = &node->by_key.lookup;

	if (node->mode != LJ_MODE_CACHED || lookup->cache != NULL)
		return;
	lj_lookup_start_cache(lookup,
						  lj_cache_create(&node->memory, node->key, node->source->layout,
										  &node->report.stats),
						  lj_node_may_load(node));
	if (!lookup->is_auto || !node->source->foreign)
		return;
	lookup->make_stash = make_stash;
	lookup->stash_arg = node;
	node->memory.limit -= Max(node->memory_limit / STASH_SHARE, BLCKSZ);
}
