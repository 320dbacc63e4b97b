/*
 * changes.c
 *		Loads a store from an older one, and the rows whose "changed_at" has grown since.
 *
 * Where a key has one row, a changed row replaces it.  Where it may have several, nothing
 * tells which of them has changed, so the key is asked for again.
 *
 * That misses a deletion, and a change that commits with an old value.  A count of the
 * source shows most of those, and then the whole source is read.  So it is every hour.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tstoreReceiver.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_oper.h"
#include "port/pg_bitutils.h"
#include "tcop/tcopprot.h"
#include "utils/datum.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "compat.h"
#include "named/catalog/source_query.h"
#include "named/rows/load.h"

/* The part of the memory limit beyond which the changed rows go to a file. */
#define CHANGES_SHARE 4

#define BITS_PER_CHANGE 32
#define MAX_BITS (1 << 20)

#define WHOLE_RELOAD_INTERVAL USECS_PER_HOUR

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

static NullableDatum
now_as(Oid type)
{
	Datum now = TimestampTzGetDatum(GetCurrentTimestamp());

	if (type == DATEOID)
		return (NullableDatum){DirectFunctionCall1(timestamptz_date, now)};
	if (type == TIMESTAMPOID)
		return (NullableDatum){DirectFunctionCall1(timestamptz_timestamp, now)};
	return (NullableDatum){now, type != TIMESTAMPTZOID};
}

/* Starts from the value of an earlier store, if there is one. */
void
lj_highest_init(LjHighest *highest, const LjDefinition *definition,
				const LjStore *previous)
{
	TypeCacheEntry *type = lookup_type_cache(changed_type(definition), TYPECACHE_LT_OPR);

	*highest =
		(LjHighest){{CurrentMemoryContext}, type->typlen,	  type->typbyval,
					{.isnull = true},		{.isnull = true}, now_as(type->type_id)};
	PrepareSortSupportFromOrderingOp(type->lt_opr, &highest->order);
	if (previous != NULL && previous->highest != NULL)
	{
		char *cursor = previous->highest;

		highest->value.value = datumRestore(&cursor, &highest->value.isnull);
		cursor = previous->highest;
		highest->before.value = datumRestore(&cursor, &highest->before.isnull);
	}
}

static inline bool
exceeds(LjHighest *highest, Datum value, NullableDatum bound)
{
	return !bound.isnull &&
		   ApplySortComparator(value, false, bound.value, false, &highest->order) > 0;
}

void
lj_highest_see(LjHighest *highest, Datum value)
{
	MemoryContext old;

	highest->newer += exceeds(highest, value, highest->before);
	if ((!highest->value.isnull && !exceeds(highest, value, highest->value)) ||
		exceeds(highest, value, highest->now))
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

/* The bound is worked out here, as no wrapper sends a sum that needs a time zone. */
static LjSource *
make_source_since(LjNamed *lookup, Datum highest)
{
	const LjDefinition *definition = &lookup->shape.definition;
	Query *query = lj_build_source_query(definition, false);
	Expr *column =
		list_nth_node(TargetEntry, query->targetList, definition->changed)->expr;
	Expr *bound = operation("-", constant(changed_type(definition), highest),
							(Node *) definition->changed_lag);
	NullTest *unset = makeNode(NullTest);

	bound = evaluate_expr(bound, exprType((Node *) bound), -1, InvalidOid);
	unset->arg = copyObject(column);
	unset->nulltesttype = IS_NULL;
	unset->location = -1;
	query->jointree->quals = (Node *) make_orclause(
		list_make2(operation(">=", (Node *) copyObject(column), (Node *) bound), unset));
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

	if (isnull || GetCurrentTimestamp() - previous->whole_at >= WHOLE_RELOAD_INTERVAL)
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
		lj_once_add_row(&store->rows, row);
	}
}

/*
 * As the reader, gives an empty store the rows of the keys that have changed, through its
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
		lj_table_reset(store->rows.table);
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
	if ((table = lj_table_patch(previous->rows.table, changes, (*store)->rows.table)) ==
		NULL)
		return false;
	(*store)->rows.table = table;
	(*store)->history.live = (LjCensus){table->nrows, table->bytes};
	return true;
}

/*
 * Finishes such a store with the other keys' rows.  If it may, it borrows those from the
 * previous store's image, and is then fit only to be flattened.
 */
void
lj_add_unchanged(LjStore **store, LjStore *previous, LjTable *changes, bool may_borrow)
{
	if (may_borrow && patch(store, previous, changes))
		return;
	copy_unchanged(*store, previous->rows.table, changes);
	(*store)->prefix_lengths |= previous->prefix_lengths;
	lj_store_finish_load(store);
}

static uint64
count_source(const LjDefinition *definition, Snapshot snapshot)
{
	const char *text = "lookupjoin count";
	Tuplestorestate *result = tuplestore_begin_heap(false, false, work_mem);
	DestReceiver *receiver = CreateDestReceiver(DestTuplestore);
	QueryDesc *run =
		CreateQueryDesc(pg_plan_query(lj_build_count_query(definition), text, 0, NULL),
						text, snapshot, InvalidSnapshot, receiver, NULL, NULL, 0);
	TupleTableSlot *slot;
	uint64 count;
	bool isnull;

	SetTuplestoreDestReceiverParams(receiver, result, CurrentMemoryContext, false, NULL,
									NULL);
	ExecutorStart(run, 0);
	lj_executor_run(run, 0);
	slot = MakeSingleTupleTableSlot(run->tupDesc, &TTSOpsMinimalTuple);
	tuplestore_gettupleslot(result, true, false, slot);
	count = DatumGetInt64(slot_getattr(slot, 1, &isnull));
	ExecDropSingleTupleTableSlot(slot);
	ExecutorFinish(run);
	ExecutorEnd(run);
	FreeQueryDesc(run);
	tuplestore_end(result);
	return count;
}

/*
 * Has the source as many rows as a store that was made of changes stands for?  Where rows
 * displace others, either as many are displaced as before, or every change has added a
 * row.
 */
bool
lj_count_agrees(LjStore *store, const LjStore *previous, const LjHighest *highest,
				Snapshot snapshot)
{
	const LjDefinition *definition = &store->shape->definition;
	LjOnDuplicate policy = definition->options.on_duplicate;
	uint64 count = store->source_rows = count_source(definition, snapshot);

	store->whole_at = previous->whole_at;
	return count - store->history.live.rows ==
			   previous->source_rows - previous->history.live.rows ||
		   ((policy == LJ_DUPLICATE_FIRST || policy == LJ_DUPLICATE_LAST) &&
			count == previous->source_rows + highest->newer);
}
