/*
 * dense.c
 *		A copy of a few columns of a table, in an array by its dense integer keys.
 *
 * A probe of the table waits for memory twice, for its index and for a row.  A probe of
 * the copy waits once at most.  Each value is kept as its distance from the column's
 * least, in as few bits as the largest needs, so the copy often stays in the cache.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "store/dense.h"
#include "store/hash_index.h"

#define WORD_BITS 64

/* A larger entry is as slow to read as its row. */
#define MAX_ENTRY_BITS 256

/* Some bits of an entry, all in one word.  With none, it reads as zero. */
typedef struct Field
{
	uint32 offset;
	uint64 mask;
} Field;

typedef struct Column
{
	int64 least;
	int64 greatest;
	bool has_nulls;
	Field distance;
	Field isnull;
} Column;

/*
 * Entries are numbered from LJ_FIRST_REF, like rows.  The one after the last stands for
 * all keys out of range.
 */
struct LjDense
{
	const LjKeyColumn *key;
	int64 lowest;
	uint32 size;	   /* of the keys' range */
	uint64 entry_bits; /* a power of two, or whole words */
	uint64 *words;
	Field absent; /* is set if the table lacks the entry's key */
	int ncolumns;
	Column columns[FLEXIBLE_ARRAY_MEMBER];
};

static inline uint64
get_field(const uint64 *words, uint64 entry_bits, LjRef entry, Field field)
{
	uint64 bit = entry * entry_bits + field.offset;

	return words[bit / WORD_BITS] >> bit % WORD_BITS & field.mask;
}

/* The field must still be zero. */
static inline void
set_field(uint64 *words, uint64 entry_bits, LjRef entry, Field field, uint64 value)
{
	uint64 bit = entry * entry_bits + field.offset;

	words[bit / WORD_BITS] |= value << bit % WORD_BITS;
}

static Field
add_field(LjDense *dense, uint64 largest)
{
	int bits = largest == 0 ? 0 : pg_leftmost_one_pos64(largest) + 1;

	if (bits == 0)
		return (Field){0};
	if (dense->entry_bits % WORD_BITS + bits > WORD_BITS)
		dense->entry_bits = TYPEALIGN(WORD_BITS, dense->entry_bits);
	dense->entry_bits += bits;
	return (Field){dense->entry_bits - bits, PG_UINT64_MAX >> (WORD_BITS - bits)};
}

/* Returns the bytes that the entries will take. */
static Size
lay_out(LjDense *dense, bool has_gaps)
{
	dense->absent = add_field(dense, has_gaps);
	for (Column *c = dense->columns; c < dense->columns + dense->ncolumns; c++)
	{
		c->distance = add_field(
			dense, c->least < c->greatest ? (uint64) c->greatest - (uint64) c->least : 0);
		c->isnull = add_field(dense, c->has_nulls);
	}
	dense->entry_bits = dense->entry_bits < WORD_BITS
							? pg_nextpower2_64(Max(dense->entry_bits, 1))
							: TYPEALIGN(WORD_BITS, dense->entry_bits);
	return ((LJ_FIRST_REF + dense->size + (Size) 1) * dense->entry_bits / WORD_BITS + 1) *
		   sizeof(uint64);
}

/* The rows of some consecutive keys. */
typedef struct Stretch
{
	int count;
	const LjRow *rows[LJ_PROBE_BATCH];
	LjRef entries[LJ_PROBE_BATCH];
} Stretch;

/* Returns false at a key with several rows. */
static bool
take_stretch(const LjTable *table, uint32 first, Stretch *pg_restrict stretch)
{
	const LjRef *groups = &table->index.direct[first];
	int nkeys = (int) Min(table->index.size - first, LJ_PROBE_BATCH);
	int count = 0;
	bool unique = true;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < nkeys; i++)
	{
		if (groups[i] == LJ_NO_ROW)
			continue;
		stretch->rows[count] = lj_table_resident(table, groups[i]);
		unique &= stretch->rows[count]->next == groups[i];
		stretch->entries[count++] = LJ_FIRST_REF + first + i;
	}
	stretch->count = count;
	return unique;
}

static void
measure(Column *column, const Stretch *stretch, const LjLayout *layout, int from)
{
	Column seen = *column;

	for (int i = 0; i < stretch->count; i++)
	{
		int64 value = (int64) lj_row_value(layout, stretch->rows[i], from);

		if (lj_row_is_null(layout, stretch->rows[i], from))
			seen.has_nulls = true;
		else
		{
			seen.least = Min(seen.least, value);
			seen.greatest = Max(seen.greatest, value);
		}
	}
	*column = seen;
}

static void
fill(LjDense *dense, Column column, const Stretch *stretch, const LjLayout *layout,
	 int from)
{
	uint64 *pg_restrict words = dense->words;
	uint64 entry_bits = dense->entry_bits;

	for (int i = 0; i < stretch->count; i++)
	{
		if (lj_row_is_null(layout, stretch->rows[i], from))
			set_field(words, entry_bits, stretch->entries[i], column.isnull, 1);
		else
			set_field(words, entry_bits, stretch->entries[i], column.distance,
					  (uint64) lj_row_value(layout, stretch->rows[i], from) -
						  (uint64) column.least);
	}
}

/* Finds the columns' ranges.  Returns false unless each key has one row. */
static bool
measure_all(LjDense *dense, const LjTable *table, const int *columns)
{
	Stretch stretch;

	for (int j = 0; j < dense->ncolumns; j++)
		dense->columns[j] = (Column){PG_INT64_MAX, PG_INT64_MIN};
	for (uint32 first = 0; first < dense->size; first += LJ_PROBE_BATCH)
	{
		if (!take_stretch(table, first, &stretch))
			return false;
		for (int j = 0; j < dense->ncolumns; j++)
			measure(&dense->columns[j], &stretch, table->layout, columns[j]);
	}
	return true;
}

static void
fill_all(LjDense *dense, const LjTable *table, const int *columns)
{
	Stretch stretch;

	for (uint32 first = 0; first < dense->size; first += LJ_PROBE_BATCH)
	{
		take_stretch(table, first, &stretch);
		for (int j = 0; j < dense->ncolumns; j++)
			fill(dense, dense->columns[j], &stretch, table->layout, columns[j]);
	}
	for (uint32 i = 0; dense->absent.mask != 0 && i < dense->size; i++)
		set_field(dense->words, dense->entry_bits, LJ_FIRST_REF + i, dense->absent,
				  table->index.direct[i] == LJ_NO_ROW);
}

/*
 * For by-value columns of a table with a current direct index.  Returns NULL unless each
 * key has one row, and the copy is small and fits.
 */
LjDense *
lj_dense_create(LjMemory *memory, LjTable *table, const int *columns, int ncolumns)
{
	MemoryContext context = lj_memory_context(memory->context);
	LjDense *dense =
		MemoryContextAlloc(context, sizeof(LjDense) + ncolumns * sizeof(Column));
	Size bytes = SIZE_MAX;

	*dense = (LjDense){table->key->columns, table->index.lowest,
					   (uint32) table->index.size, .ncolumns = ncolumns};
	if (table->index.size < PG_INT32_MAX && measure_all(dense, table, columns))
		bytes = lay_out(dense, table->nrows < dense->size);
	if (bytes >= table->bytes || dense->entry_bits > MAX_ENTRY_BITS ||
		bytes + BLCKSZ >= lj_memory_room(memory))
	{
		lj_dense_destroy(dense);
		return NULL;
	}
	dense->words = lj_memory_alloc(context, bytes);
	lj_memory_used(memory);
	lj_memory_clear(dense->words, bytes);
	fill_all(dense, table, columns);
	return dense;
}

void
lj_dense_destroy(LjDense *dense)
{
	MemoryContextDelete(GetMemoryChunkContext(dense));
}

/* As lj_table_find_many(), with entries for lj_dense_read() in the place of groups. */
void
lj_dense_find_many(const LjDense *dense, const Datum *values, const bool *nulls,
				   Size stride, int count, LjRef *pg_restrict entries)
{
	const LjDense copy = *dense;

	lj_direct_positions(copy.key, copy.lowest, copy.size, values, nulls, stride, count,
						entries);
	for (int i = 0; i < count; i++)
	{
		entries[i] = entries[i] < copy.size ? LJ_FIRST_REF + entries[i] : LJ_NO_ROW;
		lj_memory_touch(&copy.words[entries[i] * copy.entry_bits / WORD_BITS]);
	}
	for (int i = 0; copy.absent.mask != 0 && i < count; i++)
		entries[i] *= !get_field(copy.words, copy.entry_bits, entries[i], copy.absent);
}

/* Gets a column of these entries, "stride" values apart.  For LJ_NO_ROW it is NULL. */
void
lj_dense_read(const LjDense *dense, int column, const LjRef *entries, LjRows rows,
			  Size stride)
{
	const Column c = dense->columns[column];
	const uint64 *words = dense->words;
	uint64 entry_bits = dense->entry_bits;

	for (Size i = 0; i < rows.count; i++)
	{
		rows.values[i * stride] =
			(Datum) ((uint64) c.least +
					 get_field(words, entry_bits, entries[i], c.distance));
		rows.nulls[i * stride] = entries[i] == LJ_NO_ROW;
	}
	for (Size i = 0; c.has_nulls && i < rows.count; i++)
		rows.nulls[i * stride] |= get_field(words, entry_bits, entries[i], c.isnull);
}
