/*
 * shape.h
 *		How the engine lays out, hashes and orders the rows of one named lookup.
 */
#ifndef LJ_CATALOG_SHAPE_H
#define LJ_CATALOG_SHAPE_H

#include "named/catalog/definition.h"
#include "store/range/range_index.h"
#include "store/stash.h"

/* It never changes.  A lookup that is altered gets a new one. */
typedef struct LjShape
{
	LjDefinition definition;
	int ncolumns;
	LjLayout *layout;			/* the stored columns */
	LjLayout *versioned_layout; /* followed by two stamps */
	LjKey *key;					/* the key columns */
	LjKey *identity;			/* and the range's start */
	LjKey *asked; /* what the source is asked for: the key, but see lookup/prefixes.c */
	LjBounds bounds;
	NullableDatum open_end;
	List *row_order; /* of a simple lookup's duplicates: see row_order.c */
} LjShape;

extern void lj_shape_init(LjShape *shape, Relation relation);
extern Datum lj_read_open_end(const char *text, Oid type, int32 typmod);
extern Oid lj_shape_equality(const LjShape *shape, int column);
extern bool lj_shape_is_empty(LjShape *shape, const Datum *values, const bool *nulls);
extern bool lj_shape_row_is_empty(LjShape *shape, const LjLayout *layout,
								  const LjRow *row);
extern LjStash *lj_shape_renew_answer(const LjShape *shape, MemoryContext parent,
									  LjStash **answer);
extern Size lj_shape_memory_limit(const LjShape *shape);
extern bool lj_shape_may_spill(const LjShape *shape);
extern int lj_shape_batch_size(const LjShape *shape);

/* Spreads a stored row over the foreign table's attributes.  They point into the row. */
static inline void
lj_shape_to_attributes(const LjShape *shape, const LjLayout *layout, const LjRow *row,
					   Datum *values, bool *nulls)
{
	const LjDefinition *definition = &shape->definition;

	for (int i = 0; i < definition->attributes->natts; i++)
	{
		int column = definition->column_of[i];

		nulls[i] = column < 0 || lj_row_is_null(layout, row, column);
		values[i] = nulls[i] ? (Datum) 0 : lj_row_value(layout, row, column);
	}
}

#endif
