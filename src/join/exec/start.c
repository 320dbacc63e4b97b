/*
 * start.c
 *		Settles how a LookupJoin runs, from what only the executor knows.
 */
#include "postgres.h"

#include "access/xact.h"
#include "nodes/nodeFuncs.h"
#include "tcop/pquery.h"

#include "join/exec/node.h"
#include "join/exec/probe/nested_loop.h"
#include "source/write_guard.h"

static const char *
why_once(const LjNode *node)
{
	EState *estate = lj_node_estate(node);

	if (node->plan.obstacle)
		return strVal(node->plan.obstacle);
	if (estate->es_epq_active)
		return "a recheck must see the rows that were joined";
	if (node->source == NULL)
		return NULL;
	if (lj_source_filters(node->source) && (!node->plan.drains || node->run.rescans) &&
		lj_is_exposed(lj_source_exposure(node->source),
					  lj_servers_of(lj_tables_written_by(estate->es_plannedstmt))))
		return "the statement writes a foreign table";
	return lj_why_not_by_key(node);
}

/* Starts in the planned mode, unless that is ruled out. */
void
lj_node_choose_mode(LjNode *node)
{
	if (node->plan.asked_mode != LJ_MODE_ONCE && !node->plan.is_scan &&
		(node->note = why_once(node)) != NULL)
		node->plan.start_mode = LJ_MODE_ONCE;
	node->prober = node->plan.is_scan					   ? &lj_stream_prober
				   : node->plan.start_mode == LJ_MODE_ONCE ? &lj_once_prober
														   : &lj_by_key_prober;
}

static bool
find_relation(PlanState *state, Oid *relid)
{
	if ((IsA(state, SeqScanState) || IsA(state, IndexScanState) ||
		 IsA(state, IndexOnlyScanState) || IsA(state, BitmapHeapScanState) ||
		 IsA(state, ForeignScanState)) &&
		((ScanState *) state)->ss_currentRelation != NULL)
		*relid = RelationGetRelid(((ScanState *) state)->ss_currentRelation);
	return OidIsValid(*relid) || planstate_tree_walker(state, find_relation, relid);
}

/* The first table stands for a lookup side.  A named lookup counts its own requests. */
static LjSubject
subject_of(LjNode *node)
{
	LjSubject subject = {InvalidOid, node->named != NULL ? &lj_totals.of[LJ_REQUESTS]
														 : &node->report.stats.requests};

	if (node->source != NULL && node->source->leaves != NIL)
		subject.relid = ((LjLeaf *) linitial(node->source->leaves))->relid;
	else
		find_relation(node->sides[LJ_LOOKUP].child, &subject.relid);
	return subject;
}

/* For an LjGuarded, whose argument is the node. */
void
lj_node_preserve(void *arg, const List *written)
{
	LjNode *node = arg;

	if (node->phase == LJ_NODE_NEW)
		node->queue.progress.subject = subject_of(node);
	PG_TRY();
	{
		lj_side_preserve(node);
	}
	PG_CATCH();
	{
		node->phase = LJ_NODE_BROKEN;
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* If a statement that is running will write, the join gets all of its rows now. */
static void
guard_against_writes(LjNode *node)
{
	EState *estate = lj_node_estate(node);
	List *exposure = lj_source_exposure(node->source);

	lj_guard_watch(
		(LjGuarded){estate, node->run.owner, exposure, lj_node_preserve, node});
	if (!lj_is_exposed(exposure, lj_servers_of(lj_pending_writes(estate))))
		return;

	/* Without a chance to drain the main side, the load had better wait for a row. */
	if (lj_can_drain(node))
		lj_side_preserve(node);
	if (!node->plan.drains)
		lj_turn_to_once(node, "an enclosing statement writes a foreign table");
	else
		lj_turn_to_once(node, node->side.preserved_by_key
								  ? "all keys were fetched before the first write"
								  : "the statement writes a foreign table");
}

/*
 * The lookup side is read when PostgreSQL would read it: at the start, as for a hash
 * join, or in each run of a subquery whose scan the join has replaced.
 */
static void
guard_against_settings(LjNode *node)
{
	if (node->prober == &lj_by_key_prober)
		lj_turn_to_once(node, "the lookup side depends on settings that may change");
	else
		node->run.rereads = lj_is_row_join(node) && node->source == NULL;
}

/* Settles, before the first row, what depends on how the statement is being run. */
void
lj_node_start(LjNode *node)
{
	EState *estate = lj_node_estate(node);
	LjInput *main = &node->sides[LJ_MAIN];

	Assert(node->phase == LJ_NODE_NEW);
	node->run.subtransaction = GetCurrentSubTransactionId();
	if (ActivePortal && ActivePortal->queryDesc &&
		ActivePortal->queryDesc->estate == estate)
		node->run.portal = ActivePortal;
	node->run.suspendable = lj_statement_pace(estate) == LJ_PACE_SUSPENDABLE;
	node->run.may_stop = lj_reading_may_stop(node->plan.main_reading, estate);
	node->run.read_ahead = lj_reading_may_be_early(node->plan.main_reading, estate);
	if (node->run.read_ahead && node->queue.held_by == NULL)
		node->queue.leash = lj_leash_create(main->child, node->plan.main_reading, main);
	if (node->named == NULL)
		lj_counted_start(&node->report.counted);
	lj_progress_start(&node->queue.progress, subject_of(node), LJ_PHASE_PROBING,
					  node->run.rescans ? 0 : main->child->plan->plan_rows);
	if (!node->plan.is_scan)
		ereport(DEBUG2, (errmsg_internal("lookup join ran, starting as %s",
										 lj_mode_name(node->plan.start_mode))));
	if (node->source != NULL && node->plan.narrows)
		lj_side_start_narrowing(node);

	if (!lj_reading_may_be_early(node->plan.lookup_reading, estate))
		guard_against_settings(node);
	if (node->plan.start_mode != LJ_MODE_ONCE && node->prober != &lj_once_prober &&
		node->source != NULL && node->source->foreign)
		guard_against_writes(node);
	lj_node_enter(node, LJ_NODE_PAIRING);
}

static bool
compute_stable_values(PlanState *state, void *unused)
{
	LjNode *node = (LjNode *) state;

	if ((lj_plan_is(state->plan, LJ_NODE_NAME) ||
		 lj_plan_is(state->plan, LJ_SCAN_NAME)) &&
		node->source != NULL && node->plan.narrows)
	{
		lj_side_start_narrowing(node);
		lj_compute_stable_values(node->source);
	}
	return planstate_tree_walker(state, compute_stable_values, NULL);
}

/* Does what a statement's nodes could not do once it is in parallel mode. */
void
lj_nodes_before_parallel_run(QueryDesc *query)
{
	MemoryContext old = MemoryContextSwitchTo(query->estate->es_query_cxt);

	compute_stable_values(query->planstate, NULL);
	MemoryContextSwitchTo(old);
}
