/*
 * sifted_load.c
 *		Finds the joins that can load just the rows of their main side's keys.
 *
 * The main rows must be few, and the lookup side a table whose pages the node can read.
 * The executor tests again what it needs, so a mistake here costs only time.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_statistic.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "join/plan/planner.h"
#include "store/sieve.h"

/* The table must have so many rows for each main row. */
#define ROWS_PER_MAIN_ROW 4

/* There must be room for so many times the main rows that are expected. */
#define MARGIN 2

/* So many rows are sifted in half the time of an index probe at a random place. */
#define ROWS_PER_PROBE 64

/* Beyond this, one probe tends to find the pages that the last has read. */
#define MOST_CORRELATION 0.5

/* What can be told before the clauses are sorted out. */
bool
lj_may_sift_load(const LjJoin *join)
{
	const RelOptInfo *table = join->lookup;

	return table->tuples >=
			   Max(ROWS_PER_MAIN_ROW * join->main->rows, LJ_SIEVE_LEAST_ROWS) &&
		   table->cheapest_total_path->pathtype == T_SeqScan &&
		   table->baserestrictinfo == NIL && bms_is_empty(join->rel->lateral_relids) &&
		   lj_direct_heap_read;
}

static Node *
without_relabel(Expr *expr)
{
	while (IsA(expr, RelabelType))
		expr = ((RelabelType *) expr)->arg;
	return (Node *) expr;
}

static bool
is_stored_column(const Node *node)
{
	return IsA(node, Var) && ((const Var *) node)->varattno > 0;
}

static bool
key_suits(const LjJoin *join)
{
	LjJoinKey *key;

	if (list_length(join->clauses.keys) != 1 || join->clauses.arms != NIL)
		return false;
	key = linitial(join->clauses.keys);
	return !key->match_nulls && is_stored_column(without_relabel(key->lookup)) &&
		   lj_key_kind(key->op, key->collation, exprType((Node *) key->lookup),
					   exprType((Node *) key->main)) != LJ_KEY_GENERIC;
}

bool
lj_can_sift_load(const LjJoin *join, const Path *main, const Path *lookup)
{
	double row_bytes = main->pathtarget->width + sizeof(LjRef) +
					   list_length(main->pathtarget->exprs) * sizeof(NullableDatum);
	ListCell *cell;

	if (!lj_may_sift_load(join) || lookup->pathtype != T_SeqScan ||
		MARGIN * main->rows > LJ_SIEVE_MOST_KEYS ||
		MARGIN * main->rows * row_bytes >
			(double) lj_read_ahead_memory(lj_join_memory_limit()) ||
		!key_suits(join))
		return false;
	foreach(cell, lookup->pathtarget->exprs)
		if (!is_stored_column(lfirst(cell)))
			return false;
	return !lj_is_correlated(join->root) && lj_find_demand(join->root) != LJ_DEMAND_SOME;
}

/* So many scattered keys are worth a sifted load.  Their probes would visit most pages.
 */
double
lj_keys_worth_a_scan(const RelOptInfo *table)
{
	return Max(table->tuples / ROWS_PER_PROBE, table->pages);
}

/* Are the main keys known to come in no order?  Probes in order are several times faster.
 */
bool
lj_keys_are_scattered(const LjJoin *join, const Path *main)
{
	VariableStatData column;
	AttStatsSlot slot;
	bool scattered = false;

	examine_variable(join->root,
					 (Node *) ((LjJoinKey *) linitial(join->clauses.keys))->main, 0,
					 &column);
	if (main->pathkeys == NIL && HeapTupleIsValid(column.statsTuple) &&
		get_attstatsslot(&slot, column.statsTuple, STATISTIC_KIND_CORRELATION, InvalidOid,
						 ATTSTATSSLOT_NUMBERS))
	{
		scattered = fabsf(slot.numbers[0]) < MOST_CORRELATION;
		free_attstatsslot(&slot);
	}
	ReleaseVariableStats(column);
	return scattered;
}
