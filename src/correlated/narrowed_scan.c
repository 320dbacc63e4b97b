/*
 * narrowed_scan.c
 *		Puts a LookupScan over a foreign scan that could be sent more conditions.
 *
 * That is a join of one empty row to the table, whose request is narrowed as any other
 * (see source/narrow/narrow.h).  It is added to the finished plan, so the planner's
 * choices are those that it would have made without us.
 *
 * A finished scan does not tell which filters its wrapper has sent, or in what order it
 * is to return its rows.  So we stand in for the wrapper's GetForeignPlan, to note the
 * path of each scan.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"

#include "correlated/rewrite.h"
#include "join/plan/level.h"
#include "join/plan/side/side.h"
#include "safety/expression.h"

/* A scan that is known to fetch fewer rows is over before it could be narrowed. */
#define LEAST_ROWS LJ_STOCK_FETCH_SIZE

typedef struct Watch
{
	FdwRoutine routine;
	GetForeignPlan_function get_plan; /* the wrapper's */
} Watch;

typedef struct PlannedScan
{
	ForeignScan *scan;
	PlannerInfo *root;
	RelOptInfo *rel;
	LjPlan plan;
	List *tested;	  /* for its dimensions */
	List *sort_keys;  /* the expressions that its server sorts by */
	List *sort_order; /* their SortGroupClauses */
} PlannedScan;

uint64 lj_scans_watched;

static const EquivalenceMember *
find_sort_key(const PathKey *key, Relids relids)
{
	foreach_ptr(const EquivalenceMember, member, key->pk_eclass->ec_members)
		if (!member->em_is_child && bms_equal(member->em_relids, relids))
			return member;
	return NULL;
}

/* Returns false if it cannot tell what the scan is sorted by. */
static bool
describe_order(PlannedScan *planned, const List *pathkeys)
{
	PlannerInfo *root = planned->root;
	Relids named = lj_base_relids(planned->rel);

	foreach_ptr(const PathKey, key, pathkeys)
	{
		const EquivalenceMember *member = find_sort_key(key, named);

		if (member == NULL)
			return false;
		planned->sort_keys = lappend(planned->sort_keys, member->em_expr);
		planned->sort_order =
			lappend(planned->sort_order,
					lj_make_sort_clause(key, member, list_length(planned->sort_keys)));
	}
	planned->sort_keys = lj_translate(root, planned->sort_keys,
									  root->simple_rel_array[bms_singleton_member(named)],
									  planned->rel->relid);
	return true;
}

/* A server's estimate is of the rows that pass the filters, not of those it sends. */
static bool
is_small(const LjMember *member)
{
	return member->rel->tuples < LEAST_ROWS && !lj_size_is_a_guess(member) &&
		   !lj_wrapper_estimates(member->wrapper, member->rte->relid);
}

static bool
can_be_asked(const PlannedScan *planned)
{
	const ForeignScan *scan = planned->scan;
	RelOptInfo *rel = planned->rel;
	const LjMember *member = linitial(lj_members_of(planned->root, rel));

	lj_notes_on(rel)->has_stock_plan = true;
	return scan->fdw_scan_tlist == NIL && member->wrapper->max_keys > 0 &&
		   !member->wrapper->writes_here &&
		   (lj_mode != LJ_MODE_AUTO || !is_small(member)) &&
		   lj_obstacle_in_scan(planned->root, rel) == NULL;
}

/* As in join/plan/locks.c, a target's rows are locked by their writes. */
static LjLocking
choose_locking(PlannerInfo *root, const RelOptInfo *rel)
{
	LockClauseStrength strength = lj_lock_strength(root, rel->relid);

	if (bms_is_member((int) rel->relid, root->all_result_relids))
		return (LjLocking){LCS_NONE};
	return (LjLocking){strength, .always = strength != LCS_NONE};
}

/* A finished plan can no longer translate an expression for a partition. */
static ForeignScan *
note_scan(PlannerInfo *root, RelOptInfo *rel, Oid relid, ForeignPath *path, List *tlist,
		  List *clauses, Plan *outer)
{
	ForeignScan *scan = ((Watch *) rel->fdwroutine)
							->get_plan(root, rel, relid, path, tlist, clauses, outer);
	PlannedScan planned = {
		scan, root, rel, {JOIN_INNER, lj_mode, LJ_MODE_ONCE, .is_scan = true}};
	LjNotes *notes;

	if (!IS_SIMPLE_REL(rel) || path->path.param_info != NULL)
		return scan;
	planned.tested = lj_plan_narrowing(&(LjSides){root, NULL, rel}, NULL, &planned.plan);
	planned.plan.narrows |= lj_has_late_value(scan->scan.plan.qual);
	if (!planned.plan.narrows || !can_be_asked(&planned) ||
		!describe_order(&planned, path->path.pathkeys))
		return scan;
	notes = lj_notes_on(root->glob);
	notes->foreign_scans = lappend(
		notes->foreign_scans, memcpy(palloc(sizeof(planned)), &planned, sizeof(planned)));
	return scan;
}

/* Call it when a foreign table has got its paths. */
void
lj_watch_foreign_scan(PlannerInfo *root, RelOptInfo *rel)
{
	bool may_narrow = bms_membership(root->all_baserels) == BMS_MULTIPLE;
	Watch *watch;

	if (lj_enabled == LJ_ENABLED_OFF || lj_mode == LJ_MODE_ONCE || lj_plans_request(root))
		return;
	foreach_ptr(const RestrictInfo, filter, rel->baserestrictinfo)
		may_narrow |= lj_has_late_value(filter->clause);
	if (!may_narrow || lj_is_correlated(root))
		return;
	watch = palloc(sizeof(Watch));
	*watch = (Watch){*rel->fdwroutine, rel->fdwroutine->GetForeignPlan};
	watch->routine.GetForeignPlan = note_scan;
	rel->fdwroutine = &watch->routine;
	lj_scans_watched++;
}

/* For lj_reading_may_be_early(), which tells whether the settings stay as they are. */
LjReading
lj_narrowing_reading(LjRewrite *rewrite, LjDemand demand)
{
	return (LjReading){demand, LJ_HAZARD_SETTINGS,
					   lj_statement_hazards(&rewrite->hazards)};
}

/* Its outputs are the scan's, then the sort keys, and then what the dimensions test. */
static List *
make_leaves(const PlannedScan *planned, List *columns, List **params)
{
	List *outputs = lj_at_own_level(&planned->scan->scan, planned->rel,
									get_tlist_exprs(columns, true));
	List *leaves = lj_make_leaves(
		planned->root, planned->rel, &(LjLookupSide){0},
		list_concat(list_concat(outputs, planned->sort_keys), planned->tested), params);
	Query *leaf = linitial(leaves);

	leaf->sortClause = planned->sort_order;
	for (int i = 0; i < list_length(planned->sort_keys); i++)
	{
		TargetEntry *key = list_nth(leaf->targetList, list_length(columns) + i);

		key->ressortgroupref = i + 1;
		key->resjunk = true;
	}
	return leaves;
}

static void
narrow_scan(LjRewrite *rewrite, const PlannedScan *planned, Plan **slot, LjDemand demand)
{
	PlannerInfo *root = planned->root;
	RelOptInfo *rel = planned->rel;
	Scan *scan = &planned->scan->scan;
	LjPlan plan = planned->plan;
	List *columns = NIL;
	List *tlist;

	lj_drop_unfetched(&scan->plan, rel);
	tlist = (List *) lj_lift_columns((Node *) scan->plan.targetlist, &columns);
	plan.leaves = make_leaves(planned, columns, &plan.params);
	plan.main_reading.demand = demand;
	plan.runs_init_plans = lj_may_run_init_plans(&rewrite->hazards, plan.params);
	plan.locking = choose_locking(root, rel);
	plan.size_known = !lj_size_is_a_guess(linitial(lj_members_of(root, rel)));
	plan.peers = list_length(lj_notes_on(root->glob)->foreign_scans);
	plan.narrowing = lj_narrowing_reading(rewrite, demand);

	scan->plan.targetlist = columns;
	scan->plan.async_capable = false;
	*slot = lj_make_row_join(plan, scan, NULL);
	(*slot)->targetlist = tlist;
	(*slot)->initPlan = scan->plan.initPlan;
	scan->plan.initPlan = NIL;
}

/* A lookup side without leaves is read through its plan, as a main side is. */
static int
count_open_children(Plan *plan)
{
	if (lj_plan_is(plan, LJ_NODE_NAME) && lj_plan_read((CustomScan *) plan).leaves == NIL)
		return LJ_LOOKUP + 1;
	return plan->async_capable ? 0 : list_length(lj_plan_open_children(plan));
}

static void
visit(LjRewrite *rewrite, const List *scans, Plan **slot, LjPlace place)
{
	Plan *plan = *slot;
	List *children = list_truncate(lj_plan_children(plan), count_open_children(plan));

	check_stack_depth();
	foreach_ptr(const PlannedScan, planned, IsA(plan, ForeignScan) ? scans : NIL)
		if (&planned->scan->scan.plan == plan && planned->scan->operation == CMD_SELECT)
			narrow_scan(rewrite, planned, slot, place.demand);
	for (int i = 0; i < list_length(children); i++)
		visit(rewrite, scans, list_nth(children, i), lj_place_below(plan, i, &place));
}

/* The subplans must have their places. */
void
lj_narrow_scans(LjRewrite *rewrite, List *scans)
{
	PlannedStmt *statement = rewrite->statement;

	visit(rewrite, scans, &statement->planTree,
		  (LjPlace){LJ_DEMAND_ALL_UNLESS_SUSPENDED});
	for (int id = list_length(statement->subplans); id > 0; id--)
		if (*lj_subplan_slot(statement, id) != NULL)
			visit(rewrite, scans, lj_subplan_slot(statement, id), rewrite->tops[id - 1]);
}
