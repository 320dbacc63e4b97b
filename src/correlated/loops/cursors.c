/*
 * cursors.c
 *		The sights of the statements that are running, and of the cursors that are open.
 *
 * A FOR loop is a cursor.  Its rows come from its plan until the first COMMIT, and from
 * its portal's store after that.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "correlated/loops/sight.h"
#include "safety/statement.h"
#include "source/plan_run.h"

/* A function's owner may have no right to the rows of a transition table. */
static List *
add_query(List *sights, QueryDesc *query, bool of_output)
{
	if (query->queryEnv != NULL && InLocalUserIdChange())
		return sights;
	return lj_add_plan_sights(sights,
							  (LjOriginal){query, query->estate->es_plannedstmt,
										   query->planstate, query->snapshot,
										   query->params, query->queryEnv},
							  of_output);
}

/* The portal itself reads by the store's first pointer. */
static void
read_store(void *arg, const LjPreview *preview)
{
	Portal portal = arg;
	Tuplestorestate *store = portal->holdStore;
	TupleTableSlot *row = MakeSingleTupleTableSlot(portal->tupDesc, &TTSOpsMinimalTuple);

	tuplestore_select_read_pointer(
		store, tuplestore_alloc_read_pointer(store, EXEC_FLAG_REWIND));
	PG_TRY();
	{
		tuplestore_rescan(store);
		while (tuplestore_gettupleslot(store, true, false, row) &&
			   lj_preview_row(preview, row))
			;
	}
	PG_FINALLY();
	{
		tuplestore_select_read_pointer(store, 0);
	}
	PG_END_TRY();
	ExecDropSingleTupleTableSlot(row);
}

/*
 * A store does not tell where its rows came from, so a function's owner is shown none.  A
 * trigger's transition tables may be gone, unless its loop is still going on.
 */
static List *
add_portal(List *sights, Portal portal)
{
	if (portal->status != PORTAL_READY || portal->atStart)
		return sights;
	if (portal->holdStore != NULL && portal->tupDesc != NULL && !InLocalUserIdChange())
		return lj_add_sight(sights, (LjSight){portal->holdStore, 0, read_store, portal});
	if (portal->strategy == PORTAL_ONE_SELECT && portal->queryDesc != NULL &&
		(portal->queryEnv == NULL || portal->portalPinned))
		return add_query(sights, portal->queryDesc, true);
	return sights;
}

/*
 * The innermost come first.  PostgreSQL shows no list of its portals, but each has a
 * memory context that bears its name, and those have one parent.
 */
List *
lj_list_portals(void)
{
	List *portals = NIL;
	MemoryContext parent =
		ActivePortal != NULL ? MemoryContextGetParent(ActivePortal->portalContext) : NULL;

	for (MemoryContext context = parent != NULL ? parent->firstchild : NULL;
		 context != NULL; context = context->nextchild)
	{
		Portal portal = context->ident != NULL ? GetPortalByName(context->ident) : NULL;

		if (portal != NULL)
			portals = lappend(portals, portal);
	}
	return portals;
}

List *
lj_add_statement_sights(List *sights)
{
	foreach_ptr(PortalData, portal, lj_list_portals())
		sights = add_portal(sights, portal);
	for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
		if (run->query->planstate != NULL && !lj_is_plan_run(run->query))
			sights = add_query(sights, run->query, false);
	return sights;
}
