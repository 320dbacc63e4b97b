/*
 * source_query.h
 *		The query that reads a named lookup's source.
 */
#ifndef LJ_CATALOG_SOURCE_QUERY_H
#define LJ_CATALOG_SOURCE_QUERY_H

#include "named/catalog/definition.h"

extern Query *lj_analyze_source(const LjOptions *options, Oid **types, int *ntypes);
extern TargetEntry *lj_find_source_column(Query *query, const char *name);
extern TargetEntry *lj_require_source_column(Query *query, const char *name,
											 const char *lookup);
extern Oid lj_parameter_type(const LjDefinition *definition, int key);
extern Query *lj_build_source_query(const LjDefinition *definition, bool lock_rows);

extern Query *lj_rewrite_source_query(const LjDefinition *definition, bool lock_rows);
extern void lj_inline_functions(Query *query);
extern Query *lj_build_count_query(const LjDefinition *definition);

#endif
