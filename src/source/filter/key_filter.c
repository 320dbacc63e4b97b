/*
 * key_filter.c
 *		Builds the key filter of a request.
 *
 * Filters are node trees, never SQL text, so a key cannot become anything but a value.
 * Keys go as parameters where that saves planning, and otherwise as constants, which are
 * all that most wrappers pass on, and which a local planner needs to size a long list.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "port/pg_bitutils.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "source/comparison.h"
#include "source/filter/mysql_text.h"
#include "source/filter/text_list.h"
#include "source/narrow/narrow.h"

/* Keys carry this parse location, less their column, so that we know them in a plan. */
#define KEY_LOCATION (-2)

typedef struct Builder
{
	const LjSource *source;
	const LjAsk *ask;
	List **params; /* of Const: the values of the parameters so far */
	bool use_params;
	bool is_one_off; /* does the filter's shape depend on its keys? */
} Builder;

/* One key stays an array where an equality could reach unchecked remote columns. */
LjForm
lj_filter_form(const LjAsk *ask)
{
	const LjLeaf *leaf = ask->leaf;

	if (ask->chosen == NIL || ask->unfiltered)
		return LJ_FORM_NONE;
	if (leaf->derived && leaf->ntables > 1 && leaf->form == LJ_FORM_ARRAY)
		return LJ_FORM_ARRAY;
	return list_length(ask->chosen) == 1 ? Min(leaf->form, LJ_FORM_SINGLE) : leaf->form;
}

/* Is it worth a longer filter to get no surplus from a composite key? */
static bool
asks_for_groups(const LjSource *source, const LjAsk *ask)
{
	return ask->leaf->targets != NIL && pg_popcount32(ask->leaf->sent) > 1 &&
		   !source->key->alternatives && list_length(ask->chosen) > 1;
}

/* Does a key ask, in one column, for the rows whose expression is NULL? */
static bool
asks_for_null(const LjSource *source, const LjAsk *ask, int position, int i)
{
	Size at = (Size) position * source->key->ncolumns + i;

	if (ask->keys.nulls[at])
		return !source->key->alternatives;
	return ask->leaf->tests != NULL &&
		   lj_key_is_fallback(&ask->leaf->tests[i], ask->keys.values[at]);
}

static bool
has_null_key(const LjSource *source, const LjAsk *ask)
{
	int ncolumns = source->key->ncolumns;

	foreach_int(position, ask->chosen)
		for (int i = 0; i < ncolumns; i++)
			if (ask->keys.nulls[(Size) position * ncolumns + i] ||
				asks_for_null(source, ask, position, i))
				return true;
	return false;
}

/*
 * An array is the quickest to plan, but serves only one column, of a built-in type, and a
 * server that cannot hash it compares each row with each key.
 */
static bool
needs_list(const LjSource *source, const LjAsk *ask)
{
	const LjLeaf *leaf = ask->leaf;
	bool needs = leaf->form == LJ_FORM_ORS || pg_popcount32(leaf->sent) > 1;

	if (!leaf->takes_list || lj_filter_form(ask) == LJ_FORM_NONE ||
		list_length(ask->chosen) == 1)
		return false;
	foreach_ptr(const LjRemoteKey, remote_key, leaf->remote_keys)
		needs |= lj_leaf_sends(leaf, remote_key->column) &&
				 (!remote_key->suits_array ||
				  getBaseType(source->key->columns[remote_key->column].request_type) >=
					  FirstGenbkiObjectId);
	return needs && !has_null_key(source, ask);
}

/* Only an array of constants prunes partitions. */
static bool
bases_are_whole_tables(const LjLeaf *leaf)
{
	foreach_ptr(LjRemoteKey, remote_key, leaf->remote_keys)
		if (remote_key->base->inherited)
			return false;
	return leaf->remote_keys != NIL;
}

static bool
uses_params(const LjSource *source, const LjAsk *ask)
{
	const LjLeaf *leaf = ask->leaf;

	if (lj_filter_form(ask) == LJ_FORM_SINGLE || leaf->batched)
		return leaf->takes_params;
	return lj_filter_form(ask) == LJ_FORM_ARRAY && leaf->takes_params &&
		   leaf->targets != NIL && !asks_for_groups(source, ask) &&
		   (leaf->plain || (leaf->derived && bases_are_whole_tables(leaf)));
}

/* Is the filter the same for other keys, so that its plan is worth keeping? */
static bool
is_reusable(const LjSource *source, const LjAsk *ask)
{
	return uses_params(source, ask) && !ask->is_listed && ask->conditions == NULL &&
		   (ask->leaf->takes_key || !has_null_key(source, ask));
}

static Expr *
make_value(Builder *builder, int column, Oid type, Datum value, bool isnull)
{
	ParamListInfo own = builder->source->params;
	Const *constant = makeConst(type, -1, get_typcollation(type), get_typlen(type), value,
								isnull, get_typbyval(type));
	Param *param;

	/* mongo_fdw keeps back a constant that has the collation of its type, name. */
	if (type == NAMEOID && builder->ask->leaf->wrapper->names_are_ids)
		constant->constcollid = DEFAULT_COLLATION_OID;
	constant->location = KEY_LOCATION - column;
	if (!builder->use_params)
		return (Expr *) constant;

	*builder->params = lappend(*builder->params, constant);
	param = makeNode(Param);
	param->paramkind = PARAM_EXTERN;
	param->paramid = (own ? own->numParams : 0) + list_length(*builder->params);
	param->paramtype = type;
	param->paramtypmod = -1;
	param->paramcollid = constant->constcollid;
	param->location = KEY_LOCATION - column;
	return (Expr *) param;
}

static Expr *
key_expr(const Builder *builder, int i)
{
	return lj_column_to_send(builder->ask->leaf, &builder->ask->leaf->tests[i]);
}

static Oid
value_type(const Builder *builder, int i)
{
	Oid type = builder->ask->leaf->tests[i].read_as;

	if (OidIsValid(type))
		return type;
	type = builder->source->key->columns[i].request_type;
	return builder->ask->leaf->wrapper->open_plans ? getBaseType(type) : type;
}

static Expr *
match_bound(Builder *builder, int i, int16 strategy, Datum value)
{
	Oid type = value_type(builder, i);

	return lj_compare_column(builder->ask->leaf, &builder->ask->leaf->tests[i],
							 lj_btree_operator(type, strategy),
							 make_value(builder, i, type, value, false));
}

static Expr *
match_span(Builder *builder, int i, LjKeySpan span)
{
	List *tests =
		list_make1(match_bound(builder, i, BTGreaterEqualStrategyNumber, span.from));

	if (span.strategy != InvalidStrategy)
		tests = lappend(tests, match_bound(builder, i, span.strategy, span.to));
	return make_ands_explicit(tests);
}

static Expr *
make_array(Builder *builder, int column, Oid type, Datum *values, int count)
{
	int16 length;
	bool by_value;
	char align;

	get_typlenbyvalalign(type, &length, &by_value, &align);
	return make_value(
		builder, column, get_array_type(type),
		PointerGetDatum(construct_array(values, count, type, length, by_value, align)),
		false);
}

/* Adds tests of a concatenation's first and last column, which may lead to an index. */
static Expr *
match_ends(Builder *builder, int i, Expr *whole, const Datum *values, int count)
{
	const LjKeyTest *test = &builder->ask->leaf->tests[i];
	List *tests = list_make1(whole);

	for (int end = 0; end < list_length(test->ends); end++)
	{
		LjKeyTest part;
		int found = count;
		Datum *pieces = lj_key_end_values(test, end, &part, values, &found);

		builder->is_one_off |= pieces == NULL;
		if (pieces == NULL)
			continue;
		tests = lappend(tests, lj_find_column_in(
								   builder->ask->leaf, &part,
								   make_array(builder, i, part.read_as, pieces, found)));
	}
	return make_ands_explicit(tests);
}

static Expr *
match_value(Builder *builder, int i, Datum value)
{
	const LjKeyTest *test = &builder->ask->leaf->tests[i];
	bool possible = lj_key_test_value(test, &value);
	LjKeySpan span;

	if (test->mysql != NULL)
		return lj_mysql_match(test->mysql, &value, 1, KEY_LOCATION - i);
	if (!builder->ask->leaf->wrapper->takes_params && lj_key_span(test, value, &span))
		return match_span(builder, i, span);
	return match_ends(builder, i,
					  lj_compare_column(builder->ask->leaf, test, test->op,
										make_value(builder, i, value_type(builder, i),
												   value, !possible)),
					  &value, possible);
}

/* Compares some columns with one key. */
static List *
match_key(Builder *builder, int position, uint32 columns)
{
	const LjKey *key = builder->source->key;
	const LjAsk *ask = builder->ask;
	List *tests = NIL;

	for (int i = 0; i < key->ncolumns; i++)
	{
		Size at = (Size) position * key->ncolumns + i;
		Datum value = ask->keys.values[at];
		Expr *test;

		if (ask->leaf->takes_key)
			make_value(builder, i, key->columns[i].request_type, value,
					   ask->keys.nulls[at]);
		if (!(columns >> i & 1) || (ask->keys.nulls[at] && key->alternatives))
			continue;
		test = ask->keys.nulls[at] ? NULL : match_value(builder, i, value);
		if (asks_for_null(builder->source, ask, position, i))
		{
			Expr *is_null = lj_make_null_test(key_expr(builder, i), KEY_LOCATION - i);

			test = test != NULL ? make_orclause(list_make2(test, is_null)) : is_null;
		}
		tests = lappend(tests, test);
	}
	return tests;
}

/* For a batched leaf.  Its keys have no NULL. */
static void
pass_arrays(Builder *builder)
{
	const LjKey *key = builder->source->key;
	const LjAsk *ask = builder->ask;
	Datum *values = palloc(list_length(ask->chosen) * sizeof(Datum));

	for (int i = 0; i < key->ncolumns; i++)
	{
		foreach_int(position, ask->chosen)
			values[foreach_current_index(position)] =
				ask->keys.values[(Size) position * key->ncolumns + i];
		make_array(builder, i, getBaseType(key->columns[i].request_type), values,
				   list_length(ask->chosen));
	}
}

static Expr *
match_array(Builder *builder, int i, Datum *values, int count)
{
	const LjKeyTest *test = &builder->ask->leaf->tests[i];
	Expr *array;

	if (count == 0 && !builder->use_params)
		return (Expr *) makeBoolConst(false, false);
	if (test->mysql != NULL)
		return lj_mysql_match(test->mysql, values, count, KEY_LOCATION - i);
	array = make_array(builder, i, value_type(builder, i), values, count);
	return match_ends(builder, i, lj_find_column_in(builder->ask->leaf, test, array),
					  values, count);
}

static Expr *
make_ors(List *tests)
{
	return list_length(tests) == 1 ? linitial(tests) : make_orclause(tests);
}

static bool
is_remote_integer(const Builder *builder, int i)
{
	const LjLeaf *leaf = builder->ask->leaf;

	return leaf->wrapper->open_plans && lj_is_integer_type(value_type(builder, i)) &&
		   !OidIsValid(leaf->tests[i].read_as);
}

/*
 * A column that is really numeric may have values between two integers.  Without an
 * index, each row would be compared with each range.
 */
static bool
takes_ranges(const Builder *builder, int i)
{
	const LjLeaf *leaf = builder->ask->leaf;

	return leaf->plain && builder->source->key->ncolumns == 1 &&
		   leaf->remote_keys != NIL && IsA(leaf->tests[i].expr, Var) &&
		   ((Var *) leaf->tests[i].expr)->vartype == value_type(builder, i) &&
		   ((LjRemoteKey *) linitial(leaf->remote_keys))->remote.same_type &&
		   ((LjRemoteKey *) linitial(leaf->remote_keys))->remote.reach == LJ_REACH_INDEX;
}

/* Returns a test for each run of sorted keys, which it takes out of them. */
static List *
match_runs(Builder *builder, int i, Datum *values, int *count)
{
	List *tests = NIL;

	foreach_ptr(const LjKeyRun, run,
				takes_ranges(builder, i) ? lj_take_key_runs(values, count) : NIL)
	{
		tests = lappend(tests, match_span(builder, i,
										  (LjKeySpan){run->first, run->last,
													  BTLessEqualStrategyNumber}));
		builder->is_one_off = true;
	}
	return tests;
}

/* Compares one column with its values in some keys.  No NULL goes into the array. */
static Expr *
match_column(Builder *builder, int i, const List *chosen)
{
	const LjAsk *ask = builder->ask;
	Datum *values = palloc(list_length(chosen) * sizeof(Datum));
	int count = 0;
	bool has_null = false;
	List *tests = NIL;

	foreach_int(position, chosen)
	{
		Size at = (Size) position * builder->source->key->ncolumns + i;

		values[count] = ask->keys.values[at];
		has_null |= asks_for_null(builder->source, ask, position, i);
		count += !ask->keys.nulls[at] &&
				 lj_key_test_value(&ask->leaf->tests[i], &values[count]);
	}
	if (is_remote_integer(builder, i))
	{
		lj_sort_integer_keys(values, count);
		tests = match_runs(builder, i, values, &count);
	}
	if (count > 0 || (tests == NIL && !has_null))
		tests = lappend(tests, match_array(builder, i, values, count));
	if (has_null)
		tests = lappend(tests, lj_make_null_test(key_expr(builder, i), KEY_LOCATION - i));
	pfree(values);
	return make_ors(tests);
}

static Expr *
match_columns(Builder *builder)
{
	List *tests = NIL;

	for (int i = 0; i < builder->source->key->ncolumns; i++)
		if (lj_leaf_sends(builder->ask->leaf, i))
			tests = lappend(tests, match_column(builder, i, builder->ask->chosen));
	return builder->source->key->alternatives ? make_ors(tests)
											  : make_ands_explicit(tests);
}

/* The arrays stay, since a server that has to scan tests them faster than the groups. */
static Expr *
match_groups(Builder *builder)
{
	const LjAsk *ask = builder->ask;
	uint32 sent = ask->leaf->sent;
	int free = 0;
	List *groups = lj_group_keys(builder->source, ask->keys, ask->chosen, sent, &free);
	List *arms = NIL;

	if (ask->leaf->wrapper->open_plans && list_length(groups) > LJ_MAX_REMOTE_ORS &&
		builder->source->locking.strength == LCS_NONE)
		groups = NIL;
	foreach_ptr(List, group, groups)
	{
		List *tests = match_key(builder, linitial_int(group),
								list_length(group) == 1 ? sent : sent & ~(1U << free));

		if (list_length(group) > 1)
			tests = lappend(tests, match_column(builder, free, group));
		arms = lappend(arms, make_ands_explicit(tests));
	}
	return arms == NIL
			   ? match_columns(builder)
			   : make_andclause(list_make2(match_columns(builder), make_ors(arms)));
}

/* A test in the stand-in for a list, with the list's column: see pgfdw/compose.c. */
static Expr *
match_list_column(Builder *builder, int i, const LjKeyTest *test, Oid op, Oid type,
				  Const *list)
{
	Expr *value = make_value(builder, i, type, 0, true);

	*builder->params = lappend(*builder->params, list);
	return lj_compare_column(builder->ask->leaf, test, op, value);
}

static Expr *
make_stand_in(Builder *builder, List *tests, int location)
{
	Param *mark = (Param *) make_value(builder, 0, BOOLOID, BoolGetDatum(true), false);

	mark->location = location;
	return make_orclause(list_make2(make_ands_explicit(tests), mark));
}

static Expr *
match_joined_list(Builder *builder, const LjJoinedList *list)
{
	List *tests = NIL;

	foreach_ptr(const LjListColumn, column, list->columns)
	{
		Expr *test = match_list_column(
			builder, 0, &column->tested->test, column->op, column->type,
			lj_print_list(column->type, column->values, NULL, list->count));

		if (column->tested != list->leader)
			lsecond_node(Param, ((OpExpr *) test)->args)->location =
				column->is_searched ? LJ_SEARCHED_LOCATION : LJ_UNSEARCHED_LOCATION;
		tests = lappend(tests, test);
	}
	return make_stand_in(builder, tests,
						 list->needs_one ? LJ_FIRST_ROW_LOCATION : LJ_JOIN_LOCATION);
}

/* A constant would show in a plan that is printed, and in the SQL that an error quotes.
 */
static Node *
pass_as_params(Node *node, Builder *builder)
{
	const Const *value = (const Const *) node;

	if (node == NULL || !IsA(node, Const) || value->location != LJ_VALUE_LOCATION)
		return expression_tree_mutator(node, pass_as_params, builder);
	builder->use_params = builder->ask->leaf->takes_params;
	node = (Node *) make_value(builder, 0, value->consttype, value->constvalue, false);
	*(IsA(node, Param) ? &((Param *) node)->location : &((Const *) node)->location) = -1;
	return node;
}

/* For keys without NULLs. */
static Expr *
match_list(Builder *builder, const List *positions, uint32 columns, int location)
{
	const LjAsk *ask = builder->ask;
	int ncolumns = builder->source->key->ncolumns;
	int count = list_length(positions);
	Datum *values = palloc(count * sizeof(Datum));
	bool *nulls = palloc(count);
	List *tests = NIL;

	for (int i = 0; i < ncolumns; i++)
	{
		const LjKeyTest *test = &ask->leaf->tests[i];
		Oid type = value_type(builder, i);

		if (!(columns >> i & 1))
			continue;
		for (int k = 0; k < count; k++)
		{
			values[k] =
				ask->keys.values[(Size) list_nth_int(positions, k) * ncolumns + i];
			nulls[k] = !lj_key_test_value(test, &values[k]);
		}
		tests = lappend(
			tests, match_list_column(builder, i, test, test->op, type,
									 (location == LJ_ARRAY_LOCATION
										  ? lj_print_set
										  : lj_print_list)(type, values, nulls, count)));
	}
	return make_stand_in(builder, tests, location);
}

/* Is an array for one column of a list of any use to the server? */
static bool
gains_by_array(const Builder *builder, int i, bool is_alone)
{
	const LjLeaf *leaf = builder->ask->leaf;
	int16 length;
	bool by_value;
	char align;
	char delimiter;
	Oid parameter;
	Oid function;

	foreach_ptr(const LjRemoteKey, remote_key, leaf->remote_keys)
		if (remote_key->column == i &&
			(!remote_key->suits_array ||
			 (!is_alone && remote_key->remote.reach == LJ_REACH_SCAN)))
			return false;

	/* It is printed as a text[], so the type's own arrays must have commas too. */
	get_type_io_data(value_type(builder, i), IOFunc_input, &length, &by_value, &align,
					 &delimiter, &parameter, &function);
	return leaf->form == LJ_FORM_ARRAY && delimiter == ',' &&
		   OidIsValid(get_array_type(value_type(builder, i)));
}

/* Only arrays lead to an index.  Only the list tells which values belong together. */
static Expr *
match_listed_keys(Builder *builder)
{
	const LjAsk *ask = builder->ask;
	bool is_alone = pg_popcount32(ask->leaf->sent) == 1;
	List *tests = NIL;

	for (int i = 0; i < builder->source->key->ncolumns; i++)
		if (lj_leaf_sends(ask->leaf, i) && gains_by_array(builder, i, is_alone))
			tests = lappend(tests,
							match_list(builder, ask->chosen, 1U << i, LJ_ARRAY_LOCATION));
	if (!is_alone || tests == NIL)
		tests = lappend(
			tests, match_list(builder, ask->chosen, ask->leaf->sent, LJ_LIST_LOCATION));
	return make_ands_explicit(tests);
}

/* Would the text of an array hold each of these keys as it is, without quotes? */
static bool
needs_no_quotes(const Builder *builder)
{
	const LjKey *key = builder->source->key;
	const LjAsk *ask = builder->ask;

	foreach_int(position, ask->chosen)
		for (int i = 0; i < key->ncolumns; i++)
		{
			Size at = (Size) position * key->ncolumns + i;
			char *string;

			if (!lj_leaf_sends(ask->leaf, i) || ask->keys.nulls[at] ||
				key->columns[i].kind == LJ_KEY_INTEGER)
				continue;
			if (key->columns[i].request_type != TEXTOID &&
				key->columns[i].request_type != VARCHAROID)
				return false;
			string = TextDatumGetCString(ask->keys.values[at]);
			if (*string == '\0' || strchr(string, ' ') || !pg_strcasecmp(string, "null"))
				return false;
		}
	return true;
}

/* Some wrappers pass on only ORs, and some only arrays.  An untried one gets both. */
static Expr *
match_any_key(Builder *builder)
{
	List *tests = NIL;

	foreach_int(position, builder->ask->chosen)
		tests = lappend(tests, make_ands_explicit(match_key(builder, position,
															builder->ask->leaf->sent)));
	if (!builder->ask->leaf->wrapper->untried || !needs_no_quotes(builder))
		return make_orclause(tests);
	return make_andclause(list_make2(match_columns(builder), make_orclause(tests)));
}

static Expr *
build_filter(Builder *builder)
{
	const LjAsk *ask = builder->ask;

	if (ask->leaf->batched)
	{
		pass_arrays(builder);
		return NULL;
	}
	if (ask->is_listed && ask->joined != NULL)
		return match_joined_list(builder, ask->joined);
	if (ask->is_listed)
		return ask->excluded != NIL ? match_list(builder, ask->excluded, ask->leaf->sent,
												 LJ_EXCLUSION_LOCATION)
									: match_listed_keys(builder);
	switch (lj_filter_form(ask))
	{
		case LJ_FORM_NONE:
			break;
		case LJ_FORM_SINGLE:
			return make_ands_explicit(
				match_key(builder, linitial_int(ask->chosen), ask->leaf->sent));
		case LJ_FORM_ORS:
			return match_any_key(builder);
		case LJ_FORM_ARRAY:
			return asks_for_groups(builder->source, ask) ? match_groups(builder)
														 : match_columns(builder);
	}
	return NULL;
}

/* No planner sees through "filter >= true", to prune partitions or use an index. */
static Expr *
hide_from_planners(Expr *filter)
{
	return make_opclause(lj_btree_operator(BOOLOID, BTGreaterEqualStrategyNumber),
						 BOOLOID, false, filter, (Expr *) makeBoolConst(true, false),
						 InvalidOid, InvalidOid);
}

/* Returns the filter, if any, and appends the values of its parameters to a list. */
Expr *
lj_filter_build(const LjSource *source, LjAsk *ask, List **params, bool *reusable)
{
	Builder builder = {source, ask, params};
	Expr *filter;

	ask->is_listed = ask->excluded != NIL || ask->joined != NULL
						 ? ask->leaf->takes_list
						 : needs_list(source, ask);
	builder.use_params =
		ask->is_listed || uses_params(source, ask) || ask->leaf->takes_key;
	filter = build_filter(&builder);
	*reusable = !builder.is_one_off && is_reusable(source, ask);
	if (filter != NULL && ask->leaf->hides_filter)
		filter = hide_from_planners(filter);
	return (Expr *) make_and_qual((Node *) filter,
								  pass_as_params((Node *) ask->conditions, &builder));
}

static bool
find_keys(Node *node, uint32 *columns)
{
	int location = -1;

	if (node == NULL)
		return false;
	if (IsA(node, Const) || IsA(node, Param))
		location = exprLocation(node);
	else if (IsA(node, NullTest))
		location = ((NullTest *) node)->location;
	if (location <= KEY_LOCATION && location > LJ_LIST_LOCATION)
		*columns |= 1U << (KEY_LOCATION - location);
	return expression_tree_walker(node, find_keys, columns);
}

/* The key columns that some clauses of a request's plan test, a bit for each. */
uint32
lj_filter_columns(Node *clause)
{
	uint32 columns = 0;

	find_keys(clause, &columns);
	return columns;
}
