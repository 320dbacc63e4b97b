/*
 * next_runs.c
 *		Finds the keys that a join in a correlated subquery will need in its next runs.
 *
 * Where each run has few main rows, batching those alone still makes a request for every
 * run.  So once the main side has ended, it is run again with the parameters that are to
 * come.  The planner has made sure that this is cheap, and can neither fail nor change
 * anything.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/exec/node.h"
#include "lookup/forecast.h"

/* The coming runs that may be previewed, for each that there has been. */
#define RUNS_AHEAD 4

typedef struct Preview
{
	LjNode *node;
	LjConsumer consume;
	void *arg;
	uint64 runs_left;
	Cost credit; /* what the requests that are saved would have cost, less the previews */
	Datum *values;
	bool *nulls;
} Preview;

static ParamExecData *
param_at(const LjNode *node, int index)
{
	return &lj_node_estate(node)
				->es_param_exec_vals[list_nth_int(node->plan.forecast_params, index)];
}

/* The main side starts over with these when it is next read. */
static void
set_params(LjNode *node, const Datum *values, const bool *nulls)
{
	PlanState *main = node->sides[LJ_MAIN].child;

	for (int i = 0; i < list_length(node->plan.forecast_params); i++)
	{
		param_at(node, i)->value = values[i];
		param_at(node, i)->isnull = nulls[i];
		main->chgParam =
			bms_add_member(main->chgParam, list_nth_int(node->plan.forecast_params, i));
	}
}

static bool
preview_run(void *arg, Datum *params, bool *param_nulls)
{
	Preview *preview = arg;
	LjNode *node = preview->node;
	LjInput *input = &node->sides[LJ_MAIN];
	const LjTable *wanted = node->by_key.lookup.cache->wanted;
	uint64 wanted_before = wanted->nrows;

	set_params(node, params, param_nulls);
	ExecReScan(input->child);
	while (lj_input_read(input, preview->values, preview->nulls))
	{
		CHECK_FOR_INTERRUPTS();
		if (!preview->consume(preview->arg, preview->values, preview->nulls))
			return false;
	}
	preview->credit += (wanted->nrows > wanted_before ? LJ_REQUEST_PLAN_COST : 0) -
					   input->child->plan->total_cost;
	return preview->credit > 0 && --preview->runs_left > 0;
}

/* For a batch that has all the keys of the present run. */
void
lj_keys_of_next_runs(LjNode *node, LjConsumer consume, void *arg)
{
	int nparams = list_length(node->plan.forecast_params);
	int ncolumns = node->sides[LJ_MAIN].ncolumns;
	Datum *values = palloc((nparams + ncolumns) * sizeof(Datum));
	bool *nulls = palloc((nparams + ncolumns) * sizeof(bool));
	Preview preview = {node,
					   consume,
					   arg,
					   RUNS_AHEAD * (node->run.rescanned + 1),
					   LJ_REQUEST_PLAN_COST,
					   values + nparams,
					   nulls + nparams};

	for (int i = 0; i < nparams; i++)
	{
		values[i] = param_at(node, i)->value;
		nulls[i] = param_at(node, i)->isnull;
	}
	lj_forecasts_request(lj_node_estate(node), node->plan.forecasts);
	lj_forecasts_read(lj_node_estate(node), node->plan.forecasts, values, nulls,
					  preview_run, &preview);
	set_params(node, values, nulls);
	pfree(values);
	pfree(nulls);
}
