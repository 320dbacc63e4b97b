/*
 * probe.c
 *		Finds a chunk's matches in a table that holds all of the lookup side.
 *
 * If many more main rows come than a table with dense keys has, a join that only moves
 * by-value columns makes itself a copy of those, and probes that: see store/dense.c.
 */
#include "postgres.h"

#include "join/exec/node.h"

/* A copy takes as long to make as it saves in one probe for each entry. */
#define EXPECTED_PROBES_PER_ENTRY 2

/* No estimate is trusted before this part of that many have been made. */
#define CONFIRMING_SHARE 32

static bool
copy_pays(const LjNode *node, const LjTable *table)
{
	uint64 entries = table->index.size;
	bool expected = !node->may_stop && node->sides[LJ_MAIN].child->plan->plan_rows >=
										   EXPECTED_PROBES_PER_ENTRY * (double) entries;

	return node->direct && node->plan.arms == NIL && table->index.direct != NULL &&
		   lj_index_is_current(table) && table->bytes > LJ_CACHED_BYTES &&
		   node->copy.probes >= entries / (expected ? CONFIRMING_SHARE : 1);
}

/* A by-reference value would still be read from its row, with nothing loaded ahead. */
static void
make_copy(LjNode *node, LjTable *table)
{
	const LjInput *input = &node->sides[LJ_LOOKUP];
	int *columns = palloc(input->nmoves * sizeof(int));
	bool by_value = true;

	for (int i = 0; i < input->nmoves; i++)
	{
		columns[i] = input->moves[i].from;
		by_value &= table->layout->columns[columns[i]].cell != LJ_CELL_OFFSET;
	}
	if (by_value)
		node->copy.dense = lj_dense_create(&node->memory, table, columns, input->nmoves);
	node->copy.was_tried = true;
	pfree(columns);
}

/* The table must stay as it is until lj_probe_forget(). */
void
lj_probe_chunk(LjNode *node, LjTable *table, LjChunk *chunk)
{
	int stride = node->sides[LJ_MAIN].ncolumns;
	Size start = (Size) chunk->position * stride;
	int count = chunk->count - chunk->position;

	if (!node->copy.was_tried && copy_pays(node, table))
		make_copy(node, table);
	node->copy.probes += count;
	chunk->dense = node->copy.dense;
	if (chunk->dense != NULL)
		lj_dense_find_many(chunk->dense, &chunk->values[start], &chunk->nulls[start],
						   stride, count, &chunk->groups[chunk->position]);
	else
		lj_table_find_many(table, &chunk->values[start], &chunk->nulls[start], stride,
						   count, &chunk->groups[chunk->position]);
}

/* No chunk may have rows left that were probed before. */
void
lj_probe_forget(LjNode *node)
{
	if (node->copy.dense != NULL)
		lj_dense_destroy(node->copy.dense);
	node->copy = (LjNarrowCopy){0};
}
