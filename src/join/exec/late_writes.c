/*
 * late_writes.c
 *		Lets a statement's remote writes wait for each other, where nobody could tell.
 *
 * A function or a trigger may read the foreign table, and would see every row that has
 * been written so far.  So would a foreign scan that is run again for each row of a loop.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"

#include "join/exec/late_writes.h"
#include "pgfdw/write_batch.h"
#include "safety/plan/hazards.h"
#include "settings.h"

#define MAY_LOOK (LJ_HAZARD_USER_CODE | LJ_HAZARD_REREADS | LJ_HAZARD_PROBES)

static bool
find_foreign_scan(PlanState *state, void *unused)
{
	return IsA(state, ForeignScanState) ||
		   planstate_tree_walker(state, find_foreign_scan, NULL);
}

static bool
find_remote_loop(PlanState *state, void *unused)
{
	if (IsA(state, NestLoopState) &&
		(!IsA(innerPlanState(state), MaterialState) ||
		 ((NestLoop *) state->plan)->nestParams != NIL) &&
		find_foreign_scan(innerPlanState(state), NULL))
		return true;
	return planstate_tree_walker(state, find_remote_loop, NULL);
}

/* For a statement whose executor has just been started. */
void
lj_delay_remote_writes(QueryDesc *query)
{
	ModifyTableState *node = (ModifyTableState *) query->planstate;

	if ((query->operation != CMD_UPDATE && query->operation != CMD_DELETE) ||
		lj_enabled == LJ_ENABLED_OFF || !lj_direct_remote_read ||
		query->plannedstmt->hasModifyingCTE || !IsA(node, ModifyTableState) ||
		((ModifyTable *) node->ps.plan)->partColsUpdated)
		return;
	for (int i = 0; i < node->mt_nrels; i++)
	{
		const TriggerDesc *triggers = node->resultRelInfo[i].ri_TrigDesc;

		if (triggers != NULL &&
			(triggers->trig_update_before_row || triggers->trig_delete_before_row))
			return;
	}
	if (lj_can_batch_writes(node) && !find_remote_loop(&node->ps, NULL) &&
		!(lj_statement_hazards(&(LjHazards){query->plannedstmt}) & MAY_LOOK))
		lj_batch_writes(node);
}
