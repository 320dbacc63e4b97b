/*
 * point.c
 *		Tests a probe's point against the ranges of a named lookup.
 */
#include "postgres.h"

#include "named/catalog/conversion.h"
#include "named/catalog/span.h"
#include "named/sql/point.h"

static inline bool
precedes(Datum bound, const LjPoint *point, bool or_equals)
{
	LjPointTests *tests = point->arg;
	TypeCacheEntry *range_type = tests->range_type;
	int order;

	if (tests->econtext != NULL)
	{
		tests->econtext->caseValue_datum = bound;
		tests->econtext->caseValue_isNull = false;
		return DatumGetBool(lj_operand_evaluate(tests->precedes[or_equals],
												tests->econtext,
												(NullableDatum){point->value})
								.value);
	}
	order = range_type != NULL
				? DatumGetInt32(FunctionCall2Coll(&range_type->rng_cmp_proc_finfo,
												  range_type->rng_collation, bound,
												  point->value))
				: ApplySortComparator(bound, false, point->value, false,
									  &tests->shape->bounds.order[LJ_START]);
	return order < 0 || (or_equals && order == 0);
}

static bool
is_at_or_past(const LjPoint *point, Datum bound)
{
	return precedes(bound, point, true);
}

static bool
is_past(const LjPoint *point, Datum bound)
{
	return precedes(bound, point, false);
}

static bool
reaches_range(const LjPoint *point, Datum range)
{
	LjSpanEnd start =
		lj_span_end(((LjPointTests *) point->arg)->range_type, range, LJ_START);

	return start.is_finite ? precedes(start.value, point, start.inclusive)
						   : start.is_lowest;
}

static bool
passes_range(const LjPoint *point, Datum range)
{
	LjSpanEnd end = lj_span_end(((LjPointTests *) point->arg)->range_type, range, LJ_END);

	return end.is_finite ? precedes(end.value, point, !end.inclusive) : end.is_lowest;
}

/* As for <<=, a point with a mask of its own has to lie in the network as a whole. */
static bool
reaches_network(const LjPoint *point, Datum network)
{
	return lj_compare_networks(network, point->value, LJ_START) <= 0;
}

static bool
passes_network(const LjPoint *point, Datum network)
{
	return lj_compare_networks(network, point->value, LJ_END) < 0;
}

static bool
reaches_prefix(const LjPoint *point, Datum prefix)
{
	return lj_compare_with_prefix(point->value, prefix) >= 0;
}

static bool
passes_prefix(const LjPoint *point, Datum prefix)
{
	return lj_compare_with_prefix(point->value, prefix) > 0;
}

/* A point that lacks only its value. */
LjPoint
lj_point_template(LjPointTests *tests)
{
	const LjDefinition *definition = &tests->shape->definition;

	if (definition->text_prefix)
		return (LjPoint){0, reaches_prefix, passes_prefix, tests};
	if (definition->options.by_prefix)
		return (LjPoint){0, reaches_network, passes_network, tests};
	if (tests->range_type != NULL)
		return (LjPoint){0, reaches_range, passes_range, tests};
	if (definition->end < 0)
		return (LjPoint){0, is_at_or_past, NULL, tests};
	return (LjPoint){0, is_at_or_past,
					 definition->options.inclusive_end ? is_past : is_at_or_past, tests};
}
