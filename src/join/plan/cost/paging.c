/*
 * paging.c
 *		Foresees whether a lookup side past the memory limit would be paged, not split.
 *
 * A paged table takes system calls for each row of either side.  A Hash Join whose size
 * was misjudged only splits, which is many times faster.  So where PostgreSQL could use
 * one, a join that could not split is judged as if no filter removed a lookup row.
 */
#include "postgres.h"

#include <math.h>

#include "utils/float.h"

#include "join/plan/cost/cost.h"
#include "join/plan/level.h"
#include "join/plan/side/side.h"
#include "safety/plan/estimate.h"
#include "safety/plan/reading.h"
#include "store/spill_file.h"

/* A side of unknown size is priced as so many times what fits. */
#define UNKNOWN_SIZE 4

/* A column may take so many bytes beyond its estimated width, as an offset or a gap. */
#define COLUMN_MARGIN 4

/* The memory that so many of a path's rows take in a table. */
double
lj_likely_bytes(double rows, const Path *path)
{
	return rows * (MAXALIGN(sizeof(LjRow) + path->pathtarget->width + 1) +
				   LJ_INDEX_BYTES_PER_ROW);
}

static double
most_rows_of_member(const LjMember *member)
{
	PlannerInfo *subroot = member->rel->subroot;
	RTEKind kind = member->rte->rtekind;

	if (kind == RTE_RELATION || kind == RTE_VALUES || kind == RTE_RESULT)
		return member->rel->tuples;
	if (subroot != NULL && !subroot->parse->hasTargetSRFs &&
		subroot->parse->setOperations == NULL)
		return lj_most_rows(subroot, subroot->all_baserels);
	return get_float8_infinity();
}

/* Of a join of these relations, whatever its conditions. */
double
lj_most_rows(PlannerInfo *root, Relids relids)
{
	double product = 1;
	ListCell *cell;

	for (int i = -1; (i = bms_next_member(relids, i)) >= 0;)
	{
		RelOptInfo *rel = root->simple_rel_array[i];
		double rows = 0;

		foreach(cell, rel != NULL ? lj_members_of(root, rel) : NIL)
			rows += most_rows_of_member(lfirst(cell));
		product *= Max(rows, 1);
	}
	return product;
}

/*
 * A caller may fetch a few rows of any query at a time, and run code in between.  Could
 * reading ahead show then?  Not for unordered rows that the query must sort or group.
 */
static bool
may_show_in_a_loop(const LjJoin *join)
{
	PlannerInfo *root = join->root;
	int hazards;

	if (lj_find_demand(root) == LJ_DEMAND_ALL || root->query_pathkeys != NIL)
		return false;
	hazards = lj_hazards_of(root, join->main);
	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		hazards |= lj_estimate_expr(root, (Node *) key->main);
	return lj_early_reading_shows(hazards, LJ_HAZARD_USER_CODE, true);
}

/* As lj_node_can_split() will find. */
bool
lj_is_sure_to_split(const LjJoin *join, const Path *path)
{
	return path->pathkeys == NIL &&
		   (join->clauses.arms == NIL || join->type == JOIN_INNER) &&
		   lj_may_read_ahead(join) && !may_show_in_a_loop(join);
}

/* About what is left for a table, beside the main rows, fetches, trees and buffers. */
double
lj_likely_room(const LjJoin *join)
{
	Size limit = lj_join_memory_limit();
	Size ahead = lj_read_ahead_memory(limit);
	Size trees = join->by_range ? limit / (join->clauses.keys != NIL ? 8 : 4) : 0;

	return (double) (limit - trees - (join->side.foreign ? 2 * ahead : ahead) -
					 3 * LJ_SPILL_BUFFER_BYTES);
}

/* How often a split writes each row, given that each open part needs a buffer. */
double
lj_split_passes(const LjJoin *join, double bytes)
{
	double memory = lj_likely_room(join);

	return Max(ceil(log(bytes / memory) / log(Max(memory / LJ_SPILL_BUFFER_BYTES, 2))),
			   1);
}

/* For a join with a key: the lookup rows that it might page, or 0. */
double
lj_rows_if_paged(const LjJoin *join, const Path *path, const Path *lookup)
{
	double fitting =
		lj_likely_room(join) / (lj_likely_bytes(1, lookup) +
								COLUMN_MARGIN * list_length(lookup->pathtarget->exprs));
	double rows = lookup->rows;

	if (lj_mode == LJ_MODE_AUTO && join->clauses.keys != NIL &&
		join->clauses.arms == NIL && !(join->side.foreign && join->side.derived))
		rows = Max(rows, Min(lj_most_rows(join->root, join->lookup->relids),
							 UNKNOWN_SIZE * fitting));
	return rows <= fitting || lj_is_sure_to_split(join, path) ? 0 : rows;
}
