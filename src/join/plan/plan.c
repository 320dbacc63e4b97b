/*
 * plan.c
 *		Carries an LjPlan in the lists of a CustomScan, which PostgreSQL can copy.
 */
#include "postgres.h"

#include "join/plan/plan.h"
#include "shared/stamp.h"

uint64 lj_joins_planned;

/* A list that is being written, or read. */
typedef struct Lane
{
	List *items;
	bool writing;
	int position;
} Lane;

static void *
carry(Lane *lane, void *item)
{
	if (lane->writing)
		lane->items = lappend(lane->items, item);
	return list_nth(lane->items, lane->position++);
}

static int
carry_int(Lane *lane, int value)
{
	return intVal(carry(lane, makeInteger(value)));
}

static List *
carry_arms(List *arms, Lane *private, Lane *exprs)
{
	int count = carry_int(private, list_length(arms));

	while (list_length(arms) < count)
		arms = lappend(arms, palloc0(sizeof(LjArm)));
	for (int i = 0; i < count; i++)
	{
		LjArm *arm = list_nth(arms, i);

		arm->column = carry_int(private, arm->column);
		arm->is_list = carry_int(private, arm->is_list);
		arm->is_exact = carry_int(private, arm->is_exact);
		arm->test = carry(exprs, arm->test);
		arm->value = carry(exprs, arm->value);
	}
	return arms;
}

static List *
carry_dimensions(List *dimensions, Lane *private)
{
	int count = carry_int(private, list_length(dimensions));

	while (list_length(dimensions) < count)
		dimensions = lappend(dimensions, palloc0(sizeof(LjDimension)));
	foreach_ptr(LjDimension, dimension, dimensions)
	{
		dimension->name = carry(private, dimension->name);
		dimension->leaves = carry(private, dimension->leaves);
		dimension->operators = carry(private, dimension->operators);
		dimension->collations = carry(private, dimension->collations);
		dimension->first_column = carry_int(private, dimension->first_column);
		dimension->nkeys = carry_int(private, dimension->nkeys);
		dimension->nbounds = carry_int(private, dimension->nbounds);
		dimension->is_main = carry_int(private, dimension->is_main);
		dimension->needs_one = carry_int(private, dimension->needs_one);
		dimension->work = carry_int(private, dimension->work);
		dimension->unfiltered = carry_int(private, dimension->unfiltered);
	}
	return dimensions;
}

static void
carry_range(LjRangeKey *range, Lane *private, Lane *exprs)
{
	for (LjLimit *limit = range->limits; limit <= &range->limits[LJ_END]; limit++)
	{
		limit->bound = carry(exprs, limit->bound);
		limit->point = carry(exprs, limit->point);
		limit->less = carry_int(private, (int) limit->less);
		limit->compare = carry_int(private, (int) limit->compare);
		limit->collation = carry_int(private, (int) limit->collation);
		limit->open_bound = carry_int(private, limit->open_bound);
		limit->open_point = carry_int(private, limit->open_point);
	}
	range->most_rows = carry_int(private, range->most_rows);
	range->presence = carry(exprs, range->presence);
}

static void
carry_reading(LjReading *reading, Lane *private)
{
	reading->demand = carry_int(private, reading->demand);
	reading->hazards = carry_int(private, reading->hazards);
	reading->between = carry_int(private, reading->between);
}

/* Writer and reader go by this one list.  The planner adjusts what is in "exprs". */
static void
carry_plan(LjPlan *plan, Lane *private, Lane *exprs)
{
	plan->join_type = carry_int(private, plan->join_type);
	plan->asked_mode = carry_int(private, plan->asked_mode);
	plan->start_mode = carry_int(private, plan->start_mode);
	carry_reading(&plan->main_reading, private);
	carry_reading(&plan->lookup_reading, private);
	carry_reading(&plan->narrowing, private);
	plan->narrows = carry_int(private, plan->narrows);
	plan->runs_init_plans = carry_int(private, plan->runs_init_plans);
	plan->is_scan = carry_int(private, plan->is_scan);
	plan->dimensions = carry_dimensions(plan->dimensions, private);
	plan->single_match = carry_int(private, plan->single_match);
	plan->correlated = carry_int(private, plan->correlated);
	plan->keeps_main = carry_int(private, plan->keeps_main);
	plan->stock_may_loop = carry_int(private, plan->stock_may_loop);
	plan->peers = carry_int(private, plan->peers);
	plan->ordered = carry_int(private, plan->ordered);
	plan->page_rows = carry_int(private, plan->page_rows);
	plan->main_is_page = carry_int(private, plan->main_is_page);
	plan->main_is_sorted = carry_int(private, plan->main_is_sorted);
	plan->main_has_effects = carry_int(private, plan->main_has_effects);
	plan->main_writes = carry_int(private, plan->main_writes);
	plan->drains = carry_int(private, plan->drains);
	plan->locking.strength = carry_int(private, plan->locking.strength);
	plan->locking.always = carry_int(private, plan->locking.always);
	plan->locking.forbids_load = carry_int(private, plan->locking.forbids_load);
	plan->size_known = carry_int(private, plan->size_known);
	plan->sifts_load = carry_int(private, plan->sifts_load);
	plan->keys_worth_a_scan = carry_int(private, plan->keys_worth_a_scan);
	plan->derived = carry_int(private, plan->derived);
	plan->main_columns = carry_int(private, plan->main_columns);
	plan->parent = carry_int(private, (int) plan->parent);
	plan->main_table = carry_int(private, (int) plan->main_table);
	plan->main_key_names = carry(private, plan->main_key_names);
	plan->attnos = carry(private, plan->attnos);
	plan->operators = carry(private, plan->operators);
	plan->collations = carry(private, plan->collations);
	plan->match_nulls = carry(private, plan->match_nulls);
	plan->obstacle = carry(private, plan->obstacle);
	plan->leaves = carry(private, plan->leaves);
	plan->key_names = carry(private, plan->key_names);
	plan->forecasts = carry(private, plan->forecasts);
	plan->forecast_params = carry(private, plan->forecast_params);
	plan->keys[0] = carry(exprs, plan->keys[0]);
	plan->keys[1] = carry(exprs, plan->keys[1]);
	plan->join_filter = carry(exprs, plan->join_filter);
	plan->held_filter = carry(exprs, plan->held_filter);
	plan->params = carry(exprs, plan->params);
	plan->arms = carry_arms(plan->arms, private, exprs);
	carry_range(&plan->range, private, exprs);
}

void
lj_plan_write(LjPlan plan, CustomScan *scan)
{
	Lane private = {list_make1(lj_plan_stamp()), true, 1};
	Lane exprs = {NIL, true};

	carry_plan(&plan, &private, &exprs);
	scan->custom_private = private.items;
	scan->custom_exprs = exprs.items;
}

LjPlan
lj_plan_read(const CustomScan *scan)
{
	LjPlan plan = {0};

	lj_require_plan_stamp(scan->custom_private);
	carry_plan(&plan, &(Lane){scan->custom_private, false, 1},
			   &(Lane){scan->custom_exprs});
	return plan;
}
