/*
 * arm_probes.c
 *		Makes several probes of a main row, for a join on an OR of keys or on a list.
 *
 * The row is read once for each of its values, with that value as its key and a tag that
 * says which.  From there on it is batched, cached and spilled like any other.  A pair
 * belongs to the first arm that holds for it, and so comes out once.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/clauses.h"
#include "utils/array.h"

#include "join/exec/node.h"
#include "safety/expression.h"

/* A tag is the row's number, the arm, and whether the probe is the row's last. */
#define ROW_SHIFT 8
#define ARM_SHIFT 1
#define ARM_MASK (((uint64) 1 << ROW_SHIFT) - (1 << ARM_SHIFT))

typedef struct Probe
{
	Datum value;
	uint64 hash; /* of an element of a list */
	int arm;
} Probe;

typedef struct Arm
{
	LjArm plan;
	ExprState *value;
	ExprState *test;
} Arm;

struct LjArms
{
	LjKey *key;
	int tag_column;
	uint64 rows_read;
	uint64 row_joined; /* the number of the one whose probes are being joined */

	/* The row that is being read. */
	Datum *values;
	bool *nulls;
	Probe *probes;
	int capacity;
	int count;
	int next;

	int narms;
	Arm arms[FLEXIBLE_ARRAY_MEMBER];
};

static void
add_probe(LjArms *arms, int arm, Datum value)
{
	if (arms->count == arms->capacity)
	{
		arms->capacity *= 2;
		arms->probes = repalloc_huge(arms->probes, arms->capacity * sizeof(Probe));
	}
	arms->probes[arms->count++] = (Probe){value, 0, arm};
}

/* Sets the key of a row, whose key columns are NULL. */
static void
set_key(const LjArms *arms, Probe probe, Datum *values, bool *nulls)
{
	values[arms->arms[probe.arm].plan.column] = probe.value;
	nulls[arms->arms[probe.arm].plan.column] = false;
}

static int
compare_probes(const void *a, const void *b)
{
	uint64 x = ((const Probe *) a)->hash;
	uint64 y = ((const Probe *) b)->hash;

	return (x > y) - (x < y);
}

/* Drops the repeated ones among the probes from "first" on, which are of one list. */
static void
drop_repeats(LjArms *arms, int first)
{
	Datum values[2][LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];
	Probe *probes = arms->probes;
	int kept = first;

	memset(nulls, true, sizeof(nulls));
	for (int i = first; i < arms->count; i++)
	{
		set_key(arms, probes[i], values[0], nulls);
		probes[i].hash = lj_key_hash(arms->key, LJ_MAIN, values[0], nulls);
	}
	qsort(probes + first, arms->count - first, sizeof(Probe), compare_probes);
	for (int i = first; i < arms->count; i++)
	{
		bool repeats = false;

		CHECK_FOR_INTERRUPTS();
		set_key(arms, probes[i], values[0], nulls);
		for (int j = kept - 1; !repeats && j >= first && probes[j].hash == probes[i].hash;
			 j--)
		{
			set_key(arms, probes[j], values[1], nulls);
			repeats = lj_key_equal(arms->key, LJ_MAIN, values[0], nulls, LJ_MAIN,
								   values[1], nulls);
		}
		if (!repeats)
			probes[kept++] = probes[i];
	}
	arms->count = kept;
}

static void
add_list(LjArms *arms, int arm, Datum list)
{
	ArrayIterator elements = array_create_iterator(DatumGetArrayTypeP(list), 0, NULL);
	int first = arms->count;
	Datum value;
	bool isnull;

	while (array_iterate(elements, &value, &isnull))
		if (!isnull)
			add_probe(arms, arm, value);
	drop_repeats(arms, first);
}

/* The values last as long as the row. */
static void
collect_probes(LjArms *arms, ExprContext *econtext)
{
	MemoryContext old = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);

	arms->rows_read++;
	arms->count = arms->next = 0;
	for (int i = 0; i < arms->narms; i++)
	{
		bool isnull;
		Datum value = ExecEvalExpr(arms->arms[i].value, econtext, &isnull);

		if (!isnull)
			(arms->arms[i].plan.is_list ? add_list : add_probe)(arms, i, value);
	}
	MemoryContextSwitchTo(old);
}

/* A row without any value is read once, with a key that matches nothing. */
static bool
read_probe(LjInput *input, Datum *values, bool *nulls)
{
	LjArms *arms = input->arms;
	uint64 tag = 0;

	if (arms->next == arms->count)
	{
		if (!lj_input_read(input, arms->values, arms->nulls))
			return false;
		collect_probes(arms, input->econtext);
	}
	memcpy(values, arms->values, input->ncolumns * sizeof(Datum));
	memcpy(nulls, arms->nulls, input->ncolumns * sizeof(bool));
	if (arms->next < arms->count)
	{
		tag = (uint64) arms->probes[arms->next].arm << ARM_SHIFT;
		set_key(arms, arms->probes[arms->next++], values, nulls);
	}
	values[arms->tag_column] =
		UInt64GetDatum(arms->rows_read << ROW_SHIFT | tag | (arms->next == arms->count));
	nulls[arms->tag_column] = false;
	return true;
}

/* The tag is the first column after the key. */
void
lj_arms_init(LjNode *node)
{
	LjInput *input = &node->sides[LJ_MAIN];
	int narms = list_length(node->plan.arms);
	LjArms *arms = palloc0(sizeof(LjArms) + narms * sizeof(Arm));

	arms->key = node->key;
	arms->tag_column = input->nkeys;
	arms->values = palloc(input->ncolumns * sizeof(Datum));
	arms->nulls = palloc(input->ncolumns * sizeof(bool));
	arms->capacity = arms->narms = narms;
	arms->probes = palloc(narms * sizeof(Probe));

	/* A subquery is dearer than the arms, unless it may be guarding one. */
	node->pair.tests_arms_first = node->plan.join_filter != NIL &&
								  contain_subplans(linitial(node->plan.join_filter));
	for (int i = 0; i < narms; i++)
	{
		const LjArm *arm = list_nth(node->plan.arms, i);

		node->pair.tests_arms_first &= !lj_can_fail(arm->test);
		arms->arms[i] =
			(Arm){*arm, ExecInitExpr(arm->value, &node->state.ss.ps),
				  ExecInitQual(make_ands_implicit(arm->test), &node->state.ss.ps)};
	}
	input->arms = arms;
	input->read_probe = read_probe;
}

void
lj_arms_rescan(LjArms *arms)
{
	arms->next = arms->count = 0;
}

/* Is this the last probe of its main row? */
bool
lj_arms_is_last(const LjArms *arms, const Datum *values)
{
	return DatumGetUInt64(values[arms->tag_column]) & 1;
}

/* Is this probe the first of its main row to be joined? */
bool
lj_arms_start_row(LjArms *arms, const Datum *values, bool *is_last)
{
	uint64 tag = DatumGetUInt64(values[arms->tag_column]);
	bool is_first = arms->row_joined != tag >> ROW_SHIFT;

	arms->row_joined = tag >> ROW_SHIFT;
	*is_last = lj_arms_is_last(arms, values);
	return is_first;
}

/* Does the pair in the scan tuple belong to the arm of this probe? */
bool
lj_arms_claim_pair(LjArms *arms, const Datum *values, ExprContext *econtext)
{
	int own = (int) (DatumGetUInt64(values[arms->tag_column]) & ARM_MASK) >> ARM_SHIFT;

	for (int i = 0; i < own; i++)
		if (ExecQual(arms->arms[i].test, econtext))
			return false;
	return arms->arms[own].plan.is_exact || ExecQual(arms->arms[own].test, econtext);
}

/* If an arm holds for the pair in the scan tuple, gives the probe to the first such. */
bool
lj_arms_adopt_pair(LjArms *arms, Datum *values, ExprContext *econtext)
{
	uint64 tag = DatumGetUInt64(values[arms->tag_column]) & ~ARM_MASK;

	for (uint64 i = 0; i < arms->narms; i++)
		if (ExecQual(arms->arms[i].test, econtext))
		{
			values[arms->tag_column] = UInt64GetDatum(tag | i << ARM_SHIFT);
			return true;
		}
	return false;
}
