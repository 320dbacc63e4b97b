/*
 * ddl.h
 *		The statements that create a named lookup, or alter one to match a declaration.
 */
#ifndef LJ_SQL_DDL_H
#define LJ_SQL_DDL_H

#include "nodes/pg_list.h"

typedef struct LjDeclaration
{
	const char *name; /* qualified and quoted */
	List *columns;	  /* of ColumnDef, with their types as OIDs */
	List *options;	  /* of DefElem */
	Query *source;	  /* selects all of its columns */
} LjDeclaration;

extern void lj_ddl_create(const LjDeclaration *declaration);
extern void lj_ddl_set_option(Oid relid, const char *name, const char *value);
extern void lj_ddl_touch(Oid relid);
extern void lj_ddl_alter(Oid relid, const LjDeclaration *declaration, bool new_source);

#endif
