/*
 * lookup.c
 *		The node's lookup side: its source, and the ways to read all of it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "engine/route.h"
#include "join/stash.h"

/* A load of fewer rows is not worth a sample to speed it up. */
#define SAMPLE_FROM_ROWS 1000

typedef void (*Consumer)(LjNode *node, Datum *values, bool *nulls);

/* Cuts a planned leaf down to the columns that our rows have, and fixes its user. */
static Query *
fit_leaf(const LjInput *input, Query *planned)
{
	Query *query = copyObject(planned);
	List *outputs = query->targetList;
	Oid *user = lj_query_user(query);

	query->targetList = NIL;
	for (int i = 0; i < input->ncolumns; i++)
	{
		TargetEntry *output = list_nth(
			outputs, i < input->nkeys ? i : input->nkeys + input->scan_columns[i]);

		output->resno = (AttrNumber) (i + 1);
		query->targetList = lappend(query->targetList, output);
	}

	/* A cursor may be fetched by another user than opened it. */
	if (!OidIsValid(*user))
		*user = GetUserId();
	return query;
}

/* Makes the source, if the plan has one.  In a recheck, only the child knows the rows. */
void
lj_source_init(LjNode *node)
{
	CustomScan *scan = lj_node_plan(node);
	const LjInput *input = &node->sides[LJ_LOOKUP];
	List *leaves = lj_plan_private(scan, LJ_PRIVATE_LEAVES);
	List *parent = lj_plan_private(scan, LJ_PRIVATE_PARENT);
	ListCell *cell;

	if (leaves == NIL || lj_node_estate(node)->es_epq_active)
		return;
	node->source = lj_source_create(node->key, input->layout, &node->report.stats);
	foreach(cell, leaves)
		lj_source_add_table(node->source, fit_leaf(input, lfirst(cell)));
	if (parent != NIL && lj_plan_field(scan, LJ_FIELD_START_MODE) != LJ_MODE_ONCE)
		lj_source_route(node->source, linitial_oid(parent),
						lj_plan_private(scan, LJ_PRIVATE_KEY_NAMES));
	node->param_exprs =
		ExecInitExprList(lj_plan_exprs(scan, LJ_EXPRS_PARAMS), &node->state.ss.ps);
}

/* Gives the source the present values of the statement's parameters, before a request. */
void
lj_source_bind(LjNode *node)
{
	MemoryContext old;
	ParamListInfo params;
	ListCell *cell;

	if (node->param_exprs == NIL || node->source->params != NULL)
		return;
	old = MemoryContextSwitchTo(AllocSetContextCreate(
		node->source->context, "lookupjoin parameters", ALLOCSET_SMALL_SIZES));
	params = makeParamList(list_length(node->param_exprs));
	foreach(cell, node->param_exprs)
	{
		ExprState *expr = lfirst(cell);
		ParamExternData *param = &params->params[foreach_current_index(cell)];

		param->ptype = exprType((Node *) expr->expr);
		param->pflags = 0;
		param->value =
			ExecEvalExpr(expr, node->state.ss.ps.ps_ExprContext, &param->isnull);
		if (!param->isnull)
			param->value = datumCopy(param->value, get_typbyval(param->ptype),
									 get_typlen(param->ptype));
	}
	MemoryContextSwitchTo(old);
	node->source->params = params;
}

void
lj_source_end(LjNode *node)
{
	if (node->frozen)
		lj_stash_destroy(node->frozen);
	node->frozen = NULL;
}

/* Forgets what followed from the lookup side's parameters. */
void
lj_source_changed(LjNode *node)
{
	lj_source_end(node);
	if (node->source && node->source->params)
	{
		MemoryContextDelete(GetMemoryChunkContext(node->source->params));
		node->source->params = NULL;
	}
}

static void
read_request(LjNode *node, Consumer consume)
{
	bool small = lj_plan_field(lj_node_plan(node), LJ_FIELD_SIZE_KNOWN) &&
				 node->sides[LJ_LOOKUP].child->plan->plan_rows < SAMPLE_FROM_ROWS;
	LjRequest *request;
	TupleTableSlot *slot;

	lj_source_bind(node);
	request = lj_request_all(node->source, lj_node_estate(node)->es_snapshot, !small);
	while ((slot = lj_request_next(request)) != NULL)
		consume(node, slot->tts_values, slot->tts_isnull);
	lj_request_close(request);
}

static void
read_child(LjNode *node, Consumer consume)
{
	LjInput *input = &node->sides[LJ_LOOKUP];
	Datum *values = palloc(input->ncolumns * sizeof(Datum));
	bool *nulls = palloc(input->ncolumns * sizeof(bool));

	/* A child whose parameters have changed restarts by itself. */
	if (node->child_was_read && input->child->chgParam == NULL)
		ExecReScan(input->child);
	node->child_was_read = true;
	node->report.stats.requests++;
	while (lj_input_next(input, values, nulls))
	{
		node->report.stats.rows_fetched++;
		consume(node, values, nulls);
	}
	pfree(values);
	pfree(nulls);
}

static void
read_frozen(LjNode *node, Consumer consume)
{
	Datum *values;
	bool *nulls;

	while (lj_stash_next(node->frozen, &values, &nulls))
		consume(node, values, nulls);
}

static bool
has_postgres_fdw(const LjSource *source)
{
	ListCell *cell;

	foreach(cell, source->leaves)
		if (((LjLeaf *) lfirst(cell))->wrapper == lj_postgres_fdw)
			return true;
	return false;
}

/*
 * Passes on every row of the lookup side.  The child would do, but through postgres_fdw a
 * request is faster, since it fetches as many rows at a time as memory allows.
 */
void
lj_lookup_read_all(LjNode *node, Consumer consume)
{
	if (node->frozen)
		read_frozen(node, consume);
	else if (node->source && has_postgres_fdw(node->source))
		read_request(node, consume);
	else
		read_child(node, consume);
}

static void
freeze_row(LjNode *node, Datum *values, bool *nulls)
{
	lj_stash_add(node->frozen, values, nulls);
}

/*
 * Copies the lookup side as it is now.  This runs inside another statement, at any point
 * of the node's work, so it touches none of that: the node turns to once before its next
 * request.  If the copy fails, so does that statement, and the node goes on as it was.
 */
void
lj_source_freeze(LjNode *node)
{
	node->frozen = lj_stash_create(node);
	PG_TRY();
	{
		read_request(node, freeze_row);
	}
	PG_CATCH();
	{
		lj_source_end(node);
		PG_RE_THROW();
	}
	PG_END_TRY();
}
