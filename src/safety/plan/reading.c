/*
 * reading.c
 *		Decides whether a plan's rows may be read before they are needed.
 *
 * Reading a row early can show in two ways.  The row may never be wanted, and then it
 * must neither raise an error nor leave an effect.  And it changes places with whatever
 * runs between two rows: the nodes above, their triggers, and under a cursor or a
 * PL/pgSQL loop any code at all.  Neither of the two may change what the other sees.
 *
 * The finished plan tells most of this.  The executor adds how the statement is run.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "safety/plan/reading.h"
#include "safety/plan_tree.h"
#include "safety/statement.h"

/* Could a node, of its own accord, stop reading a child before the end? */
static bool
may_leave_rows(const Plan *plan, int child)
{
	const Join *join = (const Join *) plan;

	if (IsA(plan, NestLoop))
		return child == 1 && (join->inner_unique || join->jointype == JOIN_SEMI ||
							  join->jointype == JOIN_ANTI);
	if (IsA(plan, MergeJoin))
		return join->jointype != JOIN_FULL &&
			   !(child == 0 &&
				 (join->jointype == JOIN_LEFT || join->jointype == JOIN_ANTI));
	if (IsA(plan, WindowAgg))
		return ((const WindowAgg *) plan)->runCondition != NIL;
	return (IsA(plan, SetOp) && ((const SetOp *) plan)->strategy != SETOP_HASHED) ||
		   (IsA(plan, Limit) && ((const Limit *) plan)->limitCount != NULL);
}

/* The place of a node's child.  It points to the node's own. */
LjPlace
lj_place_below(Plan *plan, int child, const LjPlace *place)
{
	LjPlace below = {may_leave_rows(plan, child) ? LJ_DEMAND_SOME : place->demand,
					 .parent = plan, .child = child, .above = place};

	if (lj_plan_reads_all_first(plan) || (child > 0 && lj_plan_is(plan, LJ_NODE_NAME)) ||
		(IsA(plan, ModifyTable) && ((ModifyTable *) plan)->returningLists == NIL))
		below.demand = LJ_DEMAND_ALL;
	below.restores =
		IsA(plan, MergeJoin) ? child == 1 : IsA(plan, Result) && place->restores;

	/* These are the nodes through which the executor passes a limit down. */
	if (IsA(plan, Limit) && ((Limit *) plan)->limitCount != NULL &&
		((Limit *) plan)->limitOption == LIMIT_OPTION_COUNT)
	{
		below.limit = (Limit *) plan;
		below.up_to_limit = place->demand;
	}
	else if (IsA(plan, Append) || IsA(plan, MergeAppend))
	{
		below.limit = place->limit;
		below.up_to_limit = LJ_DEMAND_SOME;
	}
	else if (plan->qual == NIL && (IsA(plan, Result) || IsA(plan, SubqueryScan)))
	{
		below.limit = place->limit;
		below.up_to_limit = place->up_to_limit;
	}
	return below;
}

/* The hazards of what the statement does between two rows of the node in a place. */
int
lj_hazards_between(LjHazards *context, const LjPlace *place)
{
	int hazards = place->between;
	ListCell *cell;

	for (; place->parent != NULL; place = place->above)
	{
		Plan *parent = place->parent;
		bool alternates =
			IsA(parent, NestLoop) || IsA(parent, MergeJoin) || IsA(parent, MergeAppend);

		hazards |= lj_node_hazards(context, parent, false);
		if (lj_plan_reads_all_first(parent))
			return hazards;
		foreach(cell, alternates ? lj_plan_children(parent) : NIL)
			if (foreach_current_index(cell) != place->child)
				hazards |= lj_plan_hazards(context, *(Plan **) lfirst(cell),
										   !IsA(parent, NestLoop) || place->child == 1);
	}
	return hazards | place->between;
}

/*
 * For a lookup side that is asked by key.  Its rows are read later than a hash join would
 * read them, and at any point of the statement, so the settings must be the same there.
 */
LjReading
lj_lookup_reading(LjHazards *context, Plan *plan, List *keys, LjDemand demand)
{
	int hazards =
		lj_plan_hazards(context, plan, false) | lj_expr_hazards(context, (Node *) keys);

	if (!(hazards & LJ_HAZARD_SETTINGS))
		return (LjReading){demand};
	return (LjReading){demand, LJ_HAZARD_SETTINGS, lj_statement_hazards(context)};
}

/* Could the one change what the other sees or does? */
static bool
disturbs(int one, int other)
{
	const int rereads = LJ_HAZARD_REREADS | LJ_HAZARD_PROBES;

	return ((one & LJ_HAZARD_USER_CODE) &&
			(other & (LJ_HAZARD_LASTING | LJ_HAZARD_SETTINGS | rereads))) ||
		   ((one & LJ_HAZARD_REMOTE_WRITES) && (other & rereads)) ||
		   (one & other & LJ_HAZARD_SEQUENCES);
}

/* An early fetch from postgres_fdw is left to the caller to avoid. */
bool
lj_early_reading_shows(int hazards, int between, bool may_stop)
{
	return (may_stop && (hazards & (LJ_HAZARD_FAILS | LJ_HAZARD_LASTING))) ||
		   disturbs(hazards, between) || disturbs(between, hazards);
}

/* Might the statement, which is running, want only some of the rows? */
bool
lj_reading_may_stop(LjReading reading, const EState *estate)
{
	return reading.demand == LJ_DEMAND_SOME ||
		   (reading.demand != LJ_DEMAND_ALL &&
			lj_statement_pace(estate) != LJ_PACE_TO_END);
}

static int
table_write_hazards(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	int hazards =
		table->rd_rel->relkind == RELKIND_FOREIGN_TABLE ? LJ_HAZARD_REMOTE_WRITES : 0;

	if (lj_fires_between_rows(table))
		hazards |= LJ_HAZARD_USER_CODE;
	table_close(table, AccessShareLock);
	return hazards;
}

/*
 * Adds to some hazards what their writes set off, if that could matter to the others.  A
 * cached plan is not told when a partition that rows are routed to gets a trigger.
 */
static int
with_triggers(int hazards, int others, const PlannedStmt *statement)
{
	ListCell *target;

	if (!(hazards & LJ_HAZARD_WRITES) || !disturbs(LJ_HAZARD_USER_CODE, others))
		return hazards;
	foreach(target, statement->resultRelations)
		foreach_oid(relid, find_all_inheritors(
							   rt_fetch(lfirst_int(target), statement->rtable)->relid,
							   AccessShareLock, NULL))
			hazards |= table_write_hazards(relid);
	return hazards;
}

/* May a running statement read these rows at another time than they are needed? */
bool
lj_reading_may_be_early(LjReading reading, const EState *estate)
{
	const PlannedStmt *statement = estate->es_plannedstmt;
	int between = with_triggers(reading.between, reading.hazards, statement);

	if (reading.demand != LJ_DEMAND_ALL &&
		lj_statement_pace(estate) == LJ_PACE_SUSPENDABLE)
		between |= LJ_HAZARD_USER_CODE;
	return !lj_early_reading_shows(with_triggers(reading.hazards, between, statement),
								   between, lj_reading_may_stop(reading, estate));
}
