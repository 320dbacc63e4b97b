/*
 * cte.c
 *		Has each use of a CTE read it by itself, so that each can ask for its own keys.
 *
 * The planner does that for NOT MATERIALIZED.  It then moves the query's conditions into
 * the CTE, where they would meet rows that the CTE's own conditions reject.  So if any of
 * them can fail, the CTE goes behind a security barrier, which only safe ones pass.
 */
#include "postgres.h"

#include "compat.h"
#include "join/plan/restate/restate.h"

/* If the estimates are far out, each use loads the table. */
#define MOST_SHARE 0.25

static void
unshare(LjRestatement *change, CommonTableExpr *cte)
{
	Query *side = castNode(Query, cte->ctequery);

	if (!lj_accept_side(change, side))
		return;
	if (cte->ctematerialized == CTEMaterializeAlways)
		change->obstacle = "the CTE is MATERIALIZED";
	else if (change->statement.writes_foreign)
		change->obstacle =
			"the CTE is used several times, and the statement writes a foreign table";
	if (change->obstacle != NULL)
		return;
	if (lj_relies_on_cte(change, side))
	{
		side = lj_select_from(side);
		linitial_node(RangeTblEntry, side->rtable)->security_barrier = true;
		cte->ctequery = (Node *) side;
	}
	lj_number_side(change, side);
	cte->ctematerialized = CTEMaterializeNever;
	change->is_shared = true;
	change->most_share = MOST_SHARE;
}

/* A CTE that the user has written MATERIALIZED is a place, for advise() to say so. */
static bool
is_materialized(const CommonTableExpr *cte)
{
	if (cte->ctematerialized == CTEMaterializeDefault)
		return cte->cterefcount > 1;
	return cte->ctematerialized == CTEMaterializeAlways && cte->location >= 0;
}

bool
lj_restate_cte(LjRestatement *change, Query *query)
{
	foreach_ptr(CommonTableExpr, cte, query->cteList)
	{
		if (cte->cterecursive || !is_materialized(cte) ||
			!lj_may_read_remote(castNode(Query, cte->ctequery), change->scope) ||
			!lj_is_the_place(change))
			continue;
		if (!change->only_finds)
			unshare(change, cte);
		return true;
	}
	return false;
}
