/*
 * drain.c
 *		Reads the rest of the main side, to learn every key that the join will need.
 *
 * That happens before a foreign write: as the join starts, or inside a later statement
 * that writes (see source/write_guard.c).  It also happens before a load that may then
 * end early or skip shards.  The rows wait in the queue's backlog.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "common/hashfn.h"
#include "lib/hyperloglog.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "join/exec/node.h"

/* A drain considers stopping after this many rows, and whenever they have grown so. */
#define FIRST_ROWS 1000
#define GROWTH 4

/* To find a key among those in a file takes as long as to load so many remote rows. */
#define LOADS_PER_PAGED_KEY 6

/* For an error of about 3%. */
#define SKETCH_BITS 10

/* To write and read back a row of this size takes as long as to scan a dozen. */
#define WIDE_ROW_BYTES 512

static bool
is_between_fetches(const LjNode *node)
{
	return node->run.portal != NULL && node->run.portal->status == PORTAL_READY;
}

/* Could a drain, which has no leash, fetch remote rows that are never wanted? */
static bool
may_fetch_in_vain(const LjNode *node)
{
	return node->run.may_stop && (node->plan.main_reading.hazards & LJ_HAZARD_FETCHES);
}

/*
 * Once the node has started, a drain runs inside other code, under that code's role and
 * settings.  An error leaves the main side torn, so it must be sure to end the node's
 * statement.
 */
bool
lj_can_drain(const LjNode *node)
{
	if (lj_node_is_busy(node) || node->run.rescans || node->queue.backlog != NULL)
		return false;
	if (node->queue.ended)
		return true;
	if (!node->run.read_ahead || may_fetch_in_vain(node))
		return false;
	return node->phase == LJ_NODE_NEW ||
		   (!lj_early_reading_shows(node->plan.main_reading.hazards, LJ_HAZARD_USER_CODE,
									node->run.may_stop) &&
			!lj_node_estate(node)->es_plannedstmt->hasModifyingCTE &&
			(is_between_fetches(node) ||
			 node->run.subtransaction == GetCurrentSubTransactionId()));
}

/* Have wide rows nearly filled its memory?  Each further one would cost file I/O. */
static bool
is_bulky(const LjStash *backlog)
{
	return backlog->table->bytes >
		   Max(backlog->memory.limit / 2, backlog->table->nrows * WIDE_ROW_BYTES);
}

static void
read_up_to(LjNode *node, double rows, bool unless_bulky)
{
	LjQueue *queue = &node->queue;

	while (!queue->drained && (double) queue->backlog->table->nrows < rows &&
		   !(unless_bulky && is_bulky(queue->backlog)))
	{
		CHECK_FOR_INTERRUPTS();
		queue->drained =
			!lj_input_next(&node->sides[LJ_MAIN], queue->values, queue->nulls);
		if (!queue->drained)
			lj_stash_add(queue->backlog, queue->values, queue->nulls);
	}
}

/* Runs the main side as a fetch from the node's own statement would. */
static void
fetch_up_to(LjNode *node, double rows)
{
	Portal portal = is_between_fetches(node) ? node->run.portal : NULL;
	ResourceOwner owner = CurrentResourceOwner;
	LjNodePhase phase = node->phase;
	MemoryContext old = MemoryContextSwitchTo(lj_node_estate(node)->es_query_cxt);

	if (portal)
		MarkPortalActive(portal);
	PG_TRY();
	{
		CurrentResourceOwner = node->run.owner;
		node->phase = LJ_NODE_DRAINING;
		PushActiveSnapshot(lj_node_estate(node)->es_snapshot);
		read_up_to(node, rows, false);
		PopActiveSnapshot();
		lj_node_enter(node, phase);
	}
	PG_CATCH();
	{
		if (portal)
			MarkPortalFailed(portal);
		CurrentResourceOwner = owner;
		PG_RE_THROW();
	}
	PG_END_TRY();
	if (portal)
		portal->status = PORTAL_READY;
	CurrentResourceOwner = owner;
	MemoryContextSwitchTo(old);
}

/* The backlog starts with the rows in the queue, for their keys' sake. */
static void
start_backlog(LjNode *node)
{
	LjQueue *queue = &node->queue;
	Size stride = node->sides[LJ_MAIN].ncolumns;
	LjStash *backlog = lj_node_stash(node, LJ_MAIN);

	Assert(queue->backlog == NULL && !node->run.rescans);
	for (LjChunk *chunk = queue->head; chunk != NULL; chunk = chunk->next)
		for (int i = Max(chunk->position - 1, 0); i < chunk->count; i++)
			lj_stash_add(backlog, &chunk->values[i * stride], &chunk->nulls[i * stride]);
	backlog->skipped = backlog->table->nrows;
	queue->backlog = backlog;
	queue->drained = queue->ended;
}

/* Rows that may never be wanted must not cost more than the load they could spare. */
static bool
costs_too_much(const LjNode *node, double rows)
{
	return node->run.may_stop && !node->queue.ended &&
		   node->sides[LJ_MAIN].child->plan->total_cost >
			   node->sides[LJ_LOOKUP].child->plan->total_cost + rows;
}

/*
 * Reads up to so many main rows into the backlog, and returns whether that is all.  With
 * a local lookup side, it stops before wide rows would go to disk.
 */
bool
lj_drain_ahead(LjNode *node, double rows)
{
	if (node->run.rescans || node->plan.main_has_effects || !node->run.read_ahead ||
		may_fetch_in_vain(node) || costs_too_much(node, rows) ||
		lj_node_estate(node)->es_plannedstmt->hasModifyingCTE)
		return false;
	if (node->queue.backlog == NULL)
		start_backlog(node);
	read_up_to(node, rows, node->source == NULL || !node->source->foreign);
	return node->queue.drained;
}

/* Roughly, and without the index that an exact count would take. */
static double
estimate_keys(LjStash *backlog)
{
	LjRef position = LJ_NO_ROW;
	hyperLogLogState sketch;
	double keys;
	Datum *values;
	bool *nulls;

	initHyperLogLog(&sketch, SKETCH_BITS);
	while (lj_stash_step(backlog, &position, &values, &nulls))
	{
		LjKey *key = backlog->table->key;
		uint64 hash =
			lj_key_is_void(key, nulls) ? 0 : lj_key_hash(key, LJ_MAIN, values, nulls);

		CHECK_FOR_INTERRUPTS();
		addHyperLogLog(&sketch, murmurhash32((uint32) (hash ^ hash >> 32)));
	}
	keys = estimateHyperLogLog(&sketch);
	freeHyperLogLog(&sketch);
	return keys;
}

/*
 * Returns a stash with the key of every main row that is still to be joined.  Returns
 * NULL if that cannot be done now, or if the lookup side is the smaller one to copy.
 */
LjStash *
lj_drain_main_side(LjNode *node, LjSizeTest lookup_is_within)
{
	uint64 rows = FIRST_ROWS;

	if (!lj_can_drain(node))
		return NULL;
	start_backlog(node);
	for (; !node->queue.drained; rows *= GROWTH)
	{
		if (node->side.preserved ||
			(rows > FIRST_ROWS && lookup_is_within(node, (double) rows)))
			return NULL;
		fetch_up_to(node, (double) rows);
	}

	if (node->queue.backlog->table->pager != NULL &&
		lookup_is_within(node,
						 fmax((double) node->queue.backlog->table->nrows,
							  LOADS_PER_PAGED_KEY * estimate_keys(node->queue.backlog))))
		return NULL;
	return node->queue.backlog;
}
