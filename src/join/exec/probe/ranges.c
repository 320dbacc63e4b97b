/*
 * ranges.c
 *		Narrows a key's rows to those whose range holds the main row's point.
 *
 * A key's rows are tried one by one, until the join filter has rejected so many of them
 * that an interval tree would have paid for itself.  Then the key gets one.  So this
 * works on whatever table a prober has, and costs a join with short groups nothing.  A
 * join without an equality has one key.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "join/exec/probe/ranges.h"
#include "store/range/trees.h"

/* These take as long as the join filter takes for so many rows. */
#define ROWS_PER_INSERTION 16
#define ROWS_PER_PAGED_INSERTION 192
#define ROWS_PER_SEARCH 8
#define ROWS_PER_PAGED_SEARCH 256

/* About what a row takes in a tree. */
#define NODE_BYTES 40

/* The part of the memory that is for the table of groups. */
#define GROUPS_SHARE 8

#define NO_TREE LJ_MAX_MARK

/* One limit of the plan, and its point in the current main row. */
typedef struct Bound
{
	ExprState *bound;
	ExprState *point;
	Oid type;
	SortSupportData order;
	FmgrInfo function;
	FunctionCallInfo compare;
	int shifts[2]; /* for integers: the unused bits in a bound, and in a point */
	bool is_integer;
	NullableDatum value;
} Bound;

struct LjRangeSide
{
	Bound limits[2];
	ExprState *presence;
	ExprContext *econtext; /* its memory holds the points */
	MemoryContext scratch;
	Size reserve;
	LjMemory memory;
	LjMemory group_memory;

	/* What is known of one generation of one table. */
	LjTable *table;
	uint64 generation;
	/* For groups that have had many rows rejected.  The count is of those still to be. */
	LjTrees trees;
	LjRef tried; /* the group whose rows were last tried one by one */

	LjPoint point;
	LjRangeWalk *walk; /* for that: its own, or one that was started ahead */
	LjRangeWalk own_walk;

	int point_column; /* of the main rows, if that is an integer for the start; or -1 */
	int ncoming;
	int next_coming;
	LjRef coming_roots[LJ_MAX_WALKS];
	int64 coming_points[LJ_MAX_WALKS];
	LjRangeWalk coming[LJ_MAX_WALKS];
};

static inline int64
integer_point(const Bound *limit, Datum point)
{
	return (int64) (point << limit->shifts[1]) >> limit->shifts[1];
}

static inline int
compare_integers(const Bound *limit, Datum bound, Datum point)
{
	int64 a = (int64) (bound << limit->shifts[0]) >> limit->shifts[0];
	int64 b = integer_point(limit, point);

	return (a > b) - (a < b);
}

static inline int
compare_to_point(const Bound *limit, Datum bound)
{
	FunctionCallInfo call = limit->compare;

	if (limit->is_integer)
		return compare_integers(limit, bound, limit->value.value);
	call->args[0] = (NullableDatum){bound};
	call->args[1] = limit->value;
	return DatumGetInt32(FunctionCallInvoke(call));
}

/* A point that is NULL here is an open end. */
static bool
reaches(const LjPoint *point, Datum start)
{
	const Bound *limit = &((LjRangeSide *) point->arg)->limits[LJ_START];

	return limit->value.isnull || compare_to_point(limit, start) <= 0;
}

static bool
passes(const LjPoint *point, Datum end)
{
	const Bound *limit = &((LjRangeSide *) point->arg)->limits[LJ_END];
	int order = limit->value.isnull ? 0 : compare_to_point(limit, end);

	return limit->order.ssup_reverse ? order > 0 : order < 0;
}

static void
init_limit(Bound *limit, const LjLimit *planned, PlanState *state)
{
	Oid types[2] = {exprType((Node *) planned->bound), exprType((Node *) planned->point)};
	Oid function = planned->compare;

	limit->bound = ExecInitExpr(planned->bound, state);
	limit->point = ExecInitExpr(planned->point, state);
	limit->type = types[0];
	limit->order.ssup_cxt = CurrentMemoryContext;
	limit->order.ssup_collation = planned->collation;
	PrepareSortSupportFromOrderingOp(planned->less, &limit->order);
	fmgr_info(function, &limit->function);
	limit->compare = palloc(SizeForFunctionCallInfo(2));
	InitFunctionCallInfoData(*limit->compare, &limit->function, 2, planned->collation,
							 NULL, NULL);

	limit->is_integer =
		FLOAT8PASSBYVAL &&
		(function == F_BTINT4CMP || function == F_BTINT8CMP || function == F_BTINT48CMP ||
		 function == F_BTINT84CMP || function == F_DATE_CMP ||
		 function == F_TIMESTAMP_CMP || function == F_TIMESTAMPTZ_CMP);
	for (int i = 0; limit->is_integer && i < 2; i++)
		limit->shifts[i] = 64 - BITS_PER_BYTE * get_typlen(types[i]);
}

static int
find_point_column(const LjNode *node, const LjRangeSide *side)
{
	const LjInput *input = &node->sides[LJ_MAIN];
	const Var *point = (Var *) node->plan.range.limits[LJ_START].point;

	if (!side->limits[LJ_START].is_integer || !IsA(point, Var))
		return -1;
	for (const LjMove *move = input->moves; move < input->moves + input->nmoves; move++)
		if (move->to == point->varattno - 1)
			return move->from;
	return -1;
}

/* It may always hold "reserve" bytes, and what a loaded table leaves to spare. */
void
lj_range_side_init(LjNode *node, Size reserve)
{
	LjRangeSide *side = palloc0(sizeof(LjRangeSide));
	PlanState *state = &node->state.ss.ps;

	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
		init_limit(&side->limits[bound], &node->plan.range.limits[bound], state);
	if (node->plan.range.presence != NULL)
		side->presence = ExecInitQual(list_make1(node->plan.range.presence), state);
	side->econtext = lj_create_scan_context(node);
	side->scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin ranges",
										  ALLOCSET_SMALL_SIZES);
	side->reserve = reserve;
	side->point_column = find_point_column(node, side);
	side->point = (LjPoint){0, reaches, passes, side};
	lj_memory_init(&side->memory, CurrentMemoryContext, 0, false);
	lj_memory_init(&side->group_memory, side->memory.context, 0, false);
	node->ranges = side;
}

/* Drops the trees.  Their table is going, or their bounds have changed. */
void
lj_range_side_forget(LjNode *node)
{
	LjRangeSide *side = node->ranges;

	if (side == NULL)
		return;
	side->table = NULL;
	side->tried = LJ_NO_ROW;
	if (side->trees.entries != NULL)
		lj_trees_reset(&side->trees);
}

static void
create_tables(LjRangeSide *side)
{
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(side));
	Bound *limits = side->limits;
	LjKey *key = lj_key_create(1);

	lj_key_set_column(key, 0, Int4EqualOperator, InvalidOid, INT4OID, INT4OID, false);
	side->trees.forest =
		(LjForest){NULL, {&limits[LJ_START].order, &limits[LJ_END].order}};
	lj_trees_init(&side->trees, &side->memory,
				  (Oid[]){limits[LJ_START].type, limits[LJ_END].type},
				  &side->group_memory, key, LJ_TREE_COUNT);
	MemoryContextSwitchTo(old);
}

static LjRef
find_entry(LjRangeSide *side, LjRef group)
{
	return lj_trees_find(&side->trees, (Datum[]){UInt32GetDatum(group)}, (bool[]){false});
}

static uint64
count_rows(LjTable *table, LjRef group)
{
	uint64 count = 0;

	for (LjRef ref = lj_table_first(table, group); ref != LJ_NO_ROW;
		 ref = lj_row_next(lj_table_row(table, ref)), count++)
		CHECK_FOR_INTERRUPTS();
	return count;
}

/*
 * Auto waits longer for a tree that would go to disk.  But without a key, each main row
 * that has been read ahead is sure to need that same tree.
 */
static uint64
rows_per_insertion(const LjNode *node, uint64 rows)
{
	const LjChunk *chunk = node->queue.head;
	int waiting =
		node->key->ncolumns == 0 && chunk != NULL ? chunk->count - chunk->position : 0;

	if (node->plan.asked_mode != LJ_MODE_AUTO ||
		rows * NODE_BYTES <= node->ranges->memory.limit)
		return ROWS_PER_INSERTION;
	return Max(ROWS_PER_PAGED_INSERTION - waiting, ROWS_PER_INSERTION);
}

/* Returns LJ_NO_ROW if there is no room. */
static LjRef
add_entry(LjNode *node, LjRef group)
{
	LjRangeSide *side = node->ranges;
	uint64 rows = count_rows(side->table, group);
	uint64 patience;

	if (side->trees.entries == NULL)
		create_tables(side);
	side->memory.limit = side->reserve + node->spare_memory;
	side->group_memory.limit = side->memory.limit / GROUPS_SHARE;
	patience = Min(rows * rows_per_insertion(node, rows), PG_UINT32_MAX);
	return lj_trees_add(&side->trees, (Datum[]){UInt32GetDatum(group)}, (bool[]){false},
						NO_TREE, (uint32) patience);
}

/* Notes what the last probe without a tree has cost, beyond what one with it would. */
static void
charge_last_probe(LjNode *node)
{
	LjRangeSide *side = node->ranges;
	uint64 search = side->trees.entries != NULL && side->trees.forest.nodes->pager != NULL
						? ROWS_PER_PAGED_SEARCH
						: ROWS_PER_SEARCH;
	uint64 wasted =
		node->pair.rejected + (node->plan.range.most_rows > 0 ? node->pair.accepted : 0);
	LjRef entry;
	uint32 patience;

	if (wasted <= search || ((entry = find_entry(side, side->tried)) == LJ_NO_ROW &&
							 (entry = add_entry(node, side->tried)) == LJ_NO_ROW))
		return;
	patience = lj_trees_get(&side->trees, entry, LJ_TREE_COUNT);
	lj_trees_set(&side->trees, entry, LJ_TREE_COUNT,
				 patience - Min(patience, wasted - search));
}

/* Computes a lookup row's range.  Returns false if that holds nothing. */
static bool
compute_range(LjNode *node, LjRange *range)
{
	LjRangeSide *side = node->ranges;
	const LjInput *input = &node->sides[LJ_LOOKUP];
	const LjRow *row = lj_table_row(side->table, range->item);
	TupleTableSlot *scan = side->econtext->ecxt_scantuple;

	for (const LjMove *move = input->moves; move < input->moves + input->nmoves; move++)
	{
		scan->tts_values[move->to] = lj_row_value(input->layout, row, move->from);
		scan->tts_isnull[move->to] = lj_row_is_null(input->layout, row, move->from);
	}
	if (!ExecQual(side->presence, side->econtext))
		return false;
	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
	{
		NullableDatum *value = &range->bounds[bound];

		value->value =
			ExecEvalExpr(side->limits[bound].bound, side->econtext, &value->isnull);
		if (value->isnull && !node->plan.range.limits[bound].open_bound)
			return false;
	}
	return true;
}

/* Returns the root, or NO_TREE if memory is full. */
static LjRef
build_tree(LjNode *node, LjRef group)
{
	LjRangeSide *side = node->ranges;
	MemoryContext old = MemoryContextSwitchTo(side->econtext->ecxt_per_tuple_memory);
	LjPlanting planting;

	lj_planting_start(&planting, &side->trees.forest);
	for (LjRef ref = lj_table_first(side->table, group);
		 ref != LJ_NO_ROW && !planting.full;
		 ref = lj_row_next(lj_table_row(side->table, ref)))
	{
		LjRange range = {.item = ref};

		CHECK_FOR_INTERRUPTS();
		ResetExprContext(side->econtext);
		if (compute_range(node, &range))
			lj_planting_add(&planting, range);
	}
	lj_planting_end(&planting);
	MemoryContextSwitchTo(old);
	side->ncoming = 0;
	return planting.full ? NO_TREE : planting.root;
}

/* Gives a group its tree, on disk if it is large enough to gain even there. */
static LjRef
plant(LjNode *node, LjRef group, LjRef entry)
{
	LjRangeSide *side = node->ranges;
	LjTable *nodes = side->trees.forest.nodes;
	uint64 before = nodes->nrows;
	LjRef root = build_tree(node, group);

	if (root == NO_TREE && node->run.spill &&
		count_rows(side->table, group) > (uint64) 2 * ROWS_PER_PAGED_SEARCH)
	{
		lj_trees_reset(&side->trees);
		lj_table_page(nodes, side->memory.limit - side->group_memory.limit);
		entry = add_entry(node, group);
		before = 0;
		root = build_tree(node, group);
	}
	lj_trees_set(&side->trees, entry, LJ_TREE_ROOT, root);
	lj_trees_set(&side->trees, entry, LJ_TREE_COUNT, PG_UINT32_MAX);

	ereport(DEBUG2, (errmsg_internal("lookup join indexed ranges")));
	lj_memory_used(&side->memory);
	node->report.peak_memory = side->memory.peak;
	node->report.ranges_indexed += root == NO_TREE ? 0 : nodes->nrows - before;
	lj_report_disk(node, lj_table_disk_bytes(side->table) + lj_table_disk_bytes(nodes));
	return root;
}

/* Returns false if the current main row's point is in no range. */
static bool
compute_point(LjNode *node)
{
	LjRangeSide *side = node->ranges;
	const LjInput *input = &node->sides[LJ_MAIN];
	TupleTableSlot *scan = side->econtext->ecxt_scantuple;

	ResetExprContext(side->econtext);
	for (const LjMove *move = input->moves; move < input->moves + input->nmoves; move++)
	{
		scan->tts_values[move->to] = node->pair.values[move->from];
		scan->tts_isnull[move->to] = node->pair.nulls[move->from];
	}
	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
	{
		NullableDatum *value = &side->limits[bound].value;

		value->value = ExecEvalExprSwitchContext(side->limits[bound].point,
												 side->econtext, &value->isnull);
		if (value->isnull && !node->plan.range.limits[bound].open_point)
			return false;
	}
	return true;
}

/* Starts the searches of the current main row and some after it. */
static void
descend_ahead(LjNode *node)
{
	LjRangeSide *side = node->ranges;
	const LjChunk *chunk = node->queue.head;
	Size stride = node->sides[LJ_MAIN].ncolumns;
	LjRef group = LJ_NO_ROW;
	LjRef root = NO_TREE;
	int count = 0;

	for (int i = chunk->position - 1; i < chunk->ready && count < LJ_MAX_WALKS; i++)
	{
		Size cell = i * stride + side->point_column;

		if (chunk->groups[i] != group)
		{
			LjRef entry = find_entry(side, group = chunk->groups[i]);

			root = entry != LJ_NO_ROW ? lj_trees_get(&side->trees, entry, LJ_TREE_ROOT)
									  : NO_TREE;
		}
		if (root == NO_TREE || root == LJ_NO_ROW || chunk->nulls[cell])
			continue;
		side->coming_roots[count] = root;
		side->coming_points[count] =
			integer_point(&side->limits[LJ_START], chunk->values[cell]);
		lj_walk_start(&side->coming[count], &side->trees.forest, root, &side->point,
					  true);
		count++;
	}
	if (count > 0)
		lj_walks_descend(side->coming, side->coming_points, count, side->table);
	side->ncoming = count;
	side->next_coming = 0;
}

/* Takes the search that was started for this tree and the current point, or NULL. */
static LjRangeWalk *
take_coming(LjRangeSide *side, LjRef root)
{
	int64 point =
		integer_point(&side->limits[LJ_START], side->limits[LJ_START].value.value);

	while (side->next_coming < side->ncoming)
	{
		int i = side->next_coming++;

		if (side->coming_roots[i] == root && side->coming_points[i] == point)
			return &side->coming[i];
	}
	return NULL;
}

static LjRangeWalk *
start_search(LjNode *node, LjRef root)
{
	LjRangeSide *side = node->ranges;
	LjRangeWalk *walk = NULL;

	/* Where the order is free, backward meets the likeliest match first. */
	bool backward = node->plan.range.most_rows == 0;

	if (backward && root != LJ_NO_ROW && side->point_column >= 0 &&
		!side->limits[LJ_START].value.isnull && side->trees.forest.nodes->pager == NULL &&
		side->table->pager == NULL && !node->queue.passing &&
		(walk = take_coming(side, root)) == NULL)
	{
		descend_ahead(node);
		walk = take_coming(side, root);
	}
	if (walk != NULL)
		return walk;
	lj_walk_start(&side->own_walk, &side->trees.forest, root, &side->point, backward);
	return &side->own_walk;
}

/* The next row that a search has found, or LJ_NO_ROW. */
LjRef
lj_range_side_next(LjNode *node)
{
	LjRangeSide *side = node->ranges;
	int most_rows = node->plan.range.most_rows;
	MemoryContext old = MemoryContextSwitchTo(side->scratch);
	LjRef previous = side->walk->node;
	LjRef ref = lj_walk_next(side->walk);

	if (most_rows > 0 && node->pair.accepted >= most_rows && ref != LJ_NO_ROW &&
		!lj_nodes_tie(&side->trees.forest, previous, side->walk->node))
		ref = LJ_NO_ROW;
	MemoryContextSwitchTo(old);
	MemoryContextReset(side->scratch);
	return ref;
}

/* The first of a group's rows to try on the current main row.  Sets node->searching. */
LjRef
lj_range_side_first(LjNode *node, LjTable *table, LjRef group)
{
	LjRangeSide *side = node->ranges;
	LjRef root = NO_TREE;
	LjRef entry;

	if (table != side->table || table->generation != side->generation)
	{
		lj_range_side_forget(node);
		side->table = table;
		side->generation = table->generation;
	}
	if (side->tried != LJ_NO_ROW)
		charge_last_probe(node);
	node->pair.rejected = node->pair.accepted = 0;

	entry = find_entry(side, group);
	if (entry != LJ_NO_ROW)
		root = lj_trees_get(&side->trees, entry, LJ_TREE_COUNT) == 0
				   ? plant(node, group, entry)
				   : lj_trees_get(&side->trees, entry, LJ_TREE_ROOT);
	node->pair.in_tree = root != NO_TREE;
	side->tried = node->pair.in_tree ? LJ_NO_ROW : group;
	if (!node->pair.in_tree)
		return lj_table_first(table, group);
	if (!compute_point(node))
		return LJ_NO_ROW;
	side->walk = start_search(node, root);
	return lj_range_side_next(node);
}
