/*
 * sift_main.c
 *		Has the main side's scan drop the rows that a join with few keys would drop.
 *
 * In a chain, that is the scan at the bottom, which so gets the sieves of several joins.
 * Thus the most selective lookup goes first, whatever order the planner has chosen.
 */
#include "postgres.h"

#include "join/exec/node.h"

/* A sieve takes this part of the memory at most. */
#define SIEVE_SHARE 16

/* Adding a key takes about as long as the sieve saves on so many rows. */
#define ROWS_PER_KEY 2

/* Where it spares a row only some fixed columns and a direct index, few may pass. */
#define CHEAP_ROWS_SHARE 0.2

static void
start_sieve(LjNode *node, double keys)
{
	LjInput *scan = lj_chain_key_input(node, NULL);

	if (node->key->ncolumns != 1 || lj_keeps_unmatched(node) || node->queue.ended ||
		scan == NULL ||
		lj_rows_for_cost(scan->child->plan->total_cost) <
			Max(LJ_SIEVE_LEAST_ROWS, ROWS_PER_KEY * keys) ||
		lj_chain_may_hide_rows(node) || !lj_input_can_sift(scan))
		return;
	lj_sieve_start(&node->sieve, &node->memory, node->memory_limit / SIEVE_SHARE,
				   node->key, LJ_LOOKUP, keys);
}

/* Before a load, which must add each key to the node's sieve while that has bits. */
void
lj_sift_prepare(LjNode *node)
{
	start_sieve(node, node->sides[LJ_LOOKUP].child->plan->plan_rows);
}

/* For a table that was built by many, or whose size was misjudged. */
static void
make_sieve_of(LjNode *node, LjTable *table)
{
	uint64 position = 0;
	LjRef group;

	start_sieve(node, (double) table->nrows);
	while (node->sieve.bits != NULL &&
		   (group = lj_table_next_group(table, &position)) != LJ_NO_ROW)
		lj_sieve_add(&node->sieve,
					 lj_row_value(table->layout, lj_table_resident(table, group), 0));
}

/*
 * After a load.  The table is NULL unless it has all the rows in memory.  This lasts
 * until lj_sieve_end().
 */
void
lj_sift_main_side(LjNode *node, LjTable *table)
{
	LjInput *scan;
	int column;

	if (node->sieve.bits == NULL && table != NULL)
		make_sieve_of(node, table);
	if (node->sieve.bits == NULL)
		return;
	scan = lj_chain_key_input(node, &column);
	if (table != NULL && table->index.direct != NULL && node->chain.columns == NULL &&
		scan->filters == NIL && scan->layout->by_value)
		node->sieve.most_share = CHEAP_ROWS_SHARE;
	lj_input_sift(scan, &node->sieve, column, &node->report.rows_sifted[LJ_MAIN]);
}
