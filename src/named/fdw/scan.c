/*
 * scan.c
 *		Runs a scan of a named lookup: a listing, or probes for one key or several.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/rel.h"

#include "named/fdw/fdw.h"
#include "named/fdw/key_set.h"
#include "named/scan/snapshot.h"
#include "named/sql/arguments.h"
#include "safety/expression.h"
#include "shared/stamp.h"

typedef struct LookupScan
{
	LjSnapshot *snap;
	LjShape *shape;
	bool started;

	List *expressions; /* of the probe's arguments */
	LjArguments *arguments;
	NullableDatum values[LJ_MAX_KEY_COLUMNS];
	ExprContext *econtext; /* its memory lasts from one rescan to the next */
	LjProbe probe;
	ExprState *repeatable_filter; /* the filter, unless it must run once for a row */

	/* For a scan that a join drives. */
	List *driven; /* the key columns that it supplies */
	const Datum *driven_values;
	const bool *driven_nulls;
	LjArguments *with_point; /* made when first needed */

	/* For a scan of several keys: those of its clauses, or of the source's first rows. */
	LjKeySet *key_set;
	LjKeyList *keys;
	int first_rows; /* to try before a listing */
	bool sampling;	/* is a listing to follow the keys? */
	bool sampled;	/* has it begun, and is it to leave those out? */
} LookupScan;

static LjArguments *
prepare_arguments(LookupScan *scan, List *expressions)
{
	Oid types[LJ_MAX_KEY_COLUMNS];

	for (int i = 0; i < list_length(expressions); i++)
		types[i] = exprType(list_nth(expressions, i));
	return lj_arguments_create(scan->shape, types, list_length(expressions));
}

static bool
has_exec_param(Node *node, void *context)
{
	if (node == NULL)
		return false;
	return (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC) ||
		   expression_tree_walker(node, has_exec_param, context);
}

/* For a scan whose keys no rescan can change. */
static bool
list_keys(void *arg, LjKeyList *keys)
{
	LookupScan *scan = arg;

	if (scan->keys != NULL)
		lj_key_list_add_all(keys, scan->keys);
	else
		lj_key_list_add(keys, &scan->probe);
	return true;
}

static void
prepare_keys(LookupScan *scan, const ForeignScan *plan)
{
	List *arrays = list_nth(plan->fdw_private, LJ_SCAN_ARRAYS);
	int narms = intVal(list_nth(plan->fdw_private, LJ_SCAN_ARMS));

	if (arrays != NIL || narms > 1)
		scan->key_set = lj_key_set_create(scan->shape, scan->expressions, arrays, narms);
	else
		scan->arguments = prepare_arguments(scan, plan->fdw_exprs);
	if (plan->fdw_exprs == NIL && lj_snapshot_can_sample(scan->snap))
		scan->first_rows = intVal(list_nth(plan->fdw_private, LJ_SCAN_FIRST_ROWS));
	if (scan->key_set == NULL && scan->first_rows == 0)
		return;
	scan->keys = lj_key_list_create(scan->shape);
	scan->snap->access.coming = (LjKeyStream){lj_key_list_each_coming, scan->keys};
}

static void
begin_scan(ForeignScanState *node, int flags)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	EState *estate = node->ss.ps.state;
	LookupScan *scan;

	lj_require_plan_stamp(plan->fdw_private);
	if (flags & EXEC_FLAG_EXPLAIN_ONLY)
		return;
	node->fdw_state = scan = palloc0(sizeof(LookupScan));
	scan->snap =
		lj_snapshot_open(RelationGetRelid(node->ss.ss_currentRelation), estate,
						 ExecRelationIsTargetRelation(estate, plan->scan.scanrelid));
	scan->shape = &scan->snap->access.lookup->shape;
	scan->driven = list_nth(plan->fdw_private, LJ_SCAN_DRIVEN);
	scan->expressions = ExecInitExprList(plan->fdw_exprs, &node->ss.ps);
	prepare_keys(scan, plan);
	scan->econtext = CreateExprContext(estate);
	scan->probe.ask = lj_snapshot_question(scan->snap);
	if (scan->snap->access.to_modify && lj_may_repeat_elsewhere(plan->scan.plan.qual))
		scan->repeatable_filter = node->ss.ps.qual;
	if (plan->fdw_exprs != NIL && !has_exec_param((Node *) plan->fdw_exprs, NULL))
	{
		scan->snap->list_keys = list_keys;
		scan->snap->list_keys_arg = scan;
	}
}

static inline void
take_driven(const LookupScan *scan, const Datum *values, const bool *nulls,
			NullableDatum *arguments)
{
	for (int i = 0; i < list_length(scan->driven); i++)
		arguments[list_nth_int(scan->driven, i)] = (NullableDatum){values[i], nulls[i]};
}

static inline void
find_rows(LookupScan *scan)
{
	if (scan->snap->store == NULL)
		lj_snapshot_guard(scan->snap);
	lj_snapshot_find(scan->snap, &scan->probe);
}

static void
start_probe(LookupScan *scan)
{
	ListCell *cell;

	foreach(cell, scan->expressions)
	{
		NullableDatum *value = &scan->values[foreach_current_index(cell)];

		value->value = ExecEvalExpr(lfirst(cell), scan->econtext, &value->isnull);
	}
	take_driven(scan, scan->driven_values, scan->driven_nulls, scan->values);
	if (!lj_arguments_for_join(scan->arguments, scan->values, &scan->probe))
	{
		lj_snapshot_find_nothing(scan->snap);
		return;
	}
	if (scan->snap->probes_at_point)
		scan->probe.point = scan->snap->find_point(scan->snap->find_point_arg);
	find_rows(scan);
}

/*
 * A listing that may stop early first probes for the keys of the source's first rows.  A
 * rescan does not, since all rows may be needed in the end.
 */
static void
start_listing(LookupScan *scan)
{
	int rows = scan->first_rows;

	scan->first_rows = 0;
	scan->sampling = rows > 0 && lj_snapshot_sample(scan->snap, rows, scan->keys);
	if (scan->sampling)
		return;
	if (scan->keys != NULL)
		lj_key_list_reset(scan->keys);
	lj_snapshot_list(scan->snap);
}

static void
start_scan(LookupScan *scan)
{
	MemoryContext old;

	ResetExprContext(scan->econtext);
	old = MemoryContextSwitchTo(scan->econtext->ecxt_per_tuple_memory);
	scan->sampled = false;
	if (scan->key_set == NULL && scan->expressions != NIL)
		start_probe(scan);
	else if (scan->key_set != NULL &&
			 lj_key_set_collect(scan->key_set, scan->econtext, &scan->probe, scan->keys))
		lj_snapshot_clear(scan->snap);
	else
		start_listing(scan);
	scan->started = true;
	MemoryContextSwitchTo(old);
}

static const LjRow *
next_unsampled(LookupScan *scan)
{
	const LjRow *row;

	if (scan->sampling)
		lj_snapshot_list(scan->snap);
	scan->sampling = false;
	scan->sampled = true;
	while ((row = lj_snapshot_next(scan->snap)) != NULL &&
		   lj_key_list_has(scan->keys, scan->snap->layout, row))
		CHECK_FOR_INTERRUPTS();
	return row;
}

static const LjRow *
next_row(LookupScan *scan)
{
	const LjRow *row;

	if (unlikely(scan->sampled))
		return next_unsampled(scan);
	while ((row = lj_snapshot_next(scan->snap)) == NULL && scan->keys != NULL &&
		   lj_key_list_next(scan->keys, &scan->probe))
		find_rows(scan);
	return row == NULL && scan->sampling ? next_unsampled(scan) : row;
}

/* The planner takes a key column to equal what it was compared with, so it must. */
static void
show_asked_key(const LookupScan *scan, const LjLayout *layout, const LjRow *row,
			   TupleTableSlot *slot)
{
	const LjDefinition *definition = &scan->shape->definition;

	for (int i = 0; i < definition->nkeys; i++)
	{
		slot->tts_values[definition->attribute_of[i] - 1] = lj_row_value(layout, row, i);
		slot->tts_isnull[definition->attribute_of[i] - 1] = false;
	}
}

static inline TupleTableSlot *
store_row(const LookupScan *scan, const LjLayout *layout, const LjRow *row,
		  TupleTableSlot *slot)
{
	ExecClearTuple(slot);
	if (row == NULL)
		return slot;
	lj_shape_to_attributes(scan->shape, layout, row, slot->tts_values, slot->tts_isnull);
	if (unlikely(lj_options_trust_rows(&scan->shape->definition.options)))
		show_asked_key(scan, layout, row, slot);
	lj_id_to_tid(scan->snap->row_id, &slot->tts_tid);
	return ExecStoreVirtualTuple(slot);
}

/*
 * UPDATE and DELETE lock only the source's rows that pass the filter.  The executor then
 * applies it again to their newest versions, as it does for a table.
 */
static TupleTableSlot *
next_locked(ForeignScanState *node, LookupScan *scan)
{
	ExprContext *econtext = node->ss.ps.ps_ExprContext;
	TupleTableSlot *slot = econtext->ecxt_scantuple = node->ss.ss_ScanTupleSlot;
	const LjLayout *layout;
	const LjRow *row;

	while ((row = next_row(scan)) != NULL)
	{
		store_row(scan, scan->snap->layout, row, slot);
		if (ExecQualAndReset(scan->repeatable_filter, econtext) &&
			(row = lj_snapshot_lock(scan->snap, row, &layout)) != NULL)
			return store_row(scan, layout, row, slot);
	}
	return ExecClearTuple(slot);
}

static TupleTableSlot *
iterate_scan(ForeignScanState *node)
{
	LookupScan *scan = node->fdw_state;
	const LjRow *row;

	if (!scan->started)
		start_scan(scan);
	if (scan->snap->access.to_modify)
		return next_locked(node, scan);
	row = next_row(scan);
	return store_row(scan, scan->snap->layout, row, node->ss.ss_ScanTupleSlot);
}

static void
rescan(ForeignScanState *node)
{
	((LookupScan *) node->fdw_state)->started = false;
}

static void
end_scan(ForeignScanState *node)
{
	if (node->fdw_state != NULL)
		lj_snapshot_close(((LookupScan *) node->fdw_state)->snap);
}

static void
explain_scan(ForeignScanState *node, ExplainState *es)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	int narms = intVal(list_nth(plan->fdw_private, LJ_SCAN_ARMS));
	LjDefinition definition;

	lj_define(node->ss.ss_currentRelation, &definition);
	ExplainPropertyText("Lookup Mode", lj_options_mode_name(&definition.options), es);
	if (plan->fdw_exprs != NIL)
		ExplainPropertyText(
			"Lookup Key",
			lj_describe_columns(&definition, NULL, list_length(plan->fdw_exprs) / narms),
			es);
}

void
lj_set_scan_callbacks(FdwRoutine *routine)
{
	routine->BeginForeignScan = begin_scan;
	routine->IterateForeignScan = iterate_scan;
	routine->ReScanForeignScan = rescan;
	routine->EndForeignScan = end_scan;
	routine->ExplainForeignScan = explain_scan;
}

static inline LookupScan *
scan_of(PlanState *state)
{
	return ((ForeignScanState *) state)->fdw_state;
}

bool
lj_scan_is_driven(PlanState *state)
{
	return IsA(state, ForeignScanState) &&
		   ((ForeignScanState *) state)->fdwroutine->BeginForeignScan == begin_scan &&
		   list_nth(((ForeignScan *) state->plan)->fdw_private, LJ_SCAN_DRIVEN) != NIL;
}

LjMode
lj_scan_declared_mode(PlanState *state)
{
	LjDefinition definition;

	lj_define(((ScanState *) state)->ss_currentRelation, &definition);
	return definition.options.mode;
}

/* NULL under a plain EXPLAIN. */
LjSnapshot *
lj_scan_snapshot(PlanState *state)
{
	return scan_of(state) != NULL ? scan_of(state)->snap : NULL;
}

/* Starts the scan again for a key, which must last until its rows have been read. */
void
lj_scan_drive(PlanState *state, const Datum *values, const bool *nulls)
{
	scan_of(state)->driven_values = values;
	scan_of(state)->driven_nulls = nulls;
	ExecReScan(state);
}

/* During a probe, makes the one for another key.  False if nothing can match it. */
bool
lj_scan_make_probe(PlanState *state, const Datum *values, const bool *nulls,
				   LjProbe *probe)
{
	LookupScan *scan = scan_of(state);

	take_driven(scan, values, nulls, scan->values);
	return lj_arguments_for_join(scan->arguments, scan->values, probe);
}

/* The point that a join's conditions bound.  The lookup is relation "relid". */
Expr *
lj_scan_find_point(PlanState *state, Index relid, List *conditions)
{
	LookupScan *scan = scan_of(state);
	LjClauseScope scope = {NULL, relid, &scan->shape->definition};
	List *clauses = NIL;
	ListCell *cell;

	if (list_length(scan->expressions) > scope.definition->nkeys)
		return NULL;
	foreach(cell, conditions)
	{
		RestrictInfo *clause = makeNode(RestrictInfo);

		clause->clause = lfirst(cell);
		clauses = lappend(clauses, clause);
	}
	return lj_find_point(&scope, clauses);
}

/* During a probe, makes a point of that expression's value.  NULL if it has none. */
const LjPoint *
lj_scan_make_point(PlanState *state, Expr *expression, NullableDatum value)
{
	LookupScan *scan = scan_of(state);
	LjProbe probe;

	if (scan->with_point == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(state->state->es_query_cxt);
		List *expressions = list_copy(((ForeignScan *) state->plan)->fdw_exprs);

		scan->with_point = prepare_arguments(scan, lappend(expressions, expression));
		MemoryContextSwitchTo(old);
	}
	scan->values[scan->shape->definition.nkeys] = value;
	lj_arguments_for_join(scan->with_point, scan->values, &probe);
	return probe.point;
}

/* The lookup's table, if the rows of a supplied key are just its group there; or NULL. */
LjTable *
lj_scan_plain_table(PlanState *state)
{
	LookupScan *scan = scan_of(state);

	if (state->qual != NULL ||
		list_length(scan->driven) != scan->shape->definition.nidentity ||
		!lj_arguments_are_plain(scan->arguments))
		return NULL;
	return lj_snapshot_plain_table(scan->snap);
}

/* The stored column that one of the scan's outputs is, both from 0; or -1. */
int
lj_scan_stored_column(PlanState *state, int output)
{
	Var *var = (Var *) list_nth_node(TargetEntry, state->plan->targetlist, output)->expr;

	return IsA(var, Var) && var->varattno > 0
			   ? scan_of(state)->shape->definition.column_of[var->varattno - 1]
			   : -1;
}
