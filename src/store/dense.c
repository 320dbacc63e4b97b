/*
 * dense.c
 *		A few by-value columns of some rows, in an array by their dense integer keys.
 *
 * A probe of a table waits for memory twice, for its index and for a row.  A probe of the
 * array waits once at most.  Each value is kept as its distance from the column's least,
 * in as few bits as the largest needs.  So the array often stays in the processor's
 * cache, or in memory where a table would not.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "store/dense.h"
#include "store/hash_index.h"

#define WORD_BITS 64

/* A larger entry is as slow to read as its row. */
#define MAX_ENTRY_BITS 256

/* It is shown about so many at a time. */
#define SHOWN_VALUES 2048

/* Some bits of an entry, all in one word.  With none, it reads as zero. */
typedef struct Field
{
	uint32 offset;
	uint64 mask;
} Field;

typedef struct Column
{
	int from; /* in the rows */
	bool narrow;
	int64 least;
	int64 greatest;
	bool has_nulls;
	Field distance;
	Field isnull;
} Column;

/* Entries are numbered from LJ_FIRST_REF, like rows.  That of LJ_NO_ROW is a dummy. */
struct LjDense
{
	LjMemory *memory;
	const LjKeyColumn *key;
	Size stride; /* of the rows */
	int64 lowest;
	int64 highest;
	uint32 size;	   /* of the keys' range */
	uint64 entry_bits; /* a power of two, or whole words */
	uint64 *words;
	Field present; /* without it, every key in the range is */
	int ncolumns;
	Column columns[FLEXIBLE_ARRAY_MEMBER];
};

static inline uint64
get_field(const uint64 *words, uint64 entry_bits, LjRef entry, Field field)
{
	uint64 bit = entry * entry_bits + field.offset;

	return words[bit / WORD_BITS] >> bit % WORD_BITS & field.mask;
}

/* The field must still be zero, unless the entry is the dummy. */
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

/* For these columns of rows like a table's, whose key is one integer. */
LjDense *
lj_dense_create(const LjTable *table, LjMemory *memory, const int *columns, int ncolumns)
{
	LjDense *dense = MemoryContextAlloc(lj_memory_context(memory->context),
										sizeof(LjDense) + ncolumns * sizeof(Column));

	*dense = (LjDense){memory,		 table->key->columns, table->layout->ncolumns,
					   PG_INT64_MAX, PG_INT64_MIN,		  .ncolumns = ncolumns};
	for (int i = 0; i < ncolumns; i++)
		dense->columns[i] = (Column){
			columns[i], table->layout->columns[columns[i]].cell == LJ_CELL_NARROW,
			PG_INT64_MAX, PG_INT64_MIN};
	return dense;
}

/* The unused half of a narrow Datum depends on where it has been. */
static inline int64
as_integer(const Column *column, Datum value)
{
	return column->narrow ? DatumGetInt32(value) : (int64) value;
}

static void
survey_column(Column *column, LjRows rows, Size stride)
{
	Column seen = *column;

	for (Size at = seen.from; at < rows.count * stride; at += stride)
	{
		if (rows.nulls[at])
			seen.has_nulls = true;
		else
		{
			seen.least = Min(seen.least, as_integer(&seen, rows.values[at]));
			seen.greatest = Max(seen.greatest, as_integer(&seen, rows.values[at]));
		}
	}
	*column = seen;
}

void
lj_dense_survey(LjDense *pg_restrict dense, LjRows rows)
{
	for (Size i = 0; i < rows.count; i++)
	{
		int64 key = lj_key_integer(dense->key, LJ_LOOKUP, rows.values[i * dense->stride]);

		dense->lowest = Min(dense->lowest, key);
		dense->highest = Max(dense->highest, key);
	}
	for (int i = 0; i < dense->ncolumns; i++)
		survey_column(&dense->columns[i], rows, dense->stride);
}

static Size
count_bytes(const LjDense *dense)
{
	return ((LJ_FIRST_REF + dense->size) * dense->entry_bits / WORD_BITS + 1) *
		   sizeof(uint64);
}

/*
 * After the survey, lays the entries out.  Unless each key of the range has just one row,
 * say that it has gaps.
 */
bool
lj_dense_fits(LjDense *dense, bool has_gaps, Size room)
{
	uint64 spread = (uint64) dense->highest - (uint64) dense->lowest;

	if (dense->highest < dense->lowest || spread >= PG_INT32_MAX)
		return false;
	dense->size = (uint32) spread + 1;
	dense->present = add_field(dense, has_gaps);
	for (Column *c = dense->columns; c < dense->columns + dense->ncolumns; c++)
	{
		c->distance = add_field(
			dense, c->least < c->greatest ? (uint64) c->greatest - (uint64) c->least : 0);
		c->isnull = add_field(dense, c->has_nulls);
	}
	dense->entry_bits = dense->entry_bits < WORD_BITS
							? pg_nextpower2_64(Max(dense->entry_bits, 1))
							: TYPEALIGN(WORD_BITS, dense->entry_bits);
	return dense->entry_bits <= MAX_ENTRY_BITS && count_bytes(dense) + BLCKSZ < room;
}

void
lj_dense_allocate(LjDense *dense)
{
	dense->words = lj_memory_alloc(GetMemoryChunkContext(dense), count_bytes(dense));
	lj_memory_used(dense->memory);
	lj_memory_clear(dense->words, count_bytes(dense));
}

/* Takes up to LJ_PROBE_BATCH rows.  Of those with the same key, it keeps the first. */
void
lj_dense_put(LjDense *dense, LjRows rows)
{
	const LjDense copy = *dense;
	LjRef entries[LJ_PROBE_BATCH];

	for (Size i = 0; i < rows.count; i++)
		entries[i] = LJ_FIRST_REF +
					 (lj_key_integer(copy.key, LJ_LOOKUP, rows.values[i * copy.stride]) -
					  copy.lowest);
	for (int i = 0; copy.present.mask != 0 && i < rows.count; i++)
	{
		entries[i] *= !get_field(copy.words, copy.entry_bits, entries[i], copy.present);
		set_field(copy.words, copy.entry_bits, entries[i], copy.present, 1);
	}
	for (int j = 0; j < copy.ncolumns; j++)
	{
		const Column c = dense->columns[j];

		for (Size i = 0, at = c.from; i < rows.count; i++, at += copy.stride)
			if (rows.nulls[at])
				set_field(copy.words, copy.entry_bits, entries[i], c.isnull, 1);
			else
				set_field(copy.words, copy.entry_bits, entries[i], c.distance,
						  (uint64) as_integer(&c, rows.values[at]) - (uint64) c.least);
	}
}

/* Allocates room for as many rows as it is best shown at a time. */
LjRows
lj_dense_room(const LjDense *dense)
{
	Size count = Min(SHOWN_VALUES / dense->stride + 1, LJ_PROBE_BATCH);

	return (LjRows){palloc(count * dense->stride * sizeof(Datum)),
					palloc(count * dense->stride), (int) count};
}

static void
take_column(const LjLayout *layout, const LjRow *const *from, int column, LjRows rows)
{
	for (Size i = 0, at = column; i < rows.count; i++, at += layout->ncolumns)
	{
		rows.values[at] = lj_row_value(layout, from[i], column);
		rows.nulls[at] = lj_row_is_null(layout, from[i], column);
	}
}

/* Shows it a table's rows by key.  Returns false at a key with several. */
static bool
show_table(LjDense *dense, const LjTable *table, LjRows room,
		   void (*show)(LjDense *, LjRows))
{
	const LjRef *group = table->index.direct;
	const LjRef *end = group + table->index.size;
	const LjRow *found[LJ_PROBE_BATCH];

	while (group < end)
	{
		LjRows rows = {room.values, room.nulls};

		CHECK_FOR_INTERRUPTS();
		for (; group < end && rows.count < room.count; group++)
		{
			if (*group == LJ_NO_ROW)
				continue;
			found[rows.count] = lj_table_resident(table, *group);
			if (found[rows.count++]->next != *group)
				return false;
		}
		take_column(table->layout, found, 0, rows);
		for (int i = 0; i < dense->ncolumns; i++)
			take_column(table->layout, found, dense->columns[i].from, rows);
		show(dense, rows);
	}
	return true;
}

/*
 * Takes all the steps, for a table with a current direct index.  Returns false unless
 * each key has one row, and the copy is smaller than the table and fits.
 */
bool
lj_dense_copy(LjDense *dense, const LjTable *table)
{
	LjRows room = lj_dense_room(dense);
	bool fits = show_table(dense, table, room, lj_dense_survey) &&
				lj_dense_fits(dense, table->nrows < table->index.size,
							  Min(table->bytes, lj_memory_room(dense->memory)));

	if (fits)
	{
		lj_dense_allocate(dense);
		show_table(dense, table, room, lj_dense_put);
	}
	pfree(room.values);
	pfree(room.nulls);
	return fits;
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
	for (int i = 0; copy.present.mask != 0 && i < count; i++)
		entries[i] *= get_field(copy.words, copy.entry_bits, entries[i], copy.present);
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
