/*
 * row.c
 *		Lays out, forms and deforms rows.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "store/row.h"

LjLayout *
lj_layout_create(int ncolumns, const Oid *types)
{
	LjLayout *layout = palloc0(sizeof(LjLayout) + ncolumns * sizeof(LjColumn));
	uint32 offset = sizeof(LjRow);

	layout->ncolumns = ncolumns;
	layout->by_value = layout->bounded = true;

	/* Wide cells come first, so that none needs padding. */
	for (int i = 0; i < ncolumns; i++)
	{
		LjColumn *column = &layout->columns[i];
		bool by_value;

		get_typlenbyval(types[i], &column->length, &by_value);
		layout->by_value &= by_value;
		layout->bounded &= column->length > 0;
		if (!by_value)
			column->cell = LJ_CELL_OFFSET;
		else if (column->length <= 4)
			column->cell = LJ_CELL_NARROW;
		else
		{
			column->cell = LJ_CELL_WIDE;
			column->offset = offset;
			offset += sizeof(Datum);
		}
	}
	for (int i = 0; i < ncolumns; i++)
	{
		if (layout->columns[i].cell == LJ_CELL_WIDE)
			continue;
		layout->columns[i].offset = offset;
		offset += sizeof(uint32);
	}
	layout->nulls_offset = offset;
	layout->fixed_size = offset + (ncolumns + 7) / 8;
	return layout;
}

/* Where a by-reference value may start.  Only a short varlena needs no alignment. */
static inline Size
align_value(Size offset, Datum value, int length)
{
	if (length == -1 && lj_is_short(value))
		return offset;
	return TYPEALIGN(LJ_ROW_ALIGN, offset);
}

/* The size of the row that these values make. */
Size
lj_row_measure(const LjLayout *layout, const Datum *values, const bool *nulls)
{
	Size size = layout->fixed_size;

	for (int i = 0; !layout->by_value && i < layout->ncolumns; i++)
	{
		const LjColumn *column = &layout->columns[i];

		if (column->cell != LJ_CELL_OFFSET || nulls[i])
			continue;
		size = align_value(size, values[i], column->length) +
			   lj_value_size(values[i], column->length);
		if (unlikely(size > MaxAllocSize - LJ_ROW_ALIGN))
			ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
							errmsg("a row of a lookup cannot be larger than 1GB")));
	}
	return TYPEALIGN(LJ_ROW_ALIGN, size);
}

/* Writes a row, whose size lj_row_measure() gave. */
void
lj_row_form(const LjLayout *layout, const Datum *values, const bool *nulls,
			LjRow *pg_restrict row, Size size)
{
	char *start = (char *) row;
	Size offset = layout->fixed_size;

	/* Most rows are a few words, for which a call of memset would be most of the work. */
	if (size <= 4 * sizeof(uint64))
	{
		uint64 *words = (uint64 *) row;

		words[1] = words[size / sizeof(uint64) / 2] = words[size / sizeof(uint64) - 1] =
			0;
	}
	else
		memset(row, 0, size);
	*row = (LjRow){.words = size / LJ_ROW_ALIGN};
	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LjColumn *column = &layout->columns[i];

		if (nulls[i])
			((uint8 *) start)[layout->nulls_offset + i / 8] |= 1 << (i % 8);
		else if (column->cell != LJ_CELL_OFFSET)
			lj_row_set(layout, row, i, values[i]);
		else
		{
			Size length = lj_value_size(values[i], column->length);

			offset = align_value(offset, values[i], column->length);
			*(uint32 *) (start + column->offset) = offset;
			lj_value_copy(values[i], column->length, start + offset, length);
			offset += length;
		}
	}
}

/* Reads the first ncolumns columns.  By-reference values point into the row. */
void
lj_row_deform(const LjLayout *layout, const LjRow *row, int ncolumns,
			  Datum *pg_restrict values, bool *pg_restrict nulls)
{
	for (int i = 0; i < ncolumns; i++)
	{
		values[i] = lj_row_value(layout, row, i);
		nulls[i] = lj_row_is_null(layout, row, i);
	}
}

/* Replaces toast pointers by their values, in the current memory context. */
void
lj_row_detoast(const LjLayout *layout, Datum *values, const bool *nulls)
{
	for (int i = 0; !layout->bounded && i < layout->ncolumns; i++)
	{
		struct varlena *value = (struct varlena *) DatumGetPointer(values[i]);

		if (!nulls[i] && layout->columns[i].length == -1 && VARATT_IS_EXTERNAL(value))
			values[i] = PointerGetDatum(detoast_external_attr(value));
	}
}

/* Returns room for a row of this size.  What the buffer held is lost. */
LjRow *
lj_row_buffer_get(LjRowBuffer *buffer, Size size)
{
	/* One huge row must not keep its memory for good. */
	if (unlikely(size > buffer->size || buffer->size > 2 * size + BLCKSZ))
	{
		LjRow *old = buffer->row;

		buffer->row = NULL;
		buffer->size = 0;
		if (old)
			pfree(old);
		buffer->row = MemoryContextAlloc(buffer->context, size);
		buffer->size = size;
	}
	return buffer->row;
}

/* Forms a row in the buffer, which the values must not point into. */
LjRow *
lj_row_buffer_form(LjRowBuffer *buffer, const LjLayout *layout, const Datum *values,
				   const bool *nulls)
{
	Size size = lj_row_measure(layout, values, nulls);
	LjRow *row = lj_row_buffer_get(buffer, size);

	lj_row_form(layout, values, nulls, row, size);
	return row;
}
