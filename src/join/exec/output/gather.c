/*
 * gather.c
 *		Makes many rows of a join at a time, column by column.
 *
 * Row by row, each step from a key to its match's values waits for the one before.  Here
 * those waits overlap.  This serves a join that only moves columns, and its main rows
 * with one match or none.  Any other is left to pair.c.
 */
#include "postgres.h"

#include "join/exec/node.h"

/* Finds where a column of a node's output comes from, or returns false. */
bool
lj_find_output_column(const LjNode *node, int attno, LjOutputColumn *column)
{
	for (LjSide side = 0; side < lengthof(node->sides); side++)
		for (int i = 0; i < node->sides[side].nmoves; i++)
			if (node->sides[side].moves[i].to == attno)
			{
				*column = (LjOutputColumn){side, &node->sides[side].moves[i]};
				return true;
			}
	return false;
}

/* The chunk's next rows of the join. */
typedef struct Picks
{
	int count;
	int positions[LJ_PROBE_BATCH];
	const LjRow *matches[LJ_PROBE_BATCH]; /* or NULL */
	LjRef entries[LJ_PROBE_BATCH];		  /* in their place, from a dense copy */
} Picks;

static void
pick_rows(const LjNode *node, LjChunk *chunk, int most, Picks *pg_restrict picks)
{
	const LjTable *table = node->probed.table;
	bool keeps_unmatched = lj_keeps_unmatched(node);
	bool keeps_matched = node->plan.join_type != JOIN_ANTI;
	int position = chunk->position;
	int count = 0;

	for (; position < chunk->ready && count < most; position++)
	{
		LjRef group = chunk->groups[position];

		lj_heap_prefetch_slowly(position);
		picks->positions[count] = position;
		if (group == LJ_NO_ROW)
		{
			picks->matches[count] = NULL;
			count += keeps_unmatched;
			continue;
		}
		if (group <= LJ_MAX_MARK)
			break;
		picks->matches[count] = lj_table_resident(table, group);
		if (picks->matches[count]->next != group)
			break;
		count += keeps_matched;
	}
	chunk->position = position;
	picks->count = count;
}

/* The same, without a branch that depends on a row. */
static void
pick_entries(const LjNode *node, LjChunk *chunk, int most, Picks *pg_restrict picks)
{
	bool keeps[] = {lj_keeps_unmatched(node), node->plan.join_type != JOIN_ANTI};
	int end = Min(chunk->ready, chunk->position + most);
	int count = 0;

	for (int position = chunk->position; position < end; position++)
	{
		LjRef entry = chunk->groups[position];

		lj_heap_prefetch_slowly(position);
		picks->positions[count] = position;
		picks->entries[count] = entry;
		count += keeps[entry != LJ_NO_ROW];
	}
	chunk->position = end;
	picks->count = count;
}

static void
move_main_column(const Picks *picks, const Datum *from_values, const bool *from_nulls,
				 Size from_stride, Datum *pg_restrict values, bool *pg_restrict nulls,
				 Size stride)
{
	for (Size i = 0; i < picks->count; i++)
	{
		values[i * stride] = from_values[picks->positions[i] * from_stride];
		nulls[i * stride] = from_nulls[picks->positions[i] * from_stride];
	}
}

static void
move_lookup_column(const Picks *picks, const LjLayout *layout, int column,
				   Datum *pg_restrict values, bool *pg_restrict nulls, Size stride)
{
	for (Size i = 0; i < picks->count; i++)
	{
		const LjRow *row = picks->matches[i];

		lj_heap_prefetch_slowly(i);
		values[i * stride] = row ? lj_row_value(layout, row, column) : (Datum) 0;
		nulls[i * stride] = !row || lj_row_is_null(layout, row, column);
	}
}

/*
 * Makes up to rows.count rows of these columns from the ready rows of the queue's head,
 * and returns how many.  Their values are good until the node advances.
 */
int
lj_gather(LjNode *node, const LjOutputColumn *columns, int ncolumns, LjRows rows)
{
	LjChunk *chunk = node->queue.head;
	Picks picks;

	Assert(node->output.direct && node->pair.state == LJ_ROW_DONE);
	if (chunk->dense != NULL)
		pick_entries(node, chunk, rows.count, &picks);
	else
		pick_rows(node, chunk, rows.count, &picks);
	for (int to = 0; to < ncolumns; to++)
	{
		int from = columns[to].move->from;

		if (columns[to].side == LJ_MAIN)
			move_main_column(&picks, chunk->values + from, chunk->nulls + from,
							 node->sides[LJ_MAIN].ncolumns, rows.values + to,
							 rows.nulls + to, ncolumns);
		else if (chunk->dense != NULL)
			lj_dense_read(
				chunk->dense, (int) (columns[to].move - node->sides[LJ_LOOKUP].moves),
				picks.entries, (LjRows){rows.values + to, rows.nulls + to, picks.count},
				ncolumns);
		else
			move_lookup_column(&picks, node->sides[LJ_LOOKUP].layout, from,
							   rows.values + to, rows.nulls + to, ncolumns);
	}
	return picks.count;
}
