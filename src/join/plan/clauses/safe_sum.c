/*
 * safe_sum.c
 *		Rewrites a sum or difference, such as "start + length", so that it never fails.
 *
 * A filter computes it only for the pairs that earlier filters have passed, and an
 * interval tree would for every row.  Small integers are added as bigint.  Any other
 * operand is tested first, and the result is NULL if it is extreme.
 */
#include "postgres.h"

#include <math.h>

#include "access/stratnum.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "join/plan/join.h"
#include "safety/expression.h"
#include "source/wrapper.h"

/* Operands between these limits are safe to add or subtract. */
typedef struct Moderate
{
	Oid type;
	const char *limits[2];
} Moderate;

static const Moderate moderates[] = {
	{INT4OID, {"-1000000", "1000000"}}, /* as days */
	{INT8OID, {"-4000000000000000000", "4000000000000000000"}},
	{NUMERICOID, {"-1e1000", "1e1000"}},
	{FLOAT8OID, {"-1e300", "1e300"}},
	{DATEOID, {"0001-01-01", "9999-12-31"}},
	{TIMESTAMPOID, {"0001-01-01", "10000-01-01"}},
	{TIMESTAMPTZOID, {"0001-01-01 00:00+00", "10000-01-02 00:00+00"}}};

#define MOST_YEARS 1000

static bool
is_moderate_interval(const Const *constant)
{
	const Interval *span;

	if (!IsA(constant, Const) || constant->constisnull)
		return false;
	span = DatumGetIntervalP(constant->constvalue);
	return fabs((double) span->month) / MONTHS_PER_YEAR +
			   (fabs((double) span->day) + fabs((double) span->time) / USECS_PER_DAY) /
				   DAYS_PER_YEAR <
		   MOST_YEARS;
}

static Expr *
make_comparison(Expr *operand, int strategy, const char *literal)
{
	Oid type = exprType((Node *) operand);
	Oid family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	Node *limit =
		coerce_type(NULL,
					(Node *) makeConst(UNKNOWNOID, -1, InvalidOid, -2,
									   CStringGetDatum(literal), false, false),
					UNKNOWNOID, type, -1, COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1);

	return make_opclause(get_opfamily_member(family, type, type, (int16) strategy),
						 BOOLOID, false, operand, (Expr *) limit, InvalidOid, InvalidOid);
}

/* Adds the tests that an operand needs, or returns false if we know of none. */
static bool
add_tests(Expr *operand, List **tests)
{
	Oid type = exprType((Node *) operand);

	if (type == INTERVALOID)
		return is_moderate_interval((Const *) operand);
	for (int i = 0; i < lengthof(moderates); i++)
		if (moderates[i].type == type)
		{
			*tests =
				lappend(*tests, make_comparison(operand, BTGreaterEqualStrategyNumber,
												moderates[i].limits[0]));
			*tests = lappend(*tests, make_comparison(operand, BTLessEqualStrategyNumber,
													 moderates[i].limits[1]));
			return true;
		}
	return false;
}

static Expr *
widen(Expr *integer)
{
	return (Expr *) coerce_to_target_type(NULL, (Node *) integer,
										  exprType((Node *) integer), INT8OID, -1,
										  COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1);
}

/* Returns NULL for any other expression.  An integer result may be a wider one. */
Expr *
lj_make_safe_sum(Expr *expr)
{
	OpExpr *op = (OpExpr *) expr;
	CaseWhen *when;
	CaseExpr *guarded;
	List *tests = NIL;
	const char *name;

	if (!IsA(op, OpExpr) || op->opno >= FirstGenbkiObjectId ||
		list_length(op->args) != 2 || lj_can_fail(op->args))
		return NULL;
	name = get_opname(op->opno);
	if (strcmp(name, "+") != 0 && strcmp(name, "-") != 0)
		return NULL;

	if (lj_is_integer_type(exprType(linitial(op->args))) &&
		lj_is_integer_type(op->opresulttype))
	{
		List *args = list_make2(widen(linitial(op->args)), widen(lsecond(op->args)));

		expr = (Expr *) makeFuncExpr(name[0] == '+' ? F_INT8PL : F_INT8MI, INT8OID, args,
									 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
		if (op->opresulttype != INT8OID)
			return expr;
		add_tests(linitial(args), &tests);
		add_tests(lsecond(args), &tests);
	}
	else if (!add_tests(linitial(op->args), &tests) ||
			 !add_tests(lsecond(op->args), &tests) || tests == NIL)
		return NULL;

	when = makeNode(CaseWhen);
	when->expr = make_ands_explicit(tests);
	when->result = expr;
	guarded = makeNode(CaseExpr);
	guarded->casetype = exprType((Node *) expr);
	guarded->args = list_make1(when);
	guarded->defresult = (Expr *) makeNullConst(guarded->casetype, -1, InvalidOid);
	return (Expr *) guarded;
}
