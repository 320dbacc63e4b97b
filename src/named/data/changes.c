/*
 * changes.c
 *		Loads a store from an older one, and the rows whose "changed_at" has grown since.
 *
 * Where a key has one row, a changed row replaces it.  Where it may have several, nothing
 * tells which of them has changed, so the key is asked for again.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_oper.h"
#include "port/pg_bitutils.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "named/catalog/source_query.h"
#include "named/data/load.h"

/* The part of the memory limit beyond which the changed rows go to a file. */
#define CHANGES_SHARE 4

#define BITS_PER_CHANGE 32
#define MAX_BITS (1 << 20)

static Node *
constant(Oid type, Datum value)
{
	return (Node *) makeConst(type, -1, InvalidOid, get_typlen(type), value, false,
							  get_typbyval(type));
}

static Expr *
operation(const char *name, Node *left, Node *right)
{
	return make_op(make_parsestate(NULL),
				   list_make2(makeString("pg_catalog"), makeString(pstrdup(name))), left,
				   right, NULL, -1);
}

static Oid
changed_type(const LjDefinition *definition)
{
	return getBaseType(lj_column(definition, definition->changed)->atttypid);
}

/* Starts from the value of an earlier store, if there is one. */
void
lj_highest_init(LjHighest *highest, const LjDefinition *definition,
				const LjStore *previous)
{
	TypeCacheEntry *type = lookup_type_cache(changed_type(definition), TYPECACHE_LT_OPR);

	*highest = (LjHighest){
		{CurrentMemoryContext}, type->typlen, type->typbyval, {.isnull = true}};
	PrepareSortSupportFromOrderingOp(type->lt_opr, &highest->order);
	if (previous != NULL && previous->highest != NULL)
	{
		char *cursor = previous->highest;

		highest->value.value = datumRestore(&cursor, &highest->value.isnull);
	}
}

void
lj_highest_see(LjHighest *highest, Datum value)
{
	MemoryContext old;

	if (!highest->value.isnull && ApplySortComparator(value, false, highest->value.value,
													  false, &highest->order) <= 0)
		return;
	if (!highest->value.isnull && !highest->by_value)
		pfree(DatumGetPointer(highest->value.value));
	old = MemoryContextSwitchTo(highest->order.ssup_cxt);
	highest->value =
		(NullableDatum){datumCopy(value, highest->by_value, highest->length)};
	MemoryContextSwitchTo(old);
}

void
lj_highest_save(const LjHighest *highest, LjStore *store)
{
	NullableDatum value = highest->value;
	char *cursor;

	store->highest_bytes =
		datumEstimateSpace(value.value, value.isnull, highest->by_value, highest->length);
	store->highest = cursor = MemoryContextAlloc(store->context, store->highest_bytes);
	datumSerialize(value.value, value.isnull, highest->by_value, highest->length,
				   &cursor);
}

/*
 * The bound is worked out here, since a wrapper sends no sum that depends on a time zone.
 */
static LjSource *
make_source_since(LjNamed *lookup, Datum highest)
{
	const LjDefinition *definition = &lookup->shape.definition;
	Query *query = lj_build_source_query(definition, false);
	Expr *column =
		list_nth_node(TargetEntry, query->targetList, definition->changed)->expr;
	Expr *bound = operation("-", constant(changed_type(definition), highest),
							(Node *) definition->changed_lag);

	bound = evaluate_expr(bound, exprType((Node *) bound), -1, InvalidOid);
	query->jointree->quals =
		(Node *) operation(">=", (Node *) copyObject(column), (Node *) bound);
	return lj_origin_make_source(lookup, lookup->shape.key, query);
}

/* No row can be found again by a void key, so that ends the request. */
static bool
stash_change(void *arg, Datum *values, bool *nulls)
{
	LjStash **changes = arg;

	if (lj_key_is_void((*changes)->table->key, nulls))
		*changes = NULL;
	else
		lj_stash_add(*changes, values, nulls);
	return *changes != NULL;
}

static LjStash *
read_changes(LjNamed *lookup, LjStore *previous, Snapshot snapshot)
{
	const LjShape *shape = &lookup->shape;
	char *cursor = previous->highest;
	bool isnull;
	Datum highest = datumRestore(&cursor, &isnull);
	LjStash *changes;
	LjRequest *request;

	if (isnull)
		return NULL;
	changes = lj_stash_create(CurrentMemoryContext,
							  lj_shape_memory_limit(shape) / CHANGES_SHARE, NULL,
							  shape->key, LJ_LOOKUP, shape->layout);
	request = lj_request_all(make_source_since(lookup, highest), snapshot);
	lj_request_each(request, stash_change, &changes);
	lj_request_close(request);
	return changes;
}

static inline uint64
hash_row(LjTable *changes, const LjRow *row)
{
	return lj_key_hash_row(changes->key, LJ_LOOKUP, changes->layout, row);
}

/* Most rows are told by a bit, which is far quicker than a search. */
static void
copy_unchanged(LjStore *store, LjTable *previous, LjTable *changes)
{
	uint64 mask =
		pg_nextpower2_64(Min(changes->nrows * BITS_PER_CHANGE + 8, MAX_BITS)) - 1;
	uint8 *bits = palloc0(mask / 8 + 1);
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(changes, ref)) != LJ_NO_ROW;)
	{
		uint64 bit = hash_row(changes, lj_table_row(changes, ref)) & mask;

		bits[bit / 8] |= 1 << bit % 8;
	}
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(previous, ref)) != LJ_NO_ROW;)
	{
		const LjRow *row = lj_table_row(previous, ref);
		uint64 bit = hash_row(changes, row) & mask;

		if (bits[bit / 8] >> bit % 8 & 1)
		{
			lj_row_deform(previous->layout, row, changes->key->ncolumns, values, nulls);
			if (lj_table_find(changes, LJ_LOOKUP, values, nulls) != LJ_NO_ROW)
				continue;
		}
		lj_store_copy_row(store, row);
	}
}

/*
 * As the owner, gives an empty store the rows of the keys that have changed, through its
 * load, and returns a table with those keys.  Returns NULL, with the store empty again,
 * if the whole source has to be read.
 */
LjTable *
lj_load_changes(LjNamed *lookup, LjStore *previous, LjStore *store, LjSource *source,
				Snapshot snapshot, LjLoad *load)
{
	const LjDefinition *definition = &lookup->shape.definition;
	bool by_key = definition->options.on_duplicate != LJ_DUPLICATE_ERROR ||
				  definition->start >= 0 || previous->has_duplicates;
	LjStash *changes = read_changes(lookup, previous, snapshot);
	Datum *values;
	bool *nulls;

	if (changes == NULL)
		return NULL;
	if (by_key && !lj_fetch_and_pass(source, snapshot, changes, false, lj_load_row, load))
	{
		lj_table_reset(store->table);
		return NULL;
	}
	while (!by_key && lj_stash_next(changes, &values, &nulls))
		lj_load_row(load, values, nulls);
	return changes->table;
}

/* Interval trees are built whole, and only all rows tell if a duplicate is left. */
static bool
patch(LjStore **store, LjStore *previous, LjTable *changes)
{
	LjTable *table;

	if (previous->shape->definition.start >= 0 || previous->has_duplicates)
		return false;
	lj_store_finish_load(store);
	if ((table = lj_table_patch(previous->table, changes, (*store)->table)) == NULL)
		return false;
	(*store)->table = table;
	(*store)->history.live = (LjCensus){table->nrows, table->bytes};
	return true;
}

/*
 * Finishes such a store with the other keys' rows.  If it may, it takes those on loan
 * from the previous store's image, and is then fit only to be frozen.
 */
void
lj_add_unchanged(LjStore **store, LjStore *previous, LjTable *changes, bool may_borrow)
{
	if (may_borrow && patch(store, previous, changes))
		return;
	copy_unchanged(*store, previous->table, changes);
	lj_store_finish_load(store);
}
