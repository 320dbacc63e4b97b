/*
 * chain.c
 *		Takes rows straight from the chunks of a LookupJoin that is the main side.
 *
 * So a chain of lookups is one pass over each chunk: only the last builds rows in a slot.
 * This serves main rows with one match or none.  Any other is left to the child.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/exec/node.h"

/* Where a column of our main rows is in the child. */
struct LjLink
{
	LjSide side;
	int column;
};

static bool
find_link(const LjNode *child, int attno, LjLink *link)
{
	for (LjSide side = 0; side < lengthof(child->sides); side++)
		for (int i = 0; i < child->sides[side].nmoves; i++)
			if (child->sides[side].moves[i].to == attno)
			{
				*link = (LjLink){side, child->sides[side].moves[i].from};
				return true;
			}
	return false;
}

/* Links the node to its main side, if that is a LookupJoin that only moves columns. */
void
lj_chain_init(LjNode *node)
{
	const LjInput *input = &node->sides[LJ_MAIN];
	LjNode *child = (LjNode *) input->child;
	LjLink *links;

	if (!IsA(child, CustomScanState) || child->state.methods != node->state.methods ||
		!child->direct || child->plan.arms != NIL || input->ncolumns > LJ_MAX_BORROWED)
		return;
	links = palloc(input->ncolumns * sizeof(LjLink));
	for (int i = 0; i < input->ncolumns; i++)
		if (!find_link(child, input->attnos[i], &links[i]))
			return;
	node->links = links;
	child->follower = node;
}

/* Which main column of a lower node of its chain one of a node's own is, or -1. */
int
lj_chain_origin(const LjNode *node, int column, const LjNode *lower)
{
	for (; node != lower; node = (LjNode *) node->sides[LJ_MAIN].child)
	{
		if (node->links[column].side != LJ_MAIN)
			return -1;
		column = node->links[column].column;
	}
	return column;
}

/* Lists the chunk's next rows of the join: their positions, and their matches or NULL. */
static int
pick_rows(const LjNode *child, LjChunk *chunk, int most, int *positions,
		  const LjRow **matches)
{
	bool keeps_unmatched = lj_keeps_unmatched(child);
	bool keeps_matched = child->plan.join_type != JOIN_ANTI;
	int position = chunk->position;
	int count = 0;

	/* Such values will be copied, and the size of the chunk is no bound on theirs. */
	if (chunk->partly_borrowed != chunk->borrowed)
		most = 1;
	for (; position < chunk->ready && count < most; position++)
	{
		LjRef group = chunk->groups[position];

		positions[count] = position;
		matches[count] =
			group > LJ_MAX_MARK ? lj_table_resident(child->table, group) : NULL;
		if (group == LJ_NO_ROW)
			count += keeps_unmatched;
		else if (group > LJ_MAX_MARK && matches[count]->next == group)
			count += keeps_matched;
		else
			break;
	}
	chunk->position = position;
	return count;
}

/* Returns the columns whose values stay good for the rest of the scan. */
static uint64
move_columns(const LjNode *node, const LjChunk *chunk, const int *positions,
			 const LjRow **matches, LjRows rows)
{
	const LjNode *child = (LjNode *) node->sides[LJ_MAIN].child;
	const LjLayout *layout = child->sides[LJ_LOOKUP].layout;
	Size from_stride = child->sides[LJ_MAIN].ncolumns;
	Size stride = node->sides[LJ_MAIN].ncolumns;
	uint64 borrowed = 0;

	for (Size to = 0; to < stride; to++)
	{
		int from = node->links[to].column;

		if (node->links[to].side == LJ_MAIN)
		{
			borrowed |= (from < LJ_MAX_BORROWED ? chunk->borrowed >> from & 1 : 0) << to;
			for (Size i = 0; i < rows.count; i++)
			{
				rows.values[i * stride + to] =
					chunk->values[positions[i] * from_stride + from];
				rows.nulls[i * stride + to] =
					chunk->nulls[positions[i] * from_stride + from];
			}
			continue;
		}
		borrowed |= (uint64) child->table_lasts << to;
		for (Size i = 0; i < rows.count; i++)
		{
			const LjRow *row = matches[i];

			rows.values[i * stride + to] =
				row ? lj_row_value(layout, row, from) : (Datum) 0;
			rows.nulls[i * stride + to] = !row || lj_row_is_null(layout, row, from);
		}
	}
	return borrowed;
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
	int most = rows.count;
	int positions[LJ_PROBE_BATCH];
	const LjRow *matches[LJ_PROBE_BATCH];

	if (!child->started || child->joining || queue->passing || state->chgParam != NULL)
		return 0;

	/* Wide values that have to be copied had better come one at a time. */
	if (!child->table_lasts && !child->sides[LJ_LOOKUP].layout->bounded)
		return 0;
	if (state->instrument != NULL)
		InstrStartNode(state->instrument);
	do
	{
		CHECK_FOR_INTERRUPTS();
		rows.count = 0;
		if ((queue->head == NULL || queue->head->position == queue->head->ready) &&
			!lj_node_advance(child))
			rows.count = -1;
		else if (!queue->passing)
			rows.count = pick_rows(child, queue->head, most, positions, matches);
	} while (rows.count == 0 && !queue->passing &&
			 queue->head->position == queue->head->ready);
	if (rows.count > 0)
		*borrowed &= move_columns(node, queue->head, positions, matches, rows);
	if (state->instrument != NULL)
		InstrStopNode(state->instrument, Max(rows.count, 0));
	return rows.count;
}
