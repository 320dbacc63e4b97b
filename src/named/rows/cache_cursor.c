/*
 * cache_cursor.c
 *		Lets a scan return a key's rows from where they lie in a cache.
 *
 * EXISTS and LIMIT take few of them, so they are not copied until they have to be: before
 * the cache next changes.  Dropping a cache must not fail, so it copies nothing, and
 * leaves its memory to the last scan that has a cursor in it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "named/rows/cache_cursor.h"

/* Starts after a row.  The holding is NULL if the table is the scan's own. */
void
lj_cursor_begin(LjCacheCursor *cursor, LjHolding *holding, LjTable *table, LjRef previous)
{
	Assert(cursor->holding == NULL);
	cursor->table = table;
	cursor->generation = table->generation;
	cursor->next = lj_row_next(lj_table_row(table, previous));
	if (holding == NULL || cursor->next == LJ_NO_ROW)
		return;
	cursor->holding = holding;
	dlist_push_head(&holding->cursors, &cursor->link);
}

/* Returns NULL after the last.  The row is good until the lookup is next used. */
const LjRow *
lj_cursor_next(LjCacheCursor *cursor)
{
	const LjRow *row;

	if (cursor->next == LJ_NO_ROW)
		return NULL;
	if (cursor->generation != cursor->table->generation)
		elog(ERROR, "the rows of a lookup have moved under a scan");
	row = lj_table_row(cursor->table, cursor->next);
	cursor->next = lj_row_next(row);
	return row;
}

static bool
has_heir(LjHolding *holding, MemoryContext memory)
{
	dlist_iter iter;

	dlist_foreach(iter, &holding->cursors)
	{
		if (dlist_container(LjCacheCursor, link, iter.cur)->inherited == memory)
			return true;
	}
	return false;
}

/* It cannot fail. */
void
lj_cursor_end(LjCacheCursor *cursor)
{
	cursor->next = LJ_NO_ROW;
	if (cursor->holding == NULL)
		return;
	dlist_delete(&cursor->link);
	if (cursor->inherited != NULL && !has_heir(cursor->holding, cursor->inherited))
		MemoryContextDelete(cursor->inherited);
	cursor->holding = NULL;
	cursor->inherited = NULL;
}

/* After an error the cursor is as it was. */
static void
copy_out(LjCacheCursor *cursor)
{
	LjCacheCursor rest = *cursor;
	LjStash *stash = lj_shape_renew_answer(&cursor->lookup->shape, cursor->own->parent,
										   &cursor->own->engine.answer);
	LjTable *answer = stash->table;
	const LjRow *row;

	while ((row = lj_cursor_next(&rest)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		lj_stash_add_row(stash, row);
	}
	lj_table_index(answer);
	lj_cursor_end(cursor);
	cursor->table = answer;
	cursor->generation = answer->generation;
	cursor->next = lj_table_scan(answer, LJ_NO_ROW);
}

/* Call it before a cache gains or loses rows. */
void
lj_cursors_copy_out(LjHolding *holding)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &holding->cursors)
	{
		LjCacheCursor *cursor = dlist_container(LjCacheCursor, link, iter.cur);

		if (cursor->inherited == NULL)
			copy_out(cursor);
	}
}

/* For a cache that is being dropped.  Returns whether its memory has found an heir. */
bool
lj_cursors_inherit(LjHolding *holding)
{
	dlist_iter iter;

	dlist_foreach(iter, &holding->cursors)
	{
		LjCacheCursor *cursor = dlist_container(LjCacheCursor, link, iter.cur);

		if (cursor->inherited == NULL)
			cursor->inherited = holding->cache_memory.context;
	}
	return has_heir(holding, holding->cache_memory.context);
}
