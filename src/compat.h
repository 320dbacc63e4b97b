/*
 * compat.h
 *		Every difference between the supported versions of PostgreSQL, 15 to 18.
 */
#ifndef LJ_COMPAT_H
#define LJ_COMPAT_H

/* Before adding a version, go through the list of internals in docs/architecture.md. */
#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "lookupjoin supports PostgreSQL 15 to 18"
#endif

#include "commands/explain.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"
#include "parser/parse_relation.h"
#include "pgstat.h"
#include "utils/guc_tables.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#if PG_VERSION_NUM >= 160000
#include "nodes/queryjumble.h"
#include "varatt.h"
#else
#include "utils/queryjumble.h"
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

static inline void
lj_take_range_table(Query *query, const ParseState *pstate)
{
	query->rtable = pstate->p_rtable;
#if PG_VERSION_NUM >= 160000
	query->rteperminfos = pstate->p_rteperminfos;
#endif
}

/* The other way, to add to a query's range table. */
static inline void
lj_resume_range_table(ParseState *pstate, const Query *query)
{
	pstate->p_rtable = query->rtable;
#if PG_VERSION_NUM >= 160000
	pstate->p_rteperminfos = query->rteperminfos;
#endif
}

#if PG_VERSION_NUM >= 160000
#define lj_owns_relation(relid) object_ownercheck(RelationRelationId, relid, GetUserId())
#else
#define lj_owns_relation(relid) pg_class_ownercheck(relid, GetUserId())
#endif

/* What a statement needs of a relation; columns are numbered as in the range table. */
typedef struct LjRights
{
	AclMode modes;
	Bitmapset *selected;
	Bitmapset *inserted;
	Bitmapset *updated;
} LjRights;

/* Adds an entry to a finished plan, for the executor to check and for nothing else. */
static inline void
lj_add_permission_check(PlannedStmt *statement, Oid relid, LjRights rights)
{
	RangeTblEntry *rte = makeNode(RangeTblEntry);
#if PG_VERSION_NUM >= 160000
	RTEPermissionInfo *check;
#else
	RangeTblEntry *check = rte;
#endif

	rte->rtekind = RTE_RELATION;
	rte->relid = relid;
	rte->relkind = get_rel_relkind(relid);
	rte->rellockmode = AccessShareLock;
	rte->eref = makeAlias(get_rel_name(relid), NIL);
	statement->rtable = lappend(statement->rtable, rte);
#if PG_VERSION_NUM >= 160000
	check = addRTEPermissionInfo(&statement->permInfos, rte);
#endif
	check->requiredPerms = rights.modes;
	check->selectedCols = rights.selected;
	check->insertedCols = rights.inserted;
	check->updatedCols = rights.updated;
}

#if PG_VERSION_NUM >= 160000
#define LJ_CHECK_PARAMETERS List *rtable, List *checks, bool report
#define LJ_CHECK_ARGUMENTS rtable, checks, report
#else
#define LJ_CHECK_PARAMETERS List *rtable, bool report
#define LJ_CHECK_ARGUMENTS rtable, report
#endif

/* Checks rights as the executor does, through its hook. */
static inline bool
lj_check_permissions(Oid relid, LjRights rights, bool report)
{
	PlannedStmt statement = {T_PlannedStmt};

	lj_add_permission_check(&statement, relid, rights);
#if PG_VERSION_NUM >= 160000
	return ExecCheckPermissions(statement.rtable, statement.permInfos, report);
#else
	return ExecCheckRTPerms(statement.rtable, report);
#endif
}

/* For an entry that is about to become another kind than a relation. */
static inline void
lj_drop_permission_check(Query *query, RangeTblEntry *rte)
{
#if PG_VERSION_NUM >= 160000
	RTEPermissionInfo *check = getRTEPermissionInfo(query->rteperminfos, rte);
	ListCell *cell;

	query->rteperminfos = list_delete_ptr(query->rteperminfos, check);
	foreach(cell, query->rtable)
		if (lfirst_node(RangeTblEntry, cell)->perminfoindex > rte->perminfoindex)
			lfirst_node(RangeTblEntry, cell)->perminfoindex--;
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

/* Has the present user read those tables of one query level that name no other. */
static inline void
lj_pin_user(Query *query)
{
	ListCell *cell;

#if PG_VERSION_NUM >= 160000
	foreach(cell, query->rteperminfos)
		if (!OidIsValid(lfirst_node(RTEPermissionInfo, cell)->checkAsUser))
			lfirst_node(RTEPermissionInfo, cell)->checkAsUser = GetUserId();
#else
	foreach(cell, query->rtable)
		if (!OidIsValid(lfirst_node(RangeTblEntry, cell)->checkAsUser))
			lfirst_node(RangeTblEntry, cell)->checkAsUser = GetUserId();
#endif
}

/* Whose user mapping a foreign scan has, given its first table; or InvalidOid. */
static inline Oid
lj_scan_user(const ForeignScan *scan, const RangeTblEntry *rte)
{
#if PG_VERSION_NUM >= 160000
	return scan->checkAsUser;
#else
	return rte->checkAsUser;
#endif
}

/* Whose user mapping reads a table of a query; InvalidOid for the current user's. */
static inline Oid
lj_reading_user(Query *query, RangeTblEntry *rte)
{
#if PG_VERSION_NUM >= 160000
	return rte->perminfoindex == 0
			   ? InvalidOid
			   : getRTEPermissionInfo(query->rteperminfos, rte)->checkAsUser;
#else
	return rte->checkAsUser;
#endif
}

/* The user whose mapping a foreign table is written with. */
static inline Oid
lj_writing_user(ResultRelInfo *target, EState *estate)
{
#if PG_VERSION_NUM >= 160000
	return ExecGetResultRelCheckAsUser(target, estate);
#else
	Oid user = exec_rt_fetch(target->ri_RangeTableIndex, estate)->checkAsUser;

	return OidIsValid(user) ? user : GetUserId();
#endif
}

/* Ties a foreign scan to the one relation of its statement, and to a user's mapping. */
static inline void
lj_set_scan_relation(ForeignScan *scan, RangeTblEntry *rte, Oid user)
{
	scan->fs_relids = bms_make_singleton(1);
#if PG_VERSION_NUM >= 160000
	scan->fs_base_relids = scan->fs_relids;
	scan->checkAsUser = user;
#else
	rte->checkAsUser = user;
#endif
}

/* Since 17, a wait can have a name of its own in pg_stat_activity. */
static inline uint32
lj_wait_event(const char *name)
{
#if PG_VERSION_NUM >= 170000
	return WaitEventExtensionNew(name);
#else
	return PG_WAIT_EXTENSION;
#endif
}

/* Since 16, the executor also counts a statement's rows over all of its runs. */
static inline void
lj_set_processed(EState *estate, uint64 rows)
{
	estate->es_processed = rows;
#if PG_VERSION_NUM >= 160000
	estate->es_total_processed = rows;
#endif
}

/* What the columns of a join stand for; since 18, those of a GROUP BY too. */
static inline List *
lj_alias_exprs(const RangeTblEntry *rte)
{
#if PG_VERSION_NUM >= 180000
	if (rte->rtekind == RTE_GROUP)
		return rte->groupexprs;
#endif
	return rte->joinaliasvars;
}

/* Since 16, a Var says which outer joins may have made it null.  This adds one. */
static inline void
lj_add_nulling(Var *var, int join)
{
#if PG_VERSION_NUM >= 160000
	var->varnullingrels = bms_make_singleton(join);
#endif
}

/* The relids of a query level's last join, which since 16 has its outer joins too. */
#if PG_VERSION_NUM >= 160000
#define lj_all_relids(root) ((root)->all_query_rels)
#else
#define lj_all_relids(root) ((root)->all_baserels)
#endif

/* The column of pg_database with the locale of a provider other than libc. */
#if PG_VERSION_NUM >= 170000
#define LJ_ANUM_DATABASE_LOCALE Anum_pg_database_datlocale
#else
#define LJ_ANUM_DATABASE_LOCALE Anum_pg_database_daticulocale
#endif

/* Since 17, the planner takes a custom join's one-time filters from its path. */
#define LJ_PLANNER_GATES_JOINS (PG_VERSION_NUM >= 170000)

static inline void
lj_set_restrictinfo(CustomPath *path, List *clauses)
{
#if PG_VERSION_NUM >= 170000
	path->custom_restrictinfo = clauses;
#endif
}

/* Since 17, postgres_fdw sends some joins that it gets wrong. */
#define LJ_SENDS_UNSOUND_JOINS (PG_VERSION_NUM >= 170000)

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

/* Since 18, a pathkey has a kind of comparison, and a sort clause its direction. */
#if PG_VERSION_NUM >= 180000
#define lj_sort_strategy(key)                                                            \
	((key)->pk_cmptype == COMPARE_LT ? BTLessStrategyNumber : BTGreaterStrategyNumber)
#define lj_set_sort_direction(clause, strategy)                                          \
	((clause)->reverse_sort = (strategy) == BTGreaterStrategyNumber)
#else
#define lj_sort_strategy(key) ((key)->pk_strategy)
#define lj_set_sort_direction(clause, strategy) ((void) 0)
#endif

/* Before 18, ExecutorRun had one more argument. */
#if PG_VERSION_NUM >= 180000
#define LJ_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define LJ_RUN_ARGUMENTS query, direction, count
#define lj_executor_run(query, count) ExecutorRun(query, ForwardScanDirection, count)
#else
#define LJ_RUN_PARAMETERS                                                                \
	QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define LJ_RUN_ARGUMENTS query, direction, count, once
#define lj_executor_run(query, count)                                                    \
	ExecutorRun(query, ForwardScanDirection, count, false)
#endif

/* Advances an Agg node's states by a row.  Since 18, that expression has no result. */
static inline void
lj_run_transitions(ExprState *transitions, ExprContext *econtext)
{
#if PG_VERSION_NUM >= 180000
	ExecEvalExprNoReturn(transitions, econtext);
#else
	ExecEvalExpr(transitions, econtext, &(bool){false});
#endif
}

/* The subplans that survive pruning by the present parameters. */
#if PG_VERSION_NUM >= 180000
#define lj_matching_subplans(pruning) ExecFindMatchingSubPlans(pruning, false, NULL)
#else
#define lj_matching_subplans(pruning) ExecFindMatchingSubPlans(pruning, false)
#endif

/* As that many calls of pgstat_count_heap_getnext(). */
static inline void
lj_count_heap_rows(Relation table, int count)
{
	if (!pgstat_should_count_relation(table))
		return;
#if PG_VERSION_NUM >= 160000
	table->pgstat_info->counts.tuples_returned += count;
#else
	table->pgstat_info->t_counts.t_tuples_returned += count;
#endif
}

/* All settings, in an array that is not to be freed. */
static inline struct config_generic **
lj_all_settings(int *count)
{
#if PG_VERSION_NUM >= 160000
	return get_guc_variables(count);
#else
	*count = GetNumConfigOptions();
	return get_guc_variables();
#endif
}

/* The loops of 17 that declare their variable.  Our outer "for" runs once at most. */
#if PG_VERSION_NUM < 170000
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define lj_for_items(type, item, list, nth)                                              \
	for (ForEachState item##__state = {(list), 0}; item##__state.l != NIL;               \
		 item##__state.l = NIL)                                                          \
		for (type item; item##__state.i < list_length(item##__state.l) &&                \
						(item = nth(item##__state.l, item##__state.i), true);            \
			 item##__state.i++)
#define foreach_ptr(type, item, list) lj_for_items(type *, item, list, list_nth)
#define foreach_int(item, list) lj_for_items(int, item, list, list_nth_int)
#define foreach_oid(item, list) lj_for_items(Oid, item, list, list_nth_oid)
/* NOLINTEND(bugprone-macro-parentheses) */
#endif

#define LJ_UTILITY_PARAMETERS                                                            \
	PlannedStmt *statement, const char *text, bool read_only,                            \
		ProcessUtilityContext context, ParamListInfo params,                             \
		QueryEnvironment *environment, DestReceiver *destination,                        \
		QueryCompletion *completion
#define LJ_UTILITY_ARGUMENTS                                                             \
	statement, text, read_only, context, params, environment, destination, completion

#endif
