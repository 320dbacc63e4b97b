/*
 * sift_main.c
 *		Has the main side's scan drop the rows that a join with few keys would drop.
 *
 * In a chain, that is the scan at the bottom.  The joins in between only move columns, so
 * all that they would make of such a row has its key, and would be dropped in the end.
 * Thus the most selective lookup goes first, whatever order the planner has chosen.
 */
#include "postgres.h"

#include "join/exec/node.h"

/* A sieve takes this part of the memory at most. */
#define SIEVE_SHARE 16

/* The join that reads a table's pages, if this one's main keys are a column of those. */
static LjNode *
find_scanner(LjNode *node)
{
	LjNode *lowest = node;

	while (lowest->links != NULL)
		lowest = (LjNode *) lowest->sides[LJ_MAIN].child;
	return lj_input_has_pages(&lowest->sides[LJ_MAIN]) &&
				   lj_chain_origin(node, 0, lowest) >= 0
			   ? lowest
			   : NULL;
}

static void
start_sieve(LjNode *node, double keys)
{
	const LjNode *scanner;

	if (node->key->ncolumns != 1 || node->plan.arms != NIL || lj_keeps_unmatched(node) ||
		node->queue.ended || (scanner = find_scanner(node)) == NULL ||
		scanner->sides[LJ_MAIN].child->plan->plan_rows < LJ_SIEVE_LEAST_ROWS)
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
	LjNode *scanner;

	if (node->sieve.bits == NULL && table != NULL)
		make_sieve_of(node, table);
	if (node->sieve.bits == NULL)
		return;
	scanner = find_scanner(node);
	lj_sieve_stack(&node->sieve, &scanner->sides[LJ_MAIN].sieves,
				   lj_chain_origin(node, 0, scanner), &node->report.rows_sifted[LJ_MAIN]);
}
