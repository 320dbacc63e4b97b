/*
 * table.h
 *		The hash table: rows in order of arrival, and an index of their keys.
 *
 * table.c keeps the rows, in blocks of memory or, once the table is "paged", in a file.
 * hash_index.c finds them by key.  The rows of one key form a "group", a circle in order
 * of arrival that is named by its last row.
 *
 * The rows are the truth.  The index and the circles are derived from them, when first
 * needed and again whenever the index is too small or an error has interrupted a change
 * to it.  So a load only appends, and an error loses nothing.
 *
 * A row in memory stays where it is until the table is compacted, paged or reset; each of
 * these changes every ref, and the table's generation.  A row of a paged table is a copy,
 * good until the next call on that table: pass no values that point into it.
 */
#ifndef LJ_STORE_TABLE_H
#define LJ_STORE_TABLE_H

#include "store/key.h"
#include "store/memory.h"
#include "store/pager.h"
#include "store/row.h"

/* In memory, a ref is a block's number and an offset of this many bits. */
#define LJ_OFFSET_BITS 21
#define LJ_MAX_BLOCK_BYTES ((Size) LJ_ROW_ALIGN << LJ_OFFSET_BITS)
#define LJ_MAX_BLOCKS (1 << (32 - LJ_OFFSET_BITS))

/* No row has this ref or a lower one, so callers may use those as marks. */
#define LJ_MAX_MARK ((LjRef) 3)

/* The first block, or the file, starts with a gap, so that no ref is a mark. */
#define LJ_FIRST_REF (LJ_MAX_MARK + 1)
#define LJ_FIRST_OFFSET ((Size) LJ_FIRST_REF * LJ_ROW_ALIGN)

/* The most keys in one call of lj_table_find_many(). */
#define LJ_PROBE_BATCH 256

/* So many bytes follow a block's rows, so a search may read that far into any row. */
#define LJ_BLOCK_SLACK 56

/* Rows that take no more than this are in the processor's cache already. */
#define LJ_CACHED_BYTES ((uint64) 256 * 1024)

/* What a row needs in the fullest index. */
#define LJ_INDEX_BYTES_PER_ROW 11

typedef struct LjBlock
{
	char *data;
	uint32 used;
	uint32 size;
} LjBlock;

typedef struct LjSlot
{
	uint32 hash;
	LjRef group;
} LjSlot;

/* At most one of slots, pager and direct is set. */
typedef struct LjIndex
{
	LjSlot *slots;	/* open addressing, with linear probing */
	LjPager *pager; /* the same slots, in a file */
	LjRef *direct;	/* the groups of dense integer keys, from "lowest" up */
	int64 lowest;
	uint64 size;	 /* slots, or entries of direct */
	Size bytes;		 /* of slots or direct */
	uint64 capacity; /* rows that it can take */
	LjRef newest;	 /* the last row that it covers */
	bool has_groups; /* might any key have several rows? */
	bool sound;		 /* false while it is being changed */
} LjIndex;

/* What a patched table has of another: see patch.c. */
typedef struct LjBorrowed
{
	int nblocks;	 /* the table's first */
	LjRef *replaced; /* in order: rows that count as removed, but are not marked */
	Size nreplaced;
} LjBorrowed;

typedef struct LjTable
{
	LjKey *key;
	LjSide side; /* whose key types the rows have */
	const LjLayout *layout;
	LjMemory *memory;
	MemoryContext context;
	bool unindexed; /* set by an owner who finds its rows by their refs alone */

	bool skims; /* a hint: do the present searches read only by-value columns? */

	uint64 nrows; /* without the removed ones */
	uint64 bytes; /* of those rows */
	uint64 dead_bytes;
	uint64 generation;
	LjRef newest;
	uint64 roomy_rows; /* up to here, the index is known to fit in memory */

	LjBlock *blocks;
	int nblocks;
	LjBorrowed borrowed;

	LjPager *pager;		 /* set if the table is paged */
	uint64 end;			 /* of the rows in the file */
	Size share;			 /* memory for its caches and its index */
	LjRowBuffer copy;	 /* the row last read */
	LjRef copied[2];	 /* its ref, and that of the row after it */
	LjRowBuffer linking; /* the row being indexed */

	LjIndex index;
} LjTable;

/* A question about a row.  It must not call the row's table. */
typedef bool (*LjRowTest)(const LjRow *row, void *arg);

extern LjTable *lj_table_create(LjMemory *memory, LjKey *key, LjSide side,
								const LjLayout *layout);
extern void lj_table_drop_index(LjTable *table);
extern void lj_table_reset(LjTable *table);
extern void lj_table_destroy(LjTable *table);
extern LjRef lj_table_append(LjTable *table, const Datum *values, const bool *nulls);
extern LjRef lj_table_append_row(LjTable *table, const LjRow *row);
extern LjRef lj_table_scan(LjTable *table, LjRef previous);
extern void lj_table_touch(const LjTable *table, const LjRef *refs, int count);
extern const LjRow *lj_table_read(LjTable *table, LjRef ref);
extern NullableDatum lj_table_cell(LjTable *table, LjRef ref, int column);
extern LjRow lj_table_header(LjTable *table, LjRef ref);
extern void lj_table_set_header(LjTable *table, LjRef ref, LjRow header);
extern void lj_table_update(LjTable *table, LjRef ref, int column, Datum value);
extern void lj_table_mark_dead(LjTable *table, LjRef ref);
extern void lj_table_compact(LjTable *table, LjRowTest keep, void *arg);
extern void lj_table_page(LjTable *table, Size share);
extern uint64 lj_table_disk_bytes(const LjTable *table);

static inline int
lj_compare_refs(const void *a, const void *b)
{
	return (*(const LjRef *) a > *(const LjRef *) b) -
		   (*(const LjRef *) a < *(const LjRef *) b);
}

/* A row of a table that is not paged. */
static inline LjRow *
lj_table_resident(const LjTable *table, LjRef ref)
{
	Size offset = (Size) (ref & ((1 << LJ_OFFSET_BITS) - 1)) * LJ_ROW_ALIGN;

	Assert(table->pager == NULL);
	return (LjRow *) (table->blocks[ref >> LJ_OFFSET_BITS].data + offset);
}

static inline const LjRow *
lj_table_row(LjTable *table, LjRef ref)
{
	return likely(table->pager == NULL) ? lj_table_resident(table, ref)
										: lj_table_read(table, ref);
}

/* The first row of a group, or none of none.  lj_row_next() leads to the others. */
static inline LjRef
lj_table_first(LjTable *table, LjRef group)
{
	return group == LJ_NO_ROW ? LJ_NO_ROW : lj_table_row(table, group)->next;
}

#endif
