/*
 * range_clauses.c
 *		Finds, among a join's filters, a start and an end that a lookup row must hold a
 *		value of the main row between.
 *
 * The filters stay in force.  So the two limits need only admit every pair that those
 * do, and whether an end belongs to its range is of no account here.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "join/plan/join.h"
#include "safety/expression.h"
#include "source/comparison.h"

typedef struct Finder
{
	const LjSides *sides;
	List *computed; /* expressions that the first filter computes for every pair */
	LjLimit *limits;
	Expr *presence;
} Finder;

/* A value, or the ends of a range. */
typedef struct Span
{
	Expr *ends[2]; /* by LjBound */
	bool open;	   /* does NULL mean that there is no such end? */
	Expr *presence;
} Span;

static bool
is_of(const Finder *finder, Expr *expr, RelOptInfo *rel)
{
	Relids relids = pull_varnos(finder->sides->root, (Node *) expr);

	return !bms_is_empty(relids) && bms_is_subset(relids, rel->relids);
}

/* We compute a side's value apart from the filters, which might have guarded it. */
static bool
is_guarded(const Finder *finder, Expr *expr)
{
	return lj_can_fail(expr) && !list_member(finder->computed, expr);
}

/* Makes one argument of a comparison safe to compute, or returns false. */
static bool
unguard(const Finder *finder, Expr **expr, Oid *type, bool *open)
{
	if (!is_guarded(finder, *expr))
		return true;
	*expr = lj_make_safe_sum(*expr);
	if (*expr == NULL)
		return false;
	*type = exprType((Node *) *expr);
	*open |= IsA(*expr, CaseExpr);
	return true;
}

/* Of an operator with one argument from each side, the lookup side's; or else -1. */
static int
find_lookup_arg(const Finder *finder, OpExpr *op)
{
	for (int i = 0; i < 2; i++)
		if (is_of(finder, list_nth(op->args, i), finder->sides->lookup) &&
			is_of(finder, list_nth(op->args, 1 - i), finder->sides->main) &&
			lj_may_repeat_elsewhere(op))
			return i;
	return -1;
}

/* Sets a limit that compares by a B-tree family, unless it is set already. */
static void
set_limit(LjLimit *target, LjLimit limit, Oid family, Oid bound_type, Oid point_type)
{
	limit.less =
		get_opfamily_member(family, bound_type, bound_type, BTLessStrategyNumber);
	limit.compare = get_opfamily_proc(family, bound_type, point_type, BTORDER_PROC);

	/* Where clocks are put forward, a later local time can be an earlier moment. */
	if (target->bound == NULL && OidIsValid(limit.less) && OidIsValid(limit.compare) &&
		limit.compare != F_TIMESTAMP_CMP_TIMESTAMPTZ)
		*target = limit;
}

/* "bound < point" and the like, where the bound is the given argument. */
static void
read_comparison(Finder *finder, OpExpr *op, int arg, bool passes_null)
{
	Oid opno = lj_operator_from(op, arg);
	LjLimit limit = {list_nth(op->args, arg), list_nth(op->args, 1 - arg),
					 .collation = op->inputcollid, passes_null, passes_null};
	Oid family =
		lookup_type_cache(exprType((Node *) limit.bound), TYPECACHE_BTREE_OPFAMILY)
			->btree_opf;
	int strategy = lj_strategy_from(op, arg, exprType((Node *) limit.bound));
	Oid types[2];

	if (strategy == 0 || strategy == BTEqualStrategyNumber || !op_strict(opno) ||
		exprType((Node *) limit.bound) == RECORDOID)
		return;
	op_input_types(opno, &types[0], &types[1]);
	if (unguard(finder, &limit.bound, &types[0], &limit.open_bound) &&
		unguard(finder, &limit.point, &types[1], &limit.open_point))
		set_limit(&finder->limits[strategy < BTEqualStrategyNumber ? LJ_START : LJ_END],
				  limit, family, types[0], types[1]);
}

/* Sets the one of two limits that a comparison gives, if any.  Nothing guards it. */
void
lj_read_comparison(OpExpr *op, int arg, LjLimit *limits)
{
	read_comparison(&(Finder){NULL, op->args, limits}, op, arg, false);
}

/* Is one NULL just when the other is? */
static bool
is_null_with(Expr *a, Expr *b)
{
	return equal(a, b) || (equal(strip_implicit_coercions((Node *) a),
								 strip_implicit_coercions((Node *) b)) &&
						   !contain_nonstrict_functions((Node *) list_make2(a, b)));
}

static Expr *
call(Oid function, Oid type, List *args)
{
	return (Expr *) makeFuncExpr(function, type, args, get_typcollation(type), InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

static Span
span_of_range(Expr *range, Oid subtype)
{
	List *args = list_make1(range);

	return (Span){
		{call(F_LOWER_ANYRANGE, subtype, args), call(F_UPPER_ANYRANGE, subtype, args)},
		true,
		make_notclause(call(F_ISEMPTY_ANYRANGE, BOOLOID, args))};
}

/* In the order of inet, whatever a network holds lies between these two. */
static Span
span_of_network(Expr *network)
{
	Const *host_mask =
		makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(-1), false, true);
	Expr *last = call(F_BROADCAST, INETOID, list_make1(network));

	return (Span){{call(F_NETWORK, CIDROID, list_make1(network)),
				   call(F_SET_MASKLEN_INET_INT4, INETOID, list_make2(last, host_mask))}};
}

/* "range @> point" or "address <<= network", either way round.  It gives both limits. */
static void
try_containment(Finder *finder, OpExpr *op, int arg, int holder)
{
	Expr *held = list_nth(op->args, 1 - holder);
	Oid range_type = getBaseType(exprType(list_nth(op->args, holder)));
	Oid type = type_is_range(range_type) ? get_range_subtype(range_type) : INETOID;
	TypeCacheEntry *order = lookup_type_cache(type, TYPECACHE_CMP_PROC);
	Oid collation = InvalidOid;
	LjLimit limits[2] = {0};
	Span spans[2];

	if (is_guarded(finder, linitial(op->args)) || is_guarded(finder, lsecond(op->args)))
		return;
	spans[1 - holder] = (Span){{held, held}};
	if (type_is_range(range_type))
	{
		TypeCacheEntry *range = lookup_type_cache(range_type, TYPECACHE_RANGE_INFO);

		if (order->cmp_proc != range->rng_cmp_proc_finfo.fn_oid)
			return;
		collation = range->rng_collation;
		spans[holder] = span_of_range(list_nth(op->args, holder), type);
	}
	else
		spans[holder] = span_of_network(list_nth(op->args, holder));

	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
		set_limit(&limits[bound],
				  (LjLimit){spans[arg].ends[bound], spans[1 - arg].ends[LJ_END - bound],
							.collation = collation, .open_bound = spans[arg].open,
							.open_point = spans[1 - arg].open},
				  order->btree_opf, order->btree_opintype, order->btree_opintype);
	if (limits[LJ_START].bound == NULL)
		return;
	memcpy(finder->limits, limits, sizeof(limits));
	finder->presence = spans[arg].presence;
}

static void
try_clause(Finder *finder, Expr *clause)
{
	LjComparison found = lj_read_condition(clause);
	int arg = found.op != NULL ? find_lookup_arg(finder, found.op) : -1;

	if (arg < 0)
		return;
	if (!found.passes_null && lj_find_holder(found.op->opno) >= 0)
		try_containment(finder, found.op, arg, lj_find_holder(found.op->opno));
	else if (found.null_tested == NULL ||
			 is_null_with(list_nth(found.op->args, arg), found.null_tested))
		read_comparison(finder, found.op, arg, found.passes_null);
}

/* The filters are RestrictInfos.  The result has no bounds unless it has both. */
LjRangeKey
lj_find_range_key(const LjSides *sides, List *filters)
{
	LjRangeKey key = {0};
	Finder finder = {sides, .limits = key.limits};
	List *clauses = lj_order_clauses(sides->root, filters);
	ListCell *cell;

	if (clauses != NIL && IsA(linitial(clauses), OpExpr))
		finder.computed = linitial_node(OpExpr, clauses)->args;
	foreach(cell, clauses)
	{
		try_clause(&finder, lfirst(cell));
		if (key.limits[LJ_START].bound != NULL && key.limits[LJ_END].bound != NULL)
			break;
	}
	key.presence = finder.presence;
	if (cell == NULL)
		key = (LjRangeKey){0};
	list_free(clauses);
	return key;
}
