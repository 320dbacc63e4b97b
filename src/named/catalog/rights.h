/*
 * rights.h
 *		What a caller may do with a named lookup, and running as its reader.
 */
#ifndef LJ_CATALOG_RIGHTS_H
#define LJ_CATALOG_RIGHTS_H

#include "named/catalog/definition.h"

/* What lj_become_reader() saved.  An error undoes the change by itself. */
typedef struct LjReaderScope
{
	const LjDefinition *definition;
	Oid caller;
	int security_context;
	int guc_level;
	bool hide_source_rows; /* the caller lacks the owner's rights */
	bool hide_values;	   /* and may not read every column either */
	ErrorContextCallback error_context;
} LjReaderScope;

extern bool lj_has_right(const LjDefinition *definition, Oid user, AclMode right,
						 int from_column, int to_column);
extern void lj_require_right(const LjDefinition *definition, AclMode right,
							 int from_column, int to_column);
extern Bitmapset *lj_column_set(const LjDefinition *definition, int from_column,
								int to_column);
extern void lj_require_table_right(const LjDefinition *definition, AclMode right);
extern void lj_report_no_right(const LjDefinition *definition);
extern bool lj_may_read_some(Oid relid);

extern int lj_set_search_path(const char *schemas);
extern void lj_become_reader(const LjDefinition *definition, LjReaderScope *scope);
extern void lj_become_writer(const LjDefinition *definition, LjReaderScope *scope);
extern void lj_become_caller(LjReaderScope *scope);

#endif
