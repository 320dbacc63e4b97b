/*
 * narrow.c
 *		Chooses the conditions that go with a request.
 *
 * A request for few rows gets none.  Reading dimensions and sending their values may cost
 * a leaf a small part of what it costs PostgreSQL to fetch all of its rows, and no more,
 * so that conditions which drop nothing do no harm.  The unit is a fetched row.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/stratnum.h"
#include "access/transam.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "safety/expression.h"
#include "source/comparison.h"
#include "source/narrow/narrow.h"
#include "source/relabel.h"

/* Making a request takes as long as fetching these. */
#define LEAST_ROWS (2 * LJ_REQUEST_PRICE)

/* What may be spent: so much in a statement, and this part of each leaf's rows. */
#define FREE_COST 800
#define COST_SHARE 0.05

/* A list of more than this part of a dimension's keys drops too little. */
#define MOST_KEY_SHARE 0.5

/* A key's rows are worth choosing among from this many. */
#define LEAST_ROWS_PER_KEY 8

/* A server reads a row so many times in less than it takes to fetch it. */
#define MOST_PASSES 4

/* How many intervals go as an OR, which a scan tries one by one on each row. */
#define SCANNED_INTERVALS 4

/* What an ask is expected to bring. */
typedef struct Outlook
{
	double leaf_rows; /* that PostgreSQL can be counted on to fetch */
	double rows;
} Outlook;

/* 1 if it is not known. */
double
lj_count_distinct(const LjRemoteTable *table, Expr *expr)
{
	const Var *var = lj_plain_column_of(expr);
	const LjRemoteColumn *column;

	if (var == NULL || var->varattno > table->ncolumns)
		return 1;
	column = &table->columns[var->varattno - 1];
	return Max(column->unique		  ? table->stored_rows
			   : column->distinct < 0 ? -column->distinct * table->stored_rows
									  : column->distinct,
			   1);
}

/* The share of the rows that "column = value" or "column IN (...)" lets the server send.
 */
double
lj_share_sent(const LjRemoteTable *table, OpExpr *op)
{
	ScalarArrayOpExpr *any = (ScalarArrayOpExpr *) op;
	const Const *list =
		IsA(any, ScalarArrayOpExpr) && any->useOr ? lsecond(any->args) : NULL;

	if (!lj_is_immutable(op))
		return 1;
	if (list != NULL && IsA(list, Const) && !list->constisnull &&
		lj_strategy_of(any->opno, exprType(linitial(any->args))) == BTEqualStrategyNumber)
	{
		ArrayType *array = DatumGetArrayTypeP(list->constvalue);

		return Min(ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) /
					   lj_count_distinct(table, linitial(any->args)),
				   1);
	}
	for (int i = 0; IsA(op, OpExpr) && list_length(op->args) == 2 && i < 2; i++)
		if (!contain_var_clause(list_nth(op->args, 1 - i)) &&
			lj_strategy_from(op, i, exprType(list_nth(op->args, i))) ==
				BTEqualStrategyNumber)
			return 1 / lj_count_distinct(table, list_nth(op->args, i));
	return 1;
}

static Outlook
foresee(const LjNarrower *narrower, const LjRemoteTable *table)
{
	const LjLeaf *leaf = narrower->ask->leaf;
	const LjNarrowing *narrowing = narrower->source->narrowing;
	double estimate = narrowing->passing_rows / list_length(narrower->source->leaves);
	double nkeys = list_length(narrower->ask->chosen);
	double distinct = 1;
	bool is_sure = true;
	double rows;

	if (table == NULL || (!table->is_table && table->stored_rows <= 0))
		return (Outlook){estimate, nkeys > 0 && leaf->keys > 0
									   ? nkeys * (double) leaf->rows / (double) leaf->keys
									   : narrowing->scanned_rows};
	rows = table->stored_rows;
	foreach_ptr(OpExpr, filter, lj_leaf_filters(leaf))
	{
		double share = lj_share_sent(table, filter);

		rows *= share;
		is_sure &= share < 1 || !lj_is_immutable(filter);
	}
	for (int i = 0; nkeys > 0 && i < narrower->source->key->ncolumns; i++)
		distinct *= lj_count_distinct(table, leaf->tests[i].expr);
	return (Outlook){is_sure && table->is_table ? rows : Min(rows, estimate),
					 nkeys > 0 ? rows * Min(nkeys / Min(distinct, Max(rows, 1)), 1)
							   : rows};
}

/* Is a cost within the leaf's allowance, and small beside the ask's rows? */
static bool
pay(const LjNarrower *narrower, Outlook outlook, double cost)
{
	const LjNarrowing *narrowing = narrower->source->narrowing;
	LjLeaf *leaf = narrower->ask->leaf;
	double allowance = (double) FREE_COST / Max(narrowing->peers, 1) /
						   list_length(narrower->source->leaves) +
					   (narrowing->stock_reads_all ? COST_SHARE * outlook.leaf_rows : 0);

	if (!narrowing->is_forced &&
		(leaf->narrowing_cost + cost > allowance || 2 * cost > outlook.rows))
		return false;
	leaf->narrowing_cost += cost;
	return true;
}

static void
add_condition(LjAsk *ask, Expr *condition)
{
	ask->conditions =
		(Expr *) make_and_qual((Node *) ask->conditions, (Node *) condition);
}

/* They are computed for a leaf's first request that is worth narrowing. */
static void
add_stable_values(const LjNarrower *narrower)
{
	LjLeaf *leaf = narrower->ask->leaf;

	if (!leaf->knows_stable_values)
	{
		Expr *condition = lj_match_stable_values(narrower);
		MemoryContext old = MemoryContextSwitchTo(narrower->source->context);

		leaf->stable_values = copyObject(condition);
		leaf->knows_stable_values = true;
		MemoryContextSwitchTo(old);
	}
	add_condition(narrower->ask, copyObject(leaf->stable_values));
}

static void
add_keys(const LjNarrower *narrower, Outlook outlook, const LjDimension *dimension,
		 const LjTested *tested, int column)
{
	int count;
	Datum *values = lj_dimension_keys(dimension, column, tested->type, &count);
	double all_keys =
		Min(dimension->unfiltered,
			tested->remote.distinct > 0 ? tested->remote.distinct : INT_MAX);
	Expr *condition;

	if (values == NULL ||
		(!narrower->source->narrowing->is_forced && count > MOST_KEY_SHARE * all_keys) ||
		!pay(narrower, outlook, count) ||
		(condition = lj_match_values(narrower, tested, values, count)) == NULL)
		return;
	add_condition(narrower->ask, condition);
	narrower->source->stats->keys_sent += count;
}

static void
add_bounds(const LjNarrower *narrower, Outlook outlook, const LjDimension *dimension,
		   const LjTested *tested)
{
	int count;
	LjInterval *intervals = lj_dimension_bounds(dimension, tested, &count);

	count = lj_coarsen_intervals(
		intervals, count, tested->remote.indexed ? LJ_MAX_REMOTE_ORS : SCANNED_INTERVALS);
	if (pay(narrower, outlook, count))
		add_condition(narrower->ask,
					  lj_match_intervals(narrower, tested, intervals, count));
}

/* Each search of a joined list would go through what an index on such a filter finds. */
static bool
has_sent_filter(const LjLeaf *leaf)
{
	foreach_ptr(Expr, filter, lj_leaf_filters(leaf))
		if (lj_is_immutable(filter))
			return true;
	return false;
}

/*
 * Could a request be joined to a list for the first conditions?  A row that matches two
 * of its rows there would come twice, so the server must compare just as we do.  And it
 * searches for each of them, so an index must lead to its rows.  Returns the column that
 * this starts with, or NULL.
 */
static const LjTested *
find_leader(const LjNarrower *narrower, const LjDimension *dimension, const List *columns,
			int count)
{
	const LjAsk *ask = narrower->ask;
	int nsearched = Max(dimension->nkeys, 1);

	if (!ask->leaf->plain || !ask->leaf->takes_list || ask->joined != NULL ||
		ask->leaf->query->sortClause != NIL || has_sent_filter(ask->leaf) ||
		narrower->source->locking.strength != LCS_NONE ||
		(ask->chosen != NIL && !dimension->is_main))
		return NULL;
	for (int i = 0; i < count; i++)
		if (list_nth(columns, i) == NULL ||
			!((LjTested *) list_nth(columns, i))->remote.exact ||
			list_nth_oid(dimension->operators, i) >= FirstGenbkiObjectId)
			return NULL;
	for (int i = 0; i < nsearched; i++)
	{
		LjJoinedList list = {.leader = list_nth(columns, i)};
		bool leads = list.leader->remote.indexed;

		for (int other = 0; other < nsearched; other++)
			leads &= lj_is_searched(&list, list_nth(columns, other));
		if (leads)
			return list.leader;
	}
	return NULL;
}

/* A row that the server has chosen for us must pass here, by every condition. */
static bool
can_choose_one(const LjNarrower *narrower, const LjDimension *dimension,
			   const List *columns)
{
	if (!dimension->needs_one || lj_leaf_filters(narrower->ask->leaf) != NIL ||
		find_leader(narrower, dimension, columns, list_length(columns)) == NULL)
		return false;
	foreach_oid(op, dimension->operators)
	{
		const LjTested *tested = list_nth(columns, foreach_current_index(op));

		if (!lj_function_is_immutable(get_opcode(op)) ||
			(!tested->is_ordered &&
			 lj_strategy_of(op, tested->type) != BTEqualStrategyNumber &&
			 lj_strategy_of(get_negator(op), tested->type) != BTEqualStrategyNumber))
			return false;
	}
	return true;
}

/* A search that finds no row goes through all of its key's, unless an index stops it. */
static bool
passes_too_often(const LjJoinedList *list, const LjDimension *dimension,
				 const List *columns)
{
	if (list_length(columns) == dimension->nkeys + 1 && dimension->nbounds == 1 &&
		lj_is_searched(list, llast(columns)))
		return false;
	return list->most_per_key > MOST_PASSES &&
		   list->count > MOST_PASSES * list->leader->remote.distinct;
}

static bool
list_can_be_sent(const LjJoinedList *list, Size most_bytes)
{
	Size bytes = 0;

	foreach_ptr(const LjListColumn, column, list->columns)
	{
		int16 length = get_typlen(column->type);

		for (int i = 0; i < list->count; i++)
			if ((bytes += lj_sent_bytes(length, column->values[i])) > most_bytes ||
				!lj_tested_takes(column->tested, column->type, column->values[i]))
				return false;
	}
	return true;
}

static char *
describe_list(const LjJoinedList *list)
{
	StringInfoData shape;

	initStringInfo(&shape);
	foreach_ptr(const LjListColumn, column, list->columns)
		appendStringInfo(&shape, "%s%s %s ?", shape.len > 0 ? " AND " : "",
						 column->tested->name, get_opname(column->op));
	return psprintf(list->needs_one ? "one row for each (%s)" : "each (%s)", shape.data);
}

/* The list takes the place of the ask's keys.  Returns whether it has been added. */
static bool
add_list(const LjNarrower *narrower, Outlook outlook, const LjDimension *dimension,
		 List *columns, bool needs_one)
{
	LjAsk *ask = narrower->ask;
	const LjTested *leader =
		find_leader(narrower, dimension, columns,
					needs_one ? list_length(columns) : dimension->nkeys + 1);
	LjJoinedList *list;
	int more;

	if (leader == NULL)
		return false;
	list = lj_dimension_list(narrower, dimension, columns, leader, needs_one);
	if (list == NULL || (dimension->nkeys == 0 && list->count <= LJ_MAX_REMOTE_ORS) ||
		passes_too_often(list, dimension, columns) ||
		!list_can_be_sent(list, ask->leaf->wrapper->max_bytes))
		return false;
	more = Max(list->count - list_length(ask->chosen), 0);
	if (!pay(narrower, outlook, needs_one ? 2 * more : more))
		return false;
	ask->joined = list;
	narrower->source->stats->keys_sent += more;
	lj_note_sent(narrower, describe_list(list));
	return true;
}

static bool
follows_settings(const LjDimension *dimension)
{
	foreach_oid(op, dimension->operators)
		if (!lj_function_is_immutable(get_opcode(op)))
			return true;
	return lj_follows_settings((Node *) dimension->leaves);
}

/* A parallel worker might be unable to read it. */
static bool
may_read(const LjNarrowing *narrowing, const LjDimension *dimension)
{
	return !IsParallelWorker() &&
		   !((narrowing->is_unsteady || narrowing->is_suspendable) &&
			 follows_settings(dimension));
}

static void
add_dimension(const LjNarrower *narrower, Outlook outlook, LjDimension *dimension)
{
	const LjNarrowing *narrowing = narrower->source->narrowing;
	const LjAsk *ask = narrower->ask;
	const LjTested *bounded;
	List *columns = NIL;
	bool has_tested = false;

	if ((dimension->was_read ? dimension->rows == NULL
							 : !may_read(narrowing, dimension)) ||
		(dimension->is_main && !narrowing->is_forced &&
		 outlook.rows < LEAST_ROWS_PER_KEY * list_length(ask->chosen)))
		return;
	foreach_oid(collation, dimension->collations)
	{
		int column = dimension->first_column + list_length(columns);

		columns =
			lappend(columns, lj_find_tested(narrower, list_nth(ask->leaf->tested, column),
											collation));
		has_tested |= llast(columns) != NULL;
	}
	if (!has_tested || (dimension->is_main && dimension->nbounds == 0 &&
						!can_choose_one(narrower, dimension, columns)))
		return;
	if (!dimension->was_read &&
		pay(narrower, outlook, (double) dimension->work / LJ_LOCAL_ROWS_PER_REMOTE))
		lj_read_dimension(narrower, dimension);
	bounded = dimension->nbounds > 0 ? list_nth(columns, dimension->nkeys) : NULL;
	if (bounded != NULL && !bounded->is_ordered)
		bounded = NULL;
	if (dimension->rows == NULL ||
		(can_choose_one(narrower, dimension, columns) &&
		 add_list(narrower, outlook, dimension, columns, true)) ||
		(bounded != NULL && add_list(narrower, outlook, dimension, columns, false)))
		return;
	for (int i = 0; !dimension->is_main && i < dimension->nkeys; i++)
		if (list_nth(columns, i) != NULL)
			add_keys(narrower, outlook, dimension, list_nth(columns, i), i);
	if (bounded != NULL)
		add_bounds(narrower, outlook, dimension, bounded);
}

/* A look at the remote catalog takes about as long as loading a small table. */
static bool
is_worth_it(const LjNarrower *narrower, const LjRemoteTable *table, Outlook *outlook)
{
	*outlook = foresee(narrower, table);
	return narrower->source->narrowing->is_forced ||
		   outlook->rows >= (table != NULL && !lj_remote->is_fresh(table)
								 ? LJ_SMALL_SOURCE_ROWS
								 : LEAST_ROWS);
}

static void
narrow_ask(const LjNarrower *narrower)
{
	const LjLeaf *leaf = narrower->ask->leaf;
	Outlook outlook;

	if (!is_worth_it(narrower, lj_leaf_remote_table(leaf), &outlook))
		return;
	if (leaf->plain && leaf->wrapper->open_plans)
	{
		Oid user = lj_reading_user(leaf->query, linitial(leaf->query->rtable));

		if (!is_worth_it(narrower,
						 lj_learn_for_narrowing(narrower, (LjInquiry){leaf->relid, user}),
						 &outlook))
			return;
	}
	add_stable_values(narrower);
	foreach_ptr(LjDimension, dimension, narrower->source->narrowing->dimensions)
	{
		LjAsk before = *narrower->ask;

		add_dimension(narrower, outlook, dimension);
		dimension->was_sent |= narrower->ask->conditions != before.conditions ||
							   narrower->ask->joined != before.joined;
	}
}

/* Gives some LjAsks their conditions, and returns whether any has got one. */
bool
lj_narrow_asks(LjSource *source, List *asks, LjKeys keys, Snapshot snapshot)
{
	bool is_narrowed = false;

	if (source->narrowing == NULL)
		return false;
	PushActiveSnapshot(snapshot);
	foreach_ptr(LjAsk, ask, asks)
	{
		/* Constants can be seen in a plan that is printed. */
		if (ask->leaf->targets != NIL &&
			(ask->leaf->takes_params || !source->narrowing->hides_rows))
			narrow_ask(&(LjNarrower){source, ask, keys, snapshot});
		is_narrowed |= ask->conditions != NULL || ask->joined != NULL;
	}
	PopActiveSnapshot();
	if (is_narrowed)
		ereport(DEBUG2, (errmsg_internal("lookup request narrowed")));
	return is_narrowed;
}
