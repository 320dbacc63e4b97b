/*
 * pushdown.c
 *		Keeps the planner from remote joins that postgres_fdw gets wrong.
 *
 * Our paths and surcharges change the order of joins, and so could lead a query to such a
 * join that stock PostgreSQL would have passed by.  Both faults came with version 17.
 */
#include "postgres.h"

#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"

#include "engine/wrapper.h"
#include "join/planner.h"

static bool
is_postgres_fdw_join(PlannerInfo *root, RelOptInfo *rel)
{
	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (root->simple_rel_array[i] != NULL)
			return lj_wrapper_of(root->simple_rte_array[i]->relid) == lj_postgres_fdw;
	return false;
}

/* Did postgres_fdw just offer an unsound remote join? */
bool
lj_remote_join_is_unsound(const LjJoin *join)
{
	RelOptInfo *rel = join->rel;

	if (rel->fdw_private == NULL)
		return false;

	/* A remote join that takes row locks loses any condition that names no table. */
	if (join->root->parse->rowMarks != NIL &&
		extract_actual_clauses(join->extra->restrictlist, true) != NIL)
		return is_postgres_fdw_join(join->root, rel);

	/* To filter a semi join here, it would select columns from inside its EXISTS. */
	return join->type == JOIN_SEMI && is_postgres_fdw_join(join->root, rel) &&
		   lj_wrapper_filters_here(rel->fdw_private);
}

/* Makes the paths again without the wrapper, since its own may have ousted others. */
void
lj_keep_join_local(const LjJoin *join)
{
	RelOptInfo *rel = join->rel;

	rel->serverid = InvalidOid;
	rel->fdwroutine = NULL;
	rel->pathlist = NIL;
	add_paths_to_joinrel(join->root, rel, join->main, join->lookup, join->type,
						 join->extra->sjinfo, join->extra->restrictlist);
}
