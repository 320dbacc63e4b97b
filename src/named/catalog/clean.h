/*
 * clean.h
 *		Cleans a named lookup's keys, as its option "clean_key" says.
 */
#ifndef LJ_CATALOG_CLEAN_H
#define LJ_CATALOG_CLEAN_H

#include "named/catalog/definition.h"

static inline bool
lj_is_cleaned(const LjDefinition *definition, int column)
{
	return definition->cleaners != NULL && definition->cleaners[column] != NULL;
}

extern bool lj_is_text_type(Oid type);
extern void lj_find_cleaned_columns(LjDefinition *definition);

/* These allocate in the current memory context.  The first two need a cleaned column. */
extern Datum lj_clean_value(const LjDefinition *definition, int column, Datum value);
extern const char *lj_clean_sql(const LjDefinition *definition, int column,
								const char *value);
extern void lj_clean_row(const LjDefinition *definition, Datum *values,
						 const bool *nulls);

#endif
