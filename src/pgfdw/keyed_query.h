/*
 * keyed_query.h
 *		The remote query of a postgres_fdw scan, as a question that is asked for many
 *		keys.
 */
#ifndef LJ_PGFDW_KEYED_QUERY_H
#define LJ_PGFDW_KEYED_QUERY_H

#include "pgfdw/batch_query.h"

/* The most values that a query's runs may differ in. */
#define LJ_MAX_INPUTS 16

/* What the runs of a query have in common, and the "inputs" of one run. */
typedef struct LjQueryForm
{
	const char *sql;	/* has a $n for each input */
	List *inputs;		/* their expressions */
	Bitmapset *untyped; /* columns whose real type the server would give to a constant */
} LjQueryForm;

typedef struct LjKeyedQuery
{
	char *sql;	   /* has a $n for each key */
	List *keys;	   /* their expressions, in which the inputs are external parameters */
	List *columns; /* for each: the column that it must equal, as written; or NULL */
} LjKeyedQuery;

/* keyed_query.c.  "relid" is the scan's table, or InvalidOid if it has several. */
extern LjQueryForm lj_query_form(const ForeignScan *scan, Oid relid);
extern LjKeyedQuery lj_find_keys(const char *sql, const Oid *types, int ninputs);
extern ForeignScan *lj_scan_by_keys(const ForeignScan *scan, Oid relid,
									LjKeyedQuery query);
extern AttrNumber lj_column_written_as(Oid relid, const char *text);
extern char *lj_sql_for_values(const char *sql, const List *columns);
extern bool lj_computes_with_keys(LjKeyedQuery query);
extern bool lj_sql_has_limit(const char *sql);
extern char *lj_sql_showing_ties(const char *sql);
extern char *lj_sql_for_check(const char *sql, const List *relids);

/* first_fetch.c */
extern bool lj_fetch_first(LjBatchQuery *query, const Datum *values, const bool *nulls,
						   Datum key, LjPlacedConsumer consume, void *arg);
extern bool lj_connection_is_aborted(const struct LjConnection *connection);
extern void lj_set_remote_timeout(const struct LjConnection *connection,
								  int milliseconds);
extern ForeignScanState *lj_make_idle_scan(ForeignScan *scan, EState *estate,
										   TupleDesc desc);
extern bool lj_scan_has_asked(const ForeignScanState *scan, Oid user);

#endif
