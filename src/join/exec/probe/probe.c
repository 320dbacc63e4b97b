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
	bool expected =
		!node->run.may_stop && node->sides[LJ_MAIN].child->plan->plan_rows >=
								   EXPECTED_PROBES_PER_ENTRY * (double) entries;

	return table->index.direct != NULL && lj_index_is_current(table) &&
		   table->bytes > LJ_CACHED_BYTES &&
		   node->probed.probes >= entries / (expected ? CONFIRMING_SHARE : 1);
}

/*
 * Returns an empty array for the lookup columns of a join that only moves them, or NULL.
 * A by-reference value would still be read from its row, with nothing loaded ahead.
 */
LjDense *
lj_probe_create_dense(LjNode *node, const LjTable *table)
{
	const LjInput *input = &node->sides[LJ_LOOKUP];
	int *columns = palloc(input->nmoves * sizeof(int));
	bool suits =
		node->output.direct && node->plan.arms == NIL && lj_key_is_integer(table->key);
	LjDense *dense;

	for (int i = 0; i < input->nmoves; i++)
	{
		columns[i] = input->moves[i].from;
		suits &= table->layout->columns[columns[i]].cell != LJ_CELL_OFFSET;
	}
	dense = suits ? lj_dense_create(table, &node->memory, columns, input->nmoves) : NULL;
	pfree(columns);
	return dense;
}

static void
make_copy(LjNode *node, LjTable *table)
{
	LjDense *dense = lj_probe_create_dense(node, table);

	if (dense != NULL && lj_dense_copy(dense, table))
		node->probed.dense = dense;
	else if (dense != NULL)
		lj_dense_destroy(dense);
	node->probed.tried_dense = true;
}

/* The table must stay as it is until lj_probe_forget(). */
void
lj_probe_chunk(LjNode *node, LjTable *table, LjChunk *chunk)
{
	int stride = node->sides[LJ_MAIN].ncolumns;
	Size start = (Size) chunk->position * stride;
	int count = chunk->count - chunk->position;

	Assert(table->pager == NULL);
	if (!node->probed.tried_dense && copy_pays(node, table))
		make_copy(node, table);
	node->probed.probes += count;
	chunk->dense = node->probed.dense;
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
	if (node->probed.dense != NULL)
		lj_dense_destroy(node->probed.dense);
	node->probed.dense = NULL;
	node->probed.probes = 0;
	node->probed.tried_dense = false;
}
