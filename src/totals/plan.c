/*
 * plan.c
 *		Carries an LjTotalsPlan in a CustomScan.
 *
 * The planner does not look into it.  The plan below the node has the same parameters,
 * and depends on the same objects.
 */
#include "postgres.h"

#include "compat.h"
#include "join/plan/lane.h"
#include "totals/totals.h"

/* The LjFactTables of all parts. */
List *
lj_tables_of_fact(const LjTotalsPlan *plan)
{
	List *tables = NIL;

	foreach_ptr(const LjFactPart, part, plan->parts)
		tables = list_concat(tables, part->tables);
	return tables;
}

/* A target list. */
List *
lj_make_outputs(List *exprs)
{
	List *outputs = NIL;

	foreach_ptr(Expr, expr, exprs)
		outputs = lappend(outputs,
						  makeTargetEntry(expr, (AttrNumber) (list_length(outputs) + 1),
										  "column", false));
	return outputs;
}

static void
carry_part(LjFactPart *part, LjLane *lane)
{
	part->from = lj_carry(lane, part->from);
	part->outputs = lj_carry(lane, part->outputs);
	part->tables = lj_carry_structs(lane, part->tables, sizeof(LjFactTable));
	foreach_ptr(LjFactTable, table, part->tables)
	{
		table->varno = lj_carry_int(lane, table->varno);
		table->relid = lj_carry_int(lane, (int) table->relid);
		table->user = lj_carry_int(lane, (int) table->user);
		table->sql = lj_carry(lane, table->sql);
		table->attnums = lj_carry(lane, table->attnums);
		table->params = lj_carry(lane, table->params);
		table->filters = lj_carry(lane, table->filters);
	}
}

static void
carry_step(LjStep *step, LjLane *lane)
{
	step->type = lj_carry_int(lane, step->type);
	step->query = lj_carry(lane, step->query);
	step->columns = lj_carry(lane, step->columns);
	step->conditions = lj_carry(lane, step->conditions);
	step->filters = lj_carry(lane, step->filters);
	step->count = lj_carry_int(lane, step->count);
	step->work = lj_carry_int(lane, step->work);
}

static void
carry_plan(LjTotalsPlan *plan, LjLane *lane)
{
	plan->columns = lj_carry(lane, plan->columns);
	plan->groupable = lj_carry(lane, plan->groupable);
	plan->distincts = lj_carry(lane, plan->distincts);
	plan->parts = lj_carry_structs(lane, plan->parts, sizeof(LjFactPart));
	foreach_ptr(LjFactPart, part, plan->parts)
		carry_part(part, lane);
	plan->local_parts = lj_carry(lane, plan->local_parts);
	plan->local_rows = lj_carry_int(lane, plan->local_rows);
	plan->steps = lj_carry_structs(lane, plan->steps, sizeof(LjStep));
	foreach_ptr(LjStep, step, plan->steps)
		carry_step(step, lane);
	plan->grouping = lj_carry(lane, plan->grouping);
	plan->outputs = lj_carry(lane, plan->outputs);
	plan->having = lj_carry(lane, plan->having);
	plan->params = lj_carry(lane, plan->params);
	plan->may_stop = lj_carry_int(lane, plan->may_stop);
	plan->is_in_request = lj_carry_int(lane, plan->is_in_request);
	plan->is_forced = lj_carry_int(lane, plan->is_forced);
}

/* Returns a node's custom_private. */
List *
lj_totals_plan_write(LjTotalsPlan plan)
{
	LjLane lane = {.writing = true};

	carry_plan(&plan, &lane);
	return lane.items;
}

/* The structs are the caller's to change, and the nodes that they point to are not. */
LjTotalsPlan
lj_totals_plan_read(const CustomScan *scan)
{
	LjTotalsPlan plan = {0};

	carry_plan(&plan, &(LjLane){scan->custom_private});
	return plan;
}
