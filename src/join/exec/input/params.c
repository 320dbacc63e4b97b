/*
 * params.c
 *		Gives a node's requests the parameters of its statement.
 *
 * Values are copied, since a request may come after the outer row that they point into is
 * gone.  An InitPlan runs only when a request needs its value, as it would for a scan.
 * In a request's own plan, an external parameter may stand for one.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "join/exec/node.h"

static Param *
param_of(const LjNode *node, int index)
{
	return list_nth(node->plan.params, index);
}

/* The InitPlan that has yet to compute one of the node's parameters, or NULL. */
static SubPlanState *
pending_plan(const LjNode *node, int index)
{
	Param *param = param_of(node, index);

	if (param->paramkind != PARAM_EXEC)
		return NULL;
	return lj_node_estate(node)->es_param_exec_vals[param->paramid].execPlan;
}

/* Another extension's scan may fetch speculatively, and yet count on getting a value. */
static ParamExternData *
fetch_param(ParamListInfo params, int id, bool speculative, ParamExternData *workspace)
{
	LjNode *node = params->paramFetchArg;
	ParamExternData *param = &params->params[id - 1];
	ExprState *expr = list_nth(node->side.params, id - 1);
	Oid type = exprType((Node *) expr->expr);
	MemoryContext old;

	if (OidIsValid(param->ptype) || (speculative && pending_plan(node, id - 1) != NULL))
		return param;
	param->value =
		ExecEvalExprSwitchContext(expr, node->state.ss.ps.ps_ExprContext, &param->isnull);
	old = MemoryContextSwitchTo(GetMemoryChunkContext(params));
	if (!param->isnull)
		param->value = datumCopy(param->value, get_typbyval(type), get_typlen(type));
	MemoryContextSwitchTo(old);
	param->ptype = type;
	return param;
}

/* Gives the source the present values, and prunes it by them.  Precedes a request. */
void
lj_params_bind(LjNode *node)
{
	MemoryContext old;
	ParamListInfo params;

	if (node->side.params == NIL || node->source->params != NULL)
		return;
	lj_prune_leaves(node);
	old = MemoryContextSwitchTo(AllocSetContextCreate(
		node->source->context, "lookupjoin parameters", ALLOCSET_SMALL_SIZES));
	params = makeParamList(list_length(node->side.params));
	MemoryContextSwitchTo(old);
	params->paramFetch = fetch_param;
	params->paramFetchArg = node;
	for (int i = 0; i < params->numParams; i++)
	{
		params->params[i] = (ParamExternData){0};
		if (param_of(node, i)->paramkind == PARAM_EXEC && pending_plan(node, i) == NULL)
			fetch_param(params, i + 1, false, NULL);
	}
	node->source->params = params;
}

void
lj_params_unbind(LjNode *node)
{
	if (node->source == NULL || node->source->params == NULL)
		return;
	MemoryContextDelete(GetMemoryChunkContext(node->source->params));
	node->source->params = NULL;
}

/* Might a request, made from outside the node, read an outer row that is gone? */
bool
lj_params_may_dangle(const LjNode *node)
{
	if (lj_node_is_busy(node) || !node->run.rescans)
		return false;
	for (int i = 0; i < list_length(node->side.params); i++)
	{
		SubPlanState *plan = pending_plan(node, i);

		if ((node->source->params == NULL &&
			 param_of(node, i)->paramkind == PARAM_EXEC) ||
			(plan != NULL && !bms_is_empty(plan->planstate->plan->extParam)))
			return true;
	}
	return false;
}
