/*
 * plan_tree.h
 *		Looks into a finished plan, which PostgreSQL has no walker for.
 */
#ifndef LJ_SAFETY_PLAN_TREE_H
#define LJ_SAFETY_PLAN_TREE_H

#include "nodes/extensible.h"

#define LJ_NODE_NAME "LookupJoin"
#define LJ_SCAN_NAME "LookupScan"

extern bool lj_plan_is(const Plan *plan, const char *custom_name);
extern List *lj_plan_children(Plan *plan);
extern void *lj_plan_special_exprs(Plan *plan);
extern List *lj_plan_subplans(Plan *plan);
extern Plan **lj_subplan_slot(const PlannedStmt *statement, int plan_id);
extern Bitmapset *lj_add_params(const Bitmapset *set, const List *params);
extern int lj_rows_taken(const Plan *plan, int most_rows);
extern bool lj_plan_reads_all_first(const Plan *plan);
extern List *lj_tables_of(const ForeignScan *scan, List *rtable);
extern RangeTblEntry *lj_first_table_of(const ForeignScan *scan, List *rtable);
extern Oid lj_user_of_scan(const ForeignScan *scan, List *rtable);

#endif
