/*
 * hidden_rows.c
 *		Tells whether a statement reads rows that its user may not see.
 *
 * Nothing may depend on the values in such rows, since EXPLAIN ANALYZE or the order of
 * the result would show it.  A finished plan no longer says which filter is a policy, or
 * where a view ends.  So the answers here are for the whole statement.
 */
#include "postgres.h"

#include "utils/rls.h"

#include "join/exec/node.h"

static bool
has_barrier_view(const EState *estate)
{
	foreach_ptr(RangeTblEntry, rte, estate->es_range_table)
		if (rte->security_barrier)
			return true;
	return false;
}

/* Might a join further down in a node's chain be the way in which a view hides them? */
bool
lj_chain_may_hide_rows(const LjNode *node)
{
	return node->chain.columns != NULL && has_barrier_view(lj_node_estate(node));
}

/* Might a scan's filter?  Roles do not count: the plan may have been made for another. */
bool
lj_may_hide_rows(const EState *estate)
{
	foreach_ptr(const RangeTblEntry, rte, estate->es_range_table)
		if (rte->rtekind == RTE_RELATION &&
			check_enable_rls(rte->relid, InvalidOid, true) != RLS_NONE)
			return true;
	return has_barrier_view(estate);
}
