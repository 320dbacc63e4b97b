/*
 * add_up.c
 *		Decides whether a join adds up its rows, and finds the group of each.
 *
 * The groups that it knows are a cache, by the bytes of their keys.  A row of any other
 * group costs more than it would without that.  So it is paid for out of a credit, which
 * the rows that are added up earn, and more slowly those that are not even looked at.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "nodes/nodeFuncs.h"

#include "join/exec/output/adding.h"
#include "safety/statement.h"
#include "store/hash_index.h"

/* Beside so many rows of a scan, it costs next to nothing to get ready. */
#define LEAST_ROWS 4096

/* In units of the credit, which are about a nanosecond. */
#define SEARCH_PRICE 6
#define ADDED_ROW_GAIN 26
#define RETURNED_ROW_PRICE 128
#define RETURNED_ROW_PRICE_PER_STATE 8
#define LEAST_CREDIT 4096

/* A row that is not looked at earns 1, or more if the planner expects large groups. */
#define LARGE_GROUP_ROWS 64
#define LARGE_GROUP_ALLOWANCE 4

typedef struct LjAdder
{
	LjAdding adding;
	MemoryContext context;
	LjMode mode;	   /* of the join, when this was made */
	List *transitions; /* NIL if the rows are added one by one */
	int64 credit;
	int allowance; /* for a row that is not looked at */

	/* A key's row ends with its states, which are NULL if the Agg node has spilled it. */
	int nkeys;
	LjTable *known;
	AggStatePerGroup keyless; /* of the only group, or of NULL as the only key column */
	bool awaits_states;		  /* of the row that was returned last? */
	LjRef newest;			  /* that row's key, unless it is keyless */

	/* The rows that are being added up. */
	LjRows rows;
	int position;
	Datum *keys;
	bool *key_nulls;
	AggStatePerGroup groups[LJ_PROBE_BATCH];
	uint16 places[LJ_PROBE_BATCH]; /* 0, 1, 2 and so on */
} LjAdder;

/* Stands for the states of a group without aggregates. */
static AggStatePerGroupData no_states;

static bool
has_one_state_per_group(const Agg *plan)
{
	return (plan->aggstrategy == AGG_PLAIN || plan->aggstrategy == AGG_HASHED) &&
		   plan->groupingSets == NIL && plan->chain == NIL &&
		   !DO_AGGSPLIT_COMBINE(plan->aggsplit) && plan->numCols <= LJ_MAX_KEY_COLUMNS;
}

static bool
introduce_parents(PlanState *state, PlanState *parent)
{
	if (lj_plan_is(state->plan, LJ_NODE_NAME))
	{
		LjAddUp *add_up = &((LjNode *) state)->output.add_up;

		if (!add_up->knows_parent && parent != NULL && IsA(parent, AggState) &&
			outerPlanState(parent) == state &&
			has_one_state_per_group((Agg *) parent->plan))
			add_up->agg = (AggState *) parent;
		add_up->knows_parent = true;
	}
	return planstate_tree_walker(state, introduce_parents, state);
}

/* A node has no pointer to its parent.  One walk serves all of a statement's joins. */
static void
find_parent(LjNode *node)
{
	for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
		if (run->query->estate == lj_node_estate(node))
			introduce_parents(run->query->planstate, NULL);
	node->output.add_up.knows_parent = true;
}

/* Values with the same bytes are in one group, whatever else their type finds equal. */
static LjKey *
create_key(const LjAdding *adding)
{
	const Agg *plan = (Agg *) adding->agg->ss.ps.plan;
	TupleDesc columns = adding->node->output.target->tts_tupleDescriptor;
	LjKey *key = lj_key_create(plan->numCols);

	for (int i = 0; i < plan->numCols; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, plan->grpColIdx[i] - 1);
		Oid equality = column->attbyval		  ? Int4EqualOperator
					   : column->attlen == -1 ? ByteaEqualOperator
											  : plan->grpOperators[i];

		if (!lj_key_operator_is_usable(equality, column->atttypid))
			return NULL;
		lj_key_set_column(key, i, equality, plan->grpCollations[i], column->atttypid,
						  column->atttypid, plan->numCols > 1);
	}
	return key;
}

/* Returns false if there is nothing to gain. */
static bool
prepare(LjAdder *adder)
{
	LjAdding *adding = &adder->adding;
	Size nvalues = (Size) adding->node->output.room.count * adder->nkeys + 1;
	LjKey *key;

	for (int i = 0; i < LJ_PROBE_BATCH; i++)
		adder->places[i] = i;
	adder->transitions = lj_transitions_create(adding);
	if (adder->nkeys == 0)
		return adder->transitions != NIL;
	if ((key = create_key(adding)) == NULL)
		return false;
	adder->known = lj_table_create(&adding->memory, key, LJ_MAIN,
								   lj_key_layout(key, LJ_MAIN, 1, INTERNALOID));
	adder->keys = palloc0(nvalues * sizeof(Datum));
	adder->key_nulls = palloc0(nvalues);
	return true;
}

/* A table that lasts has no use for the rest of its memory. */
static void
start(LjNode *node)
{
	LjAddUp *add_up = &node->output.add_up;
	const Agg *plan = (Agg *) add_up->agg->ss.ps.plan;
	MemoryContext context = AllocSetContextCreate(
		lj_node_estate(node)->es_query_cxt, "lookupjoin adder", ALLOCSET_SMALL_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjAdder *adder = palloc0(sizeof(LjAdder));
	LjMemory *lender = node->probed.lasts ? &node->memory : &node->queue.memory;
	bool is_useful;

	adder->adding =
		(LjAdding){node, add_up->agg, add_up->agg->tmpcontext->ecxt_per_tuple_memory,
				   .lender = lender};
	lj_memory_init(&adder->adding.memory, lender->context, 0, false);
	adder->context = context;
	adder->mode = node->mode;
	adder->credit = lj_totals_mode == LJ_TOTALS_ALWAYS ? PG_INT64_MAX / 2 : LEAST_CREDIT;
	adder->nkeys = plan->numCols;
	adder->allowance =
		node->state.ss.ps.plan->plan_rows >= LARGE_GROUP_ROWS * (double) plan->numGroups
			? LARGE_GROUP_ALLOWANCE
			: 1;
	is_useful = prepare(adder);
	MemoryContextSwitchTo(old);
	add_up->adder = adder;
	if (is_useful)
		ereport(DEBUG2, (errmsg_internal("lookup join adds up its rows")));
	else
	{
		lj_add_up_forget(node);
		add_up->agg = NULL;
	}
}

/* Call it before another scan, for which the Agg node has new groups. */
void
lj_add_up_forget(LjNode *node)
{
	LjAddUp *add_up = &node->output.add_up;

	if (add_up->adder != NULL)
	{
		MemoryContextDelete(add_up->adder->adding.memory.context);
		MemoryContextDelete(add_up->adder->context);
	}
	*add_up = (LjAddUp){add_up->knows_parent, add_up->agg};
}

static inline bool
is_keyless(const LjAdder *adder, int place)
{
	return adder->nkeys == 0 || (adder->nkeys == 1 && adder->key_nulls[place]);
}

static inline AggStatePerGroup
states_of(const LjAdder *adder, LjRef ref)
{
	const LjTable *known = adder->known;

	return ref == LJ_NO_ROW
			   ? NULL
			   : (AggStatePerGroup) DatumGetPointer(lj_row_value(
					 known->layout, lj_table_resident(known, ref), adder->nkeys));
}

static void
find_groups(LjAdder *adder)
{
	const Agg *plan = (Agg *) adder->adding.agg->ss.ps.plan;
	Size stride = adder->adding.node->output.ncolumns;
	Size nkeys = adder->nkeys;
	LjRows rows = adder->rows;
	LjRef refs[LJ_PROBE_BATCH];

	for (Size key = 0; key < nkeys; key++)
		for (Size i = 0, at = plan->grpColIdx[key] - 1; i < rows.count; i++, at += stride)
		{
			adder->keys[i * nkeys + key] = rows.values[at];
			adder->key_nulls[i * nkeys + key] = rows.nulls[at];
		}
	lj_table_find_many(adder->known, adder->keys, adder->key_nulls, (int) nkeys,
					   rows.count, refs);
	for (int i = 0; i < rows.count; i++)
	{
		adder->groups[i] =
			is_keyless(adder, i) ? adder->keyless : states_of(adder, refs[i]);
		lj_heap_prefetch_slowly(i);
	}
	adder->credit -= (int64) SEARCH_PRICE * rows.count;
}

/* For the rows that have just been gathered.  It may take them out of output.left. */
void
lj_add_up_offer(LjNode *node)
{
	LjAddUp *add_up = &node->output.add_up;
	LjRows *rows = &node->output.left;
	LjAdder *adder;

	/* A join that turns to once has another table, and divides its memory anew. */
	if (add_up->adder != NULL && add_up->adder->mode != node->mode)
		lj_add_up_forget(node);
	add_up->rows += rows->count;
	if (add_up->adder == NULL && lj_totals_mode != LJ_TOTALS_OFF &&
		(add_up->rows > LEAST_ROWS || lj_totals_mode == LJ_TOTALS_ALWAYS))
	{
		if (!add_up->knows_parent)
			find_parent(node);
		if (add_up->agg != NULL)
			start(node);
	}
	if ((adder = add_up->adder) == NULL || rows->count == 0)
		return;
	if (adder->credit < LEAST_CREDIT)
	{
		adder->credit += (int64) adder->allowance * rows->count;
		return;
	}
	adder->rows = *rows;
	adder->position = rows->count = 0;
	add_up->has_rows = true;
	if (adder->nkeys > 0)
		find_groups(adder);
}

/* The Agg node still points to the states that it has advanced last. */
static void
learn_states(LjAdder *adder)
{
	const AggState *agg = adder->adding.agg;
	AggStatePerGroup states = agg->numtrans == 0 ? &no_states
							  : adder->nkeys > 0 ? agg->hash_pergroup[0]
												 : agg->pergroups[0];

	if (adder->newest == LJ_NO_ROW)
		adder->keyless = states;
	else
		lj_row_set(adder->known->layout, lj_table_resident(adder->known, adder->newest),
				   adder->nkeys, PointerGetDatum(states));
	adder->awaits_states = false;
}

/* Returns LJ_NO_ROW if there is no room. */
static LjRef
add_key(LjAdder *adder, const Datum *key, const bool *key_nulls)
{
	Datum values[LJ_MAX_KEY_COLUMNS + 1];
	bool nulls[LJ_MAX_KEY_COLUMNS + 1];
	LjTable *known = adder->known;
	LjRef ref;

	memcpy(values, key, adder->nkeys * sizeof(Datum));
	memcpy(nulls, key_nulls, adder->nkeys);
	values[adder->nkeys] = PointerGetDatum(NULL);
	nulls[adder->nkeys] = false;

	/* The room is not the table's alone, so it must not count on what it saw before. */
	known->roomy_rows = 0;
	if (lj_adding_room(&adder->adding) < lj_row_measure(known->layout, values, nulls) ||
		(ref = lj_table_append(known, values, nulls)) == LJ_NO_ROW)
		return LJ_NO_ROW;
	lj_table_index(known);
	lj_memory_used(adder->adding.lender);
	return ref;
}

/* For a row whose group was not known, but may be by now.  If not, it is to be learnt. */
static AggStatePerGroup
find_group_again(LjAdder *adder, int place)
{
	Size start = (Size) place * adder->nkeys;
	LjRef ref;

	if (is_keyless(adder, place))
	{
		adder->newest = LJ_NO_ROW;
		adder->awaits_states = adder->keyless == NULL;
		return adder->keyless;
	}
	ref = lj_table_find(adder->known, LJ_MAIN, &adder->keys[start],
						&adder->key_nulls[start]);
	if (ref == LJ_NO_ROW)
	{
		adder->newest = add_key(adder, &adder->keys[start], &adder->key_nulls[start]);
		adder->awaits_states = adder->newest != LJ_NO_ROW;
	}
	return states_of(adder, ref);
}

/* The place of the next row that has to be returned, or the number of rows. */
static int
find_stranger(LjAdder *adder)
{
	int place = adder->position;

	if (adder->nkeys == 0)
		return find_group_again(adder, place) != NULL ? adder->rows.count : place;
	while (place < adder->rows.count &&
		   (adder->groups[place] != NULL ||
			(adder->groups[place] = find_group_again(adder, place)) != NULL))
		place++;
	return place;
}

static void
advance_groups(LjAdder *adder, int count)
{
	LjAdding *adding = &adder->adding;
	Instrumentation *instrument = adding->node->state.ss.ps.instrument;
	LjPicked rows = {adder->rows.values, adder->rows.nulls,
					 &adder->places[adder->position], count};
	MemoryContext old = MemoryContextSwitchTo(adding->scratch);

	if (adder->transitions != NIL)
		lj_advance_by_column(adding, adder->transitions, rows,
							 adder->nkeys > 0 ? adder->groups : NULL);
	else if (adding->agg->numtrans > 0)
		lj_advance_by_row(adding, rows, adder->groups);
	MemoryContextSwitchTo(old);
	adder->position += count;
	adder->credit += (int64) ADDED_ROW_GAIN * count;
	adding->node->report.rows_added += count;
	if (instrument != NULL)
		InstrUpdateTupleCount(instrument, count);
}

/*
 * Adds up the next of the rows that were taken, and may leave some in output.left.  While
 * has_rows is set, no other row may be returned before this is called again.
 */
void
lj_add_up(LjNode *node)
{
	LjAdder *adder = node->output.add_up.adder;
	int count;
	Size start;

	if (adder->awaits_states)
		learn_states(adder);
	if (adder->position == adder->rows.count)
	{
		node->output.add_up.has_rows = false;
		return;
	}
	if (adder->credit < 0)
		count = adder->rows.count - adder->position;
	else
	{
		if ((count = find_stranger(adder) - adder->position) > 0)
			advance_groups(adder, count);
		if ((count = adder->position < adder->rows.count) > 0 && adder->nkeys > 0)
			adder->credit -= RETURNED_ROW_PRICE +
							 RETURNED_ROW_PRICE_PER_STATE * adder->adding.agg->numtrans;
	}
	start = (Size) adder->position * node->output.ncolumns;
	node->output.left =
		(LjRows){adder->rows.values + start, adder->rows.nulls + start, count};
	adder->position += count;
}
