/*
 * named_path.c
 *		Plans a join to a named lookup.
 *
 * The lookup side's child is then a scan that probes the lookup for a key that the node
 * hands it.  The result is that of a nested loop over the wrapper's parameterized path;
 * the node adds batched requests, and speed.
 */
#include "postgres.h"

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"

#include "join/plan/join.h"
#include "join/plan/path.h"
#include "named/fdw/fdw.h"

/* Our share of what the planner charges the nested loop for a main row. */
#define NESTED_LOOP_SHARE 0.75

/*
 * Only the equalities that the probe answers stay keys, in the order that it takes them.
 */
void
lj_narrow_to_probe(Path *lookup, LjClauses *clauses)
{
	List *probed = lj_driven_path_clauses(lookup);
	List *keys = NIL;
	ListCell *probed_cell;
	ListCell *cell;

	if (probed == NIL)
		return;
	foreach(probed_cell, probed)
		foreach(cell, clauses->keys)
			if (((LjJoinKey *) lfirst(cell))->clause == lfirst(probed_cell))
				keys = lappend(keys, lfirst(cell));
	foreach(cell, list_difference_ptr(clauses->keys, keys))
		clauses->join_filter =
			lappend(clauses->join_filter, ((LjJoinKey *) lfirst(cell))->clause);
	clauses->keys = keys;
}

/* Can the wrapper probe this relation for values from that one? */
bool
lj_is_probed_from(RelOptInfo *rel, RelOptInfo *other)
{
	ListCell *cell;

	foreach(cell, lj_named_scope(rel) != NULL ? rel->pathlist : NIL)
	{
		Relids outer = PATH_REQ_OUTER((Path *) lfirst(cell));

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
	ListCell *cell;

	foreach(cell, join->clauses.keys)
		equalities = lappend(equalities, ((LjJoinKey *) lfirst(cell))->clause);
	return lj_driven_path(join->lookup, equalities, join->clauses.join_filter);
}

/*
 * Like the nested loop, whose filters are hidden in the probe's nominal cost, but less.
 */
void
lj_cost_probe(Path *path, Path *main)
{
	path->startup_cost = main->startup_cost + path->pathtarget->cost.startup;
	path->total_cost = main->total_cost + path->pathtarget->cost.startup +
					   NESTED_LOOP_SHARE * cpu_tuple_cost * main->rows +
					   path->pathtarget->cost.per_tuple * path->rows;
}
