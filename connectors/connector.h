/*
 * connector.h
 *		What the connectors share: their foreign servers, their keys and their rows.
 *
 * A connector is a set-returning function for a batched query.  Its wrapper has no
 * handler, and is there only so that servers and user mappings can hold its options.
 */
#ifndef LJ_CONNECTOR_H
#define LJ_CONNECTOR_H

#include "funcapi.h"
#include "miscadmin.h"
#include "pgstat.h"

typedef struct LjServer
{
	const char *name;
	List *options; /* its own, and those of the current user's mapping */
	int timeout;   /* in milliseconds */
} LjServer;

/* The elements of an argument. */
typedef struct LjKeyArray
{
	Oid type; /* never a domain */
	int count;
	Datum *values;
	bool *nulls;
} LjKeyArray;

/* The rows that a function returns, each made from the text of its values. */
typedef struct LjResult
{
	ReturnSetInfo *set;
	AttInMetadata *inputs;
	int ncolumns;
	Oid *types; /* never domains */
	char **texts;
	MemoryContext row_context; /* for the caller to reset after each row */
} LjResult;

extern List *lj_validate_options(FunctionCallInfo fcinfo, const char *const *names,
								 const char *const *login);
extern const char *lj_find_option(const List *options, const char *name);
extern const char *lj_utf8_option(const LjServer *server, const char *name);
extern void lj_require_superuser(const char *option);
extern int lj_integer_option(const List *options, const char *name, int unit,
							 int fallback);
extern LjServer lj_open_server(const char *name, const char *wrapper);
extern void *lj_keep(const LjServer *server, Size size,
					 MemoryContextCallbackFunction close);
extern void lj_drop_kept(void *state);

extern LjKeyArray lj_key_array(FunctionCallInfo fcinfo, int argument);
extern void lj_refuse_type(const char *role, Oid type);
extern char *lj_to_utf8(const char *string);
extern char *lj_from_utf8(const char *bytes, int length);
extern char *lj_printable(const char *bytes, int most);
extern char *lj_hex(const char *prefix, const void *bytes, int length);
extern char *lj_time_text(int64 milliseconds, Oid type);

extern LjResult lj_result_begin(FunctionCallInfo fcinfo);
extern const char *lj_column_name(const LjResult *result, int column);
extern void lj_result_add(LjResult *result);

/* Since 17, a wait can have a name of its own in pg_stat_activity. */
static inline uint32
lj_store_wait_event(const char *name)
{
#if PG_VERSION_NUM >= 170000
	return WaitEventExtensionNew(name);
#else
	return PG_WAIT_EXTENSION;
#endif
}

#endif
