/*
 * overlap.c
 *		Keeps remote servers at work while the node does its own.
 *
 * While a batch's request is under way, the node reads the main rows of the next, and
 * sends that one before it joins the rows of this.  In a chain, each join does the same.
 * But the upper ones would get their first keys only after the lowest has its answer, so
 * they take those from its queue.
 *
 * All this is for joins that are sure to be read to their end.  A batch that is left over
 * all the same is abandoned when the plan shuts down.
 */
#include "postgres.h"

#include "access/xact.h"

#include "join/exec/node.h"
#include "source/write_guard.h"

/*
 * A plan that can run backward is not shut down.  A subtransaction that has begun since
 * may end before the request does.
 */
static bool
can_overlap(const LjNode *node)
{
	return (node->phase == LJ_NODE_PAIRING || node->phase == LJ_NODE_PROBING) &&
		   node->mode == LJ_MODE_CACHED && node->source != NULL && !node->run.may_stop &&
		   !node->run.rescans && node->side.preserved == NULL &&
		   node->plan.locking.strength == LCS_NONE &&
		   !(lj_node_estate(node)->es_top_eflags & EXEC_FLAG_BACKWARD) &&
		   node->run.subtransaction == GetCurrentSubTransactionId() &&
		   lj_source_works_alone(node->source);
}

/* Does a join drop only the main rows whose key its table lacks? */
static bool
keeps_most_rows(const LjNode *node)
{
	if (node->source == NULL || node->plan.join_type == JOIN_ANTI ||
		node->pair.filter != NULL || node->side.held_filter != NULL)
		return false;
	foreach_ptr(LjLeaf, leaf, node->source->leaves)
		if (leaf->filtered)
			return false;
	return true;
}

/*
 * The joins above this one that could be asked for their first keys now, each on servers
 * of its own.  A key may belong to a row that is dropped on the way, but only where
 * PostgreSQL's plan would read the whole table.
 */
static List *
find_followers(const LjNode *node)
{
	List *followers = NIL;
	List *servers;
	bool keeps_all = true;

	if (node->chain.follower == NULL || node->by_key.lookup.keys_fetched > 0)
		return NIL;
	servers = lj_source_exposure(node->source);
	for (const LjNode *below = node; below->chain.follower != NULL;
		 below = below->chain.follower)
	{
		LjNode *above = below->chain.follower;

		keeps_all &= below->plan.join_type == JOIN_LEFT;
		if (below->plan.join_type != JOIN_LEFT && !keeps_most_rows(below))
			break;
		if (!can_overlap(above) || above->by_key.lookup.cache != NULL ||
			above->queue.head != NULL || !lj_chain_has_keys_in(above, node) ||
			(!keeps_all && above->plan.stock_may_loop) ||
			lj_is_exposed(lj_source_exposure(above->source), servers))
			continue;
		followers = lappend(followers, above);
		servers = list_concat(servers, lj_source_exposure(above->source));
	}
	return followers;
}

/* The keys of a join that are columns of the rows which wait in a lower one's queue. */
typedef struct LowerKeys
{
	const LjNode *lower;
	int ncolumns;
	int columns[LJ_MAX_KEY_COLUMNS];
	LjConsumer consume;
	void *arg;
} LowerKeys;

static bool
pick_key(void *arg, Datum *row_values, bool *row_nulls)
{
	const LowerKeys *keys = arg;
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];

	for (int i = 0; i < keys->ncolumns; i++)
	{
		values[i] = row_values[keys->columns[i]];
		nulls[i] = row_nulls[keys->columns[i]];
	}
	return keys->consume(keys->arg, values, nulls);
}

static void
each_lower_key(void *arg, LjConsumer consume, void *consume_arg)
{
	LowerKeys *keys = arg;

	keys->consume = consume;
	keys->arg = consume_arg;
	lj_queue_each_row(keys->lower, pick_key, keys);
}

static void
start_follower(LjNode *node, const LjNode *lower)
{
	LjCaller caller = lj_node_caller(node);
	LowerKeys keys = {lower, node->key->ncolumns};

	for (int i = 0; i < keys.ncolumns; i++)
		keys.columns[i] = lj_chain_origin(node, i, lower);
	caller.coming = (LjKeyStream){each_lower_key, &keys};
	lj_node_start_cache(node);
	lj_want_coming(&node->by_key.lookup, &caller);
	if (node->by_key.lookup.cache->wanted->nrows > 0)
		lj_lookup_send(&node->by_key.lookup, &caller);
}

static bool
expects_another_batch(const LjNode *node, const LjCaller *caller)
{
	return lj_batch_is_full(&node->by_key.lookup, caller) &&
		   !lj_auto_needs_clock(&node->by_key.lookup, node->source);
}

/* The more often this batch's keys repeat, the more rows the next will take to fill. */
static void
meanwhile(void *arg, const LjCaller *caller)
{
	LjNode *node = arg;
	LjQueue *queue = &node->queue;
	uint64 waiting = queue->rows_read - queue->rows_done;
	uint64 repeats = waiting / Max(node->by_key.lookup.cache->wanted->nrows, 1);
	uint64 enough = queue->rows_read + waiting * Max(repeats, 1);
	ListCell *cell;

	foreach(cell, find_followers(node))
		start_follower(lfirst(cell), node);
	if (expects_another_batch(node, caller))
		while (queue->rows_read < enough && lj_queue_read(node) != NULL)
			;
}

/* Which shards of a source will be asked is not known yet. */
static List *
add_only_leaf(List *leaves, const LjNode *node)
{
	const List *own = node->source->leaves;

	if (list_length(own) != 1 || ((LjLeaf *) linitial(own))->pruned)
		return leaves;
	return list_concat(leaves, own);
}

/* Before a fetch. */
void
lj_overlap_prepare(LjNode *node, LjCaller *caller)
{
	List *leaves = NIL;
	ListCell *cell;

	if (!can_overlap(node))
		return;
	caller->meanwhile = meanwhile;
	foreach(cell, find_followers(node))
		leaves = add_only_leaf(leaves, lfirst(cell));
	if (leaves != NIL)
		lj_remote->begin_transactions(add_only_leaf(leaves, node),
									  lj_node_estate(node)->es_snapshot);
}

/*
 * After a fetch, and between two main rows.  The next batch is sent only if it is as
 * large as it would be later, when the queue has room for more rows.
 */
void
lj_overlap_next_batch(LjNode *node)
{
	LjLookup *lookup = &node->by_key.lookup;
	LjCaller caller = lj_node_caller(node);

	if (can_overlap(node) && lookup->sent == NULL && expects_another_batch(node, &caller))
	{
		/* The last batch may be all that knows of a key's absence. */
		for (LjChunk *chunk = node->queue.head; chunk != NULL && chunk->epoch != 0;
			 chunk = chunk->next)
			lj_refresh_chunk(node, chunk);
		lj_cache_end_batch(lookup->cache);
		lj_want_coming(lookup, &caller);
		if (lookup->cache->wanted->nrows > 0 &&
			(node->queue.ended || lj_batch_is_full(lookup, &caller)))
			lj_lookup_send(lookup, &caller);
	}
	node->by_key.sends_ahead = false;
}

void
lj_overlap_end(LjNode *node)
{
	node->by_key.sends_ahead = false;
	lj_abandon_batch(&node->by_key.lookup);
}
