/*
 * by_key.c
 *		The prober for the modes that ask by key: reload, cached and the start of auto.
 *
 * Rows whose keys are known pass straight through.  At the first unknown key, the node
 * reads ahead until the lookup has a batch or there is no room for more rows.  Rows leave
 * in the order they came.  A row that is still unknown when its turn comes, because its
 * key was evicted or did not fit the batch, starts the next batch.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "join/exec/probe/ranges.h"
#include "source/write_guard.h"

/* Rules out the shards that no key needs, if those stand in the way of a load. */
static void
clear_way_for_load(LjNode *node)
{
	double rows = node->side.loads_by_request && node->side.preserved == NULL
					  ? lj_auto_rows_to_drain(&node->by_key.lookup, node->source)
					  : 0;

	if (rows > 0 && lj_drain_ahead(node, rows))
		lj_prune_unowned(node, node->queue.backlog);
}

/* Has the lookup answer a chunk's next row. */
static LjRef
fetch(LjNode *node, LjChunk *chunk)
{
	LjLookup *lookup = &node->by_key.lookup;
	LjCaller caller = lj_node_caller(node);
	Size start = (Size) chunk->position * node->sides[LJ_MAIN].ncolumns;
	uint64 before = lookup->keys_fetched;
	LjRef group;

	/* A request for one key cannot fall back to a load, so check its filter first. */
	if (node->mode == LJ_MODE_RELOAD && node->source->foreign &&
		node->side.preserved == NULL &&
		(node->report.stats.requests == 0 || lj_has_unasked_shard(node->source)))
	{
		lj_params_bind(node);
		lj_source_check(node->source, lj_node_estate(node)->es_snapshot,
						(LjKeys){&chunk->values[start], &chunk->nulls[start], 1});
	}
	lj_overlap_prepare(node, &caller);
	group = lj_lookup_fetch(lookup, &caller, &chunk->values[start], &chunk->nulls[start]);
	lj_report_misses(node, lookup->keys_fetched - before);
	if (lookup->keys_fetched > before && lookup->batch_is_done)
	{
		node->by_key.rows_at_fetch = node->by_key.rows_seen;
		node->by_key.sends_ahead = caller.meanwhile != NULL;
	}
	return group;
}

/* Returns whether the cache answers a chunk's next row. */
static bool
take_answers(LjNode *node, LjChunk *chunk)
{
	lj_refresh_chunk(node, chunk);
	node->probed.table = node->by_key.lookup.cache->rows;
	while (chunk->ready < chunk->count && lj_is_answer(chunk->groups[chunk->ready]))
		chunk->ready++;
	return chunk->ready > chunk->position;
}

/*
 * Before the first request.  If the queue cannot hold the main side, far more keys are to
 * come, and even a whole load pays, unless its table might have to be paged.
 */
static bool
scan_beats_requests(LjNode *node)
{
	return node->by_key.lookup.cache == NULL && lj_node_may_load(node) &&
		   lj_has_keys_worth_a_scan(node) &&
		   (node->queue.ended || lj_node_can_split(node));
}

static bool
has_filtered_leaf(const LjSource *source)
{
	foreach_ptr(LjLeaf, leaf, source->leaves)
		if (leaf->filtered)
			return true;
	return false;
}

/*
 * Should a foreign lookup side be loaded first?  If it is empty, an expensive main side
 * need not run.  So we ask its server whether it has a row, and the load confirms that.
 * The server cannot apply a local filter, so with one we load any small side.
 */
static bool
should_load_first(LjNode *node)
{
	bool filters_here = node->sides[LJ_LOOKUP].child->plan->qual != NIL;

	if (node->queue.rows_read > 0 || node->by_key.lookup.cache != NULL ||
		node->run.rescans || node->side.preserved != NULL || lj_keeps_unmatched(node) ||
		!lj_node_may_load(node) || !node->source->foreign ||
		!has_filtered_leaf(node->source) || !lj_stock_may_skip_main(&node->state))
		return false;
	lj_params_bind(node);
	return lj_auto_is_within(
		node->source, lj_node_estate(node)->es_snapshot,
		filters_here && !node->plan.stock_may_loop ? LJ_SMALL_SOURCE_ROWS : 0);
}

static bool
advance(LjNode *node)
{
	LjChunk *chunk = NULL;
	LjRef group;

	node->by_key.loads_first = should_load_first(node);
	if (!node->by_key.loads_first && (chunk = lj_queue_head(node)) == NULL)
		return false;
	if (node->by_key.loads_first || scan_beats_requests(node))
	{
		lj_turn_to_once(node, NULL);
		return node->prober->advance(node);
	}
	lj_node_start_cache(node);
	if (node->by_key.sends_ahead)
		lj_overlap_next_batch(node);
	if (node->by_key.lookup.cache != NULL && take_answers(node, chunk))
		return true;

	clear_way_for_load(node);
	group = fetch(node, chunk);
	if (group == LJ_LOAD)
	{
		lj_turn_to_once(node, lj_why_not_by_key(node));
		return node->prober->advance(node);
	}

	/* The chunk may have had the key as too large, and this time its rows did fit. */
	chunk->groups[chunk->ready++] = group;
	if (group != LJ_ALONE)
		take_answers(node, chunk);
	return true;
}

/*
 * Between two fetches of a cursor, a rollback to a savepoint may close a remote cursor;
 * and a table that is asked only later could see a remote write.  Then a request must be
 * over before any of its rows is returned.
 */
static void
open_alone(LjNode *node, const Datum *keys, const bool *nulls)
{
	EState *estate = lj_node_estate(node);
	MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
	LjWait wait;

	if (node->by_key.lookup.answer == NULL && node->source->foreign &&
		(node->run.suspendable || node->plan.derived ||
		 list_length(node->source->leaves) > 1))
		node->by_key.lookup.answer = lj_node_stash(node, LJ_LOOKUP);
	lj_report_misses(node, 1);
	lj_wait_for_request(&wait, &node->queue.progress);
	lj_lookup_open(&node->by_key.lookup, node->source, estate->es_snapshot, keys, nulls);
	lj_wait_end(&wait);
	node->by_key.awaits_row = node->by_key.lookup.answer == NULL;
	MemoryContextSwitchTo(old);
}

/* To time each further row would cost too much. */
static bool
next_alone(LjNode *node, Datum **values, bool **nulls)
{
	LjWait wait;
	bool found;

	if (!node->by_key.awaits_row)
		return lj_lookup_next(&node->by_key.lookup, values, nulls);
	node->by_key.awaits_row = false;
	lj_wait_for_request(&wait, &node->queue.progress);
	found = lj_lookup_next(&node->by_key.lookup, values, nulls);
	lj_wait_end(&wait);
	return found;
}

static void
close_alone(LjNode *node)
{
	lj_lookup_close(&node->by_key.lookup);
}

static void
rescan(LjNode *node, bool changed)
{
	lj_overlap_end(node);
	if (changed)
		lj_lookup_reset(&node->by_key.lookup);
}

static void
end(LjNode *node)
{
	lj_overlap_end(node);
	if (node->by_key.lookup.cache != NULL)
		lj_cache_destroy(node->by_key.lookup.cache);
	node->by_key.lookup.cache = NULL;
	lj_stash_destroy(&node->by_key.lookup.answer);
}

const LjProber lj_by_key_prober = {advance,		open_alone, next_alone,
								   close_alone, rescan,		end};

/* Why the source cannot be asked by key, or NULL. */
const char *
lj_why_not_by_key(const LjNode *node)
{
	if (node->side.preserved)
		return "a foreign table was written while the join was open";
	if (node->source->why_loaded)
		return node->source->why_loaded;
	return lj_source_filters(node->source) ? NULL : LJ_NO_KEY_FILTER;
}

static bool
pass_on_bill(PlanState *state, LjNode *node)
{
	if (lj_plan_is(state->plan, LJ_NODE_NAME))
		lj_bill_inherit(&((LjNode *) state)->by_key.lookup.bill,
						&node->by_key.lookup.bill);
	return planstate_tree_walker(state, pass_on_bill, node);
}

/* Goes on in the once mode, with the main rows that are still waiting. */
void
lj_turn_to_once(LjNode *node, const char *note)
{
	Assert(node->prober == &lj_by_key_prober);
	lj_guard_unwatch(node);
	lj_range_side_forget(node);
	lj_overlap_end(node);
	if (node->side.preserved == NULL)
		lj_keep_fetched_rows(&node->by_key.lookup, node->source);
	end(node);
	lj_queue_yield_memory(node);
	pass_on_bill(node->sides[LJ_LOOKUP].child, node);
	node->side.for_one_scan |= node->by_key.lookup.has_kept_all;
	node->prober = &lj_once_prober;
	node->mode = LJ_MODE_ONCE;
	node->note = note;
	node->report.turned = true;
}
