/*
 * remote_scan.h
 *		Makes and adjusts the scans of postgres_fdw.
 */
#ifndef LJ_REMOTE_SCAN_H
#define LJ_REMOTE_SCAN_H

#include "nodes/plannodes.h"

/* How requests lock the remote rows that they bring. */
typedef struct LjLocking
{
	LockClauseStrength strength;
	bool always;			 /* or only where they bring no row that was not asked for? */
	bool rival_locks_a_part; /* might PostgreSQL's own plan fetch only some of them? */
} LjLocking;

#define LJ_MAX_FETCH_SIZE 20000

/* A query of our own for a postgres_fdw server. */
typedef struct LjRemoteQuery
{
	const char *sql;
	List *columns; /* Consts of their types */
	List *params;  /* Consts, for $1..$n */
	int fetch_size;
} LjRemoteQuery;

extern const char *lj_remote_sql_of(const ForeignScan *scan);
extern void lj_set_remote_sql(ForeignScan *scan, char *sql);
extern List *lj_retrieved_columns(const ForeignScan *scan);
extern int lj_fetch_size_of(const ForeignScan *scan);
extern void lj_set_fetch_size(ForeignScan *scan, int rows);
extern List *lj_tables_of(const ForeignScan *scan, List *rtable);
extern RangeTblEntry *lj_first_table_of(const ForeignScan *scan, List *rtable);
extern PlannedStmt *lj_plan_remote_query(Oid relid, Oid user, LjRemoteQuery query);
extern PlannedStmt *lj_plan_remote_sql(Oid relid, Oid user, const char *sql, List *types);

#endif
