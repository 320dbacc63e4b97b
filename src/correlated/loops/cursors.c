/*
 * cursors.c
 *		The sights of the statements that are running, and of the cursors that are open.
 *
 * A FOR loop is a cursor.  Its rows come from its plan until the first COMMIT, and from
 * its portal's store after that.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "utils/memutils.h"

#include "correlated/loops/sight.h"
#include "safety/statement.h"
#include "source/plan_run.h"

static List *
add_query(List *sights, QueryDesc *query, bool of_output)
{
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

/* A trigger's transition tables may be gone, unless its loop is still going on. */
static List *
add_portal(List *sights, Portal portal)
{
	if (portal == NULL || portal->status != PORTAL_READY || portal->atStart)
		return sights;
	if (portal->holdStore != NULL && portal->tupDesc != NULL)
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
lj_add_statement_sights(List *sights)
{
	MemoryContext parent =
		ActivePortal != NULL ? MemoryContextGetParent(ActivePortal->portalContext) : NULL;

	for (MemoryContext context = parent != NULL ? parent->firstchild : NULL;
		 context != NULL; context = context->nextchild)
		if (context->ident != NULL)
			sights = add_portal(sights, GetPortalByName(context->ident));
	for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
		if (run->query->planstate != NULL && !lj_is_plan_run(run->query))
			sights = add_query(sights, run->query, false);
	return sights;
}
