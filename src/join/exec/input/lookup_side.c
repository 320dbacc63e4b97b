/*
 * lookup_side.c
 *		The node's lookup side: its source, and the ways to read all of it.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "join/exec/node.h"
#include "safety/statement.h"
#include "source/source.h"

/* How many values are taken from a heap page at a time. */
#define PAGE_VALUES 512

/* Preserved rows may take this part of the free memory, so their table fits too. */
#define PRESERVED_SHARE 0.4

/* A cursor may be fetched by another user than opened it. */
static bool
pin_user(Node *node, void *context)
{
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, pin_user, context);
	lj_pin_user((Query *) node);
	return query_tree_walker((Query *) node, pin_user, context, 0);
}

/* Cuts a planned leaf down to the columns that our rows have, and fixes its user. */
static Query *
fit_leaf(const LjInput *input, Query *planned)
{
	Query *query = copyObject(planned);
	List *outputs = query->targetList;

	query->targetList = NIL;
	for (int i = 0; i < input->ncolumns; i++)
	{
		TargetEntry *output = list_nth(
			outputs, i < input->nkeys ? i : input->nkeys + input->scan_columns[i]);

		output->resno = (AttrNumber) (i + 1);
		query->targetList = lappend(query->targetList, output);
	}
	foreach_ptr(TargetEntry, output, outputs)
		if (output->resjunk)
		{
			output->resno = (AttrNumber) (list_length(query->targetList) + 1);
			query->targetList = lappend(query->targetList, output);
		}
	pin_user((Node *) query, NULL);
	return query;
}

/* The expressions that a planned leaf has for the dimensions. */
static List *
list_tested(const LjPlan *plan, const Query *planned)
{
	List *outputs = get_tlist_exprs(planned->targetList, false);
	const LjDimension *last = plan->dimensions != NIL ? llast(plan->dimensions) : NULL;

	return last == NULL
			   ? NIL
			   : list_copy_tail(outputs, list_length(outputs) - last->first_column -
											 list_length(last->operators));
}

/* In a recheck, only the child knows the rows. */
static List *
planned_leaves(const LjNode *node)
{
	return lj_node_estate(node)->es_epq_active ? NIL : node->plan.leaves;
}

/* Might PostgreSQL's own plan for all of the side read far less than a request would? */
static bool
loads_by_plan(const LjNode *node)
{
	return node->plan.derived || node->plan.held_filter != NIL;
}

/*
 * Returns the flags to start the child with.  Through postgres_fdw a request loads faster
 * than the child would, since it fetches as many rows at a time as is safe.  The child is
 * then only for show, and must not connect to shards that may never be needed.
 */
int
lj_side_child_flags(LjNode *node, int eflags)
{
	bool others = false;
	ListCell *cell;

	foreach(cell, loads_by_plan(node) || node->plan.is_scan ? NIL : planned_leaves(node))
	{
		const LjWrapper *wrapper = lj_wrapper_of(lj_leaf_table(lfirst(cell)));

		node->side.loads_by_request |= wrapper->open_plans || node->plan.narrows;
		others |= !wrapper->open_plans && wrapper != lj_local_table;
	}
	if (node->side.loads_by_request && !others)
		eflags |= EXEC_FLAG_EXPLAIN_ONLY;
	return eflags & ~EXEC_FLAG_REWIND;
}

static bool
passes_held_filter(void *arg, Datum *values, bool *nulls)
{
	LjNode *node = arg;
	TupleTableSlot *scan = node->side.held_context->ecxt_scantuple;

	for (int i = 0; i < node->side.nheld_inputs; i++)
	{
		scan->tts_values[node->side.held_inputs[i].to] =
			values[node->side.held_inputs[i].from];
		scan->tts_isnull[node->side.held_inputs[i].to] =
			nulls[node->side.held_inputs[i].from];
	}
	return ExecQualAndReset(node->side.held_filter, node->side.held_context);
}

static List *
list_tables(const EState *estate)
{
	List *tables = NIL;

	foreach_ptr(RangeTblEntry, rte, estate->es_range_table)
		tables = lappend_oid(tables, rte->relid);
	return tables;
}

/* Does the key alone decide whether a main row has a match, and is that all we need? */
static bool
needs_one_row_of_a_key(const LjNode *node)
{
	bool enough = lj_needs_any_match(node) && node->plan.join_filter == NIL &&
				  node->plan.held_filter == NIL &&
				  node->plan.locking.strength == LCS_NONE;

	foreach_ptr(LjArm, arm, node->plan.arms)
		enough &= arm->is_exact;
	return enough;
}

/* Makes the source, if the plan has one. */
void
lj_side_init(LjNode *node)
{
	const LjInput *input = &node->sides[LJ_LOOKUP];
	ListCell *cell;

	if (planned_leaves(node) == NIL)
		return;
	node->source = lj_source_create(node->key, input->layout, &node->report.stats);
	node->source->any_order = true;
	node->source->locking = node->plan.locking;
	node->source->load_plan = loads_by_plan(node) ? input->child : NULL;
	node->source->accepts = node->side.held_filter ? passes_held_filter : NULL;
	node->source->accepts_arg = node;
	if (node->plan.derived)
	{
		node->source->tables = list_tables(lj_node_estate(node));
		node->source->may_load = lj_node_may_load(node);
		node->source->hides_rows = lj_may_hide_rows(lj_node_estate(node));
	}
	foreach(cell, node->plan.derived ? node->plan.leaves : lj_surviving_leaves(node))
		lj_source_add_table(node->source, fit_leaf(input, lfirst(cell)),
							node->plan.derived)
			->tested = list_tested(&node->plan, lfirst(cell));
	node->source->first_rows = node->source->foreign && needs_one_row_of_a_key(node);
	if (OidIsValid(node->plan.parent) && node->plan.start_mode != LJ_MODE_ONCE)
		lj_source_route(node->source, node->plan.parent, node->plan.key_names);
	node->side.params = ExecInitExprList(node->plan.params, &node->state.ss.ps);
}

/* For a node whose statement is running. */
void
lj_side_start_narrowing(LjNode *node)
{
	const LjPlan *plan = &node->plan;
	const Plan *child = node->sides[LJ_LOOKUP].child->plan;

	if (node->source->narrowing != NULL)
		return;
	node->source->narrowing = palloc(sizeof(LjNarrowing));
	*node->source->narrowing = (LjNarrowing){
		plan->dimensions,
		list_tables(lj_node_estate(node)),
		.is_forced = plan->asked_mode != LJ_MODE_AUTO,
		.stock_reads_all = !plan->stock_may_loop &&
						   !lj_reading_may_stop(plan->main_reading, lj_node_estate(node)),
		.is_unsteady = !lj_reading_may_be_early(plan->narrowing, lj_node_estate(node)),
		.is_suspendable = lj_statement_pace(lj_node_estate(node)) == LJ_PACE_SUSPENDABLE,
		.params_vary = plan->correlated,
		.is_scan = plan->is_scan,
		.runs_init_plans = plan->runs_init_plans,
		.hides_rows = lj_may_hide_rows(lj_node_estate(node)),
		.peers = plan->peers,
		.passing_rows = plan->size_known ? child->plan_rows : 0,
		.scanned_rows = plan->size_known
							? Max(child->plan_rows, lj_rows_for_cost(child->total_cost -
																	 child->startup_cost))
							: LJ_UNKNOWN_ROWS};
	foreach_ptr(LjDimension, dimension, plan->dimensions)
	{
		dimension->leaves = copyObject(dimension->leaves);
		pin_user((Node *) dimension->leaves, NULL);
	}
}

void
lj_side_drop_preserved(LjNode *node)
{
	lj_stash_destroy(&node->side.preserved);
	node->side.preserved_by_key = false;
}

static void
read_child(LjNode *node, LjInput *input, bool *was_read, LjConsumer consume, void *arg)
{
	Size stride = input->ncolumns;
	int most = lj_input_has_pages(input) ? PAGE_VALUES / Max(input->ncolumns, 1) + 1 : 1;
	LjRows rows = {palloc(most * stride * sizeof(Datum)),
				   memset(palloc(most * stride), true, stride), most};
	bool more = true;
	int count;

	/* A child whose parameters have changed restarts by itself. */
	if (*was_read && input->child->chgParam == NULL)
		ExecReScan(input->child);
	*was_read = true;
	node->report.stats.requests++;
	while (more && (count = lj_input_read_many(input, rows)) > 0)
		for (Size i = 0; more && i < count; i++)
		{
			Datum *values = &rows.values[i * stride];
			bool *nulls = &rows.nulls[i * stride];

			lj_heap_prefetch();
			node->report.stats.rows_fetched++;
			more = node->key->alternatives
					   ? lj_key_each_variant(node->key, PG_UINT32_MAX, values, nulls,
											 consume, arg)
					   : consume(arg, values, nulls);
		}
	pfree(rows.values);
	pfree(rows.nulls);
}

/* Counts a load, and shows it until the wait is ended. */
void
lj_side_begin_load(LjNode *node, LjWait *wait, LjProgress *progress, double total)
{
	node->report.loads++;
	lj_wait_begin(wait);
	lj_progress_start(progress, node->queue.progress.subject, LJ_PHASE_LOADING, total);
}

/* An LjProducer.  The partial child has the same output as the whole one. */
void
lj_side_read_share(void *arg, LjConsumer consume, void *consume_arg)
{
	LjNode *node = arg;
	LjInput input = node->sides[LJ_LOOKUP];
	LjLoad load = {consume, consume_arg};
	LjWait wait;

	input.child = list_nth(node->state.custom_ps, LJ_PARTIAL_CHILD);
	lj_input_find_pages(&input);
	lj_side_begin_load(node, &wait, &load.progress, 0);
	read_child(node, &input, &node->side.share_was_read, lj_load_row, &load);
	lj_wait_end(&wait);
}

/* Loads every row of the lookup side that the join may need. */
void
lj_side_load(LjNode *node, LjLoad *load)
{
	LjLookup *lookup = &node->by_key.lookup;
	Snapshot snapshot = lj_node_estate(node)->es_snapshot;
	Datum *values;
	bool *nulls;

	if (node->side.preserved)
	{
		while (lj_stash_next(node->side.preserved, &values, &nulls))
			if (node->side.held_filter == NULL || passes_held_filter(node, values, nulls))
				lj_load_row(load, values, nulls);
	}
	else if (lookup->has_kept_all)
	{
		while (lj_stash_next(lookup->kept, &values, &nulls))
			lj_load_row(load, values, nulls);
	}
	else if (node->side.loads_by_request)
	{
		lj_params_bind(node);
		if (lookup->kept != NULL)
			lj_load_rest(node->source, snapshot, lookup->kept, load);
		else
			lj_load_all(node->source, snapshot, load);
	}
	else
		read_child(node, &node->sides[LJ_LOOKUP], &node->side.child_was_read, lj_load_row,
				   load);
	lj_stash_destroy(&lookup->kept);
	lookup->has_kept_all = false;
}

static bool
preserve_row(void *preserved, Datum *values, bool *nulls)
{
	lj_stash_add(preserved, values, nulls);
	return true;
}

/* A nested loop might need no more than a few keys, however many the main rows are. */
static bool
source_is_within(LjNode *node, double rows)
{
	if ((node->plan.stock_may_loop && !node->run.may_stop) ||
		node->plan.locking.forbids_load)
		return false;
	return lj_auto_is_within(node->source, lj_node_estate(node)->es_snapshot, rows);
}

static void
fill_preserved(LjNode *node, LjStash *keys)
{
	Snapshot snapshot = lj_node_estate(node)->es_snapshot;
	LjLoad load = {preserve_row, node->side.preserved = lj_node_stash(node, LJ_LOOKUP)};
	LjWait wait;

	node->side.preserved->memory.limit =
		Max(node->side.preserved->memory.limit,
			(Size) (PRESERVED_SHARE * (double) lj_memory_room(&node->memory)));
	lj_wait_begin(&wait);
	lj_progress_start(&load.progress, node->queue.progress.subject, LJ_PHASE_LOADING, 0);
	if (keys != NULL)
		lj_prune_unowned(node, keys);
	node->side.preserved_by_key =
		keys != NULL && lj_fetch_and_pass(node->source, snapshot, keys,
										  lj_node_may_load(node), lj_load_row, &load);
	node->side.for_one_scan |= node->side.preserved_by_key;
	if (node->side.preserved_by_key)
	{
		lj_wait_end(&wait);
		return;
	}
	lj_stash_reset(node->side.preserved);
	if (keys != NULL && keys->table->pager == NULL && lj_stash_count_keys(keys) > 0 &&
		keys->table->pager == NULL)
	{
		load.keys = keys->table;
		node->side.for_one_scan = true;
	}
	lj_load_all(node->source, snapshot, &load);
	lj_wait_end(&wait);
}

/*
 * Copies what the join still needs of the lookup side.  This runs inside another
 * statement, at any point of the node's work, so it touches none of that: the node turns
 * to once before its next request.  If the copy fails, so does that statement.
 */
void
lj_side_preserve(LjNode *node)
{
	LjConsumer accepts = node->source->accepts;
	LjStash *keys;

	Assert(node->source->foreign);
	if (node->side.preserved || node->phase == LJ_NODE_BROKEN ||
		lj_params_may_dangle(node))
		return;
	lj_params_bind(node);
	keys = lj_drain_main_side(node, source_is_within);
	if (node->side.preserved)
		return; /* by a write that the main side has made */
	PG_TRY();
	{
		node->source->accepts = NULL;
		fill_preserved(node, keys);
		node->source->accepts = accepts;
	}
	PG_CATCH();
	{
		node->source->accepts = accepts;
		lj_side_drop_preserved(node);
		PG_RE_THROW();
	}
	PG_END_TRY();
}
