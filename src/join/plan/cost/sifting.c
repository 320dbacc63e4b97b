/*
 * sifting.c
 *		Finds the joins in which one side's keys can sift the other side's scan.
 *
 * The executor tests again what it needs, so a mistake here costs only time.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/side/side.h"
#include "source/relabel.h"
#include "store/sieve.h"

/* For a sifted load, the table must have so many rows for each main row. */
#define ROWS_PER_MAIN_ROW 4

/* There must be room for so many times the main rows that are expected. */
#define MARGIN 2

/* A sieve for the main side is counted on if it keeps no more than one row of so many. */
#define MAIN_ROWS_PER_MATCH 4

/* It then saves over half of the scan's time.  We claim only enough to break a tie. */
#define CREDIT_SHARE 0.03

/* Is a load worth sifting, as far as can be told before the clauses are sorted out? */
bool
lj_may_sift_load(const LjJoin *join)
{
	const RelOptInfo *table = join->lookup;

	return table->tuples >=
			   Max(ROWS_PER_MAIN_ROW * join->main->rows, LJ_SIEVE_LEAST_ROWS) &&
		   table->cheapest_total_path->pathtype == T_SeqScan &&
		   table->rows >= join->main->rows && bms_is_empty(join->rel->lateral_relids) &&
		   lj_direct_heap_read;
}

/* Can the node read a side's keys, and all else that it needs, from a table's pages? */
static bool
side_suits(const LjJoin *join, LjSide side, const Path *path)
{
	LjJoinKey *key;
	ListCell *cell;

	if (list_length(join->clauses.keys) != 1 || join->clauses.arms != NIL ||
		(path->parent->baserestrictinfo != NIL && join->root->qual_security_level > 0))
		return false;
	foreach(cell, path->pathtarget->exprs)
		if (lj_plain_column_of(lfirst(cell)) == NULL)
			return false;
	key = linitial(join->clauses.keys);
	return !key->match_nulls &&
		   lj_plain_column_of(side == LJ_MAIN ? key->main : key->lookup) != NULL &&
		   lj_key_kind(key->op, key->collation, exprType((Node *) key->lookup),
					   exprType((Node *) key->main)) != LJ_KEY_GENERIC &&
		   !lj_has_subplan_filter(path->parent);
}

bool
lj_can_sift_load(const LjJoin *join, const Path *main, const Path *lookup)
{
	double row_bytes = main->pathtarget->width + sizeof(LjRef) +
					   list_length(main->pathtarget->exprs) * sizeof(NullableDatum);

	return lj_may_sift_load(join) && lookup->pathtype == T_SeqScan &&
		   MARGIN * main->rows <= LJ_SIEVE_MOST_KEYS &&
		   MARGIN * main->rows * row_bytes <=
			   (double) lj_read_ahead_memory(lj_join_memory_limit()) &&
		   side_suits(join, LJ_LOOKUP, lookup) && !lj_is_correlated(join->root) &&
		   !lj_is_likely_to_stop(join);
}

static bool
is_sequential(const Path *path)
{
	if (IsA(path, AppendPath) && ((const AppendPath *) path)->subpaths != NIL)
		path = linitial(((const AppendPath *) path)->subpaths);
	return path->pathtype == T_SeqScan;
}

/*
 * A selective filter leaves a join so few rows that all methods tie.  Yet a sieve spares
 * most rows that filter too.  This is what such a path may be let off, as far as can be
 * told before the clauses are sorted out.
 */
Cost
lj_most_sifting_credit(const LjJoin *join, const Path *main)
{
	bool suits = (join->type == JOIN_INNER || join->type == JOIN_SEMI) &&
				 join->main->baserestrictinfo != NIL &&
				 lj_rows_for_cost(main->total_cost) >= LJ_SIEVE_LEAST_ROWS &&
				 is_sequential(main) &&
				 MAIN_ROWS_PER_MATCH * join->rel->rows <= join->main->rows &&
				 MARGIN * join->lookup->rows <= LJ_SIEVE_MOST_KEYS &&
				 main->total_cost < disable_cost && lj_direct_heap_read;

	return suits ? CREDIT_SHARE * main->total_cost : 0;
}

/* For a path that starts with a load.  A foreign table's may cost more than it seems. */
Cost
lj_sifting_credit(const LjJoin *join, const Path *main)
{
	Cost credit = lj_most_sifting_credit(join, main);

	return credit > 0 && !join->side.foreign && side_suits(join, LJ_MAIN, main) &&
				   !lj_has_effects(join->root, join->main)
			   ? credit
			   : 0;
}
