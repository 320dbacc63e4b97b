/*
 * values.c
 *		Computes the parameters and the stable values in a total's expressions.
 *
 * A server gets them as constants.  The other plan might never have computed one, so an
 * error only ends the try at totals.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/datum.h"

#include "compat.h"
#include "safety/expression.h"
#include "safety/plan/hazards.h"
#include "source/attempt.h"
#include "source/comparison.h"
#include "source/narrow/narrow.h"
#include "totals/run.h"

static Node *
evaluate(Node *expr, const LjTotalsRun *run)
{
	Const *value = makeNullConst(exprType(expr), exprTypmod(expr), exprCollation(expr));
	ExprState *state;

	fix_opfuncids(expr);
	state = ExecInitExprWithParams((Expr *) expr, run->estate->es_param_list_info);
	value->constvalue =
		ExecEvalExprSwitchContext(state, run->econtext, &value->constisnull);
	if (!value->constisnull)
		value->constvalue =
			value->constlen == -1
				? PointerGetDatum(PG_DETOAST_DATUM_COPY(value->constvalue))
				: datumCopy(value->constvalue, value->constbyval, value->constlen);
	return (Node *) value;
}

/* May run InitPlans, and so must not be called in a subtransaction of ours. */
Node *
lj_bind_params(void *expr, LjTotalsRun *run)
{
	if (expr != NULL && IsA(expr, Param))
		return evaluate(expr, run);
	return expression_tree_mutator(expr, lj_bind_params, run);
}

typedef struct Value
{
	Node *expr;
	const LjTotalsRun *run;
} Value;

static void
compute_value(void *arg)
{
	Value *value = arg;

	value->expr = evaluate(value->expr, value->run);
}

/*
 * Gives a comparison across types a bound of its column's type.  Each bound that
 * interval.c finds may let too much pass, so both are exact only if they do not overlap.
 */
static Node *
convert_bound(OpExpr *op, int side, LjTotalsRun *run)
{
	Expr *column = list_nth(op->args, side);
	const Const *value = list_nth(op->args, 1 - side);
	Oid type = exprType((Node *) column);
	int strategy = lj_strategy_from(op, side, type);
	bool is_upper = strategy < BTEqualStrategyNumber;
	LjInterval both = LJ_WHOLE_INTERVAL;
	Const *bound = makeNullConst(type, -1, InvalidOid);
	Oid compare = lj_btree_operator(type, is_upper ? BTLessEqualStrategyNumber
												   : BTGreaterEqualStrategyNumber);

	if (!value->constisnull)
	{
		lj_restrict_interval(&both, type, strategy, value->consttype, value->constvalue);
		bound->constvalue = both.ends[is_upper].value;
		bound->constisnull = false;
		lj_restrict_interval(
			&both, type, lj_strategy_of(get_negator(lj_operator_from(op, side)), type),
			value->consttype, value->constvalue);
		if (lj_merge_intervals(type, &both, 1) > 0)
			run->setback = "a time cannot be converted exactly";
	}
	return (Node *) make_opclause(compare, BOOLOID, false, column, (Expr *) bound,
								  InvalidOid, InvalidOid);
}

static Node *
compute(Node *node, LjTotalsRun *run)
{
	Value value = {NULL, run};

	if (node == NULL || run->setback != NULL || IsA(node, Const))
		return node;
	if (!lj_is_value(node))
	{
		node = expression_tree_mutator(node, compute, run);
		return run->setback == NULL && lj_zoned_column(node) >= 0
				   ? convert_bound((OpExpr *) node, lj_zoned_column(node), run)
				   : node;
	}
	value.expr = lj_bind_params(node, run);
	if (!IsA(value.expr, Const) &&
		!lj_try_ahead(compute_value, &value, lj_can_fail(value.expr)))
		run->setback = "a value could not be computed beforehand";
	return value.expr;
}

typedef struct Search
{
	ParamListInfo outside;
	List *params; /* those of InitPlans */
} Search;

/* In a request, an external parameter may stand for an InitPlan that has yet to run. */
static bool
lacks_value(Node *node, Search *search)
{
	const Param *param = (const Param *) node;
	ParamListInfo outside = search->outside;
	ParamExternData workspace;

	if (node == NULL || !IsA(node, Param))
		return expression_tree_walker(node, lacks_value, search);
	if (param->paramkind == PARAM_EXEC)
		search->params = lappend(search->params, node);
	return param->paramkind == PARAM_EXTERN && outside != NULL &&
		   outside->paramFetch != NULL &&
		   !OidIsValid(
			   outside->paramFetch(outside, param->paramid, true, &workspace)->ptype);
}

/* The error of an InitPlan could not be taken back. */
static bool
may_bind(const LjTotalsRun *run, void *expr)
{
	LjHazards hazards = {run->estate->es_plannedstmt};
	Search search = {run->estate->es_param_list_info};

	if (lacks_value(expr, &search))
		return false;
	if (search.params == NIL)
		return true;
	lj_statement_hazards(&hazards);
	return lj_may_run_init_plans(&hazards, search.params);
}

/* Replaces them in the run's plan, and sets its parameters.  False after a setback. */
bool
lj_compute_values(LjTotalsRun *run)
{
	LjTotalsPlan *plan = &run->plan;
	List *slots;

	plan->grouping = copyObject(plan->grouping);
	slots = list_make2(&plan->params, &plan->grouping->targetList);
	foreach_ptr(LjFactPart, part, plan->parts)
		slots = lappend(lappend(slots, &part->from), &part->outputs);
	foreach_ptr(LjStep, step, plan->steps)
		slots = lappend(lappend(slots, &step->conditions), &step->filters);
	foreach_ptr(void, slot, slots)
	{
		if (!may_bind(run, *(Node **) slot))
			run->setback = "a subquery could not be run beforehand";
		*(Node **) slot = compute(*(Node **) slot, run);
	}
	foreach_ptr(LjFactTable, table, lj_tables_of_fact(plan))
		if (may_bind(run, table->filters))
			table->filters = (List *) lj_bind_params(table->filters, run);
	if (run->setback != NULL)
		return false;
	run->params = plan->params != NIL ? makeParamList(list_length(plan->params)) : NULL;
	foreach_ptr(const Const, value, plan->params)
		run->params->params[foreach_current_index(value)] = (ParamExternData){
			value->constvalue, value->constisnull, PARAM_FLAG_CONST, value->consttype};
	return true;
}
