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
	return definition->cleaned != NULL && bms_is_member(column, definition->cleaned);
}

extern void lj_prepare_cleaners(LjDefinition *definition);

/* These allocate in the current memory context.  A column must be a cleaned one. */
extern void lj_clean_row(const LjDefinition *definition, Datum *values,
						 const bool *nulls);
extern Datum lj_clean_value(const LjDefinition *definition, int column, Datum value);
extern const char *lj_clean_sql(const LjDefinition *definition, int column,
								const char *value);
extern Node *lj_clean_expression(const LjDefinition *definition, int column, Node *value);
extern struct LjCleanedKey **lj_describe_cleaned_keys(const LjDefinition *definition,
													  Query *query);

extern void lj_report_collision(const LjDefinition *definition, const Datum *values,
								const bool *nulls);

#endif
