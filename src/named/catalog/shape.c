/*
 * shape.c
 *		Describes the rows of a named lookup to the engine.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "parser/parse_oper.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "named/catalog/clean.h"
#include "named/catalog/shape.h"
#include "named/catalog/span.h"

/* The part of the memory limit for one key's rows, beyond which they go to a file. */
#define ANSWER_SHARE 4

/* By operator class, since no search path may decide what is equal. */
Oid
lj_shape_equality(const LjShape *shape, int column)
{
	return lookup_type_cache(lj_column(&shape->definition, column)->atttypid,
							 TYPECACHE_EQ_OPR)
		->eq_opr;
}

/* A NULL start is an open end, and so equal to another. */
static LjKey *
make_key(const LjShape *shape, int ncolumns)
{
	LjKey *key = lj_key_create(ncolumns);

	for (int i = 0; i < ncolumns; i++)
	{
		Form_pg_attribute column = lj_column(&shape->definition, i);

		lj_key_set_column(key, i, lj_shape_equality(shape, i), column->attcollation,
						  column->atttypid, column->atttypid,
						  shape->definition.options.match_nulls ||
							  i == shape->definition.start);
	}
	return key;
}

static void
prepare_order(LjShape *shape)
{
	Form_pg_attribute start = lj_column(&shape->definition, shape->definition.start);

	shape->bounds = (LjBounds){shape->definition.start, shape->definition.end,
							   .type = start->atttypid};
	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
	{
		SortSupport order = &shape->bounds.order[bound];

		order->ssup_cxt = CurrentMemoryContext;
		order->ssup_collation =
			shape->definition.text_prefix ? C_COLLATION_OID : start->attcollation;
		PrepareSortSupportFromOrderingOp(
			lookup_type_cache(start->atttypid, TYPECACHE_LT_OPR)->lt_opr, order);
	}
	if (shape->definition.options.by_prefix ||
		(shape->definition.end < 0 && type_is_range(lj_start_type(&shape->definition))))
	{
		shape->bounds.end = shape->bounds.start;
		lj_span_prepare_end_order(lj_start_type(&shape->definition),
								  &shape->bounds.order[LJ_END]);
	}
}

static int
sort_column(const LjDefinition *definition, const SortBy *item)
{
	ColumnRef *reference = (ColumnRef *) item->node;

	if (!IsA(reference, ColumnRef) || !IsA(linitial(reference->fields), String) ||
		list_length(reference->fields) != 1 || item->useOp != NIL)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"option \"order_by\" of simple lookup \"%s\" can only list its columns",
				definition->name),
			errhint("Each may be followed by ASC or DESC, and NULLS FIRST or LAST."));
	for (int i = 0; i < definition->columns->natts; i++)
	{
		if (namestrcmp(&lj_column(definition, i)->attname,
					   strVal(linitial(reference->fields))) == 0)
			return i;
	}
	lj_report_no_column(definition, "order_by", strVal(linitial(reference->fields)));
	pg_unreachable();
}

/* A source sorts its own rows.  A simple lookup gets a list of SortSupport. */
static List *
make_row_order(const LjDefinition *definition)
{
	List *order = NIL;

	if (!definition->options.simple || definition->options.order_by == NULL)
		return NIL;
	foreach_ptr(SortBy, item, lj_parse_order_by(definition->options.order_by, 0))
	{
		bool descending = item->sortby_dir == SORTBY_DESC;
		SortSupport sort = palloc0(sizeof(SortSupportData));
		Form_pg_attribute column;
		Oid less;
		Oid greater;

		sort->ssup_cxt = CurrentMemoryContext;
		sort->ssup_attno = (AttrNumber) sort_column(definition, item);
		sort->ssup_nulls_first = item->sortby_nulls == SORTBY_NULLS_DEFAULT
									 ? descending
									 : item->sortby_nulls == SORTBY_NULLS_FIRST;
		column = lj_column(definition, sort->ssup_attno);
		sort->ssup_collation = column->attcollation;
		get_sort_group_operators(column->atttypid, true, false, true, &less, NULL,
								 &greater, NULL);
		PrepareSortSupportFromOrderingOp(descending ? greater : less, sort);
		order = lappend(order, sort);
	}
	return order;
}

static void
name_open_end(void *arg)
{
	errcontext("option \"open_end\"");
}

/* As a value of the base type, so that no domain's constraint runs. */
Datum
lj_read_open_end(const char *text, Oid type, int32 typmod)
{
	ErrorContextCallback context = {error_context_stack, name_open_end};
	Oid input;
	Oid parameter;
	Datum value;

	getTypeInputInfo(getBaseTypeAndTypmod(type, &typmod), &input, &parameter);
	error_context_stack = &context;
	value = OidInputFunctionCall(input, pstrdup(text), parameter, typmod);
	error_context_stack = context.previous;
	return value;
}

/* Fills a zeroed shape, allocating in the current memory context. */
void
lj_shape_init(LjShape *shape, Relation relation)
{
	const LjDefinition *definition = &shape->definition;
	Oid *types;

	lj_define(relation, &shape->definition);
	lj_prepare_cleaners(&shape->definition);
	shape->ncolumns = definition->columns->natts;
	types = palloc((shape->ncolumns + 2) * sizeof(Oid));
	for (int i = 0; i < shape->ncolumns + 2; i++)
		types[i] = i < shape->ncolumns ? lj_column(definition, i)->atttypid : INT8OID;

	shape->layout = lj_layout_create(shape->ncolumns, types);
	shape->versioned_layout = lj_layout_create(shape->ncolumns + 2, types);
	shape->row_order = make_row_order(definition);
	shape->key = make_key(shape, definition->nkeys);
	shape->identity = make_key(shape, definition->nidentity);
	shape->asked = definition->options.asks_prefixes ? shape->identity : shape->key;
	if (definition->start >= 0)
		prepare_order(shape);
	shape->open_end.isnull = definition->options.open_end == NULL;
	if (!shape->open_end.isnull)
		shape->open_end.value =
			lj_read_open_end(definition->options.open_end,
							 lj_column(definition, definition->end)->atttypid,
							 lj_column(definition, definition->end)->atttypmod);
}

/* Does a stored row's range hold no point?  Such a row is nobody's duplicate. */
bool
lj_shape_is_empty(LjShape *shape, const Datum *values, const bool *nulls)
{
	int start = shape->definition.start;
	int end = shape->definition.end;

	return end >= 0 && !nulls[start] && !nulls[end] &&
		   ApplySortComparator(values[start], false, values[end], false,
							   &shape->bounds.order[LJ_START]) >=
			   shape->definition.options.inclusive_end;
}

bool
lj_shape_row_is_empty(LjShape *shape, const LjLayout *layout, const LjRow *row)
{
	Datum values[LJ_MAX_KEY_COLUMNS + 1];
	bool nulls[LJ_MAX_KEY_COLUMNS + 1];

	if (shape->definition.end < 0)
		return false;
	lj_row_deform(layout, row, shape->definition.end + 1, values, nulls);
	return lj_shape_is_empty(shape, values, nulls);
}

/* Empties a stash for the rows of one key, or makes it.  Returns it. */
LjStash *
lj_shape_renew_answer(const LjShape *shape, MemoryContext parent, LjStash **answer)
{
	if (*answer != NULL)
		lj_stash_reset(*answer);
	else
		*answer = lj_stash_create(parent, lj_shape_memory_limit(shape) / ANSWER_SHARE,
								  NULL, shape->key, LJ_LOOKUP, shape->layout);
	return *answer;
}

Size
lj_shape_memory_limit(const LjShape *shape)
{
	int own = shape->definition.options.memory_limit;

	return (Size) (own > 0 ? own : lj_named_memory_limit) * 1024;
}

bool
lj_shape_may_spill(const LjShape *shape)
{
	return lj_options_may_spill(&shape->definition.options);
}

int
lj_shape_batch_size(const LjShape *shape)
{
	int own = shape->definition.options.batch_size;

	return own > 0 ? own : lj_batch_size;
}
