/*
 * early_end.c
 *		Ends the load of a semi or anti join as soon as every main row has a match.
 *
 * PostgreSQL runs such a join as a nested loop if the main rows are few or there is
 * nothing to hash, and then reads no further than the last row that it needs.  To do as
 * well, we read the main side first, and now and then try its rows on the growing table.
 * When that is full, the rows that no main row needs are dropped.  For a main side that
 * cannot be read first, see nested_loop.c.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/exec/output/output.h"

/* The most that are read first; fewer if the plan above may not want them. */
#define MOST_MAIN_ROWS 16000
#define MOST_UNWANTED_ROWS 1000

/* The first look is after this many lookup rows, and each next after a quarter more. */
#define FIRST_LOOK 100

/* So many pairs may be tried in any case, and so many more for each loaded row. */
#define FREE_PAIRS 1000000
#define PAIRS_PER_ROW 20

/* Call it before a load.  If that may end early, its table will suit only this scan. */
bool
lj_early_end_start(LjNode *node, LjEarlyEnd *end)
{
	*end = (LjEarlyEnd){.next_look = FIRST_LOOK, .credit = FREE_PAIRS};
	if (!lj_needs_any_match(node) ||
		!lj_stock_may_rescan_lookup(&node->plan, &node->state) ||
		node->sides[LJ_MAIN].child->plan->plan_rows > MOST_MAIN_ROWS ||
		!lj_drain_ahead(node, node->run.may_stop ? MOST_UNWANTED_ROWS : MOST_MAIN_ROWS))
		return false;
	node->side.for_one_scan = true;
	return true;
}

/* Tries a main row on a lookup row of its key, between two rows of the join. */
static bool
pair_matches(LjNode *node, const Datum *values, const bool *nulls, const LjRow *row)
{
	ExprContext *econtext = node->state.ss.ps.ps_ExprContext;
	LjArms *arms = node->sides[LJ_MAIN].arms;

	CHECK_FOR_INTERRUPTS();
	ResetExprContext(econtext);
	node->pair.values = values;
	node->pair.nulls = nulls;
	lj_output_row(node, row);
	return ExecQual(node->pair.filter, econtext) &&
		   (arms == NULL || lj_arms_claim_pair(arms, values, econtext));
}

/* The first of the table's rows that matches, or NULL. */
static const LjRow *
find_match(LjNode *node, LjEarlyEnd *end, LjTable *table, const Datum *values,
		   const bool *nulls)
{
	LjRef ref = lj_table_first(table, lj_table_find(table, LJ_MAIN, values, nulls));

	for (end->credit--; ref != LJ_NO_ROW && end->credit > 0; end->credit--)
	{
		const LjRow *row = lj_table_resident(table, ref);

		if (pair_matches(node, values, nulls, row))
			return row;
		ref = lj_row_next(row);
	}
	return NULL;
}

/* Gets a match for the main row after a position, and moves on.  False at the end. */
static bool
try_next_row(LjNode *node, LjEarlyEnd *end, LjTable *table, LjRef *position,
			 const LjRow **match)
{
	const LjArms *arms = node->sides[LJ_MAIN].arms;
	Datum *values;
	bool *nulls;

	*match = NULL;
	while (lj_stash_step(node->queue.backlog, position, &values, &nulls))
	{
		if (*match == NULL)
			*match = find_match(node, end, table, values, nulls);
		if (arms == NULL || lj_arms_is_last(arms, values))
			return true;
	}
	return false;
}

/* Call it for each row that is added to a table in memory.  Is the rest of no use? */
bool
lj_early_end_reached(LjNode *node, LjEarlyEnd *end, LjTable *table)
{
	LjRef position = end->last_matched;
	const LjRow *match;

	end->credit += PAIRS_PER_ROW;
	if (++end->rows < end->next_look)
		return false;
	end->next_look += end->next_look / 4;
	while (try_next_row(node, end, table, &position, &match))
	{
		if (match == NULL)
			return false;
		end->last_matched = position;
	}
	return true;
}

static int
compare_addresses(const ListCell *a, const ListCell *b)
{
	return ((uintptr_t) lfirst(a) > (uintptr_t) lfirst(b)) -
		   ((uintptr_t) lfirst(a) < (uintptr_t) lfirst(b));
}

static int
compare_with_cell(const void *row, const void *cell)
{
	return compare_addresses(&(ListCell){.ptr_value = (void *) row}, cell);
}

static bool
is_listed(const LjRow *row, void *rows)
{
	return rows != NIL && bsearch(row, list_head(rows), list_length(rows),
								  sizeof(ListCell), compare_with_cell) != NULL;
}

/*
 * Cuts a full table down to one match for each main row.  Returns false if that takes too
 * long or frees too little; the load then has to go on to its end.
 */
bool
lj_early_end_make_room(LjNode *node, LjEarlyEnd *end, LjTable *table)
{
	uint64 before = table->bytes;
	LjRef position = LJ_NO_ROW;
	List *matches = NIL;
	const LjRow *match;

	while (end->credit > 0 && try_next_row(node, end, table, &position, &match))
		if (match != NULL)
			matches = lappend(matches, (void *) match);
	if (end->credit > 0)
	{
		list_sort(matches, compare_addresses);
		lj_table_compact(table, is_listed, matches);
	}
	list_free(matches);
	return table->bytes < before / 2;
}
