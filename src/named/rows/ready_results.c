/*
 * ready_results.c
 *		Ready-made results of get(), for a small store that cannot change.
 *
 * Where the rows are in the processor's cache, forming the result is most of a call.  So
 * once a store has answered more calls than it has rows, it gets a second table, from key
 * to row value.  That leaves out the keys with several rows, and whatever does not fit in
 * the store's memory limit.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/memutils.h"

#include "named/rows/ready_results.h"

#define MAX_STORE_BYTES ((uint64) 4 * 1024 * 1024)
#define MAX_SHARED_BYTES ((uint64) 128 * 1024) /* since each connection has its own */
#define MIN_GETS 100

/* The key's columns, and then the row value. */
static LjTable *
create_results(LjStore *store)
{
	MemoryContext old = MemoryContextSwitchTo(store->context);
	LjLayout *layout = lj_key_layout(store->shape->key, LJ_LOOKUP, 1, RECORDOID);

	MemoryContextSwitchTo(old);
	return lj_table_create(&store->memory, store->shape->key, LJ_LOOKUP, layout);
}

/* Returns false if memory is full. */
static bool
add_result(LjTable *results, const LjShape *shape, const LjRow *row)
{
	TupleDesc desc = shape->definition.attributes;
	int nkeys = shape->definition.nkeys;
	Datum *attributes = palloc(desc->natts * sizeof(Datum));
	bool *attribute_nulls = palloc(desc->natts * sizeof(bool));
	Datum values[LJ_MAX_KEY_COLUMNS + 1];
	bool nulls[LJ_MAX_KEY_COLUMNS + 1];

	lj_shape_to_attributes(shape, shape->layout, row, attributes, attribute_nulls);
	lj_row_deform(shape->layout, row, nkeys, values, nulls);
	values[nkeys] = HeapTupleGetDatum(heap_form_tuple(desc, attributes, attribute_nulls));
	nulls[nkeys] = false;
	return lj_table_append(results, values, nulls) != LJ_NO_ROW;
}

static LjTable *
make_results(LjStore *store)
{
	LjTable *table = store->rows.table;
	LjTable *results = create_results(store);
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin row",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(scratch);

	lj_table_index(table);
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
	{
		const LjRow *row = lj_table_resident(table, ref);

		if (row->next == ref && !add_result(results, store->shape, row))
			break;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	lj_table_index_complete(results);
	return results;
}

/* Counts a call that had no results to look in, and makes them when they are due. */
void
lj_results_count_get(LjStore *store)
{
	const LjTable *table = store->rows.table;

	if (++store->gets == table->nrows + MIN_GETS && !store->versioned &&
		store->shape->definition.start < 0 && table->pager == NULL &&
		table->bytes <= Min(store->image != NULL ? MAX_SHARED_BYTES : MAX_STORE_BYTES,
							lj_memory_room(&store->memory) / 2))
		store->results = make_results(store);
}
