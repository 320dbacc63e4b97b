/*
 * cached.c
 *		The cached mode, and the start of auto: asks for the keys that the cache lacks.
 *
 * Rows whose keys are known pass straight through.  At the first unknown key, the node
 * reads ahead until it has a batch of unknown keys or no room for more rows, and fetches.
 * Rows leave in the order they came.  A row that is still unknown when its turn comes,
 * because its key was evicted or did not fit the batch, starts the next batch.
 */
#include "postgres.h"

#include <math.h>

#include "join/node.h"

/* What a main row costs if the once mode has to spill it, or to probe a file for it. */
#define SPILLED_ROW_SECONDS 0.06e-6
#define PAGED_ROW_SECONDS 2e-6

/* With so many batches to come, auto starts with a trial. */
#define TRIAL_FROM_BATCHES 8

struct LjCached
{
	LjCache *cache;
	uint64 epoch;	  /* counts fetches and ends of batches */
	uint64 rows_seen; /* main rows, in all scans */
	uint64 rows_at_fetch;
	bool batch_begun; /* by a trial, which left some of its keys */
};

static LjCached *
get_cached(LjNode *node)
{
	if (node->cached == NULL)
	{
		node->cached = palloc0(sizeof(LjCached));
		node->cached->epoch = 1;
		node->cached->cache = lj_cache_create(
			&node->memory, node->key, node->sides[LJ_LOOKUP].layout, &node->report.stats);
	}
	return node->cached;
}

static inline bool
is_unanswered(LjRef group)
{
	return group == LJ_UNKNOWN || group == LJ_WANTED;
}

/* Brings the groups of a chunk's remaining rows up to date with the cache. */
static void
refresh_chunk(LjNode *node, LjChunk *chunk)
{
	LjCached *cached = node->cached;
	LjCache *cache = cached->cache;
	int stride = node->sides[LJ_MAIN].ncolumns;
	bool moved = chunk->generation != cache->rows->generation;

	if (chunk->epoch == 0)
	{
		lj_cache_find_many(cache, chunk->values, chunk->nulls, stride, chunk->count, true,
						   chunk->groups);
		cached->rows_seen += chunk->count;
	}
	else if (moved || chunk->epoch != cached->epoch)
		for (Size i = chunk->position; i < chunk->count; i++)
			if (is_unanswered(chunk->groups[i]) ||
				(moved && chunk->groups[i] > LJ_MAX_MARK))
				chunk->groups[i] = lj_cache_find(cache, &chunk->values[i * stride],
												 &chunk->nulls[i * stride], false);
	chunk->epoch = cached->epoch;
	chunk->generation = cache->rows->generation;
}

/* Wants a chunk's unknown keys.  Returns false when the batch is full. */
static bool
want_keys(LjNode *node, LjChunk *chunk)
{
	LjCache *cache = node->cached->cache;
	Size stride = node->sides[LJ_MAIN].ncolumns;

	refresh_chunk(node, chunk);
	for (int i = chunk->position; i < chunk->count; i++)
	{
		if (chunk->groups[i] != LJ_UNKNOWN)
			continue;
		lj_cache_want(cache, &chunk->values[i * stride], &chunk->nulls[i * stride]);
		if (lj_cache_batch_is_full(cache, node->source))
			return false;
	}
	return true;
}

static void
collect_batch(LjNode *node)
{
	LjChunk *chunk = node->queue.head;

	lj_cache_end_batch(node->cached->cache);
	node->cached->epoch++;
	while (chunk && want_keys(node, chunk))
		chunk = chunk->next ? chunk->next : lj_queue_read(node);
}

/*
 * The main rows that are likely to come.  Past the estimate, as many as have come so far.
 */
static double
rows_to_come(const LjNode *node)
{
	double seen = (double) node->cached->rows_seen;
	double expected = node->sides[LJ_MAIN].child->plan->plan_rows;

	if (node->queue.ended && !node->rescans)
		return (double) (node->queue.rows_read - node->queue.rows_done);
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
	const LjCached *cached = node->cached;
	double wanted = (double) cached->cache->wanted->nrows;
	double recent = (double) (cached->rows_seen - cached->rows_at_fetch);
	double missing = Min(wanted / Max(recent, 1), 0.9999);
	double keys = Max((double) cached->cache->keys_fetched, wanted / 2) / (1 - missing);

	if (node->queue.ended && !node->rescans)
		return wanted;
	if (node->report.stats.evictions > 0)
		return wanted + rows * missing;
	return wanted + keys * missing * (1 - exp(-rows / keys));
}

static bool
may_load(const LjNode *node)
{
	return node->asked_mode == LJ_MODE_AUTO && node->spill;
}

static bool
should_load(LjNode *node)
{
	double rows;
	LjOutlook outlook;

	if (!may_load(node))
		return false;
	rows = rows_to_come(node);
	outlook.keys = keys_to_come(node, rows);
	outlook.source_rows = node->sides[LJ_LOOKUP].child->plan->plan_rows;
	outlook.probe_seconds =
		rows * (lj_once_can_partition(node) ? SPILLED_ROW_SECONDS : PAGED_ROW_SECONDS);
	outlook.due_seconds = node->cached->batch_begun ? node->cached->cache->seconds : 0;
	outlook.may_stop = node->may_stop;
	return lj_cache_should_load(node->cached->cache, node->source,
								lj_node_estate(node)->es_snapshot, outlook);
}

/*
 * The first batch to a foreign table opens with a small request.  Where the key has no
 * index, that takes as long as a full one, and shows as much.  A "trial" stops there, so
 * that auto can turn to once without waiting for a second scan.
 */
static bool
should_try(const LjNode *node)
{
	return may_load(node) && node->cached->cache->keys_fetched == 0 &&
		   keys_to_come(node, rows_to_come(node)) >=
			   TRIAL_FROM_BATCHES * lj_source_batch_keys(node->source);
}

/*
 * Gets the key of the next row, with as many others as it can.  False means: turn to
 * once.
 */
static bool
fetch_batch(LjNode *node, const char **note)
{
	LjCached *cached = node->cached;
	LjCache *cache = cached->cache;
	uint64 fetched = cache->keys_fetched;
	bool trial;

	collect_batch(node);
	lj_source_bind(node);
	if (lj_must_turn(node, note) || should_load(node))
		return false;
	trial = should_try(node);
	lj_cache_fetch(cache, node->source, lj_node_estate(node)->es_snapshot, trial);
	lj_report_misses(node, cache->keys_fetched - fetched);
	cached->epoch++;
	cached->batch_begun = trial && cache->keys_fetched < cache->wanted->nrows;
	if (!cached->batch_begun)
		cached->rows_at_fetch = cached->rows_seen;
	return true;
}

static bool
advance(LjNode *node)
{
	LjCached *cached = get_cached(node);
	LjChunk *chunk = lj_queue_head(node);
	const char *note = NULL;

	if (chunk == NULL)
		return false;
	for (;;)
	{
		LjRef *groups = chunk->groups;

		refresh_chunk(node, chunk);
		node->table = cached->cache->rows;
		while (chunk->ready < chunk->count &&
			   (groups[chunk->ready] == LJ_NO_ROW || groups[chunk->ready] > LJ_MAX_MARK))
			chunk->ready++;
		if (chunk->ready > chunk->position)
			return true;

		/*
		 * A row that needs a request of its own is let through only when that may follow.
		 */
		if (groups[chunk->ready] == LJ_ASK && !lj_must_turn(node, &note))
		{
			chunk->ready++;
			return true;
		}
		if (note || !fetch_batch(node, &note))
		{
			lj_turn_to_once(node, note);
			return node->prober->advance(node);
		}
	}
}

static void
end(LjNode *node)
{
	if (node->cached == NULL)
		return;
	lj_cache_destroy(node->cached->cache);
	pfree(node->cached);
	node->cached = NULL;
}

static void
rescan(LjNode *node, bool changed)
{
	if (changed)
		end(node);
}

const LjProber lj_cached_prober = {
	LJ_MODE_CACHED, advance, lj_reload_open, lj_reload_next, lj_reload_close,
	rescan,			end};
