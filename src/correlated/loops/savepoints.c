/*
 * savepoints.c
 *		Tells whether a remote savepoint that is left out, or added, could show.
 *
 * postgres_fdw makes a savepoint for the present subtransaction when a scan starts, but
 * not when an open one fetches or is closed.  So a FETCH in an EXCEPTION block depends on
 * the lookups before it.  With a savepoint too few, its error leaves the remote
 * transaction aborted, and the commit loses its writes.  With one too many, a rollback
 * closes its remote cursor.  While such a cursor is open, each lookup must therefore make
 * just the savepoints that it always did.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/portal.h"

#include "compat.h"
#include "correlated/loops/savepoints.h"
#include "correlated/loops/sight.h"

#define GENERATED_NAME "<unnamed portal"

/* A FOR loop fetches from its query in the subtransaction that has opened it. */
static bool
may_fetch_anywhere(Portal portal)
{
	return portal->status == PORTAL_READY && portal->queryDesc != NULL &&
		   !(portal->portalPinned &&
			 strncmp(portal->name, GENERATED_NAME, strlen(GENERATED_NAME)) == 0);
}

bool
lj_has_foreign_cursor(void)
{
	List *portals = lj_list_portals();
	bool has_one = false;

	foreach_ptr(PortalData, portal, portals)
		foreach_ptr(const RangeTblEntry, rte,
					may_fetch_anywhere(portal) ? portal->queryDesc->plannedstmt->rtable
											   : NIL)
			has_one |= rte->relkind == RELKIND_FOREIGN_TABLE;
	list_free(portals);
	return has_one;
}
