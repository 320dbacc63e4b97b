/*
 * row.h
 *		The row format of tables and caches.
 *
 * A row is a header, a cell for each column, a null bitmap and the bytes of its
 * by-reference values.  A cell holds the value itself, or its offset in the row.  Any
 * column is thus read without deforming, and a row can be moved with memcpy.
 *
 * Toast pointers are stored as they come.  Whoever keeps rows past the statement must
 * detoast them first.
 */
#ifndef LJ_STORE_ROW_H
#define LJ_STORE_ROW_H

#include "utils/expandeddatum.h"

#include "compat.h"

/* Names a row of a table.  It is an offset of sorts, and grows with each new row. */
typedef uint32 LjRef;

#define LJ_NO_ROW ((LjRef) 0)
#define LJ_ROW_ALIGN 8
#define LJ_MAX_USES 7

typedef struct LjRow
{
	LjRef next;		   /* the key's next row; the last one points to the first */
	uint32 words : 27; /* size, in units of LJ_ROW_ALIGN */
	uint32 last : 1;   /* is this the key's last row? */
	uint32 dead : 1;   /* removed, and waiting for compaction? */
	uint32 uses : 3;   /* in a key's last row: cache hits, up to LJ_MAX_USES */
} LjRow;

typedef enum LjCell
{
	LJ_CELL_WIDE,	/* an 8-byte value */
	LJ_CELL_NARROW, /* a value of up to 4 bytes */
	LJ_CELL_OFFSET	/* where a by-reference value starts */
} LjCell;

typedef struct LjColumn
{
	uint32 offset; /* of its cell */
	int16 length;  /* as pg_type.typlen */
	uint8 cell;	   /* an LjCell */
} LjColumn;

typedef struct LjLayout
{
	int ncolumns;
	uint32 nulls_offset;
	uint32 fixed_size; /* all but the by-reference values */
	bool by_value;	   /* is every column passed by value? */
	bool bounded;	   /* has every column a fixed length? */
	LjColumn columns[FLEXIBLE_ARRAY_MEMBER];
} LjLayout;

extern LjLayout *lj_layout_create(int ncolumns, const Oid *types);
extern Size lj_row_measure(const LjLayout *layout, const Datum *values,
						   const bool *nulls);
extern void lj_row_form(const LjLayout *layout, const Datum *values, const bool *nulls,
						LjRow *row, Size size);
extern void lj_row_deform(const LjLayout *layout, const LjRow *row, int ncolumns,
						  Datum *values, bool *nulls);
extern void lj_row_detoast(const LjLayout *layout, Datum *values, const bool *nulls);

/* Has a varlena a one-byte header and its bytes in line, as most stored keys have? */
static inline bool
lj_is_short(Datum value)
{
	return VARATT_IS_SHORT(DatumGetPointer(value)) &&
		   !VARATT_IS_EXTERNAL(DatumGetPointer(value));
}

static inline bool
lj_value_is_expanded(Datum value, int length)
{
	return length == -1 && unlikely(VARATT_IS_EXTERNAL_EXPANDED(DatumGetPointer(value)));
}

/* The bytes that a copy of a by-reference value takes. */
static inline Size
lj_value_size(Datum value, int length)
{
	if (lj_value_is_expanded(value, length))
		return EOH_get_flat_size(DatumGetEOHP(value));
	if (length == -1)
		return VARSIZE_ANY(DatumGetPointer(value));
	return length > 0 ? length : strlen(DatumGetCString(value)) + 1;
}

/* Copies a by-reference value, whose size lj_value_size() gave. */
static inline void
lj_value_copy(Datum value, int length, char *target, Size size)
{
	if (lj_value_is_expanded(value, length))
		EOH_flatten_into(DatumGetEOHP(value), target, size);
	else if (size >= 8 && size <= 16)
	{
		memcpy(target, DatumGetPointer(value), 8);
		memcpy(target + size - 8, DatumGetPointer(value) + size - 8, 8);
	}
	else
		memcpy(target, DatumGetPointer(value), size);
}

static inline Size
lj_row_size(const LjRow *row)
{
	return (Size) row->words * LJ_ROW_ALIGN;
}

/* The next row with the same key, in order of arrival. */
static inline LjRef
lj_row_next(const LjRow *row)
{
	return row->last ? LJ_NO_ROW : row->next;
}

static inline bool
lj_row_is_null(const LjLayout *layout, const LjRow *row, int column)
{
	const uint8 *bitmap = (const uint8 *) row + layout->nulls_offset;

	return (bitmap[(unsigned) column / 8] >> ((unsigned) column % 8)) & 1;
}

/* A column's value, which means nothing if it is null.  It may point into the row. */
static inline Datum
lj_row_value(const LjLayout *layout, const LjRow *row, int column)
{
	const LjColumn *c = &layout->columns[column];
	const char *cell = (const char *) row + c->offset;

	if (c->cell == LJ_CELL_WIDE)
		return *(const Datum *) cell;
	if (c->cell == LJ_CELL_NARROW)
		return Int32GetDatum(*(const int32 *) cell);
	return PointerGetDatum((const char *) row + *(const uint32 *) cell);
}

/* Overwrites a by-value column, and leaves its null flag as it is. */
static inline void
lj_row_set(const LjLayout *layout, LjRow *row, int column, Datum value)
{
	char *cell = (char *) row + layout->columns[column].offset;

	Assert(layout->columns[column].cell != LJ_CELL_OFFSET);
	if (layout->columns[column].cell == LJ_CELL_WIDE)
		*(Datum *) cell = value;
	else
		*(int32 *) cell = DatumGetInt32(value);
}

/* Rows that lie one after the other, or room for them. */
typedef struct LjRows
{
	Datum *values;
	bool *nulls;
	int count;
} LjRows;

/* Takes a row, which it must not change, and returns whether it wants another. */
typedef bool (*LjConsumer)(void *arg, Datum *values, bool *nulls);

/* The same, for a row of the key in this place of a batch. */
typedef bool (*LjPlacedConsumer)(void *arg, int place, Datum *values, bool *nulls);

/* Gives a consumer some rows, until they end or it wants no more. */
typedef void (*LjProducer)(void *arg, LjConsumer consume, void *consume_arg);

/* Room for one row at a time. */
typedef struct LjRowBuffer
{
	MemoryContext context;
	LjRow *row;
	Size size;
} LjRowBuffer;

extern LjRow *lj_row_buffer_get(LjRowBuffer *buffer, Size size);
extern LjRow *lj_row_buffer_form(LjRowBuffer *buffer, const LjLayout *layout,
								 const Datum *values, const bool *nulls);

#endif
