/*
 * pgfdw.h
 *		What we know of postgres_fdw: its plans, and the relations behind its tables.
 */
#ifndef LJ_PGFDW_PGFDW_H
#define LJ_PGFDW_PGFDW_H

#include "source/source.h"

typedef struct LjRealType
{
	const char *name;
	Oid type; /* of a domain, its base type */
	int32 typmod;
	Oid collation;
	int encoding;	  /* of its database */
	bool same_locale; /* as ours, in that database? */
} LjRealType;

/* routines.c */
extern void lj_pgfdw_init(void);

/* scan_plan.c */
extern const char *lj_remote_sql_of(const ForeignScan *scan);
extern void lj_set_remote_sql(ForeignScan *scan, char *sql);
extern List *lj_retrieved_columns(const ForeignScan *scan);
extern int lj_fetch_size_of(const ForeignScan *scan);
extern void lj_set_fetch_size(ForeignScan *scan, int rows);
extern ForeignScan *lj_plan_bare_scan(PlannerInfo *root, RelOptInfo *rel, Oid relid);
extern PlannedStmt *lj_plan_remote_query(Oid relid, Oid user, LjRemoteQuery query);
extern PlannedStmt *lj_plan_remote_sql(Oid relid, Oid user, const char *sql, List *types);
extern void lj_fill_in_lists(PlannedStmt *plan);
extern bool lj_can_send_join(const RelOptInfo *join);
extern const List *lj_write_plan_of(const ModifyTable *node, Index target);

/* relations.c */
extern void lj_remote_table_init(void);
extern void lj_forget_remote_tables(void);
extern LjRemoteTable *lj_recall_remote_table(LjInquiry question);
extern LjRemoteTable *lj_last_known_remote_table(Oid relid, Oid user);
extern int lj_learn_remote_tables(List *questions, Snapshot snapshot);
extern bool lj_share_connection(const LjInquiry *a, const LjInquiry *b);
extern bool lj_is_fresh(const LjRemoteTable *table);

/* catalog.c */
extern LjRemoteServer lj_ask_about_server(Oid relid, Oid user, Snapshot snapshot);
extern char *lj_remote_column_name(Oid relid, AttrNumber attnum);
extern int lj_ask_about_tables(List *tables, Snapshot snapshot);

/* column.c */
extern LjRemoteColumn lj_judge_remote_column(Oid relid, AttrNumber attnum,
											 LjRealType real);

/* fetch_size.c */
extern PlannedStmt *lj_size_fetches(PlannedStmt *plan, LjFetching *fetching);
extern int32 lj_greatest_size(Oid type, int32 typmod);

/* load_size.c */
extern bool lj_load_has_more_rows(LjSource *source, Snapshot snapshot, double rows,
								  bool tables_only);

/* begin.c */
extern void lj_use_connection(Oid relid, Oid user, Snapshot snapshot);
extern void lj_begin_remote_transactions(const List *leaves, Snapshot snapshot);

/* direct_scan.c */
extern void lj_direct_attach(LjDirectScans *scans, PlanState *top);
extern void lj_direct_send(const LjDirectScans *scans);
extern void lj_direct_settle(const LjDirectScans *scans);
extern void lj_direct_close(const LjDirectScans *scans);

#endif
