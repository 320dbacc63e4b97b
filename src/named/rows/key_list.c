/*
 * key_list.c
 *		Distinct keys of a named lookup, to be probed for one after another.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "named/rows/key_list.h"

/* The part of the lookup's memory limit beyond which the keys go to a file. */
#define KEYS_SHARE 4

/* It goes with the current memory context. */
LjKeyList *
lj_key_list_create(const LjShape *shape)
{
	LjKeyList *keys = palloc0(sizeof(LjKeyList));

	keys->stash = lj_stash_create(
		CurrentMemoryContext, lj_shape_memory_limit(shape) / KEYS_SHARE, NULL, shape->key,
		LJ_LOOKUP, lj_key_layout(shape->key, LJ_LOOKUP, 0, InvalidOid));
	keys->table = keys->stash->table;
	keys->copy.context = CurrentMemoryContext;
	return keys;
}

void
lj_key_list_reset(LjKeyList *keys)
{
	lj_table_reset(keys->table);
	keys->current = LJ_NO_ROW;
}

/* Adds a key that is not void, unless it is there. */
void
lj_key_list_add(LjKeyList *keys, const LjProbe *probe)
{
	Assert(!lj_key_is_void(keys->table->key, probe->nulls));
	CHECK_FOR_INTERRUPTS();
	if (lj_table_find(keys->table, LJ_LOOKUP, probe->values, probe->nulls) == LJ_NO_ROW)
		lj_stash_add(keys->stash, probe->values, probe->nulls);
}

/* Is the key of a lookup's row there? */
bool
lj_key_list_has(LjKeyList *keys, const LjLayout *layout, const LjRow *row)
{
	LjProbe probe;

	lj_row_deform(layout, row, keys->table->layout->ncolumns, probe.values, probe.nulls);
	return !lj_key_is_void(keys->table->key, probe.nulls) &&
		   lj_table_find(keys->table, LJ_LOOKUP, probe.values, probe.nulls) != LJ_NO_ROW;
}

static bool
read_key(LjKeyList *keys, LjRef ref, LjProbe *probe)
{
	const LjLayout *layout = keys->table->layout;

	if (ref != LJ_NO_ROW)
		lj_row_deform(layout, lj_table_row(keys->table, ref), layout->ncolumns,
					  probe->values, probe->nulls);
	return ref != LJ_NO_ROW;
}

void
lj_key_list_add_all(LjKeyList *keys, LjKeyList *others)
{
	LjRef ref = LJ_NO_ROW;
	LjProbe probe;

	while (read_key(others, ref = lj_table_scan(others->table, ref), &probe))
		lj_key_list_add(keys, &probe);
}

/* Moves on to the next key, which stays good while others are looked at. */
bool
lj_key_list_next(LjKeyList *keys, LjProbe *probe)
{
	const LjLayout *layout = keys->table->layout;

	if (keys->current == keys->table->newest)
		return false;
	keys->current = lj_table_scan(keys->table, keys->current);
	read_key(keys, keys->current, probe);
	if (keys->table->pager != NULL)
		lj_row_deform(
			layout, lj_row_buffer_form(&keys->copy, layout, probe->values, probe->nulls),
			layout->ncolumns, probe->values, probe->nulls);
	return true;
}

/* An LjProducer of the keys after the current one.  Its argument is the list. */
void
lj_key_list_each_coming(void *arg, LjConsumer consume, void *consume_arg)
{
	LjKeyList *keys = arg;
	LjRef ref = keys->current;
	LjProbe probe;

	while (read_key(keys, ref = lj_table_scan(keys->table, ref), &probe) &&
		   consume(consume_arg, probe.values, probe.nulls))
		;
}
