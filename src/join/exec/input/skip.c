/*
 * skip.c
 *		Skips the partitions of the main side that none of the loaded keys belongs to.
 *
 * PostgreSQL prunes by constants and parameters alone.  So the plan of a partition that
 * can have no match is given a routine that returns no rows, until the keys are unloaded.
 * The joins of a chain share those plans; one that unloads may undo the others' skips.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "join/exec/node.h"

/* Routing a key takes about as long as joining so many main rows. */
#define MAIN_ROWS_PER_KEY 8

struct LjSkipper
{
	LjKey *key; /* the join's, with its sides exchanged */
	LjRouter *router;
	List *plans;  /* of the partitions, in the router's order */
	int *owners;  /* of one key */
	bool *needed; /* by partition */
};

/* The plans of the main table's partitions, if the child is nothing but those. */
static List *
list_partition_plans(const LjNode *node, PlanState *child)
{
	AppendState *append = (AppendState *) child;
	MergeAppendState *merge = (MergeAppendState *) child;
	Bitmapset *relids = NULL;
	List *plans = NIL;
	int index;

	if (IsA(child, AppendState) && append->as_nasyncplans == 0)
	{
		relids = ((Append *) child->plan)->apprelids;
		for (int i = 0; i < append->as_nplans; i++)
			plans = lappend(plans, append->appendplans[i]);
	}
	else if (IsA(child, MergeAppendState))
	{
		relids = ((MergeAppend *) child->plan)->apprelids;
		for (int i = 0; i < merge->ms_nplans; i++)
			plans = lappend(plans, merge->mergeplans[i]);
	}
	return bms_get_singleton_member(relids, &index) &&
				   exec_rt_fetch(index, child->state)->relid == node->plan.main_table &&
				   get_rel_relkind(node->plan.main_table) == RELKIND_PARTITIONED_TABLE
			   ? plans
			   : NIL;
}

static LjKey *
exchange_sides(const LjNode *node)
{
	LjKey *key = lj_key_create(node->key->ncolumns);

	for (int i = 0; i < key->ncolumns; i++)
	{
		const LjKeyColumn *column = &node->key->columns[i];
		Oid op = get_commutator(list_nth_oid(node->plan.operators, i));

		if (!lj_key_operator_is_usable(op, column->types[LJ_MAIN]))
			return NULL;
		lj_key_set_column(key, i, op, column->collation, column->types[LJ_MAIN],
						  column->types[LJ_LOOKUP], column->match_nulls);
	}
	return key;
}

/* Without a router, nothing can be skipped. */
static LjSkipper *
create_skipper(const LjNode *node, PlanState *child)
{
	LjSkipper *skipper = palloc0(sizeof(LjSkipper));
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, list_partition_plans(node, child))
	{
		Oid table = lj_only_table_of(lfirst(cell));

		if (!OidIsValid(table))
			continue;
		tables = lappend_oid(tables, table);
		skipper->plans = lappend(skipper->plans, lfirst(cell));
	}
	if (tables == NIL || (skipper->key = exchange_sides(node)) == NULL)
		return skipper;
	skipper->router = lj_router_create(skipper->key, node->plan.main_table,
									   node->plan.main_key_names, tables);
	skipper->owners = palloc(list_length(tables) * sizeof(int));
	skipper->needed = palloc(list_length(tables) * sizeof(bool));
	return skipper;
}

static void
find_needed(LjSkipper *skipper, LjTable *table)
{
	MemoryContext scratch = skipper->key->scratch;
	int unneeded = list_length(skipper->plans);
	MemoryContext old = MemoryContextSwitchTo(scratch);
	Datum values[LJ_MAX_KEY_COLUMNS];
	Datum converted[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];
	uint64 position = 0;
	LjRef group;

	memset(skipper->needed, false, unneeded);
	while (unneeded > 0 && (group = lj_table_next_group(table, &position)) != LJ_NO_ROW)
	{
		lj_row_deform(table->layout, lj_table_resident(table, group),
					  skipper->key->ncolumns, values, nulls);
		if (!lj_key_for_request(skipper->key, values, nulls, converted))
			continue;
		for (int i = lj_route(skipper->router, converted, nulls, skipper->owners);
			 i-- > 0;)
		{
			unneeded -= !skipper->needed[skipper->owners[i]];
			skipper->needed[skipper->owners[i]] = true;
		}
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old);
}

static TupleTableSlot *
no_rows(PlanState *state)
{
	return NULL;
}

/* For a table in memory that holds every row which a main row could match. */
void
lj_skip_partitions(LjNode *node, LjTable *table)
{
	const LjInput *input = lj_chain_key_input(node, NULL);
	const Plan *main = input != NULL ? input->child->plan : NULL;

	Assert(table->pager == NULL);
	if (main == NULL || !(IsA(main, Append) || IsA(main, MergeAppend)) ||
		node->plan.main_key_names == NIL || lj_keeps_unmatched(node) ||
		node->plan.main_has_effects ||
		(double) table->nrows * MAIN_ROWS_PER_KEY > main->plan_rows ||
		lj_chain_may_hide_rows(node))
		return;
	if (node->skipper == NULL)
		node->skipper = create_skipper(node, input->child);
	if (node->skipper->router == NULL)
		return;
	find_needed(node->skipper, table);
	foreach_ptr(PlanState, state, node->skipper->plans)
		if (!node->skipper->needed[foreach_current_index(state)])
			state->ExecProcNode = no_rows;
}

/* Before the table changes. */
void
lj_skip_nothing(LjNode *node)
{
	foreach_ptr(PlanState, plan, node->skipper != NULL ? node->skipper->plans : NIL)
		if (plan->ExecProcNode == no_rows)
			ExecSetExecProcNode(plan, plan->ExecProcNodeReal);
}
