/*
 * transition.c
 *		Advances the states of the Agg node's aggregates by many rows.
 *
 * Built-in aggregates of simple operands go one after the other, each through all the
 * rows.  If there is any other, the node's own expression advances them all, row by row.
 */
#include "postgres.h"

#include "access/transam.h"
#include "jit/jit.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"

#include "join/exec/output/adding.h"
#include "join/exec/output/output.h"

/* Code that JIT has inlined beats more calls than these, beyond one for each state. */
#define MOST_CALLS_AGAINST_JIT 3

/* The first three only add to a bigint, as their functions do. */
typedef enum Kind
{
	KIND_COUNT,
	KIND_SUM_INT2,
	KIND_SUM_INT4,
	KIND_CALL
} Kind;

typedef struct Transition
{
	Kind kind;
	int number; /* among a group's states */
	AggStatePerTrans call;
	LjOperand *argument; /* or NULL */
	LjOperand *filter;	 /* or NULL */
} Transition;

static Kind
kind_of(const AggStatePerTransData *call)
{
	switch (call->transtypeByVal ? call->aggref->aggfnoid : InvalidOid)
	{
		case F_COUNT_:
		case F_COUNT_ANY:
			return KIND_COUNT;
		case F_SUM_INT2:
			return KIND_SUM_INT2;
		case F_SUM_INT4:
			return KIND_SUM_INT4;
		default:
			return KIND_CALL;
	}
}

static Transition *
create_transition(LjAdding *adding, int number)
{
	AggStatePerTrans call = &adding->agg->pertrans[number];
	const Aggref *aggregate = call->aggref;
	Transition *transition = palloc(sizeof(Transition));

	*transition = (Transition){kind_of(call), number, call};
	if (aggregate->aggfnoid >= FirstGenbkiObjectId || aggregate->aggorder != NIL ||
		aggregate->aggdistinct != NIL || aggregate->aggdirectargs != NIL ||
		list_length(aggregate->args) > 1)
		return NULL;
	if (aggregate->args != NIL &&
		(transition->argument = lj_operand_create(
			 adding, linitial_node(TargetEntry, aggregate->args)->expr)) == NULL)
		return NULL;
	if (aggregate->aggfilter != NULL &&
		(transition->filter = lj_operand_create(adding, aggregate->aggfilter)) == NULL)
		return NULL;
	return transition;
}

/* Returns NIL unless all of the aggregates can go by column. */
List *
lj_transitions_create(LjAdding *adding)
{
	List *transitions = NIL;

	for (int number = 0; number < adding->agg->numtrans; number++)
	{
		Transition *transition = create_transition(adding, number);

		if (transition == NULL)
			return NIL;
		transitions = lappend(transitions, transition);
	}
	return (lj_node_estate(adding->node)->es_jit_flags & PGJIT_INLINE) &&
				   adding->calls > MOST_CALLS_AGAINST_JIT + adding->agg->numtrans
			   ? NIL
			   : transitions;
}

static LjPicked
apply_filter(LjAdding *adding, LjOperand *filter, LjPicked rows, uint16 *places)
{
	LjVector passes = lj_operand_compute(adding, filter, rows);
	int count = 0;

	for (int i = 0; i < rows.count; i++)
	{
		Size at = rows.places[i] * passes.stride;

		places[count] = rows.places[i];
		count += !passes.nulls[at] & DatumGetBool(passes.values[at]);
	}
	return (LjPicked){rows.values, rows.nulls, places, count};
}

static inline void
add_to_bigint(AggStatePerGroup state, int64 term, bool has_term)
{
	int64 before = state->transValueIsNull ? 0 : DatumGetInt64(state->transValue);

	state->transValue = Int64GetDatum(before + term);
	state->transValueIsNull &= !has_term;
}

/* The kind is a constant at each call. */
static pg_attribute_always_inline void
add_terms(Kind kind, LjVector terms, LjPicked rows, const AggStatePerGroup *groups,
		  AggStatePerGroup only, int number)
{
	int64 total = 0;
	bool has_term = false;

	for (int i = 0; i < rows.count; i++)
	{
		Size at = rows.places[i] * terms.stride;
		bool counts = !terms.nulls[at];
		int64 term = kind == KIND_COUNT		 ? 1
					 : kind == KIND_SUM_INT2 ? DatumGetInt16(terms.values[at])
											 : DatumGetInt32(terms.values[at]);

		if (groups != NULL)
			add_to_bigint(&groups[rows.places[i]][number], term * counts, counts);
		total += term * counts;
		has_term |= counts;
		lj_heap_prefetch_slowly(i);
	}
	if (groups == NULL)
		add_to_bigint(&only[number], total, has_term);
}

/* A state that is passed by reference has a copy of its own, in the group's memory. */
static void
replace_state(const LjAdding *adding, AggStatePerTrans call, AggStatePerGroup state,
			  Datum value, bool isnull)
{
	if (!call->transtypeByVal &&
		(state->transValueIsNull || isnull || value != state->transValue))
	{
		MemoryContextSwitchTo(adding->agg->curaggcontext->ecxt_per_tuple_memory);
		value = isnull ? (Datum) 0 : datumCopy(value, false, call->transtypeLen);
		MemoryContextSwitchTo(adding->scratch);
		if (!state->transValueIsNull)
			pfree(DatumGetPointer(state->transValue));
	}
	state->transValue = value;
	state->transValueIsNull = isnull;
}

/* A strict function skips NULLs, and without an initial state starts from a value. */
static inline void
call_transition(const LjAdding *adding, AggStatePerTrans call, AggStatePerGroup state,
				NullableDatum argument)
{
	FunctionCallInfo info = call->transfn_fcinfo;
	bool is_strict = call->transfn.fn_strict;
	Datum result;

	if (is_strict && !argument.isnull && state->noTransValue)
	{
		replace_state(adding, call, state, argument.value, false);
		state->noTransValue = false;
	}
	else if (!is_strict || (!argument.isnull && !state->transValueIsNull))
	{
		info->args[0] = (NullableDatum){state->transValue, state->transValueIsNull};
		if (info->nargs > 1)
			info->args[1] = argument;
		info->isnull = false;
		result = FunctionCallInvoke(info);
		replace_state(adding, call, state, result, info->isnull);
		lj_adding_tidy(adding);
	}
}

static void
advance(LjAdding *adding, const Transition *transition, LjPicked rows,
		const AggStatePerGroup *groups)
{
	AggStatePerGroup only = groups == NULL ? adding->agg->pergroups[0] : NULL;
	int number = transition->number;
	LjVector terms = {&(Datum){0}, &(bool){false}, 0};

	if (transition->argument != NULL)
		terms = lj_operand_compute(adding, transition->argument, rows);
	adding->agg->curpertrans = transition->call;
	if (transition->kind == KIND_COUNT && transition->argument == NULL && only != NULL)
		add_to_bigint(&only[number], rows.count, true);
	else if (transition->kind == KIND_COUNT)
		add_terms(KIND_COUNT, terms, rows, groups, only, number);
	else if (transition->kind == KIND_SUM_INT2)
		add_terms(KIND_SUM_INT2, terms, rows, groups, only, number);
	else if (transition->kind == KIND_SUM_INT4)
		add_terms(KIND_SUM_INT4, terms, rows, groups, only, number);
	else
		for (int i = 0; i < rows.count; i++)
		{
			Size place = rows.places[i];
			Size at = place * terms.stride;

			call_transition(adding, transition->call,
							&(groups != NULL ? groups[place] : only)[number],
							(NullableDatum){terms.values[at], terms.nulls[at]});
			lj_heap_prefetch();
		}
}

/* The groups are by the rows' places, or NULL if the Agg node has just one. */
void
lj_advance_by_column(LjAdding *adding, const List *transitions, LjPicked rows,
					 const AggStatePerGroup *groups)
{
	uint16 places[LJ_PROBE_BATCH];

	foreach_ptr(const Transition, transition, transitions)
		advance(adding, transition,
				transition->filter != NULL
					? apply_filter(adding, transition->filter, rows, places)
					: rows,
				groups);
}

/* For a hashed Agg node, which is spared the search for each row's group. */
void
lj_advance_by_row(LjAdding *adding, LjPicked rows, const AggStatePerGroup *groups)
{
	AggState *agg = adding->agg;
	TupleTableSlot *slot = adding->node->output.target;
	Size ncolumns = adding->node->output.ncolumns;

	agg->tmpcontext->ecxt_outertuple = slot;
	for (int i = 0; i < rows.count; i++)
	{
		Size place = rows.places[i];

		lj_refill_target(adding->node);
		for (Size column = 0; column < ncolumns; column++)
		{
			slot->tts_values[column] = rows.values[place * ncolumns + column];
			slot->tts_isnull[column] = rows.nulls[place * ncolumns + column];
		}
		agg->hash_pergroup[0] = groups[place];
		lj_run_transitions(agg->phase->evaltrans, agg->tmpcontext);
		lj_adding_tidy(adding);
	}
}
