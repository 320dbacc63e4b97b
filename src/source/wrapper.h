/*
 * wrapper.h
 *		What each foreign-data wrapper can be asked.
 */
#ifndef LJ_SOURCE_WRAPPER_H
#define LJ_SOURCE_WRAPPER_H

#include "catalog/pg_type.h"
#include "nodes/parsenodes.h"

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

	/* The filters that it passes on. */
	LjForm integer_form; /* the best form that is safe for integers */
	LjForm other_form;	 /* and for its other types */
	const Oid *types;	 /* those, up to InvalidOid; NULL for all that can be named */
	int max_keys;		 /* 0 if it passes on none */
	Size max_bytes;

	/* The text that survives the trip. */
	const char *unsafe_bytes;
	bool ascii_only;
	bool never_empty; /* is its empty string a NULL? */
	bool finite_only; /* does a number or a time fail that its server has no room for? */
	const char *encoding_option; /* it converts rows from that, but not filters */

	bool is_mysql;		  /* see filter/mysql_text.c */
	bool names_are_ids;	  /* is a column of type name a MongoDB ObjectId? */
	bool untried;		  /* nothing is known of it: see what comes back */
	bool takes_params;	  /* it sends their values, and a plan of its can be run again */
	bool takes_offset;	  /* so that its server counts rows without sending them */
	bool takes_exprs;	  /* any that it sends means the same there, and casts go along */
	bool isolated;		  /* a write through it shows to requests for that server alone */
	bool open_plans;	  /* laid out as scan_plan.c knows, and idle under EXPLAIN */
	bool joins_unsoundly; /* in some queries: see query_level.c */
	bool writes_here;	  /* to no other server */
	const char *async_option;	 /* lets it be asked at the same time as others */
	const char *estimate_option; /* makes it ask its server for a table's size */
	bool estimates_by_default;
} LjWrapper;

extern const LjWrapper *const lj_local_table;

extern const LjWrapper *lj_wrapper_of(Oid relid);
extern DefElem *lj_table_option(Oid relid, const char *name);
extern const char *lj_remote_schema_name(Oid relid);
extern const char *lj_remote_table_name(Oid relid);
extern bool lj_wrapper_estimates(const LjWrapper *wrapper, Oid relid);
extern bool lj_wrapper_is_async(const LjWrapper *wrapper, Oid relid);
extern Oid lj_wrapper_exposure(const LjWrapper *wrapper, Oid server);
extern LjForm lj_wrapper_form(const LjWrapper *wrapper, Oid relid, Oid type, Oid op,
							  Oid collation);
extern bool lj_mysql_misreads(Oid relid, const char *string);
extern bool lj_mysql_may_garble(Oid relid, const char *string);
extern bool lj_is_ordinary_value(Oid type, Datum value);
extern bool lj_wrapper_sends_value(const LjWrapper *wrapper, Oid relid, Oid type,
								   Datum value);

static inline bool
lj_is_integer_type(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

#endif
