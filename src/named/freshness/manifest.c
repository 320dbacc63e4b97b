/*
 * manifest.c
 *		Lists the row versions that a store was read from, and compares a table with that.
 *
 * A heap tuple's values never change, and its file, its place there and the transaction
 * that made it name it for good.  So comparing those finds every write, by whatever way
 * it came: with triggers off, by replication, in a prepared transaction, or in recovery.
 * It costs the writers nothing, and the reader a scan that forms no row.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_inherits.h"
#include "parser/parse_relation.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "named/catalog/clean.h"
#include "named/freshness/manifest.h"

/* The entries in a row of the manifest's table. */
#define CHUNK_ENTRIES 256

/* More changes than one for so many rows are too many. */
#define ROWS_PER_CHANGE 16

/* In the order of a scan. */
typedef struct Entry
{
	uint64 place; /* the partition, block and line */
	uint32 maker; /* the transaction, mixed with the file */
	uint32 key_hash;
} Entry;

typedef struct Chunk
{
	int64 header; /* of a varlena, and padding */
	Entry entries[CHUNK_ENTRIES];
} Chunk;

/* A scan of a table and its partitions. */
typedef struct Walk
{
	const LjShape *shape;
	Snapshot snapshot;
	List *members;
	int member;
	Relation relation;
	TableScanDesc scan;
	uint32 file_hash;
	bool has_keys; /* are they in the tuples, in the types of the lookup? */
	AttrNumber key_attributes[LJ_MAX_KEY_COLUMNS];
	MemoryContext scratch; /* for a cleaned key */
	HeapTuple tuple;
	Entry entry; /* of that tuple, without its key */
} Walk;

typedef struct Reader
{
	LjTable *table;
	LjRef ref;
	int count;
	int position;
	Chunk chunk;
} Reader;

static Walk
start_walk(const LjStore *store, Oid table, Snapshot snapshot)
{
	return (Walk){store->shape,
				  snapshot,
				  find_all_inheritors(table, AccessShareLock, NULL),
				  -1,
				  .has_keys = store->shape->definition.nkeys > 0,
				  .scratch = lj_memory_context(CurrentMemoryContext)};
}

static void
find_keys(Walk *walk)
{
	const LjDefinition *definition = &walk->shape->definition;

	for (int i = 0; i < definition->nkeys && walk->has_keys; i++)
	{
		Form_pg_attribute own = lj_column(definition, i);
		int attnum = attnameAttNum(walk->relation, NameStr(own->attname), false);
		Form_pg_attribute source =
			attnum > 0 ? TupleDescAttr(RelationGetDescr(walk->relation), attnum - 1)
					   : NULL;

		walk->key_attributes[i] = (AttrNumber) attnum;
		walk->has_keys =
			source != NULL && source->atttypid == own->atttypid &&
			(!source->attgenerated || source->attgenerated == ATTRIBUTE_GENERATED_STORED);
	}
}

static void
close_member(Walk *walk)
{
	if (walk->scan != NULL)
		table_endscan(walk->scan);
	if (walk->relation != NULL)
		table_close(walk->relation, NoLock);
	walk->scan = NULL;
	walk->relation = NULL;
}

static bool
open_next_member(Walk *walk)
{
	close_member(walk);
	if (++walk->member >= list_length(walk->members))
		return false;
	walk->relation = table_open(list_nth_oid(walk->members, walk->member), NoLock);
	if (!RELKIND_HAS_STORAGE(walk->relation->rd_rel->relkind))
		return true;
	walk->scan =
		table_beginscan_strat(walk->relation, walk->snapshot, 0, NULL, true, false);
	walk->file_hash = lj_hash_integer(walk->relation->rd_rel->relfilenode);
	find_keys(walk);
	return true;
}

static inline bool
walk_on(Walk *walk)
{
	while (walk->scan == NULL ||
		   (walk->tuple = heap_getnext(walk->scan, ForwardScanDirection)) == NULL)
		if (!open_next_member(walk))
			return false;
	walk->entry.place = (uint64) walk->member << 48 |
						(uint64) ItemPointerGetBlockNumber(&walk->tuple->t_self) << 16 |
						ItemPointerGetOffsetNumber(&walk->tuple->t_self);
	walk->entry.maker = HeapTupleHeaderGetRawXmin(walk->tuple->t_data) ^ walk->file_hash;
	return true;
}

static uint32
hash_key(const Walk *walk)
{
	const LjDefinition *definition = &walk->shape->definition;
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];
	MemoryContext old;

	if (!walk->has_keys)
		return 0;
	MemoryContextReset(walk->scratch);
	old = MemoryContextSwitchTo(walk->scratch);
	for (int i = 0; i < definition->nkeys; i++)
	{
		values[i] = heap_getattr(walk->tuple, walk->key_attributes[i],
								 RelationGetDescr(walk->relation), &nulls[i]);
		if (!nulls[i] && lj_is_cleaned(definition, i))
			values[i] = lj_clean_value(definition, i, values[i]);
	}
	MemoryContextSwitchTo(old);
	return lj_key_hash(walk->shape->key, LJ_LOOKUP, values, nulls);
}

static void
add_chunk(LjStore *store, Chunk *chunk, int count)
{
	LjTable *table = store->manifest;
	Datum value = PointerGetDatum(chunk);
	bool isnull = false;

	SET_VARSIZE(chunk, offsetof(Chunk, entries) + count * sizeof(Entry));
	if (lj_table_append(table, &value, &isnull) != LJ_NO_ROW)
		return;
	if (!lj_shape_may_spill(store->shape))
		lj_store_report_full(store);
	lj_table_page(table, (Size) 2 * BLCKSZ);
	lj_table_append(table, &value, &isnull);
}

/* For a store that has just been read, under this snapshot. */
void
lj_manifest_record(LjStore *store, Oid table, Snapshot snapshot)
{
	Walk walk = start_walk(store, table, snapshot);
	Chunk *chunk = palloc0(sizeof(Chunk));
	int count = 0;

	lj_store_add_manifest(store);
	while (walk_on(&walk))
	{
		if (count == CHUNK_ENTRIES)
		{
			add_chunk(store, chunk, count);
			count = 0;
		}
		walk.entry.key_hash = hash_key(&walk);
		chunk->entries[count++] = walk.entry;
	}
	if (count > 0)
		add_chunk(store, chunk, count);
}

/* The next entry, without moving on; NULL after the last. */
static inline const Entry *
peek(Reader *reader)
{
	if (reader->position == reader->count)
	{
		LjTable *table = reader->table;
		Pointer chunk;

		if (reader->ref == table->newest)
			return NULL;
		reader->ref = lj_table_scan(table, reader->ref);
		chunk = DatumGetPointer(
			lj_row_value(table->layout, lj_table_row(table, reader->ref), 0));
		memcpy(&reader->chunk, chunk, VARSIZE(chunk));
		reader->count =
			(int) ((VARSIZE(chunk) - offsetof(Chunk, entries)) / sizeof(Entry));
		reader->position = 0;
	}
	return &reader->chunk.entries[reader->position];
}

static void
note_change(LjChangedKeys *changed, uint32 key_hash, MemoryContext context)
{
	uint32 bit = key_hash & changed->mask;

	if (changed->bits == NULL)
		changed->bits = MemoryContextAllocZero(context, changed->mask / 8 + 1);
	changed->bits[bit / 8] |= 1 << bit % 8;
	changed->too_many |= ++changed->count > changed->mask / ROWS_PER_CHANGE;
}

/* Allocates the result's bits in this context. */
LjChangedKeys
lj_manifest_compare(LjStore *store, Oid table, Snapshot snapshot, MemoryContext context)
{
	LjChangedKeys changed = {
		.mask = pg_nextpower2_32(store->rows.table->nrows / 2 + 64) * 2 - 1};
	Walk walk = start_walk(store, table, snapshot);
	Reader *reader = palloc0(sizeof(Reader));
	bool more = walk_on(&walk);
	const Entry *old;

	reader->table = store->manifest;
	while (!changed.too_many && ((old = peek(reader)) != NULL || more))
	{
		if (old != NULL && more && old->place == walk.entry.place &&
			old->maker == walk.entry.maker)
		{
			reader->position++;
			more = walk_on(&walk);
		}
		else if (old != NULL && (!more || old->place <= walk.entry.place))
		{
			note_change(&changed, old->key_hash, context);
			reader->position++;
		}
		else
		{
			note_change(&changed, hash_key(&walk), context);
			more = walk_on(&walk);
		}
	}
	close_member(&walk);
	changed.too_many |= changed.count > 0 && !walk.has_keys;
	return changed;
}
