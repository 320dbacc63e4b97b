/*
 * hooks.c
 *		The server's hooks: each is installed once, and shows what is done in what order.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "utils/memutils.h"

#include "correlated/batch.h"
#include "correlated/loops/loops.h"
#include "hooks.h"
#include "join/exec/late_writes.h"
#include "join/exec/node.h"
#include "join/plan/cost/cost.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/restate/restate.h"
#include "monitor/statements.h"
#include "named/fdw/fdw.h"
#include "named/freshness/own_writes.h"
#include "named/rows/registry.h"
#include "named/sql/as_join.h"
#include "named/sql/parallel.h"
#include "named/write/upsert.h"
#include "neighbours/neighbours.h"
#include "source/write_guard.h"
#include "totals/totals.h"

/* What each hook was before.  Where PostgreSQL has a standard routine, it is not NULL. */
static struct
{
	planner_hook_type planner;
	get_relation_info_hook_type relation_info;
	get_relation_stats_hook_type relation_stats;
	set_rel_pathlist_hook_type scan_paths;
	join_search_hook_type join_search;
	set_join_pathlist_hook_type join_paths;
	create_upper_paths_hook_type upper_paths;
	ExecutorCheckPerms_hook_type check_rights;
	ExecutorStart_hook_type start;
	ExecutorRun_hook_type run;
	ExecutorFinish_hook_type finish;
	ExecutorEnd_hook_type end;
	ProcessUtility_hook_type utility;
	object_access_hook_type object_access;
	needs_fmgr_hook_type function_lookup;
	fmgr_hook_type function_call;
	emit_log_hook_type message;
} next;

static PlannedStmt *
plan_query(Query *query, const char *text, int options, ParamListInfo params)
{
	LjWorkerLookups on_workers = lj_citus_before_planning(query);
	List *shared_lookups = lj_use_parallel_twins(query, options);
	LjPlanning before = lj_rewrite_prepare(query);
	int outer_options = lj_cursor_options;
	PlannedStmt *statement;

	lj_cursor_options = options;
	lj_nesting++;
	PG_TRY();
	{
		statement = next.planner(query, text, options, params);
	}
	PG_CATCH();
	{
		lj_nesting--;
		lj_cursor_options = outer_options;
		lj_citus_explain_error(&on_workers);
		PG_RE_THROW();
	}
	PG_END_TRY();
	lj_nesting--;
	lj_cursor_options = outer_options;
	statement->relationOids = list_concat(statement->relationOids, shared_lookups);
	lj_rewrite_plan(before, query, options, statement);
	lj_citus_after_planning(&on_workers, statement);
	return statement;
}

static PlannedStmt *
plan_restated(Query *query, const char *text, int options, ParamListInfo params)
{
	return lj_plan_restated(plan_query, query, text, options, params);
}

static PlannedStmt *
plan_scrollable(Query *query, const char *text, int options, ParamListInfo params)
{
	return lj_plan_scrollable(plan_restated, query, text, options, params);
}

static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo params)
{
	return lj_plan_calls_as_joins(plan_scrollable, query, text, options, params);
}

static void
get_relation_facts(PlannerInfo *root, Oid relid, bool inherits, RelOptInfo *rel)
{
	if (next.relation_info)
		next.relation_info(root, relid, inherits, rel);
	lj_adjust_request_relation(root, relid, inherits, rel);
}

static bool
get_column_statistics(PlannerInfo *root, RangeTblEntry *rte, AttrNumber attnum,
					  VariableStatData *data)
{
	lj_describe_key_column(rte, attnum, data);
	return next.relation_stats && next.relation_stats(root, rte, attnum, data);
}

static void
add_scan_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *rte)
{
	if (next.scan_paths)
		next.scan_paths(root, rel, index, rte);
	lj_drop_loops_on_trial(rel, rte);
	lj_note_join_settings(root);
	if (rel->fdwroutine != NULL)
		lj_watch_foreign_scan(root, rel);
}

/* Others must not be offered the joins that one_time_filter.c has opened to us. */
static void
add_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer, RelOptInfo *inner,
			   JoinType type, JoinPathExtraData *extra)
{
	if (next.join_paths && lj_gate_clauses(extra->restrictlist) == NIL)
		next.join_paths(root, rel, outer, inner, type, extra);
	lj_add_join_paths(root, rel, outer, inner, type, extra);
	lj_note_star_join(root, rel, outer, inner, type, extra->restrictlist);
}

static RelOptInfo *
search_joins(PlannerInfo *root, int levels, List *initial_rels)
{
	LjJoinSearch how = {next.join_search, set_join_pathlist_hook == add_join_paths};

	return lj_search_joins(&how, root, initial_rels);
}

static void
add_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
				RelOptInfo *output, void *extra)
{
	if (next.upper_paths)
		next.upper_paths(root, stage, input, output, extra);
	if (stage == UPPERREL_GROUP_AGG || stage == UPPERREL_DISTINCT)
		lj_add_totals_paths(root, stage, input, output);
	if (stage == UPPERREL_FINAL)
		lj_rewrite_note_planner(root);
}

static bool
check_rights(LJ_CHECK_PARAMETERS)
{
	lj_own_writes_see_check(rtable);
	return !next.check_rights || next.check_rights(LJ_CHECK_ARGUMENTS);
}

/*
 * Most short statements only read local tables, and a loop may run millions of them. They
 * have no workers, no writes to note and no lookup to send, and skip all that.
 */
static inline bool
is_local_read(const QueryDesc *query)
{
	const PlannedStmt *statement = query->plannedstmt;

	if (query->operation != CMD_SELECT || statement->hasModifyingCTE ||
		statement->parallelModeNeeded)
		return false;
	foreach_ptr(const RangeTblEntry, rte, statement->rtable)
		if (rte->rellockmode == RowExclusiveLock ||
			rte->relkind == RELKIND_FOREIGN_TABLE || lj_side_number(rte) != 0)
			return false;
	return true;
}

/* In a function or a loop, the executor may get a copy of the plan, which ends with it.
 */
static pg_noinline void
start_any(QueryDesc *query, int flags)
{
	bool will_run = !(flags & EXEC_FLAG_EXPLAIN_ONLY);
	PlannedStmt *planned = query->plannedstmt;
	PlannedStmt *covered;
	LjFrame frame;

	lj_frame_begin(&frame);
	if (will_run)
	{
		lj_guard_before_start(planned);
		lj_forget_guesses_at_open(query);
	}
	covered = lj_cover_scans(query, flags);
	query->plannedstmt = covered != NULL ? covered : planned;
	lj_own_writes_start(query, flags, next.start);
	if (covered != NULL)
	{
		query->plannedstmt = planned;
		MemoryContextSetParent(GetMemoryChunkContext(covered),
							   query->estate->es_query_cxt);
	}
	lj_deferred_adjust(query);
	lj_delay_remote_writes(query);
	lj_watch_late_readers(query);
	if (will_run && query->plannedstmt->parallelModeNeeded)
		lj_offer_copies(query);
	lj_frame_end(&frame, query);
}

static void
start_executor(QueryDesc *query, int flags)
{
	if (lj_has_counted || !is_local_read(query))
	{
		start_any(query, flags);
		return;
	}
	lj_own_writes_start(query, flags, next.start);
	lj_frame_end(&lj_first_frame, query);
}

/* First thing in a PG_TRY, for a statement that has begun and could reach a server. */
static void
enter(const LjRunning *run)
{
	lj_nesting++;
	lj_statement_enter(run);
	lj_forget_guesses_before(run->query->plannedstmt);
}

/* After an error too. */
static void
leave(LjRunning *run)
{
	lj_statement_leave(run);
	lj_nesting--;
	lj_running_end(run);
}

/* The spool is begun first, so that it is what lj_sends_to_extension() sees. */
static pg_noinline void
run_any(LJ_RUN_PARAMETERS)
{
	LjWorkerLookups on_workers = lj_citus_before_run(query->plannedstmt);
	LjSpool spool = lj_spool_begin(query, count);
	bool is_parallel = query->plannedstmt->parallelModeNeeded;
	instr_time started;
	LjRunning run;
	LjFrame frame;

	lj_frame_begin(&frame);
	if (is_parallel)
		lj_forget_workers();
	INSTR_TIME_SET_CURRENT(started);
	lj_running_begin(&run, query, count);
	PG_TRY();
	{
		enter(&run);
		if (is_parallel && count == 0 && !IsInParallelMode())
			lj_nodes_before_parallel_run(query);
		lj_own_writes_run(LJ_RUN_ARGUMENTS, next.run);
	}
	PG_CATCH();
	{
		leave(&run);
		lj_citus_explain_error(&on_workers);
		PG_RE_THROW();
	}
	PG_END_TRY();
	leave(&run);
	lj_note_run_time(query->estate->es_plannedstmt, started);
	if (is_parallel)
		lj_collect_workers();
	lj_frame_end(&frame, query);
	if (count == 0 && direction == ForwardScanDirection)
		lj_guard_after_last_row(query);
	if (spool.rows != NULL)
		lj_spool_pass_on(spool, query);
}

static void
run_executor(LJ_RUN_PARAMETERS)
{
	LjRunning run;
	LjFrame frame;

	if (!is_local_read(query) || (count == 0 && lj_is_extensions_receiver(query->dest)))
	{
		run_any(LJ_RUN_ARGUMENTS);
		return;
	}
	lj_frame_begin(&frame);
	lj_running_begin(&run, query, count);
	lj_nesting++;
	PG_TRY();
	{
		next.run(LJ_RUN_ARGUMENTS);
	}
	PG_FINALLY();
	{
		lj_nesting--;
		lj_running_end(&run);
	}
	PG_END_TRY();
	lj_frame_end(&frame, query);
}

static void
finish_with_query(QueryDesc *query)
{
	LjRunning run;

	lj_running_begin(&run, query, 0);
	PG_TRY();
	{
		enter(&run);
		next.finish(query);
	}
	PG_FINALLY();
	{
		leave(&run);
	}
	PG_END_TRY();
}

/* Without a WITH query that writes, only the AFTER triggers are left. */
static pg_noinline void
finish_writes(QueryDesc *query)
{
	LjFrame frame;

	lj_frame_begin(&frame);
	lj_nesting++;
	PG_TRY();
	{
		(query->plannedstmt->hasModifyingCTE ? finish_with_query : next.finish)(query);
	}
	PG_FINALLY();
	{
		lj_nesting--;
	}
	PG_END_TRY();
	lj_frame_end(&frame, query);
}

/* Only a statement that writes has anything left to run. */
static pg_noinline void
finish_any(QueryDesc *query)
{
	bool writes = query->operation != CMD_SELECT || query->plannedstmt->hasModifyingCTE;
	bool lifted = lj_deferred_lift(query);

	lj_own_writes_finish(query, writes ? finish_writes : next.finish);
	if (lifted)
		lj_deferred_restrict();
}

static void
finish_executor(QueryDesc *query)
{
	if (is_local_read(query))
		next.finish(query);
	else
		finish_any(query);
}

static void
end_executor(QueryDesc *query)
{
	lj_end_executor(query, next.end);
}

/* A command that may reach a foreign server counts as a running query with no plan. */
static void
run_as_query(LJ_UTILITY_PARAMETERS)
{
	PlannedStmt command = *statement;
	EState estate = {.es_plannedstmt = &command};
	QueryDesc query = {CMD_UTILITY, &command, .dest = None_Receiver, .estate = &estate};
	LjRunning run;

	command.relationOids = lj_targets_of_utility(statement->utilityStmt);
	lj_running_begin(&run, &query, 0);
	PG_TRY();
	{
		enter(&run);
		next.utility(LJ_UTILITY_ARGUMENTS);
	}
	PG_FINALLY();
	{
		leave(&run);
	}
	PG_END_TRY();
}

static void
count_utility(LJ_UTILITY_PARAMETERS)
{
	Node *command = statement->utilityStmt;
	bool is_query = (IsA(command, CopyStmt) && ((CopyStmt *) command)->is_from) ||
					IsA(command, TruncateStmt) || IsA(command, VacuumStmt);
	uint64 id = statement->queryId;
	LjFrame frame;

	lj_frame_begin(&frame);
	lj_nesting++;
	PG_TRY();
	{
		(is_query ? run_as_query : next.utility)(LJ_UTILITY_ARGUMENTS);
	}
	PG_FINALLY();
	{
		lj_nesting--;
	}
	PG_END_TRY();
	lj_end_utility(&frame, id);
}

/* An EXECUTE counts as the statement that was prepared. */
static void
run_utility(LJ_UTILITY_PARAMETERS)
{
	Node *command = statement->utilityStmt;
	bool discards =
		IsA(command, DiscardStmt) && ((DiscardStmt *) command)->target == DISCARD_ALL;

	lj_guard_before_utility(command);
	lj_own_writes_utility(LJ_UTILITY_ARGUMENTS,
						  IsA(command, ExecuteStmt) ? next.utility : count_utility);
	if (discards)
		lj_registry_discard();
}

static pg_noinline void
note_access(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (next.object_access)
		next.object_access(access, catalog, object, column, arg);
	if (access == OAT_FUNCTION_EXECUTE && lj_is_quiet)
		lj_refuse_effects(object);
	lj_note_object_access(access, catalog, object, column);
}

/* Every execution announces each of its functions, which are mostly nothing to us. */
static void
access_object(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (access != OAT_FUNCTION_EXECUTE || next.object_access || lj_is_quiet)
		note_access(access, catalog, object, column, arg);
}

static bool
look_up_function(Oid function)
{
	if (lj_is_quiet)
		lj_refuse_user_code(function);
	return next.function_lookup && next.function_lookup(function);
}

/* The hook above does not hear of a function that has settings or rights of its own. */
static void
call_function(FmgrHookEventType event, FmgrInfo *function, Datum *private)
{
	if (lj_is_quiet && event == FHET_START)
		lj_refuse_user_code(function->fn_oid);
	if (next.function_call)
		next.function_call(event, function, private);
}

static void
log_message(ErrorData *message)
{
	lj_hold_notice(message);
	if (next.message && message->output_to_server)
		next.message(message);
}

#define INSTALL(hook, ours, field, standard)                                             \
	(next.field = (hook) ? (hook) : (standard), (hook) = (ours))

void
lj_install_hooks(void)
{
	INSTALL(planner_hook, plan_statement, planner, standard_planner);
	INSTALL(get_relation_info_hook, get_relation_facts, relation_info, NULL);
	INSTALL(get_relation_stats_hook, get_column_statistics, relation_stats, NULL);
	INSTALL(set_rel_pathlist_hook, add_scan_paths, scan_paths, NULL);
	INSTALL(join_search_hook, search_joins, join_search, NULL);
	INSTALL(set_join_pathlist_hook, add_join_paths, join_paths, NULL);
	INSTALL(create_upper_paths_hook, add_upper_paths, upper_paths, NULL);
	INSTALL(ExecutorCheckPerms_hook, check_rights, check_rights, NULL);
	INSTALL(ExecutorStart_hook, start_executor, start, standard_ExecutorStart);
	INSTALL(ExecutorRun_hook, run_executor, run, standard_ExecutorRun);
	INSTALL(ExecutorFinish_hook, finish_executor, finish, standard_ExecutorFinish);
	INSTALL(ExecutorEnd_hook, end_executor, end, standard_ExecutorEnd);
	INSTALL(ProcessUtility_hook, run_utility, utility, standard_ProcessUtility);
	INSTALL(object_access_hook, access_object, object_access, NULL);
	INSTALL(needs_fmgr_hook, look_up_function, function_lookup, NULL);
	INSTALL(fmgr_hook, call_function, function_call, NULL);
	INSTALL(emit_log_hook, log_message, message, NULL);
}
