/*
 * clauses.c
 *		Recognizes the conditions that a probe of a named lookup can answer.
 *
 * A key needs an equality that means what the column's own does.  A point needs a
 * condition on each bound, or one that has the range hold it.  Those stay as filters, so
 * the probe may return more rows than they accept, and they may spell an open end in any
 * of the usual ways.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "named/fdw/clauses.h"
#include "safety/expression.h"
#include "source/comparison.h"
#include "source/relabel.h"

/* The column that a condition is hoped to be about. */
typedef struct Target
{
	const LjClauseScope *scope;
	int column;
	Oid type;
	Oid collation;
} Target;

static Target
make_target(const LjClauseScope *scope, int column)
{
	Form_pg_attribute attribute = lj_column(scope->definition, column);

	return (Target){scope, column, getBaseType(attribute->atttypid),
					attribute->attcollation};
}

bool
lj_is_column(const LjClauseScope *scope, Expr *expression, int column)
{
	const Var *var = lj_column_of(expression);

	return var != NULL && var->varno == scope->relid && var->varlevelsup == 0 &&
		   var->varattno == scope->definition->attribute_of[column];
}

static bool
is_target(const Target *target, Expr *expression)
{
	/* A NULL bound is open, so the probe returns its row whatever stands in for it. */
	if (IsA(expression, CoalesceExpr) &&
		target->column >= target->scope->definition->nkeys)
		expression = linitial(((CoalesceExpr *) expression)->args);
	return lj_is_column(target->scope, expression, target->column);
}

/* Can the value be worked out before the probe? */
static bool
is_known_first(const Target *target, Expr *value)
{
	return !bms_is_member(target->scope->relid,
						  pull_varnos(target->scope->root, (Node *) value)) &&
		   lj_may_repeat(value);
}

/*
 * Can it also be converted to at most one value of the column?  A timestamptz may equal
 * two timestamps, and text is cut short to make a name.
 */
static bool
is_usable_value(const Target *target, Expr *value, Oid type)
{
	type = getBaseType(type);
	if (type != target->type &&
		(type >= FirstGenbkiObjectId || target->type >= FirstGenbkiObjectId ||
		 target->type == NAMEOID ||
		 (target->type == TIMESTAMPOID && type == TIMESTAMPTZOID)))
		return false;
	return is_known_first(target, value);
}

/* For "column op value" or its mirror image, which argument the column is; or -1. */
static int
find_target_arg(const Target *target, const OpExpr *op)
{
	for (int arg = 0; op != NULL && arg < 2; arg++)
	{
		Expr *value = list_nth(op->args, 1 - arg);

		if (is_target(target, list_nth(op->args, arg)) &&
			is_usable_value(target, value, exprType((Node *) value)))
			return arg;
	}
	return -1;
}

static bool
is_own_equality(const Target *target, Oid op, Oid collation)
{
	TypeCacheEntry *type =
		lookup_type_cache(target->type, TYPECACHE_EQ_OPR | TYPECACHE_BTREE_OPFAMILY);

	if (op != type->eq_opr &&
		get_op_opfamily_strategy(op, type->btree_opf) != BTEqualStrategyNumber)
		return false;
	return collation == target->collation ||
		   (OidIsValid(collation) && OidIsValid(target->collation) &&
			get_collation_isdeterministic(collation) &&
			get_collation_isdeterministic(target->collation));
}

static Expr *
key_value(const Target *target, Expr *clause)
{
	LjComparison found = lj_read_condition(clause);
	int arg = found.passes_null ? -1 : find_target_arg(target, found.op);

	return arg >= 0 && OidIsValid(lj_operator_from(found.op, arg)) &&
				   is_own_equality(target, lj_operator_from(found.op, arg),
								   found.op->inputcollid)
			   ? list_nth(found.op->args, 1 - arg)
			   : NULL;
}

/* For "key = ANY (array)", returns the array. */
static Expr *
key_array(const Target *target, Expr *clause)
{
	ScalarArrayOpExpr *any = (ScalarArrayOpExpr *) clause;

	if (IsA(any, ScalarArrayOpExpr) && any->useOr &&
		is_target(target, linitial(any->args)) &&
		is_own_equality(target, any->opno, any->inputcollid) &&
		is_usable_value(target, lsecond(any->args),
						get_base_element_type(exprType(lsecond(any->args)))))
		return lsecond(any->args);
	return NULL;
}

/* For a condition that has a point past a start or before an end, returns the point. */
static Expr *
bounded_point(const Target *target, Expr *clause)
{
	LjComparison found = lj_read_condition(clause);
	int arg = find_target_arg(target, found.op);
	Expr *point;
	int strategy;

	/* Only the bound may be open, not the point. */
	if (arg < 0 ||
		(found.passes_null &&
		 !(found.null_tested != NULL &&
		   lj_is_column(target->scope, found.null_tested, target->column))) ||
		found.op->inputcollid != target->collation ||
		target->collation !=
			lj_column(target->scope->definition, target->scope->definition->start)
				->attcollation)
		return NULL;
	point = list_nth(found.op->args, 1 - arg);
	strategy = lj_strategy_from(found.op, arg, target->type);
	if (target->column == target->scope->definition->start)
		return strategy == BTLessStrategyNumber || strategy == BTLessEqualStrategyNumber
				   ? point
				   : NULL;
	return strategy == BTGreaterStrategyNumber ||
				   (strategy == BTGreaterEqualStrategyNumber &&
					target->scope->definition->options.inclusive_end)
			   ? point
			   : NULL;
}

/* Is it a built-in range of the lookup's two bounds, that holds no more than they do? */
static bool
is_range_of_bounds(const Target *start, Expr *range)
{
	const LjDefinition *definition = start->scope->definition;
	const FuncExpr *call = (FuncExpr *) range;
	const Const *flags;

	if (!IsA(call, FuncExpr) || call->funcid >= FirstGenbkiObjectId ||
		get_range_subtype(call->funcresulttype) != start->type ||
		list_length(call->args) < 2 ||
		!lj_is_column(start->scope, linitial(call->args), definition->start) ||
		!lj_is_column(start->scope, lsecond(call->args), definition->end))
		return false;
	if (list_length(call->args) == 2 || definition->options.inclusive_end)
		return true;
	flags = lthird(call->args);
	return IsA(flags, Const) && !flags->constisnull &&
		   strchr(TextDatumGetCString(flags->constvalue), ']') == NULL;
}

/* Which argument of an operator holds the other as the lookup's range would, or -1. */
static int
find_holder(const LjDefinition *definition, const OpExpr *op)
{
	int holder = lj_find_holder(op->opno);

	if (definition->text_prefix)
		return get_opcode(op->opno) == F_STARTS_WITH ? 1 : -1;
	if (holder < 0 || definition->options.by_prefix)
		return holder;

	/* A probe would take some texts for ranges. */
	return type_is_range(getBaseType(exprType(list_nth(op->args, holder)))) &&
				   TypeCategory(exprType(list_nth(op->args, 1 - holder))) !=
					   TYPCATEGORY_STRING
			   ? holder
			   : -1;
}

/* For "range @> point", "point <<= network" or "starts_with(point, prefix)", the point.
 */
static Expr *
held_point(const Target *start, Expr *clause)
{
	const LjDefinition *definition = start->scope->definition;
	List *arguments = NIL;
	int holder = -1;
	Expr *range;
	Expr *point;

	/* Each probe would read the whole source, which a listing does once. */
	if (definition->options.mode == LJ_MODE_RELOAD && definition->nkeys == 0 &&
		!definition->text_prefix)
		return NULL;
	if (IsA(clause, OpExpr))
	{
		arguments = ((OpExpr *) clause)->args;
		holder = find_holder(definition, (OpExpr *) clause);
	}
	else if (definition->text_prefix && IsA(clause, FuncExpr) &&
			 ((FuncExpr *) clause)->funcid == F_STARTS_WITH)
	{
		arguments = ((FuncExpr *) clause)->args;
		holder = 1;
	}
	if (holder < 0)
		return NULL;
	range = list_nth(arguments, holder);
	point = list_nth(arguments, 1 - holder);
	return (definition->end >= 0
				? is_range_of_bounds(start, range)
				: lj_is_column(start->scope, range, definition->start)) &&
				   is_known_first(start, point)
			   ? point
			   : NULL;
}

/* The point that some RestrictInfos put inside the lookup's range. */
Expr *
lj_find_point(const LjClauseScope *scope, List *clauses)
{
	Target start = make_target(scope, scope->definition->start);
	Target end;
	ListCell *second;

	foreach_ptr(RestrictInfo, info, clauses)
		if (held_point(&start, info->clause) != NULL)
			return held_point(&start, info->clause);
	if (scope->definition->end < 0)
		return NULL;
	end = make_target(scope, scope->definition->end);
	foreach_ptr(RestrictInfo, info, clauses)
	{
		Expr *point = bounded_point(&start, info->clause);

		foreach(second, clauses)
		{
			if (point != NULL &&
				equal(point,
					  bounded_point(&end, lfirst_node(RestrictInfo, second)->clause)))
				return point;
		}
	}
	return NULL;
}

/* The clauses are RestrictInfos, or the bare conditions of an OR's arm. */
static bool
add_key(const Target *target, List *clauses, Expr *(*recognize)(const Target *, Expr *),
		LjProbeClauses *match)
{
	foreach_ptr(Expr, clause, clauses)
	{
		Expr *value = recognize(target, IsA(clause, RestrictInfo)
											? ((RestrictInfo *) clause)->clause
											: clause);

		if (value == NULL)
			continue;
		match->arguments = lappend(match->arguments, value);
		match->answered = lappend(match->answered, clause);
		return true;
	}
	return false;
}

static bool
add_arm(const LjClauseScope *scope, List *clauses, bool allow_arrays,
		LjProbeClauses *match)
{
	for (int i = 0; i < scope->definition->nkeys; i++)
	{
		Target target = make_target(scope, i);

		if (add_key(&target, clauses, key_value, match))
			continue;
		if (!allow_arrays || !add_key(&target, clauses, key_array, match))
			return false;
		match->arrays = lappend_int(match->arrays, list_length(match->arguments) - 1);
	}
	match->narms++;
	return true;
}

/* Does each arm of an OR give a whole key, along with the other clauses? */
static bool
add_arms(const LjClauseScope *scope, Expr *clause, List *others, LjProbeClauses *match)
{
	ListCell *cell;

	*match = (LjProbeClauses){0};
	if (!is_orclause(clause))
		return false;
	foreach(cell, ((BoolExpr *) clause)->args)
		if (!add_arm(scope, list_concat_copy(make_ands_implicit(lfirst(cell)), others),
					 true, match))
			return false;
	match->answered = NIL;
	return true;
}

/*
 * Returns whether the clauses, which are RestrictInfos, make a probe; or several, if that
 * is allowed.  Those of an OR or of several arrays all stay as filters.
 */
bool
lj_match_clauses(const LjClauseScope *scope, List *clauses, bool allow_several,
				 LjProbeClauses *match)
{
	Expr *point = scope->definition->start >= 0 ? lj_find_point(scope, clauses) : NULL;

	*match = (LjProbeClauses){0};
	if (add_arm(scope, clauses, allow_several, match))
	{
		if (point != NULL)
			match->arguments = lappend(match->arguments, point);
		if (list_length(match->arrays) > 1)
			match->answered = NIL;
		return match->arguments != NIL;
	}
	foreach_ptr(RestrictInfo, info, allow_several ? clauses : NIL)
		if (add_arms(scope, info->clause, clauses, match))
			return true;
	return false;
}

/* Could this clause be part of a probe? */
bool
lj_clause_may_help(const LjClauseScope *scope, RestrictInfo *clause)
{
	for (int i = 0; i < scope->definition->nidentity; i++)
	{
		Target target = make_target(scope, i);

		if (i < scope->definition->nkeys
				? key_value(&target, clause->clause) != NULL
				: bounded_point(&target, clause->clause) != NULL ||
					  held_point(&target, clause->clause) != NULL)
			return true;
	}
	return false;
}
