/*
 * definition.h
 *		A named lookup's options, tied to its columns.
 */
#ifndef LJ_CATALOG_DEFINITION_H
#define LJ_CATALOG_DEFINITION_H

#include "utils/relcache.h"

#include "named/catalog/options.h"

typedef struct LjCleaner LjCleaner;

/*
 * An "attribute" is a column of the foreign table, and a "column" is one of a stored row.
 * A stored row has the key first, then the range, then the rest.  For a query with
 * parameters, the key is the one that was asked for, and the key attributes come again
 * among the rest, as the query returned them.
 */
typedef struct LjDefinition
{
	Oid relid;
	char *name;
	Oid owner;
	bool by_caller;	   /* is the source read as the caller?  See lj_fingerprint_take(). */
	LjOptions options; /* with search_path filled in */
	TupleDesc attributes;
	TupleDesc columns;
	AttrNumber *attribute_of; /* by column */
	int *column_of;			  /* by attribute, from 0; -1 if dropped */
	int nkeys;
	int nidentity; /* the key and the range's start: duplicates agree in these */
	int start;	   /* the range's columns, or -1 */
	int end;
	int flag;	   /* current_flag, or -1 */
	int confirmed; /* confirmed_at, or -1 */
	int inferred;  /* inferred_flag, or -1 */
	Bitmapset *overwritten;
	Bitmapset *surrogate; /* as declared */
	Bitmapset *audit;
	int changed; /* changed_at, or -1 */
	Const *changed_lag;
	bool text_prefix;	  /* is the range the first part of a text? */
	Bitmapset *cleaned;	  /* the columns of clean_key */
	LjCleaner **cleaners; /* for those, in a shape's definition: see clean.c */
} LjDefinition;

extern bool lj_is_lookup(Oid relid);
extern bool lj_is_shared_lookup(Oid relid);
extern void lj_read_options(Oid relid, LjOptions *options);
extern void lj_define(Relation relation, LjDefinition *definition);
extern Oid lj_start_type(const LjDefinition *definition);
extern void lj_definition_take_name(LjDefinition *definition, Relation relation);
extern char *lj_definition_signature(Relation relation);
extern void lj_report_no_column(const LjDefinition *definition, const char *option,
								const char *name);
extern char *lj_describe_value(Oid type, NullableDatum value);
extern char *lj_describe_columns(const LjDefinition *definition, char **texts, int count);
extern char *lj_describe_identity(const LjDefinition *definition, const Datum *values,
								  const bool *nulls);

static inline Form_pg_attribute
lj_column(const LjDefinition *definition, int column)
{
	return TupleDescAttr(definition->columns, column);
}

#endif
