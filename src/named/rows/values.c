/*
 * values.c
 *		Converts between a row that is to be written and the other forms of a row.
 *
 * Everything is allocated in the current memory context.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "named/catalog/clean.h"
#include "named/rows/values.h"

/* All NULL.  It has room for the foreign table's attributes too. */
LjValues
lj_values_create(const LjShape *shape)
{
	int count = Max(shape->ncolumns + 2, shape->definition.attributes->natts);
	Datum *values = palloc(count * (sizeof(Datum) + sizeof(bool)));

	return (LjValues){values, memset(values + count, true, count)};
}

/* The probe's key, and NULLs. */
LjValues
lj_values_from_probe(const LjShape *shape, const LjProbe *probe)
{
	LjValues row = lj_values_create(shape);

	memcpy(row.values, probe->values, shape->definition.nkeys * sizeof(Datum));
	memcpy(row.nulls, probe->nulls, shape->definition.nkeys * sizeof(bool));
	return row;
}

/* Asks for all versions of the row's key. */
LjProbe
lj_values_to_probe(const LjShape *shape, LjValues row, LjQuestion ask)
{
	LjProbe probe;

	probe.ask = ask;
	probe.point = NULL;
	memcpy(probe.values, row.values, shape->definition.nkeys * sizeof(Datum));
	memcpy(probe.nulls, row.nulls, shape->definition.nkeys * sizeof(bool));
	return probe;
}

/* With its key cleaned. */
LjValues
lj_values_from_attributes(const LjShape *shape, const Datum *values, const bool *nulls)
{
	LjValues row = lj_values_create(shape);

	for (int i = 0; i < shape->ncolumns; i++)
	{
		row.values[i] = values[shape->definition.attribute_of[i] - 1];
		row.nulls[i] = nulls[shape->definition.attribute_of[i] - 1];
	}
	lj_clean_row(&shape->definition, row.values, row.nulls);
	return row;
}

/* From a value of the foreign table's row type. */
LjValues
lj_values_from_datum(const LjShape *shape, Datum row)
{
	LjValues attributes = lj_values_create(shape);
	HeapTupleData tuple = {.t_data = DatumGetHeapTupleHeader(row)};

	tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
	heap_deform_tuple(&tuple, shape->definition.attributes, attributes.values,
					  attributes.nulls);
	return lj_values_from_attributes(shape, attributes.values, attributes.nulls);
}

/* A copy, since the next write may move the table. */
LjValues
lj_values_from_table(const LjShape *shape, LjTable *table, LjRef ref)
{
	LjValues row = lj_values_create(shape);
	const LjRow *stored = lj_table_row(table, ref);
	LjRow *copy = memcpy(palloc(lj_row_size(stored)), stored, lj_row_size(stored));

	lj_row_deform(table->layout, copy, shape->ncolumns, row.values, row.nulls);
	return row;
}

/* A row of the foreign table. */
HeapTuple
lj_values_to_tuple(const LjShape *shape, LjValues row)
{
	const LjDefinition *definition = &shape->definition;
	LjValues attributes = lj_values_create(shape);

	for (int i = 0; i < shape->ncolumns; i++)
	{
		attributes.values[definition->attribute_of[i] - 1] = row.values[i];
		attributes.nulls[definition->attribute_of[i] - 1] = row.nulls[i];
	}
	return heap_form_tuple(definition->attributes, attributes.values, attributes.nulls);
}
