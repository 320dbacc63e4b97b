/*
 * compat.h
 *		Every difference between the supported versions of PostgreSQL, 15 to 18.
 */
#ifndef LJ_COMPAT_H
#define LJ_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "lookupjoin needs PostgreSQL 15 or later"
#endif

#include "commands/explain.h"
#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"
#include "parser/parse_relation.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

/* Since 16, what to check of a relation is kept apart from its range table entry. */

/* Lets a plan run without privileges on its relations. */
static inline void
lj_drop_permission_checks(PlannedStmt *statement)
{
	ListCell *cell;

#if PG_VERSION_NUM >= 160000
	statement->permInfos = NIL;
	foreach(cell, statement->rtable)
		lfirst_node(RangeTblEntry, cell)->perminfoindex = 0;
#else
	foreach(cell, statement->rtable)
		lfirst_node(RangeTblEntry, cell)->requiredPerms = 0;
#endif
}

/* Where a query of one relation says whose user mapping reads it. */
static inline Oid *
lj_query_user(Query *query)
{
	RangeTblEntry *rte = linitial(query->rtable);

#if PG_VERSION_NUM >= 160000
	if (query->rteperminfos == NIL)
	{
		rte->perminfoindex = 0;
		addRTEPermissionInfo(&query->rteperminfos, rte);
	}
	return &linitial_node(RTEPermissionInfo, query->rteperminfos)->checkAsUser;
#else
	return &rte->checkAsUser;
#endif
}

/*
 * Since 16, a Var or PlaceHolderVar says which outer joins below it may have made it
 * null.  This gives it those of "model", or none.
 */
static inline void
lj_copy_nulling(Node *node, const Node *model)
{
#if PG_VERSION_NUM >= 160000
	if (IsA(node, Var))
		((Var *) node)->varnullingrels =
			model ? ((const Var *) model)->varnullingrels : NULL;
	else
		((PlaceHolderVar *) node)->phnullingrels =
			model ? ((const PlaceHolderVar *) model)->phnullingrels : NULL;
#endif
}

/* Since 17, the planner takes a custom join's one-time filters from its path. */
static inline void
lj_set_restrictinfo(CustomPath *path, List *clauses)
{
#if PG_VERSION_NUM >= 170000
	path->custom_restrictinfo = clauses;
#endif
}

/* Since 18, paths count their disabled nodes instead of adding a large cost. */
#if PG_VERSION_NUM >= 180000
#define lj_disabled_nodes(path) ((path)->disabled_nodes)
#define lj_set_disabled_nodes(path, count) ((path)->disabled_nodes = (count))
#define lj_add_path_precheck(rel, disabled, startup, total, pathkeys, outer)             \
	add_path_precheck(rel, disabled, startup, total, pathkeys, outer)
#else
#define lj_disabled_nodes(path) 0
#define lj_set_disabled_nodes(path, count) ((void) (count))
#define lj_add_path_precheck(rel, disabled, startup, total, pathkeys, outer)             \
	add_path_precheck(rel, startup, total, pathkeys, outer)
#endif

/* A foreign scan's path, which gained an argument in 17 and another in 18. */
#if PG_VERSION_NUM >= 180000
#define lj_foreign_path(root, rel, rows, startup, total, outer)                          \
	create_foreignscan_path(root, rel, NULL, rows, 0, startup, total, NIL, outer, NULL,  \
							NIL, NIL)
#elif PG_VERSION_NUM >= 170000
#define lj_foreign_path(root, rel, rows, startup, total, outer)                          \
	create_foreignscan_path(root, rel, NULL, rows, startup, total, NIL, outer, NULL,     \
							NIL, NIL)
#else
#define lj_foreign_path(root, rel, rows, startup, total, outer)                          \
	create_foreignscan_path(root, rel, NULL, rows, startup, total, NIL, outer, NULL, NIL)
#endif

/* Before 18, ExecutorRun had one more argument. */
#if PG_VERSION_NUM >= 180000
#define LJ_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define LJ_RUN_ARGUMENTS query, direction, count
#else
#define LJ_RUN_PARAMETERS                                                                \
	QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define LJ_RUN_ARGUMENTS query, direction, count, once
#endif

#endif
