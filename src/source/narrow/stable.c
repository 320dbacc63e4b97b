/*
 * stable.c
 *		Makes conditions of the filters that compare a column with a stable value.
 *
 * No wrapper sends such a filter, since the value could be another on its server.  We
 * compute it here, once, as an index scan does.  PostgreSQL's scan might never have come
 * to it, so a value that raises an error only makes no condition.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "safety/expression.h"
#include "source/attempt.h"
#include "source/comparison.h"
#include "source/narrow/narrow.h"
#include "source/relabel.h"

typedef struct Binding
{
	const LjSource *source;
	bool lacks_value;
} Binding;

/* An InitPlan that might fail must not be run, since its error could not be taken back.
 */
static Node *
bind_params(Node *node, Binding *binding)
{
	ParamListInfo params = binding->source->params;
	const Param *param = (const Param *) node;
	const ParamExternData *known;
	ParamExternData workspace;

	if (node == NULL || !IsA(node, Param))
		return expression_tree_mutator(node, bind_params, binding);
	known = params == NULL || binding->source->narrowing->params_vary
				? NULL
				: params->paramFetch(params, param->paramid,
									 !binding->source->narrowing->runs_init_plans,
									 &workspace);
	binding->lacks_value |= known == NULL || !OidIsValid(known->ptype);
	if (binding->lacks_value)
		return node;
	return (Node *) makeConst(param->paramtype, param->paramtypmod, param->paramcollid,
							  get_typlen(param->paramtype), known->value, known->isnull,
							  get_typbyval(param->paramtype));
}

static void
evaluate(void *arg)
{
	Node **expr = arg;

	*expr = (Node *) evaluate_expr((Expr *) *expr, exprType(*expr), exprTypmod(*expr),
								   exprCollation(*expr));
}

/* A value that has been computed, for all leaves. */
typedef struct Known
{
	Node *expr;
	Const *value; /* NULL if it could not be had */
} Known;

/* By how many hours may a value differ, at a later row? */
static int
leeway_of(const LjSource *source, Node *expr)
{
	return source->narrowing->is_unsteady ? lj_zone_leeway(expr) : 0;
}

/* For an expression without columns.  NULL if its value cannot be had. */
static Const *
compute(LjSource *source, Node *expr)
{
	LjNarrowing *narrowing = source->narrowing;
	Binding binding = {source};
	MemoryContext old;
	Node *value;
	Known *known;

	if (IsA(expr, Const))
		return (Const *) expr;
	if (!lj_may_repeat_elsewhere(expr) || leeway_of(source, expr) == LJ_NO_LEEWAY)
		return NULL;
	foreach_ptr(const Known, earlier, narrowing->values)
		if (equal(earlier->expr, expr))
			return earlier->value;
	value = bind_params(expr, &binding);
	if (binding.lacks_value)
		return NULL;
	if (!lj_try_ahead(evaluate, &value, lj_can_fail(value)))
		value = NULL;
	old = MemoryContextSwitchTo(source->context);
	known = palloc(sizeof(Known));
	*known = (Known){expr, copyObject((Const *) value)};
	narrowing->values = lappend(narrowing->values, known);
	MemoryContextSwitchTo(old);
	return known->value;
}

static bool
compute_operands(Node *node, LjSource *source)
{
	if (!IsA(node, List) && !contain_var_clause(node))
		compute(source, node);
	else if (IsA(node, List) || IsA(node, BoolExpr) || IsA(node, OpExpr) ||
			 IsA(node, ScalarArrayOpExpr))
		expression_tree_walker(node, compute_operands, source);
	return false;
}

/* For a plan that is about to enter parallel mode, in which nothing can be tried. */
void
lj_compute_stable_values(LjSource *source)
{
	foreach_ptr(const LjLeaf, leaf, source->leaves)
		foreach_ptr(Node, filter, leaf->targets != NIL ? lj_leaf_filters(leaf) : NIL)
			if (!lj_is_immutable(filter))
				compute_operands(filter, source);
}

static Expr *
match_nothing(void)
{
	return (Expr *) makeBoolConst(false, false);
}

/* The timestamptz of which an expression is the date, or NULL. */
static Expr *
instant_behind(Expr *expr)
{
	return IsA(expr, FuncExpr) && ((FuncExpr *) expr)->funcid == F_DATE_TIMESTAMPTZ
			   ? linitial(((FuncExpr *) expr)->args)
			   : NULL;
}

static Expr *
match_comparison(const LjNarrower *narrower, OpExpr *op)
{
	int side = contain_var_clause(linitial(op->args)) ? 0 : 1;
	Expr *column = list_nth(op->args, side);
	Node *other = list_nth(op->args, 1 - side);
	Expr *instant = instant_behind(column);
	Oid type = getBaseType(exprType((Node *) column));
	int strategy = lj_strategy_from(op, side, type);
	LjInterval interval = LJ_WHOLE_INTERVAL;
	const LjTested *tested;
	const Const *value;
	Datum datum;
	int spread = narrower->source->narrowing->is_unsteady ? LJ_ZONE_SPREAD : 0;
	int leeway;

	if (strategy == InvalidStrategy || contain_var_clause(other) ||
		(strategy != BTEqualStrategyNumber && !lj_type_has_plain_order(type)) ||
		(value = compute(narrower->source, other)) == NULL)
		return NULL;
	if (value->constisnull)
		return match_nothing();
	tested = lj_find_tested(narrower, instant ? instant : column, op->inputcollid);
	if (tested == NULL)
		return NULL;
	datum = value->constvalue;
	leeway = leeway_of(narrower->source, other);
	if (strategy == BTEqualStrategyNumber && instant == NULL && leeway == 0 &&
		lj_convert_value(getBaseType(value->consttype), type, &datum))
		return lj_match_values(narrower, tested, &datum, 1);
	if (!tested->is_ordered)
		return NULL;
	lj_restrict_interval(&interval, type, strategy, getBaseType(value->consttype), datum);

	/* Between a local time and an instant, the comparison itself goes by the zone. */
	if ((type == TIMESTAMPTZOID) != (getBaseType(value->consttype) == TIMESTAMPTZOID))
		leeway += spread;
	lj_widen_interval(&interval, type, leeway);
	if (instant != NULL)
	{
		interval = lj_instants_of_days(interval);
		lj_widen_interval(&interval, TIMESTAMPTZOID, spread);
	}
	return lj_match_intervals(narrower, tested, &interval, 1);
}

static Expr *
match_list(const LjNarrower *narrower, ScalarArrayOpExpr *any)
{
	Expr *column = linitial(any->args);
	Oid type = getBaseType(exprType((Node *) column));
	const LjTested *tested;
	const Const *list;
	ArrayIterator elements;
	Datum *values;
	ArrayType *array;
	bool isnull;
	int count = 0;

	if (!any->useOr || contain_var_clause(lsecond(any->args)) ||
		lj_strategy_of(any->opno, type) != BTEqualStrategyNumber ||
		(list = compute(narrower->source, lsecond(any->args))) == NULL)
		return NULL;
	if (list->constisnull)
		return match_nothing();
	if ((tested = lj_find_tested(narrower, column, any->inputcollid)) == NULL)
		return NULL;
	array = DatumGetArrayTypeP(list->constvalue);
	values =
		palloc((ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) + 1) * sizeof(Datum));
	elements = array_create_iterator(array, 0, NULL);
	while (array_iterate(elements, &values[count], &isnull))
		if (!isnull &&
			!lj_convert_value(getBaseType(ARR_ELEMTYPE(array)), type, &values[count++]))
			return NULL;
	return lj_match_values(narrower, tested, values, count);
}

/* For a test that the wrapper has kept back only because it is one arm of an OR. */
static Expr *
match_as_written(const LjNarrower *narrower, Expr *test, Expr *column)
{
	const LjTested *tested;

	if (!narrower->ask->leaf->wrapper->open_plans || lj_plain_column_of(column) == NULL)
		return NULL;
	tested = lj_find_tested(narrower, column, exprCollation((Node *) column));
	return tested != NULL && !type_is_rowtype(tested->type) ? test : NULL;
}

/* Returns a condition that holds wherever the filter does, or NULL. */
static Expr *
match_filter(const LjNarrower *narrower, Expr *filter)
{
	List *parts = NIL;
	const Const *verdict;

	check_stack_depth();
	if (!contain_var_clause((Node *) filter))
	{
		verdict = compute(narrower->source, (Node *) filter);
		return verdict != NULL &&
					   (verdict->constisnull || !DatumGetBool(verdict->constvalue))
				   ? match_nothing()
				   : NULL;
	}
	if (IsA(filter, OpExpr) && list_length(((OpExpr *) filter)->args) == 2)
		return match_comparison(narrower, (OpExpr *) filter);
	if (IsA(filter, ScalarArrayOpExpr))
		return match_list(narrower, (ScalarArrayOpExpr *) filter);
	if (IsA(filter, NullTest))
		return match_as_written(narrower, filter, ((NullTest *) filter)->arg);
	if (!is_andclause(filter) && !is_orclause(filter))
		return match_as_written(narrower, filter,
								is_notclause(filter) ? get_notclausearg(filter) : filter);
	foreach_ptr(Expr, arm, ((BoolExpr *) filter)->args)
	{
		Expr *part = match_filter(narrower, arm);

		if (part != NULL)
			parts = lappend(parts, part);
		else if (is_orclause(filter))
			return NULL;
	}
	if (list_length(parts) < 2)
		return parts != NIL ? linitial(parts) : NULL;
	return makeBoolExpr(((BoolExpr *) filter)->boolop, parts, -1);
}

/* One condition for all such filters of the leaf, or NULL. */
Expr *
lj_match_stable_values(const LjNarrower *narrower)
{
	LjNarrowing *narrowing = narrower->source->narrowing;
	List *conditions = NIL;

	foreach_ptr(Expr, filter, lj_leaf_filters(narrower->ask->leaf))
	{
		int shapes = list_length(narrowing->sent);
		Expr *condition =
			(narrowing->is_scan ? lj_has_late_value(filter) : !lj_is_immutable(filter))
				? match_filter(narrower, filter)
				: NULL;

		if (condition != NULL)
			conditions = lappend(conditions, condition);
		else
			narrowing->sent = list_truncate(narrowing->sent, shapes);
	}
	return conditions != NIL ? make_ands_explicit(conditions) : NULL;
}
