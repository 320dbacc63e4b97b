/*
 * chain.c
 *		Takes rows straight from the chunks of a LookupJoin that is the main side.
 *
 * So a chain of lookups is one pass over each chunk: only the last builds rows in a slot.
 * A row that lj_gather() cannot make is left to the child.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/exec/node.h"

/* Links the node to its main side, if that is a LookupJoin that only moves columns. */
void
lj_chain_init(LjNode *node)
{
	const LjInput *input = &node->sides[LJ_MAIN];
	LjNode *child = (LjNode *) input->child;
	LjOutputColumn *columns;

	if (!IsA(child, CustomScanState) || child->state.methods != node->state.methods ||
		!child->output.direct || child->plan.arms != NIL ||
		input->ncolumns > LJ_MAX_BORROWED)
		return;
	columns = palloc(input->ncolumns * sizeof(LjOutputColumn));
	for (int i = 0; i < input->ncolumns; i++)
		if (!lj_find_output_column(child, input->attnos[i], &columns[i]))
			return;
	node->chain.columns = columns;
	child->chain.follower = node;
}

/* Which main column of a lower node of its chain one of a node's own is, or -1. */
int
lj_chain_origin(const LjNode *node, int column, const LjNode *lower)
{
	for (; node != lower; node = (LjNode *) node->sides[LJ_MAIN].child)
	{
		if (node->chain.columns[column].side != LJ_MAIN)
			return -1;
		column = node->chain.columns[column].move->from;
	}
	return column;
}

/* Is each of a node's main keys a main column of that lower node? */
bool
lj_chain_has_keys_in(const LjNode *node, const LjNode *lower)
{
	for (int i = 0; i < node->key->ncolumns; i++)
		if (lj_chain_origin(node, i, lower) < 0)
			return false;
	return node->plan.arms == NIL;
}

/*
 * The input at the bottom of a node's chain, if its main keys come from there; or NULL.
 * The joins in between only move columns, so all that they make of a row has its key.
 */
LjInput *
lj_chain_key_input(LjNode *node, int *first_column)
{
	LjNode *lowest = node;

	while (lowest->chain.columns != NULL)
		lowest = (LjNode *) lowest->sides[LJ_MAIN].child;
	if (node->key->ncolumns == 0 || !lj_chain_has_keys_in(node, lowest))
		return NULL;
	if (first_column != NULL)
		*first_column = lj_chain_origin(node, 0, lowest);
	return &lowest->sides[LJ_MAIN];
}

/* The columns of a chunk's rows whose values stay good for the rest of the scan. */
static uint64
find_lasting(const LjNode *node, const LjChunk *chunk)
{
	const LjNode *child = (LjNode *) node->sides[LJ_MAIN].child;
	uint64 lasting = 0;

	for (int to = 0; to < node->sides[LJ_MAIN].ncolumns; to++)
	{
		int from = node->chain.columns[to].move->from;

		if (node->chain.columns[to].side == LJ_LOOKUP)
			lasting |= (uint64) child->probed.lasts << to;
		else if (from < LJ_MAX_BORROWED)
			lasting |= (chunk->borrowed >> from & 1) << to;
	}
	return lasting;
}

static int
gather_from_child(const LjNode *node, LjNode *child, LjRows rows)
{
	/* Such values will be copied, and the size of the chunk is no bound on theirs. */
	if (child->queue.head->partly_borrowed != child->queue.head->borrowed)
		rows.count = 1;
	return lj_gather(child, node->chain.columns, node->sides[LJ_MAIN].ncolumns, rows);
}

/*
 * Gets up to rows.count rows, whose values are good until the child goes on, and clears
 * in *borrowed the columns that are no better than that.  Returns how many: 0 if the
 * child must be called for the next, and -1 after the last.
 */
int
lj_chain_read(LjNode *node, LjRows rows, uint64 *borrowed)
{
	LjNode *child = (LjNode *) node->sides[LJ_MAIN].child;
	PlanState *state = &child->state.ss.ps;
	LjQueue *queue = &child->queue;
	int count;

	if (child->phase == LJ_NODE_NEW || child->pair.state != LJ_ROW_DONE ||
		child->output.left.count > 0 || queue->passing || state->chgParam != NULL)
		return 0;

	/* Wide values that have to be copied had better come one at a time. */
	if (!child->probed.lasts && !child->sides[LJ_LOOKUP].layout->bounded)
		return 0;
	if (state->instrument != NULL)
		InstrStartNode(state->instrument);
	do
	{
		CHECK_FOR_INTERRUPTS();
		count = 0;
		if (!lj_queue_is_ready(queue) && lj_leash_is_tight(queue->held_by))
			break;
		if (!lj_queue_is_ready(queue) && !lj_node_advance(child))
			count = -1;
		else if (!queue->passing)
			count = gather_from_child(node, child, rows);
	} while (count == 0 && !queue->passing &&
			 (!lj_queue_is_ready(queue) || queue->head->dense != NULL));
	if (count > 0)
		*borrowed &= find_lasting(node, queue->head);
	if (state->instrument != NULL)
		InstrStopNode(state->instrument, Max(count, 0));
	return count;
}
