/*
 * stash.c
 *		Lookup rows that are put aside to be read in order.
 *
 * A stash is a table that is never searched.  It takes a little of the node's memory, and
 * beyond that goes to a file.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "join/stash.h"

#define MEMORY_SHARE 16

struct LjStash
{
	LjNode *node;
	LjMemory memory;
	LjTable *table;
	LjRef position;
	Datum *values;
	bool *nulls;
};

LjStash *
lj_stash_create(LjNode *node)
{
	const LjLayout *layout = node->sides[LJ_LOOKUP].layout;
	LjMemory memory;
	LjStash *stash;

	lj_memory_init(&memory, node->memory.context,
				   Max(node->memory_limit / MEMORY_SHARE, BLCKSZ), false);
	stash = MemoryContextAllocZero(memory.context, sizeof(LjStash));
	stash->node = node;
	stash->memory = memory;
	stash->table = lj_table_create(&stash->memory, node->key, LJ_LOOKUP, layout);
	stash->values = MemoryContextAlloc(memory.context, layout->ncolumns * sizeof(Datum));
	stash->nulls = MemoryContextAlloc(memory.context, layout->ncolumns * sizeof(bool));
	return stash;
}

void
lj_stash_destroy(LjStash *stash)
{
	lj_report_disk(stash->node, lj_table_disk_bytes(stash->table));
	lj_table_destroy(stash->table);
	MemoryContextDelete(stash->memory.context);
}

void
lj_stash_add(LjStash *stash, const Datum *values, const bool *nulls)
{
	while (lj_table_append(stash->table, values, nulls) == LJ_NO_ROW)
	{
		ResourceOwner owner = CurrentResourceOwner;

		/* The file must last as long as the node, whichever statement is running. */
		CurrentResourceOwner = stash->node->owner;
		lj_table_page(stash->table, 0);
		CurrentResourceOwner = owner;
	}
}

/*
 * Gets the next row, which is good until the next call.  After the last, it starts over.
 */
bool
lj_stash_next(LjStash *stash, Datum **values, bool **nulls)
{
	const LjLayout *layout = stash->table->layout;

	stash->position = lj_table_scan(stash->table, stash->position);
	if (stash->position == LJ_NO_ROW)
		return false;
	lj_row_deform(layout, lj_table_row(stash->table, stash->position), layout->ncolumns,
				  stash->values, stash->nulls);
	*values = stash->values;
	*nulls = stash->nulls;
	return true;
}
