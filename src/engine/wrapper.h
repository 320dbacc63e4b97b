/*
 * wrapper.h
 *		What each foreign-data wrapper can be asked.
 */
#ifndef LJ_WRAPPER_H
#define LJ_WRAPPER_H

#include "nodes/plannodes.h"

/* The forms of a key filter, from the weakest. */
typedef enum LjForm
{
	LJ_FORM_NONE,	/* cannot be asked by key */
	LJ_FORM_SINGLE, /* key = value */
	LJ_FORM_ORS,	/* key = value OR key = value ... */
	LJ_FORM_ARRAY	/* key = ANY (array) */
} LjForm;

typedef struct LjWrapper
{
	const char *handler; /* the C name of its handler function */
	LjForm integer_form; /* the best form that is safe for integers */
	LjForm other_form;	 /* and for its other types */
	const Oid *types;	 /* those, up to InvalidOid; NULL for all that can be named */
	int max_keys;
	Size max_bytes;
	const char *unsafe_bytes; /* that a text key must not contain, if any */
	bool ascii_only;
} LjWrapper;

extern const LjWrapper *const lj_local_table;
extern const LjWrapper *const lj_postgres_fdw;
extern const LjWrapper *const lj_unknown_wrapper;

extern const LjWrapper *lj_wrapper_of(Oid relid);
extern LjForm lj_wrapper_form(const LjWrapper *wrapper, Oid relid, Expr *column, Oid op,
							  Oid collation);
extern bool lj_wrapper_sends_value(const LjWrapper *wrapper, Oid type, Datum value);
extern bool lj_wrapper_is_async(Oid relid);
extern Integer *lj_wrapper_fetch_size(ForeignScan *scan, List *rtable);
extern bool lj_wrapper_filters_here(const void *fdw_private);

#endif
