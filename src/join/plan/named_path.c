/*
 * named_path.c
 *		Plans a join to a named lookup.
 *
 * The lookup side's child is then a scan that probes the lookup for a key that the node
 * hands it.  The result is that of a nested loop over the wrapper's parameterized path;
 * the node adds batched requests, and speed.
 */
#include "postgres.h"

#include "optimizer/optimizer.h"

#include "join/plan/join.h"
#include "join/plan/path.h"
#include "named/fdw/fdw.h"

/* Our share of what the planner charges the nested loop for a main row. */
#define NESTED_LOOP_SHARE 0.75

/* Only the equalities that the probe answers stay keys, in the probe's order. */
void
lj_narrow_to_probe(Path *lookup, LjClauses *clauses)
{
	List *probed = lj_driven_path_clauses(lookup);
	List *keys = NIL;
	ListCell *probed_cell;

	if (probed == NIL)
		return;
	foreach(probed_cell, probed)
		foreach_ptr(LjJoinKey, key, clauses->keys)
			if (key->clause == lfirst(probed_cell))
				keys = lappend(keys, key);
	foreach_ptr(LjJoinKey, key, list_difference_ptr(clauses->keys, keys))
		clauses->join_filter = lappend(clauses->join_filter, key->clause);
	clauses->keys = keys;
}

/* Can the wrapper probe this relation for values from that one? */
bool
lj_is_probed_from(RelOptInfo *rel, RelOptInfo *other)
{
	foreach_ptr(Path, path, lj_named_scope(rel) != NULL ? rel->pathlist : NIL)
	{
		Relids outer = PATH_REQ_OUTER(path);

		if (!bms_is_empty(outer) && bms_is_subset(outer, other->relids))
			return true;
	}
	return false;
}

/* The path of a named lookup that takes its key from the node, or NULL. */
Path *
lj_make_probe_path(const LjJoin *join)
{
	List *equalities = NIL;

	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		equalities = lappend(equalities, key->clause);
	return lj_driven_path(join->lookup, equalities, join->clauses.join_filter);
}

/* Like the nested loop, whose filters hide in the probe's nominal cost, but less. */
void
lj_cost_probe(Path *path, Path *main)
{
	path->startup_cost = main->startup_cost + path->pathtarget->cost.startup;
	path->total_cost = main->total_cost + path->pathtarget->cost.startup +
					   NESTED_LOOP_SHARE * cpu_tuple_cost * main->rows +
					   path->pathtarget->cost.per_tuple * path->rows;
}
