/*
 * plan.c
 *		Carries an LjPlan in the lists of a CustomScan, which PostgreSQL can copy.
 */
#include "postgres.h"

#include "join/plan/lane.h"
#include "join/plan/plan.h"
#include "shared/stamp.h"

uint64 lj_joins_planned;

static List *
carry_arms(List *arms, LjLane *private, LjLane *exprs)
{
	arms = lj_carry_structs(private, arms, sizeof(LjArm));
	foreach_ptr(LjArm, arm, arms)
	{
		arm->column = lj_carry_int(private, arm->column);
		arm->is_list = lj_carry_int(private, arm->is_list);
		arm->is_exact = lj_carry_int(private, arm->is_exact);
		arm->test = lj_carry(exprs, arm->test);
		arm->value = lj_carry(exprs, arm->value);
	}
	return arms;
}

static List *
carry_dimensions(List *dimensions, LjLane *private)
{
	dimensions = lj_carry_structs(private, dimensions, sizeof(LjDimension));
	foreach_ptr(LjDimension, dimension, dimensions)
	{
		dimension->name = lj_carry(private, dimension->name);
		dimension->leaves = lj_carry(private, dimension->leaves);
		dimension->operators = lj_carry(private, dimension->operators);
		dimension->collations = lj_carry(private, dimension->collations);
		dimension->first_column = lj_carry_int(private, dimension->first_column);
		dimension->nkeys = lj_carry_int(private, dimension->nkeys);
		dimension->nbounds = lj_carry_int(private, dimension->nbounds);
		dimension->is_main = lj_carry_int(private, dimension->is_main);
		dimension->needs_one = lj_carry_int(private, dimension->needs_one);
		dimension->work = lj_carry_int(private, dimension->work);
		dimension->unfiltered = lj_carry_int(private, dimension->unfiltered);
	}
	return dimensions;
}

static void
carry_range(LjRangeKey *range, LjLane *private, LjLane *exprs)
{
	for (LjLimit *limit = range->limits; limit <= &range->limits[LJ_END]; limit++)
	{
		limit->bound = lj_carry(exprs, limit->bound);
		limit->point = lj_carry(exprs, limit->point);
		limit->less = lj_carry_int(private, (int) limit->less);
		limit->compare = lj_carry_int(private, (int) limit->compare);
		limit->collation = lj_carry_int(private, (int) limit->collation);
		limit->open_bound = lj_carry_int(private, limit->open_bound);
		limit->open_point = lj_carry_int(private, limit->open_point);
	}
	range->most_rows = lj_carry_int(private, range->most_rows);
	range->presence = lj_carry(exprs, range->presence);
}

static void
carry_reading(LjReading *reading, LjLane *private)
{
	reading->demand = lj_carry_int(private, reading->demand);
	reading->hazards = lj_carry_int(private, reading->hazards);
	reading->between = lj_carry_int(private, reading->between);
}

/* Writer and reader go by this one list.  The planner adjusts what is in "exprs". */
static void
carry_plan(LjPlan *plan, LjLane *private, LjLane *exprs)
{
	plan->join_type = lj_carry_int(private, plan->join_type);
	plan->asked_mode = lj_carry_int(private, plan->asked_mode);
	plan->start_mode = lj_carry_int(private, plan->start_mode);
	carry_reading(&plan->main_reading, private);
	carry_reading(&plan->lookup_reading, private);
	carry_reading(&plan->narrowing, private);
	plan->narrows = lj_carry_int(private, plan->narrows);
	plan->runs_init_plans = lj_carry_int(private, plan->runs_init_plans);
	plan->is_scan = lj_carry_int(private, plan->is_scan);
	plan->dimensions = carry_dimensions(plan->dimensions, private);
	plan->single_match = lj_carry_int(private, plan->single_match);
	plan->correlated = lj_carry_int(private, plan->correlated);
	plan->keeps_main = lj_carry_int(private, plan->keeps_main);
	plan->stock_may_loop = lj_carry_int(private, plan->stock_may_loop);
	plan->peers = lj_carry_int(private, plan->peers);
	plan->ordered = lj_carry_int(private, plan->ordered);
	plan->page_rows = lj_carry_int(private, plan->page_rows);
	plan->main_is_page = lj_carry_int(private, plan->main_is_page);
	plan->main_is_sorted = lj_carry_int(private, plan->main_is_sorted);
	plan->main_has_effects = lj_carry_int(private, plan->main_has_effects);
	plan->main_writes = lj_carry_int(private, plan->main_writes);
	plan->drains = lj_carry_int(private, plan->drains);
	plan->locking.strength = lj_carry_int(private, plan->locking.strength);
	plan->locking.always = lj_carry_int(private, plan->locking.always);
	plan->locking.forbids_load = lj_carry_int(private, plan->locking.forbids_load);
	plan->size_known = lj_carry_int(private, plan->size_known);
	plan->sifts_load = lj_carry_int(private, plan->sifts_load);
	plan->keys_worth_a_scan = lj_carry_int(private, plan->keys_worth_a_scan);
	plan->derived = lj_carry_int(private, plan->derived);
	plan->main_columns = lj_carry_int(private, plan->main_columns);
	plan->parent = lj_carry_int(private, (int) plan->parent);
	plan->main_table = lj_carry_int(private, (int) plan->main_table);
	plan->main_key_names = lj_carry(private, plan->main_key_names);
	plan->attnos = lj_carry(private, plan->attnos);
	plan->operators = lj_carry(private, plan->operators);
	plan->collations = lj_carry(private, plan->collations);
	plan->match_nulls = lj_carry(private, plan->match_nulls);
	plan->obstacle = lj_carry(private, plan->obstacle);
	plan->leaves = lj_carry(private, plan->leaves);
	plan->key_names = lj_carry(private, plan->key_names);
	plan->forecasts = lj_carry(private, plan->forecasts);
	plan->forecast_params = lj_carry(private, plan->forecast_params);
	plan->keys[0] = lj_carry(exprs, plan->keys[0]);
	plan->keys[1] = lj_carry(exprs, plan->keys[1]);
	plan->join_filter = lj_carry(exprs, plan->join_filter);
	plan->held_filter = lj_carry(exprs, plan->held_filter);
	plan->params = lj_carry(exprs, plan->params);
	plan->arms = carry_arms(plan->arms, private, exprs);
	carry_range(&plan->range, private, exprs);
}

void
lj_plan_write(LjPlan plan, CustomScan *scan)
{
	LjLane private = {list_make1(lj_plan_stamp()), true, 1};
	LjLane exprs = {NIL, true};

	carry_plan(&plan, &private, &exprs);
	scan->custom_private = private.items;
	scan->custom_exprs = exprs.items;
}

LjPlan
lj_plan_read(const CustomScan *scan)
{
	LjPlan plan = {0};

	lj_require_plan_stamp(scan->custom_private);
	carry_plan(&plan, &(LjLane){scan->custom_private, false, 1},
			   &(LjLane){scan->custom_exprs});
	return plan;
}
