/*
 * reload.c
 *		The reload mode: a request for each main row, and nothing kept.
 */
#include "postgres.h"

#include "join/node.h"

static bool
advance(LjNode *node)
{
	LjChunk *chunk = lj_queue_head(node);
	const char *note;

	if (chunk == NULL)
		return false;
	if (lj_must_turn(node, &note))
	{
		lj_turn_to_once(node, note);
		return node->prober->advance(node);
	}
	chunk->groups[chunk->ready++] = LJ_ASK;
	return true;
}

/* The cached mode streams in this way too, for a key whose rows it cannot hold. */
void
lj_reload_open(LjNode *node, const Datum *keys, const bool *nulls)
{
	EState *estate = lj_node_estate(node);
	MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
	int taken;

	lj_report_misses(node, 1);
	lj_source_bind(node);
	node->request = lj_request_keys(node->source, estate->es_snapshot,
									(LjKeys){keys, nulls, 1}, &taken);
	MemoryContextSwitchTo(old);
}

bool
lj_reload_next(LjNode *node, Datum **values, bool **nulls)
{
	TupleTableSlot *slot = lj_request_next_match(node->request);

	if (slot == NULL)
		return false;
	*values = slot->tts_values;
	*nulls = slot->tts_isnull;
	return true;
}

void
lj_reload_close(LjNode *node)
{
	lj_request_close(node->request);
	node->request = NULL;
}

static void
rescan(LjNode *node, bool changed)
{
}

static void
end(LjNode *node)
{
}

const LjProber lj_reload_prober = {
	LJ_MODE_RELOAD, advance, lj_reload_open, lj_reload_next, lj_reload_close,
	rescan,			end};
