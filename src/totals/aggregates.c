/*
 * aggregates.c
 *		The aggregates that can be computed in parts, and how the parts are combined.
 *
 * An average is a sum and a count.  Counts and sums are added up, the exact ones as
 * numeric, whose scale is the greatest of its terms' in any order.  The others, and all
 * with DISTINCT, give the same for a value however often it comes.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/typcache.h"

#include "compat.h"
#include "pgfdw/deparse.h"
#include "safety/expression.h"
#include "source/ask.h"
#include "source/narrow/narrow.h"
#include "source/relabel.h"
#include "totals/aggregates.h"

static bool
has_fixed_scale(const FuncExpr *call)
{
	switch (call->funcid)
	{
		case F_NUMERIC_INT2:
		case F_NUMERIC_INT4:
		case F_NUMERIC_INT8:
		case F_FLOOR_NUMERIC:
		case F_CEIL_NUMERIC:
			return true;
		case F_ROUND_NUMERIC_INT4:
		case F_TRUNC_NUMERIC_INT4:
			return IsA(lsecond(call->args), Const);
		case F_EXTRACT_TEXT_DATE:
		case F_EXTRACT_TEXT_TIMESTAMP:
		case F_EXTRACT_TEXT_TIMESTAMPTZ:
		case F_DATE_PART_TEXT_TIMESTAMP:
		case F_DATE_PART_TEXT_TIMESTAMPTZ:
			return IsA(linitial(call->args), Const);
		default:
			return false;
	}
}

/* Are its equal values identical?  1.0 and 1.00 are not, and a group shows just one. */
bool
lj_has_one_spelling(Node *expr)
{
	int32 typmod = exprTypmod(expr);
	Oid type = getBaseTypeAndTypmod(exprType(expr), &typmod);
	Oid collation = exprCollation(expr);
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);
	Oid test = get_opfamily_proc(entry->btree_opf, entry->btree_opintype,
								 entry->btree_opintype, BTEQUALIMAGE_PROC);

	if (type_is_collatable(type) && !OidIsValid(collation))
		return false;
	if (IsA(expr, FuncExpr) && has_fixed_scale((FuncExpr *) expr))
		return true;
	if (type == NUMERICOID || (type == BPCHAROID && typmod < 0))
		return typmod >= 0;
	return OidIsValid(test) &&
		   DatumGetBool(OidFunctionCall1Coll(test, collation,
											 ObjectIdGetDatum(entry->btree_opintype)));
}

static Expr *
argument_of(const Aggref *aggregate)
{
	return aggregate->args != NIL ? linitial_node(TargetEntry, aggregate->args)->expr
								  : NULL;
}

static bool
is_named(const Aggref *aggregate, const char *name)
{
	return strcmp(get_func_name(aggregate->aggfnoid), name) == 0;
}

static bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

static Expr *
cast(void *expr, Oid type)
{
	return (Expr *) coerce_to_target_type(NULL, expr, exprType(expr), type, -1,
										  COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);
}

static Expr *
call(Oid function, Expr *left, Expr *right)
{
	Oid type = get_func_rettype(function);

	return (Expr *) makeFuncExpr(function, type,
								 list_make2(cast(left, type), cast(right, type)),
								 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

/* As the parser makes one, without the planner's notes. */
static Aggref *
make_aggregate(Oid function, Expr *argument, Expr *filter)
{
	Aggref *aggregate = makeNode(Aggref);

	aggregate->aggfnoid = function;
	aggregate->aggtype = get_func_rettype(function);
	if (argument != NULL)
	{
		aggregate->aggargtypes = list_make1_oid(exprType((Node *) argument));
		aggregate->args =
			list_make1(makeTargetEntry(copyObject(argument), 1, NULL, false));
	}
	aggregate->aggfilter = copyObject(filter);
	aggregate->aggstar = argument == NULL;
	aggregate->aggkind = AGGKIND_NORMAL;
	aggregate->aggno = aggregate->aggtransno = aggregate->location = -1;
	return aggregate;
}

/* The same aggregate of another argument. */
static Aggref *
remake(const Aggref *model, Expr *argument, Expr *filter)
{
	Aggref *aggregate = make_aggregate(model->aggfnoid, argument, filter);

	aggregate->aggtype = model->aggtype;
	aggregate->aggcollid = model->aggcollid;
	aggregate->inputcollid = model->inputcollid;
	return aggregate;
}

/* InvalidOid for a type whose sum depends on the order, or prints by a locale. */
static Oid
sum_of(Oid type)
{
	switch (type)
	{
		case INT2OID:
			return F_SUM_INT2;
		case INT4OID:
			return F_SUM_INT4;
		case INT8OID:
			return F_SUM_INT8;
		case NUMERICOID:
			return F_SUM_NUMERIC;
		case FLOAT4OID:
			return F_SUM_FLOAT4;
		case FLOAT8OID:
			return F_SUM_FLOAT8;
		default:
			return InvalidOid;
	}
}

static Expr *
make_sum(Expr *argument, Expr *filter)
{
	return (Expr *) make_aggregate(sum_of(exprType((Node *) argument)), argument, filter);
}

/* CASE WHEN condition THEN value ELSE other END.  The first and the last may be NULL. */
static Expr *
choose(Expr *condition, Expr *value, Expr *other)
{
	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *arm = makeNode(CaseWhen);

	if (condition == NULL)
		return value;
	*arm = (CaseWhen){{T_CaseWhen}, condition, value, -1};
	choice->casetype = exprType((Node *) value);
	choice->casecollid = exprCollation((Node *) value);
	choice->args = list_make1(arm);
	choice->defresult =
		other != NULL ? other
					  : (Expr *) makeNullConst(choice->casetype, -1, choice->casecollid);
	choice->location = -1;
	return (Expr *) choice;
}

static Expr *
is_null(void *value)
{
	return lj_make_null_test(value, -1);
}

static Expr *
make_float(double value)
{
	return (Expr *) makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8),
							  Float8GetDatum(value), false, FLOAT8PASSBYVAL);
}

/*
 * PostgreSQL's average of floats starts from zero, and fails if their squares overflow.
 * This one fails wherever that could, and so leaves those to the other plan.
 */
static Expr *
split_average(const Aggref *average)
{
	Expr *argument = argument_of(average);
	Expr *filter = average->aggfilter;
	Expr *count = (Expr *) make_aggregate(F_COUNT_ANY, argument, filter);
	Expr *size;

	if (average->aggtype != FLOAT8OID)
		return call(F_NUMERIC_DIV, make_sum(argument, filter), count);
	argument = cast(argument, FLOAT8OID);
	size = (Expr *) makeFuncExpr(F_ABS_FLOAT8, FLOAT8OID, list_make1(argument),
								 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
	size = call(F_FLOAT8MUL, (Expr *) make_aggregate(F_MAX_FLOAT8, size, filter),
				make_float(1e200));
	return choose(make_notclause(is_null(size)),
				  call(F_FLOAT8DIV,
					   call(F_FLOAT8PL, make_float(0), make_sum(argument, filter)),
					   count),
				  NULL);
}

/* The same value from aggregates that can be computed in parts; or NULL. */
Expr *
lj_split_aggregate(const Aggref *aggregate)
{
	Expr *argument = argument_of(aggregate);
	bool adds = is_named(aggregate, "sum") || is_named(aggregate, "avg");
	Aggref *copy;

	if (aggregate->aggfnoid >= FirstGenbkiObjectId || aggregate->aggorder != NIL)
		return NULL;
	if (is_named(aggregate, "min") || is_named(aggregate, "max") ||
		is_named(aggregate, "bool_and") || is_named(aggregate, "bool_or") ||
		is_named(aggregate, "every"))
		return (Expr *) remake(aggregate, argument, aggregate->aggfilter);
	if (adds ? !OidIsValid(sum_of(exprType((Node *) argument)))
			 : !is_named(aggregate, "count"))
		return NULL;
	copy = remake(aggregate, argument, aggregate->aggfilter);
	if (aggregate->aggdistinct == NIL)
		return is_named(aggregate, "avg") ? split_average(aggregate) : (Expr *) copy;
	copy->args = copyObject(aggregate->args);
	copy->aggdistinct = copyObject(aggregate->aggdistinct);
	return !adds || lj_has_one_spelling((Node *) argument) ? (Expr *) copy : NULL;
}

/* The rest of this file is for the aggregates that come of that. */

static bool
is_added(const Aggref *aggregate)
{
	return is_named(aggregate, "count") || is_named(aggregate, "sum");
}

/* Are its partials right only if no two are of the same group? */
bool
lj_is_counted_once(const Aggref *aggregate)
{
	return aggregate->aggdistinct != NIL;
}

/* Text has an order of its own on each server. */
bool
lj_can_send_aggregate(const Aggref *aggregate)
{
	Oid collation = aggregate->inputcollid;

	return (is_added(aggregate)
				? !OidIsValid(collation) || get_collation_isdeterministic(collation)
				: !OidIsValid(collation) && !is_named(aggregate, "avg")) &&
		   lj_can_send(list_make2(aggregate->args, aggregate->aggfilter));
}

bool
lj_aggregate_can_fail(const Aggref *aggregate)
{
	return is_float(aggregate->aggtype) ||
		   lj_can_fail(list_make2(aggregate->args, aggregate->aggfilter));
}

/* A part of a sum may overflow where the whole does not, if its terms have no bound. */
bool
lj_partial_can_fail(const Aggref *aggregate)
{
	const Node *term = is_named(aggregate, "sum")
						   ? (Node *) linitial_node(TargetEntry, aggregate->args)->expr
						   : NULL;

	return lj_aggregate_can_fail(aggregate) ||
		   (term != NULL && getBaseType(exprType(term)) == NUMERICOID &&
			exprTypmod(term) < 0);
}

Aggref *
lj_count_rows(void)
{
	return make_aggregate(F_COUNT_, NULL, NULL);
}

/* The type as which a partial is read. */
Oid
lj_partial_type(const Aggref *aggregate)
{
	return is_named(aggregate, "sum") && !is_float(aggregate->aggtype)
			   ? NUMERICOID
			   : aggregate->aggtype;
}

Expr *
lj_make_bigint(int64 value)
{
	return (Expr *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
							  Int64GetDatum(value), false, FLOAT8PASSBYVAL);
}

/* The partial of a row that has the aggregate's columns.  A NULL weight stands for 1. */
static Expr *
compute_partial(const Aggref *aggregate, Expr *weight)
{
	Expr *value = argument_of(aggregate);
	Oid type = lj_partial_type(aggregate);

	if (is_named(aggregate, "count"))
		value = choose(value != NULL ? make_notclause(is_null(value)) : NULL,
					   weight != NULL ? weight : lj_make_bigint(1), NULL);
	else if (is_named(aggregate, "sum") && weight != NULL)
		value = call(type == NUMERICOID	 ? F_NUMERIC_MUL
					 : type == FLOAT8OID ? F_FLOAT8MUL
										 : F_FLOAT4MUL,
					 value, weight);
	return choose(aggregate->aggfilter, cast(value, type), NULL);
}

/* An expression that gives the aggregate's result, over the rows that are combined. */
Expr *
lj_combine_aggregate(Aggref *aggregate, LjShare share)
{
	Expr *weight = (Expr *) share.weight;
	Expr *input = (Expr *) share.partial;
	CoalesceExpr *count = makeNode(CoalesceExpr);
	Expr *total;

	if (input == NULL && (lj_is_counted_once(aggregate) || !is_added(aggregate)))
		return (Expr *) aggregate;
	if (input == NULL)
		input = compute_partial(aggregate,
								choose(is_null(weight), lj_make_bigint(1), weight));
	else if (share.has_raw)
		input = choose(is_null(weight), compute_partial(aggregate, NULL), input);
	if (!is_added(aggregate))
		return (Expr *) remake(aggregate, input, NULL);
	total = cast(make_sum(input, NULL), aggregate->aggtype);
	if (is_named(aggregate, "sum"))
		return total;
	count->coalescetype = INT8OID;
	count->args = list_make2(total, lj_make_bigint(0));
	count->location = -1;
	return (Expr *) count;
}
