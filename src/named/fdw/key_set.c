/*
 * key_set.c
 *		Works out the keys that a scan's lists and ORs name.
 *
 * Each arm of an OR has a value or an array for each key column, and names all their
 * combinations.  See LjProbeClauses.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "port/pg_bitutils.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "named/fdw/key_set.h"
#include "named/sql/arguments.h"

/* Several long arrays may name far more keys than the lookup has rows. */
#define MAX_COMBINATIONS 100000

typedef struct Arm
{
	LjArguments *arguments;
	List *expressions;
	uint32 arrays; /* a bit for each column */
} Arm;

struct LjKeySet
{
	bool can_list;
	int narms;
	Arm arms[FLEXIBLE_ARRAY_MEMBER];
};

/* "expressions" are ExprStates. */
LjKeySet *
lj_key_set_create(LjShape *shape, List *expressions, List *arrays, int narms)
{
	LjKeySet *set = palloc0(offsetof(LjKeySet, arms) + narms * sizeof(Arm));
	int width = list_length(expressions) / narms;

	set->can_list = !shape->definition.options.per_key;
	set->narms = narms;
	for (int position = 0; position < list_length(expressions); position += width)
	{
		Arm *arm = &set->arms[position / width];
		Oid types[LJ_MAX_KEY_COLUMNS];

		for (int i = 0; i < width; i++)
		{
			ExprState *expression = list_nth(expressions, position + i);

			arm->expressions = lappend(arm->expressions, expression);
			types[i] = exprType((Node *) expression->expr);
			if (!list_member_int(arrays, position + i))
				continue;
			arm->arrays |= (uint32) 1 << i;
			types[i] = get_base_element_type(types[i]);
		}
		arm->arguments = lj_arguments_create(shape, types, width);
	}
	return set;
}

/* Puts each element of the remaining arrays in its array's place, in turn. */
static void
add_combinations(const Arm *arm, uint32 arrays, NullableDatum *values, LjProbe *probe,
				 LjKeyList *keys)
{
	NullableDatum *element;
	NullableDatum array;
	ArrayIterator elements;

	CHECK_FOR_INTERRUPTS();
	if (arrays == 0)
	{
		if (lj_arguments_for_join(arm->arguments, values, probe))
			lj_key_list_add(keys, probe);
		return;
	}
	element = &values[pg_rightmost_one_pos32(arrays)];
	array = *element;
	elements = array_create_iterator(DatumGetArrayTypeP(array.value), 0, NULL);
	while (array_iterate(elements, &element->value, &element->isnull))
		add_combinations(arm, arrays & (arrays - 1), values, probe, keys);
	array_free_iterator(elements);
	*element = array;
}

/* Returns how many combinations the values have. */
static double
evaluate_arm(const Arm *arm, ExprContext *econtext, NullableDatum *values)
{
	double count = 1;

	for (int i = 0; i < list_length(arm->expressions); i++)
	{
		NullableDatum *value = &values[i];
		ArrayType *array;

		value->value =
			ExecEvalExpr(list_nth(arm->expressions, i), econtext, &value->isnull);
		if (!(arm->arrays >> i & 1))
			continue;
		if (value->isnull)
			return 0;
		array = DatumGetArrayTypeP(value->value);
		value->value = PointerGetDatum(array);
		count *= ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	}
	return count;
}

/*
 * Fills a list with the keys, and leaves the point, if there is one, in the probe.
 * Returns false if the lookup had better be listed.
 */
bool
lj_key_set_collect(LjKeySet *set, ExprContext *econtext, LjProbe *probe, LjKeyList *keys)
{
	lj_key_list_reset(keys);
	for (const Arm *arm = set->arms; arm < set->arms + set->narms; arm++)
	{
		NullableDatum values[LJ_MAX_KEY_COLUMNS];
		double count = evaluate_arm(arm, econtext, values);

		if (count > MAX_COMBINATIONS && pg_popcount32(arm->arrays) > 1 && set->can_list)
		{
			lj_key_list_reset(keys);
			return false;
		}
		if (count > 0)
			add_combinations(arm, arm->arrays, values, probe, keys);
	}
	return true;
}
