/*
 * order.c
 *		Tells whether the order of a scan's rows could show.
 *
 * A server plans a batch without the keys' values.  So rows that their ORDER BY does not
 * tell apart may come in another order than the scan's own request would give them, and a
 * SELECT INTO or a LIMIT would take another one.  A batch marks such rows.  They are used
 * only where the node above the scan hides their order.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "correlated/loops/site.h"
#include "pgfdw/pgfdw.h"
#include "safety/expression.h"

/* Each of a key's rows is compared with every other. */
#define MOST_COMPARED_ROWS 200

/* Has an expression an aggregate such as string_agg(), with no ORDER BY of its own? */
bool
lj_aggregates_in_order(Node *node, void *unused)
{
	const Aggref *call = (const Aggref *) node;

	if (node == NULL || !IsA(node, Aggref))
		return expression_tree_walker(node, lj_aggregates_in_order, NULL);
	return call->aggorder == NIL && call->aggdistinct == NIL &&
		   (call->aggfnoid >= FirstNormalObjectId ||
			strstr(get_func_name(call->aggfnoid), "agg") != NULL ||
			strcmp(get_func_name(call->aggfnoid), "any_value") == 0);
}

static bool
may_fail(Node *node, void *unused)
{
	return node != NULL && ((!IsA(node, MinMaxExpr) && lj_node_can_fail(node)) ||
							expression_tree_walker(node, may_fail, NULL));
}

/* Could what a node computes for each row tell in which order they come? */
static bool
watches_rows(const Plan *plan)
{
	List *exprs = list_make2(plan->targetlist, plan->qual);

	return !lj_may_repeat(exprs) || contain_subplans((Node *) exprs);
}

/*
 * The parent is NULL at the top of a plan.  Any but an aggregate may stop at the first
 * row, before one for which the filter fails.
 */
bool
lj_ignores_order(const Plan *parent, const ForeignScan *scan)
{
	const Plan *plan = &scan->scan.plan;

	if (watches_rows(plan))
		return false;
	if (parent == NULL || !IsA(parent, Agg))
		return !contain_var_clause((Node *) plan->targetlist) &&
			   !may_fail((Node *) plan->qual, NULL);
	return ((const Agg *) parent)->aggstrategy == AGG_PLAIN && !watches_rows(parent) &&
		   !lj_aggregates_in_order((Node *) list_make2(parent->targetlist, parent->qual),
								   NULL);
}

/* Are two values that sort alike the same bytes? */
static bool
sorts_by_bytes(Oid type, Oid collation)
{
	if (lj_is_string_type(type))
		return get_collation_isdeterministic(collation);
	return get_typbyval(type) && type != FLOAT4OID && type != FLOAT8OID;
}

/* The columns of a batch's rows by which the parent sorts them, as far as they are plain.
 */
List *
lj_fields_sorted_by(const Plan *parent, const ForeignScan *scan)
{
	const Sort *sort = (const Sort *) parent;
	List *fields = NIL;

	if (parent == NULL || !IsA(parent, Sort) || watches_rows(&scan->scan.plan))
		return NIL;
	for (int i = 0; i < sort->numCols; i++)
	{
		const TargetEntry *entry =
			list_nth(scan->scan.plan.targetlist, sort->sortColIdx[i] - 1);
		const Var *var = (const Var *) entry->expr;

		if (!IsA(var, Var) || !sorts_by_bytes(var->vartype, sort->collations[i]))
			continue;
		foreach_int(attnum, lj_retrieved_columns(scan))
			if (attnum == var->varattno)
				fields = lappend_int(fields, 1 + foreach_current_index(attnum));
	}
	return fields;
}

static const LjRow *
row_at(LjTable *table, LjRef ref)
{
	return ref != LJ_NO_ROW ? lj_table_resident(table, ref) : NULL;
}

/* Is any of a key's first rows marked?  With 0, all of them count. */
bool
lj_has_ties(LjTable *table, LjRef group, uint64 most_rows)
{
	for (const LjRow *row = row_at(table, lj_table_first(table, group)); row != NULL;
		 row = --most_rows > 0 ? row_at(table, lj_row_next(row)) : NULL)
		if (!lj_row_is_null(table->layout, row, table->layout->ncolumns - 1))
			return true;
	return false;
}

/*
 * A value that has still to be read from its text may turn out to be any.  These
 * fields are passed by value, or are strings.
 */
static bool
surely_differ(const LjLayout *layout, const LjRow *a, const LjRow *b, const List *fields)
{
	int count = (layout->ncolumns - 2) / 2;

	foreach_int(field, fields)
	{
		bool a_is_null = lj_row_is_null(layout, a, field);
		bool b_is_null = lj_row_is_null(layout, b, field);

		if (!lj_row_is_null(layout, a, count + field) ||
			!lj_row_is_null(layout, b, count + field) || (a_is_null && b_is_null))
			continue;
		if (a_is_null || b_is_null ||
			!datum_image_eq(
				lj_row_value(layout, a, field), lj_row_value(layout, b, field),
				layout->columns[field].length > 0, layout->columns[field].length))
			return true;
	}
	return false;
}

/* Does a sort by these columns put a key's rows in one order, whichever they come in? */
bool
lj_sort_settles(LjTable *table, LjRef group, const List *fields)
{
	const LjRow *rows[MOST_COMPARED_ROWS];
	int count = 0;

	for (const LjRow *row = row_at(table, lj_table_first(table, group)); row != NULL;
		 row = row_at(table, lj_row_next(row)))
	{
		if (count == MOST_COMPARED_ROWS)
			return false;
		for (int i = 0; i < count; i++)
			if (!surely_differ(table->layout, rows[i], row, fields))
				return false;
		rows[count++] = row;
	}
	return true;
}
