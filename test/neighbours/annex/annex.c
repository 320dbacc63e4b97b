/*
 * annex.c
 *		A test extension with the habits of the large ones.
 *
 * A table T keeps some of its rows in "T_annex", which has the same columns.  A scan of T
 * becomes an Append of its heap and a scan of ours.  A child's annex is read only through
 * its parent.  Besides, the extension:
 *
 * - takes no empty list of parameters, and cannot run a plan that was made without their
 *   values;
 * - has no result relation in its plans, and runs a COPY without the hooks below it;
 * - cannot read an annex while annex_pump() is taking a query's rows;
 * - raises a NOTICE for each subtransaction;
 * - puts the settings "annex.for_joins" in force around the joins of a query, and
 *   "annex.for_planning" around all of its planning.  Each lists names to turn off.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "nodes/extensible.h"
#include "optimizer/clauses.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "optimizer/restrictinfo.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

#define PLACEHOLDER_COST 1e30

typedef struct AnnexScan
{
	CustomScanState state;
	Relation annex;
	TableScanDesc scan;
	TupleTableSlot *slot;
} AnnexScan;

static char *for_joins;
static char *for_planning;
static bool is_pumping;
static int64 pumped_rows;

static planner_hook_type next_planner;
static set_rel_pathlist_hook_type next_pathlist;
static join_search_hook_type next_search;
static ProcessUtility_hook_type next_utility;

static Oid
annex_of(Oid table)
{
	return get_relname_relid(psprintf("%s_annex", get_rel_name(table)),
							 get_rel_namespace(table));
}

static void
check_params(ParamListInfo params)
{
	if (params != NULL && params->numParams == 0)
		elog(ERROR, "annex got an empty list of parameters");
}

static void
begin_scan(CustomScanState *state, EState *estate, int flags)
{
	AnnexScan *node = (AnnexScan *) state;

	check_params(estate->es_param_list_info);
	node->annex = table_open(annex_of(RelationGetRelid(state->ss.ss_currentRelation)),
							 AccessShareLock);
	node->slot = table_slot_create(node->annex, &estate->es_tupleTable);
	node->scan = table_beginscan(node->annex, estate->es_snapshot, 0, NULL);
}

static TupleTableSlot *
next_row(ScanState *state)
{
	AnnexScan *node = (AnnexScan *) state;

	if (state->ps.plan->total_cost >= PLACEHOLDER_COST)
		elog(ERROR, "annex was given no values to plan with");
	if (is_pumping)
		elog(ERROR, "annex is busy");
	if (!table_scan_getnextslot(node->scan, ForwardScanDirection, node->slot))
		return NULL;
	return ExecCopySlot(state->ss_ScanTupleSlot, node->slot);
}

static bool
recheck(ScanState *state, TupleTableSlot *slot)
{
	return true;
}

static TupleTableSlot *
exec_scan(CustomScanState *state)
{
	return ExecScan(&state->ss, next_row, recheck);
}

static void
end_scan(CustomScanState *state)
{
	AnnexScan *node = (AnnexScan *) state;

	ExecClearTuple(node->slot);
	table_endscan(node->scan);
	table_close(node->annex, NoLock);
}

static void
rescan(CustomScanState *state)
{
	table_rescan(((AnnexScan *) state)->scan, NULL);
}

static Node *
create_state(CustomScan *scan)
{
	static const CustomExecMethods methods = {"Annex", begin_scan, exec_scan, end_scan,
											  rescan};
	CustomScanState *state =
		(CustomScanState *) newNode(sizeof(AnnexScan), T_CustomScanState);

	state->methods = &methods;
	return (Node *) state;
}

static Plan *
create_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *columns,
			List *clauses, List *children)
{
	static const CustomScanMethods methods = {"Annex", create_state};
	CustomScan *scan = makeNode(CustomScan);

	scan->scan.scanrelid = rel->relid;
	scan->scan.plan.targetlist = columns;
	scan->scan.plan.qual = extract_actual_clauses(clauses, false);
	scan->methods = &methods;
	return &scan->scan.plan;
}

static void
replace_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *rte)
{
	static const CustomPathMethods methods = {"Annex", create_plan};
	CustomPath *path;
	Path *heap;

	if (next_pathlist)
		next_pathlist(root, rel, index, rte);
	if (rte->rtekind != RTE_RELATION || rte->inh || IS_DUMMY_REL(rel) ||
		!OidIsValid(annex_of(rte->relid)) ||
		(has_superclass(rte->relid) && !IS_OTHER_REL(rel)))
		return;
	check_params(root->glob->boundParams);
	rel->consider_parallel = false;
	heap = create_seqscan_path(root, rel, NULL, 0);
	path = makeNode(CustomPath);
	path->path = *heap;
	NodeSetTag(path, T_CustomPath);
	path->path.pathtype = T_CustomScan;
	path->methods = &methods;
	if (pull_paramids((Expr *) extract_actual_clauses(rel->baserestrictinfo, false)) !=
		NULL)
		path->path.total_cost = PLACEHOLDER_COST;
	rel->pathlist = list_make1(create_append_path(root, rel, list_make2(heap, path), NIL,
												  NIL, NULL, 0, false, -1));
	rel->partial_pathlist = NIL;
}

/* Until AtEOXact_GUC(the result). */
static int
turn_off(const char *list)
{
	int level = NewGUCNestLevel();
	List *names;
	ListCell *cell;

	SplitGUCList(pstrdup(list), ',', &names);
	foreach(cell, names)
		set_config_option(lfirst(cell), "off", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

static RelOptInfo *
search_joins(PlannerInfo *root, int levels, List *rels)
{
	RelOptInfo *result;
	int level;

	if (*for_joins == '\0')
		return next_search(root, levels, rels);
	level = turn_off(for_joins);
	result = standard_join_search(root, levels, rels);
	AtEOXact_GUC(true, level);
	return result;
}

static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo params)
{
	int level = turn_off(for_planning);
	PlannedStmt *statement = next_planner(query, text, options, params);

	AtEOXact_GUC(true, level);
	statement->resultRelations = NIL;
	return statement;
}

static void
run_utility(PlannedStmt *statement, const char *text, bool read_only,
			ProcessUtilityContext context, ParamListInfo params,
			QueryEnvironment *environment, DestReceiver *destination,
			QueryCompletion *completion)
{
	(IsA(statement->utilityStmt, CopyStmt) ? standard_ProcessUtility : next_utility)(
		statement, text, read_only, context, params, environment, destination,
		completion);
}

static void
follow_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
					  void *arg)
{
	if (event == SUBXACT_EVENT_START_SUB)
		elog(NOTICE, "annex follows a subtransaction%s",
			 is_pumping ? " while it is busy" : "");
}

static bool
pump_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	is_pumping = true;
	pumped_rows++;
	return true;
}

static void
destroy_pump(DestReceiver *receiver)
{
}

PG_FUNCTION_INFO_V1(annex_pump);

/* Runs a query, and counts its rows. */
Datum
annex_pump(PG_FUNCTION_ARGS)
{
	DestReceiver pump = *None_Receiver;

	pump.receiveSlot = pump_row;
	pump.rDestroy = destroy_pump;
	pump.mydest = DestCopyOut;
	pumped_rows = 0;
	SPI_connect();
	PG_TRY();
	{
		SPI_execute_extended(text_to_cstring(PG_GETARG_TEXT_PP(0)),
							 &(SPIExecuteOptions){.dest = &pump});
	}
	PG_FINALLY();
	{
		is_pumping = false;
	}
	PG_END_TRY();
	SPI_finish();
	PG_RETURN_INT64(pumped_rows);
}

void
_PG_init(void)
{
	DefineCustomStringVariable("annex.for_joins", "Settings to turn off.", NULL,
							   &for_joins, "", PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("annex.for_planning", "Settings to turn off.", NULL,
							   &for_planning, "", PGC_USERSET, 0, NULL, NULL, NULL);
	RegisterSubXactCallback(follow_subtransaction, NULL);
	next_planner = planner_hook != NULL ? planner_hook : standard_planner;
	planner_hook = plan_statement;
	next_pathlist = set_rel_pathlist_hook;
	set_rel_pathlist_hook = replace_paths;
	next_search = join_search_hook != NULL ? join_search_hook : standard_join_search;
	join_search_hook = search_joins;
	next_utility =
		ProcessUtility_hook != NULL ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = run_utility;
}
